//! A job that waits for approval: what is shown of it, who decides, and how it goes on.
//!
//! Its request is acknowledged when it begins to wait. Once it is approved, the request is sent again under the name of
//! its actor, and is then planned and judged anew.

use natron_access::Operation;
use natron_schemas::{
    Code, Digest, Failure, JobId, Time,
    access::Actor,
    approval::{Decide, Proposal},
    codec,
    fleet::{FleetPlan, PlannedFleet},
    history::{Entry, Kind},
    internal::fact::JobFact,
    query::PlanPage,
    request::Submission,
};
use serde::{Deserialize, Serialize};

use crate::{
    Coordinator,
    plan::{Plan, Purpose},
    queries::has_plan,
    record::{Job, JobPhase},
};

const OPERATIONS_IN_SUMMARY: usize = 5;
const MAX_REASON_BYTES: usize = 1000;

/// A stored format. It is kept apart from the job's record, since a plan can be far larger than that.
#[derive(Serialize, Deserialize)]
struct Held {
    actor: Actor,
    request: Submission,
    operations: Vec<Operation>,
    digest: Digest,
    plan: Option<PlanPage>,
    fleet: Option<PlannedFleet>,
}

impl Coordinator {
    /// The fact that makes the job wait.
    pub(crate) async fn propose(
        &self,
        actor: &Actor,
        request: &Submission,
        operations: Vec<Operation>,
    ) -> Result<JobFact, Failure> {
        let changed = || Failure::new(Code::Unavailable, "the access rules have just changed");
        let (approvers, wait) =
            self.rules.for_request(actor).await?.approvers(actor, &operations).ok_or_else(changed)?;
        let planned = self.plan(request, Purpose::Show).await?;
        let fleet = self.plan_of_fleet(request).await?;
        if fleet.is_none() {
            planned.check_confirmed(request)?;
        }
        let digest = fleet.as_ref().map_or_else(|| planned.digest(), |fleet| fleet.digest.clone());
        let plan = has_plan(request).then(|| PlanPage {
            digest: digest.clone(),
            changes: planned.changes(),
            warnings: planned.all_warnings(),
            refusal: None,
            next: None,
        });
        let held = Held { actor: actor.clone(), request: request.clone(), operations, digest, plan, fleet };
        let summary = format!("{actor} asks to {}; {approvers} can approve it", summary(&held.lines()));
        let proposal = self.bus.stash(&codec::encode(&held)).await?;
        Ok(JobFact::NeedsApproval { proposal, summary, expires: Time::now() + wait })
    }

    pub(crate) async fn decide(self, caller: Actor, asked: Decide) -> Result<Proposal, Failure> {
        let id = asked.job();
        let job = self.jobs.get(id).await?;
        let waits_not = || Failure::new(Code::NotFound, format!("no job {id} waits for approval"));
        let expires = job.as_ref().and_then(Job::awaits_approval).ok_or_else(waits_not)?;
        let held = self.held(job.as_ref()).await?.ok_or_else(waits_not)?;
        let access = self.rules.for_request(&caller).await?;
        let objection = access.check_approver(&held.actor, &held.operations, &caller).err();
        let may_go_on =
            caller.name == held.actor.name && matches!(asked, Decide::Show(_) | Decide::Reject { .. });
        if let Some(refusal) = objection.clone().filter(|_| !may_go_on) {
            if !matches!(asked, Decide::Show(_)) {
                let entry = Entry::new(&caller.name, id.clone(), Kind::Refused, None, Time::now());
                self.history.write_refusal(Entry { error: Some(refusal.clone()), ..entry }).await?;
            }
            return Err(refusal);
        }
        if matches!(asked, Decide::Review(_) | Decide::Approve { .. }) && self.is_out_of_date(&held).await {
            self.tell_job(id, JobFact::Rejected { by: Actor::NATRON.into(), why: out_of_date() }).await?;
            return Err(out_of_date());
        }
        match &asked {
            Decide::Show(_) | Decide::Review(_) => {}
            Decide::Approve { digest, .. } if *digest != held.digest => {
                return Err(Failure::new(Code::PlanChanged, "that is not the digest of this job's plan"));
            }
            Decide::Approve { .. } => {
                let job = self.tell_job(id, JobFact::Approved(caller.clone())).await?;
                job.approver().filter(|approver| approver.name == caller.name).ok_or_else(waits_not)?;
            }
            Decide::Reject { reason, .. } => {
                let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
                let why = Failure::new(Code::Rejected, format!("{caller} has rejected the job{reason}"))
                    .within(MAX_REASON_BYTES);
                let job = self.tell_job(id, JobFact::Rejected { by: caller.name, why }).await?;
                job.error.as_ref().filter(|error| error.is(Code::Rejected)).ok_or_else(waits_not)?;
            }
        }
        let operations = held.lines();
        let Held { actor, digest, plan, fleet, .. } = held;
        Ok(Proposal {
            job: id.clone(),
            actor: actor.name,
            expires,
            digest,
            operations,
            plan,
            fleet,
            objection,
        })
    }

