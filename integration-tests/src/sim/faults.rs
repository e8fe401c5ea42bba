//! The log of calls, and the rules by which a test makes some of them go wrong.

use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;

use super::{ACCOUNT, AwsError, Params};

/// A call that the simulator answered. Reads of instance metadata have the action `Metadata`.
#[derive(Clone, Debug)]
pub struct Call {
    /// `ec2`, `sts`, `imds`, `digitalocean` or `openstack`.
    pub service: String,
    pub action: String,
    pub account: String,
    pub region: String,
    pub access_key: String,
    pub params: Params,
    pub throttled: bool,
    /// The code of the error, if the call was refused.
    pub error: Option<String>,
    pub at: Instant,
}

impl Call {
    pub(super) fn new([access_key, region, service]: [&str; 3], action: &str, params: Params) -> Self {
        Self {
            service: service.into(),
            action: action.into(),
            account: ACCOUNT.into(),
            region: region.into(),
            access_key: access_key.into(),
            params,
            throttled: false,
            error: None,
            at: Instant::now(),
        }
    }
}

/// Which calls a fault applies to. A bare action name means every call of that action.
#[derive(Debug, Default)]
pub struct Calls {
    service: Option<String>,
    action: Option<String>,
    account: Option<String>,
    region: Option<String>,
    params: Vec<(String, String)>,
    skip: usize,
    times: Option<usize>,
    chance: Option<(f64, StdRng)>,
    /// How many calls follow each one that chance catches, and how many of those are still to come.
    run: usize,
    left_of_run: usize,
    lasts: Option<Duration>,
    first_caught: Option<Instant>,
}

impl Calls {
    /// Every call to EC2. STS is left alone, since GetCallerIdentity works even under a deny.
    pub fn all() -> Self {
        Self::default()
    }

    /// Every call to `ec2`, `sts`, `imds`, `digitalocean` or `openstack`.
    pub fn of(service: &str) -> Self {
        Self { service: Some(service.into()), ..Self::default() }
    }

    pub fn to(action: &str) -> Self {
        Self { action: Some(action.into()), ..Self::default() }
    }

    pub fn in_account(self, account: &str) -> Self {
        Self { account: Some(account.into()), ..self }
    }

    pub fn in_region(self, region: &str) -> Self {
        Self { region: Some(region.into()), ..self }
    }

    pub fn with(mut self, parameter: &str, value: &str) -> Self {
        self.params.push((parameter.into(), value.into()));
        self
    }

    /// Spares the first `skip` calls that match.
    pub fn after(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    pub fn times(self, times: usize) -> Self {
        Self { times: Some(times), ..self }
    }

    pub fn once(self) -> Self {
        self.times(1)
    }

    pub fn by_chance(self, probability: f64, seed: u64) -> Self {
        Self { chance: Some((probability, StdRng::seed_from_u64(seed))), ..self }
    }

    /// Each time that chance catches a call, it catches so many in a row.
    pub fn in_runs_of(self, calls: usize) -> Self {
        Self { run: calls.saturating_sub(1), ..self }
    }

    /// Counted from the first call that is caught.
    pub fn lasting(self, time: Duration) -> Self {
        Self { lasts: Some(time), ..self }
    }

    /// Counts the call if it matches.
    pub(super) fn catches(&mut self, call: &Call) -> bool {
        let service = self.service.as_deref().unwrap_or("ec2");
        let matches = self.action.as_ref().map_or(call.service == service, |action| *action == call.action)
            && self.lasts.zip(self.first_caught).is_none_or(|(lasts, first)| first.elapsed() < lasts)
            && self.account.as_ref().is_none_or(|account| *account == call.account)
            && self.region.as_ref().is_none_or(|region| *region == call.region)
            && self.params.iter().all(|(name, value)| call.params.get(name) == Some(value))
            && self.times != Some(0);
        if !matches {
            return false;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        if self.left_of_run > 0 {
            self.left_of_run -= 1;
        } else if self.chance.as_mut().is_some_and(|(probability, dice)| !dice.random_bool(*probability)) {
            return false;
        } else {
            self.left_of_run = self.run;
        }
        self.first_caught.get_or_insert_with(Instant::now);
        self.times = self.times.map(|times| times - 1);
        true
    }
}

impl From<&str> for Calls {
    fn from(action: &str) -> Self {
        Self::to(action)
    }
}

/// How a reply fails to be whole. As far as HTTP can tell, nothing is wrong with it.
#[derive(Clone, Copy, Debug)]
pub enum Garble {
    /// The body ends early, where a lenient reader finds nothing amiss.
    Truncated,
    Empty,
    /// A 200 with a well-formed document that answers nothing.
    OtherDocument,
}

/// What the call in hand is not to see.
#[derive(Default)]
pub(super) struct Omitted(pub Vec<Option<String>>);

impl Omitted {
    /// An entry with no id covers everything.
    pub fn covers(&self, id: &str) -> bool {
        self.0.iter().any(|omitted| omitted.as_ref().is_none_or(|omitted| omitted == id))
    }
}

#[derive(Clone)]
pub(super) enum Fault {
    Refuse(AwsError),
    Deny,
    Omit(Option<String>),
    Garble(Garble),
    LoseReply,
    AnswerLate(Duration),
    HoldBefore(Gate),
    HoldAfter(Gate),
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Wait,
    Proceed,
    Discard,
}

/// The server's end of a [`Hold`].
#[derive(Clone)]
pub(super) struct Gate {
    arrived: watch::Sender<bool>,
    verdict: watch::Receiver<Verdict>,
}

impl Gate {
    /// Waits for the test. False means that the call is to be dropped.
    pub async fn pass(mut self) -> bool {
        self.arrived.send_replace(true);
        !self
            .verdict
            .wait_for(|verdict| *verdict != Verdict::Wait)
            .await
            .is_ok_and(|v| *v == Verdict::Discard)
    }

    pub fn is_spent(&self) -> bool {
        *self.verdict.borrow() != Verdict::Wait || self.verdict.has_changed().is_err()
    }
}

/// Keeps calls waiting, even if their caller dies. Dropping it releases them.
#[must_use = "dropping a hold releases it"]
pub struct Hold {
    arrived: watch::Receiver<bool>,
    verdict: watch::Sender<Verdict>,
}

impl Hold {
    pub(super) fn new() -> (Self, Gate) {
        let (arrived, seen) = watch::channel(false);
        let (verdict, awaited) = watch::channel(Verdict::Wait);
        (Self { arrived: seen, verdict }, Gate { arrived, verdict: awaited })
    }

    pub fn is_reached(&self) -> bool {
        *self.arrived.borrow()
    }

    /// Waits until a call is held.
    ///
    /// # Panics
    /// If none comes within two minutes.
    pub async fn reached(&self) {
        let mut arrived = self.arrived.clone();
        let _ = tokio::time::timeout(Duration::from_secs(120), arrived.wait_for(|arrived| *arrived)).await;
        assert!(self.is_reached(), "the call that the simulator was to hold never came");
    }

    /// Lets the held calls go on, and holds no more.
    pub fn release(self) {
        self.verdict.send_replace(Verdict::Proceed);
    }

    /// Drops the held calls unanswered, and holds no more. One held before its effect never has it.
    pub fn discard(self) {
        self.verdict.send_replace(Verdict::Discard);
    }
}
