//! Gathers what [`plan`] needs for one Workload, and makes its writes.

use std::{collections::HashMap, sync::Arc};

use berth_api::{
    Key, PodRequests, kinds,
    kueue::{
        Eviction, Workload,
        names::{annotation, reason},
    },
    pod::{Pod, PodTemplate, names},
};
use berth_runtime::{ApiError, Change, Event, Index, Outcome, Priority, Store};
use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use super::{
    JobState, Places, Recharge,
    plan::{Observed, Starts, Step, gated, plan, without_gate},
};
use crate::{Jobs, protocol::AtGate, write_status};

/// When each Workload's pods were first seen to have to stop. It is not stored: a job's controller cannot be late
/// for a stop that no manager was there to ask for.
pub(crate) struct Gate {
    stopping_since: Arc<Mutex<HashMap<Key, Timestamp>>>,
}

impl Gate {
    pub(crate) fn new(workloads: &Store<Workload>) -> Self {
        let stopping_since = Arc::<Mutex<HashMap<_, _>>>::default();
        let times = stopping_since.clone();
        workloads.on_change(move |old, new| {
            if let (Some(gone), None) = (old, new) {
                times.lock().remove(&gone.metadata.key());
            }
        });
        Self { stopping_since }
    }
}

/// What the job's own plan needs to know.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) found: AtGate,
    wake: Option<Timestamp>,
    /// One pod's failure holds up nothing else, so it is kept for the end of the pass.
    error: Option<ApiError>,
}

impl Report {
    /// The outcome of a pass whose other work wants to be woken at `wake`.
    pub(crate) fn outcome(self, wake: Option<Timestamp>) -> Outcome {
        self.error.map_or(Ok(self.wake.into_iter().chain(wake).min()), Err)
    }
}

impl Jobs {
    /// Calls for one Workload must not overlap each other or its release, which a pod could otherwise outlast.
    pub(crate) async fn gate_pods(&self, workload: &Workload, job: JobState) -> Report {
        let (key, now) = (workload.metadata.key(), Timestamp::now());
        let mut pods = self.stores.pods.by(&Index::Workload(key.clone()));
        pods.retain(|pod| !pod.is_managed());
        let has_gated = pods.iter().any(|pod| pod.has_gate(names::QUOTA_GATE));
        let queue = self.stores.cluster_queue_of(workload);
        let seen = Observed {
            places: Places { workload, policy: &self.config.resources, queue: queue.as_ref().map(|it| &it.spec) },
            job,
            pods: &pods,
            grants: if has_gated { self.composer.grants(workload).unwrap_or_default() } else { Vec::new() },
            stopping_since: self.gate.stopping_since.lock().get(&key).copied(),
        };
        let step = plan(&seen, now);
        if matches!(step, Step::AwaitStop(_) | Step::Stop { .. }) {
            self.gate.stopping_since.lock().entry(key).or_insert(now);
        } else if seen.stopping_since.is_some() {
            self.gate.stopping_since.lock().remove(&key);
        }
        match step {
            Step::Start(starts) | Step::AwaitStop(starts) => self.start_pods(starts).await,
            Step::Recharge(recharge) => {
                Report { error: self.recharge(workload, recharge).await.err(), ..Report::default() }
            }
            Step::Stop { pods, why } => {
                let deletions = join_all(pods.into_iter().map(|pod| self.delete_pod(pod, why))).await;
                Report {
                    found: AtGate::Overdue,
                    error: deletions.into_iter().find_map(Result::err),
                    ..Report::default()
                }
            }
        }
    }

    /// Starts the pods that were gated for a Workload just as their job left its queue.
    pub(crate) async fn lift_all(&self, workload: Key) -> Outcome {
        let pods = self.stores.pods.by(&Index::Workload(workload));
        let pods = gated(&pods).into_iter().map(|pod| (pod, without_gate(pod, &[names::QUOTA_GATE]))).collect();
        self.start_pods(Starts { pods, ..Starts::default() }).await.outcome(None)
    }

    async fn start_pods(&self, Starts { pods, refused, has_conflict, wake }: Starts<'_>) -> Report {
        for (pod, why) in refused {
            let event = Event::warning("NoQuotaForPod", format!("{why}, so the pod stays gated"));
            self.context.recorder.record(&kinds::POD, &pod.metadata, &event);
        }
        let lifts = pods.iter().map(|(pod, started)| {
            let stored = json!({"metadata": pod.metadata, "spec": pod.spec});
            self.write_pod(pod, Change::edit(&pod.metadata, &stored, started), Priority::Urgent)
        });
        let error = join_all(lifts).await.into_iter().find_map(Result::err);
        Report { found: if has_conflict { AtGate::Conflict } else { AtGate::Nothing }, wake, error }
    }

    async fn delete_pod(&self, pod: &Pod, why: &str) -> Result<(), ApiError> {
        self.write_pod(pod, Some(Change::delete(&pod.metadata)), Priority::Urgent).await?;
        let event = Event::warning("Stopped", format!("{why}, and the job's controller has not stopped the pod"));
        self.context.recorder.record(&kinds::POD, &pod.metadata, &event);
        Ok(())
    }

    pub(crate) async fn write_pod(
        &self,
        pod: &Pod,
        change: Option<Change>,
        priority: Priority,
    ) -> Result<(), ApiError> {
        let Some(change) = change else { return Ok(()) };
        let written = self.context.writer.send(&self.stores.pods, change, priority).await;
        if let Some(refusal) = written.as_ref().err().filter(|error| error.is_lasting()) {
            let event = Event::warning("FailedUpdate", refusal.to_string());
            self.context.recorder.record(&kinds::POD, &pod.metadata, &event);
        }
        written.map(drop)
    }

    /// Records the pods' size and evicts the Workload, which keeps its place in its queue.
    pub(crate) async fn recharge(&self, workload: &Workload, recharge: Recharge) -> Result<(), ApiError> {
        let (writer, workloads) = (&self.context.writer, &self.stores.workloads);
        let Recharge { pod_set, excess, message } = recharge;
        // What the namespace's defaults explain is left out, so that the charge falls again if they go.
        let template = workload.spec.pod_sets.iter().find(|each| each.name == pod_set);
        let spec = template.and_then(|each| each.template.read::<PodTemplate>().ok()).unwrap_or_default().spec;
        let defaults = self.stores.pod_defaults(&workload.metadata.namespace, &spec);
        let expected = self.config.resources.charge(&spec, &defaults).unwrap_or_default();
        let known = PodRequests::of(&workload.metadata);
        let mut requests = known.clone();
        for (resource, amount) in excess {
            if expected.get(&resource).is_none_or(|expected| *expected < amount) {
                requests.record(&pod_set, &resource, amount);
            }
        }

        let mut evicted = workload.clone();
        if requests != known {
            let patch = json!({"metadata": {"annotations": {annotation::POD_REQUESTS: requests.to_annotation()}}});
            let stored = writer.send(workloads, Change::merge(&workload.metadata, patch), Priority::Urgent).await?;
            evicted = stored.map_or(evicted, Arc::unwrap_or_clone);
        }
        evicted.evict(&Eviction::new(reason::PODS_TOO_LARGE, message), Timestamp::now());
        write_status(writer, workloads, &evicted, Priority::Urgent).await
    }
}
