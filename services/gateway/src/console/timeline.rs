//! A job's events, folded into a row for each machine and each of its states. Pure.

use std::collections::BTreeMap;

use natron_schemas::{
    Failure, MachineName, Time,
    event::{Counts, Event, Kind, step},
};
use serde::Serialize;

/// Past this many, a machine gets a row only by failing, and then until there are twice as many.
const MAX_ROWS: usize = 500;
const MAX_NOTES: usize = 20;

/// Times are milliseconds since the job's start.
#[derive(Default)]
pub struct Timeline {
    start: Time,
    pub rows: BTreeMap<MachineName, Row>,
    outcomes: BTreeMap<MachineName, Kind>,
    total: Option<u32>,
    notes: Vec<String>,
    awaits_approval: bool,
    end: Option<(u64, bool, Option<Failure>)>,
}

#[derive(Serialize)]
pub struct Row {
    /// Names are any text, so the page knows a row by this.
    number: usize,
    name: MachineName,
    status: String,
    detail: Option<String>,
    bars: Vec<Bar>,
    states: Vec<State>,
    ended: Option<u64>,
    #[serde(skip)]
    latest: u64,
}

#[derive(Serialize)]
struct Bar {
    step: String,
    from: u64,
    to: Option<u64>,
}

#[derive(Serialize)]
struct State {
    number: u32,
    id: String,
    ok: bool,
    from: u64,
    to: u64,
}

#[derive(Serialize)]
pub struct Summary<'a> {
    status: &'static str,
    awaits_approval: bool,
    total: Option<u32>,
    done: usize,
    counts: String,
    hidden: usize,
    elapsed: u64,
    notes: &'a [String],
    error: Option<&'a Failure>,
}

impl Timeline {
    pub fn since(start: Time) -> Self {
        Self { start, ..Self::default() }
    }

    /// Gives the row that has changed. An event that comes twice changes nothing more.
    pub fn add(&mut self, event: &Event) -> Option<&Row> {
        let at = event.time.0.saturating_sub(self.start.0);
        let Some(name) = &event.machine else {
            match event.kind {
                Kind::Accepted => self.total = event.total,
                Kind::AwaitingApproval => {
                    self.awaits_approval = true;
                    self.note(event.message.clone()?);
                }
                Kind::Approved => {
                    self.awaits_approval = false;
                    self.note(format!("Approved by {}", event.actor.as_ref()?));
                }
                Kind::Rejected => {}
                Kind::Finished => self.end = Some((at, event.ok == Some(true), event.error.clone())),
                _ => self.note(event.message.clone().or_else(|| Some(event.error.clone()?.message))?),
            }
            return None;
        };
        if event.kind.ends_machine() {
            self.outcomes.entry(name.clone()).or_insert(event.kind);
        }
        let number = self.rows.len();
        if number >= MAX_ROWS * if event.kind == Kind::Failed { 2 } else { 1 }
            && !self.rows.contains_key(name)
        {
            return None;
        }
        let new = Row {
            number,
            name: name.clone(),
            status: Default::default(),
            detail: Default::default(),
            bars: Default::default(),
            states: Default::default(),
            ended: Default::default(),
            latest: at,
        };
        let row = self.rows.entry(name.clone()).or_insert(new);
        row.add(event, at);
        Some(row)
    }

    pub fn note(&mut self, note: String) {
        self.notes.retain(|other| *other != note);
        self.notes.push(note);
        self.notes.drain(..self.notes.len().saturating_sub(MAX_NOTES));
    }

    pub fn summary(&self, now: Time) -> Summary<'_> {
        let (status, elapsed, error) = match &self.end {
            Some((at, ok, error)) => (if *ok { "ok" } else { "failed" }, *at, error.as_ref()),
            None => ("running", now.0.saturating_sub(self.start.0), None),
        };
        let counts = self.outcomes.values().copied().collect::<Counts>().to_string();
        let is_cut = self.rows.len() >= MAX_ROWS;
        let hidden =
            self.total.filter(|_| is_cut).map_or(0, |total| (total as usize).saturating_sub(self.rows.len()));
        Summary {
            status,
            awaits_approval: self.awaits_approval && self.end.is_none(),
            total: self.total,
            done: self.outcomes.len(),
            counts,
            hidden,
            elapsed,
            notes: &self.notes,
            error,
        }
    }
}

