//! Every stream and bucket, with its limits.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use async_nats::jetstream::{
    self, ErrorCode,
    context::{CreateStreamErrorKind, GetStreamErrorKind},
    stream::{Config, DiscardPolicy, Info, RetentionPolicy, StorageType},
};
use natron_schemas::{Code, Failure, subject};

use crate::{Bus, Settings, server::ServerVersion, unavailable};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
const FOREVER: Duration = Duration::ZERO;
/// For lost streams.
const LOOK_EVERY: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Requests,
    Commands,
    Facts,
    Events,
    Logs,
    Salt,
    Hooks,
    DeadLetters,
    History,
    /// What lies under a bucket.
    Of(Bucket),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bucket {
    /// The coordinator's records.
    Jobs,
    Machines,
    Launches,
    /// Who is doing what, for work that must not run twice at once. Entries last a day.
    Leases,
    /// The bridge's notes on whose each minion key is.
    Keys,
    /// The registrar's pinned SSH host keys.
    HostKeys,
    /// Large files for jobs under way, encrypted.
    Blobs,
    /// How much of each cloud rate limit is spent. In memory only.
    Pace,
    /// Which further Salt tags the bridge relays.
    Relay,
    /// The reactor's limits, counts, timers and history. Entries last a week.
    Reactor,
    /// The fleet-controller's records.
    Fleets,
    /// The fleet-controller's records of baked images.
    Images,
    /// The resolver's templates, and their files.
    Templates,
    /// The coordinator's digests of tokens, and what it has promised under each `at_most`.
    Access,
    /// The format of all the rest.
    Store,
}

impl Bucket {
    pub const ALL: [Self; 15] = [
        Self::Jobs,
        Self::Machines,
        Self::Launches,
        Self::Leases,
        Self::Keys,
        Self::HostKeys,
        Self::Blobs,
        Self::Pace,
        Self::Relay,
        Self::Reactor,
        Self::Fleets,
        Self::Images,
        Self::Templates,
        Self::Access,
        Self::Store,
    ];

    pub fn name(self) -> &'static str {
        self.layout().0
    }

    fn layout(self) -> (&'static str, Duration) {
        match self {
            Self::Jobs => ("natron_jobs", WEEK),
            Self::Machines => ("natron_machines", FOREVER),
            Self::Launches => ("natron_launches", FOREVER),
            Self::Leases => ("natron_leases", DAY),
            Self::Keys => ("natron_keys", FOREVER),
            Self::HostKeys => ("natron_host_keys", 30 * DAY),
            Self::Blobs => ("natron_blobs", WEEK),
            Self::Pace => ("natron_pace", HOUR),
            Self::Relay => ("natron_relay", FOREVER),
            Self::Reactor => ("natron_reactor", WEEK),
            Self::Fleets => ("natron_fleets", FOREVER),
            Self::Images => ("natron_images", FOREVER),
            Self::Templates => ("natron_profiles", FOREVER),
            Self::Store => ("natron_store", FOREVER),
            Self::Access => ("natron_access", FOREVER),
        }
    }

    pub fn subject(self, key: &str) -> String {
        format!("$KV.{}.{key}", self.name())
    }
}

impl Stream {
    pub const PLAIN: [Self; 9] = [
        Self::Requests,
        Self::Commands,
        Self::Facts,
        Self::Events,
        Self::Logs,
        Self::Salt,
        Self::Hooks,
        Self::DeadLetters,
        Self::History,
    ];

    /// In the order in which work flows.
    pub const WORK_QUEUES: [Self; 3] = [Self::Requests, Self::Commands, Self::Facts];
    pub const WITH_DURABLE_CONSUMERS: [Self; 6] =
        [Self::Requests, Self::Commands, Self::Facts, Self::Events, Self::Salt, Self::Hooks];

