//! Every top-level key that Natron knows, and where each may be set. The clouds add their own.

use std::collections::HashMap;

use natron_salt_config::Node;
use natron_schemas::internal::balancer::BALANCERS;

use crate::clouds;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Describes the instance. Any layer may set it.
    Launch,
    /// Describes enrolment. Any layer may set it, and so may the master's file.
    Deploy,
    /// Says where Natron connects or what it reads on its own host: files may set it, requests may not.
    Trusted,
    /// Credentials and endpoints, which the broker reads from the provider itself.
    Provider,
    /// Has a meaning only in the `cloud` file.
    Global,
    /// Accepted, and without effect, for this reason.
    Ignored(&'static str),
    /// Would change the machine in a way that Natron cannot, so it is refused with this advice.
    Refused(&'static str),
}

const TABLE: &[(Kind, &str)] = &[
    (
        Kind::Launch,
        "provider location image owner size del_root_vol_on_destroy del_all_vols_on_destroy rename_on_destroy \
         min_instance max_instance userdata userdata_file wait_for_ip_timeout on_failure requires private_key \
         key_filename ssh_keyfile ssh_key_file password instance_id autoscaling_group protect expires ignore_drift \
         balancers dns",
    ),
    (
        Kind::Deploy,
        "deploy minion grains master make_master make_minion make_syndic master_finger master_sign_pub_file \
         keysize script os script_args script_env deploy_command force_minion_config preflight_cmds \
         inline_script file_map tmp_dir keep_tmp ssh_port ssh_username ssh_interface salt_interface \
         ssh_connect_timeout wait_for_passwd_timeout sudo sudo_password tty use_fqdn domain \
         enable_cloud_grains start_action sync_after_install userdata_template win_installer win_username \
         win_password use_winrm winrm_port winrm_use_ssl winrm_verify_ssl win_deploy_auth_retries \
         win_deploy_auth_retry_delay win_delay_start win_install_dir win_password_timeout enroll enroll_timeout \
         bake",
    ),
    (
        Kind::Trusted,
        "ssh_host ssh_agent ssh_gateway ssh_gateway_port ssh_gateway_username ssh_gateway_private_key \
         ssh_gateway_password known_hosts_file deploy_scripts_search_path allowed_hosts",
    ),
    (Kind::Provider, "driver"),
    (
        Kind::Global,
        "natron providers vault master_config providers_config profiles_config enable_hard_maps \
         query.selection pki_dir sock_dir cachedir root_dir user assume_yes output log_level log_file \
         log_level_logfile log_datefmt log_datefmt_logfile log_fmt_console log_fmt_logfile log_granular_levels \
         log_fmt_jid log_rotate_max_bytes log_rotate_backup_count default_include bootstrap_script_url map \
         output_indent output_file output_file_append renderer renderer_blacklist renderer_whitelist",
    ),
    (
        Kind::Ignored("Natron paces its own polling"),
        "wait_for_ip_interval wait_for_ip_interval_multiplier wait_for_spot_timeout wait_for_spot_interval \
         wait_for_spot_interval_multiplier wait_for_spot_max_failures wait_for_passwd_maxtries",
    ),
    (
        Kind::Ignored("Natron always waits for a server, for as long as `wait_for_ip_timeout` says"),
        "wait timeout",
    ),
    (Kind::Ignored("Natron always works in parallel, as fast as the cloud allows"), "parallel pool_size"),
    (
        Kind::Ignored("Natron has an SSH client of its own"),
        "file_transport use_sftp hard_timeout display_ssh_output ssh_gateway_command",
    ),
    (Kind::Ignored("Natron keeps no host key in your known_hosts file"), "delete_sshkeys"),
    (Kind::Ignored("Natron waits until the machine lets it in, and no longer"), "bootstrap_delay"),
    (Kind::Ignored("Natron uses none of Salt's folders for its own work"), "verify_env"),
    (Kind::Ignored("Salt has a default for it, and never uses it"), "ssh_auth"),
    (Kind::Ignored("they hold secrets; see `natron explain` and --dry-run"), "show_deploy_args"),
    (
        Kind::Ignored("give the flag of that name on the command line or in a Saltfile"),
        "hard destroy action function bootstrap names query full_query select_query selected_query_option \
         list_providers list_profiles list_locations list_images list_sizes update_bootstrap set_password \
         config_dir saltfile",
    ),
    (
        Kind::Ignored("Natron has a display of its own"),
        "no_color force_color hard_crash state_output state_verbose versions_report",
    ),
    (Kind::Ignored("it is an argument of Salt's `cloud` functions"), "map_data map_pillar maps profiles"),
    (
        Kind::Ignored("salt-cloud fills it in as it works, and Natron makes its own"),
        "pub_key priv_key master_pub master_pem salt_host usernames instance_id_list spotRequestId",
    ),
    (Kind::Ignored("Natron uploads over WinRM"), "smb_port"),
    (
        Kind::Ignored("destroying an existing host removes its key, and does nothing on the host"),
        "remove_config_on_destroy shutdown_on_destroy",
    ),
    (Kind::Ignored("Natron wakes no host"), "wake_on_lan_mac wol_sender_node wol_boot_wait"),
    (Kind::Ignored("Natron uses the current EC2 API"), "aws_api_version ec2_api_version"),
    (
        Kind::Ignored("Natron keeps an inventory and fires events of its own"),
        "update_cachedir diff_cache_events cache_event_strip_fields filter_events reactor",
    ),
    (Kind::Ignored("a machine's name and profile come from the command or the map"), "name profile"),
    (Kind::Refused("associate the document by tag, in Systems Manager"), "ssm_document"),
    (
        Kind::Refused("the minions of a map are accepted on its new master by themselves"),
        "preseed_minion_keys",
    ),
];

/// The keys under `natron:`. Each service reads and judges its own.
pub fn natron() -> impl Iterator<Item = &'static str> {
    let own = "installation nats sealing_key_file stream_replicas stream_megabytes sweep_seconds enrol_concurrency \
               minion_timeout state_timeout relay skip_providers groups notices access http history_days masters";
    clouds::all().map(|cloud| cloud.natron_keys).chain([own]).flat_map(str::split_whitespace)
}

