//! The driver of DigitalOcean.
//!
//! Every request goes through [`client::Api`], which waits out rate limits, adds the broker's token and classifies
//! failures.

mod actions;
mod catalogue;
mod client;
mod dns;
mod drift;
mod driver;
mod droplet;
mod error;
mod images;
mod launch;
mod limits;
mod login;
mod prepare;
mod replacement;
mod search;
mod settings;
mod spec;
mod spent_tags;
mod start;
mod tags;

use natron_cloud::{Cloud, Shapes, Terms};
use natron_schemas::Driver;

pub use crate::spec::Settings;

pub static CLOUD: Cloud = Cloud {
    driver: Driver::DIGITALOCEAN,
    has_idempotency_tokens: false,
    terms: Terms {
        cloud: "DigitalOcean",
        instance: "droplet",
        account: "team",
        login: "`personal_access_token`",
    },
    shapes: Shapes {
        adjust: droplet::adjust_node,
        profile: droplet::profile,
        tags: droplet::tag_values,
        ..Shapes::USUAL
    },
    settings: &settings::SETTINGS,
    classify: error::classify,
    authenticator: &login::Token,
    serve: |context| natron_cloud::serve::<driver::DigitalOcean>(&CLOUD, context),
};
