//! The steps of one bake. Each is stored before it begins, and may run again.

use std::{collections::BTreeMap, time::Duration};

use natron_client::{Client, Report, Update};
use natron_schemas::{
    Code, Digest, Failure, Owner, Settings, Time,
    event::{Event, Kind},
    internal::{
        bridge::RunJob,
        images::{
            BUILDER_CONFIG, CaptureImage, Ingredients, InspectBuilder, Inspection, MARK_FILE,
            ReadIngredients, Reading, RenewWish,
        },
    },
    request::{Action, Apply, Cancel, Destroy, MapEntry, Submission},
};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};

use super::{
    Images, ingredients_of,
    record::{Bake, Contents, Slot, Step, change_between},
};
use crate::health_check::Reachable;

const CAPTURE_TIMEOUT: Duration = Duration::from_hours(6);
const SHORT_JOB_SECONDS: u64 = 300;
const LOOK_FOR_BUILDER_EVERY: Duration = Duration::from_secs(2);
/// With a `file_client` that is neither `remote` nor `local`, Salt takes files from the master and compiles the pillar
/// on the minion, where there is none. So not even an external pillar reaches the states. Each bake checks that.
const STATES_CONFIG: &str = "file_client: natron-builder\npillar: {}\nssh_merge_pillar: False\n";

pub struct Baker<'a> {
    pub images: &'a Images,
    pub client: &'a Client,
    pub slot: &'a Slot,
    pub bake: &'a Bake,
}

