//! A machine's address in Route 53.
//!
//! Each record is a multivalue answer whose identifier names the installation and the machine. So several machines can
//! share a name, and Natron can tell its own records from any other.

use std::{collections::BTreeSet, time::Duration};

use aws_sdk_route53::{
    Client,
    error::BuildError,
    types::{Change, ChangeAction, ChangeBatch, ChangeStatus, ResourceRecord, ResourceRecordSet, RrType},
};
use natron_schemas::{
    Code, Digest, Failure,
    internal::balancer::{DnsRecord, Target, TargetState},
};
use tokio::time::{Instant, sleep};

use super::{Changed, is_gone, unless_denied};
use crate::client::Ec2;

/// With more names than these, the whole zone is listed.
const FEW_NAMES: usize = 3;
const LONGEST_IDENTIFIER: usize = 128;
/// AWS says that a change usually takes under a minute.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(300);
const LOOK_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Zone {
    id: String,
    record: DnsRecord,
    installation: String,
}

impl Zone {
    pub async fn find(aws: &Ec2, record: &DnsRecord, installation: &str) -> Result<Self, Failure> {
        let zone = &record.zone;
        let mut ids = if zone.starts_with('Z') {
            match aws
                .call_service("route53:GetHostedZone", |api: Client| api.get_hosted_zone().id(zone).send())
                .await
            {
                Err(failure) if is_gone(&failure) => Vec::new(),
                reply => reply.map(|_| vec![zone.clone()])?,
            }
        } else {
            let ask = |api: Client| api.list_hosted_zones_by_name().dns_name(zone).send();
            let listed = aws.call_service("route53:ListHostedZonesByName", ask).await?.hosted_zones;
            let named = listed.into_iter().filter(|it| plain(&it.name) == *zone);
            named.map(|it| it.id.trim_start_matches("/hostedzone/").to_owned()).collect()
        };
        if ids.len() > 1 {
            let message = format!("several zones are named {zone}; give `zone` as one of {}", ids.join(", "));
            return Err(Failure::new(Code::BadConfig, message));
        }
        let missing = || {
            Failure::new(
                Code::NotFound,
                format!("Route 53 has no zone {zone} in account {}", aws.placement.account),
            )
        };
        Ok(Self {
            id: ids.pop().ok_or_else(missing)?,
            record: record.clone(),
            installation: installation.into(),
        })
    }

    fn identifier(&self, target: &Target) -> String {
        let identifier = format!("natron:{}:{}", self.installation, target.machine);
        if identifier.len() <= LONGEST_IDENTIFIER {
            identifier
        } else {
            format!("natron:{}", Digest::of(&identifier))
        }
    }

