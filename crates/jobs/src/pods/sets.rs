//! The Deployment or StatefulSet behind a pod, and what its pods take from it.

use std::sync::Arc;

use berth_api::{
    Key, Meta,
    kueue::{PodSet, names::label},
    pod::{names, parent_of},
};
use berth_runtime::ApiError;
use berth_workload::workload_name;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    parents::{Parent, Set},
    state::Pods,
};

/// What [`Pods::follow_parent`] adds to the pods of a StatefulSet.
const GROUP_MARKS: [&str; 5] =
    [names::GROUP_NAME, names::GROUP_TOTAL_COUNT, names::GROUP_FAST_ADMISSION, names::GROUP_SERVING, names::ROLE_HASH];

/// The labels of a Deployment that count for its pods, with no restart.
pub(super) const FOLLOWED_LABELS: [&str; 2] = [label::PRIORITY_CLASS, label::MOVABLE];

impl Pods {
    /// The kind of parent whose pod this is. It gets that parent's marks, and a mere copy of such a pod loses them.
    pub(super) async fn follow_parent(&self, pod: &mut Meta) -> Result<Option<Parent>, ApiError> {
        let Some(parent) = Parent::of(pod) else { return Ok(None) };
        let Some((_, key)) = parent_of(pod) else {
            let is_mark = |key: &str| key == names::SUSPENDING_PARENT || GROUP_MARKS.contains(&key);
            pod.annotations.retain(|key, _| !is_mark(key));
            return Ok(None);
        };
        let store = if parent == Parent::StatefulSet { &self.sets } else { &self.deployments };
        let Some(store) = store else { return Ok(None) };
        let set = match pod.controller().filter(|owner| parent.is(owner)) {
            Some(owner) => self.jobs.scope.owner(store, &pod.namespace, owner).await?,
            None => self.jobs.scope.fresh(store, &key).await?.filter(|_| parent == Parent::Deployment),
        };
        let Some(set) = set else { return Ok(Some(parent)) };
        inherit(pod, &set.metadata, label::PRIORITY_CLASS);
        if parent == Parent::StatefulSet {
            inherit(pod, &set.metadata, label::QUEUE_NAME);
            let (group, size) = (self.group_of(&set).name().to_owned(), set.spec.replicas.max(1).to_string());
            let values = [group, size, "true".into(), "true".into(), PodSet::default_name()];
            pod.annotations.extend(GROUP_MARKS.map(str::to_owned).into_iter().zip(values));
        }
        Ok(Some(parent))
    }

    /// A lone pod's metadata, with the labels that it follows as its Deployment has them now.
    pub(super) fn with_parents_labels(&self, pod: &Meta) -> Meta {
        let mut pod = pod.clone();
        let parent = parent_of(&pod).filter(|(kind, _)| *kind == Parent::Deployment.kind().name);
        if let Some(deployment) = parent.zip(self.deployments.as_ref()).and_then(|((_, key), store)| store.get(&key)) {
            FOLLOWED_LABELS.iter().for_each(|key| inherit(&mut pod, &deployment.metadata, key));
        }
        pod
    }

    /// The group of a StatefulSet's pods, which is also the key of its Workload. One that is made again over its
    /// orphaned pods goes on with theirs.
    pub(super) fn group_of(&self, set: &Set) -> Key {
        let (meta, kind) = (&set.metadata, Parent::StatefulSet.kind());
        let owned = self.workloads_by_set.keys(&meta.uid).into_iter().min();
        let adopted = || {
            let mut pods = self.by_set.get(meta.key());
            pods.retain(|pod| {
                !pod.metadata.is_deleting() && pod.metadata.controller().is_none_or(|it| it.uid == meta.uid)
            });
            pods.iter().min_by_key(|pod| (pod.is_gated(), pod.metadata.created()))?.group()
        };
        owned.or_else(adopted).unwrap_or_else(|| Key::new(&meta.namespace, &workload_name(&kind, meta)))
    }

    /// The queued StatefulSet whose pods make up a group.
    pub(super) async fn stateful_set(
        &self,
        group: &Key,
        owners: Vec<&OwnerReference>,
    ) -> Result<Option<Arc<Set>>, ApiError> {
        let found = self.sets.as_ref().zip(owners.into_iter().find(|owner| Parent::StatefulSet.is(owner)));
        let Some((sets, owner)) = found else { return Ok(None) };
        let set = self.jobs.scope.fresh(sets, &Key::new(group.namespace(), &owner.name)).await?;
        Ok(set.filter(|set| set.is_queued() && !set.metadata.is_deleting() && self.group_of(set) == *group))
    }
}

fn inherit(pod: &mut Meta, parent: &Meta, key: &str) {
    pod.labels.extend(parent.label(key).map(|value| (key.to_owned(), value.to_owned())));
}
