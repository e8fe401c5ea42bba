//! `natron permissions`: the accounts and users of a locked-down bus, for nats-server's configuration.

use std::collections::{BTreeMap, BTreeSet};

use natron_runtime::permissions::{self, Role};
use natron_schemas::access::Actor;
use serde_json::{Value, json};

use crate::{
    clouds::CLOUDS,
    output::{Format, Output},
};

const SERVICES_ACCOUNT: &str = "NATRON";

#[derive(Debug, clap::Args)]
pub struct Permissions {
    /// How users prove who they are
    #[arg(long, default_value = "password")]
    auth: Auth,

    /// Add a client that can send requests only under this name; may be repeated
    #[arg(long = "user", value_name = "NAME", value_parser = person)]
    people: Vec<String>,
}

fn person(name: &str) -> Result<String, String> {
    Actor::check_name(name).map_err(|failure| failure.message)?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
    is_plain.then(|| name.into()).ok_or_else(|| "use letters, digits and . _ - @".into())
}

/// As a part of the names of its account and variables.
fn identifier(user: &str) -> String {
    user.to_uppercase().replace(['-', '.', '@'], "_")
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Auth {
    /// The server reads each password from NATRON_PASSWORD_<USER>
    Password,
    /// The server reads each public key from NATRON_NKEY_<USER>
    Nkey,
    /// With `verify_and_map`: each certificate has the user's name as a DNS name
    Certificate,
}

impl Permissions {
    /// With `--out`, only each user's permissions, for a bus whose users are issued as JWTs.
    pub fn run(self, out: Option<Format>) -> anyhow::Result<bool> {
        let mut taken = BTreeSet::from([identifier("admin")]);
        for (Role { name, .. }, _) in self.roles() {
            anyhow::ensure!(
                taken.insert(identifier(&name)),
                "the bus has a user {name} already, or one that is spelt nearly so"
            );
        }
        match out {
            None | Some(Format::Table) => Output::new(Format::Table).write(&self.server_config())?,
            Some(format) => {
                let by_user = self.roles().into_iter().map(|(role, may)| (role.name, may));
                Output::new(format).print(&by_user.collect::<BTreeMap<_, _>>())?;
            }
        }
        Ok(true)
    }

    fn roles(&self) -> Vec<(Role, permissions::Permissions)> {
        permissions::all(&Vec::from_iter(CLOUDS.iter().map(|cloud| cloud.driver)), &self.people)
    }

    fn server_config(&self) -> String {
        let mut accounts = json!({SERVICES_ACCOUNT: {}});
        let mut users = vec![self.user("admin")];
        let mut importers: BTreeMap<(&str, String), BTreeSet<String>> = BTreeMap::new();
        for (role, may) in self.roles() {
            let mut user = self.user(&role.name);
            user["permissions"] = json!(may);
            if !role.is_client {
                users.push(user);
                continue;
            }
            let account = format!("{SERVICES_ACCOUNT}_{}", identifier(&role.name));
            let mut imports = Vec::new();
            for (kind, subject) in imports_of(&role) {
                imports.push(json!({kind: {"account": SERVICES_ACCOUNT, "subject": subject}}));
                importers.entry((kind, subject)).or_default().insert(account.clone());
            }
            accounts[account] = json!({"users": [user], "imports": imports});
        }
        let exports = importers.into_iter().map(|((kind, subject), accounts)| match kind {
            // Replies come in frames, and pulls in batches.
            "service" => json!({kind: subject, "accounts": accounts, "response_type": "stream", "response_threshold": "30m"}),
            _ => json!({kind: subject, "accounts": accounts}),
        });
        accounts[SERVICES_ACCOUNT] =
            json!({"jetstream": "enabled", "users": users, "exports": exports.collect::<Vec<_>>()});
        let people: String = self.people.iter().map(|name| format!(" --user {name}")).collect();
        format!("# Printed by `natron permissions{people}`.\naccounts: {}\n", conf(&accounts, 0))
    }

    fn user(&self, name: &str) -> Value {
        let variable = |kind| format!("$NATRON_{kind}_{}", identifier(name));
        match self.auth {
            Auth::Password => json!({"user": name, "password": variable("PASSWORD")}),
            Auth::Nkey => json!({"nkey": variable("NKEY")}),
            Auth::Certificate => json!({"user": name}),
        }
    }
}

fn imports_of(role: &Role) -> impl Iterator<Item = (&'static str, String)> {
    let (asked, heard) = role.imports();
    asked
        .into_iter()
        .map(|subject| ("service", subject))
        .chain(heard.into_iter().map(|subject| ("stream", subject)))
}

/// nats-server's syntax, in which a variable is expanded only if it is not quoted.
fn conf(value: &Value, depth: usize) -> String {
    let (items, open, close): (Vec<_>, _, _) = match value {
        Value::String(text) if text.starts_with("$NATRON_") => return text.clone(),
        Value::Array(items) => (items.iter().map(|item| conf(item, depth + 1)).collect(), '[', ']'),
        Value::Object(fields) => (
            fields.iter().map(|(key, field)| format!("{key}: {}", conf(field, depth + 1))).collect(),
            '{',
            '}',
        ),
        scalar => return scalar.to_string(),
    };
    let line = items.join(", ");
    if line.len() < 170 && !line.contains('\n') {
        return format!("{open}{line}{close}");
    }
    let margin = "  ".repeat(depth);
    format!("{open}\n{margin}  {}\n{margin}{close}", items.join(&format!("\n{margin}  ")))
}
