//! What a worker is sent: the copy of a Workload, and the copy of a job's object.

use berth_api::{
    Labels, Meta, elastic, json, kinds,
    kueue::{
        DispatchedKind, Named, Workload, WorkloadSpec,
        names::{MULTIKUEUE, annotation, label},
    },
    pod::names::{GROUP_TOTAL_COUNT, TOPOLOGY_GATE},
};
use serde_json::{Value, json};

use crate::{
    edits::marks,
    job::{JOB, JobObject, key_of_workload, remaining},
};

/// On each copy: the MultiKueueCluster that it was sent to. Two of those may lead to one cluster.
pub(crate) const WORKER: &str = "berth.dev/multikueue-cluster";

/// They describe the original's life on the manager. The worker records a submitter of its own.
const LEFT_BEHIND: [&str; 5] = [
    annotation::SUBMITTER,
    annotation::SUBMITTER_GROUPS,
    annotation::ACTIVE_DEADLINE_SECONDS,
    annotation::STOPPING,
    annotation::TIMED_OUT_FLAVORS,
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
        let preemption_gates = vec![Named { name: MULTIKUEUE.into() }];
        let spec = WorkloadSpec { preemption_gates, pod_sets: remaining(original), ..original.spec.clone() };
        json!({"metadata": metadata, "spec": spec})
    }

    /// It arrives suspended or gated, and the worker starts it under `workload`, which has the pod sets that were sent.
    pub(crate) fn object(self, kind: &DispatchedKind, original: &JobObject, workload: &Workload) -> Value {
        let mut metadata = self.metadata(&original.metadata);
        metadata.annotations.extend(marks(&kind.kind, original, workload));
        if let Some(total) = metadata.annotations.get_mut(GROUP_TOTAL_COUNT).filter(|_| kind.kind == kinds::POD) {
            *total = workload.spec.pod_sets.iter().map(|pod_set| i64::from(pod_set.count)).sum::<i64>().to_string();
        }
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

#[cfg(test)]
mod tests {
    use berth_api::kueue::ManagedBy;
    use berth_workload::prebuilt_name;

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
        let workload = Workload { metadata: Meta { name: "w".into(), ..Meta::default() }, ..Workload::default() };
        for (kind, spec, want) in cases {
            let copy = ROUTE.object(&kind, &object(&spec), &workload);
            assert_eq!(copy["spec"], want);
            let meta: Meta = serde_json::from_value(copy["metadata"].clone()).unwrap();
            assert_eq!((prebuilt_name(&meta), meta.label(label::MULTIKUEUE_ORIGIN)), (Some("w"), Some("home")));
            assert!(
                meta.uid.is_empty() && meta.finalizers.is_empty() && meta.annotation(annotation::SUBMITTER).is_none()
            );
        }
    }
}
