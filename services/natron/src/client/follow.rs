//! Following a job to its end, whatever the bus loses on the way.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, bail};
use natron_bus::{Start, Stream};
use natron_schemas::{
    Failure, JobId, code,
    event::{Event, Kind},
    query::{JobView, Jobs},
    subject,
};

use super::{Client, Detached, Report};
use crate::progress::Progress;

/// How long a silence lasts before the job is looked for.
const LOOK_EVERY: Duration = Duration::from_secs(7);
const COORDINATOR_ANSWERS_WITHIN: Duration = Duration::from_secs(3);

/// How far the job's events have shown it to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seen {
    Nothing,
    Planning,
    Accepted,
}

/// What the bus holds of a job.
struct Look {
    /// How many requests wait, this job's perhaps among them. None if that could not be read.
    queued: Option<u64>,
    queue_is_missing: bool,
    record: Result<Option<JobView>, Failure>,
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

impl Look {
    fn finding(self, seen: Seen) -> Finding {
        let queue_is_empty = self.queue_is_missing || self.queued == Some(0);
        match self.record {
            Ok(Some(JobView { job, finished: Some(time), ok, total, counts, error, .. })) => {
                let finished = Event::new(job, Kind::Finished, time);
                Finding::Ended(Box::new(Event {
                    ok,
                    total: Some(total),
                    counts: Some(counts),
                    error,
                    ..finished
                }))
            }
            Ok(None) if seen == Seen::Accepted => Finding::Lost,
            // A request stays in its queue until its job has been planned.
            Ok(None | Some(JobView { total: 0, .. })) if queue_is_empty => Finding::RequestLost,
            Ok(_) => Finding::UnderWay,
            Err(_) if self.queue_is_missing => Finding::Lost,
            Err(failure) if !failure.is(code::UNAVAILABLE) => Finding::Unreadable(failure),
            Err(_) if seen == Seen::Nothing && self.queued.is_some_and(|queued| queued > 0) => {
                Finding::Blocked("The request is stored, and waits for a coordinator to take it".into())
            }
            Err(failure) => Finding::Blocked(format!("Still waiting: {failure}")),
        }
    }
}

impl Client {
    /// Shows the job's progress from its start to its end.
    pub async fn follow(&self, job: &JobId) -> anyhow::Result<Report> {
        self.follow_request(job, None).await
    }

    /// Given the subject and body of the job's request, this sends it again if the bus has lost it.
    pub(super) async fn follow_request(
        &self,
        job: &JobId,
        request: Option<(&str, &[u8])>,
    ) -> anyhow::Result<Report> {
        let mut events = self.bus.read(Stream::Events, subject::events_of(job), Start::Beginning);
        let mut progress = Progress::new(job);
        let (mut machines, mut seen, mut last) = (BTreeMap::new(), Seen::Nothing, Finding::UnderWay);
        let interrupted = tokio::signal::ctrl_c();
        let lost = self.loss();
        tokio::pin!(interrupted, lost);
        loop {
            let event: Event = tokio::select! {
                item = events.next() => item.decode().context("an event could not be read")?,
                finding = self.look_after_silence(job, seen) => {
                    // One look can fall between two steps, so it takes two to conclude anything.
                    let is_confirmed = std::mem::replace(&mut last, finding.clone()) == finding;
                    match (finding, is_confirmed, request) {
                        (Finding::Blocked(why), false, _) => {
                            progress.note(&why);
                            continue;
                        }
                        (Finding::UnderWay | Finding::Blocked(_), ..) | (_, false, _) => continue,
                        (Finding::Ended(finished), true, _) => *finished,
                        (Finding::RequestLost, true, Some((subject, body))) => {
                            progress.note("The bus has lost the request; sending it again");
                            self.bus.publish_bytes(subject.into(), None, body.into()).await?;
                            last = Finding::UnderWay;
                            continue;
                        }
                        (Finding::Unreadable(failure), true, _) => return Err(failure.into()),
                        (Finding::Lost | Finding::RequestLost, true, _) => bail!(
                            "the bus has lost the job {job}. A part of it may have been done: `natron ls` shows what \
                             exists, and `natron inventory rebuild` restores lost records"
                        ),
                    }
                }
                _ = &mut interrupted => return Err(Detached(job.clone()).into()),
                error = &mut lost => return Err(error),
            };
            let is_planned = event.kind == Kind::Accepted || event.machine.is_some();
            seen = seen.max(if is_planned { Seen::Accepted } else { Seen::Planning });
            last = Finding::UnderWay;
            progress.show(&event);
            match &event.machine {
                _ if event.kind == Kind::Finished => return Ok(Report { finished: event, machines }),
                Some(name) if event.kind.ends_machine() => {
                    machines.entry(name.clone()).or_insert(event);
                }
                _ => {}
            }
        }
    }

    async fn look_after_silence(&self, job: &JobId, seen: Seen) -> Finding {
        tokio::time::sleep(LOOK_EVERY).await;
        if let Some(Err(full)) = self.local.as_ref().map(|local| local.check_room()) {
            return Finding::Blocked(format!("Still waiting: {full}"));
        }
        if !self.bus.is_connected() {
            return Finding::Blocked("Still waiting: the bus does not answer".into());
        }
        // The queue comes first, since a request leaves it only after its job has a record.
        let queued = self.bus.backlog(Stream::Requests).await.ok();
        let queue_is_missing = queued.is_none() && self.bus.is_missing(Stream::Requests).await;
        let question = Jobs { job: Some(job.clone()), ..Jobs::default() };
        let listed = self.bus.call_within(&question, COORDINATOR_ANSWERS_WITHIN).await;
        Look { queued, queue_is_missing, record: listed.map(|mut page| page.jobs.pop()) }.finding(seen)
    }
}
