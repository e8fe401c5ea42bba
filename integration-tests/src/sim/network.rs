//! VPCs, subnets and security groups.

use super::Params;
use super::error::{AwsError, Reply};
use super::filter::{Resource, select};
use super::model::*;
use super::region::{Ec2, find};
use super::tags::named;
use super::xml::{Xml, tag_set, xml};

impl Ec2<'_> {
    /// The id of the VPC with this name, or of the default one. It is made on first use.
    pub fn vpc(&mut self, name: Option<&str>) -> String {
        let tags = name.map(named).unwrap_or_default();
        if let Some(vpc) = self.here.vpcs.values().find(|vpc| vpc.tags == tags) {
            return vpc.id.clone();
        }
        let id = self.shared.new_id("vpc");
        self.here.vpcs.insert(id.clone(), Vpc { id: id.clone(), is_default: name.is_none(), tags });
        self.add_group(&id, "default");
        if name.is_none() {
            for zone in self.zones() {
                self.add_subnet(&id, &zone, None);
            }
        }
        id
    }

    /// A subnet without a name is its zone's default.
    pub fn add_subnet(&mut self, vpc: &str, zone: &str, name: Option<&str>) -> String {
        let (id, tags) = (self.shared.new_id("subnet"), name.map(named).unwrap_or_default());
        let subnet = Subnet {
            id: id.clone(),
            vpc: vpc.into(),
            zone: zone.into(),
            default_for_zone: name.is_none(),
            tags,
        };
        self.here.subnets.insert(id.clone(), subnet);
        id
    }

    pub fn add_group(&mut self, vpc: &str, name: &str) -> String {
        let id = self.shared.new_id("sg");
        self.here.groups.insert(
            id.clone(),
            Group { id: id.clone(), name: name.into(), vpc: vpc.into(), tags: Tags::new() },
        );
        id
    }

    pub fn default_subnet(&self, zone: Option<&str>) -> Reply<&Subnet> {
        let zone = zone.map_or_else(|| self.zones()[0].clone(), Into::into);
        let subnet = self.here.subnets.values().find(|subnet| subnet.default_for_zone && subnet.zone == zone);
        subnet.ok_or_else(|| AwsError::invalid(format!("Invalid availability zone: [{zone}]")))
    }

    /// The ids of the groups that a request gives by id or by name, or of the VPC's default group.
    pub fn groups_in(&self, vpc: &str, params: &Params) -> Reply<Vec<String>> {
        let (mut ids, mut names) = (params.list("SecurityGroupId"), params.list("SecurityGroup"));
        for id in &ids {
            if find(&self.here.groups, id)?.vpc != vpc {
                let message = format!("Security group {id} and the subnet belong to different networks.");
                return Err(AwsError::new("InvalidParameter", message));
            }
        }
        if ids.is_empty() && names.is_empty() {
            names.push("default".into());
        }
        for name in names {
            let Some(group) = self.here.groups.values().find(|group| group.vpc == vpc && group.name == name)
            else {
                let message = format!("The security group '{name}' does not exist in VPC '{vpc}'");
                return Err(AwsError::new("InvalidGroup.NotFound", message));
            };
            ids.push(group.id.clone());
        }
        Ok(ids)
    }

    pub fn group_set(&self, ids: &[String]) -> Vec<Xml> {
        let groups = ids.iter().filter_map(|id| self.here.groups.get(id));
        groups.map(|group| xml! { "groupId" => group.id, "groupName" => group.name }).collect()
    }

    pub fn describe_vpcs(&mut self, params: &Params) -> Reply {
        select(self.here.vpcs.values(), params, self.shared.behaviour.page_size)?.render("vpcSet", |vpc| {
            xml! {
                "vpcId" => vpc.id,
                "ownerId" => self.place.account,
                "state" => "available",
                "cidrBlock" => self.shared.loopback.cidr(),
                "tagSet" => tag_set(&vpc.tags),
                "instanceTenancy" => "default",
                "isDefault" => vpc.is_default,
            }
        })
    }

    pub fn describe_subnets(&mut self, params: &Params) -> Reply {
        select(self.here.subnets.values(), params, self.shared.behaviour.page_size)?.render(
            "subnetSet",
            |subnet| {
                xml! {
                    "subnetId" => subnet.id,
                    "state" => "available",
                    "ownerId" => self.place.account,
                    "vpcId" => subnet.vpc,
                    "cidrBlock" => self.shared.loopback.cidr(),
                    "availabilityZone" => subnet.zone,
                    "defaultForAz" => subnet.default_for_zone,
                    "mapPublicIpOnLaunch" => true,
                    "tagSet" => tag_set(&subnet.tags),
                }
            },
        )
    }

    pub fn describe_security_groups(&mut self, params: &Params) -> Reply {
        select(self.here.groups.values(), params, self.shared.behaviour.page_size)?.render(
            "securityGroupInfo",
            |group| {
                xml! {
                    "ownerId" => self.place.account,
                    "groupId" => group.id,
                    "groupName" => group.name,
                    "groupDescription" => group.name,
                    "vpcId" => group.vpc,
                    "ipPermissions" => "",
                    "ipPermissionsEgress" => "",
                    "tagSet" => tag_set(&group.tags),
                }
            },
        )
    }
}

impl Resource for Vpc {
    const ID_PARAMETER: &str = "VpcId";
    const FILTERS: &[&str] = &["vpc-id", "is-default", "isDefault"];

    fn id(&self) -> &str {
        &self.id
    }

    fn field(&self, filter: &str) -> Option<String> {
        Some(if filter == "vpc-id" { self.id.clone() } else { self.is_default.to_string() })
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }
}

impl Resource for Subnet {
    const ID_PARAMETER: &str = "SubnetId";
    const FILTERS: &[&str] = &["subnet-id", "vpc-id", "availability-zone", "default-for-az"];

    fn id(&self) -> &str {
        &self.id
    }

    fn field(&self, filter: &str) -> Option<String> {
        Some(match filter {
            "vpc-id" => self.vpc.clone(),
            "availability-zone" => self.zone.clone(),
            "default-for-az" => self.default_for_zone.to_string(),
            _ => self.id.clone(),
        })
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }
}

impl Resource for Group {
    const ID_PARAMETER: &str = "GroupId";
    const FILTERS: &[&str] = &["group-id", "group-name", "vpc-id"];

    fn id(&self) -> &str {
        &self.id
    }

    fn field(&self, filter: &str) -> Option<String> {
        Some(match filter {
            "group-name" => self.name.clone(),
            "vpc-id" => self.vpc.clone(),
            _ => self.id.clone(),
        })
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }
}
