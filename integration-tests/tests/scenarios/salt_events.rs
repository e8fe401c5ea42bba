//! Events in both directions between NATS and real masters, and the progress of state runs.

use std::fs;

use anyhow::Result;
use natron_bus::{Bucket, Bus, Start, Stream};
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    sim::Sim,
    stack::{Stack, events_of, eventually},
    testbed::Testbed,
};
use natron_schemas::{
    internal::bridge::{DescribeMaster, RelayRequest, RunJob},
    salt::SaltEvent,
    subject,
};
use serde_json::{Value, json};

const REACTOR: &str =
    "reactor:\n- 'salt/cloud/*/created': [salt://greet.sls]\n- 'salt/cloud/*': [salt://note.sls]\n";

const GREET: &str = "\
greet:
  local.file.write:
    - tgt: {{ data['name'] }}
    - arg: [/greeting, {{ data['profile'] }} {{ data['instance_id'] }}]
";

const STATES: &str = "\
first: test.nop
second:
  cmd.run:
    - name: until [ -e /tmp/seen ]; do sleep 0.2; done
third:
  test.configurable_test_state:
    - result: {{ grains.id == 'good' }}
    - comment: the disk is full
";

/// A master whose stock reactor greets new machines, and notes each cloud event in a file.
fn master_with_reactor(salt: Salt, settings: &str) -> Result<Master> {
    let master = Master::configured(salt, &format!("{REACTOR}{settings}"))?;
    let note = format!(
        "#!py\nimport json\ndef run():\n    with open({:?}, 'a') as notes:\n        \
         notes.write(json.dumps([tag, data]) + '\\n')\n    return {{}}\n",
        master.root().join("notes"),
    );
    master.write("srv/salt/note.sls", &note)?;
    master.write("srv/salt/greet.sls", GREET)?;
    master.write("srv/salt/top.sls", "base: {'*': [web]}")?;
    master.write("srv/salt/web.sls", STATES)?;
    Ok(master)
}

/// The last word and the data of each event about the machine, once the reactor has seen `last`.
async fn cloud_events(master: &Master, name: &str, last: &str) -> Result<(Vec<String>, Vec<Value>)> {
    eventually(&format!("salt/cloud/{name}/{last}"), async || {
        let notes = fs::read_to_string(master.root().join("notes")).ok()?;
        let notes = notes.lines().filter_map(|line| serde_json::from_str::<(String, Value)>(line).ok());
        let prefix = format!("salt/cloud/{name}/");
        let own = notes.filter_map(|(tag, data)| Some((tag.strip_prefix(&prefix)?.to_owned(), data)));
        let (words, data): (Vec<_>, Vec<_>) = own.unzip();
        words.iter().any(|word| word == last).then_some((words, data))
    })
    .await
}

/// All that is stored, once an event with this tag is.
async fn relayed(bus: &Bus, last: &str) -> Result<Vec<SaltEvent>> {
    eventually(last, async || {
        let mut reader = bus.read(Stream::Salt, format!("{}.>", subject::SALT), Start::Beginning);
        let mut events: Vec<SaltEvent> = Vec::new();
        while let Some(item) = reader.next_stored().await.ok()? {
            events.push(item.decode().ok()?);
        }
        events.iter().any(|event| event.tag == last).then_some(events)
    })
    .await
}

async fn reactors_fire_and_states_are_followed(salt: Salt, master: &str, minion: &str) -> Result<()> {
    let mut master = master_with_reactor(salt, master)?;
    master.run().await?;
    let mut testbed = Testbed::new(master, Image::with_minion(salt))?;
    testbed.master.write("srv/salt/_modules/own.py", "def start():\n    open('/started', 'w').close()\n")?;
    testbed.add_profile("web", &format!("minion: {{startup_states: highstate, {minion}}}"))?;
    let settings =
        "sync_after_install: modules\nstart_action: own.start\nnatron: {relay: ['salt/cloud/*']}\n";
    testbed.stack.write("cloud", &(testbed.master.cloud_settings() + settings))?;
    testbed.stack.start_bus().await?;
    let (_natron, bus) = (testbed.stack.up().await?, testbed.stack.bus().await?);
    let version = bus.call(&DescribeMaster::default()).await?.version.unwrap();
    assert!(version.starts_with(&salt.major().to_string()), "{version}");

    // The second state ends only once the first has been shown.
    let mut creating = testbed.stack.spawn(&["create", "web", "good", "bad", "--out", "json"])?;
    for name in ["good", "bad"] {
        creating.says(&format!("{name}: state 1 of 3")).await?;
        testbed.touch(name, "/tmp/seen").await?;
    }
    let result = creating.finish().await?.fails_with(&["state third in web: the disk is full"]).json();
    assert_eq!(result["machines"]["good"]["status"], "ready");
    assert_eq!(result["machines"]["bad"]["error"]["code"], "state_failed");
    let events = events_of(&bus, result["job"].as_str().unwrap()).await?;
    let of_bad = events.into_iter().filter(|event| event.machine == Some("bad".into()));
    let states: Vec<_> = of_bad.filter_map(|event| event.state).map(|state| (state.id, state.ok)).collect();
    assert_eq!(json!(states), json!([["first", true], ["second", true], ["third", false]]));
    assert!(testbed.read("good", "/started").is_ok() && testbed.read("bad", "/started").is_err());
    assert!(testbed.read("good", "/etc/salt/minion")?.contains("startup_states: highstate"));
    assert!(testbed.read("good", "/etc/salt/minion.d/zz-natron-first-run.conf").is_err());

    // A job that is under way can be watched, whoever started it.
    fs::remove_file(testbed.guests.path(&testbed.guest("good").await?, "/tmp/seen"))?;
    let jid = bus.call(&RunJob::on(vec!["good".into()], "state.apply", 0)).await?.jid;
    let mut watching = testbed.stack.spawn(&["watch", &jid])?;
    watching.says("Salt job").await?;
    testbed.touch("good", "/tmp/seen").await?;
    assert!(watching.finish().await?.ok().stderr.contains("good: state 3 of 3: third"));
    testbed.stack.run("watch 20000101000000000000").await?.fails_with(&["job cache has no job"]);

    let greeting = format!("web {}\n", testbed.guest("good").await?);
    eventually("the greeting", async || {
        testbed.read("good", "/greeting").ok().filter(|text| *text == greeting)
    })
    .await?;
    let (_, data) = cloud_events(&testbed.master, "bad", "failed").await?;
    assert_eq!(data.last().unwrap()["error"]["code"], "state_failed");

    testbed.stack.run("destroy -y good bad").await?.ok();
    assert_eq!(testbed.master.tool("salt-key", &["--list=accepted"]).await?, json!({"minions": []}));
    let (words, data) = cloud_events(&testbed.master, "good", "destroyed").await?;
    let order = "creating requesting querying tagging waiting_for_ssh deploying deploy_script created destroying destroyed";
    assert_eq!(words.join(" "), order);
    assert_eq!(data[0]["provider"], "aws:ec2");
    assert_eq!(data[9]["instance_id"], data[2]["instance_id"]);

    let events = relayed(&bus, "salt/minion/good/start").await?;
    let start = events.iter().find(|event| event.tag == "salt/minion/good/start").unwrap();
    assert_eq!(start.sender.as_deref(), Some("good"));
    assert!(
        !events
            .iter()
            .any(|event| event.tag.starts_with("salt/cloud/") || event.tag.starts_with("salt/job/"))
    );
    Ok(())
}

