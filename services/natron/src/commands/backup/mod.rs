//! `backup` and `restore`.

mod file;

use std::num::NonZeroUsize;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use natron_bus::{Bucket, Bus, Records, Start, Stream};
use natron_schemas::{
    Bytes, Code, Failure, Instance, Owner, Time,
    internal::{FORMAT, broker::CheckRotation},
    query::{Machines, SealingKey},
    request::{Adopt, Submission},
    subject,
};

use self::file::{Entry, Header, Writer};
use super::report;
use crate::{
    client::{Client, new_job_id},
    setup::Setup,
};

/// Records come before the templates that they refer to. Queues and events are left out, since they would run again,
/// and so are tokens, since one may be revoked after the backup.
const SAVED: [Stream; 10] = [
    Stream::Of(Bucket::Machines),
    Stream::Of(Bucket::Fleets),
    Stream::Of(Bucket::Images),
    Stream::Of(Bucket::Templates),
    Stream::Of(Bucket::Keys),
    Stream::Of(Bucket::HostKeys),
    Stream::Of(Bucket::Jobs),
    Stream::History,
    Stream::Logs,
    Stream::DeadLetters,
];
const WRITES_AT_ONCE: usize = 64;

#[derive(Debug, Args)]
pub struct Restore {
    /// What `natron backup` has written. Of a folder, the latest backup is taken.
    file: PathBuf,
    /// Restore though the bus has machines or fleets. It keeps those, and gets the rest.
    #[arg(long)]
    force: bool,
}

pub async fn run(setup: &Setup, path: &Path, keep: Option<NonZeroUsize>) -> anyhow::Result<bool> {
    if keep.is_some() {
        std::fs::create_dir_all(path)
            .with_context(|| format!("--keep needs the folder {}", path.display()))?;
    }
    if !path.is_dir() {
        let has_content = path.metadata().is_ok_and(|file| file.len() > 0);
        anyhow::ensure!(
            !has_content || file::is_backup(path),
            "{} exists and is no backup, so it is left as it is; give another name",
            path.display()
        );
        return save(setup, path).await;
    }
    save(setup, &path.join(format!("natron-{}.backup", Time::now()))).await?;
    for old in series_in(path)?.iter().rev().skip(keep.map_or(usize::MAX, NonZeroUsize::get)) {
        std::fs::remove_file(old).with_context(|| format!("cannot remove {}", old.display()))?;
    }
    Ok(true)
}

/// The backups that are named by their times, oldest first.
fn series_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let time_of = |path: &Path| {
        path.file_name()?.to_str()?.strip_prefix("natron-")?.strip_suffix(".backup")?.parse::<Time>().ok()
    };
    let mut series: Vec<_> = folder
        .read_dir()?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| time_of(path).is_some())
        .collect();
    series.sort_by_key(|path| time_of(path));
    Ok(series)
}

async fn save(setup: &Setup, path: &Path) -> anyhow::Result<bool> {
    let client = Client::connect(setup).await?;
    let bus = client.bus()?;
    let sealing_key = client.query(&SealingKey {}).await?;
    let header =
        Header { format: FORMAT, taken: Time::now(), installation: setup.installation()?, sealing_key };
    let unwritable = || format!("cannot write {}", path.display());
    let mut writer = Writer::beside(path, &header).with_context(unwritable)?;
    let mut count = 0;
    for stream in SAVED {
        let mut reader = bus.read(stream, stream.subjects(), Start::Beginning);
        while let Some(item) = reader.next_stored().await? {
            writer
                .add(&Entry { subject: item.subject, body: Bytes(item.body.to_vec()) })
                .with_context(unwritable)?;
            count += 1;
        }
    }
    writer.finish(path).with_context(unwritable)?;
    eprintln!(
        "Saved {count} entries in {}. It can be restored only with the sealing key, so keep that too.",
        path.display()
    );
    Ok(true)
}

impl Restore {
    pub async fn run(mut self, setup: &Setup) -> anyhow::Result<bool> {
        if self.file.is_dir() {
            self.file = series_in(&self.file)?
                .pop()
                .with_context(|| format!("{} holds no backup", self.file.display()))?;
        }
        let damaged = || format!("{} is not a whole backup, so nothing was restored", self.file.display());
        let (header, entries) = file::read(&self.file).with_context(damaged)?;
        let client = Client::connect(setup).await?;
        self.check(setup, &client, &header).await.context("nothing was restored")?;
        let page = client.machines(Machines::default()).await?;
        if let Some(failure) = Failure::join(page.unreadable) {
            return Err(failure
                .context("nothing was restored, since the records are held against the cloud")
                .into());
        }
        let instances = page.machines.into_iter().filter_map(|machine| machine.instance);
        let living = instances.filter(|it| !it.state.is_over()).map(|it| (it.id.clone(), it)).collect();
        for fleet in write_all(client.bus()?, &entries, &living, self.force).await? {
            eprintln!("The fleet {fleet} is paused. Apply its file, or run `natron fleet resume {fleet}`.");
        }
        eprintln!("Restored the backup of {}. It holds no tokens, so create those anew.", header.taken);
        // What has been made or changed since has only its tags.
        let rebuild = Adopt { job: new_job_id()?, names: Vec::new(), provider: None, foreign: false };
        report::print(&setup.output(), &client.run(&Submission::Adopt(rebuild)).await?)
    }

