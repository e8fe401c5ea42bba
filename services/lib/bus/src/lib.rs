//! Natron's streams, buckets, calls and sealing, for services and clients alike.
//!
//! Nothing here publishes without waiting for the stream's word.

mod batcher;
mod blob;
mod bucket;
pub mod call;
pub mod compression;
mod connection;
pub mod discovery;
mod format;
mod machines;
pub mod masters;
pub mod origin;
mod publish;
mod queued;
mod reader;
mod records;
mod repeat;
pub mod reseal;
mod rewind;
mod sealing;
pub mod server;
mod settings;
mod topology;
pub mod trace;

use std::time::Duration;

pub use batcher::{Batcher, Window};
pub use bucket::{Entry, Store, Written};
pub use connection::{Address, Bus};
pub use machines::Records;
use natron_schemas::{Code, Failure};
pub use nkeys::XKey;
pub use reader::{Item, PULL_EXPIRES, Reader, Start};
pub use records::{Listed, Unreadable, decode_record};
pub use sealing::{envelope, fits_when_sealed, seal_for_broker, seal_to, unseal};
pub use settings::{ReadSettings, Settings};
pub use tokio_util::sync::CancellationToken;
pub use topology::{Bucket, Stream};

/// How long to wait after this many failures in a row: doubling from `first` up to `most`, with jitter.
pub fn backoff(failures: u32, first: Duration, most: Duration) -> Duration {
    let full = first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(most);
    full.mul_f64(rand::random_range(0.5..=1.0))
}

/// The pauses of [`backoff`], without end, for `backon`'s `retry`.
pub fn pauses(first: Duration, most: Duration) -> impl Iterator<Item = Duration> + Send + Sync + Unpin {
    (1..).map(move |failures| backoff(failures, first, most))
}

/// An id that nobody else has.
pub fn unique_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub fn unavailable(doing: impl std::fmt::Display, cause: impl std::fmt::Display) -> Failure {
    Failure::new(Code::Unavailable, format!("could not {doing}: {cause}"))
}

/// For a failure that has to fit in a message.
pub fn shortened(failure: Failure) -> Failure {
    Failure { message: format!("{:.2000}", failure.message), ..failure }
}

/// Every lock here guards plain data that a panic cannot leave half changed.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
