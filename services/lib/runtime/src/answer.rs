//! Answering calls.

use std::{sync::Arc, time::Duration};

use async_nats::{HeaderMap, Subject};
use futures::StreamExt;
use natron_bus::{
    Bucket, Bus,
    call::{FRAMES, LENGTH, OFFSET},
    reseal::Judge,
    trace::{self, Instrument, Span},
    unavailable,
};
use natron_schemas::{
    Call, Code, Failure, MasterName, Time,
    access::Actor,
    codec,
    internal::{
        broker::{ResealRecords, Resealed},
        firing::ServingSince,
    },
    query::Reply,
};

use crate::{Context, discovery::Endpoint, permissions};

const SIGN_OF_LIFE_EVERY: Duration = Duration::from_secs(2);

impl Context {
    /// Answers each such question, all at once. One replica gets each.
    pub async fn answer<Q, F>(&self, handle: impl Fn(Q) -> F + Send + Sync + 'static) -> Result<(), Failure>
    where
        Q: Call,
        F: Future<Output = Result<Q::Reply, Failure>> + Send + 'static,
    {
        self.answer_from("", handle).await
    }

    /// As [`Context::answer`], for a call on which each caller has a subject of its own.
    pub async fn answer_from<Q, F>(
        &self,
        caller: &str,
        handle: impl Fn(Q) -> F + Send + Sync + 'static,
    ) -> Result<(), Failure>
    where
        Q: Call,
        F: Future<Output = Result<Q::Reply, Failure>> + Send + 'static,
    {
        self.listen(Q::ROUTE.between(caller, self.service), move |_, question| handle(question)).await
    }

    /// As [`Context::answer`], for a call to the bridge of one master.
    pub async fn answer_for<Q, F>(
        &self,
        master: &MasterName,
        handle: impl Fn(Q) -> F + Send + Sync + 'static,
    ) -> Result<(), Failure>
    where
        Q: Call,
        F: Future<Output = Result<Q::Reply, Failure>> + Send + 'static,
    {
        self.listen(format!("{}.{master}", Q::ROUTE.unsigned()), move |_, question| handle(question)).await
    }

    /// As [`Context::answer`], for a call whose subject ends in the asker's name.
    pub async fn answer_signed<Q, F>(
        &self,
        handle: impl Fn(Actor, Q) -> F + Clone + Send + Sync + 'static,
    ) -> Result<(), Failure>
    where
        Q: Call,
        F: Future<Output = Result<Q::Reply, Failure>> + Send + 'static,
    {
        let subject = Q::ROUTE.unsigned();
        let fixed = subject.split('.').count();
        let handle = move |asked_on: &str, question| {
            handle(Actor::from_tokens(asked_on.split('.').skip(fixed)), question)
        };
        self.listen(subject.into(), handle.clone()).await?;
        self.listen(format!("{subject}.>"), handle).await
    }

    /// For a service whose events a rule can wait for.
    pub async fn answer_serving_since(&self) -> Result<(), Failure> {
        let since = Time::now();
        self.answer(move |_: ServingSince| std::future::ready(Ok(since))).await
    }

    /// For a service that stores sealed values in these buckets.
    pub async fn answer_reseal(&self, buckets: &'static [(Bucket, Judge)]) -> Result<(), Failure> {
        let bus = self.bus.clone();
        self.answer(move |keys: ResealRecords| {
            let bus = bus.clone();
            async move {
                let mut outcome = Resealed::default();
                for (bucket, judge) in buckets {
                    bus.reseal_bucket(*bucket, *judge, &keys, &mut outcome).await?;
                }
                Ok(outcome)
            }
        })
        .await
    }

    async fn listen<Q, F>(
        &self,
        subject: String,
        handle: impl Fn(&str, Q) -> F + Send + Sync + 'static,
    ) -> Result<(), Failure>
    where
        Q: Call,
        F: Future<Output = Result<Q::Reply, Failure>> + Send + 'static,
    {
        let subscribed = self.bus.core().queue_subscribe(subject.clone(), self.service.into()).await;
        let mut questions = subscribed.map_err(|error| unavailable(format!("listen on {subject}"), error))?;
        let context = self.clone();
        let handle = Arc::new(handle);
        let endpoint = self.endpoints.add(&subject, self.service);
        let listen = async move {
            while let Some(question) = questions.next().await {
                let span = trace::server(context.service, &question);
                let reply = reply_to(context.bus.clone(), question, endpoint.clone(), handle.clone())
                    .instrument(span);
                context.tasks.spawn(context.abandon.clone().run_until_cancelled_owned(reply));
            }
        };
        tokio::spawn(self.hang_up.clone().run_until_cancelled_owned(listen));
        Ok(())
    }
}

async fn reply_to<Q, F>(
    bus: Bus,
    question: async_nats::Message,
    endpoint: Endpoint,
    handle: Arc<impl Fn(&str, Q) -> F>,
) where
    Q: Call,
    F: Future<Output = Result<Q::Reply, Failure>>,
{
    let Some(to) = &question.reply else { return };
    if !permissions::is_inbox(to) {
        return tracing::warn!("ignored a question on {}: {to:?} is not an inbox", question.subject);
    }
    let body: &[u8] = if question.payload.is_empty() { b"{}" } else { &question.payload };
    let framed = question.headers.as_ref().is_some_and(|headers| headers.get(FRAMES).is_some());
    let signs_of_life = async {
        loop {
            tokio::time::sleep(SIGN_OF_LIFE_EVERY).await;
            let _ = bus.core().publish(to.clone(), bytes::Bytes::new()).await;
        }
    };
    let began = std::time::Instant::now();
    let outcome = tokio::select! {
        outcome = async { handle(&question.subject, codec::decode(body)?).await } => outcome,
        never = signs_of_life, if framed => never,
    };
    endpoint.count(began.elapsed(), outcome.as_ref().err());
    if let Err(failure) = &outcome {
        Span::current().fail(failure);
    }
    let encode = |reply: Reply<Q::Reply>| {
        if codec::is_json(body) {
            serde_json::to_vec(&reply).unwrap_or_default()
        } else {
            codec::encode(&reply)
        }
    };
    let mut reply = encode(outcome.map_or_else(Reply::Error, Reply::Ok));
    let sent = if framed {
        reply_in_frames(&bus, to, reply).await
    } else {
        if reply.len() > bus.core().server_info().max_payload {
            reply =
                encode(Reply::Error(Failure::new(Code::TooLarge, "the reply is too large; ask for less")));
        }
        bus.core().publish(to.clone(), reply.into()).await
    };
    if let Err(error) = sent {
        tracing::warn!("could not reply on {}: {error}", question.subject);
    }
}

async fn reply_in_frames(bus: &Bus, to: &Subject, reply: Vec<u8>) -> Result<(), async_nats::PublishError> {
    let size = bus.core().server_info().max_payload.saturating_sub(1024).max(1);
    for (index, frame) in reply.chunks(size).enumerate() {
        let mut headers = HeaderMap::new();
        headers.insert(OFFSET, (index * size).to_string());
        headers.insert(LENGTH, reply.len().to_string());
        bus.core().publish_with_headers(to.clone(), headers, frame.to_vec().into()).await?;
    }
    Ok(())
}
