//! Salt's stock `cloud.*` states and its own reactor, through the installed extension.

use anyhow::Result;
use natron_lab::{
    child_guard::ChildGuard,
    master::{Master, Salt},
    sim::{Calls, IMAGE, Sim},
    stack::{Process, Ran, Stack, binary, eventually},
};
use serde_json::{Value, json};

const REACTION: &str = "
add-worker:
  runner.cloud.profile:
    - args:
      - prof: web
      - instances: {{ data['name'] }}
";

const ORCHESTRATION: &str = "
from-profile:
  cloud.profile: [name: web1, profile: web, size: m5.large, tag: {note: '{{ \"{{ 6 * 7 }}\" }}'}]
already-there:
  cloud.profile: [name: web1, profile: web]
from-nothing:
  cloud.present: [name: db1, cloud_provider: aws, image: IMAGE, size: r5.large, deploy: False]
removed:
  cloud.absent: [name: old]
never-there:
  cloud.absent: [name: nobody]
mistyped:
  cloud.profile: [name: web9, profile: wbe]
";

const STATES: [&str; 6] =
    ["from-profile", "already-there", "from-nothing", "removed", "never-there", "mistyped"];

struct Site {
    salt: Salt,
    master: Master,
    stack: Stack,
}

impl Site {
    async fn new(salt: Salt, sim: &Sim) -> Result<Self> {
        let mut stack = Stack::plain(sim)?;
        stack.install_salt_extension().await?;
        stack.start_bus().await?;

        let natron =
            format!("natron_command: {}\nnatron_config_dir: {}\n", binary().display(), stack.etc().display());
        let master =
            Master::configured(salt, &format!("{natron}reactor: [myapp/grow: ['salt://grow.sls']]\n"))?;
        master.write("srv/salt/grow.sls", REACTION)?;
        master.write("srv/salt/fleet.sls", &ORCHESTRATION.replace("IMAGE", IMAGE))?;
        Ok(Self { salt, master, stack })
    }

    /// With the environment that leads to the extension and to the simulator.
    fn start_master(&self) -> Result<ChildGuard> {
        let environment = self.stack.command("");
        let log = std::fs::File::create(self.master.root().join("console.log"))?;
        let output = log.try_clone()?;
        Ok(ChildGuard::spawn(self.salt.venv()?.join("bin/salt-master"), |command| {
            let variables = environment.get_envs().filter_map(|(name, value)| Some((name, value?)));
            command
                .arg("-c")
                .arg(self.master.config_dir())
                .env_clear()
                .envs(variables)
                .stdout(output)
                .stderr(log);
        })?)
    }

    async fn run(&self, arguments: &[&str]) -> Result<Ran> {
        let mut command = self.stack.command(self.salt.venv()?.join("bin/salt-run"));
        command.arg("-c").arg(self.master.config_dir()).arg("--out=json").args(arguments);
        Process::spawn(command, "")?.finish().await
    }
}

async fn stock_states_and_reactors_work(salt: Salt) -> Result<()> {
    let sim = Sim::start()?;
    let site = Site::new(salt, &sim).await?;
    let _services = site.stack.up().await?;
    let _master = site.start_master()?;
    let old = sim.add_instance("us-east-1", "old")?;

    let ran = site.run(&["state.orchestrate", "fleet"]).await?;
    let output = ran.json();
    let results =
        output["data"].as_object().and_then(|data| data.values().next()?.as_object()).expect(&ran.stdout);
    let result = |id: &str| results.values().find(|result| result["__id__"] == id).expect(&ran.stdout);
    let outcome = |id| json!([result(id)["result"], result(id)["changes"] != json!({})]);
    let expected =
        json!([[true, true], [true, false], [true, true], [true, true], [true, false], [false, false]]);
    assert_eq!(Value::from_iter(STATES.map(outcome)), expected, "{}", ran.stdout);
    assert!(result("mistyped")["comment"].to_string().contains("did you mean `web`"), "{}", ran.stdout);
    let (web, db) = (&sim.named("web1")[0], &sim.named("db1")[0]);
    assert_eq!((&*web.size, &*web.tags["note"], &*db.size), ("m5.large", "{{ 6 * 7 }}", "r5.large"));
    assert!(!sim.instance(&old).unwrap().is_live());

    // Nothing tells when the master's reactor has begun to listen. A second event only finds the machine there.
    eventually("the reactor's machine", async || {
        site.run(&["event.send", "myapp/grow", "{name: worker1}"]).await.ok()?;
        sim.named("worker1").pop()
    })
    .await?;

    if salt == Salt::V3008 {
        the_runner_has_salt_clouds_shapes(&site, &sim).await?;
    }
    Ok(())
}

async fn the_runner_has_salt_clouds_shapes(site: &Site, sim: &Sim) -> Result<()> {
    let created = site.run(&["cloud.map_run", "map_data={web: [web1, web2]}"]).await?.ok().json();
    assert_eq!(created["web2"]["id"], sim.named("web2")[0].id);
    assert!(created["web1"]["Message"].is_string(), "{created}");
    site.run(&["cloud.action", "set_tags", "instance=web2", "team=ops"]).await?.ok();
    assert_eq!(sim.named("web2")[0].tags["team"], "ops");
    assert_eq!(site.run(&["cloud.query"]).await?.ok().json()["aws"]["ec2"]["db1"]["size"], "r5.large");

    let destroyed = site.run(&["cloud.destroy", "web2,nobody"]).await?.json();
    assert!(destroyed["aws"]["ec2"]["web2"]["instanceId"].is_string(), "{destroyed}");
    assert!(destroyed["Error"]["nobody"].is_string(), "{destroyed}");

    site.stack.write("web.fleet", "app: {profile: web, count: 1, names: 'app{n}'}")?;
    site.run(&["cloud.fleet_apply", &site.stack.etc().join("web.fleet").to_string_lossy()]).await?.ok();
    site.run(&["cloud.fleet_scale", "app", "2"]).await?.ok();
    assert_eq!(site.run(&["cloud.fleet_show", "app"]).await?.ok().json()["ready"], 2);
    let before = sim.named("app1").remove(0).id;
    site.run(&["cloud.fleet_roll", "app", "replace=True"]).await?.ok();
    assert_ne!(sim.named("app1").remove(0).id, before);
    assert_eq!(site.run(&["cloud.fleet_revisions", "app"]).await?.ok().json()["revisions"][0]["number"], 1);
    site.run(&["cloud.fleet_rollback", "nosuch"]).await?.fails_with(&[]);

    sim.deny(Calls::to("DescribeInstances"));
    let blind = site.run(&["salt.cmd", "cloud.has_instance", "web1"]).await?;
    assert!(blind.stdout.contains("UnauthorizedOperation"), "{blind:?}");
    Ok(())
}

#[tokio::test]
async fn on_salt_3006() -> Result<()> {
    stock_states_and_reactors_work(Salt::V3006).await
}

#[tokio::test]
async fn on_salt_3008() -> Result<()> {
    stock_states_and_reactors_work(Salt::V3008).await
}
