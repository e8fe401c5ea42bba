//! The one binary: the command line, which is always just a client, and the services behind it.

#[macro_use]
mod stderr;

mod actor;
mod cli;
mod client;
mod clouds;
mod commands;
mod dispatch;
mod flags;
mod local;
mod output;
mod progress;
mod saltfile;
mod services;
mod setup;

use std::process::ExitCode;

use natron_bus::trace::{self, Instrument, Parent, Span, SpanKind};
use natron_runtime::telemetry;

use crate::cli::{Cli, Command};

// With the C library's, allocation is a quarter of the time of a long listing.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Unoptimised, a download from within an enrolment overflows Rust's usual 2 MiB. Only what is used takes memory.
const STACK_BYTES: usize = 16 << 20;

fn main() -> ExitCode {
    natron_config_resolver::register(clouds::CLOUDS.iter().map(|cloud| cloud.settings).collect());
    let cli = match Cli::from_arguments(std::env::args_os()) {
        Ok(cli) => cli,
        Err(code) => return code,
    };
    match run(cli) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if error.is::<client::Detached>() => {
            eprintln!("{error}");
            ExitCode::from(130)
        }
        Err(error) if error.is::<flags::HasChanges>() => ExitCode::from(2),
        // The reader of our output has seen enough.
        Err(error) if error.downcast_ref().is_some_and(output::is_closed_pipe) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("natron: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Whether everything ended as asked.
fn run(cli: Cli) -> anyhow::Result<bool> {
    if let Command::Tied { program, arguments } = &cli.command {
        return local::exec_tied_to_parent(program, arguments);
    }
    let _telemetry = telemetry::init(cli.log_level(), cli.log_format())?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let span = if cli.command.is_server() {
        Span::none()
    } else {
        let parent = Parent::from_headers(|name| std::env::var(name.to_uppercase()).ok());
        let name = format!("natron {}", cli.command.as_ref());
        trace::span_in("cli", SpanKind::Internal, name, parent.as_ref())
    };
    let outcome = runtime.block_on(dispatch::run(cli).instrument(span));
    // A prompt's read of standard input, or a key being generated, is not worth waiting for.
    runtime.shutdown_background();
    outcome
}
