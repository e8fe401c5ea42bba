//! Target groups and Route 53. Calls about single machines are gathered, so that a batch of members costs one call.

mod dns;
mod target_groups;

use std::{sync::Arc, time::Duration};

use moka::future::Cache;
use natron_bus::{Batcher, Window};
use natron_runtime::Context;
use natron_schemas::{
    Code, Failure, Placement,
    internal::balancer::{ChangeTarget, CheckBalancer, CloudBalancer, DescribeTargets, Target, TargetState},
};

use self::{dns::Zone, target_groups::Group};
use crate::client::{Clients, Ec2};

/// Route 53 takes a thousand records in one change, and counts each that is overwritten twice.
const GATHERING: Window =
    Window { quiet: Duration::from_millis(40), longest: Duration::from_millis(500), size: 200 };
/// How long it is remembered what a name stands for.
const REMEMBERED: Duration = Duration::from_secs(600);

type Place = (Placement, CloudBalancer);
/// With the id of a DNS change that has yet to reach every name server.
type Changed = Result<Option<String>, Failure>;

#[derive(Clone)]
struct Balancers {
    directory: Directory,
    changes: Batcher<(Place, bool), Target, Changed>,
    looks: Batcher<Place, Vec<Target>, Vec<TargetState>>,
    propagation: Batcher<(Placement, String), (), ()>,
}

#[derive(Clone)]
struct Directory {
    clients: Arc<Clients>,
    installation: String,
    found: Cache<Place, Found>,
}

#[derive(Clone)]
enum Found {
    Group(Group),
    Zone(Zone),
}

pub async fn answer(context: &Context, clients: &Arc<Clients>) -> Result<(), Failure> {
    let found = Cache::builder().time_to_live(REMEMBERED).max_capacity(10_000).build();
    let directory = Directory { clients: clients.clone(), installation: context.installation.clone(), found };
    let balancers = Balancers::new(directory);
    let this = balancers.clone();
    context.answer(move |question| this.clone().change(question)).await?;
    let this = balancers.clone();
    context.answer(move |question| this.clone().describe(question)).await?;
    context.answer(move |question| balancers.directory.clone().check(question)).await
}

impl Balancers {
    fn new(directory: Directory) -> Self {
        let own = directory.clone();
        let changes =
            Batcher::new(GATHERING, move |(place, joins), targets| own.clone().change(place, joins, targets));
        let own = directory.clone();
        let looks = Batcher::new(Window { size: usize::MAX, ..GATHERING }, move |place, asked| {
            own.clone().describe(place, asked)
        });
        let clients = directory.clients.clone();
        let propagation =
            Batcher::new(GATHERING, move |(placement, id): (Placement, String), waiting: Vec<()>| {
                let aws = clients.to(&placement);
                async move { dns::await_propagation(&aws, &id).await.map(|()| waiting) }
            });
        Self { directory, changes, looks, propagation }
    }

    async fn change(
        self,
        ChangeTarget { placement, balancer, target, joins }: ChangeTarget,
    ) -> Result<(), Failure> {
        match self.changes.submit(((placement.clone(), balancer), joins), target).await.flatten() {
            // A balancer that is gone sends no clients.
            Err(failure) if failure.is(Code::NotFound) && !joins => Ok(()),
            Ok(Some(change)) => self.propagation.submit((placement, change), ()).await,
            outcome => outcome.map(drop),
        }
    }

    async fn describe(
        self,
        DescribeTargets { placement, balancer, targets }: DescribeTargets,
    ) -> Result<Vec<TargetState>, Failure> {
        if targets.is_empty() {
            return self.directory.find_anew(&(placement, balancer)).await.map(|_| Vec::new());
        }
        self.looks.submit((placement, balancer), targets).await
    }
}

impl Directory {
    async fn find_anew(&self, place: &Place) -> Result<Found, Failure> {
        let aws = self.clients.to(&place.0);
        let found = match &place.1 {
            CloudBalancer::TargetGroup(settings) => Found::Group(Group::find(&aws, settings).await?),
            CloudBalancer::Dns(record) => Found::Zone(Zone::find(&aws, record, &self.installation).await?),
        };
        self.found.insert(place.clone(), found.clone()).await;
        Ok(found)
    }

    /// If the work fails with what was remembered, the name may stand for another balancer by now.
    async fn with<T>(
        &self,
        place: &Place,
        work: impl AsyncFn(&Ec2, Found) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let aws = self.clients.to(&place.0);
        if let Some(found) = self.found.get(place).await {
            match work(&aws, found).await {
                Err(failure) if is_gone(&failure) => self.found.invalidate(place).await,
                outcome => return outcome,
            }
        }
        work(&aws, self.find_anew(place).await?).await
    }

    async fn change(self, place: Place, joins: bool, targets: Vec<Target>) -> Result<Vec<Changed>, Failure> {
        let change = async move |aws: &Ec2, found| match found {
            Found::Group(group) => group.change(aws, &targets, joins).await,
            Found::Zone(zone) => zone.change(aws, &targets, joins).await,
        };
        self.with(&place, change).await
    }

    async fn describe(self, place: Place, asked: Vec<Vec<Target>>) -> Result<Vec<Vec<TargetState>>, Failure> {
        let all = asked.concat();
        let describe = async move |aws: &Ec2, found| match found {
            Found::Group(group) => group.describe(aws, &all).await,
            Found::Zone(zone) => zone.describe(aws, &all).await,
        };
        let mut states = self.with(&place, describe).await?.into_iter();
        Ok(asked.iter().map(|targets| states.by_ref().take(targets.len()).collect()).collect())
    }

    async fn check(self, CheckBalancer { placement, balancer }: CheckBalancer) -> Result<(), Failure> {
        let aws = self.clients.to(&placement);
        match self.find_anew(&(placement, balancer)).await? {
            Found::Group(group) => group.check(&aws).await,
            Found::Zone(zone) => zone.check(&aws).await,
        }
    }
}

fn is_gone(failure: &Failure) -> bool {
    matches!(failure.code.of_cloud(), Some("TargetGroupNotFound" | "NoSuchHostedZone"))
}

/// For a call that is made to be refused, since these services have no dry run.
fn unless_denied<T>(outcome: Result<T, Failure>) -> Result<(), Failure> {
    match outcome {
        Err(failure) if failure.code.is_denied() || failure.code.of_cloud().is_none() => Err(failure),
        _ => Ok(()),
    }
}
