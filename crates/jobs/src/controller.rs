//! The controller for one kind of job that has an adapter: observes, plans, and writes.

use std::sync::Arc;

use berth_api::{
    Key, Meta,
    event::COMPOSE_FAILED,
    kinds,
    kueue::{
        SliceRole, Workload, is_copy,
        names::{annotation, label, reason},
    },
    pod::Pod,
};
use berth_runtime::{ApiError, Change, Controller, Event, Indexer, Outcome, Priority, RateLimit, Store};
use berth_workload::{Lifecycle, LivePods, Step as WorkloadStep, pods_in_use, prebuilt_name, requested_name};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    elastic::{asks_for_slices, conflict},
    gate::{GateReport, JobState},
    job::{Job, JobError, State},
    kinds::{Adapter, JobObject, to_value, with_children},
    owners::Queueing,
    plan::{Growth, Observed, Step, first_slice, plan},
    scope::{Children, EnabledKind},
    state::Jobs,
};

/// How long a new job's controller has to make its child before the job's owner is told.
const CHILD_GRACE: SignedDuration = SignedDuration::from_secs(10);

const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(10);

pub(crate) struct JobKind {
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) adapter: Arc<dyn Adapter>,
    objects: Store<JobObject>,
    pub(crate) children: Option<Children>,
    by_prebuilt: Indexer<JobObject>,
}

pub(crate) fn start(jobs: &Arc<Jobs>, kind: &EnabledKind) -> Arc<JobKind> {
    let EnabledKind { adapter, objects, children, .. } = kind.clone();
    let (stores, by_namespace) = (&jobs.stores, objects.index_by_namespace());
    let by_prebuilt =
        objects.index("prebuilt", |job| Some(Key::new(&job.metadata.namespace, prebuilt_name(&job.metadata)?)));
    let this = Arc::new(JobKind { jobs: jobs.clone(), adapter, objects, children, by_prebuilt });
    let [by_workload, by_pod, by_workload_class, by_pod_class] = [(); 4].map(|()| this.clone());
    let mut controller = Controller::new(&this.jobs.context, this.adapter.name(), RateLimit::workers(16));
    if let Some(children) = &this.children {
        controller = controller.owns(&children.objects, this.adapter.kind().clone());
    }
    if let Some(child) = this.adapter.resized_child().and_then(|name| jobs.scope.kind_named(name)) {
        controller = controller.owns(&child.objects, this.adapter.kind().clone());
    }
    // A job that waits to grow is ready by its pods.
    let stage = |pod: &Pod| {
        (LivePods::stage(pod), pod.metadata.annotations.contains_key(annotation::SLICE_NAME) && pod.is("Ready"))
    };
    controller
        .of(&this.objects)
        .related(&stores.workloads, move |workload| by_workload.concerned_by(workload))
        .related_when(&stores.pods, stage, move |pod| by_pod.job_of(pod).or_else(|| by_pod.service_of(pod)))
        .related_when(
            &stores.namespaces,
            |namespace| namespace.metadata.labels.clone(),
            move |namespace| by_namespace.keys(&namespace.metadata.name),
        )
        .related(&stores.workload_classes, move |class| by_workload_class.naming_class(&class.metadata.name))
        .related(&stores.pod_classes, move |_| by_pod_class.without_workload())
        .run(this.clone(), JobKind::reconcile);
    this
}

impl JobKind {
    pub(crate) async fn queueing(&self, object: &JobObject) -> Result<Queueing, ApiError> {
        match self.adapter.exemption(object) {
            Some(_) => Ok(Queueing::Unmanaged),
            None => self.jobs.scope.queueing(&object.metadata).await,
        }
    }

    pub(crate) fn read(&self, meta: &Meta, object: &Value) -> Result<Job, JobError> {
        let job = self.adapter.read(object)?;
        if self.is_dispatched(object) {
            return self.read_dispatched(meta, object, job);
        }
        if job.ending.is_none() {
            self.check_manager(meta, object)?;
        }
        Ok(job)
    }

    /// By its Workload, or while there is none, by its owner.
    fn job_of(&self, pod: &Pod) -> Option<Key> {
        let workload = self.jobs.stores.workloads.get(&self.jobs.stores.members.workload_of(pod)?);
        workload.as_ref().map_or(&pod.metadata, |workload| &workload.metadata).controller_key(self.adapter.kind())
    }

    /// The Workload's job, that job's descendants, and any job that names it as prebuilt.
    fn concerned_by(&self, workload: &Workload) -> Vec<Key> {
        let mut keys = self.by_prebuilt.keys(workload.metadata.key());
        keys.extend(workload.base_key().into_iter().flat_map(|base| self.by_prebuilt.keys(base)));
        keys.extend(workload.metadata.controller_key(self.adapter.kind()));
        if let Some(owner) = workload.metadata.controller() {
            keys.extend(self.jobs.scope.descendants(&owner.uid, self.adapter.kind()));
        }
        keys
    }

