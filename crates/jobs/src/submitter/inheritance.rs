//! When a controller acts for the submitter of an object's owner.
//!
//! Anyone can write an owner reference, so one counts only from a writer who may write the status of the owner's kind
//! in every namespace. That kind's controller has the right, and the roles for people do not.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use berth_api::{Key, Kind, Meta, Object, kinds, kueue::names::annotation::SUBMITTER, pod::replica, syntax};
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
        let Some(reference) = object.controller() else { return Ok(None) };
        // The StatefulSet of a LeaderWorkerSet's workers belongs to their leader pod.
        let set = object.label(replica::SET_NAME).filter(|_| kinds::POD.is(&reference.api_version, &reference.kind));
        let is_its = |kind: &&Kind| match set {
            Some(_) => **kind == kinds::LEADER_WORKER_SET,
            None => kind.is(&reference.api_version, &reference.kind),
        };
        let name = set.unwrap_or(&reference.name);
        let Some(kind) = self.owners.iter().find(is_its).filter(|_| syntax::dns_subdomain(name).is_ok()) else {
            return Ok(None);
        };
        if !self.may(review, "update", kind).await? && !self.may(review, "patch", kind).await? {
            return Ok(None);
        }
        let owner: Option<Object> = self.api.get(kind, &Key::new(&review.namespace, name)).await?;
        let owner = owner.map(|owner| owner.metadata);
        Ok(owner.filter(|owner| (set.is_some() || owner.uid == reference.uid) && owner.annotation(SUBMITTER).is_some()))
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
