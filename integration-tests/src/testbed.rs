//! Everything that enrolment needs, wired together: a simulator that boots guests, a master, and a stack.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::{
    guests::{Guests, Image},
    master::Master,
    sim::{Host, Instance, Sim, digitalocean::Droplet},
    stack::{Stack, eventually},
};

pub struct Testbed {
    pub stack: Stack,
    pub sim: Sim,
    pub guests: Arc<Guests>,
    pub master: Master,
}

impl Testbed {
    /// The provider `aws`, and its profile `web`, whose machines enrol with `master`.
    pub fn new(master: Master, image: Image) -> Result<Self> {
        let sim = Sim::start()?;
        let guests = Guests::new(image.file("/etc/cloud-endpoint", &sim.endpoint()))?;
        sim.set_hosts(guests.clone());
        let stack = Stack::plain(&sim)?;
        stack.write("cloud", &master.cloud_settings())?;
        let login =
            format!("private_key: {}\nssh_port: {}", guests.private_key().display(), guests.ssh_port());
        stack.add_provider("aws", &format!("location: us-east-1\n{login}"))?;
        let testbed = Self { stack, sim, guests, master };
        testbed.add_profile("web", "")?;
        Ok(testbed)
    }

    /// `more` is further lines of YAML.
    pub fn add_profile(&self, name: &str, more: &str) -> Result<()> {
        self.stack.add_profile(name, "aws", &format!("deploy: True\n{more}"))
    }

    /// The living instance or droplet with this name.
    pub fn host(&self, name: &str) -> Option<Host> {
        let droplet = || self.sim.droplets().iter().find(|droplet| droplet.name == name).map(Droplet::host);
        self.sim.named(name).last().map(Instance::host).or_else(droplet)
    }

    /// The guest of the living machine with this name, once there is one.
    pub async fn guest(&self, name: &str) -> Result<String> {
        let booted = |id: &String| self.guests.path(id, "/var/log/console").exists();
        eventually(name, async || self.host(name).map(|host| host.id).filter(booted)).await
    }

    /// A file on the machine with this name.
    pub fn read(&self, name: &str, path: &str) -> Result<String> {
        self.guests.read(&self.host(name).context("no such machine")?.id, path)
    }

    /// Waits until the machine has the file.
    pub async fn await_file(&self, name: &str, path: &str) -> Result<String> {
        eventually(&format!("{path} on {name}"), async || self.read(name, path).ok()).await
    }

    pub async fn touch(&self, name: &str, path: &str) -> Result<()> {
        Ok(std::fs::write(self.guests.path(&self.guest(name).await?, path), "")?)
    }
}