    // Priority classes change seldom, so these two scan.
    fn naming_class(&self, class: &str) -> Vec<Key> {
        let names_it = |job: &&Arc<JobObject>| job.metadata.label(label::PRIORITY_CLASS) == Some(class);
        self.objects.all().iter().filter(names_it).map(|job| job.metadata.key()).collect()
    }

    fn without_workload(&self) -> Vec<Key> {
        self.objects
            .all()
            .iter()
            .map(|job| job.metadata.key())
            .filter(|key| self.workloads_of(key).is_empty())
            .collect()
    }

    /// Includes those of an earlier job of the same name.
    fn workloads_of(&self, key: &Key) -> Vec<Arc<Workload>> {
        let mut workloads = self.jobs.workloads.of_job(self.adapter.kind(), key);
        workloads
            .sort_by_key(|workload| (!workload.holds_quota(), workload.metadata.created(), workload.metadata.key()));
        workloads
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> Outcome {
        let object = self.objects.get(&key).filter(|object| !object.metadata.is_deleting());
        let is_own = |workload: &Arc<Workload>| {
            object.as_ref().is_some_and(|job| workload.metadata.is_controlled_by(&job.metadata))
        };
        let workloads = self.workloads_of(&key);
        // It would count again if its successor gave its quota up first. The queue is about to finish it.
        if workloads.iter().any(|workload| workload.role_among(&workloads) == SliceRole::Superseded) {
            return Ok(None);
        }
        let (own, mut abandoned): (Vec<_>, Vec<_>) = workloads.into_iter().partition(is_own);
        let mut wakes = Vec::new();
        // A replacement ends before its base.
        abandoned.sort_by_key(|workload| workload.is_admitted());
        for workload in abandoned {
            wakes.extend(self.finish_orphan(&key, &workload).await?);
        }

        if let Some(object) = &object {
            if self.adopt_slice(&object.metadata, &own).await? {
                return Ok(wakes.into_iter().min());
            }
            let queueing = self.queueing(object).await?;
            let has_clusters = |kind: &str| self.jobs.scope.service_clusters(kind).is_some();
            if queueing == Queueing::Queued && has_clusters(&self.adapter.kind().name) {
                return Ok(wakes.into_iter().chain(self.sync_service(object, &own).await?).min());
            }
            let [own, replacements, past] = [SliceRole::Current, SliceRole::Replacement, SliceRole::Past]
                .map(|role| own.iter().filter(|it| it.role_among(&own) == role).cloned().collect::<Vec<_>>());
            let is_queued = queueing == Queueing::Queued;
            self.clear_past(past, is_queued && own.iter().any(|it| !it.metadata.is_deleting())).await?;
            if !is_queued {
                self.withdraw_all(&replacements).await?;
            }
            let mut own = own.iter().map(Arc::as_ref);
            wakes.extend(match &queueing {
                Queueing::Queued => self.sync(object, own.next(), &replacements).await?,
                // It cleans up after its owner, whose deletion waits for it.
                Queueing::Covered { is_deleting: true, .. } => None,
                // A workflow has a Workload for each task, and deletes this itself when its own must stop.
                Queueing::Covered { owner, .. } if owner.kind == kinds::FLYTE_WORKFLOW.name => None,
                Queueing::Covered { owner, .. } if has_clusters(&owner.kind) => None,
                Queueing::Covered { owner, .. } => self.hold_child(object, owner).await?,
                Queueing::TooDeep => {
                    self.record(object, &Event::warning("JobNestingTooDeep", "Its chain of owners is too long"));
                    self.edit(object, &to_value(object), |job| self.adapter.suspend(job), None).await?
                }
                Queueing::Unmanaged => {
                    let workload = requested_name(self.adapter.kind(), &object.metadata);
                    self.jobs.lift_all(&Key::new(key.namespace(), &workload)).await?
                }
            });
            for surplus in own {
                wakes.extend(self.discard(surplus, JobState::Gone).await?);
            }
        }
        Ok(wakes.into_iter().min())
    }

    pub(crate) async fn sync(
        &self,
        object: &JobObject,
        owned: Option<&Workload>,
        replacements: &[Arc<Workload>],
    ) -> Outcome {
        let (jobs, kind, meta) = (&self.jobs, self.adapter.kind(), &object.metadata);
        let mut value =
            self.children.as_ref().map_or_else(|| to_value(object), |all| with_children(object, &all.of(&meta.uid)));
        let is_dispatched = self.is_dispatched(&value);
        let read =
            if is_dispatched { self.read_foreseen(meta, &mut value, owned).await? } else { self.read(meta, &value) };
        let mut job = match read {
            Ok(job)
                if let Some(child) = self.adapter.child().filter(|_| job.roles.is_empty() && job.ending.is_none()) =>
            {
                let due = berth_api::after(meta.created(), CHILD_GRACE);
                if owned.is_none() && job.state != State::Running && Timestamp::now() < due {
                    return Ok(Some(due));
                }
                let cause = match self.adapter.template_of_child(&value).filter(|_| is_dispatched) {
                    Some((kind, key)) => JobError::NoTemplate(format!("{} {}", kind.name, key.name())),
                    None => JobError::NoChild(child.kind().name.to_string()),
                };
                return self.hold_unreadable(object, &value, owned, &cause).await;
            }
            Ok(job) => job,
            Err(cause) => {
                self.withdraw_all(replacements).await?;
                return self.hold_unreadable(object, &value, owned, &cause).await;
            }
        };
        let has_slices = asks_for_slices(&*self.adapter, meta) && conflict(meta, &job).is_none();
        if has_slices {
            jobs.scope.follow_children(&*self.adapter, meta, &mut job);
        }
        let prebuilt = prebuilt_name(meta).and_then(|name| jobs.stores.workloads.get(&Key::new(&meta.namespace, name)));
        let workload = owned.or(prebuilt.as_deref().filter(|workload| workload.metadata.owner_references.is_empty()));
        let mut request =
            jobs.workloads.request(kind, meta, job.pod_sets(), &job.priority_class).with_deadline(job.deadline);
        if has_slices {
            let marks = first_slice(&request.metadata);
            request.metadata.annotations.extend(marks);
        }
        if owned.is_none() && workload.is_none() && jobs.stores.workloads.get(&request.metadata.key()).is_some() {
            let note = format!("Workload {} belongs to something else", request.metadata.name);
            self.record(object, &Event::warning("WorkloadNameConflict", note));
        }
        let state = job.ending.as_ref().map_or(JobState::Active, |ending| JobState::Ended { keep: ending.keep });
        let mut usage = jobs.usage(&workload.map_or(&request.metadata, |workload| &workload.metadata).key(), workload);
        let gate = match owned {
            Some(workload) => jobs.gate_pods(workload, state, &mut usage).await,
            None => GateReport::default(),
        };
        if is_dispatched {
            // The flavors here say nothing of the worker's nodes, so its start adds nothing to it.
            usage.infos = Ok(Vec::new());
        }
        let (now, is_copy) = (Timestamp::now(), is_copy(meta));
        job.ready |= owned.is_some_and(|base| {
            Growth { job: &job, base, replacements, is_copy, now }.is_ready_as_admitted(&usage.pods)
        });
        let seen = Observed {
            job: &job,
            request: &request,
            workload,
            has_infos: job.state != State::Running
                || is_dispatched
                || usage.infos.as_ref().is_ok_and(|infos| self.adapter.has_infos(&value, infos)),
            infos: usage.infos,
            is_immutable: self.adapter.is_immutable(),
            pods: LivePods::among(&usage.pods, now),
            in_use: workload.map(|workload| pods_in_use(workload, &usage.pods, now)).unwrap_or_default(),
            gate: gate.state,
            keep_deactivated: jobs.config.keep_deactivated,
        };

        let mut step = plan(&seen, now);
        if let Some(base) = owned {
            step = Growth { job: &job, base, replacements, is_copy, now }.plan(step, || self.name_after(base, meta));
        }
        let wake = match step {
            Step::Workload(step) => jobs.apply(step, Some((kind, meta))).await,
            Step::Start(infos) => {
                let queue = workload.and_then(Workload::reservation).map_or("", |admission| &admission.cluster_queue);
                let event = (job.state != State::Running)
                    .then(|| Event::normal("Started", format!("Admitted by ClusterQueue {queue}")));
                let start = |job: &mut Value| match is_dispatched {
                    true => self.adapter.set_suspend(job, false),
                    false => self.adapter.start(job, &infos).and_then(|()| self.gate_for_kueue(meta, job)),
                };
                self.edit(object, &value, start, event).await
            }
            Step::Stop { original, why } => {
                let event = (job.state == State::Running).then(|| Event::normal("Stopped", why));
                self.edit(object, &value, |job| self.adapter.stop(job, &original), event).await
            }
            Step::DeleteJob => {
                jobs.context.writer.send(&self.objects, Change::delete(meta), Priority::Routine).await?;
                Ok(self.record(
                    object,
                    &Event::normal("Deleted", "Its Workload was deactivated, and its retention is over"),
                ))
            }
        };
        gate.outcome(wake?)
    }

    /// A job whose size cannot be told must not run, and gives its quota back.
    async fn hold_unreadable(
        &self,
        object: &JobObject,
        value: &Value,
        owned: Option<&Workload>,
        cause: &JobError,
    ) -> Outcome {
        self.record(object, &Event::warning(COMPOSE_FAILED, cause.to_string()));
        // Only the Workload knows the templates as they were, so it stays until they are restored or cannot be.
        if let Some(workload) = owned.filter(|workload| workload.holds_quota()) {
            let stopped = self.edit(object, value, |job| self.adapter.stop(job, &workload.spec.pod_sets), None).await;
            let stored = self.objects.get(&object.metadata.key());
            let has_changed = stored.is_none_or(|stored| stored.metadata.version() != object.metadata.version());
            if has_changed || stopped.as_ref().is_err_and(|error| !error.is_permanent()) {
                return stopped;
            }
        }
        self.edit(object, value, |job| self.adapter.suspend(job), None).await?;
        let ended = JobState::Ended { keep: SignedDuration::ZERO };
        match owned {
            // It is the only record of a hold, and the job may become readable again.
            Some(workload) if !workload.spec.active && !workload.is_finished() && !workload.metadata.is_deleting() => {
                let (gate, lifecycle) = self.wind_down(workload, ended).await;
                gate.outcome(self.jobs.apply(lifecycle.release().unwrap_or(WorkloadStep::Wait(None)), None).await?)
            }
            Some(workload) => self.discard(workload, ended).await,
            None => Ok(cause.is_of_another_object().then(|| berth_api::after(Timestamp::now(), LOOK_AGAIN))),
        }
    }

    /// Runs the gate for a Workload whose pods no suspend flag stops, such as one that its job has no more use for. The
    /// pods can outlive the job, and hold the quota until they stop.
    pub(crate) async fn wind_down<'a>(&self, workload: &'a Workload, job: JobState) -> (GateReport, Lifecycle<'a>) {
        let mut usage = self.jobs.usage(&workload.metadata.key(), Some(workload));
        let (gate, now) = (self.jobs.gate_pods(workload, job, &mut usage).await, Timestamp::now());
        let pods = if workload.holds_quota() { LivePods::among(&usage.pods, now) } else { LivePods::None };
        (gate, Lifecycle { workload, pods, now })
    }

