//! What builders and spares have had from the master, and what they would get from it now.

use natron_bus::unique_id;
use natron_schemas::{
    Code, Digest, Failure,
    internal::{
        bridge::RunJob,
        images::{BUILDER_CONFIG, FingerprintStates, InspectBuilder, Inspection, ReadIngredients, Reading},
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::Bridge;

const ANSWER_SECONDS: u64 = 120;

const LIST_FETCHED: &str =
    "cd '{{ opts.cachedir }}/files' 2>/dev/null || exit 0; find . -type f -exec sha256sum {} +";

/// A state whose name is the keys of the pillar that states would see, by each way of asking.
const LIST_PILLAR: &str = "#!jinja|yaml\n\
    {% set keys = pillar.keys() | list + salt['pillar.raw']().keys() | list + salt['pillar.items']().keys() | list %}\n\
    keys: {test.nop: [name: {{ (['keys'] + keys) | unique | join(' ') | json }}]}";

impl Bridge {
    pub async fn inspect_builder(
        &self,
        InspectBuilder { minion, .. }: InspectBuilder,
    ) -> Result<Inspection, Failure> {
        let listing = json!({"cmd": LIST_FETCHED, "template": "jinja", "python_shell": true});
        let (pillar, grains, files) = tokio::try_join!(
            self.returned_by(
                &minion,
                "state.template_str",
                json!({"tem": LIST_PILLAR, "localconfig": BUILDER_CONFIG, "queue": true})
            ),
            self.returned_by(&minion, "grains.items", Value::Null),
            self.returned_by(&minion, "cmd.run", listing),
        )?;
        let unreadable = || Failure::new(Code::StateFailed, format!("the pillar of {minion} cannot be read"));
        let keys = pillar.as_object().and_then(|states| states.values().next()?["name"].as_str());
        let lines = files.as_str().unwrap_or_default().lines().filter_map(|line| line.split_once("  ./"));
        Ok(Inspection {
            pillar: keys.ok_or_else(unreadable)?.split_whitespace().skip(1).map(String::from).collect(),
            grains,
            files: lines.map(|(digest, name)| (name.into(), digest.into())).collect(),
        })
    }

    pub async fn read_ingredients(&self, asked: ReadIngredients) -> Result<Reading, Failure> {
        self.survey(&asked).await
    }

    pub async fn fingerprint_states(&self, asked: FingerprintStates) -> Result<Digest, Failure> {
        let mut answer: Value = self.survey(&asked).await?;
        Ok(Digest::of(&answer["fingerprint"].take()))
    }

    async fn returned_by(&self, minion: &str, function: &str, kwargs: Value) -> Result<Value, Failure> {
        let kwargs = kwargs.as_object().cloned().unwrap_or_default();
        let job = RunJob { kwargs, ..RunJob::on(vec![minion.into()], function, ANSWER_SECONDS) };
        match self.replies_to(&job).await?.remove(minion) {
            Some(mut reply) if reply["retcode"].as_i64().unwrap_or(0) == 0 => Ok(reply["return"].take()),
            Some(_) => Err(Failure::new(Code::StateFailed, format!("{function} has failed on {minion}"))),
            None => Err(Failure::new(Code::Timeout, format!("{minion} does not answer {function}"))),
        }
    }

    /// Salt's own runners would put the whole pillar into the job cache, so the master runs a program of ours.
    async fn survey<T: DeserializeOwned>(&self, asked: &impl Serialize) -> Result<T, Failure> {
        let config = self.master.config().await?;
        let program = config.cache.join("natron-survey.py");
        let text = include_str!("survey.py");
        if tokio::fs::read_to_string(&program).await.ok().as_deref() != Some(text) {
            let draft = program.with_extension(unique_id());
            let written = async {
                tokio::fs::write(&draft, text).await?;
                // The master may run as another user.
                tokio::fs::set_permissions(&draft, std::os::unix::fs::PermissionsExt::from_mode(0o644))
                    .await?;
                tokio::fs::rename(&draft, &program).await
            };
            written.await.map_err(|error| config.explain("write", &program, &error))?;
        }
        let arguments = json!({"path": program, "default_renderer": "py", "asked": json!(asked).to_string()});
        let answer = self.master.runner_with("salt.cmd", "slsutil.renderer", arguments).await?;
        serde_json::from_value(answer.clone()).ok().filter(|_| answer.is_object()).ok_or_else(|| {
            let cause = answer
                .as_str()
                .and_then(|text| text.trim().lines().next_back())
                .unwrap_or("no reason is given");
            Failure::new(
                Code::StateFailed,
                format!("the master could not read its files and pillar: {cause}"),
            )
        })
    }
}
