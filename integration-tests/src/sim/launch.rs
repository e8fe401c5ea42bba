//! RunInstances: ClientTokens, capacity, and making the instances. `blueprint` checks the request.

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;

use super::{
    Params,
    blueprint::{Blueprint, InterfacePlan},
    error::{AwsError, Reply},
    model::*,
    region::{Ec2, TokenUse, find, find_mut},
};

impl Ec2<'_> {
    pub fn run_instances(&mut self, params: &Params) -> Reply {
        let ids = self.launch(params)?;
        let instances: Vec<_> = ids.iter().filter_map(|id| self.here.instances.get(id)).collect();
        Ok(self.reservation_xml(&instances))
    }

    pub fn launch(&mut self, params: &Params) -> Reply<Vec<String>> {
        let token = self.token_scope(params)?;
        if let Some(earlier) = token.as_ref().and_then(|token| self.here.tokens.get(token)) {
            if *earlier.request != *params {
                let message = "Arguments on this idempotent request are inconsistent with arguments used in previous request(s).";
                return Err(AwsError::new("IdempotentParameterMismatch", message));
            }
            let is_gone = |id| self.here.instances.get(id).is_some_and(|it| it.state == State::Terminated);
            if earlier.instances.iter().any(is_gone) {
                let message =
                    "The client token that you have provided is associated with a terminated instance.";
                return Err(AwsError::new("IdempotentInstanceTerminated", message));
            }
            if !earlier.instances.is_empty() {
                return Ok(earlier.instances.clone());
            }
        }
        let blueprint = self.blueprint(params)?;
        let launched = self.room_for(&blueprint).and_then(|count| {
            let reservation = self.shared.new_id("r");
            (0..count)
                .map(|index| self.make_instance(&blueprint, &reservation, index))
                .collect::<Reply<Vec<_>>>()
        });
        if let Some(token) = token {
            let instances = launched.clone().unwrap_or_default();
            self.here.tokens.insert(token, TokenUse { request: Arc::new(params.clone()), instances });
        }
        launched
    }

    /// A token counts per region, or per zone if the request fixes one.
    fn token_scope(&self, params: &Params) -> Reply<Option<(String, Option<String>)>> {
        let Some(token) = params.text("ClientToken") else { return Ok(None) };
        if token.len() > 64 || !token.is_ascii() {
            return Err(AwsError::invalid("ClientToken must be at most 64 ASCII characters"));
        }
        let subnet = params
            .text("SubnetId")
            .or_else(|| params.structures("NetworkInterface").first()?.text("SubnetId"));
        let zone_of_subnet = || Some(self.here.subnets.get(&subnet?)?.zone.clone());
        Ok(Some((token, params.text("Placement.AvailabilityZone").or_else(zone_of_subnet))))
    }

    fn room_for(&self, blueprint: &Blueprint) -> Reply<usize> {
        let (size, zone) = (&blueprint.size, &blueprint.subnet.zone);
        let live = || self.here.instances.values().filter(|instance| instance.is_live());
        let quota = self.shared.quota.map_or(usize::MAX, |quota| quota.saturating_sub(live().count()));
        let families = self.shared.family_quotas.iter().filter(|(family, _)| size.starts_with(*family));
        let quota = families.fold(quota, |quota, (family, most)| {
            quota.min(most.saturating_sub(live().filter(|it| it.size.starts_with(family)).count()))
        });
        if quota < blueprint.min_count {
            let message = "You have requested more vCPU capacity than your current vCPU limit allows.";
            return Err(AwsError::new("VcpuLimitExceeded", message));
        }
        let mut room = quota.min(blueprint.max_count);
        for limit in &self.shared.capacity {
            let covers =
                |s: &str, z: &str| limit.size == s && limit.zone.as_ref().is_none_or(|zone| zone == z);
            if covers(size, zone) {
                room = room.min(
                    limit.instances.saturating_sub(live().filter(|it| covers(&it.size, &it.zone)).count()),
                );
            }
        }
        if room < blueprint.min_count || (blueprint.spot.is_some() && self.shared.behaviour.lacks_spot) {
            let message = format!(
                "We currently do not have sufficient {size} capacity in the Availability Zone you requested ({zone})."
            );
            return Err(AwsError::new("InsufficientInstanceCapacity", message));
        }
        Ok(room)
    }

    fn make_instance(
        &mut self,
        blueprint: &Blueprint,
        reservation: &str,
        launch_index: usize,
    ) -> Reply<String> {
        let id = self.shared.new_id("i");
        let interfaces =
            blueprint.interfaces.iter().map(|plan| self.plug_in(plan, &id)).collect::<Reply<Vec<_>>>()?;
        let volumes = blueprint.volumes.iter().map(|volume| self.add_mapped_volume(volume, &id)).collect();
        let first = find(&self.here.interfaces, &interfaces[0])?;
        let (private_ip, groups) = (first.private_ips[0], first.groups.clone());
        let automatic_ip = blueprint.public_ip.then(|| self.shared.loopback.issue()).transpose()?;
        let spot_request = blueprint.spot.clone().map(|spot| {
            let request = SpotRequest { id: self.shared.new_id("sir"), instance: id.clone(), ..spot };
            self.here.spot_requests.entry(request.id.clone()).or_insert(request).id.clone()
        });
        let instance = Instance {
            id: id.clone(),
            account: self.place.account.clone(),
            region: self.place.region.clone(),
            zone: blueprint.subnet.zone.clone(),
            state: State::Pending,
            state_reason: None,
            image: blueprint.image.id.clone(),
            size: blueprint.size.clone(),
            key_name: blueprint.request.text("KeyName"),
            public_ip: self.elastic_ip(&interfaces[0], private_ip).map(|address| address.ip).or(automatic_ip),
            private_ip,
            user_data: blueprint.user_data.clone(),
            tags: blueprint.tags.clone(),
            subnet: blueprint.subnet.id.clone(),
            vpc: blueprint.subnet.vpc.clone(),
            groups,
            iam_profile: blueprint.iam_profile.clone(),
            termination_protection: blueprint.request.flag("DisableApiTermination")?,
            monitoring: blueprint.request.flag("Monitoring.Enabled")?,
            spot_request,
            launch_index,
            launched: Timestamp::now(),
            console: format!("Booting {id}\r\nCloud-init v. 22.4.2 finished at boot\r\n"),
            request: blueprint.request.clone(),
            reservation: reservation.into(),
            root_device: blueprint.image.root_device.clone(),
            volumes,
            interfaces,
            visible_from: Instant::now() + self.shared.behaviour.consistency_lag,
            stale_tags: None,
            doom: self.shared.dooms.pop(),
        };
        self.here.instances.insert(id.clone(), instance);
        self.begin(&id, State::Pending, None);
        Ok(id)
    }

    fn plug_in(&mut self, plan: &InterfacePlan, instance: &str) -> Reply<String> {
        let id = match &plan.existing {
            Some(id) => id.clone(),
            None => self.add_interface(&plan.subnet, plan.groups.clone(), &plan.params, plan.tags.clone())?,
        };
        find_mut(&mut self.here.interfaces, &id)?.attachment = Some(InterfaceAttachment {
            instance: instance.into(),
            device_index: plan.device_index,
            delete_on_termination: plan
                .params
                .parsed("DeleteOnTermination")?
                .unwrap_or(plan.existing.is_none()),
        });
        Ok(id)
    }

    fn add_mapped_volume(&mut self, pattern: &Volume, instance: &str) -> String {
        let mut volume = Volume { id: self.shared.new_id("vol"), ..pattern.clone() };
        if let Some(attachment) = &mut volume.attachment {
            attachment.instance = instance.into();
        }
        self.here.volumes.entry(volume.id.clone()).or_insert(volume).id.clone()
    }

    /// A persistent request that was not cancelled launches again, and the new instance has no tags.
    pub fn replace_spot_instance(&mut self, spot_request: &str, request: &Params) {
        let Ok(blueprint) = self.blueprint(request) else { return };
        let reservation = self.shared.new_id("r");
        let blueprint = Blueprint { spot: None, tags: Tags::new(), ..blueprint };
        let Ok(id) = self.make_instance(&blueprint, &reservation, 0) else { return };
        if let Some(instance) = self.here.instances.get_mut(&id) {
            instance.spot_request = Some(spot_request.into());
        }
        if let Some(spot) = self.here.spot_requests.get_mut(spot_request) {
            spot.instance = id;
        }
    }
}
