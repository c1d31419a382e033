//! An object's chain of controlling owners, and which of them its quota comes from.

use berth_api::{Key, Kind, Meta, Object, kinds, syntax};
use berth_runtime::ApiError;
use berth_workload::requested_name;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::scope::{MAX_DEPTH, Scope};

/// Those that stand between a pod and its job most often, and need no discovery.
const COMMON_OWNERS: [Kind; 4] = [kinds::REPLICA_SET, kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::POD];

pub(crate) enum Owner {
    Found {
        is_deleting: bool,
        /// The name of the Workload that it asks for, if it is a queued job.
        workload: Option<String>,
    },
    /// Its kind has no adapter, and its Workload shows that it is queued.
    HasWorkload,
    Gone,
    /// The manager has no right to read its kind.
    Forbidden,
    NotRead,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Queueing {
    Unmanaged,
    /// It gets a Workload of its own.
    Queued,
    /// Its pods are charged to an ancestor's Workload.
    Covered {
        owner: OwnerReference,
        /// Whether that, or an owner on the way, is being deleted.
        is_deleting: bool,
    },
    /// Its owners go deeper than any real job's, or round in a circle.
    TooDeep,
}

impl Scope {
    /// Nearest first; nothing if the chain is too long. It ends at the first kind that has no adapter, unless
    /// `read_any_kind` is set and no queued job has been found yet.
    pub(crate) async fn owners(
        &self,
        object: &Meta,
        mut read_any_kind: bool,
    ) -> Result<Option<Vec<(OwnerReference, Owner)>>, ApiError> {
        let (namespace, mut chain, mut next) = (&object.namespace, Vec::new(), object.controller().cloned());
        for _ in 0..MAX_DEPTH {
            let Some(reference) = next.take() else { break };
            let mut found = |owner: &Meta, workload| {
                next = owner.controller().cloned();
                Owner::Found { is_deleting: owner.is_deleting(), workload }
            };
            let owner = if let Some(kind) = self.kind_of(&reference) {
                self.owner(&kind.objects, namespace, &reference).await?.map_or(Owner::Gone, |job| {
                    let is_queued = self.asks_for_queue(&job.metadata) && kind.adapter.exemption(&job).is_none();
                    read_any_kind &= !is_queued;
                    found(&job.metadata, is_queued.then(|| requested_name(kind.adapter.kind(), &job.metadata)))
                })
            } else if !self.workloads_of(namespace, &reference).is_empty() {
                Owner::HasWorkload
            } else if read_any_kind && let Some(kind) = self.discover(&reference).await? {
                match self.api.get::<Object>(&kind, &Key::new(namespace, &reference.name)).await {
                    Ok(Some(owner)) if owner.metadata.uid == reference.uid => found(&owner.metadata, None),
                    Ok(_) => {
                        // Its CRD may have been replaced.
                        self.discovered.lock().retain(|_, known| *known != kind);
                        Owner::Gone
                    }
                    Err(error) if error.code() == Some(403) => Owner::Forbidden,
                    Err(error) => return Err(error),
                }
            } else {
                Owner::NotRead
            };
            chain.push((reference, owner));
        }
        Ok(next.is_none().then_some(chain))
    }

    /// Nothing for a malformed reference, or a kind that is not served, has no namespace, or is in the core group and
    /// no pod.
    async fn discover(&self, reference: &OwnerReference) -> Result<Option<Kind>, ApiError> {
        let OwnerReference { api_version, kind, name, .. } = reference;
        if syntax::dns_subdomain(name).is_err() {
            return Ok(None);
        }
        let key = (api_version.clone(), kind.clone());
        let common = COMMON_OWNERS.into_iter().find(|known| known.is(api_version, kind));
        let known = common.or_else(|| self.discovered.lock().get(&key).cloned());
        let is_name = |(group, version)| syntax::dns_subdomain(group).and(syntax::dns_label(version)).is_ok();
        if known.is_some() || !api_version.split_once('/').is_some_and(is_name) {
            return Ok(known);
        }
        let Some(served) = self.api.discover(api_version, kind).await?.filter(|it| it.namespaced) else {
            return Ok(None);
        };
        let kind =
            Kind { api_version: api_version.clone().into(), name: served.kind.into(), plural: served.name.into() };
        self.discovered.lock().insert(key, kind.clone());
        Ok(Some(kind))
    }

    pub(crate) async fn queueing(&self, job: &Meta) -> Result<Queueing, ApiError> {
        if !self.manages_namespace(&job.namespace).await? {
            return Ok(Queueing::Unmanaged);
        }
        let Some(owners) = self.owners(job, false).await? else { return Ok(Queueing::TooDeep) };
        let mut queueing = if self.asks_for_queue(job) { Queueing::Queued } else { Queueing::Unmanaged };
        let mut is_deleting = false;
        for (reference, owner) in owners {
            is_deleting |= matches!(owner, Owner::Found { is_deleting: true, .. });
            let is_queued = match owner {
                Owner::Found { workload, .. } => workload.is_some(),
                Owner::HasWorkload => true,
                Owner::NotRead => self.manage_all && self.is_external(&reference),
                Owner::Gone | Owner::Forbidden => false,
            };
            if is_queued {
                queueing = Queueing::Covered { owner: reference, is_deleting };
            }
        }
        Ok(queueing)
    }
}
