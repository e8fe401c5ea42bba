//! All simulated state, and the table of actions.

use std::collections::BTreeMap;

use super::{
    Instance, Params, Place,
    addresses::Loopback,
    digitalocean::Team,
    error::{AwsError, Reply},
    faults::{Call, Calls, Fault},
    identity::Identities,
    modify::associated_instance,
    openstack::OpenStack,
    region::{Ec2, Region, Shared, find},
    xml::xml,
};

pub(super) struct Cloud {
    pub regions: BTreeMap<Place, Region>,
    pub team: Team,
    pub openstack: OpenStack,
    pub target_groups: BTreeMap<String, super::TargetGroup>,
    pub cut_off: Vec<String>,
    pub route53: super::route53::Route53,
    pub shared: Shared,
    pub identities: Identities,
    pub faults: Vec<(Calls, Fault)>,
    pub calls: Vec<Call>,
}

impl Cloud {
    pub fn new(loopback: Loopback) -> Self {
        Self {
            regions: BTreeMap::new(),
            team: Team::default(),
            openstack: OpenStack::default(),
            target_groups: BTreeMap::new(),
            cut_off: Vec::new(),
            route53: Default::default(),
            shared: Shared::new(loopback),
            identities: Identities::default(),
            faults: Vec::new(),
            calls: Vec::new(),
        }
    }

    /// A region comes into being, with its default VPC, when it is first used.
    pub fn at(&mut self, place: Place) -> Ec2<'_> {
        let here = self.regions.entry(place.clone()).or_default();
        let mut ec2 = Ec2 { place, here, shared: &mut self.shared };
        ec2.vpc(None);
        ec2
    }

    pub fn advance(&mut self) {
        self.team.advance(&mut self.shared);
        for (place, here) in self.regions.iter_mut() {
            Ec2 { place: place.clone(), here, shared: &mut self.shared }.advance();
        }
    }

    pub fn instance_mut(&mut self, id: &str) -> Option<&mut Instance> {
        self.regions.values_mut().find_map(|region| region.instances.get_mut(id))
    }

    pub fn set_console(&mut self, id: &str, output: &str) {
        self.instance_mut(id).into_iter().for_each(|instance| instance.console = output.into());
    }

    pub fn faults_for(&mut self, call: &Call) -> Vec<Fault> {
        self.faults.retain(
            |(_, it)| !matches!(it, Fault::HoldBefore(gate) | Fault::HoldAfter(gate) if gate.is_spent()),
        );
        self.faults
            .iter_mut()
            .filter_map(|(calls, fault)| calls.catches(call).then(|| fault.clone()))
            .collect()
    }

    pub fn perform(&mut self, call: &Call) -> Reply {
        let (action, params) = (call.action.as_str(), &call.params);
        let place = Place::from((call.account.as_str(), call.region.as_str()));
        let Shared { behaviour, .. } = &self.shared;
        let (is_throttled, lifetime) = (behaviour.throttled, behaviour.credential_lifetime);
        match (call.service.as_str(), action) {
            ("sts", "GetCallerIdentity") => self.identities.get_caller_identity(&call.access_key),
            ("sts", "AssumeRole") => self.identities.assume_role(params, lifetime),

            _ if is_throttled && !self.at(place.clone()).here.buckets.admit(action, params) => {
                let code = if call.service == "ec2" { "RequestLimitExceeded" } else { "Throttling" };
                Err(AwsError::new(code, "Request limit exceeded."))
            }
            ("autoscaling", _) => self.at(place).perform_scaling(action, params),
            (_, "CopySnapshot") => self.copy_snapshot(place, params),
            ("elasticloadbalancing", _) => self.perform_balancing(action, params),
            _ => {
                self.note_cut_off(action, params);
                self.at(place).perform(action, params)
            }
        }
    }

    fn copy_snapshot(&mut self, place: Place, params: &Params) -> Reply {
        let source = self.at((place.account.as_str(), params.required("SourceRegion")?).into());
        let size = find(&source.here.snapshots, params.required("SourceSnapshotId")?)?.size;
        Ok(xml! { "snapshotId" => self.at(place).add_snapshot("vol-ffffffff", size, params)?.id })
    }
}

