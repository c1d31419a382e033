//! Chooses the kinds to read, and where.

use berth_api::{Key, Kind, devices, elastic, kinds};
use berth_manager::{
    ClusterOptions, ConnectError, DEFAULT_NAMESPACE,
    config::{Config, ConfigFile},
};
use berth_nodes::autoscaler;
use berth_overview::{Settings, Snapshot, safe};
use berth_runtime::{Api, ApiError};
use kube::config::AuthInfo;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    collection::{self, EVENT},
    error::ReadError,
    live::Live,
    scope::Scope,
};

/// A cluster that serves none of these has no Berth.
const OWN_KINDS: [Kind; 4] = [kinds::WORKLOAD, kinds::APP_WRAPPER, elastic::KIND, kinds::FLYTE_WORKFLOW];
/// What all jobs share: every kind but jobs, their parts and Events.
pub(crate) const SHARED_KINDS: [Kind; 17] = [
    autoscaler::CONFIG_MAP,
    autoscaler::NODE_POOL,
    kinds::ADMISSION_CHECK,
    kinds::CLUSTER_QUEUE,
    kinds::COHORT,
    kinds::LIMIT_RANGE,
    kinds::LOCAL_QUEUE,
    kinds::MULTIKUEUE_CLUSTER,
    kinds::NAMESPACE,
    kinds::NODE,
    kinds::PRIORITY_CLASS,
    kinds::QUEUE_POLICY,
    kinds::RESERVATION,
    kinds::RESOURCE_FLAVOR,
    kinds::RUNTIME_CLASS,
    kinds::TOPOLOGY,
    kinds::WORKLOAD_PRIORITY_CLASS,
];

#[derive(Clone)]
pub struct Reader {
    pub api: Api,
    /// That of the kubeconfig's context.
    pub namespace: String,
    server: String,
}

impl Reader {
    pub async fn connect(cluster: &ClusterOptions) -> Result<Self, ReadError> {
        Self::new(cluster.config().await?)
    }

    /// Reads as the holder of a bearer token. None of the credentials in `cluster` is used.
    pub fn with_token(cluster: &kube::Config, token: &str, namespace: &str) -> Result<Self, ReadError> {
        let mut config = cluster.clone();
        config.auth_info = AuthInfo { token: Some(token.into()), ..AuthInfo::default() };
        namespace.clone_into(&mut config.default_namespace);
        let reader = Self::new(config)?;
        Ok(Self { api: reader.api.redacting(vec![token.to_owned()]), ..reader })
    }

    fn new(config: kube::Config) -> Result<Self, ReadError> {
        let (namespace, server) = (config.default_namespace.clone(), config.cluster_url.to_string());
        Ok(Self { api: Api::new(config).map_err(ConnectError::from)?, namespace, server })
    }

    pub async fn load(&self, scope: &Scope) -> Result<Snapshot, ReadError> {
        let snapshot = Mutex::default();
        self.list(scope, &snapshot, async |kind, namespace| {
            collection::read(&self.api, kind, namespace, &snapshot).await
        })
        .await?;
        Ok(snapshot.into_inner())
    }

    /// Loads, and then keeps up by watch.
    pub async fn follow(&self, scope: &Scope) -> Result<Live, ReadError> {
        let snapshot = Mutex::default();
        let informers = self
            .list(scope, &snapshot, async |kind, namespace| collection::informer(&self.api, kind, namespace).await)
            .await?;
        Ok(Live::start(snapshot.into_inner(), informers))
    }

