//! The `appwrapper` section of the configuration, and the rules that it sets for wrappers.

use berth_api::{Finding, Findings, GoDuration, Kind, appwrapper::Part, kinds, kueue::MAX_POD_SETS, syntax};
use serde::Deserialize;
use serde_json::Value;

/// The chart grants the rights to these.
const WRAPPABLE: [Kind; 14] = [
    kinds::POD,
    Kind::new("v1", "Service", "services"),
    Kind::new("v1", "ConfigMap", "configmaps"),
    Kind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
    Kind::new("apps/v1", "Deployment", "deployments"),
    Kind::new("apps/v1", "StatefulSet", "statefulsets"),
    kinds::JOB,
    kinds::JOB_SET,
    kinds::LEADER_WORKER_SET,
    kinds::TRAIN_JOB,
    Kind::new("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"),
    kinds::RAY_CLUSTER,
    Kind::new("ray.io/v1", "RayJob", "rayjobs"),
    Kind::new("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups"),
];

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub(crate) fault_tolerance: FaultTolerance,
    #[serde(rename = "userRBACAdmissionCheck")]
    pub(crate) user_rbac_admission_check: bool,
    pub(crate) scheduler_name: String,
    pub(crate) default_queue_name: String,
    max_pod_sets: usize,
    wrappable_kinds: Vec<WrappableKind>,
    // Keys of AppWrapper's own configuration that have another home here.
    autopilot: Option<Value>,
    slack_queue_name: Option<Value>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrappableKind {
    api_version: String,
    kind: String,
    plural: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct FaultTolerance {
    pub(crate) admission_grace_period: GoDuration,
    pub(crate) warmup_grace_period: GoDuration,
    pub(crate) failure_grace_period: GoDuration,
    pub(crate) reset_pause: GoDuration,
    pub(crate) retry_limit: u16,
    pub(crate) deletion_grace_period: GoDuration,
    pub(crate) grace_period_ceiling: GoDuration,
    #[serde(rename = "successTTLCeiling")]
    pub(crate) success_ttl_ceiling: GoDuration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            fault_tolerance: FaultTolerance::default(),
            user_rbac_admission_check: true,
            scheduler_name: String::new(),
            default_queue_name: String::new(),
            max_pod_sets: 8,
            wrappable_kinds: Vec::new(),
            autopilot: None,
            slack_queue_name: None,
        }
    }
}

impl Default for FaultTolerance {
    fn default() -> Self {
        Self {
            admission_grace_period: GoDuration::from_secs(60),
            warmup_grace_period: GoDuration::from_secs(300),
            failure_grace_period: GoDuration::from_secs(60),
            reset_pause: GoDuration::from_secs(90),
            retry_limit: 3,
            deletion_grace_period: GoDuration::from_secs(600),
            grace_period_ceiling: GoDuration::from_secs(24 * 3600),
            success_ttl_ceiling: GoDuration::from_secs(168 * 3600),
        }
    }
}

impl Config {
    pub fn check(&self, field: &str, findings: &mut Findings) {
        self.fault_tolerance.check(&format!("{field}.faultTolerance"), findings);
        for (key, name) in [("schedulerName", &self.scheduler_name), ("defaultQueueName", &self.default_queue_name)] {
            if !name.is_empty() {
                findings.check(format_args!("{field}.{key}"), syntax::dns_subdomain(name));
            }
        }
        if !(1..=MAX_POD_SETS).contains(&self.max_pod_sets) {
            findings.refuse(format_args!("{field}.maxPodSets"), format_args!("must be from 1 to {MAX_POD_SETS}"));
        }
        for (i, kind) in self.kinds().skip(WRAPPABLE.len()).enumerate() {
            let field = format!("{field}.wrappableKinds[{i}]");
            findings.check(&field, syntax::qualified_name(&kind.api_version).and(syntax::dns_label(&kind.plural)));
            if ["rbac.authorization.k8s.io", kinds::APP_WRAPPER.group()].contains(&kind.group()) {
                findings.refuse(field, format_args!("the kinds of {} can never be wrapped", kind.group()));
            }
        }
        for (key, value, home) in [
            ("autopilot", &self.autopilot, "nodeHealth"),
            ("slackQueueName", &self.slack_queue_name, "slackQueue.name"),
        ] {
            if value.is_some() {
                findings.refuse(format_args!("{field}.{key}"), format_args!("is called {home}, at the top level"));
            }
        }
    }

