//! Takes the steps, as people would.

use std::{
    collections::{BTreeMap, BTreeSet},
    process,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use natron_lab::{
    gateway::Caller,
    sim::{Calls, IMAGE, Sim},
    stack::{Process, Ran, Stack, eventually, free_port},
};
use serde_json::{Value, json};

use super::{
    cloud::{Cloud, DATA_DEVICE},
    step::{Actor, Command, Fleet, Map, Mode, Step, Trouble},
};
use crate::team::spawn_as;

pub const SECRET: &str = "canary-3f9a1c77";
/// A fleet that cannot get what it wants tries for ever, so the estate goes on without it.
const FLEET_PATIENCE: Duration = Duration::from_secs(15);

/// All that the judge gets to see of a step.
pub struct Seen {
    pub before: Cloud,
    pub after: Cloud,
    /// The instance that a `Stranger` or `Vanish` step has made or ended.
    pub own_doing: Option<String>,
    pub ran: Option<Ran>,
    /// For an apply, its plan before and after.
    pub plans: Option<[Value; 2]>,
}

pub struct World {
    services: Process,
    stack: Stack,
    sim: Sim,
    developer: Caller,
    files: Files,
    has_backup: bool,
}

struct Files {
    maps: BTreeMap<Map, BTreeSet<String>>,
    subnet: String,
    image: String,
    size: &'static str,
    release: usize,
    has_slip: bool,
    has_balancers: bool,
    has_spot: bool,
}

fn profile_of(name: &str) -> &'static str {
    if name.starts_with("dev-") { "scratch" } else { "data" }
}

impl Files {
    fn write(&self, stack: &Stack) -> Result<()> {
        let Self { subnet, image, size, release, .. } = self;
        let slip = if self.has_slip { "protected: True\n" } else { "" };
        let plain =
            format!("{slip}image: {image}\nsize: {size}\ntag: {{Release: r{release}}}\nuserdata: {SECRET}");
        let data = format!(
            "{plain}\nvolumes: [{{device: {DATA_DEVICE}, size: 5}}]\n\
             network_interfaces: [{{DeviceIndex: 0, SubnetId: {subnet}, allocate_new_eip: True}}]"
        );
        stack.add_profile("plain", "aws", &plain)?;
        stack.add_profile("data", "aws", &data)?;
        stack.add_profile("scratch", "aws", &format!("{data}\ndel_all_vols_on_destroy: True"))?;
        for (map, names) in &self.maps {
            let mut entries = BTreeMap::<_, Vec<_>>::new();
            names.iter().for_each(|name| entries.entry(profile_of(name)).or_default().push(name));
            stack.write(map.path(), &json!(entries).to_string())?;
        }
        Ok(())
    }
}

fn line_of(command: &Command) -> String {
    let line = match command {
        Command::Apply(map, mode) => format!("apply -y {}", arguments_of(*map, *mode)),
        Command::Create(name) => format!("create {} {name}", profile_of(name)),
        Command::Destroy(name) => format!("destroy -y {name}"),
        Command::Replace(name) => format!("replace -y {name}"),
        Command::Retry(name) => format!("retry {name}"),
        Command::Rename(name, new) => format!("cloud -y -a rename {name} newname={new}"),
        Command::Stop(name) => format!("stop -y {name}"),
        Command::Start(name) => format!("start {name}"),
        Command::Protect(name) => format!("protect {name}"),
        Command::Unprotect(name) => format!("unprotect {name}"),
        Command::Extend(name) => format!("extend {name} 4h"),
        Command::Forget(name) => format!("inventory forget {name}"),
        Command::FleetApply(..) => "fleet apply -y fleet.yaml".into(),
        Command::FleetScale(fleet, count) => format!("fleet scale -y {} {count}", fleet.name()),
        Command::FleetRollback(fleet) => format!("fleet rollback -y {}", fleet.name()),
        Command::FleetRollbackTo(fleet, revision) => {
            format!("fleet rollback -y {} --to {revision}", fleet.name())
        }
        Command::FleetRoll(fleet) => format!("fleet roll -y --replace {}", fleet.name()),
        Command::FleetPause(fleet) => format!("fleet pause {}", fleet.name()),
        Command::FleetResume(fleet) => format!("fleet resume -y {}", fleet.name()),
        Command::FleetDestroy(fleet) => format!("fleet destroy -y {}", fleet.name()),
    };
    line + " --out json"
}