    /// Calls `read` for each kind in the widest scope that the caller may list, and notes that and the settings in
    /// the snapshot. An empty namespace stands for all.
    pub(crate) async fn list<T>(
        &self,
        scope: &Scope,
        snapshot: &Mutex<Snapshot>,
        read: impl AsyncFn(&Kind, &str) -> Result<T, ApiError>,
    ) -> Result<Vec<T>, ReadError> {
        let (config, settings) = self.settings().await?;
        let mut jobs = vec![kinds::POD, kinds::JOB, kinds::DEPLOYMENT, kinds::STATEFUL_SET];
        let queued = [config.integrations.suspendable_kinds(), config.integrations.pod_kinds()].concat();
        for kind in OWN_KINDS.into_iter().skip(1).chain(queued) {
            if jobs.iter().all(|known| known.name != kind.name) {
                jobs.push(kind);
            }
        }
        let (own, status) = (scope.namespace.as_str(), autoscaler::status_key());
        let of_jobs = if scope.all_namespaces { "" } else { own };
        let of_shared = |kind: Kind| match kind {
            _ if kind == autoscaler::CONFIG_MAP => (kind, status.namespace(), status.namespace()),
            _ if [kinds::WORKLOAD, kinds::LOCAL_QUEUE, kinds::LIMIT_RANGE, devices::TEMPLATE].contains(&kind) => {
                (kind, "", own)
            }
            _ => (kind, "", ""),
        };
        let of_devices = devices::KINDS.into_iter().filter(|_| config.queue.device_class_mappings().is_some());
        let wanted = (SHARED_KINDS.into_iter().chain(of_devices).chain([kinds::WORKLOAD]).map(of_shared))
            .chain(jobs.into_iter().chain(scope.events.then_some(EVENT)).map(|kind| (kind, of_jobs, own)));
        let widest = async |(kind, namespace, fallback): (Kind, &str, &str)| match read(&kind, namespace).await {
            Err(error) if error.code() == Some(403) && fallback != namespace => {
                (read(&kind, fallback).await, kind, fallback.to_owned())
            }
            listed => (listed, kind, namespace.to_owned()),
        };
        let lists = futures::future::join_all(wanted.map(widest)).await;

        let mut snapshot = snapshot.lock();
        (snapshot.policy, snapshot.health, snapshot.settings) = (config.queue.policy(), config.node_health, settings);
        let (mut all, mut has_own, mut is_refused) = (Vec::new(), false, false);
        for (listed, kind, namespace) in lists {
            let is_own = OWN_KINDS.contains(&kind);
            match listed {
                Ok(listed) => {
                    has_own |= is_own;
                    if !namespace.is_empty() {
                        snapshot.limits.insert(kind.name.to_string(), Some(namespace));
                    }
                    snapshot.kinds.insert(kind.name.to_string(), kind);
                    all.push(listed);
                }
                Err(error) if error.code() == Some(403) => {
                    is_refused |= is_own;
                    snapshot.limits.insert(kind.name.to_string(), None);
                }
                Err(error) if error.code() == Some(404) => {}
                Err(error) => return Err(self.explain(error)),
            }
        }
        match (has_own, is_refused) {
            (true, _) => Ok(all),
            (false, true) => Err(ReadError::NamespaceForbidden(scope.namespace.clone())),
            (false, false) => Err(ReadError::NotInstalled { server: self.server.clone() }),
        }
    }

    /// The configuration that the chart gave the manager, or the defaults if there is none to be read.
    async fn settings(&self) -> Result<(Config, Settings), ReadError> {
        let get = async |kind: Kind, key: Key| match self.api.get::<Value>(&kind, &key).await {
            Err(error) if error.code() != Some(403) => Err(self.explain(error)),
            found => Ok(found.ok().flatten().unwrap_or_default()),
        };
        // Any tenant can make a Deployment that looks like the manager's, but none can register webhooks.
        let hooks = get(kinds::VALIDATING_WEBHOOKS, Key::cluster("berth")).await?;
        let namespace =
            hooks["webhooks"][0]["clientConfig"]["service"]["namespace"].as_str().unwrap_or(DEFAULT_NAMESPACE);
        let manager = get(kinds::DEPLOYMENT, Key::new(namespace, "berth")).await?;
        let Some(text) = manager["spec"]["template"]["metadata"]["annotations"]["berth.dev/config"].as_str() else {
            return Ok((Config::default(), Settings::Assumed));
        };
        // Its warnings are for whoever runs the manager. A newer manager's may have keys that we do not know.
        match ConfigFile::parse(text.as_bytes()) {
            Ok(file) => Ok((file.config, Settings::Read)),
            Err(error) => {
                let settings = Settings::Undecodable(error.to_string());
                if let Some(problem) = settings.problem() {
                    eprintln!("berth: warning: {}", safe(&problem));
                }
                Ok((Config::default(), settings))
            }
        }
    }

    pub fn explain(&self, error: ApiError) -> ReadError {
        ReadError::of(error, self.server.clone())
    }
}
