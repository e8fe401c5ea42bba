//! From a request to a job whose members have all been told.
//!
//! The request stays unacknowledged until then, so after a crash another replica plans it again. What the job
//! record has fixed by that time, its members and their targets, outranks the new plan.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use natron_bus::trace::Span;
use natron_runtime::{Delivery, HandlerError};
use natron_schemas::{
    Code, Digest, Failure, JobId, MachineName, Time,
    access::Actor,
    event::{Counts, Event, Kind, step},
    history,
    internal::{
        fact::{JobFact, MachineFact, Member, Order},
        fleets::{ChangeFleet, Delegate},
    },
    request::{Amend, Destroy, Submission},
};

use crate::{
    Coordinator,
    access::Admission,
    facts::is_permanent,
    lifecycle::finished_event,
    plan::{Plan, Task, order},
    record::{Job, JobPhase},
};

/// With 20 s of patience in each, about seven minutes for a missing service to come back.
const PLANNING_TRIES: u32 = 15;
/// About 15 s for a cancel that has overtaken its job's request.
const CANCEL_TRIES: u32 = 7;
const MAX_WARNING_BYTES: usize = 4096;
const MEMBERS_AT_ONCE: usize = 128;

impl Coordinator {
    pub(crate) async fn take_request(self, delivery: Delivery<bytes::Bytes>) -> Result<(), HandlerError> {
        let mut tokens = delivery.subject.split('.').skip(3);
        let kind = tokens.next().unwrap_or_default();
        let actor = Actor::from_tokens(tokens);
        let request = Submission::decode(kind, &delivery.body);
        let (id, digest) = match (&request, Submission::job_in(&delivery.body)) {
            (Ok(cancel @ Submission::Cancel(_)), _) => {
                return self.cancel(&actor, cancel, delivery.tries).await;
            }
            (Ok(request), _) => (request.job().clone(), Digest::of(request)),
            (Err(_), Some(id)) if kind != "cancel" && id != JobId::system() => {
                (id, Digest::of_bytes(&delivery.body))
            }
            (Err(failure), _) => {
                let failure =
                    failure.clone().context(format!("a request on {} was refused", delivery.subject));
                self.refuse_unread(&JobId::system(), failure.clone()).await?;
                return Err(HandlerError::Permanent(failure));
            }
        };
        let kind = request.as_ref().map_or(kind, |request| request.kind());
        let span = Span::current();
        span.tag("natron.job", &id);
        span.tag("natron.actor", &actor);
        let open =
            JobFact::Open { kind: kind.into(), request: digest.clone(), actor: Some(actor.name.clone()) };
        let job = match self.tell_job(&id, open).await {
            Err(failure) if is_permanent(&failure) => {
                return Ok(self.finish_unrecorded(&id, failure).await?);
            }
            job => job?,
        };
        if job.request != digest || job.actor.as_ref().is_some_and(|own| *own != actor.name) {
            return Ok(self.report_conflict(&job).await?);
        }
        match (job.phase, request) {
            // Whoever sends it again may have subscribed only now.
            (JobPhase::Finished, _) if delivery.tries == 1 => {
                self.bus.publish(&finished_event(&job, Time::now())).await?
            }
            (JobPhase::Finished | JobPhase::Running | JobPhase::AwaitingApproval, _) => {}
            (_, Err(failure)) => drop(self.tell_job(&id, JobFact::Refused(failure)).await?),
            (_, Ok(request @ (Submission::Fleet(_) | Submission::Bake(_)))) => {
                self.delegate(&actor, &job, &request, delivery.tries).await?
            }
            (_, Ok(request)) => self.plan_and_dispatch(&actor, job, &request, delivery.tries).await?,
        }
        Ok(())
    }

    async fn plan_and_dispatch(
        &self,
        actor: &Actor,
        job: Arc<Job>,
        request: &Submission,
        tries: u32,
    ) -> Result<(), Failure> {
        let id = &job.id;
        let plan = match self.admit(actor, request, job.approver()).await {
            Ok(Admission::Runs(plan)) => self.check_approved(&job, *plan).await,
            Ok(Admission::Waits(operations)) if job.phase == JobPhase::Planning => {
                return self
                    .conclude_planning(id, self.propose(actor, request, operations).await, tries)
                    .await;
            }
            Ok(Admission::Waits(_)) => Err(changed()),
            Err(failure) => Err(failure),
        };
        self.wait_for_services(id, &plan, tries).await?;
        let mut plan = plan.and_then(|plan| plan.for_running(request));
        if let Ok(plan) = &mut plan {
            self.use_images(actor, id, plan).await;
        }
        let warnings = plan.as_ref().ok().filter(|_| job.phase == JobPhase::Planning).map(Plan::all_warnings);
        for warning in warnings.unwrap_or_default() {
            self.note(id, format!("warning: {}", &warning[..warning.floor_char_boundary(MAX_WARNING_BYTES)]))
                .await?;
        }
        let planned = match self.planned(&plan, request).await {
            Err(failure) if failure.is(Code::Unavailable) && plan.is_ok() => return Err(failure),
            planned => planned.unwrap_or_else(JobFact::Refused),
        };
        let job = self.tell_job(id, planned).await?;
        if job.phase != JobPhase::Dispatching {
            return Ok(());
        }
        let mut plan = plan.map(|plan| plan.tasks);
        let mut work = Vec::new();
        for (_, name, member) in job.open_members().filter(|(.., member)| !member.is_held_destroy()) {
            let task = match &mut plan {
                Ok(tasks) => tasks.remove(name).ok_or_else(changed),
                Err(failure) => Err(failure.clone()),
            };
            work.push((name.clone(), reconcile(request, member, task)));
        }
        // An action mostly waits for its machine, and limits its own calls.
        let at_once = if matches!(request, Submission::Action(_)) { usize::MAX } else { MEMBERS_AT_ONCE };
        let dispatched = stream::iter(work).map(|(name, task)| self.dispatch(actor, request, name, task));
        dispatched.buffer_unordered(at_once).try_collect::<()>().await?;
        self.tell_job(id, JobFact::Dispatched).await.map(drop)
    }

