//! What the coordinator and clients ask: a change, its plan, and the list of fleets.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use natron_bus::{Bucket, Bus, CancellationToken, Listed, Store, Unreadable, Written, trace::Parent};
use natron_client::Client;
use natron_runtime::{MachineWatch, Shared};
use natron_schemas::{
    Code, Failure, JobId, MachineName, Owner, Site, TemplateId, Time,
    fleet::{
        FleetChange, FleetPlan, FleetRequest, FleetSpec, FleetView, Fleets, PlannedFleet, RevisionList,
        Revisions, RollAction, StateTest, Status, Summary,
    },
    internal::{
        fleets::{ChangeFleet, Review, ReviewFleet},
        resolve::{Markets, Pin},
    },
    query::{Change, Drift, MachinePage, Machines, Remedy, Verb},
    request::{Apply, MapEntry, Provision, RollTask, Submission},
    subject::token,
};

use crate::{
    change::{self, Found, Obstacles, Resolved},
    findings::{names_of_concern, sort_out, with_findings},
    health_check::{self, Reachable},
    plan,
    record::{Fleet, Job, Mode, Revision, State, Template},
    remedies::Remedies,
    report, roll,
};

/// Keeps a plan's request small.
const MEMBERS_PER_PLAN: usize = 250;
const NAMES_PER_QUESTION: usize = 2000;

/// Two, so that a setting which only one machine can have is found out.
const SAMPLES: [&str; 2] = ["natron-sample-1", "natron-sample-2"];

#[derive(Clone)]
pub struct Calls {
    bus: Bus,
    client: Client,
    store: Store<Fleet>,
    /// Cancelled once the services act. A local stack that only answers questions looks after no fleet.
    awake: CancellationToken,
    state_timeout: Duration,
    records: MachineWatch,
    /// A file's fleets are planned together, and most are in one site.
    listings: Shared<Site, Arc<MachinePage>>,
}

impl Calls {
    pub fn new(bus: &Bus, records: MachineWatch, awake: CancellationToken, state_timeout: Duration) -> Self {
        Self {
            bus: bus.clone(),
            client: Client::on(bus.clone()),
            store: bus.store(Bucket::Fleets),
            awake,
            state_timeout,
            records,
            listings: Shared::default(),
        }
    }

    pub async fn list(self, Fleets { name }: Fleets) -> Result<Vec<FleetView>, Failure> {
        let Listed { records, unreadable } = match &name {
            Some(name) => {
                let fleet = self.read(name).await?.filter(is_there).ok_or_else(|| change::unknown(name))?;
                Listed { records: vec![fleet], unreadable: Vec::new() }
            }
            None => self.store.records().await?,
        };
        let mut views: Vec<_> = records.iter().filter(|fleet| is_there(fleet)).map(Fleet::view).collect();
        for view in
            views.iter_mut().filter(|it| !self.awake.is_cancelled() && it.summary.status != Status::Paused)
        {
            view.summary.status = Status::Halted;
            view.summary.reason =
                Some("nothing looks after it, and these are the last counts; run `natron up`".into());
        }
        views.extend(unreadable.into_iter().filter_map(unreadable_view));
        Ok(views)
    }

    pub async fn revisions(self, Revisions { name }: Revisions) -> Result<RevisionList, Failure> {
        let fleet = self.read(&name).await?.filter(is_there).ok_or_else(|| change::unknown(&name))?;
        Ok(RevisionList { revisions: fleet.revision_views() })
    }

    pub async fn plan(self, FleetPlan { request, test }: FleetPlan) -> Result<PlannedFleet, Failure> {
        Submission::Fleet(request.clone()).check()?;
        let before = self.read(&request.name).await?;
        let (resolved, obstacles) = self.prepare(before.as_ref(), &request, false).await?;
        let after = change::apply(before.clone(), &request, resolved.as_ref(), &obstacles, Time::now())?;
        let mut planned = plan::plan(before.as_ref(), &after, resolved, &obstacles, Time::now());
        check_confirmed(&request, &planned)?;
        if let FleetChange::Roll(action) = &request.change
            && let Some(RollTask::States(state)) = roll::task_of(action).filter(|_| test)
        {
            planned.test = self.test_states(&after, state).await?;
        }
        Ok(planned)
    }

    /// None if no member is healthy.
    async fn test_states(&self, fleet: &Fleet, state: Option<String>) -> Result<Option<StateTest>, Failure> {
        let Some((name, _)) = fleet.members.iter().find(|(_, member)| member.state == State::Healthy) else {
            return Ok(None);
        };
        let Some(record) = self.bus.machine(name).await? else { return Ok(None) };
        let Some(minion) = Reachable::of(&record) else { return Ok(None) };
        let mut job = minion.state_job(state, self.state_timeout);
        job.kwargs.insert("test".into(), true.into());
        let returned =
            if minion.answers(&self.bus).await? { minion.run(&self.bus, job).await? } else { None };
        let (would_change, problem) = returned
            .map_or((Vec::new(), Some("it does not answer".into())), |it| (it.would_change, it.problem));
        Ok(Some(StateTest { member: name.clone(), would_change, problem }))
    }

