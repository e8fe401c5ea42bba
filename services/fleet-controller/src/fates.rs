//! What a change does to the disks and addresses that may pass to no successor. Pure.

use std::{collections::BTreeSet, fmt};

use natron_schemas::{
    Asset, MachineName,
    fleet::{MemberAction, PlannedMember},
};

use crate::{
    change::Obstacles,
    record::{Fleet, UpdateKind},
};

pub struct Fate<'a> {
    name: &'a MachineName,
    verb: &'static str,
    assets: &'a [Asset],
    /// An update in place can reach a member before its end does.
    is_updated: bool,
}

impl Fate<'_> {
    pub fn deletes_data(&self) -> bool {
        self.assets.iter().any(|asset| asset.ends_with_instance)
    }
}

impl fmt::Display for Fate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kept = if self.is_updated { "kept, unless the new settings have it deleted" } else { "kept" };
        let fate =
            |asset: &Asset| format!("{asset} is {}", if asset.ends_with_instance { "deleted" } else { kept });
        write!(f, "{} {}: {}", self.name, self.verb, Vec::from_iter(self.assets.iter().map(fate)).join(", "))
    }
}

/// `planned` has the members and the spares.
pub fn fates<'a>(fleet: &Fleet, obstacles: &'a Obstacles, planned: &[PlannedMember]) -> Vec<Fate<'a>> {
    let names_to =
        |action| BTreeSet::from_iter(planned.iter().filter(|it| it.action == action).map(|it| &it.name));
    let (replaced, destroyed) = (names_to(MemberAction::Replace), names_to(MemberAction::Destroy));
    let fixed = fleet.fixed_names().map(BTreeSet::from_iter);
    let may_go = |name: &MachineName| {
        (fleet.members.len() > fleet.count() && !obstacles.stays_protected(fleet, name))
            || replaced.contains(name)
            || fleet.members.get(name).is_none_or(|it| fleet.is_outdated(it))
    };
    let mut fates = Vec::new();
    for (name, assets) in &obstacles.assets {
        let verb = match &fixed {
            _ if destroyed.contains(name) => "goes",
            Some(fixed) if !fixed.contains(name) => "goes",
            None if may_go(name) => "may go",
            _ if replaced.contains(name) && fleet.may_discard_data_of(name) => {
                "is replaced, and if its successor cannot take them over"
            }
            _ => continue,
        };
        let is_updated = fleet
            .members
            .get(name)
            .is_some_and(|it| it.awaits(UpdateKind::Settings) || it.awaits(UpdateKind::Restart));
        fates.push(Fate { name, verb, assets, is_updated });
    }
    for (name, assets) in obstacles.assets_of_spares.iter().filter(|(name, _)| destroyed.contains(name)) {
        fates.push(Fate { name, verb: "is a spare, and goes", assets, is_updated: false });
    }
    fates
}
