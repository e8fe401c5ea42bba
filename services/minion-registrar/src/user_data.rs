//! `enroll: user-data`: the machine sets itself up, and its console tells which key is its own.
//!
//! Anyone can call the master under any id, but only the instance can write to its console, and that is read
//! from the cloud by instance id.

use std::time::Duration;

use natron_bus::Bucket;
use natron_schemas::{
    Code, Failure,
    internal::{
        bridge::RunJob,
        deploy::{FIRST_RUN_FILE, step},
    },
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    access::ConsoleWatch,
    console_report::{Report, read, read_after},
    enrolment::Enrolment,
};

const RELEASE_SECONDS: u64 = 60;

impl Enrolment<'_> {
    pub async fn enrol_by_console(&self, timeout_seconds: u64, may_change_key: bool) -> Result<(), Failure> {
        self.unless_installed(self.accept_reported_key(Duration::from_secs(timeout_seconds), may_change_key))
            .await?;
        self.await_minion(None, async { None }).await?;
        self.remove_first_run_file().await?;
        self.make_first_runs(None).await
    }

    async fn accept_reported_key(&self, limit: Duration, may_change_key: bool) -> Result<(), Failure> {
        let details = json!({"name": self.order.step_id.machine, "make_minion": true, "make_master": false});
        self.announce(step::DEPLOYING, "waiting for its key on the console".into(), Some(details)).await;
        // A console forgets, and a retry may come days later.
        let pins = self.bus.store(Bucket::HostKeys);
        let name = format!("minion.{}", self.pin_name());
        let reported: (String, String) = match pins.get(&name).await?.value {
            Some(pinned) if may_change_key => self.confirm_key(pinned, limit).await?,
            Some(pinned) => pinned,
            None => self.await_key(limit, None).await?,
        };
        pins.put(&name, &reported).await?;
        let (minion, key) = reported;
        let wanted = &self.order.enrolment.minion;
        if minion != *wanted {
            let message =
                format!("it has set itself up as {minion}, not {wanted}; destroy it and create it again");
            return Err(Failure::new(Code::EnrolmentFailed, message));
        }
        self.accept(None, &key).await?;
        self.announce(step::DEPLOYED, format!("waiting for the minion {minion}"), None).await;
        Ok(())
    }

    /// The pinned key if the minion answers with it, or else the one that it reports next.
    async fn confirm_key(
        &self,
        pinned: (String, String),
        limit: Duration,
    ) -> Result<(String, String), Failure> {
        if pinned.0 != self.order.enrolment.minion {
            return Ok(pinned);
        }
        self.accept(None, &pinned.1).await?;
        let answers = async {
            while self.await_minion(None, async { None }).await.is_err() {
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            () = answers => Ok(pinned.clone()),
            reported = self.await_key(limit, Some(&pinned.1)) => reported,
        }
    }

    /// The minion's id and its public key.
    async fn await_key(&self, limit: Duration, after: Option<&str>) -> Result<(String, String), Failure> {
        let instance = self.order.instance.as_ref().map_or("", |instance| &instance.id);
        let started = Instant::now();
        let mut last_step = None;
        let mut console = ConsoleWatch::new(self);
        while started.elapsed() < limit {
            let text = console.read().await?;
            match after.map_or_else(|| read(&text, instance), |known| read_after(&text, instance, known)) {
                Report::Key { minion, pem } => return Ok((minion, pem)),
                Report::Failed(why) => {
                    let message = format!(
                        "its user data failed: {why}\n  it runs only once: destroy the machine and create it again"
                    );
                    return Err(Failure::new(Code::EnrolmentFailed, message));
                }
                Report::Step(doing) if last_step.as_ref() != Some(&doing) => {
                    self.announce(step::INSTALLING, doing.clone(), None).await;
                    last_step = Some(doing);
                }
                Report::Step(_) | Report::Nothing => {}
            }
            sleep(self.console_pause(started)).await;
        }
        let state = match (console.trouble(), last_step) {
            (Some(trouble), _) => trouble,
            (None, Some(doing)) => format!("it was still {doing}"),
            (None, None) => "it reported nothing, so check that the image has cloud-init and curl".into(),
        };
        let seconds = limit.as_secs();
        Err(Failure::new(
            Code::Timeout,
            format!("waited {seconds} s (`enroll_timeout`) for a key on its console; {state}"),
        ))
    }

    /// From its next start on, the minion runs its `startup_states` as usual.
    async fn remove_first_run_file(&self) -> Result<(), Failure> {
        let (minion, path) = (&self.order.enrolment.minion, format!("/etc/salt/minion.d/{FIRST_RUN_FILE}"));
        let remove = RunJob {
            args: vec![json!(path)],
            ..RunJob::on(vec![minion.clone()], "file.remove", RELEASE_SECONDS)
        };
        let problem = match self.run_job(remove).await?.returns.remove(minion) {
            Some(returned) if returned.ok => return Ok(()),
            Some(returned) => returned.problem.unwrap_or_default(),
            None => "the minion did not answer".into(),
        };
        Err(Failure::new(Code::EnrolmentFailed, format!("could not remove {path}: {problem}")))
    }
}
