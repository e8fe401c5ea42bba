//! Where `scripts/setup` puts what it installs.

use std::path::PathBuf;

pub fn path(name: &str) -> PathBuf {
    let in_home = || std::env::home_dir().unwrap_or_default().join(".cache/natron");
    std::env::var_os("NATRON_CACHE").map_or_else(in_home, PathBuf::from).join(name)
}

/// The folder of one of the Python environments.
pub fn venv(name: &str) -> PathBuf {
    path("venv").join(name)
}
