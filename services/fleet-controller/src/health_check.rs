//! A fleet's health check. Its arguments may hold a password, so the record has them only sealed.

use std::{collections::BTreeMap, time::Duration};

use natron_bus::Bus;
use natron_schemas::{
    Failure,
    fleet::{Health, HealthArguments},
    internal::bridge::{CheckMinions, RunJob, Target},
};

/// How long a minion can take to find a master that has restarted.
pub const RECONNECT_TIME: Duration = Duration::from_secs(90);
use natron_bus::masters::PATIENCE_WITH_ONE_OF_SEVERAL;
use natron_schemas::{
    Masters,
    internal::{bridge::MinionReturn, machine::MachineRecord},
};

/// What a machine that has been started gets on top of `health.timeout`, while its minion is silent.
pub const BOOT_TIME: Duration = Duration::from_secs(300);
const PING_SECONDS: u64 = 10;
const FUNCTION_SECONDS: u64 = 15;

/// What is wrong with each minion that is not healthy.
pub struct Findings {
    pub silent: BTreeMap<String, String>,
    pub failing: BTreeMap<String, String>,
}

impl Findings {
    pub fn problem(&self, minion: &str) -> Option<&String> {
        self.silent.get(minion).or(self.failing.get(minion))
    }
}

/// A minion that a bridge can reach.
#[derive(Clone)]
pub struct Reachable {
    pub id: String,
    pub masters: Masters,
}

impl Reachable {
    pub fn of(machine: &MachineRecord) -> Option<Self> {
        let minion = machine.minion().filter(|minion| minion.has_local_master())?;
        Some(Self { id: minion.id.clone(), masters: machine.masters() })
    }

    pub async fn answers(&self, bus: &Bus) -> Result<bool, Failure> {
        Ok(run(bus, &Health::default(), &self.masters, vec![self.id.clone()]).await?.silent.is_empty())
    }

    /// With no `state`, the highstate.
    pub fn state_job(&self, state: Option<String>, timeout: Duration) -> RunJob {
        RunJob {
            args: Vec::from_iter(state.map(Into::into)),
            kwargs: [("queue".to_owned(), true.into())].into_iter().collect(),
            ..RunJob::on(vec![self.id.clone()], "state.apply", timeout.as_secs())
        }
    }

    /// None if it has not returned in time.
    pub async fn run(&self, bus: &Bus, job: RunJob) -> Result<Option<MinionReturn>, Failure> {
        Ok(bus.run_job(&self.masters, job).await?.returns.remove(&self.id))
    }
}

/// Each minion is judged through the first of the masters that it answers. It fails only if no master can be asked.
pub async fn run(
    bus: &Bus,
    health: &Health,
    masters: &Masters,
    minions: Vec<String>,
) -> Result<Findings, Failure> {
    let mut findings = Findings { silent: BTreeMap::new(), failing: BTreeMap::new() };
    let mut unheard = minions;
    let mut failures = Vec::new();
    for master in masters.each() {
        let job = RunJob { master, ..RunJob::on(unheard.clone(), "test.ping", PING_SECONDS) };
        match run_through(bus, health, job, masters.are_several()).await {
            Ok(found) => {
                unheard.retain(|minion| found.silent.contains_key(minion));
                findings.silent = found.silent;
                findings.failing.extend(found.failing);
            }
            Err(failure) => failures.push(failure),
        }
        if unheard.is_empty() {
            break;
        }
    }
    let is_blind = failures.len() == masters.each().len();
    Failure::join(failures).filter(|_| is_blind).map_or(Ok(findings), Err)
}

async fn run_through(
    bus: &Bus,
    health: &Health,
    ping: RunJob,
    is_one_of_several: bool,
) -> Result<Findings, Failure> {
    let check = async |job: RunJob| {
        let master = job.master.in_words();
        let question = CheckMinions(job);
        let outcome = if is_one_of_several {
            bus.call_within(&question, PATIENCE_WITH_ONE_OF_SEVERAL).await
        } else {
            bus.call(&question).await
        };
        outcome.map_err(|failure| failure.context(format!("{master} cannot be asked")))
    };
    let silent = check(ping.clone()).await?;
    let Target::Minions(mut minions) = ping.target else {
        return Ok(Findings { silent, failing: BTreeMap::new() });
    };
    minions.retain(|minion| !silent.contains_key(minion));
    let mut failing = BTreeMap::new();
    if let Some(function) = health.function.as_ref().filter(|_| !minions.is_empty()) {
        let HealthArguments { args, kwargs } = arguments(bus, health).await?;
        failing = check(RunJob {
            master: ping.master,
            args,
            kwargs,
            ..RunJob::on(minions, function, FUNCTION_SECONDS)
        })
        .await?;
    }
    Ok(Findings { silent, failing })
}

async fn arguments(bus: &Bus, health: &Health) -> Result<HealthArguments, Failure> {
    match &health.sealed_arguments {
        Some(sealed) => bus.open(sealed).await,
        None => Ok(health.clone().take_arguments().unwrap_or_default()),
    }
}

/// `wanted` as a record keeps it. Arguments that have not changed keep their box, and so make no new revision.
pub async fn sealed(bus: &Bus, wanted: &Health, current: Option<&Health>) -> Result<Health, Failure> {
    let opened = arguments(bus, wanted).await?;
    let mut health = wanted.clone();
    health.take_arguments();
    health.sealed_arguments = match current {
        _ if opened == HealthArguments::default() => None,
        Some(current @ Health { sealed_arguments: Some(same), .. })
            if arguments(bus, current).await.is_ok_and(|it| it == opened) =>
        {
            Some(same.clone())
        }
        _ => Some(bus.seal(&opened).await?),
    };
    Ok(health)
}
