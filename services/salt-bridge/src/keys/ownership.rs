//! Whose a minion id is, and so who may replace or remove its key. Pure.

use natron_schemas::{
    Code, Failure,
    internal::{
        StepId,
        bridge::{AcceptKey, RemoveKey},
    },
};
use serde::{Deserialize, Serialize};

/// What the bridge notes before it touches a key. It stays after the key has gone, to refuse late calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    #[serde(rename = "ticket")]
    pub step_id: StepId,
    /// The key that the master should hold. None once the machine is destroyed.
    pub key: Option<PublicKey>,
    /// What the master held when this was noted, and still holds if the bridge died just then.
    pub replaces: Option<PublicKey>,
}

/// PEM. Two are equal if they differ only in white space.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublicKey(pub String);

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        let significant = |character: &char| !character.is_whitespace();
        self.0.chars().filter(significant).eq(other.0.chars().filter(significant))
    }
}

/// What the master holds under one id.
#[derive(Debug, Default, PartialEq)]
pub struct Held {
    pub accepted: Option<PublicKey>,
    pub pending: Option<PublicKey>,
    pub rejected: bool,
}

impl Claim {
    fn covers(&self, key: &PublicKey) -> bool {
        [&self.key, &self.replaces].into_iter().flatten().any(|own| own == key)
    }
}

/// An accepted key that Natron did not issue. It is never replaced: its minion may only be switched off.
fn foreign_key<'a>(claim: Option<&Claim>, held: &'a Held) -> Option<&'a PublicKey> {
    held.accepted.as_ref().filter(|key| !claim.is_some_and(|claim| claim.covers(key)))
}

pub fn accept(ask: &AcceptKey, claim: Option<&Claim>, held: &Held) -> Result<Claim, Failure> {
    let AcceptKey { step_id, minion, public_key, .. } = ask;
    if let Some(claim) = claim {
        let destroyed = claim.key.is_none();
        if claim.step_id.machine == step_id.machine {
            if claim.step_id > *step_id || (destroyed && claim.step_id.generation == step_id.generation) {
                let message = format!("{} has been destroyed or enrolled again", step_id.machine);
                return Err(Failure::new(Code::Superseded, message));
            }
        } else if !destroyed {
            let message = format!(
                "the minion id {minion} belongs to the machine {}: destroy that, or choose another id",
                claim.step_id.machine
            );
            return Err(Failure::new(Code::KeyConflict, message));
        }
    }
    if held.rejected {
        let message =
            format!("the master has rejected the id {minion}: to allow it, run `salt-key -d {minion}`");
        return Err(Failure::new(Code::KeyConflict, message));
    }
    // A master with `auto_accept` may have taken the machine's own key already.
    if foreign_key(claim, held).is_some_and(|key| *key != PublicKey(public_key.clone())) {
        let message = format!(
            "the master has a key for {minion} that Natron did not issue: choose another name or, if that \
             minion is gone for good, run `salt-key -d {minion}` and then `natron retry {}`",
            step_id.machine
        );
        return Err(Failure::new(Code::KeyConflict, message));
    }
    Ok(Claim {
        step_id: step_id.clone(),
        key: Some(PublicKey(public_key.clone())),
        replaces: held.accepted.clone(),
    })
}

