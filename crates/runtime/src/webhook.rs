//! What a controller hands to the webhook server.

use std::sync::Arc;

use berth_api::{Findings, Kind, RawJson};
use futures::{FutureExt, future::BoxFuture};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// One admission request.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Review {
    pub uid: String,
    /// `CREATE`, `UPDATE` or `DELETE`.
    pub operation: String,
    /// The object's own metadata may lack it on a create.
    pub namespace: String,
    pub object: RawJson,
    pub old_object: RawJson,
}

impl Review {
    /// The object as it would be stored, and on an update, as it is now. A stored version that cannot be decoded
    /// is left out, so that it can be repaired.
    pub fn objects<K: DeserializeOwned>(&self) -> Result<(K, Option<K>), Answer> {
        let old = (self.operation == "UPDATE").then(|| self.old_object.read().ok()).flatten();
        match self.object.read() {
            Ok(object) => Ok((object, old)),
            Err(error) => Err(Findings { errors: vec![error], warnings: Vec::new() }.into()),
        }
    }
}

#[derive(Debug, Default)]
pub struct Answer {
    pub findings: Findings,
    /// The whole object, as a mutating webhook wants it.
    pub edited: Option<Value>,
}

impl From<Findings> for Answer {
    fn from(findings: Findings) -> Self {
        Self { findings, edited: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Mutate,
    Validate,
}

/// Whose kind it is, which decides what happens to a request while the manager is down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Every request is refused.
    Berth,
    /// Only objects that name a queue are refused.
    Other,
}

#[derive(Clone)]
pub struct Webhook {
    pub kind: Kind,
    pub owner: Owner,
    pub phase: Phase,
    pub operations: &'static [&'static str],
    /// Whether it also reviews writes to the status subresource.
    pub status: bool,
    handler: Arc<dyn Fn(Review) -> BoxFuture<'static, Answer> + Send + Sync>,
}

impl Webhook {
    /// Mutation runs on creates; validation on creates and updates. A handler may give its answer as `Err`
    /// to leave early.
    pub fn new<S, F>(
        kind: Kind,
        owner: Owner,
        phase: Phase,
        state: &Arc<S>,
        handler: impl Fn(Arc<S>, Review) -> F + Send + Sync + 'static,
    ) -> Self
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<Answer, Answer>> + Send + 'static,
    {
        let operations: &[_] = if phase == Phase::Mutate { &["CREATE"] } else { &["CREATE", "UPDATE"] };
        let state = state.clone();
        let handler = move |review| handler(state.clone(), review).map(|(Ok(answer) | Err(answer))| answer).boxed();
        Self { kind, owner, phase, operations, status: false, handler: Arc::new(handler) }
    }

    pub fn with_status(self) -> Self {
        Self { status: true, ..self }
    }

    pub fn on(self, operations: &'static [&'static str]) -> Self {
        Self { operations, ..self }
    }

    pub async fn review(&self, review: Review) -> Answer {
        (self.handler)(review).await
    }

    /// The URL path, such as `/mutate-batch-v1-job`.
    pub fn path(&self) -> String {
        let phase = if self.phase == Phase::Mutate { "mutate" } else { "validate" };
        let kind = &self.kind;
        format!("/{phase}-{}-{}-{}", kind.group().replace('.', "-"), kind.version(), kind.name.to_lowercase())
    }
}
