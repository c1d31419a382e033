//! Rules for Workloads, their status included.

use super::{
    fields::{frozen, tolerations},
    topology::{pod_set_groups, topology_annotations},
};
use crate::{
    Findings, Meta, kinds,
    kueue::{
        Admission, CheckState, MAX_WORKERS, PodSet, PriorityClassRef, Workload, is_elastic,
        names::{annotation, label},
    },
    pod::{PodTemplate, Resources},
    syntax,
};

const HOLDING: &str = "while quota is reserved";

/// Annotations of Kueue's, by prefix, that Berth does not act on.
const UNSUPPORTED: [(&str, &str); 1] = [("kueue.x-k8s.io/priority-boost", "Berth orders by spec.priority alone")];

pub fn workload(workload: &Workload, old: Option<&Workload>) -> Findings {
    let mut findings = Findings::default();
    // A stored spec is not checked again, or one that predates a rule could never finish or be deleted.
    if old.is_none_or(|old| old.spec.pod_sets != workload.spec.pod_sets) {
        pod_sets(&workload.spec.pod_sets, &mut findings);
    }
    if old.is_none() {
        let located =
            workload.spec.pod_sets.iter().enumerate().map(|(i, it)| (format!("spec.podSets[{i}]"), it.clone()));
        pod_set_groups(&located.collect::<Vec<_>>(), &mut findings);
        unsupported_annotations(&workload.metadata, &mut findings);
    }
    if let Some(class) = &workload.spec.priority_class_ref {
        let kind = if class.is_workload_class() { kinds::WORKLOAD_PRIORITY_CLASS } else { kinds::PRIORITY_CLASS };
        if class.group != kind.group() {
            findings.refuse("spec.priorityClassRef.group", format_args!("must be {} for this kind", kind.group()));
        }
        if workload.spec.priority.is_none() {
            findings.refuse("spec.priority", "must be set along with priorityClassRef");
        }
    }
    if old.is_none_or(|old| old.status != workload.status) {
        status(workload, &mut findings);
        placements(workload, old, &mut findings);
    }
    if let Some(old) = old {
        update(workload, old, &mut findings);
    }
    findings
}

/// Warns of Kueue's annotations that have no effect, on a Workload or a job.
pub fn unsupported_annotations(meta: &Meta, findings: &mut Findings) {
    for key in meta.annotations.keys() {
        if let Some((_, why)) = UNSUPPORTED.iter().find(|(prefix, _)| key.starts_with(prefix)) {
            findings.warn(format_args!("metadata.annotations[{key}]"), format_args!("has no effect: {why}"));
        }
    }
}

/// For a job of a kind that has no workload slices.
pub fn not_elastic(job: &Meta, findings: &mut Findings) {
    if is_elastic(job) {
        let why = "has no effect on this kind, which has no workload slices";
        findings.warn(format_args!("metadata.annotations[{}]", annotation::ELASTIC_JOB), why);
    }
}

fn pod_sets(pod_sets: &[PodSet], findings: &mut Findings) {
    if pod_sets.is_empty() {
        findings.refuse("spec.podSets", "needs at least one pod set");
    }
    if pod_sets.iter().filter(|pod_set| pod_set.min_count.is_some()).count() > 1 {
        findings.refuse("spec.podSets", "one pod set at most may have a minCount");
    }
    for (i, each) in pod_sets.iter().enumerate() {
        if each.min_count.is_some_and(|min| min > each.count) {
            findings.refuse(format_args!("spec.podSets[{i}].minCount"), "must not exceed count");
        }
        pod_set(&format!("spec.podSets[{i}].template"), each, findings);
        let (field, mut annotated) = (format!("spec.podSets[{i}].topologyRequest"), each.clone());
        findings.check(&field, each.asked().check());
        if annotated.read_topology().is_ok() && annotated.asked() != each.asked() {
            findings.warn(field, "decides the placement, and differs from the annotations of the template");
        }
    }
}