/// The claim to note, unless the id is not this machine's to give up. Its `replaces` is the key to delete.
pub fn remove(ask: &RemoveKey, claim: Option<&Claim>, held: &Held) -> Option<Claim> {
    let anothers = |claim: &Claim| {
        if claim.step_id.machine == ask.step_id.machine {
            claim.step_id.generation > ask.step_id.generation
        } else {
            claim.key.is_some()
        }
    };
    if claim.is_some_and(anothers) {
        return None;
    }
    let own = |key: &&PublicKey| ask.adopted || claim.is_some_and(|claim| claim.covers(key));
    let doomed = held.accepted.as_ref().or(held.pending.as_ref()).filter(own);
    Some(Claim { step_id: ask.step_id.clone(), key: None, replaces: doomed.cloned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step_id(machine: &str, generation: u64, attempt: u32) -> StepId {
        StepId { machine: machine.into(), generation, attempt }
    }

    fn key(text: &str) -> Option<PublicKey> {
        Some(PublicKey(text.into()))
    }

    fn holding(text: &str) -> Held {
        Held { accepted: key(text), ..Held::default() }
    }

    fn accepting(step_id: StepId, claim: Option<&Claim>, held: &Held) -> Result<Claim, Code> {
        let ask =
            AcceptKey { master: Default::default(), step_id, minion: "web".into(), public_key: "new".into() };
        accept(&ask, claim, held).map_err(|failure| failure.code)
    }

    fn removing(step_id: StepId, adopted: bool, claim: Option<&Claim>, held: &Held) -> Option<Claim> {
        remove(
            &RemoveKey {
                master: Default::default(),
                step_id,
                minion: "web".into(),
                adopted,
                set_aside: false,
            },
            claim,
            held,
        )
    }

    fn claim() -> Claim {
        Claim { step_id: step_id("a", 2, 5), key: key("own"), replaces: None }
    }

    #[test]
    fn only_the_same_or_a_later_step_id_of_the_machine_replaces_its_key() {
        let verdict = |step_id| accepting(step_id, Some(&claim()), &holding("own")).map(drop);
        assert_eq!(verdict(step_id("a", 2, 5)), Ok(()));
        assert_eq!(verdict(step_id("a", 3, 1)), Ok(()));
        assert_eq!(verdict(step_id("a", 2, 4)), Err(Code::Superseded));
        assert_eq!(verdict(step_id("b", 9, 9)), Err(Code::KeyConflict));
    }

    #[test]
    fn a_key_that_natron_did_not_issue_is_never_replaced() {
        assert_eq!(accepting(step_id("a", 1, 1), None, &holding("other")), Err(Code::KeyConflict));
        assert!(accepting(step_id("a", 1, 1), None, &holding("new")).is_ok());
    }

    #[test]
    fn a_rejection_is_never_overruled() {
        let held = Held { rejected: true, ..Held::default() };
        assert_eq!(accepting(step_id("a", 1, 1), None, &held), Err(Code::KeyConflict));
    }

    #[test]
    fn a_crash_between_the_note_and_the_write_makes_no_foreign_key_of_our_key() {
        let held = holding("o w n\r\n");
        let noted = accepting(step_id("a", 2, 6), Some(&claim()), &held).unwrap();
        assert_eq!(foreign_key(Some(&noted), &held), None);
        let noted = removing(step_id("a", 2, 7), false, Some(&noted), &held).unwrap();
        assert_eq!(removing(step_id("a", 2, 7), false, Some(&noted), &held).unwrap().replaces, key("own"));
    }

    #[test]
    fn a_removal_fences_its_generation_even_if_it_came_first() {
        let gone = removing(step_id("a", 2, 6), false, None, &Held::default()).unwrap();
        let verdict = |step_id| accepting(step_id, Some(&gone), &Held::default()).map(drop);
        assert_eq!(verdict(step_id("a", 2, 9)), Err(Code::Superseded));
        assert_eq!(verdict(step_id("a", 3, 1)), Ok(()));
        assert_eq!(verdict(step_id("b", 1, 1)), Ok(()));
    }

    #[test]
    fn a_key_that_is_no_longer_the_machines_stays() {
        assert_eq!(removing(step_id("a", 1, 9), true, Some(&claim()), &holding("own")), None);
        assert_eq!(removing(step_id("b", 9, 9), true, Some(&claim()), &holding("own")), None);
        let doomed = |adopted| removing(step_id("a", 2, 6), adopted, Some(&claim()), &holding("other"));
        assert_eq!(doomed(false).unwrap().replaces, None);
        assert_eq!(doomed(true).unwrap().replaces, key("other"));
    }
}
