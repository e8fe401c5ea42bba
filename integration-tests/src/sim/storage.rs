//! Volumes and snapshots.

use jiff::Timestamp;

use super::{
    Params,
    error::{AwsError, Reply},
    filter::{Resource, select},
    instances::require_state,
    model::*,
    region::{Ec2, find, find_mut},
    xml::{Xml, done, tag_set, xml},
};

impl Ec2<'_> {
    /// A volume as a request describes it, still without an id.
    pub fn volume_from(&self, params: &Params, size_parameter: &str, zone: &str) -> Reply<Volume> {
        let snapshot = params.get("SnapshotId").map(|id| find(&self.here.snapshots, id)).transpose()?;
        let size = params.parsed(size_parameter)?.or(snapshot.map(|snapshot| snapshot.size));
        let (volume_type, iops) = (params.get("VolumeType").unwrap_or("gp2"), params.parsed("Iops")?);
        match (volume_type, iops) {
            ("io1" | "io2", Some(_)) | ("gp3", _) | ("standard" | "gp2" | "st1" | "sc1", None) => {}
            _ => {
                return Err(AwsError::combination(format!(
                    "Volume type {volume_type} does not go with iops {iops:?}"
                )));
            }
        }
        Ok(Volume {
            id: String::new(),
            zone: zone.into(),
            size: size.ok_or_else(|| AwsError::missing("size or snapshotId"))?,
            volume_type: volume_type.into(),
            iops,
            throughput: params.parsed("Throughput")?,
            encrypted: params.flag("Encrypted")?,
            kms_key: params.text("KmsKeyId"),
            snapshot: params.text("SnapshotId"),
            attachment: None,
            tags: Tags::new(),
            created: Timestamp::now(),
        })
    }

    pub fn add_volume(&mut self, params: &Params) -> Reply<&Volume> {
        let zone = params.required("AvailabilityZone")?;
        self.default_subnet(Some(zone))?;
        let volume = Volume { tags: params.tags_for("volume")?, ..self.volume_from(params, "Size", zone)? };
        let mut id = self.shared.new_id("vol");
        if let Some(token) = params.text("ClientToken") {
            id = self.here.volume_tokens.entry(token).or_insert(id).clone();
        }
        Ok(self.here.volumes.entry(id.clone()).or_insert(Volume { id, ..volume }))
    }

    pub fn create_volume(&mut self, params: &Params) -> Reply {
        self.add_volume(params).map(|volume| volume_xml(volume, "creating"))
    }

    pub fn describe_volumes(&mut self, params: &Params) -> Reply {
        select(self.here.volumes.values(), params, self.shared.behaviour.page_size)?.render(
            "volumeSet",
            |volume| {
                let attachments: Vec<_> =
                    volume.attachment.iter().map(|it| attachment_xml(volume, it, "attached")).collect();
                volume_xml(volume, volume.status()).then(xml! { "attachmentSet" => attachments })
            },
        )
    }

    pub fn attach_volume(&mut self, params: &Params) -> Reply {
        let instance = self.instance(params.required("InstanceId")?)?.clone();
        require_state(std::slice::from_ref(&instance), &[State::Running, State::Stopped])?;
        let (id, device) = (params.required("VolumeId")?, params.required("Device")?);
        let mut attached =
            instance.volumes.iter().filter_map(|id| self.here.volumes.get(id)?.attachment.as_ref());
        let is_device_taken = attached.any(|attachment| attachment.device == device);
        let volume = find_mut(&mut self.here.volumes, id)?;
        volume.require_available()?;
        if is_device_taken {
            return Err(AwsError::invalid(format!("Attachment point {device} is already in use")));
        }
        if volume.zone != instance.zone {
            let message = format!(
                "The volume '{id}' is not in the same availability zone as instance '{}'",
                instance.id
            );
            return Err(AwsError::new("InvalidVolume.ZoneMismatch", message));
        }
        let attachment = VolumeAttachment {
            instance: instance.id.clone(),
            device: device.into(),
            delete_on_termination: false,
        };
        let reply = attachment_xml(volume, &attachment, "attaching");
        volume.attachment = Some(attachment);
        self.instance(&instance.id)?.volumes.push(id.into());
        Ok(reply)
    }

    pub fn detach_volume(&mut self, params: &Params) -> Reply {
        let id = params.required("VolumeId")?;
        let volume = find_mut(&mut self.here.volumes, id)?;
        let is_meant =
            |it: &mut VolumeAttachment| params.get("InstanceId").is_none_or(|named| named == it.instance);
        let Some(attachment) = volume.attachment.take_if(is_meant) else {
            return Err(AwsError::new(
                "InvalidAttachment.NotFound",
                format!("Volume '{id}' is not attached there."),
            ));
        };
        find_mut(&mut self.here.instances, &attachment.instance)?.volumes.retain(|other| other != id);
        Ok(attachment_xml(volume, &attachment, "detaching"))
    }

    pub fn delete_volume(&mut self, params: &Params) -> Reply {
        let id = params.required("VolumeId")?;
        find(&self.here.volumes, id)?.require_available()?;
        self.here.volumes.remove(id);
        Ok(done())
    }

    pub fn add_snapshot(&mut self, volume: &str, size: u32, params: &Params) -> Reply<&Snapshot> {
        let id = self.shared.new_id("snap");
        Ok(self.here.snapshots.entry(id.clone()).or_insert(Snapshot {
            id,
            volume: volume.into(),
            size,
            description: params.text("Description").unwrap_or_default(),
            created: Timestamp::now(),
            tags: params.tags_for("snapshot")?,
        }))
    }

    pub fn create_snapshot(&mut self, params: &Params) -> Reply {
        let Volume { id, size, .. } = find(&self.here.volumes, params.required("VolumeId")?)?.clone();
        let account = self.place.account.clone();
        Ok(snapshot_xml(self.add_snapshot(&id, size, params)?, &account, "pending"))
    }

    pub fn describe_snapshots(&mut self, params: &Params) -> Reply {
        select(self.here.snapshots.values(), params, self.shared.behaviour.page_size)?
            .render("snapshotSet", |snapshot| snapshot_xml(snapshot, &self.place.account, "completed"))
    }

    pub fn delete_snapshot(&mut self, params: &Params) -> Reply {
        let id = params.required("SnapshotId")?;
        if self.here.snapshots.get(id).is_some_and(|snapshot| self.here.images.contains_key(&snapshot.volume))
        {
            return Err(AwsError::new(
                "InvalidSnapshot.InUse",
                format!("The snapshot {id} is currently in use"),
            ));
        }
        self.here.snapshots.remove(id).map(|_| done()).ok_or_else(|| AwsError::not_found(id))
    }
}

