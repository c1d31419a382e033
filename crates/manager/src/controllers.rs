//! Which controllers run.

use std::{collections::BTreeSet, str::FromStr, sync::Arc};

use berth_api::{
    Kind, appwrapper, elastic, forecast, kinds,
    kueue::{self, DispatchedKind, conversion::CONVERTED},
    policy,
    text::closest,
    workflow,
};
use berth_jobs::record_submitters;
use berth_nodes::Health;
use berth_queue::Visibility;
use berth_runtime::{Context, webhook::Webhook};
use berth_workload::{SharedInventory, Workloads};
use serde_json::Value;

use crate::config::Config;

struct Entry {
    name: &'static str,
    crds: fn() -> Vec<Value>,
    /// Returns its webhooks.
    start: fn(&Context, &Config, &Shared, &Selection) -> Vec<Webhook>,
}

/// What one controller fills, and others read.
struct Shared {
    health: Health,
    visibility: Arc<Visibility>,
}

pub(crate) const QUEUE: &str = "queue";
pub(crate) const ACCOUNTING: &str = "accounting";
pub(crate) const APPWRAPPER: &str = "appwrapper";
pub(crate) const ELASTIC_BATCH: &str = "elastic-batch";
pub(crate) const MULTIKUEUE: &str = "multikueue";
pub(crate) const PROVISIONING: &str = "provisioning";
pub(crate) const WORKFLOW: &str = "workflow";
/// Those that answer admission checks.
const CHECKS: [&str; 2] = [MULTIKUEUE, PROVISIONING];

/// In the order in which they start: `queue` watches whole kinds, which serves those that need only some of their
/// objects, and the readers of the health table ask whether `node-health` keeps it.
const CONTROLLERS: &[Entry] = &[
    Entry {
        name: QUEUE,
        crds: || [kueue::crds(), policy::crds(), vec![forecast::crd()]].concat(),
        start: |context, config, Shared { health, visibility }, chosen| {
            let (settings, health, inventory) = (config.queue.clone(), health.policy(), SharedInventory::default());
            let accounts = chosen.has(ACCOUNTING);
            let queue = berth_queue::start(context, settings, health.clone(), accounts, inventory.clone(), visibility);
            [queue, berth_jobs::start(context, config.jobs(), health, inventory)].concat()
        },
    },
    Entry {
        name: "node-health",
        crds: Vec::new,
        start: |context, _, Shared { health, .. }, _| {
            berth_node_health::start(context, health);
            Vec::new()
        },
    },
    Entry {
        name: APPWRAPPER,
        crds: appwrapper::crds,
        start: |context, config, Shared { health, .. }, _| {
            berth_appwrapper::start(context, config.appwrapper.clone(), health)
        },
    },
    Entry {
        name: "slack-queue",
        crds: Vec::new,
        start: |context, config, Shared { health, .. }, _| {
            berth_slack_queue::start(context, &config.slack_queue, health);
            Vec::new()
        },
    },
    Entry {
        name: ELASTIC_BATCH,
        crds: elastic::crds,
        start: |context, config, Shared { health, .. }, chosen| {
            let workloads = Workloads::watch(context, &config.integrations.label_keys_to_copy, health.policy());
            berth_elastic_batch::start(context, config.elastic_batch.clone(), health, workloads, chosen.has(QUEUE))
        },
    },
    Entry {
        name: WORKFLOW,
        crds: || [berth_workflow::crds(), workflow::crds()].concat(),
        start: |context, config, Shared { health, .. }, chosen| {
            let settings = config.workflow.clone().with_queue(chosen.has(QUEUE));
            berth_workflow::start(context, settings, &config.flyteadmin, health);
            Vec::new()
        },
    },
    Entry {
        name: ACCOUNTING,
        crds: berth_api::usage::crds,
        start: |context, config, _, chosen| {
            berth_accounting::start(context, config.accounting, chosen.has(QUEUE));
            Vec::new()
        },
    },
    Entry {
        name: PROVISIONING,
        crds: kueue::provisioning_crds,
        start: |context, _, _, _| {
            berth_provisioning::start(context);
            Vec::new()
        },
    },
    Entry {
        name: MULTIKUEUE,
        crds: kueue::multikueue_crds,
        start: |context, config, _, chosen| {
            let mut kinds = config.integrations.dispatched_kinds();
            kinds.extend(chosen.has(ELASTIC_BATCH).then(|| DispatchedKind::held_by_berth(elastic::KIND)));
            berth_multikueue::start(context, config.multikueue.clone(), kinds);
            Vec::new()
        },
    },
    Entry {
        name: "cluster-resources",
        crds: Vec::new,
        start: |context, config, _, _| {
            crate::resources::start(context, config);
            Vec::new()
        },
    },
];

