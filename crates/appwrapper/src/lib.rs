//! The `appwrapper` controller: creates a wrapper's objects, watches their health, retries, and cleans up.
//!
//! It knows nothing of quota. A queue holds a wrapper back with `spec.suspend` and reads its conditions.

mod apply;
mod config;
mod observe;
mod plan;
mod render;
mod signal;
mod state;
mod tolerance;
mod webhook;

use std::sync::Arc;

use berth_api::{Key, Meta, appwrapper::names::label, kinds};
use berth_nodes::Health;
use berth_runtime::{Context, Controller, RateLimit, Source, webhook::Webhook};

pub use self::config::Config;
use self::state::Wrappers;

/// Starts the controller and returns its webhooks.
pub fn start(context: &Context, config: Config, health: &Health) -> Vec<Webhook> {
    let watch = |kind| context.watch(Source::optional(kind).labelled(label::APP_WRAPPER));
    let pods = context.watch(kinds::POD);
    let this = Arc::new(Wrappers {
        stored: context.watch(kinds::APP_WRAPPER),
        pods_by_wrapper: pods.track("appwrapper", labelled_wrapper),
        components: config.kinds().filter(|kind| *kind != kinds::POD).map(watch).collect(),
        phases: context.metrics.counters("appwrapper_phase", "Times that an AppWrapper has entered a phase."),
        context: context.clone(),
        health: health.clone(),
        pods,
        config,
    });
    let mut controller = Controller::new(context, "appwrapper", RateLimit::workers(16))
        .of(&this.stored)
        .related(&this.pods, |pod| labelled_wrapper(&pod.metadata));
    for store in &this.components {
        // A restore from a backup may drop the owner.
        let wrapper = |meta: &Meta| meta.controller_key(&kinds::APP_WRAPPER).or_else(|| labelled_wrapper(meta));
        controller = controller.related(store, move |component| wrapper(&component.metadata));
    }
    health.wake_jobs(context, controller.queue(), &this.pods, labelled_wrapper);
    controller.run(this.clone(), Wrappers::reconcile);
    webhook::all(&this)
}

fn labelled_wrapper(object: &Meta) -> Option<Key> {
    object.label(label::APP_WRAPPER).map(|name| Key::new(&object.namespace, name))
}
