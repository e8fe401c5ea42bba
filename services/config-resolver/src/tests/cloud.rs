//! A small cloud under EC2's name, so that these tests need no SDK.

use natron_schemas::{Bytes, Driver, cloud::LaunchSettings, ec2};
use natron_settings::{CloudSettings, NewMachine, Regions};

const REGION: &str = "us-east-1";

pub static SETTINGS: CloudSettings = CloudSettings {
    driver: Driver::Ec2,
    title: "the cloud",
    keys: "keyname securitygroup tag",
    previewed: "tag",
    provider_keys: "id key role_arn external_id endpoint service_url",
    natron_keys: "",
    key_file: "private_key",
    ssh_users: &[],
    regions: Regions {
        default: Some(REGION),
        of: |settings| settings.text("location").or(Some(REGION.into())),
        check: |_| Ok(()),
        every: None,
    },
    takes_over: true,
    has_console: true,
    read,
    check_providers: |_, _| {},
    note_differences: |_, _| {},
};

fn read(machine: &NewMachine) -> LaunchSettings {
    LaunchSettings::Ec2(Box::new(ec2::Settings {
        sizes: machine.settings.texts("size"),
        tags: machine.settings.pairs("tag").into_iter().map(|(key, value, _)| (key, value)).collect(),
        user_data: machine.user_data.clone().map(Bytes),
        ..Default::default()
    }))
}
