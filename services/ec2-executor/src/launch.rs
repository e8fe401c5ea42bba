//! The `Launch` command. Its ClientToken makes it safe to repeat; the care here is in calling it rejected.

use std::{collections::HashMap, time::Duration};

use natron_bus::Setback;
use natron_cloud::{ABSENCE, Absence};
use natron_schemas::{
    Failure, Instance,
    cloud::Launch,
    fact::{Fact, LaunchFact},
};

use crate::{
    Executor,
    client::Ec2,
    describe::Sighting,
    error::{Class, NO_REPLY},
    request,
};

/// How long an earlier try gets to show its instances after a refusal for want of room. EC2 looks at the token
/// before it looks for room, so such a refusal is all but proof.
const SETTLING_TIME: Duration = Duration::from_secs(15);

const FIRST_ATTEMPT: u32 = 0;

impl Executor {
    pub async fn launch(&self, launch: Launch, is_repeat: bool) -> Result<(), Setback> {
        let ec2 = self.connector.to(&launch.placement);
        let was_tried = is_repeat || launch.attempt > FIRST_ATTEMPT;
        if was_tried && self.is_settled(&launch).await? {
            return Ok(());
        }
        let fact = match self.run_instances(&ec2, &launch, was_tried).await {
            Ok(instances) => LaunchFact::Launched(instances),
            Err(failure) if Class::of(&failure).is_passing() => return Err(failure.into()),
            Err(failure) => {
                // This call launched nothing, which says nothing about any other call under the same token.
                let capacity = matches!(Class::of(&failure), Class::NoCapacity | Class::OverQuota);
                let found = match was_tried || failure.code.starts_with("Idempotent") {
                    true => {
                        ec2.await_earlier_try(&launch, if capacity { SETTLING_TIME } else { ABSENCE }).await?
                    }
                    false => ec2.launched(&launch).await.unwrap_or_default(),
                };
                match found.is_empty() {
                    true => LaunchFact::Rejected { capacity, failure },
                    false => LaunchFact::Launched(in_order(found)),
                }
            }
        };
        Ok(self.context.bus.publish(&Fact::Launch(launch.id, fact)).await?)
    }

    /// The members of a rejected launch have gone on, and EC2 might not refuse a late repeat.
    async fn is_settled(&self, launch: &Launch) -> Result<bool, Failure> {
        self.context.bus.launch_is_settled(&launch.id).await
    }

    async fn run_instances(
        &self,
        ec2: &Ec2,
        launch: &Launch,
        was_tried: bool,
    ) -> Result<Vec<Instance>, Failure> {
        // Looking is far cheaper than launching again: EC2 allows only two instances a second.
        if was_tried
            && let Ok(found) = ec2.launched(launch).await
            && found.len() == launch.members.len()
        {
            return Ok(in_order(found));
        }
        let settings = self.settings.open(&launch.settings).await?;
        ec2.pace_instances("RunInstances", launch.members.len()).await;
        let installation = &self.context.installation;
        let send = |ec2: aws_sdk_ec2::Client| {
            request::run_instances(ec2.run_instances(), launch, &settings, installation).send()
        };
        let reservation = ec2.call("RunInstances", send).await?;
        if reservation.instances().is_empty()
            || reservation.instances().iter().any(|it| it.instance_id.is_none())
        {
            let message = format!("EC2's reply to RunInstances for {} names no instance", launch.placement);
            return Err(Failure::new(NO_REPLY, message));
        }
        Ok(in_order(reservation.instances().iter().map(Sighting::from).collect()))
    }
}

impl Ec2 {
    async fn launched(&self, launch: &Launch) -> Result<Vec<Sighting>, Failure> {
        self.instances_by_launch(&[launch.id.as_str()]).await
    }

    /// All that any look has shown, since each can leave some out.
    async fn await_earlier_try(&self, launch: &Launch, time: Duration) -> Result<Vec<Sighting>, Failure> {
        let (mut found, mut absence) = (HashMap::new(), Absence::lasting(time));
        loop {
            found.extend(self.launched(launch).await?.into_iter().map(|it| (it.instance.id.clone(), it)));
            if found.len() >= launch.members.len() || absence.count() {
                return Ok(found.into_values().collect());
            }
            absence.pause().await;
        }
    }
}

fn in_order(mut found: Vec<Sighting>) -> Vec<Instance> {
    found.sort_by(|a, b| (a.launch_index, &a.instance.id).cmp(&(b.launch_index, &b.instance.id)));
    found.into_iter().map(|sighting| sighting.instance).collect()
}
