//! What is declared of one call.

use std::fmt::Display;

use schemars::{Schema, SchemaGenerator};

use crate::{Audience, access::Right};

#[derive(Clone, Copy)]
pub struct Route {
    /// It may hold `{responder}` or `{caller}`, or end in `{actor}` or `{master}`.
    pub subject: &'static str,
    pub responders: &'static [Service],
    /// Beside the gateway, if it is offered over HTTP.
    pub callers: &'static [Service],
    pub http: Option<Http>,
    /// Of the question and of the reply.
    pub schemas: fn(&mut SchemaGenerator) -> [Schema; 2],
}

#[derive(Clone, Copy)]
pub struct Http {
    /// What the gateway demands before it passes the question on. None where the answer is narrowed, or the
    /// responder judges.
    pub right: Option<Right>,
    /// None for what only the command line needs, which the API does not promise.
    pub summary: Option<&'static str>,
}

/// A kind of user of the bus.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Resolver,
    Broker,
    Coordinator,
    Inventory,
    /// That of any cloud.
    Executor,
    Registrar,
    Bridge,
    Reactor,
    FleetController,
    Gateway,
    /// Every client.
    Reader,
    /// Every client that may send requests.
    Person,
    /// The user `client` alone.
    Client,
}

impl Service {
    /// As `natron serve` and the bus's users have it. An executor's name begins with its driver.
    pub fn name(self) -> &'static str {
        match self {
            Self::Resolver => "config-resolver",
            Self::Broker => "credential-broker",
            Self::Coordinator => "coordinator",
            Self::Inventory => "inventory",
            Self::Executor => "executor",
            Self::Registrar => "minion-registrar",
            Self::Bridge => "salt-bridge",
            Self::Reactor => "reactor",
            Self::FleetController => "fleet-controller",
            Self::Gateway => "gateway",
            Self::Reader => "reader",
            Self::Person => "person",
            Self::Client => "client",
        }
    }

    /// What stands for the service of this name in a subject.
    pub fn token(name: &str) -> &str {
        name.strip_suffix("-executor").unwrap_or(name)
    }
}

impl From<Audience> for Service {
    fn from(audience: Audience) -> Self {
        match audience {
            Audience::Resolver => Self::Resolver,
            Audience::Executor => Self::Executor,
            Audience::Registrar => Self::Registrar,
            Audience::Reactor => Self::Reactor,
            Audience::FleetController => Self::FleetController,
        }
    }
}

impl Route {
    /// Whether the asker's name follows the subject: see [`crate::access::Actor::sign`].
    pub fn is_signed(&self) -> bool {
        self.subject.ends_with(".{actor}")
    }

    /// Without the name of an asker or of a master at its end.
    pub fn unsigned(&self) -> &'static str {
        self.subject.trim_end_matches(".{actor}").trim_end_matches(".{master}")
    }

    /// The subject between the services of these names, for any master.
    pub fn between(&self, caller: &str, responder: &str) -> String {
        self.subject
            .trim_end_matches(".{actor}")
            .replace("{master}", "*")
            .replace("{caller}", Service::token(caller))
            .replace("{responder}", Service::token(responder))
    }
}

/// A subject has at most one of the three.
pub(super) fn fill(subject: &str, token: &impl Display) -> String {
    let token = token.to_string();
    subject
        .replace("{master}", &token)
        .replace("{caller}", Service::token(&token))
        .replace("{responder}", Service::token(&token))
}