    /// The record that Natron has made for the machine's name, whatever address it has.
    fn own<'a>(&self, sets: &'a [ResourceRecordSet], target: &Target) -> Option<&'a ResourceRecordSet> {
        let (name, identifier) = (self.record.name_of(&target.machine), self.identifier(target));
        sets.iter().find(|set| set.set_identifier() == Some(&identifier) && has_name(set, &name))
    }

    pub async fn describe(&self, aws: &Ec2, targets: &[Target]) -> Result<Vec<TargetState>, Failure> {
        let sets = self.list(aws, targets).await?;
        let state = |target| match self.own(&sets, target) {
            Some(set) if has_address(set, target) => TargetState::Serving,
            Some(_) => TargetState::Absent,
            None => self
                .check_name_is_free(&sets, target)
                .map_or_else(TargetState::Taken, |()| TargetState::Absent),
        };
        Ok(targets.iter().map(state).collect())
    }

    pub async fn change(&self, aws: &Ec2, targets: &[Target], joins: bool) -> Result<Vec<Changed>, Failure> {
        let sets = self.list(aws, targets).await?;
        let decided = Vec::from_iter(targets.iter().map(|target| self.decide(&sets, target, joins)));
        let changes = Vec::from_iter(decided.iter().flatten().flatten().cloned());
        let id = match self.send(aws, changes).await {
            // Route 53 makes all of a batch or none, and one machine's trouble is not the others'.
            Err(failure) if failure.is_from_cloud("InvalidChangeBatch") && targets.len() > 1 => {
                let mut outcomes = Vec::new();
                for change in decided {
                    outcomes.push(match change {
                        Ok(change) => self.send(aws, Vec::from_iter(change)).await,
                        Err(failure) => Err(failure),
                    });
                }
                return Ok(outcomes);
            }
            outcome => outcome?,
        };
        Ok(decided.into_iter().map(|change| Ok(change?.and(id.clone()))).collect())
    }

    /// None if there is nothing to change.
    fn decide(
        &self,
        sets: &[ResourceRecordSet],
        target: &Target,
        joins: bool,
    ) -> Result<Option<Change>, Failure> {
        let own = self.own(sets, target);
        if !joins {
            // With another address, the record is its successor's by now.
            return own
                .filter(|set| has_address(set, target))
                .map(|set| change(ChangeAction::Delete, set.clone()))
                .transpose();
        }
        let name = self.record.name_of(&target.machine);
        let address = target.address.as_ref().ok_or_else(|| {
            Failure::new(
                Code::BadConfig,
                format!("the machine has no such address as `dns.address` asks for, to give {name}"),
            )
        })?;
        self.check_name_is_free(sets, target)?;
        if own.is_some_and(|set| has_address(set, target) && set.ttl() == Some(self.record.ttl.into())) {
            return Ok(None);
        }
        change(ChangeAction::Upsert, self.record_set(target, address)?).map(Some)
    }

    /// Only a name that is meant for several machines may have others' answers beside Natron's.
    fn check_name_is_free(&self, sets: &[ResourceRecordSet], target: &Target) -> Result<(), Failure> {
        let (name, identifier) = (self.record.name_of(&target.machine), self.identifier(target));
        let is_in_the_way = |set: &ResourceRecordSet| {
            let may_share = self.record.is_shared() && set.multi_value_answer() == Some(true);
            has_name(set, &name)
                && matches!(set.r#type, RrType::A | RrType::Cname)
                && set.set_identifier() != Some(&identifier)
                && !may_share
        };
        if sets.iter().any(is_in_the_way) {
            let message =
                format!("{name} has a record that Natron did not add; remove it, or choose another name");
            return Err(Failure::new(Code::OwnedByAnother, message));
        }
        Ok(())
    }

    fn record_set(&self, target: &Target, address: &str) -> Result<ResourceRecordSet, Failure> {
        let set = ResourceRecordSet::builder()
            .name(format!("{}.", self.record.name_of(&target.machine)))
            .r#type(RrType::A)
            .set_identifier(self.identifier(target))
            .multi_value_answer(true)
            .ttl(self.record.ttl.into());
        set.resource_records(ResourceRecord::builder().value(address).build().map_err(unbuildable)?)
            .build()
            .map_err(unbuildable)
    }

    async fn send(&self, aws: &Ec2, changes: Vec<Change>) -> Changed {
        if changes.is_empty() {
            return Ok(None);
        }
        let batch = ChangeBatch::builder().set_changes(Some(changes)).build().map_err(unbuildable)?;
        let ask = |api: Client| {
            api.change_resource_record_sets().hosted_zone_id(&self.id).change_batch(batch.clone()).send()
        };
        let info = aws.call_service("route53:ChangeResourceRecordSets", ask).await?.change_info;
        Ok(info.filter(|info| info.status != ChangeStatus::Insync).map(|info| info.id))
    }

    /// At least the records that have the targets' names.
    async fn list(&self, aws: &Ec2, targets: &[Target]) -> Result<Vec<ResourceRecordSet>, Failure> {
        let names = BTreeSet::from_iter(targets.iter().map(|target| self.record.name_of(&target.machine)));
        if names.len() > FEW_NAMES {
            return self.list_from(aws, None).await;
        }
        let mut sets = Vec::new();
        for name in &names {
            sets.extend(self.list_from(aws, Some(name)).await?.into_iter().filter(|set| has_name(set, name)));
        }
        Ok(sets)
    }

    /// Route 53 lists the records of one name together.
    async fn list_from(&self, aws: &Ec2, only: Option<&str>) -> Result<Vec<ResourceRecordSet>, Failure> {
        let mut sets = Vec::new();
        let mut next = (only.map(|name| format!("{name}.")), None, None);
        loop {
            let ask = |api: Client| {
                let (name, kind, identifier) = next.clone();
                let request =
                    api.list_resource_record_sets().hosted_zone_id(&self.id).set_start_record_name(name);
                request.set_start_record_type(kind).set_start_record_identifier(identifier).send()
            };
            let page = aws.call_service("route53:ListResourceRecordSets", ask).await?;
            sets.extend(page.resource_record_sets);
            let is_past = only
                .is_some_and(|name| page.next_record_name.as_deref().is_none_or(|next| plain(next) != name));
            if !page.is_truncated || is_past {
                return Ok(sets);
            }
            next = (page.next_record_name, page.next_record_type, page.next_record_identifier);
        }
    }

    pub async fn check(&self, aws: &Ec2) -> Result<(), Failure> {
        let nobody = Target { machine: "natron-doctor".into(), instance: String::new(), address: None };
        self.list(aws, std::slice::from_ref(&nobody)).await?;
        let absent = change(ChangeAction::Delete, self.record_set(&nobody, "192.0.2.1")?)?;
        unless_denied(self.send(aws, vec![absent]).await)
    }
}

pub async fn await_propagation(aws: &Ec2, id: &str) -> Result<(), Failure> {
    let deadline = Instant::now() + PROPAGATION_TIMEOUT;
    while Instant::now() < deadline {
        let reply =
            aws.call_service("route53:GetChange", |api: Client| api.get_change().id(id).send()).await?;
        if reply.change_info.is_some_and(|info| info.status == ChangeStatus::Insync) {
            return Ok(());
        }
        sleep(LOOK_EVERY).await;
    }
    Err(Failure::new(
        Code::Timeout,
        format!("Route 53 has not made the change {id} in {} s", PROPAGATION_TIMEOUT.as_secs()),
    ))
}

fn change(action: ChangeAction, set: ResourceRecordSet) -> Result<Change, Failure> {
    Change::builder().action(action).resource_record_set(set).build().map_err(unbuildable)
}

fn has_address(set: &ResourceRecordSet, target: &Target) -> bool {
    set.resource_records().iter().map(|record| record.value()).eq(target.address.as_deref())
}

fn has_name(set: &ResourceRecordSet, name: &str) -> bool {
    set.name.trim_end_matches('.').eq_ignore_ascii_case(name)
}

fn plain(name: &str) -> String {
    name.trim_end_matches('.').to_lowercase()
}

fn unbuildable(error: BuildError) -> Failure {
    Failure::new(Code::Internal, error.to_string())
}
