//! Who did what. An entry is written with the event that it tells of, so it is there before its job has finished.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use natron_bus::{Bucket, Bus, Start, Stream};
use natron_schemas::{
    Code, Digest, Failure, JobId, Time,
    access::Actor,
    event::{self, Event},
    history::{Entry, History, HistoryPage, Kind},
    subject,
};

use crate::record::{Job, Record};

const MAX_ERROR_BYTES: usize = 1024;
const MAX_LIMIT: u32 = 100_000;

#[derive(Clone)]
pub struct Recorder {
    bus: Bus,
    jobs: moka::future::Cache<JobId, Origin>,
}

/// What each entry tells of its job. It is empty if the job has no record.
#[derive(Clone, Default)]
struct Origin {
    actor: Option<String>,
    request: Option<String>,
    approved_by: Option<String>,
}

impl Recorder {
    pub fn new(bus: &Bus) -> Self {
        let jobs =
            moka::future::Cache::builder().max_capacity(4096).time_to_live(Duration::from_secs(600)).build();
        Self { bus: bus.clone(), jobs }
    }

    /// Writes the event down, if it tells of a change to a machine or of an approval.
    pub async fn record(&self, event: &Event) -> Result<(), Failure> {
        let Some(kind) = kind_of(event.kind).filter(|_| event.machine.is_some() || event.actor.is_some())
        else {
            return Ok(());
        };
        // Until a job touches a machine, it may yet be approved.
        let Origin { actor, request, approved_by } = if event.machine.is_some() {
            let origin = self.jobs.try_get_with_by_ref(&event.job, self.origin_of(&event.job));
            Box::pin(origin).await.map_err(Arc::<Failure>::unwrap_or_clone)?
        } else {
            Origin { approved_by: None, ..self.origin_of(&event.job).await? }
        };
        let Event { job, time, machine, step, message, profile, placement, instance, error, .. } =
            event.clone();
        let actor = event.actor.clone().or(actor);
        let entry = Entry::new(actor.unwrap_or_else(|| Actor::NATRON.into()), job, kind, machine, time);
        let instance = instance.map(|instance| instance.id);
        let message = message.or(step);
        self.write(Entry { request, approved_by, profile, placement, instance, message, error, ..entry })
            .await
    }

    pub async fn write(&self, entry: Entry) -> Result<(), Failure> {
        let entry = Entry { error: entry.error.map(|error| error.within(MAX_ERROR_BYTES)), ..entry };
        self.bus.publish_once(identity(&entry).0, &entry).await
    }

    /// The stream takes a repeat of the same refusal only once in two minutes, whatever its job.
    pub async fn write_refusal(&self, entry: Entry) -> Result<(), Failure> {
        let entry = Entry { error: entry.error.map(|error| error.within(MAX_ERROR_BYTES)), ..entry };
        self.bus
            .publish_once(Digest::of(&(&entry.actor, &entry.name, &entry.request, &entry.error)).0, &entry)
            .await
    }

    /// How a job that has changed a fleet has ended, if that was badly.
    pub async fn record_fleet_failure(&self, job: &Job, failure: Failure) -> Result<(), Failure> {
        let name = job.awaited.as_ref().map(|delegate| delegate.owner().as_str().into());
        let actor = job.actor.clone().unwrap_or_else(|| Actor::ANONYMOUS.into());
        let entry = Entry::new(actor, job.id.clone(), Kind::Failed, name, Time::now());
        self.write(Entry { request: Some(job.kind.clone()), error: Some(failure), ..entry }).await
    }

    async fn origin_of(&self, id: &JobId) -> Result<Origin, Failure> {
        let job = match self.bus.store::<Record<Job>>(Bucket::Jobs).record(&subject::token(id.as_str())).await
        {
            Err(failure) if failure.is(Code::DamagedRecord) => None,
            job => job?,
        };
        Ok(job.map_or_else(Origin::default, |Record { state: job, .. }| Origin {
            approved_by: job.approver().map(|approver| approver.name.clone()),
            actor: Some(job.actor.unwrap_or_else(|| Actor::ANONYMOUS.into())),
            request: Some(job.kind),
        }))
    }

    pub async fn read(self, History { name, actor, since, limit }: History) -> Result<HistoryPage, Failure> {
        let limit = limit.unwrap_or(History::USUAL_LIMIT).min(MAX_LIMIT);
        let start = match since {
            Some(since) => Start::Time(since),
            None if name.is_some() || actor.is_some() => Start::Beginning,
            None => Start::Sequence(
                self.bus.last_sequence(Stream::History).await?.saturating_sub(limit.into()).max(1),
            ),
        };
        let filter = match name {
            Some(name) if name.as_str().len() > 1024 => {
                return Err(Failure::new(Code::BadName, "no name is that long"));
            }
            Some(name) => format!("{}.{}", subject::HISTORY, name.token()),
            None => format!("{}.>", subject::HISTORY),
        };
        let mut reader = self.bus.read(Stream::History, filter, start);
        let mut entries = VecDeque::new();
        let mut has_more = false;
        while let Some(item) = reader.next_stored().await? {
            let entry: Entry = item.decode()?;
            if actor.as_ref().is_none_or(|actor| *actor == entry.actor) {
                entries.push_back(entry);
            }
            has_more |= entries.len() > limit as usize && entries.pop_front().is_some();
        }
        // The stream drops a repeat only for two minutes.
        let mut seen = std::collections::HashSet::new();
        entries.retain(|entry| seen.insert(identity(entry)));
        Ok(HistoryPage { entries: entries.into(), has_more })
    }
}

fn kind_of(event: event::Kind) -> Option<Kind> {
    Some(match event {
        event::Kind::Ready => Kind::Created,
        event::Kind::Adopted => Kind::Adopted,
        event::Kind::Acted => Kind::Changed,
        event::Kind::Destroyed => Kind::Destroyed,
        event::Kind::Failed => Kind::Failed,
        event::Kind::Vanished => Kind::Vanished,
        event::Kind::AwaitingApproval => Kind::Asked,
        event::Kind::Approved => Kind::Approved,
        event::Kind::Rejected => Kind::Rejected,
        _ => return None,
    })
}

/// A job does a thing to a machine once. What belongs to no job is told apart by its time.
fn identity(Entry { time, actor, job, kind, name, instance, message, .. }: &Entry) -> Digest {
    // An id can be used again once its job's record has expired.
    let period = if *job == JobId::system() { time.0 } else { time.0 / 3_600_000 };
    Digest::of(&(period, actor, job, kind, name, instance, message))
}
