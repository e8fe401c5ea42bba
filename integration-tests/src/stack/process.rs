//! A child process whose output is kept, and which ends when it is dropped.

use std::{
    fs,
    process::{Child, Command},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::eventually;

pub struct Process {
    child: Child,
    line: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(mut command: Command, input: &str) -> Result<Self> {
        let (stdin, stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?, NamedTempFile::new()?);
        fs::write(&stdin, input)?;
        let line =
            command.get_args().map(|argument| argument.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let child = command.stdin(stdin.reopen()?).stdout(stdout.reopen()?).stderr(stderr.reopen()?).spawn();
        Ok(Self {
            child: child.with_context(|| format!("cannot run {:?}", command.get_program()))?,
            line,
            stdout,
            stderr,
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap_or_default()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap_or_default()).into_owned()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Waits until standard error holds the text.
    pub async fn says(&mut self, text: &str) -> Result<()> {
        let said =
            eventually(text, async || (!self.is_running() || self.stderr().contains(text)).then_some(()));
        said.await.with_context(|| format!("`{}` has said only:\n{}", self.line, self.stderr()))?;
        ensure!(
            self.stderr().contains(text),
            "`{}` ended without saying {text:?}:\n{}",
            self.line,
            self.stderr()
        );
        Ok(())
    }

    pub async fn ready(mut self) -> Result<Self> {
        self.says("natron: ready").await?;
        Ok(self)
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        ensure!(self.is_running(), "`{}` has ended:\n{}", self.line, self.stderr());
        Ok(kill(Pid::from_raw(self.id().try_into()?), signal)?)
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub async fn finish(mut self) -> Result<Ran> {
        let line = self.line.clone();
        let status = eventually(&line, async || self.child.try_wait().transpose()).await;
        let status = status.with_context(|| format!("it has said:\n{}", self.stderr()))??;
        Ok(Ran { code: status.code(), stdout: self.stdout(), stderr: self.stderr() })
    }

    /// User and system time so far, in hundredths of a second.
    pub fn cpu_ticks(&self) -> Result<u64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        Ok(after_name.split_whitespace().skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let stderr = self.stderr();
            let lines: Vec<_> = stderr.lines().collect();
            eprintln!("--- {}\n{}", self.line, lines[lines.len().saturating_sub(60)..].join("\n"));
        }
        self.kill();
    }
}

impl Ran {
    /// # Panics
    /// Unless the status is 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// # Panics
    /// Unless it has failed, and standard error holds each of these.
    #[track_caller]
    pub fn fails_with(self, texts: &[&str]) -> Self {
        assert!(
            self.code.is_some_and(|code| code != 0),
            "it did not fail:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        for text in texts {
            assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        }
        self
    }

    /// # Panics
    /// Unless standard output is JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("{error}:\n{}\n{}", self.stdout, self.stderr),
        }
    }
}