    async fn planned(&self, plan: &Result<Plan, Failure>, request: &Submission) -> Result<JobFact, Failure> {
        let plan = plan.as_ref().map_err(Failure::clone)?;
        let mut members: BTreeMap<_, _> = plan.members().collect();
        if let Submission::Destroy(Destroy { requires: Some(requires), .. }) = request {
            order::reverse(&mut members, requires)?;
        }
        let roster = self.rosters.store(&members).await?;
        Ok(JobFact::Planned { members, roster, incomplete: plan.incomplete.clone() })
    }

    /// The fleet-controller works out the job of a fleet or of a bake, and says when it is over.
    async fn delegate(
        &self,
        actor: &Actor,
        job: &Job,
        request: &Submission,
        tries: u32,
    ) -> Result<(), Failure> {
        let id = request.job();
        let stored = async {
            if let Admission::Waits(operations) = self.admit(actor, request, job.approver()).await? {
                return self.propose(actor, request, operations).await;
            }
            let (delegate, change) = match request {
                Submission::Fleet(request) => {
                    let confirmed = self.approved_digest(job).await?.or(request.confirmed.clone());
                    let held = natron_schemas::fleet::FleetRequest { confirmed, ..request.clone() };
                    self.bus.call(&ChangeFleet { request: held, actor: actor.name.clone() }).await?;
                    (Delegate::Fleet(request.name.clone()), request.change.to_string())
                }
                Submission::Bake(bake) => (self.hand_over_bake(bake).await?, "bake".into()),
                _ => return Err(Failure::new(Code::Internal, "no other service takes such a job")),
            };
            let approved_by = job.approver().map(|approver| approver.name.clone());
            let entry = delegation_entry(actor, request, &delegate, change);
            self.history.write(history::Entry { approved_by, ..entry }).await?;
            Ok(JobFact::Delegated(delegate))
        };
        self.conclude_planning(id, stored.await, tries).await
    }

    async fn conclude_planning(
        &self,
        job: &JobId,
        outcome: Result<JobFact, Failure>,
        tries: u32,
    ) -> Result<(), Failure> {
        self.wait_for_services(job, &outcome, tries).await?;
        self.tell_job(job, outcome.unwrap_or_else(JobFact::Refused)).await.map(drop)
    }

    /// Fails, so that the request comes again, while a service that is away may yet come back.
    async fn wait_for_services<T>(
        &self,
        job: &JobId,
        outcome: &Result<T, Failure>,
        tries: u32,
    ) -> Result<(), Failure> {
        match outcome {
            Err(failure) if failure.is(Code::Unavailable) && tries < PLANNING_TRIES => {
                self.note(job, format!("{failure}; still trying")).await?;
                Err(failure.clone())
            }
            _ => Ok(()),
        }
    }

    async fn dispatch(
        &self,
        actor: &Actor,
        request: &Submission,
        name: MachineName,
        task: Task,
    ) -> Result<(), Failure> {
        let job = request.job().clone();
        let actor = Some(actor.name.clone());
        let fact = match task {
            Task::Create(create) => match (Box::new(Order { actor, ..create.order }), create.existing) {
                (order, Some(target)) => MachineFact::TakeOver { order, target },
                (order, None) => MachineFact::Admit(order),
            },
            Task::Destroy(target) => MachineFact::Destroy { job, target },
            Task::Adopt(target) => {
                MachineFact::Adopt { job, target, policy: Default::default(), created_by: actor }
            }
            Task::Forget(target) => MachineFact::Forget { job, target },
            Task::Roll(target, task) => MachineFact::Roll { job, target, task },
            Task::Amend(target) => {
                let &Submission::Amend(Amend { protect, lifetime, .. }) = request else { return Ok(()) };
                MachineFact::Amend { job, target, protect, lifetime }
            }
            Task::Act(subject) => return Box::pin(self.act(request, name, subject)).await,
            Task::Absent => MachineFact::Withdraw { job, why: changed(), if_unknown: true },
            // An earlier try may have admitted it, and only its record knows.
            Task::Fail(why) => MachineFact::Withdraw { job, why, if_unknown: true },
            Task::Keep { placement, instance } => {
                let kept = Event::new(job.clone(), Kind::Exists, Time::now());
                let kept = Event { machine: Some(name), placement: Some(placement), instance, ..kept };
                return self.tell_job(&job, JobFact::Settled(Box::new(kept))).await.map(drop);
            }
        };
        // Many jobs at once would otherwise hold a write in memory for each of their members.
        let _slot = self.slots.acquire().await;
        match self.machines.apply(name.clone(), fact).await {
            Err(failure) if is_permanent(&failure) => self.fail_member(request.job(), name, failure).await,
            outcome => outcome.map(drop),
        }
    }

