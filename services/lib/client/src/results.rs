//! The documents that the command line prints with `--out json`, and that the gateway serves.

use natron_schemas::{
    Failure, Instance, InstanceState, JobId, Masters, Owner, Placement, Time,
    event::LogEntry,
    fleet::Summary,
    query::{JobView, MachinePage, MachineView},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A machine as results show it. Every field is always there.
#[derive(Clone, Default, Serialize, JsonSchema)]
#[schemars(rename = "Machine")]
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
    pub created_by: Option<String>,
    pub protected: Option<bool>,
    pub expires: Option<Time>,
    /// Those that have its key, if they have names.
    pub masters: Masters,
    /// Why it is not in the balancers that its settings name.
    pub out_of_service: Option<String>,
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

    pub fn address(&self) -> Option<&String> {
        self.public_ips.iter().chain(&self.private_ips).next()
    }
}

impl From<MachineView> for Row {
    fn from(view: MachineView) -> Self {
        let row = Self::new(
            view.name.to_string(),
            view.status.to_string(),
            Some(&view.placement),
            view.instance.as_ref(),
        );
        Self {
            profile: view.profile,
            minion: view.minion,
            job: view.job,
            error: view.error,
            owner: view.owner,
            created: view.created,
            created_by: view.created_by,
            protected: Some(view.protected),
            expires: view.expires,
            masters: view.masters,
            out_of_service: view.out_of_service,
            ..row
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct MachineList {
    pub machines: Vec<Row>,
    /// Places that could not be read. Machines there may be missing from the list.
    pub unreadable: Vec<Failure>,
}

impl From<MachinePage> for MachineList {
    fn from(page: MachinePage) -> Self {
        Self { machines: page.machines.into_iter().map(Row::from).collect(), unreadable: page.unreadable }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct JobList {
    pub jobs: Vec<JobView>,
}

#[derive(Serialize, JsonSchema)]
pub struct FleetList {
    pub fleets: Vec<Summary>,
}

/// The output of the latest machine of a name.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Logs {
    pub entries: Vec<LogEntry>,
    /// Why the machine has failed, if it has.
    pub failure: Option<Failure>,
    /// Whether the name has any output or a record.
    pub is_known: bool,
    /// The place in the stream from which later output can be read.
    pub next: u64,
}

/// The body of every refusal over HTTP.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: Failure,
    /// The job that has ended with this error, if the request got that far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobId>,
}

impl From<Failure> for ErrorBody {
    fn from(error: Failure) -> Self {
        Self { error, job: None }
    }
}

impl From<ErrorBody> for Failure {
    fn from(body: ErrorBody) -> Self {
        body.error
    }
}