    pub async fn templates(self) -> Result<Vec<TemplateId>, Failure> {
        let listed = self.store.records().await?;
        match Failure::join(listed.unreadable.into_iter().map(|record| record.failure)) {
            Some(failure) => Err(failure),
            None => Ok(listed.records.iter().flat_map(Fleet::templates).collect()),
        }
    }

    pub async fn review(self, ReviewFleet(request): ReviewFleet) -> Result<Review, Failure> {
        change::review(self.read(&request.name).await?.filter(is_there), &request.change, &request.name)
    }

    pub async fn change(self, ChangeFleet { request, actor }: ChangeFleet) -> Result<(), Failure> {
        let key = token(&request.name);
        let mut prepared = None;
        loop {
            let entry = self.store.for_update(&key).await?;
            if entry.value.iter().flat_map(|fleet| &fleet.jobs).any(|job| job.id == request.job) {
                return Ok(());
            }
            // What was found holds for as long as the fleet has the same templates.
            let basis = entry.value.as_ref().map(|fleet| (fleet.created, fleet.revisions));
            let (_, (resolved, obstacles)) = match prepared
                .take()
                .filter(|(found_for, _)| *found_for == basis)
            {
                Some(known) => prepared.insert(known),
                None => prepared.insert((basis, self.prepare(entry.value.as_ref(), &request, true).await?)),
            };
            let mut after =
                change::apply(entry.value.clone(), &request, resolved.as_ref(), obstacles, Time::now())?;
            if let Some(before) =
                entry.value.as_ref().filter(|_| natron_schemas::access::Actor::named(&actor).is_rule())
            {
                change::check_rule(before, &after)?;
            }
            let planned = plan::plan(entry.value.as_ref(), &after, resolved.clone(), obstacles, Time::now());
            check_confirmed(&request, &planned)?;
            after.note_revision(&actor, planned.drift, Time::now());
            after.trace = Parent::current();
            if let Some(before) = entry.value.as_ref().filter(|before| is_there(before)) {
                after.tell_since(before, Time::now());
            }
            if self.store.update(&key, &after, entry.revision).await? != Written::Conflict {
                if let Some(before) = &entry.value {
                    report::announce(&self.bus, before, &after, Vec::new()).await;
                }
                return Ok(());
            }
        }
    }

    pub async fn answer(self, id: JobId, name: String, cancel: bool) -> Result<(), Failure> {
        let mut fleet = self.read(&name).await?;
        if cancel && fleet.is_some() {
            let entry = self.store.for_update(&token(&name)).await?;
            fleet = entry.value;
            if let Some(fleet) = fleet.as_mut().filter(|fleet| fleet.waiting_jobs().any(|job| job.id == id)) {
                let before = fleet.clone();
                change::cancel(fleet, &id);
                fleet.tell_since(&before, Time::now());
                if self.store.update(&token(&name), fleet, entry.revision).await? == Written::Conflict {
                    return Err(Failure::new(
                        Code::Unavailable,
                        format!("the fleet {name} has just changed"),
                    ));
                }
            }
        }
        let known = fleet.into_iter().flat_map(|fleet| fleet.jobs).find(|job| job.id == id);
        let error =
            Some(Failure::new(Code::NotFound, format!("the bus has lost the fleet {name}; apply it again")));
        report::answer_for(
            &self.bus,
            &known.unwrap_or(Job { id, has_ended: true, is_scale: false, runs_while_paused: false, error }),
        )
        .await
    }

    async fn read(&self, name: &str) -> Result<Option<Fleet>, Failure> {
        self.store.record(&token(name)).await
    }

