//! The `elastic-batch` controller.
//!
//! A job's `Worker.replicas` are its work: each index must succeed once. A queued job has one Workload for its gang,
//! which is the AIMaster and the minimum of workers, and an opportunistic Workload for each worker above that.

mod apply;
mod check;
mod config;
mod cron;
mod git_sync;
mod member;
mod metrics;
mod observe;
mod plan;
mod render;
mod restart;
mod state;
mod webhook;

use std::sync::Arc;

use berth_api::elastic::{ElasticBatchJob, KIND, job_of, names::label};
use berth_nodes::Health;
use berth_runtime::{Context, Controller, RateLimit, Source, webhook::Webhook};
use berth_workload::Workloads;

pub use self::config::Config;
use self::{render::SERVICE, state::Elastic};

/// Starts the controller and returns its webhooks. `with_queue` says whether the `queue` controller runs too.
pub fn start(
    context: &Context,
    config: Config,
    health: &Health,
    workloads: Workloads,
    with_queue: bool,
) -> Vec<Webhook> {
    let (jobs, services) = (context.watch(KIND), context.watch(Source::metadata(SERVICE).labelled(label::GROUP_NAME)));
    // Each reconcile reads all of a job's.
    workloads.store.pack_unless(|workload| workload.metadata.controller_key(&KIND).is_some());
    let controller = Controller::new(context, "elastic-batch", RateLimit::workers(8))
        .of(&jobs)
        .related_when(&jobs, |run: &ElasticBatchJob| run.status.has_ended(), |run| run.metadata.controller_key(&KIND))
        .related(&workloads.pods, |pod| job_of(&pod.metadata))
        .owns(&workloads.store, KIND)
        .owns(&services, KIND);
    // A job may be waiting for its priority class. Those change seldom, so a scan will do.
    let all = jobs.clone();
    let controller = workloads.on_new_class(controller, move || all.each().map(|job| job.metadata.key()).collect());
    health.wake_jobs(context, controller.queue(), &workloads.pods, job_of);
    let this = Arc::new(Elastic {
        pods_by_job: workloads.pods.track("elastic-job", job_of),
        runs_by_template: jobs.index_by_controller_uid(),
        metrics: metrics::Metrics::new(context, &jobs),
        queue: controller.queue(),
        context: context.clone(),
        health: health.clone(),
        with_queue,
        jobs,
        workloads,
        services,
        config,
    });
    controller.run(this.clone(), Elastic::reconcile);
    webhook::all(&this)
}
