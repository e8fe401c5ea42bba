//! What the bridge relays from Salt's master.

use crate::{event::Attributes, prelude::*};

/// An event of the master, without secrets, on `natron.v1.salt.<tag>` with a token for each part of the tag.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SaltEvent {
    pub tag: String,
    pub data: Value,
    /// The minion that the master vouches for, if a minion sent it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sender: Option<String>,
    /// The master that it comes from, if that has a name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub master: Option<MasterName>,
    pub time: Time,
    /// The same on every bridge that saw this event.
    pub id: Digest,
}

impl SaltEvent {
    pub fn subject_of(tag: &str) -> String {
        const MAX_PARTS: usize = 12;
        let part = |text: &str| subject::token(&text.chars().take(128).collect::<String>());
        let parts: Vec<_> = tag.split('/').take(MAX_PARTS).map(part).collect();
        format!("{}.{}", subject::SALT, parts.join("."))
    }
}

impl Stored for SaltEvent {
    fn subject(&self) -> String {
        Self::subject_of(&self.tag)
    }

    fn id(&self) -> Option<String> {
        Some(self.id.0.clone())
    }

    fn attributes(&self) -> Option<Attributes> {
        let source =
            self.master.as_ref().map_or("/natron/salt".into(), |master| format!("/natron/salt/{master}"));
        Some(Attributes {
            kind: "natron.salt".into(),
            source,
            subject: Some(self.tag.clone()),
            time: self.time,
        })
    }
}
