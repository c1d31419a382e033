//! Label selectors have no OR, so the one pod watch gets every pod, and keeps of each what some controller asks for.

use berth_api::{Key, Meta, RawJson, pod::Pod};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Indexer, Store, Watched};

/// How much of a pod is cached. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodDetail {
    #[default]
    Nothing,
    /// Its metadata, phase and conditions. A gated pod keeps its spec too, which goes into its Workload or is edited
    /// as it starts.
    Phase,
    /// Its node, its node selector and its resources.
    Size,
    /// The states of its containers.
    Containers,
    Whole,
}

impl Watched for Pod {
    type Detail = PodDetail;

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn trim(&mut self, detail: PodDetail) -> bool {
        if detail == PodDetail::Nothing {
            return false;
        }
        if detail < PodDetail::Containers {
            (self.status.container_statuses, self.status.init_container_statuses) = (Vec::new(), Vec::new());
        }
        self.metadata.owner_references.shrink_to_fit();
        self.status.conditions.shrink_to_fit();
        self.status.container_statuses.shrink_to_fit();
        if detail < PodDetail::Whole && !self.is_gated() {
            let size = (detail >= PodDetail::Size).then(|| self.spec.read::<PodSize>().ok()).flatten();
            self.spec = size.map_or_else(RawJson::default, |size| (&json!(size)).into());
        }
        true
    }
}

impl Store<Pod> {
    /// For a controller that runs pods: caches those that have a `job` with their containers, and indexes them by it.
    pub fn track(&self, name: &'static str, job: fn(&Meta) -> Option<Key>) -> Indexer<Pod> {
        self.keep(move |pod| job(&pod.metadata).map_or(PodDetail::Nothing, |_| PodDetail::Containers));
        self.index(name, move |pod| job(&pod.metadata))
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSize {
    containers: Vec<ContainerSize>,
    init_containers: Vec<ContainerSize>,
    resources: RawJson,
    overhead: RawJson,
    node_name: String,
    node_selector: RawJson,
    scheduling_gates: Vec<Value>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerSize {
    name: String,
    resources: RawJson,
    restart_policy: String,
}

#[cfg(test)]
mod tests {
    use berth_api::kinds;

    use super::*;
    use crate::informer::Origin;

    #[test]
    fn a_pod_is_cached_in_the_most_detail_that_any_controller_asks_for() {
        let pods = Store::<Pod>::new(kinds::POD, None);
        pods.keep(|pod| pod.metadata.label("queued").map_or(PodDetail::Nothing, |_| PodDetail::Phase));
        let by_job = pods.track("job", |pod| pod.label("job").map(Key::cluster));
        let cases = [
            // (labels, node and containers as cached)
            (json!({}), None),
            (json!({"queued": ""}), Some((String::new(), 0))),
            (json!({"queued": "", "job": "j"}), Some(("n".to_owned(), 1))),
        ];
        for (version, (labels, want)) in (1..).zip(cases) {
            let metadata = json!({"name": "p", "resourceVersion": format!("{version}"), "labels": labels});
            let pod = json!({"metadata": metadata, "spec": {"nodeName": "n"}, "status": {"containerStatuses": [{}]}});
            pods.ingest(&pod.to_string(), Origin::Changed);
            assert_eq!(pods.named("p").map(|pod| (pod.node_name(), pod.status.container_statuses.len())), want);
        }
        assert_eq!(by_job.keys("j"), [Key::cluster("p")]);
    }
}
