//! Which one machine does a name or an instance id mean?

use std::collections::BTreeMap;

use natron_bus::Records;
use natron_runtime::Context;
use natron_schemas::{
    Code, Failure, MachineName, Time,
    internal::{
        cloud::Selection,
        inventory::{Locate, Located, Survey, Surveyed, Target},
        machine::{MachineRecord, Phase},
        resolve::Sites,
    },
};

use crate::snapshot::{self, Observed, Snapshot};

pub async fn locate(context: Context, question: Locate) -> Result<Vec<Located>, Failure> {
    let Locate { names, provider, location } = question;
    let bus = &context.bus;
    let scope = Sites { provider, location };
    let mut records = Records::named(bus, names.clone()).await?;
    let is_unknown = |name: &&MachineName| {
        by_record(&records, &scope, name).is_none() && !records.unreadable.contains_key(name)
    };
    let unknown: Vec<_> = names.iter().filter(is_unknown).cloned().collect();
    let mut snapshot = Snapshot::default();
    if !unknown.is_empty() {
        // The records may know of regions that no file names.
        records = Records::all(bus).await?;
        let ids = unknown.iter().map(MachineName::to_string).filter(|name| looks_like_an_id(name)).collect();
        snapshot =
            Snapshot::take_twice(bus, &scope, &records, Some(Selection { names: unknown, ids })).await?;
    }
    let world = World::new(&context.installation, &scope, &records, &snapshot);
    let mut located: Vec<_> =
        names.into_iter().map(|asked| Located { found: world.find(&asked), asked }).collect();
    if scope != Sites::default() || located.iter().any(|one| looks_like_an_id(one.asked.as_str())) {
        spare_shared_keys(&context, &records, &mut located).await?;
    }
    Ok(located)
}

/// A narrowed search has not seen every namesake, and the key under that name may be one of theirs.
async fn spare_shared_keys(
    context: &Context,
    records: &Records,
    located: &mut [Located],
) -> Result<(), Failure> {
    let name_of = |target: &Target| target.minion.as_ref().and(target.instance.as_ref()?.name.clone());
    let mut targets: Vec<_> = located.iter_mut().filter_map(|one| one.found.as_mut().ok()).collect();
    let names: Vec<_> = targets.iter().filter_map(|target| name_of(target)).collect();
    if names.is_empty() {
        return Ok(());
    }
    let everywhere = Sites::default();
    let only = Some(Selection { names, ids: Vec::new() });
    let snapshot = Snapshot::take_twice(&context.bus, &everywhere, records, only).await?;
    let world = World::new(&context.installation, &everywhere, records, &snapshot);
    for target in &mut targets {
        if name_of(target).is_some_and(|name| !snapshot.unreadable.is_empty() || !world.is_sole_bearer(&name))
        {
            target.minion = None;
        }
    }
    Ok(())
}

pub async fn survey(context: Context, question: Survey) -> Result<Surveyed, Failure> {
    let scope = Sites { provider: question.provider, location: None };
    let records = Records::all(&context.bus).await?;
    let snapshot = Snapshot::take_twice(&context.bus, &scope, &records, None).await?;
    let world = World::new(&context.installation, &scope, &records, &snapshot);
    let in_scope = |target: &Target| snapshot::is_within(&scope, &target.placement);
    let recorded = records.values().filter_map(MachineRecord::target).filter(in_scope);
    let targets =
        recorded.chain(world.living.values().flatten().map(|seen| world.unrecorded_target(seen))).collect();
    Ok(Surveyed { targets, unreadable: snapshot.unreadable })
}

/// EC2's form, a number or a UUID.
fn looks_like_an_id(text: &str) -> bool {
    let is_hex = |digits: &str| digits.len() >= 8 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    text.strip_prefix("i-").is_some_and(is_hex)
        || (text.len() >= 6 && text.bytes().all(|byte| byte.is_ascii_digit()))
        || (text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && is_hex(&text.replace('-', "")))
}

/// Whether the record is the last word on its name, so that no cloud need be asked.
fn owns_its_name(machine: &MachineRecord) -> bool {
    machine.holds_something() || matches!(machine.phase(), Phase::Launching(_))
}

fn by_record(records: &Records, scope: &Sites, name: &MachineName) -> Option<Target> {
    let target = records.get(name).filter(|machine| owns_its_name(machine))?.target()?;
    snapshot::is_within(scope, &target.placement).then_some(target)
}

/// What is known, for deciding purely.
struct World<'a> {
    installation: &'a str,
    scope: &'a Sites,
    records: &'a Records,
    snapshot: &'a Snapshot,
    /// Living instances with no record, by name.
    living: BTreeMap<Option<MachineName>, Vec<Observed>>,
    /// What to say of a name that the cloud shows on a machine which has another.
    misnamed: BTreeMap<MachineName, String>,
}

