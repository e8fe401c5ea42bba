//! The five calls.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use natron_bus::{Bucket, Written};
use natron_schemas::{
    Code, Digest, Failure, Instance, Placement, Site,
    internal::cloud::{
        Act, Acted, Compare, Comparison, Console, ConsoleOutput, Handover, List, Listing, Prepare, Prepared,
    },
};
use serde_json::Value;

use super::state::Executor;
use crate::{
    absence::look_again,
    args::Args,
    driver::{Driver, PreparedLaunch},
    operation::{Effect, Invocation, Outcome},
};

impl<D: Driver> Executor<D> {
    pub async fn prepare(self: Arc<Self>, question: Prepare) -> Result<Prepared, Failure> {
        let Prepare { site, settings, replaces } = question;
        let given = self.open(&settings).await?;
        let (plan, handover) = match replaces {
            Some(old) => self
                .prepare_successor(site, &given, &old)
                .await
                .map(|(plan, handover)| (plan, Some(handover)))?,
            None => (self.driver.prepare(site, &given).await?, None),
        };
        let PreparedLaunch { placement, settings, choices, batch, warnings, image, pins } = plan;
        let alike = Digest::of(&settings);
        Ok(Prepared {
            placement,
            settings: self.seal(settings).await?,
            alike,
            choices,
            batch,
            warnings,
            image,
            pins,
            handover,
        })
    }

    /// The instance as it is now, unless several replies in a row leave it out.
    pub async fn look_for(
        &self,
        at: &Placement,
        instance: &Instance,
    ) -> Result<Option<Arc<D::Described>>, Failure> {
        look_again(|| self.driver.describe(at, instance, Duration::ZERO), Option::is_some).await
    }

    async fn prepare_successor(
        &self,
        site: Site,
        given: &D::Settings,
        old: &Instance,
    ) -> Result<(PreparedLaunch<D::Settings>, Handover), Failure> {
        let at = self.driver.locate(site.clone(), None).await?;
        let mut found = None;
        if !old.state.is_over() {
            let described = self.look_for(&at, old).await?;
            let unseen = || {
                Failure::new(Code::NotFound, format!("{} does not show {}", self.cloud.terms.cloud, old.id))
            };
            found = Some(described.ok_or_else(unseen)?);
        }
        let (inherited, handover) = self.driver.inherit(&at, old, found.as_deref(), given).await?;
        let mut handover = Handover { is_in_same_place: true, ..handover };
        match self.driver.prepare(site.clone(), &inherited).await {
            // Such as a volume in another zone.
            Err(obstacle) if obstacle.is(Code::BadConfig) && !handover.carried.is_empty() => {
                let plan = self.driver.prepare(site, given).await?;
                handover.obstacle = Some(obstacle.message);
                handover.lost.append(&mut handover.carried);
                Ok((plan, handover))
            }
            plan => Ok((plan?, handover)),
        }
    }

    pub async fn compare(self: Arc<Self>, question: Compare) -> Result<Vec<Comparison>, Failure> {
        let at = question.site.in_account(question.account);
        let settings = self.open(&question.settings).await?;
        // One that a reply has left out would pass for having no difference.
        let describing: Vec<_> =
            question.instances.iter().map(|instance| self.look_for(&at, instance)).collect();
        let described = try_join_all(describing).await?;
        let shown: Vec<_> = described.iter().flatten().cloned().collect();
        let compared = self.driver.compare(&at, &settings, &shown).await?.into_iter().zip(&shown);
        let mut compared =
            compared.map(|(one, found)| super::images::see_through_image(one, (**found).as_ref()));
        Ok(described
            .iter()
            .map(|found| found.as_ref().and_then(|_| compared.next()).unwrap_or_default())
            .collect())
    }

    pub async fn list(self: Arc<Self>, question: List) -> Result<Listing, Failure> {
        let placement = self.driver.locate(question.site, question.account).await?;
        let instances = self.driver.list(&placement, question.only, question.details).await?;
        Ok(Listing { placement, instances })
    }

    pub async fn console(self: Arc<Self>, question: Console) -> Result<ConsoleOutput, Failure> {
        let placement = question.site.in_account(question.account);
        self.driver.console(&placement, &question.instance, question.password).await
    }

    pub async fn act(self: Arc<Self>, question: Act) -> Result<Acted, Failure> {
        let Act { site, account, instance, action, args, token, reply_key } = question;
        let operation = D::OPERATIONS.find(self.cloud.terms.cloud, &action, instance.is_some())?;
        let args = Args::new(operation.name, args).only(operation.takes)?;
        if operation.effect != Effect::Reads && token.is_none() {
            return Err(Failure::new(Code::NotReadOnly, format!("{action} must be run as a job")));
        }
        let seal_to = reply_key.filter(|_| operation.effect == Effect::YieldsSecret);
        if operation.effect == Effect::YieldsSecret {
            // A key that is made and then cannot be sealed would be lost for good.
            let missing = || args.mistake("yields a secret, so it needs a reply_key");
            self.bus.seal_reply(seal_to.as_ref().ok_or_else(missing)?, &Value::Null)?;
        }
        let placement = self.driver.locate(site, account).await?;
        let call = self.driver.call(Invocation {
            placement: placement.clone(),
            args,
            instance,
            token: token.clone(),
        });
        let needs_record = operation.effect == Effect::Changes && !self.cloud.has_idempotency_tokens;
        let result = match token.filter(|_| needs_record) {
            Some(token) => self.run_once(&action, &token, (operation.run)(&call)).await?,
            None => (operation.run)(&call).await?,
        };
        let sealed_result = seal_to.map(|key| self.bus.seal_reply(&key, &result)).transpose()?;
        Ok(Acted { placement, result: sealed_result.is_none().then_some(result), sealed_result })
    }

    /// A repeat gets the first run's outcome. If that run died, it says so rather than, say, buy a second address.
    async fn run_once(&self, action: &str, token: &Digest, run: impl Future<Output = Outcome>) -> Outcome {
        let outcomes = self.bus.store::<Outcome>(Bucket::Leases);
        let key = format!("{}.act.{token}", self.cloud.driver);
        let doubt = Err(Failure::new(
            Code::CloudUnreachable,
            format!("{action} was interrupted, and may or may not have been done"),
        ));
        if outcomes.update(&key, &doubt, 0).await? == Written::Conflict {
            return outcomes.get(&key).await?.value.unwrap_or(doubt);
        }
        let outcome = run.await;
        if let Err(failure) = outcomes.put(&key, &outcome).await {
            tracing::warn!("the outcome of {action} could not be stored: {failure}");
        }
        outcome
    }
}
