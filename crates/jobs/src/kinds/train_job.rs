//! TrainJobs. Trainer makes a suspended one's JobSet at once, from its runtime and its own settings, and the pod sets are
//! read from that. So they are right for any runtime and ML policy, also after the runtime has been edited.

use berth_api::{
    Key, Kind, json, kinds,
    kueue::{
        ManagedBy, PodSet,
        names::{annotation, label},
    },
};
use berth_runtime::Source;
use berth_workload::PodSetInfo;
use serde_json::{Value, json};

use super::{
    adapter::{Adapter, children},
    declared::Declared,
    train_runtime,
};
use crate::job::{Ending, Job, JobError, State};

static KIND: Kind = kinds::TRAIN_JOB;

/// The queue's entry in `spec.runtimePatches`. Kueue starts no job that lacks it, so a waiting job gets it too. The
/// webhook cannot do that: during a takeover Kueue's would add a second.
const MANAGER: &str = "kueue.x-k8s.io/manager";
const JOB_SET_SPEC: [&str; 3] = ["trainingRuntimeSpec", "template", "spec"];
const JOBS: &str = "replicatedJobs";

pub(super) struct TrainJob {
    pub(super) job_set: Declared,
}

impl Adapter for TrainJob {
    fn kind(&self) -> &Kind {
        &KIND
    }

    fn source(&self) -> Source {
        Source::optional(kinds::TRAIN_JOB)
    }

    fn managed_by(&self) -> Option<ManagedBy> {
        Some(ManagedBy::in_spec("trainer.kubeflow.org/trainjob-controller"))
    }

    fn child(&self) -> Option<&dyn Adapter> {
        Some(&self.job_set)
    }

    fn template_of_child(&self, job: &Value) -> Option<(Kind, Key)> {
        train_runtime::runtime_of(job)
    }

    fn foresee_child(&self, job: &Value, runtime: &Value) -> Option<Value> {
        train_runtime::job_set(job, runtime).ok()
    }

    /// It has no roles while it has no JobSet.
    fn read(&self, job: &Value) -> Result<Job, JobError> {
        let job_set = children(job).next().map(|child| self.job_set.read(child)).transpose()?;
        let (roles, active, ready) = job_set.map(|it| (it.roles, it.active, it.ready)).unwrap_or_default();
        let ended = |(r#type, succeeded): (&str, bool)| {
            let mut conditions = job["status"]["conditions"].as_array()?.iter();
            let end = conditions.find(|each| each["type"] == r#type && each["status"] == "True")?;
            Some(Ending::new(succeeded, end["message"].as_str().unwrap_or_default()))
        };
        Ok(Job {
            state: match job["spec"]["suspend"] == true {
                false => State::Running,
                // Trainer lets the patches change only once no Job is active.
                true if !active && (patch(job).is_none() || has_flavors(job)) => State::Stopping,
                true => State::Suspended,
            },
            ending: [("Complete", true), ("Failed", false)].into_iter().find_map(ended),
            deadline: job["spec"]["activeDeadlineSeconds"].as_i64().filter(|seconds| *seconds > 0),
            priority_class: String::new(),
            roles,
            active,
            ready,
        })
    }

    fn is_immutable(&self) -> bool {
        true
    }

    fn set_suspend(&self, job: &mut Value, suspend: bool) -> Result<(), JobError> {
        Ok(json::set(job, &["spec"], "suspend", suspend)?)
    }

    /// The patch has only the marks, which stay for the next start; the gate gives the pods the rest. Trainer 2.2.0
    /// takes a new patch only from a job that stays suspended, so that is a step of its own.
    fn start(&self, job: &mut Value, infos: &[PodSetInfo]) -> Result<(), JobError> {
        let marks = |PodSetInfo { update, .. }: &PodSetInfo| {
            marked(&update.name, &json!({"labels": update.labels, "annotations": update.annotations}))
        };
        let (wanted, present): (Vec<_>, _) = (infos.iter().map(marks).collect(), patched_jobs(job));
        // Trainer's webhook may add empty fields.
        let stated = |job: &Value| {
            let meta = &job["template"]["spec"]["template"]["metadata"];
            [&job["name"], &meta["labels"], &meta["annotations"]].map(Value::clone)
        };
        if present.iter().map(stated).eq(wanted.iter().map(stated)) {
            return self.set_suspend(job, false);
        }
        set_patched_jobs(job, wanted)
    }

    /// The marks stay. Trainer's apply to the JobSet is refused if it empties the pods' `metadata`, and the JobSet would
    /// then keep Kueue's flavors.
    fn stop(&self, job: &mut Value, _: &[PodSet]) -> Result<(), JobError> {
        if self.read(job).is_ok_and(|job| job.state == State::Stopping) {
            let marks = |job: &Value| {
                marked(job["name"].as_str().unwrap_or_default(), &job["template"]["spec"]["template"]["metadata"])
            };
            set_patched_jobs(job, patched_jobs(job).iter().map(marks).collect())?;
        }
        self.suspend(job)
    }
}

/// The patch for one replicated Job, with no more of its pods' `metadata` than the marks.
fn marked(name: &str, metadata: &Value) -> Value {
    let only = |field: &str, key: &str| {
        metadata[field].get(key).map(|value| (key, value.clone())).into_iter().collect::<Value>()
    };
    let marks =
        json!({"labels": only("labels", label::POD_SET), "annotations": only("annotations", annotation::WORKLOAD)});
    json!({"name": name, "template": {"spec": {"template": {"metadata": marks}}}})
}

fn patch(job: &Value) -> Option<&Value> {
    job["spec"]["runtimePatches"].as_array()?.iter().find(|patch| patch["manager"] == MANAGER)
}

fn patched_jobs(job: &Value) -> &[Value] {
    let spec = patch(job).map(|patch| JOB_SET_SPEC.iter().fold(patch, |inner, field| &inner[field]));
    spec.and_then(|spec| spec[JOBS].as_array()).map_or(&[], Vec::as_slice)
}

fn set_patched_jobs(job: &mut Value, jobs: Vec<Value>) -> Result<(), JobError> {
    let patches = json::list(job, &["spec", "runtimePatches"])?;
    let position = patches.iter().position(|patch| patch["manager"] == MANAGER).unwrap_or_else(|| {
        patches.push(json!({"manager": MANAGER}));
        patches.len() - 1
    });
    Ok(json::set(&mut patches[position], &JOB_SET_SPEC, JOBS, jobs)?)
}

/// Whether Kueue has started it, whose patch has the flavors too.
fn has_flavors(job: &Value) -> bool {
    let mut specs = patched_jobs(job).iter().filter_map(|it| it["template"]["spec"]["template"]["spec"].as_object());
    specs.any(|spec| !spec.is_empty())
}
