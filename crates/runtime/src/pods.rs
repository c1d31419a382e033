//! Whether pods still use a Workload's quota.

use std::sync::Arc;

use berth_api::{
    Key,
    kueue::names::{annotation, label},
    pod::Pod,
};
use jiff::{SignedDuration, Timestamp};

use crate::{Index, Store};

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
    /// The pods that were started under a Workload. They carry its name, whatever kind of job made them.
    pub fn of(pods: &Store<Pod>, workload: &Key, now: Timestamp) -> Self {
        Self::among(&pods.by(&Index::Workload(workload.clone())), now)
    }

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

    /// The Workload that a pod belongs to. A copy for debugging has neither an owner nor labels, and belongs to none.
    pub fn workload(pod: &Pod) -> Option<Key> {
        let meta = &pod.metadata;
        let is_copy = meta.controller().is_none() && !meta.labels.contains_key(label::POD_SET);
        meta.annotation(annotation::WORKLOAD).filter(|_| !is_copy).map(|name| Key::new(&meta.namespace, name))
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
