//! What a change would do to a fleet, as it is shown. Pure.

use std::collections::BTreeSet;

use natron_schemas::{
    Digest, MachineName, Time,
    fleet::{Count, FleetSpec, Health, MemberAction, PlannedFleet, PlannedMember, RollAction},
    query::{Difference, Drift, Remedy},
};
use serde_json::json;

use crate::{
    change::{Obstacles, Resolved},
    fates::{Fate, fates},
    record::{Fleet, Mode, SpareStage, State, UpdateKind},
};

/// What a person would not expect of the members that do not serve.
fn cautions(fleet: &Fleet, obstacles: &Obstacles) -> Vec<String> {
    let mut cautions = Vec::new();
    let mut serving = Vec::new();
    for (name, member) in &fleet.members {
        match &member.state {
            state if *state == State::Stopped || obstacles.stopped.contains(name) => {
                cautions.extend(
                    fleet.roll.as_ref().map(|_| format!("{name} is stopped, and is left out of the roll")),
                );
            }
            State::Unhealthy { why, .. } if fleet.mode == Mode::Active && !member.awaits_roll() => {
                cautions.push(format!(
                    "{name} is unhealthy, and the fleet is not steady until it recovers or is replaced: {why}"
                ));
            }
            State::Healthy => serving.push((name, member)),
            _ => {}
        }
    }
    if let [(name, member)] = serving[..]
        && (member.awaits(UpdateKind::Roll) || member.awaits(UpdateKind::Restart))
    {
        cautions.push(format!(
            "{name} is the only member that serves, and it will be out of service for a while"
        ));
    }
    cautions
}

/// The members that are past `max_age`, and that the fleet would begin to replace now.
fn aged<'a>(fleet: &'a Fleet, obstacles: &Obstacles, now: Time) -> BTreeSet<&'a MachineName> {
    let max_age =
        fleet.current.spec.max_age.filter(|_| fleet.mode == Mode::Active && fleet.window_is_open(now));
    let is_aged = |name: &MachineName| {
        max_age
            .zip(obstacles.created.get(name))
            .is_some_and(|(max_age, created)| now.since(*created) >= max_age.0)
    };
    let healthy = fleet.members.iter().filter(|(_, it)| it.state == State::Healthy && !fleet.is_outdated(it));
    healthy
        .map(|(name, _)| name)
        .filter(|name| is_aged(name) && !obstacles.protected.contains(name))
        .collect()
}

/// The unhealthy members whose repair costs their disks and addresses, and that the fleet may now repair.
fn repaired_at_a_loss<'a>(fleet: &'a Fleet, obstacles: &Obstacles) -> BTreeSet<&'a MachineName> {
    let FleetSpec { repair, names, .. } = &fleet.current.spec;
    if repair.is_none() || names.are_numbered() {
        return BTreeSet::new();
    }
    let ill = fleet
        .members
        .iter()
        .filter(|(_, it)| matches!(it.state, State::Unhealthy { .. }) && !fleet.is_outdated(it));
    ill.map(|(name, _)| name)
        .filter(|name| {
            obstacles.assets.contains_key(name)
                && fleet.may_discard_data_of(name)
                && !obstacles.stays_protected(fleet, name)
        })
        .collect()
}

