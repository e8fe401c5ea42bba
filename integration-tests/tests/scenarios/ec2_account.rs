//! Natron in front of one mock account, for the scenarios that run on both the simulator and moto.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use natron_lab::{
    master::Salt,
    moto::Moto,
    query::Query,
    sim::{IMAGE, Sim},
    stack::{Process, Stack},
};
use serde_json::Value;

const REGION: &str = "us-east-1";

enum Cloud {
    Simulated(Sim),
    Moto { _running: Moto },
}

/// It has the provider `aws` and the profile `web`, which deploys nothing.
pub struct Account {
    pub stack: Stack,
    cloud: Cloud,
    image: String,
    /// Goes past Natron.
    pub ec2: Query,
}

/// The members of one of EC2's sets, as salt-cloud shows it.
pub fn items(set: &Value) -> Vec<Value> {
    match &set["item"] {
        Value::Array(many) => many.clone(),
        Value::Null => Vec::new(),
        one => vec![one.clone()],
    }
}

pub fn tags(resource: &Value) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    items(&resource["tagSet"]).iter().map(|tag| (text(&tag["key"]), text(&tag["value"]))).collect()
}

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

impl Account {
    pub fn simulated() -> Self {
        let sim = Sim::start().unwrap();
        let (stack, ec2) = (Stack::plain(&sim).unwrap(), Query::new(&sim.endpoint(), REGION).unwrap());
        Self { stack, cloud: Cloud::Simulated(sim), image: IMAGE.into(), ec2 }
    }

    pub async fn on_moto() -> Self {
        let moto = Moto::start().await.unwrap();
        let (stack, ec2) = (Stack::new(moto.env()).unwrap(), Query::new(&moto.endpoint(), REGION).unwrap());
        ec2.call("CreateKeyPair", &[("KeyName", "ops")]).await.unwrap();
        let image = ec2.create("RegisterImage", &[("Name", "base")], "imageId").await.unwrap();
        stack.add_provider("aws", &format!("location: {REGION}")).unwrap();
        Self { stack, cloud: Cloud::Moto { _running: moto }, image, ec2 }
    }

    pub fn sim(&self) -> &Sim {
        let Cloud::Simulated(sim) = &self.cloud else { panic!("this account is on moto") };
        sim
    }

    /// Rewrites the profile `web` with these further lines.
    pub fn profile(&self, more: &str) {
        let image = if more.contains("image:") { String::new() } else { format!("image: {}\n", self.image) };
        self.stack.add_profile("web", "aws", &(image + more)).unwrap();
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        self.stack.write(name, text).unwrap();
        self.stack.etc().join(name)
    }

    /// A subnet and a security group of this name in a VPC of their own. Returns their ids.
    pub async fn add_network(&self, name: &str, zone: &str) -> (String, String) {
        if let Cloud::Simulated(sim) = &self.cloud {
            let vpc = Some(name);
            return (sim.add_subnet(REGION, name, zone, vpc), sim.add_security_group(REGION, name, vpc));
        }
        let block = ("CidrBlock", "10.0.0.0/24");
        let vpc = self.ec2.create("CreateVpc", &[block], "vpcId").await.unwrap();
        let subnet = [block, ("VpcId", &vpc), ("AvailabilityZone", zone)];
        let subnet = self.ec2.create("CreateSubnet", &subnet, "subnetId").await.unwrap();
        let named = [("ResourceId.1", &*subnet), ("Tag.1.Key", "Name"), ("Tag.1.Value", name)];
        self.ec2.call("CreateTags", &named).await.unwrap();
        let group = [("GroupName", name), ("GroupDescription", name), ("VpcId", &vpc)];
        (subnet, self.ec2.create("CreateSecurityGroup", &group, "groupId").await.unwrap())
    }

    pub async fn json(&self, args: &[&str]) -> Value {
        self.stack.natron(&[args, &["--out", "json"]].concat()).await.unwrap().ok().json()
    }

    /// All that a command says as it fails.
    pub async fn refused(&self, args: &[&str]) -> String {
        self.stack.natron(args).await.unwrap().fails_with(&[]).stderr
    }

    /// All that a command says as it succeeds.
    pub async fn told(&self, line: &str) -> String {
        let ran = self.stack.run(line).await.unwrap().ok();
        ran.stdout + &ran.stderr
    }

    /// Returns what salt-cloud's `-p` would.
    pub async fn create(&self, names: &[&str]) -> Value {
        self.json(&[&["cloud", "-p", "web"], names].concat()).await
    }

    pub async fn destroy(&self, names: &[&str]) {
        self.json(&[&["destroy", "-y"], names].concat()).await;
    }

    pub async fn node(&self, name: &str) -> Value {
        self.json(&["cloud", "-F"]).await["aws"]["ec2"][name].clone()
    }

    /// Runs the real salt-cloud on the same files.
    pub async fn salt_cloud(&self, args: &[&str]) -> Value {
        let root = self.stack.root().display();
        self.write("cloud", &format!("log_file: {root}/cloud.log\ncachedir: {root}/cloud-cache\n"));
        let mut command = self.stack.command(Salt::V3007.venv().unwrap().join("bin/python"));
        command.arg(in_project("integration-tests/peers/salt_cloud.py")).arg(self.sim().endpoint());
        command.args(["--out", "json"]).args(args);
        Process::spawn(command, "").unwrap().finish().await.unwrap().ok().json()
    }

    /// Checks that these files of `deploy/iam` allow the action of every call that Natron has made to EC2.
    pub fn assert_allowed_by(&self, policies: &[&str]) {
        let mut allowed = BTreeSet::new();
        for name in policies {
            let text = std::fs::read(in_project(&format!("deploy/iam/{name}.json"))).unwrap();
            let policy: Value = serde_json::from_slice(&text).unwrap();
            let statements = policy["Statement"].as_array().unwrap();
            let actions = statements.iter().flat_map(|statement| statement["Action"].as_array().unwrap());
            allowed.extend(actions.map(|action| action.as_str().unwrap().to_owned()));
        }
        let mut calls = self.sim().calls();
        calls.retain(|call| call.service == "ec2" && call.access_key != Query::ACCESS_KEY);
        let made = BTreeSet::from_iter(calls.iter().map(|call| format!("ec2:{}", call.action)));
        assert!(!made.is_empty());
        assert_eq!(Vec::from_iter(made.difference(&allowed)), [""; 0], "not allowed by {policies:?}");
    }
}
