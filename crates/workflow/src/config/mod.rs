//! The `workflow` section of the configuration. config/berth.yaml explains each key.

mod copier;
mod credentials;
mod flyteadmin;
mod retention;

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroUsize},
    time::Duration,
};

use berth_api::{Findings, GoDuration, Labels, Quantity, ResourceList, pod::Toleration, syntax};
use berth_flyteadmin::Config as Endpoint;
use berth_runtime::{Backoff, RateLimit, SubQueue, TokenBucket};
use berth_store::{OpenError, Storage};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::credentials::{holds_password, is_credential};
pub(crate) use self::retention::Cutoffs;
use crate::notification;

/// The types of task that an operator runs.
pub(crate) const DISTRIBUTED_TYPES: [&str; 5] = ["pytorch", "tensorflow", "mpi", "ray", "spark"];

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub(crate) storage: StorageConfig,
    pub(crate) pods: PodConfig,
    pub(crate) flyteadmin: flyteadmin::Config,
    pub(crate) notifications: notification::Config,
    pub(crate) distributed_types: Vec<String>,
    pub(crate) default_max_attempts: u32,
    pub(crate) max_node_retries_system_failures: u32,
    pub(crate) interruptible_failure_threshold: i32,
    pub(crate) array_parallelism: ArrayParallelism,
    max_output_size: Quantity,
    pub(crate) max_workflow_retries: u32,
    pub(crate) max_streak_length: usize,
    workers: usize,
    queue: QueueConfig,
    pub(crate) gc_interval: GoDuration,
    pub(crate) max_ttl_hours: u16,
    pub(crate) retention: retention::Retention,
    #[serde(skip)]
    pub(crate) has_own_queue: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            storage: StorageConfig::default(),
            pods: PodConfig::default(),
            flyteadmin: flyteadmin::Config::default(),
            notifications: notification::Config::default(),
            distributed_types: DISTRIBUTED_TYPES.map(str::to_owned).into(),
            default_max_attempts: 1,
            max_node_retries_system_failures: 3,
            interruptible_failure_threshold: -1,
            array_parallelism: ArrayParallelism::Unlimited,
            max_output_size: "10Mi".parse().unwrap_or_default(),
            max_workflow_retries: 30,
            max_streak_length: 8,
            workers: 20,
            queue: QueueConfig::default(),
            gc_interval: GoDuration::from_secs(30 * 60),
            max_ttl_hours: 23,
            retention: retention::Retention::default(),
            has_own_queue: false,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StorageConfigError {
    #[error("workflow.storage: {0}")]
    Storage(#[from] OpenError),
    #[error("workflow.flyteadmin.storePrefixes[{0}]: {1}")]
    Prefix(usize, OpenError),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StorageConfig {
    pub(crate) url: String,
    pub(crate) volume: Map<String, Value>,
    options: BTreeMap<String, Value>,
}

impl StorageConfig {
    /// The options apply to every store of the same kind as this one.
    fn open(&self, url: &str) -> Result<Storage, OpenError> {
        let is_alike = url.split(':').next() == self.url.split(':').next();
        Storage::open(url, &if is_alike { self.options() } else { BTreeMap::new() })
    }

    pub(crate) fn options(&self) -> BTreeMap<String, String> {
        self.options.iter().map(|(key, value)| (key.clone(), text(value))).collect()
    }

    /// Where the volume is mounted, if the store is one.
    pub(crate) fn folder(&self) -> Option<&str> {
        self.url.strip_prefix("file://").map(|folder| folder.trim_end_matches('/'))
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct PodConfig {
    pub(crate) task_types: Option<Vec<String>>,
    pub(crate) copier: copier::Config,
    pub(crate) default_resources: ResourceList,
    pub(crate) default_env: BTreeMap<String, String>,
    pub(crate) default_pod_template_name: String,
    pub(crate) interruptible: Placement,
    pub(crate) accelerator_label: String,
    pub(crate) partition_size_label: String,
    pub(crate) pending_timeout: Option<GoDuration>,
    /// Every pod has the finalizer. The key is read only to say so.
    pub(crate) inject_finalizer: bool,
    pub(crate) delete_finished: bool,
}

impl Default for PodConfig {
    fn default() -> Self {
        let amount = |(name, amount): (&str, &str)| (name.to_owned(), amount.parse().unwrap_or_default());
        Self {
            task_types: None,
            copier: copier::Config::default(),
            default_resources: [("cpu", "1"), ("memory", "1Gi")].map(amount).into(),
            default_env: BTreeMap::new(),
            default_pod_template_name: String::new(),
            interruptible: Placement::default(),
            accelerator_label: "k8s.amazonaws.com/accelerator".into(),
            partition_size_label: "k8s.amazonaws.com/gpu-partition-size".into(),
            pending_timeout: None,
            inject_finalizer: true,
            delete_finished: false,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Placement {
    pub(crate) node_selector: Labels,
    pub(crate) tolerations: Vec<Toleration>,
}

/// What limits a map that sets no concurrency of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ArrayParallelism {
    Unlimited,
    Workflow,
    /// The workflow's parallelism, unless the concurrency is set to 0.
    Hybrid,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct QueueConfig {
    r#type: QueueType,
    batching_interval: Option<GoDuration>,
    batch_size: Option<NonZeroUsize>,
    rate_limiter: RateLimiter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum QueueType {
    #[default]
    Simple,
    Batch,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct RateLimiter {
    r#type: LimiterType,
    rate: Option<NonZeroU32>,
    capacity: Option<NonZeroU32>,
    base_delay: Option<GoDuration>,
    max_delay: Option<GoDuration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum LimiterType {
    #[default]
    #[serde(alias = "default")]
    MaxOf,
    Bucket,
    ExpFailure,
}

impl Config {
    /// Says whether the `queue` controller runs too, rather than Kueue.
    pub fn with_queue(self, has_own_queue: bool) -> Self {
        Self { has_own_queue, ..self }
    }

    pub fn is_idle(&self) -> bool {
        self.storage.url.is_empty()
    }

    /// Nothing if none is set.
    pub(crate) fn open_storage(&self) -> Result<Option<Storage>, StorageConfigError> {
        if self.is_idle() {
            return Ok(None);
        }
        let mut storage = self.storage.open(&self.storage.url)?;
        for (index, prefix) in self.flyteadmin.store_prefixes.iter().enumerate() {
            let shared = self.storage.open(prefix.url());
            storage.share(prefix.clone(), shared.map_err(|cause| StorageConfigError::Prefix(index, cause))?);
        }
        Ok(Some(storage))
    }

    /// Where flyteadmin is taken to create a project's workflows.
    pub fn namespace_of(&self, project: &str, domain: &str) -> Option<String> {
        self.flyteadmin.namespace(project, domain).ok()
    }

    pub fn check(&self, field: &str, endpoint: &Endpoint, findings: &mut Findings) {
        let at = |key: &str| format!("{field}.{key}");
        // The other messages quote what they object to.
        if self.refuse_credentials(field, findings) {
            return;
        }
        match self.open_storage() {
            Err(StorageConfigError::Storage(cause)) => findings.refuse(at("storage"), cause),
            Err(StorageConfigError::Prefix(index, cause)) => {
                findings.refuse(at(&format!("flyteadmin.storePrefixes[{index}]")), cause)
            }
            Ok(_) => {}
        }
        for name in self.distributed_types.iter().filter(|name| !DISTRIBUTED_TYPES.contains(&name.as_str())) {
            findings.refuse(
                at("distributedTypes"),
                format_args!("{name:?} is not one of {}", DISTRIBUTED_TYPES.join(", ")),
            );
        }
        if !self.pods.inject_finalizer {
            findings.warn(at("pods.injectFinalizer"), "has no effect: a pod is always kept until its end is on record");
        }
        if self.notifications.url_location.as_ref().is_some_and(|file| !file.is_absolute()) {
            findings.refuse(
                at("notifications.urlLocation"),
                "must be an absolute path, since a URL holds a credential; put it in the Secret berth-notifications",
            );
        }
        self.flyteadmin.check(&at("flyteadmin"), &self.storage.url, findings);
        if !endpoint.is_set() && self.flyteadmin.has_settings_for_a_connection() {
            findings.warn(at("flyteadmin"), "has no effect without flyteadmin.endpoint, except for storePrefixes");
        }
        match (self.storage.folder(), self.storage.volume.len()) {
            (Some(_), 1) | (None, 0) => {}
            (Some(_), _) => findings.refuse(at("storage.volume"), "a file:// store needs one volume source for pods"),
            (None, _) => findings.refuse(at("storage.volume"), "only a file:// store is a volume"),
        }
        self.retention.check(&at("retention"), findings);
        let counts = [
            ("workers", self.workers == 0),
            ("maxStreakLength", self.max_streak_length == 0),
            ("defaultMaxAttempts", self.default_max_attempts == 0),
            ("gcInterval", self.gc_interval.0.is_zero()),
        ];
        for (key, _) in counts.into_iter().filter(|(_, is_zero)| *is_zero) {
            findings.refuse(at(key), "must be more than 0");
        }
        if !(1..=64 << 20).contains(&self.max_output_bytes()) {
            findings.refuse(at("maxOutputSize"), "must be more than 0 and at most 64Mi");
        }
        syntax::check_labels(&at("pods.interruptible.nodeSelector"), &self.pods.interruptible.node_selector, findings);
        findings.check(at("pods.acceleratorLabel"), syntax::qualified_name(&self.pods.accelerator_label));
        findings.check(at("pods.partitionSizeLabel"), syntax::qualified_name(&self.pods.partition_size_label));

        let QueueConfig { r#type, batching_interval, batch_size, rate_limiter: limiter } = &self.queue;
        for (key, is_set) in [("batchingInterval", batching_interval.is_some()), ("batchSize", batch_size.is_some())] {
            if is_set && *r#type == QueueType::Simple {
                findings.warn(at(&format!("queue.{key}")), "has no effect unless the type is batch");
            }
        }
        let has_unused = match limiter.r#type {
            LimiterType::MaxOf => false,
            LimiterType::Bucket => limiter.base_delay.or(limiter.max_delay).is_some(),
            LimiterType::ExpFailure => limiter.rate.or(limiter.capacity).is_some(),
        };
        if has_unused {
            findings.warn(at("queue.rateLimiter"), "has settings that its type does not use");
        }
    }

    /// Returns whether there are any.
    fn refuse_credentials(&self, field: &str, findings: &mut Findings) -> bool {
        const FOR_MANAGER: &str = "holds a credential; put it in a Secret as the cloud's variable, such as \
                                   AWS_SECRET_ACCESS_KEY, and name that Secret in the chart's envFrom";
        const FOR_TASKS: &str = "holds a credential; put it in a Secret in each team's namespace, and refer to that \
                                 from the PodTemplate of pods.defaultPodTemplateName";
        const FOR_VOLUME: &str =
            "holds a credential; put it in a Secret, and name that in the volume's secretRef or nodePublishSecretRef";
        let before = findings.errors.len();
        if holds_password(&self.storage.url) {
            findings.refuse(format_args!("{field}.storage.url"), FOR_MANAGER);
        }
        for (index, prefix) in self.flyteadmin.store_prefixes.iter().enumerate() {
            if holds_password(prefix.url()) {
                findings.refuse(format_args!("{field}.flyteadmin.storePrefixes[{index}].url"), FOR_MANAGER);
            }
        }
        for (name, _) in self.storage.options.iter().filter(|(name, value)| is_credential(name, &text(value))) {
            findings.refuse(format_args!("{field}.storage.options.{name}"), FOR_MANAGER);
        }
        let volume = json!(self.storage.volume);
        for (driver, part) in [("flexVolume", "options"), ("csi", "volumeAttributes")] {
            let settings = volume[driver][part].as_object().into_iter().flatten();
            for (name, _) in settings.filter(|(name, value)| is_credential(name, &text(value))) {
                findings.refuse(format_args!("{field}.storage.volume.{driver}.{part}.{name}"), FOR_VOLUME);
            }
        }
        for (name, _) in self.pods.default_env.iter().filter(|(name, value)| is_credential(name, value)) {
            findings.refuse(format_args!("{field}.pods.defaultEnv.{name}"), FOR_TASKS);
        }
        findings.errors.len() > before
    }

    pub fn has_store(&self) -> bool {
        !self.storage.url.is_empty()
    }

    pub(crate) fn max_output_bytes(&self) -> usize {
        self.max_output_size.amount("memory").try_into().unwrap_or(0)
    }

    /// The wait after a system error. It applies under every type of limiter, or a second's refusals would use up a
    /// workflow's retries.
    pub(crate) fn backoff(&self) -> Backoff {
        let limiter = Some(&self.queue.rate_limiter).filter(|limiter| limiter.r#type != LimiterType::Bucket);
        let or = |delay: Option<GoDuration>, seconds| delay.map_or(Duration::from_secs(seconds), GoDuration::to_std);
        Backoff { base: or(limiter.and_then(|it| it.base_delay), 1), max: or(limiter.and_then(|it| it.max_delay), 60) }
    }

    pub(crate) fn rate_limit(&self) -> RateLimit {
        let QueueConfig { r#type, batching_interval, batch_size, rate_limiter: limiter } = &self.queue;
        let bucket = TokenBucket::new(limiter.rate.map_or(1000, u32::from), limiter.capacity.map_or(10_000, u32::from));
        let (backoff, bucket) = match limiter.r#type {
            LimiterType::MaxOf => (self.backoff(), bucket),
            LimiterType::Bucket => (Backoff { base: Duration::ZERO, max: Duration::ZERO }, bucket),
            LimiterType::ExpFailure => (self.backoff(), TokenBucket::new(u32::MAX, u32::MAX)),
        };
        let sub_queue = match r#type {
            QueueType::Simple => SubQueue::Simple,
            QueueType::Batch => SubQueue::Batch {
                interval: batching_interval.map_or(Duration::from_secs(1), GoDuration::to_std),
                size: batch_size.map_or(usize::MAX, usize::from),
            },
        };
        RateLimit { workers: self.workers, backoff, bucket, sub_queue }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn settings_that_cannot_work_are_refused() {
        let cases = [
            (json!({"storage": {"url": "file:///data"}}), "w.storage.volume: a file:// store needs one volume"),
            (json!({"storage": {"volume": {"emptyDir": {}}}}), "w.storage.volume: only a file:// store"),
            (json!({"storage": {"url": "ftp://host"}}), "w.storage: \"ftp://host\" does not start with"),
            (
                json!({"storage": {"url": "s3://b", "options": {"endpiont": "x"}}}),
                "w.storage: \"endpiont\" is not an option",
            ),
            (json!({"retention": {"data": "9999h"}}), "w.retention.data: must be at most history, 2160h"),
            (json!({"workers": 0}), "w.workers: must be more than 0"),
            (json!({"maxOutputSize": "1Gi"}), "w.maxOutputSize: must be"),
        ];
        for (config, want) in cases {
            let mut findings = Findings::default();
            serde_json::from_value::<Config>(config).unwrap().check("w", &Endpoint::default(), &mut findings);
            assert!(findings.errors.concat().starts_with(want), "{:?}", findings.errors);
        }
    }

    #[test]
    fn pods_wake_their_workflow_at_once_unless_batching_is_asked_for() {
        assert!(matches!(Config::default().rate_limit().sub_queue, SubQueue::Simple));
        let queue = json!({"type": "batch", "batchSize": 5, "rateLimiter": {"type": "expfailure", "baseDelay": "5s"}});
        let rate_limit = serde_json::from_value::<Config>(json!({"queue": queue})).unwrap().rate_limit();
        assert!(matches!(rate_limit.sub_queue, SubQueue::Batch { size: 5, .. }));
        assert_eq!([1, 2, 9].map(|failures| rate_limit.backoff.delay(failures).as_secs()), [5, 10, 60]);
    }
}
