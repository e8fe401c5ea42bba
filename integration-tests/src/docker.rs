//! Containers for tests. No image is ever pulled: each is built from programs on this host.

use std::{collections::BTreeSet, path::Path, process::Command};

use anyhow::{Result, ensure};
use natron_schemas::Digest;
use testcontainers::{GenericBuildableImage, GenericImage, runners::AsyncBuilder};

/// Whether an engine answers. If none does, the test should return: see [`crate::skip::can_run`].
pub fn is_available() -> bool {
    crate::skip::can_run(docker(&["info"]).is_ok(), "a Docker engine")
}

/// For what testcontainers cannot do, such as cutting a container off.
pub fn docker(arguments: &[&str]) -> Result<String> {
    let output = Command::new("docker").args(arguments).output()?;
    ensure!(
        output.status.success(),
        "docker {}: {}",
        arguments.join(" "),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// An image that holds nothing but the program, as its entry point, and the libraries that it links.
pub async fn image_of(program: &Path) -> Result<GenericImage> {
    let linked = String::from_utf8(Command::new("ldd").arg(program).output()?.stdout)?;
    let libraries: BTreeSet<_> = linked.split_whitespace().filter(|word| word.starts_with('/')).collect();
    let bytes = std::fs::read(program)?;
    let tag = Digest::of_bytes(&bytes).0[..12].to_owned();
    let dockerfile = "FROM scratch\nCOPY --chown=0:0 root /\nENTRYPOINT [\"/program\"]\n";
    let root = tempfile::tempdir()?;
    std::fs::copy(program, root.path().join("program"))?;
    for library in libraries {
        let copy = root.path().join(library.trim_start_matches('/'));
        std::fs::create_dir_all(copy.parent().unwrap_or(root.path()))?;
        std::fs::copy(library, copy)?;
    }
    let image = GenericBuildableImage::new("natron-lab", tag)
        .with_dockerfile_string(dockerfile)
        .with_file(root.path(), "root");
    Ok(image.build_image().await?)
}
