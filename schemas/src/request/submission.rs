//! Any request: its name on the bus, and the mistakes that can be seen without the configuration.

use serde::Serializer;

use super::{
    Action, Adopt, Amend, Apply, Cancel, Destroy, Forget, MAX_BYTES, MAX_DEPTH, MAX_MACHINES, Provision,
    Release, Replace, Retry, Roll,
};
use crate::{fleet::FleetRequest, images::Bake, prelude::*};

/// Gives each kind of request its variant, and its names on the bus.
macro_rules! submission {
    ($($variant:ident($body:ty) = $kind:literal $(or $other_name:literal)?;)+) => {
        /// Any request. On the bus the subject gives the kind, and the body is the inner value alone.
        #[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
        #[non_exhaustive]
        pub enum Submission {
            $(#[serde(rename = $kind $(, alias = $other_name)?)] $variant($body),)+
        }

        /// Under its [`Submission::wire_name`], since a job is known by the digest of this.
        impl Serialize for Submission {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$variant(body) => serializer.collect_map([(self.wire_name(), body)]),)+
                }
            }
        }

        impl Submission {
            /// Each kind that has a second name on the wire, with that name.
            pub const OTHER_NAMES: &[(&str, &str)] = &[$($(($kind, $other_name),)?)+];

            /// What its job is listed under.
            pub fn kind(&self) -> &'static str {
                match self { $(Self::$variant(_) => $kind,)+ }
            }

            pub fn job(&self) -> &JobId {
                match self { $(Self::$variant(body) => &body.job,)+ }
            }

            pub fn job_mut(&mut self) -> &mut JobId {
                match self { $(Self::$variant(body) => &mut body.job,)+ }
            }

            pub fn encode(&self) -> Vec<u8> {
                match self { $(Self::$variant(body) => codec::encode(body),)+ }
            }

            fn read(kind: &str, body: &[u8]) -> Result<Self, Failure> {
                match kind {
                    $($kind $(| $other_name)? => codec::decode(body).map(Self::$variant),)+
                    _ => Err(Failure::new(Code::BadRequest, format!("there is no request of kind {kind:?}"))),
                }
            }
        }
    };
}

submission! {
    Provision(Provision) = "provision";
    Destroy(Destroy) = "destroy" or "destroy-in-order";
    Apply(Apply) = "apply" or "apply-map";
    Retry(Retry) = "retry";
    Action(Action) = "action";
    Cancel(Cancel) = "cancel";
    Adopt(Adopt) = "adopt";
    Replace(Replace) = "replace";
    Release(Release) = "release";
    Roll(Roll) = "roll";
    Amend(Amend) = "amend";
    Forget(Forget) = "forget";
    Fleet(FleetRequest) = "fleet";
    Bake(Bake) = "bake";
}

impl Submission {
    /// The last token of its subject.
    pub fn wire_name(&self) -> &'static str {
        match self {
            Self::Destroy(Destroy { requires: Some(_), .. }) => "destroy-in-order",
            Self::Apply(Apply { owner: Some(_), .. }) => "apply-map",
            other => other.kind(),
        }
    }

    pub fn subject(&self) -> String {
        format!("{}.{}", subject::REQUEST, self.wire_name())
    }

    /// Reads a request of the given kind, and holds it to the limits.
    pub fn decode(kind: &str, body: &[u8]) -> Result<Self, Failure> {
        check_body(body)?;
        let request = Self::read(kind, body)?;
        request.check()?;
        Ok(request)
    }

    /// The job id of a body that may be wrong in every other way.
    pub fn job_in(body: &[u8]) -> Option<JobId> {
        #[derive(Deserialize)]
        struct OnlyJob {
            job: JobId,
        }
        codec::decode(body).ok().map(|OnlyJob { job }| job)
    }

    /// The digest of the plan that it is held to, if its kind can have one.
    pub fn confirmed_mut(&mut self) -> Option<&mut Option<Digest>> {
        match self {
            Self::Provision(Provision { confirmed, .. })
            | Self::Apply(Apply { confirmed, .. })
            | Self::Destroy(Destroy { confirmed, .. })
            | Self::Fleet(FleetRequest { confirmed, .. })
            | Self::Replace(Replace { confirmed, .. }) => Some(confirmed),
            _ => None,
        }
    }

    /// The mistakes that can be seen without the configuration.
    pub fn check(&self) -> Result<(), Failure> {
        if *self.job() == JobId::system() {
            return refuse(format!("the job id {} is reserved", self.job()));
        }
        match self {
            Self::Provision(Provision { names, overrides, .. }) => {
                check_names(names, 1)?;
                check_depth(overrides)?;
                Failure::join(names.iter().filter_map(|name| name.check_new().err())).map_or(Ok(()), Err)
            }
            Self::Apply(apply) => check_apply(apply),
            Self::Action(Action { names, provider: None, .. }) if names.is_empty() => {
                refuse("an action needs machine names or a provider")
            }
            Self::Amend(Amend { protect: None, lifetime: None, .. }) => {
                refuse("give `protect` or `lifetime`")
            }
            Self::Destroy(Destroy { names, .. })
            | Self::Retry(Retry { names, .. })
            | Self::Replace(Replace { names, .. })
            | Self::Release(Release { names, .. })
            | Self::Roll(Roll { names, .. })
            | Self::Forget(Forget { names, .. })
            | Self::Amend(Amend { names, .. }) => check_names(names, 1),
            Self::Action(Action { names, .. }) | Self::Adopt(Adopt { names, .. }) => check_names(names, 0),
            Self::Fleet(request) => request.check().and(request.overrides().map_or(Ok(()), check_depth)),
            Self::Cancel(_) | Self::Bake(_) => Ok(()),
        }
    }
}

