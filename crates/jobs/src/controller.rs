//! The controller for one kind of job that has an adapter: observes, asks the protocol, and writes.

use std::sync::Arc;

use berth_api::{
    Key, Meta,
    kueue::{Workload, names::label},
    pod::Pod,
};
use berth_runtime::{ApiError, Change, Controller, Event, Index, LivePods, Outcome, Pace, Priority, Store};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    Jobs,
    gate::{JobState, Report, in_use},
    kinds::{Adapter, JobObject, check_manager, to_value},
    protocol::{Job, Observed, State, Step, WorkloadStep, plan, prebuilt_name, requested_name, retire},
    scope::Standing,
};

pub(crate) struct JobKind {
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) adapter: Arc<dyn Adapter>,
    pub(crate) objects: Store<JobObject>,
}

pub(crate) fn start(this: &Arc<JobKind>) {
    let stores = &this.jobs.stores;
    let [by_workload, by_pod, by_namespace, by_workload_class, by_pod_class] = [(); 5].map(|()| this.clone());
    Controller::new(&this.jobs.context, this.adapter.name(), Pace::workers(16))
        .of(&this.objects)
        .related(&stores.workloads, move |workload| by_workload.concerned_by(workload))
        .related_when(&stores.pods, LivePods::stage, move |pod| by_pod.job_of(pod))
        .related_when(
            &stores.namespaces,
            |namespace| namespace.metadata.labels.clone(),
            move |namespace| by_namespace.objects.keys_by(&Index::Namespace(namespace.metadata.name.clone())),
        )
        .related(&stores.workload_classes, move |class| by_workload_class.naming_class(&class.metadata.name))
        .related(&stores.pod_classes, move |_| by_pod_class.without_workload())
        .run(this.clone(), JobKind::pass);
}

impl JobKind {
    pub(crate) async fn standing(&self, object: &JobObject) -> Result<Standing, ApiError> {
        match self.adapter.exemption(object) {
            Some(_) => Ok(Standing::Unmanaged),
            None => self.jobs.scope.standing(&object.metadata).await,
        }
    }

    /// An error says why the job cannot be queued.
    pub(crate) fn read(&self, object: &Value) -> Result<Job, String> {
        let job = self.adapter.read(object)?;
        if job.ending.is_none() {
            check_manager(object)?;
        }
        Ok(job)
    }

    fn owner_of(&self, object: &Meta) -> Option<Key> {
        let owner = object.controller().filter(|owner| self.adapter.kind().is(&owner.api_version, &owner.kind))?;
        Some(Key::new(&object.namespace, &owner.name))
    }

    /// By its Workload, or while there is none, by its owner.
    fn job_of(&self, pod: &Pod) -> Option<Key> {
        let workload = self.jobs.stores.workloads.get(&LivePods::workload(pod)?);
        self.owner_of(workload.as_ref().map_or(&pod.metadata, |workload| &workload.metadata))
    }

    /// The Workload's job, that job's descendants, and any job that names it as prebuilt.
    fn concerned_by(&self, workload: &Workload) -> Vec<Key> {
        let mut keys = self.objects.keys_by(&Index::Prebuilt(workload.metadata.key()));
        keys.extend(self.owner_of(&workload.metadata));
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
        let mut workloads =
            self.jobs.stores.workloads.by(&Index::Controller(self.adapter.kind().name.to_string(), key.clone()));
        workloads.retain(|workload| self.owner_of(&workload.metadata).is_some());
        workloads
            .sort_by_key(|workload| (!workload.holds_quota(), workload.metadata.created(), workload.metadata.key()));
        workloads
    }

    fn live_pods(&self, workload: &Key) -> LivePods {
        LivePods::of(&self.jobs.stores.pods, workload, Timestamp::now())
    }

