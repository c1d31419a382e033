//! Which Workload each cluster of a RayService is charged to.
//!
//! The oldest cluster that is not suspended runs under the service's main Workload. Any other, such as the new one of an
//! upgrade, has one that is named after it. That becomes the main one once the older clusters are gone, so nothing is
//! stored, and no pod ever changes its Workload.

use std::sync::Arc;

use berth_api::{Meta, kinds, kueue::Workload};
use berth_workload::workload_name;
use serde_json::{Map, Value};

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

/// Which of a service's clusters may be resumed, by their specs and oldest first: the newest, if none runs and it is as
/// the service is now written. Any other that is suspended must go, since KubeRay does nothing for a service while one
/// of its clusters has no head.
pub(crate) fn to_resume(config: &Value, clusters: &[Value]) -> Option<usize> {
    let newest = clusters.last().filter(|_| clusters.iter().all(|cluster| cluster["suspend"] == true))?;
    (stated(newest) == stated(config)).then_some(clusters.len() - 1)
}

/// Without the suspend flags, or the empty fields that KubeRay adds as it copies.
fn stated(spec: &Value) -> Value {
    match spec {
        Value::Array(items) if !items.is_empty() => items.iter().map(stated).collect(),
        Value::Array(_) => Value::Null,
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (key.clone(), stated(value)));
            let fields: Map<_, _> = fields.filter(|(key, value)| key != "suspend" && !value.is_null()).collect();
            if fields.is_empty() { Value::Null } else { fields.into() }
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_cluster_that_is_as_the_service_is_written_is_resumed() {
        let cluster =
            |suspend: bool, pods: Value| json!({"suspend": suspend, "workerGroupSpecs": [{"template": pods}]});
        let image = |name: &str| json!({"spec": {"image": name}});
        let (same, old) = (cluster(true, image("new")), cluster(true, image("old")));
        let copied = json!({"metadata": {"creationTimestamp": null}, "spec": {"image": "new", "volumes": []}});
        let with_flavor = json!({"spec": {"image": "new", "nodeSelector": {"pool": "a"}}});
        let cases = [
            (vec![], None),
            (vec![same.clone()], Some(0)),
            (vec![cluster(true, copied)], Some(0)),
            (vec![old.clone()], None),
            (vec![cluster(true, with_flavor)], None),
            (vec![old.clone(), same.clone()], Some(1)),
            (vec![same.clone(), old], None),
            (vec![cluster(false, image("old")), same], None),
        ];
        for (clusters, want) in cases {
            assert_eq!(to_resume(&cluster(false, image("new")), &clusters), want, "{clusters:?}");
        }
    }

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
