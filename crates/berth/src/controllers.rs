//! Which controllers run.

use std::{collections::BTreeSet, str::FromStr};

use berth_runtime::{Context, webhook::Webhook};

use crate::config::{Config, closest};

pub(crate) const QUEUE: &str = "queue";
/// Every name is accepted, so that one list serves every release, but this one has only [`QUEUE`].
const NAMES: [&str; 7] =
    [QUEUE, "appwrapper", "node-health", "slack-queue", "elastic-batch", "workflow", "cluster-resources"];

/// The value of `--controllers`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    all: bool,
    added: BTreeSet<&'static str>,
    left_out: BTreeSet<&'static str>,
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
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
            let unknown = || {
                format!(
                    "there is no controller {name:?}; the closest is {:?}",
                    closest(name, NAMES).unwrap_or_default()
                )
            };
            set.insert(NAMES.into_iter().find(|known| *known == name).ok_or_else(unknown)?);
        }
        match selection.added.intersection(&selection.left_out).next() {
            Some(name) => Err(format!("{name} is both added and left out")),
            None => Ok(selection),
        }
    }
}

impl Selection {
    pub(crate) fn has(&self, name: &str) -> bool {
        self.added.contains(name) || (self.all && !self.left_out.contains(name))
    }

    /// Starts the chosen controllers and returns their webhooks. One that is not chosen starts no watch.
    pub(crate) fn start(&self, context: &Context, config: &Config) -> Vec<Webhook> {
        for name in self.added.iter().filter(|name| **name != QUEUE) {
            tracing::warn!("this release has no {name} controller, so it stays idle");
        }
        if self.has(QUEUE) {
            berth_queue::start(&context.for_controller(QUEUE), config.queue.clone())
        } else {
            tracing::warn!("no controller is switched on");
            Vec::new()
        }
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
            ("queue,-queue", Err("queue is both added and left out")),
        ];
        for (list, want) in cases {
            let chosen = list.parse::<Selection>().map(|selection| [QUEUE, "workflow"].map(|name| selection.has(name)));
            assert_eq!(chosen, want.map_err(str::to_owned), "{list}");
        }
    }
}
