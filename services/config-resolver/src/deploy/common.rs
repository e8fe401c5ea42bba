//! The keys that more than one way of enrolling reads.

use natron_salt_config::Problem;
use natron_schemas::Secret;
use natron_settings::Section;

use crate::subject::Subject;

const KEY_SIZES: [u32; 4] = [2048, 3072, 4096, 8192];

/// The smallest size that can be generated and is no weaker than the one asked for.
pub fn keysize(settings: &Section) -> u32 {
    let asked = settings.number("keysize", 0..=8192).unwrap_or(4096);
    KEY_SIZES.into_iter().find(|size| *size >= asked).unwrap_or(asked)
}

pub fn master_sign_pub(subject: &Subject) -> Option<String> {
    subject.file("master_sign_pub_file")?.text()
}

/// Notes each setting that asks for something other than a minion. `method` is what cannot make one.
pub fn refuse_other_roles(settings: &Section, method: &str) {
    for (key, usual) in [("make_master", false), ("make_syndic", false), ("make_minion", true)] {
        if settings.flag(key) == Some(!usual) {
            let message = format!("{method} makes a minion and nothing else");
            settings.fail(key, message, format!("remove `{key}`, or deploy to Linux over SSH"));
        }
    }
}

pub fn script_args(settings: &Section) -> Option<Secret> {
    let words = Some(settings.texts("script_args").join(" ")).filter(|words| !words.is_empty())?;
    if shlex::split(&words).is_none() {
        settings.fail(
            "script_args",
            "`script_args` has a quote that is never closed",
            "write it as for a shell",
        );
    }
    Some(Secret::new(words))
}

pub fn script_env(settings: &Section) -> impl Iterator<Item = (String, Secret)> {
    settings.pairs("script_env").into_iter().map(|(name, value, node)| {
        let starts_well = name.starts_with(|first: char| !first.is_ascii_digit());
        if !starts_well || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
            settings
                .report
                .add(Problem::at(node.key_origin(), format!("{name:?} cannot name a shell variable")));
        }
        (name, Secret::new(value))
    })
}
