//! The Deployment, StatefulSet or LeaderWorkerSet behind a pod, and what its pods take from it.

use std::sync::Arc;

use berth_api::{
    Key, Meta,
    kueue::{PodSet, Workload, names::label},
    pod::{Pod, names, parent_of, replica},
};
use berth_runtime::ApiError;
use berth_workload::workload_name;

use super::{
    parents::{Parent, Set},
    replicas,
    state::Pods,
};

/// What [`Pods::follow_parent`] adds to the pods of a StatefulSet or LeaderWorkerSet.
const GROUP_MARKS: [&str; 5] =
    [names::GROUP_NAME, names::GROUP_TOTAL_COUNT, names::GROUP_FAST_ADMISSION, names::GROUP_SERVING, names::ROLE_HASH];

/// The labels of a Deployment that count for its pods, with no restart.
pub(super) const FOLLOWED_LABELS: [&str; 2] = [label::PRIORITY_CLASS, label::MOVABLE];

/// The StatefulSet or LeaderWorkerSet that a group's Workload belongs to.
pub(super) struct GroupOwner {
    pub(super) parent: Parent,
    pub(super) set: Arc<Set>,
    pub(super) group: Key,
    /// How many pods the group is to have.
    pub(super) size: usize,
    /// Which replica of a LeaderWorkerSet it is.
    pub(super) replica: Option<usize>,
}

impl Pods {
    /// The kind of parent whose pod this is. It gets that parent's marks, and a mere copy of such a pod loses them.
    pub(super) async fn follow_parent(&self, pod: &mut Meta) -> Result<Option<Parent>, ApiError> {
        let Some(parent) = Parent::of(pod) else { return Ok(None) };
        let Some((_, key)) = parent_of(pod) else {
            let is_mark = |key: &str| key == names::SUSPENDING_PARENT || GROUP_MARKS.contains(&key);
            pod.annotations.retain(|key, _| !is_mark(key));
            return Ok(None);
        };
        let store = match parent {
            Parent::Deployment => &self.deployments,
            Parent::StatefulSet => &self.sets,
            Parent::LeaderWorkerSet => &self.leader_worker_sets,
        };
        let Some(store) = store else { return Ok(None) };
        let set = match pod.controller().filter(|owner| parent.is(owner)) {
            Some(owner) => self.jobs.scope.owner(store, &pod.namespace, owner).await?,
            None => self.jobs.scope.fresh(store, &key).await?.filter(|_| parent != Parent::StatefulSet),
        };
        let Some(set) = set else { return Ok(Some(parent)) };
        inherit(pod, &set.metadata, label::PRIORITY_CLASS);
        let (group, size, role) = match set.spec.leader_worker_template.as_ref().zip(replica::of(pod)) {
            Some((each, (index, is_leader))) => {
                (replicas::group_of(&set.metadata, index), each.size(), each.role(is_leader))
            }
            None if parent == Parent::StatefulSet => {
                (self.group_of(&set), set.spec.replicas.max(1), PodSet::default_name())
            }
            None => return Ok(Some(parent)),
        };
        inherit(pod, &set.metadata, label::QUEUE_NAME);
        let are_alike = parent == Parent::StatefulSet;
        let values = [group.name().to_owned(), size.to_string(), are_alike.to_string(), "true".into(), role];
        pod.annotations.extend(GROUP_MARKS.map(str::to_owned).into_iter().zip(values));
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

    /// The groups of a LeaderWorkerSet's replicas that have pods or a Workload.
    pub(super) fn replicas_of(&self, set: &Set) -> Vec<Key> {
        let pods = self.by_leader_worker_set.get(set.metadata.key());
        pods.iter().filter_map(|pod| pod.group()).chain(self.workloads_by_set.keys(&set.metadata.uid)).collect()
    }

    pub(super) async fn owner_of(
        &self,
        group: &Key,
        pods: &[Arc<Pod>],
        workload: Option<&Workload>,
    ) -> Result<Option<GroupOwner>, ApiError> {
        let owners = workload.into_iter().flat_map(|workload| &workload.metadata.owner_references);
        let owners = owners.chain(pods.iter().filter_map(|pod| pod.metadata.controller()));
        let owner = |parent: Parent| owners.clone().find(|owner| parent.is(owner)).map(|owner| owner.name.clone());
        let of_pod = |pod: &Arc<Pod>| {
            let (_, set) = parent_of(&pod.metadata).filter(|(kind, _)| *kind == Parent::LeaderWorkerSet.kind().name)?;
            Some((set.name().to_owned(), replica::of(&pod.metadata)?.0))
        };
        let index = workload.and_then(|it| it.metadata.annotation(replica::WORKLOAD_INDEX)?.parse().ok());
        let (name, replica) =
            pods.iter().find_map(of_pod).or_else(|| owner(Parent::LeaderWorkerSet).zip(index)).unzip();
        let (parent, store, name) = match name {
            Some(name) => (Parent::LeaderWorkerSet, &self.leader_worker_sets, Some(name)),
            None => (Parent::StatefulSet, &self.sets, owner(Parent::StatefulSet)),
        };
        let Some((store, name)) = store.as_ref().zip(name) else { return Ok(None) };
        let set = self.jobs.scope.fresh(store, &Key::new(group.namespace(), &name)).await?;
        let Some(set) = set.filter(|set| set.is_queued() && !set.metadata.is_deleting()) else { return Ok(None) };
        let (its_group, size) = match set.spec.leader_worker_template.as_ref().zip(replica) {
            Some((each, index)) => {
                // The surge of a rolling update goes beyond `replicas`.
                let is_wanted = index < set.spec.replicas || pods.iter().any(|pod| !pod.metadata.is_deleting());
                (replicas::group_of(&set.metadata, index), if is_wanted { each.size() } else { 0 })
            }
            None => (self.group_of(&set), set.spec.replicas),
        };
        Ok((its_group == *group).then_some(GroupOwner { parent, set, group: its_group, size, replica }))
    }
}

fn inherit(pod: &mut Meta, parent: &Meta, key: &str) {
    pod.labels.extend(parent.label(key).map(|value| (key.to_owned(), value.to_owned())));
}
