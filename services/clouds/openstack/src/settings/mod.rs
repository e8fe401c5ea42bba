//! salt-cloud's OpenStack keys, read into launch settings.

mod disks;
mod network;
mod older;

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use natron_cloud::login::variable;
use natron_salt_config::{Node, Problem, Provider, Severity};
use natron_schemas::{Secret, internal::cloud::LaunchSettings};
use natron_settings::{Baking, CloudSettings, NewMachine, Regions, Section, sdb};

use crate::{DRIVER, login::sources, spec::Settings};

pub static SETTINGS: CloudSettings = CloudSettings {
    driver: DRIVER,
    title: "OpenStack",
    keys: "region_name compute_region flavor ssh_key_name key_name security_groups availability_zone meta metadata \
           config_drive disk_config admin_pass group scheduler_hints extra wait_for_metadata network networks \
           nics auto_ip ips ip_pool reuse_ips nat_destination floating_ip private protocol ignore_cidr boot_volume \
           root_volume boot_from_volume volume_size terminate_volume volumes block_device_mapping \
           block_device_mapping_v2",
    previewed: "flavor availability_zone network ip_pool security_groups boot_volume",
    spread_keys: "availability_zone",
    in_place_keys: &["meta", "metadata", "security_groups"],
    resizable_keys: &[],
    provider_keys: "",
    local_provider_keys: &[sources::FIELDS, "auth identity_api_version", older::IDLE],
    natron_keys: "openstack_settling_seconds",
    key_file: "ssh_key_file",
    ssh_users: &[],
    regions: Regions { keys: &REGION_KEYS, default: None, of: region, check: None, every: None },
    takes_over: false,
    has_console: false,
    has_balancers: false,
    spot: None,
    userdata_may_be_path: true,
    baking: Baking {
        // An image needs a disk as large as that of its server.
        disk_keys: "size flavor",
        left_out: "volumes admin_pass group wait_for_metadata",
        // Nova makes no image of its own from a server that boots from a volume.
        refused: "boot_volume root_volume boot_from_volume block_device_mapping block_device_mapping_v2",
    },
    read: |machine| {
        let settings = read(machine);
        LaunchSettings::of(DRIVER, &if machine.is_builder { settings.for_builder() } else { settings })
    },
    check_providers,
    note_differences: older::note_differences,
};

const REGION_KEYS: [&str; 2] = ["region_name", "compute_region"];
/// Nova's limit is 65,535 bytes of base64.
const MAX_USER_DATA: usize = 65_535 / 4 * 3;
/// Nova's limit on each key and value of metadata.
const MAX_METADATA: usize = 255;

fn region(settings: &Section) -> Option<String> {
    let Some(key) = REGION_KEYS.into_iter().find(|key| settings.has(key)) else {
        let region = variable("OS_REGION_NAME");
        if region.is_none() {
            let help = "add it to the provider, as in `region_name: RegionOne`";
            settings.fail("driver", "OpenStack needs a `region_name`", help);
        }
        return region;
    };
    settings.get(key).filter(|node| sdb::address(node).is_none())?;
    Some(settings.text(key)?.trim().to_owned())
}

fn check_providers(providers: &[(&Provider, Section)], _: &Node) {
    for (provider, settings) in providers {
        older::check_provider(settings);
        let auth = settings.section("auth");
        auth.iter().for_each(|auth| auth.expect_keys("`auth`", sources::FIELDS, Severity::Warning));
        let has_login = ["auth", "cloud", "auth_url", "identity_url"].iter().any(|key| settings.has(key));
        if !has_login && variable("OS_AUTH_URL").or_else(|| variable("OS_CLOUD")).is_none() {
            let message = format!("provider `{}` has neither `auth` nor `cloud`", provider.alias);
            let problem = Problem::at(settings.origin("auth"), message);
            settings.report.add(problem.help("add one, unless the services have OS_* variables").warning());
        }
    }
}

