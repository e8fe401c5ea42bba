//! Kills services and NATS nodes, and cuts nodes off, in a seeded order.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::cluster::{Cluster, NODES};
use crate::stack::{Process, SERVICES, Stack};

const REPLICAS: usize = 2;
/// In beats of a second and a half: a node is harmed at the first of each cycle, and mended at this one.
const CYCLE: u32 = 16;
const MENDED_AT: u32 = 7;

pub struct Monkey<'a> {
    stack: &'a Stack,
    cluster: &'a Cluster,
    replicas: Vec<(&'static str, Process)>,
    random: StdRng,
    pub faults: BTreeMap<&'static str, usize>,
}

impl<'a> Monkey<'a> {
    pub async fn start(stack: &'a Stack, cluster: &'a Cluster, seed: u64) -> Result<Self> {
        let mut replicas = Vec::new();
        for service in SERVICES.repeat(REPLICAS) {
            replicas.push((service, stack.serve(&[service]).await?));
        }
        Ok(Self { stack, cluster, replicas, random: StdRng::seed_from_u64(seed), faults: BTreeMap::new() })
    }

    /// At most one node is harmed at a time, since the cluster needs two.
    pub async fn run(&mut self) -> Result<()> {
        let mut node = 0;
        for beat in 0u32.. {
            tokio::time::sleep(Duration::from_millis(1500)).await;
            self.kill_a_service()?;
            let partitions = (beat / CYCLE) % 2 == 1;
            if beat % CYCLE == 0 {
                node = self.random.random_range(0..NODES);
                *self.faults.entry(if partitions { "partitions" } else { "nodes killed" }).or_default() += 1;
            }
            match (beat % CYCLE, partitions) {
                (0, true) => self.cluster.cut_off(node)?,
                (0, false) => self.cluster.kill(node)?,
                (MENDED_AT, true) => self.cluster.rejoin(node)?,
                (MENDED_AT, false) => self.cluster.revive(node)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn kill_a_service(&mut self) -> Result<()> {
        for (service, process) in &mut self.replicas {
            ensure!(process.is_running(), "{service} ended by itself:\n{}", process.stderr());
        }
        let victim = self.random.random_range(0..self.replicas.len());
        let (service, process) = &mut self.replicas[victim];
        process.kill();
        *process = self.stack.spawn(&["serve", service])?;
        *self.faults.entry("services killed").or_default() += 1;
        Ok(())
    }

    pub async fn logs(&self) -> String {
        let mut logs: Vec<_> =
            self.replicas.iter().map(|(service, process)| (service.to_string(), process.stderr())).collect();
        for node in 0..NODES {
            logs.push((format!("n{node}"), self.cluster.log(node).await.unwrap_or_default()));
        }
        let tail = |(name, log): (String, String)| {
            let lines: Vec<_> = log.lines().collect();
            format!("--- {name}\n{}\n", lines[lines.len().saturating_sub(15)..].join("\n"))
        };
        logs.into_iter().map(tail).collect()
    }
}
