//! What a cloud supplies to the executor. Any method may be called twice, even at once.

use std::{sync::Arc, time::Duration};

use natron_runtime::Context;
use natron_schemas::{
    Code, Failure, Instance, InstanceState, Labels, MachineName, Message, Placement, Settings, Site,
    internal::cloud::{Comparison, ConsoleOutput, Handover, Launch, Selection, Terminate},
};

use crate::{
    boot::Boot,
    cloud::Cloud,
    operation::{Invocation, Operations},
};

/// Launch settings with nothing left to look up. [`natron_schemas::internal::cloud::Prepared`] explains the fields.
pub struct PreparedLaunch<S> {
    pub placement: Placement,
    pub settings: S,
    pub choices: u32,
    pub batch: u32,
    pub warnings: Vec<String>,
    pub image: Option<String>,
    pub pins: Settings,
}

/// An instance of a launch.
pub struct Launched {
    /// Its place in the launch, on a cloud that numbers them. Elsewhere its name says whose it is.
    pub index: i32,
    pub instance: Instance,
}

/// The cloud has said that an instance is over.
pub struct Ended<T> {
    pub previous: Option<InstanceState>,
    /// None if no listing showed it.
    pub before: Option<Arc<T>>,
    /// What outlives it, for the user.
    pub kept: Option<String>,
}

impl<T> Default for Ended<T> {
    fn default() -> Self {
        Self { previous: None, before: None, kept: None }
    }
}

pub struct BakedImage {
    pub id: String,
    pub state: ImageState,
}

#[derive(PartialEq)]
pub enum ImageState {
    Pending,
    Available,
    /// In the cloud's words.
    Failed(String),
}

/// The result of a call, from a future that any thread can run.
pub trait Reply<T>: Future<Output = Result<T, Failure>> + Send {}
impl<T, F: Future<Output = Result<T, Failure>> + Send> Reply<T> for F {}