/// The value of `--controllers`.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    all: bool,
    added: BTreeSet<&'static str>,
    left_out: BTreeSet<&'static str>,
}

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("there is no controller {0:?}; the closest is {near:?}", near = closest(.0, names()).unwrap_or_default())]
    Unknown(String),
    #[error("{0} is both added and left out")]
    Contradictory(&'static str),
    #[error("{0} needs {QUEUE}; where Kueue stands in for that, it runs this check too")]
    CheckAlone(&'static str),
}

fn names<'a>() -> impl Iterator<Item = &'a str> {
    CONTROLLERS.iter().map(|entry| entry.name)
}

impl FromStr for Selection {
    type Err = SelectionError;

    fn from_str(list: &str) -> Result<Self, SelectionError> {
        let mut selection = Self::default();
        for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (set, name) = match item.strip_prefix('-') {
                _ if item == "*" => {
                    selection.all = true;
                    continue;
                }
                Some(name) => (&mut selection.left_out, name),
                None => (&mut selection.added, item),
            };
            set.insert(names().find(|known| *known == name).ok_or_else(|| SelectionError::Unknown(name.to_owned()))?);
        }
        match selection.added.intersection(&selection.left_out).next() {
            Some(name) => Err(SelectionError::Contradictory(name)),
            None => match CHECKS.into_iter().find(|name| selection.added.contains(name) && !selection.has(QUEUE)) {
                Some(name) => Err(SelectionError::CheckAlone(name)),
                None => Ok(selection),
            },
        }
    }
}

impl Selection {
    pub(crate) fn all() -> Self {
        Self { all: true, ..Self::default() }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        let is_listed = |name| self.added.contains(name) || (self.all && !self.left_out.contains(name));
        is_listed(name) && (!CHECKS.contains(&name) || is_listed(QUEUE))
    }

    fn chosen(&self) -> impl Iterator<Item = &'static Entry> {
        CONTROLLERS.iter().filter(|entry| self.has(entry.name))
    }

    pub(crate) fn crds(&self) -> Vec<Value> {
        self.chosen().flat_map(|entry| (entry.crds)()).collect()
    }

    /// A controller has webhooks if it has kinds of its own, except that a FlyteWorkflow is checked as it runs, and
    /// only the manager writes usage records.
    pub(crate) fn has_webhooks(&self) -> bool {
        self.chosen().any(|entry| ![WORKFLOW, ACCOUNTING].contains(&entry.name) && !(entry.crds)().is_empty())
    }

    /// The kinds that are ours to convert and migrate. The others may be Kueue's.
    pub(crate) fn converted(&self) -> Vec<Kind> {
        let is_ours = |kind: &Kind| self.has(if *kind == kinds::MULTIKUEUE_CLUSTER { MULTIKUEUE } else { QUEUE });
        CONVERTED.into_iter().filter(is_ours).collect()
    }

    /// Starts the chosen controllers and returns their webhooks. One that is not chosen starts no watch.
    pub(crate) fn start(&self, context: &Context, config: &Config, visibility: Arc<Visibility>) -> Vec<Webhook> {
        if self.chosen().next().is_none() {
            tracing::warn!("no controller is switched on");
        }
        let mut policy = config.node_health.clone();
        policy.monitor_nodes &= self.has("node-health");
        let shared = Shared { health: Health::new(policy), visibility };
        let start = |entry: &Entry| (entry.start)(&context.for_controller(entry.name), config, &shared, self);
        let queue = self.has(QUEUE).then(|| config.jobs());
        // On its own `workflow` serves no webhooks, and it takes workflows that name no queue while the manager is down.
        let has_workflows = self.has(WORKFLOW) && self.has(QUEUE) && !config.workflow.is_idle();
        let more = if has_workflows { vec![kinds::FLYTE_WORKFLOW, kinds::WORKFLOW_SCHEDULE] } else { Vec::new() };
        Webhook::merge(context.informers.start_together(|| {
            record_submitters(context, self.chosen().flat_map(start).collect(), queue.as_ref(), &more)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_reads_like_kube_controller_managers() {
        let cases = [
            ("*", Ok([true, true])),
            ("*,-workflow", Ok([true, false])),
            ("-queue, *", Ok([false, true])),
            ("queue,appwrapper", Ok([true, false])),
            ("-workflow", Ok([false, false])),
            ("", Ok([false, false])),
            ("qeue", Err("there is no controller \"qeue\"; the closest is \"queue\"")),
            ("provisioning", Err("provisioning needs queue; where Kueue stands in for that, it runs this check too")),
            ("queue,-queue", Err("queue is both added and left out")),
        ];
        for (list, want) in cases {
            let chosen = list.parse::<Selection>().map(|selection| [QUEUE, "workflow"].map(|name| selection.has(name)));
            assert_eq!(chosen.map_err(|error| error.to_string()), want.map_err(str::to_owned), "{list}");
        }
    }
}
