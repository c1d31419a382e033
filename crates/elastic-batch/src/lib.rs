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
mod webhook;

use std::sync::Arc;

use berth_api::{
    Key, Kind, Meta, Object,
    elastic::{ElasticBatchJob, KIND, job_of, names::label},
    kinds,
    kueue::{LocalQueue, ResourceFlavor, Workload},
    pod::Pod,
};
use berth_jobs::Composer;
use berth_runtime::{Context, Controller, Health, Index, Pace, Source, Store, WorkQueue, webhook::Webhook};

pub use self::config::Config;

const SERVICE: Kind = Kind::new("v1", "Service", "services");

struct Elastic {
    context: Context,
    config: Config,
    health: Health,
    composer: Composer,
    /// Whether the scheduler is ours. Kueue's would admit an opportunistic Workload as an ordinary one.
    with_queue: bool,
    jobs: Store<ElasticBatchJob>,
    workloads: Store<Workload>,
    pods: Store<Pod>,
    services: Store<Object>,
    local_queues: Store<LocalQueue>,
    flavors: Store<ResourceFlavor>,
    queue: WorkQueue,
    metrics: metrics::Metrics,
}

/// Starts the controller and returns its webhooks. `with_queue` says whether the `queue` controller runs too.
pub fn start(context: &Context, config: Config, health: &Health, composer: Composer, with_queue: bool) -> Vec<Webhook> {
    let (jobs, controller) = (context.watch(KIND), Controller::new(context, "elastic-batch", Pace::workers(8)));
    let this = Arc::new(Elastic {
        workloads: context.watch(Source::optional(kinds::WORKLOAD)),
        pods: context.watch(kinds::POD),
        services: context.watch(Source::metadata(SERVICE).labelled(label::GROUP_NAME)),
        metrics: metrics::Metrics::new(context, &jobs),
        local_queues: context.watch(Source::optional(kinds::LOCAL_QUEUE)),
        flavors: context.watch(Source::optional(kinds::RESOURCE_FLAVOR)),
        queue: controller.queue(),
        context: context.clone(),
        health: health.clone(),
        with_queue,
        jobs,
        composer,
        config,
    });
    let controller = controller
        .of(&this.jobs)
        .related_when(&this.jobs, |run| run.status.has_ended(), |run| owner(&run.metadata))
        .related(&this.pods, |pod| job_of(&pod.metadata))
        .related(&this.workloads, |workload| owner(&workload.metadata))
        .related(&this.services, |service| owner(&service.metadata));
    let (jobs, pods) = (this.jobs.clone(), this.pods.clone());
    // A job may be waiting for its priority class. Those change seldom, so a scan will do.
    let controller =
        this.composer.on_new_class(controller, move || jobs.all().iter().map(|job| job.metadata.key()).collect());
    health.wake(context, controller.queue(), move |node| {
        pods.by(&Index::Node(node.to_owned())).into_iter().filter_map(|pod| job_of(&pod.metadata))
    });
    controller.run(this.clone(), Elastic::pass);
    webhook::all(&this)
}

fn owner(object: &Meta) -> Option<Key> {
    let owner = object.controller().filter(|owner| KIND.is(&owner.api_version, &owner.kind))?;
    Some(Key::new(&object.namespace, &owner.name))
}

fn is_owned_by(object: &Meta, job: &Meta) -> bool {
    object.controller().is_some_and(|owner| owner.uid == job.uid)
}
