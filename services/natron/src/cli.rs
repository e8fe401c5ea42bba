//! The commands and their flags.

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use natron_runtime::telemetry::LogFormat;
use natron_schemas::{JobId, MachineName};
use tracing::level_filters::LevelFilter;

use crate::{
    commands,
    flags::{Common, LogLevel},
    saltfile,
    services::{Endpoints, Service},
};

/// salt-cloud's status for a bad flag.
const EX_USAGE: u8 = 64;

/// Creates cloud machines, makes them Salt minions and destroys them.
#[derive(Debug, Parser)]
#[command(name = "natron", version, propagate_version = true, max_term_width = 110)]
pub struct Cli {
    #[command(flatten)]
    pub common: Common,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand, strum::AsRefStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Command {
    /// Create machines from a profile
    Create(commands::create::Create),
    /// Destroy machines, in whichever account and region they are
    Destroy(commands::destroy::Destroy),
    /// Stop machines, keeping their disks and their minion keys
    Stop(commands::power::Power),
    /// Start machines that are stopped
    Start(commands::power::Power),
    /// Create what a map lacks
    Apply(commands::apply::Apply),
    /// Show what applying a map would do, and how its machines differ from it
    Plan(commands::apply::ShowPlan),
    /// Make machines anew under their own names, with today's configuration
    Replace(commands::replace::Replace),
    /// Keep every destroy, replacement and repair away from machines
    Protect(commands::amend::Names),
    /// Lift the protection of machines
    Unprotect(commands::amend::Names),
    /// Move the time at which machines expire
    Extend(commands::amend::Extend),
    /// Keep numbers of alike machines running, and roll out changes to them
    #[command(subcommand)]
    Fleet(commands::fleet::Fleet),
    /// Make an image that has a profile's minion and states in it, unless there is a current one
    Bake(commands::images::Bake),
    /// List the baked images, and whether each is current
    Images,
    /// Print the user data for the launch template of an Auto Scaling group
    UserData {
        /// A group under `natron.groups`
        group: String,
    },
    /// List minion keys that have no machine, and machines that have no key
    Keys(commands::keys::Keys),
    /// List the machines of every account and region
    Ls(commands::ls::Ls),
    /// Take salt-cloud's flags and give its output
    Cloud(Box<commands::cloud::Flags>),
    /// Find every mistake in the files, and every difference from salt-cloud
    Check(commands::check::Check),
    /// Show each setting of a machine, with its file and line
    Explain(commands::explain::Explain),
    /// Prove that the bus, each account, sdb and the master work, changing nothing
    Doctor,
    /// List the jobs of the last seven days
    Jobs {
        /// Only this one
        job: Option<JobId>,
    },
    /// Follow a job from its start, or one of Salt's by its jid
    Watch {
        /// The id that `natron jobs` shows, or a jid
        job: JobId,
    },
    /// Stop a job, and terminate the machines that it has launched but not finished
    Cancel {
        /// The id that `natron jobs` shows
        job: JobId,
    },
    /// Show the plan of a job that waits for approval, and let it run
    Approve(commands::approval::Approve),
    /// End a job that waits for approval
    Reject(commands::approval::Reject),
    /// Resume failed machines, or make vanished ones again, with today's configuration
    Retry {
        /// The machines, which keep the overrides and the order of their map
        #[arg(required = true)]
        names: Vec<MachineName>,
    },
    /// Show a machine's bootstrap and console output
    Logs(commands::logs::Logs),
    /// Print events as they happen
    Events(commands::logs::Events),
    /// Show who created, changed and destroyed machines, and who was refused
    History(commands::history::History),
    /// Ask the access rules before trying
    CanI(commands::can_i::CanI),
    /// Create, list and revoke tokens for the HTTP API and the console
    #[command(subcommand)]
    Token(commands::token::Token),
    /// Open the web console, for you alone
    Console(commands::console::Console),
    /// Make records from what the cloud has
    #[command(subcommand)]
    Inventory(commands::inventory::Inventory),
    /// Write a profile and a map for machines that exist, for `apply --adopt`
    Export(commands::export::Export),
    /// Save Natron's records, templates and history, while the services run
    Backup {
        /// The file to write, or a folder in which to write one that is named by the time
        file: PathBuf,
        /// With a folder: remove all but this many of the backups there
        #[arg(long, value_name = "N")]
        keep: Option<std::num::NonZeroUsize>,
    },
    /// Put a backup on this bus, and bring it in line with the cloud
    Restore(commands::backup::Restore),
    /// Try rules, see what they did, and replay what failed
    #[command(subcommand)]
    Reactor(commands::reactor::Reactor),
    /// Messages that no service could handle
    #[command(subcommand)]
    DeadLetters(commands::dead_letters::DeadLetters),
    /// Run the named services
    Serve {
        /// The services to run in this process
        #[arg(required = true)]
        services: Vec<Service>,
        #[command(flatten)]
        endpoints: Endpoints,
    },
    /// Run every service and, if no bus is named, a private one
    Up {
        /// Act only once a client asks, and leave when there is no job and no client
        #[arg(long, hide = true)]
        on_demand: bool,
        #[command(flatten)]
        endpoints: Endpoints,
    },
    /// Print the users and permissions of a locked-down bus, for nats-server
    Permissions(commands::permissions::Permissions),
    /// Print shell completions
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
    /// Print the manual page
    Man,
    /// Make the Secrets that the chart needs, where they are lacking
    #[command(hide = true)]
    ChartSecrets(commands::chart_secrets::ChartSecrets),
    /// Become a program that ends when its parent does
    #[command(hide = true)]
    Tied {
        program: PathBuf,
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
}

impl Command {
    pub fn is_server(&self) -> bool {
        matches!(self, Self::Serve { .. } | Self::Up { .. })
    }
}

impl Cli {
    /// Run through a link named `salt-cloud`, it is `natron cloud`.
    pub fn from_arguments(arguments: impl Iterator<Item = OsString>) -> Result<Self, ExitCode> {
        let mut arguments: Vec<_> = arguments.collect();
        if arguments.first().is_some_and(|program| PathBuf::from(program).ends_with("salt-cloud")) {
            arguments.splice(..1, ["natron".into(), "cloud".into()]);
        }
        let is_cloud = arguments.get(1).is_some_and(|command| command == "cloud");
        let usage = ExitCode::from(if is_cloud { EX_USAGE } else { 2 });
        let arguments = saltfile::apply(&Self::command(), arguments).map_err(|problem| {
            eprintln!("natron: {problem}");
            usage
        })?;
        Self::try_parse_from(arguments).map_err(|error| {
            let _ = error.print();
            if error.use_stderr() { usage } else { ExitCode::SUCCESS }
        })
    }

    pub fn log_level(&self) -> LevelFilter {
        match self.common.log_level {
            Some(LogLevel::Quiet) => LevelFilter::OFF,
            Some(LogLevel::Error) => LevelFilter::ERROR,
            None if self.command.is_server() => LevelFilter::INFO,
            Some(LogLevel::Warning) | None => LevelFilter::WARN,
            Some(LogLevel::Info) => LevelFilter::INFO,
            Some(LogLevel::Debug) => LevelFilter::DEBUG,
            Some(LogLevel::Trace) => LevelFilter::TRACE,
        }
    }

    pub fn log_format(&self) -> LogFormat {
        if self.common.log_json { LogFormat::Json } else { LogFormat::Text }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_flags_clash() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn every_command_and_argument_has_help() {
        let mut commands = vec![<super::Cli as clap::CommandFactory>::command()];
        let mut blank = Vec::new();
        while let Some(command) = commands.pop() {
            let shown = command.get_arguments().filter(|argument| !argument.is_hide_set());
            let bare = shown.filter(|argument| argument.get_help().is_none());
            blank.extend(bare.map(|argument| format!("{} {}", command.get_name(), argument.get_id())));
            blank.extend(command.get_about().is_none().then(|| command.get_name().to_owned()));
            commands.extend(command.get_subcommands().filter(|inner| !inner.is_hide_set()).cloned());
        }
        assert_eq!(blank, [""; 0]);
    }
}
