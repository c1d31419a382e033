//! Which Workload a new pod belongs to, by its chain of owners.

use std::sync::Arc;

use berth_api::{
    Key, Kind, Meta, Object, elastic, kinds,
    kueue::{Workload, names::annotation},
    syntax,
};
use berth_runtime::ApiError;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;

use crate::{
    Jobs,
    protocol::requested_name,
    scope::{MAX_DEPTH, Standing},
};

/// Those that stand between a pod and its job most often. Any other kind costs a request for its name in URLs.
const COMMON_OWNERS: [Kind; 4] = [kinds::REPLICA_SET, kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::POD];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Membership {
    /// The name of the Workload, which may be yet to be made or admitted.
    Of(String),
    /// The same, for a pod that cleans up after an owner that is being deleted, as a RayCluster's Redis Job does.
    CleansUp(String),
    /// Its job is queued, but has no place for it any more. The name is that of the job's LocalQueue.
    Lapsed(Option<String>),
    /// An owner has been deleted, and its controller has not noticed.
    OwnerGone(String),
    TooDeep,
    None,
}

enum Owner {
    Found(Box<Meta>),
    Gone,
    /// The manager has no right to read its kind.
    Unreadable,
    /// It is of a kind that makes no pods.
    Unrelated,
}

/// The manager makes such a job's pods itself, so one that reaches the webhook is someone else's.
pub(super) fn is_run_by_berth(owner: &OwnerReference) -> bool {
    [&kinds::FLYTE_WORKFLOW, &elastic::KIND].iter().any(|kind| kind.is(&owner.api_version, &owner.kind))
}

impl Jobs {
    pub(crate) async fn membership(&self, pod: &Meta) -> Result<Membership, ApiError> {
        let (namespace, claimed) = (&pod.namespace, pod.annotation(annotation::WORKLOAD));
        let (mut found, mut is_leaving) = (Membership::None, false);
        let mut next = pod.controller().cloned();
        for _ in 0..MAX_DEPTH {
            let Some(reference) = next.take() else { break };
            let workloads = self.scope.workloads_of(namespace, &reference);
            let owner = if let Some((adapter, store)) = self.scope.parent_kind(&reference) {
                let job = self.scope.owner(store, namespace, &reference).await?;
                if let Some(job) = &job
                    && self.scope.standing_alone(&job.metadata) == Standing::Queued
                    && adapter.exemption(job).is_none()
                {
                    let name = requested_name(adapter.kind(), &job.metadata);
                    found = choose(&workloads, claimed).unwrap_or(Membership::Of(name));
                }
                job.map_or(Owner::Gone, |job| Owner::Found(Box::new(job.metadata.clone())))
            } else if let Some(membership) = choose(&workloads, claimed) {
                found = membership;
                break;
            } else if found == Membership::None && claimed.is_some() {
                // Only a pod whose template a start has marked is worth these requests.
                self.read_owner(namespace, &reference).await?
            } else {
                break;
            };
            match owner {
                Owner::Found(owner) => {
                    is_leaving |= owner.is_deleting();
                    next = owner.controller().cloned();
                }
                Owner::Gone if found == Membership::None && claimed.is_some() => {
                    found = Membership::OwnerGone(format!("{} {}", reference.kind, reference.name));
                }
                // The annotation is all that there is to go by. The pod still needs a free place.
                Owner::Unreadable => {
                    let named = claimed.and_then(|name| self.stores.workloads.get(&Key::new(namespace, name)));
                    found = choose(named.as_slice(), claimed).unwrap_or(Membership::None);
                }
                Owner::Gone | Owner::Unrelated => {}
            }
        }
        Ok(match found {
            _ if next.is_some() => Membership::TooDeep,
            Membership::Of(name) if is_leaving => {
                let workload = self.stores.workloads.get(&Key::new(namespace, &name));
                match workload {
                    Some(workload) if workload.holds_quota() => Membership::CleansUp(name),
                    workload => Membership::Lapsed(workload.map(|workload| workload.spec.queue_name.clone())),
                }
            }
            found => found,
        })
    }

    async fn read_owner(&self, namespace: &str, reference: &OwnerReference) -> Result<Owner, ApiError> {
        let Some(kind) = self.discover(reference).await? else { return Ok(Owner::Unrelated) };
        if syntax::dns_subdomain(&reference.name).is_err() {
            return Ok(Owner::Unrelated);
        }
        match self.context.api.get::<Object>(&kind, &Key::new(namespace, &reference.name)).await {
            Ok(Some(owner)) if owner.metadata.uid == reference.uid => Ok(Owner::Found(Box::new(owner.metadata))),
            Ok(_) => Ok(Owner::Gone),
            Err(error) if error.code() == Some(403) => Ok(Owner::Unreadable),
            Err(error) => Err(error),
        }
    }

    /// Nothing for a kind that is not served, has no namespace, or is in the core group and no pod.
    async fn discover(&self, reference: &OwnerReference) -> Result<Option<Kind>, ApiError> {
        #[derive(Deserialize)]
        struct Served {
            resources: Vec<Resource>,
        }
        #[derive(Deserialize)]
        struct Resource {
            name: String,
            kind: String,
            namespaced: bool,
        }

        let OwnerReference { api_version, kind, .. } = reference;
        if let Some(known) = COMMON_OWNERS.into_iter().find(|known| known.is(api_version, kind)) {
            return Ok(Some(known));
        }
        let is_name = |(group, version)| syntax::dns_subdomain(group).and(syntax::dns_label(version)).is_ok();
        if !api_version.split_once('/').is_some_and(is_name) {
            return Ok(None);
        }
        let served = match self.context.api.fetch::<Served>(&format!("/apis/{api_version}?")).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            served => served?,
        };
        let resource =
            served.resources.into_iter().find(|it| it.kind == *kind && it.namespaced && !it.name.contains('/'));
        Ok(resource.map(|it| Kind {
            api_version: api_version.clone().into(),
            name: it.kind.into(),
            plural: it.name.into(),
        }))
    }
}

/// Of one job's Workloads, the one that the pod names, or else the one that holds quota.
fn choose(workloads: &[Arc<Workload>], claimed: Option<&str>) -> Option<Membership> {
    let rank = |workload: &&Arc<Workload>| (claimed == Some(&workload.metadata.name), workload.holds_quota());
    let workload = workloads.iter().max_by_key(rank)?;
    let job = workload.metadata.controller().filter(|job| job.kind != "Pod")?;
    let has_lapsed = workload.is_finished() || is_run_by_berth(job);
    Some(if has_lapsed {
        Membership::Lapsed(Some(workload.spec.queue_name.clone()))
    } else {
        Membership::Of(workload.metadata.name.clone())
    })
}
