//! One try at ending instances. Those that come together share their calls, and still fail one by one.
//!
//! TerminateInstances is sent whatever DescribeInstances has said: that only tells what else there is to do.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use aws_sdk_ec2::{Client, types::InstanceStateChange};
use natron_bus::{Batcher, Window};
use natron_cloud::{Absence, Class, Ended, look_again};
use natron_schemas::{Code, Failure, InstanceState, MachineName, Placement, internal::cloud::Terminate};

use crate::{
    client::{Clients, Ec2},
    describe::{self, Described},
    error::classify,
    kept_volumes::{self, Owner},
    tags::{self, MAX_FILTER_VALUES},
};

const WINDOW: Window =
    Window { quiet: Duration::from_millis(100), longest: Duration::from_secs(3), size: 1000 };

struct Target {
    id: String,
    name: Option<MachineName>,
    is_spot: bool,
}

/// None if no call knew the instance.
type Outcome = Result<Option<Ended<Described>>, Failure>;
type ById = HashMap<String, Arc<Described>>;

pub struct Terminator(Batcher<Placement, Target, Outcome>);

impl Terminator {
    pub fn new(clients: Arc<Clients>, installation: &str) -> Self {
        let installation = installation.to_owned();
        Self(Batcher::new(WINDOW, move |placement, batch| {
            end_all(clients.to(&placement), installation.clone(), batch)
        }))
    }

    pub async fn end(&self, Terminate { step_id, placement, instance, .. }: &Terminate) -> Outcome {
        let name = step_id.as_ref().map(|step_id| step_id.machine.clone()).or(instance.name.clone());
        self.0
            .submit(placement.clone(), Target { id: instance.id.clone(), name, is_spot: instance.spot })
            .await?
    }
}

async fn end_all(ec2: Ec2, installation: String, batch: Vec<Target>) -> Result<Vec<Outcome>, Failure> {
    let mut seen = ById::new();
    let looked = ec2.describe_all(batch.iter().map(|target| target.id.as_str()).collect(), &mut seen).await;
    // A persistent spot request would replace its instance, so it goes first.
    let uncancelled = ec2.cancel_requests_of(&batch, &seen).await;
    let ending = || batch.iter().filter(|it| !uncancelled.contains_key(&it.id));
    let owners = ending().map(|it| Owner {
        id: &it.id,
        name: it.name.as_ref(),
        seen: seen.get(&it.id).map(|seen| &**seen),
    });
    let kept = ec2.tag_kept_volumes(&installation, owners.collect()).await;
    let ids = ending().map(|target| target.id.clone()).collect();
    let (changes, refused) = each_of(ids, |ids| ec2.terminate_instances(ids)).await;
    let refused: HashMap<_, _> = refused.into_iter().collect();

    let changes: HashMap<_, _> = changes.iter().filter_map(|it| Some((it.instance_id()?, it))).collect();
    let outcome = |target: &Target| {
        let id = &target.id;
        let before = seen.get(&target.id);
        if let Some(failure) = uncancelled.get(id) {
            return Err(failure.clone());
        }
        let reply = refused.get(id).map_or(Ok(changes.get(id.as_str()).copied()), Err);
        let Some(previous) = judge(id, before.map(|before| before.instance.state), reply)? else {
            // Unreadable is not absent.
            return looked.clone().map(|()| None);
        };
        let kept =
            kept_volumes::describe(&Vec::from_iter(kept.iter().filter(|volume| volume.instance == *id)));
        Ok(Some(Ended { previous: Some(previous), before: before.cloned(), kept }))
    };
    Ok(batch.iter().map(outcome).collect())
}

/// The state that the instance was in, if EC2 says that it is over now. None if EC2 does not know it.
fn judge(
    id: &str,
    listed: Option<InstanceState>,
    reply: Result<Option<&InstanceStateChange>, &Failure>,
) -> Result<Option<InstanceState>, Failure> {
    let is_listed_as_over = listed.is_some_and(InstanceState::is_over);
    match reply {
        Ok(Some(change)) if describe::state(change.current_state().and_then(|it| it.name())).is_over() => {
            Ok(listed.or(Some(describe::state(change.previous_state().and_then(|it| it.name())))))
        }
        Ok(_) if is_listed_as_over => Ok(listed),
        Ok(_) => Err(Failure::new(Code::NotVisibleYet, format!("EC2 did not confirm that {id} is ending"))),
        Err(failure) => match (classify(failure), listed) {
            (class, _) if class.is_passing() => Err(failure.clone()),
            _ if is_listed_as_over => Ok(listed),
            // A policy that goes by tags forbids ending what has none any more.
            (Class::Missing | Class::Forbidden, None) => Ok(None),
            (Class::Missing, Some(_)) => Err(Failure::new(Code::NotVisibleYet, &failure.message)),
            _ => Err(failure.clone()),
        },
    }
}

