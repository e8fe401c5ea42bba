//! No way round the access rules.

use anyhow::Result;
use futures::future::try_join_all;
use natron_lab::{sim::Sim, stack::Stack};
use serde_json::json;

use super::{Team, rules};
use crate::{
    day_two::living,
    secure_bus::{lock_down_with, log_in},
};

#[tokio::test]
async fn a_limited_caller_reaches_nothing_outside_its_rule() -> Result<()> {
    let team = Team::start("").await?;
    let (stack, sim, ci) = (&team.stack, &team.sim, team.caller("ci-dev").await?);
    stack.add_provider("prod", "location: eu-west-1")?;
    stack.write("prod.fleet", "shop: {profile: web, count: 1, names: 'dev-shop{n}'}")?;
    stack.run("create web db dev-disguised").await?.ok();
    stack.run("create dev-small dev-large size=m5.large").await?.ok();
    stack.run("fleet apply -y prod.fleet").await?.ok();
    team.run_as(&ci, "create dev-small dev-1 grains.role=test").await?.ok();
    let before = (living(sim), sim.instances().len());

    stack.write("boot.sh", "true")?;
    for (name, text) in [
        ("p4d.map", "dev-small: [dev-2, {dev-3: {provider: prod, size: m5.large}}]"),
        ("files.map", "dev-small: [{dev-2: {userdata_file: boot.sh}}]"),
        ("own.map", "dev-small: [dev-1]"),
        ("defaults.yml", "iam_profile: admin"),
        ("web.fleet", "mine: {profile: web, count: 1, names: 'dev-f{n}'}"),
        ("names.fleet", "mine: {profile: dev-small, count: 1, names: 'f-{id}'}"),
        (
            "size.fleet",
            "mine: {profile: dev-small, count: 1, names: 'dev-f{n}', overrides: {size: m5.large}}",
        ),
        ("many.fleet", "mine: {profile: dev-small, count: 3, names: 'dev-f{n}'}"),
        ("over.fleet", "shop: {profile: dev-small, count: 1, names: 'dev-shop{n}'}"),
    ] {
        stack.write(name, text)?;
    }
    let (db, stranger) = (sim.named("db")[0].id.clone(), sim.named("dev-disguised")[0].id.clone());
    for (line, cause) in [
        ("create web dev-2", "allows only the profiles dev-*, not web"),
        ("create dev-small web2", "allows only the names dev-*"),
        ("create dev-small dev-2 image=ami-0a1b2c3d4e5f60718", "`image` in `overrides`"),
        ("create dev-small dev-2 -L eu-west-1", "`location` in `overrides`"),
        ("apply -y p4d.map", "`provider`, `size` in `overrides`"),
        ("apply -y files.map", "`userdata_file` in `overrides`"),
        ("create dev-small dev-2 dev-3 dev-4", "at most 3"),
        ("apply -y -H own.map", "may not destroy db"),
        ("destroy -y dev-1 db", "may not destroy db"),
        (&format!("destroy -y {db}"), "may not destroy db"),
        (&format!("destroy -y {stranger}"), "not web"),
        ("replace -y dev-disguised", "not web"),
        ("replace -y dev-large", "`size` in `overrides`"),
        ("stop -y dev-1", "`act` in `may`"),
        ("protect dev-1", "`protect` in `may`"),
        ("inventory import", "`adopt` in `may`"),
        ("fleet apply -y web.fleet", "not web"),
        ("fleet apply -y names.fleet", "only the names dev-*"),
        ("fleet apply -y size.fleet", "`size` in `overrides`"),
        ("fleet apply -y many.fleet", "at most 3"),
        ("fleet apply -y over.fleet", "may not destroy dev-shop1"),
        ("fleet scale -y shop 2", "not web"),
        ("fleet pause shop", "not web"),
        ("fleet destroy -y shop", "not web"),
        ("token create admin", "`admin` in `may`"),
    ] {
        team.run_as(&ci, line).await?.fails_with(&["access rule 2 (who: ci-dev)", cause]);
    }
    sim.add_instance_profile("admin");
    stack.write("two.map", "dev-small: [dev-2]")?;
    team.run_as(&ci, "apply -y two.map --defaults defaults.yml").await?.fails_with(&["`iam_profile`"]);

    // The fleet's template, under a name that the rule allows.
    let template = team.bus.machine(&"dev-shop1".into()).await?.unwrap().spec().unwrap().template.clone();
    let borrowing = json!({"machines": [{"profile": "dev-small", "name": "dev-2"}], "template": template});
    assert_eq!(ci.post("/v1/requests/apply", borrowing).await?.0, 400);
    let joining = json!({"machines": [{"profile": "dev-small", "name": "dev-2"}], "owner": "fleet:shop"});
    assert_eq!(ci.post("/v1/requests/apply-map", joining).await?.0, 403);

    let power = team.caller("power").await?;
    let rename = json!({"action": "rename", "names": ["dev-1"], "args": {"newname": "db2"}});
    let function = json!({"action": "delete_keypair", "provider": "aws", "args": {"keyname": "ops"}});
    for refused in [rename, function, json!({"action": "stop", "names": [db]})] {
        assert_eq!(power.post("/v1/requests/action", refused).await?.0, 403);
    }
    assert_eq!((living(sim), sim.instances().len()), before);
    team.run_as(&power, "protect dev-1").await?.ok();
    team.run_as(&power, "ls").await?.fails_with(&["`read` in `may`"]);
    Ok(())
}

