//! The `act` call: salt-cloud's actions on an instance, and its functions of a provider.

mod args;
mod catalogue;
mod instances;
mod key_pairs;
mod snapshots;
mod tagging;
mod volumes;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use natron_bus::Bus;
use natron_schemas::{
    Digest, Failure, Instance,
    cloud::{Act, Acted},
    code,
};
use serde_json::Value;

use self::args::Args;
use crate::{Executor, client::Ec2};

type Outcome = Result<Value, Failure>;

/// One run of an action or function.
struct Call {
    ec2: Ec2,
    bus: Bus,
    args: Args,
    instance: Option<Instance>,
    /// The same each time that the call is repeated.
    token: Option<Digest>,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Changes,
    YieldsSecret,
}

/// Whether it is run on machines (`-a`), on a provider (`-f`), or on either.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Action,
    Function,
    Either,
}

struct Operation {
    name: &'static str,
    kind: Kind,
    effect: Effect,
    /// The arguments that it takes. `*` is any.
    takes: &'static str,
    run: fn(&Call) -> BoxFuture<'_, Outcome>,
}

macro_rules! operations {
    ($($name:ident: $kind:ident, $effect:ident, $takes:literal;)*) => {
        &[$(Operation {
            name: stringify!($name),
            kind: Kind::$kind,
            effect: Effect::$effect,
            takes: $takes,
            run: |call| call.$name().boxed(),
        }),*]
    };
}

const OPERATIONS: &[Operation] = operations! {
    start: Action, Changes, "";
    stop: Action, Changes, "";
    reboot: Action, Changes, "";
    rename: Action, Changes, "newname";
    show_instance: Either, Reads, "name instance_id";
    get_tags: Either, Reads, "resource_id instance_id";
    set_tags: Either, Changes, "*";
    del_tags: Either, Changes, "tags resource_id instance_id";
    show_term_protect: Action, Reads, "";
    enable_term_protect: Action, Changes, "";
    disable_term_protect: Action, Changes, "";
    show_detailed_monitoring: Action, Reads, "";
    enable_detailed_monitoring: Action, Changes, "";
    disable_detailed_monitoring: Action, Changes, "";
    get_console_output: Action, Reads, "";
    get_password_data: Action, YieldsSecret, "key_file";
    attach_volume: Action, Changes, "volume_id device";
    detach_volume: Action, Changes, "volume_id";
    create_attach_volumes: Action, Changes, "volumes zone del_all_vols_on_destroy";
    show_delvol_on_destroy: Action, Reads, "device volume_id";
    delvol_on_destroy: Action, Changes, "device volume_id";
    keepvol_on_destroy: Action, Changes, "device volume_id";
    create_volume: Function, Changes, "zone size snapshot type iops throughput encrypted kmskeyid tags";
    describe_volumes: Function, Reads, "volume_id";
    show_volume: Function, Reads, "volume_id";
    delete_volume: Function, Changes, "volume_id";
    create_snapshot: Function, Changes, "volume_id description";
    copy_snapshot: Function, Changes, "source_region source_snapshot_id description";
    describe_snapshots: Function, Reads, "snapshot_id snapshot_ids owner restorable_by";
    delete_snapshot: Function, Changes, "snapshot_id";
    show_image: Function, Reads, "image";
    register_image: Function, Changes,
        "ami_name snapshot_id root_device_name volume_type description virtualization_type architecture";
    create_keypair: Function, YieldsSecret, "keyname";
    import_keypair: Function, Changes, "keyname public_key";
    show_keypair: Function, Reads, "keyname";
    delete_keypair: Function, Changes, "keyname";
    list_nodes: Function, Reads, "";
    list_nodes_min: Function, Reads, "";
    list_nodes_full: Function, Reads, "";
    avail_images: Function, Reads, "owner";
    avail_locations: Function, Reads, "";
    avail_sizes: Function, Reads, "";
};

