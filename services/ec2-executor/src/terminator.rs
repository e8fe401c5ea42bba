//! One try at ending instances. Those that come together share their calls, and still fail one by one.
//!
//! TerminateInstances is sent whatever DescribeInstances has said: that only tells what else there is to do.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use aws_sdk_ec2::{Client, types::InstanceStateChange};
use natron_bus::{Batcher, Window};
use natron_cloud::{Absence, look_again};
use natron_schemas::{Failure, InstanceState, MachineName, Placement, code};

use crate::{
    client::{Connector, Ec2},
    describe::{self, Sighting},
    error::{Class, NOT_VISIBLE_YET},
    kept_volumes::{Holder, KeptVolume},
    tags::{self, MOST_FILTER_VALUES},
};

const WINDOW: Window =
    Window { quiet: Duration::from_millis(100), longest: Duration::from_secs(3), size: 1000 };

#[derive(Clone)]
pub struct Doomed {
    pub id: String,
    pub name: Option<MachineName>,
    pub is_spot: bool,
    pub leftovers_only: bool,
}

#[derive(Default)]
pub struct Ended {
    pub previous: Option<InstanceState>,
    /// None if no listing showed it.
    pub before: Option<Sighting>,
    pub kept: Vec<KeptVolume>,
}

/// None if no call knew the instance.
type Outcome = Result<Option<Ended>, Failure>;
type Sightings = HashMap<String, Sighting>;

pub struct Terminator(Batcher<Placement, Doomed, Outcome>);

impl Terminator {
    pub fn new(connector: Arc<Connector>, installation: &str) -> Self {
        let installation = installation.to_owned();
        Self(Batcher::new(WINDOW, move |placement, batch| {
            end_all(connector.to(&placement), installation.clone(), batch)
        }))
    }

    pub async fn end(&self, placement: &Placement, doomed: Doomed) -> Outcome {
        self.0.submit(placement.clone(), doomed).await?
    }
}

async fn end_all(ec2: Ec2, installation: String, batch: Vec<Doomed>) -> Result<Vec<Outcome>, Failure> {
    let mut seen = Sightings::new();
    let looked = ec2.sight(batch.iter().map(|doomed| doomed.id.as_str()).collect(), &mut seen).await;
    // A persistent spot request would replace its instance, so it goes first.
    let uncancelled = ec2.cancel_spot_requests(&batch, &seen).await;
    let ending = || batch.iter().filter(|it| !it.leftovers_only && !uncancelled.contains_key(&it.id));
    let holders = ending().map(|it| Holder { id: &it.id, name: it.name.as_ref(), seen: seen.get(&it.id) });
    let kept = ec2.tag_kept_volumes(&installation, holders.collect()).await;
    let ids = ending().map(|doomed| doomed.id.clone()).collect();
    let (changes, refused) = each_of(ids, |ids| ec2.terminate_instances(ids)).await;
    let refused: HashMap<_, _> = refused.into_iter().collect();

    let changes: HashMap<_, _> = changes.iter().filter_map(|it| Some((it.instance_id()?, it))).collect();
    let outcome = |doomed: &Doomed| {
        let (id, before) = (&doomed.id, seen.get(&doomed.id));
        if let Some(failure) = uncancelled.get(id) {
            return Err(failure.clone());
        }
        let reply = refused.get(id).map_or(Ok(changes.get(id.as_str()).copied()), Err);
        let Some(previous) = judge(doomed, before.map(|before| before.instance.state), reply)? else {
            // Unreadable is not absent.
            return looked.clone().map(|()| None);
        };
        let kept = kept.iter().filter(|volume| volume.instance == *id).cloned().collect();
        Ok(Some(Ended { previous: Some(previous), before: before.cloned(), kept }))
    };
    Ok(batch.iter().map(outcome).collect())
}

/// The state that the instance was in, if EC2 says that it is over now. None if EC2 does not know it.
fn judge(
    Doomed { id, leftovers_only, .. }: &Doomed,
    listed: Option<InstanceState>,
    reply: Result<Option<&InstanceStateChange>, &Failure>,
) -> Result<Option<InstanceState>, Failure> {
    let is_listed_as_over = listed.is_some_and(InstanceState::is_over);
    match reply {
        Ok(_) if *leftovers_only && listed.is_some() && !is_listed_as_over => Err(Failure::new(
            code::PLAN_CHANGED,
            format!("{id} was missing from a listing, but it exists and is left alone"),
        )),
        Ok(_) if *leftovers_only => Ok(listed),
        Ok(Some(change)) if describe::state(change.current_state()).is_over() => {
            Ok(listed.or(Some(describe::state(change.previous_state()))))
        }
        Ok(_) if is_listed_as_over => Ok(listed),
        Ok(_) => Err(Failure::new(NOT_VISIBLE_YET, format!("EC2 did not confirm that {id} is ending"))),
        Err(failure) => match (Class::of(failure), listed) {
            (class, _) if class.is_passing() => Err(failure.clone()),
            _ if is_listed_as_over => Ok(listed),
            // A policy that goes by tags forbids ending what has none any more.
            (Class::Missing | Class::Forbidden, None) => Ok(None),
            (Class::Missing, Some(_)) => Err(Failure::new(NOT_VISIBLE_YET, &failure.message)),
            _ => Err(failure.clone()),
        },
    }
}

