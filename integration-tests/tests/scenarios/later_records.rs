//! Records that a later release has written cost their own machine or job, and nothing else.

use anyhow::Result;
use natron_bus::Bucket;
use serde_json::{Value, json};

use crate::{bus_api::Served, main_job::column};

async fn rewrite(served: &Served, bucket: Bucket, key: &str, change: fn(&mut Value)) -> Result<()> {
    let store = served.bus.store::<rmpv::Value>(bucket);
    let mut record = serde_json::to_value(store.get(key).await?.value.unwrap())?;
    // JSON would turn its bytes into a list.
    record["state"].as_object_mut().unwrap().remove("recipe");
    change(&mut record);
    Ok(served.bus.store(bucket).put(key, &record).await?)
}

#[tokio::test]
async fn a_record_of_a_later_release_costs_only_its_own_machine() -> Result<()> {
    let served = Served::start().await?;
    let Served { sim, stack, bus, .. } = &served;
    let job = stack.run("create web field format phase plain --out json").await?.ok().json()["job"].take();
    rewrite(&served, Bucket::Machines, "format", |record| *record = json!({"format": 99, "spec": {}}))
        .await?;
    rewrite(&served, Bucket::Machines, "phase", |record| record["state"]["phase"] = json!("draining"))
        .await?;
    rewrite(&served, Bucket::Machines, "field", |record| record["state"]["tenant"] = json!(true)).await?;
    stack.run("create web plain").await?.ok();
    rewrite(&served, Bucket::Jobs, job.as_str().unwrap(), |record| record["format"] = json!(99)).await?;

    let listing = stack.run("ls --out json").await?.fails_with(&["format", "later Natron"]).json();
    assert_eq!(column(&listing, "status"), ["ready", "unknown", "unknown", "ready"]);
    // So many names are looked up in another way than a few.
    for others in ["", &(0..40).map(|number| format!(" absent{number}")).collect::<String>()] {
        let named = stack.run(&format!("ls --out json format plain{others}")).await?.fails_with(&["format"]);
        assert_eq!(column(&named.json(), "status"), ["unknown", "ready"]);
        assert!(!named.stderr.contains("phase"), "{}", named.stderr);
    }
    let jobs = stack.run("jobs").await?.ok().stdout;
    assert!(jobs.lines().count() == 3 && jobs.contains("later Natron"), "{jobs}");
    stack.run("inventory rebuild").await?.fails_with(&["plain: exists", "later Natron"]);
    stack.run("create web phase").await?.fails_with(&["later Natron"]);
    stack.run(&format!("destroy -y {}", sim.named("phase")[0].id)).await?.fails_with(&["later Natron"]);

    let destroyed = stack.run("destroy -y field format phase plain --out json").await?.fails_with(&[]).json();
    for name in ["field", "format", "phase"] {
        assert_eq!(destroyed["machines"][name]["error"]["code"], "needs_upgrade");
    }
    assert_eq!((sim.live_instances().len(), sim.named("plain").len()), (3, 0));
    let kept = bus.store::<Value>(Bucket::Machines).get("field").await?.value.unwrap();
    assert_eq!(kept["state"]["tenant"], true);
    Ok(())
}
