//! Several real masters on one bus, each with a bridge of its own.

use anyhow::Result;
use natron_bus::{Start, Stream};
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    stack::{Process, Stack, binary, eventually, free_port},
    testbed::Testbed,
};
use natron_schemas::salt::SaltEvent;
use serde_json::json;

/// A bridge as on the master's own host, where the cloud file may list no masters.
fn bridge(stack: &Stack, master: &Master, name: &str) -> Result<Process> {
    let mut command = stack.tied(&binary(), &["serve", "salt-bridge"]);
    command.env("SALT_CONFIG_DIR", master.config_dir()).env("NATRON_MASTER", name);
    Process::spawn(command, "")
}

fn address(master: &Master) -> String {
    format!("127.0.0.1:{}", master.port())
}

/// The masters of one minion must have one key.
async fn twin_of(first: &Master) -> Result<Master> {
    let mut twin = Master::configured(Salt::V3008, "")?;
    for file in ["master.pem", "master.pub"] {
        let key = std::fs::read_to_string(first.config_dir().join("pki/master").join(file))?;
        twin.write(&format!("etc/salt/pki/master/{file}"), &key)?;
    }
    twin.run().await?;
    Ok(twin)
}

#[tokio::test]
async fn each_machine_has_its_own_masters_and_any_one_of_them_will_do() -> Result<()> {
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let mut second = twin_of(&testbed.master).await?;
    testbed.stack.start_bus().await?;
    let Testbed { stack, master: first, sim, .. } = &testbed;

    // One machine is made while the first master has no name.
    let services = stack.up().await?;
    stack.run("create web early").await?.ok();
    bridge(stack, &second, "")?.finish().await?.fails_with(&["another master", "NATRON_MASTER"]);
    drop(services);

    let masters = json!({"a": {"addresses": [address(first)]}, "b": {"addresses": [address(&second)]}});
    stack.write(
        "cloud.conf.d/natron.conf",
        &json!({"natron": {"masters": masters, "sweep_seconds": 15}}).to_string(),
    )?;
    stack.run("serve salt-bridge").await?.fails_with(&["set NATRON_MASTER to one of a, b"]);
    let _services = stack.serve_all_but(&["salt-bridge"]).await?;
    let second_bridge = bridge(stack, &second, "b")?.ready().await?;
    let _first_bridge = bridge(stack, first, "a")?.ready().await?;
    let bus = stack.bus().await?;
    let mut starts =
        bus.read(Stream::Salt, SaltEvent::subject_of("salt/minion/staged/start"), Start::Beginning);

    testbed.add_profile("lost", "minion: {master: salt.example.org}")?;
    stack.run("create lost lost").await?.fails_with(&["lost.conf:6", "no master's address"]);
    testbed.add_profile("staged", &format!("minion: {{master: '{}'}}", address(&second)))?;
    testbed.add_profile(
        "both",
        &format!("minion: {{master: ['{}', '{}']}}", address(&second), address(first)),
    )?;
    stack.write(
        "web.fleet",
        "web: {profile: both, count: 1, names: 'web{n}', repair: {after: 1s, at_most: 1}}",
    )?;
    stack.run("create staged staged").await?.ok();
    stack.run("fleet apply -y web.fleet").await?.ok();
    assert_eq!([first.accepted_keys(), second.accepted_keys()], [["early", "web1"], ["staged", "web1"]]);
    assert_eq!(json!(starts.next().await.decode::<SaltEvent>()?.master), "b");
    let listed = stack.run("ls -w --out json").await?.ok().json()["machines"].take();
    let seen = listed.as_array().unwrap().iter().map(|it| json!([it["name"], it["masters"], it["answers"]]));
    assert_eq!(
        Vec::from_iter(seen),
        [json!(["early", [], true]), json!(["staged", ["b"], true]), json!(["web1", ["a", "b"], true])]
    );
    assert_eq!(stack.run("keys --master b --out json").await?.ok().json()["keys_without_machine"], json!([]));

    second.stop();
    drop(second_bridge);
    first.write("srv/salt/touch.sls", "touch /rolled: cmd.run")?;
    stack.run("fleet roll web --state touch -y").await?.ok();
    testbed.read("web1", "/rolled")?;
    stack.run("destroy -y early").await?.ok();
    stack.run("fleet destroy web -y").await?.ok();
    assert_eq!((first.accepted_keys().len(), second.accepted_keys().len(), sim.instances().len()), (0, 2, 3));

    let _second_bridge = bridge(stack, &second, "b")?.ready().await?;
    eventually("the key to go", async || (second.accepted_keys() == ["staged"]).then_some(())).await
}

/// Two peers, each on an address of its own. The second makes no key of the cluster's, and so is started last.
async fn cluster(is_isolated: bool) -> Result<[Master; 2]> {
    let (pool_port, first) = (free_port()?, Master::configured(Salt::V3008, "")?);
    let mut peers = [first, Master::configured(Salt::V3008, "")?];
    let shared = peers[0].config_dir().join("pki/master");
    for (peer, (own, other)) in peers.iter_mut().zip([("127.0.0.1", "127.0.0.2"), ("127.0.0.2", "127.0.0.1")])
    {
        let keys = if is_isolated { peer.config_dir().join("pki/master") } else { shared.clone() };
        let settings = json!({
            "id": own,
            "interface": own,
            "cluster_id": "main",
            "cluster_peers": [other],
            "cluster_pool_port": pool_port,
            "cluster_secret": "for this test",
            "cluster_isolated_filesystem": is_isolated,
            "pki_dir": peer.config_dir().join("pki/own"),
            "cluster_pki_dir": keys,
        });
        std::fs::create_dir_all(keys)?;
        peer.write("etc/salt/master.d/test.conf", &settings.to_string())?;
        peer.run().await?;
    }
    Ok(peers)
}

async fn a_cluster_is_one_master(is_isolated: bool) -> Result<()> {
    let [first, second] = cluster(is_isolated).await?;
    let mut testbed = Testbed::new(first, Image::with_minion(Salt::V3008))?;
    testbed.stack.start_bus().await?;
    let Testbed { stack, master: first, .. } = &testbed;
    let _services = stack.up().await?;
    let accepted =
        async || anyhow::Ok(second.tool("salt-key", &["--list=accepted"]).await?["minions"].take());

    stack.run("create web web1").await?.ok();
    eventually("the peer to have the key", async || {
        (accepted().await.ok()? == json!(["web1"])).then_some(())
    })
    .await?;
    let _second_bridge = bridge(stack, &second, "")?.ready().await?;
    // Either bridge may get each call now.
    stack.run("create web web2 web3").await?.ok();
    assert_eq!(first.accepted_keys(), ["web1", "web2", "web3"]);
    stack.run("destroy -y web1 web2 web3").await?.ok();
    let are_gone = async || {
        first.accepted_keys().is_empty()
            && accepted().await.is_ok_and(|keys| keys.as_array().is_none_or(Vec::is_empty))
    };
    eventually("the keys to go", async || are_gone().await.then_some(())).await
}

#[tokio::test]
async fn a_cluster_with_a_shared_folder_is_one_master() -> Result<()> {
    a_cluster_is_one_master(false).await
}

#[tokio::test]
async fn a_cluster_with_no_shared_folder_is_one_master() -> Result<()> {
    a_cluster_is_one_master(true).await
}
