//! `make demo`: three real minions of a real salt-master, made and destroyed on a simulated EC2; then a fleet
//! that makes up for a lost member with a spare, and fires a rule.

use clap::Parser;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use natron_lab::child_guard::ChildGuard;
use natron_lab::guests::{Guests, Image};
use natron_lab::master::{Master, Salt};
use natron_lab::sim::{self, Sim};
use natron_lab::stack::eventually;
use tokio::process::Command;

const NAMES: [&str; 3] = ["web1", "web2", "web3"];
const START_DEADLINE: Duration = Duration::from_secs(60);

const FLEET: &str =
    "shop:\n  profile: web\n  count: 2\n  names: shop-{id}\n  spares: {count: 1, state: running}\n";
const RULE: &str = "tell:\n  on: natron/member-lost\n  do: [{publish: {subject: natron.rules.lost}}]\n";
const STATES: &str = "\
motd:
  file.managed:
    - name: /etc/motd
    - contents: This is {{ grains.id }}, made by Natron.
warm the cache:
  cmd.run:
    - name: sleep 1
open for business:
  cmd.run:
    - name: sleep 1
";

/// Shows Natron at work on a simulated EC2, with a real salt-master and real minions.
#[derive(Parser)]
struct Options {
    /// Stay afterwards, and serve the web console
    #[arg(long)]
    console: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let stays = Options::parse().console;
    // Dropping the demo ends its processes and removes its files.
    tokio::select! {
        outcome = demo(stays) => outcome,
        _ = tokio::signal::ctrl_c() => if stays { Ok(()) } else { bail!("interrupted") },
    }
}

async fn demo(stays: bool) -> Result<()> {
    println!("Starting a simulated EC2, a salt-master and Natron. Nothing leaves this machine.");
    // These guests have no init system to bring a minion back after a stop.
    let boot = "[ ! -e /etc/salt/pki/minion/minion.pem ] || salt-minion --daemon";
    let guests = Guests::new(Image::with_minion(Salt::V3008).file("/etc/rc.local", boot))?;
    let cloud = Sim::start()?;
    cloud.set_hosts(guests.clone());
    cloud.behave(|cloud| cloud.boot_time = Duration::from_secs(2));
    cloud.add_key_pair("demo");
    cloud.target_group("web", |group| group.deregistration_delay = Duration::from_secs(5));
    cloud.add_zone("example.org");
    let master = Master::start(Salt::V3008).await?;
    write_files(&master, &guests)?;

    let state = master.root().join("var/lib/natron");
    let mut environment = vec![("NATRON_STATE_DIR", state.display().to_string())];
    environment.push(("SALT_CONFIG_DIR", master.config_dir().display().to_string()));
    environment.extend(cloud.env());
    let shell = Shell { natron: std::env::current_exe()?.with_file_name("natron"), environment };
    let _natron = shell.start_natron(master.root().join("natron.log")).await?;

    shell.natron(&[&["create", "web"], &NAMES[..]].concat()).await?;
    shell.run(Salt::V3008.venv()?.join("bin/salt"), &["*", "test.ping"]).await?;
    shell.natron(&["ls"]).await?;
    shell.natron(&[&["destroy", "-y"], &NAMES[..]].concat()).await?;

    let (keys, machines) = (master.accepted_keys().len(), guests.running_count());
    ensure!(keys + machines == 0, "{keys} keys and {machines} machines were left behind");
    println!("\nThe machines and their keys are gone. Now as a fleet:\n\n{FLEET}");

    shell
        .natron(&["fleet", "apply", "-y", &master.config_dir().join("shop.fleet").to_string_lossy()])
        .await?;
    let victim = cloud
        .live_instances()
        .into_iter()
        .find(|instance| !instance.tags.values().any(|value| value.contains("spare")));
    let victim = victim.context("the fleet has no member")?.id;
    println!(
        "\nTerminating a member ({victim}) behind Natron's back. The spare takes its place, and a rule is told."
    );
    cloud.terminate(&victim);
    let log = master.root().join("natron.log");
    let is_steady =
        async || fs::read_to_string(&log).ok().filter(|said| said.matches("steady at revision").count() >= 2);
    eventually("the fleet to be steady", is_steady).await?;
    shell.natron(&["fleet", "show", "shop"]).await?;
    shell.natron(&["reactor", "history"]).await?;
    if !stays {
        return Ok(());
    }
    println!("\nThe cloud has the target group `web` and the zone example.org. For commands of your own:\n");
    for (name, value) in &shell.environment {
        println!("export {name}={value}");
    }
    shell.natron(&["console"]).await
}

/// salt-cloud's files, as a user would have them in /etc/salt.
fn write_files(master: &Master, guests: &Guests) -> Result<()> {
    let provider = format!(
        "aws:\n  driver: ec2\n  id: demo\n  key: demo\n  location: us-west-2\n  keyname: demo\n  \
         private_key: {}\n  ssh_port: {}\n",
        guests.private_key().display(),
        guests.ssh_port(),
    );
    let profile = format!(
        "web:\n  provider: aws\n  image: {}\n  size: t3.small\n  minion:\n    startup_states: highstate\n",
        sim::IMAGE,
    );
    master.write("etc/salt/cloud", &master.cloud_settings())?;
    master.write("etc/salt/cloud.conf.d/natron.conf", "natron: {sweep_seconds: 15}")?;
    master.write("etc/salt/shop.fleet", FLEET)?;
    master.write("etc/salt/natron.reactor.d/tell.conf", RULE)?;
    master.write("etc/salt/cloud.providers", &provider)?;
    master.write("etc/salt/cloud.profiles", &profile)?;
    master.write("srv/salt/top.sls", "base:\n  '*': [web]\n")?;
    master.write("srv/salt/web.sls", STATES)
}

/// Runs commands with the demo's settings, and none of the user's own for AWS, NATS or Salt.
struct Shell {
    natron: PathBuf,
    environment: Vec<(&'static str, String)>,
}

impl Shell {
    fn variables(&self) -> impl Iterator<Item = (&str, String)> {
        let kept =
            ["PATH", "TERM", "LANG", "NO_COLOR", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY"].into_iter();
        kept.filter_map(|name| Some((name, std::env::var(name).ok()?)))
            .chain(self.environment.iter().cloned())
    }

    async fn start_natron(&self, log: PathBuf) -> Result<ChildGuard> {
        ensure!(self.natron.exists(), "{} is missing: run `make demo`", self.natron.display());
        let output = File::create(&log)?;
        let natron = ChildGuard::spawn(&self.natron, |command| {
            command.arg("up").env_clear().envs(self.variables()).stderr(output);
        })?;
        let started = Instant::now();
        loop {
            let said = fs::read_to_string(&log)?;
            if said.contains("natron: ready") {
                return Ok(natron);
            }
            ensure!(started.elapsed() < START_DEADLINE, "`natron up` did not start:\n{said}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn natron(&self, args: &[&str]) -> Result<()> {
        self.run(self.natron.clone(), args).await
    }

    async fn run(&self, program: PathBuf, args: &[&str]) -> Result<()> {
        let name = program.file_name().context("a program has a name")?.display();
        let shown = format!("{name} {}", args.join(" ").replace('*', "'*'"));
        println!("\n$ {shown}");
        let mut command = Command::new(&program);
        let status =
            command.args(args).env_clear().envs(self.variables()).kill_on_drop(true).status().await?;
        ensure!(status.success(), "`{shown}` failed");
        Ok(())
    }
}
