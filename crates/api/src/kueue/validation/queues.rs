//! Rules for the objects that an administrator writes.

use std::collections::HashSet;

use super::fields::{effect, frozen, tolerations};
use crate::{
    Findings, Meta,
    kueue::{
        AdmissionCheck, BorrowPolicy, ClusterQueue, Cohort, FairSharing, LocalQueue, ReclaimWithinCohort,
        ResourceFlavor, ResourceGroup, ResourceQuota, Search, names::annotation,
    },
    syntax,
};

const MAX_NAMES: usize = 256;
const MAX_QUOTAS_IN_A_GROUP: usize = 512;
/// The annotations that the slack queue and the templates put on a ClusterQueue or a flavor.
const WRITTEN_BY_BERTH: [&str; 4] =
    ["berth.dev/slack", "berth.dev/checksum", "berth.dev/project", "berth.dev/template"];
const ONCE_SET: &str = "once it is set";

pub fn cluster_queue(queue: &ClusterQueue, old: Option<&ClusterQueue>) -> Findings {
    let mut findings = Findings::default();
    let spec = &queue.spec;
    resource_groups(&spec.resource_groups, &mut findings, |field, quota, findings| {
        needs_parent(field, quota, spec.cohort_name.is_none().then_some("spec.cohortName"), findings);
        if quota.lending_limit.as_ref().is_some_and(|limit| limit.millis() > quota.nominal_quota.millis()) {
            findings.refuse(format_args!("{field}.lendingLimit"), "must not exceed nominalQuota");
        }
    });
    weight(spec.fair_sharing.as_ref(), &mut findings);
    if let Some(selector) = &spec.namespace_selector {
        selector.check("spec.namespaceSelector", &mut findings);
    }

    let fungibility = spec.flavor_fungibility;
    let searches_on = [fungibility.when_can_borrow, fungibility.when_can_preempt] == [Search::TryNextFlavor; 2];
    if fungibility.preference.is_some() && !searches_on {
        findings
            .refuse("spec.flavorFungibility.preference", "needs whenCanBorrow and whenCanPreempt to be TryNextFlavor");
    }
    if spec.preemption.borrow_within_cohort.policy != BorrowPolicy::Never
        && spec.preemption.reclaim_within_cohort == ReclaimWithinCohort::Never
    {
        findings.refuse("spec.preemption.borrowWithinCohort", "needs a reclaimWithinCohort other than Never");
    }

    for (i, rule) in spec.check_rules().iter().enumerate() {
        // A rule that is already stored may outlive its flavor, or the flavor could never be removed.
        let stored = old.is_some_and(|old| old.spec.check_rules().contains(rule));
        for flavor in rule.on_flavors.iter().filter(|flavor| !stored && !spec.flavors().any(|own| own == *flavor)) {
            let field = format!("spec.admissionChecksStrategy.admissionChecks[{i}].onFlavors");
            findings.refuse(field, format_args!("{flavor:?} is not a flavor of this queue"));
        }
    }

    if spec.concurrent_admission_policy.is_some() {
        findings.warn("spec.concurrentAdmissionPolicy", "has no effect: Berth gives a Workload one flavor at a time");
    }
    let known = [annotation::GUARANTEED_RUN_TIME, annotation::MAXIMUM_WAIT];
    for key in known {
        findings.check(format_args!("metadata.annotations[{key}]"), queue.duration(key));
    }
    unknown_annotations(&queue.metadata, "ClusterQueue", &known, &mut findings);
    findings
}

fn unknown_annotations(meta: &Meta, kind: &str, known: &[&str], findings: &mut Findings) {
    let is_unknown =
        |key: &&str| key.starts_with("berth.dev/") && !known.contains(key) && !WRITTEN_BY_BERTH.contains(key);
    for key in meta.annotations.keys().map(String::as_str).filter(is_unknown) {
        let reason = format!("has no effect: a {kind} takes {}", known.join(" and "));
        findings.warn(format_args!("metadata.annotations[{key}]"), reason);
    }
    for key in known.iter().filter(|key| meta.labels.contains_key(**key)) {
        findings.warn(format_args!("metadata.labels[{key}]"), "has no effect: it is read as an annotation");
    }
}

pub fn cohort(cohort: &Cohort) -> Findings {
    let mut findings = Findings::default();
    let missing = cohort.spec.parent_name.is_none().then_some("spec.parentName");
    resource_groups(&cohort.spec.resource_groups, &mut findings, |field, quota, findings| {
        needs_parent(field, quota, missing, findings);
    });
    weight(cohort.spec.fair_sharing.as_ref(), &mut findings);
    findings
}

pub fn local_queue(queue: &LocalQueue, old: Option<&LocalQueue>) -> Findings {
    let mut findings = Findings::default();
    weight(queue.spec.fair_sharing.as_ref(), &mut findings);
    if let Some(old) = old.filter(|old| !old.spec.cluster_queue.is_empty()) {
        frozen("spec.clusterQueue", &queue.spec.cluster_queue, &old.spec.cluster_queue, ONCE_SET, &mut findings);
    } else if queue.spec.cluster_queue.is_empty() {
        findings.warn("spec.clusterQueue", "is empty, so this queue admits nothing");
    }
    findings
}

