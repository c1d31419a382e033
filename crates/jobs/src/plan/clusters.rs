//! Which Workload each cluster of a RayService is charged to.
//!
//! The oldest cluster that is not suspended runs under the service's main Workload. Any other, such as the new one of an
//! upgrade, has one that is named after it. That becomes the main one once the older clusters are gone, so nothing is
//! stored, and no pod ever changes its Workload.

use std::sync::Arc;

use berth_api::{Meta, kinds, kueue::Workload};
use berth_workload::workload_name;

#[derive(Debug)]
pub(crate) struct Charges<'a> {
    pub(crate) main: Option<&'a Arc<Workload>>,
    /// For each cluster after the oldest, in their order.
    pub(crate) further: Vec<Option<&'a Arc<Workload>>>,
    pub(crate) surplus: Vec<&'a Arc<Workload>>,
    /// The name of one that will never be made, since its cluster became the oldest first. Pods may be waiting for it.
    pub(crate) forgone: Option<String>,
}

pub(crate) fn cluster_workload_name(cluster: &Meta) -> String {
    workload_name(&kinds::RAY_SERVICE, cluster)
}

/// `running` is oldest first. `first_name` is that of the Workload which the service makes for itself.
pub(crate) fn charges<'a>(running: &[&Meta], workloads: &'a [Arc<Workload>], first_name: &str) -> Charges<'a> {
    let mut surplus: Vec<_> = workloads.iter().collect();
    surplus.sort_by_key(|it| (it.metadata.name != first_name, it.metadata.created(), it.metadata.key()));
    let mut named = running.iter().map(|cluster| {
        let name = cluster_workload_name(cluster);
        surplus.iter().position(|it| it.metadata.name == name).map(|position| surplus.remove(position))
    });
    let (main, further) = (named.next().flatten(), named.collect());
    let forgone = running.first().filter(|_| main.is_none()).map(|oldest| cluster_workload_name(oldest));
    let main = main.or_else(|| (!surplus.is_empty()).then(|| surplus.remove(0)));
    Charges { main, further, surplus, forgone }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_cluster_has_its_own_workload_which_outlasts_the_first() {
        let meta = |name: &str| Meta { name: name.into(), ..Meta::default() };
        let cases = [
            // (running clusters, Workloads, main | further | surplus, the cluster whose own is forgone)
            ("", "", "- |  | ", None),
            ("a", "first", "first |  | ", Some("a")),
            ("a b", "first", "first | - | ", Some("a")),
            ("a b", "b first", "first | b | ", Some("a")),
            ("a b c", "first c b", "first | b c | ", Some("a")),
            ("a c", "first b c", "first | c | b", Some("a")),
            ("b", "first b", "b |  | first", None),
            ("b", "first", "first |  | ", Some("b")),
            ("b c", "b c", "b | c | ", None),
            ("", "b first", "first |  | b", None),
            ("d", "b", "b |  | ", Some("d")),
        ];
        for (clusters, names, want, unmade) in cases {
            let workload = |short: &str| {
                let name = if short == "first" { short.to_owned() } else { cluster_workload_name(&meta(short)) };
                Arc::new(Workload {
                    metadata: Meta { name, uid: short.into(), ..Meta::default() },
                    ..Workload::default()
                })
            };
            let workloads: Vec<_> = names.split_whitespace().map(workload).collect();
            let running: Vec<_> = clusters.split_whitespace().map(meta).collect();
            let Charges { main, further, surplus, forgone } =
                charges(&running.iter().collect::<Vec<_>>(), &workloads, "first");
            let show = |all: Vec<Option<&Arc<Workload>>>| {
                all.iter().map(|it| it.map_or("-", |it| &it.metadata.uid)).collect::<Vec<_>>().join(" ")
            };
            let shown = [vec![main], further, surplus.into_iter().map(Some).collect()].map(show);
            assert_eq!(shown.join(" | "), want, "{clusters} with {names}");
            assert_eq!(forgone, unmade.map(|short| cluster_workload_name(&meta(short))), "{clusters} with {names}");
        }
    }
}
