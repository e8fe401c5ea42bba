//! Every subject, and how text from users becomes part of one.

use std::fmt::Write;

use crate::{JobId, MachineName};

pub const REQUEST: &str = "natron.v1.request";
pub const EVENT: &str = "natron.v1.event";
pub const LOG: &str = "natron.v1.log";
pub const HISTORY: &str = "natron.v1.history";
pub const SALT: &str = "natron.v1.salt";
pub const HOOK: &str = "natron.v1.hook";
pub const COMMAND: &str = "natron.v1.command";
pub const FACT: &str = "natron.v1.fact";
pub const DEAD_LETTER: &str = "natron.v1.dead";

/// Work queues. Each has the subject [`queue`], and a cloud's has a partition per placement below it.
pub const INVENTORY_QUEUE: &str = "inventory";
pub const REGISTRAR_QUEUE: &str = "registrar";
pub const BRIDGE_QUEUE: &str = "bridge";

pub fn queue(name: impl std::fmt::Display) -> String {
    format!("{COMMAND}.{name}")
}

/// Whether some subject matches both patterns.
pub fn overlap(one: &str, other: &str) -> bool {
    let mut one = one.split('.');
    let mut other = other.split('.');
    loop {
        match (one.next(), other.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(left), Some(right)) if left == right || left == "*" || right == "*" => {}
            _ => return false,
        }
    }
}

pub fn events_of(job: &JobId) -> String {
    format!("{EVENT}.{job}.*")
}

pub fn log_of(machine: &MachineName) -> String {
    format!("{LOG}.{}", machine.token())
}

/// Any text as one subject token or KV key. Distinct texts stay distinct: `web.1` is `web=2E1`.
pub fn token(text: &str) -> String {
    if text.is_empty() {
        return "=".into();
    }
    let mut token = String::with_capacity(text.len());
    for (position, byte) in text.bytes().enumerate() {
        // KV keys may not start with `_kv`.
        if byte.is_ascii_alphanumeric() || byte == b'-' || (byte == b'_' && position > 0) {
            token.push(byte.into());
        } else {
            let _ = write!(token, "={byte:02X}");
        }
    }
    token
}

/// Undoes [`token`].
pub fn text_of(token: &str) -> String {
    percent_encoding::percent_decode_str(&token.replace('=', "%")).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::token;

    #[test]
    fn wildcards_and_separators_stay_text() {
        assert_eq!(token("web-1_a"), "web-1_a");
        assert_eq!(token("a.*> =é"), "a=2E=2A=3E=20=3D=C3=A9");
        assert_eq!(token("_kv"), "=5Fkv");
        assert_eq!(token(""), "=");
    }
}
