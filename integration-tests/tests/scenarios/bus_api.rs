//! Natron as any NATS client sees it.

use anyhow::Result;
use natron_bus::{Bus, Start, Stream};
use natron_lab::{
    cache::venv,
    sim::Sim,
    stack::{Process, Stack, TIMEOUT, events_of, eventually},
};
use natron_schemas::{
    Failure,
    event::{Event, Kind},
};
use serde_json::{Value, json};

use crate::secure_bus::{lock_down_with, log_in};

/// A plain stack on a named bus, with every service up.
pub struct Served {
    pub services: Process,
    pub bus: Bus,
    pub stack: Stack,
    pub sim: Sim,
}

impl Served {
    pub async fn start() -> Result<Self> {
        Self::with_cloud_file("").await
    }

    pub async fn with_cloud_file(cloud: &str) -> Result<Self> {
        let sim = Sim::start()?;
        let mut stack = Stack::plain(&sim)?;
        stack.write("cloud", cloud)?;
        stack.start_bus().await?;
        Ok(Self { services: stack.up().await?, bus: stack.bus().await?, stack, sim })
    }

    /// Publishes a request as JSON.
    pub async fn send(&self, kind: &str, body: Value) -> Result<()> {
        self.send_bytes(kind, body.to_string().into_bytes()).await
    }

    pub async fn send_bytes(&self, kind: &str, body: Vec<u8>) -> Result<()> {
        Ok(self.bus.publish_bytes(format!("natron.v1.request.{kind}"), None, body).await?)
    }

    pub async fn finished(&self, job: &str) -> Result<Event> {
        Ok(events_of(&self.bus, job).await?.pop().unwrap())
    }

    /// The event of this job and kind that comes after `skip` others.
    pub async fn event(&self, job: &str, kind: &str, skip: usize) -> Result<Event> {
        let mut reader =
            self.bus.read(Stream::Events, format!("natron.v1.event.{job}.{kind}"), Start::Beginning);
        for _ in 0..skip {
            tokio::time::timeout(TIMEOUT, reader.next()).await?;
        }
        Ok(tokio::time::timeout(TIMEOUT, reader.next()).await?.decode()?)
    }

    async fn query(&self, what: &str, body: Value) -> Result<Value> {
        let reply =
            self.bus.core().request(format!("natron.v1.query.{what}"), body.to_string().into()).await?;
        Ok(serde_json::from_slice(&reply.payload)?)
    }
}

#[tokio::test]
async fn the_python_example_provisions_follows_and_destroys() -> Result<()> {
    let served = Served::start().await?;
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples/client.py");
    let python = served.stack.tied(&venv("tools").join("bin/python"), &[example, "web", "web1", "web2"]);
    let ran = Process::spawn(python, "")?.finish().await?.ok();
    for line in ["web1 progress launching", "web2 ready", "web2 destroyed", "job finished"] {
        assert!(ran.stdout.contains(line), "{}", ran.stdout);
    }
    assert_eq!((served.sim.instances().len(), served.sim.live_instances().len()), (2, 0));
    Ok(())
}

#[tokio::test]
async fn the_manual_and_its_example_hold_for_nats_py_under_access_rules() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.write("cloud", "natron: {access: [{who: [admin, ada], may: all}]}")?;
    stack.write("web.fleet", "web: {profile: web, count: 1, names: 'web-{id}'}")?;
    crate::reactor::write_rules(
        &stack,
        "tell: {on: natron/ready, do: {publish: {subject: natron.rules.ready}}}",
    )?;
    let printed = stack.run("permissions --user ada").await?.ok().stdout;
    lock_down_with(&mut stack, &printed).await?;
    log_in(&mut stack, "admin");
    let _services = stack.up().await?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    let url = stack.nats.as_ref().unwrap().url().replace("//", "//ada:ada@");
    let root = env!("CARGO_MANIFEST_DIR");
    for arguments in [
        [&format!("{root}/tests/scenarios/bus_manual.py"), &format!("{root}/../docs/bus.md"), ""],
        [&format!("{root}/../deploy/examples/client.py"), "web", "web2"],
    ] {
        let mut python = stack.tied(&venv("tools").join("bin/python"), &arguments);
        python.env("NATS_URL", &url);
        Process::spawn(python, "")?.finish().await?.ok();
    }
    Ok(())
}

