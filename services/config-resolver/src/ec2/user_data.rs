//! User data: inline or from a file, and rendered if `userdata_template` says so.

use natron_salt_config::jinja;
use natron_schemas::Bytes;
use serde_json::json;

use crate::inputs::Input;
use crate::machine::Subject;
use crate::request::is_from_request;
use crate::{sdb, template};

const MOST_BYTES: usize = 16 * 1024;

pub fn read(subject: &Subject) -> Option<Bytes> {
    let settings = subject.settings;
    let key = ["userdata_file", "userdata"].into_iter().find(|key| settings.has(key))?;
    let node = settings.get(key).filter(|node| sdb::address(node).is_none())?;
    let input = match key {
        "userdata" => {
            Input::new(&format!("{} (userdata)", node.origin), settings.text(key)?.into_bytes(), None)
        }
        _ => subject.file(key)?,
    };
    let bytes = match input.text() {
        Some(text) if is_template(subject) => {
            let variables = template::variables(subject, &text, !is_from_request(&node.origin));
            let context = json!({ "opts": variables, "grains": {}, "pillar": {} });
            let options = jinja::Options {
                folder: input.path.as_deref().and_then(|path| path.parent()),
                lenient: false,
            };
            settings.report.take(jinja::render(&input.name, &text, &context, options))?.into_bytes()
        }
        Some(text) if key == "userdata_file" => text.into_bytes(),
        _ => input.bytes.to_vec(),
    };
    if bytes.len() > MOST_BYTES {
        let message = format!("the user data has {} bytes, and EC2 takes {MOST_BYTES}", bytes.len());
        settings.fail(key, message, "compress the file with gzip, or fetch the rest at boot");
    }
    Some(Bytes(bytes))
}

fn is_template(subject: &Subject) -> bool {
    let key = "userdata_template";
    let switched_off = subject
        .settings
        .get(key)
        .is_some_and(|node| node.as_bool() == Some(false) || node.as_str() == Some("None"));
    !switched_off && subject.settings.choice(key, &["jinja"]).is_some()
}