pub fn resource_flavor(flavor: &ResourceFlavor) -> Findings {
    let mut findings = Findings::default();
    let spec = &flavor.spec;
    syntax::check_labels("spec.nodeLabels", &spec.node_labels, &mut findings);
    tolerations("spec.tolerations", &spec.tolerations, &mut findings);
    let mut seen = HashSet::new();
    for (i, taint) in spec.node_taints.iter().enumerate() {
        let field = format!("spec.nodeTaints[{i}]");
        findings.check(&field, syntax::qualified_name(&taint.key).and(syntax::label_value(&taint.value)));
        effect(&field, &taint.effect, &mut findings);
        if !seen.insert((&taint.key, &taint.effect)) {
            findings.refuse(field, "repeats the key and effect of an earlier taint");
        }
    }
    if spec.topology_name.is_some() && spec.node_labels.is_empty() {
        findings.refuse("spec.topologyName", "needs at least one of spec.nodeLabels");
    }
    findings.check(format_args!("metadata.annotations[{}]", annotation::CAPACITY), flavor.capacity());
    unknown_annotations(&flavor.metadata, "ResourceFlavor", &[annotation::CAPACITY], &mut findings);
    findings
}

pub fn admission_check(check: &AdmissionCheck, old: Option<&AdmissionCheck>) -> Findings {
    let mut findings = Findings::default();
    if let Some(old) = old {
        frozen("spec.controllerName", &check.spec.controller_name, &old.spec.controller_name, ONCE_SET, &mut findings);
    }
    findings
}

fn resource_groups(
    groups: &[ResourceGroup],
    findings: &mut Findings,
    each_quota: impl Fn(&str, &ResourceQuota, &mut Findings),
) {
    let (mut resources, mut flavors) = (HashSet::new(), HashSet::new());
    for (g, group) in groups.iter().enumerate() {
        let field = format!("spec.resourceGroups[{g}]");
        for (r, resource) in group.covered_resources.iter().enumerate() {
            let field = format!("{field}.coveredResources[{r}]");
            findings.check(&field, syntax::qualified_name(resource));
            if !resources.insert(resource) {
                findings.refuse(field, format_args!("{resource:?} is covered twice"));
            }
        }
        if group.flavors.len() * group.covered_resources.len() > MAX_QUOTAS_IN_A_GROUP {
            findings.refuse(&field, format_args!("has more than {MAX_QUOTAS_IN_A_GROUP} pairs of flavor and resource"));
        }
        for (f, flavor) in group.flavors.iter().enumerate() {
            let field = format!("{field}.flavors[{f}]");
            if !flavors.insert(&flavor.name) {
                findings.refuse(format_args!("{field}.name"), format_args!("{:?} is in two groups", flavor.name));
            }
            if !flavor.resources.iter().map(|quota| &quota.name).eq(&group.covered_resources) {
                let reason = format!("must list the coveredResources in order: {}", group.covered_resources.join(", "));
                findings.refuse(format_args!("{field}.resources"), reason);
            }
            for (r, quota) in flavor.resources.iter().enumerate() {
                let field = format!("{field}.resources[{r}]");
                let quantities = limits(quota).chain([("nominalQuota", &quota.nominal_quota)]);
                for (name, _) in quantities.filter(|(_, quantity)| quantity.is_negative()) {
                    findings.refuse(format_args!("{field}.{name}"), "must not be negative");
                }
                each_quota(&field, quota, findings);
            }
        }
    }
    for (what, count) in [("flavors", flavors.len()), ("resources", resources.len())] {
        if count > MAX_NAMES {
            findings.refuse("spec.resourceGroups", format_args!("has {count} {what}; the most is {MAX_NAMES}"));
        }
    }
}

fn limits(quota: &ResourceQuota) -> impl Iterator<Item = (&'static str, &crate::Quantity)> {
    let limits = [("borrowingLimit", &quota.borrowing_limit), ("lendingLimit", &quota.lending_limit)];
    limits.into_iter().filter_map(|(name, limit)| Some((name, limit.as_ref()?)))
}

fn needs_parent(field: &str, quota: &ResourceQuota, missing: Option<&str>, findings: &mut Findings) {
    let Some(missing) = missing else { return };
    for (name, _) in limits(quota) {
        findings.refuse(format_args!("{field}.{name}"), format_args!("needs {missing}"));
    }
}

fn weight(sharing: Option<&FairSharing>, findings: &mut Findings) {
    if sharing.is_some_and(|sharing| sharing.weight.is_negative() || sharing.weight.nanos() == 1) {
        findings.refuse("spec.fairSharing.weight", "must be 0, or more than 1n");
    }
}
