//! The script that installs Salt: found by name or path, and rendered.

use std::path::{Path, PathBuf};

use natron_salt_config::{Problem, jinja, yaml};
use natron_schemas::internal::deploy::Script;
use serde_json::json;

use super::salt_files::SaltFiles;
use crate::{entry::is_from_request, inputs::Input, mask, subject::Subject, template};

const BOOTSTRAP: &str = "bootstrap-salt";
/// Salt's name for running nothing, for an image that sets its minion up by itself.
const NOTHING: &str = "None";
pub const SEARCH_PATH: &str = "cloud.deploy.d";

/// Whether `name` needs no file.
pub fn is_built_in(name: &str) -> bool {
    [BOOTSTRAP, NOTHING].contains(&name.trim_end_matches(".sh"))
}

/// The file that `name` means: an absolute path, or the first match in `folders`. `.sh` may be left off.
pub fn find(name: &str, folders: &[PathBuf], exists: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    let candidates = folders.iter().flat_map(|folder| [folder.join(name), folder.join(format!("{name}.sh"))]);
    candidates.into_iter().find(|path| exists(path))
}

pub fn read(subject: &Subject, files: &SaltFiles) -> Script {
    let key = if subject.settings.has("script") { "script" } else { "os" };
    let (name, origin) =
        subject.path(key).unwrap_or_else(|| (BOOTSTRAP.into(), subject.settings.node.origin.clone()));
    let input = if is_from_request(&origin) && !is_built_in(&name) {
        subject.inputs.read(key, &name, &origin)
    } else {
        let mut folders: Vec<_> = subject
            .settings
            .texts("deploy_scripts_search_path")
            .iter()
            .map(|path| subject.inputs.locate(path))
            .collect();
        folders.push(subject.inputs.locate(SEARCH_PATH));
        match find(&name, &folders, |path| subject.inputs.exists(path)) {
            Some(path) => subject.inputs.read(key, &path.to_string_lossy(), &subject.settings.node.origin),
            None if name.starts_with(NOTHING) && is_built_in(&name) => {
                Some(Input::new(&name, *b"#!/bin/sh\n", None))
            }
            None if is_built_in(&name) => None,
            None => {
                subject.settings.report.add(Problem { origin: Some(origin), ..not_found(&name, &folders) });
                None
            }
        }
    };
    match input {
        Some(input) if name.trim_end_matches(".sh") != BOOTSTRAP => {
            Script::Custom(subject.inputs.content(&render(subject, files, &input).unwrap_or(input)))
        }
        bootstrap => Script::Bootstrap(bootstrap.map(|input| subject.inputs.content(&input))),
    }
}

fn not_found(name: &str, folders: &[PathBuf]) -> Problem {
    if Path::new(name).is_absolute() {
        return natron_salt_config::file::unreadable(Path::new(name), &std::io::ErrorKind::NotFound.into());
    }
    let entries = folders.iter().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let names: Vec<_> =
        entries.filter_map(|entry| Some(entry.path().file_stem()?.to_str()?.to_owned())).collect();
    let searched: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
    Problem::new(format!("there is no script `{name}` in {}", searched.join(" or ")))
        .help(format!("put it there, or leave `script` out to use {BOOTSTRAP}"))
        .suggest(name, names.iter().map(String::as_str).chain([BOOTSTRAP]))
}

fn render(subject: &Subject, files: &SaltFiles, input: &Input) -> Option<Input> {
    let text = input.text()?;
    if !["{{", "{%", "{#"].iter().any(|opening| text.contains(opening)) {
        return Some(Input::new(&input.name, text.into_bytes(), None));
    }
    if subject.builder.is_some() {
        let message = format!(
            "`bake` needs a deploy script that is the same for every machine, and {} is a template",
            input.name
        );
        subject.settings.fail(crate::bake::KEY, message, "move what differs to `inline_script`");
    }
    let trusted = input.path.is_some();
    let mut variables = template::variables(subject, &text, trusted);
    variables.insert("priv_key".into(), natron_schemas::internal::deploy::PRIVATE_KEY_MARK.into());
    variables.insert("pub_key".into(), natron_schemas::internal::deploy::PUBLIC_KEY_MARK.into());
    // A script that writes the minion's file itself gets the grains inside it.
    let minion = files.minion.clone().map(|mut minion| {
        minion.insert(
            "grains",
            files.grains.clone().unwrap_or_else(|| natron_salt_config::Node::empty_map(&minion.origin)),
        );
        yaml::to_string(&if trusted { minion } else { mask::masked(&minion) })
    });
    let context = json!({ "vm": variables, "opts": variables, "minion": minion.unwrap_or_default() });
    let rendered =
        jinja::render(&input.name, &text, &context, jinja::Options { folder: None, lenient: true });
    Some(Input::new(&input.name, subject.settings.report.take(rendered)?.into_bytes(), None))
}