/// Minion options that people put beside `minion:` instead of under it.
pub const MINION_OPTIONS: [&str; 10] = [
    "startup_states",
    "sls_list",
    "append_domain",
    "mine_functions",
    "saltenv",
    "pillarenv",
    "environment",
    "master_port",
    "master_type",
    "local_master",
];

/// Keys whose value is the path of a file to read.
pub const FILES: [&str; 8] = [
    "ssh_gateway_private_key",
    "userdata_file",
    "private_key",
    "key_filename",
    "ssh_keyfile",
    "ssh_key_file",
    "master_sign_pub_file",
    "win_installer",
];

pub fn kind(key: &str) -> Option<Kind> {
    static KINDS: std::sync::LazyLock<HashMap<&str, Kind>> = std::sync::LazyLock::new(|| all().collect());
    KINDS.get(key).copied()
}

/// As [`kind`], for the key with this value. A Salt balancer runs states on whichever minions it names.
pub fn kind_with(key: &str, value: &Node) -> Option<Kind> {
    let runs_states = key == BALANCERS && value.items().iter().any(|balancer| balancer.get("salt").is_some());
    if runs_states { Some(Kind::Trusted) } else { kind(key) }
}

/// Whether only the drivers that Natron lacks read the key.
pub fn is_of_other_driver(key: &str) -> bool {
    include_str!("keys/other_drivers.txt").split_whitespace().any(|other| other == key)
}

/// Whether the key is an option of Salt's master or minion. The cloud file may set any of those for salt-cloud.
pub fn is_of_daemon(key: &str) -> bool {
    include_str!("keys/daemons.txt").split_whitespace().any(|other| other == key)
}

fn all() -> impl Iterator<Item = (&'static str, Kind)> {
    let of_clouds =
        clouds::all().flat_map(|cloud| [(Kind::Launch, cloud.keys), (Kind::Provider, cloud.provider_keys)]);
    of_clouds
        .chain(TABLE.iter().copied())
        .flat_map(|(kind, keys)| keys.split_whitespace().map(move |key| (key, kind)))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    all().map(|(key, _)| key)
}

/// Whether the key is a setting of a machine, as opposed to one of a provider or of the whole run.
pub fn describes_machine(key: &str) -> bool {
    matches!(kind(key), Some(Kind::Launch | Kind::Deploy | Kind::Trusted | Kind::Refused(_)))
}

/// Whether the key means nothing to Natron, and so is free to name a variable of a template.
pub fn is_free(key: &str) -> bool {
    matches!(kind(key), None | Some(Kind::Ignored(_)))
}

/// Whether a key of this name, at any depth, is likely to hold a secret.
pub fn sounds_secret(key: &str) -> bool {
    const ENDINGS: [&str; 11] = [
        "adminpass",
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "secretid",
        "secretkey",
        "accesskey",
        "apikey",
        "externalid",
    ];
    let folded = key.to_lowercase().replace(['_', '-', '.'], "");
    ENDINGS.iter().any(|ending| folded.ends_with(ending))
}

/// Every key with its drivers, if only some have it, and with where it counts. For the manual's index.
pub fn index() -> std::collections::BTreeMap<String, (String, String)> {
    let entry = |(key, kind): (&'static str, Kind)| {
        let is_shared = TABLE.iter().any(|(_, keys)| keys.split_whitespace().any(|own| own == key));
        let clouds =
            clouds::all().filter(|cloud| !is_shared && (cloud.has_key(key) || cloud.has_provider_key(key)));
        let place = match kind {
            Kind::Launch | Kind::Deploy => "Anywhere".into(),
            Kind::Trusted => "The operator's own files".into(),
            Kind::Provider => "A provider".into(),
            Kind::Global => "The `cloud` file".into(),
            Kind::Ignored(why) => format!("Ignored: {why}"),
            Kind::Refused(advice) => format!("Refused: {advice}"),
        };
        (key.to_owned(), (Vec::from_iter(clouds.map(|cloud| cloud.title)).join(", "), place))
    };
    let local =
        clouds::all().flat_map(|cloud| cloud.local_provider_keys).flat_map(|keys| keys.split_whitespace());
    let own = natron().map(|key| (format!("natron.{key}"), (String::new(), "The `cloud` file".into())));
    local.map(|key| (key, Kind::Provider)).chain(all()).map(entry).chain(own).collect()
}
