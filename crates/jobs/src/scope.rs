//! Which kinds, namespaces and objects are queued.

use std::{collections::HashMap, sync::Arc};

use berth_api::{
    Key, Kind, LabelSelector, Meta, Object, kinds,
    kueue::{Workload, names::label},
};
use berth_runtime::{Api, ApiError, Context, Indexer, Store, Watched};
use berth_workload::{Stores, Workloads};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use parking_lot::Mutex;

use crate::{
    Config,
    config::enabled,
    kinds::{Adapter, JobObject},
};

pub(crate) const MAX_DEPTH: usize = 10;

/// A kind of job that is switched on.
#[derive(Clone)]
pub(crate) struct EnabledKind {
    pub(crate) adapter: Arc<dyn Adapter>,
    pub(crate) objects: Store<JobObject>,
    pub(crate) by_controller: Indexer<JobObject>,
    pub(crate) children: Option<Children>,
}

/// The objects from which the pod sets of a kind's jobs are read.
#[derive(Clone)]
pub(crate) struct Children {
    pub(crate) objects: Store<JobObject>,
    by_controller: Indexer<JobObject>,
}

impl Children {
    /// Those of the job with this UID, oldest first.
    pub(crate) fn of(&self, uid: &str) -> Vec<Arc<JobObject>> {
        let mut children = self.by_controller.get(uid);
        children.sort_by_key(|child| (child.metadata.created(), child.metadata.key()));
        children
    }
}

pub(crate) struct Scope {
    pub(crate) api: Api,
    pub(crate) workloads: Workloads,
    pub(crate) kinds: Vec<EnabledKind>,
    /// The other kinds that have been met among owners, by API version and name.
    pub(crate) discovered: Mutex<HashMap<(String, String), Kind>>,
    pub(crate) manage_all: bool,
    own_namespace: Arc<str>,
    selector: LabelSelector,
    namespaces: Store<Object>,
    /// The kinds and groups whose own controllers make Workloads.
    external: Vec<(String, String)>,
}

impl Scope {
    pub(crate) fn new(context: &Context, config: &Config, stores: &Stores, workloads: &Workloads) -> Self {
        let watch = |adapter: Arc<dyn Adapter>| {
            let objects = context.watch(adapter.source());
            let children = adapter.child().map(|child| context.watch::<JobObject>(child.source()));
            let children =
                children.map(|objects| Children { by_controller: objects.index_by_controller_uid(), objects });
            EnabledKind { by_controller: objects.index_by_controller_uid(), objects, adapter, children }
        };
        Self {
            api: context.api.clone(),
            workloads: workloads.clone(),
            kinds: enabled(&config.integrations).into_iter().map(watch).collect(),
            discovered: Mutex::default(),
            manage_all: config.manage_jobs_without_queue_name,
            own_namespace: context.namespace.clone(),
            selector: config.namespace_selector.clone(),
            namespaces: stores.namespaces.clone(),
            external: config.integrations.external_kinds().map(|(kind, group)| (kind.into(), group.into())).collect(),
        }
    }

    /// Whether it would be queued if it had no owner, in a namespace that is managed.
    pub(crate) fn asks_for_queue(&self, meta: &Meta) -> bool {
        self.manage_all || meta.labels.contains_key(label::QUEUE_NAME)
    }

    /// The jobs of one kind that an object owns, directly or through other jobs.
    pub(crate) fn descendants(&self, uid: &str, kind: &Kind) -> Vec<Key> {
        let (mut found, mut owners) = (Vec::new(), vec![uid.to_owned()]);
        for _ in 0..MAX_DEPTH {
            for uid in std::mem::take(&mut owners) {
                for EnabledKind { adapter, by_controller, .. } in &self.kinds {
                    let children = by_controller.get(&uid);
                    found.extend(children.iter().filter(|_| adapter.kind() == kind).map(|child| child.metadata.key()));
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
                || self.kind_of(owner).is_some()
                || self.is_external(owner)
        });
        Ok(!is_child
            && !meta.labels.contains_key(label::QUEUE_NAME)
            && self.workloads.has_default_queue(&meta.namespace)
            && self.manages_namespace(&meta.namespace).await?)
    }

    pub(crate) async fn manages_namespace(&self, name: &str) -> Result<bool, ApiError> {
        if name == "kube-system" || name == &*self.own_namespace {
            return Ok(false);
        }
        if self.selector == LabelSelector::default() {
            return Ok(true);
        }
        let namespace = self.fresh(&self.namespaces, &Key::cluster(name)).await?;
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
            Some(other) if !is_it(&other) => Ok(self.api.get(store.kind(), &key).await?.map(Arc::new).filter(is_it)),
            _ => Ok(self.fresh(store, &key).await?.filter(is_it)),
        }
    }

    /// Those that an owner controls. A pod's Workload is for that pod alone, and covers nothing that it goes on to make.
    pub(crate) fn workloads_of(&self, namespace: &str, owner: &OwnerReference) -> Vec<Arc<Workload>> {
        let mut workloads = self.workloads.controlled_by(&Key::new(namespace, &owner.name));
        let is_its = |workload: &Arc<Workload>| workload.metadata.controller().is_some_and(|its| its.uid == owner.uid);
        workloads.retain(|workload| owner.kind != "Pod" && is_its(workload));
        workloads
    }

    pub(crate) fn kind_of(&self, owner: &OwnerReference) -> Option<&EnabledKind> {
        self.kinds.iter().find(|kind| kind.adapter.kind().is(&owner.api_version, &owner.kind))
    }

    /// The clusters of RayServices, if `kind` names that kind and its shipped adapter is on.
    pub(crate) fn service_clusters(&self, kind: &str) -> Option<&Children> {
        let is_it = |it: &&EnabledKind| it.adapter.kind().name == kind && *it.adapter.kind() == kinds::RAY_SERVICE;
        self.kinds.iter().find(is_it)?.children.as_ref()
    }

    pub(crate) fn kind_named(&self, name: &str) -> Option<&EnabledKind> {
        self.kinds.iter().find(|kind| kind.adapter.kind().name == name)
    }

    pub(crate) fn is_external(&self, owner: &OwnerReference) -> bool {
        let its_group = owner.api_version.split('/').next();
        self.external.iter().any(|(kind, group)| *kind == owner.kind && its_group == Some(group))
    }
}
