//! How the registrar logs in.

use natron_schemas::{
    Secret, SecretSource,
    internal::deploy::{AddressKind, Gateway, Login},
};
use natron_settings::Section;

use super::existing_host;
use crate::key_file::Usage;
use crate::subject::Subject;

pub const KEY_FILE_KEYS: [&str; 4] = ["private_key", "key_filename", "ssh_keyfile", "ssh_key_file"];

pub fn ssh(subject: &Subject) -> Login {
    let settings = &subject.settings;
    let agent = settings.flag("ssh_agent").unwrap_or(false);
    if !agent && !settings.has("password") && !KEY_FILE_KEYS.iter().any(|key| settings.has(key)) {
        match subject.cloud {
            Some(cloud) => subject.lacks(cloud.key_file, "name the key's file, or set `deploy: False`"),
            None => subject.lacks("key_filename", "set that, `password` or `ssh_agent: True`"),
        }
    }
    let interface = address_kind(settings, "ssh_interface").unwrap_or_default();
    let known_hosts_file = settings.text("known_hosts_file").filter(|path| path != "/dev/null");
    Login {
        host: host(subject),
        interface,
        salt_interface: address_kind(settings, "salt_interface").unwrap_or(interface),
        port: settings.number("ssh_port", 1..=u16::MAX).unwrap_or(22),
        usernames: usernames(subject),
        key: private_key(subject, if agent { Usage::Optional } else { Usage::Ssh }),
        password: settings.text("password").map(Secret::new),
        agent,
        sudo: settings.flag("sudo"),
        sudo_password: settings.text("sudo_password").map(Secret::new),
        tty: settings.flag("tty").unwrap_or(true),
        gateway: gateway(subject),
        known_hosts_file: known_hosts_file.map(|path| subject.inputs.locate(&path).display().to_string()),
        connect_timeout_seconds: settings.seconds("ssh_connect_timeout", 900),
        auth_timeout_seconds: settings.seconds("wait_for_passwd_timeout", 120),
    }
}

/// None means the instance's address.
pub fn host(subject: &Subject) -> Option<String> {
    match subject.cloud {
        None if !subject.settings.has("ssh_host") => existing_host::by_name(subject),
        _ => subject.settings.text("ssh_host"),
    }
}

pub fn private_key(subject: &Subject, usage: Usage) -> Option<SecretSource> {
    key_file(subject, KEY_FILE_KEYS.into_iter().find(|key| subject.settings.has(key))?, usage)
}

fn key_file(subject: &Subject, key: &str, usage: Usage) -> Option<SecretSource> {
    let (path, origin) = subject.path(key)?;
    subject.inputs.private_key(key, &path, &origin, usage)
}

pub fn address_kind(settings: &Section, key: &str) -> Option<AddressKind> {
    let choice = settings
        .choice(key, &["public_ips", "private_ips", "public", "private", "floating_ips", "fixed_ips"])?;
    Some(if choice.starts_with("public") || choice == "floating_ips" {
        AddressKind::Public
    } else {
        AddressKind::Private
    })
}

fn usernames(subject: &Subject) -> Vec<String> {
    let mut names = subject.settings.texts("ssh_username");
    let usual: &[_] = match subject.cloud.map_or(&[][..], |cloud| cloud.ssh_users) {
        [] if names.is_empty() => &["root"],
        usual => usual,
    };
    for name in usual {
        if !names.iter().any(|own| own == name) {
            names.push((*name).to_owned());
        }
    }
    names
}

fn gateway(subject: &Subject) -> Option<Gateway> {
    let settings = &subject.settings;
    // False switches off a gateway that a weaker layer set.
    settings.get("ssh_gateway").filter(|node| node.as_bool() != Some(false))?;
    let address = settings.text("ssh_gateway")?;
    let with_port = address.split_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = with_port.unwrap_or((&address, 22));
    if !settings.has("ssh_gateway_private_key") && !settings.has("ssh_gateway_password") {
        let help = "set `ssh_gateway_private_key` or `ssh_gateway_password`";
        settings.fail("ssh_gateway", "there is no way to log in to the `ssh_gateway`", help);
    }
    Some(Gateway {
        host: host.to_owned(),
        port: settings.number("ssh_gateway_port", 1..=u16::MAX).unwrap_or(port),
        username: settings.text("ssh_gateway_username").unwrap_or_else(|| "root".into()),
        key: key_file(subject, "ssh_gateway_private_key", Usage::Ssh),
        password: settings.text("ssh_gateway_password").map(Secret::new),
    })
}
