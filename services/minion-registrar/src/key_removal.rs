//! Removing a destroyed minion's key from a new master, where no bridge runs.

use std::time::Duration;

use natron_schemas::{
    Code, Failure, JobId,
    internal::{
        deploy::{self, Enrol, RemoveKeyFromNewMaster},
        fact::{Answer, Fact},
        machine::MachineRecord,
    },
};

use crate::{Registrar, STALE_CHECK_INTERVAL, deadline::within, enrolment::Enrolment, new_master::NewMaster};

/// The master has been up for long, so it is not waited for as one that boots is.
const TIMEOUT: Duration = Duration::from_secs(90);

impl Registrar {
    pub async fn remove_key(&self, order: &RemoveKeyFromNewMaster) -> Result<(), Failure> {
        // A late copy of the command must not take the key of the machine's successor.
        if self.bus.is_stale(&order.step_id).await? {
            return Ok(());
        }
        let master_ends = async {
            while self.lasting_master(order).await.is_ok_and(|master| master.is_some()) {
                tokio::time::sleep(STALE_CHECK_INTERVAL).await;
            }
        };
        let what = format!("the key of {} remains on {}", order.minion, order.master.name);
        let outcome = tokio::select! {
            outcome = within(TIMEOUT, &what, self.remove_over_ssh(order)) => outcome,
            () = master_ends => Err(Failure::new(Code::Unavailable, what.clone())),
        };
        let answer = match outcome {
            Err(failure) if self.lasting_master(order).await?.is_some() => Answer::Failed(failure),
            _ => Answer::KeyRemoved,
        };
        self.bus.publish(&Fact::answer(order.step_id.clone(), answer)).await
    }

    /// None if the master has gone or is going, and its keys with it.
    async fn lasting_master(&self, order: &RemoveKeyFromNewMaster) -> Result<Option<MachineRecord>, Failure> {
        let master = self.bus.machine(&order.master.name).await?;
        Ok(master.filter(|master| master.holds_something() && !master.is_ending()))
    }

    async fn remove_over_ssh(&self, order: &RemoveKeyFromNewMaster) -> Result<(), Failure> {
        let Some(master) = self.lasting_master(order).await? else { return Ok(()) };
        let Some(placement) = master.placement().cloned() else { return Ok(()) };
        let enrolment = deploy::Enrolment {
            minion: order.minion.clone(),
            keysize: 0,
            deploy: order.master.deploy.clone(),
            local_master: false,
            masters: Default::default(),
            new_master: None,
        };
        let step_id = master.step_id();
        let instance = master.instance().cloned();
        let login = Enrol {
            step_id,
            job: JobId::system(),
            placement,
            instance,
            enrolment,
            master_instance: None,
            spare: None,
        };
        let session = Enrolment::open(self, &login).await?.log_in().await?;
        NewMaster(&session).remove(&order.minion).await
    }
}