fn refuse(message: impl Into<String>) -> Result<(), Failure> {
    Err(Failure::new(Code::BadRequest, message))
}

fn check_apply(
    Apply { machines, overrides, only, owner, prune, replace, adopt, update, spare, .. }: &Apply,
) -> Result<(), Failure> {
    if owner.as_ref().map_or(*prune || *replace || *adopt || *update, |owner| !owner.is_named()) {
        return refuse("the owner is written `map:NAME`");
    }
    if spare.is_some() && !owner.as_ref().is_some_and(Owner::is_fleet) {
        return refuse("only a fleet has spares");
    }
    if *prune && !only.is_empty() {
        return refuse("a map that is pruned cannot be narrowed to some of its machines");
    }
    check_names(machines.iter().map(|entry| &entry.name), 0)?;
    check_names(only, 0)?;
    machines.iter().map(|entry| &entry.overrides).chain([overrides]).try_for_each(check_depth)
}

fn check_body(body: &[u8]) -> Result<(), Failure> {
    if body.len() > MAX_BYTES {
        let message = format!("the request has {} bytes; the limit is {MAX_BYTES}", body.len());
        return Err(Failure::new(Code::TooLarge, message));
    }
    // serde would also read a struct from a msgpack array, by position.
    if !codec::is_json(body) && !matches!(body.first(), Some(0x80..=0x8f | 0xde | 0xdf)) {
        return refuse("the body is neither a msgpack map nor a JSON object");
    }
    Ok(())
}

fn check_names<'a>(names: impl IntoIterator<Item = &'a MachineName>, at_least: usize) -> Result<(), Failure> {
    let mut seen = std::collections::HashSet::new();
    for name in names {
        if !(1..=256).contains(&name.as_str().chars().count()) {
            return Err(Failure::new(Code::BadName, "a machine name is empty or over 256 characters long"));
        }
        if !seen.insert(name) {
            return Err(Failure::new(Code::BadName, format!("the name {:?} is given twice", name.as_str())));
        }
        if seen.len() > MAX_MACHINES {
            return Err(Failure::new(
                Code::TooLarge,
                format!("a job can have at most {MAX_MACHINES} machines"),
            ));
        }
    }
    if seen.len() < at_least {
        return refuse("the request names no machine");
    }
    Ok(())
}

fn check_depth(settings: &Settings) -> Result<(), Failure> {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    if settings.values().any(|value| depth(value) >= MAX_DEPTH) {
        return Err(Failure::new(Code::TooLarge, format!("overrides can nest at most {MAX_DEPTH} deep")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_has_the_digest_of_its_body_under_the_name_that_it_was_sent_by() {
        for (kind, body) in [
            ("apply", json!({"job": "j", "machines": [{"profile": "web", "name": "a"}]})),
            ("apply-map", json!({"job": "j", "owner": "map:site.map", "prune": true})),
            ("destroy", json!({"job": "j", "names": ["a"]})),
            ("destroy-in-order", json!({"job": "j", "names": ["a"], "requires": {}})),
        ] {
            let request = Submission::decode(kind, body.to_string().as_bytes()).unwrap();
            assert_eq!(Digest::of(&request), Digest::of(&json!({kind: body})), "{kind}");
            assert_eq!(codec::decode(&codec::encode(&request)), Ok(request));
        }
    }
}
