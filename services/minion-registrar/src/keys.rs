//! Minion key pairs. A 4096-bit pair takes seconds, so they are made while machines boot.

use std::{
    collections::{HashMap, VecDeque},
    num::NonZero,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use aws_lc_rs::{
    encoding::AsDer,
    error::Unspecified,
    rsa::{self, KeySize},
    signature::KeyPair as _,
};
use natron_schemas::{Failure, Secret, code};
use pem::{EncodeConfig, LineEnding, Pem};
use tokio::{sync::Semaphore, task::JoinHandle};

/// Of each size. With several replicas, the one told to expect a machine may not be the one that enrols it.
const MAX_SPARES: usize = 128;

pub struct KeyPair {
    pub private: Secret,
    pub public: String,
}

type Pending = JoinHandle<Result<KeyPair, Failure>>;

/// Pairs that belong to no machine yet. Each is given out once.
pub struct KeyPool {
    spares: Mutex<HashMap<usize, VecDeque<Pending>>>,
    cores: Arc<Semaphore>,
}

impl KeyPool {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        // One core is left to the services, and to a master on the same host.
        Self { spares: Mutex::default(), cores: Arc::new(Semaphore::new(cores.saturating_sub(1).max(1))) }
    }

    pub fn prepare(&self, bits: u32) {
        let size = size_for(bits);
        let mut spares = self.spares();
        let spares = spares.entry(size.len()).or_default();
        if spares.len() < MAX_SPARES {
            spares.push_back(self.generate(size));
        }
    }

    /// Work on the pair goes on from this call, whether or not the future is polled.
    pub fn take(&self, bits: u32) -> impl Future<Output = Result<KeyPair, Failure>> + use<> {
        let size = size_for(bits);
        let spare = self.spares().get_mut(&size.len()).and_then(VecDeque::pop_front);
        let pending = spare.unwrap_or_else(|| self.generate(size));
        async { pending.await.map_err(cannot_generate)? }
    }

    fn generate(&self, size: KeySize) -> Pending {
        let cores = self.cores.clone();
        tokio::spawn(async move {
            let _core = cores.acquire().await.map_err(cannot_generate)?;
            let made = tokio::task::spawn_blocking(move || generate(size)).await;
            made.map_err(cannot_generate)?.map_err(cannot_generate)
        })
    }

    fn spares(&self) -> MutexGuard<'_, HashMap<usize, VecDeque<Pending>>> {
        self.spares.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The smallest standard size with at least `bits`.
fn size_for(bits: u32) -> KeySize {
    match bits {
        ..=2048 => KeySize::Rsa2048,
        2049..=3072 => KeySize::Rsa3072,
        3073..=4096 => KeySize::Rsa4096,
        _ => KeySize::Rsa8192,
    }
}

fn generate(size: KeySize) -> Result<KeyPair, Unspecified> {
    let encode = |label, der: &[u8]| {
        pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
    };
    let pair = rsa::KeyPair::generate(size)?;
    Ok(KeyPair {
        private: Secret::new(encode("PRIVATE KEY", pair.as_der()?.as_ref())),
        public: encode("PUBLIC KEY", pair.public_key().as_der()?.as_ref()),
    })
}

fn cannot_generate(error: impl std::fmt::Display) -> Failure {
    Failure::new(code::INTERNAL, format!("could not generate a minion key: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_pair_is_given_out_twice() {
        let pool = KeyPool::new();
        pool.prepare(2048);
        let (spare, fresh) = (pool.take(2048).await.unwrap(), pool.take(1024).await.unwrap());
        assert_ne!(spare.public, fresh.public);
        for pair in [spare, fresh] {
            let der = pem::parse(pair.private.expose()).unwrap();
            assert_eq!(rsa::KeyPair::from_pkcs8(der.contents()).unwrap().public_modulus_len(), 256);
        }
    }
}
