//! The part of an enrolment that happens over SSH. `steps.sh` is its other half.

mod script;

use std::time::Duration;

use natron_bus::unique_id;
use natron_schemas::{
    Code, Failure, Secret,
    internal::deploy::{FIRST_RUN_FILE, PRIVATE_KEY_MARK, PUBLIC_KEY_MARK, step},
};
use serde_json::json;
use tokio::time::timeout;

use self::script::DeployScript;
use crate::{
    bootstrap,
    deadline::within,
    enrolment::Enrolment,
    keys::public_key_in,
    new_master::{self, NewMaster, RemoteMaster, pointed_at},
    shell::quote,
    ssh::Session,
};

const MINUTE: Duration = Duration::from_secs(60);
/// For Natron's own steps and each upload. A step may first have to wait for one that a dead registrar left running.
const STEP_TIMEOUT: Duration = Duration::from_mins(15);
/// For first-boot work, and for the user's scripts.
const SCRIPT_TIMEOUT: Duration = Duration::from_mins(45);

struct Installation<'a> {
    enrolment: &'a Enrolment<'a>,
    session: &'a Session,
    /// The map's new master, if it is another machine.
    remote: Option<&'a RemoteMaster>,
    dir: String,
}

impl Enrolment<'_> {
    /// Leaves the machine with a minion that has been started, and the master with its key.
    pub async fn install(&self, remote: Option<&RemoteMaster>) -> Result<Session, Failure> {
        let host = self.host()?;
        let port = self.deploy.login.port;
        self.announce(step::CONNECTING, format!("waiting for SSH on {host}"), Some(json!({"host": host})))
            .await;
        let session = self.log_in().await?;

        let dir = format!("{}-{}", self.deploy.tmp_dir.trim_end_matches('/'), unique_id());
        let details = json!({
            "name": self.order.step_id.machine, "host": host, "port": port, "username": session.user(), "tmp_dir": dir,
            "make_minion": self.deploy.minion_file.is_some(), "make_master": self.deploy.master_file.is_some(),
        });
        self.announce(step::DEPLOYING, format!("logged in as {}", session.user()), Some(details)).await;
        let installation = Installation { enrolment: self, session: &session, remote, dir };
        let outcome = installation.run().await;
        if !self.deploy.keep_tmp {
            installation.clean_up().await;
        }
        outcome?;
        let message = format!("waiting for the minion {}", self.order.enrolment.minion);
        self.announce(step::DEPLOYED, message, Some(json!({"host": host}))).await;
        Ok(session)
    }

    /// From its next start on, the minion runs its `startup_states` as usual.
    pub async fn release_startup_states(&self, session: &Session) -> Result<(), Failure> {
        let command = format!(
            "rm -f /etc/salt/minion.d/{FIRST_RUN_FILE} /usr/local/etc/salt/minion.d/{FIRST_RUN_FILE}"
        );
        self.as_root(session, "restoring `startup_states`", &command, MINUTE).await
    }

    /// Adds the end of the minion's own log to the machine's, to show why it does not answer.
    pub async fn fetch_minion_log(&self, session: &Session) -> Vec<String> {
        let mut output = |bytes: &[u8]| self.log.output(bytes);
        let _ = timeout(MINUTE, session.run_as_root("tail -n 50 /var/log/salt/minion", &mut output)).await;
        self.log.end_output()
    }

    async fn as_root(
        &self,
        session: &Session,
        what: &str,
        command: &str,
        limit: Duration,
    ) -> Result<(), Failure> {
        let status =
            within(limit, what, session.run_as_root(command, &mut |bytes| self.log.output(bytes))).await;
        self.judge(what, status.map(i64::from))
    }
}

