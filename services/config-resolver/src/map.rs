//! Turns a map file into a request. This runs in the client, which is where the map and its files are.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use natron_salt_config::{ConfigDir, Node, Origin, Problem, Value, file, map, yaml};
use natron_schemas::request::MapEntry;
use natron_schemas::{Failure, Settings};
use serde_json::json;

use crate::deploy::script;
use crate::report::Report;
use crate::request::{self, DEFAULTS, Entry};
use crate::{inputs, keys, lint, template};

pub struct LoadedMap {
    /// They may hold passwords and keys, so send them sealed. Send all of them, since a file that several
    /// share is attached to the first only; narrow the map with `only`.
    pub machines: Vec<MapEntry>,
    pub warnings: Vec<String>,
}

/// Renders the map at `path`, and attaches the content of every file that it names.
pub fn load_map(config_dir: &Path, path: &Path) -> Result<LoadedMap, Failure> {
    let (dir, report) = (ConfigDir::new(config_dir), Report::default());
    let entries = entries(&dir, path, &report);
    with_attachments(&dir, path, entries, report)
}

/// A map of one machine, whose settings are `KEY=VALUE` words from the command line.
pub fn load_words(
    config_dir: &Path,
    profile: &str,
    name: &str,
    words: &[(&str, &str)],
) -> Result<LoadedMap, Failure> {
    let (origin, report) = (Origin::named("the command line"), Report::default());
    let mut overrides = Node::empty_map(&origin);
    for (key, text) in words {
        // A password is text, whatever it looks like.
        let parsed = yaml::parse("the command line", *text).ok().filter(|_| !keys::sounds_secret(key));
        let mut word = Node::empty_map(&origin);
        let value = parsed.unwrap_or_else(|| Node::from_text(*text, &origin));
        match key.split_once('.') {
            Some((outer, inner)) => {
                let mut nested = Node::empty_map(&origin);
                nested.insert(inner, value);
                word.insert(outer, nested);
            }
            None => word.insert(*key, value),
        }
        overrides.merge(word);
    }
    request::screen(&mut overrides, true, &report);
    let entries = vec![Entry::new(profile, name, overrides)];
    with_attachments(&ConfigDir::new(config_dir), Path::new("."), entries, report)
}

fn with_attachments(
    dir: &ConfigDir,
    path: &Path,
    entries: Vec<Entry>,
    report: Report,
) -> Result<LoadedMap, Failure> {
    let mut attached = HashSet::new();
    let mut machines = Vec::new();
    for mut entry in entries {
        let mut attachments = Settings::new();
        for (key, node) in locate_files(dir, path, &mut entry.overrides) {
            let read = attach(&node.text().unwrap_or_default(), &mut attached, &mut attachments);
            report.take(read.map_err(|problem| inputs::blame(key, &node.origin, problem)));
        }
        machines.push(entry.to_wire(attachments));
    }
    Ok(LoadedMap { machines, warnings: report.finish()? })
}

/// The profile and name of each machine in a map, for commands that create nothing and so need none of its files.
pub fn map_names(config_dir: &Path, path: &Path) -> Result<Vec<MapEntry>, Failure> {
    let report = Report::default();
    let entries = render(&ConfigDir::new(config_dir), path, &report);
    let bare = |entry: map::Entry| MapEntry {
        profile: entry.profile,
        name: entry.name.into(),
        overrides: Settings::new(),
    };
    report.finish().map(|_| entries.into_iter().map(bare).collect())
}

/// The overrides that salt-cloud's flags stand for: `-L`, `--no-deploy`, `-k` and `--script-args`.
pub fn flag_overrides(
    location: Option<&str>,
    no_deploy: bool,
    keep_tmp: bool,
    script_args: Option<&str>,
) -> Settings {
    let flags = [
        location.map(|location| ("location", json!(location))),
        no_deploy.then(|| ("deploy", json!(false))),
        keep_tmp.then(|| ("keep_tmp", json!(true))),
        // As in salt-cloud, a provider's or profile's own arguments stand.
        script_args.map(|arguments| (DEFAULTS, json!({ "script_args": arguments }))),
    ];
    flags.into_iter().flatten().map(|(key, value)| (key.to_owned(), value)).collect()
}