/// A reply that is not whole must fail with [`crate::NO_REPLY`]. An instance that a reply lacks is only left out: the
/// executor decides when it has gone.
pub trait Driver: Sized + Send + Sync + 'static {
    type Settings: Message;
    /// An instance, with the details that only the driver needs.
    type Described: AsRef<Instance> + Send + Sync + 'static;
    /// One run of an action or function.
    type Call: Send + Sync + 'static;

    const OPERATIONS: Operations<Self::Call>;

    fn new(cloud: &'static Cloud, context: &Context) -> anyhow::Result<Self>;

    /// Begins to answer the calls that not every cloud has, such as those about groups.
    fn answer_own_calls(&self, _context: &Context) -> impl Reply<()> {
        async { Ok(()) }
    }

    /// How long what the cloud has accepted may take to show.
    fn lag(&self) -> Duration;

    /// See [`crate::Connector::locate`].
    fn locate(&self, site: Site, account: Option<String>) -> impl Reply<Placement>;

    /// Turns names into ids, and finds every mistake that can be found without changing anything.
    fn prepare(&self, site: Site, settings: &Self::Settings) -> impl Reply<PreparedLaunch<Self::Settings>>;

    /// Holds instances against prepared settings. The answers come in order.
    fn compare(
        &self,
        at: &Placement,
        settings: &Self::Settings,
        found: &[Arc<Self::Described>],
    ) -> impl Reply<Vec<Comparison>>;

    /// The settings, not yet prepared, with all that they can take over from `old`. `found` is None if that is over.
    fn inherit(
        &self,
        at: &Placement,
        old: &Instance,
        found: Option<&Self::Described>,
        given: &Self::Settings,
    ) -> impl Reply<(Self::Settings, Handover)>;

    /// Sees to it that what the successor takes over outlives the instance. True if it must wait for the instance's end.
    fn hand_over(&self, _command: &Terminate, _successor: &Self::Settings) -> impl Reply<bool> {
        async { Ok(false) }
    }

    /// Takes from a stopped instance what its successor needs.
    fn park(&self, _at: &Placement, _old: &Self::Described, _successor: &Self::Settings) -> impl Reply<()> {
        async { Ok(()) }
    }

    /// Gives back whatever [`Driver::park`] or the successor has taken.
    fn unpark(
        &self,
        at: &Placement,
        name: &MachineName,
        old: &Self::Described,
        successor: &Self::Settings,
    ) -> impl Reply<()>;

    /// Does to what an instance has taken over all that could not be undone, such as growing a volume.
    fn settle(&self, _at: &Placement, _heir: &Instance, _settings: &Self::Settings) -> impl Reply<()> {
        async { Ok(()) }
    }

    /// Sets Natron's tags, other than the name. With no labels, it removes them.
    fn label(&self, at: &Placement, found: &Self::Described, labels: Option<&Labels>) -> impl Reply<()>;

    /// Brings about those of the keys that can change while the instance runs.
    fn update(
        &self,
        at: &Placement,
        found: &Self::Described,
        settings: &Self::Settings,
        keys: &[String],
    ) -> impl Reply<()>;

    /// The size that a restart gives an instance, on a cloud that can do so.
    fn size_after_restart(_settings: &Self::Settings) -> Option<&str> {
        None
    }

    /// Of a stopped instance.
    fn resize(&self, at: &Placement, _id: &str, _size: &str) -> impl Reply<()> {
        let message = format!("the {} driver cannot change an instance's size", at.driver);
        async { Err(Failure::new(Code::Unsupported, message)) }
    }

    /// Through every page.
    fn list(&self, at: &Placement, only: Option<Selection>, details: bool) -> impl Reply<Vec<Instance>>;

    /// The instance as the cloud showed it at most `age` ago. Those who ask together should share a call.
    fn describe(
        &self,
        at: &Placement,
        of: &Instance,
        age: Duration,
    ) -> impl Reply<Option<Arc<Self::Described>>>;

    /// Sends one request for these members, tagged with the installation and the launch. `before_sending` must run
    /// when nothing is left to wait for, and can call the request off.
    fn launch(
        &self,
        launch: &Launch,
        members: &[Labels],
        settings: &Self::Settings,
        before_sending: impl Reply<()>,
    ) -> impl Reply<Vec<Launched>>;

    /// The instances that the launch has made. Where its tags come late, all that have its members' names.
    fn find_launched(&self, launch: &Launch) -> impl Reply<Vec<Launched>>;

    /// Labels the instance, waits until it runs, and does all that must follow a launch.
    fn start(&self, boot: &Boot<'_, Self::Described>, settings: &Self::Settings) -> impl Reply<Instance>;

    /// One try, by id, whatever a listing says. None if no call knew the instance.
    fn terminate(&self, command: &Terminate) -> impl Reply<Option<Ended<Self::Described>>>;

    /// Whether an instance, as it was last seen, is so new that the cloud's not knowing it means nothing.
    fn may_yet_appear(&self, instance: &Instance) -> bool;

    /// Removes what Natron made for an instance that is over, except what the successor takes over.
    fn clean_up(
        &self,
        command: &Terminate,
        before: Option<&Self::Described>,
        successor: Option<&Self::Settings>,
    ) -> impl Reply<()>;

    /// Of a stopped instance. It is called for as long as [`Driver::find_images`] finds none.
    fn begin_image(&self, at: &Placement, instance: &str, name: &str) -> impl Reply<()>;

    /// The account's own images of exactly this name.
    fn find_images(&self, at: &Placement, name: &str) -> impl Reply<Vec<BakedImage>>;

    /// Removes those, with their snapshots.
    fn remove_image(&self, at: &Placement, name: &str) -> impl Reply<()>;

    /// Prepared settings with another image, which was baked from theirs.
    fn with_image(settings: &Self::Settings, image: String) -> Self::Settings;

    fn call(&self, invocation: Invocation) -> Self::Call;

    /// SSH host keys are checked against it. With `has_console`, a machine can also enrol through it.
    fn console(&self, at: &Placement, _id: &str, _password: bool) -> impl Reply<ConsoleOutput> {
        let message = format!("the {} driver cannot show an instance's console", at.driver);
        async { Err(Failure::new(Code::Unsupported, message)) }
    }
}