impl Installation<'_> {
    async fn run(&self) -> Result<(), Failure> {
        let Enrolment { deploy, order, .. } = self.enrolment;
        let is_minion = deploy.minion_file.is_some();
        self.make_dir().await?;
        self.upload("natron/steps.sh", include_bytes!("steps.sh")).await?;
        let bits = order.enrolment.keysize.to_string();
        let await_boot: &[&str] = if is_minion { &["await_boot", &bits] } else { &["await_boot"] };
        self.step("becoming root and waiting for cloud-init", await_boot, SCRIPT_TIMEOUT).await?;

        let script = self.choose_script().await?;
        let minion_file = self.register().await?;
        self.upload_all(minion_file.as_deref(), script.as_ref()).await?;
        self.step("taking over the uploads", &["take_over"], STEP_TIMEOUT).await?;
        let text =
            script.as_ref().and_then(|script| str::from_utf8(&script.content).ok()).unwrap_or_default();
        for (mark, file) in [(PRIVATE_KEY_MARK, "minion.pem"), (PUBLIC_KEY_MARK, "minion.pub")] {
            if text.contains(mark) {
                self.step("putting the key into the script", &["fill_in", mark, file], STEP_TIMEOUT).await?;
            }
        }
        if is_minion {
            self.step("clearing the old identity", &["forget", &order.enrolment.minion], STEP_TIMEOUT)
                .await?;
        }
        if is_minion && deploy.startup_states.is_some() {
            self.step("holding back `startup_states`", &["hold_startup_states"], STEP_TIMEOUT).await?;
        }
        for (index, file) in deploy.file_map.iter().enumerate() {
            let what = format!("writing {} (`file_map`)", file.remote_path);
            self.step(&what, &["put", &format!("file-{index}"), &file.remote_path], STEP_TIMEOUT).await?;
        }
        if script.is_some() || !deploy.preflight_cmds.is_empty() {
            self.step("waiting for the package manager's locks", &["await_packages"], SCRIPT_TIMEOUT).await?;
        }
        for number in 1..=deploy.preflight_cmds.len() {
            self.run_script(&format!("command {number} of `preflight_cmds`"), &format!("preflight-{number}"))
                .await?;
        }
        if let Some(script) = &script {
            self.enrolment.announce(step::INSTALLING, format!("running {}", script.name), None).await;
            self.step("the deploy script", &["run", "invocation"], SCRIPT_TIMEOUT).await?;
        }
        if is_minion {
            self.step("starting the minion", &["settle"], STEP_TIMEOUT).await?;
        }
        for number in 1..=deploy.inline_script.len() {
            self.run_script(&format!("command {number} of `inline_script`"), &format!("inline-{number}"))
                .await?;
        }
        Ok(())
    }

    /// Has the machine make `NAME.pem` and `NAME.pub` in the upload folder, and gives the public one.
    async fn make_key(&self, name: &str) -> Result<String, Failure> {
        let bits = self.enrolment.order.enrolment.keysize.to_string();
        let what = format!("making the {name}'s key");
        let mut output = Vec::new();
        let command = self.command(&["make_key", name, &bits]);
        let mut keep = |bytes: &[u8]| output.extend(bytes);
        let status = within(STEP_TIMEOUT, &what, self.session.run_as_root(&command, &mut keep)).await?;
        let output = String::from_utf8_lossy(&output);
        public_key_in(&output).filter(|_| status == 0).ok_or_else(|| {
            let message = format!(
                "{what} with openssl or ssh-keygen ended with status {status}\n  {:.300}",
                output.trim()
            );
            Failure::new(Code::EnrolmentFailed, message)
        })
    }

    /// Makes the minion's key, and has the right master accept it. Gives the minion's file, which a new master adds to.
    async fn register(&self) -> Result<Option<String>, Failure> {
        let Enrolment { deploy, order, .. } = self.enrolment;
        let (Some(file), minion) = (deploy.minion_file.as_ref().map(Secret::expose), &order.enrolment.minion)
        else {
            return Ok(None);
        };
        let key = self.make_key("minion").await?;
        if order.enrolment.local_master {
            self.enrolment.accept(None, &key).await?;
            return Ok(Some(file.into()));
        }
        let master = NewMaster(self.remote.map_or(self.session, |remote| &remote.session));
        let master_key = match (master.public_key().await?, self.remote) {
            (Some(known), _) => known,
            // Made now, so that the master's own minion knows the fingerprint from its first start.
            (None, None) => self.make_key("master").await?,
            (None, Some(_)) => return Err(new_master::has_no_key()),
        };
        if self.is_own_master() {
            // For deploy scripts that make the key store afresh.
            self.upload(&format!("{}/{minion}", bootstrap::PRESEED_DIR), key.as_bytes()).await?;
        }
        master.accept(minion, &key).await?;
        Ok(Some(pointed_at(file, self.remote.map(|remote| remote.address.as_str()), &master_key)))
    }

    /// Whether its minion enrols with the master on the same machine.
    fn is_own_master(&self) -> bool {
        let Enrolment { deploy, order, .. } = self.enrolment;
        deploy.minion_file.is_some() && !order.enrolment.local_master && self.remote.is_none()
    }

    async fn make_dir(&self) -> Result<(), Failure> {
        // Without -p the folder must be new, so nobody else can have prepared it.
        let make = r#"mkdir -p "$(dirname "$0")" && mkdir -m 700 "$0" "$0/natron" ${1:+"$0/$1"}"#;
        let preseeds = if self.is_own_master() { bootstrap::PRESEED_DIR } else { "" };
        let command = format!("sh -c '{make}' {} {preseeds}", quote(&self.dir));
        match within(MINUTE, "making the upload folder", self.session.ask(&command, None)).await? {
            (0, _) => Ok(()),
            (_, why) => Err(Failure::new(Code::EnrolmentFailed, format!("`tmp_dir` cannot be used: {why}"))),
        }
    }

    async fn upload_all(
        &self,
        minion_file: Option<&str>,
        script: Option<&DeployScript>,
    ) -> Result<(), Failure> {
        let Enrolment { deploy, bus, .. } = self.enrolment;
        let texts = [
            ("minion", minion_file),
            ("grains", deploy.grains_file.as_ref().map(Secret::expose)),
            ("master", deploy.master_file.as_ref().map(Secret::expose)),
            ("master_sign.pub", deploy.master_sign_pub.as_deref()),
            ("natron/invocation", script.map(|script| script.invocation.as_str())),
        ];
        for (name, text) in texts {
            if let Some(text) = text {
                self.upload(name, text.as_bytes()).await?;
            }
        }
        if let Some(script) = script {
            self.upload("deploy.sh", &script.content).await?;
        }
        for (index, file) in deploy.file_map.iter().enumerate() {
            self.upload(&format!("natron/file-{index}"), &bus.fetch(&file.content).await?).await?;
        }
        // Commands travel as files, because sudo would log any secret in them.
        for (kind, commands) in [("preflight", &deploy.preflight_cmds), ("inline", &deploy.inline_script)] {
            for (number, command) in (1..).zip(commands) {
                self.upload(&format!("natron/{kind}-{number}"), command.expose().as_bytes()).await?;
            }
        }
        Ok(())
    }

    async fn upload(&self, name: &str, content: &[u8]) -> Result<(), Failure> {
        let path = format!("{}/{name}", self.dir);
        within(STEP_TIMEOUT, &format!("uploading {name}"), self.session.upload(&path, content)).await
    }

    async fn run_script(&self, what: &str, file: &str) -> Result<(), Failure> {
        self.enrolment.announce(step::INSTALLING, format!("running {what}"), None).await;
        self.step(what, &["run", file], SCRIPT_TIMEOUT).await
    }

    async fn step(&self, what: &str, words: &[&str], limit: Duration) -> Result<(), Failure> {
        self.enrolment.log.write("bootstrap", &format!("natron: {what}"));
        self.enrolment.as_root(self.session, what, &self.command(words), limit).await
    }

    fn command(&self, words: &[&str]) -> String {
        let words: Vec<_> = words.iter().map(|word| quote(word)).collect();
        format!("sh {} {}", quote(&format!("{}/natron/steps.sh", self.dir)), words.join(" "))
    }

    /// The folder holds the private key and other secrets, so it goes after a failure too, even one of sudo.
    async fn clean_up(&self) {
        let removed =
            self.enrolment.as_root(self.session, "cleaning up", &self.command(&["clean_up"]), MINUTE).await;
        if removed.is_err() {
            let _ = timeout(MINUTE, self.session.ask(&format!("rm -rf {}", quote(&self.dir)), None)).await;
        }
    }
}
