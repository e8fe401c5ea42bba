//! What a change would do to a fleet, as it is shown. Pure.

use std::collections::BTreeSet;

use natron_schemas::{
    Asset, Digest, MachineName,
    fleet::{Count, Health, MemberAction, PlannedFleet, PlannedMember, RollAction},
    query::{Difference, Drift, Remedy},
};
use serde_json::json;

use crate::{
    change::{Obstacles, Resolved},
    record::{Fleet, Mode, State, UpdateKind},
};

/// What becomes of the disks and addresses of each member that the fleet has no place for.
fn fates(fleet: &Fleet, obstacles: &Obstacles) -> Vec<String> {
    let fixed = fleet.fixed_names().map(BTreeSet::from_iter);
    let may_go = |name: &MachineName| match &fixed {
        Some(fixed) => !fixed.contains(name),
        None => {
            fleet.members.len() > fleet.count()
                || fleet.members.get(name).is_none_or(|it| fleet.is_outdated(it))
        }
    };
    let verb = if fixed.is_some() { "goes" } else { "may go" };
    let mut fates = Vec::new();
    for (name, assets) in obstacles.assets.iter().filter(|(name, _)| may_go(name)) {
        let fate = |asset: &Asset| {
            format!("{asset} is {}", if asset.ends_with_instance { "deleted" } else { "kept" })
        };
        fates.push(format!("{name} {verb}: {}", Vec::from_iter(assets.iter().map(fate)).join(", ")));
    }
    fates
}

pub fn plan(
    before: Option<&Fleet>,
    after: &Fleet,
    resolved: Option<Resolved>,
    obstacles: &Obstacles,
) -> PlannedFleet {
    let before = before.filter(|fleet| fleet.mode != Mode::Destroyed);
    let (mut drift, mut warnings) = resolved.map(|it| (it.drift, it.warnings)).unwrap_or_default();
    warnings.extend(fates(after, obstacles));
    let of_machines = drift.clone();
    let stopped = after
        .members
        .iter()
        .filter(|(_, it)| it.state == State::Stopped && after.roll.is_some() && !it.awaits_roll());
    warnings.extend(
        stopped.map(|(name, _)| format!("{name} has been stopped by hand, and is left out of the roll")),
    );
    let changes_machines =
        !drift.is_empty() || before.is_some_and(|it| it.current.number > after.current.number);
    if let Some(before) = before {
        let [is, wanted] = [before, after].map(|fleet| {
            let mut settings = json!(fleet.current.spec);
            (settings["count"], settings["protect"]) =
                (fleet.count().into(), fleet.current.template.protect.into());
            if let range @ Count::Range { .. } = fleet.current.spec.count {
                settings["range"] = range.to_string().into();
            }
            for key in ["range", "spot", "max_age", "window"] {
                settings[key] = settings[key].take();
            }
            settings["roll"] = fleet.roll.as_ref().map(|roll| roll.action.to_string()).into();
            settings["paused"] = matches!(fleet.mode, Mode::Paused(_)).into();
            let Health { function, timeout, sealed_arguments, args, kwargs } = &fleet.current.spec.health;
            let has_arguments = sealed_arguments.is_some() || !args.is_empty() || !kwargs.is_empty();
            let arguments = has_arguments.then(|| format!("<sealed {:.6}>", Digest::of(sealed_arguments)));
            settings["health"] = json!({"function": function, "arguments": arguments, "timeout": timeout});
            settings
        });
        for (key, wanted) in
            wanted.as_object().into_iter().flatten().filter(|(key, wanted)| is[*key] != **wanted)
        {
            let difference = Difference::new(is[key].clone(), wanted.clone());
            drift.insert(key.clone(), Difference { in_place: key != "names", ..difference });
        }
    }
    let count = after.count();
    let present = after.tally(|it| it.state.is_in_service() || it.state.is_arriving());
    let current =
        after.tally(|it| (it.state.is_in_service() || it.state.is_arriving()) && !after.is_outdated(it));
    // An edit that changes no machine, such as one of `protect`, still gives each member the new template.
    let is_unfinished = before.is_some_and(|it| it.tally(|member| member.update.is_some()) > 0);
    let shows_updates = changes_machines || is_unfinished || after.roll.is_some();
    let members = members(after, &of_machines, shows_updates);
    let planned =
        |actions: &[MemberAction]| members.iter().filter(|it| actions.contains(&it.action)).count() as u32;
    let restart = planned(&[MemberAction::Restart, MemberAction::Reboot]);
    let basis = before.map(|fleet| (fleet.created, fleet.current.number));
    PlannedFleet {
        digest: Digest::of(&(
            basis,
            after.current.number,
            count,
            &after.current.template,
            &members,
            Vec::from_iter(drift.keys()),
        )),
        name: after.name.clone(),
        update: restart + planned(&[MemberAction::Adopt, MemberAction::Update, MemberAction::ApplyStates]),
        restart,
        from_revision: before.map(|fleet| fleet.current.number),
        revision: after.current.number,
        count: count as u32,
        create: count.saturating_sub(present) as u32,
        replace: count.min(present).saturating_sub(current) as u32 + market_moves(after, present, current),
        destroy: present.saturating_sub(count) as u32,
        drift,
        warnings,
        members,
        test: None,
    }
}

