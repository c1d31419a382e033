//! The webhook configurations that `--install` applies. The chart renders the same ones, and a test compares them.

use berth_api::{
    kinds,
    kueue::{
        self,
        names::label::{MANAGED, POD_SET, QUEUE_NAME},
    },
};
use berth_runtime::{
    OWN_WRITE,
    webhook::{Owner, Phase, Webhook},
};
use serde_json::{Value, json};

use super::{
    Endpoint, Scope,
    condition::{Condition, condition},
    unqueued,
};

/// The name of both the mutating and the validating configuration.
pub(crate) const REGISTRATION: &str = "berth";

/// The object has not been queued by an earlier webhook of ours, which would have recorded its submitter.
const UNREVIEWED: Condition = condition!("unreviewed");
/// The submitter that an object states is new, or the object would now run something else in that name.
const BEARS_ON_SUBMITTER: Condition = condition!("bears-on-submitter");
/// A pod is new, or changes in what ties it to its Workload.
const BEARS_ON_QUOTA: Condition = condition!("bears-on-quota");
const USES_QUOTA: Condition = condition!("uses-quota");

/// Which requests for a kind one registered webhook takes.
#[derive(Clone, Copy)]
struct Filter {
    name: &'static str,
    with_label: Option<&'static str>,
    without_labels: &'static [&'static str],
    condition: Option<Condition>,
    /// Requests pass while no replica answers.
    fails_open: bool,
}

impl Filter {
    const fn new(
        name: &'static str,
        with_label: Option<&'static str>,
        without_labels: &'static [&'static str],
    ) -> Self {
        Self { name, with_label, without_labels, condition: None, fails_open: false }
    }

    fn all_of(hook: &Webhook) -> Vec<Self> {
        if hook.owner == Owner::Berth {
            return vec![Self::new("all", None, &[])];
        }
        let managed = Self::new("managed", Some(MANAGED), &[]);
        let covered = Self::new("covered", Some(POD_SET), &[MANAGED]);
        let queued = Self::new("queued", Some(QUEUE_NAME), &[]);
        let queued_pod = Self { without_labels: &[MANAGED, POD_SET], ..queued };
        let other = |without_labels| Self { fails_open: true, ..Self::new("other", None, without_labels) };
        // A later webhook may add the queue label. The API server then calls again only those that it called before
        // and that still match, so the mutating `other` cannot select by that label.
        let unreviewed = |without_labels| Self { condition: Some(UNREVIEWED), ..other(without_labels) };
        // First, so that the annotation which a later one adds does not call it.
        let attributed = Self { condition: Some(BEARS_ON_SUBMITTER), ..Self::new("attributed", None, &[]) };
        match (hook.kind == kinds::POD, hook.phase) {
            // These are not queued themselves, whatever their labels.
            _ if [kinds::CRON_JOB, kinds::REPLICA_SET].contains(&hook.kind) => vec![attributed, unreviewed(&[])],
            (false, Phase::Mutate) => vec![attributed, queued, unreviewed(&[])],
            (false, Phase::Validate) => vec![queued, other(&[QUEUE_NAME])],
            (true, Phase::Mutate) => vec![managed, covered, queued_pod, unreviewed(&[POD_SET])],
            (true, Phase::Validate) => vec![
                managed,
                Self { condition: Some(BEARS_ON_QUOTA), ..covered },
                queued_pod,
                other(&[MANAGED, POD_SET, QUEUE_NAME]),
                Self { condition: Some(USES_QUOTA), ..Self::new(RESIZE, None, &[]) },
            ],
        }
    }
}

/// The pods' subresource, and the filter that takes it.
const RESIZE: &str = "resize";

/// What the registered webhooks of one manager have in common.
pub(crate) struct Registrar<'a> {
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) namespace: &'a str,
    /// Who the manager is to the API server.
    pub(crate) user: &'a str,
    /// Nothing if `queue` is off.
    pub(crate) scope: Option<&'a Scope>,
}