    pub(crate) fn kinds(&self) -> impl Iterator<Item = Kind> {
        let added = self.wrappable_kinds.iter().cloned().map(|WrappableKind { api_version, kind, plural }| Kind {
            api_version: api_version.into(),
            name: kind.into(),
            plural: plural.into(),
        });
        WRAPPABLE.into_iter().chain(added)
    }

    /// Nothing unless the part's kind is wrappable.
    pub(crate) fn kind_of(&self, part: &Part) -> Option<Kind> {
        self.kinds().find(|kind| kind.api_version == part.api_version && kind.name == part.kind)
    }

    /// Why this cluster does not run a wrapper of these parts.
    pub fn check_parts(&self, parts: &[Part]) -> Vec<Finding> {
        let mut findings = Findings::default();
        for Part { field, api_version, kind, .. } in parts.iter().filter(|part| self.kind_of(part).is_none()) {
            let rule = "only namespaced kinds that Berth knows, or that appwrapper.wrappableKinds lists, can be";
            findings.refuse(
                format_args!("{field}.template"),
                format_args!("{api_version} {kind} cannot be wrapped: {rule}"),
            );
        }
        let (count, most) = (parts.iter().map(|part| part.roles.len()).sum::<usize>(), self.max_pod_sets);
        if !(1..=most).contains(&count) {
            findings.refuse("spec.components", format_args!("must have from 1 to {most} pod sets, and has {count}"));
        }
        findings.errors
    }
}

impl FaultTolerance {
    fn check(&self, field: &str, findings: &mut Findings) {
        let mut refuse = |key, reason| findings.refuse(format_args!("{field}.{key}"), reason);
        let periods = [
            ("admissionGracePeriod", self.admission_grace_period),
            ("warmupGracePeriod", self.warmup_grace_period),
            ("failureGracePeriod", self.failure_grace_period),
            ("resetPause", self.reset_pause),
            ("deletionGracePeriod", self.deletion_grace_period),
        ];
        for (key, _) in periods.into_iter().filter(|(_, period)| *period > self.grace_period_ceiling) {
            refuse(key, "must not exceed gracePeriodCeiling");
        }
        if self.admission_grace_period > self.warmup_grace_period {
            refuse("admissionGracePeriod", "must not exceed warmupGracePeriod");
        }
        if self.success_ttl_ceiling.0.is_zero() {
            refuse("successTTLCeiling", "must be more than 0");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn settings_that_cannot_work_are_refused() {
        let tolerance = |key: &str, value: &str| json!({"faultTolerance": {key: value}});
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "plural": "roles"});
        let cases = [
            (tolerance("resetPause", "25h"), "a.faultTolerance.resetPause: must not exceed gracePeriodCeiling"),
            (tolerance("warmupGracePeriod", "1s"), "admissionGracePeriod: must not exceed warmupGracePeriod"),
            (tolerance("successTTLCeiling", "0"), "successTTLCeiling: must be more than 0"),
            (json!({"maxPodSets": 19}), "a.maxPodSets: must be from 1 to 18"),
            (json!({"wrappableKinds": [role]}), "[0]: the kinds of rbac.authorization.k8s.io can never be wrapped"),
            (json!({"autopilot": {}}), "a.autopilot: is called nodeHealth, at the top level"),
        ];
        for (config, want) in cases {
            let mut findings = Findings::default();
            serde_json::from_value::<Config>(config).unwrap().check("a", &mut findings);
            assert!(findings.errors.len() == 1 && findings.errors[0].ends_with(want), "{findings:?}");
        }
    }
}
