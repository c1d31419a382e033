//! Chooses the kinds to read, and where.

use berth_api::{Key, Kind, elastic, kinds};
use berth_manager::{
    ClusterOptions, ConnectError, DEFAULT_NAMESPACE,
    config::{Config, ConfigFile},
};
use berth_nodes::autoscaler;
use berth_overview::{Settings, Snapshot, safe};
use berth_runtime::{Api, ApiError, Informer};
use serde_json::Value;

use crate::{
    collection::{Collection, EVENT, Raw},
    error::ReadError,
    live::Live,
    scope::Scope,
};

/// A cluster that serves none of these has no Berth.
const OWN_KINDS: [Kind; 4] = [kinds::WORKLOAD, kinds::APP_WRAPPER, elastic::KIND, kinds::FLYTE_WORKFLOW];
const CLUSTER_KINDS: [Kind; 11] = [
    autoscaler::NODE_POOL,
    kinds::ADMISSION_CHECK,
    kinds::CLUSTER_QUEUE,
    kinds::COHORT,
    kinds::NAMESPACE,
    kinds::NODE,
    kinds::PRIORITY_CLASS,
    kinds::RESOURCE_FLAVOR,
    kinds::RUNTIME_CLASS,
    kinds::TOPOLOGY,
    kinds::WORKLOAD_PRIORITY_CLASS,
];

pub struct Reader {
    pub api: Api,
    /// That of the kubeconfig's context.
    pub namespace: String,
    server: String,
}

impl Reader {
    pub async fn connect(cluster: &ClusterOptions) -> Result<Self, ReadError> {
        let config = cluster.config().await?;
        let (namespace, server) = (config.default_namespace.clone(), config.cluster_url.to_string());
        Ok(Self { api: Api::new(config).map_err(ConnectError::from)?, namespace, server })
    }

    pub async fn load(&self, scope: &Scope) -> Result<Snapshot, ReadError> {
        let (mut snapshot, informers) = self.list(scope).await?;
        for store in informers.into_iter().map(|informer| informer.store()) {
            for object in store.each() {
                snapshot.put(&store.kind().name, object.json.get());
            }
        }
        Ok(snapshot)
    }

    /// Loads, and then keeps up by watch.
    pub async fn follow(&self, scope: &Scope) -> Result<Live, ReadError> {
        let (snapshot, informers) = self.list(scope).await?;
        Ok(Live::start(snapshot, informers))
    }

    /// A snapshot with no objects yet, and the informers that have them.
    async fn list(&self, scope: &Scope) -> Result<(Snapshot, Vec<Informer<Raw>>), ReadError> {
        let (config, settings) = self.settings().await?;
        let mut jobs = vec![kinds::POD, kinds::JOB, kinds::DEPLOYMENT, kinds::STATEFUL_SET];
        for kind in OWN_KINDS.into_iter().skip(1).chain(config.integrations.suspendable_kinds()) {
            if jobs.iter().all(|known| known.name != kind.name) {
                jobs.push(kind);
            }
        }
        let own = Some(scope.namespace.as_str());
        let of_jobs = own.filter(|_| !scope.all_namespaces);
        let status = autoscaler::status_key();
        let wanted = (CLUSTER_KINDS.into_iter().map(|kind| (kind, None, None)))
            .chain([(autoscaler::CONFIG_MAP, Some(status.namespace()), Some(status.namespace()))])
            .chain([kinds::WORKLOAD, kinds::LOCAL_QUEUE, kinds::LIMIT_RANGE].map(|kind| (kind, None, own)))
            .chain(jobs.into_iter().chain(scope.events.then_some(EVENT)).map(|kind| (kind, of_jobs, own)));
        let read =
            async |(kind, namespace, fallback)| (Collection::read(&self.api, &kind, namespace, fallback).await, kind);
        let lists = futures::future::join_all(wanted.map(read)).await;

        let mut snapshot = Snapshot::new(config.queue.policy(), config.node_health);
        snapshot.settings = settings;
        let (mut informers, mut has_own, mut is_refused) = (Vec::new(), false, false);
        for (listed, kind) in lists {
            let is_own = OWN_KINDS.contains(&kind);
            match listed {
                Ok(Collection { namespace, informer }) => {
                    has_own |= is_own;
                    if namespace.is_some() {
                        snapshot.limits.insert(kind.name.to_string(), namespace);
                    }
                    snapshot.kinds.insert(kind.name.to_string(), kind);
                    informers.push(informer);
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
            (true, _) => Ok((snapshot, informers)),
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