#[tokio::test]
async fn at_most_holds_under_concurrent_requests_on_two_coordinators() -> Result<()> {
    let team = Team::start("").await?;
    let _second = team.stack.serve(&["coordinator"]).await?;
    let (sim, ci) = (&team.sim, team.caller("ci-dev").await?);
    let create = |number: u8| {
        let body =
            json!({"job": format!("j{number}"), "profile": "dev-small", "names": [format!("dev-{number}")]});
        ci.post("/v1/requests/provision", body)
    };
    let mut statuses: Vec<_> = try_join_all((0..12).map(create)).await?.into_iter().map(|it| it.0).collect();
    for number in 0..12 {
        team.finished(&format!("j{number}")).await?;
    }
    statuses.sort();
    assert_eq!((&statuses[..4], sim.instances().len()), (&[202, 202, 202, 403][..], 3));

    // What is destroyed makes room, and a fleet takes it up.
    let names = living(sim);
    team.run_as(&ci, &format!("destroy -y {} {}", names[0], names[1])).await?.ok();
    team.stack.write("dev.fleet", "dev: {profile: dev-small, count: 2, names: 'dev-f-{id}'}")?;
    team.run_as(&ci, "fleet apply -y dev.fleet").await?.ok();
    team.run_as(&ci, "create dev-small dev-more").await?.fails_with(&["may not have 4 machines"]);
    team.run_as(&ci, "fleet scale -y dev 3").await?.fails_with(&["may not have 4 machines"]);
    team.run_as(&ci, "fleet scale -y dev 1").await?.ok();
    team.run_as(&ci, "create dev-small dev-more").await?.ok();
    assert_eq!(living(sim).len(), 3);
    Ok(())
}

#[tokio::test]
async fn can_i_and_a_dry_run_answer_as_the_job_would() -> Result<()> {
    let team = Team::start("").await?;
    let ci = team.caller("ci-dev").await?;
    team.stack.run("create web db").await?.ok();
    team.stack.write("kept.map", "web: [db]\ndev-small: [dev-1]")?;
    for (question, is_allowed) in [
        ("read", true),
        ("admin", false),
        ("create dev-small", true),
        ("create web", false),
        ("create dev-small dev-1 dev-2 dev-3", true),
        ("create dev-small dev-1 dev-2 dev-3 dev-4", false),
        ("create dev-small dev-1 size=m5.large", false),
        ("apply kept.map", true),
        ("destroy db", false),
        ("stop db", false),
    ] {
        let ran = team.run_as(&ci, &format!("can-i {question}")).await?;
        let expected = if is_allowed { (Some(0), "yes\n") } else { (Some(1), "no\n") };
        assert_eq!((ran.code, ran.stdout.as_str()), expected, "{question}: {}", ran.stderr);
    }
    team.run_as(&ci, "destroy db --dry-run").await?.fails_with(&["would be refused", "access rule 2"]);
    team.run_as(&ci, "apply -y kept.map").await?.ok();
    let as_another = json!({"actor": {"name": "admin"}, "what": {"right": "admin"}});
    assert_eq!(ci.post("/v1/queries/can-i", as_another).await?.1["actor"], "ci-dev");
    Ok(())
}

