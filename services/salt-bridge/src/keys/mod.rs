//! Accepting and removing minion keys: decide, note the claim, then act, all under the store's lock.

mod adopted;
mod ownership;
mod prune;
mod rotation;
mod store;

use natron_bus::{Bucket, Bus, Entry, Store, Written};
use natron_schemas::{
    Code, Failure, MachineName,
    internal::{
        bridge::{AcceptKey, RemoveKey, RestoreKey},
        machine::Phase,
    },
    subject::token,
};

pub use self::store::check;
use self::{
    ownership::{Claim, Held, PublicKey},
    store::KeyStore,
};
use crate::{Bridge, master::Subscription};

/// The key of a machine that is being replaced.
#[derive(serde::Serialize, serde::Deserialize)]
struct SetAside {
    generation: u64,
    minion: String,
    key: PublicKey,
}

/// Whether the master has a key that was issued while it had no name. If there are none at all, this is `otherwise`.
pub async fn may_be_heir(
    bus: &Bus,
    master: &crate::master::Master,
    otherwise: bool,
) -> Result<bool, Failure> {
    let Some(store) = KeyStore::lock(master).await? else { return Ok(false) };
    let claims = bus.store::<Claim>(Bucket::Keys);
    let mut reader = claims.reader("*");
    let mut has_claims = false;
    while let Some(item) = reader.next_stored().await? {
        let Ok(Claim { key: Some(key), .. }) = item.decode() else { continue };
        has_claims = true;
        if store.read(&natron_schemas::subject::text_of(claims.key_of(&item.subject))).await?.accepted
            == Some(key)
        {
            return Ok(true);
        }
    }
    Ok(otherwise && !has_claims)
}

impl Bridge {
    /// Each master has notes of its own. Those of the unnamed one, and of its heir, have no prefix.
    pub(crate) fn own_key(&self, key: &str) -> String {
        if self.names.serves_unnamed { key.into() } else { format!("{key}.at.{}", self.names.own) }
    }

    fn aside(&self, machine: &MachineName) -> String {
        self.own_key(&format!("aside.{}", machine.token()))
    }

    /// A machine that had no accepted key gets none.
    pub async fn restore_key(
        &self,
        RestoreKey { master, step_id, id, set_aside_in }: &RestoreKey,
    ) -> Result<(), Failure> {
        // A master that has been down may not have removed the key yet. Accepting it anew fences that removal.
        let claim = self.claim_on(id).await?.value.filter(|claim| claim.step_id.machine == step_id.machine);
        let held =
            claim.filter(|claim| claim.step_id.generation <= *set_aside_in).and_then(|claim| claim.key);
        let kept = self.bus.store::<SetAside>(Bucket::Keys).get(&self.aside(&step_id.machine)).await?.value;
        let kept = kept.filter(|kept| kept.generation == *set_aside_in).map(|kept| (kept.minion, kept.key));
        let Some((minion, key)) = kept.or(held.map(|key| (id.clone(), key))) else { return Ok(()) };
        self.accept_key(AcceptKey {
            master: master.clone(),
            step_id: step_id.clone(),
            minion,
            public_key: key.0,
        })
        .await
    }

    pub async fn accept_key(&self, ask: AcceptKey) -> Result<(), Failure> {
        let minion = &ask.minion;
        MachineName::from(minion).check_new().map_err(|failure| failure.context("the minion id"))?;
        let _turn = self.key_turn.lock().await;
        let store = loop {
            match KeyStore::lock(&self.master).await? {
                Some(store) => break store,
                None => check(&self.master.config().await?)?,
            }
        };
        let noted = self.claim_on(minion).await?;
        let held = store.read(minion).await?;
        let standing = self.standing(&ask, noted.value.as_ref()).await?;
        let claim = ownership::accept(&ask, standing, &held)?;
        self.note(minion, &claim, &noted).await?;
        store.put(minion, PublicKey(ask.public_key), &held).await
    }

