//! Logging in to a machine that is still booting, and running commands there.

mod credentials;
mod login;
mod session;

pub use credentials::Credentials;
pub use login::{Destination, Hop, HostKeys, Timeouts};
pub use session::Session;
