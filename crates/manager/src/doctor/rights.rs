//! Whether the manager has its rights; or before it is installed, whether the caller has them to give.

use berth_api::{Key, Kind, Object};
use berth_runtime::{Api, ApiError};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{
    error::Read,
    installation::{Installation, NAME},
    report::Check,
};
use crate::{
    controllers::{ACCOUNTING, APPWRAPPER, ELASTIC_BATCH, MULTIKUEUE, PROVISIONING, QUEUE, WORKFLOW},
    takeover::ConflictingController,
};

const SERVICE_ACCOUNT: Kind = Kind::new("v1", "ServiceAccount", "serviceaccounts");

/// What a controller cannot work without, in every namespace: (verbs, API group, resources).
type Rules = &'static [(&'static str, &'static str, &'static str)];

const KUEUE: &str = berth_api::kueue::GROUP;
const OWN_PODS: Rules = &[
    ("list watch create patch delete", "", "pods"),
    ("list watch", "", "nodes"),
    ("list watch create patch delete", KUEUE, "workloads"),
    ("patch", KUEUE, "workloads/status"),
    ("list watch", KUEUE, "localqueues resourceflavors workloadpriorityclasses"),
    ("list watch", "berth.dev", "queuepolicies reservations"),
];
const MANAGER: [(&str, Rules); 11] = [
    (
        QUEUE,
        &[
            ("list watch patch", KUEUE, "admissionchecks clusterqueues cohorts localqueues resourceflavors workloads"),
            ("patch", KUEUE, "clusterqueues/status cohorts/status localqueues/status workloads/status"),
            ("list watch patch", KUEUE, "topologies"),
            ("create delete", KUEUE, "workloads"),
            ("list watch", KUEUE, "workloadpriorityclasses"),
            ("list watch", "", "limitranges namespaces nodes persistentvolumeclaims persistentvolumes pods"),
            ("list watch", "berth.dev", "queuepolicies reservations"),
            ("patch", "berth.dev", "queuepolicies/status reservations/status"),
            ("create", "authorization.k8s.io", "subjectaccessreviews"),
            ("get", "batch", "cronjobs"),
            ("list watch", "karpenter.sh", "nodepools"),
            ("patch delete", "", "pods"),
            ("patch", "", "pods/status"),
            ("get", "apps", "deployments replicasets statefulsets"),
            ("list watch", "node.k8s.io", "runtimeclasses"),
            ("list watch", "scheduling.k8s.io", "priorityclasses"),
            ("create", "events.k8s.io", "events"),
        ],
    ),
    (
        APPWRAPPER,
        &[
            ("list watch patch", "workload.codeflare.dev", "appwrappers"),
            ("patch", "workload.codeflare.dev", "appwrappers/status"),
            ("list watch create delete", "", "configmaps pods services"),
            ("list watch create delete", "batch", "jobs"),
        ],
    ),
    ("node-health", &[("list watch", "", "nodes")]),
    (
        ELASTIC_BATCH,
        &[
            ("list watch create patch delete", "inference.kubedl.io", "elasticbatchjobs"),
            ("patch", "inference.kubedl.io", "elasticbatchjobs/status"),
        ],
    ),
    (ELASTIC_BATCH, OWN_PODS),
    (ELASTIC_BATCH, &[("list watch create", "", "services")]),
    (
        WORKFLOW,
        &[
            ("list watch create patch delete", "flyte.lyft.com", "flyteworkflows"),
            ("list watch", "berth.dev", "workflowschedules"),
            ("patch", "berth.dev", "workflowschedules/status"),
        ],
    ),
    (WORKFLOW, OWN_PODS),
    (ACCOUNTING, &[("get list create patch delete", "berth.dev", "clusterusagerecords usagerecords")]),
    (
        MULTIKUEUE,
        &[
            ("list watch patch", KUEUE, "multikueueclusters"),
            ("list watch", KUEUE, "multikueueconfigs"),
            ("patch", KUEUE, "admissionchecks/status multikueueclusters/status"),
        ],
    ),
    (
        PROVISIONING,
        &[
            ("list watch create delete", "autoscaling.x-k8s.io", "provisioningrequests"),
            ("get create patch delete", "", "podtemplates"),
            ("patch", KUEUE, "admissionchecks/status workloads/status"),
        ],
    ),
];
const INSTALLER: Rules = &[
    ("create patch", "apiextensions.k8s.io", "customresourcedefinitions"),
    ("create patch", "admissionregistration.k8s.io", "mutatingwebhookconfigurations validatingwebhookconfigurations"),
    ("create", "rbac.authorization.k8s.io", "clusterroles clusterrolebindings"),
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Right {
    pub(super) group: String,
    pub(super) resource: String,
    /// Empty for every object.
    pub(super) object: Key,
    pub(super) verb: &'static str,
}

pub(super) struct Rights {
    /// The manager's user name, once it has a ServiceAccount.
    pub(super) manager: Option<String>,
    pub(super) missing: Read<Right>,
}

fn needed(berth: &Installation, is_installed: bool) -> Vec<Right> {
    let mut rights = Vec::new();
    let mut need = |verbs: &'static str, group: &str, resources: &str, object: Key| {
        for (resource, verb) in resources.split(' ').flat_map(|each| verbs.split(' ').map(move |verb| (each, verb))) {
            rights.push(Right { group: group.into(), resource: resource.into(), object: object.clone(), verb });
        }
    };
    let all = || Key::cluster("");
    let rules = MANAGER.iter().filter(|(controller, _)| berth.runs(controller)).flat_map(|(_, rules)| *rules);
    for (verbs, group, resources) in rules.chain(INSTALLER.iter().filter(|_| !is_installed)) {
        need(verbs, group, resources, all());
    }
    let integrations = &berth.config.integrations;
    if berth.runs(QUEUE) {
        need("list watch", "", "configmaps", berth_nodes::autoscaler::status_key());
        for kind in berth_api::devices::KINDS.iter().filter(|_| berth.config.queue.device_class_mappings().is_some()) {
            need("list watch", kind.group(), &kind.plural, all());
        }
        for kind in integrations.suspendable_kinds() {
            need("list watch patch", kind.group(), &kind.plural, all());
        }
        for kind in integrations.pod_kinds().into_iter().chain(integrations.child_kinds()) {
            need("list watch", kind.group(), &kind.plural, all());
        }
    }
    if berth.has_visibility() {
        need("list watch", "", "configmaps", crate::visibility::config_map_key());
        for service in berth_api::kueue::visibility::api_services() {
            need("list watch patch", "apiregistration.k8s.io", "apiservices", service);
        }
    }
    need("list watch patch", "coordination.k8s.io", "leases", Key::new(&berth.namespace, NAME));
    for other in ConflictingController::all(&berth.config).into_iter().filter(|other| berth.runs(other.controller)) {
        need("list watch", "coordination.k8s.io", "leases", Key::cluster(other.lease.name()));
        need("list", "rbac.authorization.k8s.io", "clusterrolebindings rolebindings", all());
    }
    rights.sort();
    rights.dedup();
    rights
}

