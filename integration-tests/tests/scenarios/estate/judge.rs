//! The rules, held against one step after another.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{
    cloud::Machine,
    step::{Actor, Command, Fleet, Map, Mode, Step, Trouble},
    world::{SECRET, Seen, document},
};

/// What an operator who has read every result would believe.
#[derive(Default)]
pub struct Judge {
    /// By instance.
    owners: BTreeMap<String, Map>,
    protected: BTreeSet<String>,
    /// By name: an instance that has vanished, with those of its assets that have outlived it.
    vanished: BTreeMap<String, Machine>,
    /// The most members that the last command to `kafka` has left it.
    kafka_count: usize,
    /// Instances whose records have been lost. No tag says which balancers they are in.
    unrecorded: BTreeSet<String>,
}

/// One step, with what it has changed.
struct Case<'a> {
    step: &'a Step,
    command: Option<&'a Command>,
    seen: &'a Seen,
    has_succeeded: bool,
    /// By Natron.
    ended: Vec<&'a Machine>,
    launched: Vec<&'a Machine>,
}

impl Case<'_> {
    fn successor_of(&self, old: &Machine) -> Option<&Machine> {
        self.launched.iter().copied().find(|new| new.name == old.name)
    }

    fn is_destroy_of(&self, name: &str) -> bool {
        matches!(self.command, Some(Command::Destroy(named)) if named == name)
    }

    /// What the command has printed of each machine that has ended as asked.
    fn results(&self) -> Vec<(String, Value)> {
        let machines = self.seen.ran.as_ref().and_then(|ran| document(ran)["machines"].as_object().cloned());
        machines.into_iter().flatten().filter(|(_, result)| result["error"].is_null()).collect()
    }
}

/// A plan has lists of names, and mappings by name.
fn names_in(plan: &Value, parts: &[&str]) -> BTreeSet<String> {
    let of = |part: &Value| match part {
        Value::Object(by_name) => by_name.keys().cloned().collect(),
        list => Vec::from_iter(
            list.as_array().into_iter().flatten().filter_map(|it| it.as_str().map(String::from)),
        ),
    };
    parts.iter().flat_map(|part| of(&plan[part])).collect()
}

impl Judge {
    pub fn hold(&mut self, step: &Step, seen: &Seen) -> Result<()> {
        let by_natron = |machine: &&Machine| Some(&machine.id) != seen.own_doing.as_ref();
        let case = Case {
            step,
            command: if let Step::Run(_, command, _) = step { Some(command) } else { None },
            seen,
            has_succeeded: seen.ran.as_ref().is_some_and(|ran| ran.code == Some(0)),
            ended: seen.before.without(&seen.after).into_iter().filter(by_natron).collect(),
            launched: seen.after.without(&seen.before).into_iter().filter(by_natron).collect(),
        };
        self.note_causes(&case);
        let verdicts = [
            ("only its owner ends a machine", self.check_owners(&case)),
            ("data belongs to the name", self.check_data(&case)),
            ("the old stays until the new works", self.check_replacements(&case)),
            ("the plan is the whole truth", check_plan(&case)),
            ("rights are judged on effects", check_rights(&case)),
            ("what guards a machine outlives the records", self.check_guards(&case)),
            ("no machine is cut off from its clients", self.check_balancers(&case)),
            ("in doubt, stop", check_slip(&case)),
            ("no secret is in clear", check_secret(&case)),
        ];
        for (rule, verdict) in verdicts {
            let said = seen.ran.as_ref().map_or("", |ran| &ran.stderr);
            verdict.with_context(|| format!("{step:?} said:\n{said}\nThat breaks the rule \"{rule}\""))?;
        }
        self.note_results(&case);
        Ok(())
    }

    fn check_owners(&self, case: &Case) -> Result<()> {
        for old in &case.ended {
            let owner = self.owners.get(&old.id);
            let is_allowed = match case.command {
                _ if old.fleet().is_some() => true,
                Some(Command::Destroy(name) | Command::Replace(name)) => *name == old.name,
                Some(Command::Apply(map, Mode::Prune)) => owner == Some(map),
                Some(Command::Apply(map, Mode::Replace)) => {
                    owner.is_none_or(|owner| owner == map) && old.tags.contains_key("natron:installation")
                }
                _ => false,
            };
            ensure!(is_allowed, "{} has been ended, whose owner is {owner:?}", old.name);
        }
        Ok(())
    }

