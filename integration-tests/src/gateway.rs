//! A caller of the gateway over plain HTTP, with nothing of Natron's own client.

use anyhow::{Context, Result};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;

use crate::stack::Stack;

#[derive(Clone)]
pub struct Caller {
    http: reqwest::Client,
    pub url: String,
    pub token: String,
}

impl Caller {
    /// With a new token for `who`.
    pub async fn new(stack: &Stack, url: &str, who: &str) -> Result<Self> {
        let created = stack.run(&format!("token create {who} --out json")).await?.ok().json();
        // A refusal closes its connection if it has left the body unread, so none is used twice.
        let http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0)
            .build()?;
        Ok(Self { http, url: url.into(), token: created["token"].as_str().context("no token")?.into() })
    }

    /// With no token.
    pub fn bare(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.bare(method, path).bearer_auth(&self.token)
    }

    pub async fn get(&self, path: &str) -> Result<(u16, Value)> {
        answer(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<(u16, Value)> {
        answer(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn open_events(&self, job: &str, after: Option<&str>) -> Result<Response> {
        let request = self.request(Method::GET, &format!("/v1/jobs/{job}/events"));
        Ok(after.into_iter().fold(request, |request, id| request.header("Last-Event-ID", id)).send().await?)
    }

    /// Each with its id, once the stream has ended.
    pub async fn events(&self, job: &str, after: Option<&str>) -> Result<Vec<(String, Value)>> {
        let text = self.open_events(job, after).await?.error_for_status()?.text().await?;
        let event = |frame: &str| {
            let field = |name| frame.lines().find_map(|line| line.strip_prefix(name));
            Some((field("id: ")?.to_owned(), serde_json::from_str(field("data: ")?).ok()?))
        };
        Ok(text.split("\n\n").filter_map(event).collect())
    }
}

pub async fn answer(request: RequestBuilder) -> Result<(u16, Value)> {
    let response = request.send().await?;
    Ok((response.status().as_u16(), response.json().await?))
}
