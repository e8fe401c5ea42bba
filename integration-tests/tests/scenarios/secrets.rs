//! Canary secrets go through a whole life cycle at trace level, and must turn up nowhere.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use natron_bus::lock;
use natron_lab::{
    collector::Collector,
    guests::Image,
    master::{Master, Salt},
    sim::{TEMPORARY_SECRET, WINDOWS_PASSWORD},
    testbed::Testbed,
};
use nix::sys::signal::Signal;

fn files_below(folder: &Path) -> Vec<u8> {
    let content =
        |path: &Path| if path.is_dir() { files_below(path) } else { fs::read(path).unwrap_or_default() };
    fs::read_dir(folder).unwrap().flat_map(|entry| content(&entry.unwrap().path())).collect()
}

/// A line from the secret middle of a PEM file.
fn middle_of(pem: &str) -> String {
    let lines: Vec<_> = pem.lines().collect();
    lines[lines.len() * 2 / 3].into()
}

#[tokio::test]
async fn no_secret_is_stored_sent_logged_traced_or_shown() -> Result<()> {
    let collector = Collector::start().await?;
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let (ssh_key, port) = (testbed.guests.private_key(), testbed.guests.ssh_port());
    let stack = &mut testbed.stack;
    stack.start_bus().await?;
    stack.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
    stack.set_env("NATRON_LOG", "trace");
    stack.set_env("DB_PASSWORD", "canary-from-sdb");
    stack.write("cloud", &format!("{}\nenv: {{driver: env}}\n", testbed.master.cloud_settings()))?;
    stack.write("windows.pem", &testbed.sim.add_rsa_key_pair("ops")?)?;
    let login = format!("private_key: {}\nssh_port: {port}", ssh_key.display());
    let role = "role_arn: arn:aws:iam::210987654321:role/natron";
    stack.add_provider("aws", &format!("location: us-east-1\nkey: canary-cloud-key\n{role}\n{login}"))?;
    let profile = "deploy: True\nuserdata: canary-user-data\ngrains: {db: 'sdb://env/DB_PASSWORD'}\n\
                   script_env: {TOKEN: 'sdb://env/DB_PASSWORD'}\ninline_script: ['cat /etc/salt/grains']";
    stack.add_profile("web", "aws", profile)?;
    stack.add_profile("windows", "aws", "private_key: windows.pem")?;
    stack.write("site.map", "web:\n  - web1: {sudo_password: canary-in-a-map}")?;

    let traffic = Arc::<Mutex<Vec<u8>>>::default();
    let bus = stack.bus().await?;
    let (mut wiretap, heard) = (bus.core().subscribe(">").await?, traffic.clone());
    tokio::spawn(async move {
        while let Some(message) = wiretap.next().await {
            lock(&heard).extend(&message.payload);
        }
    });
    let mut services = stack.up().await?;
    let mut output = String::new();
    let mut run = async |line: &str| {
        let ran = testbed.stack.run(line).await.unwrap().ok();
        output += &(ran.stdout + &ran.stderr);
    };
    run("cloud -m site.map -y --out json").await;
    assert!(testbed.read("web1", "/etc/salt/grains")?.contains("canary-from-sdb"));
    let minion_key = testbed.read("web1", "/etc/salt/pki/minion/minion.pem")?;
    // The one place where the password belongs is the result of whoever asked for it.
    let asked = testbed.stack.run("cloud -a get_password_data web1 key_file=windows.pem -y").await?.ok();
    assert!(asked.stdout.contains(WINDOWS_PASSWORD), "{}", asked.stdout);
    for line in ["cloud -F", "ls", "logs web1", "jobs", "destroy -y web1", "events --no-follow --out json"] {
        run(line).await;
    }
    services.signal(Signal::SIGTERM)?;
    let logs = services.finish().await?.ok().stderr + &asked.stderr;

    let mut secrets = ["canary-cloud-key", "canary-from-sdb", "canary-user-data", "canary-in-a-map"]
        .map(String::from)
        .to_vec();
    secrets.extend([
        TEMPORARY_SECRET.into(),
        WINDOWS_PASSWORD.into(),
        middle_of(&minion_key),
        middle_of(&fs::read_to_string(ssh_key)?),
    ]);
    secrets.extend([BASE64_STANDARD.encode("canary-user-dat")]);
    let places = [
        ("JetStream's files", files_below(testbed.stack.nats.as_ref().unwrap().folder())),
        ("the bus", lock(&traffic).clone()),
        ("the logs", logs.into_bytes()),
        ("the spans", collector.bytes()),
        ("the output", output.into_bytes()),
    ];
    for (place, bytes) in places {
        let text = String::from_utf8_lossy(&bytes);
        assert!(text.contains("web1") || text.contains("ec2-executor"), "{place} holds nothing to search");
        for secret in &secrets {
            assert!(!text.contains(secret), "{secret} is in {place}");
        }
    }
    Ok(())
}
