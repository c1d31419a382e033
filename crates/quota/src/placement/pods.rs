//! Takes in the pods that are on nodes, whoever they belong to.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::Key;
use jiff::{SignedDuration, Timestamp};

use super::{
    info::{PodInfo, PodState},
    node::{NodeId, Pod, Tenure},
    nodes::Nodes,
    shape::requests,
};

/// A pod that is terminating is counted on to leave for between one and two of these.
const LOOK_INTERVAL: SignedDuration = SignedDuration::from_mins(5);

impl Nodes {
    pub(crate) fn set_pod(&mut self, key: &Key, info: Option<PodInfo>) {
        let new = info.map(|PodInfo { node, requests: amounts, owner, state, is_daemon }| {
            let id = if state == PodState::Pinned { self.by_hostname(&node) } else { None };
            let known = id.or_else(|| self.by_name.get(node.as_str()).copied());
            Arc::new(Pod {
                key: key.clone(),
                node: known.map_or_else(|| node.into(), |id| self.all[id].name.clone()),
                requests: self.requests.intern(requests(amounts)),
                owner: owner.map(|(workload, pod_set)| (workload, pod_set.into())),
                state,
                tenure: match state {
                    _ if is_daemon => Tenure::Daemon,
                    PodState::Terminating => Tenure::Leaving,
                    _ => Tenure::Foreign,
                },
            })
        });
        match new.as_ref().is_some_and(|pod| pod.tenure == Tenure::Leaving) {
            true => self.terminating.insert(key.clone(), false),
            false => self.terminating.remove(key),
        };
        self.replace_pod(key, new);
    }

    /// For a replay, in which a Workload's pods end with it.
    pub(crate) fn remove_pods_of(&mut self, workload: &Key) {
        let nodes = self.residents.get(workload).into_iter().flat_map(|resident| resident.pods.keys());
        let pods = nodes.flat_map(|&id| &self.all[id].pods);
        let own = pods.filter(|pod| pod.owner.as_ref().is_some_and(|(owner, _)| owner == workload));
        own.map(|pod| pod.key.clone()).collect::<Vec<_>>().iter().for_each(|key| self.set_pod(key, None));
    }

    /// For a slice that takes over from another.
    pub(crate) fn hand_over_pods(&mut self, from: &Key, to: &Key) {
        if from == to || !self.has_pods(from) {
            return;
        }
        let moved = |pod: &Arc<Pod>| {
            let (_, pod_set) = pod.owner.as_ref().filter(|(owner, _)| owner == from)?;
            Some(Pod { owner: Some((to.clone(), pod_set.clone())), ..Pod::clone(pod) })
        };
        for pod in self.pods.values().filter_map(moved).collect::<Vec<_>>() {
            self.replace_pod(&pod.key.clone(), Some(Arc::new(pod)));
        }
    }

    /// Stops counting on the room of pods that have been terminating since before the last look.
    pub(crate) fn advance(&mut self, now: Timestamp) {
        self.advance_windows(now);
        if self.next_look.take_if(|due| *due <= now).is_some() {
            let stuck: Vec<_> = self.terminating.extract_if(|_, was_seen| std::mem::replace(was_seen, true)).collect();
            for (key, _) in stuck {
                let pod = self.pods.get(&key).map(|pod| Arc::new(Pod { tenure: Tenure::Foreign, ..Pod::clone(pod) }));
                self.replace_pod(&key, pod);
            }
        }
        self.next_look =
            self.next_look.or(now.checked_add(LOOK_INTERVAL).ok()).filter(|_| !self.terminating.is_empty());
    }

    fn replace_pod(&mut self, key: &Key, new: Option<Arc<Pod>>) {
        let old = match &new {
            Some(new) => self.pods.insert(key.clone(), new.clone()),
            None => self.pods.remove(key),
        };
        if old == new {
            return;
        }
        let left = old.and_then(|old| self.count_pod(old, false));
        let came = new.and_then(|new| self.count_pod(new, true));
        for id in left.into_iter().chain(came).collect::<BTreeSet<_>>() {
            self.recount(id);
        }
    }

    /// Returns its node, unless it takes no room there.
    fn count_pod(&mut self, pod: Arc<Pod>, is_present: bool) -> Option<NodeId> {
        let id = (pod.state != PodState::Succeeded).then(|| self.id(&pod.node));
        if let Some((workload, pod_set)) = &pod.owner {
            let resident = self.residents.entry(workload.clone()).or_default();
            match id {
                Some(id) => tally(&mut resident.pods, &id, is_present),
                None => tally(&mut resident.succeeded, &(pod.node.clone(), pod_set.clone()), is_present),
            }
            self.changes.to_review.insert(workload.clone());
            self.forget_if_empty(workload);
        }
        self.changes.has_reshaped |= pod.tenure == Tenure::Daemon;
        let pods = &mut self.all[id?].pods;
        if is_present {
            pods.push(pod);
        } else {
            pods.retain(|other| other.key != pod.key);
        }
        id
    }
}

fn tally<K: Ord + Clone>(counts: &mut BTreeMap<K, usize>, key: &K, is_present: bool) {
    let count = counts.entry(key.clone()).or_default();
    *count = if is_present { *count + 1 } else { count.saturating_sub(1) };
    if *count == 0 {
        counts.remove(key);
    }
}
