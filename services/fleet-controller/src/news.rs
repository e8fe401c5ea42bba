//! What rules can act on. It is saved with the decision that it tells of, and stays in the record until it is sent.

use futures::{StreamExt, TryStreamExt, stream};
use natron_bus::Bus;
use natron_schemas::{
    Code, Digest, Failure, JobId, MachineName, Time,
    event::{Event, Kind},
    fleet::Status,
};
use serde::{Deserialize, Serialize};

use crate::record::{Fleet, Mode};

/// With reasons of this length, the news of every member of the largest fleet fits in its record.
const MAX_MEMBER_NEWS: usize = 2000;
const MEMBER_REASON_BYTES: usize = 200;
const MEMBERS_WITH_REASONS: usize = 200;
const FLEET_REASON_BYTES: usize = 2000;
const AT_ONCE: usize = 32;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct News {
    kind: Kind,
    machine: Option<MachineName>,
    why: Option<Failure>,
    time: Time,
}

impl Fleet {
    pub fn tell_of_member(&mut self, kind: Kind, name: &MachineName, why: Option<&Failure>, time: Time) {
        let room = if self.news.len() < MEMBERS_WITH_REASONS { MEMBER_REASON_BYTES } else { 0 };
        if self.news.len() < MAX_MEMBER_NEWS {
            let why = why.map(|why| why.clone().within(room));
            self.news.push(News { kind, machine: Some(name.clone()), why, time });
        }
    }

    pub fn tell(&mut self, kind: Kind, why: Option<Failure>, time: Time) {
        self.news.push(News {
            kind,
            machine: None,
            why: why.map(|why| why.within(FLEET_REASON_BYTES)),
            time,
        });
    }

    /// Of how its status has changed.
    pub fn tell_since(&mut self, before: &Fleet, now: Time) {
        let was = before.summary().status;
        let is = self.summary().status;
        let holds_back = |status| matches!(status, Status::Halted | Status::Paused);
        if holds_back(was) && !holds_back(is) {
            self.tell(Kind::FleetResumed, None, now);
        }
        match (&self.mode, &self.halted) {
            (Mode::Destroyed, _) if before.mode != Mode::Destroyed => {
                self.tell(Kind::FleetDestroyed, None, now)
            }
            _ if was == is => {}
            (Mode::Paused(why), _) => {
                self.tell(Kind::FleetPaused, Some(Failure::new(Code::Halted, why)), now)
            }
            (_, Some((why, _))) => self.tell(Kind::FleetHalted, Some(why.clone()), now),
            (Mode::Active, _) if is == Status::Steady => self.tell(Kind::FleetSteady, None, now),
            _ => {}
        }
    }
}

/// The stream drops what it has already.
pub async fn send(bus: &Bus, fleet: &Fleet) -> Result<(), Failure> {
    let summary = serde_json::json!(fleet.summary());
    let sending = |news: &News| {
        let id = Digest::of(&(&fleet.name, news)).0;
        let event = Event {
            fleet: Some(fleet.name.clone()),
            machine: news.machine.clone(),
            error: news.why.clone(),
            result: news.machine.is_none().then(|| summary.clone()),
            masters: fleet.current.template.masters.clone(),
            ..Event::new(JobId::system(), news.kind, news.time)
        };
        async move { bus.publish_once(id, &event).await }
    };
    stream::iter(Vec::from_iter(fleet.news.iter().map(sending))).buffered(AT_ONCE).try_collect().await
}
