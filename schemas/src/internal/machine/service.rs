//! Whether a machine is in service: the balancers that it should be in, and those that it may be in.

use super::{Machine, MachineRecord, Status};
use crate::{
    internal::balancer::{Balancer, Membership},
    prelude::*,
};

/// It belongs to the name, since a place in a balancer can outlast the instance that had it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub memberships: Vec<Membership>,
    /// Why the last change of them has failed.
    pub failure: Option<Failure>,
}

impl Service {
    /// Whether it has just these, and each is confirmed.
    pub fn is_in(&self, wanted: &[Membership]) -> bool {
        let is_wanted = |own: &Membership| own.is_confirmed && wanted.iter().any(|it| it.is_same(own));
        self.memberships.len() == wanted.len() && self.memberships.iter().all(is_wanted)
    }

    fn has_joined(&self, wanted: &Membership) -> bool {
        self.memberships.iter().any(|own| own.is_confirmed && own.is_same(wanted))
    }

    /// Notes those that are about to be added or removed.
    pub fn aim_at(&mut self, wanted: &[Membership]) {
        let is_wanted = |own: &Membership| wanted.iter().any(|it| it.is_same(own));
        for own in &mut self.memberships {
            own.is_confirmed &= is_wanted(own);
        }
        for one in wanted {
            if self.memberships.iter().any(|own| own.is_same(one)) {
                continue;
            }
            match self.memberships.iter_mut().find(|own| !is_wanted(own) && own.is_same_place(one)) {
                Some(edited) => edited.balancer = one.balancer.clone(),
                None => self.memberships.push(one.clone()),
            }
        }
        self.failure = None;
    }
}

impl Machine {
    /// The places in balancers that it should have at this point of its life.
    pub fn wanted_memberships(&self) -> Vec<Membership> {
        let may_serve = match &self.status {
            Status::Joining { .. } => true,
            Status::Ready(_) => self.is_to_serve(),
            Status::Updating { failure: None, work, .. } => {
                !matches!(work, super::Work::Leave(_)) && self.is_to_serve()
            }
            _ => false,
        };
        let Some(instance) = self.status.instance().filter(|_| may_serve && !self.spec.is_spare) else {
            return Vec::new();
        };
        self.spec.balancers.iter().map(|it| Membership::new(it, &self.spec.placement, instance)).collect()
    }

    fn is_to_serve(&self) -> bool {
        let is_running = self.status.instance().is_some_and(|it| it.state == InstanceState::Running);
        is_running && !self.spec.is_off && self.spec.withdrawal.is_none()
    }
}

impl MachineRecord {
    /// Whether its balancers are as they should be, as far as the record knows.
    pub fn is_balanced(&self) -> bool {
        self.service.is_in(&self.machine.as_ref().map(Machine::wanted_memberships).unwrap_or_default())
    }

    /// The balancers of its spec, but for those that it should be in and is not.
    pub fn balancers_in_effect(&self) -> Vec<Balancer> {
        let Some(machine) = &self.machine else { return Vec::new() };
        let mut lacking = machine.wanted_memberships();
        lacking.retain(|wanted| !self.service.has_joined(wanted));
        let is_in_effect = |balancer: &&Balancer| lacking.iter().all(|it| it.balancer != **balancer);
        machine.spec.balancers.iter().filter(is_in_effect).cloned().collect()
    }

    /// Why a machine that runs gets no clients.
    pub fn out_of_service(&self) -> Option<String> {
        let machine = self.machine.as_ref()?;
        if machine.spec.is_spare {
            return Some("it is a spare".into());
        }
        if let Some(withdrawal) = &machine.spec.withdrawal {
            return Some(withdrawal.why.clone());
        }
        let lacking =
            machine.wanted_memberships().into_iter().find(|wanted| !self.service.has_joined(wanted))?;
        Some(match &self.service.failure {
            Some(failure) => failure.message.clone(),
            None => format!("it is not in {}", lacking.balancer),
        })
    }
}