#[tokio::test]
async fn only_its_actor_or_one_with_the_right_cancels_a_job() -> Result<()> {
    let team = Team::start("").await?;
    let (ci, admin) = (team.caller("ci-dev").await?, team.caller("admin").await?);
    team.sim.behave(|cloud| cloud.boot_time = std::time::Duration::from_secs(600));
    admin.post("/v1/requests/provision", json!({"job": "theirs", "profile": "web", "names": ["db"]})).await?;
    ci.post("/v1/requests/provision", json!({"job": "own", "profile": "dev-small", "names": ["dev-1"]}))
        .await?;
    team.run_as(&ci, "cancel theirs").await?.fails_with(&["there is no job theirs"]);
    let reader = team.caller("ada@example.org").await?;
    team.run_as(&reader, "cancel theirs").await?.fails_with(&["may not cancel the jobs of others"]);
    team.event("theirs", "refused", 0).await?;
    team.run_as(&ci, "cancel own").await?.ok();
    assert_eq!(admin.get("/v1/jobs/theirs").await?.1["jobs"][0].get("finished"), None);
    team.run_as(&admin, "cancel theirs").await?.ok();
    Ok(())
}

#[tokio::test]
async fn on_a_locked_bus_a_user_sends_only_under_its_own_name() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.add_profile("dev-small", "aws", "")?;
    stack.write("cloud", &format!("natron:\n{}", rules()))?;
    stack.run("permissions --user reader").await?.fails_with(&["already"]);
    let printed = stack.run("permissions --user ci-dev").await?.ok().stdout;
    lock_down_with(&mut stack, &printed).await?;
    log_in(&mut stack, "admin");
    let _services = stack.up().await?;

    log_in(&mut stack, "client");
    stack.run("create dev-small dev-1").await?.fails_with(&["no rule in natron.access names client"]);
    log_in(&mut stack, "ci-dev");
    stack.run("create dev-small dev-1").await?.ok();
    stack.run("create web db").await?.fails_with(&["access rule 2"]);
    stack.run("token create admin").await?.fails_with(&["`admin` in `may`"]);
    assert_eq!(stack.run("ls --columns created_by").await?.ok().stdout, "CREATED_BY\nci-dev\n");
    assert!(stack.run("history db").await?.ok().stdout.contains("refused"));

    let mut user = crate::secure_bus::User::connect(&stack, "ci-dev").await?;
    user.may_not_publish(&[
        "natron.v1.request.destroy",
        "natron.v1.request.destroy.admin",
        "natron.v1.request.destroy.ci-dev.group=3Aops",
        "natron.v1.call.access.tokens.admin",
        "natron.v1.call.access.session",
        "natron.v1.call.bridge.prune._unnamed",
        "natron.v1.history.db",
    ])
    .await
}

#[tokio::test]
async fn rules_that_cannot_be_read_stop_everything() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    for (rules, cause) in [("", "it is empty"), ("[{who: ci, may: all, name: dev}]", "`name` is no setting")]
    {
        stack.write("cloud", &format!("natron:\n  access: {rules}\n"))?;
        assert!(stack.run("check").await?.stdout.contains(cause));
        stack.run("create web web1").await?.fails_with(&[cause]);
    }
    assert!(sim.instances().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_limited_reader_sees_only_what_its_rule_covers() -> Result<()> {
    let team = Team::start("").await?;
    let (stack, ci) = (&team.stack, team.caller("ci-dev").await?);
    stack.run("create web prod-db dev-disguised").await?.ok();
    team.run_as(&ci, "create dev-small dev-1").await?.ok();
    for line in ["ls --out json", "jobs --out json", "history --out json"] {
        let shown = team.run_as(&ci, line).await?.ok().stdout;
        assert!(!shown.contains("prod-db") && !shown.contains("dev-disguised"), "{line}: {shown}");
    }
    assert!(team.run_as(&ci, "ls").await?.stdout.contains("dev-1"));
    for line in ["logs prod-db", "logs dev-disguised", "create web dev-2 --dry-run"] {
        team.run_as(&ci, line).await?.fails_with(&["may not"]);
    }
    team.run_as(&ci, "logs dev-1").await?.ok();
    Ok(())
}

#[tokio::test]
async fn an_edit_of_the_rules_counts_at_once_and_a_slip_in_them_opens_nothing() -> Result<()> {
    let team = Team::start("").await?;
    let (stack, ci) = (&team.stack, team.caller("ci-dev").await?);
    let written = std::fs::read_to_string(stack.etc().join("cloud"))?;
    team.run_as(&ci, "create dev-small dev-1").await?.ok();

    stack.write("cloud", &written.replace("[read, create, destroy]", "[read, create]"))?;
    team.run_as(&ci, "destroy -y dev-1").await?.fails_with(&["may not"]);
    for slip in [written.replace("access:", "acess:"), written.replace(&rules(), "")] {
        stack.write("cloud", &slip)?;
        team.run_as(&ci, "destroy -y dev-1").await?.fails_with(&[]);
    }
    assert_eq!(living(&team.sim).len(), 1);
    stack.write("cloud", &written)?;
    team.run_as(&ci, "destroy -y dev-1").await?.ok();
    Ok(())
}
