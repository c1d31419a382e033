//! The configuration file: one YAML document, with a section for each controller and a few for the manager.

mod file;
mod lines;

use std::{num::NonZeroU32, path::PathBuf};

use berth_api::{Findings, GoDuration, Key, syntax};
use berth_cluster_resources::Settings;
use berth_flyteadmin as flyteadmin;
use berth_jobs::Integrations;
use berth_nodes::HealthPolicy;
use berth_runtime::{LeaseTimes, WriteLimits};
use serde::Deserialize;

pub use self::file::{ConfigError, ConfigFile, Invalid};
pub use self::lines::Located;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    client_connection: ClientConnection,
    pub(crate) leader_election: LeaderElection,
    pub(crate) webhook: WebhookConfig,
    pub queue: berth_queue::Config,
    /// From `queue.integrations`.
    #[serde(skip)]
    pub integrations: Integrations,
    /// From `queue.multiKueue`.
    #[serde(skip)]
    pub(crate) multikueue: berth_multikueue::Config,
    pub(crate) appwrapper: berth_appwrapper::Config,
    pub node_health: HealthPolicy,
    pub(crate) slack_queue: berth_slack_queue::Config,
    pub(crate) accounting: berth_accounting::Config,
    pub(crate) elastic_batch: berth_elastic_batch::Config,
    pub(crate) workflow: berth_workflow::Config,
    cluster_resources: berth_cluster_resources::Config,
    pub(crate) flyteadmin: flyteadmin::Config,
    /// The file that `cluster-resources` reads its sections from, again and again.
    #[serde(skip)]
    pub(crate) resources_file: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ClientConnection {
    qps: Option<NonZeroU32>,
    burst: Option<NonZeroU32>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct LeaderElection {
    lease_duration: GoDuration,
    renew_deadline: GoDuration,
    retry_period: GoDuration,
    pub(crate) rivals: ConflictingLeases,
}

impl Default for LeaderElection {
    fn default() -> Self {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(GoDuration::from_secs);
        Self { lease_duration, renew_deadline, retry_period, rivals: ConflictingLeases::default() }
    }
}

/// Each as `NAMESPACE/NAME`.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ConflictingLeases {
    pub(crate) kueue: String,
    pub(crate) appwrapper: String,
    pub(crate) flytepropeller: String,
}

impl Default for ConflictingLeases {
    fn default() -> Self {
        Self {
            kueue: "kueue-system/c1f6bfd2.kueue.x-k8s.io".into(),
            appwrapper: "appwrapper-system/f134c674.codeflare.dev".into(),
            flytepropeller: "flyte/propeller-leader".into(),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WebhookConfig {
    pub(crate) certificate: CertificateSource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum CertificateSource {
    #[default]
    SelfSigned,
    /// Something else, such as cert-manager, fills the Secret.
    External,
}

impl Config {
    fn check(&self) -> Findings {
        let mut findings = Findings::default();
        self.queue.check("queue", &mut findings);
        self.integrations.check("queue.integrations", &mut findings);
        self.multikueue.check("queue.multiKueue", &self.integrations.dispatched_kinds(), &mut findings);
        self.appwrapper.check("appwrapper", &mut findings);
        self.node_health.check("nodeHealth", &mut findings);
        self.elastic_batch.check("elasticBatch", &mut findings);
        self.workflow.check("workflow", &self.flyteadmin, &mut findings);
        self.slack_queue.check("slackQueue", &mut findings);
        self.accounting.check("accounting", &mut findings);
        self.cluster_resources.check("clusterResources", &self.flyteadmin, &mut findings);
        self.flyteadmin.check("flyteadmin", &mut findings);
        if self.flyteadmin.is_set() && self.workflow.is_idle() && !self.cluster_resources.uses_flyteadmin() {
            let reason = "has no effect unless workflow.storage is set or clusterResources.projectsFrom is flyteadmin";
            findings.warn("flyteadmin", reason);
        }
        if self.flyteadmin.is_set()
            && !self.workflow.is_idle()
            && self.cluster_resources.uses_flyteadmin()
            && self.workflow.namespace_of("project", "domain")
                != self.cluster_resources.namespace_of("project", "domain")
        {
            let reason = "differs from clusterResources.namespaceMapping.template, so workflows there go unreported";
            findings.warn("workflow.flyteadmin.namespaceTemplate", reason);
        }
        let LeaseTimes { lease, renew_deadline, retry } = self.lease_times();
        if retry.is_zero() || retry >= renew_deadline || renew_deadline >= lease || lease.as_secs() > 86_400 {
            findings.refuse("leaderElection", "needs 0 < retryPeriod < renewDeadline < leaseDuration <= 24h");
        }
        let ConflictingLeases { kueue, appwrapper, flytepropeller } = &self.leader_election.rivals;
        for (other, lease) in [("kueue", kueue), ("appwrapper", appwrapper), ("flytepropeller", flytepropeller)] {
            let lease = Key::cluster(lease);
            if syntax::dns_label(lease.namespace()).and(syntax::dns_subdomain(lease.name())).is_err() {
                findings.refuse(format_args!("leaderElection.rivals.{other}"), "must be a Lease's NAMESPACE/NAME");
            }
        }
        findings
    }

    pub(crate) fn jobs(&self) -> berth_jobs::Config {
        berth_jobs::Config {
            integrations: self.integrations.clone(),
            manage_jobs_without_queue_name: self.queue.manage_jobs_without_queue_name,
            namespace_selector: self.queue.managed_jobs_namespace_selector.clone(),
            keep_deactivated: self.queue.keep_deactivated(),
            resources: self.queue.policy().resources,
        }
    }

    pub fn into_resources(self) -> Settings {
        Settings { resources: self.cluster_resources, flyteadmin: self.flyteadmin }
    }

    /// High enough by default that the API server itself is the limit.
    pub(crate) fn write_limits(&self) -> WriteLimits {
        let ClientConnection { qps, burst } = self.client_connection;
        WriteLimits { per_second: qps.map_or(2000, NonZeroU32::get), burst: burst.map_or(2000, NonZeroU32::get) }
    }

    pub(crate) fn lease_times(&self) -> LeaseTimes {
        let LeaderElection { lease_duration, renew_deadline, retry_period, .. } = self.leader_election;
        LeaseTimes {
            lease: lease_duration.to_std(),
            renew_deadline: renew_deadline.to_std(),
            retry: retry_period.to_std(),
        }
    }
}
