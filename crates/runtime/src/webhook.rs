//! What a controller hands to the webhook server.

use std::{fmt::Display, sync::Arc};

use berth_api::{DecodeError, Finding, Findings, Kind, RawJson, json::TypeError};
use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::authentication::v1::UserInfo;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

const ANY_VERSION: &str = "*/*";

/// One admission request.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Review {
    pub uid: String,
    pub kind: RequestedKind,
    pub resource: RequestedResource,
    /// `CREATE`, `UPDATE` or `DELETE`.
    pub operation: String,
    /// The object's own metadata may lack it on a create.
    pub namespace: String,
    /// Empty on a create that leaves the name to the server.
    pub name: String,
    pub dry_run: bool,
    pub user_info: UserInfo,
    pub object: RawJson,
    pub old_object: RawJson,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RequestedKind {
    pub group: String,
    pub kind: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RequestedResource {
    pub group: String,
    pub version: String,
    pub resource: String,
}

impl Review {
    /// The object as it would be stored, and on an update, as it is now. A stored version that cannot be decoded
    /// is left out, so that it can be repaired.
    pub fn objects<K: DeserializeOwned>(&self) -> Result<(K, Option<K>), Answer> {
        let old = (self.operation == "UPDATE").then(|| self.old_object.read().ok()).flatten();
        Ok((self.object.read()?, old))
    }
}

#[derive(Debug, Default)]
pub struct Answer {
    pub findings: Findings,
    /// The whole object, as a mutating webhook wants it.
    pub edited: Option<Value>,
}

impl Answer {
    pub fn refusal(cause: impl Display) -> Self {
        Findings { errors: vec![Finding::general(cause)], warnings: Vec::new() }.into()
    }

    pub fn edited(object: Value) -> Self {
        Self { edited: Some(object), ..Self::default() }
    }
}

impl From<DecodeError> for Answer {
    fn from(error: DecodeError) -> Self {
        Self::refusal(error)
    }
}

impl From<TypeError> for Answer {
    fn from(error: TypeError) -> Self {
        Self::refusal(error)
    }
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

    /// One whose registration chooses the kinds. Its path ends in `name`.
    pub fn for_any_kind<S, F>(
        name: &'static str,
        phase: Phase,
        state: &Arc<S>,
        handler: impl Fn(Arc<S>, Review) -> F + Send + Sync + 'static,
    ) -> Self
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<Answer, Answer>> + Send + 'static,
    {
        Self::new(Kind::new(ANY_VERSION, name, "*"), Owner::Other, phase, state, handler)
    }

    pub fn with_status(self) -> Self {
        Self { status: true, ..self }
    }

    pub fn on(self, operations: &'static [&'static str]) -> Self {
        Self { operations, ..self }
    }

    /// Makes one webhook of those that share a path. Berth's own rules for a kind come before the rules that it has
    /// as a job, and each sees the edits made before it.
    pub fn merge(mut hooks: Vec<Self>) -> Vec<Self> {
        hooks.sort_by_key(|hook| hook.owner != Owner::Berth);
        let mut merged = Vec::<Self>::new();
        for hook in hooks {
            match merged.iter_mut().find(|first| first.path() == hook.path()) {
                Some(first) => *first = first.clone().followed_by(hook),
                None => merged.push(hook),
            }
        }
        merged
    }

    fn followed_by(self, second: Self) -> Self {
        let first = self.handler.clone();
        let handler = move |mut review: Review| {
            let (first, second) = (first(review.clone()), second.handler.clone());
            let both = async move {
                let mut answer = first.await;
                if answer.findings.errors.is_empty() {
                    review.object = answer.edited.as_ref().map_or(review.object, RawJson::from);
                    let Answer { findings, edited } = second(review).await;
                    answer.findings.errors = findings.errors;
                    answer.findings.warnings.extend(findings.warnings);
                    answer.edited = edited.or(answer.edited);
                }
                answer
            };
            both.boxed()
        };
        Self { handler: Arc::new(handler), ..self }
    }

    pub async fn review(&self, review: Review) -> Answer {
        (self.handler)(review).await
    }

    /// The URL path, such as `/mutate-batch-v1-job`.
    pub fn path(&self) -> String {
        let phase = if self.phase == Phase::Mutate { "mutate" } else { "validate" };
        let kind = &self.kind;
        if kind.api_version == ANY_VERSION {
            return format!("/{phase}-{}", kind.name);
        }
        format!("/{phase}-{}-{}-{}", kind.group().replace('.', "-"), kind.version(), kind.name.to_lowercase())
    }
}
