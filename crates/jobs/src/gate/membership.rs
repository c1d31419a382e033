//! Which Workload a new pod belongs to, by its chain of owners.

use std::sync::Arc;

use berth_api::{
    Key, Meta, elastic, kinds,
    kueue::{
        PodSet, SliceRole, Workload,
        names::{annotation, label},
    },
};
use berth_runtime::ApiError;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::{
    kinds::is_suspended,
    owners::Owner,
    plan::{charges, cluster_workload_name},
    scope::Children,
    state::Jobs,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Membership {
    /// The name of the Workload, which may be yet to be made or admitted.
    Of(String),
    /// The same, for a pod that cleans up after an owner that is being deleted, as a RayCluster's Redis Job does.
    CleansUp(String),
    /// Its job is queued, but has no place for it any more. The name is that of the job's LocalQueue.
    Expired(Option<String>),
    /// An owner has been deleted, and its controller has not noticed.
    OwnerGone(String),
    TooDeep,
    None,
}

/// The manager makes such a job's pods itself, so one that reaches the webhook is someone else's.
pub(super) fn is_run_by_berth(owner: &OwnerReference) -> bool {
    [&kinds::FLYTE_WORKFLOW, &elastic::KIND].iter().any(|kind| kind.is(&owner.api_version, &owner.kind))
}

/// Whether it is a workflow's, for a task whose pods an operator makes. Any other task has the one default pod set.
pub(super) fn is_distributed_task(workload: &Workload) -> bool {
    workload.metadata.controller_key(&kinds::FLYTE_WORKFLOW).is_some()
        && workload.spec.pod_sets.first().is_some_and(|pod_set| pod_set.name != PodSet::default_name())
}

impl Jobs {
    pub(crate) async fn membership(&self, pod: &Meta) -> Result<Membership, ApiError> {
        let (namespace, claimed) = (&pod.namespace, pod.annotation(annotation::WORKLOAD));
        // Only a pod whose template a start has marked is worth the requests for owners of other kinds.
        let is_marked = claimed.is_some() || pod.label(label::POD_SET).is_some_and(|name| !name.is_empty());
        let Some(owners) = self.scope.owners(pod, is_marked).await? else { return Ok(Membership::TooDeep) };
        let is_deleting = owners.iter().any(|(_, owner)| matches!(owner, Owner::Found { is_deleting: true, .. }));
        let (mut found, mut below) = (Membership::None, Meta::default());
        for (reference, owner) in owners {
            let existing = || choose(&self.scope.workloads_of(namespace, &reference), claimed);
            found = match owner {
                Owner::Found { workload: Some(name), .. }
                    if let Some(all) = self.scope.service_clusters(&reference.kind) =>
                {
                    let workloads = self.scope.workloads_of(namespace, &reference);
                    of_cluster(&below, all, &reference.uid, &workloads, name)
                }
                Owner::Found { workload: Some(name), .. } => existing().unwrap_or(Membership::Of(name)),
                Owner::HasWorkload => existing().unwrap_or(found),
                Owner::Gone if found == Membership::None && is_marked => {
                    Membership::OwnerGone(format!("{} {}", reference.kind, reference.name))
                }
                // The annotation is all that there is to go by. The pod still needs a free place.
                Owner::Forbidden => {
                    let named = claimed.and_then(|name| self.stores.workloads.get(&Key::new(namespace, name)));
                    choose(named.as_slice(), claimed).unwrap_or(found)
                }
                Owner::Found { .. } | Owner::Gone | Owner::NotRead => found,
            };
            below = Meta { name: reference.name, uid: reference.uid, ..Meta::default() };
        }
        Ok(match found {
            Membership::Of(name) if is_deleting => {
                let workload = self.stores.workloads.get(&Key::new(namespace, &name));
                match workload {
                    Some(workload) if workload.holds_quota() => Membership::CleansUp(name),
                    workload => Membership::Expired(workload.map(|workload| workload.spec.queue_name.clone())),
                }
            }
            found => found,
        })
    }
}

/// For a pod of one of a RayService's clusters, which may have been made or resumed too recently for the cache.
fn of_cluster(
    cluster: &Meta,
    all: &Children,
    service: &str,
    workloads: &[Arc<Workload>],
    first_name: String,
) -> Membership {
    let (all, is_it) = (all.of(service), |it: &Meta| it.uid == cluster.uid);
    let running = all.iter().filter(|it| !is_suspended(it) || (is_it(&it.metadata) && !it.metadata.is_deleting()));
    let mut running: Vec<_> = running.map(|it| &it.metadata).collect();
    running.extend((!all.iter().any(|it| is_it(&it.metadata))).then_some(cluster));
    if !running.first().is_some_and(|oldest| is_it(oldest)) {
        return Membership::Of(cluster_workload_name(cluster));
    }
    let main = charges(&running, workloads, &first_name).main.cloned();
    choose(main.as_slice(), None).unwrap_or(Membership::Of(first_name))
}

/// Of one job's Workloads, the one that the pod names, or else the one that holds quota.
fn choose(workloads: &[Arc<Workload>], claimed: Option<&str>) -> Option<Membership> {
    let rank = |workload: &&Arc<Workload>| (claimed == Some(&workload.metadata.name), workload.holds_quota());
    let workload = workloads.iter().filter(|it| it.role_among(workloads) == SliceRole::Current).max_by_key(rank)?;
    let job = workload.metadata.controller().filter(|job| job.kind != "Pod")?;
    let is_operators = is_distributed_task(workload) && claimed == Some(&workload.metadata.name);
    let has_expired = workload.is_finished() || (is_run_by_berth(job) && !is_operators);
    Some(if has_expired {
        Membership::Expired(Some(workload.spec.queue_name.clone()))
    } else {
        Membership::Of(workload.metadata.name.clone())
    })
}
