//! What a stack took from its environment when it started. A client with other values would get wrong results.

use std::collections::{BTreeMap, BTreeSet};

use natron_salt_config::ConfigDir;
use natron_schemas::Digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::setup::Setup;

/// Salted digests, by the name that people know each value by.
#[derive(Serialize, Deserialize)]
pub struct Fingerprint {
    salt: String,
    values: BTreeMap<String, Digest>,
}

impl Fingerprint {
    pub fn here(setup: &Setup) -> Self {
        let salt = natron_bus::unique_id();
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let mut values: BTreeMap<_, _> =
            variables.map(|(name, value)| (name, Digest::of(&(&salt, value)))).collect();
        values.extend(beside_variables(setup, &salt));
        Self { salt, values }
    }

    /// The names of all that matters and is different for this process.
    pub fn differences(&self, setup: &Setup) -> Vec<String> {
        let read_by_sdb = sdb_keys(setup);
        let matters = |name: &String| {
            ["AWS_", "OS_", "VAULT_", "SALT_CLOUD", "NATRON_MASTER"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
                || read_by_sdb.contains(name)
        };
        let own = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let names: BTreeSet<_> = own.chain(self.values.keys().cloned()).filter(matters).collect();
        let variables = names.into_iter().map(|name| {
            let value = std::env::var_os(&name).map(|value| Digest::of(&(&self.salt, value)));
            (name, value)
        });
        let others = beside_variables(setup, &self.salt).map(|(name, value)| (name, Some(value)));
        variables
            .chain(others)
            .filter(|(name, value)| self.values.get(name) != value.as_ref())
            .map(|(name, _)| name)
            .collect()
    }
}

fn beside_variables(setup: &Setup, salt: &str) -> [(String, Digest); 2] {
    // The services follow an edit of the access rules by themselves.
    let mut settings = setup.cloud["natron"].as_object().cloned().unwrap_or_default();
    settings.shift_remove("access");
    [
        ("Natron's version".into(), Digest::of(&env!("CARGO_PKG_VERSION"))),
        ("the `natron:` settings".into(), Digest::of(&(salt, settings))),
    ]
}

/// The last part of every `sdb://` address in the files, any of which may be a variable's name.
fn sdb_keys(setup: &Setup) -> BTreeSet<String> {
    fn collect(value: &Value, keys: &mut BTreeSet<String>) {
        match value {
            Value::String(text) => {
                keys.extend(text.strip_prefix("sdb://").and_then(|rest| Some(rest.split_once('/')?.1.into())))
            }
            Value::Array(items) => items.iter().for_each(|item| collect(item, keys)),
            Value::Object(fields) => fields.values().for_each(|field| collect(field, keys)),
            _ => {}
        }
    }
    // A file that does not load is for the resolver to report.
    let dir = ConfigDir::new(&setup.config_dir);
    let providers = dir.providers();
    let profiles = dir.profiles();
    let providers = providers.iter().flat_map(|loaded| &loaded.all).map(|provider| &provider.settings);
    let profiles = profiles.iter().flat_map(|loaded| &loaded.all).map(|profile| &profile.settings);
    let mut keys = BTreeSet::new();
    collect(&setup.cloud, &mut keys);
    providers.chain(profiles).for_each(|settings| collect(&settings.to_json(), &mut keys));
    keys
}