    async fn prepare(
        &self,
        fleet: Option<&Fleet>,
        request: &FleetRequest,
        store: bool,
    ) -> Result<(Option<Resolved>, Obstacles), Failure> {
        let fleet = fleet.filter(|fleet| is_there(fleet));
        let resolved = match &request.change {
            FleetChange::Apply(spec) => Some(self.resolve(fleet, request, spec, store).await?),
            FleetChange::Pause => return Ok((None, Obstacles::default())),
            _ => None,
        };
        let mut pages = Vec::new();
        let names = names_of_concern(&*self.records.current().await?, fleet, request);
        for some in names.chunks(NAMES_PER_QUESTION) {
            let question = Machines { names: some.to_vec(), records_only: true, ..Machines::default() };
            pages.push(Arc::new(self.client.machines(question).await?));
        }
        if let Some(resolved) = &resolved {
            let page = self.machines_in(resolved.template.site.clone()).await?;
            // A damaged record holds up only its own name.
            Failure::join(page.unreadable.iter().filter(|it| !it.is(Code::DamagedRecord)).cloned())
                .map_or(Ok(()), Err)?;
            pages.push(page);
        }
        let mut obstacles = sort_out(pages.iter().flat_map(|page| &page.machines), fleet, request);
        // A record can be a sweep behind, and the plan must say which disks would be deleted now.
        if fleet.is_some_and(|fleet| may_end_members(fleet, &request.change)) {
            let mut machines = Vec::new();
            for some in names.chunks(NAMES_PER_QUESTION) {
                let question = Machines { names: some.to_vec(), where_recorded: true, ..Machines::default() };
                machines.extend(self.client.machines(question).await?.machines);
            }
            let Obstacles { assets, assets_of_spares, .. } = sort_out(machines.iter(), fleet, request);
            obstacles = Obstacles { assets, assets_of_spares, ..obstacles };
        }
        if let FleetChange::Apply(spec) = &request.change {
            let markets = resolved.as_ref().and_then(|it| it.template.markets.as_ref());
            self.find_outdated(&mut obstacles.found, request, spec, markets).await?;
        }
        Ok((resolved, obstacles))
    }

    async fn machines_in(&self, site: Site) -> Result<Arc<MachinePage>, Failure> {
        let question = Machines {
            provider: Some(site.provider.clone()),
            location: Some(site.region.clone()),
            ..Machines::default()
        };
        self.listings
            .get(site, Duration::ZERO, async { Ok(Arc::new(self.client.machines(question).await?)) })
            .await
    }

    async fn find_outdated(
        &self,
        found: &mut BTreeMap<MachineName, Found>,
        request: &FleetRequest,
        spec: &FleetSpec,
        markets: Option<&Markets>,
    ) -> Result<(), Failure> {
        if found.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = found.keys().cloned().collect();
        for change in self.plan_for(&names, request, spec).await? {
            change.error.map_or(Ok(()), Err)?;
            // The fleet itself sees to the share of spot instances.
            let is_compared =
                |key: &String| markets.is_none_or(|markets| !markets.on_demand.contains_key(key));
            let is_outdated =
                change.drift.iter().any(|(key, it)| is_compared(key) && it.remedy() != Remedy::Update);
            found.entry(change.name).and_modify(|it| it.is_outdated = is_outdated);
        }
        Ok(())
    }

    /// How machines that exist differ from the spec.
    async fn plan_for(
        &self,
        names: &[MachineName],
        request: &FleetRequest,
        spec: &FleetSpec,
    ) -> Result<Vec<Change>, Failure> {
        let FleetSpec { profile, overrides, sealed_overrides, .. } = spec.clone();
        let entry = |name: &MachineName| MapEntry {
            profile: profile.clone(),
            name: name.clone(),
            overrides: Default::default(),
        };
        let adoption = Apply {
            owner: Some(Owner::fleet(&request.name)),
            adopt: true,
            overrides,
            sealed_overrides,
            ..Apply::new(request.job.clone(), names.iter().map(entry).collect())
        };
        Ok(self.client.plan(&Submission::Apply(adoption)).await?.changes)
    }

    /// The drift with its gentler remedies, if no member needs a new instance for it. Only the cloud can tell that of
    /// a size or a volume.
    async fn in_place(
        &self,
        fleet: &Fleet,
        mut remedies: Remedies<'_>,
        request: &FleetRequest,
        spec: &FleetSpec,
    ) -> Result<Option<Drift>, Failure> {
        let members =
            fleet.members.iter().filter(|(_, it)| it.state.is_in_service() && !fleet.is_outdated(it));
        let names: Vec<_> = members.map(|(name, _)| name.clone()).collect();
        for some in names.chunks(MEMBERS_PER_PLAN) {
            let changes = self.plan_for(some, request, spec).await?;
            // One that is busy or has gone was not compared.
            for change in changes.iter().filter(|it| matches!(it.verb, Verb::Keep | Verb::Update)) {
                remedies.add(&change.drift);
            }
        }
        Ok(remedies.in_place())
    }

