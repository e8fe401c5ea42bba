//! A machine in a result.

use natron_schemas::{
    Failure, Instance, InstanceState, JobId, Owner, Placement, Time,
    query::{DetailedMachine, MachineView},
};
use serde::Serialize;
use serde_json::Value;

pub const HEADINGS: [&str; 10] =
    ["NAME", "STATUS", "PROVIDER", "ACCOUNT", "REGION", "INSTANCE", "STATE", "SIZE", "ADDRESS", "ERROR"];

/// A machine as results show it. Every field is always there.
#[derive(Clone, Default, Serialize)]
pub struct Row {
    pub name: String,
    pub status: String,
    pub provider: Option<String>,
    pub account: Option<String>,
    pub region: Option<String>,
    pub id: Option<String>,
    pub state: Option<InstanceState>,
    pub image: Option<String>,
    pub size: Option<String>,
    pub public_ips: Vec<String>,
    pub private_ips: Vec<String>,
    pub profile: Option<String>,
    pub minion: Option<String>,
    pub job: Option<JobId>,
    pub error: Option<Failure>,
    pub zone: Option<String>,
    pub owner: Option<Owner>,
    pub created: Option<Time>,
    pub protected: Option<bool>,
    pub expires: Option<Time>,
    /// These two take time to find out, so they are null unless asked for.
    pub drift: Option<Value>,
    pub answers: Option<bool>,
}

impl Row {
    pub fn new(
        name: String,
        status: String,
        placement: Option<&Placement>,
        instance: Option<&Instance>,
    ) -> Self {
        let mut row = Self { name, status, ..Self::default() };
        if let Some(Placement { provider, account, region, .. }) = placement.cloned() {
            (row.provider, row.account, row.region) = (Some(provider), Some(account), Some(region));
        }
        if let Some(Instance { id, state, image, size, public_ips, private_ips, zone, .. }) =
            instance.cloned()
        {
            (row.id, row.state, row.image, row.size) = (Some(id), Some(state), Some(image), Some(size));
            (row.public_ips, row.private_ips, row.zone) = (public_ips, private_ips, zone);
        }
        row
    }

    pub fn cells(self, error: Option<String>) -> [String; 10] {
        let Self {
            name, status, provider, account, region, id, state, size, public_ips, private_ips, ..
        } = self;
        let (state, address) =
            (state.map(|state| state.to_string()), public_ips.into_iter().chain(private_ips).next());
        [Some(name), Some(status), provider, account, region, id, state, size, address, error]
            .map(Option::unwrap_or_default)
    }
}

impl From<DetailedMachine> for Row {
    fn from(DetailedMachine { view, owner, created, protected, expires }: DetailedMachine) -> Self {
        let MachineView { name, status, placement, instance, profile, minion, job, error } = view;
        let row = Self::new(name.to_string(), status, Some(&placement), instance.as_ref());
        Self { profile, minion, job, error, owner, created, protected: Some(protected), expires, ..row }
    }
}
