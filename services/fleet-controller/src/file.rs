//! Fleet files, with the line of each mistake.

use natron_salt_config::{Node, Origin, Problem, Value};
use natron_schemas::{
    JobId, Span,
    fleet::{
        Count, Drain, FleetChange, FleetRequest, FleetSpec, Health, MAX_COUNT, Repair, Rollout, Share,
        Spares, Spot, Window,
    },
};
use serde::de::DeserializeOwned;

const GUARDS: [&str; 5] = ["protect", "health", "function", "drain", "window"];

/// One fleet of a file. Its spec has no overrides yet, since those may name files and must be sealed.
pub struct Declared {
    pub name: String,
    pub spec: FleetSpec,
    pub overrides: Option<Node>,
    pub origin: Origin,
}

/// In a map these keys would be names of machines, which have no text for a value.
pub fn is_fleet_file(document: &Node) -> bool {
    let is_scalar = |fleet: &Node, key| fleet.get(key).and_then(Node::text).is_some();
    document.entries().any(|(_, fleet)| ["profile", "count", "names"].iter().any(|key| is_scalar(fleet, key)))
}

pub fn read(document: &Node) -> Result<Vec<Declared>, Problem> {
    let fleets: Vec<_> =
        document.entries().map(|(name, node)| fleet(node.key_text(name), node)).collect::<Result<_, _>>()?;
    if fleets.is_empty() {
        return Err(Problem::at(&document.origin, "the file declares no fleet"));
    }
    for (position, one) in fleets.iter().enumerate() {
        if let Some(other) = fleets[..position]
            .iter()
            .find(|other| other.spec.names == one.spec.names && one.spec.names.are_numbered())
        {
            return Err(Problem::at(
                &one.origin,
                format!("`{}` has the same `names` as `{}`", one.name, other.name),
            ));
        }
    }
    Ok(fleets)
}

