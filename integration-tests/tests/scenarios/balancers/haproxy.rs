//! Real guests behind Debian's HAProxy, which a real minion runs, under requests that never stop.

use std::{cell::Cell, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    sim::{Instance, QUEUE, Sim},
    stack::{Process, eventually, free_port},
    testbed::Testbed,
};

use crate::fleets::await_status;

pub const EXAMPLE: [(&str, &str); 3] = [
    ("join.sls", include_str!("../../../../deploy/examples/haproxy/join.sls")),
    ("leave.sls", include_str!("../../../../deploy/examples/haproxy/leave.sls")),
    ("member.py", include_str!("../../../../deploy/examples/haproxy/member.py")),
];

/// With no retries, so that HAProxy hides no failure.
const BALANCER: &str = "
/etc/haproxy.cfg:
  file.managed:
    - contents: |
        global
          stats socket /run/haproxy/admin.sock level admin
          maxconn 100
        defaults
          mode http
          retries 0
          option http-server-close
          timeout connect 20s
          timeout client 60s
          timeout server 60s
        frontend front
          bind 127.0.0.1:FRONT
          default_backend web
        backend web
          balance roundrobin
mkdir -p /run/haproxy && /usr/sbin/haproxy -D -f /etc/haproxy.cfg: cmd.run
";

