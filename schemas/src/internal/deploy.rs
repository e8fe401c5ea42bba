//! How a machine becomes a minion, and the registrar's commands.

use super::StepId;
use crate::{prelude::*, request::SpareStep};

/// The steps that the registrar announces, in order.
pub mod step {
    /// EC2 has yet to publish the password of a Windows machine.
    pub const AWAITING_PASSWORD: &str = "awaiting-password";
    /// `result` has the `host`, here and in `deploying` and `deployed`. With `enroll: user-data` there is none,
    /// and this step is left out.
    pub const CONNECTING: &str = "connecting";
    pub const DEPLOYING: &str = "deploying";
    /// A script is running. Announced between `deploying` and `deployed`, once for each.
    pub const INSTALLING: &str = "installing";
    /// The minion has been started, and has yet to answer.
    pub const DEPLOYED: &str = "deployed";
    /// `sync_after_install`, `startup_states` or `start_action` is running.
    pub const CONFIGURING: &str = "configuring";
    /// At any point: the bridge or its master is away.
    pub const AWAITING_MASTER: &str = "awaiting-master";
    /// Of a spare that is being taken.
    pub const AWAITING_MINION: &str = "awaiting-minion";
    /// At any point: the machine's console cannot be read, or has yet to show its host key.
    pub const AWAITING_CONSOLE: &str = "awaiting-console";
}

/// What `vm.priv_key` and `vm.pub_key` render to in a custom script. The machine, which alone has its key, puts it in
/// their place.
pub const PRIVATE_KEY_MARK: &str = "@natron:minion.pem@";
pub const PUBLIC_KEY_MARK: &str = "@natron:minion.pub@";

/// The release of bootstrap-salt.sh that is downloaded where there is no other. Take the checksum from the published
/// file: a copy inside Salt can differ from the release whose number it bears.
pub const BOOTSTRAP_URL: &str =
    "https://github.com/saltstack/salt-bootstrap/releases/download/v2026.05.20/bootstrap-salt.sh";
pub const BOOTSTRAP_SHA256: &str = "4d0b2bd70c4a8e33d58f7caf2148bde736949b515a707a7a13a7b173aa035dd5";

/// The usual `natron.state_timeout`.
pub const STATE_TIMEOUT_SECONDS: u32 = 3600;

/// In `minion.d`: settings for the minion's first start alone. The registrar removes it once the minion answers.
pub const FIRST_RUN_FILE: &str = "zz-natron-first-run.conf";

/// What [`FIRST_RUN_FILE`] holds on a machine that makes its own key. Its minion calls before that key is
/// accepted, and must go on calling if the master knows the id under another key.
pub fn first_run_settings(keysize: u32) -> String {
    format!("startup_states: ''\nrejected_retry: True\nkeysize: {keysize}\n")
}

/// Starts each line that a machine with `enroll: user-data` prints on its console for the registrar. Its instance
/// id follows, and then `step TEXT`, `failed TEXT` or `key MINION SHA256 BASE64`.
pub const CONSOLE_MARK: &str = "natron-enrolment:";
/// The line of the boot script that a launch can complete with its members' minion ids, in order of launch index.
pub const MEMBERS_LINE: &str = "launch_members=''";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Enrolment {
    /// The key's name: `minion.id` or the machine's name, with `append_domain`.
    pub minion: String,
    /// Of the key that the machine makes over SSH. The other methods carry their own.
    pub keysize: u32,
    pub deploy: Sealed<Deploy>,
    /// Whether the key goes to masters that have a bridge, and so is removed there.
    pub local_master: bool,
    /// Which those are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masters: Masters,
    /// The map's new master, if this machine enrols with it. It is also among `requires`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub new_master: Option<NewMaster>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NewMaster {
    pub name: MachineName,
    /// The master's own deploy settings, which say how to log in to it.
    pub deploy: Sealed<Deploy>,
}

/// Everything that the registrar needs. salt-cloud's key is given where it differs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deploy {
    #[serde(default)]
    pub method: Method,
    pub login: Login,
    /// The finished YAML of the `minion` file. None with `make_minion: False`.
    pub minion_file: Option<Secret>,
    pub grains_file: Option<Secret>,
    /// With `make_master`: only what the user wrote.
    pub master_file: Option<Secret>,
    pub make_syndic: bool,
    /// The content of `master_sign_pub_file`.
    pub master_sign_pub: Option<String>,
    pub script: Script,
    /// As the user wrote them: shell words.
    pub script_args: Option<Secret>,
    pub script_env: BTreeMap<String, Secret>,
    pub deploy_command: Option<Secret>,
    pub force_minion_config: bool,
    pub preflight_cmds: Vec<Secret>,
    pub inline_script: Vec<Secret>,
    pub file_map: Vec<Upload>,
    pub tmp_dir: String,
    pub keep_tmp: bool,
    /// The minion file's `startup_states`, if it has one. The machine is ready only once that run has succeeded.
    pub startup_states: Option<String>,
    pub start_action: Option<String>,
    pub sync_after_install: Option<String>,
    /// Values that must be masked wherever the machine's output is stored.
    pub redact: Vec<Secret>,
    /// The digest of its profile's recipe. An image that was baked from that has run the script already.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recipe: Option<Digest>,
}

impl Sealable for Deploy {
    const AUDIENCE: Audience = Audience::Registrar;
}