/// Makes an idempotent call for all ids, and returns its reply and the ids that failed. One bad id fails a whole
/// call, so the ids that its error names are set aside and the others are sent again.
async fn each_of<T: Default, F: Future<Output = Result<T, Failure>>>(
    mut ids: BTreeSet<String>,
    call: impl Fn(Vec<String>) -> F,
) -> (T, Vec<(String, Failure)>) {
    let mut failures = Vec::new();
    while !ids.is_empty() {
        let failure = match call(ids.iter().cloned().collect()).await {
            Ok(reply) => return (reply, failures),
            Err(failure) => failure,
        };
        let names_some = ids.iter().any(|id| failure.message.contains(id));
        let blamed = ids.extract_if(.., |id| !names_some || failure.message.contains(id.as_str()));
        failures.extend(blamed.map(|id| (id, failure.clone())));
    }
    (T::default(), failures)
}

impl Ec2 {
    /// Asks again for those that a reply leaves out.
    async fn describe_all(&self, mut ids: BTreeSet<&str>, seen: &mut ById) -> Result<(), Failure> {
        let mut absence = Absence::lasting(Duration::ZERO);
        loop {
            let found = self.instances_by_id(&Vec::from_iter(ids.iter().copied())).await?;
            seen.extend(found.into_iter().map(|it| (it.instance.id.clone(), Arc::new(it))));
            ids.retain(|id| !seen.contains_key(*id));
            if ids.is_empty() || absence.count() {
                return Ok(());
            }
            absence.pause().await;
        }
    }

    async fn terminate_instances(&self, ids: Vec<String>) -> Result<Vec<InstanceStateChange>, Failure> {
        self.pace_instances("TerminateInstances", ids.len()).await;
        let send = |ec2: Client| ec2.terminate_instances().set_instance_ids(Some(ids.clone())).send();
        Ok(self.call("TerminateInstances", send).await?.terminating_instances.unwrap_or_default())
    }

    /// Returns the failures, by the id of the instance.
    async fn cancel_requests_of(&self, batch: &[Target], seen: &ById) -> HashMap<String, Failure> {
        let mut requests = HashMap::new();
        let mut unseen = Vec::new();
        let mut failures = HashMap::new();
        for Target { id, is_spot, .. } in batch {
            match seen.get(id) {
                Some(before) => {
                    requests.extend(before.spot_request.clone().map(|request| (request, id.clone())))
                }
                None => unseen.extend(is_spot.then_some(id)),
            }
        }
        for ids in unseen.chunks(MAX_FILTER_VALUES) {
            match self.spot_requests_of(ids).await {
                Ok(found) => requests.extend(found),
                Err(failure) if classify(&failure).is_passing() => {
                    failures.extend(ids.iter().map(|id| ((*id).clone(), failure.clone())));
                }
                Err(failure) => tracing::warn!("a spot request may remain: {failure}"),
            }
        }
        for (request, failure) in self.cancel_spot_requests(requests.keys().cloned().collect()).await {
            failures.extend(requests.get(&request).map(|id| (id.clone(), failure)));
        }
        failures
    }

    /// Returns the requests that remain. One that EC2 goes on not knowing is as good as cancelled.
    pub async fn cancel_spot_requests(&self, requests: BTreeSet<String>) -> Vec<(String, Failure)> {
        let cancel = |ids: Vec<String>| async move {
            let send = |ec2: Client| {
                ec2.cancel_spot_instance_requests().set_spot_instance_request_ids(Some(ids.clone())).send()
            };
            self.call("CancelSpotInstanceRequests", send).await.map(drop)
        };
        let is_unknown = |(_, failure): &(String, Failure)| classify(failure) == Class::Missing;
        let cancel_all = || async { Ok(each_of(requests.clone(), cancel).await.1) };
        let refused = look_again(cancel_all, |refused| !refused.iter().any(is_unknown)).await;
        refused.into_iter().flatten().filter(|refusal| !is_unknown(refusal)).collect()
    }

    /// Each is the id of a request, and that of its instance.
    async fn spot_requests_of(&self, instances: &[&String]) -> Result<Vec<(String, String)>, Failure> {
        let filter = tags::filter("instance-id", instances);
        let send = |ec2: Client| ec2.describe_spot_instance_requests().filters(filter.clone()).send();
        let found = self.call("DescribeSpotInstanceRequests", send).await?.spot_instance_requests;
        let pairs =
            found.into_iter().flatten().filter_map(|it| it.spot_instance_request_id.zip(it.instance_id));
        Ok(pairs.filter(|(_, instance)| instances.contains(&instance)).collect())
    }
}
