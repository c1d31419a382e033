//! The `queue` section of the configuration file. Its keys are those of Kueue's Configuration.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{Findings, GoDuration, LabelSelector, Unread};
use berth_jobs::Integrations;
use berth_quota::{Policy, ResourcePolicy, Strategy, UsageSharing};
use serde::Deserialize;

const DISABLE_WAIT: &str = "DisableWaitForPodsReady";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub manage_jobs_without_queue_name: bool,
    managed_jobs_namespace_selector: LabelSelector,
    integrations: Integrations,
    wait_for_pods_ready: WaitForPodsReady,
    fair_sharing: Option<FairSharing>,
    admission_fair_sharing: Option<UsageSharing>,
    resources: Arc<ResourcePolicy>,
    object_retention_policies: RetentionPolicies,
    pub(crate) metrics: MetricsConfig,
    feature_gates: BTreeMap<String, bool>,

    // Taken so that a Kueue file can be pasted in. `check` says where each one's setting lives in Berth.
    api_version: Option<Unread>,
    kind: Option<Unread>,
    namespace: Option<Unread>,
    client_connection: Option<Unread>,
    controller: Option<Unread>,
    health: Option<Unread>,
    internal_cert_management: Option<Unread>,
    leader_election: Option<Unread>,
    multi_kueue: Option<Unread>,
    pprof_bind_address: Option<Unread>,
    tls: Option<Unread>,
    visibility_server: Option<Unread>,
    webhook: Option<Unread>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct WaitForPodsReady {
    pub(crate) timeout: GoDuration,
    /// The same as `timeout` if left out; 0 waits for ever.
    pub(crate) recovery_timeout: Option<GoDuration>,
    block_admission: bool,
    pub(crate) requeuing_strategy: Requeuing,
}

impl Default for WaitForPodsReady {
    fn default() -> Self {
        Self {
            timeout: GoDuration::from_secs(1800),
            recovery_timeout: None,
            block_admission: false,
            requeuing_strategy: Requeuing::default(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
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
    preemption_strategies: Vec<Strategy>,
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
        self.integrations.check(&at("integrations"), findings);
        self.resources.check(&at("resources"), findings);
        self.managed_jobs_namespace_selector.check(&at("managedJobsNamespaceSelector"), findings);
        self.metrics
            .local_queue_metrics
            .local_queue_selector
            .check(&at("metrics.localQueueMetrics.localQueueSelector"), findings);
        if self.wait_for_pods_ready.timeout.0.is_zero() {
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
            ("apiVersion", self.api_version, "the file has no version"),
            ("kind", self.kind, "the file has no kind"),
            ("namespace", self.namespace, "use --namespace"),
            ("clientConnection", self.client_connection, "use the top-level clientConnection"),
            ("controller", self.controller, "Berth sizes its own worker pools"),
            ("health", self.health, "the probes are on --metrics-bind-address"),
            ("internalCertManagement", self.internal_cert_management, "use the top-level webhook.certificate"),
            ("leaderElection", self.leader_election, "use --leader-elect and the top-level leaderElection"),
            ("metrics.bindAddress", self.metrics.bind_address, "use --metrics-bind-address"),
            ("metrics.customLabels", self.metrics.custom_labels, "Berth adds no labels to metrics"),
            ("multiKueue", self.multi_kueue, "Berth does not run MultiKueue"),
            ("pprofBindAddress", self.pprof_bind_address, "Berth has no profiling endpoint"),
            ("tls", self.tls, "the webhooks always offer TLS 1.2 and 1.3"),
            ("visibilityServer", self.visibility_server, "Berth does not serve the visibility API"),
            ("webhook", self.webhook, "use --webhook-bind-address"),
        ];
        for (key, _, instead) in elsewhere.into_iter().filter(|(_, set, _)| set.is_some()) {
            findings.warn(at(key), format_args!("has no effect: {instead}"));
        }
    }

    const BOTH_STRATEGIES: [Strategy; 2] = [Strategy::LessThanOrEqualToFinalShare, Strategy::LessThanInitialShare];

    pub fn integrations(&self) -> &Integrations {
        &self.integrations
    }

    /// The labels that a Workload takes from its job, whichever controller makes it.
    pub fn copied_labels(&self) -> &[String] {
        &self.integrations.label_keys_to_copy
    }

    pub(crate) fn wait_for_pods_ready(&self) -> Option<&WaitForPodsReady> {
        (self.feature_gates.get(DISABLE_WAIT) != Some(&true)).then_some(&self.wait_for_pods_ready)
    }

    pub(crate) fn keep_finished(&self) -> Option<GoDuration> {
        self.object_retention_policies.workloads.after_finished
    }

    /// The kinds of job with a suspend flag that are queued.
    pub fn job_kinds(&self) -> Vec<berth_api::Kind> {
        self.integrations.kinds()
    }

    pub fn policy(&self) -> Policy {
        let strategies = |sharing: &FairSharing| match sharing.preemption_strategies.as_slice() {
            [] => Self::BOTH_STRATEGIES.to_vec(),
            listed => listed.to_vec(),
        };
        Policy {
            resources: self.resources.clone(),
            fair_sharing: self.fair_sharing.as_ref().map(strategies),
            usage_sharing: self.admission_fair_sharing.clone(),
            block_admission: self.wait_for_pods_ready().is_some_and(|wait| wait.block_admission),
            requeue_by_creation: self.wait_for_pods_ready.requeuing_strategy.timestamp == RequeuingTimestamp::Creation,
        }
    }

    pub fn jobs(&self) -> berth_jobs::Config {
        berth_jobs::Config {
            integrations: self.integrations.clone(),
            manage_jobs_without_queue_name: self.manage_jobs_without_queue_name,
            namespace_selector: self.managed_jobs_namespace_selector.clone(),
            keep_deactivated: self.object_retention_policies.workloads.after_deactivated_by_kueue,
            resources: self.resources.clone(),
        }
    }
}
