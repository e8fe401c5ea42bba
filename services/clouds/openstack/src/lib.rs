//! The driver of OpenStack.
//!
//! [`login`] runs in the credential broker, and turns a provider into a token and the catalogue's endpoints. Every
//! other request goes through [`client::Api`].

mod actions;
mod addresses;
mod catalogue;
mod client;
mod drift;
mod driver;
mod error;
mod floating;
mod http;
mod images;
mod launch;
mod login;
mod prepare;
mod replacement;
mod search;
mod server;
mod service;
mod settings;
mod shapes;
mod spec;
mod start;
mod terminate;
mod update;

use natron_cloud::{Cloud, Shapes, Terms};
use natron_schemas::Driver;

pub use crate::spec::Settings;

const DRIVER: Driver = Driver::named("openstack");

pub static CLOUD: Cloud = Cloud {
    driver: DRIVER,
    has_idempotency_tokens: false,
    terms: Terms { cloud: "OpenStack", instance: "server", account: "project", login: "`auth` or `cloud`" },
    shapes: Shapes {
        short_fields: Some(shapes::SHORT_FIELDS),
        destroy_gives_true: true,
        profile: shapes::profile,
        tags: |details| details["metadata"].clone(),
        ..Shapes::USUAL
    },
    settings: &settings::SETTINGS,
    classify: error::classify,
    authenticator: &login::Keystone,
    serve: |context| natron_cloud::serve::<driver::OpenStack>(&CLOUD, context),
};