impl Row {
    fn add(&mut self, event: &Event, at: u64) {
        // Clocks differ between services, and a bar cannot run backwards.
        let before = self.latest;
        let at = at.max(self.latest);
        self.latest = at;
        match (&event.state, &event.step) {
            _ if self.ended.is_some() => {}
            (Some(state), _) => {
                if !self.states.iter().any(|known| (known.number, &known.id) == (state.number, &state.id)) {
                    self.states.push(State {
                        number: state.number,
                        id: state.id.clone(),
                        ok: state.ok,
                        from: before,
                        to: at,
                    });
                }
            }
            _ if event.kind.ends_machine() => {
                self.close_bar(at);
                let instance = event.instance.as_ref().map(|instance| instance.id.clone());
                self.detail =
                    event.error.as_ref().map(Failure::to_string).or(event.message.clone()).or(instance);
                (self.status, self.ended) = (event.kind.to_string(), Some(at));
            }
            (None, Some(step)) => {
                (self.status, self.detail) = (step.clone(), event.message.clone());
                let is_main = MAIN_STEPS.contains(&step.as_str());
                if self.bars.last().is_none_or(|bar| is_main && bar.step != *step) {
                    self.close_bar(at);
                    self.bars.push(Bar { step: step.clone(), from: at, to: None });
                }
            }
            (None, None) => {}
        }
    }

    fn close_bar(&mut self, at: u64) {
        self.bars.last_mut().into_iter().for_each(|bar| bar.to = Some(at));
    }
}

/// Workers announce finer steps within these.
const MAIN_STEPS: [&str; 8] = [
    step::WAITING,
    step::CHECKING,
    step::QUEUED,
    step::LAUNCHING,
    step::STARTING,
    step::ENROLLING,
    step::TERMINATING,
    step::REMOVING_KEY,
];

#[cfg(test)]
mod tests {
    use natron_schemas::event::StateResult;
    use serde_json::json;

    use super::*;

    fn event(name: &str, kind: Kind, step: Option<&str>, time: u64) -> Event {
        let bare = Event::new("job".parse().unwrap(), kind, Time(1000 + time));
        Event { machine: Some(name.into()), step: step.map(String::from), ..bare }
    }

    #[test]
    fn steps_become_bars_and_states_become_rows_whatever_repeats() {
        let state = Some(StateResult {
            number: 1,
            of: None,
            id: "motd".into(),
            sls: None,
            ok: true,
            milliseconds: 0,
        });
        let mut timeline = Timeline::since(Time(1000));
        for event in [
            event("web1", Kind::Progress, Some("launching"), 10),
            event("web1", Kind::Progress, Some("enrolling"), 30),
            event("web1", Kind::Progress, Some("uploading"), 25),
            Event { state, ..event("web1", Kind::State, None, 70) },
            event("web1", Kind::Ready, None, 90),
        ] {
            timeline.add(&event);
            timeline.add(&event);
        }
        let row = json!(timeline.rows[&"web1".into()]);
        assert_eq!(
            row["bars"],
            json!([{"step": "launching", "from": 10, "to": 30}, {"step": "enrolling", "from": 30, "to": 90}])
        );
        assert_eq!(row["states"], json!([{"number": 1, "id": "motd", "ok": true, "from": 30, "to": 70}]));
        assert_eq!(timeline.summary(Time(0)).counts, "1 ready");
    }

    #[test]
    fn a_large_job_counts_every_machine_and_shows_those_that_fail() {
        let mut timeline = Timeline::default();
        (0..2000).for_each(|number| _ = timeline.add(&event(&number.to_string(), Kind::Ready, None, 1)));
        assert!(timeline.add(&event("last", Kind::Failed, None, 2)).is_some());
        assert_eq!((timeline.rows.len(), timeline.summary(Time(0)).done), (MAX_ROWS + 1, 2001));
    }
}
