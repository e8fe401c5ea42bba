//! The one place where the access rules are enforced: between a plan and its job.

mod approval;
mod credentials;
mod operations;
mod quota;
mod rules;

use natron_access::{Access, Approval, Operation};
use natron_schemas::{
    Code, Failure, JobId, MachineName, Time,
    access::{Actor, CanI, Intent, Right, Verdict},
    history::{Entry, Kind},
    internal::machine::protection_of,
    request::Submission,
};

use crate::{
    Coordinator,
    plan::{Plan, Purpose},
};

pub use self::{
    credentials::answer,
    rules::{Rules, until_cloud_file_is_replaced},
};

/// For one refusal, so that someone who may do nothing cannot fill the history.
const MAX_ENTRIES: usize = 20;

pub enum Admission {
    Runs(Box<Plan>),
    /// The rules allow these only once someone has approved them.
    Waits(Vec<Operation>),
}

impl Coordinator {
    /// The request's plan, if the actor may run it. What it adds is then reserved under each `at_most`.
    pub(crate) async fn admit(
        &self,
        actor: &Actor,
        request: &Submission,
        approver: Option<&Actor>,
    ) -> Result<Admission, Failure> {
        let mut concerned = operations::names_in(request);
        let admitted = async {
            let access = &*self.rules.for_request(actor).await?;
            if !access.limits(actor) {
                return Ok(Admission::Runs(self.plan(request, Purpose::Run).await?.into()));
            }
            // Before any cloud is asked, and before a plan's errors can tell anything.
            self.check_kind(access, actor, request).await?;
            let plan = self.plan(request, Purpose::RunAfterLookUp).await?;
            let operations = self.operations(request, &plan).await?;
            let refused = names_refused(access, actor, &operations);
            if !refused.is_empty() {
                concerned = refused;
            }
            let waits =
                self.judge(access, actor, request, &operations, approver, Some(request.job())).await?;
            Ok(if waits { Admission::Waits(operations) } else { Admission::Runs(plan.into()) })
        };
        let admitted: Result<_, Failure> = admitted.await;
        if let Err(failure) = &admitted
            && failure.is(Code::Forbidden)
        {
            self.record_refusal(actor, request, concerned, failure).await?;
        }
        admitted
    }

    /// What [`Coordinator::admit`] would say of a plan. It reserves nothing. True if the job would wait for approval.
    pub(crate) async fn review(
        &self,
        actor: &Actor,
        request: &Submission,
        plan: &Plan,
    ) -> Result<bool, Failure> {
        let access = &*self.rules.for_request(actor).await?;
        if !access.limits(actor) {
            return Ok(false);
        }
        self.check_kind(access, actor, request).await?;
        self.judge(access, actor, request, &self.operations(request, plan).await?, None, None).await
    }

    pub(crate) async fn can_i(self, CanI { actor, what }: CanI) -> Result<Verdict, Failure> {
        let access = &*self.rules.for_request(&actor).await?;
        let mut needs_approval = false;
        let judged = async {
            match what {
                _ if !access.limits(&actor) => Ok(()),
                Intent::Right(right) => {
                    let alone = access.check(&actor, &[Operation::new(right)], Approval::None);
                    needs_approval = alone.is_err() && right != natron_schemas::access::Right::Read;
                    access.check_right(&actor, right)
                }
                Intent::Profile(profile) => {
                    let operations = [Operation { profile: Some(profile), ..Operation::new(Right::Create) }];
                    needs_approval = access.check(&actor, &operations, Approval::None).is_err();
                    access.check(&actor, &operations, Approval::Assumed).map(drop)
                }
                Intent::Request(request) => {
                    request.check()?;
                    self.check_kind(access, &actor, &request).await?;
                    let plan = self.plan(&request, Purpose::Show).await?;
                    needs_approval = self.review(&actor, &request, &plan).await?;
                    let guarded = plan.guarded.keys().next();
                    guarded.map_or(Ok(()), |name| {
                        Err(Failure::new(Code::Forbidden, protection_of(name).message))
                    })
                }
                _ => Err(Failure::new(Code::Unsupported, "the coordinator cannot judge that")),
            }
        };
        let reason = refusal_in(judged.await)?.map(|refusal| refusal.message);
        Ok(Verdict {
            actor: actor.name,
            allowed: reason.is_none(),
            needs_approval: needs_approval && reason.is_none(),
            reason,
        })
    }

    async fn check_kind(&self, access: &Access, actor: &Actor, request: &Submission) -> Result<(), Failure> {
        if let Submission::Cancel(cancel) = request
            && self.jobs.get(&cancel.job).await?.is_some_and(|job| job.actor.as_ref() == Some(&actor.name))
        {
            return Ok(());
        }
        operations::rights_for(request).iter().try_for_each(|right| access.check_right(actor, *right))
    }

    /// True if the operations are allowed only with an approval that they do not have yet.
    async fn judge(
        &self,
        access: &Access,
        actor: &Actor,
        request: &Submission,
        operations: &[Operation],
        approver: Option<&Actor>,
        reserve_for: Option<&JobId>,
    ) -> Result<bool, Failure> {
        if operations.is_empty() {
            return Ok(false);
        }
        let rights = Vec::from_iter(operations::rights_for(request).iter().copied().map(Operation::new));
        let check = async |approval, reserve_for| {
            access.check(actor, &rights, approval)?;
            let limits = access.check(actor, operations, approval)?;
            if limits.is_empty() { Ok(()) } else { self.check_limits(actor, &limits, reserve_for).await }
        };
        let may_ask = approver.is_none() && access.approvers(actor, operations).is_some();
        match check(approver.map_or(Approval::None, Approval::By), reserve_for).await {
            Err(refusal) if refusal.is(Code::Forbidden) && may_ask => {
                check(Approval::Assumed, None).await.map(|()| true)
            }
            outcome => outcome.map(|()| false),
        }
    }

    async fn record_refusal(
        &self,
        actor: &Actor,
        request: &Submission,
        names: Vec<MachineName>,
        failure: &Failure,
    ) -> Result<(), Failure> {
        let nameless = names.is_empty().then_some(None);
        for name in names.into_iter().take(MAX_ENTRIES).map(Some).chain(nameless) {
            let entry = Entry::new(&actor.name, request.job().clone(), Kind::Refused, name, Time::now());
            let request = Some(request.kind().into());
            let error = Some(failure.clone());
            self.history.write_refusal(Entry { request, error, ..entry }).await?;
        }
        Ok(())
    }
}

fn names_refused(access: &Access, actor: &Actor, operations: &[Operation]) -> Vec<MachineName> {
    let refused = operations
        .iter()
        .filter(|it| access.check(actor, std::slice::from_ref(it), Approval::Assumed).is_err());
    refused.filter(|it| it.fleet.is_none()).filter_map(|it| it.name.as_ref().map(Into::into)).collect()
}

/// Tells the rules' answer from a failure to get one.
pub fn refusal_in(outcome: Result<(), Failure>) -> Result<Option<Failure>, Failure> {
    match outcome {
        Err(failure) if failure.is(Code::Forbidden) => Ok(Some(failure)),
        outcome => outcome.map(|()| None),
    }
}
