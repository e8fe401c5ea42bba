//! The chart in real pods. It runs under `deploy/helm/cluster`.

use super::cluster::{address_of, secret};
use std::{fs, process::Command};

use anyhow::Result;
use natron_lab::{
    guests::{Guests, Image, PASSWORD},
    master::{Master, Salt},
    stack::{Nats, eventually},
    testbed::Testbed,
};
use serde_json::json;

use super::{images::Images, run};

use super::cluster::{
    PodsOnFailure, bus_url, kubectl, load_into_node, offer_to_pods, pod_ids, release, use_namespace,
};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a cluster"]
async fn jobs_outlast_an_upgrade_that_replaces_every_pod() {
    let _pods = PodsOnFailure;
    provision_through_an_upgrade().await.unwrap();
}

async fn provision_through_an_upgrade() -> Result<()> {
    use_namespace("natron")?;
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let gateway = Guests::new(Image::bare(Salt::V3008).user("jump"))?;
    gateway.start("gateway", &[[127, 0, 0, 1].into()])?;
    let jump = offer_to_pods(format!("127.0.0.1:{}", gateway.ssh_port())).await?;
    let cloud = format!("http://{}", offer_to_pods(testbed.sim.endpoint().replace("http://", "")).await?);

    let mut images = Images::default();
    let (natron, nats) =
        (images.natron(&natron_lab::stack::binary()).await?, images.of(&Nats::program()?).await?);
    load_into_node(&natron)?;
    load_into_node(&nats)?;

    let login = format!(
        "location: us-east-1\nprivate_key: /etc/salt/keys/ops\nssh_port: {}\n\
         ssh_gateway: {jump}\nssh_gateway_username: jump\nssh_gateway_password: {PASSWORD}",
        testbed.guests.ssh_port()
    );
    testbed.stack.add_provider("aws", &login)?;
    testbed.add_profile("web", "preflight_cmds: ['touch /begun; until [ -e /go ]; do sleep 1; done']")?;
    testbed.stack.add_profile("plain", "aws", "")?;
    let (etc, key) = (testbed.stack.etc(), testbed.guests.private_key());
    kubectl(&format!("create secret generic providers --from-file {}/cloud.providers.d", etc.display()))?;
    kubectl(&format!("create secret generic keys --from-file ops={}", key.display()))?;
    let profile = |name| fs::read_to_string(etc.join("cloud.profiles.d").join(name));
    let mut values = json!({
        "image": natron,
        "nats": {"image": nats},
        "config": {
            "cloud": format!("keysize: 2048\nminion: {{master: 127.0.0.1, master_port: {}}}", testbed.master.port()),
            "profiles": {"web.conf": profile("web.conf")?, "plain.conf": profile("plain.conf")?},
            "providersSecret": "providers",
            "keysSecret": "keys",
        },
        "services": {
            "credential-broker": {"env": {"AWS_ENDPOINT_URL": cloud, "AWS_EC2_METADATA_SERVICE_ENDPOINT": cloud}},
        },
    });
    release(&values)?;
    // The bridge is outside the cluster, and so needs the bus's address in the certificate.
    fs::write(etc.join("ca.crt"), secret("natron-tls", "ca.crt")?)?;
    values["nats"]["outsideNames"] = json!([address_of("natron-nats")?]);
    release(&values)?;
    testbed.stack.set_env("NATS_CA", etc.join("ca.crt"));
    testbed.stack.set_env("NATS_URL", bus_url("salt-bridge")?);
    let _bridge = testbed.stack.serve(&["salt-bridge"]).await?;
    testbed.stack.set_env("NATS_URL", bus_url("client")?);
    let Testbed { stack, sim, master, .. } = &testbed;
    stack.run("doctor").await?.ok();

    // One job waits in the middle of an enrolment, and one between the launch and the naming.
    let mut enrolling = stack.spawn(&["create", "web", "web1"])?;
    testbed.await_file("web1", "/begun").await?;
    sim.take_calls();
    sim.refuse("CreateTags", "RequestLimitExceeded");
    let names: Vec<_> = (1..=20).map(|number| format!("plain{number}")).collect();
    let mut naming =
        stack.spawn(&[vec!["create", "plain"], names.iter().map(String::as_str).collect()].concat())?;
    eventually("the naming", async || sim.calls_to("CreateTags").pop()).await?;

    let (before, next) = (pod_ids()?, natron.replace(":1", ":2"));
    run(Command::new("ctr")
        .args(["images", "tag"])
        .args([&natron, &next].map(|it| format!("docker.io/library/{it}"))))?;
    values["image"] = next.into();
    values["nats"]["resources"] = json!({"limits": {"memory": "900Mi"}});
    release(&values)?;
    eventually("the old pods to go", async || pod_ids().ok()?.is_disjoint(&before).then_some(())).await?;
    assert!(naming.is_running() && enrolling.is_running(), "{}{}", naming.stderr(), enrolling.stderr());

    sim.heal();
    testbed.touch("web1", "/go").await?;
    naming.finish().await?.ok();
    enrolling.finish().await?.ok();
    assert!(names.iter().all(|name| sim.named(name).len() == 1));
    assert_eq!(sim.instances().len(), names.len() + 1);
    assert_eq!(master.salt(&["*", "test.ping"]).await?, json!({"web1": true}));

    let running = pod_ids()?;
    values["config"]["profiles"]["new.conf"] = "new: {extends: plain}".into();
    release(&values)?;
    eventually("the new profile", async || {
        stack.run("create new new1").await.ok().filter(|ran| ran.code == Some(0))
    })
    .await?;
    assert_eq!(pod_ids()?, running);

    stack.run(&format!("destroy -y web1 new1 {}", names.join(" "))).await?.ok();
    assert!(sim.live_instances().is_empty() && master.accepted_keys().is_empty());
    run(Command::new("helm").args(["uninstall", "natron"])).map(drop)
}
