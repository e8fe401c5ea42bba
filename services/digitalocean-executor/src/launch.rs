//! The `Launch` command, on a cloud where sending a create twice makes everything twice.
//!
//! A create is sent only by whoever has just written [`Note::Sent`], in a revision-checked write. Anyone who finds
//! that note, after a crash, a lost reply or beside a run that is still going, looks for the droplets instead. Only
//! when nothing has shown for the whole settling time is the create taken to be lost.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use natron_bus::{Bucket, Setback, Store, Written};
use natron_cloud::{Waiters, look_again};
use natron_schemas::{
    Failure, Instance, Labels,
    cloud::Launch,
    code,
    digitalocean::Settings,
    fact::{Fact, LaunchFact},
    subject, tag,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    Executor,
    client::{Api, field},
    droplet::Droplet,
    error::{Class, NO_REPLY, is_over_droplet_limit},
    request::Request,
    search::Sought,
    tags,
};

/// How many creates may be lost before the launch is given up.
const MOST_LOST: u32 = 3;
const SHORTEST_GAP: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_secs(10);

/// What earlier creates of the launch have taught.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Tries {
    /// How many were sent and never showed.
    lost: u32,
    /// The team's droplet limit has refused more than so many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    at_most: Option<usize>,
}

impl Tries {
    /// Those that the next create is for. The coordinator launches the others anew.
    fn members(self, launch: &Launch) -> &[Labels] {
        self.at_most.and_then(|count| launch.members.get(..count)).unwrap_or(&launch.members)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Note {
    /// No create is under way.
    Clear(Tries),
    Sent(Tries),
    /// `strays` are the ids of droplets of this launch that no member gets.
    Settled {
        fact: LaunchFact,
        strays: Vec<String>,
    },
}

struct Launching<'a> {
    executor: &'a Executor,
    command: &'a Launch,
    waiters: &'a Waiters,
    api: Api,
    notes: Store<Note>,
    key: String,
}

impl Executor {
    pub async fn launch(&self, command: Launch, is_repeat: bool, waiters: &Waiters) -> Result<(), Setback> {
        let was_tried = is_repeat || command.attempt > 0;
        // A note lasts a day, and a command can outlast it.
        if was_tried && self.is_settled(&command).await? {
            return Ok(());
        }
        let launching = Launching {
            executor: self,
            command: &command,
            waiters,
            api: self.connector.at(&command.placement),
            notes: self.context.bus.store(Bucket::Leases),
            key: format!("digitalocean.launch.{}", subject::token(command.id.as_str())),
        };
        let fact = launching.run(was_tried).await?;
        Ok(self.context.bus.publish(&Fact::Launch(command.id, fact)).await?)
    }

    async fn is_settled(&self, launch: &Launch) -> Result<bool, Failure> {
        self.context.bus.launch_is_settled(&launch.id).await
    }
}

impl Launching<'_> {
    async fn run(&self, was_tried: bool) -> Result<LaunchFact, Failure> {
        // The note's revision and when this run first saw it, so that no two clocks are compared.
        let mut unchanged = (0, Instant::now());
        // All that any look has shown, since each can leave some out.
        let mut namesakes = BTreeMap::new();
        loop {
            let entry = self.notes.get(&self.key).await?;
            if entry.revision != unchanged.0 {
                unchanged = (entry.revision, Instant::now());
            }
            let next = match entry.value {
                // The bus can lose its last writes in a power cut.
                None if was_tried && self.has_left_traces().await? => Note::Sent(Tries::default()),
                None => Note::Clear(Tries::default()),
                Some(Note::Clear(tries)) => match self.send(tries, entry.revision).await? {
                    Some(fact) => return Ok(fact),
                    None => continue,
                },
                Some(Note::Sent(tries)) => {
                    let waited = unchanged.1.elapsed();
                    let is_overdue = waited >= self.executor.settling_time;
                    namesakes.extend(self.look().await?.into_iter().map(|it| (it.instance.id.clone(), it)));
                    let seen: Vec<_> = namesakes.values().cloned().collect();
                    let Some(next) = judge(self.command, &seen, tries, is_overdue) else {
                        sleep((waited / 4).clamp(SHORTEST_GAP, LONGEST_GAP)).await;
                        continue;
                    };
                    next
                }
                Some(Note::Settled { fact, strays }) => {
                    for id in &strays {
                        self.executor.delete_stray(&self.api, id).await?;
                    }
                    if matches!(fact, LaunchFact::Rejected { .. }) {
                        let own = vec![tags::join(tag::LAUNCH, &[self.command.id.as_str()])];
                        self.executor.spent_tags.clear(&self.api, &strays, own).await;
                    }
                    return Ok(fact);
                }
            };
            // After a conflict too, what counts is the note that is there now.
            let _ = self.notes.update(&self.key, &next, entry.revision).await?;
        }
    }

