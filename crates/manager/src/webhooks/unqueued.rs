//! Refuses the queue label on an object that would run pods outside any quota.
//!
//! The registration's match conditions decide, so harmless objects need no manager, and a replica with an older
//! configuration than the chart's lets nothing through.

use std::{collections::BTreeSet, sync::Arc};

use berth_api::{Findings, Kind, elastic, kinds, kueue::names::label::QUEUE_NAME};
use berth_runtime::{
    Api,
    webhook::{Answer, Phase, Review, Webhook},
};
use serde_json::json;

use super::{
    Scope,
    condition::{Condition, condition},
};
use crate::takeover::LeaseWatcher;

pub(super) const NAME: &str = "unqueued";

const CONDITIONS: [Condition; 5] = [
    condition!("starts-with-queue-label"),
    condition!("not-queued"),
    condition!("may-run-pods"),
    condition!("not-part-of-a-job"),
    condition!("template-not-queued"),
];

/// The match conditions, with the kinds filled in as the chart does.
pub(super) fn conditions(scope: &Scope) -> Vec<(&'static str, String)> {
    let name = |kind: &Kind| format!("{}/{}", kind.group(), kind.name);
    let resources: BTreeSet<_> =
        scope.kinds.iter().map(|kind| format!("{}/{}/{}", kind.group(), kind.version(), kind.plural)).collect();
    let external = scope.external.iter().map(|(group, kind)| format!("{group}/{kind}"));
    let self_queuing: BTreeSet<_> = [elastic::KIND, kinds::FLYTE_WORKFLOW].iter().map(name).chain(external).collect();
    // A pod's Workload is for that pod alone.
    let parents = scope.kinds.iter().filter(|kind| **kind != kinds::POD).map(name);
    let owners: BTreeSet<_> = parents.chain(self_queuing.iter().cloned()).collect();
    let fill = |expression: &str| {
        expression
            .replace("QUEUED_RESOURCES", &json!(resources).to_string())
            .replace("SELF_QUEUING_KINDS", &json!(self_queuing).to_string())
            .replace("OWNER_KINDS", &json!(owners).to_string())
    };
    CONDITIONS.into_iter().map(|(name, expression)| (name, fill(expression))).collect()
}

struct Validator {
    api: Api,
    scope: Scope,
    kueue: Option<LeaseWatcher>,
}

pub(super) fn webhook(api: Api, scope: Scope, kueue: Option<LeaseWatcher>) -> Webhook {
    Webhook::for_any_kind(NAME, Phase::Validate, &Arc::new(Validator { api, scope, kueue }), validate)
}

async fn validate(validator: Arc<Validator>, review: Review) -> Result<Answer, Answer> {
    // Kueue queues more kinds than Berth does.
    if validator.kueue.as_ref().is_some_and(LeaseWatcher::is_live) {
        return Ok(Answer::default());
    }
    let (asked, mut findings) = (&review.resource, Findings::default());
    // The API server converts another version of a queued kind for that kind's own webhooks, if it serves theirs.
    let is_other_version =
        |kind: &&Kind| kind.group() == asked.group && kind.plural == asked.resource && kind.version() != asked.version;
    if let Some(kind) = validator.scope.kinds.iter().find(is_other_version)
        && matches!(validator.api.is_namespaced(&kind.api_version, &kind.name).await, Ok(Some(_)))
    {
        return Ok(Answer::default());
    }
    findings.refuse(format_args!("metadata.labels[{QUEUE_NAME}]"), refusal(&review.kind.kind, &validator.scope));
    Ok(findings.into())
}

fn refusal(kind: &str, scope: &Scope) -> String {
    let remedy = match kind {
        "CronJob" if scope.kinds.contains(&kinds::JOB) => "put the label in spec.jobTemplate.metadata.labels",
        "DaemonSet" | "ReplicaSet" | "ReplicationController" if scope.kinds.contains(&kinds::POD) => {
            "put the label in spec.template.metadata.labels"
        }
        _ => {
            "remove the label, or have an administrator add the kind to frameworks, declarations or externalFrameworks under queue.integrations"
        }
    };
    format!("Berth does not queue a {kind}, so it would run outside any quota; {remedy}")
}
