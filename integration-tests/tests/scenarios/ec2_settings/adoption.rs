//! What is done to an instance that `instance_id` names.

use natron_lab::sim::Calls;

use crate::ec2_account::Account;

#[tokio::test]
async fn an_adopted_instance_gets_the_profiles_tags_and_volumes() {
    let account = Account::simulated();
    let sim = account.sim();
    let id = sim.add_instance("us-east-1", "scaled-out").unwrap();
    sim.lose_reply(Calls::to("CreateVolume").once());
    account.profile(&format!(
        "instance_id: {id}
image: long-retired
size:
tag: {{Role: worker}}
del_all_vols_on_destroy: True
volumes: [{{device: /dev/sdf, size: 5, tags: {{Use: data}}}}]"
    ));
    account.create(&["worker7"]).await;

    let tags = sim.instance(&id).unwrap().tags;
    let tags = ["Name", "Role", "natron:profile", "natron:installation"].map(|key| tags[key].clone());
    assert_eq!(tags, ["worker7", "worker", "web", "default"]);
    let added = Vec::from_iter(sim.volumes().into_iter().filter(|it| it.tags.contains_key("Use")));
    assert_eq!(Vec::from_iter(added.iter().map(|it| &it.attachment.as_ref().unwrap().instance)), [&id]);

    account.destroy(&["worker7"]).await;
    assert_eq!((sim.instances().len(), sim.live_instances().len(), sim.volumes().len()), (1, 0, 0));
    account.assert_allowed_by(&["read", "provision", "operate"]);
}
