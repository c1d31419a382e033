//! Which objects are queued, and which are covered by a parent that is.

use std::sync::Arc;

use berth_api::{
    Key, Kind, LabelSelector, Meta,
    kueue::{
        Workload,
        names::{DEFAULT_LOCAL_QUEUE, label},
    },
};
use berth_runtime::{Api, ApiError, Context, Index, Store, Watched};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::{
    Config, Stores,
    kinds::{Adapter, JobObject},
};

pub(crate) const MAX_DEPTH: usize = 10;

type Parent = (Arc<dyn Adapter>, Store<JobObject>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Unmanaged,
    /// It gets a Workload of its own.
    Queued,
    /// Its pods are charged to an ancestor's Workload.
    Covered {
        kind: String,
        key: Key,
        /// Whether that, or an owner on the way, is being deleted.
        is_leaving: bool,
    },
    /// Its owners go deeper than any real job's, or round in a circle.
    TooDeep,
}

pub(crate) struct Scope {
    api: Api,
    own_namespace: Arc<str>,
    selector: LabelSelector,
    manage_all: bool,
    stores: Stores,
    /// One for each kind of job that is switched on.
    parents: Vec<Parent>,
    /// The kinds and groups whose own controllers make Workloads.
    external: Vec<(String, String)>,
}

impl Scope {
    pub(crate) fn new(context: &Context, config: &Config, stores: &Stores, parents: Vec<Parent>) -> Self {
        Self {
            api: context.api.clone(),
            own_namespace: context.namespace.clone(),
            selector: config.namespace_selector.clone(),
            manage_all: config.manage_jobs_without_queue_name,
            stores: stores.clone(),
            parents,
            external: config.integrations.external_kinds().map(|(kind, group)| (kind.into(), group.into())).collect(),
        }
    }

    pub(crate) async fn standing(&self, meta: &Meta) -> Result<Standing, ApiError> {
        if !self.manages_namespace(&meta.namespace).await? {
            return Ok(Standing::Unmanaged);
        }
        let mut standing = self.standing_alone(meta);
        let (mut owner, mut is_leaving) = (meta.controller().cloned(), false);
        for _ in 0..MAX_DEPTH {
            let Some(reference) = owner.take() else { return Ok(standing) };
            let key = Key::new(&meta.namespace, &reference.name);
            let covered = |is_leaving| Standing::Covered { kind: reference.kind.clone(), key, is_leaving };
            let Some((adapter, store)) = self.parent_kind(&reference) else {
                // We cannot read that kind, so its Workload is the only sign that it is queued.
                let must_ask = self.manage_all && self.is_external(&reference.api_version, &reference.kind);
                return Ok(if must_ask || !self.workloads_of(&meta.namespace, &reference).is_empty() {
                    covered(is_leaving)
                } else {
                    standing
                });
            };
            if let Some(parent) = self.owner(store, &meta.namespace, &reference).await? {
                is_leaving |= parent.metadata.is_deleting();
                if self.standing_alone(&parent.metadata) == Standing::Queued && adapter.exemption(&parent).is_none() {
                    standing = covered(is_leaving);
                }
                owner = parent.metadata.controller().cloned();
            }
        }
        Ok(if owner.is_some() { Standing::TooDeep } else { standing })
    }

    /// What it would be with no owner, in a namespace that is managed.
    pub(crate) fn standing_alone(&self, meta: &Meta) -> Standing {
        let asks = self.manage_all || meta.labels.contains_key(label::QUEUE_NAME);
        if asks { Standing::Queued } else { Standing::Unmanaged }
    }

    /// The jobs of one kind that an object owns, directly or through other jobs.
    pub(crate) fn descendants(&self, uid: &str, kind: &Kind) -> Vec<Key> {
        let (mut found, mut owners) = (Vec::new(), vec![uid.to_owned()]);
        for _ in 0..MAX_DEPTH {
            for uid in std::mem::take(&mut owners) {
                let index = Index::Owner(uid.clone());
                for (_, store) in &self.parents {
                    let mut children = store.by(&index);
                    children.retain(|child| child.metadata.controller().is_some_and(|owner| owner.uid == uid));
                    found.extend(children.iter().filter(|_| store.kind() == kind).map(|child| child.metadata.key()));
                    owners.extend(children.iter().map(|child| child.metadata.uid.clone()));
                }
            }
        }
        found
    }

