//! The file of `plan --save`. It is a stored format.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use natron_schemas::{Code, Digest, Failure, codec, request::Submission};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{client::new_job_id, setup::Setup};

#[derive(Serialize, Deserialize)]
struct SavedPlan {
    /// For people: what `plan --out json` has shown.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    plan: Value,
    /// As it was typed, with a digest of its machines.
    #[serde(default)]
    map: Option<(PathBuf, Digest)>,
    #[serde(flatten)]
    request: Submission,
}

fn digest_of(setup: &Setup, map: &Path) -> Result<Digest, Failure> {
    natron_config_resolver::map_names(&setup.config_dir, map).map(|machines| Digest::of(&machines))
}

pub fn write(setup: &Setup, path: &Path, map: &Path, plan: Value, request: Submission) -> anyhow::Result<()> {
    let saved = SavedPlan { plan, map: Some((map.into(), digest_of(setup, map)?)), request };
    std::fs::write(path, serde_json::to_vec_pretty(&saved)?)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The request, under a new job. Where its map is at hand, that must still name the same machines.
pub fn read(setup: &Setup, path: &Path) -> anyhow::Result<Submission> {
    let decode = || {
        let mut saved: SavedPlan = codec::decode(natron_salt_config::file::read_text(path)?.as_bytes())?;
        ensure!(saved.request.confirmed_mut().is_some_and(|digest| digest.is_some()), "it has no digest");
        Ok(saved)
    };
    let SavedPlan { map, mut request, .. } = decode().with_context(|| {
        format!(
            "{} is no saved plan of a map; for one of fleets, use `natron fleet apply --plan`",
            path.display()
        )
    })?;
    if let Some((map, digest)) = map
        && natron_config_resolver::find_map(&setup.config_dir, &map).exists()
        && digest_of(setup, &map)? != digest
    {
        let message = format!("{} has changed after the plan was saved; plan it again", map.display());
        return Err(Failure::new(Code::PlanChanged, message).into());
    }
    *request.job_mut() = new_job_id()?;
    Ok(request)
}
