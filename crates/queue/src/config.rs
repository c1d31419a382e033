//! The `queue` section of the configuration file. Its keys are those of Kueue's Configuration.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{Findings, GoDuration, LabelSelector, Unread, devices::DeviceClassMapping, syntax};
use berth_quota::{PlacementPolicy, Policy, ResourcePolicy, Strategy, UsageSharing};
use serde::Deserialize;

const DISABLE_WAIT: &str = "DisableWaitForPodsReady";
const V1BETA1: &str = "config.kueue.x-k8s.io/v1beta1";
const V1BETA2: &str = "config.kueue.x-k8s.io/v1beta2";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// In `v1beta1`, a section with no `enable: true` is off.
    api_version: Option<String>,
    pub manage_jobs_without_queue_name: bool,
    pub managed_jobs_namespace_selector: LabelSelector,
    /// The manager reads these two, for `jobs` and `multikueue`.
    integrations: Unread,
    multi_kueue: Unread,
    wait_for_pods_ready: WaitForPodsReady,
    fair_sharing: Option<FairSharing>,
    admission_fair_sharing: Option<UsageSharing>,
    resources: Arc<ResourcePolicy>,
    placement: PlacementPolicy,
    object_retention_policies: RetentionPolicies,
    pub(crate) metrics: MetricsConfig,
    feature_gates: BTreeMap<String, bool>,

    // Taken so that a Kueue file can be pasted in. `check` says where each one's setting lives in Berth.
    kind: Option<Unread>,
    namespace: Option<Unread>,
    client_connection: Option<Unread>,
    controller: Option<Unread>,
    health: Option<Unread>,
    internal_cert_management: Option<Unread>,
    leader_election: Option<Unread>,
    pprof_bind_address: Option<Unread>,
    queue_visibility: Option<Unread>,
    tls: Option<Unread>,
    visibility_server: Option<Unread>,
    webhook: Option<Unread>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WaitForPodsReadyAsWritten")]
