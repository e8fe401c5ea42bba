//! The domains that `append_domain` and `use_fqdn` add to minion ids, for machines whose profile is not known.

use std::collections::BTreeSet;

use natron_salt_config::Node;

use crate::config::Config;

/// Those of the provider's profiles, and the provider's own. None stands for an id with no domain.
pub fn list(config: &Config, provider: &str) -> Vec<Option<String>> {
    let mut domains = BTreeSet::new();
    for provider in config.providers.all.iter().filter(|one| one.alias == provider) {
        let is_its = |name: &str| config.providers.find(name).is_ok_and(|found| found.id() == provider.id());
        let profiles = config.profiles.all.iter().filter(|profile| is_its(&profile.provider));
        let before = domains.len();
        domains
            .extend(profiles.map(|profile| domain(&[&profile.settings, &provider.settings, &config.base])));
        // Where every profile adds a domain, a bare name is no machine's id.
        let own = domain(&[&provider.settings, &config.base]);
        if own.is_some() || domains.len() == before {
            domains.insert(own);
        }
    }
    domains.into_iter().collect()
}

/// The strongest layer comes first.
fn domain(layers: &[&Node]) -> Option<String> {
    let setting = |key| layers.iter().find_map(|layer| layer.get(key));
    let of_fqdn = setting("domain").filter(|_| setting("use_fqdn").and_then(Node::as_bool) == Some(true));
    let appended = || layers.iter().find_map(|layer| layer.get("minion")?.get("append_domain"));
    of_fqdn.or_else(appended)?.text().filter(|domain| !domain.is_empty())
}
