//! Salt jobs: started at most once, and followed to their end by whichever bridge is asked.

mod health;
pub mod outcome;
mod secrets;
mod shared;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicI64, Ordering},
    time::{Duration, SystemTime},
};

use natron_bus::{Bucket, Store, Written, trace::Past};
use natron_schemas::{
    Code, Digest, Failure, JobId, MachineName, Time,
    event::{Event, Kind, StateResult},
    internal::bridge::{JobResult, MinionReturn, RunJob, Target, WatchJob},
    redact::Secrets,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};

use self::shared::Share;
use crate::{Bridge, master::Subscription};

pub use self::shared::SharedJobs;

/// After this long with no event, the job is looked into: its return may have come while nobody listened.
const QUIET: Duration = Duration::from_secs(30);
const FIND_JOB_SECONDS: u64 = 10;
const MAX_JOB_TIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Serialize, Deserialize)]
struct Started {
    jid: String,
    /// None until the master is known to have published the job.
    minions: Option<BTreeSet<String>>,
}

struct Run<'a> {
    bridge: &'a Bridge,
    /// With no machine, each minion is reported as one.
    report_to: Option<(JobId, Option<MachineName>)>,
    /// Whether to go on waiting for a minion that does not answer at all, as one that is rebooting does not.
    waits_for_silent: bool,
    jid: String,
    events: Subscription,
    awaited: BTreeSet<String>,
    replies: BTreeMap<String, Value>,
    reported: BTreeSet<(String, u32)>,
}

impl Bridge {
    pub async fn run_job(&self, job: RunJob) -> Result<JobResult, Failure> {
        let (mut run, resumed) = self.start(&job).await?;
        if resumed {
            run.read_job_cache().await;
        }
        let mut result =
            run.finish(Duration::from_secs(job.timeout_seconds), &secrets::in_arguments(&job)).await;
        // The master leaves out the ids that it has no key for.
        if let Target::Minions(named) = job.target {
            result.silent = named.into_iter().filter(|id| !result.returns.contains_key(id)).collect();
        }
        Ok(result)
    }

