//! salt-cloud's actions and functions.

use anyhow::Result;
use serde_json::json;

use super::team;

#[tokio::test]
async fn every_action_and_function_answers_in_salt_clouds_shape() -> Result<()> {
    let (sim, stack) = team("")?;
    stack.run("create drop web1").await?.ok();
    let id = sim.droplets()[0].id;
    let cloud = async |line: &str| {
        let mut answer = stack.run(&format!("cloud -y --out json {line}")).await.unwrap().ok().json();
        answer["ocean"]["digitalocean"].take()
    };
    let call =
        async |function: &str, arguments: &str| cloud(&format!("-f {function} ocean {arguments}")).await;

    for (action, done, status) in
        [("stop", "shutdown", "off"), ("start", "power_on", "active"), ("reboot", "reboot", "active")]
    {
        let answer = cloud(&format!("-a {action} web1")).await;
        assert_eq!(answer["web1"], json!({"success": true, "action": done, "state": "in-progress"}));
        assert_eq!(sim.droplets()[0].status, status);
    }
    assert_eq!(cloud("-a start web1").await["web1"]["msg"], "Machine is already running.");
    assert_eq!(cloud("-a show_instance web1").await["web1"]["id"], id);
    let node = cloud("-Q").await["web1"].take();
    assert_eq!(
        json!([node["id"], node["state"], node["public_ips"]]),
        json!([id, "active", [sim.droplets()[0].public_ip]])
    );
    assert_eq!(call("list_nodes_full", "").await["web1"]["size_slug"], "s-1vcpu-1gb");

    assert_eq!(cloud("--list-images ocean").await.as_object().unwrap().len(), 30);
    assert_eq!(cloud("--list-locations all").await["New York 3"]["slug"], "nyc3");
    assert_eq!(cloud("--list-sizes ocean").await["s-1vcpu-1gb"]["memory"], 1024);
    assert_eq!(call("show_pricing", "profile=drop").await["drop"]["per_day"], 0.24);

    stack.write("ops.pub", "ssh-ed25519 AAAA")?;
    call("import_keypair", "keyname=ops file=ops.pub").await;
    let spare = call("create_key", "name=spare public_key=AAAB").await["ssh_key"]["id"].take();
    assert_eq!(call("show_keypair", "keyname=ops").await["ssh_key"]["public_key"], "ssh-ed25519 AAAA");
    call("remove_key", &format!("id={spare}")).await;
    assert_eq!(call("list_keypairs", "").await.as_object().unwrap().keys().collect::<Vec<_>>(), ["ops"]);

    let address = call("create_floating_ip", "region=ams3").await["floating_ip"]["ip"].take();
    let named = format!("floating_ip={}", address.as_str().unwrap());
    call("assign_floating_ip", &format!("{named} droplet_id={id}")).await;
    assert_eq!(call("show_floating_ip", &named).await["floating_ip"]["droplet"]["id"], id);
    call("unassign_floating_ip", &named).await;
    assert_eq!(
        call("list_floating_ips", "").await[address.as_str().unwrap()].get("droplet"),
        Some(&json!(null))
    );
    call("delete_floating_ip", &named).await;
    assert_eq!(call("list_floating_ips", "").await, json!({}));

    stack
        .run("cloud -f show_keypair ocean name=ops")
        .await?
        .fails_with(&["does not take name=; it takes keyname"]);
    Ok(())
}