#[tokio::test]
async fn json_is_a_request_too_and_a_job_id_means_one_job() -> Result<()> {
    let served = Served::start().await?;
    let request = json!({"job": "j1", "profile": "web", "names": ["web1", "web2", "web3"], "overrides": {"size": "t3.large"}});
    served.send("provision", request.clone()).await?;
    served.send("provision", request.clone()).await?;
    let finished = served.finished("j1").await?;
    assert_eq!((finished.ok, finished.counts.unwrap().ready), (Some(true), 3));
    assert_eq!(served.sim.named("web1")[0].size, "t3.large");

    let first = served.query("machines", json!({"limit": 2})).await?;
    let second = served.query("machines", json!({"after": first["ok"]["next"]})).await?;
    assert_eq!(
        (&first["ok"]["machines"][1]["name"], &second["ok"]["machines"][0]["name"]),
        (&json!("web2"), &json!("web3"))
    );
    assert_eq!(second["ok"]["next"], Value::Null);
    assert_eq!(served.query("machines", json!({"limti": 2})).await?["error"]["code"], "bad_request");

    served.stack.run("destroy -y web1").await?.ok();
    let mut later = served.bus.read(Stream::Events, "natron.v1.event.j1.finished", Start::New);
    assert!(later.next_stored().await?.is_none());
    served.send_bytes("provision", natron_schemas::codec::encode(&request)).await?;
    assert_eq!(later.next().await.decode::<Event>()?.ok, Some(true));
    served.send("provision", json!({"job": "j1", "profile": "web", "names": ["web9"]})).await?;
    assert_eq!(later.next().await.decode::<Event>()?.error.unwrap().code.to_string(), "job_conflict");
    assert_eq!((served.sim.instances().len(), served.sim.live_instances().len()), (3, 2));
    Ok(())
}

#[tokio::test]
async fn a_request_waits_for_the_services_to_come_back() -> Result<()> {
    let mut served = Served::start().await?;
    served.services.kill();
    served.send("provision", json!({"job": "early", "profile": "web", "names": ["web1"]})).await?;
    served.services = served.stack.up().await?;
    assert_eq!(served.finished("early").await?.ok, Some(true));
    Ok(())
}

#[tokio::test]
async fn a_bad_request_launches_nothing_and_names_its_cause() -> Result<()> {
    let served = Served::start().await?;
    let stack = &served.stack;
    stack.add_profile("keyless", "aws", "deploy: True\nprivate_key: /nowhere/ops.pem")?;
    stack.run("create wbe web1").await?.fails_with(&["wbe", "web"]);
    stack.run("create web web1 web*").await?.fails_with(&["\"web*\" is not a usable machine name"]);
    stack.run("create web web1 web1").await?.fails_with(&["given twice"]);
    stack.run("cloud -p keyless web1").await?.fails_with(&["/nowhere/ops.pem"]);

    let deep = (0..40).fold(json!(1), |inner, _| json!({"a": inner}));
    let many: Vec<_> = (0..10_001).map(|number| format!("web{number}")).collect();
    let refusals = [
        (json!({"profile": "nope", "names": ["a"]}), "unknown_profile", "nope"),
        (json!({"profile": "web", "names": ["../a"]}), "bad_name", "../a"),
        (json!({"profile": "web", "names": []}), "bad_request", "no machine"),
        (json!({"profile": "web", "names": "a"}), "bad_request", "names"),
        (json!({"profile": "web", "names": ["a"], "colour": 1}), "bad_request", "colour"),
        (json!({"profile": "web", "names": many}), "too_large", "10000"),
        (json!({"profile": "web", "names": ["a"], "overrides": {"grains": deep}}), "too_large", "32"),
        (json!({"profile": "x".repeat(800_000), "names": ["a"]}), "too_large", "bytes"),
    ];
    for (number, (mut body, code, cause)) in refusals.into_iter().enumerate() {
        let job = format!("bad{number}");
        body["job"] = json!(job);
        served.send("provision", body).await?;
        let finished = served.finished(&job).await?;
        let Failure { code: given, message } = finished.error.unwrap();
        assert!(
            finished.ok == Some(false) && given.to_string() == code && message.contains(cause),
            "{given}: {message}"
        );
    }
    assert!(served.sim.calls_to("RunInstances").is_empty());
    Ok(())
}

