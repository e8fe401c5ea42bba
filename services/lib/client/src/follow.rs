//! Following a job to its end, whatever the bus loses on the way.

use std::time::Duration;

use natron_bus::{Bus, Reader, Start, Stream};
use natron_schemas::{
    Code, Failure, JobId,
    event::{Event, Kind},
    query::{JobView, Jobs},
    request::Submission,
    subject,
};

/// How long a silence lasts before the job is looked for.
const LOOK_EVERY: Duration = Duration::from_secs(7);
const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Step {
    /// An event can come twice. A `finished` that was made from the job's record has no place in the stream.
    Event { sequence: Option<u64>, event: Box<Event> },
    /// For people: why nothing is happening, or what is being done about it.
    Note(String),
}

/// How far the job's events have shown it to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seen {
    Nothing,
    Planning,
    Accepted,
}

#[derive(Debug, Clone, PartialEq)]
enum Finding {
    UnderWay,
    /// It can go on once this has passed.
    Blocked(String),
    /// Nothing has been done for it, and nothing will be unless it is sent again.
    RequestLost,
    /// It had begun, so sending it again could do a part of it twice.
    Lost,
    Unreadable(Failure),
    Ended(Box<Event>),
}

/// Gives a job's events from its start. The caller stops at `finished`.
pub struct Follower {
    bus: Bus,
    job: JobId,
    /// It is sent again if the bus has lost it.
    request: Option<Submission>,
    events: Reader,
    seen: Seen,
    last: Finding,
}

impl Follower {
    pub fn new(bus: &Bus, job: &JobId, request: Option<&Submission>) -> Self {
        let events = bus.read(Stream::Events, subject::events_of(job), Start::Beginning);
        let seen = Seen::Nothing;
        let last = Finding::UnderWay;
        Self { bus: bus.clone(), job: job.clone(), request: request.cloned(), events, seen, last }
    }

    pub async fn next(&mut self) -> Result<Step, Failure> {
        loop {
            let finding = tokio::select! {
                item = self.events.next() => {
                    let event: Event = item.decode().map_err(|failure| failure.context("an event could not be read"))?;
                    let is_planned = event.kind == Kind::Accepted || event.machine.is_some();
                    self.seen = self.seen.max(if is_planned { Seen::Accepted } else { Seen::Planning });
                    self.last = Finding::UnderWay;
                    return Ok(Step::Event { sequence: Some(item.sequence), event: Box::new(event) });
                }
                finding = look_after_silence(&self.bus, &self.job, self.seen) => finding,
            };
            // One look can fall between two steps, so it takes two to conclude anything.
            let is_confirmed = std::mem::replace(&mut self.last, finding.clone()) == finding;
            return match (finding, is_confirmed, &self.request) {
                (Finding::Blocked(why), false, _) => Ok(Step::Note(why)),
                (Finding::UnderWay | Finding::Blocked(_), ..) | (_, false, _) => continue,
                (Finding::Ended(event), true, _) => Ok(Step::Event { sequence: None, event }),
                (Finding::RequestLost, true, Some(request)) => {
                    self.bus.submit(request).await?;
                    self.last = Finding::UnderWay;
                    Ok(Step::Note("The bus has lost the request; sending it again".into()))
                }
                (Finding::Unreadable(failure), true, _) => Err(failure),
                (Finding::Lost | Finding::RequestLost, true, _) => Err(lost(&self.job)),
            };
        }
    }
}

async fn look_after_silence(bus: &Bus, job: &JobId, seen: Seen) -> Finding {
    tokio::time::sleep(LOOK_EVERY).await;
    if !bus.is_connected() {
        return Finding::Blocked("Still waiting: the bus does not answer".into());
    }
    // The queue comes first, since a request leaves it only after its job has a record.
    let queued = bus.backlog(Stream::Requests).await.ok();
    let queue_is_missing = queued.is_none() && bus.is_missing(Stream::Requests).await;
    let question = Jobs { job: Some(job.clone()), ..Jobs::default() };
    match bus.call_within(&question, COORDINATOR_TIMEOUT).await.map(|mut page| page.jobs.pop()) {
        Ok(Some(JobView { job, finished: Some(time), ok, total, counts, error, .. })) => {
            let total = Some(total);
            let counts = Some(counts);
            Finding::Ended(Box::new(Event {
                ok,
                total,
                counts,
                error,
                ..Event::new(job, Kind::Finished, time)
            }))
        }
        Ok(Some(JobView { awaits_approval: Some(_), .. })) => Finding::UnderWay,
        Ok(None) if seen == Seen::Accepted => Finding::Lost,
        // A request stays in its queue until its job has been planned.
        Ok(None | Some(JobView { total: 0, .. }))
            if seen < Seen::Accepted && (queue_is_missing || queued == Some(0)) =>
        {
            Finding::RequestLost
        }
        Ok(_) => Finding::UnderWay,
        Err(_) if queue_is_missing => Finding::Lost,
        Err(failure) if !failure.is(Code::Unavailable) => Finding::Unreadable(failure),
        Err(_) if seen == Seen::Nothing && queued.is_some_and(|queued| queued > 0) => {
            Finding::Blocked("The request is stored, and waits for a coordinator to take it".into())
        }
        Err(failure) => Finding::Blocked(format!("Still waiting: {failure}")),
    }
}

fn lost(job: &JobId) -> Failure {
    let message = format!(
        "the bus has lost the job {job}. A part of it may have been done: `natron ls` shows what exists, and \
         `natron inventory rebuild` restores lost records"
    );
    Failure::new(Code::NotFound, message)
}
