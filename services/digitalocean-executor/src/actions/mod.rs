//! The `act` call: salt-cloud's actions on a droplet, and its functions of a provider.

mod catalogue;
mod droplets;
mod keys;
mod network;

use std::{collections::BTreeMap, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use natron_bus::{Bucket, Written};
use natron_schemas::{
    Digest, Failure, Instance,
    cloud::{Act, Acted},
    code,
};
use serde_json::Value;

use crate::{Executor, client::Api, error::NO_REPLY, prepare::text};

type Outcome = Result<Value, Failure>;

/// One run of an action or function.
struct Call {
    executor: Arc<Executor>,
    api: Api,
    operation: &'static Operation,
    args: BTreeMap<String, String>,
    instance: Option<Instance>,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Changes,
}

/// Whether it is run on machines (`-a`) or on a provider (`-f`).
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Action,
    Function,
}

struct Operation {
    name: &'static str,
    kind: Kind,
    effect: Effect,
    /// The arguments that it takes.
    takes: &'static [&'static str],
    run: fn(&Call) -> BoxFuture<'_, Outcome>,
}

macro_rules! operations {
    ($($name:ident($($takes:ident),*): $kind:ident, $effect:ident;)*) => {
        &[$(Operation {
            name: stringify!($name),
            kind: Kind::$kind,
            effect: Effect::$effect,
            takes: &[$(stringify!($takes)),*],
            run: |call| call.$name().boxed(),
        }),*]
    };
}

const OPERATIONS: &[Operation] = operations! {
    start(): Action, Changes;
    stop(): Action, Changes;
    reboot(): Action, Changes;
    show_instance(): Action, Reads;
    list_keypairs(): Function, Reads;
    show_keypair(keyname): Function, Reads;
    import_keypair(keyname, public_key): Function, Changes;
    create_key(name, public_key): Function, Changes;
    remove_key(id): Function, Changes;
    list_floating_ips(): Function, Reads;
    show_floating_ip(floating_ip): Function, Reads;
    create_floating_ip(droplet_id, region): Function, Changes;
    delete_floating_ip(floating_ip): Function, Changes;
    assign_floating_ip(floating_ip, droplet_id): Function, Changes;
    unassign_floating_ip(floating_ip): Function, Changes;
    post_dns_record(dns_domain, name, record_type, record_data): Function, Changes;
    show_pricing(profile, size): Function, Reads;
    list_nodes(): Function, Reads;
    list_nodes_full(): Function, Reads;
    avail_images(): Function, Reads;
    avail_locations(): Function, Reads;
    avail_sizes(): Function, Reads;
};

fn find(name: &str, on_instance: bool) -> Result<&'static Operation, Failure> {
    let problem = match OPERATIONS.iter().find(|operation| operation.name == name) {
        Some(Operation { kind: Kind::Action, .. }) if !on_instance => {
            format!("{name} is an action: use -a with a machine")
        }
        Some(Operation { kind: Kind::Function, .. }) if on_instance => {
            format!("{name} is a function: use -f with a provider")
        }
        Some(operation) => return Ok(operation),
        None if name == "destroy" => "Natron leaves out destroy: use `natron destroy`, or -d".into(),
        None => format!("DigitalOcean has no action or function named \"{name:.80}\""),
    };
    Err(Failure::new(code::UNSUPPORTED, problem))
}

impl Operation {
    fn mistake(&self, problem: impl std::fmt::Display) -> Failure {
        Failure::new(code::BAD_REQUEST, format!("{} {problem}", self.name))
    }
}

impl Executor {
    pub async fn act(self: Arc<Self>, question: Act) -> Result<Acted, Failure> {
        let Act { site, account, instance, action, args, token, .. } = question;
        let operation = find(&action, instance.is_some())?;
        if let Some(key) = args.keys().find(|key| !operation.takes.contains(&key.as_str())) {
            let takes =
                if operation.takes.is_empty() { "nothing".into() } else { operation.takes.join(", ") };
            return Err(operation.mistake(format!("does not take {key:.80}=; it takes {takes}")));
        }
        let call = Call {
            api: self.connector.locate(&site, account).await?,
            executor: self,
            operation,
            args,
            instance,
        };
        let result = match (operation.effect, token) {
            (Effect::Reads, _) => (operation.run)(&call).await?,
            (Effect::Changes, Some(token)) => call.run_once(&token).await?,
            (Effect::Changes, None) => {
                return Err(Failure::new(code::NOT_READ_ONLY, format!("{action} must be run as a job")));
            }
        };
        Ok(Acted {
            placement: site.in_account(call.api.account.id),
            result: Some(result),
            sealed_result: None,
        })
    }
}

impl Call {
    /// A repeat gets the first run's outcome. If that run died, it says so rather than, say, buy a second address.
    async fn run_once(&self, token: &Digest) -> Outcome {
        let notes = self.executor.context.bus.store::<Outcome>(Bucket::Leases);
        let key = format!("digitalocean.act.{token}");
        let doubt = format!("{} was interrupted, and may or may not have been done", self.operation.name);
        let doubt = Err(Failure::new(NO_REPLY, doubt));
        if notes.update(&key, &doubt, 0).await? == Written::Conflict {
            return notes.get(&key).await?.value.unwrap_or(doubt);
        }
        let outcome = (self.operation.run)(self).await;
        if let Err(failure) = notes.put(&key, &outcome).await {
            tracing::warn!("the outcome of {} could not be noted: {failure}", self.operation.name);
        }
        outcome
    }

    fn optional(&self, name: &str) -> Option<&str> {
        self.args.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn required(&self, name: &str) -> Result<&str, Failure> {
        self.optional(name).ok_or_else(|| self.operation.mistake(format!("needs {name}=")))
    }

    fn number(&self, name: &str) -> Result<u64, Failure> {
        self.required(name)?
            .parse()
            .map_err(|_| self.operation.mistake(format!("needs a whole number for {name}=")))
    }
}

/// salt-cloud's lists are mappings by one field. A second item with the same goes under its id, so neither is lost.
fn by(field: &str, items: impl IntoIterator<Item = Value>) -> Value {
    let mut listed = serde_json::Map::new();
    for item in items {
        let key = text(&item[field]);
        listed.insert(if listed.contains_key(&key) { text(&item["id"]) } else { key }, item);
    }
    listed.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_all_that_is_offered() {
        let manual = include_str!("../../../../docs/digitalocean.md");
        for Operation { name, .. } in OPERATIONS {
            assert!(manual.contains(&format!("`{name}`")), "docs/digitalocean.md lacks {name}");
        }
    }
}
