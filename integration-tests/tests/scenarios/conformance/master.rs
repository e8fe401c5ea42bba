//! Takes the bridge's place: it notes the keys that are accepted, and every accepted minion answers.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use natron_bus::{Bus, Settings};
use natron_runtime::{Context, Delivery, Environment, Queue};
use natron_schemas::{
    MasterName,
    internal::{
        bridge::{self, AcceptKey, DescribeMaster, JobResult, MinionReturn, RemoveKey, RunJob, Target},
        fact::{Answer, Fact},
    },
    subject,
};

/// Public keys, by minion id.
pub type Keys = Arc<Mutex<BTreeMap<String, String>>>;

pub async fn start(bus: Bus) -> Keys {
    let environment = Environment::new(
        "/nonexistent".into(),
        "/nonexistent".into(),
        std::sync::Arc::new(|| Ok(Settings::default())),
    )
    .unwrap();
    environment.awake.cancel();
    let (context, keys) = (Context::new("salt-bridge", bus.clone(), environment.into()), Keys::default());

    let describe = |_: DescribeMaster| async {
        Ok(bridge::Master {
            version: Some("3008.4".into()),
            identity: None,
            key_store_error: None,
            event_socket_error: None,
        })
    };
    let unnamed = MasterName::default();
    context.answer_for(&unnamed, describe).await.unwrap();

    let accepted = keys.clone();
    let accept = move |key: AcceptKey| {
        accepted.lock().unwrap().insert(key.minion, key.public_key);
        async { Ok(()) }
    };
    context.answer_for(&unnamed, accept).await.unwrap();

    let accepted = keys.clone();
    let run = move |job: RunJob| {
        let Target::Minions(minions) = job.target else { panic!("enrolment names its minion") };
        let (known, silent): (Vec<_>, _) =
            minions.into_iter().partition(|minion| accepted.lock().unwrap().contains_key(minion));
        let returns = known
            .into_iter()
            .map(|minion| (minion, MinionReturn { ok: true, problem: None, would_change: Vec::new() }))
            .collect();
        async { Ok(JobResult { jid: "1".into(), returns, silent }) }
    };
    context.answer_for(&unnamed, run).await.unwrap();

    let accepted = keys.clone();
    context.consume(Queue::commands(subject::BRIDGE_QUEUE, 8), move |work: Delivery<RemoveKey>| {
        accepted.lock().unwrap().remove(&work.body.minion);
        let bus = bus.clone();
        async move { Ok(bus.publish(&Fact::answer(work.body.step_id, Answer::KeyRemoved)).await?) }
    });
    context.bus.core().flush().await.unwrap();
    keys
}
