//! The command line as a client of the bus.

mod follow;

use std::{collections::BTreeMap, fmt};

use natron_bus::Bus;
use natron_schemas::{
    JobId, MachineName, codec,
    event::Event,
    query::{MachinePage, Machines, Plan, PlanPage},
    request::{DestroyInOrder, Request},
    subject,
};

use crate::{
    local::{self, Membership},
    setup::Setup,
};

/// Our replies come in frames, so one page can hold everything.
pub const UNPAGED: Option<u32> = Some(u32::MAX);

pub struct Client {
    pub bus: Bus,
    local: Option<Membership>,
}

/// How a job ended.
pub struct Report {
    pub finished: Event,
    /// Each machine's last event.
    pub machines: BTreeMap<MachineName, Event>,
}

impl Report {
    pub fn ok(&self) -> bool {
        self.finished.ok == Some(true)
    }
}

/// The user has stopped following a job, which goes on.
#[derive(Debug, thiserror::Error)]
pub struct Detached(JobId);

impl fmt::Display for Detached {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "The job goes on.\n  Follow it:  natron watch {0}\n  Stop it:    natron cancel {0}",
            self.0
        )
    }
}

pub fn new_job_id() -> anyhow::Result<JobId> {
    Ok(natron_bus::unique_id()[..12].parse()?)
}

impl Client {
    /// Connecting alone never makes a local stack act.
    pub async fn connect(setup: &Setup) -> anyhow::Result<Self> {
        if let Some(address) = setup.named_bus()? {
            return Ok(Self { bus: Bus::connect(&address, "natron-cli").await?, local: None });
        }
        let local = local::join(setup).await?;
        Ok(Self { bus: Bus::connect(&local.address, "natron-cli").await?, local: Some(local) })
    }

    /// Lets a local stack act. True if that resumes whatever an earlier one left unfinished.
    pub async fn wake(&self) -> anyhow::Result<bool> {
        match &self.local {
            Some(local) => local.wake(&self.bus).await,
            None => Ok(false),
        }
    }

    /// Whether this is a local stack that only answers questions.
    pub async fn is_asleep(&self) -> bool {
        match &self.local {
            Some(local) => local.is_asleep(&self.bus).await,
            None => false,
        }
    }

    /// After a crash on one host, the same command again picks the old job up instead of finding its names busy.
    pub async fn finish_interrupted_work_on(&self, names: Vec<MachineName>) -> anyhow::Result<()> {
        if self.local.is_none() {
            return Ok(());
        }
        let records = self.machines(Machines { names, records_only: true, ..Machines::default() }).await?;
        let busy =
            records.machines.into_iter().filter(|view| !matches!(view.status.as_str(), "ready" | "failed"));
        let jobs: std::collections::BTreeSet<_> = busy.filter_map(|view| view.job).collect();
        if !jobs.is_empty() && self.wake().await? {
            for job in jobs {
                eprintln!("Resuming the interrupted job {job}");
                self.follow(&job).await?;
            }
        }
        Ok(())
    }

    pub async fn machines(&self, question: Machines) -> anyhow::Result<MachinePage> {
        Ok(self.bus.call(&Machines { limit: UNPAGED, ..question }).await?)
    }

    pub async fn plan(&self, request: &Request) -> anyhow::Result<PlanPage> {
        request.check()?;
        Ok(self.bus.call(&Plan { request: request.clone(), after: None, limit: UNPAGED }).await?)
    }

    pub async fn run(&self, request: &Request) -> anyhow::Result<Report> {
        self.send(request.kind(), request.encode()).await
    }

    pub async fn destroy_in_order(&self, request: DestroyInOrder) -> anyhow::Result<Report> {
        self.send(DestroyInOrder::KIND, codec::encode(&request)).await
    }

    async fn send(&self, kind: &str, body: Vec<u8>) -> anyhow::Result<Report> {
        let request = Request::decode(kind, &body)?;
        self.wake().await?;
        let subject = format!("{}.{kind}", subject::REQUEST);
        self.bus.publish_bytes(subject.clone(), None, body.clone()).await?;
        self.follow_request(request.job(), Some((&subject, &body))).await
    }

    /// Resolves only if this client's local stack ends. A named bus is waited for instead.
    pub async fn loss(&self) -> anyhow::Error {
        match &self.local {
            Some(local) => local.loss().await,
            None => std::future::pending().await,
        }
    }
}
