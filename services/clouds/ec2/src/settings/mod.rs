//! salt-cloud's EC2 keys, read into launch settings.

mod limits;
mod mime;
mod network;
mod region;
mod review;
mod storage;
mod tags;
#[cfg(test)]
mod tests;
mod user_data;

use natron_salt_config::{Problem, Severity, Value, yaml};
use natron_schemas::{
    Driver,
    internal::{cloud::LaunchSettings, deploy::Method, groups::GROUP_KEY},
};
use natron_settings::{Baking, CloudSettings, NewMachine, Regions, Section, SpotSetting, section::shown};

use self::tags::tags;
use crate::spec::{LaunchTemplate, MetadataOptions, Reference, Settings, Spot, Tags};

pub(crate) use user_data::with_members;

pub static SETTINGS: CloudSettings = CloudSettings {
    driver: Driver::EC2,
    title: "EC2",
    keys: "availability_zone keyname securitygroup securitygroupid securitygroupname subnetid subnetname \
           network_interfaces block_device_mappings volumes volume_tags iam_profile placementgroup tenancy \
           ebs_optimized termination_protection spot_config tag metadata_options launch_template",
    previewed: "availability_zone subnetid subnetname securitygroup securitygroupid securitygroupname iam_profile \
                launch_template tag",
    spread_keys: "subnetid subnetname availability_zone",
    in_place_keys: &[
        "tag",
        "securitygroupid",
        "securitygroupname",
        "securitygroup",
        "iam_profile",
        "metadata_options",
        "termination_protection",
        "del_all_vols_on_destroy",
    ],
    resizable_keys: &["size", "volumes", "block_device_mappings"],
    provider_keys: "id key role_arn external_id endpoint service_url",
    local_provider_keys: &[],
    natron_keys: "ec2_pacing ec2_rates",
    key_file: "private_key",
    ssh_users: &["ec2-user", "centos", "ubuntu", "admin", "bitnami", "root"],
    regions: Regions {
        keys: &["location"],
        default: Some(region::DEFAULT),
        of: region::of,
        check: Some(|region| region::check(region, &format!("{region:?}")).map(drop)),
        every: None,
    },
    takes_over: true,
    has_console: true,
    has_balancers: true,
    spot: Some(SpotSetting {
        key: "spot_config",
        usual: || serde_json::json!({"spot_price": ON_DEMAND_PRICE}),
    }),
    userdata_may_be_path: false,
    baking: Baking {
        disk_keys: "block_device_mappings",
        left_out: "volumes termination_protection spot_config placementgroup",
        // It can add user data and disks, which would become a part of the image.
        refused: "launch_template",
    },
    read: |machine| {
        if machine.settings.has(GROUP_KEY) && machine.settings.has("instance_id") {
            // The group's launch template has shaped it.
            let launch =
                Settings { adopts: true, tags: instance_tags(machine.settings), ..Settings::default() };
            return LaunchSettings::of(Driver::EC2, &launch);
        }
        let mut launch = read(machine);
        limits::check(machine.settings, &launch);
        machine
            .boot_script
            .iter()
            .for_each(|script| user_data::add_enrolment(machine.settings, &mut launch, script));
        LaunchSettings::of(Driver::EC2, &launch)
    },
    check_providers: review::check_providers,
    note_differences: review::note_differences,
};

fn check_required_keys(machine: &NewMachine) {
    let settings = machine.settings;
    if settings.has("launch_template") || settings.has("instance_id") {
        return;
    }
    for key in ["image", "size"].into_iter().filter(|key| !settings.has(key)) {
        machine.lacks(key, "set it in the profile or its provider");
    }
    let Some(deploy) = machine.deploy.filter(|_| !settings.has("keyname")) else { return };
    match deploy.method {
        Method::Ssh if !deploy.login.agent && !settings.has("password") => {
            machine.lacks("keyname", "name the EC2 key pair that `private_key` belongs to");
        }
        Method::Winrm(_) if settings.text("win_password").as_deref() == Some("auto") => {
            machine.lacks("keyname", "EC2 encrypts the password for `win_password: auto` to that key pair");
        }
        _ => {}
    }
}

fn read(machine: &NewMachine) -> Settings {
    let settings = machine.settings;
    check_required_keys(machine);
    for key in ["min_instance", "max_instance"] {
        if settings.number(key, 1..=u32::MAX).is_some_and(|count| count > 1) {
            settings.fail(
                key,
                format!("`{key}` above 1 would leave instances with no name"),
                "give each machine a name",
            );
        }
    }
    if settings.has("spot_config") && settings.has("tenancy") {
        settings.fail("tenancy", "`tenancy` cannot be combined with `spot_config`", "remove one of the two");
    }
    if settings.flag_or_section("bake")
        && settings.text("image").is_some_and(|image| image.starts_with("resolve:ssm:"))
    {
        settings.fail(
            "bake",
            "`bake` must know when the image changes, and only EC2 reads this one",
            "give the image's id or name",
        );
    }
    let block_devices = storage::block_devices(settings);
    let read = Settings {
        is_builder: false,
        inherited_address: None,
        owns_inherited_address: false,
        image: settings.text("image").unwrap_or_default(),
        image_owners: settings.texts("owner"),
        sizes: settings.texts("size"),
        key_name: settings.text("keyname"),
        zones: zones(settings, machine.region),
        subnets: network::subnets(settings, "subnetid"),
        security_groups: network::groups(settings, "securitygroupid"),
        security_group_names: settings.texts("securitygroup"),
        interfaces: network::interfaces(settings),
        volumes: storage::volumes(settings, &block_devices),
        block_devices,
        // As in salt-cloud, False leaves the choice to the image.
        delete_root_volume: settings.flag("del_root_vol_on_destroy").filter(|delete| *delete),
        delete_volumes: settings.flag("del_all_vols_on_destroy").unwrap_or(false),
        iam_profile: settings.text("iam_profile"),
        placement_group: settings.text("placementgroup"),
        tenancy: settings.choice("tenancy", &["default", "dedicated", "host"]).map(String::from),
        ebs_optimized: settings.flag("ebs_optimized"),
        termination_protection: settings.flag("termination_protection"),
        spot: settings.section("spot_config").map(|section| spot(&section)),
        tags: instance_tags(settings),
        volume_tags: tags(settings, "volume_tags"),
        user_data: user_data::read(machine),
        metadata_options: settings.section("metadata_options").map(metadata_options),
        launch_template: launch_template(settings),
        rename_on_destroy: settings.flag("rename_on_destroy").unwrap_or(false),
        boot_timeout_seconds: settings.seconds("wait_for_ip_timeout", 600),
        reads_console: false,
        adopts: settings.has("instance_id"),
    };
    if machine.is_builder { read.for_builder() } else { read }
}

