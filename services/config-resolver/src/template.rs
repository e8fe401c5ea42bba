//! What user data and deploy scripts see when they are rendered.

use natron_salt_config::{Node, Value};
use natron_schemas::Settings;

use crate::keys::{self, Kind};
use crate::machine::Subject;
use crate::mask;

/// The machine's settings over the global ones, as `text` may use them.
///
/// A template from a request is not `trusted`: it sees the machine's own settings, with no secret among them.
pub fn variables(subject: &Subject, text: &str, trusted: bool) -> Settings {
    let Subject { config, settings, entry, .. } = subject;
    // An address is looked up only if the template may use it.
    let may_use = |key: &str| text.contains(key) || text.contains("include") || text.contains("import");
    let value = |key: &str, node: &Node| match trusted {
        true if may_use(key) => subject.sdb.substitute(node, keys::FREE_FORM.contains(&key)).to_json(),
        true => node.to_json(),
        false if may_use(key) && !keys::sounds_secret(key) => {
            mask::masked(&subject.sdb.substitute(node, keys::FREE_FORM.contains(&key))).to_json()
        }
        false => Node::new(Value::Null, &node.origin).to_json(),
    };
    let globals = config.globals.settings.entries().filter(|(key, _)| trusted && !is_private(key));
    let own = settings.node.entries().filter(|(key, _)| trusted || keys::describes_machine(key));
    let asked = entry.variables.entries().filter(|(key, _)| keys::kind(key).is_none());
    let mut variables: Settings =
        globals.chain(own).chain(asked).map(|(key, node)| (key.to_owned(), value(key, node))).collect();
    variables.extend([
        ("name".to_owned(), entry.name.as_str().into()),
        ("profile".to_owned(), entry.profile.as_str().into()),
        ("provider".to_owned(), subject.provider.id().into()),
        ("driver".to_owned(), subject.provider.driver.as_str().into()),
        ("location".to_owned(), subject.region.as_str().into()),
    ]);
    variables
}

/// Global settings that hold the means to reach a cloud, a vault or the bus.
pub fn is_private(key: &str) -> bool {
    ["natron", "providers", "vault"].contains(&key) || keys::kind(key) == Some(Kind::Provider)
}
