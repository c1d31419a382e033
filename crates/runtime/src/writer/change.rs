//! Writes as values. Each says which version of the object it was decided on, so a stale decision is refused.

use berth_api::{Key, Kind, Meta};
use http::Method;
use serde_json::{Map, Value, json};

use crate::api::JSON;

/// The `fieldValidation` of our writes. With our user name it exempts them from our own webhooks, and it tells them
/// from an administrator's when the manager runs on that administrator's credentials.
pub const OWN_WRITE: &str = "Ignore";

const MANAGER: &str = "berth";

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    key: Key,
    verb: Verb,
    status: bool,
    body: Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Create { is_reviewed: bool },
    Merge,
    Apply { manager: &'static str },
    Delete,
}

impl Change {
    /// The name is fixed, so a second create is refused instead of making a twin.
    pub fn create(key: Key, mut body: Value) -> Self {
        body["metadata"]["name"] = key.name().into();
        Self { key, verb: Verb::Create { is_reviewed: false }, status: false, body }
    }

    /// Creates an object that a tenant wrote, so that our own webhooks review it as they would the tenant's request.
    pub fn create_reviewed(key: Key, body: Value) -> Self {
        Self { verb: Verb::Create { is_reviewed: true }, ..Self::create(key, body) }
    }

    /// A JSON merge patch.
    pub fn merge(seen: &Meta, patch: Value) -> Self {
        Self::guarded(seen, Verb::Merge, patch)
    }

    /// The merge patch that turns `before` into `after`, if they differ.
    pub fn edit(seen: &Meta, before: &Value, after: &Value) -> Option<Self> {
        (before != after).then(|| Self::merge(seen, difference(before, after)))
    }

    /// A forced server-side apply: `manager` gives up whatever it owned and now leaves out.
    pub fn apply(seen: &Meta, manager: &'static str, mut body: Value) -> Self {
        body["metadata"]["name"] = seen.name.clone().into();
        Self::guarded(seen, Verb::Apply { manager }, body)
    }

    /// Creates the object, or makes it so, whatever its version.
    pub fn install(body: Value) -> Self {
        let text = |field| body["metadata"][field].as_str().unwrap_or_default();
        Self {
            key: Key::new(text("namespace"), text("name")),
            verb: Verb::Apply { manager: MANAGER },
            status: false,
            body,
        }
    }

    pub fn add_finalizer(seen: &Meta, finalizer: &str) -> Self {
        let finalizers: Vec<_> = seen.finalizers.iter().map(String::as_str).chain([finalizer]).collect();
        Self::merge(seen, json!({"metadata": {"finalizers": finalizers}}))
    }

    pub fn remove_finalizer(seen: &Meta, finalizer: &str) -> Self {
        let finalizers: Vec<_> = seen.finalizers.iter().filter(|held| *held != finalizer).collect();
        Self::merge(seen, json!({"metadata": {"finalizers": finalizers}}))
    }

    /// Deletes this object, and never a later one of the same name.
    pub fn delete(seen: &Meta) -> Self {
        let body = json!({"preconditions": {"uid": seen.uid}, "propagationPolicy": "Background"});
        Self { key: seen.key(), verb: Verb::Delete, status: false, body }
    }

    /// Like [`Self::delete`], with no grace period.
    pub fn force_delete(seen: &Meta) -> Self {
        let mut change = Self::delete(seen);
        change.body["gracePeriodSeconds"] = 0.into();
        change
    }

    /// Sends it to the status subresource.
    pub fn to_status(self) -> Self {
        Self { status: true, ..self }
    }

    pub fn body(&self) -> &Value {
        &self.body
    }

    fn guarded(seen: &Meta, verb: Verb, mut body: Value) -> Self {
        body["metadata"]["resourceVersion"] = seen.resource_version.clone().into();
        Self { key: seen.key(), verb, status: false, body }
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub(super) fn is_delete(&self) -> bool {
        self.verb == Verb::Delete
    }

    /// An object that is being deleted goes with its last finalizer.
    pub(super) fn may_remove(&self) -> bool {
        self.is_delete() || (self.verb == Verb::Merge && self.body["metadata"]["finalizers"].is_array())
    }

    /// A label for metrics.
    pub(super) fn label(&self) -> &'static str {
        match self.verb {
            Verb::Create { .. } => "create",
            Verb::Delete => "delete",
            Verb::Merge | Verb::Apply { .. } if self.status => "status",
            Verb::Merge | Verb::Apply { .. } => "patch",
        }
    }

    /// The method, URL, content type and body.
    pub(super) fn into_request(mut self, kind: &Kind) -> (Method, String, &'static str, Vec<u8>) {
        if matches!(self.verb, Verb::Create { .. } | Verb::Apply { .. }) {
            (self.body["apiVersion"], self.body["kind"]) = (json!(kind.api_version), json!(kind.name));
        }
        let path = kind.object_path(&self.key) + if self.status { "/status" } else { "" };
        let query = |manager| format!("fieldManager={manager}&fieldValidation={OWN_WRITE}");
        let (method, url, content_type) = match self.verb {
            Verb::Create { is_reviewed } => {
                let query = if is_reviewed { format!("fieldManager={MANAGER}") } else { query(MANAGER) };
                (Method::POST, format!("{}?{query}", kind.collection_path(self.key.namespace())), JSON)
            }
            Verb::Merge => (Method::PATCH, format!("{path}?{}", query(MANAGER)), "application/merge-patch+json"),
            Verb::Apply { manager } => {
                (Method::PATCH, format!("{path}?{}&force=true", query(manager)), "application/apply-patch+yaml")
            }
            Verb::Delete => (Method::DELETE, format!("{path}?"), JSON),
        };
        (method, url, content_type, berth_api::json::body(&self.body))
    }
}

fn difference(before: &Value, after: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (before, after) else { return after.clone() };
    let removed = before.keys().filter(|key| !after.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = after.iter().filter(|(key, value)| before.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| (key.clone(), difference(before.get(key).unwrap_or(&Value::Null), value)));
    removed.chain(changed).collect::<Map<_, _>>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_sends_only_what_differs_and_the_version_that_it_saw() {
        let seen = Meta { resource_version: "7".into(), ..Meta::default() };
        let before = json!({"spec": {"same": 1, "gone": 2, "list": [1], "map": {"a": 1, "b": 2}}});
        let after = json!({"spec": {"same": 1, "new": {"x": 1}, "list": [1, 2], "map": {"a": 1}}});
        let want = json!({
            "metadata": {"resourceVersion": "7"},
            "spec": {"gone": null, "new": {"x": 1}, "list": [1, 2], "map": {"b": null}},
        });
        assert_eq!(Change::edit(&seen, &before, &after).unwrap().body, want);
        assert_eq!(Change::edit(&seen, &before, &before), None);
    }
}