/// What salt-cloud has and Natron leaves out, with what to do instead.
const LEFT_OUT: &[(&[&str], &str)] = &[
    (&["destroy"], "use `natron destroy`, or -d"),
    (&["list_nodes_select"], "use -S"),
    (&["show_pricing", "update_pricing"], "use the AWS Price List API"),
    (&["ssm_create_association", "ssm_describe_association"], "use `aws ssm`"),
    (&["request_instance", "query_instance", "wait_for_instance"], "it is a step of `natron create`"),
];

fn find(name: &str, on_instance: bool) -> Result<&'static Operation, Failure> {
    let problem = match OPERATIONS.iter().find(|operation| operation.name == name) {
        Some(Operation { kind: Kind::Action, .. }) if !on_instance => {
            format!("{name} is an action: use -a with a machine")
        }
        Some(Operation { kind: Kind::Function, .. }) if on_instance => {
            format!("{name} is a function: use -f with a provider")
        }
        Some(operation) => return Ok(operation),
        None => match LEFT_OUT.iter().find(|(names, _)| names.contains(&name)) {
            Some((_, instead)) => format!("Natron leaves out {name}: {instead}"),
            None => format!("EC2 has no action or function named \"{name:.80}\""),
        },
    };
    Err(Failure::new(code::UNSUPPORTED, problem))
}

impl Executor {
    pub async fn act(self: Arc<Self>, question: Act) -> Result<Acted, Failure> {
        let Act { site, account, instance, action, args, token, reply_key } = question;
        let operation = find(&action, instance.is_some())?;
        let args = Args::new(operation.name, args).only(operation.takes)?;
        if operation.effect != Effect::Reads && token.is_none() {
            return Err(Failure::new(code::NOT_READ_ONLY, format!("{action} must be run as a job")));
        }
        let seal_to = reply_key.filter(|_| operation.effect == Effect::YieldsSecret);
        let bus = self.context.bus.clone();
        if operation.effect == Effect::YieldsSecret {
            // A key that is made and then cannot be sealed would be lost for good.
            let missing = || {
                Failure::new(code::BAD_REQUEST, format!("{action} yields a secret, so it needs a reply_key"))
            };
            bus.seal_reply(seal_to.as_ref().ok_or_else(missing)?, &Value::Null)?;
        }
        let call = Call { ec2: self.connector.locate(site, account).await?, bus, args, instance, token };
        let result = (operation.run)(&call).await?;
        let sealed_result = seal_to.map(|key| call.bus.seal_reply(&key, &result)).transpose()?;
        Ok(Acted {
            placement: call.ec2.placement,
            result: sealed_result.is_none().then_some(result),
            sealed_result,
        })
    }
}

impl Call {
    /// The table lets actions run only with an instance.
    fn id(&self) -> &str {
        self.instance.as_ref().map_or("", |instance| &instance.id)
    }

    /// An idempotency token for one of the things that this call makes.
    fn token_for(&self, part: usize) -> String {
        Digest::of(&(&self.token, self.id(), part)).0
    }
}

/// salt-cloud gives many results as a pair: the items of the reply, and the URL that it called.
fn with_url(items: Vec<Value>, url: String) -> Value {
    Value::Array(vec![items.into(), url.into()])
}

/// The pair for a reply that is no list. There salt-cloud has no items; here the reply itself is the one item.
fn reply_with_url<T>((_, document): (T, crate::xml::Document)) -> Value {
    with_url(vec![document.fields], document.url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_all_that_is_offered_or_left_out() {
        let manual = include_str!("../../../../docs/ec2.md");
        let left_out = LEFT_OUT.iter().flat_map(|(names, _)| names.iter().copied());
        for name in OPERATIONS.iter().map(|operation| operation.name).chain(left_out) {
            assert!(manual.contains(&format!("`{name}`")), "docs/ec2.md lacks {name}");
        }
    }
}
