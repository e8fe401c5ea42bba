//! User data: inline or from a file, and rendered if `userdata_template` says so. Enrolment can add a part.

use natron_salt_config::Problem;
use natron_schemas::{Bytes, Driver, ec2};

use super::mime;
use crate::inputs::Input;
use crate::machine::Subject;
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
        Some(text) if template::renders_user_data(subject) => {
            template::user_data(subject, &input, &text, &node.origin)?.into_bytes()
        }
        Some(text) if key == "userdata_file" => text.into_bytes(),
        _ => input.bytes.to_vec(),
    };
    let (cloud, most, help) = match subject.driver {
        Driver::Digitalocean => ("DigitalOcean", 64 * 1024, "fetch the rest at boot"),
        _ => ("EC2", MOST_BYTES, "compress the file with gzip, or fetch the rest at boot"),
    };
    if bytes.len() > most {
        settings.fail(
            key,
            format!("the user data has {} bytes, and {cloud} takes {most}", bytes.len()),
            help,
        );
    }
    Some(Bytes(bytes))
}

/// Has the instance run `script` after the user's own user data, and lets it read its tags.
pub fn add_enrolment(subject: &Subject, launch: &mut ec2::Settings, script: &str) {
    let settings = subject.settings;
    let own = launch.user_data.take().unwrap_or_default();
    let key = ["userdata_file", "userdata"].into_iter().find(|key| settings.has(key)).unwrap_or("enroll");
    match mime::combine(&own.0, script, MOST_BYTES) {
        Ok(bytes) if bytes.len() <= MOST_BYTES => launch.user_data = Some(Bytes(bytes)),
        Ok(bytes) => {
            let message = format!(
                "with the part for `enroll: user-data`, the user data has {} bytes even when compressed, and EC2 \
                 takes {MOST_BYTES}",
                bytes.len()
            );
            settings.fail(key, message, "fetch the larger files at boot");
        }
        Err(error) => {
            settings.fail(key, format!("the user data cannot be unpacked: {error}"), "pack it again")
        }
    }
    if own.0.is_empty() && launch.launch_template.is_some() {
        let message = "`enroll: user-data` replaces any user data of the launch template";
        let problem = Problem::at(settings.origin("launch_template"), message);
        settings.report.add(problem.help("put that under `userdata_file`").warning());
    }

    launch.reads_console = true;
    let options = launch.metadata_options.get_or_insert_default();
    for (name, switch) in [
        ("http_endpoint", &mut options.http_endpoint),
        ("instance_metadata_tags", &mut options.instance_metadata_tags),
    ] {
        if switch.replace("enabled".into()).is_some_and(|set| set != "enabled") {
            let message = "with `enroll: user-data` a machine reads its name from its metadata";
            settings.fail("metadata_options", message, format!("remove `{name}`"));
        }
    }
    for name in launch.tags.keys().filter(|name| !fits_metadata(name)) {
        let message = format!("EC2 refuses the tag `{name}` on a machine that can read its tags");
        settings.fail(
            "tag",
            message,
            "`enroll: user-data` needs keys of letters, digits and + - = . , _ : @",
        );
    }
}

fn fits_metadata(tag: &str) -> bool {
    tag.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-=.,_:@".contains(letter))
        && ![".", "..", "_index"].contains(&tag)
}
