//! The state of one account in one region, and how it changes with time.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    Behaviour, Host, IMAGE, Params,
    addresses::Loopback,
    error::{AwsError, Reply},
    faults::Omitted,
    model::*,
    throttle::Buckets,
};

pub(super) struct TokenUse {
    pub request: Arc<Params>,
    /// Empty if the request was refused for capacity, which binds the token all the same.
    pub instances: Vec<String>,
}

/// What all regions have in common.
pub(super) struct Shared {
    pub behaviour: Behaviour,
    pub loopback: Loopback,
    pub key_pairs: BTreeMap<String, KeyPair>,
    pub images: BTreeMap<String, Image>,
    pub instance_profiles: Vec<String>,
    pub capacity: Vec<Capacity>,
    pub quota: Option<usize>,
    /// The same, for the sizes that start with the key.
    pub family_quotas: BTreeMap<String, usize>,
    /// Each is a region, and a size that it does not offer.
    pub withdrawn_sizes: Vec<(String, String)>,
    pub omitted: Omitted,
    /// State reasons for the next instances launched, which die of them.
    pub dooms: Vec<String>,
    /// For [`super::Hosts`], which is called once the lock is released.
    pub power_changes: Vec<Power>,
    pub queue: super::queue::Queue,
    /// When each of these instances is to be retired.
    pub retirements: BTreeMap<String, Timestamp>,
    serial: u64,
}

pub(super) struct Capacity {
    pub size: String,
    pub zone: Option<String>,
    pub instances: usize,
}

pub(super) enum Power {
    On(Host),
    Off(Host),
    /// Copy this host's disk into the image of this id.
    Capture(Host, String),
}

impl Shared {
    pub fn new(loopback: Loopback) -> Self {
        Self {
            behaviour: Behaviour::default(),
            loopback,
            key_pairs: BTreeMap::new(),
            images: BTreeMap::from([(IMAGE.into(), Image::public(IMAGE))]),
            instance_profiles: Vec::new(),
            capacity: Vec::new(),
            quota: None,
            family_quotas: BTreeMap::new(),
            withdrawn_sizes: Vec::new(),
            omitted: Omitted::default(),
            dooms: Vec::new(),
            power_changes: Vec::new(),
            queue: Default::default(),
            retirements: BTreeMap::new(),
            serial: 0,
        }
    }

    /// Ids are scrambled, so that nothing can come to rely on their order.
    pub fn new_id(&mut self, prefix: &str) -> String {
        self.serial += 1;
        let unique = self.serial | u64::from(self.loopback.network()) << 48;
        format!("{prefix}-0{:016x}", unique.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }
}

impl Image {
    pub fn public(id: &str) -> Self {
        Self {
            id: id.into(),
            name: format!("public-{id}"),
            owner: AMAZON.into(),
            is_public: true,
            root_device: "/dev/sda1".into(),
            created: Timestamp::UNIX_EPOCH,
            tags: Tags::new(),
        }
    }
}

#[derive(Default)]
pub(super) struct Region {
    pub instances: BTreeMap<String, Instance>,
    pub volumes: BTreeMap<String, Volume>,
    pub snapshots: BTreeMap<String, Snapshot>,
    pub images: BTreeMap<String, Image>,
    pub vpcs: BTreeMap<String, Vpc>,
    pub subnets: BTreeMap<String, Subnet>,
    pub groups: BTreeMap<String, Group>,
    pub interfaces: BTreeMap<String, Interface>,
    pub addresses: BTreeMap<String, Address>,
    pub spot_requests: BTreeMap<String, SpotRequest>,
    pub key_pairs: BTreeMap<String, KeyPair>,
    pub launch_templates: BTreeMap<String, LaunchTemplate>,
    pub scaling_groups: BTreeMap<String, super::model::ScalingGroup>,
    /// Launches by ClientToken and, where the request fixed one, zone.
    pub tokens: HashMap<(String, Option<String>), TokenUse>,
    /// Volumes by ClientToken.
    pub volume_tokens: HashMap<String, String>,
    pub buckets: Buckets,
    /// When each instance that is between states arrives.
    pub arrivals: BTreeMap<String, Instant>,
}

/// One region with everything that a call on it needs.
pub(super) struct Ec2<'a> {
    pub place: Place,
    pub here: &'a mut Region,
    pub shared: &'a mut Shared,
}

