//! `user-data`.

use anyhow::Context;
use natron_schemas::internal::groups::GroupUserData;

use crate::{client::Client, output::Format, setup::Setup};

pub async fn print(setup: &Setup, group: String) -> anyhow::Result<bool> {
    let resolved = Client::connect(setup).await?.query(&GroupUserData { group: group.clone() }).await?;
    resolved.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let script = resolved.user_data.with_context(|| {
        format!("the members of {group} need no user data: their profile enrols them in another way, or not at all")
    })?;
    match setup.output() {
        output if output.format == Format::Table => output.write(&script),
        output => output.print(&serde_json::json!({ "group": group, "user_data": script })),
    }
    .map(|()| true)
}
