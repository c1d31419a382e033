//! Reads the cluster once. A part that cannot be read fails only the checks that need it.

use std::collections::BTreeSet;

use axum::http::{Method, header::ACCEPT};
use berth_api::{
    Key, Kind, RawJson,
    appwrapper::AppWrapper,
    devices::{self, DeviceClass},
    elastic, kinds,
    kueue::{
        self, AdmissionCheck, ClusterQueue, Workload,
        conversion::{V1BETA1, convert},
        visibility,
    },
};
use berth_runtime::{Api, ApiError};
use futures::future::try_join_all;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    error::{Read, ReadError},
    installation::{Installation, NAME},
    rights::{self, Rights},
};
use crate::{
    controllers::{APPWRAPPER, ELASTIC_BATCH, QUEUE, WORKFLOW},
    takeover::{ConflictingController, holders, may_run_in},
    webhooks::{Probe, ProbeError},
};

const OWNED_GROUPS: [(&str, &str); 4] = [
    (QUEUE, kueue::GROUP),
    (APPWRAPPER, "workload.codeflare.dev"),
    (ELASTIC_BATCH, "inference.kubedl.io"),
    (WORKFLOW, "flyte.lyft.com"),
];

pub(super) struct ClusterState {
    /// Each with the Lease that it really holds.
    pub(super) conflicts: Read<ConflictingController>,
    /// Those of these Leases that the manager takes for a tenant's.
    pub(super) ignored_leases: BTreeSet<Key>,
    pub(super) manager: ManagerState,
    /// Webhook configurations of both kinds.
    pub(super) webhooks: Read<Value>,
    /// Those of the visibility API.
    pub(super) api_services: Read<Value>,
    /// Those of the groups that Berth serves.
    pub(super) crds: Read<Value>,
    /// The other Helm releases that those name, and that may still be installed.
    pub(super) releases: BTreeSet<Key>,
    pub(super) checks: Read<AdmissionCheck>,
    pub(super) cluster_queues: Read<ClusterQueue>,
    pub(super) device_classes: Read<DeviceClass>,
    /// Those that have not finished.
    pub(super) workloads: Read<Workload>,
    /// The jobs that control the admitted ones, in the order of their UIDs.
    pub(super) jobs: Read<(String, Kind, RawJson)>,
    pub(super) wrappers: Read<AppWrapper>,
    pub(super) rights: Rights,
}

impl ClusterState {
    pub(super) async fn read(api: &Api, berth: &Installation) -> Self {
        let crds = crds(api, berth).await.map_err(Into::into);
        let stored = Stored { api, crds: &crds, berth };
        let mut workloads = stored.list::<Workload>(QUEUE, &kinds::WORKLOAD).await;
        if let Ok(workloads) = &mut workloads {
            workloads.retain(|workload| !workload.is_finished());
        }
        let conflicts = holders(api, ConflictingController::all(&berth.config).into()).await.map_err(Into::into);
        let webhooks = webhooks(api).await;
        Self {
            ignored_leases: ignored_leases(api, conflicts.as_deref().unwrap_or_default(), berth).await,
            manager: manager(api, webhooks.as_deref().unwrap_or_default(), berth).await,
            conflicts,
            webhooks,
            api_services: api_services(api).await,
            device_classes: device_classes(api).await,
            releases: releases(api, crds.as_deref().unwrap_or_default(), berth).await,
            checks: stored.list(QUEUE, &kinds::ADMISSION_CHECK).await,
            cluster_queues: stored.list(QUEUE, &kinds::CLUSTER_QUEUE).await,
            jobs: jobs(api, workloads.as_deref().unwrap_or_default(), berth).await,
            wrappers: stored.list(APPWRAPPER, &kinds::APP_WRAPPER).await,
            rights: rights::ask(api, berth).await,
            workloads,
            crds,
        }
    }
}

pub(super) struct ManagerState {
    /// The Leases that managers hold, in any namespace.
    pub(super) leases: Read<Key>,
    /// Whether the webhooks answer, and if not, why. Nothing if none is registered.
    pub(super) webhooks: Option<Result<(), ProbeError>>,
}

