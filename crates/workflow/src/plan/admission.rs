//! Quota for a task: one Workload for each attempt, which its relaunches share to keep its position in the queue.

use berth_api::{
    Labels, Meta, kinds,
    kueue::{
        PodSet, TopologyRequest, Workload,
        names::{DEFAULT_LOCAL_QUEUE, RESOURCE_IN_USE, annotation, label, topology},
    },
    pod::names::WORKFLOW,
};
use berth_flyte::{
    names::NODE_ANNOTATION,
    status::{NodeStatus, TaskPhase},
};
use berth_workload::{StopReason, is_over};
use serde_json::{Value, json};

use super::{
    context::digest,
    output::Creation,
    planner::Planner,
    plugin::Gang,
    scope::Task,
    status::wait,
    step::{Advance, Progress, Stop},
};
use crate::metadata::{CACHE_KEY, QUEUE_LABELS};

/// On a Workload: a digest of what it was asked for, so that a task edited since cannot start a larger pod under it.
const SHAPE: &str = "berth.dev/pod-shape";

fn shape(pod: &Value) -> String {
    let spec = &pod["spec"];
    let containers = ["containers", "initContainers"].map(|list| {
        let all = spec[list].as_array().into_iter().flatten();
        all.map(|container| [&container["resources"], &container["restartPolicy"]]).collect::<Vec<_>>()
    });
    let fields =
        ["resources", "overhead", "runtimeClassName", "resourceClaims", "nodeSelector", "affinity", "tolerations"];
    digest(&[json!([containers, fields.map(|field| &spec[field])]).to_string().as_bytes()])[..16].to_owned()
}

fn gang_shape(gang: &Gang) -> String {
    let sets = gang.sets.iter().map(|set| json!([set.name, set.count, shape(gang.template(set)), set.added_container]));
    digest(&[sets.collect::<Value>().to_string().as_bytes()])[..16].to_owned()
}

fn take_queue_labels(pod: &mut Value) -> Labels {
    let mut taken = Labels::new();
    if let Some(labels) = pod["metadata"]["labels"].as_object_mut() {
        for key in QUEUE_LABELS {
            taken.extend(labels.remove(key).and_then(|value| Some((key.to_owned(), value.as_str()?.to_owned()))));
        }
    }
    taken
}

/// For the pod's Workload. Of its annotations, only those that ask for a placement are kept.
fn template(pod: &Value) -> Value {
    let mut template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    let annotations = pod["metadata"]["annotations"].as_object().into_iter().flatten();
    for (key, value) in annotations.filter(|(key, _)| key.starts_with(topology::PREFIX)) {
        template["metadata"]["annotations"][key] = value.clone();
    }
    template
}

fn pod_sets(pod: &Value, gang: Option<&Gang>) -> Vec<PodSet> {
    let Some(gang) = gang else { return vec![PodSet::new(PodSet::default_name(), (&template(pod)).into(), 1)] };
    let pod_sets = gang.sets.iter().map(|set| {
        let mut pods = template(gang.template(set));
        if let Some(containers) = pods["spec"]["containers"].as_array_mut() {
            containers.extend(set.added_container.clone());
        }
        let pod_set = PodSet::new(set.name.clone(), (&pods).into(), set.count.try_into().unwrap_or(i32::MAX));
        PodSet { topology_request: set.index_label.map(TopologyRequest::ranked_by), ..pod_set }
    });
    pod_sets.collect()
}

/// Whose the task is, and how long it may run and is expected to.
fn user_and_times(workflow: &Meta, task: &Task, pod: &Value) -> impl Iterator<Item = (String, String)> {
    let timeout = [task.node.execution_deadline.get(), task.node.active_deadline.get()].into_iter().flatten().min();
    let seconds = timeout.map(|timeout| timeout.as_secs().saturating_add((timeout.subsec_nanos() > 0).into()));
    let expected = pod["metadata"]["annotations"][annotation::EXPECTED_RUN_TIME].as_str();
    let stated = [
        (annotation::SUBMITTER, workflow.annotation(annotation::SUBMITTER).map(str::to_owned)),
        (annotation::ACTIVE_DEADLINE_SECONDS, seconds.map(|seconds| seconds.to_string())),
        (annotation::EXPECTED_RUN_TIME, expected.map(str::to_owned)),
    ];
    stated.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)))
}

fn provisioning_parameters(pod: &Value) -> impl Iterator<Item = (String, String)> {
    let all = pod["metadata"]["annotations"].as_object().into_iter().flatten();
    let parameters = all.filter(|(key, _)| key.starts_with(annotation::PROVISIONING_PARAMETER));
    parameters.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
}

fn is_runnable(workload: &Workload) -> bool {
    berth_workload::may_run(workload) && workload.spec.active
}