/// Checks a pod set's template, which stands at `field` in the object that the user wrote.
pub fn pod_set(field: &str, pod_set: &PodSet, findings: &mut Findings) {
    let template: PodTemplate = match pod_set.template.read() {
        Ok(template) => template,
        Err(error) => return findings.errors.push(crate::Finding::from(error).within(field)),
    };
    syntax::check_labels(&format!("{field}.metadata.labels"), &template.metadata.labels, findings);
    topology_annotations(&format!("{field}.metadata.annotations"), &template.metadata.annotations, findings);
    let spec = &template.spec;
    if spec.containers.is_empty() {
        findings.warn(format_args!("{field}.spec.containers"), "is empty, so no container is charged for");
    }
    for (list, containers) in [("containers", &spec.containers), ("initContainers", &spec.init_containers)] {
        for (i, container) in containers.iter().enumerate() {
            resources(&format!("{field}.spec.{list}[{i}].resources"), &container.resources, findings);
        }
    }
    if let Some(pod_level) = &spec.resources {
        resources(&format!("{field}.spec.resources"), pod_level, findings);
    }
    for (name, _) in spec.overhead.iter().filter(|(_, quantity)| quantity.is_negative()) {
        findings.refuse(format_args!("{field}.spec.overhead[{name}]"), "must not be negative");
    }
    for (i, _) in spec.resource_claims.iter().enumerate().filter(|(_, claim)| claim.template().is_none()) {
        let reason = "names no ResourceClaimTemplate, so it cannot be charged and will not be admitted";
        findings.warn(format_args!("{field}.spec.resourceClaims[{i}]"), reason);
    }
}

fn resources(field: &str, resources: &Resources, findings: &mut Findings) {
    for (list, quantities) in [("requests", &resources.requests), ("limits", &resources.limits)] {
        for (name, quantity) in quantities {
            if name == "pods" {
                findings.refuse(format_args!("{field}.{list}[pods]"), "is reserved: a queue counts the pods itself");
            } else if quantity.is_negative() {
                findings.refuse(format_args!("{field}.{list}[{name}]"), "must not be negative");
            }
        }
    }
}

fn status(workload: &Workload, findings: &mut Findings) {
    let status = &workload.status;
    let pod_set = |name: &str| workload.spec.pod_sets.iter().find(|pod_set| pod_set.name == name);
    match workload.reservation() {
        Some(reservation) => admission(workload, reservation, findings),
        None if status.conditions.is_true(crate::kueue::names::condition::QUOTA_RESERVED) => {
            findings.refuse("status.admission", "must be set while QuotaReserved is True");
        }
        None => {}
    }
    if status.nominated_cluster_names.len() > MAX_WORKERS {
        findings.refuse("status.nominatedClusterNames", format_args!("may have {MAX_WORKERS} names at most"));
    }
    if status.cluster_name.is_some() && !status.nominated_cluster_names.is_empty() {
        findings.refuse("status.nominatedClusterNames", "must be empty once clusterName is set");
    }
    for pods in &status.reclaimable_pods {
        let field = format!("status.reclaimablePods[{}]", pods.name);
        match pod_set(&pods.name) {
            None => findings.refuse(field, "names no pod set"),
            Some(pod_set) if pods.count > pod_set.count => findings.refuse(field, "exceeds the pod set's count"),
            Some(_) => {}
        }
    }
    for check in &status.admission_checks {
        for update in &check.pod_set_updates {
            let field = format!("status.admissionChecks[{}].podSetUpdates[{}]", check.name, update.name);
            if pod_set(&update.name).is_none() {
                findings.refuse(&field, "names no pod set");
            }
            syntax::check_labels(&format!("{field}.labels"), &update.labels, findings);
            syntax::check_labels(&format!("{field}.nodeSelector"), &update.node_selector, findings);
            tolerations(&format!("{field}.tolerations"), &update.tolerations, findings);
        }
    }
}

fn admission(workload: &Workload, admission: &Admission, findings: &mut Findings) {
    let (assignments, pod_sets) = (&admission.pod_set_assignments, &workload.spec.pod_sets);
    let assigned = |pod_set: &PodSet| assignments.iter().any(|assignment| assignment.name == pod_set.name);
    if assignments.len() != pod_sets.len() || !pod_sets.iter().all(assigned) {
        findings.refuse("status.admission.podSetAssignments", "must have one entry for each pod set");
    }
    for assignment in assignments {
        let count = assignment.count.filter(|&count| count > 0).map_or(1, i128::from);
        for (name, quantity) in &assignment.resource_usage {
            let field = format!("status.admission.podSetAssignments[{}].resourceUsage[{name}]", assignment.name);
            if quantity.is_negative() {
                findings.refuse(field, "must not be negative");
            } else if quantity.amount(name) % count != 0 {
                findings.refuse(field, format_args!("must be a multiple of the count, {count}"));
            }
        }
    }
}

