//! Text for a POSIX shell.

/// `text` as one word. A NUL cannot be in a word, and is dropped.
pub fn quote(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}