fn fleet(name: String, node: &Node) -> Result<Declared, Problem> {
    let fields = Fields::of(
        node,
        "a fleet",
        "profile count names overrides protect health drain rollout repair spot max_age window spares",
    )?;
    let health = Health::default();
    let rollout = Rollout::default();
    let repair = Repair::default();
    let spec = FleetSpec {
        profile: fields.text("profile")?,
        count: match node
            .get("count")
            .and_then(Node::as_map)
            .and_then(|_| fields.section("count", "min max").transpose())
        {
            None => Count::Fixed(fields.count("count")?),
            Some(range) => {
                range.and_then(|it| Ok(Count::Range { min: it.count("min")?, max: it.count("max")? }))?
            }
        },
        spot: match node.get("spot").and_then(Node::as_bool) {
            Some(is_on) => is_on.then(Spot::default),
            None => fields.section("spot", "base share")?.map(|it| it.spot()).transpose()?,
        },
        max_age: fields.lifetime("max_age")?,
        spares: match fields.section("spares", "count state")? {
            None => None,
            Some(it) => {
                Some(Spares { count: it.count("count")?, state: it.optional("state")?.unwrap_or_default() })
            }
        },
        window: match fields.section("window", "cron for timezone")? {
            None => None,
            Some(it) => Some(Window {
                cron: it.text("cron")?,
                length: it.required("for")?,
                timezone: it.optional("timezone")?.unwrap_or_else(|| "UTC".into()),
            }),
        },
        names: match node.get("names").filter(|names| names.as_map().is_some()) {
            Some(names) => {
                return Err(Problem::at(&names.origin, "put quotes around `names`, since it starts with {"));
            }
            None => fields.required("names")?,
        },
        overrides: Default::default(),
        sealed_overrides: None,
        health: match fields.section("health", "function args kwargs timeout")? {
            None => health,
            Some(it) => Health {
                function: it.optional("function")?,
                args: it.0.get("args").map_or(&[][..], Node::items).iter().map(Node::to_json).collect(),
                kwargs: it.optional("kwargs")?.unwrap_or_default(),
                sealed_arguments: None,
                timeout: it.optional("timeout")?.unwrap_or(health.timeout),
            },
        },
        drain: match fields.section("drain", "state timeout")? {
            None => None,
            Some(it) => Some(Drain {
                state: it.required("state")?,
                timeout: it.optional("timeout")?.unwrap_or(Drain::TIMEOUT),
            }),
        },
        rollout: match fields.section("rollout", "canary batch soak on_failure")? {
            None => rollout,
            Some(it) => Rollout {
                canary: it.optional("canary")?.unwrap_or(rollout.canary),
                batch: it.optional("batch")?.unwrap_or(rollout.batch),
                soak: it.optional("soak")?.unwrap_or(rollout.soak),
                on_failure: it.optional("on_failure")?.unwrap_or(rollout.on_failure),
            },
        },
        repair: match node.get("repair").map(Node::as_bool) {
            Some(Some(is_on)) => is_on.then_some(repair),
            _ => Some(match fields.section("repair", "after at_most")? {
                None => repair,
                Some(it) => Repair {
                    after: it.optional("after")?.unwrap_or(repair.after),
                    at_most: it.optional("at_most")?.unwrap_or(repair.at_most),
                },
            }),
        },
    };
    if let Some(batch) =
        node.get("rollout").and_then(|rollout| rollout.get("batch")).filter(|_| spec.rollout.batch.of(1) == 0)
    {
        return Err(Problem::at(&batch.origin, "`batch` must be at least one machine"));
    }
    spec.check().map_err(|(path, why)| {
        let written = path.iter().fold(node, |section, key| section.get(key).unwrap_or(section));
        Problem::at(written.key_origin(), why)
    })?;
    let mut overrides = node.get("overrides").cloned();
    if let Some(overrides) = overrides.as_ref().filter(|overrides| overrides.as_map().is_none()) {
        return Err(Problem::at(
            &overrides.origin,
            format!("`overrides` should be a mapping, not {}", overrides.kind()),
        ));
    }
    if let Some(protect) = node.get("protect") {
        protect.as_bool().ok_or_else(|| Problem::at(&protect.origin, "`protect` should be True or False"))?;
        overrides.get_or_insert_with(|| Node::empty_map(&protect.origin)).insert("protect", protect.clone());
    }
    let origin = node.key_origin().clone();
    let request = FleetRequest::new(JobId::system(), name.clone(), FleetChange::Pause);
    request.check().map_err(|failure| Problem::at(&origin, failure.message))?;
    Ok(Declared { name, spec, overrides, origin })
}

/// A mapping whose keys are all known.
struct Fields<'a>(&'a Node);

impl<'a> Fields<'a> {
    fn of(node: &'a Node, what: &str, known: &str) -> Result<Self, Problem> {
        if node.as_map().is_none() {
            return Err(Problem::at(
                node.key_origin(),
                format!("{what} should be a mapping, not {}", node.kind()),
            ));
        }
        match node.entries().find(|(key, _)| !known.split(' ').any(|it| it == *key)) {
            Some((key, value)) => {
                let problem = Problem::at(value.key_origin(), format!("{what} has no setting `{key}`"));
                Err(problem
                    .help(format!("it takes {}", known.replace(' ', ", ")))
                    .suggest(key, known.split(' ')))
            }
            // An empty `protect:` or `health:` must not quietly mean none.
            None => match node.entries().find(|(key, value)| value.is_null() && GUARDS.contains(key)) {
                Some((key, value)) => Err(Problem::at(value.key_origin(), format!("`{key}` is empty"))
                    .help("fill it in, or remove it")),
                None => Ok(Self(node)),
            },
        }
    }

    fn section(&self, key: &str, known: &str) -> Result<Option<Self>, Problem> {
        self.0.get(key).map(|node| Self::of(node, &format!("`{key}`"), known)).transpose()
    }

    fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Problem> {
        let read = |node: &Node| {
            // As it was spelt, so that `soak: 1.000` is not taken for 1.
            let is_fraction = matches!(node.value, Value::Float(_));
            serde_json::from_value(if is_fraction { node.text().into() } else { node.to_json() })
                .map_err(|why| Problem::at(&node.origin, format!("`{key}`: {why}")))
        };
        self.0.get(key).map(read).transpose()
    }

    fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T, Problem> {
        self.optional(key)?.ok_or_else(|| self.lacks(key))
    }

    fn text(&self, key: &str) -> Result<String, Problem> {
        let node = self.0.get(key).ok_or_else(|| self.lacks(key))?;
        node.text()
            .ok_or_else(|| Problem::at(&node.origin, format!("`{key}` should be text, not {}", node.kind())))
    }

    fn spot(&self) -> Result<Spot, Problem> {
        let usual = Spot::default();
        let base = self.0.get("base").map(|_| self.count("base")).transpose()?;
        let share = self.optional("share")?.unwrap_or(usual.share);
        if let (Share::Count(number @ 1..), Some(node)) = (share, self.0.get("share")) {
            return Err(Problem::at(&node.origin, format!("`share` is a percentage; write {number}%")));
        }
        Ok(Spot { base: base.unwrap_or(usual.base), share })
    }

    /// A time that ends machines must have its unit.
    fn lifetime(&self, key: &str) -> Result<Option<Span>, Problem> {
        let Some(node) = self.0.get(key) else { return Ok(None) };
        Span::parse_lifetime(&self.text(key)?)
            .map_err(|why| Problem::at(&node.origin, format!("`{key}`: {why}")))
    }

    fn count(&self, key: &str) -> Result<u32, Problem> {
        let node = self.0.get(key).ok_or_else(|| self.lacks(key))?;
        let count = node.as_int().and_then(|count| count.try_into().ok()).filter(|count| *count <= MAX_COUNT);
        count.ok_or_else(|| {
            Problem::at(&node.origin, format!("`{key}` should be a whole number from 0 to {MAX_COUNT}"))
        })
    }

    fn lacks(&self, key: &str) -> Problem {
        Problem::at(self.0.key_origin(), format!("this needs `{key}`"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_has_its_line_and_cause() {
        for (more, expected) in [
            ("cont: 1", "no setting `cont`"),
            ("rollout: {batch: 0}", "at least one machine"),
            ("rollout: {batch: 140%}", "percentage"),
            ("rollout: {on_failure: stop}", "rollback"),
            ("repair: {after: soon}", "30s, 10m"),
            ("drain: {timeout: 5m}", "needs `state`"),
            ("health: [a]", "should be a mapping"),
            ("protect:", "`protect` is empty"),
            ("spot: {share: 120%}", "percentage"),
            ("spot: {base: -1}", "`base` should be a whole number"),
            ("max_age: 0s", "at once"),
            ("max_age: 30", "needs a unit"),
            ("spot: {share: 75}", "write 75%"),
            ("window: {cron: '0 2 * *', for: 1h}", "five fields"),
            ("window: {cron: '0 25 * * *', for: 1h}", "`cron`"),
            ("window: {cron: '0 2 30 2 *', for: 1h}", "never comes"),
            ("window: {cron: '0 2 * * *'}", "needs `for`"),
            ("window: {cron: '0 2 * * *', for: 1h, timezone: Europe/Berlim}", "no time zone"),
            ("rollout: {soak: 1.000}", "1.000"),
        ] {
            let text = format!("web:\n  profile: web\n  count: '3'\n  names: web{{n}}\n  {more}\n");
            let problem = read(&natron_salt_config::yaml::parse("f", text).unwrap()).err().unwrap();
            assert!(
                problem.message.contains(expected) && problem.origin.as_ref().unwrap().line == 5,
                "{problem}"
            );
        }
    }
}
