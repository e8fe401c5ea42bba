//! What is stored of one image: who wants it, what went into it, and the bake that is under way. Pure.

use std::{collections::BTreeMap, time::Duration};

use natron_schemas::{
    Code, Failure, JobId, MachineName, Span, TemplateId, Time,
    internal::images::{Builder, Ingredients, NamedImage, Wish},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const FIRST_PAUSE: Duration = Duration::from_secs(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// So that a create does not write the record each time.
const NOTE_USE_EVERY: Duration = Duration::from_secs(3600);
const MAX_USERS: usize = 32;
const MAX_ENDED_JOBS: usize = 32;

/// All wishes of one key share it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    /// The latest.
    pub wish: Wish,
    pub users: BTreeMap<TemplateId, User>,
    /// Whether the services are to keep it current. A first bake that fails, or any that is cancelled, is not tried
    /// again until a machine would use the image.
    pub is_wanted: bool,
    pub image: Option<Image>,
    pub bake: Option<Bake>,
    /// Jobs that wait for a current image.
    pub waiting: Vec<JobId>,
    /// Whether a bake has ended well since the last of those came.
    pub has_baked: bool,
    pub ended: Vec<(JobId, Option<Failure>)>,
    pub setback: Option<Setback>,
    /// To be removed from the cloud.
    pub retired: Vec<Retired>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub revision: Option<TemplateId>,
    pub asked: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub id: String,
    pub name: String,
    pub created: Time,
    pub contents: Contents,
    /// As it was last found.
    pub staleness: Option<String>,
}

/// What the builder had from the master.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// The pillar is compiled with these again.
    pub grains: Value,

    pub ingredients: Ingredients,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bake {
    /// The names of its builder, its image and its jobs derive from this.
    pub id: String,
    pub builder: Builder,
    pub began: Time,
    pub step: Step,
    pub contents: Contents,
    /// Its id, once the cloud has it.
    pub image: Option<String>,
    pub failure: Option<Failure>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Launch,
    Configure,
    Wipe,
    Stop,
    Capture,
    CleanUp,
}

/// Bakes that have failed in a row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    pub failure: Failure,
    pub count: u32,
    pub time: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Retired {
    pub name: String,
    /// None if its bake did not see it finished, so that it may yet appear.
    pub id: Option<String>,
    pub created: Time,
}

impl Step {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Launch => "launching the builder",
            Self::Configure => "running the states",
            Self::Wipe => "wiping the builder's identity",
            Self::Stop => "stopping the builder",
            Self::Capture => "making the image",
            Self::CleanUp => "ending the builder",
        }
    }
}

impl Bake {
    /// It matches no glob that is meant for the profile's machines.
    pub fn machine(&self) -> MachineName {
        format!("natron-builder-{}", self.id).into()
    }

    pub fn job(&self, part: &str) -> Result<JobId, Failure> {
        format!("bake-{}-{part}", self.id).parse()
    }

    pub fn image_name(&self, profile: &str) -> String {
        let plain = profile.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        format!("natron-{plain:.60}-{}", self.id)
    }
}

impl Slot {
    pub fn new(wish: Wish) -> Self {
        Self {
            wish,
            users: BTreeMap::new(),
            is_wanted: false,
            image: None,
            bake: None,
            waiting: Vec::new(),
            has_baked: false,
            ended: Vec::new(),
            setback: None,
            retired: Vec::new(),
        }
    }

    pub fn named(&self, name: &str) -> NamedImage {
        NamedImage { placement: self.wish.placement.clone(), name: name.into() }
    }

    pub fn note_use(&mut self, wish: &Wish, now: Time) {
        let Builder { template, revision } = wish.builder.clone();
        if self.users.get(&template).is_none_or(|user| now.since(user.asked) > NOTE_USE_EVERY) {
            self.users.insert(template, User { revision, asked: now });
            self.wish = wish.clone();
        }
        self.wish.recipe.max_age = wish.recipe.max_age;
        if self.users.len() > MAX_USERS {
            let oldest = self.users.iter().map(|(template, user)| (user.asked, template.clone())).min();
            oldest.map(|(_, template)| self.users.remove(&template));
        }
    }

