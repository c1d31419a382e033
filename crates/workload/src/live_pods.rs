//! Whether pods still use a Workload's quota.

use std::{collections::HashMap, sync::Arc};

use berth_api::{
    kueue::{PodSet, Workload, names::label},
    pod::Pod,
};
use jiff::{SignedDuration, Timestamp};

/// A deleted pod is given up for dead this long after its grace period. Its node is then unreachable, and waiting
/// for it would hold the quota for ever.
const GIVE_UP: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LivePods {
    #[default]
    None,
    /// All that are left have been given up for dead, though their job's status still counts them.
    Lost,
    /// All that are left are being deleted, and count as stopped by this time at the latest.
    Until(Timestamp),
    Some,
}

impl LivePods {
    pub fn among(pods: &[Arc<Pod>], now: Timestamp) -> Self {
        pods.iter().map(|pod| Self::one(pod, now)).max().unwrap_or_default()
    }

    pub fn one(pod: &Pod, now: Timestamp) -> Self {
        // A deletion timestamp is the end of the grace period.
        match pod.metadata.deletion_timestamp.as_ref().and_then(|end| end.0.checked_add(GIVE_UP).ok()) {
            _ if pod.has_ended() || pod.is_gated() => Self::None,
            Some(give_up) if give_up <= now => Self::Lost,
            Some(give_up) => Self::Until(give_up),
            None => Self::Some,
        }
    }

    /// What a change to a pod must alter in order to matter to its Workload.
    pub fn stage(pod: &Pod) -> (String, [bool; 3]) {
        (pod.metadata.uid.clone(), [pod.is_gated(), pod.has_ended(), pod.metadata.is_deleting()])
    }

    pub fn have_stopped(self) -> bool {
        self <= Self::Lost
    }

    /// When to look again, if no event would say that the pods have stopped.
    pub fn deadline(self) -> Option<Timestamp> {
        match self {
            Self::Until(deadline) => Some(deadline),
            Self::None | Self::Lost | Self::Some => None,
        }
    }
}

/// The pod set that a pod names.
pub fn pod_set_of<'a>(pod_sets: &'a [PodSet], pod: &Pod) -> Option<&'a PodSet> {
    pod_sets.iter().find(|pod_set| pod.metadata.label(label::POD_SET) == Some(&pod_set.name))
}

/// How many pods of each pod set have started and not stopped.
pub fn pods_in_use<'a>(workload: &'a Workload, pods: &[Arc<Pod>], now: Timestamp) -> HashMap<&'a str, usize> {
    let (pod_sets, mut used) = (&workload.spec.pod_sets, HashMap::new());
    for pod in pods.iter().filter(|pod| !LivePods::one(pod, now).have_stopped()) {
        if let Some(pod_set) = pod_set_of(pod_sets, pod).or(pod_sets.first()) {
            *used.entry(pod_set.name.as_str()).or_default() += 1;
        }
    }
    used
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_live_until_it_ends_or_is_given_up_for_dead() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let cases = [
            ("Pending", None, LivePods::Some),
            ("Running", Some(at(90)), LivePods::Until(at(120))),
            ("Running", Some(at(70)), LivePods::Lost),
            ("Failed", Some(at(90)), LivePods::None),
            ("Succeeded", None, LivePods::None),
        ];
        for (phase, deleted, want) in cases {
            let pod = json!({"metadata": {"deletionTimestamp": deleted}, "status": {"phase": phase}});
            assert_eq!(LivePods::one(&serde_json::from_value(pod).unwrap(), at(100)), want, "{phase} {deleted:?}");
        }
    }
}