    /// So that nobody is asked to approve what can no longer run. A plan that cannot be made now is left to the job.
    async fn is_out_of_date(&self, held: &Held) -> bool {
        match self.plan_of_fleet(&held.request).await {
            Ok(Some(fleet)) => fleet.digest != held.digest,
            Ok(None) => {
                self.plan(&held.request, Purpose::Show).await.is_ok_and(|plan| plan.digest() != held.digest)
            }
            Err(_) => false,
        }
    }

    async fn plan_of_fleet(&self, request: &Submission) -> Result<Option<PlannedFleet>, Failure> {
        let Submission::Fleet(request) = request else { return Ok(None) };
        self.bus.call(&FleetPlan { request: request.clone(), test: false }).await.map(Some)
    }

    pub(crate) async fn submit_approved(&self, id: &JobId) -> Result<(), Failure> {
        let job = self.jobs.get(id).await?.filter(|job| job.phase == JobPhase::Planning);
        match self.held(job.as_ref()).await? {
            Some(held) => self.bus.acting_as(held.actor).submit(&held.request).await,
            None => Ok(()),
        }
    }

    /// The digest of the plan that was approved, if one was and the job has not begun.
    pub(crate) async fn approved_digest(&self, job: &Job) -> Result<Option<Digest>, Failure> {
        Ok(self.held(Some(job).filter(|job| job.phase == JobPhase::Planning)).await?.map(|held| held.digest))
    }

    pub(crate) async fn check_approved(&self, job: &Job, plan: Plan) -> Result<Plan, Failure> {
        match self.approved_digest(job).await? {
            Some(digest) if digest != plan.digest() => Err(out_of_date()),
            _ => Ok(plan),
        }
    }

    async fn held(&self, job: Option<&Job>) -> Result<Option<Held>, Failure> {
        match job.and_then(|job| job.approval.as_ref()) {
            Some(approval) => codec::decode(&self.bus.fetch(&approval.proposal).await?).map(Some),
            None => Ok(None),
        }
    }
}

impl Held {
    fn lines(&self) -> Vec<String> {
        let keys = |keys: &[String]| {
            if keys.is_empty() { String::new() } else { format!(", setting {}", keys.join(", ")) }
        };
        let detail = match &self.request {
            // The rules judge a fleet by the names that it could have, which is not what it would do.
            Submission::Fleet(request) => {
                let overrides = self.operations.iter().map(|operation| keys(&operation.overrides));
                return vec![format!(
                    "change the fleet {}: {}{}{}",
                    request.name,
                    request.change,
                    if request.discard_data { " with --discard-data" } else { "" },
                    String::from_iter(overrides)
                )];
            }
            Submission::Bake(bake) => return vec![format!("bake {}", bake.profile)],
            Submission::Forget(forget) => {
                return forget.names.iter().map(|name| format!("forget {name}")).collect();
            }
            Submission::Action(action) => {
                action.args.iter().map(|(key, value)| format!(" {key}={value}")).collect()
            }
            Submission::Amend(amend) => {
                let protect = amend.protect.map(|protect| format!(" protect={protect}"));
                let lifetime =
                    amend.lifetime.map(|lifetime| format!(" lifetime={}", serde_json::json!(lifetime)));
                protect.into_iter().chain(lifetime).collect()
            }
            _ => String::new(),
        };
        self.operations
            .iter()
            .map(|operation| format!("{operation}{detail}{}", keys(&operation.overrides)))
            .collect()
    }
}

fn out_of_date() -> Failure {
    let message = "the machines or the configuration changed while the job waited for approval; ask again";
    Failure::new(Code::PlanChanged, message)
}

fn summary(lines: &[String]) -> String {
    let shown = Vec::from_iter(lines.iter().take(OPERATIONS_IN_SUMMARY).map(|line| format!("{line:.200}")))
        .join(", ");
    match lines.len().saturating_sub(OPERATIONS_IN_SUMMARY) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
