//! Hands out loopback addresses that no other running simulator uses.

use std::net::{Ipv4Addr, UdpSocket};

use anyhow::Context;

use super::Sim;
use super::error::{AwsError, Reply};

/// Whoever has this port bound on 127.N.0.1 owns 127.N.0.0/16. The kernel frees it when the owner dies.
const CLAIM_PORT: u16 = 24_505;

pub(super) struct Loopback {
    _claim: UdpSocket,
    /// The first number of each address.
    range: u8,
    network: u8,
    issued: u32,
}

impl Sim {
    /// Gives instances addresses in 10.0.0.0/8, for a test that has a network namespace of its own.
    pub fn issue_private_addresses(&self) {
        self.core.with(|cloud| cloud.shared.loopback.range = 10);
    }
}

impl Loopback {
    pub fn claim() -> anyhow::Result<Self> {
        let first = rand::random_range(16..=250);
        (first..=250)
            .chain(16..first)
            .find_map(|network| {
                let claim = UdpSocket::bind((Ipv4Addr::new(127, network, 0, 1), CLAIM_PORT)).ok()?;
                Some(Self { _claim: claim, range: 127, network, issued: 0 })
            })
            .context("every loopback network is taken by another simulator")
    }

    pub fn network(&self) -> u8 {
        self.network
    }

    pub fn cidr(&self) -> String {
        format!("{}.{}.0.0/16", self.range, self.network)
    }

    pub fn issue(&mut self) -> Reply<Ipv4Addr> {
        let exhausted =
            |_| AwsError::new("InsufficientFreeAddressesInSubnet", "The simulator has no address left");
        let third = u8::try_from(self.issued / 250).map_err(exhausted)?;
        let fourth = u8::try_from(self.issued % 250 + 4).map_err(exhausted)?;
        self.issued += 1;
        Ok(Ipv4Addr::new(self.range, self.network, third, fourth))
    }
}
