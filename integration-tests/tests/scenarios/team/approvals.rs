//! Jobs that wait for another person's word.

use anyhow::Result;
use natron_lab::{
    gateway::Caller,
    stack::{Process, eventually},
};
use natron_schemas::reactor::Rules;
use serde_json::json;

use super::{Team, spawn_as};
use crate::reactor::{endings, fire, settled, write_rules};

impl Team {
    /// Runs a command until its job waits, and gives that job's id.
    async fn ask(&self, caller: &Caller, line: &str) -> Result<(Process, String)> {
        let mut asking = spawn_as(&self.stack, caller, line)?;
        asking.says("natron approve").await?;
        let job = asking.stderr().split("natron approve ").nth(1).unwrap()[..12].to_owned();
        Ok((asking, job))
    }
}

#[tokio::test]
async fn a_job_waits_through_a_crash_and_runs_exactly_what_was_approved() -> Result<()> {
    let mut team = Team::start("").await?;
    let [junior, lead, admin] =
        [team.caller("junior").await?, team.caller("lead").await?, team.caller("admin").await?];
    team.run_as(&junior, "create web web1").await?.ok();
    assert!(
        team.run_as(&junior, "can-i destroy web1").await?.ok().stderr.contains("would wait for approval")
    );

    let (asking, job) = team.ask(&junior, "create web web2 size=m5.large").await?;
    team.served.services.kill();
    team.served.services = team.stack.up().await?;
    assert!(team.stack.run("jobs").await?.ok().stdout.contains("awaiting-approval"));
    team.run_as(&junior, &format!("approve -y {job}")).await?.fails_with(&["their own job"]);
    team.run_as(&admin, &format!("approve -y {job}")).await?.fails_with(&["it needs one of lead, group:ops"]);
    team.run_as(&lead, &format!("approve {job}")).await?.fails_with(&[
        "create web2, setting size",
        "m5.large",
        "no answer",
    ]);
    assert_eq!(
        lead.post("/v1/queries/access-approval", json!({"approve": {"job": job, "digest": "0"}})).await?.0,
        409
    );
    assert_eq!(team.sim.instances().len(), 1);
    team.run_as(&lead, &format!("approve -y {job}")).await?.ok();
    assert!(asking.finish().await?.ok().stderr.contains("Approved by lead"));
    assert_eq!(team.sim.named("web2")[0].size, "m5.large");
    team.run_as(&lead, &format!("approve -y {job}")).await?.fails_with(&["waits for approval"]);

    // A namesake has taken the place of the machine that the plan shows.
    let (asking, job) = team.ask(&junior, "destroy -y web1").await?;
    team.stack.run("replace -y web1").await?.ok();
    let stale =
        team.run_as(&lead, &format!("approve -y {job}")).await?.fails_with(&["changed while the job waited"]);
    assert!(!stale.stderr.contains("Approved"), "{}", stale.stderr);
    asking.finish().await?.fails_with(&[]);

    let (asking, job) = team.ask(&lead, "stop -y web1").await?;
    team.run_as(&lead, &format!("approve -y {job}")).await?.fails_with(&["their own job"]);
    team.run_as(&lead, &format!("reject {job} --reason slip")).await?.ok();
    asking.finish().await?.fails_with(&["lead has rejected the job: slip"]);
    team.run_as(&team.caller("hasty").await?, "create web web9").await?.fails_with(&["in time"]);
    assert_eq!(team.sim.live_instances().len(), 2);

    let history = team.stack.run("history --out json").await?.ok().json();
    let entries = history["entries"].as_array().unwrap().iter();
    let told = Vec::from_iter(entries.map(|it| format!("{} {}", it["actor"], it["kind"]).replace('"', "")));
    for entry in ["junior asked", "admin refused", "lead approved", "lead rejected", "natron rejected"] {
        assert!(told.iter().any(|line| line == entry), "{told:?}");
    }
    assert!(team.stack.run("history web2").await?.ok().stdout.contains("approved by lead"));

    // The job's end is not for an approver who may not read it, and that is no failure.
    let (asking, job) = team.ask(&team.caller("guest").await?, "create web web3").await?;
    let approved = team.run_as(&team.caller("doorman").await?, &format!("approve -y {job}")).await?.ok();
    assert!(approved.stderr.contains("not followed"), "{}", approved.stderr);
    asking.finish().await?.ok();
    Ok(())
}

#[tokio::test]
async fn a_fleets_change_and_a_rules_job_wait_too() -> Result<()> {
    let team = Team::start("").await?;
    let [junior, lead] = [team.caller("junior").await?, team.caller("lead").await?];
    write_rules(&team.stack, "grow: {on: grow, do: {scale: {fleet: web, by: 1}}}")?;
    team.stack.write("web.fleet", "web: {profile: web, count: 2, names: 'web{n}'}")?;
    let (asking, job) = team.ask(&junior, "fleet apply -y web.fleet").await?;
    assert!(team.run_as(&lead, &format!("approve -y {job}")).await?.ok().stderr.contains("web2"));
    asking.finish().await?.ok();

    eventually("the rule", async || team.bus.call(&Rules {}).await.ok()?.pop()).await?;
    fire(&team.bus, "grow", json!({})).await?;
    let waiting = async || {
        let jobs = lead.get("/v1/jobs").await.ok()?.1["jobs"].take();
        Some(jobs.as_array()?.iter().find(|job| job["awaits_approval"].is_string())?["job"].clone())
    };
    let job = eventually("the rule's job", waiting).await?;
    let proposal = lead.post("/v1/queries/access-approval", json!({"show": job})).await?.1;
    assert_eq!((&proposal["actor"], &proposal["fleet"]["create"]), (&json!("rule:grow"), &json!(1)));
    assert_eq!(team.sim.instances().len(), 2);
    assert_eq!(
        lead.post(
            "/v1/queries/access-approval",
            json!({"approve": {"job": job, "digest": proposal["digest"]}})
        )
        .await?
        .0,
        200
    );
    assert_eq!(
        (endings(&settled(&team.bus, "grow", 1).await?), team.sim.instances().len()),
        (vec!["done".into()], 3)
    );
    Ok(())
}
