//! Records who submitted a job, in an annotation that no one else can set, change or remove, and holds them to the
//! priority classes that they may use.

mod attribution;
mod classes;
mod inheritance;
mod webhook;

use std::sync::Arc;

use berth_api::{Kind, kinds, kueue};
use berth_runtime::{
    Context,
    webhook::{Owner, Phase, Webhook},
};
use berth_workload::Policies;

use self::{
    classes::Classes,
    inheritance::Inheritance,
    webhook::{Recorder, WithQueue},
};
use crate::{Config, config::enabled};

/// Adds the recording to the webhooks of every kind of job. It comes last, so that it sees a default queue.
/// `queue` is the configuration of that controller, if it runs. `more` are kinds of job that have no other webhook.
pub fn record_submitters(
    context: &Context,
    mut hooks: Vec<Webhook>,
    queue: Option<&Config>,
    more: &[Kind],
) -> Vec<Webhook> {
    // A kind can have hooks from two controllers, and then is Berth's own to both.
    let mut recorded: Vec<(Kind, Owner)> = Vec::new();
    let is_for_job = |hook: &&mut Webhook| ![kueue::GROUP, kinds::QUEUE_POLICY.group()].contains(&hook.kind.group());
    for hook in hooks.iter_mut().filter(is_for_job).filter(|hook| hook.phase == Phase::Mutate) {
        hook.operations = operations(&hook.kind);
        match recorded.iter_mut().find(|(kind, _)| *kind == hook.kind) {
            Some((_, owner)) if hook.owner == Owner::Berth => *owner = Owner::Berth,
            Some(_) => {}
            None => recorded.push((hook.kind.clone(), hook.owner)),
        }
    }
    let owner = |kind: &Kind| if *kind == kinds::WORKFLOW_SCHEDULE { Owner::Berth } else { Owner::Other };
    recorded.extend(more.iter().map(|kind| (kind.clone(), owner(kind))));
    if let Some(Config { integrations, .. }) = queue {
        recorded.push((kinds::WORKLOAD, Owner::Berth));
        recorded.extend(integrations.enables("batch/job").then_some((kinds::CRON_JOB, Owner::Other)));
        recorded.extend(integrations.queues_pods().then_some((kinds::REPLICA_SET, Owner::Other)));
    }

    let with_queue = queue.map(|config| {
        // What a pod creates is the doing of its own ServiceAccount, and a schedule owns nothing.
        let owners = recorded.iter().map(|(kind, _)| kind.clone());
        let owners = owners.filter(|kind| ![kinds::POD, kinds::WORKFLOW_SCHEDULE].contains(kind));
        Arc::new(WithQueue {
            inheritance: Inheritance::new(context.api.clone(), owners.collect()),
            classes: Classes { policies: Policies::watch(context), adapters: enabled(&config.integrations) },
            queues_all: config.manage_jobs_without_queue_name,
        })
    });
    for (kind, owner) in recorded {
        let always = owner == Owner::Berth || more.contains(&kind);
        let recorder = Arc::new(Recorder { kind: kind.clone(), always, with_queue: with_queue.clone() });
        if kind == kinds::POD {
            hooks.push(Webhook::new(kinds::POD, owner, Phase::Validate, &recorder, async |it, review| {
                it.guard(&review)
            }));
        }
        hooks.push(Webhook::new(kind.clone(), owner, Phase::Mutate, &recorder, Recorder::record).on(operations(&kind)));
    }
    hooks
}

/// Pods are updated too often to be mutated each time, and cannot be replaced from a manifest anyway.
fn operations(kind: &Kind) -> &'static [&'static str] {
    if *kind == kinds::POD { &["CREATE"] } else { &["CREATE", "UPDATE"] }
}
