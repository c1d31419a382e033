//! Closes the namespaces in which a job is queued without naming a queue: while no replica answers, it is refused.
//!
//! They come and go with their `default` LocalQueues, so the leader keeps one webhook of its own in the mutating
//! configuration. Helm and `--install` merge webhooks by name, and leave it there.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use berth_api::{
    Key, Kind, kinds,
    kueue::{
        LocalQueue,
        names::{DEFAULT_LOCAL_QUEUE, label},
    },
};
use berth_runtime::{
    ApiError, Backoff, Change, Context, Priority, Source, Store,
    webhook::{Answer, Phase, Review, Webhook},
};
use serde_json::{Value, json};
use tokio::{sync::Notify, time::sleep};

use super::{REGISTRATION, Scope, rotator::Registration};

const NAME: &str = "closed.berth.dev";
/// Its address, certificate and conditions are those of this one.
const MODEL: &str = "pods.other.berth.dev";
/// Each write has the API server set up all our webhooks anew, so a burst of new queues shares one.
const BACKOFF: Backoff = Backoff { base: Duration::from_millis(200), max: Duration::from_secs(10) };

/// Hands each request to the mutating webhook of its kind.
pub(super) fn webhook(hooks: &[Webhook]) -> Webhook {
    let mutating: Vec<_> = hooks.iter().filter(|hook| hook.phase == Phase::Mutate).cloned().collect();
    let dispatch = async |hooks: Arc<Vec<Webhook>>, review: Review| {
        let is_its = |hook: &&Webhook| hook.kind.group() == review.kind.group && hook.kind.name == review.kind.kind;
        match hooks.iter().find(is_its) {
            Some(hook) => Ok(hook.review(review).await),
            None => Ok(Answer::default()),
        }
    };
    Webhook::for_any_kind("closed", Phase::Mutate, &Arc::new(mutating), dispatch)
}

/// With no `scope`, `queue` is off, and the webhook is removed.
pub(super) fn start(context: &Context, scope: Option<Scope>, path: String) {
    let changed = Arc::new(Notify::new());
    let registrations: Store<Registration> =
        context.watch(Source::one(kinds::MUTATING_WEBHOOKS, Key::cluster(REGISTRATION)));
    let wake = changed.clone();
    registrations.on_change(move |_, _| wake.notify_one());
    let queues = scope.map(|scope| {
        let (queues, wake) = (context.watch::<LocalQueue>(kinds::LOCAL_QUEUE), changed.clone());
        queues.on_change(move |old, new| {
            if let (Some(queue), None) | (None, Some(queue)) = (old, new)
                && queue.metadata.name == DEFAULT_LOCAL_QUEUE
            {
                wake.notify_one();
            }
        });
        (scope, queues)
    });
    let closed = ClosedNamespaces { context: context.clone(), registrations, queues, path };
    context.tasks.spawn("closed namespaces", async move {
        closed.context.leading().await;
        let mut failures = 0;
        loop {
            match closed.reconcile().await {
                Ok(true) => sleep(BACKOFF.base).await,
                Ok(false) => {
                    failures = 0;
                    changed.notified().await;
                }
                Err(error) => {
                    failures += 1;
                    if !error.is_stale() {
                        tracing::warn!(%error, "cannot close the namespaces that have a default queue; trying again");
                    }
                    sleep(BACKOFF.delay(failures)).await;
                }
            }
        }
    });
}

struct ClosedNamespaces {
    context: Context,
    registrations: Store<Registration>,
    queues: Option<(Scope, Store<LocalQueue>)>,
    path: String,
}

impl ClosedNamespaces {
    /// Returns whether it wrote.
    async fn reconcile(&self) -> Result<bool, ApiError> {
        let Some(registration) = self.registrations.named(REGISTRATION) else { return Ok(false) };
        let webhooks = registration.webhooks();
        let model = webhooks.iter().find(|webhook| webhook["name"] == MODEL);
        let wanted = self.queues.as_ref().zip(model).and_then(|((scope, queues), model)| {
            let defaults = queues.each().filter(|queue| queue.metadata.name == DEFAULT_LOCAL_QUEUE);
            entry(model, &self.path, scope, &defaults.map(|queue| queue.metadata.namespace.clone()).collect())
        });
        let (present, others): (Vec<_>, Vec<_>) = webhooks.iter().partition(|it| it["name"] == NAME);
        if present.first().copied() == wanted.as_ref() {
            return Ok(false);
        }
        let webhooks: Vec<_> = others.into_iter().chain(&wanted).collect();
        let change = Change::merge(&registration.metadata, json!({"webhooks": webhooks}));
        self.context.writer.send(&self.registrations, change, Priority::Urgent).await?;
        Ok(true)
    }
}

/// The webhook as the API server stores it, if any namespace is closed.
fn entry(model: &Value, path: &str, scope: &Scope, with_default_queue: &BTreeSet<String>) -> Option<Value> {
    if scope.kinds.is_empty() || (with_default_queue.is_empty() && !scope.queues_all) {
        return None;
    }
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut namespaces = list(&model["namespaceSelector"]["matchExpressions"]);
    namespaces.extend(scope.namespaces.match_expressions.iter().map(|requirement| json!(requirement)));
    let is = |(key, value)| json!({"key": key, "operator": "In", "values": [value]});
    namespaces.extend(scope.namespaces.match_labels.iter().map(is));

    let mut conditions = list(&model["matchConditions"]);
    let is_covered =
        format!("request.kind.kind == \"Pod\" && object.metadata.?labels[\"{}\"].hasValue()", label::POD_SET);
    conditions.push(json!({"name": "not-of-a-running-job", "expression": format!("!({is_covered})")}));
    if !scope.queues_all {
        namespaces.push(json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": with_default_queue}));
        // The child of a job never takes the default queue.
        let external = scope.external.iter().map(|(_, kind)| kind.as_str());
        let parents: BTreeSet<_> = scope.suspendable.iter().map(|kind| &*kind.name).chain(external).collect();
        let is_child = format!(
            "object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false) && owner.kind in {})",
            json!(parents)
        );
        conditions.push(json!({"name": "not-a-child", "expression": format!("!{is_child}")}));
    }

    // A job with no label is in a queue only where all are, and there an edit could start it.
    let rule = |kind: &Kind| {
        let operations: &[_] =
            if scope.queues_all && *kind != kinds::POD { &["CREATE", "UPDATE"] } else { &["CREATE"] };
        json!({
            "apiGroups": [kind.group()], "apiVersions": [kind.version()], "resources": [kind.plural],
            "operations": operations, "scope": "*",
        })
    };
    let mut webhook = model.clone();
    let config = &mut webhook["clientConfig"];
    match config["url"].as_str().and_then(|url| url.rsplit_once('/')) {
        Some((server, _)) => config["url"] = format!("{server}{path}").into(),
        None => config["service"]["path"] = path.into(),
    }
    webhook["name"] = NAME.into();
    webhook["failurePolicy"] = "Fail".into();
    webhook["timeoutSeconds"] = 10.into();
    webhook["rules"] = scope.kinds.iter().map(rule).collect();
    webhook["matchConditions"] = conditions.into();
    webhook["namespaceSelector"] = json!({"matchExpressions": namespaces});
    webhook["objectSelector"] = json!({"matchExpressions": [{"key": label::QUEUE_NAME, "operator": "DoesNotExist"}]});
    Some(webhook)
}
