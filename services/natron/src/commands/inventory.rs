//! `inventory rebuild` and `inventory import`. Neither changes anything in a cloud.

use clap::{Args, Subcommand};
use natron_schemas::{
    MachineName,
    request::{Adopt, Submission},
};

use super::report;
use crate::{
    client::{Client, new_job_id},
    setup::Setup,
};

#[derive(Debug, Subcommand)]
pub enum Inventory {
    /// Restore lost records from the tags of this installation's instances
    Rebuild(Which),
    /// Adopt machines that Natron did not make, such as salt-cloud's
    Import(Which),
}

#[derive(Debug, Args)]
pub struct Which {
    /// Only these
    names: Vec<MachineName>,
    /// Only under this provider
    #[arg(long)]
    provider: Option<String>,
    /// Accepted for the sake of scripts; this never asks
    #[arg(short, long, hide = true)]
    yes: bool,
}

impl Inventory {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let foreign = matches!(self, Self::Import(_));
        let (Self::Rebuild(Which { names, provider, .. }) | Self::Import(Which { names, provider, .. })) =
            self;
        let request = Submission::Adopt(Adopt { job: new_job_id()?, names, provider, foreign });
        report::print(&setup.output(), &Client::connect(setup).await?.run(&request).await?)
    }
}