pub(super) fn find<'a, T>(resources: &'a BTreeMap<String, T>, id: &str) -> Reply<&'a T> {
    resources.get(id).ok_or_else(|| AwsError::not_found(id))
}

pub(super) fn find_mut<'a, T>(resources: &'a mut BTreeMap<String, T>, id: &str) -> Reply<&'a mut T> {
    resources.get_mut(id).ok_or_else(|| AwsError::not_found(id))
}

impl Ec2<'_> {
    pub fn zones(&self) -> [String; 3] {
        ['a', 'b', 'c'].map(|letter| format!("{}{letter}", self.place.region))
    }

    /// An instance as a caller can reach it: a new one may not have propagated yet.
    pub fn instance(&mut self, id: &str) -> Reply<&mut Instance> {
        if !id.starts_with("i-") {
            return Err(AwsError::new("InvalidInstanceID.Malformed", format!("Invalid id: \"{id}\"")));
        }
        self.here
            .instances
            .get_mut(id)
            .filter(|found| found.is_visible() && !self.shared.omitted.covers(id))
            .ok_or_else(|| AwsError::not_found(id))
    }

    /// Puts an instance into `Pending`, `Stopping` or `ShuttingDown`, from where time moves it on.
    pub fn begin(&mut self, id: &str, passing: State, reason: Option<&str>) {
        let Some(instance) = self.here.instances.get_mut(id) else { return };
        if instance.state == State::Running {
            self.shared.power_changes.push(Power::Off(instance.host()));
        }
        instance.state = passing;
        instance.state_reason = reason.map(Into::into);
        let wait: Duration = match passing {
            State::Pending => self.shared.behaviour.boot_time,
            _ => self.shared.behaviour.shutdown_time,
        };
        self.here.arrivals.insert(id.into(), Instant::now() + wait);
    }

    pub fn advance(&mut self) {
        self.time_hooks_out();
        let now = Instant::now();
        let due: Vec<_> = self.here.arrivals.extract_if(.., |_, at| *at <= now).map(|(id, _)| id).collect();
        for id in due {
            let Some(instance) = self.here.instances.get_mut(&id) else { continue };
            match (instance.state, instance.doom.take()) {
                (State::Pending, None) => {
                    instance.state = State::Running;
                    self.shared.power_changes.push(Power::On(instance.host()));
                }
                (State::Stopping, _) => instance.state = State::Stopped,
                (_, doom) => {
                    instance.state = State::Terminated;
                    instance.state_reason = doom.or(instance.state_reason.take());
                    self.release_resources(&id);
                }
            }
        }
    }

    fn release_resources(&mut self, id: &str) {
        let Some(instance) = self.here.instances.get_mut(id) else { return };
        let (volumes, interfaces) =
            (std::mem::take(&mut instance.volumes), std::mem::take(&mut instance.interfaces));
        let (spot_request, request) = (instance.spot_request.clone(), instance.request.clone());
        for volume in volumes {
            let attachment = self.here.volumes.get_mut(&volume).and_then(|volume| volume.attachment.take());
            if attachment.is_some_and(|attachment| attachment.delete_on_termination) {
                self.here.volumes.remove(&volume);
            }
        }
        for interface in interfaces {
            let attachment =
                self.here.interfaces.get_mut(&interface).and_then(|found| found.attachment.take());
            if attachment.is_some_and(|attachment| attachment.delete_on_termination) {
                self.remove_interface(&interface);
            }
        }
        match spot_request.and_then(|id| self.here.spot_requests.get_mut(&id)) {
            Some(spot) if spot.state != "active" => {}
            Some(spot) if spot.persistent => {
                let spot = spot.id.clone();
                self.replace_spot_instance(&spot, &request);
            }
            Some(spot) => spot.state = "closed",
            None => {}
        }
    }
}
