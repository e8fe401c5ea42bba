//! One machine's way from running to ready.

use std::time::Duration;

use futures::StreamExt;
use natron_bus::{Bus, backoff};
use natron_schemas::{
    Code, Digest, Failure,
    event::Event,
    internal::{
        bridge::{AcceptKey, JobResult, RunJob},
        deploy::{Deploy, Enrol, Method, step},
    },
    request::SpareStep,
    salt::SaltEvent,
};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Registrar, first_run,
    log::Log,
    new_master::{NewMaster, RemoteMaster},
    ssh::Session,
};

/// Long enough for a master to be restarted or upgraded.
const MASTER_TIMEOUT: Duration = Duration::from_mins(2);
const PING_SECONDS: u64 = 10;
const CONSOLE_TIMEOUT: Duration = Duration::from_secs(10);
const CONSOLE_LINES: usize = 200;

pub struct Enrolment<'a> {
    pub registrar: &'a Registrar,
    pub bus: &'a Bus,
    pub order: &'a Enrol,
    pub deploy: Deploy,
    pub log: Log,
}

impl<'a> Enrolment<'a> {
    pub async fn open(registrar: &'a Registrar, order: &'a Enrol) -> Result<Self, Failure> {
        let bus = &registrar.bus;
        let deploy = bus.open(&order.enrolment.deploy).await?;
        let log = Log::new(bus.clone(), order.step_id.clone());
        let login = &deploy.login;
        let gateway_password = login.gateway.iter().flat_map(|gateway| &gateway.password);
        let passwords = login.password.iter().chain(&login.sudo_password).chain(gateway_password);
        deploy.redact.iter().chain(passwords).for_each(|secret| log.hide(secret));
        Ok(Self { registrar, bus, order, deploy, log })
    }

    pub async fn run(&self) -> Result<(), Failure> {
        let outcome =
            tokio::select! { outcome = self.enrol() => outcome, never = self.log.keep_storing() => never };
        if let Err(failure) = &outcome {
            match failure.code {
                Code::StateFailed => self.log.write("state", &failure.message),
                _ => self.log_console().await,
            }
        }
        self.log.store().await;
        outcome.map_err(|failure| Failure::new(failure.code, self.log.redact(&failure.message)))
    }

    async fn enrol(&self) -> Result<(), Failure> {
        if self.order.spare == Some(SpareStep::Take) && self.order.enrolment.local_master {
            return self.take_spare().await;
        }
        let remote = self.connect_to_new_master().await?;
        if self.was_set_up_alike().await? && self.resume(remote.as_ref()).await? {
            return Ok(());
        }
        match &self.deploy.method {
            Method::Ssh => Box::pin(self.enrol_over_ssh(remote.as_ref())).await,
            Method::Winrm(winrm) => Box::pin(self.enrol_over_winrm(winrm, remote.as_ref())).await,
            Method::UserData { timeout_seconds, may_change_key } => {
                self.enrol_by_console(*timeout_seconds, *may_change_key).await
            }
        }
    }

    async fn enrol_over_ssh(&self, remote: Option<&RemoteMaster>) -> Result<(), Failure> {
        let mut session = self.unless_installed(Box::pin(self.install(remote))).await?;
        if self.deploy.minion_file.is_none() {
            return Ok(());
        }
        let is_own_master = !self.order.enrolment.local_master && remote.is_none();
        if session.as_ref().is_none_or(Session::is_closed) && is_own_master {
            session = Some(self.log_in().await?);
        }
        let own = session.as_ref().filter(|_| is_own_master);
        let new_master = remote.map(|remote| &remote.session).or(own).map(NewMaster);
        let log_tail = async { self.fetch_minion_log(session.as_ref()?).await.pop() };
        self.await_minion(new_master.as_ref(), log_tail).await?;
        if self.deploy.startup_states.is_some() {
            match session.as_ref().filter(|session| !session.is_closed()) {
                Some(session) => self.release_startup_states(session).await?,
                None => self.release_startup_states(&self.log_in().await?).await?,
            }
        }
        self.make_first_runs(new_master.as_ref()).await
    }

    /// Has the new master accept the key, or else each of the machine's masters.
    pub async fn accept(&self, new_master: Option<&NewMaster<'_>>, public_key: &str) -> Result<(), Failure> {
        let step_id = self.order.step_id.clone();
        let minion = self.order.enrolment.minion.clone();
        match new_master {
            Some(master) => master.accept(&minion, public_key).await,
            None => {
                let accept = |master| {
                    let question = AcceptKey {
                        master,
                        step_id: step_id.clone(),
                        minion: minion.clone(),
                        public_key: public_key.into(),
                    };
                    async move { self.await_master(|| self.bus.call(&question)).await }
                };
                futures::future::try_join_all(self.order.enrolment.masters.each().into_iter().map(accept))
                    .await
                    .map(drop)
            }
        }
    }

    pub async fn make_first_runs(&self, new_master: Option<&NewMaster<'_>>) -> Result<(), Failure> {
        self.note_set_up().await?;
        if self.order.spare == Some(SpareStep::Make) {
            self.note_states().await?;
        }
        for (position, call) in first_run::calls(&self.deploy).into_iter().enumerate() {
            self.announce(step::CONFIGURING, format!("running {}", call.function), None).await;
            match new_master {
                Some(master) => {
                    master.run(&self.order.enrolment.minion, &call, self.registrar.state_timeout).await?
                }
                None => self.run_on_minion(position, call).await?,
            }
        }
        Ok(())
    }

