//! The driver of EC2.
//!
//! Every request goes through [`client::Ec2::call`], which paces it, signs it with the broker's credentials
//! and classifies its failure. Every command may run twice, even at once, so each looks before it acts.

mod actions;
mod addresses;
mod balancers;
mod client;
mod console;
mod describe;
mod drift;
mod driver;
mod elements;
mod error;
mod groups;
mod images;
mod inheritance;
mod instances_reply;
mod kept_volumes;
mod login;
mod notices;
mod pace;
mod prepare;
mod replacement;
mod request;
mod settings;
mod shapes;
mod spec;
mod start;
mod tags;
mod terminate;
mod terminator;
mod update;
mod volumes;
mod watch;
mod whole;
mod xml;

use natron_cloud::{Cloud, Shapes, Terms};
use natron_schemas::Driver;

pub use crate::spec::Settings;

pub static CLOUD: Cloud = Cloud {
    driver: Driver::EC2,
    has_idempotency_tokens: true,
    terms: Terms { cloud: "EC2", instance: "instance", account: "account", login: "credentials or role_arn" },
    shapes: Shapes {
        adjust: shapes::one_address,
        profile: shapes::profile,
        tags: shapes::tags,
        ..Shapes::USUAL
    },
    settings: &settings::SETTINGS,
    classify: error::classify,
    authenticator: &login::Aws,
    serve: |context| natron_cloud::serve::<driver::Ec2Driver>(&CLOUD, context),
};
