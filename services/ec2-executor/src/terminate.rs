//! The `Terminate` command. Terminations that come together share their calls, and still fail one by one.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use natron_bus::{Batcher, Setback, Window};
use natron_schemas::{
    Digest, Failure, Instance, Placement, Time,
    cloud::Terminate,
    fact::{Answer, Fact},
    tag,
};

use crate::{
    Executor,
    client::{Connector, Ec2},
    describe::Sighting,
    error::{Class, NOT_VISIBLE_YET, unless_missing},
    tags,
};

const WINDOW: Window =
    Window { quiet: Duration::from_millis(100), longest: Duration::from_secs(3), size: 1000 };
/// For this long after its launch, an instance that EC2 does not show may yet appear.
const YOUNG: Duration = Duration::from_secs(300);

pub struct Doomed {
    id: String,
    leftovers_only: bool,
}

/// The instance as it was just before, or none if EC2 does not show it.
type Outcome = Result<Option<Sighting>, Failure>;

pub struct Terminator(Batcher<Placement, Doomed, Outcome>);

impl Terminator {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self(Batcher::new(WINDOW, move |placement, batch| terminate_all(connector.to(&placement), batch)))
    }
}

impl Executor {
    pub async fn terminate(&self, mut command: Terminate, is_repeat: bool) -> Result<(), Setback> {
        let bus = &self.context.bus;
        if let Some(ticket) = command.ticket.as_ref().filter(|_| is_repeat) {
            // Once a destroy has been given up, its machine may be wanted again.
            command.leftovers_only |= bus.is_stale(ticket).await?;
        }
        let outcome = self.end(&command).await;
        let Some(ticket) = command.ticket else { return Ok(outcome.map(drop)?) };
        let answer = match outcome {
            Ok(before) => Answer::Terminated { previous: before.map(|before| before.instance.state) },
            Err(failure) if Class::of(&failure).is_passing() => return Err(failure.into()),
            Err(failure) => Answer::Failed(failure),
        };
        Ok(bus.publish(&Fact::answer(ticket, answer)).await?)
    }

    async fn end(&self, command: &Terminate) -> Outcome {
        let Terminate { instance, placement, leftovers_only, .. } = command;
        let ec2 = self.connector.to(placement);
        let doomed = Doomed { id: instance.id.clone(), leftovers_only: *leftovers_only };
        let before = match self.terminator.0.submit(placement.clone(), doomed).await? {
            // No machine wanted it, so its protection is only what our own launch gave it.
            Err(failure) if command.ticket.is_none() && failure.is("OperationNotPermitted") => {
                return ec2.set_termination_protection(&instance.id, false).await.and(Err(failure));
            }
            outcome => outcome?,
        };
        let Some(before) = before else {
            if !leftovers_only && instance.launched.is_some_and(|at| Time::now().since(at) < YOUNG) {
                return Err(Failure::new(NOT_VISIBLE_YET, format!("EC2 does not show {} yet", instance.id)));
            }
            // Its tags are gone with it, so it may have had addresses. Who may not list them allocated none.
            return match ec2.release_addresses(&instance.id).await {
                Err(failure) if Class::of(&failure) != Class::Forbidden => Err(failure),
                _ => Ok(None),
            };
        };
        if before.asks_for(tags::RELEASE_ADDRESSES) && (!leftovers_only || before.instance.state.is_over()) {
            let released = ec2.release_addresses(&instance.id).await;
            released.map_err(|failure| {
                failure.context(format!("{} has ended, but its addresses remain", instance.id))
            })?;
        }
        if let Some(name) =
            name_when_destroyed(&before.instance).filter(|_| before.asks_for(tags::RENAME) && !leftovers_only)
        {
            ec2.create_tags(&instance.id, &tags::one(tag::NAME, name)).await?;
        }
        Ok(Some(before))
    }
}

/// None if it has no name, or has been renamed already.
fn name_when_destroyed(instance: &Instance) -> Option<String> {
    let suffix = format!("-DEL{:.32}", Digest::of_bytes(instance.id.as_bytes()));
    let name = instance.name.as_ref().filter(|name| !name.as_str().ends_with(&suffix))?;
    Some(format!("{name:.220}{suffix}"))
}

