//! From a command to a machine whose HTTP port answers with its own name: stock guests, the real installer and real states.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use natron_lab::{
    guests::stock::{OUTSIDE, StockGuests},
    master::{Master, Salt},
    sim::{self, Hosts, Sim},
    stack::{Stack, eventually},
};

use crate::{
    guests::minion_start,
    peers::salt_cloud,
    provisioning::{natron, seconds_for},
};

/// salt-cloud runs beside a master of its own release.
const SALT: Salt = Salt::V3007;
/// The mirror is local and its packages are few, so a pause stands for the rest of a real tree's minute.
const PACKAGES: &str = "packages: {pkg.installed: [pkgs: [nginx, haproxy, wget, hello]]}
build: {cmd.run: [name: 'sleep 55 && touch /opt/built', creates: /opt/built]}";
const SITE: &str = "/var/www/html/index.html: {file.managed: [contents: '{{ grains.id }}']}
nginx: {service.running: [enable: True]}";
const PROFILE: &str = "deploy: True\nssh_username: debian\nssh_interface: private_ips\nscript_args: stable 3007\n\
                       minion: {startup_states: highstate}";

pub async fn until_it_answers(with_peers: bool) -> Result<()> {
    println!("A stock guest, until the command has ended and its HTTP port answers");
    let sim = Sim::start()?;
    let guests = StockGuests::attach(&sim)?;
    let mut master = Master::configured(SALT, "interface: 0.0.0.0")?;
    master.run().await?;
    master.write("srv/salt/top.sls", "base: {'*': [packages, site]}")?;
    master.write("srv/salt/packages.sls", PACKAGES)?;
    master.write("srv/salt/site.sls", SITE)?;
    let stack = files(&sim, &guests, &master)?;
    let site = Site { sim: &sim, stack: &stack };

    let mut peer = None;
    if with_peers {
        let seconds = site.time("peer", salt_cloud(&stack, &sim, &["-p", "plain", "peer"])).await?;
        println!("  salt-cloud        {seconds:6.1} s");
        sim.terminate(&sim.named("peer")[0].id);
        peer = Some(seconds);
    }
    let report = |title: &str, seconds: f64, floor: Option<f64>| {
        let faster = peer.map(|peer| format!(", {:.1} times as fast as salt-cloud", peer / seconds));
        let slower = floor.map(|floor| format!(", {:.2} times its floor", seconds / floor));
        println!("  {title:<17} {seconds:6.1} s{}{}", faster.unwrap_or_default(), slower.unwrap_or_default());
    };
    let _services = stack.up().await?;
    report("with no image", site.time("plain", natron(&stack, "create plain plain")).await?, None);

    let host = sim.named("plain")[0].host();
    // Its minion is to answer, so it must not be busy with the run that it makes at each start.
    master
        .salt(&[
            "plain",
            "cmd.run",
            "sed -i /startup_states/d /etc/salt/minion /etc/salt/minion.d/*.conf; sync",
        ])
        .await?;
    guests.halt(&host);
    let started = minion_start(&master, &["plain".into()]).await?;
    let boot = async {
        guests.boot(&host);
        started.await
    };
    let floor = site.time("plain", boot).await?;
    let began = Instant::now();
    master.salt(&["plain", "state.highstate"]).await?;
    let highstate = began.elapsed().as_secs_f64();
    println!(
        "  the floor         {floor:6.1} s to boot configured until its minion has started, and {highstate:.1} s for a highstate"
    );
    natron(&stack, "destroy -y plain").await?;

    println!("  the bake          {:6.1} s, once", seconds_for(&stack, "bake baked").await?);
    report(
        "from an image",
        site.time("fresh", natron(&stack, "create baked fresh")).await?,
        Some(floor + highstate),
    );
    natron(&stack, "destroy -y fresh").await?;
    for (state, floor) in [("running", None), ("stopped", Some(floor))] {
        report(&format!("a {state} spare"), site.take_spare(state).await?, floor);
    }
    Ok(())
}

fn files(sim: &Sim, guests: &StockGuests, master: &Master) -> Result<Stack> {
    sim.add_key_pair("ops");
    sim.add_public_image(sim::IMAGE);
    let mut stack = Stack::new(sim.env())?;
    stack.set_env("STOCK_GUESTS", "1");
    stack.set_env("SSL_CERT_FILE", &guests.authority);
    stack.write("cloud", &master.cloud_settings().replace("127.0.0.1", &OUTSIDE.to_string()))?;
    stack.write("cloud.deploy.d/bootstrap-salt.sh", &std::fs::read_to_string(SALT.bootstrap_script()?)?)?;
    stack.add_provider(
        "aws",
        &format!("location: us-east-1\nprivate_key: {}", guests.private_key().display()),
    )?;
    stack.add_profile("plain", "aws", PROFILE)?;
    stack.add_profile("baked", "aws", &format!("{PROFILE}\nbake: {{states: [packages]}}"))?;
    Ok(stack)
}

struct Site<'a> {
    sim: &'a Sim,
    stack: &'a Stack,
}

impl Site<'_> {
    async fn time(&self, name: &str, work: impl Future<Output = Result<()>>) -> Result<f64> {
        let began = Instant::now();
        work.await?;
        let host = self.sim.named(name).pop().context("there is no instance")?.host();
        let url = format!("http://{}", host.addresses[0]);
        let page = async || reqwest::get(&url).await.ok()?.text().await.ok();
        while page().await.is_none_or(|text| text.trim() != name) {
            ensure!(began.elapsed() < Duration::from_secs(600), "{name} does not serve");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(began.elapsed().as_secs_f64())
    }

    async fn take_spare(&self, state: &str) -> Result<f64> {
        let fleet = format!(
            "{state}: {{profile: baked, count: 0, names: '{state}-{{id}}', spares: {{count: 1, state: {state}}}}}"
        );
        self.stack.write("site.fleet", &fleet)?;
        natron(self.stack, "fleet apply -y site.fleet").await?;
        let spare =
            eventually("the spare", async || self.sim.live_instances().pop()?.tags.remove("Name")).await?;
        let seconds = self.time(&spare, natron(self.stack, &format!("fleet scale {state} 1 -y"))).await?;
        natron(self.stack, &format!("fleet destroy {state} -y")).await?;
        Ok(seconds)
    }
}
