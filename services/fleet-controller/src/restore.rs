//! A fleet's record from a backup, which may be far behind the cloud.

use natron_bus::{Bucket, Bus, Written, decode_record};
use natron_schemas::{Failure, Owner, Time};

use crate::record::{Fleet, Mode};

/// The fleet comes back paused and with no request under way. `living` says how many machines an owner has now.
pub async fn fleet(
    bus: &Bus,
    key: &str,
    body: &[u8],
    living: impl Fn(&Owner) -> usize,
) -> Result<Option<String>, Failure> {
    let Some(mut fleet) = decode_record::<Fleet>(key, body)?.filter(|it| !matches!(it.mode, Mode::Destroyed))
    else {
        return Ok(None);
    };
    fleet.mode = Mode::Paused("it was restored from a backup; apply its file, or resume it".into());
    fleet.requests.clear();
    fleet.jobs.clear();
    fleet.discards_data = false;
    // Its controller takes in whichever of the others exist.
    fleet.members.retain(|_, member| member.state.is_in_service() && member.update.is_none());
    fleet.interrupted.clear();
    fleet.spares = Default::default();
    // The ids of its jobs derive from this, and the next ones may have been used since.
    fleet.created = Time::now();
    fleet.scale(fleet.current.count.max(living(&fleet.owner()) as u32));
    let store = bus.store::<Fleet>(Bucket::Fleets);
    let known = store.for_update(key).await?;
    // What the bus has already is newer than any backup.
    let is_written =
        known.value.is_none() && store.update(key, &fleet, known.revision).await? != Written::Conflict;
    Ok(is_written.then_some(fleet.name))
}

/// An image's record, with no bake under way. Its first use finds out whether the cloud still has the image.
pub async fn image(bus: &Bus, key: &str, body: &[u8]) -> Result<(), Failure> {
    let Some(mut slot) = decode_record::<crate::images::Slot>(key, body)? else { return Ok(()) };
    slot.waiting.clear();
    slot.bake.iter_mut().for_each(|bake| bake.image = None);
    slot.end_bake(true, Time::now());
    bus.restore(Bucket::Images, key, &natron_schemas::codec::encode(&slot)).await
}
