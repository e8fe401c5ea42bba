//! Turns a request and the files into machine specs. Every mistake that can be found before launch is found here.
//!
//! [`serve`] is a thin shell that fetches `sdb://` values and seals the result; the rest needs no bus. The command
//! line uses [`load_map`] to turn a map into a request, and [`check()`] and [`explain()`] on their own. What is particular to a
//! cloud is in that cloud's crate, and comes here through [`register`].

mod bake;
mod balancers;
mod baseline;
mod check;
mod check_sdb;
mod clouds;
mod config;
mod deploy;
mod differences;
mod domains;
mod entry;
mod explain;
mod guards;
mod inputs;
mod key_file;
mod keys;
mod lint;
mod machine;
mod map;
mod map_files;
mod mask;
mod masters;
mod operator;
mod order;
mod own_settings;
mod permits;
mod request;
mod resolve;
mod sealer;
mod service;
mod sites;
mod subject;
mod template;
mod templates;

pub use check::{Checked, Members, check, usual_maps};
pub use clouds::register;
pub use explain::{Explanation, explain};
pub use machine::REFUSAL;
pub use map::{
    LoadedMap, find_map, flag_overrides, load_document, load_hosts, load_map, load_words, map_names,
    map_source, node_overrides, word_overrides,
};
pub use mask::excerpt;
pub use operator::add_proof;
pub use own_settings::load_cloud_file;
pub use service::serve;

#[cfg(test)]
mod tests;

pub use keys::index as settings_index;
