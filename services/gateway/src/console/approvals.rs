//! A job that waits for approval: its plan, and the two answers.

use axum::{
    body::Body,
    http::HeaderMap,
    response::{IntoResponse, Redirect},
};
use natron_schemas::{Digest, JobId, approval::Decide};
use serde_json::json;

use super::{render::Page, visitor::Visitor};
use crate::api::{Segment, text_of};

const MAX_FORM_BYTES: usize = 16 * 1024;

pub async fn show(visitor: Visitor, job: Segment) -> Page {
    let context = async {
        let proposal = visitor.caller.client.query(&Decide::Show(text_of(job)?.parse()?)).await?;
        Ok(json!({"plan": proposal.plan, "fleet": proposal.fleet, "proposal": proposal}))
    };
    visitor.show("approval", context).await
}

pub async fn decide(visitor: Visitor, job: Segment, headers: HeaderMap, body: Body) -> Page {
    let form = visitor.form(&headers, body, MAX_FORM_BYTES).await?;
    let job: JobId = text_of(job)?.parse()?;
    let page = format!("/jobs/{job}");
    let decision = match form.get("answer") {
        "approve" => Decide::Approve { job, digest: Digest(form.get("digest").into()) },
        _ => Decide::Reject { job, reason: form.optional("reason") },
    };
    visitor.caller.client.query(&decision).await?;
    Ok(Redirect::to(&page).into_response())
}
