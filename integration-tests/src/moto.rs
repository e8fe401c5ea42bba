//! moto, the independent check that our EC2 and STS requests are well formed.
//!
//! It invents public-looking addresses, so nothing may be deployed to its instances.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use regex::Regex;
use tempfile::NamedTempFile;

use crate::{cache::venv, query::Query};

/// A `moto_server` on loopback, which ends when this is dropped.
pub struct Moto {
    server: Child,
    log: NamedTempFile,
    endpoint: String,
}

impl Moto {
    pub async fn start() -> anyhow::Result<Self> {
        let program = venv("tools").join("bin/moto_server");
        let log = NamedTempFile::new()?;
        let server = Command::new(&program)
            .args(["--host", "127.0.0.1", "--port", "0"])
            // Loading its thousand stock images takes seconds for each region.
            .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log.reopen()?)
            .spawn()
            .with_context(|| format!("starting {}; scripts/setup installs it", program.display()))?;
        let mut moto = Self { server, log, endpoint: String::new() };
        moto.endpoint = moto.announced_endpoint().await?;
        Ok(moto)
    }

    async fn announced_endpoint(&mut self) -> anyhow::Result<String> {
        let announcement = Regex::new(r"Running on (http://127\.0\.0\.1:\d+)\D")?;
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let log = std::fs::read_to_string(self.log.path())?;
            if let Some(found) = announcement.captures(&log) {
                return Ok(found[1].to_owned());
            }
            if self.server.try_wait()?.is_some() || Instant::now() > deadline {
                bail!("moto_server did not start:\n{log}");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub fn endpoint(&self) -> String {
        self.endpoint.clone()
    }

    /// The environment that sends an AWS SDK here and nowhere else.
    pub fn env(&self) -> [(&'static str, String); 2] {
        [("AWS_ENDPOINT_URL", self.endpoint()), ("AWS_EC2_METADATA_SERVICE_ENDPOINT", self.endpoint())]
    }

    /// Makes an EC2 call in the default account, to seed or inspect, and returns the XML of the reply.
    pub async fn ec2(&self, region: &str, action: &str, params: &[(&str, &str)]) -> anyhow::Result<String> {
        Ok(Query::new(&self.endpoint, region)?.call(action, params).await?.0)
    }

    /// Makes a call that creates something, and returns the text of one element of the reply, such as `imageId`.
    pub async fn create(
        &self,
        region: &str,
        action: &str,
        params: &[(&str, &str)],
        element: &str,
    ) -> anyhow::Result<String> {
        Query::new(&self.endpoint, region)?.create(action, params, element).await
    }
}

impl Drop for Moto {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
