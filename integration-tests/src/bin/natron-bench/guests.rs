//! Real guests, a real master and real minions: with keys in place, by Natron, and by salt-cloud.

use std::{net::Ipv4Addr, process::Command, time::Instant};

use anyhow::{Result, ensure};
use natron_lab::{
    guests::{Guests, INSTALLER, Image},
    master::{Master, Salt},
    stack::eventually,
    testbed::Testbed,
};
use tokio::{io::AsyncReadExt, net::UnixStream};

use crate::{meter, names, peers::salt_cloud, provisioning::natron};

/// salt-cloud runs beside a master of its own release.
const SALT: Salt = Salt::V3007;

pub async fn until_all_answer(count: usize, keysize: u32, with_peers: bool) -> Result<()> {
    println!("{count} guests with keys of {keysize} bits, until all answer a ping");
    let names = names("web", count);
    println!("  keys in place  {:5.1} s", with_no_provisioner(&names, keysize, Keys::InPlace).await?);
    let floor = with_no_provisioner(&names, keysize, Keys::ByTheMinion).await?;
    println!("  their own keys {floor:5.1} s, which is the floor");
    println!("  keys by openssl {:4.1} s", with_no_provisioner(&names, keysize, Keys::ByOpenssl).await?);
    let measure = async |label: &str, tool: Tool, image: Image| {
        let (seconds, cpu) = provisioned(&names, keysize, tool, image).await?;
        let (ratio, each) = (seconds / floor, cpu / count as f64);
        println!("  {label:<28} {seconds:5.1} s, {ratio:.2} times the floor; {each:.3} s of CPU each");
        anyhow::Ok(cpu)
    };
    // The floor's guests have Salt already. Its packages put their Python here.
    let with_salt = Image::with_minion(SALT)
        .file("/opt/saltstack/salt/bin/python3", "#!/bin/sh\nexec /opt/salt/bin/python3 \"$@\"\n");
    measure("Natron, on an image with Salt", Tool::Natron, with_salt).await?;
    let ours = measure("Natron", Tool::Natron, Image::bare(SALT)).await?;
    if with_peers {
        let theirs = measure("salt-cloud -P", Tool::SaltCloud, Image::bare(SALT)).await?;
        println!("  salt-cloud needs {:.1} times Natron's CPU", theirs / ours);
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    Natron,
    SaltCloud,
}

/// The seconds until all answer, and the tool's CPU seconds.
async fn provisioned(names: &[String], keysize: u32, tool: Tool, image: Image) -> Result<(f64, f64)> {
    // salt-cloud uploads by SFTP.
    let image = image.file("/etc/ssh/sshd_config.d/sftp", "Subsystem sftp internal-sftp\n");
    let testbed = Testbed::new(Master::start(SALT).await?, image)?;
    let Testbed { stack, sim, master, .. } = &testbed;
    stack.write("cloud.deploy.d/install.sh", INSTALLER)?;
    stack.write("site.map", &format!("web: {names:?}"))?;
    testbed.add_profile("web", &format!("script: install\nssh_username: ec2-user\nkeysize: {keysize}"))?;
    let provision = async {
        let before = meter::reaped_cpu_seconds();
        if tool == Tool::SaltCloud {
            salt_cloud(stack, sim, &["-P", "-y", "-m", "site.map"]).await?;
            return Ok(meter::reaped_cpu_seconds() - before);
        }
        let services = stack.up().await?;
        natron(stack, "apply -y site.map").await?;
        Ok(meter::reaped_cpu_seconds() - before + meter::cpu_seconds_of(services.id()))
    };
    until_answers(master, names, provision).await
}

#[derive(Clone, Copy, PartialEq)]
enum Keys {
    InPlace,
    ByTheMinion,
    /// As a machine must whose key is needed before Salt is installed.
    ByOpenssl,
}

async fn with_no_provisioner(names: &[String], keysize: u32, keys: Keys) -> Result<f64> {
    let mut master = Master::configured(SALT, "auto_accept: True")?;
    master.run().await?;
    let mut guests = Vec::new();
    for name in names {
        let settings =
            format!("id: {name}\nmaster: 127.0.0.1\nmaster_port: {}\nkeysize: {keysize}\n", master.port());
        let mut image = Image::with_minion(SALT)
            .file("/etc/salt/minion", &settings)
            .file("/etc/rc.local", "salt-minion --daemon");
        if keys == Keys::ByOpenssl {
            let boot = format!(
                "mkdir -p /etc/salt/pki/minion && cd /etc/salt/pki/minion && openssl genrsa -out minion.pem {keysize} && \
                 openssl rsa -in minion.pem -pubout -out minion.pub && salt-minion --daemon"
            );
            image = image.file("/etc/rc.local", &boot);
        }
        if keys == Keys::InPlace {
            let (private, public) = key_pair(keysize)?;
            master.write(&format!("etc/salt/pki/master/minions/{name}"), &public)?;
            image = image
                .file("/etc/salt/pki/minion/minion.pem", &private)
                .file("/etc/salt/pki/minion/minion.pub", &public);
        }
        guests.push((name, Guests::new(image)?));
    }
    let boot =
        async { guests.iter().try_for_each(|(name, it)| it.start(name, &[Ipv4Addr::LOCALHOST.into()])) };
    Ok(until_answers(&master, names, boot).await?.0)
}

fn key_pair(bits: u32) -> Result<(String, String)> {
    let script = format!(
        "key=$(openssl genrsa {bits}) && echo \"$key\" && echo && echo \"$key\" | openssl rsa -pubout"
    );
    let text = String::from_utf8(Command::new("sh").args(["-c", &script]).output()?.stdout)?;
    let (private, public) = text.split_once("\n\n").ok_or_else(|| anyhow::anyhow!("openssl made no key"))?;
    Ok((format!("{private}\n"), public.into()))
}

/// Listens from now on. What it gives resolves once each of the minions has started.
pub async fn minion_start(
    master: &Master,
    names: &[String],
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let mut events =
        UnixStream::connect(master.root().join("var/run/salt/master/master_event_pub.ipc")).await?;
    let mut awaited: Vec<_> = names.iter().map(|name| format!("salt/minion/{name}/start")).collect();
    Ok(async move {
        let mut heard = Vec::new();
        while !awaited.is_empty() {
            ensure!(events.read_buf(&mut heard).await? > 0, "the master has gone");
            let text = String::from_utf8_lossy(&heard).into_owned();
            awaited.retain(|tag| !text.contains(tag));
            heard.drain(..heard.len().saturating_sub(64));
        }
        Ok(())
    })
}

/// The ping waits for the start events, since one that finds a minion silent takes 15 s to say so.
async fn until_answers<T>(
    master: &Master,
    names: &[String],
    work: impl Future<Output = Result<T>>,
) -> Result<(f64, T)> {
    let all_started = minion_start(master, names).await?;
    let began = Instant::now();
    let (outcome, ()) = tokio::try_join!(work, all_started)?;
    let all_answer = async || {
        let answers = master.salt(&["*", "test.ping"]).await.ok()?;
        (answers.as_object()?.values().filter(|answer| **answer == true).count() == names.len()).then_some(())
    };
    eventually("every minion to answer", all_answer).await?;
    Ok((began.elapsed().as_secs_f64(), outcome))
}