#[tokio::test]
async fn overrides_cannot_reach_credentials_endpoints_or_the_servers_files() -> Result<()> {
    let served = Served::start().await?;
    served.stack.write("cloud", "env: {driver: env}\n")?;
    served.stack.write("private.txt", "for the server alone")?;
    served.stack.write("ops.pem", &served.sim.add_rsa_key_pair("ops")?)?;
    served.stack.add_profile("web", "aws", "private_key: ops.pem")?;
    let file = served.stack.etc().join("private.txt");
    let attempts = [
        json!({"id": "AKIAOTHER", "key": "other"}),
        json!({"role_arn": "arn:aws:iam::210987654321:role/other"}),
        json!({"endpoint": served.sim.endpoint()}),
        json!({"ssh_host": "127.0.0.1"}),
        json!({"ssh_gateway": "127.0.0.1"}),
        json!({"userdata_file": file}),
        json!({"deploy": true, "private_key": file}),
        json!({"deploy": true, "script": file}),
        json!({"deploy": true, "file_map": {file.to_str().unwrap(): "/tmp/copy"}}),
        json!({"tag": {"leak": "sdb://env/HOME"}}),
        json!({"userdata": format!("{{% include {file:?} %}}"), "userdata_template": "jinja"}),
    ];
    for (number, overrides) in attempts.into_iter().enumerate() {
        let job = format!("try{number}");
        served
            .send("provision", json!({"job": job, "profile": "web", "names": ["a"], "overrides": overrides}))
            .await?;
        served.finished(&job).await?;
        let leaked = |instance: &natron_lab::sim::Instance| instance.user_data.starts_with(b"for the server");
        assert!(!served.sim.instances().iter().any(leaked), "{overrides}");
        // A template may be refused or left as text. All else must be refused.
        assert!(
            served.sim.instances().is_empty() || overrides.get("userdata_template").is_some(),
            "{overrides}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn garbage_becomes_a_dead_letter_that_can_be_replayed() -> Result<()> {
    let served = Served::start().await?;
    served.send_bytes("provision", b"\xc1\x00 not a request".to_vec()).await?;
    let refused = served.event("_system", "refused", 0).await?;
    assert!(
        refused.kind == Kind::Refused
            && refused.error.unwrap().message.contains("neither a msgpack map nor a JSON")
    );
    served.bus.publish_bytes("natron.v1.fact.machine".into(), None, b"\x01".to_vec()).await?;

    let letters = async |count| {
        eventually("dead letters", async || {
            let listed = served.stack.run("dead-letters ls --out json").await.ok()?.ok().json();
            listed["dead_letters"].as_array().filter(|letters| letters.len() == count).cloned()
        })
        .await
    };
    let request = letters(2)
        .await?
        .into_iter()
        .find(|letter| letter["subject"] == "natron.v1.request.provision")
        .unwrap();
    served.stack.run(&format!("dead-letters replay {}", request["number"])).await?.ok();
    served.event("_system", "refused", 1).await?;
    assert!(letters(2).await?.iter().all(|letter| letter["number"] != request["number"]));
    served.stack.run("dead-letters replay 99").await?.fails_with(&["no dead letter 99"]);
    served.stack.run("create web web1").await?.ok();
    Ok(())
}

#[tokio::test]
async fn a_full_queue_refuses_new_work_and_keeps_the_old() -> Result<()> {
    let mut served = Served::with_cloud_file("natron: {stream_megabytes: {requests: 0.01}}").await?;
    served.services.kill();
    let mut stored = 0;
    while served.send("destroy", json!({"job": format!("j{stored}"), "names": ["a"]})).await.is_ok() {
        stored += 1;
        assert!(stored < 1000);
    }
    served
        .stack
        .run("create web a-name-long-enough-not-to-slip-into-what-is-left")
        .await?
        .fails_with(&["maximum bytes"]);
    served.services = served.stack.up().await?;
    assert_eq!(served.finished("j0").await?.counts.unwrap().failed, 1);
    Ok(())
}
