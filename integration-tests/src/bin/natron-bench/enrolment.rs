//! Real guests, a real master and real minions.

use std::time::Instant;

use anyhow::Result;
use futures::future::try_join_all;
use natron_lab::{
    guests::{INSTALLER, Image},
    master::{Master, Salt},
    stack::eventually,
    testbed::Testbed,
};

use crate::{names, peers::salt_cloud, provisioning::natron};

pub async fn registrars() -> Result<()> {
    println!("8 machines whose installation waits 15 s, one at a time for each registrar");
    let mut seconds = Vec::new();
    for replicas in [1, 4] {
        let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
        testbed.stack.write("cloud.conf.d/natron.conf", "natron: {enrol_concurrency: 1}")?;
        testbed.add_profile("web", "preflight_cmds: [sleep 15]")?;
        testbed.stack.start_bus().await?;
        let _others = testbed.stack.serve_all_but(&["minion-registrar"]).await?;
        let _registrars =
            try_join_all((0..replicas).map(|_| testbed.stack.serve(&["minion-registrar"]))).await?;
        let began = Instant::now();
        natron(&testbed.stack, &format!("create web {}", names("web", 8).join(" "))).await?;
        seconds.push(began.elapsed().as_secs_f64());
    }
    if let [one, four] = seconds[..] {
        println!("  {one:.1} s with 1 replica, {four:.1} s with 4: {:.2} times the throughput", one / four);
    }
    Ok(())
}

pub async fn guests(with_peers: bool) -> Result<()> {
    const COUNT: usize = 15;
    println!("{COUNT} guests, until all answer a ping");
    for is_peer in [false, true].into_iter().take(1 + usize::from(with_peers)) {
        // salt-cloud 3007 uploads by SFTP, and runs beside a master of its own release.
        let image =
            Image::bare(Salt::V3007).file("/etc/ssh/sshd_config.d/sftp", "Subsystem sftp internal-sftp\n");
        let testbed = Testbed::new(Master::start(Salt::V3007).await?, image)?;
        let Testbed { stack, sim, master, .. } = &testbed;
        stack.write("cloud.deploy.d/install.sh", INSTALLER)?;
        stack.write("site.map", &format!("web: {:?}", names("web", COUNT)))?;
        testbed.add_profile("web", "script: install\nssh_username: ec2-user\nkeysize: 4096")?;
        let began = Instant::now();
        match is_peer {
            true => salt_cloud(stack, sim, &["-P", "-y", "-m", "site.map"]).await?,
            false => natron(stack, "apply -y site.map").await?,
        }
        let all_answer = async || {
            let answers = master.salt(&["*", "test.ping"]).await.ok()?;
            (answers.as_object()?.values().filter(|answer| **answer == true).count() == COUNT).then_some(())
        };
        eventually("every minion to answer", all_answer).await?;
        println!(
            "  {:<13}  {:.1} s",
            if is_peer { "salt-cloud -P" } else { "Natron" },
            began.elapsed().as_secs_f64()
        );
    }
    Ok(())
}
