//! KubeDL's metrics. Each step of a job's life counts once, when the status that records it is stored.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use berth_api::elastic::{ElasticBatchJob, JobStatus, KIND, Role, State};
use berth_runtime::{Context, Histograms, Store};
use jiff::Timestamp;

/// They only ever rise, but their names lack the `_total` that a counter must have, so they are served as gauges.
#[derive(Default)]
struct Totals {
    created: AtomicUsize,
    deleted: AtomicUsize,
    successful: AtomicUsize,
    failed: AtomicUsize,
    restarted: AtomicUsize,
}

pub(crate) struct Metrics {
    totals: Arc<Totals>,
    first_pod: Histograms,
    all_pods: Histograms,
}

impl Metrics {
    pub(crate) fn new(context: &Context, jobs: &Store<ElasticBatchJob>) -> Self {
        let totals = Arc::new(Totals::default());
        let (counted, leader) = (totals.clone(), context.clone());
        jobs.on_change(move |_, job| {
            _ = counted.deleted.fetch_add((job.is_none() && leader.is_leading()).into(), Relaxed)
        });

        let (read, jobs) = (totals.clone(), jobs.clone());
        context.metrics.gauges(move |gauges| {
            let states: Vec<_> =
                jobs.all().iter().filter(|job| job.spec.cron_policy.is_none()).map(|job| job.status.state()).collect();
            let among = |wanted: [State; 2]| states.iter().flatten().filter(|state| wanted.contains(state)).count();
            let figures = [
                ("kubedl_jobs_created", "Jobs created.", read.created.load(Relaxed)),
                ("kubedl_jobs_deleted", "Jobs deleted.", read.deleted.load(Relaxed)),
                ("kubedl_jobs_successful", "Jobs that succeeded.", read.successful.load(Relaxed)),
                ("kubedl_jobs_failed", "Jobs that failed.", read.failed.load(Relaxed)),
                ("kubedl_jobs_restarted", "Times that a job began to restart a worker.", read.restarted.load(Relaxed)),
                ("kubedl_jobs_running", "Jobs that are running.", among([State::Running, State::Restarting])),
                (
                    "kubedl_jobs_pending",
                    "Jobs that wait for quota or for a first pod.",
                    among([State::Created, State::Queuing]),
                ),
            ];
            for (name, help, value) in figures {
                gauges.count((name, help), &[("kind", "elasticbatchjob")], value);
            }
        });
        let delays =
            |name, help| context.metrics.histograms(name, help, vec![1.0, 5.0, 30.0, 120.0, 600.0, 3600.0, 21_600.0]);
        Self {
            totals,
            first_pod: delays(
                "kubedl_jobs_first_pod_launch_delay_seconds",
                "Time from a job's creation until a pod had a node.",
            ),
            all_pods: delays(
                "kubedl_jobs_all_pods_launch_delay_seconds",
                "Time from a job's creation until every index had started.",
            ),
        }
    }

    pub(crate) fn record(&self, job: &ElasticBatchJob, new: &JobStatus) {
        let (old, totals) = (&job.status, &self.totals);
        let entered = |state| new.state() == Some(state) && old.state() != Some(state);
        let steps = [
            (&totals.created, old.state().is_none() && job.spec.cron_policy.is_none()),
            (&totals.successful, entered(State::Succeeded)),
            (&totals.failed, entered(State::Failed)),
            (&totals.restarted, entered(State::Restarting)),
        ];
        for (total, happened) in steps {
            total.fetch_add(happened.into(), Relaxed);
        }

        let launched = |status: &JobStatus| -> u64 {
            let pods = Role::ALL
                .into_iter()
                .map(|role| status.of(role))
                .flat_map(|pods| [pods.active, pods.succeeded, pods.failed]);
            pods.map(u64::from).sum()
        };
        let all =
            Role::ALL.into_iter().map(|role| u64::from(job.spec.replicas(role)) + u64::from(new.of(role).failed)).sum();
        let age = Timestamp::now().duration_since(job.metadata.created()).as_secs_f64().max(0.0);
        for (histogram, pods) in [(&self.first_pod, 1), (&self.all_pods, all)] {
            if launched(old) < pods && launched(new) >= pods {
                histogram.observe(&[("kind", &KIND.name)], age);
            }
        }
    }
}
