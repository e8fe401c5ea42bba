//! How images are asked for, made and judged. The fleet-controller keeps their records.

use crate::{internal::cloud::LaunchSettings, prelude::*};

/// On a baked image, this file holds the digest of its [`Recipe`].
pub const MARK_FILE: &str = "/etc/natron-image";

/// All that a profile's settings put into an image.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recipe {
    /// Of the settings that shape the disk.
    pub digest: Digest,
    pub states: Vec<String>,
    /// The keys of the pillar that the states see.
    pub pillar: Vec<String>,
    pub max_age: Span,
    pub saltenv: Option<String>,
    pub pillarenv: Option<String>,
    /// Otherwise the builder gets the master's version of Salt.
    pub names_a_version: bool,
    /// Whether a request has changed one of those settings.
    pub is_overridden: bool,
}

/// A wish for an image, in one account and region.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Wish {
    pub profile: String,
    pub placement: Placement,
    /// The id of the profile's own image.
    pub base: String,
    pub recipe: Recipe,
    pub masters: Masters,
    pub builder: Builder,
}

/// How to launch the machine that becomes the image.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Builder {
    pub template: TemplateId,
    /// The template of the fleet's revision that it is for.
    pub revision: Option<TemplateId>,
}

impl Wish {
    /// Wishes with one key share their image.
    pub fn key(&self) -> Digest {
        let Self { profile, placement, base, recipe, masters, .. } = self;
        Digest::of(&(profile, placement.partition(), &placement.region, base, &recipe.digest, masters))
    }
}

/// What an instance's tag says of the image that its own was baked from.
pub fn base_mark(image: &str) -> String {
    format!("{:.8}", Digest::of(&image))
}

/// The current image, if there is one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindImage {
    pub wish: Wish,
    /// Have one baked for later, if there is none.
    pub may_bake: bool,
}

/// Puts the job among those that wait for the image. `Concluded` follows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AwaitImage {
    pub job: JobId,
    pub wish: Wish,
}

/// What a builder's template wishes for under today's files. None if its profile has gone, or has no `bake`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RenewWish(pub TemplateId);

/// An image that Natron has made, or begun. Its name is stored first, and no other image has it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamedImage {
    pub placement: Placement,
    pub name: String,
}

/// Begins an image of a stopped instance, unless there is one of this name. Gives its id once it can be launched.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaptureImage {
    pub image: NamedImage,
    pub instance: String,
}

/// Its id, if it can be launched.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DescribeImage(pub NamedImage);

/// Removes it with its snapshots, however far it has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RemoveImage(pub NamedImage);

/// The prepared settings with another image in them, and their digest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UseImage {
    pub driver: Driver,
    pub settings: Sealed<LaunchSettings>,
    pub image: String,
}

/// The image that an order launches in place of its profile's own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BakedImage {
    pub id: String,
    pub base: String,
}

/// Asks a builder's minion what it has had from the master.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InspectBuilder {
    pub master: MasterName,
    pub minion: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inspection {
    /// The keys at the top of its pillar.
    pub pillar: Vec<String>,
    pub grains: Value,
    /// The SHA-256 of each file that it has fetched, by `ENVIRONMENT/PATH`.
    pub files: BTreeMap<String, String>,
}

/// Asks the master what a builder would get from it now.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReadIngredients {
    pub master: MasterName,
    /// The pillar is that of a minion with this id and these grains.
    pub id: String,
    pub grains: Value,
    pub saltenv: Option<String>,
    pub pillarenv: Option<String>,
    pub pillar: Vec<String>,
    /// Also the pillar's values, which then stand in the master's job cache, and the shadows of the whole tree.
    pub before_states: bool,
    pub files: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    pub ingredients: Ingredients,
    /// See [`ReadIngredients::before_states`]. They must not be stored.
    pub values: BTreeMap<String, Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ingredients {
    pub salt_version: String,
    /// A digest for each key that was asked for. One that the pillar lacks is left out.
    pub pillar: BTreeMap<String, String>,

    /// As [`Inspection::files`]. One that the master lacks is left out.
    pub files: BTreeMap<String, String>,
    /// A digest of the names in each folder that a state may have copied whole.
    pub folders: BTreeMap<String, String>,
    /// State files that Salt would take in place of one in `files`.
    pub shadows: Vec<String>,
}

/// A digest of the master's files and of the minion's pillar, which tells nothing of either.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FingerprintStates {
    pub master: MasterName,
    pub minion: String,
    pub saltenv: Option<String>,
    pub pillarenv: Option<String>,
}

/// On a builder: the `localconfig` of its states.
pub const BUILDER_CONFIG: &str = "/etc/salt/natron-builder/states.conf";