/// The members that stay and are current, and yet are replaced to bring the share of spot instances about.
fn market_moves(fleet: &Fleet, present: usize, current: usize) -> u32 {
    if present != fleet.count() || current != present || fleet.spot.failures > 0 {
        return 0;
    }
    fleet.tally(|member| member.is_spot).abs_diff(fleet.wanted_spot(&fleet.current)) as u32
}

fn members(fleet: &Fleet, drift: &Drift, shows_updates: bool) -> Vec<PlannedMember> {
    let fixed = fleet.fixed_names().map(BTreeSet::from_iter);
    let staying = Vec::from_iter(
        fleet.members.iter().filter(|(_, it)| it.state.is_in_service() || it.state.is_arriving()),
    );
    let has_surplus = staying.len() > fleet.count();
    let current = staying.iter().filter(|(_, member)| !fleet.is_outdated(member)).count();
    let mut moves = market_moves(fleet, staying.len(), current);
    let has_too_much_spot = fleet.tally(|member| member.is_spot) > fleet.wanted_spot(&fleet.current);
    let mut planned = Vec::new();
    for &(name, member) in &staying {
        let is_moved = moves > 0 && member.is_spot == has_too_much_spot;
        moves -= u32::from(is_moved);
        let action = match member.update.as_ref().map(|update| update.kind) {
            _ if fleet.count() == 0 || fixed.as_ref().is_some_and(|all| !all.contains(name)) => {
                MemberAction::Destroy
            }
            _ if fleet.is_outdated(member) || is_moved => MemberAction::Replace,
            _ if has_surplus && fixed.is_none() => MemberAction::MayDestroy,
            _ if member.state == State::Adopting(None) => MemberAction::Adopt,
            Some(UpdateKind::Roll)
                if fleet.roll.as_ref().is_some_and(|it| it.action == RollAction::Reboot) =>
            {
                MemberAction::Reboot
            }
            Some(UpdateKind::Roll) => MemberAction::ApplyStates,
            Some(UpdateKind::Restart) if shows_updates => MemberAction::Restart,
            Some(UpdateKind::Settings) if shows_updates => MemberAction::Update,
            _ => MemberAction::Keep,
        };
        let most = match action {
            MemberAction::Replace => Some(Remedy::Replace),
            MemberAction::Update | MemberAction::Restart => Some(Remedy::Restart),
            _ => None,
        };
        let changes = drift.iter().filter(|(_, it)| Some(it.remedy()) <= most).map(|(key, _)| key.clone());
        planned.push(PlannedMember {
            name: name.clone(),
            action,
            changes: changes.chain(is_moved.then(|| "spot".into())).collect(),
        });
    }
    let known = BTreeSet::from_iter(staying.iter().map(|(name, _)| *name));
    let new = match fixed {
        Some(fixed) => fixed.into_iter().filter(|name| !known.contains(name)).collect(),
        None => vec![fleet.current.spec.names.with("{id}"); fleet.count().saturating_sub(staying.len())],
    };
    planned.extend(new.into_iter().map(|name| PlannedMember {
        name,
        action: MemberAction::Create,
        changes: Vec::new(),
    }));
    planned
}
