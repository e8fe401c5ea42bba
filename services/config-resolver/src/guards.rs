//! Settings that guard a machine or its data. A slip in one is an error, where any other is a warning.

use natron_salt_config::{Node, Problem, closest};
use natron_settings::section::shown_key;

use crate::keys;

/// Each with the other words that people reach for.
const GUARDS: [(&str, &str); 10] = [
    ("balancers", ""),
    ("protect", "protected protection prevent_destroy no_destroy"),
    ("termination_protection", "deletion_protection delete_protection disable_api_termination term_protect"),
    ("expires", "expiry expiration expires_in expires_after"),
    ("del_root_vol_on_destroy", "delete_root_volume_on_destroy keep_root_vol_on_destroy"),
    ("del_all_vols_on_destroy", "delete_all_volumes_on_destroy keep_all_vols_on_destroy"),
    ("on_failure", "on_fail"),
    ("instance_id", ""),
    ("known_hosts_file", "known_hosts"),
    ("allowed_hosts", ""),
];

/// The guard that an unknown key was probably meant to be.
pub fn meant_by(key: &str) -> Option<&'static str> {
    if keys::kind(key).is_some() || keys::is_of_other_driver(key) || keys::is_of_daemon(key) {
        return None;
    }
    // Common names of template variables, a letter away from `protect`.
    if ["project", "projects"].contains(&key) {
        return None;
    }
    let is_meant = |(guard, others): &&(&'static str, &'static str)| {
        let words = || others.split_whitespace().chain([*guard]);
        words().any(|word| word == key) || closest(key, words()).is_some()
    };
    GUARDS.iter().find(is_meant).map(|(guard, _)| *guard)
}

/// An error for each key of `settings` that would leave a machine unguarded without a word.
pub fn slips(settings: &Node) -> impl Iterator<Item = Problem> {
    settings.entries().filter_map(|(key, node)| {
        if ["protect", "termination_protection"].contains(&key) && node.is_null() {
            return Some(
                Problem::at(node.key_origin(), format!("`{key}` is empty")).help("write True or False"),
            );
        }
        let help = format!("did you mean `{}`?", meant_by(key)?);
        Some(Problem::at(node.key_origin(), format!("`{}` is not a setting", shown_key(key))).help(help))
    })
}

#[cfg(test)]
mod tests {
    use super::meant_by;

    #[test]
    fn a_near_miss_of_a_guard_is_known_and_an_ordinary_variable_is_not() {
        crate::register(vec![&crate::tests::cloud::SETTINGS]);
        for key in ["protected", "Protect", "protec", "protcet", "protection"] {
            assert_eq!(meant_by(key), Some("protect"), "{key}");
        }
        assert_eq!(meant_by("del_root_vol_on_destory"), Some("del_root_vol_on_destroy"));
        assert_eq!(meant_by("expire"), Some("expires"));
        for key in ["protect", "project", "protocol", "role", "instance_type", "team"] {
            assert_eq!(meant_by(key), None, "{key}");
        }
    }
}
