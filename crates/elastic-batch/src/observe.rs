//! One pass: from the caches to a plan.

use std::sync::Arc;

use berth_api::{
    Key,
    elastic::{ElasticBatchJob, KIND, Role, State, names::label::JOB_NAME},
    kueue::{Admission, PodSet, Workload, names::label},
};
use berth_runtime::{Index, Outcome};
use jiff::Timestamp;

use crate::{
    Elastic,
    check::check,
    cron,
    git_sync::GitSync,
    is_owned_by,
    member::Member,
    plan::{Observed, Request, plan, retire},
    render,
};

impl Elastic {
    pub(crate) async fn pass(self: Arc<Self>, key: Key) -> Outcome {
        let now = Timestamp::now();
        let job = self.jobs.get(&key).filter(|job| !job.metadata.is_deleting());
        let pods = self.pods.by(&Index::Tracked(JOB_NAME, key.clone()));
        let workloads = self.workloads.by(&Index::Controller(KIND.name.to_string(), key.clone()));
        let member =
            |pod| Member::of(pod, job.as_deref(), !pod.has_ended() && self.health.must_move(pod).is_some(), now);
        let (pods, workloads): (Vec<_>, Vec<_>) =
            (pods.iter().map(Arc::as_ref).map(member).collect(), workloads.iter().map(Arc::as_ref).collect());
        let Some(job) = &job else { return self.take_steps(&key, None, retire(&pods, &workloads)).await };

        let faults = check(job).errors;
        let mut fault = (!faults.is_empty()).then(|| faults.join("; "));
        if let Some(policy) =
            job.spec.cron_policy.as_ref().filter(|_| fault.is_none() && job.status.state() != Some(State::Failed))
        {
            let runs = self.jobs.by(&Index::Owner(job.metadata.uid.clone()));
            let runs: Vec<_> = runs.iter().map(Arc::as_ref).filter(|run| !run.metadata.is_deleting()).collect();
            return self.apply_tick(job, cron::tick(job, policy, &runs, now)).await;
        }
        let request = job.metadata.labels.contains_key(label::QUEUE_NAME).then(|| self.request(job, &mut fault));
        let service = self.services.get(&Key::new(key.namespace(), &render::service_name(&job.metadata)));
        let has_service = service.is_some_and(|service| is_owned_by(&service.metadata, &job.metadata));
        let lacks_flavor = |workload: &&Workload| {
            workload
                .reservation()
                .into_iter()
                .flat_map(Admission::flavors)
                .any(|name| self.flavors.named(name).is_none())
        };
        let flavorless = workloads.iter().copied().filter(lacks_flavor).map(|it| it.metadata.name.as_str()).collect();
        let seen =
            Observed { job, fault, request, pods, workloads, flavorless, has_service, is_elastic: self.with_queue };
        self.apply(job, plan(&seen, now)).await
    }

    fn request(&self, job: &ElasticBatchJob, fault: &mut Option<String>) -> Request {
        let mut pod_sets = Vec::new();
        for role in Role::ALL.into_iter().filter(|&role| job.spec.replica(role).is_some()) {
            match render::template(job, role, &self.config) {
                Ok(template) => pod_sets.push(PodSet::new(role.label().to_owned(), (&template).into(), 0)),
                Err(why) => drop(fault.get_or_insert(why)),
            }
        }
        let class = job.spec.scheduling_policy.as_ref().and_then(|policy| policy.priority_class_name.as_deref());
        let (gang, obstacle) = self.composer.workload(&KIND, &job.metadata, pod_sets, class.unwrap_or_default());
        Request { gang, obstacle: GitSync::obstacle(&job.metadata).or(obstacle) }
    }
}