impl Planner<'_> {
    /// Gets a task that has no pod its quota, if it needs any, and then its pod, or the object that an operator makes its pods from.
    pub(super) fn admit(&mut self, task: &Task, pod_name: String, status: &mut NodeStatus) -> Advance {
        let (meta, children) = (self.observed.meta, self.observed.children);
        let identity = [meta.uid.as_bytes(), task.ctx.folder.as_str().as_bytes(), &status.attempts.to_be_bytes()];
        let stem = task.ctx.pod_name(&meta.name, status.attempts);
        let name = format!("flyteworkflow-{stem}-{}", &digest(&identity)[..10]);
        let waiting = |status: &mut _, queue: &str| {
            Ok(wait(status, TaskPhase::WaitingForResources, &format!("Waiting for quota in queue {queue}")))
        };

        let workload = children.workloads.get(&name);
        if let Some(eviction) = workload.and_then(|workload| workload.deactivation_by_queue()) {
            return Err(Stop::user(&eviction.reason, &eviction.message));
        }
        if let Some(earlier) = children.waiting_for(&task.ctx.path) {
            // The status may be behind the run whose pod that is.
            if self.may_have_run(task, &pod_name, status)? {
                return Ok(self.relaunch(status, String::new()));
            }
            // A new Workload would undo a person's deactivation.
            if let Some(workload) = workload.filter(|it| !children.charged_to(it).have_stopped() || !it.spec.active) {
                self.plan.in_use.workloads.insert(name);
                return waiting(status, &workload.spec.queue_name);
            }
            // The wait may now be long, and quota that came meanwhile would go unused.
            self.plan.in_use.outdated.insert(name);
            return Ok(wait(status, TaskPhase::WaitingForResources, &earlier));
        }
        if let Some(workload) = workload {
            let is_unusable = is_over(workload) || children.missing_flavor.contains(&name);
            let is_occupied = !children.charged_to(workload).have_stopped();
            // The status may be behind a later run, which has ended or is the very pod that uses the quota.
            if (is_unusable || (is_occupied && is_runnable(workload))) && self.may_have_run(task, &pod_name, status)? {
                return Ok(self.relaunch(status, String::new()));
            }
            let in_use = &mut self.plan.in_use;
            (if is_unusable { &mut in_use.outdated } else { &mut in_use.workloads }).insert(name.clone());
            // An earlier pod of this attempt uses the quota until it has stopped.
            if is_unusable || !is_runnable(workload) || is_occupied {
                return waiting(status, &workload.spec.queue_name);
            }
        }
        for name in [&pod_name, &name] {
            if let Some(progress) = self.creation_blocker(name, status)? {
                return Ok(progress);
            }
        }

        self.has_room()?;
        let mut pod = self.pod_body(task, &pod_name, status)?;
        let cache_key = self.serial_key(task)?;
        if let Some(key) = &cache_key {
            pod["metadata"]["annotations"][CACHE_KEY] = json!(key);
        }
        let mut labels = take_queue_labels(&mut pod);
        if children.has_default_queue {
            labels.entry(label::QUEUE_NAME.into()).or_insert(DEFAULT_LOCAL_QUEUE.into());
        }
        let job = self.is_distributed(task).then(|| self.new_job(task, &pod, status)).transpose()?;
        let gang = job.as_ref().map(|job| &job.gang);
        let (queue, shape) = (labels.get(label::QUEUE_NAME).cloned(), gang.map_or_else(|| shape(&pod), gang_shape));
        if workload.is_none_or(|workload| workload.metadata.annotation(SHAPE) == Some(&shape)) {
            self.written += gang.map_or(&pod, |gang| &gang.spec).to_string().len();
        }
        match (workload, queue) {
            (None, None) => self.launch(task, pod_name, pod, job, None, status),
            (Some(workload), _) if workload.metadata.annotation(SHAPE) == Some(&shape) => {
                self.launch(task, pod_name, pod, job, Some(name), status)
            }
            (Some(_), _) => {
                self.plan.in_use.workloads.remove(&name);
                self.plan.in_use.outdated.insert(name);
                Ok(Progress::Waiting)
            }
            (None, Some(queue)) => {
                labels.extend([(label::JOB_UID.into(), meta.uid.clone()), (WORKFLOW.into(), meta.name.clone())]);
                let is_movable = children.is_movable.unwrap_or(pod["metadata"]["labels"][label::MOVABLE] == "true");
                labels.extend(is_movable.then(|| (label::MOVABLE.into(), "true".into())));
                let mut annotations =
                    Labels::from([(NODE_ANNOTATION.into(), task.ctx.path.clone()), (SHAPE.into(), shape)]);
                annotations.extend(cache_key.map(|key| (CACHE_KEY.into(), key)));
                annotations.extend(user_and_times(meta, task, &pod).chain(provisioning_parameters(&pod)));
                let metadata = Meta {
                    name,
                    namespace: meta.namespace.clone(),
                    labels,
                    annotations,
                    finalizers: vec![RESOURCE_IN_USE.into()],
                    owner_references: vec![meta.as_controller(&kinds::FLYTE_WORKFLOW)],
                    ..Meta::default()
                };
                self.plan.creations.push(Creation::Workload { metadata, pod_sets: pod_sets(&pod, gang) });
                waiting(status, &queue)
            }
        }
    }

    /// Why a pod that runs under this Workload must stop, if it must.
    pub(super) fn eviction(&self, name: &str) -> Option<String> {
        let workload = self.observed.children.workloads.get(name);
        Some(match workload.map_or(Some(StopReason::Deleted), |workload| StopReason::of(workload))? {
            StopReason::Deleted => "Its Workload was deleted".to_owned(),
            StopReason::Evicted(eviction) => format!("Evicted: {}", eviction.reason),
            StopReason::Finished | StopReason::NotAdmitted => "It lost its quota".to_owned(),
        })
    }
}
