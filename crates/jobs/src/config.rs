use std::sync::Arc;

use berth_api::{
    Findings, GoDuration, Kind, LabelSelector, Unread, kinds, kueue::DispatchedKind, pod::replica, syntax,
};
use berth_quota::ResourcePolicy;
use serde::Deserialize;
use serde_json::Value;

use crate::kinds::{Adapter, BatchJob, Declaration, Declared, Wrapper, framework, shipped};

/// The names in `integrations.frameworks` that are served through pods.
pub(crate) const POD_FRAMEWORKS: [&str; 4] = ["pod", "deployment", "statefulset", replica::FRAMEWORK];
/// Their kinds, in the same order.
const POD_KINDS: [Kind; 4] = [kinds::POD, kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::LEADER_WORKER_SET];

/// As in Kueue, these are queued only if they are listed.
const OFF_BY_DEFAULT: [&str; 5] = [
    "kubeflow.org/jaxjob",
    "kubeflow.org/paddlejob",
    "kubeflow.org/tfjob",
    "kubeflow.org/xgboostjob",
    "sparkoperator.k8s.io/sparkapplication",
];

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub integrations: Integrations,
    pub manage_jobs_without_queue_name: bool,
    pub namespace_selector: LabelSelector,
    /// How long a job is kept after its Workload ran out of retries or time, or failed a check.
    pub keep_deactivated: Option<GoDuration>,
    pub resources: Arc<ResourcePolicy>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Integrations {
    /// The kinds of job to queue.
    pub frameworks: Option<Vec<String>>,
    /// Kinds, as `Kind.version.group`, whose own controllers make their Workloads.
    pub external_frameworks: Vec<String>,
    /// Labels that a Workload takes from its job.
    pub label_keys_to_copy: Vec<String>,
    /// More kinds to queue, whatever `frameworks` lists.
    pub(crate) declarations: Vec<Declaration>,
    pod_options: Option<Unread>,
}

impl Integrations {
    pub(crate) fn enables(&self, framework: &str) -> bool {
        let is_listed = |listed: &Vec<String>| listed.iter().any(|name| name == framework);
        self.frameworks.as_ref().map_or(!OFF_BY_DEFAULT.contains(&framework), is_listed)
    }

    /// The kinds with a suspend flag that are switched on.
    pub fn suspendable_kinds(&self) -> Vec<Kind> {
        enabled(self).iter().map(|adapter| adapter.kind().clone()).collect()
    }

    /// The kinds that are switched on and are queued through their pods.
    pub fn pod_kinds(&self) -> Vec<Kind> {
        POD_FRAMEWORKS.into_iter().zip(POD_KINDS).filter(|(name, _)| self.enables(name)).map(|(_, kind)| kind).collect()
    }

    /// The kinds that are switched on, and that MultiKueue can send to a worker. A Deployment's pods go one by one.
    pub fn dispatched_kinds(&self) -> Vec<DispatchedKind> {
        let suspendable = enabled(self).into_iter().filter_map(|adapter| {
            let mut suspension = Value::Null;
            adapter.suspend(&mut suspension).ok()?;
            let (kind, managed_by) = (adapter.kind().clone(), Some(adapter.managed_by()?));
            Some(DispatchedKind { kind, managed_by, suspension: Some(suspension) })
        });
        let sets = self.pod_kinds().into_iter().filter(|kind| ![kinds::POD, kinds::DEPLOYMENT].contains(kind));
        let gated = sets.chain(self.queues_pods().then_some(kinds::POD));
        suspendable.chain(gated.map(DispatchedKind::held_by_berth)).collect()
    }

    /// The kinds from which the pod sets of other jobs are read.
    pub fn child_kinds(&self) -> Vec<Kind> {
        enabled(self).iter().filter_map(|adapter| Some(adapter.child()?.kind().clone())).collect()
    }

    pub fn queues_pods(&self) -> bool {
        POD_FRAMEWORKS.iter().any(|framework| self.enables(framework))
    }

    pub(crate) fn declares(&self, kind: &Kind) -> bool {
        self.declarations.iter().any(|declaration| declaration.kind().is(&kind.api_version, &kind.name))
    }

    /// Each external framework's kind and group.
    pub(crate) fn external_kinds(&self) -> impl Iterator<Item = (&str, &str)> {
        self.external_frameworks.iter().filter_map(|name| split_external(name))
    }

