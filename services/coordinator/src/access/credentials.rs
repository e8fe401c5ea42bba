//! The gateway's tokens and sessions. Only their digests ever come here.

use std::time::Duration;

use natron_bus::{Bucket, Store};
use natron_runtime::Context;
use natron_schemas::{
    Code, Digest, Failure, JobId, Span, Time,
    access::{Actor, ManageTokens, Right, TokenView},
    history::{Entry, Kind},
    internal::gateway::{Authenticate, Holder, Identity, Session},
    subject,
};
use serde::{Deserialize, Serialize};

use crate::Coordinator;

/// A person's groups are those that they had when they signed in. The bucket drops a session after a day.
const SESSION_LASTS: Duration = Duration::from_secs(12 * 3600);

#[derive(Serialize, Deserialize)]
struct OpenSession {
    holder: Holder,
    expires: Time,
}

pub async fn answer(context: &Context, coordinator: &Coordinator) -> Result<(), Failure> {
    let this = coordinator.clone();
    context.answer_signed(move |actor, asked| this.clone().manage_tokens(actor, asked)).await?;
    let this = coordinator.clone();
    context.answer_signed(move |actor, asked| this.clone().decide(actor, asked)).await?;
    let this = coordinator.clone();
    context.answer(move |question| this.clone().authenticate(question)).await?;
    let this = coordinator.clone();
    context.answer(move |change| this.clone().change_session(change)).await
}

impl Coordinator {
    async fn manage_tokens(self, actor: Actor, asked: ManageTokens) -> Result<Vec<TokenView>, Failure> {
        if let Err(refusal) = self.rules.for_request(&actor).await?.check_right(&actor, Right::Admin) {
            let entry = Entry::new(&actor.name, JobId::system(), Kind::Refused, None, Time::now());
            self.history.write(Entry { error: Some(refusal.clone()), ..entry }).await?;
            return Err(refusal);
        }
        match asked {
            ManageTokens::Add { digest, who, lifetime } => {
                Ok(vec![self.add_token(&actor, &digest, who, lifetime).await?])
            }
            ManageTokens::Revoke(which) => self.revoke_tokens(&actor, &which).await,
            _ => {
                let mut tokens: Vec<_> = self.tokens().scan("token.*").await?.into_values().collect();
                tokens.sort_by_key(|token| token.created);
                Ok(tokens)
            }
        }
    }

    async fn add_token(
        &self,
        actor: &Actor,
        digest: &Digest,
        who: String,
        lifetime: Option<Span>,
    ) -> Result<TokenView, Failure> {
        Actor::check_name(&who)?;
        if digest.0.len() != 64 || !digest.0.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
            return Err(Failure::new(Code::BadRequest, "a token's digest is its SHA-256, in lower-case hex"));
        }
        let created = Time::now();
        let created_by = actor.name.clone();
        let expires = lifetime.map(|lifetime| created + lifetime.0);
        let token = TokenView { id: format!("{digest:.12}"), who, created, created_by, expires };
        self.tokens().put(&key("token", digest), &token).await?;
        self.record_token(actor, Kind::Created, &token).await.map(|()| token)
    }

    async fn revoke_tokens(&self, actor: &Actor, which: &str) -> Result<Vec<TokenView>, Failure> {
        let store = self.tokens();
        let mut revoked = Vec::new();
        for (key, token) in store.scan("token.*").await? {
            if token.id == which || token.who == which {
                store.forget(&key, store.get(&key).await?.revision).await?;
                self.record_token(actor, Kind::Destroyed, &token).await?;
                revoked.push(token);
            }
        }
        let none = || Failure::new(Code::NotFound, format!("no token has the id or the holder {which:?}"));
        Some(revoked).filter(|revoked| !revoked.is_empty()).ok_or_else(none)
    }

    async fn record_token(&self, actor: &Actor, kind: Kind, token: &TokenView) -> Result<(), Failure> {
        let name = Some(format!("token:{}", token.who).into());
        let entry = Entry::new(&actor.name, JobId::system(), kind, name, Time::now());
        self.history.write(Entry { message: Some(format!("token {}", token.id)), ..entry }).await
    }

    async fn authenticate(self, Authenticate { digest }: Authenticate) -> Result<Option<Identity>, Failure> {
        let session = self.sessions().get(&key("session", &digest)).await?.value.flatten();
        let holder =
            session.filter(|it| it.expires > Time::now()).map_or(Holder::Token(digest), |it| it.holder);
        let access = self.rules.for_reading().await;
        let actor = match holder {
            Holder::Person(actor) => Some(access.trimmed(actor)),
            Holder::Token(digest) => {
                let token = self.tokens().get(&key("token", &digest)).await?.value;
                token
                    .filter(|it| it.expires.is_none_or(|end| end > Time::now()))
                    .map(|it| Actor::named(it.who))
            }
        };
        Ok(actor.map(|actor| Identity { reads: access.reach_of(&actor), actor }))
    }

    async fn change_session(self, change: Session) -> Result<(), Failure> {
        let (digest, session) = match change {
            Session::Open { digest, holder } => {
                (digest, Some(OpenSession { holder, expires: Time::now() + SESSION_LASTS }))
            }
            Session::Close { digest } => (digest, None),
        };
        self.sessions().put(&key("session", &digest), &session).await
    }

    fn tokens(&self) -> Store<TokenView> {
        self.bus.store(Bucket::Access)
    }

    fn sessions(&self) -> Store<Option<OpenSession>> {
        self.bus.store(Bucket::Leases)
    }
}

fn key(kind: &str, digest: &Digest) -> String {
    format!("{kind}.{}", subject::token(digest.as_str()))
}