impl Volume {
    fn status(&self) -> &'static str {
        if self.attachment.is_some() { "in-use" } else { "available" }
    }

    fn require_available(&self) -> Reply<()> {
        match &self.attachment {
            None => Ok(()),
            Some(at) => {
                Err(AwsError::new("VolumeInUse", format!("{} is attached to {}", self.id, at.instance)))
            }
        }
    }
}

fn volume_xml(volume: &Volume, status: &str) -> Xml {
    xml! {
        "volumeId" => volume.id,
        "size" => volume.size,
        "snapshotId" => volume.snapshot.as_deref().unwrap_or_default(),
        "availabilityZone" => volume.zone,
        "status" => status,
        "createTime" => volume.created,
        "volumeType" => volume.volume_type,
        "iops" => volume.iops,
        "throughput" => volume.throughput,
        "encrypted" => volume.encrypted,
        "kmsKeyId" => volume.kms_key,
        "tagSet" => tag_set(&volume.tags),
    }
}

fn attachment_xml(volume: &Volume, attachment: &VolumeAttachment, status: &str) -> Xml {
    xml! {
        "volumeId" => volume.id,
        "instanceId" => attachment.instance,
        "device" => attachment.device,
        "status" => status,
        "attachTime" => volume.created,
        "deleteOnTermination" => attachment.delete_on_termination,
    }
}

fn snapshot_xml(snapshot: &Snapshot, account: &str, status: &str) -> Xml {
    xml! {
        "snapshotId" => snapshot.id,
        "volumeId" => snapshot.volume,
        "status" => status,
        "startTime" => snapshot.created,
        "ownerId" => account,
        "volumeSize" => snapshot.size,
        "description" => snapshot.description,
        "encrypted" => false,
        "tagSet" => tag_set(&snapshot.tags),
    }
}

impl Resource for Volume {
    const ID_PARAMETER: &str = "VolumeId";
    const FILTERS: &[&str] = &["volume-id", "attachment.instance-id", "status"];

    fn id(&self) -> &str {
        &self.id
    }

    fn field(&self, filter: &str) -> Option<String> {
        Some(match filter {
            "attachment.instance-id" => self.attachment.as_ref()?.instance.clone(),
            "status" => self.status().into(),
            _ => self.id.clone(),
        })
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }
}

impl Resource for Snapshot {
    const ID_PARAMETER: &str = "SnapshotId";
    const FILTERS: &[&str] = &["snapshot-id", "volume-id"];

    fn id(&self) -> &str {
        &self.id
    }

    fn field(&self, filter: &str) -> Option<String> {
        Some(if filter == "volume-id" { self.volume.clone() } else { self.id.clone() })
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }
}