fn read(machine: &NewMachine) -> Settings {
    let own = machine.settings;
    let extra = machine.settings.section("extra");
    let settings = &Arguments { own, extra: extra.as_ref() };
    if let Some(extra) = &extra {
        extra.expect_keys("`extra`", &format!("description tags {}", SETTINGS.keys), Severity::Error);
    }
    older::refuse_unread(own);
    let flavor = own.text("size").or_else(|| settings.text("flavor"));
    if flavor.is_none() && !own.has("size") {
        machine.lacks("size", "set it in the profile or its provider; --list-sizes shows them");
    }
    let disks = disks::read(machine, settings);
    let key_name = own.text("ssh_key_name").or_else(|| settings.text("key_name"));
    if machine.deploy.is_some_and(|deploy| deploy.login.key.is_some()) && key_name.is_none() {
        let problem = Problem::at(own.origin("ssh_key_file"), "the server is given no key pair")
            .help("name one under `ssh_key_name`, unless the image or the user data lets Natron in");
        own.report.add(problem.warning());
    }
    let groups = settings.of("security_groups").texts("security_groups");
    let groups = groups.iter().flat_map(|names| names.split(',')).map(|name| name.trim().to_owned());
    let hints = settings.of("scheduler_hints").section("scheduler_hints").map(|hints| hints.node.to_json());
    Settings {
        image: own.text("image").filter(|_| disks.boot_volume.is_none()),
        flavor: flavor.unwrap_or_default(),
        flavor_name: String::new(),
        key_name,
        networks: network::nics(settings),
        security_groups: groups.filter(|name| !name.is_empty()).collect(),
        security_groups_as_sent: Vec::new(),
        availability_zone: settings.of("availability_zone").texts("availability_zone").into_iter().next(),
        metadata: ["metadata", "meta"].into_iter().flat_map(|key| metadata(settings.of(key), key)).collect(),
        description: extra.as_ref().and_then(|extra| extra.text("description")),
        tags: extra.iter().flat_map(|extra| extra.texts("tags")).collect(),
        user_data: machine
            .user_data(SETTINGS.title, MAX_USER_DATA, "fetch the rest at boot")
            .map(|it| Secret::new(BASE64_STANDARD.encode(it))),
        config_drive: settings.flag("config_drive").unwrap_or(false),
        disk_config: settings.of("disk_config").choice("disk_config", &["AUTO", "MANUAL"]).map(String::from),
        admin_pass: settings.text("admin_pass").map(Secret::new),
        server_group: settings.text("group"),
        scheduler_hints: hints.and_then(|hints| hints.as_object().cloned()).unwrap_or_default(),
        disks,
        floating_ip: network::floating_ip(settings),
        address_choice: network::address_choice(own),
        wait_for_metadata: metadata(own, "wait_for_metadata"),
        boot_timeout_seconds: own.seconds("wait_for_ip_timeout", 600),
    }
}

fn metadata(settings: &Section, key: &str) -> BTreeMap<String, String> {
    let entry = |(name, value, node): (String, String, Node)| match () {
        _ if name.starts_with("natron:") => {
            settings.refuse(&node, format!("`{key}.{name}` has a reserved prefix"))
        }
        _ if name.len().max(value.len()) > MAX_METADATA => settings
            .refuse(&node, format!("Nova takes keys and values of up to {MAX_METADATA} bytes in `{key}`")),
        _ => Some((name, value)),
    };
    settings.pairs(key).into_iter().filter_map(entry).collect()
}

/// The arguments of a create. As in salt-cloud, those under `extra` win.
struct Arguments<'a> {
    own: &'a Section<'a>,
    extra: Option<&'a Section<'a>>,
}

impl<'a> Arguments<'a> {
    /// The section to read `key` from.
    fn of(&self, key: &str) -> &'a Section<'a> {
        self.extra.filter(|extra| extra.has(key)).unwrap_or(self.own)
    }

    fn text(&self, key: &str) -> Option<String> {
        self.of(key).text(key)
    }

    fn flag(&self, key: &str) -> Option<bool> {
        self.of(key).flag(key)
    }
}