pub(crate) struct WaitForPodsReady {
    enable: Option<bool>,
    pub(crate) timeout: GoDuration,
    /// The same as `timeout` if left out; 0 waits for ever.
    pub(crate) recovery_timeout: Option<GoDuration>,
    block_admission: bool,
    pub(crate) requeuing_strategy: Requeuing,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WaitForPodsReadyAsWritten {
    /// Only `v1beta1` has it, so it also chooses that version's defaults.
    enable: Option<bool>,
    timeout: Option<GoDuration>,
    recovery_timeout: Option<GoDuration>,
    block_admission: Option<bool>,
    requeuing_strategy: Requeuing,
}

impl From<WaitForPodsReadyAsWritten> for WaitForPodsReady {
    fn from(written: WaitForPodsReadyAsWritten) -> Self {
        let is_v1beta1 = written.enable.is_some();
        Self {
            enable: written.enable,
            timeout: written.timeout.unwrap_or(GoDuration::from_secs(if is_v1beta1 { 300 } else { 1800 })),
            recovery_timeout: written.recovery_timeout,
            block_admission: written.block_admission.unwrap_or(is_v1beta1),
            requeuing_strategy: written.requeuing_strategy,
        }
    }
}

impl Default for WaitForPodsReady {
    fn default() -> Self {
        WaitForPodsReadyAsWritten::default().into()
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Requeuing {
    timestamp: RequeuingTimestamp,
    pub(crate) backoff_limit_count: Option<u32>,
    pub(crate) backoff_base_seconds: u32,
    pub(crate) backoff_max_seconds: u32,
}

impl Default for Requeuing {
    fn default() -> Self {
        Self {
            timestamp: RequeuingTimestamp::Eviction,
            backoff_limit_count: None,
            backoff_base_seconds: 60,
            backoff_max_seconds: 3600,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
enum RequeuingTimestamp {
    Eviction,
    Creation,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct FairSharing {
    enable: Option<bool>,
    preemption_strategies: Vec<Strategy>,
    /// Shares count what was borrowed in the past too, at half its weight after this long.
    usage_half_life_time: Option<GoDuration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RetentionPolicies {
    workloads: Retention,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Retention {
    after_finished: Option<GoDuration>,
    after_deactivated_by_kueue: Option<GoDuration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct MetricsConfig {
    pub(crate) enable_cluster_queue_resources: bool,
    pub(crate) local_queue_metrics: LocalQueueMetrics,
    bind_address: Option<Unread>,
    custom_labels: Option<Unread>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct LocalQueueMetrics {
    enable: bool,
    local_queue_selector: LabelSelector,
}

impl Default for LocalQueueMetrics {
    fn default() -> Self {
        Self { enable: true, local_queue_selector: LabelSelector::default() }
    }
}

impl LocalQueueMetrics {
    pub(crate) fn cover(&self, labels: &berth_api::Labels) -> bool {
        self.enable && self.local_queue_selector.matches(labels)
    }
}

impl Config {
    /// `field` is the name of the section.
    pub fn check(&self, field: &str, findings: &mut Findings) {
        let at = |key: &str| format!("{field}.{key}");
        self.resources.check(&at("resources"), findings);
        let mappings = self.device_class_mappings().unwrap_or_default();
        for (i, mapping) in mappings.iter().enumerate() {
            let field = at(&format!("resources.deviceClassMappings[{i}]"));
            mapping.check(&field, &mappings[..i], findings);
            berth_devices::check_mapping(mapping, &field, findings);
        }
        self.managed_jobs_namespace_selector.check(&at("managedJobsNamespaceSelector"), findings);
        self.metrics
            .local_queue_metrics
            .local_queue_selector
            .check(&at("metrics.localQueueMetrics.localQueueSelector"), findings);
        self.check_placement(&at("placement"), findings);
        self.check_version(field, findings);
        if self.is_enabled(self.wait_for_pods_ready.enable) && self.wait_for_pods_ready.timeout.0.is_zero() {
            findings.refuse(
                at("waitForPodsReady.timeout"),
                format_args!("must be above 0; the gate {DISABLE_WAIT} turns it off"),
            );
        }
        let strategies = self.fair_sharing.as_ref().map_or(&[][..], |sharing| &sharing.preemption_strategies);
        if strategies.len() > 1 && strategies != Self::BOTH_STRATEGIES {
            findings.refuse(
                at("fairSharing.preemptionStrategies"),
                format_args!("must be one of, or exactly, {:?}", Self::BOTH_STRATEGIES),
            );
        }
        if self.fair_sharing.as_ref().and_then(|sharing| sharing.usage_half_life_time).is_some_and(|it| it.0.is_zero())
        {
            findings.refuse(
                at("fairSharing.usageHalfLifeTime"),
                "must be above 0; leave it out to count present use alone",
            );
        }
        if let Some(sharing) = &self.admission_fair_sharing {
            if sharing.usage_sampling_interval.0.is_zero() {
                findings.refuse(at("admissionFairSharing.usageSamplingInterval"), "must be above 0");
            }
            for (name, _) in sharing.resource_weights.iter().filter(|(_, weight)| **weight < 0.0) {
                findings.refuse(at(&format!("admissionFairSharing.resourceWeights[{name}]")), "must not be negative");
            }
        }

        for gate in self.feature_gates.keys().filter(|gate| *gate != DISABLE_WAIT) {
            findings.warn(
                at(&format!("featureGates.{gate}")),
                format_args!("has no effect: the only gate is {DISABLE_WAIT}"),
            );
        }
        let elsewhere = [
            ("kind", self.kind, "the file has no kind"),
            ("namespace", self.namespace, "use --namespace"),
            ("clientConnection", self.client_connection, "use the top-level clientConnection"),
            ("controller", self.controller, "Berth sizes its own worker pools"),
            ("health", self.health, "the probes are on --metrics-bind-address"),
            ("internalCertManagement", self.internal_cert_management, "use the top-level webhook.certificate"),
            ("leaderElection", self.leader_election, "use --leader-elect and the top-level leaderElection"),
            ("metrics.bindAddress", self.metrics.bind_address, "use --metrics-bind-address"),
            ("metrics.customLabels", self.metrics.custom_labels, "Berth adds no labels to metrics"),
            ("pprofBindAddress", self.pprof_bind_address, "Berth has no profiling endpoint"),
            ("queueVisibility", self.queue_visibility, "`berth list` shows the order of each queue"),
            ("tls", self.tls, "the webhooks always offer TLS 1.2 and 1.3"),
            (
                "visibilityServer",
                self.visibility_server,
                "use --visibility-bind-address, or visibility.enabled in the chart",
            ),
            ("webhook", self.webhook, "use --webhook-bind-address"),
        ];
        for (key, _, instead) in elsewhere.into_iter().filter(|(_, set, _)| set.is_some()) {
            findings.warn(at(key), format_args!("has no effect: {instead}"));
        }
    }

    fn check_placement(&self, field: &str, findings: &mut Findings) {
        for (i, prefix) in self.placement.accelerators.iter().enumerate() {
            // The start of a name, which may end anywhere.
            let is_prefix = !prefix.is_empty() && syntax::qualified_name(&format!("{prefix}x")).is_ok();
            if !is_prefix {
                let reason = "must be a resource's name or the start of one, such as nvidia.com/, with no wildcard";
                findings.refuse(format_args!("{field}.accelerators[{i}]"), reason);
            }
        }
        for (i, label) in self.placement.rack_labels.iter().enumerate() {
            findings.check(format_args!("{field}.rackLabels[{i}]"), syntax::qualified_name(label));
        }
    }

    fn check_version(&self, field: &str, findings: &mut Findings) {
        if self.api_version.as_deref().is_some_and(|version| ![V1BETA1, V1BETA2].contains(&version)) {
            findings.warn(
                format_args!("{field}.apiVersion"),
                format_args!("has no effect: it is not {V1BETA1} or {V1BETA2}"),
            );
        }
        let wait = &self.wait_for_pods_ready;
        let lack_enable = [
            ("fairSharing", self.fair_sharing.as_ref().is_some_and(|sharing| sharing.enable.is_none())),
            ("waitForPodsReady", wait.enable.is_none() && *wait != WaitForPodsReady::default()),
        ];
        for (section, _) in lack_enable.into_iter().filter(|(_, lacks)| *lacks && !self.is_enabled(None)) {
            findings.warn(format_args!("{field}.{section}"), "has no effect: in v1beta1 it needs `enable: true`");
        }
    }

    /// Whether a section with this `enable` is on.
    fn is_enabled(&self, enable: Option<bool>) -> bool {
        enable.unwrap_or(self.api_version.as_deref() != Some(V1BETA1))
    }

    const BOTH_STRATEGIES: [Strategy; 2] = [Strategy::LessThanOrEqualToFinalShare, Strategy::LessThanInitialShare];

    pub(crate) fn wait_for_pods_ready(&self) -> Option<&WaitForPodsReady> {
        let is_on =
            self.is_enabled(self.wait_for_pods_ready.enable) && self.feature_gates.get(DISABLE_WAIT) != Some(&true);
        is_on.then_some(&self.wait_for_pods_ready)
    }

    pub(crate) fn keep_finished(&self) -> Option<GoDuration> {
        self.object_retention_policies.workloads.after_finished
    }

    pub fn keep_deactivated(&self) -> Option<GoDuration> {
        self.object_retention_policies.workloads.after_deactivated_by_kueue
    }

    /// Nothing unless the site uses dynamic resource allocation.
    pub fn device_class_mappings(&self) -> Option<&[DeviceClassMapping]> {
        self.resources.device_class_mappings.as_deref()
    }

    pub fn policy(&self) -> Policy {
        let mut placement = self.placement.clone();
        let whole_devices = self.device_class_mappings().into_iter().flatten().filter(|it| it.counts_devices());
        placement.accelerators.extend(whole_devices.map(|mapping| mapping.name.clone()));
        let strategies = |sharing: &FairSharing| match sharing.preemption_strategies.as_slice() {
            [] => Self::BOTH_STRATEGIES.to_vec(),
            listed => listed.to_vec(),
        };
        let fair_sharing = self.fair_sharing.as_ref().filter(|sharing| self.is_enabled(sharing.enable));
        Policy {
            resources: self.resources.clone(),
            placement,
            fair_sharing: fair_sharing.map(strategies),
            fair_sharing_half_life: fair_sharing.and_then(|sharing| Some(sharing.usage_half_life_time?.0)),
            usage_sharing: self.admission_fair_sharing.clone(),
            block_admission: self.wait_for_pods_ready().is_some_and(|wait| wait.block_admission),
            requeue_by_creation: self.wait_for_pods_ready.requeuing_strategy.timestamp == RequeuingTimestamp::Creation,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// What is on, and then the keys that draw a warning.
    fn read(section: &Value) -> String {
        let (config, mut findings) = (from_value::<Config>(section.clone()).unwrap(), Findings::default());
        config.check("queue", &mut findings);
        assert_eq!(findings.errors, [""; 0], "{section}");
        let policy = config.policy();
        let on = [
            policy.fair_sharing.map(|strategies| format!("fair:{}", strategies.len())),
            config.wait_for_pods_ready().map(|wait| format!("wait:{}", wait.timeout.0.as_secs())),
            policy.block_admission.then(|| "block".to_owned()),
        ];
        let warned = findings.warnings.iter().map(|warning| warning.field().to_owned());
        on.into_iter().flatten().chain(warned).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn placement_takes_prefixes_of_resources_and_keys_of_labels() {
        let placement = json!({
            "accelerators": ["example.com/", "example.com/mig-", "", "example.com/*", " example.com/gpu"],
            "rackLabels": ["example.com/rack", "rack=r1"],
        });
        let (config, mut findings) =
            (from_value::<Config>(json!({"placement": placement})).unwrap(), Findings::default());
        config.check("queue", &mut findings);
        let refused: Vec<_> = findings.errors.iter().map(|error| error.field().to_owned()).collect();
        let want = ["accelerators[2]", "accelerators[3]", "accelerators[4]", "rackLabels[1]"];
        assert_eq!(refused, want.map(|key| format!("queue.placement.{key}")));
        assert!(config.policy().placement.is_accelerator("example.com/mig-1g"));
    }

    #[test]
    fn a_v1beta1_configuration_means_what_it_does_to_kueue() {
        let cases = [
            (json!({"apiVersion": V1BETA2, "fairSharing": {}}), "fair:2 wait:1800"),
            (json!({"fairSharing": {"enable": true}}), "fair:2 wait:1800"),
            (json!({"fairSharing": {"enable": false, "preemptionStrategies": ["LessThanInitialShare"]}}), "wait:1800"),
            (json!({"waitForPodsReady": {"enable": true}}), "wait:300 block"),
            (json!({"waitForPodsReady": {"enable": true, "timeout": "1m", "blockAdmission": false}}), "wait:60"),
            (json!({"waitForPodsReady": {"enable": false, "timeout": "0s", "blockAdmission": true}}), ""),
            (json!({"apiVersion": V1BETA1}), ""),
            (
                json!({"apiVersion": V1BETA1, "fairSharing": {"enable": true}, "waitForPodsReady": {"enable": true}}),
                "fair:2 wait:300 block",
            ),
            (
                json!({"apiVersion": V1BETA1, "fairSharing": {}, "waitForPodsReady": {"timeout": "1m"}}),
                "queue.fairSharing queue.waitForPodsReady",
            ),
            (json!({"apiVersion": V1BETA1, "queueVisibility": {"updateIntervalSeconds": 5}}), "queue.queueVisibility"),
            (json!({"apiVersion": "v1beta1"}), "wait:1800 queue.apiVersion"),
        ];
        for (section, want) in cases {
            assert_eq!(read(&section), want, "{section}");
        }
    }
}
