//! Whether a user may use the priority classes that an object names, in itself or in any template within it.

use std::{collections::BTreeSet, sync::Arc};

use berth_api::{
    Finding, Key, Kind,
    kueue::names::{DEFAULT_LOCAL_QUEUE, label},
};
use berth_runtime::webhook::Review;
use berth_workload::{Policies, User};
use serde_json::Value;

use crate::kinds::Adapter;

pub(super) struct Classes {
    pub(super) policies: Policies,
    pub(super) adapters: Vec<Arc<dyn Adapter>>,
}

/// The LocalQueues and the classes that an object names.
#[derive(Debug, Default, PartialEq, Eq)]
struct Names {
    queues: BTreeSet<String>,
    classes: BTreeSet<String>,
}

impl Names {
    fn of(object: &Value) -> Self {
        let mut names = Self::default();
        names.add_labels(&object["metadata"]["labels"]);
        names.search(&object["spec"]);
        names
    }

    fn add_labels(&mut self, labels: &Value) {
        self.queues.extend(labels[label::QUEUE_NAME].as_str().map(str::to_owned));
        self.classes.extend(labels[label::PRIORITY_CLASS].as_str().map(str::to_owned));
    }

    fn search(&mut self, value: &Value) {
        value.as_array().into_iter().flatten().for_each(|item| self.search(item));
        for (key, inner) in value.as_object().into_iter().flatten() {
            match (key.as_str(), inner) {
                ("labels", _) => self.add_labels(inner),
                ("priorityClassName" | "priorityClass", Value::String(name)) => self.classes.extend([name.clone()]),
                _ => self.search(inner),
            }
        }
    }
}

impl Classes {
    /// Only what a write adds is checked, so anyone can still edit a job that someone else gave a class.
    pub(super) fn check(&self, kind: &Kind, review: &Review, user: &User) -> Vec<Finding> {
        if self.policies.store.each().all(|policy| policy.spec.priority_classes.is_empty()) {
            return Vec::new();
        }
        let [new, old] =
            [&review.object, &review.old_object].map(|it| self.uses(kind, &review.namespace, &it.to_value()));
        let denied =
            new.difference(&old).filter_map(|(queue, class)| self.policies.check_class(queue, class, user).err());
        denied.map(Finding::general).collect()
    }

    /// Each class with each queue, since a template may take either from what is around it.
    fn uses(&self, kind: &Kind, namespace: &str, object: &Value) -> BTreeSet<(Key, String)> {
        let Names { queues, mut classes } = Names::of(object);
        let adapter = self.adapters.iter().find(|adapter| adapter.kind() == kind);
        classes.extend(adapter.and_then(|adapter| adapter.read(object).ok()).map(|job| job.priority_class));
        let mut queues: Vec<_> = queues.iter().map(|name| Key::new(namespace, name)).collect();
        let default = Key::new(namespace, DEFAULT_LOCAL_QUEUE);
        if queues.is_empty() && self.policies.has_local_queue(&default) {
            queues.push(default);
        }
        // A tenant chooses how many there are of each, and only these can be refused.
        let policies = self.policies.store.all();
        let listed: BTreeSet<_> =
            policies.iter().flat_map(|policy| &policy.spec.priority_classes).map(|rule| &rule.name).collect();
        classes.retain(|class| listed.contains(class));
        queues.iter().flat_map(|queue| classes.iter().map(|class| (queue.clone(), class.clone()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn classes_and_queues_are_found_at_any_depth_but_not_in_selectors() {
        let labels = |queue: &str, class: &str| json!({label::QUEUE_NAME: queue, label::PRIORITY_CLASS: class});
        let spec = json!({"priorityClassName": "pod", "affinity": {"matchLabels": labels("other", "other")}});
        let component = json!({"metadata": {"labels": labels("inner", "inner")}, "spec": spec});
        let object = json!({"metadata": {"labels": labels("top", "top")}, "spec": {"components": [component]}});
        let Names { queues, classes } = Names::of(&object);
        assert_eq!(Vec::from_iter(queues), ["inner", "top"]);
        assert_eq!(Vec::from_iter(classes), ["inner", "pod", "top"]);
    }
}
