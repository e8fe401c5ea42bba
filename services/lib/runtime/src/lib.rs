//! What every service runs on.
//!
//! A service registers its handlers on a [`Context`], then waits in [`Context::serve_until_stopped`]:
//!
//! ```text
//! context.answer(move |question: Sites| async move { ... }).await?;
//! context.consume(Queue::commands(subject::BRIDGE_QUEUE, 64), move |work: Delivery<RemoveKey>| async move { ... });
//! context.serve_until_stopped().await
//! ```
//!
//! Only the consumer loop acknowledges messages.

mod answer;
mod consumer;
mod context;
mod discovery;
pub mod health;
mod lease;
mod logs;
mod machines;
pub mod metrics;
mod partitions;
pub mod permissions;
mod shared;
pub mod telemetry;

pub use consumer::{Delivery, HandlerError, Queue};
pub use context::{Context, Environment};
pub use lease::{Lease, take_turn};
pub use machines::MachineWatch;
pub use shared::Shared;