impl Baker<'_> {
    /// Returns the bake as it is after its present step.
    pub async fn advance(&self) -> Result<Bake, Failure> {
        let bake = self.bake.clone();
        Ok(match bake.step {
            Step::Launch => self.launch().await.map(|()| Bake { step: Step::Configure, ..bake })?,
            Step::Configure => Bake { contents: self.configure().await?, step: Step::Wipe, ..bake },
            Step::Wipe => self.wipe().await.map(|()| Bake { step: Step::Stop, ..bake })?,
            Step::Stop => self.stop().await.map(|()| Bake { step: Step::Capture, ..bake })?,
            Step::Capture => Bake { image: Some(self.capture().await?), step: Step::CleanUp, ..bake },
            Step::CleanUp => bake,
        })
    }

    pub async fn end_builder(&self) -> Result<(), Failure> {
        if self.bake.step == Step::Launch {
            // Its request may still be on its way, and a destroy must not get there first.
            let launch = self.launch_request()?;
            self.client.submit(&launch).await?;
            self.client.submit(&Submission::Cancel(Cancel { job: launch.job().clone() })).await?;
            self.client.run(&launch, |_| ()).await?;
        }
        let destroy = Destroy::new(self.bake.job("end")?, vec![self.bake.machine()]);
        self.run(&Submission::Destroy(Destroy { owner: Some(self.owner()), missing_ok: true, ..destroy }))
            .await
    }

    fn owner(&self) -> Owner {
        Owner::image(&self.slot.wish.profile)
    }

    fn launch_request(&self) -> Result<Submission, Failure> {
        let profile = self.slot.wish.profile.clone();
        let entry = MapEntry { profile, name: self.bake.machine(), overrides: Settings::new() };
        Ok(Submission::Apply(Apply {
            owner: Some(self.owner()),
            template: Some(self.bake.builder.template.clone()),
            ..Apply::new(self.bake.job("launch")?, vec![entry])
        }))
    }

    async fn launch(&self) -> Result<(), Failure> {
        self.run(&self.launch_request()?).await?;
        let wish = self.images.bus.call(&RenewWish(self.bake.builder.template.clone())).await?;
        if wish.is_none_or(|wish| wish.key() != self.slot.wish.key()) {
            return Err(Failure::new(
                Code::Superseded,
                "the profile has changed since the bake was asked for",
            ));
        }
        Ok(())
    }

    async fn configure(&self) -> Result<Contents, Failure> {
        let recipe = &self.slot.wish.recipe;
        let minion = self.minion().await?;
        let config = json!({"fun": "file.managed", "name": BUILDER_CONFIG, "contents": STATES_CONFIG, "makedirs": true, "queue": true});
        self.salt(&minion, "state.single", config, SHORT_JOB_SECONDS).await?;
        let grains = self.inspect(&minion).await?.grains;
        let question = |files| ingredients_of(&self.slot.wish, &grains, files);
        let before_states = !recipe.states.is_empty();
        let Reading { ingredients: given, values } =
            self.images.bus.call(&ReadIngredients { before_states, ..question(Vec::new()) }).await?;
        if let Some(key) = recipe.pillar.iter().find(|key| !given.pillar.contains_key(*key)) {
            let profile = &self.slot.wish.profile;
            let message =
                format!("the pillar of a minion named {profile}, with the profile's grains, has no `{key}`");
            return Err(Failure::new(Code::BadConfig, message));
        }
        let mut fetched = BTreeMap::new();
        if !recipe.states.is_empty() {
            // The base image may have a cache of its own.
            self.salt(&minion, "saltutil.clear_cache", json!({}), SHORT_JOB_SECONDS).await?;
            self.salt(&minion, "saltutil.sync_all", json!({}), SHORT_JOB_SECONDS).await?;
            let pillar = nested(&values);
            let arguments = json!({"mods": recipe.states, "pillar": pillar, "queue": true, "state_events": true, "localconfig": BUILDER_CONFIG});
            self.salt(&minion, "state.sls", arguments, self.images.state_timeout.as_secs()).await?;
            fetched = self.inspect(&minion).await?.files;
        }
        let now = self.images.bus.call(&question(fetched.keys().cloned().collect())).await?.ingredients;
        let shadows = now.shadows.iter().filter(|name| given.shadows.contains(name)).cloned().collect();
        let ingredients = Ingredients { files: fetched, folders: now.folders.clone(), shadows, ..given };
        match change_between(&ingredients, &now, recipe.names_a_version) {
            Some(change) => Err(Failure::new(Code::Superseded, format!("while the states ran, {change}"))),
            None => Ok(Contents { grains, ingredients }),
        }
    }

    async fn wipe(&self) -> Result<(), Failure> {
        let recipe = &self.slot.wish.recipe.digest;
        let script = format!("mark_file={MARK_FILE} recipe={recipe}\n{}", include_str!("wipe.sh"));
        let state = json!({"fun": "cmd.run", "name": script, "shell": "/bin/sh", "queue": true});
        self.salt(&self.minion().await?, "state.single", state, SHORT_JOB_SECONDS).await
    }

    async fn stop(&self) -> Result<(), Failure> {
        self.run(&Submission::Action(Action {
            job: self.bake.job("stop")?,
            action: "stop".into(),
            names: vec![self.bake.machine()],
            provider: None,
            location: None,
            args: BTreeMap::new(),
            reply_key: None,
        }))
        .await
    }

    async fn capture(&self) -> Result<String, Failure> {
        let bus = &self.images.bus;
        let record = bus.machine(&self.bake.machine()).await?;
        let instance =
            record.as_ref().and_then(|it| it.instance()).ok_or_else(|| self.has_gone())?.id.clone();
        let question =
            CaptureImage { image: self.slot.named(&self.bake.image_name(&self.slot.wish.profile)), instance };
        let began = Time::now();
        while Time::now().since(self.bake.began) < CAPTURE_TIMEOUT + self.images.state_timeout {
            if let Some(id) = bus.call(&question).await? {
                return Ok(id);
            }
            sleep((Time::now().since(began) / 4).clamp(Duration::from_millis(500), Duration::from_secs(15)))
                .await;
        }
        Err(Failure::new(Code::Timeout, "the cloud has not finished the image in six hours"))
    }

    fn has_gone(&self) -> Failure {
        Failure::new(Code::InstanceDied, format!("{} has gone", self.bake.machine()))
    }

    async fn minion(&self) -> Result<Reachable, Failure> {
        let record = self.images.bus.machine(&self.bake.machine()).await?;
        record
            .filter(|it| it.owner() == self.owner())
            .as_ref()
            .and_then(Reachable::of)
            .ok_or_else(|| self.has_gone())
    }

    /// Salt would wait for a minion that has been destroyed as for one that reboots.
    async fn until_gone(&self) -> Failure {
        loop {
            sleep(LOOK_FOR_BUILDER_EVERY).await;
            let record = self.images.bus.machine(&self.bake.machine()).await;
            if record.is_ok_and(|record| record.is_none_or(|record| record.instance().is_none())) {
                return self.has_gone();
            }
        }
    }

    async fn inspect(&self, minion: &Reachable) -> Result<Inspection, Failure> {
        let master = minion.masters.each().into_iter().next().unwrap_or_default();
        let found = self.images.bus.call(&InspectBuilder { master, minion: minion.id.clone() }).await?;
        if !found.pillar.is_empty() {
            let keys = found.pillar.join(", ");
            let message = format!("the builder's states see a pillar ({keys}), which must not be baked");
            return Err(Failure::new(Code::BadConfig, message));
        }
        Ok(found)
    }

    /// It runs once for each bake. The first job that waits is shown the profile's states.
    async fn salt(
        &self,
        minion: &Reachable,
        function: &str,
        arguments: Value,
        seconds: u64,
    ) -> Result<(), Failure> {
        let shown_to = self.slot.waiting.first().filter(|_| function == "state.sls");
        let job = RunJob {
            kwargs: arguments.as_object().cloned().unwrap_or_default(),
            once: Some(Digest::of(&("bake", &self.bake.id, function, &arguments["fun"]))),
            report_to: shown_to.map(|job| (job.clone(), self.bake.machine())),
            ..RunJob::on(vec![minion.id.clone()], function, seconds)
        };
        let returned = tokio::select! {
            returned = minion.run(&self.images.bus, job) => returned?,
            gone = self.until_gone() => return Err(gone),
        };
        match returned {
            Some(returned) if returned.ok => Ok(()),
            Some(returned) => Err(Failure::new(Code::StateFailed, returned.problem.unwrap_or_default())),
            None => Err(Failure::new(Code::Timeout, format!("waited {seconds} s for {function}"))),
        }
    }

    /// Runs a request about the builder, and shows its progress to the jobs that wait.
    async fn run(&self, request: &Submission) -> Result<(), Failure> {
        let (sender, mut events) = mpsc::unbounded_channel();
        let pass_on = move |update: Update| {
            if let Update::Event(event @ Event { kind: Kind::Progress, machine: Some(_), .. }) = update {
                let _ = sender.send(event.clone());
            }
        };
        let showing = async {
            while let Some(event) = events.recv().await {
                for job in &self.slot.waiting {
                    let event = Event { job: job.clone(), ..event.clone() };
                    let _ = self.images.bus.publish_once(Digest::of(&event).0, &event).await;
                }
            }
        };
        let (report, ()) = tokio::join!(self.client.run(request, pass_on), showing);
        report.as_ref().map_err(Failure::clone).and_then(|it| Report::failure(it).map_or(Ok(()), Err))
    }
}

/// `web:version` becomes `{web: {version: ...}}`.
fn nested(values: &BTreeMap<String, Value>) -> Value {
    let mut pillar = json!({});
    for (key, value) in values {
        let mut place = &mut pillar;
        for part in key.split(':') {
            if !place.is_object() {
                *place = json!({});
            }
            place = &mut place[part];
        }
        *place = value.clone();
    }
    pillar
}
