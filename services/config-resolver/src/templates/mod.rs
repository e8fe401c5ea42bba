//! What was asked for a machine or for a fleet's revision: sealed, and stored under its hash with all of its files.
//!
//! A template has no machine's name in it, so machines that were asked for alike share one. Only this service writes
//! the bucket, so a template is as trusted as the files were.

pub mod migration;
pub mod pin;
pub mod sweep;

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use futures::{StreamExt, TryStreamExt, stream};
use natron_bus::{Bucket, Bus};
use natron_schemas::{
    Audience, Code, Content, Digest, Failure, MachineName, Sealable, Sealed, Settings, TemplateId,
    internal::resolve::Baseline, request::MapEntry,
};
use serde::{Deserialize, Serialize};

use crate::{
    entry::{BOXES, VARIABLES},
    inputs::{Attachments, Input},
};

const WRITES_AT_ONCE: usize = 64;

/// One entry of a request, and the attachments that it used.
#[derive(Clone)]
pub struct Part {
    pub entry: MapEntry,
    pub files: Vec<Input>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Template {
    /// The machine's own, with no name, and then that of its new master. They are screened again at each use.
    entries: Vec<MapEntry>,
    /// The files that came with the request.
    attachments: BTreeMap<String, Content>,
    /// None for a machine of format 1.
    pub baseline: Option<Baseline>,
    /// For a fleet's member, its revision's.
    pub base: Option<TemplateId>,
    /// For a fleet's revision.
    profile: Option<ProfileCopy>,
    /// Whether its machine is to become an image.
    #[serde(default, skip_serializing_if = "natron_schemas::is_default")]
    pub is_builder: bool,
}

/// The merged settings of the files, and the content of every file that they name. Credentials, SSH keys and `sdb://`
/// values are still read for each machine.
#[derive(Clone, Serialize, Deserialize)]
struct ProfileCopy {
    settings: Settings,
    files: BTreeMap<PathBuf, Content>,
}

impl Sealable for Template {
    const AUDIENCE: Audience = Audience::Resolver;
}

/// What it refers to is in clear, so that a sweep opens nothing.
#[derive(Serialize, Deserialize)]
struct Stored {
    sealed: Sealed<Template>,
    files: Vec<Digest>,
    base: Option<TemplateId>,
}

fn key_of(id: &TemplateId) -> String {
    format!("template.{id}")
}

impl Template {
    fn of_entries(mut entries: Vec<MapEntry>) -> Self {
        entries.iter_mut().take(1).for_each(|own| own.name = "".into());
        Self {
            entries,
            attachments: BTreeMap::new(),
            baseline: None,
            base: None,
            profile: None,
            is_builder: false,
        }
    }

    /// An operator's proof is sealed anew for each request, so only the digest that it stands under counts.
    pub fn id(&self) -> TemplateId {
        let mut asked = self.clone();
        let proofs = asked
            .entries
            .iter_mut()
            .filter_map(|entry| entry.overrides.get_mut(VARIABLES)?.get_mut(BOXES)?.as_object_mut());
        proofs.flat_map(|proofs| proofs.values_mut()).for_each(|proof| *proof = serde_json::Value::Null);
        TemplateId(Digest::of(&asked))
    }

    pub fn entries_for(&self, name: &MachineName) -> Vec<MapEntry> {
        let mut entries = self.entries.clone();
        entries.iter_mut().take(1).for_each(|own| own.name = name.clone());
        entries
    }

    /// Its files must have been stored.
    async fn store(&self, bus: &Bus) -> Result<(), Failure> {
        let own_files = self.profile.iter().flat_map(|profile| profile.files.values());
        let files = self.attachments.values().chain(own_files).filter_map(Bus::id_of).collect();
        let stored = Stored { sealed: bus.seal(self).await?, files, base: self.base.clone() };
        bus.store(Bucket::Templates).put(&key_of(&self.id()), &stored).await
    }
}

/// The templates of one request, and their files.
#[derive(Default)]
pub struct Drafts {
    templates: HashMap<TemplateId, Template>,
    files: HashMap<Digest, (Input, Content)>,
}

impl Drafts {
    pub fn template_of(&mut self, parts: &[Part], baseline: &Baseline) -> Template {
        let files = parts.iter().flat_map(|part| &part.files);
        Template {
            attachments: files.map(|file| (file.name.clone(), self.add_file(file))).collect(),
            baseline: Some(baseline.clone()),
            ..Template::of_entries(parts.iter().map(|part| part.entry.clone()).collect())
        }
    }

