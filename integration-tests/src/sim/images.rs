//! Images that are made from instances, each with a snapshot behind it.

use super::{
    Sim,
    error::{AwsError, Reply},
    params::Params,
    region::{Ec2, Power},
    xml::{done, xml},
};

impl Ec2<'_> {
    pub fn create_image(&mut self, params: &Params) -> Reply {
        let name = params.required("Name")?;
        if self.here.images.values().any(|image| image.name == name) {
            return Err(AwsError::new(
                "InvalidAMIName.Duplicate",
                format!("AMI name {name} is already in use"),
            ));
        }
        let host = self.instance(params.required("InstanceId")?)?.host();
        let root_device = self.image(&host.image)?.root_device.clone();
        let id = self.add_image(name, &root_device);
        let tags = params.tags_for("image")?;
        self.here.images.entry(id.clone()).and_modify(|image| image.tags = tags);
        // A snapshot stands for its image by the id of its volume.
        self.add_snapshot(&id, 8, params)?;
        self.shared.power_changes.push(Power::Capture(host, id.clone()));
        Ok(xml! { "imageId" => id })
    }

    pub fn deregister_image(&mut self, params: &Params) -> Reply {
        let id = params.required("ImageId")?;
        self.here.images.remove(id).map(|_| done()).ok_or_else(|| AwsError::not_found(id))
    }
}

impl Sim {
    /// The ids of the accounts' own images and snapshots, on EC2 and DigitalOcean.
    pub fn images_and_snapshots(&self) -> Vec<String> {
        self.core.with(|cloud| {
            let of_ec2 =
                cloud.regions.values().flat_map(|region| region.images.keys().chain(region.snapshots.keys()));
            of_ec2
                .cloned()
                .chain(cloud.team.snapshots.iter().map(|snapshot| snapshot["id"].to_string()))
                .collect()
        })
    }

    /// As someone at the console would.
    pub fn deregister_image(&self, id: &str) {
        self.core.with(|cloud| cloud.regions.values_mut().for_each(|region| drop(region.images.remove(id))));
    }
}