impl<'a> World<'a> {
    fn new(installation: &'a str, scope: &'a Sites, records: &'a Records, snapshot: &'a Snapshot) -> Self {
        let mut living: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let now = Time::now();
        for seen in
            snapshot.unrecorded(records, now).into_iter().filter(|seen| !seen.instance.state.is_over())
        {
            living.entry(seen.instance.name.clone()).or_default().push(seen);
        }
        let misnamed = |machine: &MachineRecord| {
            let seen = snapshot.seen(machine).filter(|seen| !seen.state.is_over())?;
            seen.name.clone().zip(machine.name_mismatch(seen, now))
        };
        let misnamed = records.values().filter_map(misnamed).collect();
        Self { installation, scope, records, snapshot, living, misnamed }
    }

    fn find(&self, asked: &MachineName) -> Result<Target, Failure> {
        if let Some(failure) = self.records.unreadable.get(asked) {
            return Err(failure.clone());
        }
        if let Some(target) =
            by_record(self.records, self.scope, asked).or_else(|| self.recorded_and_seen(asked))
        {
            return Ok(target);
        }
        if looks_like_an_id(asked.as_str())
            && let Some(seen) = self.living.values().flatten().find(|seen| seen.instance.id == asked.as_str())
        {
            return self.if_ours(seen).map(|target| Target { name: asked.clone(), ..target });
        }
        if let Some(message) = self.misnamed.get(asked) {
            return Err(Failure::new(Code::Renamed, message));
        }
        let namesakes = self.living.get(&Some(asked.clone())).map_or(&[][..], Vec::as_slice);
        let place = |seen: &Observed| format!("{} in {}", seen.instance.id, seen.placement);
        // A provider whose driver Natron lacks can never be searched, so it holds up no machine that is found.
        let counts = |failure: &&Failure| namesakes.is_empty() || !failure.is(Code::Unsupported);
        match (namesakes, Failure::join(self.snapshot.unreadable.iter().filter(counts).cloned())) {
            ([_, _, ..], _) => {
                let places: Vec<_> = namesakes.iter().map(place).collect();
                let message =
                    format!("{asked} is ambiguous: {}; give --provider or an instance id", places.join(", "));
                Err(Failure::new(Code::Ambiguous, message))
            }
            ([seen], Some(failure)) => Err(failure.context(format!(
                "{asked} is {}, but there may be another; give --provider or the instance id",
                place(seen)
            ))),
            ([seen], None) => self.if_ours(seen),
            ([], failure) => {
                let unlaunched = self.records.get(asked).and_then(MachineRecord::target_or_leftovers);
                match (
                    unlaunched.filter(|target| snapshot::is_within(self.scope, &target.placement)),
                    failure,
                ) {
                    (_, Some(failure)) => Err(failure.context(format!("cannot tell whether {asked} exists"))),
                    (Some(target), None) => Ok(target),
                    (None, None) => {
                        let places = self.snapshot.read.len();
                        let message =
                            format!("no machine is named {asked} (accounts and regions searched: {places})");
                        Err(Failure::new(Code::NotFound, message))
                    }
                }
            }
        }
    }

    /// A recorded machine that was asked for by its id, or under another provider of the same account.
    fn recorded_and_seen(&self, asked: &MachineName) -> Option<Target> {
        let is_seen = |machine: &&MachineRecord| self.snapshot.seen(machine).is_some();
        let has_id =
            |machine: &&MachineRecord| machine.instance().is_some_and(|held| held.id == asked.as_str());
        let by_id = || looks_like_an_id(asked.as_str()).then(|| self.records.values().find(has_id)).flatten();
        self.records.get(asked).or_else(by_id).filter(is_seen)?.target()
    }

    fn if_ours(&self, seen: &Observed) -> Result<Target, Failure> {
        let unreadable = seen.instance.name.as_ref().and_then(|name| self.records.unreadable.get(name));
        match &seen.instance.installation {
            Some(own)
                if own == self.installation
                    && let Some(failure) = unreadable =>
            {
                Err(failure.clone())
            }
            Some(other) if other != self.installation => {
                let message = format!(
                    "{} in {} belongs to the Natron installation {other:?}",
                    seen.instance.id, seen.placement
                );
                Err(Failure::new(Code::OtherInstallation, message))
            }
            _ => Ok(self.unrecorded_target(seen)),
        }
    }

    fn is_sole_bearer(&self, name: &MachineName) -> bool {
        self.living.get(&Some(name.clone())).is_some_and(|bearers| bearers.len() == 1)
            && !self.records.get(name).is_some_and(owns_its_name)
    }

    fn unrecorded_target(&self, Observed { placement, instance }: &Observed) -> Target {
        // By id, a search has not seen the namesakes; `spare_shared_keys` looks for them.
        let own_name = instance.name.clone().filter(|name| self.is_sole_bearer(name));
        // salt-cloud names the key after the machine. Natron's own machines say what theirs is, if they have one.
        let minion = match instance.installation {
            Some(_) => own_name.as_ref().and(instance.minion.clone()),
            None => own_name.as_ref().filter(|name| name.check_new().is_ok()).map(MachineName::to_string),
        };
        Target {
            name: own_name.unwrap_or_else(|| instance.id.as_str().into()),
            generation: None,
            placement: placement.clone(),
            instance: Some(instance.clone()),
            minion,
        }
    }
}
