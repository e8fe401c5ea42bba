//! One machine, from its merged settings to everything that it will be given.

use natron_salt_config::{Node, Problem, Value};
use natron_schemas::{
    Code, Digest, Driver, MachineName, Settings, Site, Span,
    internal::{
        balancer::Balancer,
        cloud::LaunchSettings,
        deploy::{Deploy, Method},
        images::Recipe,
        resolve::{Baseline, OnFailure},
    },
    query::Preview,
    request::MapEntry,
};
use natron_settings::{CloudSettings, NewMachine, section::shown_key};

use crate::{
    baseline,
    deploy::{self, Role, SaltFiles},
    guards,
    inputs::Input,
    keys::{self, Kind},
    lint, mask,
    subject::Subject,
    template,
    templates::Part,
};

/// The key, among the settings of a preview, that says why a real run would be refused.
pub const REFUSAL: &str = "refusal";

/// A resolved machine, before anything is sealed.
pub struct Machine {
    pub name: MachineName,
    pub profile: String,
    pub site: Site,
    pub launch: Option<LaunchSettings>,
    /// The instance to take over in place of a launch.
    pub instance_id: Option<String>,
    /// A group of the cloud's has launched that instance.
    pub is_in_group: bool,
    pub is_builder: bool,
    /// What the launch template of that group must have it run.
    pub group_script: Option<String>,
    /// None with `deploy: False`.
    pub files: Option<SaltFiles>,
    /// None with `deploy: False`, and for Windows without WinRM.
    pub deploy: Option<Deploy>,
    pub keysize: u32,
    pub requires: Vec<MachineName>,
    pub on_failure: OnFailure,
    pub protect: bool,
    pub lifetime: Option<Span>,
    /// Each with where it is written.
    pub balancers: Vec<(Balancer, String)>,
    /// `ignore_drift`.
    pub ignored: Vec<String>,
    /// With `bake`: its recipe, and the entry of its builder.
    pub bake: Option<(Recipe, MapEntry)>,
    pub baseline: Baseline,
    pub overridden: Vec<String>,
    /// The files that its settings name, each with its key.
    pub inputs: Vec<(String, Input)>,
    /// Its own entry and, after it, that of its new master.
    pub parts: Vec<Part>,
    /// The merged settings, with `sdb://` addresses as they were written.
    pub settings: Node,
    shown: Node,
}

impl Machine {
    pub fn read(subject: &Subject, role: &Role) -> Self {
        let Subject { entry, settings, cloud, region, .. } = subject;
        review_keys(subject);
        let files = subject.deploys().then(|| SaltFiles::read(subject, role));
        let mut deploy = files.as_ref().and_then(|files| deploy::settings(subject, files));
        let recipe = crate::bake::recipe(subject, files.as_ref(), deploy.as_ref());
        let baked = recipe.as_ref().filter(|_| !subject.is_builder).map(|recipe| &recipe.digest);
        deploy.iter_mut().for_each(|deploy| deploy.recipe = baked.cloned());
        let method = deploy.as_ref().map(|deploy| &deploy.method);
        let by_user_data = files.as_ref().filter(|_| matches!(method, Some(Method::UserData { .. })));
        let user_data = cloud.and_then(|_| template::user_data(subject));
        let boot_script = by_user_data.map(|files| deploy::boot_script::write(subject, files, baked));
        let is_in_group = subject.group_member().is_some();
        let launch = cloud.map(|cloud| {
            (cloud.read)(&NewMachine {
                name: entry.name.as_str(),
                profile: &entry.profile,
                origin: entry.origin.as_ref(),
                settings,
                region,
                user_data: user_data.clone(),
                deploy: deploy.as_ref(),
                boot_script: boot_script.clone(),
                is_builder: subject.is_builder,
            })
        });
        if files.is_none() && cloud.is_none() {
            settings.fail(
                "deploy",
                "without a deploy there is nothing to do on an existing host",
                "remove it",
            );
        }
        if files.is_none() && settings.has("inline_script") {
            let problem =
                Problem::at(settings.origin("inline_script"), "`inline_script` is not run without a deploy");
            settings.report.add(problem.warning());
        }
        let mut requires: Vec<_> = settings.texts("requires").into_iter().map(MachineName::from).collect();
        requires.extend(files.as_ref().and_then(|files| files.new_master.clone()));
        requires.sort();
        requires.dedup();
        let mut shown = Node::empty_map(&settings.node.origin);
        let previewed = [
            "instance_id image size protect expires balancers dns bake",
            cloud.map_or("", |cloud| cloud.previewed),
        ];
        for (key, node) in previewed
            .into_iter()
            .flat_map(str::split_whitespace)
            .filter_map(|key| Some((key, settings.get(key)?)))
        {
            shown.insert(key, node);
        }
        let ignored = settings.texts("ignore_drift");
        for key in ignored.iter().filter(|key| !is_compared(key, *cloud)) {
            let message =
                format!("`ignore_drift` names `{}`, which is no setting of this machine", shown_key(key));
            settings.report.add(Problem::at(settings.origin("ignore_drift"), message));
        }
        let inputs = subject.inputs.take_used();
        Self {
            protect: settings.flag("protect").unwrap_or(false),
            balancers: crate::balancers::read(subject),
            bake: recipe.zip(subject.builder.as_ref().map(|(entry, _)| entry.to_wire(Settings::new()))),
            ignored,
            lifetime: lifetime(subject).filter(|_| !is_in_group),
            is_in_group,
            is_builder: subject.is_builder,
            group_script: boot_script.filter(|_| is_in_group),
            baseline: baseline::of(&settings.node, *cloud, files.is_some(), &inputs, user_data.as_deref()),
            overridden: entry.overridden(),
            inputs,
            name: subject.entry.name.clone(),
            profile: subject.entry.profile.clone(),
            launch,
            instance_id: instance_id(subject, method),
            keysize: if method == Some(&Method::Ssh) { deploy::common::keysize(settings) } else { 0 },
            files,
            deploy,
            requires,
            on_failure: match settings.choice("on_failure", &["keep", "destroy"]) {
                Some("destroy") if !is_in_group => OnFailure::Destroy,
                _ => OnFailure::Keep,
            },
            parts: vec![Part {
                entry: subject.entry.to_wire(Settings::new()),
                files: subject.inputs.take_used_attachments(),
            }],
            settings: settings.node.clone(),
            shown,
            site: Site {
                driver: cloud.map_or(Driver::SALTIFY, |cloud| cloud.driver),
                provider: subject.provider.alias.clone(),
                region: region.clone(),
            },
        }
    }