fn arguments_of(map: Map, mode: Mode) -> String {
    let flag = match mode {
        Mode::Plain => "",
        Mode::Update => "--update",
        Mode::Replace => "--replace",
        Mode::Prune => "--prune",
        Mode::Adopt => "--adopt",
    };
    format!("{} {flag}", map.path())
}

/// Null if the command has printed none.
pub fn document(ran: &Ran) -> Value {
    serde_json::from_str(&ran.stdout).unwrap_or_default()
}

impl World {
    pub async fn start() -> Result<Self> {
        let (sim, port) = (Sim::start()?, free_port()?);
        let mut stack = Stack::plain(&sim)?;
        let operator = nix::unistd::User::from_uid(nix::unistd::geteuid())?.unwrap().name;
        let rights = ["read", "create", "destroy", "act", "protect", "adopt"];
        let settings = json!({
            "sweep_seconds": 2, "ec2_pacing": false, "http": {"listen": format!("127.0.0.1:{port}")},
            "access": [
                {"who": [operator], "may": "all"},
                {"who": ["developer"], "may": rights, "names": ["dev-*"], "actions": ["rename"]},
            ],
        });
        stack.write("cloud", &json!({"natron": settings}).to_string())?;
        let files = Files {
            maps: Map::ALL.map(|map| (map, map.first_names().iter().map(|it| (*it).into()).collect())).into(),
            subnet: sim.add_subnet("us-east-1", "main", "us-east-1a", None),
            image: IMAGE.into(),
            size: "t3.small",
            release: 0,
            has_slip: false,
            has_balancers: true,
            has_spot: false,
        };
        sim.target_group(super::cloud::TARGET_GROUP, |_| ());
        sim.add_zone("example.org");
        files.write(&stack)?;
        stack.start_bus().await?;
        let services = stack.up().await?;
        let developer = Caller::new(&stack, &format!("http://127.0.0.1:{port}"), "developer").await?;
        Ok(Self { services, stack, sim, developer, files, has_backup: false })
    }

    pub async fn take(&mut self, step: &Step) -> Result<Seen> {
        let before = Cloud::of(&self.sim);
        let (mut own_doing, mut ran, mut plan) = (None, None, None);
        match step {
            Step::Run(actor, command, trouble) => {
                plan = self.plan(command).await?;
                ran = Some(self.run(*actor, command, trouble).await?);
            }
            Step::Toggle(map, name) => {
                let names = self.files.maps.entry(*map).or_default();
                if !names.remove(name) {
                    names.insert(name.clone());
                }
            }
            Step::NewImage => self.files.image = self.sim.add_image("us-east-1", "base"),
            Step::NewSize => {
                self.files.size = if self.files.size == "t3.small" { "m5.large" } else { "t3.small" }
            }
            Step::NewTag => self.files.release += 1,
            Step::ToggleBalancers => self.files.has_balancers ^= true,
            Step::ToggleSpot => self.files.has_spot ^= true,
            Step::Stranger(name) => own_doing = Some(self.sim.add_instance("us-east-1", name)?),
            Step::Vanish(name) => {
                own_doing = before.named(name).first().map(|machine| machine.id.clone());
                own_doing.iter().for_each(|id| _ = self.sim.terminate(id));
            }
            Step::Backup => {
                let backup = self.stack.run("backup estate.backup").await?;
                ensure!(backup.code == Some(0), "the backup has failed: {}", backup.stderr);
                self.has_backup = true;
            }
            Step::Restore if self.has_backup => ran = Some(self.recover("restore estate.backup").await?),
            Step::Restore | Step::Rebuild => ran = Some(self.recover("inventory rebuild").await?),
        }
        self.files.write(&self.stack)?;
        self.await_rest().await?;
        let mut plans = None;
        if let (Step::Run(_, command, _), Some(first)) = (step, plan) {
            plans = self.plan(command).await?.map(|second| [first, second]);
        }
        Ok(Seen { before, after: Cloud::of(&self.sim), own_doing, ran, plans })
    }

    /// No secret is in clear in JetStream's files.
    pub fn check_store(&self) -> Result<()> {
        let store = self.stack.nats.as_ref().unwrap().store(0);
        let found = process::Command::new("grep").args(["-rlF", SECRET]).arg(store).output()?;
        ensure!(found.status.code() == Some(1), "the secret is in the store: {found:?}");
        Ok(())
    }

