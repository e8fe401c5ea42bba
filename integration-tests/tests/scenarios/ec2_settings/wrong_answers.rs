//! EC2 leaves things out, says NotFound of what exists, cuts its replies short, or keeps failing.

use std::time::Duration;

use futures::future::join_all;
use natron_lab::sim::{Calls, Garble};

use crate::ec2_account::Account;

const ELASTIC: &str = "network_interfaces: [{DeviceIndex: 0, subnetname: edge, allocate_new_eip: True}]";

/// With a machine `web1` that is long past the time in which a new one may be unknown. Also returns its id.
async fn with_old_machine(profile: &str) -> (Account, String) {
    let account = Account::simulated();
    account.sim().behave(|cloud| cloud.launch_age = Duration::from_secs(86_400));
    account.add_network("edge", "us-east-1a").await;
    account.profile(profile);
    account.create(&["web1"]).await;
    let id = account.sim().named("web1").remove(0).id;
    (account, id)
}

#[tokio::test]
async fn an_instance_that_no_listing_shows_is_terminated_with_all_that_is_its() {
    let spot = "spot_config: {spot_price: 0.10, type: persistent}\nvolumes: [{device: /dev/sdf, size: 5}]";
    let (account, id) = with_old_machine(&format!("{ELASTIC}\n{spot}")).await;
    let sim = account.sim();
    // The plan sees it, and the executor never does.
    sim.omit(Calls::to("DescribeInstances").with("Filter.1.Name", "instance-id"), &id);
    sim.omit(Calls::to("TerminateInstances").times(2), &id);
    account.destroy(&["web1"]).await;

    assert_eq!((sim.live_instances().len(), sim.addresses().len()), (0, 0));
    assert_eq!(sim.spot_requests()[0].state, "cancelled");
    assert_eq!(sim.volumes()[0].tags["natron:machine"], "web1");
    account.assert_allowed_by(&["read", "provision"]);
}

#[tokio::test]
async fn an_instance_that_has_left_no_trace_is_asked_for_again_before_it_counts_as_gone() {
    let (account, id) = with_old_machine("").await;
    let sim = account.sim();
    let first = sim.hold_before("TerminateInstances");
    let vanish = async {
        first.reached().await;
        sim.forget(&id);
        first.release();
    };
    let (told, ()) = tokio::join!(account.told("destroy -y web1"), vanish);
    assert!(told.contains("making sure that it has gone"), "{told}");
    assert!(sim.calls_to("TerminateInstances").len() >= 3);
}

#[tokio::test]
async fn a_reply_that_is_not_whole_is_no_reply() {
    let life = async |how| {
        let (account, _) = with_old_machine(ELASTIC).await;
        let sim = account.sim();
        sim.garble("DescribeInstances", how);
        assert!(account.refused(&["cloud", "-Q"]).await.contains("unreadable"), "{how:?}");
        sim.heal();

        let actions = "DescribeInstances RunInstances CreateTags AllocateAddress DescribeAddresses TerminateInstances \
                       ReleaseAddress";
        actions.split(' ').for_each(|action| sim.garble(Calls::to(action).once(), how));
        // Here the reply is all that there is: the call has had no effect.
        for action in ["CreateTags", "TerminateInstances", "ReleaseAddress"] {
            sim.refuse(Calls::to(action).once(), "InvalidParameterValue");
        }
        account.create(&["web1", "web2", "web3"]).await;
        assert!(["web1", "web2", "web3"].iter().all(|name| sim.named(name).len() == 1), "{how:?}");
        assert_eq!((sim.instances().len(), sim.addresses().len()), (3, 3), "{how:?}");
        account.destroy(&["web1", "web2", "web3"]).await;
        assert_eq!((sim.live_instances().len(), sim.addresses().len()), (0, 0), "{how:?}");
    };
    join_all([Garble::Truncated, Garble::Empty, Garble::OtherDocument].map(life)).await;
}

#[tokio::test]
async fn an_address_is_released_despite_omissions_and_every_kind_of_not_found() {
    let (account, _) = with_old_machine(ELASTIC).await;
    let sim = account.sim();
    sim.omit_all(Calls::to("DescribeAddresses").times(2));
    sim.refuse(Calls::to("ReleaseAddress").once(), "InvalidNetworkInterfaceID.NotFound");
    sim.refuse(Calls::to("ReleaseAddress").after(1).once(), "InvalidAllocationID.NotFound");
    account.destroy(&["web1"]).await;
    assert!(sim.addresses().is_empty());
}

#[tokio::test]
async fn a_batch_that_create_tags_does_not_know_for_long_is_named_in_the_end() {
    let account = Account::simulated();
    let sim = account.sim();
    sim.omit_all(Calls::to("CreateTags").lasting(Duration::from_secs(45)));
    let create = account.stack.launch_together(sim, "web", ["web1", "web2"]).await.unwrap();
    let told = create.finish().await.unwrap().ok().stderr;
    assert!(told.contains("retrying") && told.contains("InvalidInstanceID.NotFound"), "{told}");
    assert_eq!((sim.named("web1").len(), sim.named("web2").len(), sim.instances().len()), (1, 1, 2));
}

#[tokio::test]
async fn a_lost_launch_is_pieced_together_from_listings_that_each_lack_a_part() {
    let account = Account::simulated();
    let sim = account.sim();
    let of_both = || Calls::to("RunInstances").with("MaxCount", "2");
    let reply = sim.hold_after(of_both().once());
    sim.deny(of_both().after(1));
    let create = account.stack.launch_together(sim, "web", ["web1", "web2"]).await.unwrap();
    reply.reached().await;
    let by_launch = || Calls::to("DescribeInstances").with("Filter.1.Name", "tag:natron:launch");
    let [one, other] = &sim.instances()[..] else { panic!("not one launch of two") };
    sim.omit(by_launch().times(2), &one.id);
    sim.omit(by_launch().after(2).once(), &other.id);
    sim.take_calls();
    reply.discard();
    create.finish().await.unwrap().ok();
    assert_eq!((sim.named("web1").len(), sim.named("web2").len(), sim.instances().len()), (1, 1, 2));
    assert_eq!(sim.calls_to("RunInstances").len(), 1);
}
