//! The history of workflows that have ended, and the retention of all that is in the store.
//!
//! A workflow keeps its finalizer, and its place in the cache, until its history is saved. Both loops have workers of
//! their own, so no running workflow waits for either.

mod data;
mod logs;
mod references;
mod retention;
mod save;

use std::{sync::Arc, time::Duration};

use berth_api::{FlyteWorkflow, Key};
use berth_runtime::{Backoff, Context, Controller, RateLimit, Store};

use crate::{controller::Workflows, metadata::has_completed};

/// The loop that saves each workflow once it has completed.
pub(crate) fn controller(context: &Context, objects: &Store<FlyteWorkflow>) -> Controller {
    let backoff = Backoff { base: Duration::from_millis(250), max: Duration::from_secs(30) };
    let completed = |object: &FlyteWorkflow| has_completed(&object.metadata).then(|| object.metadata.key());
    Controller::new(context, "history", RateLimit { backoff, ..RateLimit::workers(4) }).related(objects, completed)
}

pub(crate) fn start(saver: Controller, workflows: &Arc<Workflows>) {
    saver.run(workflows.clone(), |workflows, key| async move { workflows.reconcile_history(key).await });
    if !workflows.config.retention.is_off() {
        let controller = Controller::new(&workflows.context, "retention", RateLimit::workers(1));
        controller.queue().add(Key::cluster("all"));
        controller.run(workflows.clone(), |workflows, _| async move { workflows.apply_retention().await });
    }
}
