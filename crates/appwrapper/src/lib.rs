//! The `appwrapper` controller: creates a wrapper's objects, watches their health, retries, and cleans up.
//!
//! It knows nothing of quota. A queue holds a wrapper back with `spec.suspend` and reads its conditions.

mod apply;
mod config;
mod observe;
mod plan;
mod render;
mod signal;
mod tolerance;
mod webhook;

use std::sync::Arc;

use berth_api::{Key, Kind, Meta, Object, RawJson, appwrapper::names::label, kinds, pod::Pod};
use berth_runtime::{Context, Controller, Counters, Health, Index, Pace, Source, Store, webhook::Webhook};

pub use self::config::Config;

/// The form in which the `queue` controller caches jobs, so that the two share their watches.
type Raw = Object<RawJson, RawJson>;

struct Wrappers {
    context: Context,
    config: Config,
    health: Health,
    stored: Store<Raw>,
    pods: Store<Pod>,
    /// One for each wrappable kind but Pod.
    components: Vec<Store<Raw>>,
    phases: Counters,
}

/// Starts the controller and returns its webhooks.
pub fn start(context: &Context, config: Config, health: &Health) -> Vec<Webhook> {
    let watch = |kind| context.watch(Source::optional(kind).labelled(label::APP_WRAPPER));
    let this = Arc::new(Wrappers {
        stored: context.watch(kinds::APP_WRAPPER),
        pods: context.watch(kinds::POD),
        components: config.kinds().filter(|kind| *kind != kinds::POD).map(watch).collect(),
        phases: context.metrics.counters("appwrapper_phase", "Times that an AppWrapper has entered a phase."),
        context: context.clone(),
        health: health.clone(),
        config,
    });
    let controller =
        Controller::new(context, "appwrapper", Pace::workers(16)).of(&this.stored).related(&this.pods, tracker);
    let controller = this
        .components
        .iter()
        .fold(controller, |controller, store| controller.related(store, |component| owner(&component.metadata)));
    let pods = this.pods.clone();
    health.wake(context, controller.queue(), move |node| {
        pods.by(&Index::Node(node.to_owned())).into_iter().filter_map(|pod| tracker(&pod))
    });
    controller.run(this.clone(), Wrappers::pass);
    webhook::all(&this)
}

fn tracker(pod: &Pod) -> Option<Key> {
    pod.metadata.label(label::APP_WRAPPER).map(|name| Key::new(&pod.metadata.namespace, name))
}

fn owner(component: &Meta) -> Option<Key> {
    let owner = component.controller().filter(|owner| kinds::APP_WRAPPER.is(&owner.api_version, &owner.kind));
    // A restore from a backup may drop the owner.
    let name = owner.map(|owner| owner.name.as_str()).or(component.label(label::APP_WRAPPER))?;
    Some(Key::new(&component.namespace, name))
}

impl Wrappers {
    fn store(&self, kind: &Kind) -> Option<&Store<Raw>> {
        self.components.iter().find(|store| store.kind() == kind)
    }
}