fn instance_tags(settings: &Section) -> Tags {
    let mut all = tags(settings, "tag");
    all.remove("Name");
    all
}

fn zones(settings: &Section, region: &str) -> Vec<String> {
    let zone = |node| {
        let zone = settings.text_of("availability_zone", &node)?;
        if zone.starts_with(region) && zone != region {
            return Some(zone);
        }
        let problem = Problem::new(format!("{} is not a zone of {region}", shown(&node)));
        settings.refuse_with(&node, problem.help("make `availability_zone` and `location` agree"))
    };
    settings.items("availability_zone").into_iter().filter_map(zone).collect()
}

/// As `spot_price`: no limit but EC2's own.
const ON_DEMAND_PRICE: &str = "on-demand";

fn spot(section: &Section) -> Spot {
    section.expect_keys("`spot_config`", "spot_price type tag", Severity::Warning);
    if !section.has("spot_price") {
        section.fail(
            "spot_price",
            "`spot_config` has no `spot_price`",
            "give the most that an hour may cost, or `on-demand`",
        );
    }
    let max_price =
        section.get("spot_price").filter(|node| node.as_str() != Some(ON_DEMAND_PRICE)).and_then(|node| {
            let price =
                if let Value::Float(_) = node.value { Some(yaml::to_line(&node)) } else { node.text() };
            let price = price.and_then(|price| price.trim().parse::<f64>().ok());
            let price =
                price.filter(|price| price.is_finite() && *price > 0.0).map(|price| price.to_string());
            price.or_else(|| {
                section.refuse(&node, format!("`spot_price` should be like 0.10, not {}", shown(&node)))
            })
        });
    let persistent = section.choice("type", &["one-time", "persistent"]) == Some("persistent");
    Spot { max_price, persistent, tags: tags(section, "tag") }
}

/// Lets keys be written as the API spells them too: `HttpTokens` for `http_tokens`.
fn snake_cased(mut section: Section) -> Section {
    let snake = |key: &str| -> String {
        let letters = key.char_indices().map(|(index, letter)| match letter {
            'A'..='Z' if index > 0 => format!("_{letter}"),
            _ => letter.to_string(),
        });
        letters.collect::<String>().to_lowercase()
    };
    if let Some(map) = section.node.as_map_mut() {
        *map = std::mem::take(map).into_iter().map(|(key, node)| (snake(&key), node)).collect();
    }
    section
}

fn metadata_options(section: Section) -> MetadataOptions {
    let section = snake_cased(section);
    let known =
        "http_tokens http_endpoint http_put_response_hop_limit http_protocol_ipv6 instance_metadata_tags";
    section.expect_keys("`metadata_options`", known, Severity::Error);
    let switch = |key, [on, off]: [&'static str; 2]| {
        let flag = section.get(key).and_then(|node| node.as_bool()).map(|flag| if flag { on } else { off });
        flag.or_else(|| section.choice(key, &[on, off])).map(String::from)
    };
    MetadataOptions {
        http_tokens: switch("http_tokens", ["required", "optional"]),
        http_endpoint: switch("http_endpoint", ["enabled", "disabled"]),
        http_put_response_hop_limit: section.number("http_put_response_hop_limit", 1..=64),
        http_protocol_ipv6: switch("http_protocol_ipv6", ["enabled", "disabled"]),
        instance_metadata_tags: switch("instance_metadata_tags", ["enabled", "disabled"]),
    }
}

fn launch_template(settings: &Section) -> Option<LaunchTemplate> {
    if let Some(text) = settings.get("launch_template")?.text() {
        let template = if text.starts_with("lt-") { Reference::Id(text) } else { Reference::Name(text) };
        return Some(LaunchTemplate { template, version: None });
    }
    let section = snake_cased(settings.section("launch_template")?);
    let known = "id name version launch_template_id launch_template_name";
    section.expect_keys("`launch_template`", known, Severity::Error);
    let id = section.text("id").or_else(|| section.text("launch_template_id"));
    let template = match (id, section.text("name").or_else(|| section.text("launch_template_name"))) {
        (Some(id), None) => Reference::Id(id),
        (None, Some(name)) => Reference::Name(name),
        _ => return settings.refuse(&section.node, "`launch_template` needs either an `id` or a `name`"),
    };
    Some(LaunchTemplate { template, version: section.text("version") })
}
