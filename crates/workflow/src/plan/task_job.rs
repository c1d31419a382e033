//! Follows a distributed task's object and pods to their end.

use berth_api::pod::Pod;
use berth_flyte::{
    proto::{ContainerError, ErrorDocument, LiteralMap},
    status::{Failure, NodeStatus, shorten},
};
use berth_store::Path;
use jiff::{SignedDuration, Timestamp};

use super::{
    job::Job,
    output::Lookup,
    planner::Planner,
    plugin::JobState,
    pod_state::{PodState, may_run},
    scope::Task,
    step::{Advance, Progress, Stop, or_miss},
};
use crate::metadata::{AWAITED, REPLACEABLE};

/// For an operator to show that it runs. Spark's says nothing until it has submitted the application.
const OPERATOR_GRACE: SignedDuration = SignedDuration::from_mins(5);
/// For the other pods to end, once the operator has declared a success.
const EXIT_GRACE: SignedDuration = SignedDuration::from_secs(30);
/// Of the error files of one run, this many of the oldest are read.
const MAX_ERRORS: usize = 32;

impl Planner<'_> {
    pub(super) fn follow_job(&mut self, task: &Task, job: &Job, status: &mut NodeStatus) -> Advance {
        let in_use = &mut self.plan.in_use;
        in_use.jobs.insert(job.metadata.name.clone());
        in_use.pods.extend(job.pods.iter().map(|pod| pod.metadata.name.clone()));
        in_use.workloads.extend(job.workload().map(str::to_owned));
        self.mark_started(&job.metadata, status);

        if let JobState::Succeeded { at } = job.state
            && !self.awaits_pods(task, job, at, status)?
        {
            return self.collect(task, status);
        }
        if let Some(why) = self.displacement(job) {
            return Ok(self.relaunch(status, why));
        }
        // Its peers are about to fail, with errors that would pass for the task's own.
        let is_needed = |pod: &Pod| pod.status.phase != "Succeeded" && pod.metadata.annotation(REPLACEABLE).is_none();
        if let Some(pod) = job.pods.iter().find(|pod| pod.is("DisruptionTarget") && is_needed(pod)) {
            let message = format!("pod {} was taken off its node", pod.metadata.name);
            return Err(Stop::Retry(Failure::system("Interrupted", message)));
        }
        let note = match &job.state {
            JobState::Failed(failure) => return Err(self.cause_of_failure(task, job, failure, status)?),
            JobState::Succeeded { .. } => "Waiting for its other pods to end".to_owned(),
            JobState::Live { note, .. } => self.check_start(job)?.unwrap_or_else(|| note.clone()),
        };
        status.message = shorten(&note, 256);
        Ok(Progress::Running)
    }

    /// An elastic job succeeds with its first pod, while the one with the result may still be uploading it.
    fn awaits_pods(
        &mut self,
        task: &Task,
        job: &Job,
        succeeded_at: Option<Timestamp>,
        status: &NodeStatus,
    ) -> Result<bool, Stop> {
        let runs = |pod: &Pod| pod.status.phase == "Running" && may_run(pod);
        if !job.pods.iter().any(|pod| runs(pod) && pod.metadata.annotation(AWAITED).is_some()) {
            return Ok(false);
        }
        if succeeded_at.is_some_and(|at| !self.is_due(at.checked_add(EXIT_GRACE).ok())) {
            return Ok(true);
        }
        let written = or_miss(self.message::<LiteralMap>(&task.ctx.outputs(status)))?.unwrap_or_default();
        let is_whole = task.template.outputs().keys().all(|name| written.literals.contains_key(name));
        Ok(!is_whole && self.reported_error(task, status)?.is_none())
    }

    /// Why the whole gang must start again, through no fault of the task's.
    fn displacement(&self, job: &Job) -> Option<String> {
        let of_pods = || job.pods.iter().find_map(|pod| self.reason_to_move(pod));
        job.workload().and_then(|name| self.eviction(name)).or_else(of_pods)
    }

    /// Fails a job that cannot start, since no operator gives up on that. Returns what is holding it up.
    fn check_start(&mut self, job: &Job) -> Result<Option<String>, Stop> {
        let (observed, mut notes) = (self.observed, Vec::new());
        if !job.has_status
            && job.pods.is_empty()
            && self.is_due(job.metadata.created().checked_add(OPERATOR_GRACE).ok())
        {
            let (title, operator) = (job.title(), job.plugin.operator);
            let message = format!("{title} has had no status for {OPERATOR_GRACE:#}; check that {operator} is running");
            return Err(Stop::user("OperatorMissing", message));
        }
        for pod in job.pods.iter().filter(|pod| pod.status.phase == "Pending" && !pod.metadata.is_deleting()) {
            match PodState::of(pod, &observed.config.pods, observed.now) {
                PodState::Failed(stop) => return Err(stop),
                PodState::Live { note, deadline } => {
                    self.is_due(deadline);
                    // Each is gated for a moment, which is not worth a write.
                    notes.extend(Some(note).filter(|note| !note.is_empty() && !pod.is_gated()));
                }
                PodState::Succeeded => {}
            }
        }
        Ok(notes.into_iter().next())
    }

    /// Of those that the pods have each written. The later ones mostly tell of the loss of the first pod.
    pub(super) fn earliest_error(&mut self, folder: &Path) -> Result<Option<ContainerError>, Stop> {
        let Some(files) = self.observed.fetched.folders.get(folder) else {
            self.plan.lookups.insert(Lookup::Folder(folder.clone()));
            return Err(Stop::NeedsData);
        };
        let start = folder.join("error-");
        let files: Vec<_> =
            files.iter().filter(|it| it.as_str().starts_with(start.as_str())).take(MAX_ERRORS).collect();
        self.prefetch(files.iter().copied())?;
        // A pod may have been stopped as it wrote one.
        let errors = files.into_iter().filter_map(|file| self.message::<ErrorDocument>(file).ok()??.error);
        Ok(errors.min_by_key(|error| error.timestamp.map(|time| (time.seconds, time.nanos))).map(|error| {
            let message = match error.worker.as_str() {
                "" => error.message.clone(),
                pod => format!("pod {pod}: {}", error.message),
            };
            ContainerError { message, ..error }
        }))
    }

    /// A pod that ran out of memory wrote no error, and those of its peers are only the consequence.
    fn cause_of_failure(
        &mut self,
        task: &Task,
        job: &Job,
        failure: &Failure,
        status: &NodeStatus,
    ) -> Result<Stop, Stop> {
        let observed = self.observed;
        let failed = job.pods.iter().filter(|pod| pod.status.phase == "Failed" && !pod.metadata.is_deleting());
        let (mut out_of_memory, mut others): (Vec<_>, Vec<_>) = failed
            .filter_map(|pod| match PodState::of(pod, &observed.config.pods, observed.now) {
                PodState::Failed(stop) => Some(stop),
                _ => None,
            })
            .partition(|stop| matches!(stop, Stop::Retry(failure) if failure.code == "OOMKilled"));
        if let Some(stop) = out_of_memory.pop() {
            return Ok(stop);
        }
        let of_job =
            || Stop::Retry(Failure { message: format!("{}: {}", job.title(), failure.message), ..failure.clone() });
        Ok(self.reported_error(task, status)?.or(others.pop()).unwrap_or_else(of_job))
    }
}