    /// With those under the buckets.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::PLAIN.into_iter().chain(Bucket::ALL.map(Self::Of))
    }

    pub fn name(self) -> String {
        self.config().name
    }

    /// The filter for all that it holds.
    pub fn subjects(self) -> String {
        self.config().subjects.concat()
    }

    /// The key under `natron.stream_megabytes`.
    pub fn setting(self) -> String {
        self.name().trim_start_matches("NATRON_").to_lowercase()
    }

    fn config(self) -> Config {
        let history = |name: &str, prefix: &str, max_age, megabytes: i64| Config {
            name: format!("NATRON_{name}"),
            subjects: vec![format!("{prefix}.>")],
            max_age,
            max_bytes: megabytes << 20,
            duplicate_window: 2 * MINUTE,
            ..Config::default()
        };
        // A full queue refuses new work, where a full history forgets its oldest entries.
        let queue = |name, prefix, megabytes| Config {
            retention: RetentionPolicy::WorkQueue,
            discard: DiscardPolicy::New,
            ..history(name, prefix, WEEK, megabytes)
        };
        match self {
            Self::Requests => queue("REQUESTS", subject::REQUEST, 64),
            // The long window lets the coordinator repeat an unanswered command without doubling one that still runs.
            Self::Commands => Config { duplicate_window: HOUR, ..queue("COMMANDS", subject::COMMAND, 256) },
            Self::Facts => queue("FACTS", subject::FACT, 256),
            Self::Events => history("EVENTS", subject::EVENT, WEEK, 256),
            Self::Logs => history("LOGS", subject::LOG, WEEK, 128),
            Self::Salt => history("SALT", subject::SALT, DAY, 128),
            Self::Hooks => Config { duplicate_window: DAY, ..history("HOOKS", subject::HOOK, DAY, 32) },
            Self::DeadLetters => history("DEAD_LETTERS", subject::DEAD_LETTER, 30 * DAY, 32),
            Self::History => history("HISTORY", subject::HISTORY, 365 * DAY, 256),
            // Spelled out, because the client's `create_key_value` fails on nats-server 2.9.
            Self::Of(bucket) => Config {
                name: format!("KV_{}", bucket.name()),
                subjects: vec![bucket.subject(">")],
                max_age: bucket.layout().1,
                max_bytes: -1,
                max_messages_per_subject: 1,
                discard: DiscardPolicy::New,
                allow_rollup: true,
                deny_delete: true,
                storage: if bucket == Bucket::Pace { StorageType::Memory } else { StorageType::File },
                ..Config::default()
            },
        }
    }
}

/// What the settings ask of the streams.
struct StreamSettings {
    replicas: Option<usize>,
    megabytes: BTreeMap<String, f64>,
    history_age: Option<Duration>,
}

impl StreamSettings {
    fn of(settings: &Settings) -> Result<Self, Failure> {
        let replicas = settings.get("stream_replicas")?;
        if replicas.is_some_and(|replicas| !(1..=5).contains(&replicas)) {
            return Err(Failure::new(Code::BadConfig, "natron.stream_replicas must be from 1 to 5"));
        }
        let megabytes: BTreeMap<String, f64> = settings.get("stream_megabytes")?.unwrap_or_default();
        let known: Vec<_> = Stream::PLAIN.into_iter().map(Stream::setting).collect();
        if let Some(unknown) = megabytes.keys().find(|key| !known.contains(key)) {
            let message = format!("natron.stream_megabytes.{unknown}: the streams are {}", known.join(", "));
            return Err(Failure::new(Code::BadConfig, message));
        }
        let days: Option<std::num::NonZeroU16> = settings.get("history_days")?;
        Ok(Self { replicas, megabytes, history_age: days.map(|days| DAY * days.get().into()) })
    }

    /// What the settings do not mention stays as it is.
    fn applied_to(&self, stream: Stream, config: Config) -> Config {
        let limit =
            self.megabytes.get(&stream.setting()).map(|megabytes| (megabytes * f64::from(1 << 20)) as i64);
        Config {
            max_bytes: limit.unwrap_or(config.max_bytes),
            max_age: self.history_age.filter(|_| stream == Stream::History).unwrap_or(config.max_age),
            num_replicas: self.replicas.unwrap_or(config.num_replicas),
            ..config
        }
    }
}

impl Bus {
    /// Creates what is missing. It never changes or deletes anything.
    pub async fn ensure_topology(&self, settings: &Settings) -> Result<(), Failure> {
        let asked = StreamSettings::of(settings)?;
        let num_replicas = self.replicas(&asked)?;
        let ensure = |stream: Stream| {
            let config = asked.applied_to(stream, Config { num_replicas, ..stream.config() });
            async move {
                let made = self.jetstream.get_or_create_stream(config).await;
                made.map_err(|error| match error.kind() {
                    CreateStreamErrorKind::JetStream(cause)
                        if cause.error_code() == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED =>
                    {
                        no_cluster(num_replicas)
                    }
                    _ => {
                        unavailable(format!("set up the stream {} (is JetStream on?)", stream.name()), error)
                    }
                })
            }
        };
        futures::future::try_join_all(Stream::all().map(ensure)).await.map(drop)
    }

    /// As [`Bus::ensure_topology`], for the coordinator. It fails with `forbidden` under the permissions of another version.
    pub async fn set_up_topology(&self, settings: &Settings) -> Result<(), Failure> {
        let creation = format!("$JS.API.STREAM.CREATE.{}", Stream::Of(Bucket::Store).name());
        let refused = self.refusal_of(&creation);
        tokio::select! {
            biased;
            () = refused => Err(Failure::new(
                Code::Forbidden,
                "the bus does not let the coordinator make its streams; give it what `natron permissions` prints today",
            )),
            outcome = self.ensure_topology(settings) => outcome,
        }
    }

