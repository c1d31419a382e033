//! What a worker is sent: the copy of a Workload, the copy of a job's object, and later edits to those.

use berth_api::{
    Kind, Labels, Meta, elastic, json, kinds,
    kueue::{
        DispatchedKind, Named, Workload, WorkloadSpec,
        names::{MULTIKUEUE, annotation, label},
    },
    pod::names::TOPOLOGY_GATE,
};
use berth_workload::prebuilt_name;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use crate::job::{JOB, JobObject, key_of_workload};

/// On each copy: the MultiKueueCluster that it was sent to. Two of those may lead to one cluster.
pub(crate) const WORKER: &str = "berth.dev/multikueue-cluster";
/// On the copy of an object: a digest of the [`FORWARDED`] fields as they were last sent.
const SENT: &str = "berth.dev/multikueue-sent";

/// They describe the original's life on the manager. The worker records a submitter of its own.
const LEFT_BEHIND: [&str; 5] = [
    annotation::SUBMITTER,
    annotation::SUBMITTER_GROUPS,
    annotation::ACTIVE_DEADLINE_SECONDS,
    annotation::STOPPING,
    annotation::TIMED_OUT_FLAVORS,
];

/// By kind, the fields of `spec` whose edits reach a running copy. A `*` stands for each entry of a list.
const FORWARDED: [(Kind, &[&str]); 6] = [
    (kinds::JOB, &["parallelism", "completions", "activeDeadlineSeconds"]),
    (elastic::KIND, &["parallelism", "activeDeadlineSeconds", "elasticBatchReplicaSpecs"]),
    (
        kinds::RAY_CLUSTER,
        &["workerGroupSpecs/*/replicas", "workerGroupSpecs/*/minReplicas", "workerGroupSpecs/*/maxReplicas"],
    ),
    (kinds::RAY_SERVICE, &["serveConfigV2"]),
    (kinds::STATEFUL_SET, &["replicas", "template"]),
    (kinds::LEADER_WORKER_SET, &["replicas", "leaderWorkerTemplate"]),
];

/// The manager that sends, and the worker that receives.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub(crate) origin: &'a str,
    pub(crate) worker: &'a str,
}

impl Route<'_> {
    fn metadata(self, original: &Meta) -> Meta {
        let (mut labels, mut annotations): (Labels, Labels) = (original.labels.clone(), original.annotations.clone());
        labels.retain(|key, _| key != label::JOB_UID && key != label::PREBUILT_WORKLOAD_NAME);
        labels.insert(label::MULTIKUEUE_ORIGIN.into(), self.origin.into());
        annotations.retain(|key, _| !LEFT_BEHIND.contains(&key.as_str()));
        annotations
            .extend([(annotation::ORIGIN_UID.into(), original.uid.clone()), (WORKER.into(), self.worker.into())]);
        Meta {
            name: original.name.clone(),
            namespace: original.namespace.clone(),
            labels,
            annotations,
            ..Meta::default()
        }
    }

    /// It may preempt nothing until the manager opens its gate.
    pub(crate) fn workload(self, original: &Workload) -> Value {
        let mut metadata = self.metadata(&original.metadata);
        metadata.annotations.insert(JOB.into(), key_of_workload(original).name().into());
        let spec = WorkloadSpec { preemption_gates: vec![Named { name: MULTIKUEUE.into() }], ..original.spec.clone() };
        json!({"metadata": metadata, "spec": spec})
    }

    /// It arrives suspended or gated, and the worker starts it under the copy of `workload`.
    pub(crate) fn object(self, kind: &DispatchedKind, original: &JobObject, workload: &str) -> Value {
        let mut metadata = self.metadata(&original.metadata);
        metadata.annotations.extend(marks(&kind.kind, original, workload));
        if kind.kind == elastic::KIND {
            metadata
                .annotations
                .insert(elastic::names::annotation::INITIAL_STATUS.into(), original.status.get().into());
        }
        let mut copy = json!({"metadata": metadata, "spec": original.spec});
        let (holder, managed_by) = kind.managed_by.as_ref().map_or((vec!["spec"], ""), |field| field.split());
        // The worker could otherwise delete it before its end is seen, and it would be sent again.
        remove(&mut copy, &holder, &[managed_by, "ttlSecondsAfterFinished", "deletionStrategy"]);
        if let Some(suspension) = &kind.suspension {
            json_patch::merge(&mut copy, suspension);
        }
        if kind.kind == kinds::JOB && copy["spec"]["manualSelector"] != true {
            let generated =
                ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];
            remove(&mut copy, &["spec"], &["selector"]);
            remove(&mut copy, &["spec", "template", "metadata", "labels"], &generated);
        } else if kind.kind == kinds::POD {
            // The worker's own classes decide these, and whether it has a topology.
            remove(&mut copy, &["spec"], &["priority", "preemptionPolicy", "overhead"]);
            if let Ok(gates) = json::list(&mut copy, &["spec", "schedulingGates"]) {
                gates.retain(|gate| gate["name"] != TOPOLOGY_GATE);
            }
        }
        copy
    }
}

fn remove(object: &mut Value, path: &[&str], fields: &[&str]) {
    let found = path.iter().try_fold(object, |inner, field| inner.get_mut(field)).and_then(Value::as_object_mut);
    if let Some(found) = found {
        found.retain(|field, _| !fields.contains(&field.as_str()));
    }
}

