//! `can-i`. Given machines, it plans the very request that the command would send.

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;
use natron_schemas::{
    MachineName,
    access::{Intent, Right},
    images::Bake,
    request::{Action, Adopt, Amend, Cancel, Destroy, Replace, Retry, Submission},
};

use super::order::{Map, Order, Overrides};
use crate::{
    client::{Client, new_job_id},
    output::Format,
    setup::Setup,
};

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  natron can-i read
  natron can-i create dev-small dev-1 size=t3.large
  natron can-i destroy dev-1 dev-2
  natron can-i apply site.map
  natron can-i stop dev-1")]
pub struct CanI {
    /// A right, such as read or create; or apply, replace, retry, bake, start, stop or reboot
    verb: String,
    /// What that command takes. With nothing, the question is whether you may for any machine at all
    #[arg(value_name = "ARGUMENT")]
    arguments: Vec<String>,
}

impl CanI {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let order = match (self.verb.as_str(), &self.arguments[..]) {
            ("create", [profile, words @ ..]) if !words.is_empty() => {
                let words = words.iter().map(Into::into).collect();
                Some(Order::from_words(setup, profile.clone(), words, Overrides::default()).await?)
            }
            ("apply", [file, only @ ..]) => {
                let map = Map {
                    file: Some(PathBuf::from(file)),
                    names: only.iter().map(Into::into).collect(),
                    ..Map::default()
                };
                Some(Order::from_map(setup, &map).await?)
            }
            _ => None,
        };
        let (what, client) = match order {
            Some(Order { client, request, .. }) => (Intent::Request(request.into()), client),
            None => (self.intent()?, Client::connect(setup).await?),
        };
        let verdict = client.can_i(what).await?;
        match setup.output() {
            output if output.format == Format::Table => {
                output.write(if verdict.allowed { "yes\n" } else { "no\n" })?
            }
            output => output.print(&verdict)?,
        }
        verdict.reason.iter().for_each(|reason| eprintln!("natron: {}", crate::progress::printable(reason)));
        if verdict.needs_approval {
            eprintln!("note: the job would wait for approval");
        }
        Ok(verdict.allowed)
    }

    fn intent(self) -> anyhow::Result<Intent> {
        let (job, names): (_, Vec<MachineName>) =
            (new_job_id()?, self.arguments.iter().map(Into::into).collect());
        let provider = None;
        let location = None;
        let confirmed = None;
        let request = match (self.verb.as_str(), self.arguments.first()) {
            ("start" | "stop" | "reboot", None) => return Ok(Intent::Right(Right::Act)),
            ("apply" | "retry" | "bake", None) => return Ok(Intent::Right(Right::Create)),
            ("replace", None) => bail!("name the machines to replace"),
            (verb, None) => return Ok(Intent::Right(verb.parse().map_err(anyhow::Error::msg)?)),
            ("create", Some(profile)) => return Ok(Intent::Profile(profile.clone())),
            ("destroy", _) => {
                Submission::Destroy(Destroy { provider, location, confirmed, ..Destroy::new(job, names) })
            }
            ("replace", _) => Submission::Replace(Replace { job, names, discard_data: false, confirmed }),
            ("bake", Some(profile)) => {
                Submission::Bake(Bake { job, profile: profile.clone(), location, template: None })
            }
            ("retry", _) => Submission::Retry(Retry { job, names }),
            ("protect", _) => Submission::Amend(Amend { job, names, protect: Some(true), lifetime: None }),
            ("adopt", _) => Submission::Adopt(Adopt { job, names, provider, foreign: true }),
            ("cancel", Some(job)) => {
                Submission::Cancel(Cancel { job: job.parse().context("give a job's id")? })
            }
            ("start" | "stop" | "reboot", _) => {
                let action = self.verb;
                let args = Default::default();
                Submission::Action(Action { job, action, names, provider, location, args, reply_key: None })
            }
            (verb, Some(_)) => {
                bail!("`{verb}` is nothing that is done to machines; see `natron can-i --help`")
            }
        };
        Ok(Intent::Request(request.into()))
    }
}
