//! A job's progress on standard error: live lines on a terminal, plain ones elsewhere.

use std::{
    collections::{BTreeMap, HashSet},
    io::IsTerminal,
    time::Duration,
};

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use natron_schemas::{
    JobId, MachineName, Time,
    event::{Event, Kind, step},
    fleet::Summary,
};
use serde::Deserialize;

/// Above this, one bar sums the machines up.
const MAX_LINES: u32 = 20;
const REDRAW_EVERY: Duration = Duration::from_millis(100);

pub struct Progress {
    job: JobId,
    began: Option<Time>,
    /// Events can repeat, and a slow worker's can come late.
    ended: HashSet<MachineName>,
    is_delegated: bool,
    live: Option<Live>,
}

struct Live {
    screen: MultiProgress,
    lines: BTreeMap<MachineName, ProgressBar>,
    summary: Option<(ProgressBar, BTreeMap<MachineName, String>)>,
}

impl Progress {
    pub fn new(job: &JobId) -> Self {
        let screen = MultiProgress::new();
        let is_live = std::io::stderr().is_terminal() && !screen.is_hidden();
        let live = is_live.then(|| Live { screen, lines: BTreeMap::new(), summary: None });
        Self { job: job.clone(), began: None, ended: HashSet::new(), is_delegated: false, live }
    }

    pub fn note(&mut self, line: &str) {
        match &self.live {
            Some(live) => live.screen.suspend(|| eprintln!("{line}")),
            None => eprintln!("{line}"),
        }
    }

    pub fn show(&mut self, event: &Event) {
        let elapsed = event.time.since(*self.began.get_or_insert(event.time)).as_secs_f64();
        let Some(name) = &event.machine else { return self.show_job(event, elapsed) };
        if self.ended.contains(name) {
            return;
        }
        if event.kind.ends_machine() {
            self.ended.insert(name.clone());
        }
        match &mut self.live {
            Some(live) => live.show(name, event, elapsed),
            None => eprintln!("{elapsed:6.1}s  {}: {}", printable(name.as_str()), describe(event)),
        }
    }

    fn show_job(&mut self, event: &Event, elapsed: f64) {
        match event.kind {
            Kind::Accepted => {
                let Some(total) = event.total else { return self.note(&format!("Job {}", self.job)) };
                self.note(&format!("Job {}: {total} machine{}", self.job, if total == 1 { "" } else { "s" }));
                if let Some(live) = self.live.as_mut().filter(|_| total > MAX_LINES) {
                    let bar = live.add(
                        ProgressBar::new(total.into()),
                        "{bar:30.cyan/dim} {pos}/{len} {elapsed:>4} {wide_msg}",
                    );
                    live.summary = Some((bar, BTreeMap::new()));
                }
            }
            Kind::AwaitingApproval => {
                let job = &self.job;
                let asked = printable(event.message.as_deref().unwrap_or_default());
                let until = event.expires.unwrap_or_default();
                self.note(&format!(
                    "Job {job} awaits approval until {until}: {asked}, with `natron approve {job}`"
                ));
            }
            Kind::Approved => {
                self.note(&format!("Approved by {}", printable(event.actor.as_deref().unwrap_or_default())))
            }
            Kind::Finished => {
                self.live.take();
                match (&event.error, event.total) {
                    (Some(error), Some(0) | None) => eprintln!("natron: {}", printable(&error.message)),
                    (None, _) if self.is_delegated => eprintln!("Job {} finished in {elapsed:.1}s", self.job),
                    _ => eprintln!("Job {} {} in {elapsed:.1}s", self.job, describe(event)),
                }
            }
            Kind::Progress
                if let Some(fleet) = event.result.as_ref().and_then(|it| Summary::deserialize(it).ok()) =>
            {
                self.is_delegated = true;
                self.note(&format!(
                    "{elapsed:6.1}s  {}",
                    printable(event.message.as_deref().unwrap_or_default())
                ));
                self.live.iter_mut().for_each(|live| live.show_fleet(&fleet));
            }
            Kind::Progress if event.step.as_deref() == Some(step::BAKING) => {
                self.is_delegated = true;
                self.note(&format!(
                    "{elapsed:6.1}s  {}",
                    printable(event.message.as_deref().unwrap_or_default())
                ));
            }
            Kind::Progress => self.note(&printable(event.message.as_deref().unwrap_or_default())),
            _ => {}
        }
    }
}

