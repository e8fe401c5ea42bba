//! The services that answer the coordinator's commands.

use std::fmt;

use crate::Driver;

/// Each publishes its facts on subjects of its own, so a locked-down bus vouches for who said what.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Worker {
    Inventory,
    Executor(Driver),
    Registrar,
    Bridge,
}

impl Worker {
    pub const ALL: [Self; 5] = [
        Self::Inventory,
        Self::Executor(Driver::Ec2),
        Self::Executor(Driver::Digitalocean),
        Self::Registrar,
        Self::Bridge,
    ];

    /// By the name of its service.
    pub fn named(service: &str) -> Option<Self> {
        match service.strip_suffix("-executor") {
            Some(driver) => serde_json::from_value(driver.into()).ok().map(Self::Executor),
            None => [Self::Inventory, Self::Registrar, Self::Bridge]
                .into_iter()
                .find(|one| one.to_string() == service),
        }
    }
}

impl fmt::Display for Worker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inventory => out.write_str("inventory"),
            Self::Executor(driver) => write!(out, "{driver}-executor"),
            Self::Registrar => out.write_str("minion-registrar"),
            Self::Bridge => out.write_str("salt-bridge"),
        }
    }
}