    pub fn check(&self, field: &str, findings: &mut Findings) {
        let known = frameworks(self);
        for name in self.frameworks.iter().flatten().filter(|name| !known.contains(name)) {
            findings.refuse(
                format_args!("{field}.frameworks"),
                format_args!("{name:?} is not one of {}", known.join(", ")),
            );
        }
        for name in self.external_frameworks.iter().filter(|name| split_external(name).is_none()) {
            findings
                .refuse(format_args!("{field}.externalFrameworks"), format_args!("{name:?} is not Kind.version.group"));
        }
        if self.pod_options.is_some() {
            findings.warn(format_args!("{field}.podOptions"), "has no effect: use managedJobsNamespaceSelector");
        }
        for key in &self.label_keys_to_copy {
            findings.check(format_args!("{field}.labelKeysToCopy"), syntax::qualified_name(key));
        }
        let leader_worker_set = self.enables(replica::FRAMEWORK).then_some(kinds::LEADER_WORKER_SET);
        for kind in self.suspendable_kinds().iter().chain(&leader_worker_set) {
            if self.external_kinds().any(|external| external == (&kind.name, kind.group())) {
                let reason = format!("Berth queues {} itself; set frameworks to a list without it", framework(kind));
                findings.refuse(format_args!("{field}.externalFrameworks"), reason);
            }
        }
        let mut taken: Vec<_> = built_in().iter().map(|adapter| framework(adapter.kind())).collect();
        for (i, declaration) in self.declarations.iter().enumerate() {
            let (field, name) = (format!("{field}.declarations[{i}]"), framework(&declaration.kind()));
            declaration.check(&field, findings);
            if taken.contains(&name) {
                findings.refuse(field, format_args!("{name} has an adapter or an earlier declaration"));
            }
            taken.push(name);
        }
    }
}

/// The adapters that no declaration can replace.
fn built_in() -> Vec<Arc<dyn Adapter>> {
    vec![Arc::new(BatchJob), Arc::new(Wrapper)]
}

/// An administrator's declaration takes the place of the shipped one for its kind.
fn all(integrations: &Integrations) -> Vec<Arc<dyn Adapter>> {
    let shipped = shipped().into_iter().filter(|shipped| !integrations.declares(shipped.kind()));
    let declared = integrations.declarations.iter().map(|each| Arc::new(Declared::new(each)) as _);
    built_in().into_iter().chain(shipped).chain(declared).collect()
}

/// Every name that `integrations.frameworks` may list.
pub(crate) fn frameworks(integrations: &Integrations) -> Vec<String> {
    let adapters = all(integrations).into_iter().map(|adapter| framework(adapter.kind()));
    adapters.chain(POD_FRAMEWORKS.map(str::to_owned)).collect()
}

pub(crate) fn enabled(integrations: &Integrations) -> Vec<Arc<dyn Adapter>> {
    let is_on = |kind: &Kind| integrations.enables(&framework(kind)) || integrations.declares(kind);
    all(integrations).into_iter().filter(|adapter| is_on(adapter.kind())).collect()
}

fn split_external(name: &str) -> Option<(&str, &str)> {
    let (kind, rest) = name.split_once('.')?;
    Some((kind, rest.split_once('.')?.1))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_declaration_switches_its_kind_on_and_no_kind_is_served_twice() {
        let declare = |api_version: &str, kind: &str| {
            json!({
                "formatVersion": 1, "apiVersion": api_version, "kind": kind, "plural": "all", "suspend": "spec.held",
                "podSets": [{"name": "main", "template": "spec.pods", "count": 1}], "ready": {"condition": "Ready"},
            })
        };
        let outcome = |settings: Value| {
            let (integrations, mut findings) = (Integrations::deserialize(settings).unwrap(), Findings::default());
            integrations.check("i", &mut findings);
            let served = enabled(&integrations).into_iter().map(|adapter| adapter.kind().api_version.to_string());
            let reported = [findings.errors, findings.warnings].concat();
            if reported.is_empty() { served.collect::<Vec<_>>().join(" ") } else { reported.join("; ") }
        };
        let (tf_job, ray_job) = (declare("kubeflow.org/v1", "TFJob"), declare("ray.io/v2", "RayJob"));
        let cases = [
            (json!({"frameworks": ["ray.io/rayjob", "pod"]}), "ray.io/v1"),
            (json!({"frameworks": ["kubeflow.org/jaxjob"]}), "kubeflow.org/v1"),
            (
                json!({"podOptions": {"podSelector": {}}}),
                "i.podOptions: has no effect: use managedJobsNamespaceSelector",
            ),
            (json!({"frameworks": ["ray.io/rayjob"], "declarations": [ray_job]}), "ray.io/v2"),
            (json!({"frameworks": [], "declarations": [tf_job]}), "kubeflow.org/v1"),
            (json!({"frameworks": ["kubeflow.org/tfjob"], "declarations": [tf_job]}), "kubeflow.org/v1"),
            (
                json!({"declarations": [tf_job, tf_job]}),
                "i.declarations[1]: kubeflow.org/tfjob has an adapter or an earlier declaration",
            ),
            (
                json!({"externalFrameworks": ["RayJob.v1.ray.io"]}),
                "i.externalFrameworks: Berth queues ray.io/rayjob itself; set frameworks to a list without it",
            ),
        ];
        for (settings, want) in cases {
            assert_eq!(outcome(settings.clone()), want, "{settings}");
        }
    }
}
