//! Launches and terminations when EC2 refuses, lags or loses its replies.

use std::time::Duration;

use natron_lab::{
    sim::{Calls, Sim},
    stack::{Stack, eventually},
};

use crate::ec2_account::Account;

const ELASTIC: &str = "network_interfaces: [{DeviceIndex: 0, subnetname: edge, allocate_new_eip: True}]";

#[tokio::test]
async fn short_capacity_falls_back_through_zones_and_then_sizes() {
    let account = Account::simulated();
    let sim = account.sim();
    sim.limit_capacity("t3.small", Some("us-east-1a"), 2);
    sim.limit_capacity("t3.small", Some("us-east-1b"), 1);
    account.profile("size: [t3.small, m5.large]\navailability_zone: [us-east-1a, us-east-1b]");
    account.create(&["a", "b", "c", "d"]).await;

    let mut placed = Vec::from_iter(sim.instances().into_iter().map(|it| format!("{} {}", it.size, it.zone)));
    placed.sort();
    assert_eq!(
        placed,
        ["m5.large us-east-1a", "t3.small us-east-1a", "t3.small us-east-1a", "t3.small us-east-1b"]
    );
}

#[tokio::test]
async fn a_lasting_refusal_is_not_retried_and_names_its_code_and_remedy() {
    let account = Account::simulated();
    let sim = account.sim();
    for (code, remedy) in [
        ("InsufficientInstanceCapacity", "list other choices"),
        ("VcpuLimitExceeded", "Service Quotas"),
        ("UnauthorizedOperation", "Allow ec2:RunInstances"),
    ] {
        sim.heal();
        sim.take_calls();
        sim.refuse("RunInstances", code);
        let said = account.refused(&["create", "web", "web1"]).await;
        assert!(said.contains(code) && said.contains(remedy), "{said}");
        assert_eq!(sim.calls_to("RunInstances").len(), 1, "{code}");
    }
    sim.heal();
    sim.doom_next(1, "Client.VolumeLimitExceeded");
    assert!(account.refused(&["create", "web", "web1"]).await.contains("Client.VolumeLimitExceeded"));
}

#[tokio::test]
async fn a_refusal_after_a_lost_reply_does_not_hide_the_launch() {
    let account = Account::simulated();
    let sim = account.sim();
    sim.behave(|cloud| cloud.consistency_lag = Duration::from_secs(2));
    sim.lose_reply(Calls::to("RunInstances").once());
    sim.deny(Calls::to("RunInstances").after(1));
    account.create(&["web1"]).await;
    assert_eq!((sim.instances().len(), sim.named("web1").len()), (1, 1));
}

#[tokio::test]
async fn losing_the_first_reply_of_every_change_duplicates_and_leaves_nothing() {
    let account = Account::simulated();
    let sim = account.sim();
    account.add_network("edge", "us-east-1a").await;
    let volume = sim.add_volume("us-east-1", "us-east-1a").unwrap();
    let changes = "RunInstances CreateTags AttachVolume AllocateAddress AssociateAddress TerminateInstances ReleaseAddress";
    changes.split(' ').for_each(|action| sim.lose_reply(Calls::to(action).once()));
    account.profile(&format!(
        "{ELASTIC}\nvolumes: [{{device: /dev/sdf, volume_id: {volume}, tags: {{Use: data}}}}]"
    ));

    account.create(&["web1"]).await;
    assert_eq!((sim.instances().len(), sim.addresses().len(), sim.leftovers().len()), (1, 1, 0));
    account.destroy(&["web1"]).await;
    assert_eq!(sim.leftovers(), [volume]);
}

#[tokio::test]
async fn an_address_allocated_after_the_destroy_has_looked_is_released() {
    let account = Account::simulated();
    let sim = account.sim();
    account.add_network("edge", "us-east-1a").await;
    account.profile(ELASTIC);
    let allocation = sim.hold_before("AllocateAddress");
    let overtake = async {
        allocation.reached().await;
        account.destroy(&["web1"]).await;
        allocation.release();
    };
    tokio::join!(account.refused(&["create", "web", "web1"]), overtake);

    eventually("the address to be released", async || sim.calls_to("ReleaseAddress").pop()).await.unwrap();
    assert_eq!((sim.live_instances().len(), sim.leftovers()), (0, vec![]));
}

#[tokio::test]
async fn one_protected_machine_does_not_stop_the_others_being_destroyed() {
    let account = Account::simulated();
    account.create(&["a", "b"]).await;
    account.profile("termination_protection: True");
    account.create(&["vault"]).await;

    assert!(account.refused(&["destroy", "-y", "a", "vault", "b"]).await.contains("OperationNotPermitted"));
    assert_eq!(Vec::from_iter(account.sim().live_instances().iter().map(|it| it.name())), [Some("vault")]);
}

#[tokio::test]
async fn an_address_whose_executor_was_killed_is_found_by_the_next() {
    let sim = Sim::start().unwrap();
    sim.add_subnet("us-east-1", "edge", "us-east-1a", None);
    let mut stack = Stack::plain(&sim).unwrap();
    stack.add_profile("web", "aws", ELASTIC).unwrap();
    stack.start_bus().await.unwrap();
    let _others = stack.serve_all_but(&["ec2-executor"]).await.unwrap();
    let mut first = stack.serve(&["ec2-executor"]).await.unwrap();

    let allocated = sim.hold_after("AllocateAddress");
    let create = stack.spawn(&["create", "web", "web1"]).unwrap();
    allocated.reached().await;
    first.kill();
    allocated.discard();
    let _second = stack.serve(&["ec2-executor"]).await.unwrap();
    create.finish().await.unwrap().ok();
    assert_eq!(
        Vec::from_iter(sim.addresses().iter().map(|it| Some(it.ip))),
        [sim.named("web1")[0].public_ip]
    );

    stack.run("destroy -y web1").await.unwrap().ok();
    assert!(sim.addresses().is_empty());
}
