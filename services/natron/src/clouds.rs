//! The only list of clouds.

use natron_cloud::Cloud;
use natron_schemas::Driver;

pub static CLOUDS: &[&Cloud] =
    &[&natron_ec2_executor::CLOUD, &natron_digitalocean_executor::CLOUD, &natron_openstack_executor::CLOUD];

pub fn of(driver: Driver) -> Option<&'static Cloud> {
    CLOUDS.iter().copied().find(|cloud| cloud.driver == driver)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    /// Those that can explain a setting, the most particular first.
    const PAGES: &str = "images balancers masters auto-scaling windows drift enrolment ec2 digitalocean openstack team gateway \
                         configuration deployment";

    #[test]
    fn generated_files_index_every_setting() {
        natron_config_resolver::register(super::CLOUDS.iter().map(|cloud| cloud.settings).collect());
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
        let pages = PAGES
            .split_whitespace()
            .map(|name| (name, std::fs::read_to_string(docs.join(format!("{name}.md"))).unwrap()));
        let pages = Vec::from_iter(pages);
        let mut index = String::from(
            "# Index of settings\n\nThis page lists every key of the cloud files, providers, profiles and maps. `make schemas` writes it.\n\
             A key that counts anywhere can be in each of those, and in a request. A key with no page of its own means what it does in salt-cloud.\n\n\
             | Setting | Only on | Where it counts | Explained in |\n|---|---|---|---|\n",
        );
        for (key, (clouds, place)) in natron_config_resolver::settings_index() {
            let bare = key.trim_start_matches("natron.");
            let forms = [format!("`{key}`"), format!("`{key}:"), format!("| `{bare}`")];
            let naming = pages.iter().filter(|(_, text)| forms.iter().any(|form| text.contains(form)));
            let links =
                Vec::from_iter(naming.take(3).map(|(name, _)| format!("[{name}]({name}.md)"))).join(", ");
            index += &format!("| `{key}` | {clouds} | {place} | {links} |\n");
        }
        if std::env::var_os("NATRON_REGENERATE").is_some() {
            std::fs::write(docs.join("settings.md"), &index).unwrap();
        }
        assert!(std::fs::read_to_string(docs.join("settings.md")).unwrap() == index, "run `make schemas`");
    }
}
