//! One fleet on Kubernetes, through an upgrade from the last release, a lost volume and a restore elsewhere.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use natron_lab::{
    gateway::Caller,
    sim::{Calls, Sim},
    stack::{Nats, Process, Stack, binary, eventually},
};
use serde_json::{Value, json};

use super::{
    cluster::{
        PodsOnFailure, address_of, bus_url, install, kubectl, load_into_node, offer_to_pods, release, secret,
        use_namespace,
    },
    deploy,
    images::Images,
    run,
};
use crate::{fleets::await_status, team::spawn_as};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a cluster"]
async fn a_fleet_outlasts_an_upgrade_a_lost_volume_and_a_move_to_another_namespace() {
    let _pods = PodsOnFailure;
    let mut site = Site::of_the_last_release().await.unwrap();
    site.upgrade().await.unwrap();
    site.lose_a_volume_in_a_rollout().await.unwrap();
    site.restore_elsewhere().await.unwrap();
}

struct Site {
    sim: Sim,
    stack: Stack,
    values: Value,
    images: Images,
}

impl Site {
    async fn of_the_last_release() -> Result<Self> {
        let released = PathBuf::from(std::env::var_os("NATRON_RELEASED").context("run `make test-deploy`")?);
        let sim = Sim::start()?;
        let stack = Stack::plain(&sim)?;
        let cloud = format!("http://{}", offer_to_pods(sim.endpoint().replace("http://", "")).await?);
        let off = json!({"enabled": false});
        let values = json!({
            "defaults": {"replicas": 1},
            "settings": {"sweep_seconds": 10},
            "config": {
                "profiles": {"web.conf": fs::read_to_string(stack.etc().join("cloud.profiles.d/web.conf"))?},
                "providersSecret": "providers",
            },
            "services": {
                "credential-broker": {"env": {"AWS_ENDPOINT_URL": cloud, "AWS_EC2_METADATA_SERVICE_ENDPOINT": cloud}},
                "digitalocean-executor": off, "openstack-executor": off, "minion-registrar": off,
            },
        });
        let mut site = Self { sim, stack, values, images: Images::default() };
        site.enter("before")?;
        site.use_programs(released.join("natron"), Nats::release("2.10")?).await?;
        install(&released.join("deploy/helm/natron"), &site.values, &["--wait"])?;
        site.stack.set_env("NATS_URL", bus_url("client")?);
        site.declare("first")?;
        let applying = site.stack.tied(&released.join("natron"), &["fleet", "apply", "-y", "web.fleet"]);
        Process::spawn(applying, "")?.finish().await?.ok();
        Ok(site)
    }

    async fn upgrade(&mut self) -> Result<()> {
        let key = secret("natron-secrets", "sealing.key")?;
        self.use_programs(binary(), Nats::program()?).await?;
        self.values["nats"]["outsideNames"] = json!([address_of("natron-nats")?]);
        self.values["services"]["gateway"] = json!({"enabled": true});
        self.values["settings"]["http"] = json!({"behind_proxy": true});
        install(&deploy("helm/natron"), &self.values, &[])?;
        // As the chart's notes say, since the routes now have TLS.
        kubectl("delete pod --selector app.kubernetes.io/component=nats")?;
        release(&self.values)?;
        assert_eq!(secret("natron-secrets", "sealing.key")?, key);
        self.log_in("client")?;
        await_status(&self.stack, "steady").await?;
        assert_eq!(self.sim.instances().len(), 3);

        let caller =
            Caller::new(&self.stack, &format!("http://{}:8480", address_of("natron-gateway")?), "ci").await?;
        spawn_as(&self.stack, &caller, "fleet scale web 4 -y")?.finish().await?.ok();
        Ok(())
    }

    async fn lose_a_volume_in_a_rollout(&mut self) -> Result<()> {
        self.declare("second")?;
        let hold = self.sim.hold_after(Calls::to("RunInstances").after(1).once());
        let applying = self.stack.spawn(&["fleet", "apply", "-y", "web.fleet"])?;
        hold.reached().await;
        kubectl("delete --wait=false persistentvolumeclaim/data-natron-nats-0")?;
        kubectl("delete --grace-period=1 pod/natron-nats-0")?;
        hold.release();
        applying.finish().await?.ok();
        kubectl("rollout status statefulset/natron-nats --timeout=5m")?;
        assert_eq!(
            Vec::from_iter(self.sim.live_instances().into_iter().map(|it| it.user_data)),
            [b"second"; 3]
        );
        Ok(())
    }

    async fn restore_elsewhere(&mut self) -> Result<()> {
        let claim = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "backups"},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        });
        self.stack.write("claim.json", &claim.to_string())?;
        kubectl(&format!("apply --filename {}/claim.json", self.stack.etc().display()))?;
        self.values["backup"] = json!({"schedule": "0 3 * * *", "claim": "backups"});
        release(&self.values)?;
        kubectl("create job now --from cronjob/natron-backup")?;
        kubectl("wait --for condition=complete job/now --timeout=3m")?;
        let volume = kubectl("get persistentvolumeclaim backups --output jsonpath={.spec.volumeName}")?;
        let folder =
            kubectl(&format!("get persistentvolume {volume} --output jsonpath={{.spec.local.path}}"))?;
        let key = secret("natron-secrets", "sealing.key")?;
        run(Command::new("helm").args(["uninstall", "--wait", "natron"]))?;

        self.enter("after")?;
        kubectl(&format!("create secret generic natron-secrets --from-literal sealing.key={key}"))?;
        self.values["backup"] = json!({});
        self.values["nats"]["replicas"] = 1.into();
        release(&self.values)?;
        self.values["nats"]["outsideNames"] = json!([address_of("natron-nats")?]);
        release(&self.values)?;
        self.log_in("admin")?;
        let made = self.sim.instances().len();
        eventually("the restore", async || {
            self.stack.run(&format!("restore {folder}")).await.ok().filter(|ran| ran.code == Some(0))
        })
        .await?;
        self.stack.run("fleet resume web -y").await?.ok();
        assert_eq!(self.sim.instances().len(), made);
        // A repair needs the sealed template.
        self.sim.terminate(&self.sim.named("web1")[0].id);
        assert_eq!(
            eventually("the repair", async || self.sim.named("web1").pop()).await?.user_data,
            b"second"
        );
        run(Command::new("helm").args(["uninstall", "natron"])).map(drop)
    }

    fn enter(&self, namespace: &str) -> Result<()> {
        use_namespace(namespace)?;
        kubectl(&format!(
            "create secret generic providers --from-file {}/cloud.providers.d",
            self.stack.etc().display()
        ))
        .map(drop)
    }

    async fn use_programs(&mut self, natron: PathBuf, nats: PathBuf) -> Result<()> {
        let images = [self.images.natron(&natron).await?, self.images.of(&nats).await?];
        images.iter().try_for_each(|image| load_into_node(image))?;
        [self.values["image"], self.values["nats"]["image"]] = images.map(Value::from);
        Ok(())
    }

    fn log_in(&mut self, user: &str) -> Result<()> {
        self.stack.write("ca.crt", &secret("natron-tls", "ca.crt")?)?;
        self.stack.set_env("NATS_CA", self.stack.etc().join("ca.crt"));
        self.stack.set_env("NATS_URL", bus_url(user)?);
        Ok(())
    }

    fn declare(&self, userdata: &str) -> Result<()> {
        self.stack.write(
            "web.fleet",
            &format!(
                "web: {{profile: web, count: 3, names: 'web{{n}}', overrides: {{userdata: {userdata}}}}}"
            ),
        )
    }
}
