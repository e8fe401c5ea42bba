//! `create`.

use clap::Args;
use natron_schemas::MachineName;

use super::{
    order::{Order, Overrides},
    report,
};
use crate::{flags::Consent, setup::Setup};

#[derive(Debug, Args)]
pub struct Create {
    /// The profile that the machines are made from
    profile: String,
    /// A name for each machine, and any settings that outrank the profile's, such as size=t3.large or grains.role=db
    #[arg(required = true, value_name = "NAME|KEY=VALUE")]
    names: Vec<MachineName>,
    #[command(flatten)]
    overrides: Overrides,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Accepted for the sake of scripts; `create` never asks
    #[arg(short, long, hide = true)]
    yes: bool,
}

impl Create {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let order = Order::from_words(setup, self.profile, self.names, self.overrides).await?;
        let output = setup.output();
        order
            .run(Consent { yes: true, dry_run: self.dry_run }, &output)
            .await?
            .or_print(|job| report::print(&output, job))
    }
}
