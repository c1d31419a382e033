//! One reconcile: from the caches to a plan.

use std::{collections::HashSet, sync::Arc};

use berth_api::{
    Finding, Key, Meta,
    elastic::{ElasticBatchJob, KIND, Role, State},
    kueue::{PodSet, Workload, is_copy, names::label},
    pod::Pod,
};
use berth_runtime::Outcome;
use berth_workload::{Request, Workloads, misplaced, prebuilt_name};
use jiff::Timestamp;

use crate::{
    check::check,
    cron,
    git_sync::GitSync,
    member::Member,
    plan::{Observed, plan, plan_deleted},
    render,
    state::Elastic,
};

impl Elastic {
    pub(crate) async fn reconcile(self: Arc<Self>, key: Key) -> Outcome {
        let now = Timestamp::now();
        let job = self.jobs.get(&key).filter(|job| !job.metadata.is_deleting());
        let pods = self.pods_by_job.get(&key);
        let mut workloads = self.workloads.of_job(&KIND, &key);
        workloads.extend(job.as_deref().and_then(|job| self.sent_gang(&job.metadata)));
        let stranded = self.stranded(&workloads);
        let must_move = |pod: &Pod| {
            stranded.contains(&pod.metadata.name) || (!pod.has_ended() && self.health.must_move(pod).is_some())
        };
        let member = |pod| Member::of(pod, job.as_deref(), must_move(pod), now);
        let (pods, workloads): (Vec<_>, Vec<_>) =
            (pods.iter().map(Arc::as_ref).map(member).collect(), workloads.iter().map(Arc::as_ref).collect());
        let Some(job) = &job else { return self.take_steps(&key, None, plan_deleted(&pods, &workloads, now)).await };

        let mut errors = check(job).errors;
        if let Some(policy) =
            job.spec.cron_policy.as_ref().filter(|_| errors.is_empty() && job.status.state() != Some(State::Failed))
        {
            let runs = self.runs_by_template.get(&job.metadata.uid);
            let runs: Vec<_> = runs.iter().map(Arc::as_ref).filter(|run| !run.metadata.is_deleting()).collect();
            return self.apply_tick(job, cron::tick(job, policy, &runs, now)).await;
        }
        let request = job.metadata.labels.contains_key(label::QUEUE_NAME).then(|| self.request(job, &mut errors));
        let service = self.services.get(&Key::new(key.namespace(), &render::service_name(&job.metadata)));
        let has_service = service.is_some_and(|service| service.metadata.is_controlled_by(&job.metadata));
        let flavorless = workloads.iter().filter(|workload| self.workloads.has_lost_flavor(workload));
        let flavorless = flavorless.map(|workload| workload.metadata.name.as_str()).collect();
        let seen = Observed {
            job,
            errors,
            password: GitSync::stored_password(&job.metadata),
            request,
            pods,
            workloads,
            flavorless,
            has_service,
            is_elastic: self.with_queue,
        };
        self.apply(job, plan(&seen, now)).await
    }

    /// The Workload that a MultiKueue manager has made for a copy, until that has adopted it.
    fn sent_gang(&self, job: &Meta) -> Option<Arc<Workload>> {
        let gang = self.workloads.store.get(&Key::new(&job.namespace, prebuilt_name(job).filter(|_| is_copy(job))?))?;
        (gang.metadata.owner_references.is_empty() && !gang.metadata.is_deleting()).then_some(gang)
    }

    /// The names of the pods that wait for a node on which they no longer have a place. A worker that runs stays
    /// while its node is well, since it may have come into the gang from a Workload of its own.
    fn stranded(&self, workloads: &[Arc<Workload>]) -> HashSet<String> {
        let mut names = HashSet::new();
        for workload in workloads {
            let pods = self.workloads.pods_of(&workload.metadata.key());
            let misplaced = misplaced(workload, &pods);
            let stranded =
                misplaced.into_iter().filter(|pod| pod.node_name().is_empty() || self.workloads.has_lost_node(pod));
            names.extend(stranded.map(|pod| pod.metadata.name.clone()));
        }
        names
    }

    fn request(&self, job: &ElasticBatchJob, errors: &mut Vec<Finding>) -> Request {
        let mut pod_sets = Vec::new();
        for role in Role::ALL.into_iter().filter(|&role| job.spec.replica(role).is_some()) {
            match render::template(job, role, &self.config) {
                Ok(template) => pod_sets.push(PodSet::new(role.label().to_owned(), (&template).into(), 0)),
                Err(why) if errors.is_empty() => errors.push(Finding::general(why)),
                Err(_) => {}
            }
        }
        let class = job.spec.scheduling_policy.as_ref().and_then(|policy| policy.priority_class_name.as_deref());
        let ask = if is_copy(&job.metadata) { Workloads::request } else { Workloads::own_request };
        let request = ask(&self.workloads, &KIND, &job.metadata, pod_sets, class.unwrap_or_default());
        request.with_deadline(job.spec.active_deadline_seconds)
    }
}
