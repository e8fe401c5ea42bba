//! Processes that cannot outlive whoever started them.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Standard input closes however the parent ends, and then the whole process group is killed.
const WATCHER: &str = r#""$@" </dev/null & read -r _; kill -KILL 0"#;

/// A program and all its children, killed when this is dropped or this process dies.
pub struct ChildGuard(Child);

impl ChildGuard {
    pub fn spawn(program: impl AsRef<OsStr>, arrange: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let mut command = Command::new("sh");
        command.args(["-c", WATCHER, "tether"]).arg(program);
        arrange(&mut command);
        command.process_group(0).stdin(Stdio::piped()).spawn().map(Self)
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let _ = self.0.wait();
    }
}