pub(super) async fn ask(api: &Api, berth: &Installation) -> Rights {
    let account = api.get::<Object>(&SERVICE_ACCOUNT, &Key::new(&berth.namespace, NAME)).await.ok().flatten();
    let manager = account.map(|_| format!("system:serviceaccount:{}:{NAME}", berth.namespace));
    let groups =
        ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{}", berth.namespace)];
    let review = async |right: Right| {
        let (resource, subresource) = right.resource.split_once('/').unwrap_or((&right.resource, ""));
        let attributes = json!({
            "verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource,
            "namespace": right.object.namespace(), "name": right.object.name(),
        });
        let (kind, spec) = match &manager {
            Some(user) => {
                ("SubjectAccessReview", json!({"resourceAttributes": attributes, "user": user, "groups": groups}))
            }
            None => ("SelfSubjectAccessReview", json!({"resourceAttributes": attributes})),
        };
        let url = format!("/apis/authorization.k8s.io/v1/{}s?", kind.to_lowercase());
        let answer: Value =
            api.ask(&url, &json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec})).await?;
        Ok::<_, ApiError>((answer["status"]["allowed"] != true).then_some(right))
    };
    let answers = stream::iter(needed(berth, manager.is_some())).map(review).buffered(8).try_collect::<Vec<_>>().await;
    let missing = answers.map(|all| all.into_iter().flatten().collect()).map_err(Into::into);
    Rights { manager, missing }
}

pub(super) fn check(Rights { manager, missing }: &Rights) -> Check {
    let (all_clear, problem, remedy) = match manager {
        Some(user) => (
            format!("{user} has the rights that its controllers need"),
            format!("{user} may not"),
            "Upgrade the release, which restores its roles",
        ),
        None => (
            "You have the rights to install Berth".to_owned(),
            "To install Berth you must be allowed to".to_owned(),
            "Install it as a cluster administrator",
        ),
    };
    let mut check = Check::new("rights", all_clear);
    for rights in
        check.read(missing).chunk_by(|a, b| (&a.group, &a.resource, &a.object) == (&b.group, &b.resource, &b.object))
    {
        let (verbs, Right { group, resource, object, .. }) = (rights.iter().map(|right| right.verb), &rights[0]);
        let named = if group.is_empty() { resource.clone() } else { format!("{resource} of {group}") };
        check.fail(&problem, remedy, format!("{} {named} {object}", verbs.collect::<Vec<_>>().join(", ")).trim_end());
    }
    check
}