    fn check_data(&self, case: &Case) -> Result<()> {
        let Seen { before, after, .. } = case.seen;
        for was in &before.machines {
            let heir =
                after.get(&was.id).or_else(|| case.successor_of(was).filter(|_| case.ended.contains(&was)));
            if let Some(heir) = heir.filter(|_| !case.is_destroy_of(&was.name)) {
                ensure!(
                    was.assets.is_subset(&heir.assets),
                    "{} had {:?}, and has {:?}",
                    was.name,
                    was.assets,
                    heir.assets
                );
            }
        }
        for (name, Machine { assets, .. }) in &self.vanished {
            ensure!(assets.is_subset(&after.assets), "some of {assets:?} have gone, which {name} had left");
            if let Some(heir) =
                case.launched.iter().find(|new| new.name == *name && before.named(name).len() <= 1)
                && case.ended.iter().all(|old| old.name != *name)
            {
                ensure!(
                    assets.is_subset(&heir.assets),
                    "{name} had left {assets:?}, and has {:?}",
                    heir.assets
                );
            }
        }
        Ok(())
    }

    fn check_replacements(&self, case: &Case) -> Result<()> {
        let Seen { before, after, .. } = case.seen;
        for old in case.ended.iter().filter(|old| case.successor_of(old).is_none()) {
            let is_surplus = old.name.strip_prefix("kafka").and_then(|number| number.parse().ok())
                > Some(self.kafka_count);
            let is_meant = case.is_destroy_of(&old.name)
                || matches!(case.command, Some(Command::Apply(_, Mode::Prune)))
                || old.fleet() == Some(Fleet::Pool)
                || is_surplus;
            ensure!(is_meant, "{} has ended, and has no successor", old.name);
        }
        for was in &before.machines {
            let Some(is) = after.get(&was.id) else { continue };
            let is_stop = matches!(case.command, Some(Command::Stop(name)) if *name == was.name);
            ensure!(is.is_running || !was.is_running || is_stop, "{} is left stopped", was.name);
            let is_rename = matches!(case.command, Some(Command::Rename(name, _)) if *name == was.name);
            ensure!(is.name == was.name || is_rename, "{} is left as {}", was.name, is.name);
        }
        for Machine { name, .. } in &case.launched {
            ensure!(after.named(name).len() <= before.named(name).len().max(1), "{name} has been doubled");
        }
        Ok(())
    }

    fn check_guards(&self, case: &Case) -> Result<()> {
        for old in &case.ended {
            ensure!(!self.protected.contains(&old.id), "{} was protected, and has been ended", old.name);
        }
        if matches!(case.step, Step::Restore | Step::Rebuild) {
            ensure!(
                case.ended.is_empty() && case.launched.is_empty(),
                "it has ended {:?}, and made {:?}",
                case.ended,
                case.launched
            );
        }
        Ok(())
    }

    fn check_balancers(&self, case: &Case) -> Result<()> {
        let Seen { before, after, .. } = case.seen;
        let cut_off = after.cut_off[before.cut_off.len()..].iter().find(|id| !self.unrecorded.contains(*id));
        ensure!(cut_off.is_none(), "{cut_off:?} was stopped or ended while it was in the target group");
        // A machine of any other command keeps its place, and so does one whose replacement has failed.
        let may_leave = case.command.is_some_and(|command| command.fleet().is_some());
        let left =
            before.targets.difference(&after.targets).filter_map(|id| after.get(id)).find(|it| it.is_running);
        ensure!(may_leave || left.is_none(), "{left:?} runs, and has left the target group");
        Ok(())
    }

    /// What the step itself has done or asked for.
    fn note_causes(&mut self, case: &Case) {
        let Seen { before, after, own_doing, plans, .. } = case.seen;
        match case.step {
            Step::Vanish(name) => {
                let known = own_doing.as_ref().and_then(|id| before.get(id));
                if let Some(old) = known.filter(|old| old.tags.contains_key("natron:installation")) {
                    // The cloud itself deletes a scratch disk.
                    let is_deleted = |id: &String| id.starts_with("vol-") && !after.assets.contains(id);
                    let assets = old.assets.iter().filter(|id| !is_deleted(id)).cloned().collect();
                    self.vanished.insert(name.clone(), Machine { assets, ..old.clone() });
                }
            }
            // Only the records link a name to what its vanished instance has left.
            Step::Restore | Step::Rebuild => {
                self.vanished.clear();
                self.unrecorded.extend(after.targets.iter().cloned());
            }
            Step::Run(_, Command::Destroy(name) | Command::Forget(name), _) => {
                drop(self.vanished.remove(name))
            }
            Step::Run(_, Command::Apply(_, Mode::Prune), _) => {
                let pruned = plans.as_ref().map(|[plan, _]| names_in(plan, &["destroy"])).unwrap_or_default();
                self.vanished.retain(|name, _| !pruned.contains(name));
            }
            Step::Run(Actor::Operator, command, _) if command.fleet() == Some(Fleet::Kafka) => {
                let asked = match command {
                    Command::FleetApply(_, count) | Command::FleetScale(_, count) => *count,
                    Command::FleetDestroy(_) => 0,
                    _ => self.kafka_count,
                };
                // A command that fails may or may not have changed the count.
                self.kafka_count = if case.has_succeeded { asked } else { asked.min(self.kafka_count) };
                let is_surplus = |name: &str| {
                    name.strip_prefix("kafka").and_then(|it| it.parse().ok()) > Some(self.kafka_count)
                };
                self.vanished.retain(|name, _| !is_surplus(name));
            }
            _ => {}
        }
    }