    /// Another machine's claim lapses with its record, as after a rename, since no destroy will ever end it.
    async fn standing<'a>(
        &self,
        ask: &AcceptKey,
        claim: Option<&'a Claim>,
    ) -> Result<Option<&'a Claim>, Failure> {
        let others = |claim: &&Claim| claim.step_id.machine != ask.step_id.machine && claim.key.is_some();
        let Some(Claim { step_id, .. }) = claim.filter(others) else { return Ok(claim) };
        let owner = self.bus.machine(&step_id.machine).await?;
        let lives = owner
            .is_some_and(|owner| owner.generation == step_id.generation && owner.phase() != Phase::Vacant);
        Ok(claim.filter(|_| lives))
    }

    pub async fn remove_key(&self, ask: &RemoveKey) -> Result<(), Failure> {
        // Others' machines have any name, and as an id it could be a glob or a path.
        if MachineName::from(&ask.minion).check_new().is_err() {
            return Ok(());
        }
        let id = if ask.adopted { self.id_of_adopted(ask).await? } else { Some(ask.minion.clone()) };
        let Some(minion) = &id else { return Ok(()) };
        let _turn = self.key_turn.lock().await;
        let Some(store) = KeyStore::lock(&self.master).await? else { return Ok(()) };
        let noted = self.claim_on(minion).await?;
        let held = store.read(minion).await?;
        let Some(claim) = ownership::remove(ask, noted.value.as_ref(), &held) else { return Ok(()) };
        if claim.replaces.is_some() && held.accepted.is_some() {
            self.note_rotation_is_due().await?;
            if let Some(key) = held.accepted.clone().filter(|_| ask.set_aside) {
                let kept = SetAside { generation: ask.step_id.generation, minion: minion.clone(), key };
                self.bus.store(Bucket::Keys).put(&self.aside(&ask.step_id.machine), &kept).await?;
            }
        }
        self.note(minion, &claim, &noted).await?;
        // With no key held, this still clears what else there may be of the id.
        let nothing_held = held == Held::default() && noted.value.is_some();
        if claim.replaces.is_some() || nothing_held { store.delete(minion).await } else { Ok(()) }
    }

    /// Accepts a pending key if it is the very one that was issued. A minion that waits asks every ten seconds.
    pub async fn accept_issued_keys(&self, mut sign_ins: Subscription) {
        while let Some(event) = sign_ins.recv().await {
            let data = event.data();
            if data["act"] == "pend"
                && let (Some(minion), Some(key)) = (data["id"].as_str(), data["pub"].as_str())
                && let Err(failure) = self.accept_if_issued(minion, PublicKey(key.into())).await
            {
                tracing::warn!(minion, "could not accept a pending key: {failure}");
            }
        }
    }

    async fn accept_if_issued(&self, minion: &str, offered: PublicKey) -> Result<(), Failure> {
        let issued =
            async || Ok::<_, Failure>(self.claim_on(minion).await?.value.and_then(|claim| claim.key));
        if issued().await? != Some(offered) {
            return Ok(());
        }
        // The event is only a hint, since minions can fire events too. What counts is what the master holds.
        let _turn = self.key_turn.lock().await;
        let Some(store) = KeyStore::lock(&self.master).await? else { return Ok(()) };
        let pending = store.read(minion).await?.pending;
        if pending.is_some() && pending == issued().await? {
            store.accept_pending(minion).await
        } else {
            Ok(())
        }
    }

    fn claims(&self) -> Store<Claim> {
        self.bus.store(Bucket::Keys)
    }

    async fn claim_on(&self, minion: &str) -> Result<Entry<Claim>, Failure> {
        self.claims().get(&self.own_key(&token(minion))).await
    }

    async fn note(&self, minion: &str, claim: &Claim, before: &Entry<Claim>) -> Result<(), Failure> {
        match self.claims().update(&self.own_key(&token(minion)), claim, before.revision).await? {
            Written::At(_) => Ok(()),
            Written::Conflict => Err(Failure::new(
                Code::Unavailable,
                format!("another bridge is changing the key of {minion}"),
            )),
        }
    }
}