pub fn plan(
    before: Option<&Fleet>,
    after: &Fleet,
    resolved: Option<Resolved>,
    obstacles: &Obstacles,
    now: Time,
) -> PlannedFleet {
    let is_apply = resolved.is_some();
    let was_paused = before.is_some_and(|fleet| matches!(fleet.mode, Mode::Paused(_)));
    let aged = if is_apply || was_paused { aged(after, obstacles, now) } else { BTreeSet::new() };
    let before = before.filter(|fleet| fleet.mode != Mode::Destroyed);
    let (mut drift, mut warnings) = resolved.map(|it| (it.drift, it.warnings)).unwrap_or_default();
    let of_machines = drift.clone();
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
            for key in ["range", "spot", "max_age", "window", "spares"] {
                settings[key] = settings[key].take();
            }
            settings["roll"] = fleet.roll.as_ref().map(|roll| roll.action.to_string()).into();
            settings["discard_data"] = fleet.discards_data.into();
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
    let mut members = members(after, obstacles, &of_machines, shows_updates);
    let is_paused = matches!(after.mode, Mode::Paused(_));
    let repaired = repaired_at_a_loss(after, obstacles);
    let mut renewed = 0;
    for member in &mut members {
        let is_scaled =
            matches!(member.action, MemberAction::Create | MemberAction::Destroy | MemberAction::MayDestroy);
        if is_paused && !is_scaled {
            (member.action, member.changes) = (MemberAction::Keep, Vec::new());
        } else if !is_scaled
            && member.action != MemberAction::Replace
            && let Some((cause, _)) = [("max_age", &aged), ("repair", &repaired)]
                .into_iter()
                .find(|(_, due)| due.contains(&member.name))
        {
            member.action = MemberAction::Replace;
            member.changes.push(cause.into());
            renewed += 1;
        }
    }
    let spares = if is_paused { Vec::new() } else { spares(after, obstacles) };
    let machines = Vec::from_iter(members.iter().chain(&spares).cloned());
    let fates = fates(after, obstacles, &machines);
    let deletes_data = fates.iter().any(Fate::deletes_data);
    let fates = Vec::from_iter(fates.iter().map(Fate::to_string));
    warnings.extend(fates.iter().cloned().chain(cautions(after, obstacles)));
    if after.discards_data
        && !after.current.spec.names.are_numbered()
        && before.is_none_or(|it| !it.discards_data)
    {
        warnings.push("with --discard-data, every later repair or renewal also gives up its member's disks and addresses".into());
    }
    let planned =
        |actions: &[MemberAction]| machines.iter().filter(|it| actions.contains(&it.action)).count() as u32;
    let (replace, destroy) = if after.current.spec.names.are_numbered() {
        (planned(&[MemberAction::Replace]), planned(&[MemberAction::Destroy]))
    } else {
        // Which of the members get a successor is only decided as they go.
        let outdated = count.min(present).saturating_sub(current) as u32;
        let replace = if is_paused { 0 } else { outdated + market_moves(after, present, current) + renewed };
        let going_spares = spares.iter().filter(|spare| spare.action == MemberAction::Destroy).count();
        (replace, (present.saturating_sub(count) + going_spares) as u32)
    };
    let restart = planned(&[MemberAction::Restart, MemberAction::Reboot]);
    let basis = before.map(|fleet| (fleet.created, fleet.current.number, fleet.count()));
    let adopted = Vec::from_iter(obstacles.found.values().map(|found| &found.instance));
    PlannedFleet {
        digest: Digest::of(&(
            basis,
            after.current.number,
            count,
            &after.current.template,
            // Any other change is not held to the members: a rollout that moves on must not hold up its own rollback.
            is_apply.then_some((&members, adopted)),
            Vec::from_iter(drift.keys()),
            fates,
        )),
        name: after.name.clone(),
        update: restart + planned(&[MemberAction::Adopt, MemberAction::Update, MemberAction::ApplyStates]),
        restart,
        from_revision: before.map(|fleet| fleet.current.number),
        revision: after.current.number,
        count: count as u32,
        create: planned(&[MemberAction::Create]),
        replace,
        destroy,
        deletes_data,
        drift,
        warnings,
        members: machines,
        test: None,
    }
}

/// The spares that go, and those that are made. One that is taken is made again, and so counts as the member that it becomes.
fn spares(fleet: &Fleet, obstacles: &Obstacles) -> Vec<PlannedMember> {
    let planned = |name, action| PlannedMember { name, action, changes: vec!["spare".into()] };
    let unwanted = fleet.unwanted_spares(|name| obstacles.protected.contains(name));
    let kept =
        fleet.spares.machines.values().filter(|spare| !spare.stage.is_leaving()).count() - unwanted.len();
    let new = (kept..fleet.wanted_spares())
        .map(|_| planned(fleet.current.spec.names.with("{id}"), MemberAction::Create));
    let discarded = fleet.spares.machines.iter().filter(|(_, spare)| spare.stage == SpareStage::Discarded);
    let going = unwanted.into_iter().chain(discarded.map(|(name, _)| name)).chain(&obstacles.stray_spares);
    going.map(|name| planned(name.clone(), MemberAction::Destroy)).chain(new).collect()
}

/// The members that stay and are current, and yet are replaced to bring the share of spot instances about.
fn market_moves(fleet: &Fleet, present: usize, current: usize) -> u32 {
    if present != fleet.count() || current != present || fleet.spot.failures > 0 {
        return 0;
    }
    fleet.tally(|member| member.is_spot).abs_diff(fleet.wanted_spot(&fleet.current)) as u32
}

fn members(fleet: &Fleet, obstacles: &Obstacles, drift: &Drift, shows_updates: bool) -> Vec<PlannedMember> {
    let fixed = fleet.fixed_names().map(BTreeSet::from_iter);
    let staying = Vec::from_iter(
        fleet.members.iter().filter(|(_, it)| it.state.is_in_service() || it.state.is_arriving()),
    );
    let has_surplus = staying.len() > fleet.count();
    let current = staying.iter().filter(|(_, member)| !fleet.is_outdated(member)).count();
    let needs_no_successors = fixed.is_none() && fleet.mode == Mode::Active && current >= fleet.count();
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
            _ if fleet.is_outdated(member) && needs_no_successors => MemberAction::Destroy,
            _ if fleet.is_outdated(member) || is_moved => MemberAction::Replace,
            _ if has_surplus && fixed.is_none() && !obstacles.stays_protected(fleet, name) => {
                MemberAction::MayDestroy
            }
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
