//! A client of Natron's bus: submit a request, follow its job, and ask queries.
//!
//! Requests, events and queries are the types of [`natron_schemas`]. Every future here can be dropped: the job goes
//! on, and [`Client::follow`] takes it up again. `examples/provision.rs` is a whole program.

mod follow;

use std::collections::BTreeMap;

pub use natron_bus::Address;
use natron_bus::Bus;
use natron_schemas::{
    Call, Failure, JobId, MachineName, code,
    event::Event,
    query::{
        DetailedMachinePage, DetailedMachines, DetailedPlan, DetailedPlanPage, JobView, Jobs, MachinePage,
        Machines,
    },
    request::Submission,
};

/// As a query's `limit`. Replies to this client come in frames, so one page can hold everything.
pub const UNPAGED: Option<u32> = Some(u32::MAX);

/// Cheap to clone. It reconnects by itself.
#[derive(Clone)]
pub struct Client {
    /// For sealing secrets, and for reading the histories of events and logs.
    pub bus: Bus,
}

/// What happens while a job is followed.
pub enum Update<'a> {
    /// An event can come twice.
    Event(&'a Event),
    /// For people: why nothing is happening, or what the client is doing about it.
    Note(&'a str),
}

/// How a job ended.
pub struct Report {
    pub finished: Event,
    /// The event that ended each machine.
    pub machines: BTreeMap<MachineName, Event>,
}

impl Report {
    pub fn ok(&self) -> bool {
        self.finished.ok == Some(true)
    }

    /// All that went wrong, unless the job has succeeded.
    pub fn failure(&self) -> Option<Failure> {
        let failures = [&self.finished]
            .into_iter()
            .chain(self.machines.values())
            .filter_map(|event| event.error.clone());
        (!self.ok()).then(|| {
            Failure::join(failures).unwrap_or_else(|| Failure::new(code::INTERNAL, "the job failed"))
        })
    }
}

/// A random id. The same id with the same request is the same job, so an id that is derived makes a retry safe.
pub fn new_job_id() -> Result<JobId, Failure> {
    natron_bus::unique_id()[..12].parse()
}

impl Client {
    /// The bus's operator sees `name` among its connections.
    pub async fn connect(address: &Address, name: &str) -> Result<Self, Failure> {
        Ok(Self { bus: Bus::connect(address, name).await? })
    }

    /// Returns once the bus has stored the request, whether or not any service is running.
    pub async fn submit(&self, request: &Submission) -> Result<(), Failure> {
        let body = request.encode();
        Submission::decode(request.kind(), &body)?;
        self.bus.publish_bytes(request.subject(), None, body).await
    }

    /// Submits a request and follows its job. A job that fails gives a [`Report`], and not an error.
    pub async fn run(&self, request: &Submission, show: impl FnMut(Update)) -> Result<Report, Failure> {
        self.submit(request).await?;
        follow::follow(&self.bus, request.job(), Some((&request.subject(), &request.encode())), show).await
    }

    /// Follows a job from its start to its end. It waits while the bus or the coordinator is away, and fails with
    /// `not_found` if the bus has lost the job.
    pub async fn follow(&self, job: &JobId, show: impl FnMut(Update)) -> Result<Report, Failure> {
        follow::follow(&self.bus, job, None, show).await
    }

    /// Any question of [`natron_schemas::query`]. Fails with `unavailable` if no service answers for 20 s.
    pub async fn query<Q: Call>(&self, question: &Q) -> Result<Q::Reply, Failure> {
        self.bus.call(question).await
    }

    pub async fn machines(&self, question: Machines) -> Result<MachinePage, Failure> {
        self.query(&Machines { limit: UNPAGED, ..question }).await
    }

    /// The one job, or all of the last seven days, newest first.
    pub async fn jobs(&self, job: Option<JobId>) -> Result<Vec<JobView>, Failure> {
        Ok(self.query(&Jobs { job, after: None, limit: UNPAGED }).await?.jobs)
    }

    /// As [`Client::machines`], with each one's owner, age, protection and expiry.
    pub async fn detailed_machines(&self, question: Machines) -> Result<DetailedMachinePage, Failure> {
        self.query(&DetailedMachines(Machines { limit: UNPAGED, ..question })).await
    }

    /// What a request that creates, replaces or destroys would do.
    pub async fn plan(&self, request: &Submission) -> Result<DetailedPlanPage, Failure> {
        request.check()?;
        self.query(&DetailedPlan { request: request.clone(), after: None, limit: UNPAGED }).await
    }
}