    /// Every mistake is found by a plan, as for any machine.
    async fn resolve(
        &self,
        fleet: Option<&Fleet>,
        request: &FleetRequest,
        spec: &FleetSpec,
        store: bool,
    ) -> Result<Resolved, Failure> {
        let FleetSpec { profile, overrides, sealed_overrides, .. } = spec.clone();
        let earlier: Vec<&Revision> =
            fleet.iter().flat_map(|it| [Some(&it.current), it.stable.as_ref()]).flatten().collect();
        let pinned = self
            .bus
            .call(&Pin {
                entry: MapEntry {
                    profile: profile.clone(),
                    name: SAMPLES[0].into(),
                    overrides: overrides.clone(),
                },
                sealed_overrides: sealed_overrides.clone(),
                store,
                compare_with: earlier.iter().map(|revision| revision.template.stored.clone()).collect(),
            })
            .await?;
        let job = request.job.clone();
        let names = SAMPLES.map(Into::into).into();
        let samples = Provision { job, profile, names, overrides, sealed_overrides, confirmed: None };
        let mut plan = self.client.plan(&Submission::Provision(samples)).await?;
        Failure::join(plan.changes.iter().filter_map(|it| it.error.clone())).map_or(Ok(()), Err)?;
        let sample =
            plan.changes.pop().and_then(|sample| Some((sample.placement?, sample.image, sample.pins)));
        let (placement, image, pins) =
            sample.ok_or_else(|| Failure::new(Code::Internal, "the plan has no machine"))?;
        if pinned.expires {
            let message = "a fleet's members cannot have `expires`, since all would end at once; set `expires: never` in its overrides";
            return Err(Failure::new(Code::BadConfig, message));
        }
        if !pinned.has_minions && (spec.health.function.is_some() || spec.drain.is_some()) {
            let message =
                "`health.function` and `drain` need minions of this master, and the profile makes none";
            return Err(Failure::new(Code::BadConfig, message));
        }
        if spec.spot.is_some() && pinned.markets.is_none() {
            return Err(Failure::new(
                Code::BadConfig,
                format!("`spot` cannot be had on {}", placement.driver),
            ));
        }
        let has_minions = pinned.has_minions;
        let protect = pinned.protect;
        let mut template = Template {
            id: 0,
            stored: pinned.template,
            image,
            site: placement.site(),
            account: Some(placement.account),
            pins,
            places: pinned.places,
            sizes: pinned.sizes,
            has_minions,
            masters: pinned.masters,
            balancers: pinned.balancers,
            markets: spec.spot.and(pinned.markets),
            protect,
        };
        let drifts: Vec<_> = earlier
            .iter()
            .zip(pinned.differences)
            .map(|(it, drift)| with_findings(drift, &it.template, &template, &pinned.ignored))
            .collect();
        let is_same = |(revision, drift): &(&&Revision, &Drift)| {
            drift.values().all(|it| it.remedy() == Remedy::Update) && revision.spec.names == spec.names
        };
        template.id =
            earlier.iter().zip(&drifts).find(is_same).map_or(0, |(revision, _)| revision.template.id);
        let mut drift = drifts.into_iter().next().unwrap_or_default();
        if let Some(fleet) = fleet.filter(|it| it.current.spec.names == spec.names)
            && [0, fleet.current.template.id].contains(&template.id)
            && let Some(remedies) = Remedies::to_ask_about(&drift, &pinned.resizable_keys, spec)
            && let Some(gentler) = self.in_place(fleet, remedies, request, spec).await?
        {
            drift = gentler;
            template.id = fleet.current.template.id;
        }
        let health_now = fleet.map(|fleet| &fleet.current.spec.health);
        Ok(Resolved {
            template,
            health: health_check::sealed(&self.bus, &spec.health, health_now).await?,
            drift,
            warnings: plan.warnings,
        })
    }
}

fn check_confirmed(request: &FleetRequest, planned: &PlannedFleet) -> Result<(), Failure> {
    if request.confirmed.as_ref().is_some_and(|digest| *digest != planned.digest) {
        let message = format!(
            "the fleet {}, its profile, its members or their disks changed after the plan was made; plan it again",
            request.name
        );
        return Err(Failure::new(Code::PlanChanged, message));
    }
    Ok(())
}

/// Apart from an apply, which lists the fleet's region anyway.
fn may_end_members(fleet: &Fleet, change: &FleetChange) -> bool {
    let members = fleet.members.len();
    match change {
        FleetChange::Scale(count) => (*count as usize) < members,
        FleetChange::ScaleBy { by, max, .. } => *by < 0 || (*max as usize) < members,
        FleetChange::Roll(action) => *action == RollAction::Replace,
        FleetChange::Destroy | FleetChange::Resume | FleetChange::Rollback | FleetChange::RollbackTo(_) => {
            true
        }
        _ => false,
    }
}

fn is_there(fleet: &Fleet) -> bool {
    fleet.mode != Mode::Destroyed
}

fn unreadable_view(Unreadable { name, failure, .. }: Unreadable) -> Option<FleetView> {
    let status = Status::Halted;
    let reason = Some(failure.message);
    let summary = Summary {
        name,
        profile: String::new(),
        revision: 0,
        count: 0,
        ready: 0,
        updated: 0,
        spares: 0,
        status,
        reason,
    };
    Some(FleetView { summary, names: "{id}".to_owned().try_into().ok()?, members: Vec::new() })
}
