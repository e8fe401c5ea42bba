//! A fleet as clients see it.

use natron_schemas::{
    MachineName,
    fleet::{FleetView, MemberView, Status, Summary},
};

use crate::record::{DrainNeed, Fleet, Member, Mode, SpareStage, State};

impl Member {
    fn health(&self) -> &'static str {
        match self.state {
            State::Healthy | State::Unhealthy { .. } if self.is_being_updated() => "updating",
            State::Adopting(_) => "starting",
            State::Stopped => "stopped",
            State::Creating(_) => "creating",
            State::Replacing { .. } => "replacing",
            State::Starting { .. } => "starting",
            State::Healthy => "healthy",
            State::Unhealthy { .. } => "unhealthy",
            State::Discarded(_) | State::Destroying(_) if self.drain != DrainNeed::None => "draining",
            State::Discarded(_) => "failed",
            State::Destroying(_) => "destroying",
        }
    }
}

impl Fleet {
    pub fn summary(&self) -> Summary {
        let unhealthy = self.members.iter().find_map(|(name, member)| match &member.state {
            State::Unhealthy { why, .. } => Some(format!("{name} is unhealthy: {why}")),
            State::Stopped => Some(format!("{name} has been stopped by hand")),
            _ => None,
        });
        let failing =
            |cause| format!("new machines fail, and the next try is at {}: {cause}", self.backoff.until);
        let waiting =
            |name| format!("{name} has been replaced after a notice, and stays until AWS or you end it");
        let shortage = (self.spot.failures > 0).then(|| {
            format!(
                "some members are on demand for lack of spot instances, which are tried again at {}",
                self.spot.until
            )
        });
        let (status, reason) = match (&self.mode, &self.halted) {
            (Mode::Paused(why), _) => (Status::Paused, Some(why.clone())),
            (_, Some((why, _))) => (Status::Halted, Some(why.message.clone())),
            _ if self.is_steady() => {
                (Status::Steady, self.interrupted.keys().next().map(waiting).or(unhealthy).or(shortage))
            }
            _ => (
                Status::Converging,
                self.backoff
                    .cause
                    .as_ref()
                    .map(failing)
                    .or(self.stuck().map(|(_, why)| why.message))
                    .or(unhealthy),
            ),
        };
        let is_ready = |member: &Member| member.state == State::Healthy;
        Summary {
            name: self.name.clone(),
            profile: self.current.spec.profile.clone(),
            revision: self.current.number,
            count: self.count() as u32,
            ready: self.tally(is_ready) as u32,
            updated: self
                .tally(|member| is_ready(member) && !self.is_outdated(member) && member.update.is_none())
                as u32,
            spares: self.ready_spares().count() as u32,
            status,
            reason: reason.or_else(|| self.spares.backoff.cause.as_ref().map(|why| why.message.clone())),
        }
    }

    fn part_in_rollout(&self, member: &Member) -> &'static str {
        if member.is_being_updated() || !member.state.is_in_service() {
            "under way"
        } else if self.is_outdated(member) || member.update.is_some() {
            "waiting"
        } else {
            "done"
        }
    }

    pub fn view(&self) -> FleetView {
        let is_rolling_out = self.is_rolling_out();
        let member = |(name, member): (&MachineName, &Member)| MemberView {
            name: name.clone(),
            revision: member.template,
            health: member.health().into(),
            reason: if let State::Unhealthy { why, .. } = &member.state { Some(why.clone()) } else { None },
            rollout: is_rolling_out.then(|| self.part_in_rollout(member).into()),
        };
        let interrupted = self
            .interrupted
            .iter()
            .map(|(name, it)| MemberView { health: "interrupted".into(), ..member((name, &it.member)) });
        let spares = self.spares.machines.iter().map(|(name, spare)| {
            let health = match spare.stage {
                SpareStage::Ready => "spare",
                SpareStage::Ailing(_) => "unhealthy spare",
                SpareStage::Discarded | SpareStage::Destroying(_) => "destroying spare",
                _ => "creating spare",
            };
            MemberView {
                name: name.clone(),
                revision: spare.template,
                health: health.into(),
                reason: None,
                rollout: None,
            }
        });
        let mut members: Vec<_> = self.members.iter().map(member).chain(interrupted).chain(spares).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        FleetView { summary: self.summary(), names: self.current.spec.names.clone(), members }
    }
}
