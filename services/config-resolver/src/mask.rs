//! Keeps secrets out of what is shown.

use std::ops::Range;

use natron_salt_config::{Node, Origin, Value};

use crate::{keys, sdb};

pub const MASK: &str = "<secret>";

/// `node` with everything masked that is confidential or sits under a key that sounds so.
pub fn masked(node: &Node) -> Node {
    let mut node = node.clone();
    visit_secrets(&mut node, false, &mut |secret| secret.set_text(MASK));
    node
}

/// The texts that [`masked`] hides.
pub fn secrets(node: &Node) -> Vec<String> {
    let mut found = Vec::new();
    visit_secrets(&mut node.clone(), false, &mut |secret| found.extend(secret.text()));
    found
}

/// The line at `origin` and the place's bytes within it, with whatever follows a secret's key blotted out.
pub fn excerpt(origin: &Origin) -> Option<(String, Range<usize>)> {
    let (line, place) = origin.excerpt()?;
    let is_secret = |word: &str| word == "key" || keys::sounds_secret(word);
    let last_word =
        |end| line[..end].trim_end_matches([' ', '"', '\'']).rsplit([' ', '\t', '{', ',', '"', '\'']).next();
    // A line with no key of its own may be the inside of a private key or of a long password.
    let start =
        match line.match_indices([':', '=', ' ']).find(|(end, _)| last_word(*end).is_some_and(is_secret)) {
            Some((end, _)) => end + 1,
            None if !line.contains([':', '{']) && !line.trim_start().starts_with("- ") => 0,
            None => line.len(),
        };
    let blot = |letter: char| {
        if letter.is_ascii_whitespace() { letter.to_string() } else { "*".repeat(letter.len_utf8()) }
    };
    Some((line[..start].to_owned() + &line[start..].chars().map(blot).collect::<String>(), place))
}

fn visit_secrets(node: &mut Node, under_secret_key: bool, visit: &mut impl FnMut(&mut Node)) {
    let is_address = sdb::address(node).is_some();
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(|item| visit_secrets(item, under_secret_key, visit)),
        Value::Map(map) => {
            for (key, item) in map {
                visit_secrets(item, under_secret_key || keys::sounds_secret(key), visit);
            }
        }
        Value::Null | Value::Bool(_) => {}
        _ if node.confidential || (under_secret_key && !is_address) => visit(node),
        _ => {}
    }
}
