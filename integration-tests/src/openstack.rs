//! The project in which OpenStack's tests run: of the real control plane if `integration-tests/openstack/run` has
//! started one, and else of the simulator's stand-in. Tests on the real one share it, and so run one at a time.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use reqwest::{Method, blocking::Client};
use serde_json::{Value, json};

use crate::{sim::Sim, stack::Stack};

/// Names the real control plane's clouds.yaml.
pub const REAL: &str = "NATRON_TEST_OPENSTACK";

pub struct Project {
    /// Leads past the simulator's faults.
    keystone: String,
    /// The same, as the scripts want it.
    clouds_yaml: PathBuf,
}

pub fn folder() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("openstack")
}

/// The entry `lab` of a clouds.yaml.
pub fn clouds_yaml(auth_url: &str) -> String {
    let login = "username: natron, password: natron-password, project_name: natron, user_domain_name: Default, \
                 project_domain_name: Default";
    format!("clouds:\n  lab:\n    auth: {{{login},\n      auth_url: {auth_url}\n      }}\n")
}

impl Project {
    /// One that has been staged.
    pub fn of(sim: &Sim, stack: &Stack) -> Self {
        Self { keystone: sim.keystone_without_faults(), clouds_yaml: stack.root().join("direct.yaml") }
    }

    /// Empties the project, and gives the stack the files of one of `integration-tests/openstack/cases`.
    pub fn stage(sim: &Sim, stack: &Stack, case: &str) -> Result<Self> {
        if let Some(path) = std::env::var_os(REAL) {
            let text = std::fs::read_to_string(path)?;
            let url = text.lines().find_map(|line| line.trim().strip_prefix("auth_url: "));
            sim.pass_openstack_to(url.context("clouds.yaml has no auth_url")?);
        }
        let project = Self::of(sim, stack);
        std::fs::write(&project.clouds_yaml, clouds_yaml(&project.keystone))?;
        stack.write("clouds.yaml", &clouds_yaml(&sim.keystone()))?;
        project.script("stage", &[case, &stack.etc().to_string_lossy()])?;
        Ok(project)
    }

    /// With the provider `lab` and its profile `srv`, which deploys nothing unless `more` says so.
    pub fn plain(sim: &Sim, stack: &Stack, more: &str) -> Result<Self> {
        let project = Self::stage(sim, stack, "plain")?;
        stack.write("cloud.providers", "lab: {driver: openstack, cloud: lab, region_name: RegionOne}")?;
        project.set_profile(stack, more).map(|()| project)
    }

    pub fn set_profile(&self, stack: &Stack, more: &str) -> Result<()> {
        let usual =
            ["provider: lab", "image: debian-12", "size: m1.small", "network: private", "deploy: False"];
        stack.write("cloud.profiles", &crate::stack::block("srv", &usual, more))
    }

    /// A server by name, or `--leftovers`, as the recordings of salt-cloud have them.
    pub fn describe(&self, what: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.script("describe", &[what])?)?)
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.describe("--leftovers")?
            == json!({"servers": [], "floating_ips": [], "ports": [], "volumes": []}))
    }

    /// The name and id of each server.
    pub fn servers(&self) -> Result<Vec<(String, String)>> {
        self.servers_with("")
    }

    pub fn servers_with(&self, filter: &str) -> Result<Vec<(String, String)>> {
        let (session, mut servers) = (self.log_in("natron")?, Vec::<(String, String)>::new());
        let entry = |server: &Value| Some((server["name"].as_str()?.into(), server["id"].as_str()?.into()));
        loop {
            let marker = servers.last().map(|(_, id)| format!("&marker={id}")).unwrap_or_default();
            let page = session.call(
                Method::GET,
                &format!("compute/v2.1/servers/detail?{filter}{marker}"),
                Value::Null,
            )?;
            servers.extend(page["servers"].as_array().context("no servers")?.iter().filter_map(entry));
            if page.get("servers_links").is_none() {
                return Ok(servers);
            }
        }
    }

    pub fn call(&self, user: &str, method: Method, path: &str, body: Value) -> Result<Value> {
        self.log_in(user)?.call(method, path, body)
    }

    pub fn log_in(&self, user: &str) -> Result<Session> {
        let (domain, password) = (json!({"id": "default"}), format!("{user}-password"));
        let login = json!({"auth": {
            "identity": {"methods": ["password"], "password": {"user": {"name": user, "domain": domain, "password": password}}},
            "scope": {"project": {"name": "natron", "domain": domain}},
        }});
        with_client(|client| {
            let reply = client
                .post(format!("{}/auth/tokens", self.keystone))
                .json(&login)
                .send()?
                .error_for_status()?;
            let token = reply.headers().get("x-subject-token").context("no token")?.to_str()?.to_owned();
            Ok(Session {
                base: self.keystone.replace("identity/v3", ""),
                token,
                issued: reply.json::<Value>()?["token"].take(),
            })
        })
    }

    fn script(&self, name: &str, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut command = Command::new(folder().join(name));
        let ran = command
            .args(arguments)
            .env(REAL, &self.clouds_yaml)
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .output()?;
        ensure!(ran.status.success(), "{name} failed: {}", String::from_utf8_lossy(&ran.stderr));
        Ok(ran.stdout)
    }
}

pub struct Session {
    base: String,
    token: String,
    issued: Value,
}

impl Session {
    /// `path` begins with the type of the service. In it, `{project}` and `{user}` stand for their ids.
    pub fn call(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let id = |of| self.issued[of]["id"].as_str().unwrap_or_default();
        let url =
            format!("{}{path}", self.base).replace("{project}", id("project")).replace("{user}", id("user"));
        with_client(|client| {
            let sending = client.request(method, url).header("x-auth-token", &self.token);
            let reply =
                if body.is_null() { sending } else { sending.json(&body) }.send()?.error_for_status()?;
            Ok(serde_json::from_slice(&reply.bytes()?).unwrap_or_default())
        })
    }
}

/// A blocking client must not run on a thread of a runtime.
fn with_client<T: Send>(work: impl FnOnce(Client) -> Result<T> + Send) -> Result<T> {
    let work = || work(Client::builder().no_proxy().tls_certs_only([]).build()?);
    std::thread::scope(|scope| scope.spawn(work).join()).ok().context("the call panicked")?
}
