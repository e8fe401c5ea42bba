//! Images built from programs on this host, and removed when dropped.

use std::{fs, path::Path, process::Command};

use anyhow::Result;
use natron_lab::docker::{self, docker};
use testcontainers::Image as _;

use super::{deploy, run};

#[derive(Default)]
pub struct Images(Vec<String>);

impl Images {
    pub async fn of(&mut self, program: &Path) -> Result<String> {
        let image = docker::image_of(program).await?;
        Ok(self.keep(format!("{}:{}", image.name(), image.tag())))
    }

    /// The shipped image, on a stand-in for distroless: the libraries that Natron links, and CA certificates.
    pub async fn natron(&mut self, binary: &Path) -> Result<String> {
        let (context, name) =
            (tempfile::tempdir()?, format!("natron-test-{}", &natron_bus::unique_id()[..8]));
        let program = context.path().join("natron");
        run(Command::new("strip").arg("-o").arg(&program).arg(binary))?;
        let libraries = self.of(&program).await?;
        fs::copy("/etc/ssl/certs/ca-certificates.crt", context.path().join("roots"))?;
        let declaration = format!("FROM {libraries}\nCOPY roots /etc/ssl/certs/ca-certificates.crt\n");
        fs::write(context.path().join("Dockerfile"), declaration)?;
        let base = self.keep(format!("{name}:base"));
        run(Command::new("docker").args(["build", "--tag", &base]).arg(context.path()))?;
        let image = self.keep(format!("{name}:1"));
        run(Command::new(deploy("image/build")).arg(program).args([&image, &base]))?;
        Ok(image)
    }

    fn keep(&mut self, image: String) -> String {
        self.0.push(image.clone());
        image
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|image| drop(docker(&["rmi", image])));
    }
}