#[tokio::test]
async fn salt_3006() -> Result<()> {
    reactors_fire_and_states_are_followed(Salt::V3006, "", "").await
}

#[tokio::test]
async fn salt_3007_over_tcp() -> Result<()> {
    reactors_fire_and_states_are_followed(Salt::V3007, "transport: tcp", "transport: tcp").await
}

#[tokio::test]
async fn salt_3008_with_mmap_key() -> Result<()> {
    reactors_fire_and_states_are_followed(
        Salt::V3008,
        "keys.cache_driver: mmap_key",
        "acceptance_wait_time: 2",
    )
    .await
}

#[tokio::test]
async fn two_bridges_give_each_event_once_across_a_master_restart() -> Result<()> {
    let mut testbed = Testbed::new(master_with_reactor(Salt::V3008, "")?, Image::bare(Salt::V3008))?;
    testbed.stack.add_profile(
        "plain",
        "aws",
        "spot_config: {spot_price: 0.1}\nvolumes: [{device: /dev/sdf, size: 9}]",
    )?;
    testbed.stack.start_bus().await?;
    let bridges = [testbed.stack.up().await?, testbed.stack.serve(&["salt-bridge"]).await?];
    let bus = testbed.stack.bus().await?;
    bus.store(Bucket::Relay).put("test", &RelayRequest { tags: vec!["myapp/*".into()], until: None }).await?;

    for (round, name) in [(1, "early"), (2, "meanwhile")] {
        testbed.stack.run(&format!("create plain {name}")).await?.ok();
        testbed.master.run().await?;
        let (words, data) = cloud_events(&testbed.master, name, "created").await?;
        assert_eq!(
            words.join(" "),
            "creating requesting waiting_for_spot querying tagging attaching_volumes created"
        );
        assert_eq!(data[5]["volumes"][0]["size"], 9);

        let listening = |log: String| log.matches("listening to the salt-master").count() == round;
        eventually("both bridges", async || {
            bridges.iter().all(|bridge| listening(bridge.stderr())).then_some(())
        })
        .await?;
        for tag in ["unwanted/news".to_owned(), format!("myapp/{name}")] {
            testbed.master.tool("salt-run", &["event.send", &tag, "{n: 1, db_password: hunter2}"]).await?;
        }
        relayed(&bus, &format!("myapp/{name}")).await?;
        testbed.master.stop();
    }

    let events = relayed(&bus, "myapp/meanwhile").await?;
    assert_eq!(events.iter().map(|event| &event.tag).collect::<Vec<_>>(), ["myapp/early", "myapp/meanwhile"]);
    assert_eq!(json!([events[0].data["n"], events[0].data["db_password"]]), json!([1, "<redacted>"]));
    Ok(())
}

#[tokio::test]
async fn the_bridge_of_a_second_master_is_refused() -> Result<()> {
    let mut stack = Stack::plain(&Sim::start()?)?;
    stack.start_bus().await?;
    let _coordinator = stack.serve_all_but(&["salt-bridge"]).await?;
    let serve_for = |master: &str| {
        let keys = stack.root().join(master);
        std::fs::create_dir_all(&keys)?;
        std::fs::write(keys.join("master.pub"), master)?;
        stack.write(&format!("{master}/master"), &format!("root_dir: {0}\npki_dir: /\n", keys.display()))?;
        stack.spawn(&["serve", "salt-bridge", "-c", master])
    };
    let _first = serve_for("one")?.ready().await?;
    let _replica = serve_for("one")?.ready().await?;
    serve_for("two")?.finish().await?.fails_with(&["another master"]);
    Ok(())
}
