//! Target groups, with the delays that AWS documents: a new target is `initial`, and a removed one `draining`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::{
    ACCOUNT, AwsError, Params, Sim, State,
    cloud::Cloud,
    error::Reply,
    xml::{Xml, xml},
};

/// AWS's default quota.
const MOST_TARGETS: usize = 1000;

#[derive(Default)]
pub struct TargetGroup {
    /// Until a new target's first check.
    pub check_delay: Duration,
    pub deregistration_delay: Duration,
    /// The instances that fail its checks.
    pub failing: BTreeSet<String>,
    /// Those of this image fail them too.
    pub failing_image: Option<String>,
    targets: BTreeMap<String, Target>,
}

struct Target {
    since: Instant,
    is_draining: bool,
}

fn arn_of(name: &str) -> String {
    format!("arn:aws:elasticloadbalancing:us-east-1:{ACCOUNT}:targetgroup/{name}/73e2d6bc24d8a067")
}

impl TargetGroup {
    pub fn register(&mut self, id: &str) {
        if self.targets.get(id).is_none_or(|target| target.is_draining) {
            self.targets.insert(id.into(), Target { since: Instant::now(), is_draining: false });
        }
    }

    pub fn deregister(&mut self, id: &str) {
        if let Some(target) = self.targets.get_mut(id).filter(|target| !target.is_draining) {
            *target = Target { since: Instant::now(), is_draining: true };
        }
    }

    fn advance(&mut self) {
        let delay = self.deregistration_delay;
        self.targets.retain(|_, target| !target.is_draining || target.since.elapsed() < delay);
    }
}

impl Sim {
    /// Makes the group if there is none. Its load balancer is taken for granted.
    pub fn target_group(&self, name: &str, change: impl FnOnce(&mut TargetGroup)) {
        self.core.with(|cloud| change(cloud.target_groups.entry(name.into()).or_default()));
    }

    /// Each target's id, with its state.
    pub fn targets(&self, group: &str) -> BTreeMap<String, &'static str> {
        self.core.with(|cloud| cloud.target_states(group))
    }

    /// The instances that were stopped, rebooted or terminated by a call while a group still had them.
    pub fn cut_off(&self) -> Vec<String> {
        self.core.with(|cloud| cloud.cut_off.clone())
    }
}

impl Cloud {
    fn target_states(&mut self, name: &str) -> BTreeMap<String, &'static str> {
        let Some(group) = self.target_groups.get_mut(name) else { return BTreeMap::new() };
        group.advance();
        let state_of = |(id, target): (&String, &Target)| {
            let instance = self
                .regions
                .values()
                .find_map(|region| region.instances.get(id))
                .filter(|it| it.is_live())?;
            let state = match () {
                () if target.is_draining => "draining",
                () if instance.state != State::Running => "unused",
                () if target.since.elapsed() < group.check_delay => "initial",
                () if group.failing.contains(id) || group.failing_image.as_ref() == Some(&instance.image) => {
                    "unhealthy"
                }
                () => "healthy",
            };
            Some((id.clone(), state))
        };
        group.targets.iter().filter_map(state_of).collect()
    }

    pub(super) fn note_cut_off(&mut self, action: &str, params: &Params) {
        if !["StopInstances", "RebootInstances", "TerminateInstances"].contains(&action) {
            return;
        }
        for name in Vec::from_iter(self.target_groups.keys().cloned()) {
            let states = self.target_states(&name);
            let has_clients = |id: &String| matches!(states.get(id), Some(&("healthy" | "draining")));
            self.cut_off.extend(params.list("InstanceId").into_iter().filter(has_clients));
        }
    }

    pub(super) fn perform_balancing(&mut self, action: &str, params: &Params) -> Reply {
        let asked = [
            params.list("Names.member"),
            params.list("TargetGroupArns.member"),
            params.list("TargetGroupArn"),
        ]
        .concat();
        let name = self
            .target_groups
            .keys()
            .find(|name| asked.contains(name) || asked.contains(&arn_of(name)))
            .cloned();
        let name =
            name.ok_or_else(|| AwsError::new("TargetGroupNotFound", "One or more target groups not found"))?;
        let ids =
            Vec::from_iter(params.structures("Targets.member").iter().filter_map(|target| target.text("Id")));
        match action {
            "DescribeTargetGroups" => {
                let group = xml! {
                    "TargetGroupArn" => arn_of(&name), "TargetGroupName" => name, "Port" => 80, "TargetType" => "instance",
                    "LoadBalancerArns" => xml! { "member" => "arn:aws:elasticloadbalancing:::loadbalancer/app/front/1" },
                };
                Ok(xml! { "TargetGroups" => xml! { "member" => group } })
            }
            "DescribeTargetHealth" => {
                let describe = |all: Xml, (id, state): (String, &str)| {
                    let target = xml! { "Id" => id, "Port" => 80 };
                    all.with(
                        "member",
                        &xml! { "Target" => target, "TargetHealth" => xml! { "State" => state } },
                    )
                };
                Ok(
                    xml! { "TargetHealthDescriptions" => self.target_states(&name).into_iter().fold(Xml::default(), describe) },
                )
            }
            "RegisterTargets" | "DeregisterTargets" => {
                self.change_targets(&name, &ids, action == "RegisterTargets")
            }
            _ => Err(AwsError::new("InvalidAction", action)),
        }
    }

    fn change_targets(&mut self, name: &str, ids: &[String], registers: bool) -> Reply {
        for id in ids {
            if !self
                .instance_mut(id)
                .is_some_and(|it| it.state == State::Running || (it.is_live() && !registers))
            {
                return Err(AwsError::new(
                    "InvalidTarget",
                    format!("The following targets are not valid instances: '{id}'"),
                ));
            }
        }
        let present = self.target_states(name);
        if registers
            && present.len() + ids.iter().filter(|id| !present.contains_key(*id)).count() > MOST_TARGETS
        {
            return Err(AwsError::new("TooManyTargets", "You've reached the limit on the number of targets"));
        }
        let group = self.target_groups.entry(name.into()).or_default();
        ids.iter().for_each(|id| if registers { group.register(id) } else { group.deregister(id) });
        Ok(Xml::default())
    }
}
