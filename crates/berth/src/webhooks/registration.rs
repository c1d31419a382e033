//! The webhook configurations that `--install` applies. The chart renders the same ones, and a test compares them.

use berth_api::kueue::names::label;
use berth_runtime::{
    OWN_WRITE,
    webhook::{Owner, Phase, Webhook},
};
use serde_json::{Value, json};

use super::Endpoint;

/// The name of both the mutating and the validating configuration.
pub(crate) const REGISTRATION: &str = "berth";

/// `user` is who the manager is to the API server.
pub(crate) fn registration(hooks: &[Webhook], phase: Phase, endpoint: &Endpoint, namespace: &str, user: &str) -> Value {
    // The manager's own writes are valid already, and calling back would double their cost.
    let is_own_write = format!(
        "request.userInfo.username == {} && has(request.options.fieldValidation) && request.options.fieldValidation == \"{OWN_WRITE}\"",
        json!(user)
    );
    let entries = hooks.iter().filter(|hook| hook.phase == phase).flat_map(|hook| {
        let kind = &hook.kind;
        let resources = [Some(kind.plural.to_string()), hook.status.then(|| format!("{}/status", kind.plural))];
        let entry = |audience: &str, failure_policy: &str, timeout: u32| {
            json!({
                "name": format!("{}.{audience}.berth.dev", kind.crd_name().trim_end_matches('.')),
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "failurePolicy": failure_policy,
                "timeoutSeconds": timeout,
                "clientConfig": endpoint.client_config(&hook.path()),
                "matchConditions": [{"name": "not-berths-own-write", "expression": format!("!({is_own_write})")}],
                "rules": [{
                    "apiGroups": [kind.group()],
                    "apiVersions": [kind.version()],
                    "resources": resources.iter().flatten().collect::<Vec<_>>(),
                    "operations": hook.operations,
                }],
            })
        };
        let by_queue_label = |mut entry: Value, operator: &str| {
            let exempt = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", namespace]});
            entry["namespaceSelector"] = json!({"matchExpressions": [exempt]});
            entry["objectSelector"] = json!({"matchExpressions": [{"key": label::QUEUE_NAME, "operator": operator}]});
            entry
        };
        match hook.owner {
            Owner::Berth => vec![entry("all", "Fail", 10)],
            Owner::Other => vec![by_queue_label(entry("queued", "Fail", 10), "Exists"), by_queue_label(entry("other", "Ignore", 3), "DoesNotExist")],
        }
    });
    json!({"metadata": {"name": REGISTRATION}, "webhooks": entries.collect::<Vec<_>>()})
}
