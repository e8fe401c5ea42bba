//! salt-cloud's DigitalOcean keys, read into launch settings.

use natron_salt_config::{Node, Problem};
use natron_schemas::digitalocean::{Dns, Settings};
use natron_schemas::{Driver, Secret, code};

use crate::check;
use crate::ec2::user_data;
use crate::machine::{self, Subject};
use crate::section::{Section, shown};

/// The keys that mean something on one cloud only.
pub const OWN_KEYS: &str = "ssh_key_name ssh_key_names vpc_name private_networking backups_enabled ipv6 monitoring \
                        tags create_dns_record delete_dns_record dns_hostname dns_domain";
const EC2_KEYS: &str = "availability_zone keyname securitygroup securitygroupid securitygroupname subnetid \
                        subnetname network_interfaces block_device_mappings volumes volume_tags iam_profile \
                        placementgroup tenancy ebs_optimized termination_protection spot_config tag \
                        metadata_options launch_template";

/// A region's slug or its name. Only DigitalOcean can say which exist.
pub fn region(subject: &Subject) -> String {
    subject.settings.text("location").unwrap_or_default().trim().to_owned()
}

/// Such as `nyc3`.
pub fn is_region_slug(text: &str) -> bool {
    let city = text.trim_end_matches(|letter: char| letter.is_ascii_digit());
    city.len() == 3 && city != text && city.bytes().all(|byte| byte.is_ascii_lowercase())
}

pub fn settings(subject: &Subject) -> Settings {
    let settings = subject.settings;
    for key in ["image", "size", "location"].into_iter().filter(|key| !settings.has(key)) {
        subject.lacks(key, "set it in the profile or its provider");
    }
    check_name(subject);
    let vpc = settings.text("vpc_name");
    Settings {
        image: settings.text("image").unwrap_or_default(),
        size: settings.text("size").unwrap_or_default().to_lowercase(),
        ssh_keys: ssh_keys(settings),
        private_networking: settings.flag("private_networking").filter(|_| vpc.is_none()),
        vpc,
        backups: settings.flag("backups_enabled"),
        ipv6: settings.flag("ipv6"),
        monitoring: settings.flag("monitoring"),
        tags: settings.items("tags").iter().filter_map(|node| tag(settings, node)).collect(),
        user_data: plain_user_data(subject),
        dns: dns(subject),
        boot_timeout_seconds: settings.seconds("wait_for_ip_timeout", 600),
    }
}

/// Warns of the other cloud's keys, such as `tag` for `tags`, which would be dropped without a word.
pub fn review_keys(settings: &Section, driver: Driver) {
    let (foreign, cloud) = match driver {
        Driver::Ec2 => (OWN_KEYS, "EC2"),
        Driver::Digitalocean => (EC2_KEYS, "DigitalOcean"),
        Driver::Saltify => return,
    };
    for key in foreign.split_whitespace().filter(|key| settings.has(key)) {
        let help = match key {
            "tag" => Some("did you mean `tags`?".into()),
            "tags" => Some("did you mean `tag`?".into()),
            _ => None,
        };
        let problem = Problem::at(settings.origin(key), format!("`{key}` has no effect on {cloud}"));
        settings.report.add(Problem { help, ..problem }.warning());
    }
}

fn check_name(subject: &Subject) {
    let name = subject.entry.name.as_str();
    if name.contains('_') || name.ends_with(['.', '-']) {
        let problem = Problem::new(format!("`{name}` cannot name a droplet"))
            .help("DigitalOcean takes letters, digits, '.' and '-', with a letter or digit at the end");
        subject
            .settings
            .report
            .add_as(code::BAD_NAME, Problem { origin: subject.entry.origin.clone(), ..problem });
    }
}

fn ssh_keys(settings: &Section) -> Vec<String> {
    let listed = settings.texts("ssh_key_names");
    let listed = listed.iter().flat_map(|names| names.split(',')).map(|name| name.trim().to_owned());
    let mut names: Vec<_> = settings.text("ssh_key_name").into_iter().chain(listed).collect();
    names.retain(|name| !name.is_empty());
    names.sort();
    names.dedup();
    if machine::deploys(settings) && !settings.has("ssh_key_name") && !settings.has("ssh_key_names") {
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

fn plain_user_data(subject: &Subject) -> Option<Secret> {
    let text = String::from_utf8(user_data::read(subject)?.0).ok().filter(|text| !text.contains('\0'));
    if text.is_none() {
        subject.settings.fail(
            "userdata_file",
            "the user data is binary",
            "DigitalOcean takes only plain text",
        );
    }
    text.map(Secret::new)
}

fn dns(subject: &Subject) -> Option<Dns> {
    let settings = subject.settings;
    settings.flag("create_dns_record").filter(|wanted| *wanted)?;
    let from_name = || Dns::split(subject.entry.name.as_str()).map(|(_, domain)| domain.to_owned());
    let domain = settings.text("dns_domain").or_else(from_name);
    // `natron check` judges a profile under a made-up name, and the real ones may hold the domain.
    if domain.is_none() && subject.entry.name.as_str() != check::EXAMPLE {
        subject.lacks("dns_domain", "`create_dns_record` needs it, or a name such as web1.example.com");
    }
    Some(Dns {
        domain: domain?.trim_end_matches('.').to_lowercase(),
        hostname: settings.text("dns_hostname"),
        outlives_droplet: settings.flag("delete_dns_record") == Some(false),
    })
}
