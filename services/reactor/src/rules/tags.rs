//! A rule's `on`: globs over tags, or a schedule.

use glob::Pattern;
use natron_salt_config::{Node, Problem};
use natron_schemas::{cron::Schedule, event::Kind};

use super::Fields;
use crate::trigger::{OWN_TAGS, Source, Trigger};

#[derive(Default)]
pub struct Tags(Vec<Pattern>);

impl Tags {
    pub fn parse(node: &Node) -> Result<Self, Problem> {
        if node.items().is_empty() {
            return Err(Problem::at(&node.origin, "`on` is empty"));
        }
        node.items().iter().map(pattern).collect::<Result<_, _>>().map(Self)
    }

    pub fn matches(&self, trigger: &Trigger) -> bool {
        self.0
            .iter()
            .any(|glob| Source::of_tag(glob.as_str()) == trigger.source && glob.matches(&trigger.tag))
    }

    pub fn globs(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(Pattern::as_str)
    }
}

fn pattern(node: &Node) -> Result<Pattern, Problem> {
    let wrong = |why: &str| Problem::at(&node.origin, format!("`on` should be a glob over tags: {why}"));
    let text = node.text().ok_or_else(|| wrong("this is no text"))?;
    // As in Salt, `*` crosses slashes, so `**` means nothing more.
    let pattern = Pattern::new(&text.replace("**", "*")).map_err(|error| wrong(error.msg))?;
    if text.starts_with(OWN_TAGS)
        && !Kind::ALL.iter().any(|kind| pattern.matches(&format!("{OWN_TAGS}{kind}")))
    {
        let kinds = Vec::from_iter(Kind::ALL.iter().map(|kind| kind.name())).join(", ");
        return Err(Problem::at(&node.origin, format!("Natron has no event `{text}`"))
            .help(format!("its kinds are {kinds}")));
    }
    Ok(pattern)
}

pub fn schedule(node: &Node) -> Result<Schedule, Problem> {
    let fields = Fields::new(node, "`on`", &["cron", "timezone"])?;
    let cron = fields.require("cron")?.text().unwrap_or_default();
    let timezone = fields.get("timezone").map_or(Some("UTC".into()), Node::text).unwrap_or_default();
    Schedule::new(&cron, &timezone)
        .map_err(|(key, why)| Problem::at(&fields.get(key).unwrap_or(node).origin, why))
}