async fn terminate_all(ec2: Ec2, batch: Vec<Doomed>) -> Result<Vec<Outcome>, Failure> {
    let ids: BTreeSet<_> = batch.iter().map(|doomed| doomed.id.as_str()).collect();
    let found = ec2.instances_by_id(&Vec::from_iter(ids)).await?;
    let found: HashMap<_, _> = found.iter().map(|before| (before.instance.id.as_str(), before)).collect();
    let (mut living, mut spot_requests) = (BTreeSet::new(), HashMap::new());
    for (doomed, before) in batch.iter().filter_map(|doomed| Some((doomed, found.get(doomed.id.as_str())?))) {
        let (id, is_over) = (doomed.id.as_str(), before.instance.state.is_over());
        if !is_over && !doomed.leftovers_only {
            living.insert(id);
        }
        if let Some(request) = before.spot_request.as_deref().filter(|_| is_over || !doomed.leftovers_only) {
            spot_requests.insert(request, id);
        }
    }

    // A persistent spot request would replace its instance, so it goes first.
    let cancel = |requests| ec2.cancel_spot_requests(requests);
    let mut failures = HashMap::new();
    for (request, failure) in each_of(spot_requests.keys().copied().collect(), cancel).await {
        if let (Some(id), Err(failure)) = (spot_requests.get(request), unless_missing::<()>(Err(failure))) {
            living.remove(id);
            failures.insert(*id, failure);
        }
    }
    failures.extend(each_of(living, |ids| ec2.terminate_instances(ids)).await);

    let outcome = |doomed: &Doomed| match failures.get(doomed.id.as_str()) {
        Some(failure) if Class::of(failure) == Class::Missing => {
            Err(Failure::new(NOT_VISIBLE_YET, &failure.message))
        }
        Some(failure) => Err(failure.clone()),
        None => Ok(found.get(doomed.id.as_str()).map(|before| (*before).clone())),
    };
    Ok(batch.iter().map(outcome).collect())
}

/// Makes an idempotent call for all ids, and returns those that failed. One bad id fails a whole call, so the ids
/// that its error names are set aside and the others are sent again.
async fn each_of<F: Future<Output = Result<(), Failure>>>(
    mut ids: BTreeSet<&str>,
    call: impl Fn(Vec<String>) -> F,
) -> Vec<(&str, Failure)> {
    let mut failures = Vec::new();
    while !ids.is_empty() {
        let Err(failure) = call(ids.iter().map(|id| (*id).to_owned()).collect()).await else { break };
        let names_some = ids.iter().any(|id| failure.message.contains(id));
        let blamed = ids.extract_if(.., |id| !names_some || failure.message.contains(id));
        failures.extend(blamed.map(|id| (id, failure.clone())));
    }
    failures
}

impl Ec2 {
    async fn terminate_instances(&self, ids: Vec<String>) -> Result<(), Failure> {
        self.pace_instances("TerminateInstances", ids.len()).await;
        let send =
            |ec2: aws_sdk_ec2::Client| ec2.terminate_instances().set_instance_ids(Some(ids.clone())).send();
        self.call("TerminateInstances", send).await.map(drop)
    }

    async fn cancel_spot_requests(&self, ids: Vec<String>) -> Result<(), Failure> {
        let send = |ec2: aws_sdk_ec2::Client| {
            ec2.cancel_spot_instance_requests().set_spot_instance_request_ids(Some(ids.clone())).send()
        };
        self.call("CancelSpotInstanceRequests", send).await.map(drop)
    }

    pub async fn set_termination_protection(&self, id: &str, on: bool) -> Result<(), Failure> {
        let send = |ec2: aws_sdk_ec2::Client| {
            let value = aws_sdk_ec2::types::AttributeBooleanValue::builder().value(on).build();
            ec2.modify_instance_attribute().instance_id(id).disable_api_termination(value).send()
        };
        self.call("ModifyInstanceAttribute", send).await.map(drop)
    }
}