    fn note_results(&mut self, case: &Case) {
        let Seen { before, after, .. } = case.seen;
        for new in &case.launched {
            let old =
                case.ended.iter().copied().find(|old| old.name == new.name).or(self.vanished.get(&new.name));
            let owner = match case.command {
                Some(Command::Apply(map, _)) if new.fleet().is_none() => Some(*map),
                Some(Command::Replace(_) | Command::Retry(_)) => {
                    old.and_then(|old| self.owners.get(&old.id)).copied()
                }
                _ => None,
            };
            self.owners.extend(owner.map(|owner| (new.id.clone(), owner)));
        }
        for (name, result) in case.results() {
            let id = result["id"].as_str().unwrap_or_default().to_owned();
            match case.command {
                Some(Command::Apply(map, Mode::Adopt)) => _ = self.owners.entry(id).or_insert(*map),
                Some(Command::Protect(_)) => _ = self.protected.insert(id),
                Some(Command::Unprotect(_)) => _ = self.protected.remove(&id),
                Some(Command::Forget(_)) => {
                    let is_untagged = |machine: &&Machine| !machine.tags.contains_key("natron:installation");
                    after
                        .named(&name)
                        .into_iter()
                        .filter(is_untagged)
                        .for_each(|it| _ = self.owners.remove(&it.id));
                }
                _ => {}
            }
        }
        for is in &after.machines {
            let was = before.get(&is.id);
            if was.is_some_and(|was| was.name != is.name) {
                self.owners.remove(&is.id);
            }
            // Natron now has this instance under the name.
            if was != Some(is) && is.tags.contains_key("natron:installation") {
                self.vanished.remove(&is.name);
            }
        }
    }
}

fn check_plan(case: &Case) -> Result<()> {
    if let (Some(Command::FleetApply(fleet, count) | Command::FleetScale(fleet, count)), true) =
        (case.command, case.has_succeeded)
    {
        let members = case.seen.after.members(*fleet);
        ensure!(members == *count, "the fleet has {members} members");
    }
    let Some([plan, next]) = &case.seen.plans else { return Ok(()) };
    let is_changed = |was: &&Machine| case.seen.after.get(&was.id).is_some_and(|is| is != *was);
    let changed: Vec<_> = case.seen.before.machines.iter().filter(is_changed).collect();
    for (machines, parts) in [
        (&case.ended, ["destroy", "replace"]),
        (&case.launched, ["create", "replace"]),
        (&changed, ["update", "replace"]),
    ] {
        let mut shown = names_in(plan, &parts);
        // The sweep was at work on these between the two commands.
        shown.extend(
            names_in(plan, &["errors"]).into_iter().filter(|name| plan["errors"][name]["code"] == "busy"),
        );
        let unplanned = machines.iter().find(|it| it.fleet().is_none() && !shown.contains(&it.name));
        ensure!(unplanned.is_none(), "{parts:?} of the plan {plan} lack {unplanned:?}");
    }
    let work = names_in(next, &["create", "destroy", "replace", "update"]);
    ensure!(!case.has_succeeded || work.is_empty(), "it has succeeded, and the plan is now {next}");
    Ok(())
}

fn check_rights(case: &Case) -> Result<()> {
    let Step::Run(Actor::Developer, command, _) = case.step else { return Ok(()) };
    ensure!(command.fleet().is_none() || !case.has_succeeded, "the developer has changed a fleet");
    let [before, after] = [&case.seen.before, &case.seen.after].map(|cloud| {
        Vec::from_iter(
            cloud.machines.iter().filter(|it| !it.name.starts_with("dev-") && it.fleet().is_none()),
        )
    });
    ensure!(before == after, "the developer has turned {before:?} into {after:?}");
    Ok(())
}

fn check_slip(case: &Case) -> Result<()> {
    let Step::Run(
        _,
        Command::Apply(..) | Command::Create(_) | Command::Replace(_) | Command::Retry(_),
        Trouble::Slip,
    ) = case.step
    else {
        return Ok(());
    };
    let made = case.launched.iter().find(|new| new.fleet().is_none());
    ensure!(made.is_none(), "it has launched {made:?}, though `protect` is misspelt");
    Ok(())
}

fn check_secret(case: &Case) -> Result<()> {
    let Seen { ran, plans, after, .. } = case.seen;
    ensure!(
        !format!("{ran:?} {plans:?} {after:?}").contains(SECRET),
        "a result or a tag shows the user data"
    );
    Ok(())
}
