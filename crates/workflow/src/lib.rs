//! The workflow controller: runs FlyteWorkflows as pods, under quota if they name a queue.
//!
//! A reconcile is a streak of rounds. Each round observes, plans and applies; what the plan could not know, such as a
//! task's outputs, is read between rounds. The status runs ahead in memory and is written a little later, which is
//! safe because all of it can be worked out again from the pods and the store, and nothing is deleted before then.

mod apply;
mod blobs;
mod config;
mod controller;
mod crd;
mod definitions;
mod error;
mod flyteadmin;
mod garbage_collector;
mod history;
mod metadata;
mod metrics;
mod notification;
mod operators;
mod persist;
mod plan;
mod reconcile;
mod reservations;
mod resource_quota;
mod schedule;
mod state;
mod unsaved;

use std::sync::{Arc, Once};

use berth_api::{
    Key, kinds,
    pod::{Pod, names::WORKFLOW},
};
use berth_flyteadmin::{Client, Config as Endpoint};
use berth_nodes::Health;
use berth_runtime::{Context, Controller, Source};
use berth_workload::Workloads;
use parking_lot::Mutex;

use self::{
    controller::Workflows,
    definitions::Definitions,
    flyteadmin::Admin,
    metadata::{owner, workflow_of},
    metrics::Metrics,
    notification::Notifier,
    operators::Operators,
    reservations::Reservations,
    schedule::Schedules,
    unsaved::Unsaved,
};

pub use self::{config::Config, crd::crds};

/// Leaves completed workflows out of the cache, once their history is saved.
const UNSAVED: &str = "!berth.dev/history";

/// Starts the controller and its garbage collector, unless no store is configured.
pub fn start(context: &Context, config: Config, endpoint: &Endpoint, health: &Health) {
    let storage = match config.open_storage() {
        Ok(Some(storage)) => storage,
        Ok(None) => return tracing::info!("workflow stays idle: workflow.storage.url is not set"),
        Err(cause) => return context.tasks.fail(cause),
    };
    let objects = context.watch(Source::from(kinds::FLYTE_WORKFLOW).labelled(UNSAVED));
    let workloads = Workloads::watch(context, &[], health.policy());
    // Each round reads all of a workflow's.
    workloads.store.pack_unless(|workload| owner(&workload.metadata).is_some());
    let schedules = Schedules::start(context, &objects);
    let runs = schedules.runs.clone();
    let controller = Controller::new(context, "workflow", config.rate_limit())
        .of(&objects)
        .related_when(&schedules.store, |it| it.status.last_schedule_time, move |it| runs.keys(it.metadata.key()))
        .related(&workloads.pods, |pod: &Pod| workflow_of(&pod.metadata))
        .owns(&workloads.store, kinds::FLYTE_WORKFLOW);
    health.wake_jobs(context, controller.queue(), &workloads.pods, workflow_of);
    let saver = history::controller(context, &objects);
    let connect = || Admin::new(Client::new(endpoint.clone()), controller.queue(), &context.metrics);
    let workflows = Arc::new(Workflows {
        admin: endpoint.is_set().then(connect),
        pods_by_workflow: workloads.pods.track("workflow", |pod| Some(Key::new(&pod.namespace, pod.label(WORKFLOW)?))),
        queue: controller.queue(),
        states: Mutex::default(),
        definitions: Definitions::default(),
        reservations: Reservations::new(controller.queue()),
        unsaved: Unsaved::new(saver.queue()),
        operators: Operators::new(context, controller.queue(), config.distributed_types.clone()),
        restored: Once::new(),
        metrics: Metrics::new(&context.metrics, objects.clone()),
        notifier: Notifier::start(context, &config.notifications, &objects),
        context: context.clone(),
        health: health.clone(),
        config,
        storage,
        objects,
        schedules,
        workloads,
    });
    garbage_collector::start(&workflows);
    history::start(saver, &workflows);
    controller.run(workflows, |workflows, key| async move { workflows.reconcile(key).await });
}
