//! The Workload that a job asks for.

use berth_api::{
    DurationError, Kind, Labels, Meta, event,
    kueue::{
        PodSet, PriorityClassRef, TopologyError, Workload, WorkloadSpec, expected_run_time, is_copy,
        names::{RESOURCE_IN_USE, annotation, label},
    },
};
use berth_runtime::Event;
use sha1::{Digest, Sha1};

use crate::Step;

/// The Workload that a job should have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub metadata: Meta,
    pub spec: WorkloadSpec,
    /// Why it cannot be made yet. One that exists already lives on.
    pub obstacle: Option<ComposeError>,
    /// Whether the job names a Workload that someone else makes.
    pub prebuilt: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ComposeError {
    #[error("{kind} {name:?} does not exist")]
    PriorityClassNotFound { kind: &'static str, name: String },
    #[error("metadata.labels[{key}]: {0:?} is not a positive whole number", key = label::MAX_EXEC_TIME_SECONDS)]
    MaxExecutionTime(String),
    #[error("metadata.annotations[{key}]: {0}", key = annotation::EXPECTED_RUN_TIME)]
    ExpectedRunTime(DurationError),
    #[error("Workload {0} does not exist")]
    PrebuiltNotFound(String),
    #[error("pod set {0}: {1}")]
    Topology(String, TopologyError),
}

/// The name that Kueue would choose, so that either finds the other's Workloads.
pub fn workload_name(kind: &Kind, job: &Meta) -> String {
    slice_name(kind, job, "")
}

/// Another name for a Workload of the same job, for each `salt`.
pub fn slice_name(kind: &Kind, job: &Meta, salt: &str) -> String {
    // A copy on a worker cluster has the Workloads of its original.
    let uid = job.annotation(annotation::ORIGIN_UID).filter(|_| is_copy(job)).unwrap_or(&job.uid);
    let digest = Sha1::digest(format!("{}\n{}\n{}\n{uid}{salt}", kind.name, kind.group(), job.name));
    let stem = format!("{}-{}", kind.name.to_lowercase(), job.name);
    let suffix = u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) >> 12;
    format!("{}-{suffix:05x}", stem[..stem.floor_char_boundary(247)].trim_end_matches('.'))
}

pub fn prebuilt_name(job: &Meta) -> Option<&str> {
    job.annotation(label::PREBUILT_WORKLOAD_NAME).or(job.label(label::PREBUILT_WORKLOAD_NAME))
}

/// The name of the Workload that a job has, or will have.
pub fn requested_name(kind: &Kind, job: &Meta) -> String {
    prebuilt_name(job).map_or_else(|| workload_name(kind, job), str::to_owned)
}

/// Whether a job, or its Workload, may be restarted on other nodes.
pub fn is_movable(job: &Meta) -> bool {
    job.label(label::MOVABLE) == Some("true")
}

pub fn max_execution_time(job: &Meta) -> Result<Option<i32>, ComposeError> {
    let Some(text) = job.label(label::MAX_EXEC_TIME_SECONDS) else { return Ok(None) };
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0);
    seconds.map(Some).ok_or_else(|| ComposeError::MaxExecutionTime(text.to_owned()))
}

/// Both are in seconds.
pub fn raises_deadline(new: Option<i64>, old: Option<i64>) -> bool {
    old.is_some_and(|old| new.is_none_or(|new| new > old))
}

impl Request {
    pub(crate) fn new(
        kind: &Kind,
        job: &Meta,
        mut pod_sets: Vec<PodSet>,
        priority: Result<Option<(PriorityClassRef, i32)>, ComposeError>,
        copied_labels: &[String],
    ) -> Self {
        let mut labels = pick(&job.labels, copied_labels.iter().map(String::as_str));
        labels.insert(label::JOB_UID.to_owned(), job.uid.clone());
        let time_limit = max_execution_time(job);
        let topology = pod_sets.iter_mut().try_for_each(|pod_set| {
            pod_set.read_topology().map_err(|cause| ComposeError::Topology(pod_set.name.clone(), cause))
        });
        let obstacle = topology.err().or(priority.as_ref().err().or(time_limit.as_ref().err()).cloned());
        let obstacle = obstacle.or(expected_run_time(job).err().map(ComposeError::ExpectedRunTime));
        let copied = [annotation::ADMISSION_GATED_BY, annotation::SUBMITTER, annotation::EXPECTED_RUN_TIME];
        let parameters = job.annotations.keys().map(String::as_str);
        let parameters = parameters.filter(|key| key.starts_with(annotation::PROVISIONING_PARAMETER));
        let (class, priority) = priority.unwrap_or_default().unzip();
        let hold = (job.annotation(annotation::HOLD) == Some("true")).then_some(annotation::HOLD);
        let mut request = Self {
            metadata: Meta {
                name: requested_name(kind, job),
                namespace: job.namespace.clone(),
                labels,
                annotations: pick(&job.annotations, copied.into_iter().chain(hold).chain(parameters)),
                finalizers: vec![RESOURCE_IN_USE.to_owned()],
                owner_references: vec![job.as_controller(kind)],
                ..Meta::default()
            },
            spec: WorkloadSpec {
                pod_sets,
                queue_name: job.label(label::QUEUE_NAME).unwrap_or_default().to_owned(),
                priority: Some(priority.unwrap_or(0)),
                priority_class_ref: class,
                active: hold.is_none(),
                maximum_execution_time_seconds: time_limit.unwrap_or_default(),
                ..WorkloadSpec::default()
            },
            obstacle,
            prebuilt: prebuilt_name(job).is_some(),
        };
        request.set_movable(is_movable(job));
        request
    }