    pub fn add_job(&mut self, job: &JobId) {
        if !self.waiting.contains(job) && self.outcome_of(job).is_none() {
            self.waiting.push(job.clone());
            self.has_baked = false;
        }
    }

    pub fn outcome_of(&self, job: &JobId) -> Option<&Option<Failure>> {
        self.ended.iter().find(|(ended, _)| ended == job).map(|(_, outcome)| outcome)
    }

    pub fn end_jobs(&mut self, jobs: &[JobId], outcome: Option<&Failure>) {
        let ended = self.waiting.extract_if(.., |job| jobs.contains(job));
        self.ended.extend(ended.map(|job| (job, outcome.cloned())));
        self.ended.drain(..self.ended.len().saturating_sub(MAX_ENDED_JOBS));
    }

    /// The last job to go takes the bake with it, and waits until nothing is left of that.
    pub fn cancel(&mut self, job: &JobId) {
        let cancelled = Failure::new(Code::Cancelled, "the bake was cancelled");
        match &mut self.bake {
            Some(bake) if self.waiting == [job.clone()] => drop(bake.failure.get_or_insert(cancelled)),
            _ => self.end_jobs(std::slice::from_ref(job), Some(&cancelled)),
        }
    }

    pub fn begin_bake(&mut self, id: String, now: Time) {
        let builder = self.wish.builder.clone();
        let contents = Contents::default();
        self.bake =
            Some(Bake { id, builder, began: now, step: Step::Launch, contents, image: None, failure: None });
    }

    /// Its builder has ended. `has_captured` is whether the cloud may have begun an image.
    pub fn end_bake(&mut self, has_captured: bool, now: Time) {
        let Some(bake) = self.bake.take() else { return };
        let name = bake.image_name(&self.wish.profile);
        match (bake.image, bake.failure) {
            (Some(id), None) => {
                self.retire_image();
                self.image = Some(Image { id, name, created: now, contents: bake.contents, staleness: None });
                self.has_baked = true;
                self.is_wanted = true;
            }
            (id, failure) => {
                self.retired.extend(has_captured.then_some(Retired { name, id, created: now }));
                self.fail(
                    failure.unwrap_or_else(|| Failure::new(Code::Internal, "the bake made no image")),
                    now,
                );
            }
        }
    }

    pub fn retire_image(&mut self) {
        let retired =
            self.image.take().map(|Image { id, name, created, .. }| Retired { name, id: Some(id), created });
        self.retired.extend(retired);
    }

    pub fn fail(&mut self, failure: Failure, now: Time) {
        let failure = failure.within(4096);
        self.end_jobs(&self.waiting.clone(), Some(&failure));
        self.is_wanted &= !failure.is(Code::Cancelled);
        let count = self.setback.as_ref().map_or(1, |setback| setback.count + 1);
        self.setback = Some(Setback { failure, count, time: now });
    }

    /// Whether the services should bake by themselves.
    pub fn is_bake_due(&self, now: Time) -> bool {
        let has_paused = self.setback.as_ref().is_none_or(|Setback { count, time, .. }| {
            now.since(*time) >= (FIRST_PAUSE * (1 << (count - 1).min(10))).min(LONGEST_PAUSE)
        });
        let lacks_image = self.image.as_ref().is_none_or(|image| image.staleness.is_some());
        self.is_wanted
            && lacks_image
            && has_paused
            && !self.users.is_empty()
            && self.bake.is_none()
            && self.waiting.is_empty()
    }

    pub fn is_at_work(&self) -> bool {
        self.bake.is_some() || !self.waiting.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.is_at_work() && self.users.is_empty() && self.image.is_none() && self.retired.is_empty()
    }