    /// Only an answer proves the minion: the master announces a sign-in even to one that then refuses it.
    /// `log_tail` fetches the end of its log, and is awaited only if it stays silent.
    pub async fn await_minion(
        &self,
        new_master: Option<&NewMaster<'_>>,
        log_tail: impl Future<Output = Option<String>>,
    ) -> Result<(), Failure> {
        let minion = &self.order.enrolment.minion;
        let starts =
            self.bus.core().subscribe(SaltEvent::subject_of(&format!("salt/minion/{minion}/start"))).await;
        let mut starts = starts.map_err(|error| Failure::new(Code::Unavailable, error.to_string()))?;
        let deadline = Instant::now() + self.registrar.minion_timeout;
        while Instant::now() < deadline {
            let answered = async {
                let paced = sleep(Duration::from_secs(PING_SECONDS));
                let answered = self.ping(new_master, PING_SECONDS).await?;
                if !answered {
                    paced.await;
                }
                Ok::<_, Failure>(answered)
            };
            // A minion never sees a ping sent before it started, so its start calls for a new one.
            tokio::select! {
                answered = answered => if answered? { return Ok(()) },
                Some(_) = starts.next() => {}
            }
        }
        let log_tail = log_tail.await;
        let message = format!(
            "waited {} s (`natron.minion_timeout`) for the minion {minion} to answer; check that it can reach \
             the master that `minion.master` names{}",
            self.registrar.minion_timeout.as_secs(),
            log_tail.map(|line| format!("\n  its log ends: {line}")).unwrap_or_default(),
        );
        Err(Failure::new(Code::Timeout, message))
    }

    pub async fn ping(&self, new_master: Option<&NewMaster<'_>>, seconds: u64) -> Result<bool, Failure> {
        let minion = &self.order.enrolment.minion;
        if let Some(master) = new_master {
            return master.ping(minion, seconds).await;
        }
        let ping = RunJob::on(vec![minion.clone()], "test.ping", seconds);
        Ok(self.run_job(ping).await?.returns.contains_key(minion))
    }

    async fn run_on_minion(&self, position: usize, call: first_run::Call) -> Result<(), Failure> {
        let (Enrol { step_id, job, enrolment, .. }, function) = (self.order, &call.function);
        let seconds = self.registrar.state_timeout.as_secs();
        let run = RunJob {
            args: call.args,
            kwargs: call.kwargs,
            once: Some(Digest::of(&(step_id, job, position))),
            report_to: Some((job.clone(), step_id.machine.clone())),
            ..RunJob::on(vec![enrolment.minion.clone()], function, seconds)
        };
        let mut result = self.run_job(run).await?;
        let what = format!("{function} (Salt job {})", result.jid);
        match result.returns.remove(&enrolment.minion) {
            Some(returned) if returned.ok => Ok(()),
            Some(returned) => {
                let problem = returned.problem.unwrap_or_default();
                Err(Failure::new(Code::StateFailed, format!("{what} failed: {problem}")))
            }
            None => Err(Failure::new(
                Code::Timeout,
                format!("waited {seconds} s (`natron.state_timeout`) for {what}"),
            )),
        }
    }

    pub async fn run_job(&self, job: RunJob) -> Result<JobResult, Failure> {
        self.await_master(|| self.bus.run_job(&self.order.enrolment.masters, job.clone())).await
    }

    /// Asks again while the bridge or its master is away.
    pub async fn await_master<T, F>(&self, ask: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut failures = 0;
        let mut away_since = Instant::now();
        loop {
            let asked = Instant::now();
            let failure = match ask().await {
                Err(failure) if failure.is(Code::Unavailable) => failure,
                outcome => return outcome,
            };
            // A call that lasted was being served, so this is a new absence.
            if failures == 0 || asked.elapsed() > MASTER_TIMEOUT {
                away_since = Instant::now();
                self.announce(step::AWAITING_MASTER, format!("waiting for the master: {failure}"), None)
                    .await;
            }
            if away_since.elapsed() >= MASTER_TIMEOUT {
                let message = format!("waited {} s for the master: {failure}", MASTER_TIMEOUT.as_secs());
                return Err(Failure::new(Code::Timeout, message));
            }
            failures += 1;
            sleep(backoff(failures, Duration::from_millis(250), Duration::from_secs(5))).await;
        }
    }

    pub async fn announce(&self, step: &str, message: String, result: Option<Value>) {
        let Enrol { step_id, job, .. } = self.order;
        let id = Digest::of(&(step_id, step, &message)).0;
        let event = Event { result, ..Event::progress(job.clone(), step_id.machine.clone(), step, message) };
        if let Err(failure) = self.bus.publish_once(id, &event).await {
            tracing::warn!(%job, machine = %step_id.machine, "a progress event was lost: {failure}");
        }
    }

    /// Ends a remote command's output. Any status but 0 is a failure, which quotes the last lines.
    pub fn judge(&self, what: &str, status: Result<i64, Failure>) -> Result<(), Failure> {
        let tail: String = self.log.end_output().iter().map(|line| format!("\n  {line}")).collect();
        match status {
            Ok(0) => Ok(()),
            Ok(status) => {
                Err(Failure::new(Code::EnrolmentFailed, format!("{what} ended with status {status}{tail}")))
            }
            Err(failure) => Err(Failure::new(failure.code, format!("{}{tail}", failure.message))),
        }
    }

    async fn log_console(&self) {
        if let Ok(Ok(text)) = timeout(CONSOLE_TIMEOUT, self.console()).await {
            // Redacted before it is cut, or the end of a private key could lose the line that marks it.
            let text = self.log.redact(&text);
            let lines: Vec<_> = text.lines().collect();
            self.log.write("console", &lines[lines.len().saturating_sub(CONSOLE_LINES)..].join("\n"));
        }
    }
}
