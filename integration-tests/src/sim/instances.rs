//! Calls that change or inspect existing instances.

use base64::prelude::*;
use jiff::Timestamp;

use super::{
    Params,
    describe::state_xml,
    error::{AwsError, Reply},
    filter::{Resource, select},
    model::*,
    region::{Ec2, find_mut},
    xml::{Xml, done, tag_set, xml},
};

const BY_USER: Option<&str> = Some("Client.UserInitiatedShutdown");

impl Ec2<'_> {
    /// The instances that a request names. One bad id fails the whole call.
    fn named_instances(&mut self, params: &Params) -> Reply<Vec<Instance>> {
        match params.list("InstanceId") {
            ids if ids.is_empty() => Err(AwsError::missing("InstanceId")),
            ids if ids.len() > 1000 => Err(AwsError::invalid("At most 1000 instance ids may be given")),
            ids => ids.iter().map(|id| self.instance(id).cloned()).collect(),
        }
    }

    fn state_changes(&mut self, before: &[Instance]) -> Reply {
        let change = |old: &Instance| {
            let state = self.here.instances.get(&old.id).map_or(old.state, |now| now.state);
            xml! { "instanceId" => old.id, "currentState" => state_xml(state), "previousState" => state_xml(old.state) }
        };
        Ok(xml! { "instancesSet" => before.iter().map(change).collect::<Vec<_>>() })
    }

    /// A protected instance fails the call and spares its zone, while those in other zones do end.
    pub fn terminate_instances(&mut self, params: &Params) -> Reply {
        let instances = self.named_instances(params)?;
        let protected: Vec<_> =
            instances.iter().filter(|it| it.termination_protection && it.is_live()).collect();
        for instance in &instances {
            if instance.is_live() && protected.iter().all(|protected| protected.zone != instance.zone) {
                self.begin(&instance.id, State::ShuttingDown, BY_USER);
            }
        }
        if let Some(Instance { id, .. }) = protected.first() {
            let message = format!(
                "The instance '{id}' may not be terminated. Modify its 'disableApiTermination' instance attribute and try again."
            );
            return Err(AwsError::new("OperationNotPermitted", message));
        }
        self.state_changes(&instances)
    }

    pub fn start_instances(&mut self, params: &Params) -> Reply {
        let instances = self.named_instances(params)?;
        require_state(&instances, &[State::Stopped, State::Pending, State::Running])?;
        let is_sold_out = |size: &str| {
            self.shared.capacity.iter().any(|it| it.size == size && it.zone.is_none() && it.instances == 0)
        };
        if instances.iter().any(|it| it.state == State::Stopped && is_sold_out(&it.size)) {
            return Err(AwsError::new("InsufficientInstanceCapacity", "Insufficient capacity."));
        }
        for instance in instances.iter().filter(|it| it.state == State::Stopped) {
            self.begin(&instance.id, State::Pending, None);
        }
        self.state_changes(&instances)
    }

    pub fn stop_instances(&mut self, params: &Params) -> Reply {
        let instances = self.named_instances(params)?;
        require_state(&instances, &[State::Running, State::Stopping, State::Stopped])?;
        for instance in instances.iter().filter(|it| it.state == State::Running) {
            self.begin(&instance.id, State::Stopping, BY_USER);
        }
        self.state_changes(&instances)
    }

    pub fn reboot_instances(&mut self, params: &Params) -> Reply {
        let instances = self.named_instances(params)?;
        require_state(&instances, &[State::Running])?;
        self.shared
            .power_changes
            .extend(instances.iter().map(|instance| super::region::Power::On(instance.host())));
        Ok(done())
    }

    pub fn set_monitoring(&mut self, params: &Params, on: bool) -> Reply {
        let mut items = Vec::new();
        for Instance { id, .. } in self.named_instances(params)? {
            self.instance(&id)?.monitoring = on;
            let state = if on { "pending" } else { "disabling" };
            items.push(xml! { "instanceId" => id, "monitoring" => xml! { "state" => state } });
        }
        Ok(xml! { "instancesSet" => items })
    }

    pub fn describe_instance_attribute(&mut self, params: &Params) -> Reply {
        let instance = self.instance(params.required("InstanceId")?)?.clone();
        let attribute = params.required("Attribute")?;
        let value = match attribute {
            "disableApiTermination" => xml! { "value" => instance.termination_protection },
            "disableApiStop" => xml! { "value" => false },
            "instanceInitiatedShutdownBehavior" => xml! { "value" => "stop" },
            "instanceType" => xml! { "value" => instance.size },
            "userData" if instance.user_data.is_empty() => Xml::default(),
            "userData" => xml! { "value" => BASE64_STANDARD.encode(&instance.user_data) },
            _ => {
                return Err(AwsError::invalid(format!(
                    "Value ({attribute}) for parameter attribute is invalid."
                )));
            }
        };
        Ok(xml! { "instanceId" => instance.id, attribute => value })
    }

    pub fn modify_instance_attribute(&mut self, params: &Params) -> Reply {
        let instance = self.instance(params.required("InstanceId")?)?;
        require_state(
            std::slice::from_ref(instance),
            &[State::Pending, State::Running, State::Stopping, State::Stopped],
        )?;
        if let Some(protected) = params.parsed("DisableApiTermination.Value")? {
            instance.termination_protection = protected;
        }
        if let Some(size) = params.text("InstanceType.Value") {
            require_state(std::slice::from_ref(instance), &[State::Stopped])?;
            instance.size = size;
        }
        if let groups @ [_, ..] = &params.list("GroupId")[..] {
            instance.groups = groups.to_vec();
        }
        let Instance { id, interfaces, .. } = instance.clone();
        if let Some(check) = params.parsed("SourceDestCheck.Value")? {
            find_mut(&mut self.here.interfaces, &interfaces[0])?.source_dest_check = check;
        }
        for mapping in params.structures("BlockDeviceMapping") {
            let device = mapping.required("DeviceName")?;
            let mut attachments =
                self.here.volumes.values_mut().filter_map(|volume| volume.attachment.as_mut());
            let Some(attachment) = attachments.find(|it| it.instance == id && it.device == device) else {
                return Err(AwsError::new(
                    "InvalidInstanceAttributeValue",
                    format!("No device is currently mapped at {device}"),
                ));
            };
            attachment.delete_on_termination = mapping.flag("Ebs.DeleteOnTermination")?;
        }
        Ok(done())
    }

    pub fn describe_instance_credit_specifications(&mut self, params: &Params) -> Reply {
        let standard = |it: &Instance| xml! { "instanceId" => it.id, "cpuCredits" => "standard" };
        let items: Vec<_> = self.named_instances(params)?.iter().map(standard).collect();
        Ok(xml! { "instanceCreditSpecificationSet" => items })
    }

    pub fn get_console_output(&mut self, params: &Params) -> Reply {
        let instance = self.instance(params.required("InstanceId")?)?;
        let output = (instance.state != State::Pending).then(|| BASE64_STANDARD.encode(&instance.console));
        Ok(xml! { "instanceId" => instance.id, "timestamp" => Timestamp::now(), "output" => output })
    }

    pub fn get_password_data(&mut self, params: &Params) -> Reply {
        let instance = self.instance(params.required("InstanceId")?)?.clone();
        let key = instance.key_name.filter(|_| instance.state == State::Running);
        let data = key.and_then(|name| self.key_pair(&name).ok()?.encrypted_password()).unwrap_or_default();
        Ok(xml! { "instanceId" => instance.id, "timestamp" => Timestamp::now(), "passwordData" => data })
    }

    pub fn describe_spot_instance_requests(&mut self, params: &Params) -> Reply {
        select(self.here.spot_requests.values(), params, usize::MAX)?.render(
            "spotInstanceRequestSet",
            |spot| {
                xml! {
                    "spotInstanceRequestId" => spot.id,
                    "spotPrice" => spot.max_price,
                    "type" => if spot.persistent { "persistent" } else { "one-time" },
                    "state" => spot.state,
                    "status" => xml! { "code" => spot.status(), "updateTime" => spot.marked },
                    "instanceId" => spot.instance,
                    "tagSet" => tag_set(&spot.tags),
                }
            },
        )
    }

    pub fn cancel_spot_instance_requests(&mut self, params: &Params) -> Reply {
        let mut items = Vec::new();
        for id in params.list("SpotInstanceRequestId") {
            find_mut(&mut self.here.spot_requests, &id)?.state = "cancelled";
            items.push(xml! { "spotInstanceRequestId" => id, "state" => "cancelled" });
        }
        Ok(xml! { "spotInstanceRequestSet" => items })
    }
}

pub(super) fn require_state(instances: &[Instance], allowed: &[State]) -> Reply<()> {
    match instances.iter().find(|instance| !allowed.contains(&instance.state)) {
        None => Ok(()),
        Some(Instance { id, state, .. }) => Err(AwsError::new(
            "IncorrectInstanceState",
            format!("The instance '{id}' is {}, which does not allow this operation.", state.name()),
        )),
    }
}

impl Resource for SpotRequest {
    const ID_PARAMETER: &str = "SpotInstanceRequestId";
    const FILTERS: &[&str] = &["spot-instance-request-id", "instance-id", "state", "status-code"];

    fn id(&self) -> &str {
        &self.id
    }

    fn field(&self, filter: &str) -> Option<String> {
        Some(match filter {
            "instance-id" => self.instance.clone(),
            "state" => self.state.into(),
            "status-code" => self.status().into(),
            _ => self.id.clone(),
        })
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }
}
