//! What a second try of an enrolment may leave out: one by another registrar, or one by `retry`.

use natron_bus::{Bucket, Store};
use natron_schemas::{
    Digest, Failure,
    internal::{
        StepId,
        deploy::{Deploy, Login},
    },
};

use crate::{
    enrolment::Enrolment,
    new_master::{NewMaster, RemoteMaster},
};

/// Long enough for a minion to sign in again first, as after the master has changed its session key.
const PING_SECONDS: u64 = 20;

impl Enrolment<'_> {
    /// A successor must not give the minion a new key in the middle of its first state run.
    pub async fn unless_installed<T>(
        &self,
        install: impl Future<Output = Result<T, Failure>>,
    ) -> Result<Option<T>, Failure> {
        let (installed, key) = self.installed();
        if installed.get(&key).await?.value.as_ref() == Some(&self.order.step_id) {
            return Ok(None);
        }
        let (set_up, name) = self.set_up();
        if set_up.get(&name).await?.value.is_some() {
            set_up.put(&name, &Digest(String::new())).await?;
        }
        let outcome = install.await?;
        installed.put(&key, &self.order.step_id).await?;
        Ok(Some(outcome))
    }

    /// Notes that the minion answers, and that nothing but its first runs is left.
    pub async fn note_set_up(&self) -> Result<(), Failure> {
        let (set_up, name) = self.set_up();
        set_up.put(&name, &self.digest()).await
    }

    /// Whether an earlier try came as far as the first runs, with the settings of this one.
    pub async fn was_set_up_alike(&self) -> Result<bool, Failure> {
        let (set_up, name) = self.set_up();
        Ok(set_up.get(&name).await?.value == Some(self.digest()))
    }

    /// Makes only the first runs. False, with nothing done, if the minion no longer answers.
    pub async fn resume(&self, remote: Option<&RemoteMaster>) -> Result<bool, Failure> {
        let is_own_master = !self.order.enrolment.local_master && remote.is_none();
        let own = if is_own_master { Some(self.log_in().await?) } else { None };
        let new_master = remote.map(|remote| &remote.session).or(own.as_ref()).map(NewMaster);
        if !self.ping(new_master.as_ref(), PING_SECONDS).await? {
            return Ok(false);
        }
        let (installed, key) = self.installed();
        installed.put(&key, &self.order.step_id).await?;
        self.log.write(
            "bootstrap",
            "natron: the minion answers and its settings are unchanged, so nothing is installed",
        );
        self.make_first_runs(new_master.as_ref()).await.map(|()| true)
    }

    /// The step id under which the installation last ended.
    fn installed(&self) -> (Store<StepId>, String) {
        (self.bus.store(Bucket::Leases), format!("installed.{}", self.order.step_id.machine.token()))
    }

    /// The digest of what the minion was set up with. It lasts as long as a host key, since a retry may come days later.
    fn set_up(&self) -> (Store<Digest>, String) {
        (self.bus.store(Bucket::HostKeys), format!("set-up.{}", self.pin_name()))
    }

    /// Of all that an installation leaves on the machine.
    fn digest(&self) -> Digest {
        let enrolment = &self.order.enrolment;
        let lasting = Deploy {
            login: Login::default(),
            start_action: None,
            sync_after_install: None,
            redact: Vec::new(),
            ..self.deploy.clone()
        };
        let new_master = enrolment.new_master.as_ref().map(|new_master| &new_master.name);
        Digest::of(&(self.pin_name(), &enrolment.minion, new_master, lasting))
    }
}
