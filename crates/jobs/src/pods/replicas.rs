//! The replicas of a LeaderWorkerSet. Each is a serving group with a Workload of its own, whose pod sets come from the
//! templates: its workers may be made only once its leader runs.

use berth_api::{
    Key, Meta, RawJson, kinds,
    kueue::{PodSet, TopologyRequest, names::annotation},
    pod::{TemplateMeta, names, replica},
};
use berth_workload::workload_name;
use serde::Deserialize;

const LEADER: &str = "leader";
pub(super) const WORKER: &str = "worker";

/// `spec.leaderWorkerTemplate`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Replica {
    size: Option<u32>,
    leader_template: Option<RawJson>,
    pub(super) worker_template: RawJson,
}

impl Replica {
    /// With the leader.
    pub(super) fn size(&self) -> usize {
        self.size.unwrap_or(1).max(1) as usize
    }

    pub(super) fn role(&self, is_leader: bool) -> String {
        match self.leader_template {
            None => PodSet::default_name(),
            Some(_) if is_leader => LEADER.to_owned(),
            Some(_) => WORKER.to_owned(),
        }
    }

    /// Each with the field of its template.
    pub(super) fn pod_sets(&self) -> Vec<(&'static str, PodSet)> {
        let leader = self.leader_template.clone().map(|pods| PodSet::new(self.role(true), pods, 1));
        let count = (self.size() - leader.iter().len()).try_into().unwrap_or(i32::MAX);
        let workers = PodSet {
            topology_request: Some(TopologyRequest::ranked_by(replica::WORKER_INDEX)),
            ..PodSet::new(self.role(false), self.worker_template.clone(), count)
        };
        let leader = leader.map(|leader| ("spec.leaderWorkerTemplate.leaderTemplate", leader));
        leader.into_iter().chain([("spec.leaderWorkerTemplate.workerTemplate", workers)]).collect()
    }
}

/// The group of a replica's pods, which is also the key of its Workload.
pub(super) fn group_of(set: &Meta, index: usize) -> Key {
    let named = Meta { name: format!("{}-{index}", set.name), ..set.clone() };
    Key::new(&set.namespace, &workload_name(&kinds::LEADER_WORKER_SET, &named))
}

/// Whether a StatefulSet is one that a LeaderWorkerSet has made, and its pods are charged through that or its wrapper.
pub(super) fn is_covered(stateful_set: &Meta, pods: &TemplateMeta) -> bool {
    let is_marked = pods.annotations.get(names::SUSPENDING_PARENT).is_some_and(|parent| parent == replica::FRAMEWORK);
    stateful_set.labels.contains_key(replica::SET_NAME)
        && (is_marked || pods.annotations.contains_key(annotation::WORKLOAD))
}