impl Live {
    fn add(&self, bar: ProgressBar, template: &str) -> ProgressBar {
        let look = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = self.screen.add(bar.with_style(look));
        bar.enable_steady_tick(REDRAW_EVERY);
        bar
    }

    fn show_fleet(&mut self, Summary { name, revision, count, ready, updated, status, .. }: &Summary) {
        if self.summary.is_none() {
            let bar = self.add(ProgressBar::new(0), "{bar:30.cyan/dim} {pos}/{len} {elapsed:>4} {wide_msg}");
            self.summary = Some((bar, BTreeMap::new()));
        }
        if let Some((bar, _)) = &self.summary {
            bar.set_length((*count).into());
            bar.set_position((*updated.min(count)).into());
            bar.set_message(format!("{name} at revision {revision}: {status}, {ready} ready"));
        }
    }

    fn show(&mut self, name: &MachineName, event: &Event, elapsed: f64) {
        let label = format!("{:<12}", printable(name.as_str()));
        let text = describe(event);
        let has_ended = event.kind.ends_machine();
        if has_ended && (self.summary.is_none() || event.kind == Kind::Failed) {
            let mark = if event.kind == Kind::Failed { style("✗").red() } else { style("✓").green() };
            self.lines.remove(name).inspect(|line| line.finish_and_clear());
            self.screen.suspend(|| eprintln!("{} {label} {elapsed:>3.0}s  {text}", mark.for_stderr()));
        }
        if let Some((bar, steps)) = &mut self.summary {
            bar.inc(has_ended.into());
            let step = event.step.clone().filter(|_| !has_ended).unwrap_or_else(|| event.kind.to_string());
            steps.insert(name.clone(), step);
            bar.set_message(tally(steps.values()));
        } else if !has_ended {
            if !self.lines.contains_key(name) {
                let line = ProgressBar::new_spinner()
                    .with_prefix(label)
                    .with_elapsed(Duration::from_secs_f64(elapsed));
                self.lines.insert(
                    name.clone(),
                    self.add(line, "{spinner:.cyan} {prefix} {elapsed:>4}  {wide_msg}"),
                );
            }
            self.lines.get(name).inspect(|line| line.set_message(text.replace('\n', " ")));
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.lines
            .values()
            .chain(self.summary.iter().map(|(bar, _)| bar))
            .for_each(ProgressBar::finish_and_clear);
    }
}

fn tally<'a>(steps: impl Iterator<Item = &'a String>) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    steps.for_each(|step| *counts.entry(step).or_default() += 1);
    counts.iter().map(|(step, count)| format!("{count} {step}")).collect::<Vec<_>>().join(", ")
}

/// One event in words, without its machine's name.
pub fn describe(event: &Event) -> String {
    let place = || {
        let instance = event.instance.as_ref()?;
        let address = instance.public_ips.iter().chain(&instance.private_ips).next();
        Some(address.map_or_else(|| instance.id.clone(), |address| format!("{}, {address}", instance.id)))
    };
    let error = event.error.as_ref().map(|error| {
        if error.message.contains(&error.code.to_string()) {
            error.message.clone()
        } else {
            format!("{error} ({})", error.code)
        }
    });
    let (word, detail) = match (event.kind, &event.state) {
        (Kind::State, Some(state)) => {
            let of = state.of.map(|of| format!(" of {of}")).unwrap_or_default();
            (
                format!("state {}{of}", state.number),
                Some(format!("{}{}", state.id, if state.ok { "" } else { " failed" })),
            )
        }
        (Kind::Progress, _) => (event.step.clone().unwrap_or_default(), event.message.clone().or_else(place)),
        (Kind::Finished, _) => {
            let counts = event.counts.clone().unwrap_or_default();
            (
                "finished".into(),
                Some(error.map_or_else(|| counts.to_string(), |error| format!("{counts}; {error}"))),
            )
        }
        (kind, _) => (kind.to_string(), error.or_else(|| event.message.clone()).or_else(place)),
    };
    printable(&detail.map_or_else(|| word.clone(), |detail| format!("{word}: {detail}")))
}

/// Text from a machine or a tag must not be able to steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|char| if char.is_control() && !matches!(char, '\n' | '\t') { ' ' } else { char })
        .collect()
}
