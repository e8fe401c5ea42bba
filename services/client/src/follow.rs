//! Following a job to its end, whatever the bus loses on the way.

use std::{collections::BTreeMap, time::Duration};

use natron_bus::{Bus, Start, Stream};
use natron_schemas::{
    Failure, JobId, code,
    event::{Event, Kind},
    query::{JobView, Jobs},
    subject,
};

use crate::{Report, Update};

/// How long a silence lasts before the job is looked for.
const LOOK_EVERY: Duration = Duration::from_secs(7);
const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(3);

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

/// Given the subject and body of the job's request, this sends it again if the bus has lost it.
pub async fn follow(
    bus: &Bus,
    job: &JobId,
    request: Option<(&str, &[u8])>,
    mut show: impl FnMut(Update),
) -> Result<Report, Failure> {
    let mut events = bus.read(Stream::Events, subject::events_of(job), Start::Beginning);
    let (mut machines, mut seen, mut last) = (BTreeMap::new(), Seen::Nothing, Finding::UnderWay);
    loop {
        let event: Event = tokio::select! {
            item = events.next() => item.decode().map_err(|failure| failure.context("an event could not be read"))?,
            finding = look_after_silence(bus, job, seen) => {
                // One look can fall between two steps, so it takes two to conclude anything.
                let is_confirmed = std::mem::replace(&mut last, finding.clone()) == finding;
                match (finding, is_confirmed, request) {
                    (Finding::Blocked(why), false, _) => {
                        show(Update::Note(&why));
                        continue;
                    }
                    (Finding::UnderWay | Finding::Blocked(_), ..) | (_, false, _) => continue,
                    (Finding::Ended(finished), true, _) => *finished,
                    (Finding::RequestLost, true, Some((subject, body))) => {
                        show(Update::Note("The bus has lost the request; sending it again"));
                        bus.publish_bytes(subject.into(), None, body.into()).await?;
                        last = Finding::UnderWay;
                        continue;
                    }
                    (Finding::Unreadable(failure), true, _) => return Err(failure),
                    (Finding::Lost | Finding::RequestLost, true, _) => return Err(lost(job)),
                }
            }
        };
        let is_planned = event.kind == Kind::Accepted || event.machine.is_some();
        seen = seen.max(if is_planned { Seen::Accepted } else { Seen::Planning });
        last = Finding::UnderWay;
        show(Update::Event(&event));
        match &event.machine {
            _ if event.kind == Kind::Finished => return Ok(Report { finished: event, machines }),
            Some(name) if event.kind.ends_machine() => {
                machines.entry(name.clone()).or_insert(event);
            }
            _ => {}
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
            let (total, counts) = (Some(total), Some(counts));
            Finding::Ended(Box::new(Event {
                ok,
                total,
                counts,
                error,
                ..Event::new(job, Kind::Finished, time)
            }))
        }
        Ok(None) if seen == Seen::Accepted => Finding::Lost,
        // A request stays in its queue until its job has been planned.
        Ok(None | Some(JobView { total: 0, .. }))
            if seen < Seen::Accepted && (queue_is_missing || queued == Some(0)) =>
        {
            Finding::RequestLost
        }
        Ok(_) => Finding::UnderWay,
        Err(_) if queue_is_missing => Finding::Lost,
        Err(failure) if !failure.is(code::UNAVAILABLE) => Finding::Unreadable(failure),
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
    Failure::new(code::NOT_FOUND, message)
}
