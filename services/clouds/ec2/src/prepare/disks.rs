//! Fits the profile's disks to the image. Images differ in the name of their root device, and EC2 goes by the name alone.

use aws_sdk_ec2::types::Image;
use natron_schemas::Failure;

use super::mistake;
use crate::spec::{BlockDevice, Settings};

/// Returns warnings. `image` is None if it could not be looked up.
pub fn fit(settings: &mut Settings, image: Option<&Image>) -> Result<Vec<String>, Failure> {
    let mut warnings = Vec::new();
    let Some((image, root)) = image.and_then(|image| Some((image, image.root_device_name()?))) else {
        if let Some(volume) = settings.volumes.iter().find(|it| is_root_name(&it.device)) {
            return Err(on_root(&volume.device, "a name of root devices"));
        }
        let named = settings.block_devices.iter().filter(|it| is_root_name(&it.device));
        warnings.extend(named.map(|BlockDevice { device, .. }| {
            format!("the image could not be looked up; unless its root device is {device}, that becomes a second disk")
        }));
        return Ok(warnings);
    };
    let disk_at = |device: &str| {
        let mapped = image.block_device_mappings().iter().find(|it| it.device_name() == Some(device));
        mapped.and_then(|it| it.ebs())
    };
    for device in settings.volumes.iter().map(|volume| volume.device.as_str()) {
        if slot(device) == slot(root) {
            return Err(on_root(device, &format!("the image's root device ({root})")));
        }
        if disk_at(device).is_some() {
            return Err(mistake(format!(
                "`volumes` has an entry on {device}, where the image has a disk of its own. Choose another device, \
                 or change that disk under `block_device_mappings`"
            )));
        }
    }

    let is_misnamed = |it: &BlockDevice| it.device != root && slot(&it.device) == slot(root) && !it.no_device;
    let mut has_root = settings.block_devices.iter().any(|it| it.device == root);
    for mapped in
        settings.block_devices.iter_mut().filter(|it| is_misnamed(it) && disk_at(&it.device).is_none())
    {
        let is_other_disk =
            mapped.virtual_name.is_some() || mapped.ebs.as_ref().is_some_and(|ebs| ebs.snapshot.is_some());
        let (device, fate) = if has_root || is_other_disk {
            (mapped.device.clone(), "becomes a second disk")
        } else {
            (std::mem::replace(&mut mapped.device, root.into()), "is applied to it")
        };
        has_root |= !is_other_disk;
        warnings.push(format!(
            "the image's root device is {root}; the entry for {device} in `block_device_mappings` {fate}"
        ));
    }

    for BlockDevice { device, ebs, .. } in &settings.block_devices {
        let asked = ebs.as_ref().filter(|ebs| ebs.snapshot.is_none()).and_then(|ebs| ebs.size);
        let least =
            disk_at(device).filter(|disk| disk.snapshot_id.is_some()).and_then(|disk| disk.volume_size);
        if let Some((asked, least)) =
            asked.zip(least).filter(|(asked, least)| i64::from(*asked) < i64::from(*least))
        {
            return Err(mistake(format!(
                "{device} is given {asked} GiB, and the image needs {least} GiB there"
            )));
        }
    }
    if settings.is_builder {
        settings.block_devices.retain(|mapped| mapped.device == root || disk_at(&mapped.device).is_some());
        let disks = image.block_device_mappings().iter().filter(|mapped| mapped.ebs.is_some());
        let is_suppressed =
            |device: &str| settings.block_devices.iter().any(|it| it.device == device && it.no_device);
        for device in Vec::from_iter(disks.filter_map(|it| it.device_name()).filter(|it| !is_suppressed(it)))
        {
            delete_with_instance(&mut settings.block_devices, device);
        }
    }
    if settings.delete_root_volume == Some(true) {
        delete_with_instance(&mut settings.block_devices, root);
    }
    Ok(warnings)
}

