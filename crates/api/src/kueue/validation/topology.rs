//! Rules for Topologies, and for how pod sets ask to be placed in one.

use super::fields::frozen;
use crate::{
    Findings, Labels, Meta,
    kueue::{
        PodSet, Topology, TopologyRequest,
        names::{label, topology},
    },
    syntax,
};

pub fn topology(new: &Topology, old: Option<&Topology>) -> Findings {
    let (mut findings, levels) = (Findings::default(), &new.spec.levels);
    if let Some(old) = old {
        frozen("spec.levels", levels, &old.spec.levels, "once they are set", &mut findings);
        return findings;
    }
    for (i, level) in levels.iter().enumerate() {
        let field = format!("spec.levels[{i}].nodeLabel");
        findings.check(&field, syntax::qualified_name(&level.node_label));
        if levels[..i].contains(level) {
            findings.refuse(field, "repeats an earlier level");
        } else if level.node_label == label::HOSTNAME && i + 1 < levels.len() {
            findings.refuse(field, format_args!("{} can only be the last level", label::HOSTNAME));
        }
    }
    findings
}

/// `field` is where the annotations of a pod or its template stand.
pub fn topology_annotations(field: &str, annotations: &Labels, findings: &mut Findings) {
    findings.check(field, TopologyRequest::from_annotations(annotations));
    if let Some(offset) = annotations.get(topology::INDEX_OFFSET).filter(|text| text.parse::<u32>().is_err()) {
        let reason = format!("{offset:?} is not a whole number of 0 or more");
        findings.refuse(format_args!("{field}[{}]", topology::INDEX_OFFSET), reason);
    }
    let is_unknown = |key: &&String| key.starts_with(topology::PREFIX) && !topology::REQUESTS.contains(&key.as_str());
    for key in annotations.keys().filter(is_unknown) {
        let closest = crate::text::suggestion(key, topology::REQUESTS);
        findings.warn(format_args!("{field}[{key}]"), format_args!("has no effect: it is not known{closest}"));
    }
}

/// Warns of the annotations that are read from a job's pod templates, and stand on the job itself.
pub fn misplaced_annotations(job: &Meta, findings: &mut Findings) {
    for key in job.annotations.keys().filter(|key| key.starts_with(topology::PREFIX)) {
        findings.warn(format_args!("metadata.annotations[{key}]"), "has no effect here: put it on the pod template");
    }
}

/// What a new job's pod sets must agree on, given where each stands.
pub(super) fn pod_set_groups(pod_sets: &[(String, PodSet)], findings: &mut Findings) {
    let asked: Vec<_> = pod_sets.iter().map(|(field, pod_set)| (field, pod_set.count, pod_set.asked())).collect();
    for (field, _, request) in &asked {
        let Some(name) = &request.pod_set_group_name else { continue };
        let members: Vec<_> =
            asked.iter().filter(|(.., other)| other.pod_set_group_name.as_ref() == Some(name)).collect();
        let problem = match members[..] {
            [(_, a, _), (_, b, _)] if *a != 1 && *b != 1 => format!("needs a pod set of one pod, and has {a} and {b}"),
            [(.., a), (.., b)] if a != b => "needs the same required or preferred topology on both pod sets".to_owned(),
            [_, _] => continue,
            _ => format!("needs two pod sets, and has {}", members.len()),
        };
        findings.refuse(field, format_args!("the pod set group {name:?} {problem}"));
    }
}

/// The same, and that no slice is larger than its pod set. A job that shrinks later has a short slice instead.
pub fn new_pod_sets(pod_sets: &[(String, PodSet)], findings: &mut Findings) {
    pod_set_groups(pod_sets, findings);
    for (field, pod_set) in pod_sets {
        let count = pod_set.count;
        if let Some((_, size)) = pod_set.asked().slices().first().filter(|(_, size)| count > 0 && *size > count) {
            findings.refuse(field, format_args!("its slice size, {size}, is above its {count} pods"));
        }
    }
}
