//! The simulator keeps EC2's awkward rules. Every proof that rests on it is only as good as these.

use std::time::Duration;

use natron_lab::{
    query::Query,
    sim::{Calls, IMAGE, Sim},
};

fn start() -> (Sim, Query) {
    let sim = Sim::start().unwrap();
    let ec2 = Query::new(&sim.endpoint(), "us-east-1").unwrap();
    (sim, ec2)
}

/// The ids launched, or the code of the error.
async fn launch(ec2: &Query, more: &[(&str, &str)]) -> Result<Vec<String>, String> {
    let base = [("ImageId", IMAGE), ("InstanceType", "t3.small"), ("MinCount", "1"), ("MaxCount", "1")];
    let reply = ec2.send("RunInstances", &[&base, more].concat()).await.map_err(|_| "no reply")?;
    reply.first("Code").map_or_else(|| Ok(reply.all("instanceId")), Err)
}

async fn refusal(ec2: &Query, action: &str, params: &[(&str, &str)]) -> Option<String> {
    ec2.send(action, params).await.unwrap().first("Code")
}

#[tokio::test]
async fn a_client_token_binds_one_request_within_its_zone() {
    let (sim, ec2) = start();
    let token = ("ClientToken", "once");
    let first = launch(&ec2, &[token]).await.unwrap();
    assert_eq!(launch(&ec2, &[token]).await.unwrap(), first);
    assert_eq!(launch(&ec2, &[token, ("MaxCount", "2")]).await.unwrap_err(), "IdempotentParameterMismatch");
    assert_ne!(launch(&ec2, &[token, ("Placement.AvailabilityZone", "us-east-1b")]).await.unwrap(), first);
    assert!(sim.terminate(&first[0]));
    assert_eq!(launch(&ec2, &[token]).await.unwrap_err(), "IdempotentInstanceTerminated");
}

#[tokio::test]
async fn short_capacity_gives_part_of_a_launch_or_binds_the_token() {
    let (sim, ec2) = start();
    sim.limit_capacity("t3.small", None, 3);
    assert_eq!(launch(&ec2, &[("MaxCount", "5")]).await.unwrap().len(), 3);
    let token = ("ClientToken", "refused");
    assert_eq!(launch(&ec2, &[token]).await.unwrap_err(), "InsufficientInstanceCapacity");
    let other_size = launch(&ec2, &[token, ("InstanceType", "m5.large")]).await;
    assert_eq!(other_size.unwrap_err(), "IdempotentParameterMismatch");
}

#[tokio::test]
async fn a_bucket_empties_for_one_region_only() {
    let (sim, ec2) = start();
    sim.behave(|cloud| cloud.throttled = true);
    futures::future::join_all((0..200).map(|_| launch(&ec2, &[]))).await;
    let calls = sim.calls();
    assert!(calls[..5].iter().all(|call| !call.throttled));
    let refilled = (calls[199].at - calls[0].at).as_secs() as usize * 2 + 4;
    assert!(sim.instances().len() <= 5 + refilled, "{} were launched", sim.instances().len());
    assert!(launch(&Query::new(&sim.endpoint(), "eu-west-1").unwrap(), &[]).await.is_ok());
}

#[tokio::test]
async fn a_new_instance_is_unknown_for_a_while() {
    let (sim, ec2) = start();
    sim.behave(|cloud| cloud.consistency_lag = Duration::from_secs(3600));
    let id = launch(&ec2, &[]).await.unwrap().concat();
    for action in ["DescribeInstances", "TerminateInstances"] {
        assert_eq!(
            refusal(&ec2, action, &[("InstanceId.1", &id)]).await.unwrap(),
            "InvalidInstanceID.NotFound"
        );
    }
    assert_eq!(sim.live_instances().len(), 1);
}

#[tokio::test]
async fn filters_have_wildcards() {
    let (sim, ec2) = start();
    let ids = ["web*", "web1"].map(|name| sim.add_instance("us-east-1", name).unwrap());
    let named = async |pattern| {
        let filter = [("Filter.1.Name", "tag:Name"), ("Filter.1.Value.1", pattern)];
        ec2.call("DescribeInstances", &filter).await.unwrap().all("instanceId")
    };
    assert_eq!(named("web*").await.len(), 2);
    assert_eq!(named(r"web\*").await, ids[..1]);
}

#[tokio::test]
async fn a_protected_instance_spares_only_its_own_zone() {
    let (sim, ec2) = start();
    let protected = launch(&ec2, &[("DisableApiTermination", "true")]).await.unwrap().concat();
    let beside = launch(&ec2, &[]).await.unwrap().concat();
    let elsewhere = launch(&ec2, &[("Placement.AvailabilityZone", "us-east-1b")]).await.unwrap().concat();
    let ids = [("InstanceId.1", &*protected), ("InstanceId.2", &beside), ("InstanceId.3", &elsewhere)];
    assert_eq!(refusal(&ec2, "TerminateInstances", &ids).await.unwrap(), "OperationNotPermitted");
    assert_eq!(ids.map(|(_, id)| sim.instance(id).unwrap().is_live()), [true, true, false]);
}

#[tokio::test]
async fn a_persistent_spot_request_replaces_its_instance() {
    let (sim, ec2) = start();
    let spot = [
        ("InstanceMarketOptions.MarketType", "spot"),
        ("InstanceMarketOptions.SpotOptions.SpotInstanceType", "persistent"),
        ("InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior", "stop"),
    ];
    assert!(sim.terminate(&launch(&ec2, &spot).await.unwrap()[0]));
    assert_eq!((sim.instances().len(), sim.live_instances().len()), (2, 1));
}

#[tokio::test]
async fn a_call_can_act_unanswered_or_be_held_until_its_caller_is_gone() {
    let (sim, ec2) = start();
    sim.lose_reply(Calls::to("RunInstances").once());
    assert_eq!(launch(&ec2, &[]).await.unwrap_err(), "no reply");
    assert_eq!(sim.instances().len(), 1);

    let (before, after) = (sim.hold_before("RunInstances"), sim.hold_after("RunInstances"));
    tokio::select! {
        answered = launch(&ec2, &[]) => panic!("a held call was answered: {answered:?}"),
        () = before.reached() => {}
    }
    assert_eq!(sim.instances().len(), 1);
    before.release();
    after.reached().await;
    assert_eq!(sim.instances().len(), 2);
}

#[test]
fn simulators_that_run_at_once_share_no_address() {
    let sims = [start().0, start().0];
    let mut addresses = Vec::new();
    for sim in sims.iter().cycle().take(600) {
        let instance = sim.instance(&sim.add_instance("us-east-1", "web").unwrap()).unwrap();
        addresses.extend([instance.private_ip, instance.public_ip.unwrap()]);
    }
    assert!(addresses.iter().all(|address| address.is_loopback()));
    assert_eq!(addresses.into_iter().collect::<std::collections::HashSet<_>>().len(), 1200);
}
