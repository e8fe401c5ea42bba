//! What is within the stated limits works, and what is past them is refused.

use anyhow::Result;
use natron_lab::{sim::Sim, stack::Stack};
use serde_json::json;

use crate::bus_api::Served;

/// Its request before it is compressed, and the members of its destroy, are each over a message's size.
fn long_map() -> String {
    let entry = |number| {
        let grains =
            format!("{{rack: r{}, note: '{}'}}", number % 40, "managed by the platform team, ".repeat(5));
        format!("  - worker-{number:05}.batch.production.eu-central.example.com: {{grains: {grains}}}\n")
    };
    format!("web:\n{}", (0..5000).map(entry).collect::<String>())
}

#[tokio::test]
async fn a_map_of_five_thousand_is_planned() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    stack.write("long.map", &long_map())?;
    let plan = stack.run("plan long.map --out json").await?.ok().json();
    assert_eq!(plan["create"].as_object().unwrap().len(), 5000);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes; `make test-large` runs it"]
async fn a_map_of_five_thousand_is_applied_and_destroyed() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    stack.write("cloud", "natron: {ec2_pacing: False}")?;
    stack.write("long.map", &long_map())?;
    for (command, left) in [("apply -y long.map", 5000), ("destroy -y -m long.map", 0)] {
        let mut command = stack.tied(&natron_lab::stack::binary(), &command.split(' ').collect::<Vec<_>>());
        let ran = tokio::task::block_in_place(|| command.output())?;
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr).lines().last().unwrap());
        assert_eq!(sim.live_instances().len(), left);
    }
    Ok(())
}

#[tokio::test]
async fn a_request_whose_answer_or_record_would_not_fit_is_refused() -> Result<()> {
    let served = Served::start().await?;
    let names: Vec<_> = (0..12).map(|number| format!("web{number}")).collect();
    let unknown: serde_json::Map<_, _> =
        (0..20).map(|key| (format!("{key}{}", "k".repeat(30_000)), json!(1))).collect();
    let requests = [
        ("profile", json!({"profile": "p".repeat(70_000), "names": names}), "unknown_profile"),
        ("keys", json!({"profile": "web", "names": ["a"], "overrides": unknown}), "forbidden"),
    ];
    for (job, mut body, code) in requests {
        body["job"] = json!(job);
        served.send("provision", body).await?;
        assert_eq!(served.finished(job).await?.error.unwrap().code.to_string(), code);
    }
    assert_eq!(served.stack.run("jobs").await?.ok().stdout.lines().count(), 3);
    assert!(served.sim.instances().is_empty());
    Ok(())
}
