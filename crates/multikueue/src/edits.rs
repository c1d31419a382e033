//! The edits of a job that reach its running copy.

use berth_api::{
    Kind, Labels, elastic, kinds,
    kueue::{Workload, names::label},
};
use berth_workload::prebuilt_name;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use crate::job::JobObject;

/// On the copy of an object: digests of its Workload's counts, and of each [`FORWARDED`] field, as they were last sent.
const SENT: &str = "berth.dev/multikueue-sent";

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

/// Each as its JSON pointer in `spec`, with its value or null.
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
    pointers.into_iter().map(|pointer| (pointer.clone(), spec.pointer(&pointer).cloned().unwrap_or_default())).collect()
}

fn digest(value: &Value) -> String {
    let digest = Sha1::digest(value.to_string());
    format!("{:08x}", u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]))
}

fn counts(workload: &Workload) -> String {
    digest(&workload.spec.pod_sets.iter().map(|pod_set| pod_set.count).collect())
}

/// The annotations that tie a copy to its Workload, and record what it was sent.
pub(crate) fn marks(kind: &Kind, original: &JobObject, workload: &Workload) -> Labels {
    let fields: Vec<_> = forwarded(kind, original).iter().map(|(_, value)| digest(value)).collect();
    let mut marks = Labels::from_iter([(SENT.into(), format!("1:{}:{}", counts(workload), fields.join(":")))]);
    // Each replica of a LeaderWorkerSet has a Workload of its own, whose name follows from the original's UID.
    if *kind != kinds::LEADER_WORKER_SET {
        marks.insert(label::PREBUILT_WORKLOAD_NAME.into(), workload.metadata.name.clone());
    }
    marks
}

/// The copy as it is, and with the original's edits since it was sent. What the worker has changed meanwhile stays, such as
/// the size of a job that it admitted in part, until that field of the original is edited.
pub(crate) fn edited(kind: &Kind, original: &JobObject, copy: &JobObject, workload: &Workload) -> Option<[Value; 2]> {
    let mut last = copy.metadata.annotation(SENT).unwrap_or_default().split(':').skip(1);
    let has_new_counts = last.next() != Some(&counts(workload));
    let mut edits = forwarded(kind, original);
    edits.retain(|(_, value)| last.next() != Some(&digest(value)));
    // A job is resized before its slice follows, and Kueue stops one that is ahead of its Workload.
    let is_resized =
        edits.iter().any(|(pointer, _)| pointer.ends_with("/parallelism") || pointer.ends_with("/replicas"));
    let is_early = workload.is_slice() && is_resized && !has_new_counts;
    let has_new_name = prebuilt_name(&copy.metadata).is_some_and(|name| name != workload.metadata.name);
    if !has_new_name && (edits.is_empty() || is_early) {
        return None;
    }

    let before = json!({"metadata": {"annotations": copy.metadata.annotations}, "spec": copy.spec});
    let (mut after, mut marks) = (before.clone(), marks(kind, original, workload));
    marks.retain(|key, _| key != SENT || !edits.is_empty());
    json_patch::merge(&mut after["metadata"]["annotations"], &json!(marks));
    for (pointer, value) in edits {
        let (holder, field) = pointer.rsplit_once('/')?;
        let holder = after["spec"].pointer_mut(holder)?.as_object_mut()?;
        holder.remove(field);
        holder.extend((!value.is_null()).then(|| (field.to_owned(), value)));
    }
    Some([before, after])
}

#[cfg(test)]
mod tests {
    use berth_api::{Meta, kueue::names::annotation};

    use super::*;

    fn object(spec: &Value, annotations: Labels) -> JobObject {
        JobObject { metadata: Meta { annotations, ..Meta::default() }, spec: spec.into(), ..JobObject::default() }
    }

    fn slice(name: &str, count: i32) -> Workload {
        let metadata = json!({"name": name, "annotations": {annotation::SLICE_NAME: "w"}});
        let spec = json!({"podSets": [{"count": count, "template": {}}]});
        berth_api::decode(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap()
    }

    #[test]
    fn an_edit_is_forwarded_once_its_slice_has_followed_and_one_of_the_worker_stays() {
        let sized = |replicas: u32, most: Option<u32>| {
            let group = [("replicas", Some(replicas)), ("maxReplicas", most)];
            json!({"workerGroupSpecs": [group.into_iter().filter_map(|(field, value)| Some((field, value?))).collect::<Value>()]})
        };
        let (kind, original) = (kinds::RAY_CLUSTER, |spec: Value| object(&spec, Labels::new()));
        let copy = object(&sized(1, Some(8)), marks(&kind, &original(sized(3, Some(8))), &slice("w", 3)));
        let cases = [
            (sized(3, Some(8)), "w", 3, None),
            (sized(3, Some(9)), "w", 3, Some(sized(1, Some(9)))),
            (sized(3, None), "w", 3, Some(sized(1, None))),
            (sized(4, Some(8)), "w", 3, None),
            (sized(4, Some(8)), "w2", 4, Some(sized(4, Some(8)))),
            (sized(3, Some(8)), "w2", 4, Some(sized(1, Some(8)))),
            (sized(2, Some(8)), "w", 3, None),
            (sized(2, Some(8)), "w", 2, Some(sized(2, Some(8)))),
        ];
        for (spec, name, count, want) in cases {
            let after = edited(&kind, &original(spec.clone()), &copy, &slice(name, count));
            let sent =
                after.map(|[_, it]| json!([it["spec"], it["metadata"]["annotations"][label::PREBUILT_WORKLOAD_NAME]]));
            assert_eq!(sent, want.map(|spec| json!([spec, name])), "{spec} in {name} of {count}");
        }
    }
}
