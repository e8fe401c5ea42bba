//! Since when the event that a timer waits for could have been heard.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use natron_bus::Bus;
use natron_schemas::{
    Masters, Time,
    calls::Service,
    internal::{
        firing::{HearingSince, ServingSince},
        resolve::ListMasters,
    },
};

use crate::{rules::Unless, trigger::Source};

/// The ways by which the awaited event can come.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ways {
    sources: BTreeSet<Source>,
    masters: Masters,
}

impl Ways {
    /// `masters` are those of the event that has started the timer.
    pub fn of(unless: &Unless, masters: &Masters) -> Self {
        Self { sources: unless.on.globs().map(Source::of_tag).collect(), masters: masters.clone() }
    }

    /// None if one of them is closed now.
    pub async fn open_since(&self, bus: &Bus) -> Option<Time> {
        let serving = async |service: Service| {
            bus.call_within(&ServingSince { service: service.name().into() }, Duration::ZERO).await.ok()
        };
        let each = self.sources.iter().map(async |source| match source {
            Source::Salt => self.masters_heard_since(bus).await,
            Source::Hook => serving(Service::Gateway).await,
            Source::Natron | Source::Clock => serving(Service::Coordinator).await,
        });
        latest_of_all(join_all(each).await)
    }

    /// Any one of a machine's own masters will do. Where they are not known, it takes all that there are.
    async fn masters_heard_since(&self, bus: &Bus) -> Option<Time> {
        let ask = async |masters: &Masters| {
            let one = async |master| bus.call_within(&HearingSince { master }, Duration::ZERO).await.ok();
            join_all(masters.each().into_iter().map(one)).await
        };
        if !self.masters.0.is_empty() {
            return ask(&self.masters).await.into_iter().flatten().min();
        }
        let all = bus.call_within(&ListMasters {}, Duration::ZERO).await.ok()?;
        latest_of_all(ask(&all).await)
    }
}

fn latest_of_all(times: Vec<Option<Time>>) -> Option<Time> {
    times.into_iter().collect::<Option<Vec<_>>>()?.into_iter().max()
}