/// Makes an idempotent call for all ids, and returns its reply and the ids that failed. One bad id fails a whole
/// call, so the ids that its error names are set aside and the others are sent again.
async fn each_of<T: Default, F: Future<Output = Result<T, Failure>>>(
    mut ids: BTreeSet<String>,
    call: impl Fn(Vec<String>) -> F,
) -> (T, Vec<(String, Failure)>) {
    let mut failures = Vec::new();
    while !ids.is_empty() {
        let failure = match call(ids.iter().cloned().collect()).await {
            Ok(reply) => return (reply, failures),
            Err(failure) => failure,
        };
        let names_some = ids.iter().any(|id| failure.message.contains(id));
        let blamed = ids.extract_if(.., |id| !names_some || failure.message.contains(id.as_str()));
        failures.extend(blamed.map(|id| (id, failure.clone())));
    }
    (T::default(), failures)
}

impl Ec2 {
    /// Asks again for those that a reply leaves out.
    async fn sight(&self, mut ids: BTreeSet<&str>, seen: &mut Sightings) -> Result<(), Failure> {
        let mut absence = Absence::lasting(Duration::ZERO);
        loop {
            let found = self.instances_by_id(&Vec::from_iter(ids.iter().copied())).await?;
            seen.extend(found.into_iter().map(|it| (it.instance.id.clone(), it)));
            ids.retain(|id| !seen.contains_key(*id));
            if ids.is_empty() || absence.count() {
                return Ok(());
            }
            absence.pause().await;
        }
    }

    async fn terminate_instances(&self, ids: Vec<String>) -> Result<Vec<InstanceStateChange>, Failure> {
        self.pace_instances("TerminateInstances", ids.len()).await;
        let send = |ec2: Client| ec2.terminate_instances().set_instance_ids(Some(ids.clone())).send();
        Ok(self.call("TerminateInstances", send).await?.terminating_instances.unwrap_or_default())
    }

    /// Returns the failures, by the id of the instance.
    async fn cancel_spot_requests(&self, batch: &[Doomed], seen: &Sightings) -> HashMap<String, Failure> {
        let (mut requests, mut unseen, mut failures) = (HashMap::new(), Vec::new(), HashMap::new());
        for Doomed { id, is_spot, leftovers_only, .. } in batch {
            match seen.get(id) {
                Some(before) if *leftovers_only && !before.instance.state.is_over() => {}
                Some(before) => {
                    requests.extend(before.spot_request.clone().map(|request| (request, id.clone())))
                }
                None if *is_spot && !leftovers_only => unseen.push(id),
                None => {}
            }
        }
        for ids in unseen.chunks(MOST_FILTER_VALUES) {
            match self.spot_requests_of(ids).await {
                Ok(found) => requests.extend(found),
                Err(failure) if Class::of(&failure).is_passing() => {
                    failures.extend(ids.iter().map(|id| ((*id).clone(), failure.clone())));
                }
                Err(failure) => tracing::warn!("a spot request may remain: {failure}"),
            }
        }
        let cancel = |ids: Vec<String>| async move {
            let send = |ec2: Client| {
                ec2.cancel_spot_instance_requests().set_spot_instance_request_ids(Some(ids.clone())).send()
            };
            self.call("CancelSpotInstanceRequests", send).await.map(drop)
        };
        let is_unknown = |failure: &Failure| Class::of(failure) == Class::Missing;
        let cancel_all = || async { Ok(each_of(requests.keys().cloned().collect(), cancel).await.1) };
        let refused = look_again(cancel_all, |refused| !refused.iter().any(|(_, it)| is_unknown(it))).await;
        for (request, failure) in refused.into_iter().flatten().filter(|(_, failure)| !is_unknown(failure)) {
            failures.extend(requests.get(&request).map(|id| (id.clone(), failure)));
        }
        failures
    }

    /// Each is the id of a request, and that of its instance.
    async fn spot_requests_of(&self, instances: &[&String]) -> Result<Vec<(String, String)>, Failure> {
        let filter = tags::filter("instance-id", instances);
        let send = |ec2: Client| ec2.describe_spot_instance_requests().filters(filter.clone()).send();
        let found = self.call("DescribeSpotInstanceRequests", send).await?.spot_instance_requests;
        let pairs =
            found.into_iter().flatten().filter_map(|it| it.spot_instance_request_id.zip(it.instance_id));
        Ok(pairs.filter(|(_, instance)| instances.contains(&instance)).collect())
    }
}
