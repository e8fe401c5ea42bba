//! Network interfaces and elastic addresses.

use std::net::Ipv4Addr;

use super::Params;
use super::error::{AwsError, Reply};
use super::filter::{Resource, select};
use super::instances::require_state;
use super::model::*;
use super::region::{Ec2, Power, find, find_mut};
use super::xml::{Xml, done, tag_set, xml};

impl Ec2<'_> {
    pub fn add_interface(
        &mut self,
        subnet: &str,
        groups: Vec<String>,
        params: &Params,
        tags: Tags,
    ) -> Reply<String> {
        let (mut primary, mut private_ips) = (params.parsed("PrivateIpAddress")?, Vec::new());
        for entry in params.structures("PrivateIpAddresses") {
            match entry.parsed("PrivateIpAddress")? {
                address if entry.flag("Primary")? => primary = address,
                address => private_ips.extend(address),
            }
        }
        let is_taken =
            |ip: &&Ipv4Addr| self.here.interfaces.values().any(|other| other.private_ips.contains(ip));
        if let Some(taken) = primary.iter().chain(&private_ips).find(is_taken) {
            return Err(AwsError::new("InvalidIPAddress.InUse", format!("Address {taken} is in use.")));
        }
        private_ips.insert(0, primary.map_or_else(|| self.shared.loopback.issue(), Ok)?);
        for _ in 0..params.parsed::<u8>("SecondaryPrivateIpAddressCount")?.unwrap_or(0) {
            private_ips.push(self.shared.loopback.issue()?);
        }
        let id = self.shared.new_id("eni");
        let interface = Interface {
            id: id.clone(),
            subnet: subnet.into(),
            description: params.text("Description").unwrap_or_default(),
            groups,
            private_ips,
            source_dest_check: true,
            attachment: None,
            tags,
        };
        self.here.interfaces.insert(id.clone(), interface);
        Ok(id)
    }

    /// Its elastic addresses stay allocated, and go on costing money.
    pub fn remove_interface(&mut self, id: &str) {
        self.here.interfaces.remove(id);
        for address in self.here.addresses.values_mut() {
            address.association.take_if(|association| association.interface == id);
        }
    }

    pub fn elastic_ip(&self, interface: &str, private_ip: Ipv4Addr) -> Option<&Address> {
        let is_here = |at: &Association| at.interface == interface && at.private_ip == private_ip;
        self.here.addresses.values().find(|address| address.association.as_ref().is_some_and(is_here))
    }

    pub fn interface_xml(&self, interface: &Interface) -> Xml {
        let association = |ip: Ipv4Addr| {
            let address = self.elastic_ip(&interface.id, ip)?;
            Some(xml! { "publicIp" => address.ip, "ipOwnerId" => self.place.account })
        };
        let address = |(index, ip): (usize, &Ipv4Addr)| {
            xml! { "privateIpAddress" => ip, "primary" => index == 0, "association" => association(*ip) }
        };
        xml! {
            "networkInterfaceId" => interface.id,
            "subnetId" => interface.subnet,
            "vpcId" => self.here.subnets.get(&interface.subnet).map(|subnet| &subnet.vpc),
            "description" => interface.description,
            "ownerId" => self.place.account,
            "status" => interface.field("status"),
            "privateIpAddress" => interface.private_ips[0],
            "sourceDestCheck" => interface.source_dest_check,
            "groupSet" => self.group_set(&interface.groups),
            "attachment" => interface.attachment.as_ref().map(|attachment| xml! {
                "attachmentId" => interface.id.replace("eni-", "eni-attach-"),
                "deviceIndex" => attachment.device_index,
                "status" => "attached",
                "deleteOnTermination" => attachment.delete_on_termination,
                "networkCardIndex" => 0,
            }),
            "association" => association(interface.private_ips[0]),
            "privateIpAddressesSet" => interface.private_ips.iter().enumerate().map(address).collect::<Vec<_>>(),
            "ipv6AddressesSet" => "",
            "interfaceType" => "interface",
        }
    }

    pub fn describe_network_interfaces(&mut self, params: &Params) -> Reply {
        select(self.here.interfaces.values(), params, self.shared.behaviour.page_size)?.render(
            "networkInterfaceSet",
            |it| {
                let zone = self.here.subnets.get(&it.subnet).map(|subnet| &subnet.zone);
                self.interface_xml(it)
                    .then(xml! { "availabilityZone" => zone, "tagSet" => tag_set(&it.tags) })
            },
        )
    }

    pub fn modify_network_interface_attribute(&mut self, params: &Params) -> Reply {
        let interface = find_mut(&mut self.here.interfaces, params.required("NetworkInterfaceId")?)?;
        let changes =
            (params.parsed("SourceDestCheck.Value")?, params.parsed("Attachment.DeleteOnTermination")?);
        match (changes, &mut interface.attachment) {
            ((Some(check), None), _) => interface.source_dest_check = check,
            ((None, Some(delete)), Some(attachment)) => attachment.delete_on_termination = delete,
            _ => return Err(AwsError::combination("Exactly one attribute must be modified")),
        }
        Ok(done())
    }

    pub fn add_address(&mut self, tags: Tags) -> Reply<&Address> {
        let (id, ip) = (self.shared.new_id("eipalloc"), self.shared.loopback.issue()?);
        Ok(self.here.addresses.entry(id.clone()).or_insert(Address { id, ip, association: None, tags }))
    }

    pub fn allocate_address(&mut self, params: &Params) -> Reply {
        let address = self.add_address(params.tags_for("elastic-ip")?)?;
        Ok(xml! { "publicIp" => address.ip, "domain" => "vpc", "allocationId" => address.id })
    }

    /// Like EC2, it takes the address from its holder unless `AllowReassociation` is false.
    pub fn associate_address(&mut self, params: &Params) -> Reply {
        let interface = find(&self.here.interfaces, params.required("NetworkInterfaceId")?)?.clone();
        let private_ip = params.parsed("PrivateIpAddress")?.unwrap_or(interface.private_ips[0]);
        let address = find(&self.here.addresses, params.required("AllocationId")?)?.clone();
        if let Some(attachment) = &interface.attachment {
            let instance = find(&self.here.instances, &attachment.instance)?;
            require_state(std::slice::from_ref(instance), &[State::Running, State::Stopped])?;
        }
        let occupant = self.elastic_ip(&interface.id, private_ip).map(|occupant| occupant.id.clone());
        if params.parsed("AllowReassociation")? == Some(false) && address.association.is_some() {
            let message = format!("resource {} is already associated", address.id);
            return Err(AwsError::new("Resource.AlreadyAssociated", message));
        }
        if let Some(occupant) = occupant {
            find_mut(&mut self.here.addresses, &occupant)?.association = None;
        }
        let id = self.shared.new_id("eipassoc");
        let association = Association { id: id.clone(), interface: interface.id, private_ip };
        find_mut(&mut self.here.addresses, &address.id)?.association = Some(association);
        let holder =
            interface.attachment.and_then(|attachment| self.here.instances.get_mut(&attachment.instance));
        if let Some(instance) = holder.filter(|instance| instance.private_ip == private_ip) {
            // A guest listens on its addresses, so it moves by being booted again.
            let before = instance.clone();
            instance.public_ip = Some(address.ip);
            if instance.state == State::Running {
                self.shared.power_changes.extend([Power::Off(before.host()), Power::On(instance.host())]);
            }
        }
        Ok(done().then(xml! { "associationId" => id }))
    }

    pub fn disassociate_address(&mut self, params: &Params) -> Reply {
        let id = params.required("AssociationId")?;
        let mut addresses = self.here.addresses.values_mut();
        addresses
            .find_map(|address| address.association.take_if(|it| it.id == id))
            .ok_or_else(|| AwsError::not_found(id))?;
        Ok(done())
    }

    pub fn release_address(&mut self, params: &Params) -> Reply {
        let id = params.required("AllocationId")?;
        if self.shared.omitted.covers(id) {
            return Err(AwsError::not_found(id));
        }
        if find(&self.here.addresses, id)?.association.is_some() {
            return Err(AwsError::new("InvalidIPAddress.InUse", format!("Address {id} is in use.")));
        }
        self.here.addresses.remove(id);
        Ok(done())
    }

    pub fn describe_addresses(&mut self, params: &Params) -> Reply {
        let shown = self.here.addresses.values().filter(|address| !self.shared.omitted.covers(&address.id));
        select(shown, params, usize::MAX)?.render("addressesSet", |address| {
            let at = address.association.as_ref();
            let attachment = at.and_then(|at| self.here.interfaces.get(&at.interface)?.attachment.as_ref());
            xml! {
                "publicIp" => address.ip,
                "allocationId" => address.id,
                "domain" => "vpc",
                "instanceId" => attachment.map(|attachment| &attachment.instance),
                "associationId" => at.map(|at| &at.id),
                "networkInterfaceId" => at.map(|at| &at.interface),
                "privateIpAddress" => at.map(|at| at.private_ip),
                "tagSet" => tag_set(&address.tags),
            }
        })
    }
}

impl Resource for Interface {
    const ID_PARAMETER: &str = "NetworkInterfaceId";
    const FILTERS: &[&str] = &["network-interface-id", "attachment.instance-id", "status"];

    fn id(&self) -> &str {
        &self.id
    }

    fn field(&self, filter: &str) -> Option<String> {
        Some(match filter {
            "attachment.instance-id" => self.attachment.as_ref()?.instance.clone(),
            "status" => if self.attachment.is_some() { "in-use" } else { "available" }.into(),
            _ => self.id.clone(),
        })
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }
}

impl Resource for Address {
    const ID_PARAMETER: &str = "AllocationId";
    const FILTERS: &[&str] = &["allocation-id", "public-ip", "network-interface-id"];

    fn id(&self) -> &str {
        &self.id
    }

    fn field(&self, filter: &str) -> Option<String> {
        Some(match filter {
            "public-ip" => self.ip.to_string(),
            "network-interface-id" => self.association.as_ref()?.interface.clone(),
            _ => self.id.clone(),
        })
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }
}
