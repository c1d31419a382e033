//! The pods of a LeaderWorkerSet. Each replica has a leader named `SET-REPLICA`, and workers named `SET-REPLICA-WORKER`.

use crate::Meta;

/// Its name in `integrations.frameworks`, and in the annotation that marks its templates.
pub const FRAMEWORK: &str = "leaderworkerset.x-k8s.io/leaderworkerset";

/// Labels. The first is on its StatefulSets too.
pub const SET_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
pub const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
pub const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";

/// An annotation of a replica's Workload: the replica's number.
pub const WORKLOAD_INDEX: &str = "kueue.x-k8s.io/component-workload-index";

/// The number of a pod's replica, and whether it is the leader. The labels for those come from a webhook that may run
/// after Berth's.
pub fn of(pod: &Meta) -> Option<(usize, bool)> {
    let numbers = pod.name.strip_prefix(pod.label(SET_NAME)?)?.strip_prefix('-')?;
    let (replica, is_leader) = numbers.split_once('-').map_or((numbers, true), |(replica, _)| (replica, false));
    Some((replica.parse().ok()?, is_leader))
}
