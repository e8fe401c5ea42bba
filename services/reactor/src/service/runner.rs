//! Runs a firing's actions in order. Each outcome is stored before the next action starts.

use std::{sync::Arc, time::Duration};

use natron_bus::{Written, backoff};
use natron_runtime::HandlerError;
use natron_schemas::{
    Code,
    internal::firing::RunFiring,
    reactor::{Firing, FiringStatus},
};

use super::{Reactor, effects::Attempt, firing_key, intake::end};
use crate::action::Actions;

/// With these pauses, two to three minutes of trying.
const RETRIES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Reactor {
    pub(super) async fn run(self: Arc<Self>, command: RunFiring) -> Result<(), HandlerError> {
        let key = firing_key(&command.id);
        let entry = self.firings().get(&key).await?;
        let Some(mut firing) = entry.value.filter(|firing| firing.replays == command.replays) else {
            return Ok(());
        };
        let Some(sealed) = firing.plan.clone() else { return Ok(()) };
        let plan = match self.context.bus.open(&sealed.cast::<Actions>()).await {
            Ok(plan) => plan,
            Err(failure) if failure.is(Code::Unavailable) => return Err(failure.into()),
            Err(failure) => {
                end(&mut firing, FiringStatus::Failed, Some(failure));
                return self.save(&firing, entry.revision).await.map(drop);
            }
        };
        let mut revision = entry.revision;
        for (index, step) in
            plan.0.iter().enumerate().skip(firing.actions.iter().take_while(|it| it.done).count())
        {
            let attempt = match self.namesake_now(&plan, index, &firing).await {
                Ok(Some(why)) => {
                    end(&mut firing, FiringStatus::Dropped, Some(why));
                    return self.save(&firing, revision).await.map(drop);
                }
                Ok(None) => tokio::select! {
                    attempt = self.perform(&step.action, &firing, index) => attempt,
                    // A job goes on without us, and the next replica takes up following it.
                    () = self.context.shutdown.cancelled(), if step.action.has_echoes() => {
                        return Err(HandlerError::Later(Duration::ZERO));
                    }
                },
                Err(failure) => Attempt::plain(Err(failure)),
            };
            let pause = note(&mut firing, index, step.retries, attempt);
            revision = self.save(&firing, revision).await?;
            match pause {
                Some(pause) => return Err(HandlerError::Later(pause)),
                None if firing.status != FiringStatus::Running => break,
                None => {}
            }
        }
        Ok(())
    }

    async fn save(&self, firing: &Firing, revision: u64) -> Result<u64, HandlerError> {
        match self.firings().update(&firing_key(&firing.id), firing, revision).await? {
            Written::At(revision) => Ok(revision),
            Written::Conflict => Err(HandlerError::Later(FIRST_PAUSE)),
        }
    }
}

/// Enters an attempt in the record. Gives the pause before the next one, if there is to be one.
pub(super) fn note(
    firing: &mut Firing,
    index: usize,
    retries: Option<u32>,
    attempt: Attempt,
) -> Option<Duration> {
    let report = firing.actions.get_mut(index)?;
    report.tries += 1;
    report.job = attempt.job.or(report.job.take());
    let Err(failure) = attempt.outcome else {
        (report.done, firing.error) = (true, None);
        if firing.actions.iter().all(|action| action.done) {
            end(firing, FiringStatus::Done, None);
        }
        return None;
    };
    report.failed_jobs += u32::from(attempt.job_ended);
    let may_pass = failure.is(Code::Unavailable) && !attempt.job_ended;
    let failure = failure.context(&report.summary);
    if report.tries > retries.unwrap_or(if may_pass { RETRIES } else { 0 }) {
        end(firing, FiringStatus::Failed, Some(failure));
        return None;
    }
    firing.error = Some(failure);
    Some(backoff(report.tries, FIRST_PAUSE, LONGEST_PAUSE))
}
