//! Natron's API on the bus.
//!
//! A client publishes a [`request`], follows its [`event`]s and asks a [`query`]. The names on the wire stay from one
//! release to the next, while these types gain fields and variants. [`internal`] is for the services alone.
//! `schemas/generated/` has the same contract as JSON Schema and AsyncAPI.

pub mod access;
pub mod approval;
pub mod calls;
pub mod catalog;
mod code;
pub mod codec;
pub mod cron;
pub mod event;
pub mod failure;
pub mod fleet;
pub mod history;
pub mod hook;
pub mod images;
pub mod internal;
pub mod interruption;
pub mod query;
pub mod reactor;
pub mod redact;
pub mod request;
pub mod salt;
pub mod subject;

mod driver;
mod guards;
mod ids;
mod master;
mod placement;
mod secret;
mod span;
mod time;

pub use code::Code;
pub use driver::Driver;
pub use failure::Failure;
pub use guards::Guards;
pub use ids::{Digest, JobId, LaunchId, MachineName, Owner, TemplateId};
pub use master::{MasterName, Masters};
pub use placement::{Asset, AssetKind, Instance, InstanceState, Labels, Placement, Site, tag};
pub use secret::{Audience, Bytes, Content, Sealable, Sealed, Secret, SecretSource};
use serde::{Serialize, de::DeserializeOwned};
pub use span::Span;
pub use time::Time;

/// Settings as a user writes them, in their order.
pub type Settings = serde_json::Map<String, serde_json::Value>;

/// Anything that travels on the bus.
pub trait Message: Serialize + DeserializeOwned + Send + Sync + 'static {}
impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Message for T {}

/// A question over core NATS. It may be asked again after a lost reply, so answering twice must be harmless.
pub trait Call: Message {
    type Reply: Message;

    /// Its line in [`calls`].
    const ROUTE: calls::Route;

    fn subject(&self) -> String;
}

/// A message that JetStream stores.
pub trait Stored: Message {
    fn subject(&self) -> String;

    /// The `Nats-Msg-Id` under which repeats are dropped.
    fn id(&self) -> Option<String> {
        None
    }

    /// What CloudEvents' headers say of it, if it is an event.
    fn attributes(&self) -> Option<event::Attributes> {
        None
    }
}

/// What nearly every type here has in common with the rest.
mod prelude {
    pub use std::collections::BTreeMap;

    pub use schemars::JsonSchema;
    pub use serde::{Deserialize, Serialize};
    pub use serde_json::Value;

    pub use crate::*;
}

/// For `skip_serializing_if`: a field that says nothing is left out.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What a variant with no fields is called on the wire.
pub fn wire_name(variant: &impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}