    pub fn templates(&self) -> impl Iterator<Item = &TemplateId> {
        self.users.keys().chain(self.bake.as_ref().map(|bake| &bake.builder.template))
    }
}

impl Image {
    pub fn excess_age(&self, max_age: Span, now: Time) -> Option<String> {
        (now.since(self.created) >= max_age.0).then(|| format!("it is older than `max_age` ({max_age})"))
    }
}

/// The first difference, in words.
pub fn change_between(was: &Ingredients, is: &Ingredients, names_a_version: bool) -> Option<String> {
    fn differing<'a, V: PartialEq>(
        was: &'a BTreeMap<String, V>,
        is: &'a BTreeMap<String, V>,
    ) -> Option<&'a String> {
        was.keys().chain(is.keys()).find(|key| was.get(*key) != is.get(*key))
    }
    let in_tree = |name: &String| format!("salt://{}", name.split_once('/').map_or("", |(_, path)| path));
    let version = (!names_a_version && was.salt_version != is.salt_version)
        .then(|| format!("the master has Salt {} now, and had {}", is.salt_version, was.salt_version));
    version
        .or_else(|| differing(&was.files, &is.files).map(|name| format!("{} has changed", in_tree(name))))
        .or_else(|| {
            let new = is.shadows.iter().find(|name| !was.shadows.contains(name));
            new.map(|name| format!("{} has taken the place of an init.sls", in_tree(name)))
        })
        .or_else(|| {
            differing(&was.folders, &is.folders).map(|name| format!("{} has other files", in_tree(name)))
        })
        .or_else(|| {
            differing(&was.pillar, &is.pillar).map(|key| format!("`{key}` has changed in the pillar"))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bake_that_nobody_waits_for_is_not_repeated() {
        let wish = serde_json::json!({
            "profile": "web", "base": "ami-1", "masters": [], "builder": {"template": "a"},
            "placement": {"driver": "ec2", "provider": "aws", "account": "1", "region": "here"},
            "recipe": {"digest": "a", "states": [], "pillar": [], "max_age": "7d", "names_a_version": false, "is_overridden": false},
        });
        let wish: Wish = serde_json::from_value(wish).unwrap();
        let is_repeated = |is_wanted, code| {
            let mut slot = Slot { is_wanted, ..Slot::new(wish.clone()) };
            slot.note_use(&wish, Time(0));
            slot.fail(Failure::new(code, "it has ended"), Time(0));
            slot.is_bake_due(Time(0) + FIRST_PAUSE)
        };
        assert!(is_repeated(true, Code::StateFailed));
        assert!(!is_repeated(false, Code::StateFailed) && !is_repeated(true, Code::Cancelled));
    }

    #[test]
    fn each_ingredient_makes_an_image_stale_and_a_chosen_version_does_not_follow_the_master() {
        let was = Ingredients {
            salt_version: "3007.1".into(),
            pillar: [("web:version".into(), "a".into())].into(),
            files: [("base/web/init.sls".into(), "a".into())].into(),
            folders: [("base/web/files".into(), "a".into())].into(),
            ..Ingredients::default()
        };
        let change = |edit: fn(&mut Ingredients), names_a_version| {
            let mut is = was.clone();
            edit(&mut is);
            change_between(&was, &is, names_a_version).unwrap_or_default()
        };
        assert_eq!(change(|_| (), false), "");
        assert_eq!(change(|it| it.files.clear(), false), "salt://web/init.sls has changed");
        assert_eq!(change(|it| it.folders.clear(), false), "salt://web/files has other files");
        assert_eq!(
            change(|it| it.pillar.values_mut().for_each(|it| *it = "b".into()), false),
            "`web:version` has changed in the pillar"
        );
        assert_eq!(
            change(|it| it.salt_version = "3008.0".into(), false),
            "the master has Salt 3008.0 now, and had 3007.1"
        );
        assert_eq!(change(|it| it.salt_version = "3008.0".into(), true), "");
    }
}
