//! `enroll: user-data`: the machine sets itself up, and its console tells which key is its own.
//!
//! Anyone can call the master under any id, but only the instance can write to its console, and that is read
//! from the cloud by instance id.

use std::time::Duration;

use natron_bus::Bucket;
use natron_schemas::{
    Digest, Failure, code,
    deploy::{CONSOLE_MARK, FIRST_RUN_FILE, step},
    salt::RunJob,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{access::console_pause, enrolment::Enrolment};

const RELEASE_SECONDS: u64 = 60;
const LONGEST_REMARK: usize = 300;

/// How far the machine says that it has come.
#[derive(Debug, PartialEq)]
enum Report {
    Nothing,
    Step(String),
    Failed(String),
    Key { minion: String, pem: String },
}

impl Enrolment<'_> {
    pub async fn enrol_by_console(&self, timeout_seconds: u64) -> Result<(), Failure> {
        self.unless_installed(self.accept_reported_key(timeout_seconds)).await?;
        self.await_minion(None, async { None }).await?;
        self.remove_first_run_file().await?;
        self.make_first_runs(None).await
    }

    async fn accept_reported_key(&self, timeout_seconds: u64) -> Result<(), Failure> {
        let details = json!({"name": self.order.ticket.machine, "make_minion": true, "make_master": false});
        self.announce(step::DEPLOYING, "waiting for its key on the console".into(), Some(details)).await;
        // A console forgets, and a retry may come days later.
        let (pins, name) = (self.bus.store(Bucket::HostKeys), format!("minion.{}", self.pin_name()));
        let (minion, key): (String, String) = match pins.get(&name).await?.value {
            Some(pinned) => pinned,
            None => {
                let reported = self.await_key(Duration::from_secs(timeout_seconds)).await?;
                pins.put(&name, &reported).await?;
                reported
            }
        };
        let wanted = &self.order.enrolment.minion;
        if minion != *wanted {
            let message =
                format!("it has set itself up as {minion}, not {wanted}; destroy it and create it again");
            return Err(Failure::new(code::ENROLMENT, message));
        }
        self.accept(None, &key).await?;
        self.announce(step::DEPLOYED, format!("waiting for the minion {minion}"), None).await;
        Ok(())
    }

    /// The minion's id and its public key.
    async fn await_key(&self, patience: Duration) -> Result<(String, String), Failure> {
        let instance = self.order.instance.as_ref().map_or("", |instance| &instance.id);
        let (started, mut last_step) = (Instant::now(), None);
        while started.elapsed() < patience {
            match read(&self.console().await?, instance) {
                Report::Key { minion, pem } => return Ok((minion, pem)),
                Report::Failed(why) => {
                    let message = format!(
                        "its user data failed: {why}\n  it runs only once: destroy the machine and create it again"
                    );
                    return Err(Failure::new(code::ENROLMENT, message));
                }
                Report::Step(doing) if last_step.as_ref() != Some(&doing) => {
                    self.announce(step::INSTALLING, doing.clone(), None).await;
                    last_step = Some(doing);
                }
                Report::Step(_) | Report::Nothing => {}
            }
            sleep(console_pause(started)).await;
        }
        let state = match last_step {
            Some(doing) => format!("it was still {doing}"),
            None => {
                "it reported nothing, so check that the image has cloud-init and curl, and that the size is \
                     a Nitro one"
                    .into()
            }
        };
        let seconds = patience.as_secs();
        Err(Failure::new(
            code::TIMEOUT,
            format!("waited {seconds} s (`enroll_timeout`) for a key on its console; {state}"),
        ))
    }

    /// From its next start on, the minion runs its `startup_states` as usual.
    async fn remove_first_run_file(&self) -> Result<(), Failure> {
        let (minion, path) = (&self.order.enrolment.minion, format!("/etc/salt/minion.d/{FIRST_RUN_FILE}"));
        let remove = RunJob {
            args: vec![json!(path)],
            ..RunJob::on(vec![minion.clone()], "file.remove", RELEASE_SECONDS)
        };
        let problem = match self.ask_bridge(&remove).await?.returns.remove(minion) {
            Some(returned) if returned.ok => return Ok(()),
            Some(returned) => returned.problem.unwrap_or_default(),
            None => "the minion did not answer".into(),
        };
        Err(Failure::new(code::ENROLMENT, format!("could not remove {path}: {problem}")))
    }
}

/// The first whole key counts, so nothing that runs later can put another in its place. Until then, the last line.
fn read(console: &str, instance: &str) -> Report {
    let start = format!("{CONSOLE_MARK} {instance} ");
    let remark =
        |text: &str| text.chars().filter(|letter| !letter.is_control()).take(LONGEST_REMARK).collect();
    let mut report = Report::Nothing;
    // Only at the start of a line: logs that reach the console quote what strangers send.
    for line in console.lines().filter_map(|line| line.trim().strip_prefix(&start)) {
        match line.split_once(' ') {
            Some(("step", doing)) => report = Report::Step(remark(doing)),
            Some(("failed", why)) => report = Report::Failed(remark(why)),
            Some(("key", words)) if let Some(key) = whole_key(words) => return key,
            _ => {}
        }
    }
    report
}

/// The digest is Salt's fingerprint: of the lines between the PEM file's first and last.
fn whole_key(words: &str) -> Option<Report> {
    let [minion, digest, base64] = words.split(' ').collect::<Vec<_>>()[..] else { return None };
    let lines = base64.as_bytes().chunks(64).map(|line| format!("{}\n", String::from_utf8_lossy(line)));
    let body: String = lines.collect();
    let pem = format!("-----BEGIN PUBLIC KEY-----\n{body}-----END PUBLIC KEY-----\n");
    let is_whole = Digest::of_bytes(body.as_bytes()).as_str() == digest && pem::parse(&pem).is_ok();
    is_whole.then(|| Report::Key { minion: minion.into(), pem })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_line(instance: &str, base64: &str) -> String {
        let digest = Digest::of_bytes(format!("{base64}\n").as_bytes());
        format!("{CONSOLE_MARK} {instance} key web1 {digest} {base64}\r\n")
    }

    #[test]
    fn only_the_first_whole_key_of_this_very_instance_is_believed() {
        let not_believed = [
            key_line("i-12", "b3RoZXI="),
            format!("sshd: Invalid user {}", key_line("i-1", "b3RoZXI=")),
            key_line("i-1", "Y3V0IG9mZg==").replace("IG9mZg==", ""),
            format!("{CONSOLE_MARK} i-1 step starting the minion\r\n"),
        ];
        let console = not_believed.concat();
        assert_eq!(read(&console, "i-1"), Report::Step("starting the minion".into()));

        let console = console + &key_line("i-1", "b3du") + &key_line("i-1", "bGF0ZXI=");
        let pem = "-----BEGIN PUBLIC KEY-----\nb3du\n-----END PUBLIC KEY-----\n".into();
        assert_eq!(read(&console, "i-1"), Report::Key { minion: "web1".into(), pem });
    }
}
