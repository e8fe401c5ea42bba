//! One machine, from its merged settings to everything that it will be given.

use natron_salt_config::{Node, Origin, Problem, Provider};
use natron_schemas::cloud::LaunchSettings;
use natron_schemas::deploy::{Deploy, Method};
use natron_schemas::resolve::{OnFailure, Preview};
use natron_schemas::{Digest, Driver, MachineName, Settings, Site, code};

use crate::config::Config;
use crate::deploy::{self, Role, SaltFiles};
use crate::inputs::{Input, Inputs};
use crate::keys::{self, Kind};
use crate::recipe::Part;
use crate::request::Entry;
use crate::sdb::{self, Sdb};
use crate::section::Section;
use crate::{digitalocean, ec2, lint, mask, region};

/// The launch settings that a preview shows.
const PREVIEWED: [&str; 14] = [
    "instance_id",
    "image",
    "size",
    "availability_zone",
    "subnetid",
    "subnetname",
    "securitygroup",
    "securitygroupid",
    "securitygroupname",
    "iam_profile",
    "launch_template",
    "tag",
    "tags",
    "vpc_name",
];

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
    /// None with `deploy: False`.
    pub files: Option<SaltFiles>,
    /// None with `deploy: False`, and for Windows without WinRM.
    pub deploy: Option<Deploy>,
    pub keysize: u32,
    pub requires: Vec<MachineName>,
    pub on_failure: OnFailure,
    /// Its own entry and, after it, that of its new master.
    pub recipe: Vec<Part>,
    /// The merged settings, with `sdb://` addresses as they were written.
    pub settings: Node,
    shown: Node,
}

/// All that is known while one machine's settings are read.
pub struct Subject<'a> {
    pub config: &'a Config,
    pub inputs: &'a Inputs<'a>,
    pub sdb: &'a Sdb<'a>,
    pub entry: &'a Entry,
    pub provider: &'a Provider,
    pub settings: &'a Section<'a>,
    pub driver: Driver,
    /// Empty if it is not known, or there is none.
    pub region: String,
}

impl Subject<'_> {
    pub fn lacks(&self, key: &str, help: &str) {
        let is_moot = self.settings.has("instance_id") && ["image", "size", "keyname"].contains(&key);
        if !is_moot {
            self.settings.fail(key, format!("{} `{key}`", lacking(&self.entry.profile)), help);
        }
    }

    pub fn is_windows(&self) -> bool {
        self.settings.has("win_installer")
    }

    /// The path under `key`, and who wrote it.
    pub fn path(&self, key: &str) -> Option<(String, Origin)> {
        let node = self.settings.get(key).filter(|node| sdb::address(node).is_none())?;
        Some((self.settings.text(key)?, node.origin))
    }

    pub fn file(&self, key: &str) -> Option<Input> {
        let (path, origin) = self.path(key)?;
        self.inputs.read(key, &path, &origin)
    }
}

/// How the message starts that says that a profile is incomplete.
pub fn lacking(profile: &str) -> String {
    format!("profile `{profile}` has no")
}

/// The driver, if Natron has it.
pub fn driver(provider: &Provider) -> Result<Driver, Problem> {
    match provider.driver.as_str() {
        "ec2" => Ok(Driver::Ec2),
        "digitalocean" => Ok(Driver::Digitalocean),
        "saltify" => Ok(Driver::Saltify),
        other => {
            let origin = provider.settings.get("driver").map_or(&provider.origin, |node| &node.origin);
            let message =
                format!("provider `{}` uses the `{other}` driver, which Natron lacks", provider.alias);
            Err(Problem::at(origin, message).suggest(other, ["ec2", "digitalocean", "saltify"]))
        }
    }
}

pub fn deploys(settings: &Section) -> bool {
    settings.flag("deploy").unwrap_or(true)
}

impl Machine {
    pub fn read(mut subject: Subject, role: &Role) -> Self {
        let settings = subject.settings;
        review_keys(settings);
        digitalocean::review_keys(settings, subject.driver);
        let mut launch = match subject.driver {
            Driver::Ec2 => {
                subject.region = region::of(settings).unwrap_or_default();
                Some(LaunchSettings::Ec2(ec2::settings(&subject).into()))
            }
            Driver::Digitalocean => {
                subject.region = digitalocean::region(&subject);
                Some(LaunchSettings::Digitalocean(digitalocean::settings(&subject).into()))
            }
            Driver::Saltify => None,
        };
        let files = deploys(settings).then(|| SaltFiles::read(&subject, role));
        let deploy = files.as_ref().and_then(|files| deploy::settings(&subject, files));
        let method = deploy.as_ref().map(|deploy| &deploy.method);
        if let (Some(Method::UserData { .. }), Some(LaunchSettings::Ec2(launch)), Some(files)) =
            (method, &mut launch, &files)
        {
            ec2::add_enrolment(&subject, launch, &deploy::boot_script::write(&subject, files));
        }
        if files.is_none() && subject.driver == Driver::Saltify {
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
        for (key, node) in PREVIEWED.into_iter().filter_map(|key| Some((key, settings.get(key)?))) {
            shown.insert(key, node);
        }
        Self {
            name: subject.entry.name.clone(),
            profile: subject.entry.profile.clone(),
            launch,
            instance_id: instance_id(&subject, method),
            keysize: if method == Some(&Method::Ssh) { deploy::keysize(settings) } else { 0 },
            files,
            deploy,
            requires,
            on_failure: match settings.choice("on_failure", &["keep", "destroy"]) {
                Some("destroy") => OnFailure::Destroy,
                _ => OnFailure::Keep,
            },
            recipe: vec![Part {
                entry: subject.entry.to_wire(Settings::new()),
                files: subject.inputs.take_used_attachments(),
            }],
            settings: settings.node.clone(),
            shown,
            site: Site {
                driver: subject.driver,
                provider: subject.provider.alias.clone(),
                region: subject.region,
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
        match &self.instance_id {
            Some(id) => Digest::of(&(digest, id)),
            None => digest,
        }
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

fn instance_id(subject: &Subject, method: Option<&Method>) -> Option<String> {
    let (settings, key) = (subject.settings, "instance_id");
    settings.get(key)?;
    if subject.driver != Driver::Ec2 {
        settings.fail(key, "`instance_id` works only on EC2", "enrol the host with the saltify driver");
        return None;
    }
    // An empty id, as from a template that found none, must not become a launch.
    if !settings.has(key) {
        settings.fail(key, "`instance_id` is empty", "give the id, or remove the key to launch an instance");
    }
    if matches!(method, Some(Method::UserData { .. })) {
        settings.fail(key, "an instance that exists has read its user data already", "set `enroll: ssh`");
    }
    settings.id(key, "i-")
}

fn review_keys(settings: &Section) {
    lint::slips(&settings.node).for_each(|problem| settings.report.add(problem));
    for (key, node) in settings.node.entries().filter(|(_, node)| !node.is_null()) {
        if let Some(Kind::Refused(advice)) = keys::kind(key) {
            let problem = Problem::at(node.key_origin(), format!("Natron does not support `{key}`"));
            settings.report.add_as(code::UNSUPPORTED, problem.help(advice));
        }
    }
}
