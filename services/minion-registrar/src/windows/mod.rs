//! An enrolment over WinRM. `steps.ps1` is its other half.
//!
//! The minion makes its own key, and the registrar fetches the public half, so no private key travels.

mod installers;
mod session;

use std::time::Duration;

use natron_bus::unique_id;
use natron_schemas::{
    Audience, Code, Failure, Secret,
    internal::{
        broker::Want,
        deploy::{FIRST_RUN_FILE, Winrm, first_run_settings, step},
    },
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

pub use self::installers::Installers;
use self::session::Session;
use crate::{
    deadline::within,
    enrolment::Enrolment,
    new_master::{self, NewMaster, RemoteMaster, pointed_at},
};

/// A step may first have to wait for one that a dead registrar left running.
const STEP_TIMEOUT: Duration = Duration::from_mins(45);
const LOG_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_OUTPUT_BYTES: usize = 64 * 1024;

const STEPS: &str = include_str!("steps.ps1");
/// Short enough for a command line, which holds 8,191 characters and shows in the host's process list. The steps
/// and their arguments come as input.
const RUN: &str = include_str!("run.ps1");
const UPLOAD: &str = include_str!("upload.ps1");

impl Enrolment<'_> {
    pub async fn enrol_over_winrm(
        &self,
        winrm: &Winrm,
        remote: Option<&RemoteMaster>,
    ) -> Result<(), Failure> {
        let new_master = remote.map(|remote| NewMaster(&remote.session));
        let session = self.log_in_over_winrm(winrm).await?;
        self.unless_installed(self.install_over_winrm(&session, winrm, remote)).await?;
        let log_tail = async {
            let read = self.windows_step(&session, "reading the minion's log", json!({"step": "log"}));
            Some(timeout(LOG_TIMEOUT, read).await.ok()?.ok()?.lines().last()?.to_owned())
        };
        self.await_minion(new_master.as_ref(), log_tail).await?;
        let release = json!({"step": "release", "file": FIRST_RUN_FILE});
        self.windows_step(&session, "restoring `startup_states`", release).await?;
        self.make_first_runs(new_master.as_ref()).await
    }

    async fn log_in_over_winrm(&self, winrm: &Winrm) -> Result<Session, Failure> {
        let login = &self.deploy.login;
        let host = self.host()?;
        let password = match &login.password {
            Some(password) => password.clone(),
            None => self.await_password(Duration::from_secs(winrm.password_timeout_seconds)).await?,
        };
        self.log.hide(&password);
        self.announce(step::CONNECTING, format!("waiting for WinRM on {host}"), Some(json!({"host": host})))
            .await;
        Session::log_in(host, login, &password, winrm).await
    }

    async fn await_password(&self, limit: Duration) -> Result<Secret, Failure> {
        let no_key = || Failure::new(Code::BadConfig, "`win_password: auto` needs `private_key`");
        let key = self.deploy.login.key.clone().ok_or_else(no_key)?;
        let region = &self.order.placement.region;
        let seconds = limit.as_secs();
        let message = format!(
            "waiting up to {seconds} s for its password in {region}: Windows makes one late in its first boot, \
             which can take 15 minutes"
        );
        self.announce(step::AWAITING_PASSWORD, message, None).await;
        let started = Instant::now();
        while started.elapsed() < limit {
            if let Some(encrypted) = self.ask_console(true).await?.encrypted_password {
                return self.bus.ask_broker(Audience::Registrar, Want::Password { key, encrypted }).await;
            }
            sleep(self.console_pause(started)).await;
        }
        let message = format!(
            "waited {seconds} s (`win_password_timeout`) for its password in {region}; an image that was not \
             prepared with Sysprep never makes one, so give its own as `win_password`"
        );
        Err(Failure::new(Code::Timeout, message))
    }

    async fn install_over_winrm(
        &self,
        session: &Session,
        winrm: &Winrm,
        remote: Option<&RemoteMaster>,
    ) -> Result<(), Failure> {
        let login = &self.deploy.login;
        let host = self.host()?;
        let minion = &self.order.enrolment.minion;
        let user = login.usernames.concat();
        let details = json!({
            "name": self.order.step_id.machine, "host": host, "port": login.port, "username": user,
            "make_minion": true, "make_master": false,
        });
        self.announce(step::DEPLOYING, format!("logged in as {user}"), Some(details)).await;
        self.run_installer(session, winrm).await?;
        let public_key = self.start_minion(session, winrm, remote).await?;
        self.accept(remote.map(|remote| NewMaster(&remote.session)).as_ref(), &public_key).await?;
        let details = json!({"host": host, "windows": true});
        self.announce(step::DEPLOYED, format!("waiting for the minion {minion}"), Some(details)).await;
        Ok(())
    }

    async fn run_installer(&self, session: &Session, winrm: &Winrm) -> Result<(), Failure> {
        let installer = self.registrar.installers.get(self.bus, &winrm.installer).await?;
        let name = format!("natron-{}.exe", unique_id());
        let what = "uploading the installer";
        self.announce(
            step::INSTALLING,
            format!("{what} ({} MB)", installer.bytes.len().div_ceil(1_000_000)),
            None,
        )
        .await;
        let pieces: Vec<_> = installer.bytes.chunks(session::MAX_INPUT_BYTES).collect();
        self.powershell(session, what, &UPLOAD.replace("@NAME@", &name), &pieces).await?;

        let mut arguments = format!("/S /minion-name={} /start-minion=0", self.order.enrolment.minion);
        arguments.extend(winrm.delay_start.then_some(" /start-minion-delayed"));
        arguments.extend(winrm.install_dir.iter().map(|folder| format!(" /install-dir=\"{folder}\"")));
        let what = "running the installer";
        self.announce(step::INSTALLING, what.into(), None).await;
        let install =
            json!({"step": "install", "name": name, "sha256": installer.sha256, "arguments": arguments});
        self.windows_step(session, what, install).await.map(drop)
    }

    /// Gives the public key that the minion has made.
    async fn start_minion(
        &self,
        session: &Session,
        winrm: &Winrm,
        remote: Option<&RemoteMaster>,
    ) -> Result<String, Failure> {
        let mut minion_file = self.deploy.minion_file.as_ref().map_or("", Secret::expose).to_owned();
        if let Some(RemoteMaster { session, address }) = remote {
            let master_key = NewMaster(session).public_key().await?.ok_or_else(new_master::has_no_key)?;
            minion_file = pointed_at(&minion_file, Some(address), &master_key);
        }
        let files = [
            ("minion", Some(minion_file.as_str())),
            ("minion_id", Some(self.order.enrolment.minion.as_str())),
            ("grains", self.deploy.grains_file.as_ref().map(Secret::expose)),
            ("pki/minion/master_sign.pub", self.deploy.master_sign_pub.as_deref()),
            (&format!("minion.d/{FIRST_RUN_FILE}"), Some(&first_run_settings(winrm.keysize))),
        ]
        .map(|(path, text)| Some(json!({"path": path, "text": text?})));
        let files: Vec<_> = files.into_iter().flatten().collect();
        let start =
            json!({"step": "start", "files": files, "seconds": self.registrar.minion_timeout.as_secs()});
        let output = self.windows_step(session, "starting the minion", start).await?;
        crate::keys::public_key_in(&output)
            .ok_or_else(|| Failure::new(Code::EnrolmentFailed, "the minion's minion.pub is no public key"))
    }

    async fn windows_step(&self, session: &Session, what: &str, order: Value) -> Result<String, Failure> {
        let order = order.to_string();
        let pieces = [STEPS.as_bytes()].into_iter().chain(order.as_bytes().chunks(session::MAX_INPUT_BYTES));
        self.powershell(session, what, RUN, &pieces.collect::<Vec<_>>()).await
    }

    /// Gives the start of the output, unless the exit code is not 0.
    async fn powershell(
        &self,
        session: &Session,
        what: &str,
        script: &str,
        input: &[&[u8]],
    ) -> Result<String, Failure> {
        self.log.write("bootstrap", &format!("natron: {what}"));
        let mut kept = Vec::new();
        let mut output = |bytes: &[u8]| {
            self.log.output(bytes);
            kept.extend(bytes.iter().take(MAX_OUTPUT_BYTES - kept.len()));
        };
        let status = within(STEP_TIMEOUT, what, session.run(script, input, &mut output)).await;
        self.judge(what, status.map(i64::from))?;
        Ok(String::from_utf8_lossy(&kept).into_owned())
    }
}
