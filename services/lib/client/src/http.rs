//! The same client by way of the gateway, for callers that have a token and no bus.

use std::{sync::Arc, time::Duration};

use eventsource_stream::Eventsource;
use futures::{StreamExt, stream::BoxStream};
use natron_bus::{XKey, trace::Parent};
use natron_schemas::{Call, Code, Failure, JobId, Message, Secret, codec, request::Submission};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};

use crate::{
    follow::Step,
    results::{ErrorBody, Logs},
};

/// The gateway sends a sign of life on every stream well within this.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);
/// For a gateway that is away or busy. A repeated request is the same job, so every call can be tried again.
const TRIES: u32 = 6;

#[derive(Clone)]
pub struct Gateway {
    http: reqwest::Client,
    url: Url,
    token: Secret,
    /// Lives and dies with the process.
    pub(crate) key: Arc<XKey>,
}

/// What a question is called below `/v1/queries/`.
pub fn query_name(subject: &str) -> String {
    subject.split('.').skip(3).collect::<Vec<_>>().join("-")
}

impl Gateway {
    /// `authority` is PEM, for a gateway whose certificate the system does not trust.
    pub fn new(url: &str, token: Secret, authority: Option<&[u8]>) -> Result<Self, Failure> {
        let refuse = |why: String| Failure::new(Code::BadConfig, why);
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| refuse("the gateway's URL starts with https:// or http://".into()))?;
        let authorities = authority.map_or(Ok(Vec::new()), reqwest::Certificate::from_pem_bundle);
        let http = authorities.and_then(|authorities| {
            let builder = reqwest::Client::builder().tls_certs_merge(authorities);
            builder
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(Duration::from_secs(10))
                .build()
        });
        let http =
            http.map_err(|error| refuse(format!("cannot set up TLS to the gateway: {}", causes(&error))))?;
        Ok(Self { http, url, token: Secret::new(token.expose().trim()), key: Arc::new(XKey::new()) })
    }

    pub(crate) async fn query<Q: Call>(&self, question: &Q) -> Result<Q::Reply, Failure> {
        let name = query_name(
            &Q::ROUTE.subject.strip_suffix(".{master}").map_or_else(|| question.subject(), String::from),
        );
        read(self.send(Method::POST, &["queries", &name], |request| request.json(question)).await?).await
    }

    pub(crate) async fn submit(&self, request: &Submission) -> Result<(), Failure> {
        let body = serde_json::json!(request)[request.wire_name()].take();
        match self.send(Method::POST, &["requests", request.wire_name()], |request| request.json(&body)).await
        {
            // The job has ended so, and its events say the same.
            Err(ErrorBody { job: Some(_), .. }) | Ok(_) => Ok(()),
            Err(refusal) => Err(refusal.error),
        }
    }

    pub(crate) async fn logs(&self, name: &str) -> Result<Logs, Failure> {
        read(self.send(Method::GET, &["machines", name, "logs"], |request| request).await?).await
    }

    pub(crate) fn follow(&self, job: &JobId) -> Follower {
        Follower { gateway: self.clone(), job: job.clone(), last: None, frames: None }
    }

    async fn open_events(
        &self,
        job: &JobId,
        last: Option<u64>,
    ) -> Result<BoxStream<'static, eventsource_stream::Event>, Failure> {
        let resume =
            |request: RequestBuilder| last.iter().fold(request, |it, last| it.header("last-event-id", *last));
        let response = self.send(Method::GET, &["jobs", job.as_str(), "events"], resume).await?;
        let chunks = futures::stream::unfold(response, async |mut response| {
            let chunk = tokio::time::timeout(LONGEST_SILENCE, response.chunk()).await.ok()?.ok()??;
            Some((Ok::<_, Failure>(chunk), response))
        });
        Ok(chunks.eventsource().filter_map(async |frame| frame.ok()).boxed())
    }

    async fn send(
        &self,
        method: Method,
        path: &[&str],
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, ErrorBody> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .iter_mut()
            .for_each(|segments| _ = segments.pop_if_empty().push("v1").extend(path));
        let mut tries = 0;
        loop {
            tries += 1;
            let mut request = self.http.request(method.clone(), url.clone()).bearer_auth(self.token.expose());
            for (name, value) in Parent::current().iter().flat_map(Parent::headers) {
                request = request.header(name, value);
            }
            let (refusal, is_passing) = match fill(request).send().await {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => refusal_in(response).await,
                Err(error) => (unreachable(&error).into(), true),
            };
            if !is_passing || tries == TRIES {
                return Err(refusal);
            }
            tokio::time::sleep(natron_bus::backoff(
                tries,
                Duration::from_millis(250),
                Duration::from_secs(4),
            ))
            .await;
        }
    }
}

/// With whether trying again can help. A proxy's own answers have no code of ours.
async fn refusal_in(response: Response) -> (ErrorBody, bool) {
    let status = response.status();
    match read(response).await {
        Ok(refusal) => (refusal, status == StatusCode::TOO_MANY_REQUESTS),
        Err(_) => {
            let code = if status.is_server_error() { Code::Unavailable } else { Code::BadConfig };
            let failure = Failure::new(
                code,
                format!("the gateway's URL has answered {status}, and not as Natron does"),
            );
            (failure.into(), status.is_server_error())
        }
    }
}

async fn read<T: Message>(response: Response) -> Result<T, Failure> {
    let body = response.bytes().await.map_err(|error| unreachable(&error))?;
    let unreadable =
        |error| Failure::new(Code::Internal, format!("the gateway's answer cannot be read: {error}"));
    serde_json::from_slice(&body).map_err(unreadable)
}

fn unreachable(error: &reqwest::Error) -> Failure {
    Failure::new(Code::Unavailable, format!("could not reach the gateway: {}", causes(error)))
}

fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Reads a job's server-sent events, and resumes whenever the connection ends.
pub struct Follower {
    gateway: Gateway,
    job: JobId,
    last: Option<u64>,
    frames: Option<BoxStream<'static, eventsource_stream::Event>>,
}

impl Follower {
    pub async fn next(&mut self) -> Result<Step, Failure> {
        loop {
            let frames = match &mut self.frames {
                Some(frames) => frames,
                None => match self.gateway.open_events(&self.job, self.last).await {
                    Ok(frames) => self.frames.insert(frames),
                    Err(failure) if failure.is(Code::Unavailable) => {
                        return Ok(Step::Note(format!("Still waiting: {failure}")));
                    }
                    Err(failure) => return Err(failure),
                },
            };
            let Some(frame) = frames.next().await else {
                self.frames = None;
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            };
            return match frame.event.as_str() {
                "note" => Ok(Step::Note(codec::decode::<Failure>(frame.data.as_bytes())?.message)),
                "lost" => Err(codec::decode(frame.data.as_bytes())?),
                _ => {
                    self.last = frame.id.parse().ok().or(self.last);
                    Ok(Step::Event { sequence: self.last, event: codec::decode(frame.data.as_bytes())? })
                }
            };
        }
    }
}
