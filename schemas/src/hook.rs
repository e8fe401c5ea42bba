//! What other systems have posted to the gateway.

use crate::{event::Attributes, prelude::*};

/// A body must fit in one message, beside what is said of it.
pub const MAX_BYTES: usize = 512 * 1024;

/// On `natron.v1.hook.<name>`. Rules know it by the tag `hook/NAME`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HookEvent {
    pub name: String,
    /// The body as it was posted. It is no more to be trusted than a minion's event.
    pub data: Value,
    /// The holder of the token. None if it came with a signature.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sender: Option<String>,
    pub time: Time,
    /// The same for each delivery that has the same key.
    pub id: Digest,
}

pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && (1..=64).contains(&name.len()) {
        return Ok(());
    }
    Err("a hook's name has up to 64 letters, digits, '.', '_' and '-'".into())
}

impl Stored for HookEvent {
    fn subject(&self) -> String {
        format!("{}.{}", subject::HOOK, subject::token(&self.name))
    }

    fn id(&self) -> Option<String> {
        Some(self.id.to_string())
    }

    fn attributes(&self) -> Option<Attributes> {
        let source = format!("/natron/hooks/{}", self.name);
        Some(Attributes { kind: "natron.hook".into(), source, subject: None, time: self.time })
    }
}