    async fn finish_orphan(&self, key: &Key, workload: &Workload) -> Outcome {
        let (gate, lifecycle) = self.wind_down(workload, JobState::Gone).await;
        let step = lifecycle.finish(reason::OWNER_NOT_FOUND, "The job no longer exists");
        if matches!(step, WorkloadStep::SetStatus(..)) {
            // Finishing cannot be undone, and the job may be missing only from a cache that lags.
            let live: Option<berth_api::Object> = self.jobs.context.api.get(self.adapter.kind(), key).await?;
            if live.is_some_and(|job| workload.metadata.is_controlled_by(&job.metadata) && !job.metadata.is_deleting())
            {
                return Ok(None);
            }
        }
        gate.outcome(self.jobs.apply(step, None).await?)
    }

    /// Removes a Workload that its job no longer needs: a second one, or that of a job that has left its queue.
    pub(crate) async fn discard(&self, workload: &Workload, job: JobState) -> Outcome {
        let (gate, lifecycle) = self.wind_down(workload, job).await;
        let step = if workload.is_finished() { lifecycle.remove_finalizer() } else { lifecycle.discard() };
        gate.outcome(self.jobs.apply(step, None).await?)
    }

    pub(crate) async fn edit(
        &self,
        object: &JobObject,
        before: &Value,
        change: impl FnOnce(&mut Value) -> Result<(), JobError>,
        done: Option<Event>,
    ) -> Outcome {
        let mut after = before.clone();
        if let Err(cause) = change(&mut after) {
            return Ok(self.record(object, &Event::warning("FailedUpdate", cause.to_string())));
        }
        let Some(change) = Change::edit(&object.metadata, before, &after) else { return Ok(None) };
        let change = if before["status"] == after["status"] { change } else { change.to_status() };
        let (recorder, kind) = (&self.jobs.context.recorder, self.adapter.kind());
        let refused = |error: &ApiError| recorder.record_refusal(kind, &object.metadata, "FailedUpdate", error);
        let stored =
            self.jobs.context.writer.send(&self.objects, change, Priority::Urgent).await.inspect_err(refused)?;
        if stored.is_some_and(|stored| stored.metadata.version() == object.metadata.version()) {
            let note = "The API server dropped the change; the kind's schema may lack a field that is declared for it";
            return Ok(self.record(object, &Event::warning("FailedUpdate", note)));
        }
        Ok(done.and_then(|event| self.record(object, &event)))
    }

    /// Records an Event. Returns no wake-up, so that it can end a reconcile.
    fn record(&self, object: &JobObject, event: &Event) -> Option<Timestamp> {
        self.jobs.context.recorder.record(self.adapter.kind(), &object.metadata, event);
        None
    }
}
