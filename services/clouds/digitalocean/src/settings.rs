//! salt-cloud's DigitalOcean keys, read into launch settings.

use natron_salt_config::{Node, Problem, Provider};
use natron_schemas::{Code, Driver, Secret, Site, internal::cloud::LaunchSettings};
use natron_settings::{Baking, CloudSettings, EXAMPLE, NewMachine, Regions, Section, section::shown};

use crate::spec::{Dns, Settings};

pub static SETTINGS: CloudSettings = CloudSettings {
    driver: Driver::DIGITALOCEAN,
    title: "DigitalOcean",
    keys: "ssh_key_name ssh_key_names vpc_name private_networking backups_enabled ipv6 monitoring tags \
           create_dns_record delete_dns_record dns_hostname dns_domain",
    previewed: "tags vpc_name",
    spread_keys: "",
    in_place_keys: &["tags"],
    resizable_keys: &[],
    provider_keys: "personal_access_token api_root",
    local_provider_keys: &[],
    natron_keys: "digitalocean_settling_seconds",
    key_file: "ssh_key_file",
    ssh_users: &[],
    regions: Regions {
        keys: &["location"],
        default: None,
        // A slug or a name. Only DigitalOcean can say which exist.
        of: |settings| Some(settings.text("location")?.trim().to_owned()),
        check: Some(check_slug),
        every: Some(Site::EVERY_REGION),
    },
    takes_over: false,
    has_console: false,
    has_balancers: false,
    spot: None,
    userdata_may_be_path: false,
    // A snapshot needs a disk as large as that of its droplet.
    baking: Baking {
        disk_keys: "size",
        left_out: "backups_enabled monitoring create_dns_record dns_hostname dns_domain",
        refused: "",
    },
    read: |machine| LaunchSettings::of(Driver::DIGITALOCEAN, &read(machine)),
    check_providers,
    note_differences: |_, _| {},
};

fn check_providers(providers: &[(&Provider, Section)], _: &Node) {
    let key = "personal_access_token";
    for (provider, settings) in providers.iter().filter(|(_, settings)| settings.text(key).is_none()) {
        let message = format!("provider `{}` has no `{key}`", provider.alias);
        settings.fail(key, message, "add it, or an sdb:// address for it");
    }
}

fn check_slug(text: &str) -> Result<(), Problem> {
    let city = text.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let is_slug = city.len() == 3 && city != text && city.bytes().all(|byte| byte.is_ascii_lowercase());
    is_slug
        .then_some(())
        .ok_or_else(|| Problem::new(format!("`location` should be a region such as nyc3, not {text:?}")))
}

fn read(machine: &NewMachine) -> Settings {
    let settings = machine.settings;
    for key in ["image", "size", "location"].into_iter().filter(|key| !settings.has(key)) {
        machine.lacks(key, "set it in the profile or its provider");
    }
    check_name(machine);
    let vpc = settings.text("vpc_name");
    Settings {
        image: settings.text("image").unwrap_or_default(),
        size: settings.text("size").unwrap_or_default().to_lowercase(),
        ssh_keys: ssh_keys(machine),
        private_networking: settings.flag("private_networking").filter(|_| vpc.is_none()),
        vpc,
        backups: settings.flag("backups_enabled"),
        ipv6: settings.flag("ipv6"),
        monitoring: settings.flag("monitoring"),
        tags: settings.items("tags").iter().filter_map(|node| tag(settings, node)).collect(),
        user_data: plain_user_data(machine),
        dns: dns(machine),
        inherited_addresses: Vec::new(),
        boot_timeout_seconds: settings.seconds("wait_for_ip_timeout", 600),
    }
}

fn check_name(machine: &NewMachine) {
    let name = machine.name;
    if name.contains('_') || name.ends_with(['.', '-']) {
        let problem = Problem::new(format!("`{name}` cannot name a droplet"))
            .help("DigitalOcean takes letters, digits, '.' and '-', with a letter or digit at the end");
        machine.settings.report.add_as(Code::BadName, Problem { origin: machine.origin.cloned(), ..problem });
    }
}

fn ssh_keys(machine: &NewMachine) -> Vec<String> {
    let settings = machine.settings;
    let listed = settings.texts("ssh_key_names");
    let listed = listed.iter().flat_map(|names| names.split(',')).map(|name| name.trim().to_owned());
    let mut names: Vec<_> = settings.text("ssh_key_name").into_iter().chain(listed).collect();
    names.retain(|name| !name.is_empty());
    names.sort();
    names.dedup();
    if machine.deploy.is_some() && !settings.has("ssh_key_name") && !settings.has("ssh_key_names") {
        let problem = Problem::at(settings.origin("ssh_key_file"), "the droplet is given no SSH key")
            .help("name one under `ssh_key_names`, unless the image or the user data lets Natron in");
        settings.report.add(problem.warning());
    }
    names
}

fn tag(settings: &Section, node: &Node) -> Option<String> {
    let tag = settings.text_of("tags", node)?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b":_-".contains(&byte);
    if !(1..=255).contains(&tag.len()) || !tag.bytes().all(is_allowed) {
        let problem = Problem::new(format!("{} cannot be a tag on DigitalOcean", shown(node)));
        return settings.refuse_with(node, problem.help("use up to 255 letters, digits, ':', '-' and '_'"));
    }
    if tag.to_lowercase().starts_with("natron:") {
        return settings.refuse(node, format!("the tag {} has a reserved prefix", shown(node)));
    }
    Some(tag)
}

fn plain_user_data(machine: &NewMachine) -> Option<Secret> {
    let text = String::from_utf8(machine.user_data(SETTINGS.title, 64 * 1024, "fetch the rest at boot")?)
        .ok()
        .filter(|text| !text.contains('\0'));
    if text.is_none() {
        machine.settings.fail(
            "userdata_file",
            "the user data is binary",
            "DigitalOcean takes only plain text",
        );
    }
    text.map(Secret::new)
}

fn dns(machine: &NewMachine) -> Option<Dns> {
    let settings = machine.settings;
    settings.flag("create_dns_record").filter(|wanted| *wanted)?;
    let from_name = || Dns::split(machine.name).map(|(_, domain)| domain.to_owned());
    let domain = settings.text("dns_domain").or_else(from_name);
    // `natron check` judges a profile under a made-up name, and the real ones may hold the domain.
    if domain.is_none() && machine.name != EXAMPLE {
        machine.lacks("dns_domain", "`create_dns_record` needs it, or a name such as web1.example.com");
    }
    Some(Dns {
        domain: domain?.trim_end_matches('.').to_lowercase(),
        hostname: settings.text("dns_hostname"),
        outlives_droplet: settings.flag("delete_dns_record") == Some(false),
    })
}
