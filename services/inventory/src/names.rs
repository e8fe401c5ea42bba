//! Is a name free? Questions about one placement are merged into one listing.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use natron_bus::{Batcher, Bus, Window};
use natron_runtime::{Context, MachineWatch};
use natron_schemas::{
    Code, Failure, Instance, MachineName, Placement, Time,
    event::step,
    internal::{
        cloud::{List, Selection},
        inventory::{NameCheck, NameStatus},
        machine::MachineRecord,
    },
};

use crate::absence;

/// One listing for each placement runs at a time, and its executor splits it into the calls that the cloud takes.
const WINDOW: Window =
    Window { quiet: Duration::from_millis(15), longest: Duration::from_millis(300), size: 2000 };
const TRIES: u32 = 6;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Sought {
    Name(MachineName),
    Id(String),
}

/// Listed instances, under both their names and their ids.
#[derive(Default)]
struct Found(HashMap<Sought, Vec<Instance>>);

impl Found {
    fn add(&mut self, instances: Vec<Instance>) {
        for instance in instances {
            if let Some(name) = instance.name.clone() {
                self.0.entry(Sought::Name(name)).or_default().push(instance.clone());
            }
            self.0.entry(Sought::Id(instance.id.clone())).or_default().push(instance);
        }
    }

    fn of(&self, sought: &Sought) -> &[Instance] {
        self.0.get(sought).map_or(&[], Vec::as_slice)
    }
}

#[derive(Clone)]
pub struct Names {
    bus: Bus,
    lists: Batcher<Placement, Sought, Result<Vec<Instance>, Failure>>,
}

impl Names {
    pub fn new(context: &Context, records: MachineWatch) -> Self {
        let bus = context.bus.clone();
        let context = context.clone();
        Self {
            bus,
            lists: Batcher::new(WINDOW, move |placement, sought| {
                find(context.clone(), records.clone(), placement, sought)
            }),
        }
    }

    /// The answer to act on. It takes a while if the name's own instance is not shown.
    pub async fn check(&self, check: &NameCheck) -> Result<NameStatus, Failure> {
        let status = self.predict(check).await?;
        match (&status, &check.own) {
            (NameStatus::OwnEnded(ended), Some((placement, recorded)))
                if *ended == absence::as_ended(recorded) =>
            {
                let (_, fate) = tokio::join!(
                    self.announce_wait(check, recorded),
                    self.wait_until_listed(placement, recorded)
                );
                Ok(own(fate?))
            }
            _ => Ok(status),
        }
    }

    /// What [`Names::check`] will say if the cloud goes on answering as it does now.
    pub async fn predict(&self, check: &NameCheck) -> Result<NameStatus, Failure> {
        if let Some((placement, recorded)) = &check.own {
            return Ok(own(match self.by_id(placement, recorded).await? {
                Some(seen) => seen,
                None if absence::had_time_to_show(recorded, Time::now()) => absence::as_ended(recorded),
                None => recorded.clone(),
            }));
        }
        let listed = self.lists.submit(check.placement.clone(), Sought::Name(check.name.clone())).await??;
        let lives =
            |instance: &Instance| !instance.state.is_over() && Some(&instance.id) != check.ended.as_ref();
        Ok(listed.into_iter().find(lives).map_or(NameStatus::Free, NameStatus::Namesake))
    }

    /// Asks after a missing instance until the cloud shows it, or has not for long enough that it has ended.
    pub async fn wait_until_listed(
        &self,
        placement: &Placement,
        recorded: &Instance,
    ) -> Result<Instance, Failure> {
        let began = Instant::now();
        while began.elapsed() < absence::CERTAIN_AFTER {
            tokio::time::sleep(absence::LOOK_EVERY).await;
            if let Some(seen) = self.by_id(placement, recorded).await? {
                return Ok(seen);
            }
        }
        Ok(absence::as_ended(recorded))
    }

    async fn by_id(&self, placement: &Placement, recorded: &Instance) -> Result<Option<Instance>, Failure> {
        Ok(self.lists.submit(placement.clone(), Sought::Id(recorded.id.clone())).await??.pop())
    }

    async fn announce_wait(&self, check: &NameCheck, recorded: &Instance) {
        let machine = self.bus.machine(&check.name).await.ok().flatten();
        if let Some(job) = machine.as_ref().and_then(MachineRecord::job) {
            let seconds = absence::CERTAIN_AFTER.as_secs();
            let message = format!(
                "the cloud does not show {}; asking for {seconds} s, to be sure that it has ended",
                recorded.id
            );
            self.bus.progress(job, &check.name, step::CHECKING, message).await;
        }
    }
}

fn own(instance: Instance) -> NameStatus {
    if instance.state.is_over() { NameStatus::OwnEnded(instance) } else { NameStatus::Own(instance) }
}

async fn find(
    context: Context,
    records: MachineWatch,
    placement: Placement,
    sought: Vec<Sought>,
) -> Result<Vec<Result<Vec<Instance>, Failure>>, Failure> {
    let mut listed = Found::default();
    listed.add(list(&context.bus, &placement, &sought).await?);
    // One reply can leave an instance out.
    let is_unanswered = |one: &&Sought| match one {
        Sought::Name(_) => listed.of(one).iter().all(|instance| instance.state.is_over()),
        Sought::Id(_) => listed.of(one).is_empty(),
    };
    let unanswered: Vec<_> = sought.iter().filter(is_unanswered).collect();
    if !unanswered.is_empty() {
        tokio::time::sleep(absence::SECOND_LOOK_AFTER).await;
        listed.add(list(&context.bus, &placement, unanswered).await?);
    }
    let found = Vec::from_iter(sought.iter().map(|one| listed.of(one).to_vec()));

    // A name can be on another of Natron's machines, whose tag somebody has changed.
    let is_ours = |instance: &Instance| {
        !instance.state.is_over() && instance.installation.as_ref() == Some(&context.installation)
    };
    let is_suspect =
        |(one, found): (&Sought, &Vec<Instance>)| matches!(one, Sought::Name(_)) && found.iter().any(is_ours);
    let records =
        if sought.iter().zip(&found).any(is_suspect) { records.current().await? } else { Arc::default() };
    let holders = records.by_instance();
    let mismatch =
        |instance: &Instance| holders.get(instance.id.as_str())?.name_mismatch(instance, Time::now());
    let answer = |(one, found): (&Sought, Vec<Instance>)| match (
        one,
        found.iter().filter(|it| is_ours(it)).find_map(mismatch),
    ) {
        (Sought::Name(_), Some(message)) => Err(Failure::new(Code::Renamed, message)),
        _ => Ok(found),
    };
    Ok(sought.iter().zip(found).map(answer).collect())
}

async fn list(
    bus: &Bus,
    placement: &Placement,
    sought: impl IntoIterator<Item = &Sought>,
) -> Result<Vec<Instance>, Failure> {
    let mut only = Selection::default();
    for one in sought {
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
    let listing = bus.call(&list).await;
    Ok(listing.map_err(|failure| failure.context(format!("could not look in {placement}")))?.instances)
}

/// The executor has already retried what the cloud can get over. This is for a part of Natron that is restarting.
pub fn is_worth_retrying(failure: &Failure, tries: u32) -> bool {
    failure.is(Code::Unavailable) && tries < TRIES
}