impl Registrar<'_> {
    pub(crate) fn configuration(&self, hooks: &[Webhook], phase: Phase) -> Value {
        let mut webhooks = Vec::new();
        for hook in hooks.iter().filter(|hook| hook.phase == phase) {
            webhooks.extend(Filter::all_of(hook).into_iter().map(|filter| self.webhook(hook, filter)));
        }
        webhooks.extend(self.scope.filter(|_| phase == Phase::Validate).map(|scope| self.unqueued(scope)));
        json!({"metadata": {"name": REGISTRATION}, "webhooks": webhooks})
    }

    fn unqueued(&self, scope: &Scope) -> Value {
        let conditions = unqueued::conditions(scope);
        let conditions = conditions.iter().map(|(name, expression)| (*name, expression.as_str()));
        let mut webhook = self.common(unqueued::NAME, &format!("/validate-{}", unqueued::NAME), false, conditions);
        webhook["rules"] = json!([{
            "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"],
            "operations": ["CREATE", "UPDATE"], "scope": "Namespaced",
        }]);
        webhook["objectSelector"] = json!({"matchExpressions": [{"key": QUEUE_NAME, "operator": "Exists"}]});
        webhook["namespaceSelector"] = self.not_exempt();
        webhook
    }

    fn webhook(&self, hook: &Webhook, filter: Filter) -> Value {
        let kind = &hook.kind;
        let (resources, operations) = match (filter.name, hook.status) {
            (RESIZE, _) => (json!([format!("{}/{RESIZE}", kind.plural)]), json!(["UPDATE"])),
            (_, true) => (json!([kind.plural, format!("{}/status", kind.plural)]), json!(hook.operations)),
            (_, false) => (json!([kind.plural]), json!(hook.operations)),
        };
        let name = format!("{}.{}", kind.crd_name().trim_end_matches('.'), filter.name);
        let mut webhook = self.common(&name, &hook.path(), filter.fails_open, filter.condition);
        webhook["rules"] = json!([{
            "apiGroups": [kind.group()], "apiVersions": [kind.version()], "resources": resources,
            "operations": operations,
        }]);
        if hook.phase == Phase::Mutate && kind.group() != kueue::GROUP {
            webhook["reinvocationPolicy"] = "IfNeeded".into();
        }
        if hook.owner == Owner::Other {
            let present = filter.with_label.iter().map(|key| json!({"key": key, "operator": "Exists"}));
            let absent = filter.without_labels.iter().map(|key| json!({"key": key, "operator": "DoesNotExist"}));
            webhook["objectSelector"] = json!({"matchExpressions": present.chain(absent).collect::<Vec<_>>()});
            webhook["namespaceSelector"] = self.not_exempt();
        }
        webhook
    }

    /// Berth needs these namespaces in order to start.
    fn not_exempt(&self) -> Value {
        let exempt = ["kube-system", self.namespace];
        json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": exempt}]})
    }

    fn common<'c>(
        &self,
        name: &str,
        path: &str,
        fails_open: bool,
        conditions: impl IntoIterator<Item = (&'c str, &'c str)>,
    ) -> Value {
        let condition = |(name, expression): (&str, &str)| json!({"name": name, "expression": expression.trim()});
        // The manager's own writes are valid already, and calling back would double their cost.
        let not_own_write = format!(
            "!(request.userInfo.username == {} && has(request.options.fieldValidation) && request.options.fieldValidation == \"{OWN_WRITE}\")",
            json!(self.user)
        );
        let mut all = vec![condition(("not-berths-own-write", &not_own_write))];
        all.extend(conditions.into_iter().map(condition));
        json!({
            "name": format!("{name}.berth.dev"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": if fails_open { "Ignore" } else { "Fail" },
            "timeoutSeconds": if fails_open { 3 } else { 10 },
            "clientConfig": self.endpoint.client_config(path),
            "matchConditions": all,
        })
    }
}