    /// None if the note must be read again: another run came first, or the outcome is unknown.
    async fn send(&self, tries: Tries, revision: u64) -> Result<Option<LaunchFact>, Failure> {
        let (members, mut claim) = (tries.members(self.command), None);
        let write_note = async {
            match claim.insert(self.notes.update(&self.key, &Note::Sent(tries), revision).await?) {
                Written::At(_) => Ok(()),
                Written::Conflict => Err(Failure::new(code::BUSY, "another run is sending this create")),
            }
        };
        let create = async {
            let settings = self.executor.open(&self.command.settings).await?;
            let body = body(self.command, members, &settings, &self.executor.context.installation);
            created(self.api.call_once(&Request::post("droplets", body), write_note).await?)
        };
        let outcome = create.await;
        let revision = match claim {
            Some(Written::Conflict) => return Ok(None),
            Some(Written::At(claimed)) => claimed,
            None => revision,
        };
        let next = match outcome {
            Ok(droplets) => match seat(members, &droplets) {
                // Told whatever the note says by now, since the coordinator ends what it has no seat for.
                (seated, strays) if seated.len() == members.len() => {
                    let fact = LaunchFact::Launched(seated);
                    self.notes.put(&self.key, &Note::Settled { fact: fact.clone(), strays }).await?;
                    return Ok(Some(fact));
                }
                _ => return Ok(None),
            },
            Err(failure) => match Class::of(&failure) {
                Class::OutcomeUnknown => {
                    tracing::warn!("{failure} Looking for the droplets of launch {}.", self.command.id);
                    let seconds = self.executor.settling_time.as_secs();
                    let message = format!(
                        "{failure} Looking for the droplet for up to {seconds} s before asking again."
                    );
                    self.waiters.retrying(&Failure { message, ..failure }).await;
                    return Ok(None);
                }
                Class::NotYet => {
                    if claim.is_some() {
                        let _ = self.notes.update(&self.key, &Note::Clear(tries), revision).await?;
                    }
                    return Err(failure);
                }
                // One droplet too many fails them all.
                Class::Refused if is_over_droplet_limit(&failure) && members.len() > 1 => {
                    Note::Clear(Tries { at_most: Some(members.len() / 2), ..tries })
                }
                Class::Missing | Class::Refused => rejected(failure, Vec::new()),
            },
        };
        self.notes.update(&self.key, &next, revision).await.map(|_| None)
    }

    async fn has_left_traces(&self) -> Result<bool, Failure> {
        Ok(!look_again(|| self.look(), |found| !found.is_empty()).await?.is_empty())
    }

    /// By name, because tags are applied only after a droplet is made.
    async fn look(&self) -> Result<Vec<Droplet>, Failure> {
        let names = self.command.members.iter().map(|member| Sought::Named(member.name.to_string()));
        let found = self.executor.search.find(&self.api, names.collect()).await?;
        Ok(found.into_iter().filter(|it| !it.instance.state.is_over()).map(Arc::unwrap_or_clone).collect())
    }
}

fn body(launch: &Launch, members: &[Labels], settings: &Settings, installation: &str) -> Value {
    let mut tags = settings.tags.clone();
    tags.push(tags::join(tag::INSTALLATION, &[installation]));
    tags.push(tags::join(tag::LAUNCH, &[launch.id.as_str()]));
    tags.extend(settings.dns.iter().filter(|dns| !dns.outlives_droplet).map(|_| tags::DNS.to_owned()));
    // What all members have in common is set here, which spares two requests for each.
    let labels: Vec<_> = members.iter().map(tags::of_labels).collect();
    let is_common = |tag: &&String| labels.iter().all(|own| own.contains(tag));
    tags.extend(labels.iter().take(1).flatten().filter(is_common).cloned());

    let mut body = json!({
        "region": launch.placement.region,
        "size": settings.size,
        "image": settings.image.parse::<u64>().map_or_else(|_| json!(settings.image), Value::from),
        "ssh_keys": settings.ssh_keys,
        "vpc_uuid": settings.vpc,
        "private_networking": settings.private_networking,
        "backups": settings.backups,
        "ipv6": settings.ipv6,
        "monitoring": settings.monitoring,
        "user_data": settings.user_data,
        "tags": tags,
    });
    match members {
        [only] => body["name"] = json!(only.name),
        members => body["names"] = members.iter().map(|member| json!(member.name)).collect(),
    }
    body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    body
}

fn created(mut reply: Value) -> Result<Vec<Droplet>, Failure> {
    match reply.get("droplet") {
        Some(_) => Ok(vec![field(&mut reply, "droplet")?]),
        None => field(&mut reply, "droplets"),
    }
}

