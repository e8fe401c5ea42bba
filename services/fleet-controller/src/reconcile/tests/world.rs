//! The controller against a model of the rest, in which requests are lost, repeated and late.

use std::collections::{BTreeMap, BTreeSet};

use natron_schemas::{
    Code, Digest, Driver, Failure, JobId, MachineName, Site, TemplateId, Time,
    fleet::{FleetChange, FleetRequest, FleetSpec, Status},
    internal::resolve::Markets,
    request::{RollTask, Submission},
};
use serde_json::{Value, json};

use crate::{
    change::{self, Obstacles, Resolved},
    reconcile::{Condition, Machine, Observation, reconcile},
    record::{Fleet, Stage, Template},
};

/// Machines of this image never become healthy.
pub const BROKEN: &str = "broken";

pub struct Instance {
    pub id: usize,
    pub image: String,
    pub size: String,
    pub zone: u64,
    pub condition: Condition,
    pub is_spot: bool,
    pub created: Time,
    pub is_left_out: bool,
    /// The states that have been applied to it, in order.
    pub states: Vec<String>,
    pub is_protected: bool,
}

#[derive(Default)]
pub struct World {
    pub now: u64,
    pub fleet: Option<Fleet>,
    pub machines: BTreeMap<MachineName, Instance>,
    /// Requests on their way, of which some have been carried out already.
    pub bus: Vec<Submission>,
    pub finished: BTreeSet<JobId>,
    pub errors: BTreeMap<JobId, crate::reconcile::JobErrors>,
    pub lacks_spot: bool,
    pub is_blind: bool,
    pub has_disks: bool,
    /// Whether the next request has `--discard-data`.
    pub discards_data: bool,
    /// That of the next apply. Machines of the size `BROKEN` are never healthy.
    pub size: Option<&'static str>,
    pub sizes: BTreeMap<TemplateId, String>,
    pub restarts: usize,
    pub launched: usize,
    pub destroyed: Vec<MachineName>,
}

fn site() -> Site {
    Site { driver: Driver::EC2, provider: "aws".into(), region: "here".into() }
}

impl World {
    pub fn steady(settings: &Value) -> Self {
        let mut world = Self::default();
        world.apply(settings, "first");
        world.run(60);
        assert_eq!(world.fleet().summary().status, Status::Steady);
        world
    }

    pub fn fleet(&self) -> &Fleet {
        self.fleet.as_ref().unwrap()
    }

    pub fn apply(&mut self, settings: &Value, image: &str) {
        let mut spec = json!({"profile": "web", "count": 6, "names": "web{n}", "drain": {"state": "drain"}});
        spec.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        let protect = spec.as_object_mut().unwrap().remove("protect").is_some();
        let spec: FleetSpec = serde_json::from_value(spec).unwrap();
        let earlier =
            self.fleet.iter().flat_map(|fleet| [Some(&fleet.current), fleet.stable.as_ref()]).flatten();
        let same =
            earlier.filter(|it| it.template.image.as_deref() == Some(image) && it.spec.names == spec.names);
        let id = same.map(|revision| revision.template.id).next().unwrap_or(0);
        let size = self.size.unwrap_or("small");
        let stored = TemplateId(Digest::of(&(image, size)));
        self.sizes.insert(stored.clone(), size.into());
        let template = Template {
            id,
            stored,
            image: Some(image.into()),
            site: site(),
            account: None,
            pins: Default::default(),
            places: (0..3).map(|zone| [("zone".to_owned(), json!(zone))].into_iter().collect()).collect(),
            sizes: vec![size.into(), "large".into()],
            has_minions: true,
            masters: Default::default(),
            balancers: Vec::new(),
            markets: spec.spot.map(|_| Markets {
                spot: [("spot".to_owned(), json!(true))].into_iter().collect(),
                on_demand: Default::default(),
            }),
            protect,
        };
        let resolved = Resolved {
            template,
            health: spec.health.clone(),
            drift: Default::default(),
            warnings: Vec::new(),
        };
        self.change(FleetChange::Apply(Box::new(spec)), Some(&resolved)).unwrap();
    }