/// One name for all the spellings of a disk and its first partition: `/dev/xvda`, `/dev/sda1` and `sda` are `sda`.
fn slot(device: &str) -> String {
    let name = device.strip_prefix("/dev/").unwrap_or(device);
    match name {
        "nvme0n1" | "nvme0n1p1" => "sda".into(),
        _ => name.strip_suffix('1').unwrap_or(name).replacen("xvd", "sd", 1),
    }
}

fn is_root_name(device: &str) -> bool {
    slot(device) == "sda"
}

fn on_root(device: &str, what: &str) -> Failure {
    mistake(format!(
        "`volumes` has an entry on {device}, which means {what}. For a further disk choose a device such as \
         /dev/sdf; to change the root disk use `block_device_mappings`"
    ))
}

fn delete_with_instance(devices: &mut Vec<BlockDevice>, device: &str) {
    if devices.iter().all(|mapped| mapped.device != device) {
        devices.push(BlockDevice { device: device.into(), ..BlockDevice::default() });
    }
    for mapped in devices.iter_mut().filter(|mapped| mapped.device == device) {
        mapped.ebs.get_or_insert_default().delete_on_termination = Some(true);
    }
}

#[cfg(test)]
mod tests {
    use crate::spec::{Ebs, Volume};
    use aws_sdk_ec2::types::{BlockDeviceMapping, EbsBlockDevice};

    use super::*;

    /// For an image with 8 GiB at `root` and at /dev/sdb. Returns the mapped devices and the number of warnings.
    fn fitted(root: &str, mapped: &[(&str, u32)], volumes: &[&str]) -> Result<(String, usize), String> {
        let disk = |device| {
            let ebs = EbsBlockDevice::builder().volume_size(8).snapshot_id("snap-1").build();
            BlockDeviceMapping::builder().device_name(device).ebs(ebs).build()
        };
        let disks = Some(vec![disk(root), disk("/dev/sdb")]);
        let image = Image::builder().root_device_name(root).set_block_device_mappings(disks).build();
        let mapping = |(device, size): &(&str, u32)| BlockDevice {
            device: (*device).into(),
            ebs: Some(Ebs { size: Some(*size), ..Ebs::default() }),
            ..BlockDevice::default()
        };
        let volume = |device: &&str| Volume { device: (*device).into(), ..Volume::default() };
        let block_devices = mapped.iter().map(mapping).collect();
        let volumes = volumes.iter().map(volume).collect();
        let mut settings = Settings { block_devices, volumes, ..Settings::default() };
        let warnings = fit(&mut settings, Some(&image)).map_err(|failure| failure.message)?;
        Ok((Vec::from_iter(settings.block_devices.into_iter().map(|it| it.device)).join(" "), warnings.len()))
    }

    #[test]
    fn any_name_of_a_root_device_means_the_images_own() {
        for root in ["/dev/xvda", "/dev/sda1"] {
            for given in ["/dev/xvda", "/dev/xvda1", "/dev/sda", "/dev/sda1", "xvda", "/dev/nvme0n1"] {
                assert_eq!(fitted(root, &[(given, 60)], &[]), Ok((root.into(), usize::from(given != root))));
                assert!(fitted(root, &[], &[given]).unwrap_err().contains(root), "{given}");
            }
        }
        let both = [("/dev/sda1", 60), ("/dev/xvda", 20)];
        assert_eq!(fitted("/dev/xvda", &both, &[]), Ok(("/dev/sda1 /dev/xvda".into(), 1)));
        let others = [("/dev/sdb", 60), ("/dev/xvdaa", 1)];
        assert_eq!(fitted("/dev/xvda", &others, &["/dev/sdf"]), Ok(("/dev/sdb /dev/xvdaa".into(), 0)));
    }

    #[test]
    fn the_images_disks_are_neither_shrunk_nor_replaced() {
        assert!(fitted("/dev/xvda", &[("/dev/sda1", 7)], &[]).unwrap_err().contains("needs 8 GiB"));
        assert!(fitted("/dev/xvda", &[], &["/dev/sdb"]).unwrap_err().contains("a disk of its own"));
    }
}
