//! Takes the place of the registrar and the bridge, since two cores cannot run hundreds of real minions.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use natron_bus::{Bus, Settings};
use natron_runtime::{Context, Delivery, Environment, Queue};
use natron_schemas::{
    MasterName,
    internal::{
        bridge::{self, CheckMinions, DescribeMaster, JobResult, MinionReturn, Ping, RunJob, Target},
        deploy::RegistrarCommand,
        fact::{Answer, Fact},
    },
    subject,
};

/// Every machine enrols at once and is healthy, and states take `state_time`. Counts the minions that have run states.
pub async fn for_salt(bus: Bus, state_time: Duration) -> Result<Arc<AtomicUsize>> {
    let settings = Arc::new(|| Ok(Settings::default()));
    let environment = Environment::new("/nonexistent".into(), "/nonexistent".into(), settings)?;
    environment.awake.cancel();
    let context = Context::new("salt-bridge", bus.clone(), environment.into());
    let (master, runs) = (MasterName::default(), Arc::new(AtomicUsize::new(0)));

    let version = Some("3008.4".to_owned());
    let description =
        bridge::Master { version, identity: None, key_store_error: None, event_socket_error: None };
    context.answer_for(&master, move |_: DescribeMaster| std::future::ready(Ok(description.clone()))).await?;
    context.answer_for(&master, async |ping: Ping| Ok(ping.minions)).await?;
    context.answer_for(&master, async |_: CheckMinions| Ok(BTreeMap::new())).await?;
    let counted = runs.clone();
    let run = move |job: RunJob| {
        let counted = counted.clone();
        async move {
            let Target::Minions(minions) = job.target else { unreachable!("a roll names its minions") };
            if job.function.starts_with("state.") && !job.kwargs.contains_key("test") {
                tokio::time::sleep(state_time).await;
                counted.fetch_add(minions.len(), Ordering::Relaxed);
            }
            let success = MinionReturn { ok: true, problem: None, would_change: Vec::new() };
            let returns = minions.into_iter().map(|minion| (minion, success.clone())).collect();
            Ok(JobResult { jid: "1".into(), returns, silent: Vec::new() })
        }
    };
    context.answer_for(&master, run).await?;

    context.consume(
        Queue::commands(subject::REGISTRAR_QUEUE, 64),
        move |work: Delivery<RegistrarCommand>| {
            let bus = bus.clone();
            async move {
                let RegistrarCommand::Enrol(enrol) = work.body else {
                    unreachable!("nothing is changed or ended")
                };
                Ok(bus.publish(&Fact::answer(enrol.step_id, Answer::Enrolled)).await?)
            }
        },
    );
    Ok(runs)
}
