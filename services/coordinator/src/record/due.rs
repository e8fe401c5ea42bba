//! When a record next needs a look, in a form that fits a message header.

use natron_schemas::Time;

use super::Record;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Due {
    Never,
    At(Time),
    /// Its outbox is not empty.
    Unsent,
}

impl Due {
    pub fn of<L>(record: &Record<L>) -> Self {
        if record.outbox.is_empty() { record.due.map_or(Self::Never, Self::At) } else { Self::Unsent }
    }

    pub fn hint(self) -> String {
        match self {
            Self::Never => "never".into(),
            Self::At(time) => time.0.to_string(),
            Self::Unsent => "unsent".into(),
        }
    }

    pub fn from_hint(hint: &str) -> Option<Self> {
        match hint {
            "never" => Some(Self::Never),
            "unsent" => Some(Self::Unsent),
            time => time.parse().ok().map(Time).map(Self::At),
        }
    }
}
