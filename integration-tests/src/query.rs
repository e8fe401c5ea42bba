//! Bare calls to a mock of EC2, for seeding and inspecting it without going through Natron.

use anyhow::{Context, ensure};

pub struct Query {
    client: reqwest::Client,
    endpoint: String,
    authorization: String,
}

/// The XML of a reply.
#[derive(Debug)]
pub struct Reply(pub String);

impl Query {
    /// Of the default account. Neither mock checks signatures.
    pub const ACCESS_KEY: &str = "AKIABARECALLS";

    pub fn new(endpoint: &str, region: &str) -> anyhow::Result<Self> {
        let scope = format!("{}/20250101/{region}/ec2/aws4_request", Self::ACCESS_KEY);
        Ok(Self {
            client: reqwest::Client::builder().no_proxy().build()?,
            endpoint: endpoint.into(),
            authorization: format!("AWS4-HMAC-SHA256 Credential={scope}, Signature=0"),
        })
    }

    /// In the account of this access key.
    pub fn with_key(self, key: &str) -> Self {
        Self { authorization: self.authorization.replace(Self::ACCESS_KEY, key), ..self }
    }

    /// A refusal is a reply too.
    pub async fn send(&self, action: &str, params: &[(&str, &str)]) -> anyhow::Result<Reply> {
        let form = [&[("Action", action), ("Version", "2016-11-15")], params].concat();
        let request =
            self.client.post(&self.endpoint).header("authorization", &self.authorization).form(&form);
        Ok(Reply(request.send().await?.text().await?))
    }

    pub async fn call(&self, action: &str, params: &[(&str, &str)]) -> anyhow::Result<Reply> {
        let reply = self.send(action, params).await?;
        ensure!(reply.0.contains(&format!("<{action}Response")), "{action} was refused: {}", reply.0);
        Ok(reply)
    }

    /// Makes a call that creates something, and returns one element of the reply, such as `imageId`.
    pub async fn create(
        &self,
        action: &str,
        params: &[(&str, &str)],
        element: &str,
    ) -> anyhow::Result<String> {
        let reply = self.call(action, params).await?;
        reply.first(element).with_context(|| format!("no {element} in {}", reply.0))
    }
}

impl Reply {
    /// The text of every element with this name, at any depth.
    pub fn all(&self, element: &str) -> Vec<String> {
        let opening = format!("<{element}>");
        self.0.split(&opening).skip(1).filter_map(|rest| Some(rest.split_once('<')?.0.into())).collect()
    }

    pub fn first(&self, element: &str) -> Option<String> {
        self.all(element).into_iter().next()
    }
}
