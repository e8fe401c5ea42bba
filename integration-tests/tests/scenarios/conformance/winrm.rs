//! Cases that deploy over WinRM.

use std::{fs, sync::Arc};

use natron_lab::{
    sim::Instance,
    windows::{Listener, Windows, installer},
};
use natron_salt_config::yaml;
use serde_json::Value;

use super::case::{Case, entries, text};

/// All that the minion does is make its key.
const MINION: &str = r#"openssl genrsa 2048 | openssl rsa -pubout >"$root/conf/pki/minion/minion.pub""#;

/// None unless the case uses WinRM. Its machines let in only what salt-cloud logged in with.
pub fn set_up(case: &Case) -> Option<Arc<Windows>> {
    let mut deploys = entries(&case.expected["machines"]).map(|(_, machine)| &machine["deploy"]);
    let deploy = deploys.find(|deploy| deploy["use_winrm"] == true)?;
    fs::write(text(&deploy["win_installer"]), installer(MINION)).unwrap();
    let (port, tls) = (text(&deploy["winrm_port"]).parse().unwrap(), deploy["winrm_use_ssl"] == true);
    let windows = Windows::new(Listener { port, tls, password: text(&deploy["password"]) }).unwrap();
    case.sim.set_hosts(windows.clone());
    Some(windows)
}

pub fn check(windows: &Windows, instance: &Instance, expected: &Value, accepted_key: &str) {
    for file in ["minion", "grains"] {
        let written = windows.conf(&instance.id, file).unwrap();
        assert_eq!(yaml::parse(file, &written).unwrap().to_json(), expected[file]);
    }
    assert_eq!(windows.conf(&instance.id, "pki/minion/minion.pub").unwrap(), accepted_key);
}
