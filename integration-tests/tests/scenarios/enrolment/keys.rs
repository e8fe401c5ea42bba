//! Whose key is whose.

use std::fs;

use anyhow::Result;
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    testbed::Testbed,
};
use natron_schemas::{Code, internal::bridge::AcceptKey};
use serde_json::json;

#[tokio::test]
async fn a_pending_key_is_replaced_and_an_accepted_or_rejected_one_never() -> Result<()> {
    let mut testbed = Testbed::new(Master::start(Salt::V3006).await?, Image::with_minion(Salt::V3006))?;
    for key in ["minions/switched-off", "minions_pre/web1", "minions_rejected/banned"] {
        testbed.master.write(&format!("etc/salt/pki/master/{key}"), "left over")?;
    }
    testbed.add_profile("twin", "minion: {id: web1}")?;
    testbed.stack.start_bus().await?;
    let natron = testbed.stack.up().await?;
    let pki = testbed.master.config_dir().join("pki/master");

    let created =
        testbed.stack.run("create web web1 banned --out json").await?.fails_with(&["salt-key -d banned"]);
    assert_eq!(created.json()["machines"]["web1"]["status"], "ready");
    assert!(!pki.join("minions_pre/web1").exists());
    let key = fs::read_to_string(pki.join("minions/web1"))?;

    testbed.stack.run("create web switched-off").await?.fails_with(&["salt-key -d switched-off"]);
    testbed.stack.run("destroy -y switched-off").await?.ok();
    assert_eq!(fs::read_to_string(pki.join("minions/switched-off"))?, "left over");

    testbed.stack.run("create twin web2").await?.fails_with(&["belongs to the machine web1"]);
    testbed.stack.run("destroy -y web2 banned").await?.ok();
    assert!(pki.join("minions_rejected/banned").exists());

    // To an installation with no records, the minion is a stranger.
    drop(natron);
    testbed.stack.start_bus().await?;
    let _natron = testbed.stack.up().await?;
    testbed.stack.run("create twin web3").await?.fails_with(&["salt-key -d web1"]);
    let bus = testbed.stack.bus().await?;
    let step_id = bus.machine(&"web3".into()).await?.unwrap().step_id();
    testbed.stack.run("destroy -y web3").await?.ok();
    assert_eq!(fs::read_to_string(pki.join("minions/web1"))?, key);
    assert_eq!(testbed.master.salt(&["web1", "test.ping"]).await?, json!({"web1": true}));

    let late = |minion: &str| AcceptKey {
        master: Default::default(),
        step_id: step_id.clone(),
        minion: minion.into(),
        public_key: "x".into(),
    };
    assert_eq!(bus.call(&late("web1")).await.unwrap_err().code, Code::Superseded);
    assert_eq!(bus.call(&late("../master.pub")).await.unwrap_err().code, Code::BadName);
    Ok(())
}
