//! A whole request: every machine, its new master if it has one, and the order among them.

use std::collections::{BTreeSet, HashMap};

use natron_salt_config::{Node, Problem, Profile, Value};
use natron_schemas::{Code, Driver, MachineName, internal::deploy::Deploy};
use natron_settings::{
    Report, Section,
    sdb::{Answers, Sdb},
};

use crate::{
    bake, clouds,
    config::Config,
    deploy::Role,
    entry::Entry,
    inputs::{Contents, Inputs},
    machine::Machine,
    order,
    request::Request,
    subject::Subject,
};

pub struct Resolution {
    /// Of use only if the report holds no error and nothing is `lacking`.
    pub machines: Vec<Machine>,
    /// How to reach the new master, if there is one.
    pub master_deploy: Option<Deploy>,
    pub contents: Contents,
    /// The template of the fleet's revision that the machines are made from.
    pub base: Option<natron_schemas::TemplateId>,
    /// `sdb://` addresses to fetch before resolving again.
    pub lacking: BTreeSet<String>,
}

pub fn resolve(config: &Config, request: &Request, answers: &Answers, report: &Report) -> Resolution {
    let sdb = Sdb::new(&config.globals, answers, report);
    let inputs = Inputs::new(config.dir.path(), &request.attachments, report)
        .pinned_to(request.pinned.as_ref().map(|it| &it.files));

    let mut subjects: Vec<_> = request
        .entries
        .iter()
        .filter_map(|entry| merge(config, entry, request, &inputs, &sdb, report))
        .collect();
    let new_master = choose_master(&mut subjects);
    let read = |subject: Subject| {
        let role = match &new_master {
            None => Role::Alone,
            Some(master) if *master == subject.entry.name => Role::NewMaster,
            Some(master) => Role::MinionOf(master.clone()),
        };
        Machine::read(&subject, &role)
    };
    let mut machines: Vec<_> = subjects.into_iter().map(read).collect();
    let mut master_deploy = None;
    if let Some(master) = machines.iter().find(|machine| Some(&machine.name) == new_master.as_ref()) {
        master_deploy = master.deploy.clone();
        let parts = master.parts.clone();
        let minions = machines
            .iter_mut()
            .filter(|machine| machine.files.as_ref().is_some_and(|files| files.new_master.is_some()));
        minions.for_each(|minion| minion.parts.extend(parts.clone()));
    }
    check_names(request, &machines, report);
    check_instance_ids(&machines, report);
    check_hosts(&machines, report);
    if request.again {
        machines.truncate(1);
        machines.iter_mut().for_each(|machine| machine.requires.clear());
    } else {
        order::check(request, &machines, report);
        order::narrow(request, &mut machines, report);
    }
    let base = request.pinned.as_ref().map(|pinned| pinned.template.clone());
    Resolution { machines, base, master_deploy, contents: inputs.into_contents(), lacking: sdb.lacking() }
}

/// For a request that names its provider and brings every setting itself, as Salt's `cloud.create` does.
fn blank_profile(entry: &Entry) -> Option<Profile> {
    let provider = entry.overrides.get("provider").filter(|_| entry.profile == "no-profile")?;
    let origin = provider.origin.clone();
    let name = entry.profile.clone();
    let settings = Node::empty_map(&origin);
    Some(Profile { name, provider: provider.text()?, parent: None, settings, origin })
}

fn merge<'a>(
    config: &'a Config,
    entry: &Entry,
    request: &Request,
    inputs: &'a Inputs<'a>,
    sdb: &'a Sdb<'a>,
    report: &'a Report,
) -> Option<Subject<'a>> {
    let note = |code, origin, problem: Problem| {
        report.add_as(code, Problem { origin: problem.origin.clone().or(origin), ..problem });
    };
    let blank = blank_profile(entry);
    let pinned = request.pinned.as_ref().map(|it| &it.profile);
    let profile = pinned
        .map_or_else(|| config.profiles.find(&entry.profile), Ok)
        .or_else(|problem| blank.as_ref().ok_or(problem));
    let profile =
        profile.map_err(|problem| note(Code::UnknownProfile, entry.origin.clone(), problem)).ok()?;
    let named = entry.overrides.get("provider").or(profile.settings.get("provider"))?;
    let provider = config.providers.find(&named.text().unwrap_or_default());
    let provider =
        provider.map_err(|problem| note(Code::UnknownProvider, Some(named.origin.clone()), problem)).ok()?;
    let cloud = clouds::of(provider).map_err(|problem| note(Code::Unsupported, None, problem)).ok()?;
    let merged = |entry: &Entry| {
        let mut merged = config.merge(provider, profile, entry);
        if let Some((key, asked)) =
            cloud.and_then(|cloud| cloud.regions.keys.first()).zip(entry.overrides.get("location"))
        {
            merged.insert(*key, merged.get("location").unwrap_or(asked).clone());
        }
        merged
    };
    let mut settings = Section::new(merged(entry), sdb, report);
    let builder = cloud.filter(|_| settings.flag_or_section(bake::KEY)).map(|cloud| {
        let bare =
            Entry { is_pinned: entry.is_pinned, ..Entry::new("", "", Node::empty_map(&profile.origin)) };
        let builder = bake::builder_entry(entry, &merged(&bare), cloud);
        let settings = bake::builder_settings(merged(&builder), cloud);
        (builder, settings)
    });
    if request.is_builder {
        let Some((_, own)) = &builder else {
            note(
                Code::UnknownProfile,
                None,
                Problem::new(format!("profile `{}` has no `bake`", entry.profile)),
            );
            return None;
        };
        settings = Section::new(own.clone(), sdb, report);
    }
    let region = cloud.and_then(|cloud| (cloud.regions.of)(&settings)).unwrap_or_default();
    Some(Subject {
        config,
        inputs,
        sdb,
        entry: entry.clone(),
        provider,
        settings,
        cloud,
        region,
        builder,
        is_builder: request.is_builder,
    })
}

