//! What a machine's record keeps of its request, so that it can be resolved again.
//!
//! A record is small, so large files are stored once for all machines, and the declaration says where.

use std::collections::HashMap;

use natron_bus::Bus;
use natron_schemas::{Content, Digest, Failure, Settings, code, request::MapEntry};
use serde_json::{Value as Json, json};

use crate::entry::{self, ATTACHMENTS};
use crate::inputs::{Attachments, Input};

/// The most bytes of files that a declaration holds itself, and so keeps for good.
const MAX_INLINE: usize = 32 * 1024;
const STORED: &str = "stored";

/// One entry of a declaration, and the attachments that it used.
#[derive(Clone)]
pub struct Part {
    pub entry: MapEntry,
    pub files: Vec<Input>,
}

impl Part {
    /// The files that are to be stored: the largest, until the rest are few enough.
    pub fn large_files(&self) -> Vec<&Input> {
        let mut files: Vec<_> = self.files.iter().collect();
        files.sort_by_key(|file| file.bytes.len());
        let mut total = 0;
        files.retain(|file| {
            total += file.bytes.len();
            total > MAX_INLINE
        });
        files
    }

    /// The entry with its files, each as a reference if it is among `stored`.
    pub fn into_entry(mut self, stored: &HashMap<String, Content>) -> MapEntry {
        let attachment = |file: &Input| match stored.get(&file.name) {
            Some(content @ Content::Stored { .. }) => json!({ STORED: content }),
            _ => entry::attachment(&file.bytes),
        };
        let attachments: Settings =
            self.files.iter().map(|file| (file.name.clone(), attachment(file))).collect();
        if !attachments.is_empty() {
            self.entry.overrides.insert(ATTACHMENTS.into(), attachments.into());
        }
        self.entry
    }
}

/// The stored files that a retry has fetched so far.
#[derive(Default)]
pub struct Fetched(HashMap<Digest, Input>);

impl Fetched {
    /// Takes the references out of `declaration`, and returns the files that they stand for.
    pub async fn files_of(
        &mut self,
        bus: &Bus,
        declaration: &mut [MapEntry],
    ) -> Result<Attachments, Failure> {
        let mut files = Attachments::new();
        for entry in declaration {
            let Some(attachments) = entry.overrides.get_mut(ATTACHMENTS).and_then(Json::as_object_mut) else {
                continue;
            };
            let reference = |(path, content): (&String, &Json)| {
                Some((path.clone(), serde_json::from_value::<Content>(content.get(STORED)?.clone()).ok()?))
            };
            for (path, content) in attachments.iter().filter_map(reference).collect::<Vec<_>>() {
                attachments.remove(&path);
                let id = Digest::of(&(&path, &content));
                if !self.0.contains_key(&id) {
                    let bytes = bus.fetch(&content).await.map_err(|failure| expired(&path, failure))?;
                    self.0.insert(id.clone(), Input::new(&path, bytes, None));
                }
                files.insert(path, self.0[&id].clone());
            }
        }
        Ok(files)
    }
}

fn expired(path: &str, failure: Failure) -> Failure {
    if failure.is(code::UNAVAILABLE) {
        return failure;
    }
    Failure::new(
        code::NOT_FOUND,
        format!("{path} was kept for only a week after it was sent; apply the map again"),
    )
}