    async fn check(&self, setup: &Setup, client: &Client, header: &Header) -> anyhow::Result<()> {
        let bus = client.bus()?;
        let installation = setup.installation()?;
        ensure!(
            header.format == FORMAT,
            "the backup has format {}, and this version of Natron reads {FORMAT}",
            header.format
        );
        ensure!(
            header.installation == installation,
            "the backup is of the installation {:?}, and this is {installation:?}",
            header.installation
        );
        if client.query(&SealingKey {}).await? != header.sealing_key
            && bus.call(&CheckRotation {}).await?.old_keys == 0
        {
            bail!(
                "the services lack the sealing key that the backup needs; add its line to their sealing.key"
            );
        }
        let has_machines = Records::all(bus).await?.values().any(|record| record.machine.is_some());
        if !self.force && (has_machines || natron_fleet_controller::has_work(bus).await?) {
            bail!("this bus has machines or fleets already; with --force it keeps those, and gets the rest");
        }
        Ok(())
    }
}

/// Returns the names of the fleets. Each step leaves what is there, so it can be run again after a failure.
async fn write_all(
    bus: &Bus,
    entries: &[Entry],
    living: &BTreeMap<String, Instance>,
    is_forced: bool,
) -> Result<Vec<String>, Failure> {
    for bucket in [Bucket::Templates, Bucket::HostKeys] {
        for_each(bucket, entries, |key, body| bus.restore(bucket, key, body)).await?;
    }
    let restore = |key, body| natron_coordinator::restore::machine(bus, key, body, living);
    let machines = for_each(Bucket::Machines, entries, restore).await?;
    // The note of a machine that has gone would claim its successor's key.
    let minions: BTreeSet<_> =
        machines.iter().flatten().filter_map(|it| it.minion()).map(|it| subject::token(&it.id)).collect();
    let is_kept =
        |key: &str| natron_salt_bridge::minion_in_key(key).is_none_or(|minion| minions.contains(minion));
    for (key, body) in in_bucket(Bucket::Keys, entries).filter(|(key, _)| is_kept(key)) {
        bus.restore(Bucket::Keys, key, body).await?;
    }
    for_each(Bucket::Jobs, entries, |key, body| natron_coordinator::restore::job(bus, key, body)).await?;
    for stream in SAVED.into_iter().filter(|stream| !matches!(stream, Stream::Of(_))) {
        if !is_forced || bus.backlog(stream).await? == 0 {
            let own = entries.iter().filter(|entry| subject::overlap(&stream.subjects(), &entry.subject));
            let publishing: Vec<_> =
                own.map(|it| bus.publish_bytes(it.subject.clone(), None, it.body.0.clone())).collect();
            stream::iter(publishing).buffered(WRITES_AT_ONCE).try_collect::<()>().await?;
        }
    }
    for_each(Bucket::Images, entries, |key, body| natron_fleet_controller::restore::image(bus, key, body))
        .await?;
    let owned_by =
        |owner: &Owner| living.values().filter(|it| it.guards.owner == *owner && !it.guards.spare).count();
    let fleets = for_each(Bucket::Fleets, entries, |key, body| {
        natron_fleet_controller::restore::fleet(bus, key, body, owned_by)
    });
    Ok(fleets.await?.into_iter().flatten().collect())
}

/// The last value of each key.
fn in_bucket(bucket: Bucket, entries: &[Entry]) -> impl Iterator<Item = (&str, &[u8])> {
    let prefix = bucket.subject("");
    let own =
        entries.iter().filter_map(|entry| Some((entry.subject.strip_prefix(&prefix)?, &entry.body.0[..])));
    BTreeMap::from_iter(own).into_iter()
}

/// A record that was damaged when it was saved is left out, with a warning.
async fn for_each<'a, T, F: Future<Output = Result<T, Failure>>>(
    bucket: Bucket,
    entries: &'a [Entry],
    restore: impl Fn(&'a str, &'a [u8]) -> F,
) -> Result<Vec<T>, Failure> {
    let mut outcomes = stream::iter(in_bucket(bucket, entries))
        .map(|(key, body)| restore(key, body))
        .buffered(WRITES_AT_ONCE);
    let mut restored = Vec::new();
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Err(failure) if failure.is(Code::DamagedRecord) => {
                eprintln!("warning: {failure}")
            }
            outcome => restored.push(outcome?),
        }
    }
    Ok(restored)
}
