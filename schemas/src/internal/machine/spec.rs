//! What was asked of a machine, and who may change that.

use crate::{
    internal::{
        balancer::{Balancer, Withdrawal},
        fact::Order,
        images::base_mark,
    },
    prelude::*,
    request::SpareStep,
};

/// What was asked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub placement: Placement,
    pub profile: Option<String>,
    /// None for an adopted machine.
    pub template: Option<TemplateId>,
    pub owner: Owner,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Vec<MachineName>,
    /// The job that made, adopted or failed to make it.
    pub last_job: Option<JobId>,
    /// The actor of the job that launched or adopted it.
    pub created_by: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: Policy,
    /// A later template, of which it has only what an update can change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub updated_to: Option<TemplateId>,
    /// Where its map's file was: see [`map_mark`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// The `expires` of its settings. `extend` does not change this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifetime: Option<Span>,
    /// A person has stopped it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_off: bool,
    /// Those with a bridge that may have its key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masters: Masters,
    #[serde(default, skip_serializing_if = "is_default")]
    pub balancers: Vec<Balancer>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub withdrawal: Option<Withdrawal>,
    /// See [`Guards::base_image`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub base_image: Option<String>,
    /// Its fleet keeps it ready, and out of its balancers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_spare: bool,
}

/// As much of a spec as it takes to make the machine again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Declaration {
    pub template: TemplateId,
    pub owner: Owner,
    pub requires: Vec<MachineName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
}

/// What may or must end a machine. It passes to the machine's replacement.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    #[serde(default, skip_serializing_if = "is_default")]
    pub protected: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expiry: Option<Expiry>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Expiry {
    pub at: Time,
    pub is_announced: bool,
}

impl Expiry {
    pub fn at(at: Time) -> Self {
        Self { at, is_announced: false }
    }
}

impl Spec {
    /// `earlier` is the machine that is resumed or replaced. Its end stays as it is, unless its settings have changed that.
    pub fn of(order: &Order, earlier: Option<&Self>, now: Time) -> Self {
        let kept = earlier.map(|earlier| earlier.policy).unwrap_or_default();
        let expiry = match earlier {
            Some(earlier) if !earlier.lifetime_differs(order) => kept.expiry,
            _ => order.lifetime.map(|lifetime| Expiry::at(now + lifetime.0)),
        };
        Self {
            placement: order.placement.clone(),
            profile: Some(order.profile.clone()),
            template: Some(order.template.clone()),
            owner: order.owner.clone(),
            requires: order.requires.clone(),
            last_job: Some(order.job.clone()),
            created_by: order.actor.clone(),
            policy: Policy { protected: kept.protected || order.protect, expiry },
            updated_to: None,
            source: order.source.clone(),
            lifetime: order.lifetime,
            is_off: false,
            masters: order.masters(),
            balancers: order.balancers.clone(),
            withdrawal: None,
            base_image: order.image.as_ref().map(|image| base_mark(&image.base)),
            is_spare: match order.spare {
                Some(step) => step == SpareStep::Make,
                // A person may replace or retry a spare, and only its fleet puts it into service.
                None => earlier.is_some_and(|earlier| earlier.is_spare),
            },
        }
    }

    /// An end that came from no known setting is left alone.
    pub fn lifetime_differs(&self, order: &Order) -> bool {
        self.lifetime != order.lifetime && (self.lifetime.is_some() || self.policy.expiry.is_none())
    }

    /// Why the order may not touch the machine that has this spec. A person who names a machine may.
    pub fn refusal_of(&self, name: &MachineName, order: &Order) -> Option<Failure> {
        let adopts = order.update.as_ref().is_some_and(|update| update.adopts);
        let changes = order.update.is_some() || order.replaces.is_some();
        let message = if !order.owner.is_named() {
            return None;
        } else if self.owner == order.owner {
            let (own, other) = self.source.as_ref().zip(order.source.as_ref())?;
            (changes && map_mark(own) != map_mark(other)).then(|| namesake_map(name, own, &self.owner))?
        } else if self.owner.is_named() {
            format!(
                "{name} belongs to {}; to move it, run `natron inventory forget {name}` and adopt it",
                self.owner
            )
        } else {
            // A record that was rebuilt from tags without an owner has no template either.
            let may_be_own = adopts || (changes && self.template.is_none());
            ((order.owner.is_fleet() || order.owner.is_image()) && !may_be_own)
                .then(|| format!("a machine that is not the fleet's has the name {name}"))?
        };
        Some(Failure::new(Code::OwnedByAnother, message))
    }

    /// For a machine that Natron did not make.
    pub fn adopted(placement: Placement) -> Self {
        Self {
            placement,
            profile: None,
            template: None,
            owner: Owner::default(),
            requires: Vec::new(),
            last_job: None,
            created_by: None,
            policy: Policy::default(),
            updated_to: None,
            source: None,
            lifetime: None,
            is_off: false,
            masters: Masters::default(),
            balancers: Vec::new(),
            withdrawal: None,
            base_image: None,
            is_spare: false,
        }
    }

    /// Then only the group may end its instance.
    pub fn is_in_group(&self) -> bool {
        self.owner.is_group()
    }

    pub fn declaration(&self) -> Option<Declaration> {
        let template = self.template.clone()?;
        let Self { owner, requires, source, .. } = self.clone();
        Some(Declaration { template, owner, requires, source })
    }
}

/// What is the same for a map in each of its checkouts, and short enough for a tag.
///
/// A map's source is its path, with `/./` after the root of its checkout if it is in one. A record that was rebuilt
/// from tags has only the mark, which has no slash.
pub fn map_mark(source: &str) -> String {
    if !source.contains('/') {
        return source.into();
    }
    format!("{:.8}", Digest::of(&source.rsplit("/./").next()))
}

pub fn namesake_map(name: &MachineName, source: &str, owner: &Owner) -> String {
    let own = owner.as_str().trim_start_matches("map:");
    let source =
        if source.contains('/') { source.replace("/./", "/") } else { format!("a file named {own}") };
    format!(
        "{name} was made by {source}, which may be another map of the same name. If it is this map, give `--as {own}`; \
         if not, give this one a name of its own with `--as NAME`"
    )
}

pub fn membership_of(name: &MachineName, group: &Owner) -> Failure {
    Failure::new(
        Code::Forbidden,
        format!("{name} belongs to {group}, and only that ends it; scale the group in"),
    )
}

pub fn protection_of(name: &MachineName) -> Failure {
    let message = format!("{name} is protected; if it is to go, run `natron unprotect {name}` first");
    Failure::new(Code::Protected, message)
}
