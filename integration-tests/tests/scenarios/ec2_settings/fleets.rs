//! How many calls a fleet costs. Times belong to the benchmark.

use std::time::Duration;

use natron_lab::{sim::Sim, stack::Stack};

use crate::ec2_account::Account;

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("web{number}")).collect()
}

#[tokio::test]
async fn alike_machines_cost_little_more_than_their_naming_and_are_never_throttled() {
    let account = Account::simulated();
    let (sim, names) = (account.sim(), names(130));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    sim.behave(|cloud| cloud.throttled = true);
    account.json(&[&["create", "web"], &names[..]].concat()).await;

    assert!(names.iter().all(|name| sim.named(name).len() == 1));
    let calls = sim.take_calls();
    let actions =
        Vec::from_iter(calls.iter().map(|call| &call.action).filter(|action| *action != "CreateTags"));
    assert!(calls.len() <= names.len() * 12 / 10, "beside naming: {actions:?}");
    assert!(calls.iter().filter(|call| call.throttled).count() <= 1);

    account.destroy(&names).await;
    let actions = Vec::from_iter(sim.calls().into_iter().map(|call| call.action));
    assert!(sim.live_instances().is_empty() && actions.len() <= 30, "{actions:?}");
}

#[tokio::test]
async fn a_slow_and_lagging_cloud_still_names_every_machine() {
    let account = Account::simulated();
    let sim = account.sim();
    sim.behave(|cloud| {
        cloud.consistency_lag = Duration::from_secs(1);
        cloud.boot_time = Duration::from_secs(2);
        cloud.page_size = 2;
    });
    let names = ["a", "b", "c", "d", "e"];
    let made = account.create(&names).await;
    for name in names {
        assert_eq!(made[name]["public_ips"], sim.named(name)[0].public_ip.unwrap().to_string());
    }
}

#[tokio::test]
async fn look_ups_read_every_page_and_treat_names_as_text() {
    let account = Account::simulated();
    let (sim, mut names) = (account.sim(), names(250));
    sim.behave(|cloud| cloud.page_size = 40);
    names.push("web*".into());
    for name in names.iter().map(String::as_str).chain(["web-bystander"]) {
        sim.add_instance("us-east-1", name).unwrap();
    }
    assert_eq!(account.json(&["cloud", "-Q"]).await["aws"]["ec2"].as_object().unwrap().len(), 252);

    account.destroy(&Vec::from_iter(names.iter().map(String::as_str))).await;
    assert_eq!(Vec::from_iter(sim.live_instances().iter().map(|it| it.name())), [Some("web-bystander")]);
}

#[tokio::test]
async fn replicas_share_one_bucket() {
    let sim = Sim::start().unwrap();
    sim.behave(|cloud| cloud.throttled = true);
    let mut stack = Stack::plain(&sim).unwrap();
    let unlike = (0..16).map(|number| format!("  - web{number}: {{tag: {{Number: {number}}}}}\n"));
    stack.write("unlike.map", &format!("web:\n{}", String::from_iter(unlike))).unwrap();
    stack.start_bus().await.unwrap();
    let _replicas = (stack.up().await.unwrap(), stack.serve(&["ec2-executor"]).await.unwrap());
    stack.run("apply -y unlike.map").await.unwrap().ok();

    // Two replicas that each kept their own count would overdraw the bucket by five calls at once.
    let throttled = sim.calls().into_iter().filter(|call| call.throttled).count();
    assert!(throttled <= 2, "{throttled} calls were throttled");
    assert_eq!((sim.live_instances().len(), sim.calls_to("RunInstances").len() - throttled), (16, 16));
}

#[tokio::test]
async fn machines_that_differ_in_user_data_and_tags_share_their_look_ups_and_keep_their_own() {
    let sim = Sim::start().unwrap();
    let stack = Stack::plain(&sim).unwrap();
    let unlike = (0..30).map(|n| format!("  - web{n}: {{userdata: I am {n}, tag: {{Number: {n}}}}}\n"));
    stack.write("unlike.map", &format!("web:\n{}", String::from_iter(unlike))).unwrap();
    stack.run("apply -y unlike.map").await.unwrap().ok();

    assert!((0..30).all(|n| sim.named(&format!("web{n}"))[0].tags["Number"] == n.to_string()));
    let look_ups = sim.calls_to("DescribeImages").len();
    assert!(look_ups <= 15, "{look_ups} look-ups of one image");
}
