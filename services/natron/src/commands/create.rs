//! `create`.

use clap::Args;
use natron_config_resolver::word_overrides;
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
    pub async fn run(mut self, setup: &Setup) -> anyhow::Result<bool> {
        let words: Vec<_> = self.names.iter().filter_map(|word| word.as_str().split_once('=')).collect();
        if !words.is_empty() {
            self.overrides.words = word_overrides(&setup.config_dir, &words)?;
            self.names.retain(|word| !word.as_str().contains('='));
        }
        let order = Order::from_profile(setup, self.profile, self.names, &self.overrides).await?;
        let output = setup.output();
        order
            .run(Consent { yes: true, dry_run: self.dry_run }, &output)
            .await?
            .or_print(|job| report::print(&output, job))
    }
}