impl Ec2<'_> {
    fn perform(&mut self, action: &str, params: &Params) -> Reply {
        match action {
            "AllocateAddress" => self.allocate_address(params),
            "AssociateAddress" => self.associate_address(params),
            "AssociateIamInstanceProfile" => {
                self.set_instance_profile(params.required("InstanceId")?, Some(params))
            }
            "DescribeIamInstanceProfileAssociations" => self.describe_instance_profiles(params),
            "DisassociateIamInstanceProfile" => self.set_instance_profile(associated_instance(params)?, None),
            "ModifyInstanceMetadataOptions" => self.modify_metadata_options(params),
            "ModifyVolume" => self.modify_volume(params),
            "ReplaceIamInstanceProfileAssociation" => {
                self.set_instance_profile(associated_instance(params)?, Some(params))
            }
            "AttachVolume" => self.attach_volume(params),
            "CancelSpotInstanceRequests" => self.cancel_spot_instance_requests(params),
            "CreateImage" => self.create_image(params),
            "DeregisterImage" => self.deregister_image(params),
            "CreateKeyPair" => self.create_key_pair(params),
            "CreateSnapshot" => self.create_snapshot(params),
            "CreateTags" => self.create_tags(params),
            "CreateVolume" => self.create_volume(params),
            "DeleteKeyPair" => self.delete_key_pair(params),
            "DeleteSnapshot" => self.delete_snapshot(params),
            "DeleteTags" => self.delete_tags(params),
            "DeleteVolume" => self.delete_volume(params),
            "DescribeAddresses" => self.describe_addresses(params),
            "DescribeAvailabilityZones" => self.describe_availability_zones(),
            "DescribeImages" => self.describe_images(params),
            "DescribeInstanceAttribute" => self.describe_instance_attribute(params),
            "DescribeInstanceCreditSpecifications" => self.describe_instance_credit_specifications(params),
            "DescribeInstanceStatus" => self.describe_instance_status(),
            "DescribeInstanceTypes" => self.describe_instance_types(params),
            "DescribeInstances" => self.describe_instances(params),
            "DescribeKeyPairs" => self.describe_key_pairs(params),
            "DescribeLaunchTemplateVersions" => self.describe_launch_template_versions(params),
            "DescribeNetworkInterfaces" => self.describe_network_interfaces(params),
            "DescribeRegions" => self.describe_regions(),
            "DescribeSecurityGroups" => self.describe_security_groups(params),
            "DescribeSnapshots" => self.describe_snapshots(params),
            "DescribeSpotInstanceRequests" => self.describe_spot_instance_requests(params),
            "DescribeSubnets" => self.describe_subnets(params),
            "DescribeTags" => self.describe_tags(params),
            "DescribeVolumes" => self.describe_volumes(params),
            "DescribeVpcs" => self.describe_vpcs(params),
            "DetachVolume" => self.detach_volume(params),
            "DisassociateAddress" => self.disassociate_address(params),
            "GetConsoleOutput" => self.get_console_output(params),
            "GetPasswordData" => self.get_password_data(params),
            "ImportKeyPair" => self.import_key_pair(params),
            "ModifyInstanceAttribute" => self.modify_instance_attribute(params),
            "ModifyNetworkInterfaceAttribute" => self.modify_network_interface_attribute(params),
            "MonitorInstances" => self.set_monitoring(params, true),
            "RebootInstances" => self.reboot_instances(params),
            "RegisterImage" => self.register_image(params),
            "ReleaseAddress" => self.release_address(params),
            "RunInstances" => self.run_instances(params),
            "StartInstances" => self.start_instances(params),
            "StopInstances" => self.stop_instances(params),
            "TerminateInstances" => self.terminate_instances(params),
            "UnmonitorInstances" => self.set_monitoring(params, false),
            _ => Err(AwsError::new(
                "InvalidAction",
                format!("The action {action} is not valid for this web service."),
            )),
        }
    }
}
