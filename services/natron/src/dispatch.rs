//! From a parsed command line to the command that it names.

use clap::CommandFactory;

use crate::{
    cli::{Cli, Command},
    commands::{doctor, jobs},
    local,
    output::{Format, Output},
    services::{self, Service},
    setup::Setup,
};

pub async fn run(Cli { common, command }: Cli) -> anyhow::Result<bool> {
    let setup = || Setup::load(&common);
    match command {
        Command::Create(create) => create.run(&setup()?).await,
        Command::Destroy(destroy) => destroy.run(&setup()?).await,
        Command::Stop(power) => power.stop(&setup()?).await,
        Command::Start(power) => power.start(&setup()?).await,
        Command::Apply(apply) => apply.run(&setup()?).await,
        Command::Plan(plan) => plan.run(&setup()?).await,
        Command::Replace(replace) => replace.run(&setup()?).await,
        Command::Protect(names) => names.protect(&setup()?, true).await,
        Command::Unprotect(names) => names.protect(&setup()?, false).await,
        Command::Extend(extend) => extend.run(&setup()?).await,
        Command::Fleet(fleet) => fleet.run(&setup()?).await,
        Command::Bake(bake) => bake.run(&setup()?).await,
        Command::Images => crate::commands::images::list(&setup()?).await,
        Command::UserData { group } => crate::commands::user_data::print(&setup()?, group).await,
        Command::Keys(keys) => keys.run(&setup()?).await,
        Command::Ls(ls) => ls.run(&setup()?).await,
        Command::Cloud(flags) => flags.run(&setup()?).await,
        Command::Check(check) => check.run(&common),
        Command::Explain(explain) => explain.run(&common),
        Command::Doctor => doctor::run(&setup()?).await,
        Command::Jobs { job } => jobs::list(&setup()?, job).await,
        Command::Watch { job } => jobs::watch(&setup()?, job).await,
        Command::Cancel { job } => jobs::cancel(&setup()?, job).await,
        Command::Approve(approve) => approve.run(&setup()?).await,
        Command::Reject(reject) => reject.run(&setup()?).await,
        Command::Retry { names } => jobs::retry(&setup()?, names).await,
        Command::Logs(logs) => logs.run(&setup()?).await,
        Command::Events(events) => events.run(&setup()?).await,
        Command::History(history) => history.run(&setup()?).await,
        Command::CanI(question) => question.run(&setup()?).await,
        Command::Token(token) => token.run(&setup()?).await,
        Command::Console(console) => console.run(&setup()?).await,
        Command::Inventory(inventory) => inventory.run(&setup()?).await,
        Command::Export(export) => export.run(&setup()?).await,
        Command::Backup { file, keep } => crate::commands::backup::run(&setup()?, &file, keep).await,
        Command::ChartSecrets(secrets) => secrets.run().await,
        Command::Restore(restore) => restore.run(&setup()?).await,
        Command::Reactor(reactor) => reactor.run(&setup()?).await,
        Command::DeadLetters(dead_letters) => dead_letters.run(&setup()?).await,
        Command::Serve { services, endpoints } => {
            endpoints.open().await?;
            serve(&setup()?, services).await.map(|()| true)
        }
        Command::Up { on_demand, endpoints } => {
            // One that is started on demand inherits a client's environment.
            if !on_demand {
                endpoints.open().await?;
            }
            up(&setup()?, on_demand).await.map(|()| true)
        }
        Command::Permissions(permissions) => permissions.run(common.out),
        Command::Completions { shell } => print_generated(|text| {
            clap_complete::generate(shell, &mut Cli::command(), "natron", text);
            Ok(())
        }),
        Command::Man => print_generated(manual),
        Command::Tied { program, arguments } => local::exec_tied_to_parent(&program, &arguments),
    }
}

async fn serve(setup: &Setup, mut services: Vec<Service>) -> anyhow::Result<()> {
    services.sort();
    services.dedup();
    let Some(address) = setup.named_bus()? else {
        let local = local::join(setup).await?;
        return tokio::select! {
            outcome = services::serve(&services, &local.address, setup.environment()?) => outcome,
            error = local.loss() => Err(error),
        };
    };
    services::serve(&services, &address, setup.environment()?).await
}

async fn up(setup: &Setup, on_demand: bool) -> anyhow::Result<()> {
    match setup.named_bus()? {
        Some(address) => services::serve(Service::all(), &address, setup.environment()?).await,
        None => local::host(setup, on_demand).await,
    }
}

fn print_generated(generate: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> anyhow::Result<bool> {
    let mut text = Vec::new();
    generate(&mut text)?;
    Output::new(Format::Table).write(&String::from_utf8(text)?).map(|()| true)
}

/// One page, with a section for each command.
fn manual(page: &mut Vec<u8>) -> std::io::Result<()> {
    use std::io::Write;

    let natron = Cli::command();
    let whole = clap_mangen::Man::new(natron.clone());
    whole.render_title(page)?;
    whole.render_name_section(page)?;
    whole.render_synopsis_section(page)?;
    whole.render_options_section(page)?;
    let mut commands: Vec<_> =
        natron.get_subcommands().map(|command| ("natron".to_owned(), command)).collect();
    commands.reverse();
    while let Some((parent, command)) = commands.pop() {
        let name = format!("{parent} {}", command.get_name());
        if command.has_subcommands() {
            commands.extend(command.get_subcommands().map(|inner| (name.clone(), inner)));
        } else if !command.is_hide_set() {
            let man = clap_mangen::Man::new(command.clone().bin_name(&name).disable_help_flag(true));
            let mut section = Vec::new();
            man.render_synopsis_section(&mut section)?;
            man.render_description_section(&mut section)?;
            man.render_options_section(&mut section)?;
            writeln!(page, ".SH \"{}\"", name.to_uppercase())?;
            for line in String::from_utf8_lossy(&section).lines() {
                writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
            }
        }
    }
    Ok(())
}
