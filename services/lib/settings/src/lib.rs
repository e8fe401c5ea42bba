//! Typed reading of a machine's settings, shared by the config-resolver and the clouds, which never see each other.
//!
//! Each cloud exports a [`CloudSettings`], and reads its own keys from a [`Section`]. Mistakes gather in a [`Report`].

mod cloud;
pub mod report;
pub mod sdb;
pub mod section;

pub use cloud::{Baking, CloudSettings, EXAMPLE, NewMachine, Regions, SpotSetting, lacking, lacks};
pub use report::Report;
pub use section::Section;
