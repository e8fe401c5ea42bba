//! Looks up images, launch templates, sizes, key pairs and snapshots.

use std::collections::BTreeSet;

use aws_sdk_ec2::{
    Client,
    types::{Filter, Image},
};
use natron_schemas::{
    Failure,
    ec2::{LaunchTemplate, Reference, Settings},
};

use super::{if_allowed, mistake};
use crate::{client::Ec2, error::refusal, tags};

/// What an instance is made from, pinned so that it cannot change between two tries of one launch.
#[derive(Clone)]
pub struct Source {
    /// Empty if the template supplies it.
    pub image: String,
    pub template: Option<LaunchTemplate>,
    pub root_device: Option<String>,
}

pub async fn source(ec2: &Ec2, settings: &Settings) -> Result<Source, Failure> {
    let (template, its_image) = match &settings.launch_template {
        Some(template) => pin_template(ec2, template).await.map(|(pinned, image)| (Some(pinned), image))?,
        None => (None, None),
    };
    let mut source = Source { image: settings.image.clone(), template, root_device: None };
    let needs_root = settings.delete_root_volume == Some(true);
    let found = match (settings.image.as_str(), its_image) {
        ("", Some(id)) if needs_root && is_image_id(&id) => Some(image_by_id(ec2, &id).await?),
        ("", _) => None,
        (id, _) if is_image_id(id) && needs_root => Some(image_by_id(ec2, id).await?),
        (id, _) if is_image_id(id) => if_allowed(image_by_id(ec2, id).await)?,
        // EC2 reads such a parameter itself, at launch.
        (parameter, _) if parameter.starts_with("resolve:ssm:") => None,
        (name, _) => {
            let newest = image_by_name(ec2, name, &settings.image_owners).await?;
            source.image = newest.image_id().unwrap_or_default().into();
            Some(newest)
        }
    };
    source.root_device = found.and_then(|image| image.root_device_name);
    Ok(source)
}

fn is_image_id(text: &str) -> bool {
    text.strip_prefix("ami-").is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

async fn image_by_id(ec2: &Ec2, id: &str) -> Result<Image, Failure> {
    let found = ec2.call("DescribeImages", |ec2| ec2.describe_images().image_ids(id).send()).await?;
    found.images.into_iter().flatten().next().ok_or_else(|| {
        let said = format!("The image id '{id}' does not exist, or is not shared with this account");
        refusal("DescribeImages", &ec2.placement, "InvalidAMIID.NotFound", &said)
    })
}

/// The name is a pattern, as in salt-cloud: `debian-12-*` means the newest such image.
async fn image_by_name(ec2: &Ec2, name: &str, owners: &[String]) -> Result<Image, Failure> {
    // Without a page size EC2 sends every match at once. With one, it sends many pages that are nearly empty.
    let send = |ec2: Client| {
        let named = Filter::builder().name("name").values(name).build();
        let owners = Some(owners.to_vec()).filter(|owners| !owners.is_empty());
        ec2.describe_images()
            .filters(named)
            .filters(tags::filter("state", ["available"]))
            .set_owners(owners)
            .send()
    };
    let found = ec2.call("DescribeImages", send).await?.images.unwrap_or_default();
    let newest =
        found.into_iter().max_by(|a, b| (&a.creation_date, &a.name).cmp(&(&b.creation_date, &b.name)));
    newest.ok_or_else(|| {
        let whose =
            if owners.is_empty() { String::new() } else { format!(" of owner {}", owners.join(" or ")) };
        mistake(format!("no image{whose} is named {name:?} in {}", ec2.placement))
    })
}

/// Also returns the template's image, if it has one.
async fn pin_template(
    ec2: &Ec2,
    given: &LaunchTemplate,
) -> Result<(LaunchTemplate, Option<String>), Failure> {
    let version = given.version.as_deref().unwrap_or("$Default");
    let send = |ec2: Client| {
        let request = ec2.describe_launch_template_versions().versions(version);
        match &given.template {
            Reference::Id(id) => request.launch_template_id(id).send(),
            Reference::Name(name) => request.launch_template_name(name).send(),
        }
    };
    let found = ec2.call("DescribeLaunchTemplateVersions", send).await?;
    let Some(found) = found.launch_template_versions().first() else {
        return Err(mistake(format!("the launch template has no version {version} in {}", ec2.placement)));
    };
    let pinned = LaunchTemplate {
        template: Reference::Id(found.launch_template_id().unwrap_or_default().into()),
        version: found.version_number().map(|number| number.to_string()),
    };
    Ok((pinned, found.launch_template_data().and_then(|data| data.image_id.clone())))
}

pub async fn check_sizes(ec2: &Ec2, settings: &Settings) -> Result<(), Failure> {
    let sizes = BTreeSet::from_iter(&settings.sizes);
    if !sizes.is_empty() {
        let sizes = || Some(sizes.iter().map(|size| size.as_str().into()).collect());
        let send = |ec2: Client| ec2.describe_instance_types().set_instance_types(sizes()).send();
        if_allowed(ec2.call("DescribeInstanceTypes", send).await)?;
    }
    Ok(())
}

pub async fn check_key_pair(ec2: &Ec2, settings: &Settings) -> Result<(), Failure> {
    if let Some(name) = &settings.key_name {
        if_allowed(
            ec2.call("DescribeKeyPairs", |ec2| ec2.describe_key_pairs().key_names(name).send()).await,
        )?;
    }
    Ok(())
}

pub async fn check_snapshots(ec2: &Ec2, settings: &Settings) -> Result<(), Failure> {
    let mapped = settings.block_devices.iter().filter_map(|device| device.ebs.as_ref());
    let all = mapped.chain(settings.volumes.iter().map(|volume| &volume.ebs));
    let ids = Vec::from_iter(all.filter_map(|ebs| ebs.snapshot.clone()).collect::<BTreeSet<_>>());
    if !ids.is_empty() {
        let send = |ec2: Client| ec2.describe_snapshots().set_snapshot_ids(Some(ids.clone())).send();
        if_allowed(ec2.call("DescribeSnapshots", send).await)?;
    }
    Ok(())
}