    pub fn set_movable(&mut self, is_movable: bool) {
        self.metadata.labels.remove(label::MOVABLE);
        self.metadata.labels.extend(is_movable.then(|| (label::MOVABLE.to_owned(), "true".to_owned())));
    }

    /// States the deadline that the job's own controller enforces, in seconds from its start.
    pub fn with_deadline(mut self, seconds: Option<i64>) -> Self {
        let seconds = seconds.map(|seconds| seconds.clamp(0, i32::MAX.into()).to_string());
        self.metadata.annotations.extend(seconds.map(|seconds| (annotation::ACTIVE_DEADLINE_SECONDS.into(), seconds)));
        self
    }

    /// Whether the job's deadline is now later than the one that its Workload states.
    pub fn outlasts(&self, workload: &Workload) -> bool {
        let deadline = |meta: &Meta| meta.annotation(annotation::ACTIVE_DEADLINE_SECONDS)?.parse().ok();
        raises_deadline(deadline(&self.metadata), deadline(&workload.metadata))
    }

    /// The step for a job that has no Workload.
    pub fn create(&self) -> Step {
        let Self { metadata, spec, .. } = self.clone();
        match &self.obstacle {
            _ if self.prebuilt => Step::blocked(&ComposeError::PrebuiltNotFound(metadata.name)),
            Some(obstacle @ ComposeError::PriorityClassNotFound { .. }) => {
                let event = Event::warning(event::COMPOSE_FAILED, obstacle.to_string());
                Step::Blocked(Event { action: Some(event::FIND_PRIORITY_CLASS), ..event })
            }
            Some(obstacle) => Step::blocked(obstacle),
            None => Step::Create(Box::new(Workload { metadata, spec, ..Workload::default() })),
        }
    }
}

fn pick<'a>(from: &Labels, keys: impl IntoIterator<Item = &'a str>) -> Labels {
    keys.into_iter().filter_map(|key| Some((key.to_owned(), from.get(key)?.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use berth_api::{
        kinds,
        kueue::{TopologyRequest, names::topology},
        syntax,
    };
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_missing_priority_class_is_marked_as_one() {
        let no_class = ComposeError::PriorityClassNotFound { kind: "PriorityClass", name: "a".into() };
        let cases = [(no_class, Some(event::FIND_PRIORITY_CLASS)), (ComposeError::MaxExecutionTime("0".into()), None)];
        for (obstacle, action) in cases {
            let step = Request { obstacle: Some(obstacle), ..Request::default() }.create();
            assert!(matches!(&step, Step::Blocked(event) if event.action == action), "{step:?}");
        }
    }

    #[test]
    fn a_request_takes_the_topology_from_the_templates_and_the_movable_label_from_the_job() {
        let request = |annotations: Value, movable: &str| {
            let template = json!({"metadata": {"annotations": annotations}});
            let topology_request = Some(TopologyRequest::ranked_by("index"));
            let pod_set = PodSet { topology_request, ..PodSet::new("w".into(), (&template).into(), 2) };
            let job = Meta { labels: [(label::MOVABLE.into(), movable.into())].into(), ..Meta::default() };
            Request::new(&kinds::JOB, &job, vec![pod_set], Ok(None), &[label::MOVABLE.into()])
        };
        let plain = request(json!({}), "false");
        assert_eq!(json!(plain.spec.pod_sets[0].topology_request), json!({"podIndexLabel": "index"}));
        assert_eq!(plain.metadata.label(label::MOVABLE), None);
        let racked = request(json!({topology::REQUIRED: "rack"}), "true");
        let want = json!({"podIndexLabel": "index", "required": "rack"});
        assert_eq!((json!(racked.spec.pod_sets[0].topology_request), is_movable(&racked.metadata)), (want, true));
        let blocked = request(json!({topology::SLICE_SIZE: "2"}), "").create();
        assert!(
            matches!(&blocked, Step::Blocked(event) if event.note.starts_with("pod set w: a slice")),
            "{blocked:?}"
        );
    }

    #[test]
    fn workloads_get_the_names_that_kueue_gives_them() {
        let job = |name: &str| Meta {
            name: name.into(),
            uid: "00000000-0000-0000-0000-000000000001".into(),
            ..Meta::default()
        };
        assert_eq!(workload_name(&kinds::JOB, &job("sample")), "job-sample-17ca4");
        assert_eq!(workload_name(&kinds::JOB, &job(&"a".repeat(253))).len(), 253);
        assert_eq!(syntax::dns_subdomain(&workload_name(&kinds::JOB, &job(&format!("{}.b", "a".repeat(242))))), Ok(()));
    }
}
