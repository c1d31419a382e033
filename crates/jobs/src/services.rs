//! A RayService's clusters: the Workloads of those after the oldest, and the suspend flags, which only some versions of
//! KubeRay pass on.

use std::sync::Arc;

use berth_api::{Key, Meta, event::COMPOSE_FAILED, kueue::Workload, pod::Pod};
use berth_runtime::{Change, Event, Outcome, Priority};
use berth_workload::{Step, may_run, requested_name};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    children::resume_time,
    controller::JobKind,
    gate::JobState,
    job::State,
    kinds::{Adapter, JobObject, is_suspended, to_value},
    plan::{Charges, charges, cluster_workload_name, follow_edits, to_resume},
    scope::Children,
};

impl JobKind {
    pub(crate) async fn sync_service(&self, service: &JobObject, own: &[Arc<Workload>]) -> Outcome {
        let Some((children, adapter)) = self.children.as_ref().zip(self.adapter.child()) else { return Ok(None) };
        let (meta, clusters) = (&service.metadata, children.of(&service.metadata.uid));
        let runs = self.adapter.read(&to_value(service)).is_ok_and(|job| job.state == State::Running);
        let (running, to_suspend): (Vec<_>, Vec<_>) =
            clusters.iter().filter(|it| !is_suspended(it)).partition(|_| runs);
        let mut wakes = Vec::new();
        for cluster in to_suspend {
            self.suspend_cluster(children, cluster, true).await?;
        }

        let metas: Vec<_> = running.iter().map(|cluster| &cluster.metadata).collect();
        let Charges { main, further, surplus, forgone } =
            charges(&metas, own, &requested_name(self.adapter.kind(), meta));
        wakes.extend(self.sync(service, main.map(Arc::as_ref), &[]).await?);
        for (cluster, workload) in running.iter().skip(1).zip(further) {
            wakes.extend(self.sync_cluster(meta, adapter, cluster, workload.map(Arc::as_ref)).await?);
        }
        for name in surplus.iter().map(|workload| &workload.metadata.name).chain(&forgone) {
            // They would wait for ever, and KubeRay makes others if it still wants them.
            for pod in self.jobs.workloads.pods_of(&Key::new(&meta.namespace, name)) {
                let delete = (pod.is_gated() && !pod.metadata.is_deleting()).then(|| Change::delete(&pod.metadata));
                self.jobs.write_pod(&pod.metadata, delete, Priority::Routine).await?;
            }
        }
        for workload in surplus {
            wakes.extend(self.discard(workload, JobState::Ended { keep: SignedDuration::ZERO }).await?);
        }

        if let Some(workload) = main.filter(|it| runs && may_run(it)) {
            let specs: Vec<_> = clusters.iter().map(|cluster| cluster.spec.to_value()).collect();
            let kept = to_resume(&service.spec.to_value()["rayClusterConfig"], &specs);
            for (i, cluster) in
                clusters.iter().enumerate().filter(|(_, it)| is_suspended(it) && !it.metadata.is_deleting())
            {
                if kept != Some(i) {
                    self.jobs
                        .context
                        .writer
                        .send(&children.objects, Change::delete(&cluster.metadata), Priority::Urgent)
                        .await?;
                } else if let Some(due) = resume_time(workload).filter(|due| Timestamp::now() < *due) {
                    wakes.push(due);
                } else {
                    self.suspend_cluster(children, cluster, false).await?;
                }
            }
        }
        Ok(wakes.into_iter().min())
    }

    /// By the pod's cluster, since the Workload that it names may not exist.
    pub(crate) fn service_of(&self, pod: &Pod) -> Option<Key> {
        let clusters = &self.children.as_ref()?.objects;
        clusters.get(&pod.metadata.controller_key(clusters.kind())?)?.metadata.controller_key(self.adapter.kind())
    }

    /// Such a cluster is never suspended, since KubeRay 1.6 would resume it. Its pods wait at the gate instead.
    async fn sync_cluster(
        &self,
        service: &Meta,
        adapter: &dyn Adapter,
        cluster: &JobObject,
        workload: Option<&Workload>,
    ) -> Outcome {
        let about = Some((self.adapter.kind(), service));
        let job = match adapter.read(&to_value(cluster)) {
            Ok(job) => job,
            Err(cause) => {
                let event = Event::warning(COMPOSE_FAILED, format!("RayCluster {}: {cause}", cluster.metadata.name));
                return self.jobs.apply(Step::Blocked(event), about).await;
            }
        };
        let mut request = self.jobs.workloads.own_request(self.adapter.kind(), service, job.pod_sets(), "");
        request.metadata.name = cluster_workload_name(&cluster.metadata);
        let Some(workload) = workload else { return self.jobs.apply(request.create(), about).await };
        let (gate, lifecycle) = self.wind_down(workload, JobState::Active).await;
        let ready = || lifecycle.report_ready(job.ready, true).filter(|_| may_run(workload));
        let step = lifecycle.release().or_else(|| follow_edits(&request, lifecycle)).or_else(ready);
        gate.outcome(self.jobs.apply(step.unwrap_or(Step::Wait(None)), about).await?)
    }

    async fn suspend_cluster(&self, children: &Children, cluster: &JobObject, suspend: bool) -> Outcome {
        if !cluster.metadata.is_deleting() {
            let change = Change::merge(&cluster.metadata, json!({"spec": {"suspend": suspend}}));
            self.jobs.context.writer.send(&children.objects, change, Priority::Urgent).await?;
        }
        Ok(None)
    }
}
