//! Reads the cluster once. A part that cannot be read fails only the checks that need it.

use std::collections::BTreeSet;

use axum::http::{Method, header::ACCEPT};
use berth_api::{
    Key, Kind, Meta, RawJson,
    appwrapper::AppWrapper,
    kinds,
    kueue::{
        self, AdmissionCheck, ClusterQueue, ResourceFlavor, Workload,
        conversion::{V1BETA1, convert},
    },
};
use berth_runtime::{Api, ApiError};
use futures::future::try_join_all;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Intent,
    leftovers::{OWNED_GROUPS, foreign_release},
    manager::{self, Signs},
    rights::{self, Rights},
};
use crate::{
    controllers::{APPWRAPPER, QUEUE},
    rivals::{Rival, holders, may_run_in},
};

const API_SERVICE: Kind = Kind::new("apiregistration.k8s.io/v1", "APIService", "apiservices");

pub(super) type Read<T> = Result<Vec<T>, String>;

pub(super) struct Survey {
    /// Each with the Lease that it really holds.
    pub(super) rivals: Read<Rival>,
    /// Those of these Leases that the manager takes for a tenant's.
    pub(super) ignored_leases: BTreeSet<Key>,
    pub(super) manager: Signs,
    /// Webhook configurations of both kinds.
    pub(super) webhooks: Read<Value>,
    pub(super) api_services: Read<Meta>,
    /// Those of the groups that Berth serves.
    pub(super) crds: Read<Value>,
    /// The other Helm releases that those name, and that may still be installed.
    pub(super) releases: BTreeSet<Key>,
    pub(super) flavors: Read<ResourceFlavor>,
    pub(super) checks: Read<AdmissionCheck>,
    pub(super) cluster_queues: Read<ClusterQueue>,
    /// Those that have not finished.
    pub(super) workloads: Read<Workload>,
    /// The jobs that control the admitted ones, in the order of their UIDs.
    pub(super) jobs: Read<(String, Kind, RawJson)>,
    pub(super) wrappers: Read<AppWrapper>,
    pub(super) rights: Rights,
}

impl Survey {
    pub(super) async fn take(api: &Api, intent: &Intent) -> Self {
        let crds = crds(api, intent).await.map_err(|error| error.to_string());
        let stored = Stored { api, crds: &crds, intent };
        let mut workloads = stored.list::<Workload>(QUEUE, &kinds::WORKLOAD).await;
        workloads.iter_mut().for_each(|all| all.retain(|workload| !workload.is_finished()));
        let rivals = holders(api, Rival::all(&intent.config).into()).await.map_err(|error| error.to_string());
        let webhooks = webhooks(api).await;
        Self {
            ignored_leases: ignored_leases(api, rivals.as_deref().unwrap_or_default(), intent).await,
            manager: manager::ask(api, webhooks.as_deref().unwrap_or_default(), intent).await,
            rivals,
            webhooks,
            api_services: api.list_metadata(&API_SERVICE).await.map_err(|error| error.to_string()),
            releases: releases(api, crds.as_deref().unwrap_or_default(), intent).await,
            flavors: stored.list(QUEUE, &kinds::RESOURCE_FLAVOR).await,
            checks: stored.list(QUEUE, &kinds::ADMISSION_CHECK).await,
            cluster_queues: stored.list(QUEUE, &kinds::CLUSTER_QUEUE).await,
            jobs: jobs(api, workloads.as_deref().unwrap_or_default(), intent).await,
            wrappers: stored.list(APPWRAPPER, &kinds::APP_WRAPPER).await,
            rights: rights::ask(api, intent).await,
            workloads,
            crds,
        }
    }
}

pub(super) async fn version(api: &Api) -> Result<String, ApiError> {
    let version: Value = api.fetch("/version?").await?;
    Ok(version["gitVersion"].as_str().unwrap_or_default().to_owned())
}

/// A kind that is not served has no objects.
async fn list(api: &Api, kind: &Kind) -> Read<RawJson> {
    #[derive(Deserialize)]
    struct Page {
        metadata: Value,
        items: Option<Vec<RawJson>>,
    }
    let (mut objects, mut next) = (Vec::new(), String::new());
    loop {
        let url = format!("{}?limit=500&continue={next}", kind.collection_path(""));
        let page: Page = match api.fetch(&url).await {
            Err(error) if error.code() == Some(404) => return Ok(objects),
            page => page.map_err(|error| error.to_string())?,
        };
        objects.extend(page.items.into_iter().flatten());
        page.metadata["continue"].as_str().unwrap_or_default().clone_into(&mut next);
        if next.is_empty() {
            return Ok(objects);
        }
    }
}

