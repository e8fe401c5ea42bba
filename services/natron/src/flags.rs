//! The flags that commands share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::output::Format;

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Salt's configuration folder
    #[arg(
        short,
        long,
        global = true,
        value_name = "DIR",
        env = "SALT_CONFIG_DIR",
        default_value = "/etc/salt"
    )]
    pub config_dir: PathBuf,
    /// The form of the result on standard output
    #[arg(long, alias = "output", global = true, value_name = "FORM")]
    pub out: Option<Format>,
    /// How much to log on standard error
    #[arg(short, long, global = true, value_name = "LEVEL", env = "NATRON_LOG")]
    pub log_level: Option<LogLevel>,
    /// Log JSON lines, with trace ids
    #[arg(long, global = true, env = "NATRON_LOG_JSON", value_parser = clap::builder::FalseyValueParser::new())]
    pub log_json: bool,
}

/// With Salt's names for the levels as well.
#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Quiet,
    #[value(alias = "critical")]
    Error,
    #[value(alias = "warn")]
    Warning,
    #[value(alias = "profile")]
    Info,
    Debug,
    #[value(aliases = ["garbage", "all"])]
    Trace,
}

/// For commands that ask before they act.
#[derive(Debug, Clone, Copy, Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(short = 'y', long, alias = "assume-yes")]
    pub yes: bool,
    /// Show what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Copy, Args)]
pub struct ExitStatus {
    /// Exit with 0 if there is nothing to do, 2 if there are changes or drift, and 1 on an error
    #[arg(long)]
    detailed_exitcode: bool,
}

/// Ends the command with status 2.
#[derive(Debug, thiserror::Error)]
#[error("there are changes")]
pub struct HasChanges;

impl ExitStatus {
    pub fn of_plan(self, ok: bool, has_changes: bool) -> anyhow::Result<bool> {
        if self.detailed_exitcode && ok && has_changes { Err(HasChanges.into()) } else { Ok(ok) }
    }
}
