//! The targets of a load balancer's target group.

use std::collections::HashMap;

use aws_sdk_elasticloadbalancingv2::{
    Client,
    types::{TargetDescription, TargetHealth, TargetHealthReasonEnum, TargetHealthStateEnum, TargetTypeEnum},
};
use natron_schemas::{
    Code, Failure,
    internal::balancer::{Target, TargetGroup, TargetState},
};

use super::{Changed, is_gone, unless_denied};
use crate::client::Ec2;

#[derive(Clone)]
pub struct Group {
    arn: String,
    port: Option<i32>,
    takes_addresses: bool,
    /// Without a load balancer, it checks no target.
    is_in_use: bool,
}

impl Group {
    pub async fn find(aws: &Ec2, TargetGroup { name, port, .. }: &TargetGroup) -> Result<Self, Failure> {
        let ask = |api: Client| {
            let request = api.describe_target_groups();
            if name.starts_with("arn:") { request.target_group_arns(name) } else { request.names(name) }
                .send()
        };
        let found = match aws.call_service("elasticloadbalancing:DescribeTargetGroups", ask).await {
            Err(failure) if is_gone(&failure) => None,
            reply => reply?.target_groups.unwrap_or_default().pop(),
        };
        let missing =
            || Failure::new(Code::NotFound, format!("there is no target group {name} in {}", aws.placement));
        let group = found.ok_or_else(missing)?;
        let takes_addresses = match group.target_type() {
            None | Some(TargetTypeEnum::Instance) => false,
            Some(TargetTypeEnum::Ip) => true,
            Some(other) => {
                return Err(Failure::new(
                    Code::BadConfig,
                    format!("the target group {name} takes targets of the type {other}"),
                ));
            }
        };
        Ok(Self {
            is_in_use: !group.load_balancer_arns().is_empty(),
            port: port.map(i32::from).or(group.port),
            takes_addresses,
            arn: group.target_group_arn.ok_or_else(missing)?,
        })
    }

    fn id_of<'a>(&self, target: &'a Target) -> &'a str {
        target.address.as_deref().filter(|_| self.takes_addresses).unwrap_or(&target.instance)
    }

    pub async fn change(&self, aws: &Ec2, targets: &[Target], joins: bool) -> Result<Vec<Changed>, Failure> {
        let ids = Vec::from_iter(targets.iter().map(|target| self.id_of(target)));
        let is_invalid = |failure: &Failure| failure.is_from_cloud("InvalidTarget");
        match self.send(aws, &ids, joins).await {
            Err(failure) if is_invalid(&failure) => {}
            outcome => return outcome.map(|()| vec![Ok(None); ids.len()]),
        }
        // One instance that has ended fails the whole call.
        let mut outcomes = Vec::new();
        for id in ids {
            outcomes.push(match self.send(aws, &[id], joins).await {
                Err(failure) if is_invalid(&failure) && !joins => Ok(None),
                outcome => outcome.map(|()| None),
            });
        }
        Ok(outcomes)
    }

    async fn send(&self, aws: &Ec2, ids: &[&str], joins: bool) -> Result<(), Failure> {
        let describe = |id: &&str| TargetDescription::builder().id(*id).set_port(self.port).build();
        let targets = || Some(ids.iter().map(describe).collect());
        if joins {
            let ask = |api: Client| {
                api.register_targets().target_group_arn(&self.arn).set_targets(targets()).send()
            };
            aws.call_service("elasticloadbalancing:RegisterTargets", ask).await.map(drop)
        } else {
            let ask = |api: Client| {
                api.deregister_targets().target_group_arn(&self.arn).set_targets(targets()).send()
            };
            aws.call_service("elasticloadbalancing:DeregisterTargets", ask).await.map(drop)
        }
    }

    /// One call lists every target, however many there are.
    pub async fn describe(&self, aws: &Ec2, targets: &[Target]) -> Result<Vec<TargetState>, Failure> {
        let ask = |api: Client| api.describe_target_health().target_group_arn(&self.arn).send();
        let reply = aws.call_service("elasticloadbalancing:DescribeTargetHealth", ask).await?;
        let mut listed = HashMap::new();
        for entry in reply.target_health_descriptions() {
            let own =
                entry.target().filter(|target| target.port().is_none_or(|port| Some(port) == self.port));
            listed.extend(own.and_then(TargetDescription::id).zip(entry.target_health()));
        }
        let state = |target| {
            listed.get(self.id_of(target)).map_or(TargetState::Absent, |health| self.state_of(health))
        };
        Ok(targets.iter().map(state).collect())
    }

    fn state_of(&self, health: &TargetHealth) -> TargetState {
        use TargetHealthReasonEnum as Reason;
        use TargetHealthStateEnum as State;
        match (health.state(), health.reason()) {
            (Some(State::Healthy), _) | (_, Some(Reason::HealthCheckDisabled)) => TargetState::Serving,
            (_, Some(Reason::NotInUse)) if !self.is_in_use => TargetState::Serving,
            (Some(State::Draining | State::UnhealthyDraining), _) => TargetState::Draining,
            (_, Some(Reason::NotRegistered)) => TargetState::Absent,
            (state, _) => {
                let state = state.map_or("unknown", State::as_str);
                TargetState::Idle(health.description().map_or(state.into(), |why| format!("{state} ({why})")))
            }
        }
    }

    pub async fn check(&self, aws: &Ec2) -> Result<(), Failure> {
        self.describe(aws, &[]).await?;
        // Of the type that the group refuses, so that nothing can be added.
        let invalid = [if self.takes_addresses { "i-00000000000000000" } else { "192.0.2.1" }];
        unless_denied(self.send(aws, &invalid, true).await)?;
        unless_denied(self.send(aws, &invalid, false).await)
    }
}