/// A new version ends the server, and so every request that it has.
const SERVE: &str = r#"
/srv/app.py: {file.managed: [source: salt://app.py, makedirs: True]}
/srv/version: {file.managed: [contents: '{{ pillar.version }}']}
/srv/start:
  file.managed:
    - contents: |
        address=$(sed -n 's/^ListenAddress //p' /etc/ssh/sshd_config | cut -d: -f1 | tail -1)
        pkill -f /srv/app.py; sleep 0.5
        setsid python3 /srv/app.py $address {{ pillar.web_port }} >/dev/null 2>&1 </dev/null &
        echo "http://$address:{{ pillar.web_port }}/" >/srv/url
/etc/rc.local: {file.managed: [contents: 'salt-minion --daemon; sh /srv/start']}
restart: {cmd.run: [name: sh /srv/start, onchanges: [file: /srv/version]]}
"#;

const FLEET: &str = "
web:
  profile: web
  count: 3
  names: 'web-{id}'
  rollout: {batch: 1}
  health: {function: cmd.run, args: ['xargs -a /srv/url /usr/bin/curl -fs --noproxy *'], timeout: 10s}
";

struct Shop {
    testbed: Testbed,
    front: u16,
    back: u16,
    served: Cell<u32>,
}

impl Shop {
    async fn open() -> Result<(Self, Process)> {
        let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
        let (front, back) = (free_port()?, free_port()?);
        let master = &testbed.master;
        master.write("srv/salt/top.sls", "base: {'web*': [serve], 'lb*': [balancer]}")?;
        master.write("srv/salt/balancer.sls", &BALANCER.replace("FRONT", &front.to_string()))?;
        master.write("srv/salt/serve.sls", SERVE)?;
        master.write("srv/salt/app.py", include_str!("app.py"))?;
        master.write("srv/pillar/top.sls", "base: {'*': [shop]}")?;
        for (name, text) in EXAMPLE {
            master.write(&format!("srv/salt/haproxy/{name}"), text)?;
        }
        testbed.add_profile("lb", "minion: {startup_states: highstate}")?;
        let balancers = "balancers: [salt: {target: 'lb*', join: haproxy.join, leave: haproxy.leave}]";
        let web = "minion: {startup_states: highstate}\nspot_config: {spot_price: on-demand}";
        testbed.add_profile("web", &format!("{web}\n{balancers}"))?;
        testbed.stack.write(
            "cloud.conf.d/natron.conf",
            &format!("natron: {{notices: [{{provider: aws, queue: '{QUEUE}'}}]}}"),
        )?;
        testbed.stack.write("web.fleet", FLEET)?;
        testbed.stack.start_bus().await?;
        let services = testbed.stack.up().await?;
        let shop = Self { testbed, front, back, served: Cell::new(0) };
        shop.release("one")?;
        shop.testbed.stack.run("create lb lb1").await?.ok();
        shop.testbed.stack.run("fleet apply -y web.fleet").await?.ok();
        Ok((shop, services))
    }

    fn release(&self, version: &str) -> Result<()> {
        self.testbed
            .master
            .write("srv/pillar/shop.sls", &format!("{{version: {version}, web_port: {}}}", self.back))
    }

    async fn get(&self, page: &str) -> Result<String> {
        let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(60)).build()?;
        let reply = client.get(format!("http://127.0.0.1:{}/{page}", self.front)).send().await?;
        Ok(reply.error_for_status()?.text().await?)
    }

    /// Runs until a request fails. There are enough slow ones for each member to have one nearly always.
    async fn request_constantly(&self) -> Result<()> {
        let client = async |page: &str| {
            loop {
                self.get(page).await.with_context(|| format!("after {} requests", self.served.get()))?;
                self.served.set(self.served.get() + 1);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        try_join_all(["", "slow", "slow", "slow", "slow", "slow", "slow"].map(client))
            .await
            .map(|_: Vec<()>| ())
    }

    async fn under_load(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            outcome = work => outcome?,
            outcome = self.request_constantly() => outcome?,
        }
        ensure!(self.served.get() > 100, "only {} requests were made", self.served.get());
        Ok(())
    }

    fn versions(&self) -> Vec<String> {
        let Testbed { sim, guests, .. } = &self.testbed;
        let read =
            |instance: Instance| Some(guests.read(&instance.id, "/srv/version").ok()?.trim().to_owned());
        let mut versions = Vec::from_iter(sim.live_instances().into_iter().filter_map(read));
        versions.sort();
        versions
    }
}

#[tokio::test]
async fn no_request_fails_through_a_roll_a_bad_release_a_kill_and_a_reboot() -> Result<()> {
    let (shop, mut services) = Shop::open().await?;
    let stack = &shop.testbed.stack;
    shop.under_load(async {
        shop.release("broken")?;
        let plan = stack.run("fleet roll web --dry-run --out json").await?.ok().json();
        assert_eq!(
            plan["fleets"]["web"]["test"]["would_change"],
            serde_json::json!(["/srv/version", "restart"]),
            "{plan}"
        );
        stack.run("fleet roll web -y").await?.fails_with(&["the roll has failed", "is not healthy"]);
        assert_eq!(shop.versions(), ["broken", "one", "one"]);

        shop.release("two")?;
        let mut rolling = stack.spawn(&["fleet", "roll", "web", "--state", "serve", "-y"])?;
        rolling.says("/srv/version").await?;
        eventually("the second member", async || (shop.versions() == ["one", "two", "two"]).then_some(()))
            .await?;
        services.kill();
        services = stack.up().await?;
        rolling.finish().await?.ok();
        assert_eq!(shop.versions(), ["two"; 3]);

        stack.run("fleet scale web 2 -y").await?.ok();
        stack.run("fleet roll web --reboot -y").await?.ok();
        assert_eq!(
            (shop.testbed.sim.calls_to("RebootInstances").len(), shop.testbed.sim.instances().len()),
            (2, 4)
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_request_fails_through_a_replacement_and_a_spot_notice() -> Result<()> {
    let (shop, _services) = Shop::open().await?;
    let Testbed { stack, sim, .. } = &shop.testbed;
    shop.under_load(async {
        stack.run("fleet scale web 2 -y").await?.ok();
        shop.release("two")?;
        stack.write(
            "web.fleet",
            &format!("{}  overrides: {{userdata: two}}\n", FLEET.replace("count: 3", "count: 2")),
        )?;
        stack.run("fleet apply -y web.fleet").await?.ok();
        assert_eq!(shop.versions(), ["two"; 2]);

        let doomed =
            sim.live_instances().into_iter().find(|it| it.spot_request.is_some()).context("no member")?;
        sim.send_message(Sim::spot_warning(&doomed.id));
        let has_left = async || {
            let machine =
                stack.run(&format!("ls {} --out json", doomed.tags["Name"])).await.ok()?.json()["machines"]
                    [0]
                .take();
            (machine["status"] == "ready" && machine["out_of_service"].is_string()).then_some(())
        };
        eventually("its leaving", has_left).await?;
        sim.interrupt(&doomed.id);
        eventually("its successor", async || (shop.versions() == ["two"; 2]).then_some(())).await?;
        await_status(stack, "steady").await.map(drop)
    })
    .await?;
    // The balancer can go first, and then there is nothing to leave.
    stack.run("destroy -y lb1").await?.ok();
    stack.run("fleet destroy web -y").await?.ok();
    Ok(())
}
