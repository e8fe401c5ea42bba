//! `fleet roll`: every member goes through the rollout, for states, a reboot or a replacement. Pure.

use std::collections::BTreeSet;

use natron_schemas::{Code, Failure, MachineName, Time, fleet::RollAction, request::RollTask};

use crate::record::{Fleet, Member, Mode, Renewal, Roll, Stage, State, Update, UpdateKind};

/// None for a replacement, which the fleet makes as it does any other.
pub fn task_of(action: &RollAction) -> Option<RollTask> {
    match action {
        RollAction::Highstate => Some(RollTask::States(None)),
        RollAction::State(state) => Some(RollTask::States(Some(state.clone()))),
        RollAction::Reboot => Some(RollTask::Reboot),
        RollAction::Replace => None,
    }
}

impl Member {
    pub fn awaits_roll(&self) -> bool {
        self.awaits(UpdateKind::Roll) || self.renewal == Some(Renewal::Roll)
    }
}

impl Fleet {
    /// It takes the place of an earlier roll, and lifts the pause that a failure of that has caused.
    pub fn begin_roll(&mut self, action: &RollAction, now: Time) -> Result<(), Failure> {
        let name = self.name.clone();
        let refuse = |code, why: String| Err(Failure::new(code, format!("the fleet {name} {why}")));
        if let Mode::Paused(why) = &self.mode
            && !self.roll.as_ref().is_some_and(|roll| roll.has_failed)
        {
            return refuse(
                Code::Halted,
                format!("is paused ({why}); run `natron fleet resume {name}` first"),
            );
        }
        self.abandon_roll();
        if self.is_rolling_out() {
            return refuse(
                Code::Busy,
                format!("is rolling revision {} out; wait for that", self.current.number),
            );
        }
        if matches!(task_of(action), Some(RollTask::States(_))) && !self.current.template.has_minions {
            return refuse(Code::BadRequest, "has no minions to run states on".into());
        }
        for member in self.members.values_mut() {
            match action {
                RollAction::Replace if member.state.is_in_service() => member.renewal = Some(Renewal::Roll),
                RollAction::Replace => {}
                // One that is being made may have run its first states already.
                _ if member.state != State::Stopped
                    && (member.state.is_in_service() || member.state.is_arriving()) =>
                {
                    member.update = Some(Update { kind: UpdateKind::Roll, stage: Stage::Due });
                }
                _ => {}
            }
        }
        // States reach a spare when it is taken. A new boot or a new instance would not.
        if matches!(action, RollAction::Replace | RollAction::Reboot) {
            self.spares.machines.values_mut().for_each(|spare| spare.stored = None);
        }
        if *action == RollAction::Replace {
            (self.canary_passed, self.aimed) = (false, now);
        }
        self.mode = Mode::Active;
        self.roll = Some(Roll {
            action: action.clone(),
            canaries_have_passed: false,
            has_failed: false,
            discards_data: false,
        });
        Ok(())
    }

    /// A replacement is refused, since it would go ahead unasked on the day that the member is started.
    pub fn skip_stopped(
        &mut self,
        action: &RollAction,
        stopped: &BTreeSet<MachineName>,
    ) -> Result<(), Failure> {
        for (name, member) in self.members.iter_mut().filter(|(name, _)| stopped.contains(name)) {
            if *action == RollAction::Replace {
                let message =
                    format!("{name} is stopped, and nothing was changed; start it or destroy it first");
                return Err(Failure::new(Code::Stopped, message));
            }
            member.update = None;
        }
        Ok(())
    }

    pub fn abandon_roll(&mut self) {
        self.roll = None;
        for member in self.members.values_mut() {
            member.update.take_if(|update| update.kind == UpdateKind::Roll);
            member.renewal.take_if(|renewal| *renewal == Renewal::Roll);
            if let State::Replacing { before, .. } = &mut member.state {
                before.renewal = None;
            }
        }
    }

    pub fn end_roll_if_done(&mut self) {
        let is_open = |member: &Member| match &member.state {
            State::Replacing { before, .. } => before.awaits_roll(),
            _ => member.awaits_roll(),
        };
        if !self.members.values().any(is_open) {
            self.roll = None;
        }
    }
}
