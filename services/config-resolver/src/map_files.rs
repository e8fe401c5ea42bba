//! The files that a map names. They are read where the map is, and travel with it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use natron_salt_config::{ConfigDir, Node, Problem, file, limits};
use natron_schemas::Settings;
use natron_settings::Report;

use crate::deploy::script;
use crate::entry::{self, Entry};
use crate::{inputs, keys};

/// The content of each file that `entry` names and that is not `attached` already, by its absolute path.
pub fn attach(
    dir: &ConfigDir,
    map: &Path,
    entry: &mut Entry,
    attached: &mut HashSet<String>,
    report: &Report,
) -> Settings {
    let mut attachments = Settings::new();
    for layer in [&mut entry.defaults, &mut entry.overrides] {
        for (key, node) in locate(dir, map, layer) {
            let read = attach_path(&node.text().unwrap_or_default(), attached, &mut attachments);
            report.take(read.map_err(|problem| inputs::blame(key, &node.origin, problem)));
        }
    }
    attachments
}

/// Makes each path in `overrides` absolute, and returns it with its key. A relative one is sought from the
/// working folder, as salt-cloud would, then from the map's and the configuration's.
pub fn locate(dir: &ConfigDir, map: &Path, overrides: &mut Node) -> Vec<(&'static str, Node)> {
    let bases = [Path::new("."), map.parent().unwrap_or(map), dir.path()];
    let absolute = |path: PathBuf| std::path::absolute(&path).unwrap_or(path).display().to_string();
    let locate = |path: &str| {
        let found = bases.iter().map(|base| file::locate(path, base)).find(|path| path.exists());
        absolute(found.unwrap_or_else(|| file::locate(path, bases[0])))
    };
    let mut located = Vec::new();
    for key in keys::FILES.into_iter().chain(["script", "os"]) {
        let Some((text, origin)) =
            overrides.get(key).and_then(|node| Some((node.text()?, node.origin.clone())))
        else {
            continue;
        };
        let path = match key {
            _ if text.is_empty() => continue,
            "script" | "os" if script::is_built_in(&text) => continue,
            "script" | "os" => {
                let folders = script_folders(dir, overrides);
                absolute(
                    script::find(&text, &folders, inputs::may_be_file)
                        .unwrap_or_else(|| dir.path().join(script::SEARCH_PATH).join(&text)),
                )
            }
            _ => locate(&text),
        };
        overrides.insert(key, Node::from_text(&path, &origin));
        located.push((key, Node::from_text(path, &origin)));
    }
    if let Some(uploads) = overrides.as_map_mut().and_then(|map| map.get_mut("file_map")?.as_map_mut()) {
        *uploads =
            std::mem::take(uploads).into_iter().map(|(local, remote)| (locate(&local), remote)).collect();
        located.extend(
            uploads.iter().map(|(local, remote)| ("file_map", Node::from_text(local, remote.key_origin()))),
        );
    }
    located
}

fn script_folders(dir: &ConfigDir, overrides: &Node) -> Vec<PathBuf> {
    let key = "deploy_scripts_search_path";
    let configured = overrides.get(key).cloned().or_else(|| dir.cloud().ok()?.settings.get(key).cloned());
    let folders =
        configured.iter().flat_map(Node::items).filter_map(Node::text).chain([script::SEARCH_PATH.into()]);
    folders.map(|folder| file::locate(&folder, dir.path())).collect()
}

fn attach_path(
    path: &str,
    attached: &mut HashSet<String>,
    attachments: &mut Settings,
) -> Result<(), Problem> {
    for member in inputs::files_below(Path::new(path))? {
        let path = inputs::join(path, &member);
        if !attached.contains(&path) {
            let bytes =
                file::read_bytes(Path::new(&path), limits::FILE_BYTES).map_err(|problem| Problem {
                    help: problem.help.clone().or_else(|| Some("name it in a profile instead".into())),
                    ..problem
                })?;
            attachments.insert(path.clone(), entry::attachment(&bytes));
            attached.insert(path);
        }
    }
    Ok(())
}
