//! When a controller acts for the submitter of an object's owner.
//!
//! Anyone can write an owner reference, so one counts only from a writer who may write the status of the owner's kind
//! in every namespace. That kind's controller has the right, and the roles for people do not.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use berth_api::{Key, Kind, Meta, Object, kueue::names::annotation::SUBMITTER, syntax};
use berth_runtime::{Api, ApiError, webhook::Review};
use parking_lot::Mutex;
use serde_json::json;

/// For how long the answer to an access review is used.
const REMEMBERED: Duration = Duration::from_secs(60);

pub(super) struct Inheritance {
    api: Api,
    /// The kinds whose submitter is recorded. On any other, the annotation is whatever someone wrote.
    owners: Vec<Kind>,
    /// By the text of the review.
    answers: Mutex<HashMap<String, (bool, Instant)>>,
}

impl Inheritance {
    pub(super) fn new(api: Api, owners: Vec<Kind>) -> Self {
        Self { api, owners, answers: Mutex::default() }
    }

    /// The owner whose submitter the object takes, if there is one.
    pub(super) async fn owner(&self, object: &Meta, review: &Review) -> Result<Option<Meta>, ApiError> {
        let Some(reference) = object.controller().filter(|it| syntax::dns_subdomain(&it.name).is_ok()) else {
            return Ok(None);
        };
        let Some(kind) = self.owners.iter().find(|kind| kind.is(&reference.api_version, &reference.kind)) else {
            return Ok(None);
        };
        if !self.may(review, "update", kind).await? && !self.may(review, "patch", kind).await? {
            return Ok(None);
        }
        let owner: Option<Object> = self.api.get(kind, &Key::new(&review.namespace, &reference.name)).await?;
        let owner = owner.map(|owner| owner.metadata);
        Ok(owner.filter(|owner| owner.uid == reference.uid && owner.annotation(SUBMITTER).is_some()))
    }

    async fn may(&self, Review { user_info: user, .. }: &Review, verb: &str, kind: &Kind) -> Result<bool, ApiError> {
        let attributes = json!({"verb": verb, "group": kind.group(), "resource": kind.plural, "subresource": "status"});
        let spec = json!({
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
            "resourceAttributes": attributes,
        });
        let (question, is_fresh) = (spec.to_string(), |asked: &Instant| asked.elapsed() < REMEMBERED);
        let known = self.answers.lock().get(&question).copied();
        if let Some((may, _)) = known.filter(|(_, asked)| is_fresh(asked)) {
            return Ok(may);
        }
        let may = self.api.allows(&spec).await?;
        let mut answers = self.answers.lock();
        answers.retain(|_, (_, asked)| is_fresh(asked));
        answers.insert(question, (may, Instant::now()));
        Ok(may)
    }
}
