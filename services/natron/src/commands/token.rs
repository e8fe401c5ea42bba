//! `token`.

use anyhow::Context;
use clap::Subcommand;
use natron_client::{digest_of, new_token};
use natron_schemas::{
    Span, Time,
    access::{Actor, ManageTokens, TokenView},
};
use serde_json::json;

use crate::{client::Client, output::Format, setup::Setup};

#[derive(Debug, Subcommand)]
pub enum Token {
    /// Print a new token. Only its digest is stored, so it is shown this once
    Create {
        /// The name that its jobs go under, and that access rules know it by
        who: String,
        /// How long it works, such as 12h or 90d
        #[arg(long, value_name = "TIME", default_value = "never")]
        expires: String,
    },
    /// List the tokens
    #[command(alias = "list")]
    Ls,
    /// Make tokens stop working at once, with the sessions that they have opened
    Revoke {
        /// The id that `token ls` shows, or a name for all of its tokens
        #[arg(value_name = "ID|WHO")]
        which: String,
    },
}

impl Token {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let asked = match self {
            Self::Create { who, expires } => return create(setup, who, &expires).await.map(|()| true),
            Self::Ls => ManageTokens::List {},
            Self::Revoke { which } => ManageTokens::Revoke(which),
        };
        let tokens = Client::connect(setup).await?.query(&asked).await?;
        let row = |TokenView { id, who, created, created_by, expires }: &TokenView| {
            let end = |end: Time| format!("{end}{}", if end <= Time::now() { " (expired)" } else { "" });
            [
                id.clone(),
                who.clone(),
                created.to_string(),
                created_by.clone(),
                expires.map_or_else(|| "never".into(), end),
            ]
        };
        let headings = ["ID", "WHO", "CREATED", "BY", "EXPIRES"];
        setup
            .output()
            .print_with_table(&json!({"tokens": tokens}), headings, tokens.iter().map(row))
            .map(|()| true)
    }
}

async fn create(setup: &Setup, who: String, expires: &str) -> anyhow::Result<()> {
    Actor::check_name(&who)?;
    let lifetime = Span::parse_lifetime(expires).map_err(anyhow::Error::msg).context("--expires")?;
    let token = new_token();
    let added = Client::connect(setup)
        .await?
        .query(&ManageTokens::Add { digest: digest_of(&token), who, lifetime })
        .await?;
    let mut document = json!(added.first().context("no token was added")?);
    document["token"] = token.expose().into();
    match setup.output() {
        output if output.format == Format::Table => output.write(&format!("{}\n", token.expose())),
        output => output.print(&document),
    }
}
