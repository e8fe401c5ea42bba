//! Fleets, rules and history: pages that show what one or two queries answer.

use natron_schemas::{
    fleet::{Fleets, Revisions},
    history::History,
    reactor::{Firings, Rules},
};
use serde_json::json;

use super::{render::Page, visitor::Visitor};
use crate::api::{Segment, text_of};

pub async fn fleets(visitor: Visitor) -> Page {
    let context = async {
        let fleets = visitor.caller.read(Fleets::default()).await?;
        Ok(json!({"fleets": fleets.iter().map(|fleet| &fleet.summary).collect::<Vec<_>>()}))
    };
    visitor.show("fleets", context).await
}

pub async fn fleet(visitor: Visitor, name: Segment) -> Page {
    let context = async {
        let caller = &visitor.caller;
        let name = text_of(name)?;
        let changes =
            History { name: Some(format!("fleet:{name}").into()), limit: Some(20), ..History::default() };
        let fleet = caller.read(Fleets { name: Some(name.clone()) }).await?.pop();
        let revisions = caller.read(Revisions { name }).await.map(|it| it.revisions).unwrap_or_default();
        Ok(json!({"fleet": fleet, "revisions": revisions, "history": caller.read(changes).await}))
    };
    visitor.show("fleet", context).await
}

pub async fn rules(visitor: Visitor) -> Page {
    let context = async {
        let firings =
            Firings { rule: visitor.query.optional("rule"), limit: Some(100), ..Firings::default() };
        let (rules, fired) = tokio::try_join!(visitor.caller.read(Rules {}), visitor.caller.read(firings))?;
        let pending =
            natron_schemas::reactor::Pending { rule: visitor.query.optional("rule"), limit: Some(100) };
        Ok(json!({"rules": rules, "fired": fired, "held": visitor.caller.read(pending).await?}))
    };
    visitor.show("rules", context).await
}

pub async fn history(visitor: Visitor) -> Page {
    let context = async {
        let name = visitor.query.optional("name").map(Into::into);
        let actor = visitor.query.optional("actor");
        Ok(
            json!({"history": visitor.caller.read(History { name, actor, since: None, limit: Some(200) }).await?}),
        )
    };
    visitor.show("history", context).await
}