    async fn pass(self: Arc<Self>, key: Key) -> Outcome {
        let object = self.objects.get(&key).filter(|object| !object.metadata.is_deleting());
        let is_own = |workload: &Arc<Workload>| {
            object
                .as_ref()
                .zip(workload.metadata.controller())
                .is_some_and(|(job, owner)| job.metadata.uid == owner.uid)
        };
        let (own, abandoned): (Vec<_>, Vec<_>) = self.workloads_of(&key).into_iter().partition(is_own);
        let mut wakes = Vec::new();
        for workload in abandoned {
            wakes.extend(self.retire(&key, &workload).await?);
        }

        if let Some(object) = &object {
            let standing = self.standing(object).await?;
            let mut own = own.iter().map(Arc::as_ref);
            wakes.extend(match &standing {
                Standing::Queued => self.drive(object, own.next()).await?,
                // It cleans up after its owner, whose deletion waits for it.
                Standing::Covered { is_leaving: true, .. } => None,
                Standing::Covered { kind, key, .. } => self.hold_child(object, kind, key).await?,
                Standing::TooDeep => {
                    self.tell(object, &Event::warning("JobNestingTooDeep", "Its chain of owners is too long"));
                    self.edit(object, &to_value(object), |job| self.adapter.suspend(job), None).await?
                }
                Standing::Unmanaged => {
                    let workload = requested_name(self.adapter.kind(), &object.metadata);
                    self.jobs.lift_all(Key::new(key.namespace(), &workload)).await?
                }
            });
            for surplus in own {
                wakes.extend(self.discard(surplus, JobState::Gone).await?);
            }
        }
        Ok(wakes.into_iter().min())
    }