    pub fn change(&mut self, change: FleetChange, resolved: Option<&Resolved>) -> Result<(), Failure> {
        self.now += 1;
        let request = FleetRequest::new(format!("job{}", self.now).parse()?, "web".into(), change);
        let request = FleetRequest { discard_data: std::mem::take(&mut self.discards_data), ..request };
        let protected =
            self.machines.iter().filter(|(_, it)| it.is_protected).map(|(name, _)| name.clone()).collect();
        let obstacles = Obstacles { protected, ..Obstacles::default() };
        let mut fleet = change::apply(self.fleet.clone(), &request, resolved, &obstacles, Time(self.now))?;
        fleet.note_revision("ada", Default::default(), Time(self.now));
        self.fleet = Some(fleet);
        Ok(())
    }

    /// Five seconds pass, the controller decides, and it sends all that is unanswered.
    pub fn pass(&mut self) {
        self.now += 5000;
        let machine = |(name, it): (&MachineName, &Instance)| {
            let instance = Some(it.id.to_string());
            let zone = Some(it.zone.to_string());
            let minion = Some(name.to_string());
            let is_protected = it.is_protected;
            let condition = it.condition.clone();
            (
                name.clone(),
                Machine {
                    has_assets: self.has_disks,
                    is_running: true,
                    is_spot: it.is_spot,
                    is_spare: false,
                    created: it.created,
                    is_left_out: it.is_left_out,
                    instance,
                    zone,
                    is_protected,
                    minion,
                    condition,
                },
            )
        };
        let seen = Observation {
            finished: self
                .finished
                .iter()
                .map(|job| (job.clone(), self.errors.get(job).cloned().unwrap_or_default()))
                .collect(),
            machines: self.machines.iter().map(machine).collect(),
        };
        let seen =
            if self.is_blind { Err(Failure::new(Code::Unavailable, "the master is down")) } else { Ok(seen) };
        let healthy = self.serving();
        let total = self.fleet().members.len();
        let fleet = self.fleet.as_mut().unwrap();
        reconcile(fleet, &seen, Time(self.now));
        self.bus.extend(fleet.requests.clone());

        let fleet = self.fleet();
        let count = fleet.count();
        let batch = fleet.current.spec.rollout.batch_size(count);
        let is_restarting = fleet.tally(|member| member.is_being_updated()) > 0;
        let budget = if fleet.current.spec.names.are_numbered() || is_restarting {
            count.saturating_sub(batch)
        } else {
            count
        };
        assert!(
            self.serving() >= healthy.min(budget),
            "{} healthy after {healthy}: {fleet:#?}",
            self.serving()
        );
        let largest = count.max(fleet.stable.as_ref().map_or(0, |stable| stable.count as usize));
        assert!(fleet.members.len() <= total.max(largest + batch), "too many: {fleet:#?}");
        assert!(
            self.machines
                .keys()
                .all(|name| fleet.members.contains_key(name) || fleet.interrupted.contains_key(name)),
            "a machine is lost: {fleet:#?}"
        );
    }

    /// Machines that are healthy in truth, and have not been told to go.
    pub fn serving(&self) -> usize {
        let serves = |name| {
            self.fleet().members.get(name).is_some_and(|it| {
                it.state.is_in_service()
                    && !it.update.as_ref().is_some_and(|it| matches!(it.stage, Stage::Sent { .. }))
            })
        };
        self.machines.iter().filter(|(name, it)| it.condition == Condition::Healthy && serves(*name)).count()
    }

