//! Images that cache what a profile installs.

use crate::prelude::*;

/// On `natron.v1.request.bake`. Its job succeeds once the profile has a current image.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bake {
    pub job: JobId,
    pub profile: String,
    /// In this region, whatever the files say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Option<String>,
    /// For a bake that the services begin: the builder's stored settings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub template: Option<TemplateId>,
}

/// Each image is held against the master's files and pillar as they are now.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Images {}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageList {
    pub images: Vec<ImageView>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageView {
    /// None while it is baking, and if that has failed.
    pub id: Option<String>,
    pub profile: String,
    pub provider: String,
    pub region: String,
    pub status: ImageStatus,
    pub created: Time,
    /// Each is `profile:NAME` or `fleet:NAME`.
    pub used_by: Vec<String>,
    /// The image that it is made from.
    pub base: String,
    /// Why it is stale or has failed, or how far its bake has come.
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ImageStatus {
    Baking,
    Current,
    Stale,
    Failed,
}
