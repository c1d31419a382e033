//! What an informer needs to know of a kind.

use berth_api::{
    Key, Meta, Object, RawJson, Unread,
    kueue::{
        AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Workload, WorkloadPriorityClass,
        names::{annotation, label},
    },
    pod::{LimitRange, Pod, PriorityClass, RuntimeClass},
};
use serde::de::DeserializeOwned;

/// A way to find objects without a scan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Index {
    Namespace(String),
    /// By the UID of any owner.
    Owner(String),
    /// By the kind and key of the controlling owner, which still finds the objects once that owner is gone.
    Controller(String, Key),
    LocalQueue(Key),
    ClusterQueue(String),
    Flavor(String),
    AdmissionCheck(String),
    PriorityClass(String),
    /// Pods by the Workload whose quota they use, and jobs by the prebuilt Workload that they name.
    Workload(Key),
}

pub trait Watched: DeserializeOwned + Send + Sync + 'static {
    fn meta(&self) -> &Meta;

    fn meta_mut(&mut self) -> &mut Meta;

    fn indexes(&self) -> Vec<Index> {
        Vec::new()
    }

    /// Cuts the object down for the cache, or returns false to leave it out.
    fn trim(&mut self) -> bool {
        true
    }
}

/// Implements [`Watched`] for a type with a `metadata` field.
#[macro_export]
macro_rules! watched {
    ($type:ty $(, $method:item)*) => {
        impl $crate::Watched for $type {
            fn meta(&self) -> &berth_api::Meta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut berth_api::Meta {
                &mut self.metadata
            }

            $($method)*
        }
    };
}

fn owners(meta: &Meta) -> impl Iterator<Item = Index> {
    meta.owner_references.iter().map(|owner| Index::Owner(owner.uid.clone()))
}

watched!(Object<Unread>);
watched!(AdmissionCheck);
watched!(Cohort);
watched!(PriorityClass);
watched!(ResourceFlavor);
watched!(RuntimeClass);
watched!(WorkloadPriorityClass);

watched!(
    LimitRange,
    fn indexes(&self) -> Vec<Index> {
        vec![Index::Namespace(self.metadata.namespace.clone())]
    }
);

watched!(
    LocalQueue,
    fn indexes(&self) -> Vec<Index> {
        vec![Index::ClusterQueue(self.spec.cluster_queue.clone()), Index::Namespace(self.metadata.namespace.clone())]
    }
);

watched!(
    ClusterQueue,
    fn indexes(&self) -> Vec<Index> {
        let checks = self.spec.check_rules().iter().map(|rule| Index::AdmissionCheck(rule.name.clone()));
        self.spec.flavors().map(|flavor| Index::Flavor(flavor.to_owned())).chain(checks).collect()
    }
);

watched!(
    Workload,
    fn indexes(&self) -> Vec<Index> {
        let meta = &self.metadata;
        let controller = meta.controller().map(|owner| (owner.kind.clone(), Key::new(&meta.namespace, &owner.name)));
        let mut indexes: Vec<_> = controller.map(|(kind, key)| Index::Controller(kind, key)).into_iter().collect();
        if !self.is_finished() {
            let class = self.spec.priority_class_ref.as_ref().filter(|class| class.is_workload_class());
            indexes.push(Index::LocalQueue(self.local_queue()));
            indexes.extend(self.reservation().map(|admission| Index::ClusterQueue(admission.cluster_queue.clone())));
            indexes.extend(class.map(|class| Index::PriorityClass(class.name.clone())));
        }
        indexes
    }
);

// A job of any kind.
watched!(
    Object<RawJson, RawJson>,
    fn indexes(&self) -> Vec<Index> {
        let meta = &self.metadata;
        let prebuilt = meta.annotation(label::PREBUILT_WORKLOAD_NAME).or(meta.label(label::PREBUILT_WORKLOAD_NAME));
        let prebuilt = prebuilt.map(|name| Index::Workload(Key::new(&meta.namespace, name)));
        owners(meta).chain(prebuilt).chain([Index::Namespace(meta.namespace.clone())]).collect()
    }
);

watched!(
    Pod,
    fn indexes(&self) -> Vec<Index> {
        let meta = &self.metadata;
        meta.annotation(annotation::WORKLOAD)
            .map(|name| Index::Workload(Key::new(&meta.namespace, name)))
            .into_iter()
            .collect()
    },
    // Label selectors have no OR, so the one pod watch gets every pod and drops those that no controller needs.
    fn trim(&mut self) -> bool {
        let queued_itself = self.metadata.labels.contains_key(label::MANAGED);
        if !queued_itself {
            self.spec = RawJson::default();
        }
        queued_itself || self.metadata.annotations.contains_key(annotation::WORKLOAD)
    }
);
