//! Windows profiles, against a WS-Management server that runs real PowerShell.

use std::{fs, sync::Arc};

use anyhow::Result;
use natron_lab::{
    cache::venv,
    guests::Image,
    master::{Master, Salt},
    sim::{Host, Hosts, Sim, WINDOWS_PASSWORD},
    stack::{Process, Stack, eventually, free_port},
    testbed::Testbed,
    windows::{self, Listener, USER, Windows, installer},
};
use serde_json::json;

fn listen() -> Result<(Arc<Windows>, u16)> {
    let port = free_port()?;
    Ok((Windows::new(Listener { port, tls: true, password: WINDOWS_PASSWORD.into() })?, port))
}

/// Gives the fleet Windows machines, and returns them with the lines that every Windows profile has.
fn turn_to_windows(testbed: &Testbed) -> Result<(Arc<Windows>, String)> {
    let (windows, port) = listen()?;
    testbed.sim.set_hosts(windows.clone());
    testbed.stack.write("win.pem", &testbed.sim.add_rsa_key_pair("win")?)?;
    testbed.stack.add_provider("aws", "location: us-east-2\nkeyname: win\nprivate_key: win.pem")?;
    Ok((windows, format!("use_winrm: True\nwinrm_port: {port}\nwin_installer: Setup.exe")))
}

#[tokio::test]
async fn a_machine_in_another_region_than_its_provider_becomes_a_minion() -> Result<()> {
    if !windows::is_available() {
        return Ok(());
    }
    let testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::bare(Salt::V3008))?;
    let (Testbed { stack, sim, master, .. }, (windows, usual)) = (&testbed, turn_to_windows(&testbed)?);
    let minion = format!(r#"exec {}/bin/salt-minion -c "$root/conf""#, Salt::V3008.venv()?.display());
    stack.write("Setup.exe", &installer(&minion))?;
    stack.write("boot.ps1", "<powershell>Rename-Computer {{ opts['name'] }}</powershell>")?;
    let ports = format!("tcp_pub_port: {}, tcp_pull_port: {}", free_port()?, free_port()?);
    let own = format!(
        "location: us-west-2\nwin_password: auto\nwinrm_verify_ssl: False\nwin_delay_start: True\n\
         userdata_file: boot.ps1\nuserdata_template: jinja\ngrains: {{role: iis}}\n\
         minion: {{acceptance_wait_time: 1, {ports}}}"
    );
    testbed.add_profile("win", &format!("{usual}\n{own}"))?;

    let created = stack.run("create win win1").await?.ok();
    assert!(
        created.stderr.contains("for its password in us-west-2: Windows makes one late"),
        "{}",
        created.stderr
    );
    assert_eq!(master.salt(&["*", "grains.get", "role"]).await?, json!({"win1": "iis"}));
    let instance = sim.named("win1").remove(0);
    assert_eq!(instance.user_data, b"<powershell>Rename-Computer win1</powershell>");
    assert!(sim.calls_to("GetPasswordData").iter().all(|call| call.region == "us-west-2"));
    let arguments = fs::read_to_string(windows.path(&instance.id, "ProgramData/installer-arguments"))?;
    assert_eq!(arguments, "/S /minion-name=win1 /start-minion=0 /start-minion-delayed\n");
    assert!(windows.conf(&instance.id, "minion.d/image.conf")?.contains("# id: golden-image"));
    assert!(windows.conf(&instance.id, "minion.d/zz-natron-first-run.conf").is_err());
    let mut temporary = windows.path(&instance.id, "Temp").read_dir()?.flatten();
    assert!(!temporary.any(|file| file.path().extension().is_some_and(|extension| extension == "exe")));
    let log = stack.run("logs win1").await?.ok().stdout;
    assert!(log.contains("running the installer") && !(log + &created.stderr).contains(WINDOWS_PASSWORD));

    stack.run("destroy -y win1").await?.ok();
    assert!(sim.live_instances().is_empty() && master.accepted_keys().is_empty());
    Ok(())
}