async fn crds(api: &Api, intent: &Intent) -> Result<Vec<Value>, ApiError> {
    let groups = OWNED_GROUPS.iter().filter(|(controller, _)| intent.runs(controller));
    let mut all = api.list_metadata(&kinds::CRD).await?;
    all.retain(|crd| groups.clone().any(|(_, group)| crd.name.split_once('.').is_some_and(|(_, its)| its == *group)));
    let whole = try_join_all(all.iter().map(async |crd| api.get(&kinds::CRD, &crd.key()).await)).await?;
    Ok(whole.into_iter().flatten().collect())
}

async fn ignored_leases(api: &Api, holders: &[Rival], intent: &Intent) -> BTreeSet<Key> {
    let (configured, mut ignored) = (Rival::all(&intent.config), BTreeSet::new());
    for holder in holders.iter().filter(|holder| configured.iter().all(|rival| rival.lease != holder.lease)) {
        if matches!(may_run_in(api, holder, holder.lease.namespace()).await, Ok(false)) {
            ignored.insert(holder.lease.clone());
        }
    }
    ignored
}

async fn webhooks(api: &Api) -> Read<Value> {
    let mut all = Vec::new();
    for kind in [kinds::MUTATING_WEBHOOKS, kinds::VALIDATING_WEBHOOKS] {
        for mut configuration in list(api, &kind).await?.iter().map(RawJson::to_value) {
            configuration["kind"] = kind.name.clone().into();
            all.push(configuration);
        }
    }
    Ok(all)
}

/// Helm keeps each release in Secrets, of which only the names are asked for.
async fn releases(api: &Api, crds: &[Value], intent: &Intent) -> BTreeSet<Key> {
    let mut installed = BTreeSet::new();
    for release in crds.iter().filter_map(|crd| foreign_release(crd, intent)).collect::<BTreeSet<_>>() {
        let selector = format!("owner%3Dhelm,status!%3Duninstalled,name%3D{}", release.name());
        let url = format!("{}?labelSelector={selector}", kinds::SECRET.collection_path(release.namespace()));
        let names = (ACCEPT, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
        let records = api.call(Method::GET, &url, names, Vec::new()).await.ok().and_then(|it| it.parse::<Value>().ok());
        if records.is_none_or(|records| records["items"][0].is_object()) {
            installed.insert(release);
        }
    }
    installed
}

async fn jobs(api: &Api, workloads: &[Workload], intent: &Intent) -> Read<(String, Kind, RawJson)> {
    let running = workloads.iter().filter(|workload| workload.is_admitted());
    let owners: Vec<_> = running.filter_map(|workload| workload.metadata.controller()).collect();
    let uids: BTreeSet<_> = owners.iter().map(|owner| &owner.uid).collect();
    let mut jobs = Vec::new();
    for kind in intent.config.queue.integrations().suspendable_kinds() {
        if owners.iter().any(|owner| kind.is(&owner.api_version, &owner.kind)) {
            for job in list(api, &kind).await? {
                let uid = job.read::<berth_api::Object>()?.metadata.uid;
                jobs.extend(uids.contains(&uid).then(|| (uid, kind.clone(), job)));
            }
        }
    }
    jobs.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(jobs)
}

/// Reads Berth's kinds in the version that they are stored in, which needs no conversion webhook.
struct Stored<'a> {
    api: &'a Api,
    crds: &'a Read<Value>,
    intent: &'a Intent,
}

impl Stored<'_> {
    async fn list<T: DeserializeOwned>(&self, controller: &str, kind: &Kind) -> Read<T> {
        if !self.intent.runs(controller) {
            return Ok(Vec::new());
        }
        let crd = self.crds.iter().flatten().find(|crd| crd["metadata"]["name"] == kind.crd_name());
        let mut versions = crd.and_then(|crd| crd["spec"]["versions"].as_array()).into_iter().flatten();
        let is_old =
            kind.group() == kueue::GROUP && versions.any(|it| it["storage"] == true && it["name"] == "v1beta1");
        let stored = if is_old { Kind { api_version: V1BETA1.into(), ..kind.clone() } } else { kind.clone() };
        let read = |object: &RawJson| {
            let mut value = object.to_value();
            if is_old {
                convert(&mut value, &kind.api_version)?;
            }
            let name = &value["metadata"]["name"];
            berth_api::decode(&value.to_string()).map_err(|cause| format!("{} {name}: {cause}", kind.name))
        };
        list(self.api, &stored).await?.iter().map(read).collect()
    }
}
