//! Gathers what [`plan`] needs for one Workload, and makes its writes.

use std::sync::Arc;

use berth_api::{
    Key, PodRequests,
    event::NO_QUOTA_FOR_POD,
    kinds,
    kueue::{
        Eviction, Workload,
        names::{annotation, reason},
    },
    pod::{Pod, PodTemplate},
};
use berth_runtime::{ApiError, Change, Event, Outcome, Priority, write_all};
use berth_workload::{InjectError, PodSetInfo, without_gates, write_status};
use jiff::Timestamp;
use serde_json::json;

use super::plan::{GATES, JobState, Observed, Recharge, Starts, Step, gated, plan};
use crate::{plan::GateState, state::Jobs};

/// The pods that carry a Workload's name, and what its admission gives them.
pub(crate) struct Usage {
    pub(crate) pods: Vec<Arc<Pod>>,
    pub(crate) infos: Result<Vec<PodSetInfo>, InjectError>,
}

/// What the job's own plan needs to know.
#[derive(Debug, Default)]
pub(crate) struct GateReport {
    pub(crate) state: GateState,
    wake: Option<Timestamp>,
    /// One pod's failure holds up nothing else, so it is kept for the end of the reconcile.
    error: Option<ApiError>,
}

impl GateReport {
    /// The outcome of a reconcile whose other work wants to be woken at `wake`.
    pub(crate) fn outcome(self, wake: Option<Timestamp>) -> Outcome {
        self.error.map_or(Ok(self.wake.into_iter().chain(wake).min()), Err)
    }
}

impl Jobs {
    /// `key` is that of the Workload, which may be yet to be made.
    pub(crate) fn usage(&self, key: &Key, workload: Option<&Workload>) -> Usage {
        let infos = workload.map_or(Ok(Vec::new()), |workload| self.workloads.pod_set_infos(workload));
        Usage { pods: self.workloads.pods_of(key), infos }
    }

    /// Leaves in `usage` the pods as they are afterwards. Calls for one Workload must not overlap each other or its
    /// release, which a pod could otherwise outlast.
    pub(crate) async fn gate_pods(&self, workload: &Workload, job: JobState, usage: &mut Usage) -> GateReport {
        let (key, now) = (workload.metadata.key(), Timestamp::now());
        let pods: Vec<_> = usage.pods.iter().filter(|pod| !pod.is_managed()).cloned().collect();
        let seen = Observed {
            places: self.places(workload),
            job,
            pods: &pods,
            infos: usage.infos.as_deref().unwrap_or_default(),
            stopping_since: self.stopping_since.lock().get(&key).copied(),
            hosts: &|host| self.workloads.host(host),
        };
        let step = plan(&seen, now);
        if matches!(step, Step::AwaitStop(_) | Step::Stop { .. }) {
            self.stopping_since.lock().entry(key.clone()).or_insert(now);
        } else if seen.stopping_since.is_some() {
            self.stopping_since.lock().remove(&key);
        }
        let report = match step {
            Step::Start(starts) | Step::AwaitStop(starts) if starts.pods.is_empty() => {
                return self.start_pods(starts).await;
            }
            Step::Start(starts) | Step::AwaitStop(starts) => self.start_pods(starts).await,
            Step::Recharge(recharge) => {
                GateReport { error: self.recharge(workload, recharge).await.err(), ..GateReport::default() }
            }
            Step::Stop { pods, why } => {
                let error = write_all(pods.into_iter().map(|pod| self.delete_pod(pod, why))).await.err();
                GateReport { state: GateState::Overdue, wake: None, error }
            }
        };
        usage.pods = self.workloads.pods_of(&key);
        report
    }

    /// Starts the pods that were gated for a Workload just as their job left its queue.
    pub(crate) async fn lift_all(&self, workload: &Key) -> Outcome {
        let pods = self.workloads.pods_of(workload);
        let pods = gated(&pods).into_iter().map(|pod| (pod, without_gates(pod, &GATES))).collect();
        self.start_pods(Starts { pods, ..Starts::default() }).await.outcome(None)
    }

    async fn start_pods(&self, starts: Starts<'_>) -> GateReport {
        let Starts { pods, refused, misplaced, has_conflict, wake } = starts;
        for (pod, why) in refused {
            let event = Event::warning(NO_QUOTA_FOR_POD, format!("{why}, so the pod stays gated"));
            self.context.recorder.record(&kinds::POD, &pod.metadata, &event);
        }
        let lifts = pods.iter().map(|(pod, started)| {
            let stored = json!({"metadata": pod.metadata, "spec": pod.spec});
            self.write_pod(&pod.metadata, Change::edit(&pod.metadata, &stored, started), Priority::Urgent)
        });
        let lifted = write_all(lifts).await;
        let error = lifted.and(write_all(misplaced.into_iter().map(|pod| self.replace_pod(pod))).await).err();
        GateReport { state: if has_conflict { GateState::Conflict } else { GateState::Nothing }, wake, error }
    }

    async fn delete_pod(&self, pod: &Pod, why: &str) -> Result<(), ApiError> {
        self.write_pod(&pod.metadata, Some(Change::delete(&pod.metadata)), Priority::Urgent).await?;
        let event = Event::warning("Stopped", format!("{why}, and the job's controller has not stopped the pod"));
        self.context.recorder.record(&kinds::POD, &pod.metadata, &event);
        Ok(())
    }

    /// Records the pods' size and evicts the Workload, which keeps its place in its queue.
    pub(crate) async fn recharge(&self, workload: &Workload, recharge: Recharge) -> Result<(), ApiError> {
        let (writer, workloads) = (&self.context.writer, &self.stores.workloads);
        let Recharge { pod_set, excess, message } = recharge;
        // What the namespace's defaults explain is left out, so that the charge falls again if they go.
        let template = workload.spec.pod_sets.iter().find(|each| each.name == pod_set);
        let spec = template.and_then(|each| each.template.read::<PodTemplate>().ok()).unwrap_or_default().spec;
        let defaults = self.pod_defaults(&workload.metadata.namespace, &spec);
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
