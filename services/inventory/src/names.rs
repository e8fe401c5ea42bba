//! Is a name free? Questions about one placement are merged into one listing.

use std::time::Duration;

use natron_bus::{Batcher, Bus, Window};
use natron_schemas::{
    Failure, Instance, MachineName, Placement, Time,
    cloud::{List, Selection},
    code,
    inventory::{NameCheck, NameStatus},
};

/// EC2 takes 200 values in the filters of one call.
const WINDOW: Window =
    Window { quiet: Duration::from_millis(15), longest: Duration::from_millis(300), size: 200 };
const TRIES: u32 = 6;

enum Sought {
    Name(MachineName),
    Id(String),
}

impl Sought {
    fn is(&self, instance: &Instance) -> bool {
        match self {
            Self::Name(name) => instance.name.as_ref() == Some(name),
            Self::Id(id) => instance.id == *id,
        }
    }
}

#[derive(Clone)]
pub struct Names(Batcher<Placement, Sought, Vec<Instance>>);

impl Names {
    pub fn new(bus: &Bus) -> Self {
        let bus = bus.clone();
        Self(Batcher::new(WINDOW, move |placement, sought| list(bus.clone(), placement, sought)))
    }

    pub async fn check(&self, check: &NameCheck) -> Result<NameStatus, Failure> {
        if let Some((placement, recorded)) = &check.own {
            let listed = self.0.submit(placement.clone(), Sought::Id(recorded.id.clone())).await?;
            return Ok(match crate::ending_of(recorded, listed.first(), Time::now()) {
                Some(ended) => NameStatus::OwnEnded(ended),
                None => NameStatus::Own(listed.first().unwrap_or(recorded).clone()),
            });
        }
        let listed = self.0.submit(check.placement.clone(), Sought::Name(check.name.clone())).await?;
        let lives =
            |instance: &Instance| !instance.state.is_over() && Some(&instance.id) != check.ended.as_ref();
        Ok(listed.into_iter().find(lives).map_or(NameStatus::Free, NameStatus::Namesake))
    }
}

async fn list(bus: Bus, placement: Placement, sought: Vec<Sought>) -> Result<Vec<Vec<Instance>>, Failure> {
    let mut only = Selection::default();
    for one in &sought {
        match one {
            Sought::Name(name) => only.names.push(name.clone()),
            Sought::Id(id) => only.ids.push(id.clone()),
        }
    }
    let list = List {
        site: placement.site(),
        account: Some(placement.account.clone()),
        only: Some(only),
        details: false,
    };
    let listing =
        bus.call(&list).await.map_err(|failure| failure.context(format!("could not look in {placement}")))?;
    Ok(sought
        .iter()
        .map(|one| listing.instances.iter().filter(|instance| one.is(instance)).cloned().collect())
        .collect())
}

/// The executor has already retried what the cloud can get over. This is for a part of Natron that is restarting.
pub fn is_worth_retrying(failure: &Failure, tries: u32) -> bool {
    failure.is(code::UNAVAILABLE) && tries < TRIES
}
