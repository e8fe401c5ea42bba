//! The `prepare` call: turns names into ids, and finds mistakes before anything is launched.

mod catalogue;
mod limits;
mod network;

use std::{mem, sync::Arc, time::Duration};

use natron_bus::{Batcher, Window};
use natron_schemas::{
    Digest, Failure, Placement, Site,
    cloud::{LaunchSettings, Prepare, Prepared},
    code,
    ec2::{BlockDevice, ElasticIp, Settings},
};

use crate::{
    Executor,
    client::{Connector, Ec2},
    error::Class,
    request,
};

/// AWS suggests batches of about this size.
const LARGEST_BATCH: u32 = 100;
const WINDOW: Window =
    Window { quiet: Duration::from_millis(15), longest: Duration::from_millis(300), size: 1000 };

/// Requests that come together and name the same things share their look-ups. Nothing is kept for later ones.
pub struct LookUps(Batcher<(Site, Digest), Settings, (Placement, Settings)>);

impl LookUps {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self(Batcher::new(WINDOW, move |(site, _), same: Vec<Settings>| {
            let connector = connector.clone();
            async move {
                let Some(settings) = same.first() else { return Ok(Vec::new()) };
                let ec2 = connector.locate(site, None).await?;
                let resolved = Box::pin(resolve(&ec2, settings)).await?;
                Ok(vec![(ec2.placement, resolved); same.len()])
            }
        }))
    }

    async fn resolve(&self, site: Site, mut settings: Settings) -> Result<(Placement, Settings), Failure> {
        let (user_data, tags) = (settings.user_data.take(), mem::take(&mut settings.tags));
        let (placement, resolved) = self.0.submit((site, Digest::of(&settings)), settings).await?;
        Ok((placement, Settings { user_data, tags, ..resolved }))
    }
}

impl Executor {
    pub async fn prepare(self: Arc<Self>, question: Prepare) -> Result<Prepared, Failure> {
        let settings = self.settings.open(&question.settings).await?;
        limits::check(&settings, &question.site.region)?;
        let (placement, settings) = self.look_ups.resolve(question.site, Settings::clone(&settings)).await?;
        Ok(Prepared {
            placement,
            alike: Digest::of(&settings),
            choices: request::choices(&settings).try_into().unwrap_or(u32::MAX),
            batch: if claims_something_unique(&settings) { 1 } else { LARGEST_BATCH },
            settings: self.context.bus.seal(&LaunchSettings::Ec2(Box::new(settings))).await?,
        })
    }
}

/// The look-ups run together, and all their mistakes are reported together.
async fn resolve(ec2: &Ec2, given: &Settings) -> Result<Settings, Failure> {
    let (network, source, sizes, key_pair, snapshots) = tokio::join!(
        network::resolve(ec2, given),
        catalogue::source(ec2, given),
        catalogue::check_sizes(ec2, given),
        catalogue::check_key_pair(ec2, given),
        catalogue::check_snapshots(ec2, given),
    );
    let mistakes =
        [source.clone().err(), network.clone().err(), sizes.err(), key_pair.err(), snapshots.err()];
    if let Some(failure) = Failure::join(mistakes.into_iter().flatten()) {
        return Err(failure);
    }
    let source = source?;
    let mut settings = Settings {
        image: source.image,
        image_owners: Vec::new(),
        launch_template: source.template,
        ..network?
    };
    if let Some(root) = source.root_device.filter(|_| settings.delete_root_volume == Some(true)) {
        delete_with_instance(&mut settings.block_devices, root);
    }
    Ok(settings)
}

fn delete_with_instance(devices: &mut Vec<BlockDevice>, device: String) {
    if devices.iter().all(|mapped| mapped.device != device) {
        devices.push(BlockDevice { device: device.clone(), ..BlockDevice::default() });
    }
    for mapped in devices.iter_mut().filter(|mapped| mapped.device == device) {
        mapped.ebs.get_or_insert_default().delete_on_termination = Some(true);
    }
}

fn claims_something_unique(settings: &Settings) -> bool {
    settings.volumes.iter().any(|volume| volume.id.is_some())
        || settings.interfaces.iter().any(|it| {
            it.id.is_some()
                || !it.private_ips.is_empty()
                || matches!(it.elastic_ip, Some(ElasticIp::Existing(_)))
        })
}

fn mistake(message: impl Into<String>) -> Failure {
    Failure::new(code::BAD_CONFIG, message)
}

/// For a look-up that only checks. A policy written for salt-cloud need not allow it, and the launch checks again.
fn if_allowed<T>(outcome: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(failure) if Class::of(&failure) == Class::Forbidden || failure.is("InvalidAction") => Ok(None),
        outcome => outcome.map(Some),
    }
}
