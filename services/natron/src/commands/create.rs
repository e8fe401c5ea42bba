//! `create`, `apply` and `plan`.

use std::path::PathBuf;

use clap::Args;
use natron_config_resolver::{LoadedMap, flag_overrides, word_overrides};
use natron_schemas::{
    MachineName, Sealed, Settings,
    request::{self, Provision, Request},
};

use super::{operator, plan, report};
use crate::{
    client::{Client, new_job_id},
    flags::Consent,
    setup::Setup,
};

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

#[derive(Debug, Args)]
pub struct Apply {
    #[command(flatten)]
    pub map: Map,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Debug, Args)]
pub struct Map {
    /// A map file, here or in `cloud.maps.d`
    #[arg(value_name = "MAP")]
    pub file: PathBuf,
    /// Only these machines of the map, and those that they require
    pub names: Vec<MachineName>,
    /// Also destroy every machine that is not in the map; needs `enable_hard_maps: True`
    #[arg(short = 'H', long)]
    pub hard: bool,
    /// A YAML file of settings for every machine, as weak as those of the cloud file
    #[arg(long, value_name = "FILE")]
    pub defaults: Option<PathBuf>,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(Debug, Clone, Args)]
pub struct Overrides {
    /// The region, whatever the files say
    #[arg(short = 'L', long, value_name = "REGION")]
    pub location: Option<String>,
    /// Only launch: install no minion, whatever the files say
    #[arg(long)]
    no_deploy: bool,
    /// Leave the uploaded files on the machine
    #[arg(short, long)]
    keep_tmp: bool,
    /// Arguments for the deploy script, where no provider or profile sets any
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    script_args: Option<String>,
    #[arg(skip)]
    words: Settings,
}

impl Overrides {
    /// They can hold passwords.
    async fn sealed(&self, setup: &Setup, client: &Client) -> anyhow::Result<Option<Sealed<Settings>>> {
        let (location, script_args) = (self.location.as_deref(), self.script_args.as_deref());
        let mut settings = self.words.clone();
        settings.extend(flag_overrides(location, self.no_deploy, self.keep_tmp, script_args));
        if settings.is_empty() {
            return Ok(None);
        }
        operator::vouch(setup, client, vec![&mut settings]).await?;
        Ok(Some(client.bus.seal(&settings).await?))
    }
}

/// A request, and the client to send it with.
pub struct Order {
    pub client: Client,
    pub request: Request,
    names: Vec<MachineName>,
}

impl Order {
    pub async fn from_profile(
        setup: &Setup,
        profile: String,
        names: Vec<MachineName>,
        overrides: &Overrides,
    ) -> anyhow::Result<Self> {
        let mut provision = Provision {
            job: new_job_id()?,
            profile,
            names: names.clone(),
            overrides: Settings::new(),
            sealed_overrides: None,
            confirmed: None,
        };
        Request::Provision(provision.clone()).check()?;
        let client = Client::connect(setup).await?;
        if let Some(hosts) = natron_config_resolver::load_hosts(&setup.config_dir, &provision.profile, &names)
        {
            return Self::from_loaded(setup, client, hosts, Vec::new(), false, overrides).await;
        }
        provision.sealed_overrides = overrides.sealed(setup, &client).await?;
        Ok(Self { client, request: Request::Provision(provision), names })
    }

    pub async fn from_map(setup: &Setup, map: &Map) -> anyhow::Result<Self> {
        let loaded = natron_config_resolver::load_map(&setup.config_dir, &map.file, map.defaults.as_deref())?;
        let client = Client::connect(setup).await?;
        Self::from_loaded(setup, client, loaded, map.names.clone(), map.hard, &map.overrides).await
    }

    pub async fn from_loaded(
        setup: &Setup,
        client: Client,
        mut loaded: LoadedMap,
        only: Vec<MachineName>,
        hard: bool,
        overrides: &Overrides,
    ) -> anyhow::Result<Self> {
        loaded.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        let layers = loaded.machines.iter_mut().map(|entry| &mut entry.overrides).collect();
        operator::vouch(setup, &client, layers).await?;
        let request = Request::Apply(request::Apply {
            job: new_job_id()?,
            machines: Vec::new(),
            sealed_machines: Some(client.bus.seal(&loaded.machines).await?),
            only,
            overrides: Settings::new(),
            sealed_overrides: overrides.sealed(setup, &client).await?,
            hard,
            confirmed: None,
        });
        Ok(Self { client, request, names: loaded.machines.into_iter().map(|entry| entry.name).collect() })
    }

    pub async fn run(
        &self,
        consent: Consent,
        output: &crate::output::Output,
    ) -> anyhow::Result<plan::Outcome> {
        if consent.yes && !consent.dry_run {
            self.client.finish_interrupted_work_on(self.names.clone()).await?;
        }
        plan::run(&self.client, self.request.clone(), consent, output).await
    }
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

impl Apply {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let (order, output) = (Order::from_map(setup, &self.map).await?, setup.output());
        order.run(self.consent, &output).await?.or_print(|job| report::print(&output, job))
    }
}