    async fn plan(&self, command: &Command) -> Result<Option<Value>> {
        let Command::Apply(map, mode) = command else { return Ok(None) };
        Ok(Some(document(&self.stack.run(&format!("plan {} --out json", arguments_of(*map, *mode))).await?)))
    }

    async fn run(&mut self, actor: Actor, command: &Command, trouble: &Trouble) -> Result<Ran> {
        if let Command::FleetApply(fleet, count) = command {
            let (profile, names) =
                if *fleet == Fleet::Kafka { ("data", "kafka{n}") } else { ("plain", "pool-{id}") };
            let mut settings = json!({"profile": profile, "count": count, "names": names});
            if self.files.has_balancers {
                let balancers = json!([{"target_group": super::cloud::TARGET_GROUP}]);
                settings["overrides"] = json!({"balancers": balancers, "dns": {"zone": "example.org"}});
            }
            if self.files.has_spot && *fleet == Fleet::Pool {
                settings["spot"] = json!({"base": 1});
            }
            let file = json!({fleet.name(): settings});
            self.stack.write("fleet.yaml", &file.to_string())?;
        }
        self.files.has_slip = *trouble == Trouble::Slip;
        self.files.write(&self.stack)?;
        self.files.has_slip = false;
        let hold = match trouble {
            Trouble::CancelledAt(call) | Trouble::KilledAt(call) => Some(self.sim.hold_after(call.as_str())),
            Trouble::LaunchesRefused => {
                self.sim.refuse(Calls::to("RunInstances").once(), "InsufficientInstanceCapacity");
                None
            }
            Trouble::None | Trouble::Slip => None,
        };
        let line = line_of(command);
        let mut process = match actor {
            Actor::Operator => self.stack.spawn(&Vec::from_iter(line.split_whitespace()))?,
            Actor::Developer => spawn_as(&self.stack, &self.developer, &line)?,
        };
        if let Some(hold) = hold {
            eventually(&line, async || (hold.is_reached() || !process.is_running()).then_some(())).await?;
            match trouble {
                _ if !hold.is_reached() => {}
                Trouble::KilledAt(_) => {
                    self.services.kill();
                    self.services = self.stack.up().await?;
                }
                // The oldest is the command's own, and any other its fleet's.
                _ => {
                    if let Some(job) = self.running_jobs().await?.pop() {
                        let cancel = self.stack.spawn(&["cancel", &job])?;
                        tokio::time::sleep(Duration::from_millis(500)).await;
                        drop(hold);
                        cancel.finish().await?;
                    }
                }
            }
        }
        let ran = process.finish().await;
        self.sim.heal();
        ran
    }

    async fn recover(&mut self, line: &str) -> Result<Ran> {
        self.services.kill();
        self.stack.start_bus().await?;
        self.services = self.stack.up().await?;
        self.developer = Caller::new(&self.stack, &self.developer.url, "developer").await?;
        self.stack.run(&format!("{line} --out json")).await
    }

    async fn running_jobs(&self) -> Result<Vec<String>> {
        let list = document(&self.stack.run("jobs --out json").await?);
        let running = list["jobs"].as_array().into_iter().flatten().filter(|job| job["ok"].is_null());
        Ok(running.filter_map(|job| job["job"].as_str().map(String::from)).collect())
    }

    /// Until no job runs, and each fleet has seen what has happened and has dealt with it.
    async fn await_rest(&self) -> Result<()> {
        let began = Instant::now();
        let is_at_rest = async || {
            let (list, cloud) =
                (document(&self.stack.run("fleet ls --out json").await.ok()?), Cloud::of(&self.sim));
            let is_busy = |fleet: Fleet| {
                let shown =
                    list["fleets"].as_array().into_iter().flatten().find(|it| it["name"] == fleet.name());
                shown.is_some_and(|it| {
                    it["status"] == "converging"
                        || (it["status"] == "steady" && it["count"] != cloud.members(fleet))
                })
            };
            let fleets_rest = began.elapsed() > FLEET_PATIENCE || !Fleet::ALL.into_iter().any(is_busy);
            (fleets_rest && self.running_jobs().await.ok()?.is_empty()).then_some(())
        };
        eventually("every job to finish", is_at_rest).await
    }
}