/// A droplet for each member in turn, up to the first that has none; and the ids of the droplets left over.
fn seat(members: &[Labels], droplets: &[Droplet]) -> (Vec<Instance>, Vec<String>) {
    let of = |member: &Labels| droplets.iter().find(|droplet| droplet.name == member.name.as_str());
    let seated: Vec<_> = members.iter().map_while(of).map(|droplet| droplet.instance.clone()).collect();
    let ids = droplets.iter().map(|droplet| droplet.instance.id.clone());
    let strays = ids.filter(|id| seated.iter().all(|instance| instance.id != *id)).collect();
    (seated, strays)
}

fn rejected(failure: Failure, strays: Vec<String>) -> Note {
    Note::Settled { fact: LaunchFact::Rejected { failure, capacity: false }, strays }
}

/// What the namesakes of the members say about an unanswered create. None while it is too early to tell.
///
/// Only the launch's tag proves a droplet ours. A namesake without it is neither taken nor doubled.
fn judge(launch: &Launch, namesakes: &[Droplet], tries: Tries, is_overdue: bool) -> Option<Note> {
    let (ours, others): (Vec<_>, Vec<_>) =
        namesakes.iter().cloned().partition(|droplet| droplet.instance.launch.as_ref() == Some(&launch.id));
    let (seated, strays) = seat(&launch.members, &ours);
    if seated.len() < tries.members(launch).len() && !is_overdue {
        return None;
    }
    let doubted = others.iter().find(|other| ours.iter().all(|own| own.name != other.name));
    let problem = match doubted {
        Some(Droplet { name, instance, .. }) => format!(
            "a droplet named {name} ({}) has appeared without the launch's tag, and is left alone",
            instance.id
        ),
        // The coordinator launches the other members anew.
        None if !seated.is_empty() => {
            return Some(Note::Settled { fact: LaunchFact::Launched(seated), strays });
        }
        None if !strays.is_empty() => "it made only some of the droplets, which have been deleted".into(),
        None if tries.lost + 1 < MOST_LOST => {
            return Some(Note::Clear(Tries { lost: tries.lost + 1, ..tries }));
        }
        None => format!("no droplet has appeared after {MOST_LOST} tries"),
    };
    let failure = Failure::new(NO_REPLY, format!("DigitalOcean did not confirm a create, and {problem}"));
    Some(rejected(failure, ours.into_iter().map(|droplet| droplet.instance.id).collect()))
}

#[cfg(test)]
mod tests {
    use natron_schemas::{Driver, LaunchId, Sealed, Site};

    use super::*;

    /// For a launch of `a`, `b` and `c`. Namesakes are numbered from 1, and one in capitals lacks the tag.
    fn verdict(namesakes: &str, lost: u32, is_overdue: bool) -> String {
        let member = |name: &str| Labels { name: name.into(), profile: "web".into(), minion: None };
        let site = Site { driver: Driver::Digitalocean, provider: "do".into(), region: "ams3".into() };
        let launch = Launch {
            id: LaunchId("l1".into()),
            attempt: 0,
            placement: site.in_account("team"),
            settings: Sealed::new(String::new(), String::new(), Vec::new()),
            choice: 0,
            members: ["a", "b", "c"].map(member).into(),
        };
        let droplet = |(name, id): (char, u32)| {
            let tags = name.is_lowercase().then_some(["natron:launch:l1"]);
            json!({"id": id, "name": name.to_ascii_lowercase(), "status": "new", "tags": tags})
                .try_into()
                .unwrap()
        };
        let namesakes: Vec<_> = namesakes.chars().zip(1..).map(droplet).collect();
        match judge(&launch, &namesakes, Tries { lost, at_most: None }, is_overdue) {
            None => "wait".into(),
            Some(Note::Settled { fact: LaunchFact::Launched(seated), strays }) => {
                let seated: String = seated.into_iter().map(|instance| instance.id).collect();
                format!("take [{seated}], delete [{}]", strays.concat())
            }
            Some(Note::Settled { strays, .. }) => format!("fail, delete [{}]", strays.concat()),
            Some(note) => json!(note).to_string(),
        }
    }

    #[test]
    fn an_unanswered_create_is_settled_early_only_by_finding_all_of_it() {
        assert_eq!(verdict("cab", 0, false), "take [231], delete []");
        assert_eq!(verdict("abcaB", 0, false), "take [123], delete [4]");
        for unclear in ["", "ab", "ABC", "abC"] {
            assert_eq!(verdict(unclear, 0, false), "wait", "{unclear}");
        }
    }

    #[test]
    fn once_overdue_it_is_sent_again_only_if_it_has_left_no_trace() {
        assert_eq!(verdict("", 0, true), r#"{"clear":{"lost":1}}"#);
        assert_eq!(verdict("", 2, true), "fail, delete []");
        assert_eq!(verdict("ac", 0, true), "take [1], delete [2]");
        assert_eq!(verdict("bc", 0, true), "fail, delete [12]");
        assert_eq!(verdict("A", 0, true), "fail, delete []");
        assert_eq!(verdict("aB", 0, true), "fail, delete [1]");
    }
}