/// Each as its JSON pointer in `spec`, with its value.
fn forwarded(kind: &Kind, original: &JobObject) -> Vec<(String, Value)> {
    let (spec, mut pointers) = (original.spec.to_value(), Vec::new());
    for path in FORWARDED.iter().filter(|(its, _)| its == kind).flat_map(|(_, paths)| *paths) {
        match path.split_once("/*/") {
            Some((list, field)) => {
                pointers.extend((0..spec[list].as_array().map_or(0, Vec::len)).map(|i| format!("/{list}/{i}/{field}")));
            }
            None => pointers.push(format!("/{path}")),
        }
    }
    let value = |pointer: &str| spec.pointer(pointer).cloned();
    pointers.into_iter().filter_map(|pointer| value(&pointer).map(|value| (pointer, value))).collect()
}

/// Each replica of a LeaderWorkerSet has a Workload of its own, whose name follows from the original's UID.
fn marks(kind: &Kind, original: &JobObject, workload: &str) -> Labels {
    let digest = Sha1::digest(json!(forwarded(kind, original)).to_string());
    let sent = format!("1:{:08x}", u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]));
    let prebuilt = (*kind != kinds::LEADER_WORKER_SET).then(|| (label::PREBUILT_WORKLOAD_NAME.into(), workload.into()));
    prebuilt.into_iter().chain([(SENT.into(), sent)]).collect()
}

/// The copy as it is, and with the original's edits since it was sent. What the worker has changed meanwhile stays, such as
/// the size of a job that it admitted in part, until the original is edited.
pub(crate) fn edited(kind: &Kind, original: &JobObject, copy: &JobObject, workload: &str) -> Option<[Value; 2]> {
    let marks = marks(kind, original, workload);
    let is_edited = copy.metadata.annotation(SENT) != marks.get(SENT).map(String::as_str);
    if !is_edited && prebuilt_name(&copy.metadata).is_none_or(|name| name == workload) {
        return None;
    }
    let before = json!({"metadata": {"annotations": copy.metadata.annotations}, "spec": copy.spec});
    let mut after = before.clone();
    json_patch::merge(&mut after["metadata"]["annotations"], &json!(marks));
    for (pointer, value) in forwarded(kind, original) {
        let (holder, field) = pointer.rsplit_once('/')?;
        after["spec"].pointer_mut(holder)?.as_object_mut()?.insert(field.into(), value);
    }
    Some([before, after])
}

#[cfg(test)]
mod tests {
    use berth_api::kueue::ManagedBy;

    use super::*;

    const ROUTE: Route = Route { origin: "home", worker: "east" };

    fn object(spec: &Value) -> JobObject {
        let metadata =
            json!({"name": "a", "uid": "u", "finalizers": ["f"], "annotations": {annotation::SUBMITTER: "me"}});
        berth_api::decode(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap()
    }

    #[test]
    fn a_copy_is_suspended_is_left_to_its_own_controller_and_never_deletes_itself() {
        let template = |labels| json!({"metadata": {"labels": labels}});
        let held = |kind, path: &str| DispatchedKind {
            kind,
            managed_by: Some(ManagedBy { path: path.into(), default: String::new() }),
            suspension: Some(json!({"spec": {"suspend": true}})),
        };
        let left = json!({"managedBy": MULTIKUEUE, "ttlSecondsAfterFinished": 0, "other": 1});
        let gates = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>();
        let cases = [
            (
                held(kinds::JOB, "spec.managedBy"),
                json!({"suspend": false, "managedBy": MULTIKUEUE, "ttlSecondsAfterFinished": 0, "selector": {}, "template": template(json!({"job-name": "a", "b": "c"}))}),
                json!({"suspend": true, "template": template(json!({"b": "c"}))}),
            ),
            (
                held(kinds::JOB_SET, "spec.runPolicy.managedBy"),
                json!({"runPolicy": left}),
                json!({"suspend": true, "runPolicy": {"other": 1}}),
            ),
            (DispatchedKind::held_by_berth(elastic::KIND), json!({"ttlSecondsAfterFinished": 0}), json!({})),
            (
                DispatchedKind::held_by_berth(kinds::POD),
                json!({"priority": 7, "schedulingGates": gates(&["theirs", TOPOLOGY_GATE])}),
                json!({"schedulingGates": gates(&["theirs"])}),
            ),
        ];
        for (kind, spec, want) in cases {
            let copy = ROUTE.object(&kind, &object(&spec), "w");
            assert_eq!(copy["spec"], want);
            let meta: Meta = serde_json::from_value(copy["metadata"].clone()).unwrap();
            assert_eq!((prebuilt_name(&meta), meta.label(label::MULTIKUEUE_ORIGIN)), (Some("w"), Some("home")));
            assert!(
                meta.uid.is_empty() && meta.finalizers.is_empty() && meta.annotation(annotation::SUBMITTER).is_none()
            );
        }
    }

    #[test]
    fn an_edit_of_the_original_is_forwarded_once_and_one_of_the_worker_stays() {
        let kind = DispatchedKind::held_by_berth(kinds::RAY_CLUSTER);
        let sized =
            |replicas: u32, selector: &str| json!({"workerGroupSpecs": [{"replicas": replicas, "template": selector}]});
        let mut copy = ROUTE.object(&kind, &object(&sized(2, "")), "w");
        copy["spec"] = sized(1, "flavor");
        let copy: JobObject = berth_api::decode(&copy.to_string()).unwrap();
        let sent = |replicas, workload| {
            edited(&kind.kind, &object(&sized(replicas, "")), &copy, workload).map(|[_, after]| after)
        };
        assert_eq!(sent(2, "w"), None);
        let grown = sent(3, "w2").unwrap();
        assert_eq!(
            (&grown["spec"], &grown["metadata"]["annotations"][label::PREBUILT_WORKLOAD_NAME]),
            (&sized(3, "flavor"), &json!("w2"))
        );
    }
}
