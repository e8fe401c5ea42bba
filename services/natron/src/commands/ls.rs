//! `ls`.

use clap::Args;
use natron_schemas::{
    Failure, Instance, InstanceState, JobId, MachineName, Placement,
    query::{MachineView, Machines},
};
use serde::Serialize;

use crate::{client::Client, setup::Setup};

pub const HEADINGS: [&str; 10] =
    ["NAME", "STATUS", "PROVIDER", "ACCOUNT", "REGION", "INSTANCE", "STATE", "SIZE", "ADDRESS", "ERROR"];

#[derive(Debug, Args)]
pub struct Ls {
    /// Only these
    names: Vec<MachineName>,
    /// Only under this provider
    #[arg(long)]
    provider: Option<String>,
    /// Only in this region, even if no profile names it
    #[arg(short = 'L', long, value_name = "REGION")]
    location: Option<String>,
    /// Include instances that have ended but are still listed
    #[arg(short, long)]
    all: bool,
    /// Ask no cloud: show Natron's own records as they stand
    #[arg(long)]
    records: bool,
}

#[derive(Serialize)]
struct Listing<'a> {
    machines: &'a [Row],
    unreadable: &'a [Failure],
}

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
        if let Some(Instance { id, state, image, size, public_ips, private_ips, .. }) = instance.cloned() {
            (row.id, row.state, row.image, row.size) = (Some(id), Some(state), Some(image), Some(size));
            (row.public_ips, row.private_ips) = (public_ips, private_ips);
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

impl From<MachineView> for Row {
    fn from(
        MachineView { name, status, placement, instance, profile, minion, job, error }: MachineView,
    ) -> Self {
        Self {
            profile,
            minion,
            job,
            error,
            ..Self::new(name.to_string(), status, Some(&placement), instance.as_ref())
        }
    }
}

impl Ls {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let Self { names, provider, location, all, records } = self;
        let question = Machines {
            names,
            provider,
            location,
            terminated: all,
            records_only: records,
            ..Machines::default()
        };
        let page = Client::connect(setup).await?.machines(question).await?;
        let rows: Vec<Row> = page.machines.into_iter().map(Row::from).collect();
        let document = Listing { machines: &rows, unreadable: &page.unreadable };
        let cells = rows.iter().cloned().map(|row| {
            let error = row.error.as_ref().and_then(|error| error.message.lines().next()).map(String::from);
            row.cells(error)
        });
        setup.output().print_with_table(&document, HEADINGS, cells)?;
        Ok(is_complete(&page.unreadable))
    }
}

/// Names each place that could not be read.
pub fn is_complete(unreadable: &[Failure]) -> bool {
    unreadable.iter().for_each(|failure| eprintln!("natron: the list is incomplete: {failure}"));
    unreadable.is_empty()
}
