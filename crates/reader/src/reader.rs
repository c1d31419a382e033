//! Chooses the kinds to read, and where.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use berth_api::{Key, Kind, elastic, kinds};
use berth_manager::{ClusterOptions, DEFAULT_NAMESPACE, config::Config};
use berth_overview::{Settings, Snapshot, safe};
use berth_runtime::{Api, ApiError};
use serde_json::Value;

use crate::{
    collection::{Collection, EVENT, Listing},
    live::Live,
    reach::Reach,
};

/// A cluster that serves none of these has no Berth.
const OWN_KINDS: [Kind; 4] = [kinds::WORKLOAD, kinds::APP_WRAPPER, elastic::KIND, kinds::FLYTE_WORKFLOW];
const CLUSTER_KINDS: [Kind; 9] = [
    kinds::ADMISSION_CHECK,
    kinds::CLUSTER_QUEUE,
    kinds::COHORT,
    kinds::NAMESPACE,
    kinds::NODE,
    kinds::PRIORITY_CLASS,
    kinds::RESOURCE_FLAVOR,
    kinds::RUNTIME_CLASS,
    kinds::WORKLOAD_PRIORITY_CLASS,
];

pub struct Reader {
    pub api: Api,
    /// That of the kubeconfig's context.
    pub namespace: String,
    server: String,
}

impl Reader {
    pub async fn connect(cluster: &ClusterOptions) -> anyhow::Result<Self> {
        let config = cluster.config().await?;
        let (namespace, server) = (config.default_namespace.clone(), config.cluster_url.to_string());
        Ok(Self { api: Api::new(config).context("cannot set up a client for the cluster")?, namespace, server })
    }

    pub async fn load(&self, reach: &Reach) -> anyhow::Result<Snapshot> {
        Ok(self.read(reach).await?.0)
    }

    /// Loads, and then keeps up by watch.
    pub async fn follow(&self, reach: &Reach) -> anyhow::Result<Live> {
        let (snapshot, versions) = self.read(reach).await?;
        Ok(Live::start(&self.api, snapshot, versions))
    }

    /// Also returns what was read, each with the version to watch it from.
    async fn read(&self, reach: &Reach) -> anyhow::Result<(Snapshot, Vec<(Collection, String)>)> {
        let (config, settings) = self.settings().await?;
        let mut jobs = vec![kinds::POD, kinds::JOB, kinds::DEPLOYMENT, kinds::STATEFUL_SET];
        for kind in OWN_KINDS.into_iter().skip(1).chain(config.queue.job_kinds()) {
            if jobs.iter().all(|known| known.name != kind.name) {
                jobs.push(kind);
            }
        }
        let both = ["", reach.namespace.as_str()];
        let (all, one) = both.split_at(1);
        let places = if reach.everywhere { &both[..] } else { one };
        let wanted = (CLUSTER_KINDS.into_iter().map(|kind| (kind, all)))
            .chain([kinds::WORKLOAD, kinds::LOCAL_QUEUE, kinds::LIMIT_RANGE].map(|kind| (kind, &both[..])))
            .chain(jobs.into_iter().map(|kind| (kind, places)))
            .chain(reach.events.then_some((EVENT, places)));
        let lists = futures::future::join_all(wanted.map(|(kind, places)| self.widest(kind, places))).await;

        let mut snapshot = Snapshot::new(config.queue.policy(), config.node_health);
        snapshot.settings = settings;
        let (mut versions, mut has_own, mut is_refused) = (Vec::new(), false, false);
        for (collection @ Collection { kind, namespace }, listed) in &lists {
            let is_own = OWN_KINDS.contains(kind);
            match listed {
                Ok(listing) => {
                    listing.fill(&mut snapshot, kind);
                    has_own |= is_own;
                    snapshot.kinds.insert(kind.name.to_string(), kind.clone());
                    snapshot
                        .limits
                        .extend((!namespace.is_empty()).then(|| (kind.name.to_string(), Some(namespace.clone()))));
                    versions.push((collection.clone(), listing.version.clone()));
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
            (true, _) => Ok((snapshot, versions)),
            (false, true) => bail!(
                "you may not list Workloads in namespace {}; choose another with -n, or ask for the role berth-user there",
                reach.namespace
            ),
            (false, false) => bail!("Berth is not installed: the cluster at {} has none of its CRDs", self.server),
        }
    }

    /// Lists the first of these namespaces that the caller may.
    async fn widest(&self, kind: Kind, namespaces: &[&str]) -> (Collection, Result<Listing, ApiError>) {
        let (mut collection, mut listed) = (Collection { kind, namespace: String::new() }, Ok(Listing::default()));
        for namespace in namespaces {
            (*namespace).clone_into(&mut collection.namespace);
            listed = collection.list(&self.api).await;
            if listed.as_ref().err().and_then(ApiError::code) != Some(403) {
                break;
            }
        }
        (collection, listed)
    }

    /// The configuration that the chart gave the manager, or the defaults if there is none to be read.
    async fn settings(&self) -> anyhow::Result<(Config, Settings)> {
        let get = async |kind: Kind, key: Key| match self.api.get::<Value>(&kind, &key).await {
            Err(error) if error.code() != Some(403) => Err(self.explain(&error)),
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
        let decode = || Config::decode(Path::new("of the manager"), text.as_bytes());
        match tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), decode) {
            Ok(config) => Ok((config, Settings::Read)),
            Err(error) => {
                let settings = Settings::Undecodable(error.root_cause().to_string());
                settings.problem().inspect(|problem| eprintln!("berth: warning: {}", safe(problem)));
                Ok((Config::default(), settings))
            }
        }
    }

    pub fn explain(&self, error: &ApiError) -> anyhow::Error {
        match error {
            ApiError::Refused { code: 401, .. } => {
                anyhow!("the cluster at {} does not accept your credentials", self.server)
            }
            ApiError::Refused { message, .. } => anyhow!("{message}"),
            ApiError::Unanswered { cause, .. } => anyhow!("cannot reach the cluster at {}: {cause}", self.server),
            ApiError::NotLeader => anyhow!("{error}"),
        }
    }
}