    pub async fn watch_job(&self, WatchJob { jid, report_to, .. }: WatchJob) -> Result<JobResult, Failure> {
        let unknown =
            || Failure::new(Code::NotFound, format!("the salt-master's job cache has no job {jid}"));
        if !jid.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_') {
            return Err(unknown());
        }
        let run = self.run(jid.clone(), self.events_of(&jid));
        let mut run = Run { report_to: Some((report_to, None)), waits_for_silent: false, ..run };
        let cached = self.master.runner("jobs.list_job", &jid).await?;
        run.awaited = Deserialize::deserialize(&cached["Minions"]).map_err(|_| unknown())?;
        run.take_cached(&cached).await;
        Ok(run.finish(MAX_JOB_TIME, &Secrets::default()).await)
    }

    /// Hears the job's events from now on.
    fn events_of(&self, jid: &str) -> Subscription {
        self.master.subscribe(format!("salt/job/{jid}/"))
    }

    fn run(&self, jid: String, events: Subscription) -> Run<'_> {
        Run {
            bridge: self,
            report_to: None,
            waits_for_silent: true,
            jid,
            events,
            awaited: Default::default(),
            replies: Default::default(),
            reported: Default::default(),
        }
    }

    pub async fn ping(&self, minion: &str, seconds: u64) -> Result<bool, Failure> {
        Ok(!self.ask(vec![minion.into()], "test.ping", vec![], seconds).await?.is_empty())
    }

    /// A short job of the bridge's own, with what each minion returned.
    async fn ask(
        &self,
        minions: Vec<String>,
        function: &str,
        args: Vec<Value>,
        seconds: u64,
    ) -> Result<BTreeMap<String, Value>, Failure> {
        self.replies_to(&RunJob { args, ..RunJob::on(minions, function, seconds) }).await
    }

    pub async fn replies_to(&self, job: &RunJob) -> Result<BTreeMap<String, Value>, Failure> {
        let (mut run, _) = self.start(job).await?;
        let deadline = Instant::now() + Duration::from_secs(job.timeout_seconds).min(MAX_JOB_TIME);
        while !run.awaited.is_empty() && run.next_event(deadline).await {}
        Ok(run.replies)
    }

    /// Also says whether the job may have been running before this call.
    async fn start(&self, job: &RunJob) -> Result<(Run<'_>, bool), Failure> {
        let (Share { jid, events, awaited }, resumed) = match self.shared.join(job).await? {
            Some(share) => (share, false),
            None => self.start_alone(job).await?,
        };
        let report_to = job.report_to.clone().map(|(job, machine)| (job, Some(machine)));
        Ok((Run { report_to, awaited, ..self.run(jid, events) }, resumed))
    }

    async fn start_alone(&self, job: &RunJob) -> Result<(Share, bool), Failure> {
        let (Started { jid, minions }, resumed) = match &job.once {
            Some(once) => self.reserve(once).await?,
            None => (Started { jid: new_jid(), minions: None }, false),
        };
        let events = self.events_of(&jid);
        // If a bridge died just after publishing, this repeats the job id, and minions ignore an id that they know.
        let awaited = match minions {
            Some(minions) => minions,
            None => {
                let minions = self.publish(job, &jid).await?;
                self.note_published(job, &jid, &minions).await?;
                minions
            }
        };
        Ok((Share { jid, events, awaited }, resumed))
    }

    async fn note_published(
        &self,
        job: &RunJob,
        jid: &str,
        minions: &BTreeSet<String>,
    ) -> Result<(), Failure> {
        let Some(once) = job.once.as_ref().filter(|_| !minions.is_empty()) else { return Ok(()) };
        self.started().put(&key(once), &Started { jid: jid.into(), minions: Some(minions.clone()) }).await
    }

    async fn reserve(&self, once: &Digest) -> Result<(Started, bool), Failure> {
        loop {
            let entry = self.started().get(&key(once)).await?;
            if let Some(started) = entry.value {
                return Ok((started, true));
            }
            let started = Started { jid: new_jid(), minions: None };
            if let Written::At(_) = self.started().update(&key(once), &started, entry.revision).await? {
                return Ok((started, false));
            }
        }
    }

    /// The minions that the master expects to answer.
    async fn publish(&self, job: &RunJob, jid: &str) -> Result<BTreeSet<String>, Failure> {
        let (target, kind) = match &job.target {
            Target::Minions(minions) => (json!(minions), "list"),
            Target::Expression { expression, kind } => (json!(expression), kind.as_str()),
        };
        let mut args = job.args.clone();
        if !job.kwargs.is_empty() {
            args.push(job.kwargs.clone().into_iter().chain([("__kwarg__".into(), true.into())]).collect());
        }
        // Returns come only as events, so a job that cannot be followed is not started.
        self.master.open_event_socket().await?;
        let load = json!({
            "cmd": "publish", "tgt": target, "tgt_type": kind, "fun": job.function, "arg": args, "ret": "", "jid": jid,

        });
        let reply = self.master.request(load).await?;
        Deserialize::deserialize(&reply["load"]["minions"])
            .map_err(|_| Failure::new(Code::Unavailable, format!("the salt-master did not publish: {reply}")))
    }

    fn started(&self) -> Store<Started> {
        self.bus.store(Bucket::Leases)
    }
}