/// The words by which `script_args` chooses what to install.
const INSTALL_TYPES: [&str; 7] = ["stable", "onedir", "onedir_rc", "git", "latest", "default", "testing"];

impl Deploy {
    /// Whether the user has chosen the version of Salt. Otherwise it is the master's.
    pub fn names_a_version(&self) -> bool {
        let mut words =
            self.script_args.iter().chain(&self.deploy_command).flat_map(|it| it.expose().split_whitespace());
        words.any(|word| INSTALL_TYPES.contains(&word.trim_matches(['"', '\''])))
    }
    /// Every file that goes to the machine.
    pub fn contents_mut(&mut self) -> Vec<&mut Content> {
        let script = match &mut self.script {
            Script::Bootstrap(content) => content.as_mut(),
            Script::Custom(content) => Some(content),
        };
        let installer = match &mut self.method {
            Method::Winrm(winrm) => Some(&mut winrm.installer),
            Method::Ssh | Method::UserData { .. } => None,
        };
        let uploads = self.file_map.iter_mut().map(|upload| &mut upload.content);
        script.into_iter().chain(installer).chain(uploads).collect()
    }
}

/// How the minion gets onto the machine.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "DeployMethod")]
pub enum Method {
    /// The registrar logs in, has the machine make its key, and runs the script.
    #[default]
    Ssh,
    /// The registrar logs in and runs the installer, and the minion makes its own key.
    Winrm(Winrm),
    /// Nobody logs in. The user data does the work, and reports the minion's own key on the console.
    UserData {
        timeout_seconds: u64,
        /// A group can give its member a new root volume, and so a new key, under the same instance id.
        #[serde(default, skip_serializing_if = "is_default")]
        may_change_key: bool,
    },
}

/// What WinRM needs besides the [`Login`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Winrm {
    pub installer: Content,
    /// `win_install_dir`.
    pub install_dir: Option<String>,
    /// `win_delay_start`.
    pub delay_start: bool,
    pub keysize: u32,
    pub use_ssl: bool,
    pub verify_ssl: bool,
    /// How long EC2 may take to publish the password, if the login has a key in place of one.
    pub password_timeout_seconds: u64,
    /// `win_deploy_auth_retries`.
    pub login_tries: u32,
    /// `win_deploy_auth_retry_delay`.
    pub login_pause_seconds: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Login {
    /// `ssh_host`. Without it, the instance's address.
    pub host: Option<String>,
    /// `ssh_interface`.
    pub interface: AddressKind,
    /// The address by which minions reach a new master.
    pub salt_interface: AddressKind,
    pub port: u16,
    /// Tried in order. The user's own come before the driver's usual ones.
    pub usernames: Vec<String>,
    pub key: Option<SecretSource>,
    pub password: Option<Secret>,
    pub agent: bool,
    /// None means unless the user is root.
    pub sudo: Option<bool>,
    pub sudo_password: Option<Secret>,
    pub tty: bool,
    pub gateway: Option<Gateway>,
    /// `known_hosts_file`: take the host's keys from its console output, and add them to this file.
    pub known_hosts_file: Option<String>,
    /// `ssh_connect_timeout`.
    pub connect_timeout_seconds: u64,
    /// How long a refused login is tried again, since images install their keys while they boot.
    pub auth_timeout_seconds: u64,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum AddressKind {
    #[default]
    Public,
    Private,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gateway {
    pub host: String,
    pub port: u16,
    pub username: String,
    pub key: Option<SecretSource>,
    pub password: Option<Secret>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Script {
    /// Salt's bootstrap-salt.sh. With no content from the search path, the registrar finds or downloads it.
    Bootstrap(Option<Content>),
    /// The user's own, rendered.
    Custom(Content),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Upload {
    pub content: Content,
    pub remote_path: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RegistrarCommand {
    Enrol(Box<Enrol>),
    RemoveKey(Box<RemoveKeyFromNewMaster>),
    SetGrains(Box<SetGrains>),
}

/// Gives a minion of the master beside the bridge the grains of `deploy`. Answered by `GrainsSet` or `Failed`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SetGrains {
    pub step_id: StepId,
    pub minion: String,
    pub masters: Masters,
    pub deploy: Sealed<Deploy>,
    /// The names of those that Natron gave it before. Any other grain stays.
    pub earlier: Vec<String>,
}

/// Answered by `KeyRemoved`, also when that master has gone, or by `Failed`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RemoveKeyFromNewMaster {
    pub step_id: StepId,
    pub minion: String,
    pub master: NewMaster,
}

/// Answered by `Enrolled` once the minion has answered and its first state run has succeeded, or by `Failed`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Enrol {
    #[serde(rename = "ticket")]
    pub step_id: StepId,
    pub job: JobId,
    pub placement: Placement,
    /// None for an existing host.
    pub instance: Option<Instance>,
    pub enrolment: Enrolment,
    /// The instance of [`Enrolment::new_master`].
    pub master_instance: Option<Instance>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spare: Option<SpareStep>,
}

impl Stored for RegistrarCommand {
    fn subject(&self) -> String {
        subject::queue(subject::REGISTRAR_QUEUE)
    }

    fn id(&self) -> Option<String> {
        Some(match self {
            Self::RemoveKey(remove) => format!("remove-key:{}", remove.step_id),
            Self::SetGrains(set) => format!("set-grains:{}", set.step_id),
            Self::Enrol(enrol) => format!("enrol:{}", enrol.step_id),
        })
    }
}
