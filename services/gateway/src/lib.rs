//! The HTTP API and the web console: a client of the bus that acts under the name of each caller.
//!
//! It keeps nothing that must last, so any replica can take any request. The coordinator knows the tokens and
//! sessions, and enforces the access rules on all that changes anything. Only `read` is enforced here.

mod api;
mod app;
mod caller;
mod console;
mod error;
mod guard;
mod limits;
mod listing;
mod oidc;
mod reading;
mod server;
mod settings;

use std::net::SocketAddr;

use anyhow::ensure;
use natron_bus::{Bus, CancellationToken};
use natron_runtime::Context;

pub use crate::settings::Settings;
use crate::{
    app::{App, LocalUser},
    server::Server,
};

/// Without `natron.http` it only idles. So it does in a stack that a command has started for its own sake.
pub async fn serve(context: Context) -> anyhow::Result<()> {
    if let Some(settings) =
        Settings::read(&context.settings, &context.config_dir)?.filter(|_| !context.on_demand)
    {
        for hook in settings.hooks.values() {
            api::hooks::read_secret(&hook.secret_file).await?;
        }
        context.answer_serving_since().await?;
        let server = Server::bind(&settings).await?;
        tracing::info!("the gateway listens on {}", server.address()?);
        let app = App::new(context.bus.clone(), settings, None, context.shutdown.clone())?;
        return tokio::try_join!(server.run(app), context.serve_until_stopped()).map(drop);
    }
    context.serve_until_stopped().await
}

/// A console for the one user that `bus` acts as: a link that signs in once, and the serving of it.
pub async fn open_console(
    bus: Bus,
    listen: SocketAddr,
    stop: CancellationToken,
) -> anyhow::Result<(String, impl Future<Output = anyhow::Result<()>>)> {
    ensure!(listen.ip().is_loopback(), "this console listens only on loopback; for a team, set natron.http");
    let mut settings = Settings::on(listen);
    let server = Server::bind(&settings).await?;
    settings.listen = server.address()?;
    let (user, key) = LocalUser::new(bus.actor().clone());
    let link = format!("http://{}/login?key={}", settings.listen, key.expose());
    Ok((link, server.run(App::new(bus, settings, Some(user), stop)?)))
}