    /// As the coordinator does, this runs each job once.
    pub fn deliver(&mut self, request: Submission) {
        if !self.finished.insert(request.job().clone()) {
            return;
        }
        match request {
            Submission::Apply(apply) => {
                for entry in apply.machines {
                    let image = entry.overrides["image"].as_str().unwrap();
                    let zone = entry.overrides["zone"].as_u64().unwrap();
                    let size = self.sizes[apply.template.as_ref().unwrap()].clone();
                    let condition = if image == BROKEN || size == BROKEN {
                        Condition::Unhealthy("broken".into())
                    } else {
                        Condition::Healthy
                    };
                    if apply.update {
                        let kept = self.machines.get_mut(&entry.name);
                        if let Some(kept) = kept.filter(|kept| apply.restart && kept.size != size) {
                            self.restarts += 1;
                            kept.size = size;
                            if matches!(kept.condition, Condition::Healthy | Condition::Unhealthy(_)) {
                                kept.condition = condition;
                            }
                        }
                        continue;
                    }
                    let is_spot = entry.overrides.contains_key("spot");
                    if is_spot && self.lacks_spot {
                        let why = Failure::new(Code::Cloud("InsufficientInstanceCapacity".into()), "no spot");
                        self.errors.entry(apply.job.clone()).or_default().machines.insert(entry.name, why);
                        continue;
                    }
                    let instance = Instance {
                        id: self.launched,
                        is_spot,
                        created: Time(self.now),
                        is_left_out: false,
                        states: Vec::new(),
                        size,
                        image: image.into(),
                        zone,
                        condition,
                        is_protected: false,
                    };
                    if let Some(old) = self.machines.insert(entry.name, instance) {
                        assert!(apply.replace && !old.is_protected);
                    }
                    self.launched += 1;
                }
            }
            Submission::Destroy(destroy) => {
                for name in destroy.names {
                    assert!(
                        self.machines.remove(&name).is_none_or(|it| !it.is_protected),
                        "{name} was protected"
                    );
                    self.destroyed.push(name);
                }
            }
            Submission::Amend(amend) => {
                amend.names.iter().for_each(|name| {
                    self.machines.get_mut(name).unwrap().is_protected = amend.protect.unwrap()
                });
            }
            Submission::Roll(roll) => {
                for (name, machine) in self.machines.iter_mut().filter(|(name, _)| roll.names.contains(name))
                {
                    let state = match &roll.task {
                        RollTask::States(state) => state.as_deref().unwrap_or("highstate"),
                        RollTask::Reboot => "reboot",
                        RollTask::StayOut(_) => BROKEN,
                    };
                    machine.states.push(state.into());
                    if state == BROKEN && machine.condition != Condition::Terminated {
                        (machine.is_left_out, machine.condition) =
                            (true, Condition::Unhealthy("left out".into()));
                        let why = Failure::new(Code::StateFailed, "broken");
                        self.errors.entry(roll.job.clone()).or_default().machines.insert(name.clone(), why);
                    } else if std::mem::take(&mut machine.is_left_out)
                        && machine.condition != Condition::Terminated
                    {
                        machine.condition = Condition::Healthy;
                    }
                }
            }
            other => panic!("{other:?}"),
        }
    }

    pub fn run(&mut self, seconds: u64) {
        for _ in 0..seconds / 5 {
            self.pass();
            std::mem::take(&mut self.bus).into_iter().for_each(|request| self.deliver(request));
        }
    }

    pub fn set(&mut self, which: usize, condition: Condition) {
        let count = self.machines.len().max(1);
        self.machines
            .values_mut()
            .nth(which % count)
            .into_iter()
            .for_each(|it| it.condition = condition.clone());
    }

    pub fn images(&self) -> Vec<&str> {
        self.machines.values().map(|it| it.image.as_str()).collect()
    }

    pub fn last_error(&self) -> Option<Failure> {
        let job = self.fleet().jobs.last().unwrap();
        assert!(job.has_ended, "{:#?}", self.fleet());
        job.error.clone()
    }
}
