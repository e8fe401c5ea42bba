//! What every cloud driver must pass. A new cloud describes itself in a [`Cloud`], and adds a line at the end.

use std::time::Duration;

use anyhow::Result;
use natron_lab::{
    openstack::Project,
    sim::{AwsError, Calls, Garble, Sim},
    stack::Stack,
};

struct Cloud {
    executor: &'static str,
    /// Adds a provider and a profile that deploys nothing. Returns the profile's name.
    configure: fn(&Sim, &Stack) -> Result<&'static str>,
    /// The simulator's names for these calls.
    log_in: &'static str,
    launch: &'static str,
    list: &'static str,
    terminate: &'static str,
    /// The HTTP status and the code.
    throttled: (u16, &'static str),
    /// The name and id of each instance that has not ended.
    living: fn(&Sim, &Stack) -> Vec<(String, String)>,
}

const EC2: Cloud = Cloud {
    executor: "ec2-executor",
    configure: |sim, stack| {
        sim.add_key_pair("ops");
        stack.add_provider("aws", "location: us-east-1")?;
        stack.add_profile("web", "aws", "").map(|()| "web")
    },
    log_in: "GetCallerIdentity",
    launch: "RunInstances",
    list: "DescribeInstances",
    terminate: "TerminateInstances",
    throttled: (503, "RequestLimitExceeded"),
    living: |sim, _| {
        sim.live_instances().iter().map(|it| (it.name().unwrap_or_default().into(), it.id.clone())).collect()
    },
};

const DIGITALOCEAN: Cloud = Cloud {
    executor: "digitalocean-executor",
    configure: |sim, stack| {
        stack.write("cloud", "natron: {digitalocean_settling_seconds: 5}")?;
        stack.add_digitalocean(sim, "").map(|()| "drop")
    },
    log_in: "GET account",
    launch: "POST droplets",
    list: "GET droplets",
    terminate: "DELETE droplets/*",
    throttled: (429, "too_many_requests"),
    living: |sim, _| sim.droplets().into_iter().map(|it| (it.name, it.id.to_string())).collect(),
};

const OPENSTACK: Cloud = Cloud {
    executor: "openstack-executor",
    configure: |sim, stack| {
        stack.write("cloud", "natron: {openstack_settling_seconds: 8}")?;
        Project::plain(sim, stack, "").map(|_| "srv")
    },
    log_in: "POST auth/tokens",
    launch: "POST servers",
    list: "GET servers/detail",
    terminate: "DELETE servers/*",
    throttled: (429, "too_many_requests"),
    living: |sim, stack| Project::of(sim, stack).servers().unwrap(),
};

struct Case {
    cloud: &'static Cloud,
    sim: Sim,
    stack: Stack,
    profile: &'static str,
}

impl Case {
    fn new(cloud: &'static Cloud) -> Result<Self> {
        let sim = Sim::start()?;
        // An instance that has just been launched gets the benefit of the doubt anyway.
        sim.behave(|cloud| cloud.launch_age = Duration::from_secs(86_400));
        let stack = Stack::new(sim.env())?;
        Ok(Self { profile: (cloud.configure)(&sim, &stack)?, cloud, sim, stack })
    }

    fn living(&self) -> String {
        let mut names =
            Vec::from_iter((self.cloud.living)(&self.sim, &self.stack).into_iter().map(|(name, _)| name));
        names.sort();
        names.join(" ")
    }

    /// Afterwards there is one instance for each name, and no other.
    async fn create(&self, names: &str) -> Result<()> {
        self.stack.run(&format!("create {} {names}", self.profile)).await?.ok();
        assert_eq!(self.living(), names);
        Ok(())
    }

    async fn destroy(&self, names: &str) -> Result<()> {
        self.stack.run(&format!("destroy -y {names}")).await?.ok();
        assert_eq!(self.living(), "");
        Ok(())
    }

    async fn lost_reply(self) -> Result<()> {
        let Cloud { launch, list, terminate, .. } = self.cloud;
        for action in [launch, list, terminate] {
            self.sim.lose_reply(Calls::to(action).once());
        }
        self.create("a b").await?;
        self.destroy("a b").await
    }

