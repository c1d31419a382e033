//! The workflow controller: runs FlyteWorkflows as pods, under quota if they name a queue.
//!
//! A pass is a streak of rounds. Each round observes, plans and applies; what the plan could not know, such as a
//! task's outputs, is read between rounds. The status runs ahead in memory and is written a little later, which is
//! safe because all of it can be worked out again from the pods and the store, and nothing is deleted before then.

mod apply;
mod collector;
mod config;
mod credentials;
mod flyteadmin;
mod memo;
mod metrics;
mod object;
mod observe;
mod pass;
mod persist;
mod plan;
mod pod;
mod reservations;

use std::{
    collections::HashMap,
    sync::{Arc, Once},
};

use berth_api::{
    Key, Meta, kinds,
    pod::{Pod, names::WORKFLOW},
};
use berth_flyteadmin::{Client, Config as Endpoint};
use berth_nodes::Health;
use berth_runtime::{Context, Controller, Indexer, Source, Store, WorkQueue};
use berth_workload::Workloads;
use parking_lot::Mutex;

pub use berth_store::{Path, Storage};
use berth_store::{Root, StorageError};

pub use self::{
    config::Config,
    object::{FlyteWorkflow, NODE_ANNOTATION, PRIMARY_CONTAINER, crds},
};
use self::{flyteadmin::Admin, memo::Memo, metrics::Metrics, reservations::Reservations};

/// Leaves completed workflows out of the cache.
const UNFINISHED: &str = "termination-status!=terminated";

struct Workflows {
    context: Context,
    config: Config,
    storage: Storage,
    admin: Option<Admin>,
    health: Health,
    objects: Store<FlyteWorkflow>,
    pods_by_workflow: Indexer<Pod>,
    workloads: Workloads,
    queue: WorkQueue,
    /// A pass takes its workflow's out, and puts it back.
    memos: Mutex<HashMap<Key, Memo>>,
    reservations: Reservations,
    /// Whether the reservations have been worked out from the work that an earlier manager began.
    restored: Once,
    metrics: Metrics,
}

/// Starts the controller and its garbage collector, unless no store is configured.
pub fn start(context: &Context, config: Config, endpoint: &Endpoint, health: &Health) {
    let storage = match config.open_storage() {
        Ok(Some(storage)) => storage,
        Ok(None) => return tracing::info!("workflow stays idle: workflow.storage.url is not set"),
        Err(cause) => return context.tasks.fail(format!("workflow.{cause}")),
    };
    let objects = context.watch(Source::from(kinds::FLYTE_WORKFLOW).labelled(UNFINISHED));
    let workloads = Workloads::watch(context, &[]);
    // Each round reads all of a workflow's.
    workloads.store.pack_unless(|workload| owner(&workload.metadata).is_some());
    let controller = Controller::new(context, "workflow", config.pace())
        .of(&objects)
        .related(&workloads.pods, |pod: &Pod| workflow_of(&pod.metadata))
        .owns(&workloads.store, kinds::FLYTE_WORKFLOW);
    health.wake_jobs(context, controller.queue(), &workloads.pods, owner);
    let connect = || Admin::new(Client::new(endpoint.clone()), controller.queue(), &context.metrics);
    let workflows = Arc::new(Workflows {
        admin: endpoint.is_set().then(connect),
        pods_by_workflow: workloads.pods.track("workflow", |pod| Some(Key::new(&pod.namespace, pod.label(WORKFLOW)?))),
        queue: controller.queue(),
        memos: Mutex::default(),
        reservations: Reservations::new(controller.queue()),
        restored: Once::new(),
        metrics: Metrics::new(&context.metrics, objects.clone()),
        context: context.clone(),
        health: health.clone(),
        config,
        storage,
        objects,
        workloads,
    });
    collector::start(&workflows);
    controller.run(workflows, |workflows, key| async move { workflows.pass(key).await });
}

fn owner(child: &Meta) -> Option<Key> {
    child.controller_key(&kinds::FLYTE_WORKFLOW)
}

/// A pod that was orphaned still has its finalizer, and is known by its label.
fn workflow_of(pod: &Meta) -> Option<Key> {
    let labelled = pod.label(WORKFLOW).filter(|_| pod.controller().is_none());
    owner(pod).or_else(|| labelled.map(|name| Key::new(&pod.namespace, name)))
}
