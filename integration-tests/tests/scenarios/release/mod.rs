//! Release 0.1.0, kept: what it stored opens whole and goes on, and it works beside today's code.
//!
//! `releases/0.1.0` holds what `capture` took from that release's binary. `make test-release` builds the binary,
//! and runs `mixed` with it.

mod capture;
mod fixture;
mod mixed;
mod resume;
mod world;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use natron_bus::{Address, Bus};
use natron_lab::stack::Stack;
use natron_schemas::Secret;

pub fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("releases/0.1.0").join(name)
}

fn binary() -> Result<PathBuf> {
    std::env::var_os("NATRON_RELEASE")
        .map(PathBuf::from)
        .context("NATRON_RELEASE must name the released binary")
}

/// A client of the running local stack.
pub async fn local_bus(stack: &Stack) -> Result<Bus> {
    let url = std::fs::read_to_string(stack.local_folder().context("no local stack")?.join("nats-url"))?;
    Ok(Bus::connect(&Address { urls: Secret::new(url.trim()), ..Address::default() }, "test").await?)
}
