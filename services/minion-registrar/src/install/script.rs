//! Which script a machine gets, and which version of Salt that is asked for.

use std::sync::Arc;

use natron_schemas::{
    Code, Content, Failure,
    internal::{bridge::DescribeMaster, deploy::Script, images::MARK_FILE},
};

use super::{Installation, STEP_TIMEOUT};
use crate::{
    bootstrap::{self, ScriptCopy},
    deadline::within,
    enrolment::Enrolment,
    new_master::NewMaster,
};

pub(super) struct DeployScript {
    /// What the user is told of it.
    pub name: String,
    pub content: Arc<[u8]>,
    pub invocation: String,
}

impl Installation<'_> {
    /// None if bootstrap-salt.sh would have nothing to do.
    pub(super) async fn choose_script(&self) -> Result<Option<DeployScript>, Failure> {
        let Enrolment { deploy, bus, .. } = self.enrolment;
        let call = |script: &[u8], flags, release| {
            bootstrap::invocation(deploy, &self.dir, script, flags, self.is_own_master(), release)
        };
        if let Some(recipe) = &deploy.recipe
            && self.holds(&["is_baked", MARK_FILE, recipe.as_str()], "looking at the image").await?
        {
            self.tell("the image was baked for this profile, so nothing is installed");
            return Ok(None);
        }
        let own = match &deploy.script {
            Script::Bootstrap(own) => own,
            Script::Custom(content) => {
                let content: Arc<[u8]> = bus.fetch(content).await?.into();
                let invocation = call(&content, bootstrap::takes_bootstrap_flags(&content), None);
                return Ok(Some(DeployScript { name: "the deploy script".into(), content, invocation }));
            }
        };
        if bootstrap::has_nothing_to_install(deploy) {
            self.tell("`make_minion` is off, so nothing is installed");
            return Ok(None);
        }
        let plain =
            deploy.script_args.is_none() && deploy.deploy_command.is_none() && deploy.master_file.is_none();
        if plain && !deploy.make_syndic && self.holds(&["has_minion"], "looking for a minion").await? {
            self.tell("the image has a minion, so nothing is installed");
            return Ok(None);
        }
        let copy = self.choose_copy(own.as_ref()).await?;
        self.tell(&format!("using {copy}"));
        let master = if deploy.names_a_version() { None } else { self.masters_version().await? };
        let invocation =
            call(&copy.content, true, master.as_deref().map(|version| copy.release_for(version)));
        Ok(Some(DeployScript {
            name: format!("the deploy script, {copy}"),
            content: copy.content,
            invocation,
        }))
    }

    /// The user's own, or one that came with Salt, or the pinned release.
    async fn choose_copy(&self, own: Option<&Content>) -> Result<ScriptCopy, Failure> {
        let Enrolment { deploy, bus, registrar, .. } = self.enrolment;
        let mut copies = tokio::task::spawn_blocking(bootstrap::installed_copies).await.unwrap_or_default();
        if let Some(content) = own {
            copies.insert(0, ScriptCopy::new(bus.fetch(content).await?, "cloud.deploy.d"));
        }
        // The BSDs have packages of their own, and only the old copies know those systems.
        let needs_default_host = bootstrap::uses_default_host(deploy)
            && copies.iter().any(|copy| copy.closed_host().is_some())
            && self.holds(&["is_linux"], "asking for the system's name").await?;
        let (chosen, passed_over) = bootstrap::choose(copies, needs_default_host);
        passed_over.iter().for_each(|why| self.tell(why));
        match chosen {
            Some(copy) => Ok(copy),
            None => registrar.pinned_script.get().await.map_err(|failure| {
                Failure::new(failure.code, [&[failure.message], &passed_over[..]].concat().join("\n  "))
            }),
        }
    }

    /// None if there is no master yet. Never guessed: a minion that is newer than its master may not work with it.
    async fn masters_version(&self) -> Result<Option<String>, Failure> {
        if let Some(remote) = self.remote {
            return NewMaster(&remote.session).version().await.map(Some);
        }
        if !self.enrolment.order.enrolment.local_master {
            return Ok(None);
        }
        let version_of = async |master| {
            let master = self.enrolment.bus.call(&DescribeMaster { master }).await?;
            master.version.ok_or_else(|| {
                let silent = "it does not tell its version; name one, as in `script_args: stable 3007`";
                master.event_socket_error.unwrap_or_else(|| Failure::new(Code::Unavailable, silent))
            })
        };
        // A minion must not be newer than any of its masters.
        let mut versions = Vec::new();
        for master in self.enrolment.order.enrolment.masters.each() {
            versions.push(self.enrolment.await_master(|| version_of(master.clone())).await?);
        }
        Ok(versions
            .into_iter()
            .min_by_key(|version| Vec::from_iter(version.split('.').map(|part| part.parse::<u32>().ok()))))
    }

    /// Whether a step that only asks says yes.
    async fn holds(&self, step: &[&str], what: &str) -> Result<bool, Failure> {
        let command = self.command(step);
        Ok(within(STEP_TIMEOUT, what, self.session.run_as_root(&command, &mut |_| ())).await? == 0)
    }

    fn tell(&self, text: &str) {
        self.enrolment.log.write("bootstrap", &format!("natron: {text}"));
    }
}
