//! Spares, which run their first states again when they are taken, unless nothing has changed.

use std::time::Duration;

use natron_bus::{Bucket, Store};
use natron_salt_config::{Node, yaml};
use natron_schemas::{
    Digest, Failure,
    internal::{deploy::step, images::FingerprintStates},
};

use crate::{enrolment::Enrolment, first_run};

/// After that it is quicker to run the states than to find out whether they must be run.
const FINGERPRINT_TIMEOUT: Duration = Duration::from_secs(20);

impl Enrolment<'_> {
    /// It comes before the first runs, so that a change during them counts as a later one.
    pub async fn note_states(&self) -> Result<(), Failure> {
        let (notes, key) = self.states_note();
        notes.put(&key, &self.fingerprint().await).await
    }

    pub async fn take_spare(&self) -> Result<(), Failure> {
        let (notes, key) = self.states_note();
        let message = format!("waiting for the minion {}", self.order.enrolment.minion);
        self.announce(step::AWAITING_MINION, message, None).await;
        let (answered, now) = tokio::join!(self.await_minion(None, async { None }), self.fingerprint());
        answered?;
        if now.is_some() && notes.get(&key).await?.value.flatten() == now {
            self.log.write(
                "bootstrap",
                "natron: the master's files and the pillar are unchanged, so no state is run",
            );
            return Ok(());
        }
        self.make_first_runs(None).await
    }

    /// None if there are no first runs, or the master cannot tell.
    async fn fingerprint(&self) -> Option<Digest> {
        let enrolment = &self.order.enrolment;
        first_run::calls(&self.deploy).first()?;
        let settings = yaml::parse("minion", self.deploy.minion_file.as_ref()?.expose()).ok()?;
        let setting = |key| settings.get(key).and_then(Node::text);
        let question = FingerprintStates {
            master: enrolment.masters.each().into_iter().next()?,
            minion: enrolment.minion.clone(),
            saltenv: setting("saltenv").or_else(|| setting("environment")),
            pillarenv: setting("pillarenv"),
        };
        let answer = tokio::time::timeout(FINGERPRINT_TIMEOUT, self.bus.call(&question)).await.ok()?;
        answer
            .inspect_err(|why| {
                self.log.write("bootstrap", &format!("natron: its states are not known: {why}"))
            })
            .ok()
    }

    fn states_note(&self) -> (Store<Option<Digest>>, String) {
        (self.bus.store(Bucket::HostKeys), format!("states.{}", self.pin_name()))
    }
}