/// The schema leaves them opaque. One that is stored is not checked again.
fn placements(workload: &Workload, old: Option<&Workload>, findings: &mut Findings) {
    let stored = old.and_then(|old| old.status.admission.as_ref()).map_or(&[][..], |it| &it.pod_set_assignments);
    for assignment in workload.status.admission.iter().flat_map(|admission| &admission.pod_set_assignments) {
        if assignment.topology_assignment.is_some() && !stored.contains(assignment) && assignment.placement().is_none()
        {
            let field = format!("status.admission.podSetAssignments[{}].topologyAssignment", assignment.name);
            findings.refuse(field, "must give each of its domains a value for every level, and a count of 1 or more");
        }
    }
}

fn update(new: &Workload, old: &Workload, findings: &mut Findings) {
    if let (Some(new), Some(old)) = (&new.status.admission, &old.status.admission) {
        frozen("status.admission", &without_topology(new), &without_topology(old), "once it is set", findings);
    }
    if let (Some(new), Some(old)) = (&new.status.cluster_name, &old.status.cluster_name) {
        frozen("status.clusterName", new, old, "once it is set", findings);
    }
    for key in [annotation::SLICE_NAME, annotation::SLICE_REPLACEMENT_FOR] {
        let [new, old] = [new, old].map(|workload| workload.metadata.annotation(key));
        frozen(&format!("metadata.annotations[{key}]"), &new, &old, "once the Workload exists", findings);
    }
    for check in new.checks_in(CheckState::Ready) {
        if let Some(old) = old.checks_in(CheckState::Ready).find(|old| old.name == check.name) {
            let field = format!("status.admissionChecks[{}].podSetUpdates", check.name);
            frozen(&field, &check.pod_set_updates, &old.pod_set_updates, "while the check is Ready", findings);
        }
    }
    if old.reservation().is_none() {
        return;
    }

    let (sets, old_sets) = (&new.spec.pod_sets, &old.spec.pod_sets);
    let only_shrinks =
        |(new, old): (&PodSet, &PodSet)| new.count <= old.count && *new == PodSet { count: new.count, ..old.clone() };
    if sets.len() != old_sets.len() || !sets.iter().zip(old_sets).all(only_shrinks) {
        findings.refuse("spec.podSets", format_args!("cannot change {HOLDING}, except to lower a count"));
    }
    // A WorkloadPriorityClass may be swapped for another, since that changes nothing about the pods.
    let source = |class: &Option<PriorityClassRef>| {
        class.as_ref().map(|class| (!class.is_workload_class()).then(|| class.name.clone()))
    };
    let (class, old_class) = (source(&new.spec.priority_class_ref), source(&old.spec.priority_class_ref));
    frozen("spec.priorityClassRef", &class, &old_class, HOLDING, findings);
    if new.reservation().is_none() {
        return;
    }

    // It could otherwise be admitted outside the order, and then keep its place.
    let field = format!("metadata.labels[{}]", label::OPPORTUNISTIC);
    frozen(&field, &new.opportunist_of(), &old.opportunist_of(), HOLDING, findings);
    frozen("spec.queueName", &new.spec.queue_name, &old.spec.queue_name, HOLDING, findings);
    let (limit, old_limit) = (new.spec.maximum_execution_time_seconds, old.spec.maximum_execution_time_seconds);
    if new.is_admitted() && old.is_admitted() {
        frozen("spec.maximumExecutionTimeSeconds", &limit, &old_limit, "while admitted", findings);
    } else if old_limit.is_some_and(|old| limit.is_none_or(|new| new > old))
        || (limit != old_limit && old.policy_limit().is_some())
    {
        // It may have been let into room that is kept for later.
        findings.refuse("spec.maximumExecutionTimeSeconds", format_args!("cannot be raised or removed {HOLDING}"));
    }
    for (pod_set, old_pod_set) in sets.iter().zip(old_sets) {
        if new.needed(pod_set) > old.needed(old_pod_set) {
            let field = format!("status.reclaimablePods[{}]", pod_set.name);
            findings.refuse(field, format_args!("cannot fall {HOLDING}"));
        }
    }
}

fn without_topology(admission: &Admission) -> Admission {
    let mut admission = admission.clone();
    for assignment in &mut admission.pod_set_assignments {
        (assignment.topology_assignment, assignment.delayed_topology_request) = (None, None);
    }
    admission
}