    async fn reply_that_is_not_whole(self) -> Result<()> {
        self.create("a").await?;
        self.sim.garble(self.cloud.list, Garble::Truncated);
        self.stack.run("cloud -Q").await?.fails_with(&["unreadable"]);
        self.sim.heal();
        self.sim.garble(Calls::to(self.cloud.terminate).once(), Garble::Empty);
        self.sim.refuse(Calls::to(self.cloud.terminate).once(), "InternalError");
        self.destroy("a").await
    }

    async fn omitted_instance(self) -> Result<()> {
        self.create("a").await?;
        let (_, id) = (self.cloud.living)(&self.sim, &self.stack).remove(0);
        let (Cloud { list, terminate, .. }, twice) = (self.cloud, |action| Calls::to(action).times(2));
        self.sim.omit(twice(list), &id);
        self.create("a").await?;
        self.sim.omit(twice(list), &id);
        self.sim.omit(twice(terminate), &id);
        self.destroy("a").await
    }

    async fn paging(self) -> Result<()> {
        const NAMES: &str = "a b c d e f g";
        self.sim.behave(|cloud| cloud.page_size = 2);
        self.create(NAMES).await?;
        let listed = self.stack.run("ls --out json").await?.ok().json()["machines"].take();
        assert!(
            listed
                .as_array()
                .is_some_and(|all| all.len() == 7 && all.iter().all(|it| it["status"] == "ready"))
        );
        self.destroy(NAMES).await
    }

    async fn throttle(self) -> Result<()> {
        let Cloud { launch, list, terminate, throttled: (status, code), .. } = *self.cloud;
        for action in [launch, list, terminate] {
            self.sim.refuse(Calls::to(action).times(2), AwsError { status, ..code.into() });
        }
        self.create("a b").await?;
        self.destroy("a b").await?;
        assert_eq!(self.sim.calls().iter().filter(|call| call.throttled).count(), 6);
        Ok(())
    }

    /// Each command is repeated by another executor, after the first has had its effect and died.
    async fn repeat(mut self) -> Result<()> {
        let executor = [self.cloud.executor];
        self.stack.start_bus().await?;
        let _others = self.stack.serve_all_but(&executor).await?;
        let mut running = self.stack.serve(&executor).await?;
        let holds = [self.cloud.launch, self.cloud.terminate].map(|action| self.sim.hold_after(action));
        let crashes = async {
            for hold in holds {
                hold.reached().await;
                running.kill();
                hold.discard();
                running = self.stack.serve(&executor).await?;
            }
            anyhow::Ok(())
        };
        let life = async {
            self.create("a b").await?;
            self.destroy("a b").await
        };
        tokio::try_join!(life, crashes).map(drop)
    }

    async fn outage(self) -> Result<()> {
        let Cloud { log_in, launch, terminate, .. } = *self.cloud;
        self.sim.refuse(Calls::to(log_in).lasting(Duration::from_secs(5)), "ServiceUnavailable");
        for (action, command, after) in
            [(launch, ["create", self.profile, "a"], "a"), (terminate, ["destroy", "-y", "a"], "")]
        {
            self.sim.refuse(action, "InternalError");
            let mut running = self.stack.spawn(&command)?;
            running.says("a: retrying: ").await?;
            self.sim.heal();
            assert!(running.finish().await?.ok().stderr.contains("InternalError"), "the cause is named");
            assert_eq!(self.living(), after);
        }
        Ok(())
    }
}

macro_rules! contract {
    ($module:ident, $cloud:ident) => {
        contract!($module, $cloud: lost_reply reply_that_is_not_whole omitted_instance paging throttle repeat outage);
    };
    ($module:ident, $cloud:ident: $($case:ident)*) => {
        mod $module {$(
            #[tokio::test]
            async fn $case() -> anyhow::Result<()> {
                super::Case::new(&super::$cloud)?.$case().await
            }
        )*}
    };
}

contract!(ec2, EC2);
contract!(digitalocean, DIGITALOCEAN);
contract!(openstack, OPENSTACK);
