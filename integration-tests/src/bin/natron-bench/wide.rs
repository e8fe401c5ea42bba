//! Every ordinary command through each interface, on two estates that differ tenfold in each of their dimensions.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use natron_lab::{
    gateway::Caller,
    master::{Master, Salt},
    sim::Sim,
    stack::{Stack, binary, free_port},
};
use serde_json::{Value, json};

use crate::{
    names,
    provisioning::{add_accounts, create_in, natron, seconds_for},
};

const SIZES: [usize; 2] = [200, 2000];
/// In this order, so that each finds what the one before has left. A star marks a job that grows with the estate.
const COMMANDS: &str = "*ls
*ls -w
*ls --records
ls web7
*ls web1*
*cloud -Q
*check
*doctor
*jobs
*history
history web7
*events --no-follow
logs web7
explain web web7
can-i destroy web7
*plan site.map
plan small0.map
*apply -y site.map
apply -y --prune small0.map
create web extra
stop -y extra
start -y extra
protect extra
unprotect extra
replace -y extra
destroy -y extra
*fleet ls
fleet show app0
fleet revisions app0
*fleet plan site.fleet
*fleet apply -y site.fleet
fleet scale app0 5 -y
fleet pause app0
fleet resume app0
fleet roll app0 --replace -y
fleet destroy app0 -y
images
reactor history
reactor pending
token ls
dead-letters ls
*export --to exported
*inventory rebuild
*backup saved";
const PATHS: [&str; 6] =
    ["*machines", "machines/web7", "machines/web7/logs", "*jobs", "*fleets", "*machines?records=true"];
const RUNNERS: [&str; 5] = [
    "*cloud.query",
    "*cloud.fleet_list",
    "cloud.fleet_show app1",
    "cloud.profile web salted",
    "cloud.destroy salted",
];

fn queries() -> [(&'static str, Value); 8] {
    [
        ("*machines", json!({"records_only": true})),
        ("machines", json!({"names": ["web7"], "where_recorded": true})),
        ("*jobs", json!({})),
        ("history", json!({"name": "web7"})),
        ("*fleets", json!({})),
        ("explain", json!({"name": "web7"})),
        ("plan", json!({"request": {"destroy": {"job": "j", "names": ["web7"]}}})),
        ("*config", json!({})),
    ]
}

pub async fn every_command() -> Result<()> {
    println!(
        "Milliseconds on {SIZES:?} machines, in one map, many small maps, many fleets and many accounts, after many jobs"
    );
    let [small, large] = [time_all(SIZES[0]).await?, time_all(SIZES[1]).await?];
    for ((title, small), (_, large)) in small.into_iter().zip(large) {
        let growth = large / small;
        // Below this, the difference is noise.
        let is_notable = large - small > 0.05 && growth > if title.contains(" *") { 12.0 } else { 3.0 };
        let remark = if is_notable { ": faster than its job" } else { "" };
        println!("  {title:<48} {:6.0} {:6.0}  {growth:4.1} times{remark}", small * 1e3, large * 1e3);
    }
    Ok(())
}

async fn time_all(machines: usize) -> Result<Vec<(String, f64)>> {
    let (sim, port) = (Sim::start()?, free_port()?);
    let mut stack = Stack::plain(&sim)?;
    stack.write("cloud", &format!("natron: {{ec2_pacing: false, http: {{listen: {port}}}}}"))?;
    let master = install_runner(&mut stack).await?;
    stack.start_bus().await?;
    let _services = stack.up().await?;
    populate(&sim, &stack, machines).await?;
    let (caller, bus) =
        (Caller::new(&stack, &format!("http://127.0.0.1:{port}"), "bench").await?, stack.bus().await?);
    let mut times = Vec::new();
    let bare = |line: &'static str| line.trim_start_matches('*');

    for (name, question) in queries() {
        let began = Instant::now();
        let reply = bus
            .core()
            .request(format!("natron.v1.query.{}", bare(name)), question.to_string().into())
            .await?;
        ensure!(reply.payload.starts_with(b"{\"ok\""), "{name}: {reply:?}");
        times.push((format!("bus  {name}"), began.elapsed().as_secs_f64()));
        let began = Instant::now();
        ensure!(caller.post(&format!("/v1/queries/{}", bare(name)), question).await?.0 == 200, "{name}");
        times.push((format!("POST {name}"), began.elapsed().as_secs_f64()));
    }
    for path in PATHS {
        let began = Instant::now();
        ensure!(caller.get(&format!("/v1/{}", bare(path))).await?.0 == 200, "{path}");
        times.push((format!("GET  {path}"), began.elapsed().as_secs_f64()));
    }
    for line in RUNNERS {
        let mut command = stack.command(Salt::V3008.venv()?.join("bin/salt-run"));
        command.arg("-c").arg(master.config_dir()).args(bare(line).split(' '));
        let began = Instant::now();
        let output = tokio::process::Command::from(command).output().await?;
        ensure!(output.status.success(), "{line}: {output:?}");
        times.push((format!("Salt {line}"), began.elapsed().as_secs_f64()));
    }
    for line in COMMANDS.lines() {
        let began = Instant::now();
        // With no master, `doctor` has something to report.
        seconds_for(&stack, bare(line))
            .await
            .or_else(|error| if line == "*doctor" { Ok(0.0) } else { Err(error.context(line)) })?;
        times.push((format!("CLI  {line}"), began.elapsed().as_secs_f64()));
    }
    Ok(times)
}

async fn install_runner(stack: &mut Stack) -> Result<Master> {
    stack.install_salt_extension().await?;
    let settings =
        format!("natron_command: {}\nnatron_config_dir: {}\n", binary().display(), stack.etc().display());
    let master = Master::configured(Salt::V3008, &settings)?;
    // A master makes this when it starts, and here none runs.
    std::fs::create_dir_all(master.root().join("var/cache/salt/master/proc"))?;
    Ok(master)
}

/// Half of the machines are in one map, a fifth each in small maps and in other accounts, and a tenth in fleets.
async fn populate(sim: &Sim, stack: &Stack, machines: usize) -> Result<()> {
    stack.write("site.map", &json!({"web": names("web", machines / 2)}).to_string())?;
    add_accounts(sim, stack, machines / 40)?;
    natron(stack, "apply -y site.map").await?;
    create_in(stack, 0..machines / 40, 8).await?;
    let fleet = |name| format!("{name}: {{profile: web, count: 4, names: '{name}-{{id}}'}}\n");
    stack.write("site.fleet", &String::from_iter(names("app", machines / 40).into_iter().map(fleet)))?;
    natron(stack, "fleet apply -y site.fleet").await?;
    let mut lines = Vec::new();
    for map in names("small", machines / 20) {
        stack.write(&format!("{map}.map"), &json!({"web": names(&format!("{map}-"), 4)}).to_string())?;
        lines.push(format!("apply -y {map}.map"));
    }
    lines.extend(names("web", machines / 4).iter().map(|name| format!("unprotect {name}")));
    stream::iter(&lines).map(|line| natron(stack, line)).buffer_unordered(8).try_collect().await
}