    async fn drive(&self, object: &JobObject, owned: Option<&Workload>) -> Outcome {
        let (jobs, kind, meta) = (&self.jobs, self.adapter.kind(), &object.metadata);
        let value = to_value(object);
        let job = match self.read(&value) {
            Ok(job) => job,
            Err(cause) => return self.hold_unreadable(object, &value, owned, &cause).await,
        };
        let prebuilt = prebuilt_name(meta).and_then(|name| jobs.stores.workloads.get(&Key::new(&meta.namespace, name)));
        let workload = owned.or(prebuilt.as_deref().filter(|workload| workload.metadata.owner_references.is_empty()));
        let request = jobs.composer.request(kind, meta, job.pod_sets(), &job.priority_class);
        if owned.is_none() && workload.is_none() && jobs.stores.workloads.get(&request.metadata.key()).is_some() {
            let note = format!("Workload {} belongs to something else", request.metadata.name);
            self.tell(object, &Event::warning("WorkloadNameConflict", note));
        }
        let grants = workload.map_or(Ok(Vec::new()), |workload| jobs.composer.grants(workload));
        let state = job.ending.as_ref().map_or(JobState::Active, |ending| JobState::Ended { keep: ending.keep });
        let gate = match owned {
            Some(workload) => jobs.gate_pods(workload, state).await,
            None => Report::default(),
        };
        let key = workload.map_or(&request.metadata, |workload| &workload.metadata).key();
        let (pods, now) = (jobs.stores.pods.by(&Index::Workload(key)), Timestamp::now());
        let seen = Observed {
            job: &job,
            request: &request,
            workload,
            has_grants: job.state != State::Running
                || grants.as_ref().is_ok_and(|grants| self.adapter.has_grants(&value, grants)),
            grants,
            is_immutable: self.adapter.is_immutable(),
            pods: LivePods::among(&pods, now),
            in_use: workload.map(|workload| in_use(workload, &pods, now)).unwrap_or_default(),
            at_gate: gate.found,
            keep_deactivated: jobs.config.keep_deactivated,
        };

        let wake = match plan(&seen, now) {
            Step::Workload(step) => jobs.apply(step, Some((kind, meta, &request)), workload).await,
            Step::Start(grants) => {
                let queue = workload.and_then(Workload::reservation).map_or("", |admission| &admission.cluster_queue);
                let event = (job.state != State::Running)
                    .then(|| Event::normal("Started", format!("Admitted by ClusterQueue {queue}")));
                self.edit(object, &value, |job| self.adapter.start(job, &grants), event).await
            }
            Step::Stop { original, why } => {
                let event = (job.state == State::Running).then(|| Event::normal("Stopped", why));
                self.edit(object, &value, |job| self.adapter.stop(job, &original), event).await
            }
            Step::DeleteJob => {
                jobs.context.writer.send(&self.objects, Change::delete(meta), Priority::Routine).await?;
                Ok(self
                    .tell(object, &Event::normal("Deleted", "Its Workload was deactivated, and its retention is over")))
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
        cause: &str,
    ) -> Outcome {
        self.tell(object, &Event::warning("ErrWorkloadCompose", cause));
        // Only the Workload knows the templates as they were, so it stays until they are restored or cannot be.
        if let Some(workload) = owned.filter(|workload| workload.holds_quota()) {
            let stopped = self.edit(object, value, |job| self.adapter.stop(job, &workload.spec.pod_sets), None).await;
            let stored = self.objects.get(&object.metadata.key());
            let has_changed = stored.is_none_or(|stored| stored.metadata.version() != object.metadata.version());
            if has_changed || stopped.as_ref().is_err_and(|error| !error.is_lasting()) {
                return stopped;
            }
        }
        self.edit(object, value, |job| self.adapter.suspend(job), None).await?;
        match owned {
            Some(workload) => self.discard(workload, JobState::Ended { keep: SignedDuration::ZERO }).await,
            None => Ok(None),
        }
    }

    async fn retire(&self, key: &Key, workload: &Workload) -> Outcome {
        let gate = self.jobs.gate_pods(workload, JobState::Gone).await;
        let step = retire(workload, self.live_pods(&workload.metadata.key()), Timestamp::now());
        if matches!(step, WorkloadStep::Status(..)) {
            // Finishing cannot be undone, and the job may be missing only from a cache that lags.
            let live: Option<berth_api::Object> = self.jobs.context.api.get(self.adapter.kind(), key).await?;
            let owns = |job: &Meta| workload.metadata.controller().is_some_and(|owner| owner.uid == job.uid);
            if live.is_some_and(|job| owns(&job.metadata) && !job.metadata.is_deleting()) {
                return Ok(None);
            }
        }
        gate.outcome(self.jobs.apply(step, None, Some(workload)).await?)
    }

    /// Removes a Workload that its job no longer needs: a second one, or that of a job that has left its queue.
    async fn discard(&self, workload: &Workload, job: JobState) -> Outcome {
        let gate = self.jobs.gate_pods(workload, job).await;
        let step = match retire(workload, self.live_pods(&workload.metadata.key()), Timestamp::now()) {
            WorkloadStep::Status(..) => WorkloadStep::Delete { why: String::new() },
            step => step,
        };
        gate.outcome(self.jobs.apply(step, None, Some(workload)).await?)
    }

    pub(crate) async fn edit(
        &self,
        object: &JobObject,
        before: &Value,
        change: impl FnOnce(&mut Value) -> Result<(), String>,
        done: Option<Event>,
    ) -> Outcome {
        let mut after = before.clone();
        if let Err(cause) = change(&mut after) {
            return Ok(self.tell(object, &Event::warning("FailedUpdate", cause)));
        }
        let Some(change) = Change::edit(&object.metadata, before, &after) else { return Ok(None) };
        let change = if before["status"] == after["status"] { change } else { change.to_status() };
        let refused = |error: &ApiError| {
            if error.is_lasting() {
                self.tell(object, &Event::warning("FailedUpdate", error.to_string()));
            }
        };
        let stored =
            self.jobs.context.writer.send(&self.objects, change, Priority::Urgent).await.inspect_err(refused)?;
        if stored.is_some_and(|stored| stored.metadata.version() == object.metadata.version()) {
            let note = "The API server dropped the change; the kind's schema may lack a field that is declared for it";
            return Ok(self.tell(object, &Event::warning("FailedUpdate", note)));
        }
        Ok(done.and_then(|event| self.tell(object, &event)))
    }

    /// Records an Event. Returns no wake-up, so that it can end a pass.
    fn tell(&self, object: &JobObject, event: &Event) -> Option<Timestamp> {
        self.jobs.context.recorder.record(self.adapter.kind(), &object.metadata, event);
        None
    }
}
