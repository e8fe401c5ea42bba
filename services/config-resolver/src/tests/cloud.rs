//! A small cloud under EC2's name, so that these tests need no SDK.

use std::collections::BTreeMap;

use natron_schemas::{Driver, internal::cloud::LaunchSettings};
use natron_settings::{Baking, CloudSettings, NewMachine, Regions};
use serde::{Deserialize, Serialize};

const REGION: &str = "us-east-1";

pub static SETTINGS: CloudSettings = CloudSettings {
    driver: Driver::EC2,
    title: "the cloud",
    keys: "keyname securitygroup tag",
    previewed: "tag",
    spread_keys: "",
    in_place_keys: &[],
    resizable_keys: &[],
    provider_keys: "id key role_arn external_id endpoint service_url",
    local_provider_keys: &[],
    natron_keys: "",
    key_file: "private_key",
    ssh_users: &[],
    regions: Regions {
        keys: &["location"],
        default: Some(REGION),
        of: |settings| settings.text("location").or(Some(REGION.into())),
        check: Some(|_| Ok(())),
        every: None,
    },
    takes_over: true,
    userdata_may_be_path: false,
    has_console: true,
    has_balancers: true,
    baking: Baking { disk_keys: "", left_out: "volumes", refused: "" },
    spot: None,
    read,
    check_providers: |_, _| {},
    note_differences: |_, _| {},
};

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub sizes: Vec<String>,
    pub tags: BTreeMap<String, String>,
    pub user_data: Option<String>,
}

fn read(machine: &NewMachine) -> LaunchSettings {
    let launch = Launch {
        sizes: machine.settings.texts("size"),
        tags: machine.settings.pairs("tag").into_iter().map(|(key, value, _)| (key, value)).collect(),
        user_data: machine.user_data.clone().map(|bytes| String::from_utf8(bytes).unwrap()),
    };
    LaunchSettings::of(Driver::EC2, &launch)
}
