//! `watch` for one of Salt's own jobs.

use std::collections::BTreeMap;

use natron_bus::{Start, Stream};
use natron_schemas::{
    Code, Failure, JobId, MachineName, Time,
    event::{Event, Kind},
    internal::{
        bridge::{JobResult, WatchJob},
        resolve::ListMasters,
    },
    subject,
};

use super::report;
use crate::{
    client::{Client, Report, new_job_id},
    progress::Progress,
    setup::Setup,
};

/// Twenty digits of time, and with `unique_jid` a process id.
pub fn is_jid(job: &JobId) -> bool {
    let time = job.as_str().split('_').next().unwrap_or_default();
    time.len() == 20 && time.bytes().all(|byte| byte.is_ascii_digit())
}

pub async fn watch(setup: &Setup, client: &Client, jid: JobId) -> anyhow::Result<bool> {
    let report_to = new_job_id()?;
    let mut questions = Vec::new();
    for master in client.query(&ListMasters {}).await?.each() {
        questions.push(WatchJob { master, jid: jid.to_string(), report_to: report_to.clone() });
    }
    let bus = client.bus()?;
    let read = |start| bus.read(Stream::Events, subject::events_of(&report_to), start);
    let mut states = read(Start::Beginning);
    let mut shown = 0;
    let mut progress = Progress::new(&jid);
    progress.note(&format!("Salt job {jid}. States show as they run if it was given state_events=True."));

    // Only the master that has started the job knows it.
    let mut outcome =
        futures::future::select_ok(questions.iter().map(|question| Box::pin(client.query(question))));
    let result = loop {
        tokio::select! {
            item = states.next() => {
                shown = item.sequence;
                progress.show(&item.decode()?);
            }
            result = &mut outcome => break result?.0,
        }
    };
    // The last states were stored before the answer, but may not have been read yet.
    let mut rest = read(Start::Sequence(shown + 1));
    while let Some(item) = rest.next_stored().await? {
        progress.show(&item.decode()?);
    }

    let report = as_report(jid, result);
    report.machines.values().chain([&report.finished]).for_each(|event| progress.show(event));
    report::print(&setup.output(), &report)
}

fn as_report(jid: JobId, result: JobResult) -> Report {
    let event = |kind| Event::new(jid.clone(), kind, Time::now());
    let problems = result.returns.into_iter().map(|(minion, returned)| {
        let problem = returned.problem.unwrap_or_default();
        (minion, (!returned.ok).then(|| Failure::new(Code::StateFailed, problem)))
    });
    let silent =
        result.silent.into_iter().map(|minion| (minion, Some(Failure::new(Code::Timeout, "no answer"))));
    let machines: BTreeMap<MachineName, Event> = problems
        .chain(silent)
        .map(|(minion, error)| {
            let kind = if error.is_some() { Kind::Failed } else { Kind::Acted };
            (minion.as_str().into(), Event { machine: Some(minion.into()), error, ..event(kind) })
        })
        .collect();
    let ok = Some(machines.values().all(|event| event.error.is_none()));
    let counts = Some(machines.values().map(|event| event.kind).collect());
    Report { finished: Event { ok, counts, ..event(Kind::Finished) }, machines }
}