#[tokio::test]
async fn each_failure_names_its_cause() -> Result<()> {
    if !windows::is_available() {
        return Ok(());
    }
    let testbed = super::ssh::without_running_master(Image::bare(Salt::V3008))?;
    let (stack, (_windows, usual)) = (&testbed.stack, turn_to_windows(&testbed)?);
    stack.write("Setup.exe", "#!/bin/sh\nexit 3\n")?;
    testbed.add_profile("smb", "win_installer: Setup.exe\nwin_password: auto")?;
    stack.run("create smb win1").await?.fails_with(&["relies on SMB and PsExec", "use_winrm: True"]);
    assert!(testbed.sim.instances().is_empty());

    let cases = [
        ("win_password: auto\nwinrm_verify_ssl: False", "running the installer ended with status 3"),
        ("win_password: auto", "needs `winrm_verify_ssl: False`"),
        (
            "win_password: wrong\nwinrm_verify_ssl: False\nwin_deploy_auth_retries: 2",
            "refused Administrator 2 times",
        ),
        (
            "win_password: auto\nkeyname: ops\nwin_password_timeout: 1",
            "(`win_password_timeout`) for its password",
        ),
    ];
    let mut map = String::new();
    for (number, (settings, _)) in cases.iter().enumerate() {
        testbed.add_profile(&format!("p{number}"), &format!("{usual}\n{settings}"))?;
        map += &format!("p{number}: [m{number}]\n");
    }
    stack.write("map", &map)?;
    let result = stack.run("apply map -y --out json").await?.fails_with(&[]).json();
    for (number, (_, cause)) in cases.iter().enumerate() {
        let error = &result["machines"][format!("m{number}")]["error"];
        assert!(error["message"].as_str().unwrap().contains(cause), "{cause:?} is not in {error}");
    }
    assert_eq!(testbed.master.accepted_keys(), [""; 0]);
    Ok(())
}

/// Natron's own scripts are parsed by being run. The example needs Windows to run, and is only parsed.
#[tokio::test]
async fn pywinrm_accepts_the_test_server_and_powershell_the_example() -> Result<()> {
    const CLIENT: &str = r#"
import json, sys, winrm
def run(password, script):
    login = (sys.argv[2], password)
    ran = winrm.Session(sys.argv[1], login, transport="ntlm", server_cert_validation="ignore").run_ps(script)
    return [ran.status_code, ran.std_out.decode()]
answers = [run(sys.argv[3], script) for script in sys.argv[4:]]
try:
    run("wrong", "1")
except winrm.exceptions.InvalidCredentialsError:
    print(json.dumps(answers))
"#;
    if !windows::is_available() {
        return Ok(());
    }
    let ((windows, port), stack) = (listen()?, Stack::new(Sim::start()?.env())?);
    windows.boot(&Host {
        image: String::new(),
        id: "host".into(),
        size: String::new(),
        addresses: vec![[127, 0, 0, 1].into()],
    });
    eventually("the server", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await?;
    let example = include_str!("../../../../deploy/examples/windows/open-winrm.ps1");
    let example = example.replace("<powershell>", "").replace("</powershell>", "");
    let parse = |text: &str| format!("$null = [ScriptBlock]::Create(@'\n{text}\n'@)");

    let mut python = stack.tied(&venv("tools").join("bin/python"), &["-c", CLIENT]);
    python.args([&format!("https://127.0.0.1:{port}"), USER, WINDOWS_PASSWORD]);
    python.args(["sleep 1; 6 * 7; exit 5", &parse(&example), &parse("if (")]);
    let answers = Process::spawn(python, "")?.finish().await?.ok().json();
    assert_eq!(answers, json!([[5, "42\n"], [0, ""], [1, ""]]));
    Ok(())
}
