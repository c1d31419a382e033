//! Which jobs are resized as they run, and how large they are.

use berth_api::{
    Findings, Meta,
    kueue::{
        is_copy, is_elastic,
        names::{annotation, label},
        validation,
    },
};
use berth_workload::prebuilt_name;

use crate::{
    job::{Job, State},
    kinds::{Adapter, to_value},
    scope::Scope,
};

pub(crate) fn asks_for_slices(adapter: &dyn Adapter, meta: &Meta) -> bool {
    adapter.is_resizable() && is_elastic(meta)
}

/// What a job with slices cannot ask for too.
pub(crate) fn conflict(meta: &Meta, job: &Job) -> Option<&'static str> {
    let names_a_level = job.roles.iter().any(|role| {
        let mut pod_set = role.pod_set.clone();
        pod_set.read_topology().is_ok() && pod_set.asked().names_a_level()
    });
    match () {
        () if prebuilt_name(meta).is_some() && !is_copy(meta) => Some(label::PREBUILT_WORKLOAD_NAME),
        () if meta.annotations.contains_key(annotation::JOB_MIN_PARALLELISM) => Some(annotation::JOB_MIN_PARALLELISM),
        () => names_a_level.then_some("a required, preferred or sliced topology"),
    }
}

impl Scope {
    /// `was_queued` is the job before this edit, if it was in a queue then.
    pub(crate) fn check_elastic(
        &self,
        adapter: &dyn Adapter,
        (meta, was_queued): (&Meta, Option<&Meta>),
        job: &Job,
        findings: &mut Findings,
    ) {
        if !adapter.is_resizable() {
            return validation::not_elastic(meta, findings);
        }
        let field = format!("metadata.annotations[{}]", annotation::ELASTIC_JOB);
        match meta.annotation(annotation::ELASTIC_JOB) {
            _ if was_queued.is_some_and(|old| is_elastic(old) != is_elastic(meta)) => {
                findings.refuse(field, "cannot change once the job is queued");
            }
            None | Some("false") => {}
            Some("true") => match (conflict(meta, job), adapter.resized_child()) {
                // One that is stored so runs without slices, and its controller must still be able to edit it.
                (Some(other), _)
                    if was_queued.is_some_and(|old| conflict(old, job).is_some()) && job.state != State::Suspended =>
                {
                    findings.warn(field, format_args!("has no effect together with {other}"));
                }
                (Some(other), _) => findings.refuse(field, format_args!("cannot go with {other}")),
                (None, Some(child)) if self.kind_named(child).is_none() => {
                    findings.warn(field, format_args!("has no effect while the kind {child} is not queued too"));
                }
                (None, _) => {}
            },
            Some(_) => findings.warn(field, "has no effect unless it is \"true\""),
        }
    }

    /// Gives a running job the counts of its children, which an autoscaler edits in its place.
    pub(crate) fn follow_children(&self, adapter: &dyn Adapter, meta: &Meta, job: &mut Job) {
        let Some(kind) = adapter.resized_child().and_then(|name| self.kind_named(name)) else { return };
        let mut children = kind.by_controller.get(&meta.uid);
        children.retain(|it| {
            job.state == State::Running && it.metadata.namespace == meta.namespace && !it.metadata.is_deleting()
        });
        let children = children.iter().filter_map(|child| kind.adapter.read(&to_value(child)).ok());
        let theirs: Vec<_> = children.flat_map(|child| child.roles).collect();
        for role in &mut job.roles {
            let counts = theirs.iter().filter(|it| it.pod_set.name == role.pod_set.name).map(|it| it.pod_set.count);
            if let Some(count) = counts.reduce(i32::saturating_add) {
                (role.pod_set.count, role.needed) = (count, count);
            }
        }
    }
}