    /// Why this machine can be previewed and not made, if that is so.
    pub fn obstacle(&self) -> Option<Problem> {
        let installer =
            self.settings.get("win_installer").filter(|_| self.files.is_some() && self.deploy.is_none())?;
        let message =
            format!("profile `{}` relies on SMB and PsExec, and Natron has only WinRM", self.profile);
        Some(Problem::at(installer.key_origin(), message).help(deploy::windows::HOW_TO_USE_WINRM))
    }

    pub fn digest(&self) -> Digest {
        let enrolment =
            self.files.as_ref().map(|files| (&files.key_name, files.local_master, &files.new_master));
        let Self { name, profile, site, launch, deploy, keysize, requires, on_failure, .. } = self;
        let digest =
            Digest::of(&(name, profile, site, launch, enrolment, deploy, keysize, requires, on_failure));
        // Left out where they say nothing, since saved plans hold this digest.
        let later = (self.instance_id.clone(), self.protect, self.lifetime);
        let digest = if later == Default::default() { digest } else { Digest::of(&(digest, later)) };
        let balancers = Vec::from_iter(self.balancers.iter().map(|(balancer, _)| balancer));
        let latest = (balancers, self.files.as_ref().map(|files| files.masters.clone()).unwrap_or_default());
        if latest == Default::default() { digest } else { Digest::of(&(digest, latest)) }
    }

    pub fn preview(&self) -> Preview {
        let masked = |file: Option<&Node>| file.map(|file| mask::for_display(file).to_json());
        let files = self.files.as_ref();
        let mut minion = masked(files.and_then(|files| files.minion.as_ref()));
        if let Some((minion, master)) = minion
            .as_mut()
            .and_then(|minion| minion.as_object_mut())
            .zip(files.and_then(|files| files.new_master.as_ref()))
        {
            minion.entry("master").or_insert(format!("<address of {master}>").into());
        }
        Preview {
            minion,
            grains: masked(files.and_then(|files| files.grains.as_ref())),
            master: masked(files.and_then(|files| files.master.as_ref())),
            settings: mask::for_display(&self.shown)
                .entries()
                .map(|(key, node)| (key.to_owned(), node.to_json()))
                .chain(self.obstacle().map(|problem| (REFUSAL.to_owned(), problem.to_string().into())))
                .collect(),
        }
    }
}

fn lifetime(Subject { settings, .. }: &Subject) -> Option<Span> {
    let node = settings.get("expires").filter(|node| node.value != Value::Bool(false))?;
    match Span::parse_lifetime(&settings.text("expires")?) {
        Ok(lifetime) => lifetime,
        Err(why) => settings.refuse(&node, format!("`expires`: {why}")),
    }
}

fn instance_id(subject: &Subject, method: Option<&Method>) -> Option<String> {
    let settings = &subject.settings;
    let key = "instance_id";
    settings.get(key)?;
    if !subject.cloud.is_some_and(|cloud| cloud.takes_over) {
        settings.fail(key, "`instance_id` works only on EC2", "enrol the host with the saltify driver");
        return None;
    }
    // An empty id, as from a template that found none, must not become a launch.
    if !settings.has(key) {
        settings.fail(key, "`instance_id` is empty", "give the id, or remove the key to launch an instance");
    }
    if matches!(method, Some(Method::UserData { .. })) && subject.group_member().is_none() {
        settings.fail(key, "an instance that exists has read its user data already", "set `enroll: ssh`");
    }
    settings.id(key, "i-")
}

fn review_keys(Subject { settings, cloud, entry, .. }: &Subject) {
    for problem in guards::slips(&settings.node).chain(guards::slips(&entry.variables)) {
        // A fleet must go on healing from a stored profile that an earlier release has let pass.
        settings.report.add(if entry.is_pinned { problem.warning() } else { problem });
    }
    cloud.iter().for_each(|cloud| lint::foreign_keys(settings, cloud));
    lint::slips(&settings.node).for_each(|problem| settings.report.add(problem));
    for (key, node) in settings.node.entries().filter(|(_, node)| !node.is_null()) {
        if let Some(Kind::Refused(advice)) = keys::kind(key) {
            let problem = Problem::at(node.key_origin(), format!("Natron does not support `{key}`"));
            settings.report.add_as(Code::Unsupported, problem.help(advice));
        }
    }
}

/// Whether it is a setting that any cloud has, or one of this cloud.
fn is_compared(key: &str, cloud: Option<&CloudSettings>) -> bool {
    let has = |cloud: &CloudSettings| cloud.keys.split_whitespace().any(|own| own == key);
    cloud.is_some_and(has) || (keys::kind(key).is_some() && !crate::clouds::all().any(has))
}
