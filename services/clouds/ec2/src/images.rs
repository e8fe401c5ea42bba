//! Baked images, and the snapshots behind them.

use aws_sdk_ec2::{
    Client,
    types::{Image, ImageState, ResourceType},
};
use natron_cloud::BakedImage;
use natron_schemas::{Failure, tag};

use crate::{client::Ec2, tags};

impl Ec2 {
    pub async fn create_image(&self, instance: &str, name: &str, installation: &str) -> Result<(), Failure> {
        let mut own = tags::one(tags::IMAGE, name);
        own.insert(tag::INSTALLATION.into(), installation.into());
        let send = |ec2: Client| {
            let resources = [ResourceType::Image, ResourceType::Snapshot];
            let tagged = resources.into_iter().filter_map(|resource| tags::at_creation(resource, &own));
            ec2.create_image()
                .instance_id(instance)
                .name(name)
                .set_tag_specifications(Some(tagged.collect()))
                .send()
        };
        match self.call("CreateImage", send).await {
            // An earlier call has made it, and it does not show yet.
            Err(failure) if failure.is_from_cloud("InvalidAMIName.Duplicate") => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    pub async fn images_named(&self, name: &str) -> Result<Vec<BakedImage>, Failure> {
        let send =
            |ec2: Client| ec2.describe_images().owners("self").filters(tags::filter("name", [name])).send();
        let images = self.call("DescribeImages", send).await?.images.unwrap_or_default();
        Ok(images
            .iter()
            .filter(|image| image.state() != Some(&ImageState::Deregistered))
            .map(baked)
            .collect())
    }

    /// The snapshots are found by their tag, since after a crash the image may have gone before them.
    pub async fn remove_image(&self, name: &str) -> Result<(), Failure> {
        for BakedImage { id, .. } in self.images_named(name).await? {
            match self.call("DeregisterImage", |ec2| ec2.deregister_image().image_id(&id).send()).await {
                Err(failure)
                    if failure.code.of_cloud().is_some_and(|code| code.starts_with("InvalidAMIID.")) => {}
                outcome => drop(outcome?),
            }
        }
        let filter = tags::filter(&tags::filter_on(tags::IMAGE), [name]);
        let send = |ec2: Client| ec2.describe_snapshots().owner_ids("self").filters(filter.clone()).send();
        let snapshots = self.call("DescribeSnapshots", send).await?.snapshots.unwrap_or_default();
        for id in snapshots.iter().filter_map(|snapshot| snapshot.snapshot_id()) {
            match self.call("DeleteSnapshot", |ec2| ec2.delete_snapshot().snapshot_id(id).send()).await {
                Err(failure) if failure.is_from_cloud("InvalidSnapshot.NotFound") => {}
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }
}

fn baked(image: &Image) -> BakedImage {
    let state = match image.state() {
        Some(ImageState::Available) => natron_cloud::ImageState::Available,
        Some(ImageState::Pending | ImageState::Transient) => natron_cloud::ImageState::Pending,
        state => {
            let reason = image.state_reason().and_then(|reason| reason.message());
            natron_cloud::ImageState::Failed(
                reason.or(state.map(ImageState::as_str)).unwrap_or_default().into(),
            )
        }
    };
    BakedImage { id: image.image_id().unwrap_or_default().into(), state }
}