    /// Whether a new object that names no queue should get the namespace's `default` one.
    /// The child of another job does not: it runs under its parent's queue, or under none.
    pub(crate) async fn takes_default_queue(&self, meta: &Meta) -> Result<bool, ApiError> {
        let is_child = meta.controller().is_some_and(|owner| {
            !self.workloads_of(&meta.namespace, owner).is_empty()
                || self.parent_kind(owner).is_some()
                || self.is_external(&owner.api_version, &owner.kind)
        });
        Ok(!is_child
            && !meta.labels.contains_key(label::QUEUE_NAME)
            && self.has_default_queue(&meta.namespace)
            && self.manages_namespace(&meta.namespace).await?)
    }

    pub(crate) fn has_default_queue(&self, namespace: &str) -> bool {
        self.stores.local_queues.get(&Key::new(namespace, DEFAULT_LOCAL_QUEUE)).is_some()
    }

    pub(crate) async fn manages_namespace(&self, name: &str) -> Result<bool, ApiError> {
        if name == "kube-system" || name == &*self.own_namespace {
            return Ok(false);
        }
        if self.selector == LabelSelector::default() {
            return Ok(true);
        }
        let namespace = self.fresh(&self.stores.namespaces, &Key::cluster(name)).await?;
        Ok(namespace.is_some_and(|namespace| self.selector.matches(&namespace.metadata.labels)))
    }

    /// A cached object. One that is not in the cache may be only moments old, so the server is asked.
    pub(crate) async fn fresh<K: Watched>(&self, store: &Store<K>, key: &Key) -> Result<Option<Arc<K>>, ApiError> {
        match store.get(key) {
            Some(cached) => Ok(Some(cached)),
            None if berth_api::syntax::dns_subdomain(key.name()).is_err() => Ok(None),
            None => Ok(self.api.get(store.kind(), key).await?.map(Arc::new)),
        }
    }

    /// The very object that a reference means. The cache may still hold an earlier one of that name.
    pub(crate) async fn owner<K: Watched>(
        &self,
        store: &Store<K>,
        namespace: &str,
        reference: &OwnerReference,
    ) -> Result<Option<Arc<K>>, ApiError> {
        let (key, is_it) = (Key::new(namespace, &reference.name), |it: &Arc<K>| it.meta().uid == reference.uid);
        match store.get(&key) {
            Some(namesake) if !is_it(&namesake) => {
                Ok(self.api.get(store.kind(), &key).await?.map(Arc::new).filter(is_it))
            }
            _ => Ok(self.fresh(store, &key).await?.filter(is_it)),
        }
    }

    /// Those that an owner controls. A pod's Workload is for that pod alone, and covers nothing that it goes on to make.
    pub(crate) fn workloads_of(&self, namespace: &str, owner: &OwnerReference) -> Vec<Arc<Workload>> {
        let index = Index::Controller(owner.kind.clone(), Key::new(namespace, &owner.name));
        let mut workloads = if owner.kind == "Pod" { Vec::new() } else { self.stores.workloads.by(&index) };
        workloads.retain(|workload| workload.metadata.controller().is_some_and(|its| its.uid == owner.uid));
        workloads
    }

    pub(crate) fn parent_kind(&self, owner: &OwnerReference) -> Option<&Parent> {
        self.parents.iter().find(|(adapter, _)| adapter.kind().is(&owner.api_version, &owner.kind))
    }

    fn is_external(&self, api_version: &str, kind: &str) -> bool {
        self.external.iter().any(|(name, group)| name == kind && api_version.split('/').next() == Some(group))
    }
}