/// In a map, the first machine with `make_master` becomes the master of the others. Names given with a profile
/// are no map: they are all alike, and none has `requires`.
fn choose_master(machines: &mut [Subject]) -> Option<MachineName> {
    let is_master =
        |machine: &Subject| machine.deploys() && machine.settings.flag("make_master") == Some(true);
    let is_map = machines
        .iter()
        .any(|machine| !is_master(machine) || machine.entry.overrides.get("requires").is_some());
    let master = &mut machines.iter_mut().find(|machine| is_map && is_master(machine))?.entry;
    if master.overrides.get("requires").is_none() {
        // So that it is still a map's master when it is resolved again, alone.
        master
            .overrides
            .insert("requires", Node::new(Value::List(Vec::new()), &master.overrides.origin.clone()));
    }
    Some(master.name.clone())
}

fn check_names(request: &Request, machines: &[Machine], report: &Report) {
    let mut names = BTreeSet::new();
    for Entry { name, origin, .. } in &request.entries {
        let mistake = match name.check_new() {
            Err(failure) => failure.message,
            Ok(()) if !names.insert(name) => format!("the name `{name}` is given twice"),
            Ok(()) => continue,
        };
        report.add_as(Code::BadName, Problem { origin: origin.clone(), ..Problem::new(mistake) });
    }
    let mut owners = HashMap::new();
    for machine in machines {
        let Some((files, minion)) =
            machine.files.as_ref().and_then(|files| Some((files, files.minion.as_ref()?)))
        else {
            continue;
        };
        if let Some(other) =
            owners.insert(&files.key_name, &machine.name).filter(|other| **other != machine.name)
        {
            let message =
                format!("`{other}` and `{}` would both be the minion `{}`", machine.name, files.key_name);
            let origin = minion.get("id").map(|id| id.origin.clone());
            report.add(Problem {
                origin,
                ..Problem::new(message).help("set `minion.id` for one machine at a time")
            });
        }
    }
}

fn check_instance_ids(machines: &[Machine], report: &Report) {
    let mut owners = HashMap::new();
    for machine in machines {
        let Some(id) = &machine.instance_id else { continue };
        if let Some(other) = owners.insert(id, &machine.name).filter(|other| **other != machine.name) {
            let problem =
                Problem::new(format!("`{other}` and `{}` would both be the instance {id}", machine.name));
            let origin = machine.settings.get("instance_id").map(|node| node.origin.clone());
            report.add(Problem { origin, ..problem.help("set `instance_id` for one machine at a time") });
        }
    }
}

/// The second machine on a host would take the place of the first one's minion.
fn check_hosts(machines: &[Machine], report: &Report) {
    let mut owners = HashMap::new();
    for machine in machines.iter().filter(|machine| machine.site.driver == Driver::SALTIFY) {
        let Some(login) = machine.deploy.as_ref().map(|deploy| &deploy.login) else { continue };
        let Some(host) = &login.host else { continue };
        let gateway = login.gateway.as_ref().map(|gateway| &gateway.host);
        let other = owners.insert((gateway, host, login.port), &machine.name);
        if let Some(other) = other.filter(|other| **other != machine.name) {
            let problem =
                Problem::new(format!("`{other}` and `{}` would both be the host {host}", machine.name));
            let origin = machine.settings.get("ssh_host").map(|node| node.origin.clone());
            report.add(Problem { origin, ..problem.help("give each machine an `ssh_host` of its own") });
        }
    }
}