fn render(dir: &ConfigDir, path: &Path, report: &Report) -> Vec<map::Entry> {
    // A client of a remote bus may be able to read none of the server's files.
    let globals = dir.globals().ok();
    let visible = globals
        .iter()
        .flat_map(|globals| globals.settings.entries())
        .filter(|(key, _)| !template::is_private(key));
    let opts: Settings = visible.map(|(key, node)| (key.to_owned(), node.to_json())).collect();
    let loaded = match path.to_string_lossy().strip_prefix("salt://") {
        Some(name) => in_file_roots(name, &opts).map_err(|problem| vec![problem]),
        None => Ok(std::path::absolute(path).unwrap_or_else(|_| path.to_owned())),
    };
    let context = json!({ "opts": opts, "grains": {}, "pillar": {} });
    let loaded = loaded.and_then(|path| map::load(&path, &context));
    loaded
        .map_err(|problems| problems.into_iter().for_each(|problem| report.add(problem)))
        .unwrap_or_default()
}

/// Where the master's `file_roots` keep a `salt://` file.
fn in_file_roots(name: &str, opts: &Settings) -> Result<PathBuf, Problem> {
    let (name, environment) = name.split_once("?saltenv=").unwrap_or((name, "base"));
    let roots = opts.get("file_roots").cloned().unwrap_or_else(|| json!({ "base": ["/srv/salt"] }));
    let roots = roots[environment].as_array().into_iter().flatten().filter_map(|root| root.as_str());
    roots.map(|root| Path::new(root).join(name)).find(|path| path.is_file()).ok_or_else(|| {
        Problem::new(format!("salt://{name} is not in the master's `file_roots` for {environment}"))
            .help("other file servers are not supported; give the map's path")
    })
}

/// The machines of a map, held to the allowlist, with the origin of every value.
pub(crate) fn entries(dir: &ConfigDir, path: &Path, report: &Report) -> Vec<Entry> {
    let entry = |map::Entry { profile, name, mut overrides, origin, profile_origin }| {
        let mut variables = Node::empty_map(&origin);
        for (key, node) in overrides.clone().entries().filter(|(key, _)| keys::kind(key).is_none()) {
            variables.insert(key, node.clone());
            overrides.remove(key);
        }
        lint::slips(&variables).for_each(|problem| report.add(problem));
        overrides.insert(request::VARIABLES, variables);
        request::screen(&mut overrides, true, report);
        // Having `requires`, even an empty one, is what tells a map's machine from a profile's.
        if overrides.get("requires").is_none() {
            overrides.insert("requires", Node::new(Value::List(Vec::new()), &origin));
        }
        Entry { origin: Some(profile_origin), ..Entry::new(&profile, &name, overrides) }
    };
    render(dir, path, report).into_iter().map(entry).collect()
}

/// Makes each path in `overrides` absolute, and returns it with its key. A relative one is sought from the
/// working folder, as salt-cloud would, then from the map's and the configuration's.
pub(crate) fn locate_files(dir: &ConfigDir, map: &Path, overrides: &mut Node) -> Vec<(&'static str, Node)> {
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
                let folders = script_folders(dir);
                absolute(
                    script::find(&text, &folders)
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

fn script_folders(dir: &ConfigDir) -> Vec<PathBuf> {
    let configured =
        dir.cloud().ok().and_then(|cloud| cloud.settings.get("deploy_scripts_search_path").cloned());
    let folders =
        configured.iter().flat_map(Node::items).filter_map(Node::text).chain([script::SEARCH_PATH.into()]);
    folders.map(|folder| file::locate(&folder, dir.path())).collect()
}

fn attach(path: &str, attached: &mut HashSet<String>, attachments: &mut Settings) -> Result<(), Problem> {
    for member in inputs::files_below(Path::new(path))? {
        let path = inputs::join(path, &member);
        if !attached.contains(&path) {
            let bytes = file::read_bytes(Path::new(&path), natron_schemas::request::MAX_BYTES).map_err(
                |problem| Problem {
                    help: problem.help.clone().or_else(|| Some("name it in a profile instead".into())),
                    ..problem
                },
            )?;
            attachments.insert(path.clone(), request::attachment(&bytes));
            attached.insert(path);
        }
    }
    Ok(())
}
