//! Where each kind of object lives in the API.

use std::borrow::Cow;

use crate::Key;

/// A kind's names: enough to build its URLs and to refer to its objects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    /// `group/version`, or the version alone in the core group.
    pub api_version: Cow<'static, str>,
    pub name: Cow<'static, str>,
    pub plural: Cow<'static, str>,
}

impl Kind {
    pub const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { api_version: Cow::Borrowed(api_version), name: Cow::Borrowed(name), plural: Cow::Borrowed(plural) }
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// The name of the CRD that defines this kind.
    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.group())
    }

    /// Whether a reference means this kind, in any version.
    pub fn is(&self, api_version: &str, name: &str) -> bool {
        self.name == name && self.group() == group_of(api_version)
    }

    /// The collection's URL path; all namespaces if `namespace` is empty.
    pub fn collection_path(&self, namespace: &str) -> String {
        let Self { api_version, plural, .. } = self;
        let root = if self.group().is_empty() { "api" } else { "apis" };
        if namespace.is_empty() {
            format!("/{root}/{api_version}/{plural}")
        } else {
            format!("/{root}/{api_version}/namespaces/{namespace}/{plural}")
        }
    }

    pub fn object_path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection_path(key.namespace()), key.name())
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
const BERTH: &str = "berth.dev/v1alpha1";
const ADMISSION_REGISTRATION: &str = "admissionregistration.k8s.io/v1";

pub const ADMISSION_CHECK: Kind = Kind::new(KUEUE, "AdmissionCheck", "admissionchecks");
pub const CLUSTER_QUEUE: Kind = Kind::new(KUEUE, "ClusterQueue", "clusterqueues");
pub const COHORT: Kind = Kind::new(KUEUE, "Cohort", "cohorts");
pub const LOCAL_QUEUE: Kind = Kind::new(KUEUE, "LocalQueue", "localqueues");
pub const MULTIKUEUE_CLUSTER: Kind = Kind::new(KUEUE, "MultiKueueCluster", "multikueueclusters");
pub const MULTIKUEUE_CONFIG: Kind = Kind::new(KUEUE, "MultiKueueConfig", "multikueueconfigs");
pub const PROVISIONING_REQUEST_CONFIG: Kind =
    Kind::new(KUEUE, "ProvisioningRequestConfig", "provisioningrequestconfigs");
pub const RESOURCE_FLAVOR: Kind = Kind::new(KUEUE, "ResourceFlavor", "resourceflavors");
pub const TOPOLOGY: Kind = Kind::new(KUEUE, "Topology", "topologies");
pub const WORKLOAD: Kind = Kind::new(KUEUE, "Workload", "workloads");
pub const WORKLOAD_PRIORITY_CLASS: Kind = Kind::new(KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses");

pub const QUEUE_POLICY: Kind = Kind::new(BERTH, "QueuePolicy", "queuepolicies");
pub const RESERVATION: Kind = Kind::new(BERTH, "Reservation", "reservations");
pub const WORKFLOW_NOTIFICATION: Kind = Kind::new(BERTH, "WorkflowNotification", "workflownotifications");
pub const WORKFLOW_PACKAGE: Kind = Kind::new(BERTH, "WorkflowPackage", "workflowpackages");
pub const WORKFLOW_SCHEDULE: Kind = Kind::new(BERTH, "WorkflowSchedule", "workflowschedules");

pub const APP_WRAPPER: Kind = Kind::new("workload.codeflare.dev/v1beta2", "AppWrapper", "appwrappers");
pub const FLYTE_WORKFLOW: Kind = Kind::new("flyte.lyft.com/v1alpha1", "FlyteWorkflow", "flyteworkflows");

pub const JOB_SET: Kind = Kind::new("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets");
pub const LEADER_WORKER_SET: Kind = Kind::new("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets");
pub const RAY_CLUSTER: Kind = Kind::new("ray.io/v1", "RayCluster", "rayclusters");
pub const RAY_SERVICE: Kind = Kind::new("ray.io/v1", "RayService", "rayservices");
pub const TRAIN_JOB: Kind = Kind::new("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs");

pub const API_SERVICE: Kind = Kind::new("apiregistration.k8s.io/v1", "APIService", "apiservices");
pub const CRD: Kind = Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const CRON_JOB: Kind = Kind::new("batch/v1", "CronJob", "cronjobs");
pub const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment", "deployments");
pub const EVENT: Kind = Kind::new("events.k8s.io/v1", "Event", "events");
pub const JOB: Kind = Kind::new("batch/v1", "Job", "jobs");
pub const LEASE: Kind = Kind::new("coordination.k8s.io/v1", "Lease", "leases");
pub const LIMIT_RANGE: Kind = Kind::new("v1", "LimitRange", "limitranges");
pub const MUTATING_WEBHOOKS: Kind =
    Kind::new(ADMISSION_REGISTRATION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
pub const NAMESPACE: Kind = Kind::new("v1", "Namespace", "namespaces");
pub const NODE: Kind = Kind::new("v1", "Node", "nodes");
pub const POD: Kind = Kind::new("v1", "Pod", "pods");
pub const POD_TEMPLATE: Kind = Kind::new("v1", "PodTemplate", "podtemplates");
pub const PRIORITY_CLASS: Kind = Kind::new("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");
pub const REPLICA_SET: Kind = Kind::new("apps/v1", "ReplicaSet", "replicasets");
pub const RUNTIME_CLASS: Kind = Kind::new("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");
pub const SECRET: Kind = Kind::new("v1", "Secret", "secrets");
pub const STATEFUL_SET: Kind = Kind::new("apps/v1", "StatefulSet", "statefulsets");
pub const VALIDATING_WEBHOOKS: Kind =
    Kind::new(ADMISSION_REGISTRATION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