async fn manager(api: &Api, configurations: &[Value], berth: &Installation) -> ManagerState {
    let ours = configurations.iter().filter(|configuration| configuration["metadata"]["name"] == NAME);
    let registered: Vec<_> = ours.flat_map(|it| it["webhooks"].as_array().into_iter().flatten()).collect();
    let kind = [kinds::RESOURCE_FLAVOR, kinds::APP_WRAPPER, elastic::KIND]
        .into_iter()
        .find(|kind| registered.iter().any(|webhook| webhook["name"] == format!("{}.all.berth.dev", kind.crd_name())));
    let webhooks = match kind {
        Some(kind) => Some(match Probe::mutating(kind).send(api, &berth.namespace).await {
            // A plain refusal is an answer too, as from a manager that is about to be upgraded. No answer gives 500.
            Err(ProbeError::Api(error)) if error.code() == Some(403) => Ok(()),
            answer => answer,
        }),
        None => None,
    };
    let held = holders(api, vec![ConflictingController::berth()]).await.map_err(Into::into);
    ManagerState { leases: held.map(|all| all.into_iter().map(|holder| holder.lease).collect()), webhooks }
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
            page => page?,
        };
        objects.extend(page.items.into_iter().flatten());
        page.metadata["continue"].as_str().unwrap_or_default().clone_into(&mut next);
        if next.is_empty() {
            return Ok(objects);
        }
    }
}

async fn api_services(api: &Api) -> Read<Value> {
    let found = try_join_all(visibility::api_services().map(async |key| api.get(&kinds::API_SERVICE, &key).await));
    Ok(found.await?.into_iter().flatten().collect())
}

async fn device_classes(api: &Api) -> Read<DeviceClass> {
    Ok(list(api, &devices::CLASS).await?.iter().filter_map(|class| class.read().ok()).collect())
}

async fn crds(api: &Api, berth: &Installation) -> Result<Vec<Value>, ApiError> {
    let groups = OWNED_GROUPS.iter().filter(|(controller, _)| berth.runs(controller));
    let mut all = api.list_metadata(&kinds::CRD).await?;
    all.retain(|crd| groups.clone().any(|(_, group)| crd.name.split_once('.').is_some_and(|(_, its)| its == *group)));
    let whole = try_join_all(all.iter().map(async |crd| api.get(&kinds::CRD, &crd.key()).await)).await?;
    Ok(whole.into_iter().flatten().collect())
}

async fn ignored_leases(api: &Api, holders: &[ConflictingController], berth: &Installation) -> BTreeSet<Key> {
    let (configured, mut ignored) = (ConflictingController::all(&berth.config), BTreeSet::new());
    for holder in holders.iter().filter(|holder| configured.iter().all(|other| other.lease != holder.lease)) {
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
async fn releases(api: &Api, crds: &[Value], berth: &Installation) -> BTreeSet<Key> {
    let mut installed = BTreeSet::new();
    for release in crds.iter().filter_map(|crd| berth.foreign_release(crd)).collect::<BTreeSet<_>>() {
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

async fn jobs(api: &Api, workloads: &[Workload], berth: &Installation) -> Read<(String, Kind, RawJson)> {
    let running = workloads.iter().filter(|workload| workload.is_admitted());
    let owners: Vec<_> = running.filter_map(|workload| workload.metadata.controller()).collect();
    let uids: BTreeSet<_> = owners.iter().map(|owner| &owner.uid).collect();
    let mut jobs = Vec::new();
    for kind in berth.config.integrations.suspendable_kinds() {
        if owners.iter().any(|owner| kind.is(&owner.api_version, &owner.kind)) {
            for job in list(api, &kind).await? {
                let uid = job.read::<berth_api::Object>().unwrap_or_default().metadata.uid;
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
    berth: &'a Installation,
}

impl Stored<'_> {
    async fn list<T: DeserializeOwned>(&self, controller: &str, kind: &Kind) -> Read<T> {
        if !self.berth.runs(controller) {
            return Ok(Vec::new());
        }
        let crd = self.crds.iter().flatten().find(|crd| crd["metadata"]["name"] == kind.crd_name());
        let mut versions = crd.and_then(|crd| crd["spec"]["versions"].as_array()).into_iter().flatten();
        let is_old =
            kind.group() == kueue::GROUP && versions.any(|it| it["storage"] == true && it["name"] == "v1beta1");
        let stored = if is_old { Kind { api_version: V1BETA1.into(), ..kind.clone() } } else { kind.clone() };
        let read = |object: &RawJson| {
            let mut value = object.to_value();
            let object = format!("{} {}", kind.name, value["metadata"]["name"]);
            let mut decode = || {
                if is_old {
                    convert(&mut value, &kind.api_version)?;
                }
                Ok(berth_api::decode(&value.to_string())?)
            };
            decode().map_err(|cause| ReadError::Undecodable { object, cause })
        };
        list(self.api, &stored).await?.iter().map(read).collect()
    }
}