    /// Gives the streams the sizes and the number of replicas that the settings name.
    pub async fn apply_stream_settings(&self, settings: &Settings) -> Result<(), Failure> {
        let asked = StreamSettings::of(settings)?;
        for stream in Stream::all() {
            let Info { config: found, cluster, .. } = self.info(stream).await?;
            let wanted = asked.applied_to(stream, found.clone());
            // A single server may accept the number, and keep one copy.
            if wanted.num_replicas > found.num_replicas
                && cluster.is_none_or(|cluster| cluster.name.is_none())
            {
                return Err(no_cluster(wanted.num_replicas));
            }
            if wanted != found {
                let change = format!("{} replicas and {} bytes", wanted.num_replicas, wanted.max_bytes);
                let doing = format!("give the stream {} {change}", wanted.name);
                tracing::info!("giving the stream {} {change}", wanted.name);
                self.jetstream.update_stream(wanted).await.map_err(|error| match error.kind() {
                    CreateStreamErrorKind::JetStream(cause) if !is_passing(&cause) => Failure::new(
                        Code::BadConfig,
                        format!(
                            "could not {doing}, as natron.stream_replicas and stream_megabytes ask: {cause}"
                        ),
                    ),
                    _ => unavailable(&doing, error),
                })?;
            }
        }
        Ok(())
    }

    /// Makes anew whatever the bus loses. Only the coordinator's user may.
    pub async fn keep_topology(&self, settings: &Settings) {
        let mut lacks_format = false;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let mut lost = Vec::new();
            for stream in Stream::all() {
                if self.is_connected() && self.is_missing(stream).await {
                    lost.push(stream.name());
                }
            }
            if !lost.is_empty() {
                // That one is in memory, so every restart loses it.
                if lost != [Stream::Of(Bucket::Pace).name()] {
                    tracing::error!("the bus has lost {}; making them anew, empty", lost.join(", "));
                }
                if let Err(failure) = self.ensure_topology(settings).await {
                    tracing::warn!("{failure}; still trying");
                }
            }
            if lacks_format || lost.contains(&Stream::Of(Bucket::Store).name()) {
                lacks_format = self.mark_format().await.is_err();
            }
        }
    }

    fn replicas(&self, asked: &StreamSettings) -> Result<usize, Failure> {
        let clustered = self.client.server_info().cluster.is_some();
        let replicas = asked.replicas.unwrap_or(if clustered { 3 } else { 1 });
        let version = self.server_version();
        if let Some(fault) =
            ServerVersion::parse(&version).fault_as_cluster().filter(|_| clustered && replicas > 1)
        {
            let message = format!(
                "a cluster of nats-server {version} {fault}; upgrade it to 2.15, or use a single server"
            );
            return Err(Failure::new(Code::Unsupported, message));
        }
        Ok(replicas)
    }

    pub async fn info(&self, stream: Stream) -> Result<Info, Failure> {
        let name = stream.name();
        let found = self.jetstream.get_stream(&name).await;
        Ok(found.map_err(|error| unavailable(format!("read {name}"), error))?.cached_info().clone())
    }

    /// Whether the server says that there is no such stream. Silence is not that.
    pub async fn is_missing(&self, stream: Stream) -> bool {
        self.jetstream.get_stream(stream.name()).await.is_err_and(|error| {
            matches!(error.kind(), GetStreamErrorKind::JetStream(cause) if cause.error_code() == ErrorCode::STREAM_NOT_FOUND)
        })
    }

    /// Whether the stream is known to have been created after this time.
    pub(crate) async fn is_younger(&self, stream: Stream, time: SystemTime) -> bool {
        let info = tokio::time::timeout(Duration::from_secs(2), self.info(stream)).await;
        info.is_ok_and(|info| info.is_ok_and(|info| SystemTime::from(info.created) > time))
    }

    /// How many messages a stream holds. For a queue, that is the work not yet done.
    pub async fn backlog(&self, stream: Stream) -> Result<u64, Failure> {
        Ok(self.info(stream).await?.state.messages)
    }

    /// The number of a stream's latest message.
    pub async fn last_sequence(&self, stream: Stream) -> Result<u64, Failure> {
        Ok(self.info(stream).await?.state.last_sequence)
    }

    /// Removes one message.
    pub async fn remove(&self, stream: Stream, sequence: u64) -> Result<(), Failure> {
        let removed = self.handle(stream).await?.delete_message(sequence).await;
        removed
            .map(drop)
            .map_err(|error| unavailable(format!("remove a message from {}", stream.name()), error))
    }

    pub async fn handle(&self, stream: Stream) -> Result<async_nats::jetstream::stream::Stream<()>, Failure> {
        self.jetstream
            .get_stream_no_info(stream.name())
            .await
            .map_err(|error| unavailable("name a stream", error))
    }
}

/// A cluster that is choosing a leader.
fn is_passing(error: &jetstream::Error) -> bool {
    [ErrorCode::CLUSTER_NOT_AVAILABLE, ErrorCode::CLUSTER_NOT_LEADER, ErrorCode::STREAM_OFFLINE]
        .contains(&error.error_code())
}

fn no_cluster(replicas: usize) -> Failure {
    Failure::new(
        Code::BadConfig,
        format!("natron.stream_replicas is {replicas}, but the bus is a single server"),
    )
}