impl Run<'_> {
    async fn finish(mut self, limit: Duration, secrets: &Secrets) -> JobResult {
        let mut lost = BTreeSet::new();
        let _ = timeout(limit.min(MAX_JOB_TIME), self.follow(&mut lost)).await;
        let problem = format!("the minion is not running job {}, and left no result", self.jid);
        let lost = lost.into_iter().map(|id| {
            (id, MinionReturn { ok: false, problem: Some(problem.clone()), would_change: Vec::new() })
        });
        let returns = self.bridge.judge_all(&self.replies, secrets).await.into_iter().chain(lost).collect();
        JobResult { jid: self.jid, returns, silent: self.awaited.into_iter().collect() }
    }

    async fn follow(&mut self, lost: &mut BTreeSet<String>) {
        let mut idle = BTreeSet::new();
        while !self.awaited.is_empty() {
            if self.next_event(Instant::now() + QUIET).await {
                continue;
            }
            if !self.read_job_cache().await {
                continue;
            }
            // Idle one look ago and still without a result, so it was not just about to return.
            lost.extend(self.awaited.extract_if(.., |minion| idle.contains(minion)));
            idle = self.idle_minions().await;
        }
    }

    /// Takes in one event. False if none came in time.
    async fn next_event(&mut self, deadline: Instant) -> bool {
        let Ok(Some(event)) = timeout_at(deadline, self.events.recv()).await else { return false };
        // Most events of a shared job are for others, and need no decoding.
        if !event.tag.split('/').nth(4).is_some_and(|id| self.awaited.contains(id)) {
            return true;
        }
        let data = event.data();
        // Any minion can fire any tag, but the master vouches for the id within.
        let Some(minion) = data["id"].as_str().filter(|id| self.awaited.contains(*id)) else { return true };
        match event.tag.split('/').skip(3).collect::<Vec<_>>()[..] {
            ["ret", id] if id == minion && data["cmd"] != "_minion_event" => {
                self.returned(id, data.clone()).await
            }
            ["prog", id, _] if id == minion => self.report(id, outcome::progress(&data)).await,
            _ => {}
        }
        true
    }

    /// Takes in the returns in the master's job cache. False if it could not be asked.
    async fn read_job_cache(&mut self) -> bool {
        let Ok(cached) = self.bridge.master.runner("jobs.list_job", &self.jid).await else { return false };
        self.take_cached(&cached).await;
        true
    }

    async fn take_cached(&mut self, cached: &Value) {
        for (minion, reply) in cached["Result"].as_object().into_iter().flatten() {
            if self.awaited.contains(minion) {
                self.returned(minion, reply.clone()).await;
            }
        }
    }

    /// Those that are taken not to be running the job.
    async fn idle_minions(&self) -> BTreeSet<String> {
        if self.awaited.is_empty() {
            return BTreeSet::new();
        }
        let minions = self.awaited.iter().cloned().collect();
        let jid = vec![self.jid.as_str().into()];
        let Ok(replies) = self.bridge.ask(minions, "saltutil.find_job", jid, FIND_JOB_SECONDS).await else {
            return BTreeSet::new();
        };
        let is_idle = |id: &&String| {
            replies.get(*id).map_or(!self.waits_for_silent, |reply| reply["return"] == json!({}))
        };
        self.awaited.iter().filter(is_idle).cloned().collect()
    }

    async fn returned(&mut self, minion: &str, reply: Value) {
        self.report(minion, outcome::states(&reply)).await;
        self.awaited.remove(minion);
        self.replies.insert(minion.into(), reply);
    }

    /// Salt gives a state's start with no date or zone, so they are laid end to end, up to now.
    fn trace(&self, minion: &str, states: &[StateResult]) {
        let mut ended = SystemTime::now();
        for StateResult { id, sls, ok, milliseconds, .. } in states.iter().rev() {
            let began = ended - Duration::from_millis(*milliseconds).min(MAX_JOB_TIME);
            let mut tags = vec![("natron.minion", minion.into()), ("salt.jid", self.jid.clone())];
            tags.extend(sls.clone().map(|sls| ("salt.sls", sls)));
            let failure = (!ok).then(|| Failure::new(Code::StateFailed, format!("{id} failed")));
            Past { name: format!("state {id}"), began, ended, tags, failure }.record("salt-bridge");
            ended = began;
        }
    }

    async fn report(&mut self, minion: &str, states: impl IntoIterator<Item = StateResult>) {
        let mut states = Vec::from_iter(states);
        states.retain(|state| self.reported.insert((minion.into(), state.number)));
        self.trace(minion, &states);
        let Some((job, machine)) = &self.report_to else { return };
        let machine = machine.clone().unwrap_or_else(|| minion.into());
        for state in states {
            let id = format!(
                "state:{job}:{}:{}:{}",
                self.jid,
                natron_schemas::subject::token(minion),
                state.number
            );
            let of = state.of.map(|total| format!(" of {total}")).unwrap_or_default();
            let event = Event {
                machine: Some(machine.clone()),
                minion: Some(minion.into()),
                masters: self.bridge.names.own.clone().into(),
                message: Some(format!("state {}{of}: {}", state.number, state.id)),
                state: Some(state),
                ..Event::new(job.clone(), Kind::State, Time::now())
            };
            if let Err(failure) = self.bridge.bus.publish_once(id, &event).await {
                tracing::warn!(%job, %machine, "a state's progress was lost: {failure}");
            }
        }
    }
}

fn key(once: &Digest) -> String {
    format!("salt-job.{}", natron_schemas::subject::token(once.as_str()))
}

/// The time to the microsecond, as Salt writes it, and never the same twice.
fn new_jid() -> String {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = jiff::Timestamp::now();
    LAST.fetch_max(now.as_microsecond(), Ordering::Relaxed);
    let unique = jiff::Timestamp::from_microsecond(LAST.fetch_add(1, Ordering::Relaxed)).unwrap_or(now);
    unique.strftime("%Y%m%d%H%M%S%6f").to_string()
}
