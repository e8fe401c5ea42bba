//! A stack that several people share: actors, access rules, history, the HTTP API and the console.

mod access;
mod api;
mod approvals;
mod console;
mod history;

use anyhow::Result;
use natron_lab::{
    gateway::Caller,
    stack::{Process, Ran, Stack, free_port},
};

use crate::bus_api::Served;

pub fn own_user() -> String {
    nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name
}

/// Whoever runs the tests is in the first rule, as `*` is not.
fn rules() -> String {
    let own = own_user();
    format!(
        "  access:
    - {{who: [{own}, admin, 'group:ops'], may: all}}
    - {{who: [ci-dev], may: [read, create, destroy], profiles: ['dev-*'], names: ['dev-*'], at_most: 3}}
    - {{who: [power], may: [act, protect, adopt], profiles: ['dev-*']}}
    - {{who: ['*@example.org'], may: [read]}}
    - {{who: [junior], may: [read, create], profiles: [web], at_most: 1}}
    - {{who: [junior, lead, 'rule:grow'], may: all, approved_by: [lead, 'group:ops']}}
    - {{who: [guest], may: [read, create], approved_by: doorman}}
    - {{who: [doorman], may: [read], names: ['dev-*']}}
    - {{who: [hasty], may: [create], approved_by: lead, approve_within: 2s}}
"
    )
}

struct Team {
    served: Served,
    url: String,
}

impl std::ops::Deref for Team {
    type Target = Served;

    fn deref(&self) -> &Served {
        &self.served
    }
}

impl Team {
    /// With the profiles `web` and `dev-small`. `http` is further settings of the gateway, each after a comma.
    async fn start(http: &str) -> Result<Self> {
        let port = free_port()?;
        let cloud = format!(
            "enable_hard_maps: True\nnatron:\n  http: {{listen: '127.0.0.1:{port}'{http}}}\n{}",
            rules()
        );
        let served = Served::with_cloud_file(&cloud).await?;
        served.stack.add_profile("dev-small", "aws", "")?;
        Ok(Self { served, url: format!("http://127.0.0.1:{port}") })
    }

    async fn caller(&self, who: &str) -> Result<Caller> {
        Caller::new(&self.stack, &self.url, who).await
    }

    async fn run_as(&self, caller: &Caller, line: &str) -> Result<Ran> {
        spawn_as(&self.stack, caller, line)?.finish().await
    }
}

/// The command line with a token, and no way to the bus.
pub fn spawn_as(stack: &Stack, caller: &Caller, line: &str) -> Result<Process> {
    let mut command = stack.tied(&natron_lab::stack::binary(), &line.split_whitespace().collect::<Vec<_>>());
    command.env_remove("NATS_URL").env("NATRON_STATE_DIR", "/nonexistent");
    command.env("NATRON_URL", &caller.url).env("NATRON_TOKEN", &caller.token);
    Process::spawn(command, "")
}