    /// `own` is the part of the machine that it builds for, with every file that came in the request.
    pub fn add_builder(
        &mut self,
        entry: MapEntry,
        own: Option<&Part>,
        base: Option<TemplateId>,
    ) -> TemplateId {
        let is_named = |file: &&Input| entry.overrides.values().any(|value| *value == *file.name);
        let files = own.iter().flat_map(|part| &part.files).filter(is_named);
        let attachments = files.map(|file| (file.name.clone(), self.add_file(file))).collect();
        self.add(Template { attachments, base, is_builder: true, ..Template::of_entries(vec![entry]) })
    }

    pub fn add(&mut self, template: Template) -> TemplateId {
        let id = template.id();
        self.templates.insert(id.clone(), template);
        id
    }

    fn add_file(&mut self, file: &Input) -> Content {
        let draft = || (file.clone(), Bus::content_of(&file.bytes));
        self.files.entry(file.digest.clone()).or_insert_with(draft).1.clone()
    }

    /// All is written even if it is there, which keeps a sweep that has begun from removing it.
    pub async fn store(self, bus: &Bus) -> Result<(), Failure> {
        for (file, _) in self.files.values() {
            bus.stash_in(Bucket::Templates, &file.bytes).await?;
        }
        let writes: Vec<_> = self.templates.values().map(|template| template.store(bus)).collect();
        stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).try_collect().await
    }
}

/// Reads templates and their files, each once.
pub struct Reader<'a> {
    bus: &'a Bus,
    templates: HashMap<TemplateId, Template>,
    files: HashMap<Digest, Input>,
}

impl<'a> Reader<'a> {
    pub fn new(bus: &'a Bus) -> Self {
        Self { bus, templates: HashMap::new(), files: HashMap::new() }
    }

    pub async fn template(&mut self, id: &TemplateId) -> Result<Template, Failure> {
        if !self.templates.contains_key(id) {
            self.templates.insert(id.clone(), load(self.bus, id).await?);
        }
        Ok(self.templates[id].clone())
    }

    pub async fn attachments(&mut self, template: &Template) -> Result<Attachments, Failure> {
        let mut attachments = Attachments::new();
        for (name, content) in &template.attachments {
            attachments.insert(name.clone(), self.file(name, content, None).await?);
        }
        Ok(attachments)
    }

    async fn file(&mut self, name: &str, content: &Content, path: Option<PathBuf>) -> Result<Input, Failure> {
        let key = Digest::of(&(name, content, &path));
        if !self.files.contains_key(&key) {
            let bytes = match self.bus.fetch_from(Bucket::Templates, content).await {
                Err(failure) if !failure.is(Code::Unavailable) => {
                    let message = format!("the stored copy of {name} is gone; apply the map or fleet again");
                    return Err(Failure::new(Code::NotFound, message));
                }
                bytes => bytes?,
            };
            self.files.insert(key.clone(), Input::new(name, bytes, path));
        }
        Ok(self.files[&key].clone())
    }
}

pub async fn load(bus: &Bus, id: &TemplateId) -> Result<Template, Failure> {
    let is_a_key = id.0.as_str().len() == 64 && id.0.as_str().bytes().all(|byte| byte.is_ascii_hexdigit());
    let gone = || {
        Failure::new(Code::NotFound, "the stored copy of its settings is gone; apply its map or fleet again")
    };
    if !is_a_key {
        return Err(gone());
    }
    match bus.store::<Stored>(Bucket::Templates).get(&key_of(id)).await?.value {
        Some(stored) => bus.open(&stored.sealed).await,
        None => migration::left_behind(bus, id).await?.ok_or_else(gone),
    }
}