    /// For a member whose machine's record cannot be written, and so cannot speak for itself.
    pub(crate) async fn fail_member(
        &self,
        job: &JobId,
        name: MachineName,
        why: Failure,
    ) -> Result<(), Failure> {
        let failed = Event::failed(job.clone(), name, why, Time::now());
        self.jobs.apply(job.clone(), JobFact::Settled(Box::new(failed))).await.map(drop)
    }

    pub(crate) async fn note(&self, job: &JobId, message: String) -> Result<(), Failure> {
        let step = Some(step::PLANNING.into());
        let message = Some(message);
        self.bus
            .publish(&Event { step, message, ..Event::new(job.clone(), Kind::Progress, Time::now()) })
            .await
    }

    async fn cancel(&self, actor: &Actor, request: &Submission, tries: u32) -> Result<(), HandlerError> {
        let id = request.job();
        let cancelled = async {
            // Whose job it is cannot be told before it has a record.
            if self.jobs.get(id).await?.is_none() {
                return Ok(None);
            }
            self.admit(actor, request, None).await?;
            self.jobs.apply(id.clone(), JobFact::Cancel).await
        };
        let unknown = match cancelled.await {
            Ok(Some(_)) => return Ok(()),
            Err(refusal) if refusal.is(Code::Forbidden) => {
                return Ok(self.refuse_unread(id, refusal).await?);
            }
            Ok(None) => Failure::new(Code::NotFound, format!("there is no job {id} to cancel")),
            Err(failure) if is_permanent(&failure) => failure,
            Err(failure) => return Err(failure.into()),
        };
        if tries < CANCEL_TRIES {
            return Err(unknown.into());
        }
        Ok(self.refuse_unread(id, unknown).await?)
    }

    /// A `finished` event would mislead those who follow the job that is still running under this id.
    async fn report_conflict(&self, job: &Job) -> Result<(), Failure> {
        let conflict =
            Failure::new(Code::JobConflict, format!("the job id {} was used for another request", job.id));
        if job.phase != JobPhase::Finished {
            return self.refuse_unread(&job.id, conflict).await;
        }
        self.finish_unrecorded(&job.id, conflict).await
    }

    /// Ends a request that the job's record does not speak for.
    async fn finish_unrecorded(&self, job: &JobId, failure: Failure) -> Result<(), Failure> {
        let finished = Event::new(job.clone(), Kind::Finished, Time::now());
        let ok = Some(false);
        let total = Some(0);
        let counts = Some(Counts::default());
        self.bus.publish(&Event { ok, total, counts, error: Some(failure), ..finished }).await
    }

    async fn refuse_unread(&self, job: &JobId, failure: Failure) -> Result<(), Failure> {
        self.bus
            .publish(&Event { error: Some(failure), ..Event::new(job.clone(), Kind::Refused, Time::now()) })
            .await
    }

    pub(crate) async fn tell_job(&self, id: &JobId, fact: JobFact) -> Result<Arc<Job>, Failure> {
        let job = self.jobs.apply(id.clone(), fact).await?;
        job.ok_or_else(|| Failure::new(Code::Unavailable, format!("the record of the job {id} has gone")))
    }
}

/// The machines that follow from it are the fleet-controller's doing, so this says who set it going.
fn delegation_entry(
    actor: &Actor,
    request: &Submission,
    delegate: &Delegate,
    change: String,
) -> history::Entry {
    let name = Some(delegate.owner().as_str().into());
    let entry =
        history::Entry::new(&actor.name, request.job().clone(), history::Kind::Changed, name, Time::now());
    history::Entry { request: Some(request.kind().into()), message: Some(change), ..entry }
}

/// What to do for a member, given what the job has fixed and what planning says now.
fn reconcile(request: &Submission, member: &Member, task: Result<Task, Failure>) -> Task {
    match (&member.target, task) {
        (None, Ok(Task::Create(mut create))) => {
            create.order.held = member.waits();
            Task::Create(create)
        }
        (fixed, Ok(task)) if *fixed == task.fixed_target() => task,
        (Some(target), _) if matches!(request.kind(), "destroy" | "apply") => Task::Destroy(target.clone()),
        (_, Ok(_)) => Task::Fail(changed()),
        (_, Err(failure)) => Task::Fail(failure),
    }
}

fn changed() -> Failure {
    Failure::new(Code::PlanChanged, "things changed while the job was being started; run the command again")
}
