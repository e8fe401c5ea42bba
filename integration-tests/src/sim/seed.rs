//! What exists before a test begins. Nothing here is logged as a call.

use std::time::Instant;

use anyhow::{Context, anyhow};

use super::model::{AMAZON, Image, KeyPair, LaunchTemplate};
use super::{AwsError, IMAGE, Params, Place, Sim, Tags};

fn params(pairs: &[(&str, &str)]) -> Params {
    Params(pairs.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect())
}

fn refused(error: AwsError) -> anyhow::Error {
    anyhow!("{}: {}", error.code, error.message)
}

impl Sim {
    /// Returns an access key of that account. Any secret key goes with it.
    pub fn add_account(&self, account: &str) -> String {
        let access_key = format!("AKIASIMU{account}");
        self.core.with(|cloud| cloud.identities.accounts.insert(access_key.clone(), account.into()));
        access_key
    }

    /// Every role can be assumed by anyone, unless this makes it demand an ExternalId.
    pub fn require_external_id(&self, role_arn: &str, external_id: &str) {
        self.core.with(|cloud| cloud.identities.external_ids.insert(role_arn.into(), external_id.into()));
    }

    /// A key pair in every account and region, whose key is the test's business.
    pub fn add_key_pair(&self, name: &str) {
        self.core.with(|cloud| {
            cloud.shared.key_pairs.insert(name.into(), KeyPair { name: name.into(), public_key: None })
        });
    }

    /// A key pair in every account and region. Returns its private key, which decrypts Windows passwords.
    pub fn add_rsa_key_pair(&self, name: &str) -> anyhow::Result<String> {
        let (pair, private_key) = KeyPair::generate(name).context("generating an RSA key")?;
        self.core.with(|cloud| cloud.shared.key_pairs.insert(name.into(), pair));
        Ok(private_key)
    }

    pub fn add_instance_profile(&self, name: &str) {
        self.core.with(|cloud| cloud.shared.instance_profiles.push(name.into()));
    }

    /// Makes an image id exist in every account and region.
    pub fn add_public_image(&self, id: &str) {
        self.core.with(|cloud| {
            cloud.shared.images.entry(id.into()).or_insert_with(|| Image::public(id));
        });
    }

    /// Returns the id. The image is newer than those added before it.
    pub fn add_image(&self, place: impl Into<Place>, name: &str) -> String {
        self.core.with(|cloud| cloud.at(place.into()).add_image(name, "/dev/sda1"))
    }

    /// An image of another account, or of `amazon`, that is public or else shared with this one. Returns the id.
    pub fn add_foreign_image(&self, region: &str, name: &str, owner: &str, is_public: bool) -> String {
        let id = self.add_image(region, name);
        let owner = if owner == "amazon" { AMAZON } else { owner };
        self.change_image(&id, |image| (image.owner, image.is_public) = (owner.into(), is_public));
        id
    }

    /// Until then it is `/dev/sda1`.
    pub fn set_root_device(&self, image: &str, device: &str) {
        self.change_image(image, |image| image.root_device = device.into());
    }

    fn change_image(&self, id: &str, change: impl Fn(&mut Image)) {
        self.core.with(|cloud| {
            let regional = cloud.regions.values_mut().map(|region| &mut region.images);
            regional
                .chain([&mut cloud.shared.images])
                .filter_map(|images| images.get_mut(id))
                .for_each(change);
        });
    }

    /// The region does not offer this size.
    pub fn withdraw_size(&self, region: &str, size: &str) {
        self.core.with(|cloud| cloud.shared.withdrawn_sizes.push((region.into(), size.into())));
    }

    /// Returns the id. `vpc` is a name; none means the default VPC.
    pub fn add_subnet(&self, place: impl Into<Place>, name: &str, zone: &str, vpc: Option<&str>) -> String {
        self.core.with(|cloud| {
            let mut ec2 = cloud.at(place.into());
            let vpc = ec2.vpc(vpc);
            ec2.add_subnet(&vpc, zone, Some(name))
        })
    }

    /// Returns the id. `vpc` is a name; none means the default VPC.
    pub fn add_security_group(&self, place: impl Into<Place>, name: &str, vpc: Option<&str>) -> String {
        self.core.with(|cloud| {
            let mut ec2 = cloud.at(place.into());
            let vpc = ec2.vpc(vpc);
            ec2.add_group(&vpc, name)
        })
    }

    /// Returns the id. The template holds these RunInstances parameters.
    pub fn add_launch_template(
        &self,
        place: impl Into<Place>,
        name: &str,
        contents: &[(&str, &str)],
    ) -> String {
        self.core.with(|cloud| {
            let ec2 = cloud.at(place.into());
            let id = ec2.shared.new_id("lt");
            let template = LaunchTemplate { id: id.clone(), name: name.into(), params: params(contents) };
            ec2.here.launch_templates.insert(id.clone(), template);
            id
        })
    }

    /// An instance that something else launched, with a Name tag and no other. Returns its id.
    pub fn add_instance(&self, place: impl Into<Place>, name: &str) -> anyhow::Result<String> {
        self.add_tagged_instance(place, &[("Name", name)])
    }

    pub fn add_tagged_instance(
        &self,
        place: impl Into<Place>,
        tags: &[(&str, &str)],
    ) -> anyhow::Result<String> {
        let request =
            params(&[("ImageId", IMAGE), ("InstanceType", "t3.small"), ("MinCount", "1"), ("MaxCount", "1")]);
        self.core.with(|cloud| {
            let mut ec2 = cloud.at(place.into());
            let id = ec2.launch(&request).map_err(refused)?.concat();
            let instance = ec2.here.instances.get_mut(&id).context("the instance just launched")?;
            instance.tags = params(tags).0;
            instance.visible_from = Instant::now();
            Ok(id)
        })
    }

    /// An unattached volume of 10 GiB. Returns its id.
    pub fn add_volume(&self, place: impl Into<Place>, zone: &str) -> anyhow::Result<String> {
        let request = params(&[("AvailabilityZone", zone), ("Size", "10")]);
        self.core.with(|cloud| Ok(cloud.at(place.into()).add_volume(&request).map_err(refused)?.id.clone()))
    }

    /// An unassociated elastic address. Returns its allocation id.
    pub fn add_address(&self, place: impl Into<Place>) -> anyhow::Result<String> {
        self.core
            .with(|cloud| Ok(cloud.at(place.into()).add_address(Tags::new()).map_err(refused)?.id.clone()))
    }

    /// An unattached network interface. Returns its id.
    pub fn add_interface(&self, place: impl Into<Place>, subnet: &str) -> anyhow::Result<String> {
        let add = |mut ec2: super::region::Ec2| {
            ec2.add_interface(subnet, Vec::new(), &Params::default(), Tags::new())
        };
        self.core.with(|cloud| add(cloud.at(place.into())).map_err(refused))
    }

    pub fn set_console_output(&self, id: &str, output: &str) {
        self.core.with(|cloud| cloud.set_console(id, output));
    }
}
