//! The lending limits that the slack queue should have.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Amount, Labels, Quantity, json,
    kueue::{ClusterQueue, ResourceQuota},
};
use berth_nodes::{
    SickNode,
    slack::{ANNOTATION, Lowered, SlackState, StateError},
};
use berth_runtime::Event;
use serde_json::Value;

/// Why the queue must be left as it is.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    #[error("The slack queue lends nothing, since it is in no cohort")]
    NoCohort,
    #[error("The annotation {ANNOTATION} cannot be read: {0}. Remove it, and set each lendingLimit to your own")]
    UnreadableAnnotation(#[from] StateError),
}

impl PlanError {
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::NoCohort => "NoCohort",
            Self::UnreadableAnnotation(_) => "UnreadableAnnotation",
        }
    }
}

pub(crate) struct Plan {
    pub(crate) rows: Vec<Row>,
    annotation: Option<String>,
}

/// One resource of one flavor.
pub(crate) struct Row {
    pub(crate) flavor: String,
    pub(crate) resource: String,
    pub(crate) unusable: Amount,
    nominal: Amount,
    /// The JSON pointer to its quota.
    pointer: String,
    limit: Option<Quantity>,
    is_changed: bool,
}

pub(crate) fn plan(
    queue: &ClusterQueue,
    node_labels: impl Fn(&str) -> Labels,
    sick: &BTreeMap<String, Arc<SickNode>>,
) -> Result<Plan, PlanError> {
    if queue.spec.cohort_name.is_none() {
        return Err(PlanError::NoCohort);
    }
    let before = SlackState::of(&queue.metadata)?;
    let (mut rows, mut after) = (Vec::new(), SlackState::default());
    for (g, group) in queue.spec.resource_groups.iter().enumerate() {
        for (f, flavor) in group.flavors.iter().enumerate() {
            let labels = node_labels(&flavor.name);
            let is_of_flavor = |node: &SickNode| labels.iter().all(|(key, value)| node.labels.get(key) == Some(value));
            for (r, quota) in flavor.resources.iter().enumerate() {
                let nodes = sick.iter().filter(|(_, node)| is_of_flavor(node));
                let unusable = nodes.map(|(name, node)| loss(name, node, &quota.name, &before, &mut after)).sum();
                let limit = limit(&flavor.name, quota, unusable, &before, &mut after);
                rows.push(Row {
                    flavor: flavor.name.clone(),
                    resource: quota.name.clone(),
                    nominal: quota.nominal_quota.amount(&quota.name),
                    pointer: format!("/spec/resourceGroups/{g}/flavors/{f}/resources/{r}"),
                    is_changed: limit != quota.lending_limit,
                    unusable,
                    limit,
                });
            }
        }
    }
    Ok(Plan { rows, annotation: after.annotation() })
}

fn loss(name: &str, node: &SickNode, resource: &str, before: &SlackState, after: &mut SlackState) -> Amount {
    let Some(loss) = node.unusable.get(resource) else { return 0 };
    let remembered = before.devices.get(name).and_then(|devices| devices.get(resource));
    let amount = loss.amount.max(remembered.map_or(0, |quantity| quantity.amount(resource)));
    if amount > loss.reported {
        after.devices.entry(name.to_owned()).or_default().insert(resource.to_owned(), Quantity::of(resource, amount));
    }
    amount
}

fn limit(
    flavor: &str,
    quota: &ResourceQuota,
    unusable: Amount,
    before: &SlackState,
    after: &mut SlackState,
) -> Option<Quantity> {
    let (key, resource) = (format!("{flavor}/{}", quota.name), &quota.name);
    let ours = before.lowered.get(&key).filter(|lowered| quota.lending_limit.as_ref() == Some(&lowered.to));
    let own = ours.map_or(&quota.lending_limit, |lowered| &lowered.from).clone();
    let left = (quota.nominal_quota.amount(resource) - unusable).max(0);
    // Even with no loss, a limit cannot come back above a nominal quota that was cut meanwhile.
    if own.as_ref().map_or(unusable == 0, |own| own.amount(resource) <= left) {
        return own;
    }
    let to = Quantity::of(resource, left);
    after.lowered.insert(key, Lowered { from: own, to: to.clone() });
    Some(to)
}

impl Plan {
    pub(crate) fn is_met_by(&self, queue: &ClusterQueue) -> bool {
        !self.rows.iter().any(|row| row.is_changed)
            && self.annotation.as_deref() == queue.metadata.annotation(ANNOTATION)
    }

    pub(crate) fn applied_to(&self, mut queue: Value) -> Value {
        let put = |fields: &mut serde_json::Map<_, _>, key: &str, value: Option<String>| match value {
            Some(value) => fields.insert(key.to_owned(), value.into()),
            None => fields.remove(key),
        };
        for row in self.rows.iter().filter(|row| row.is_changed) {
            if let Some(quota) = queue.pointer_mut(&row.pointer).and_then(Value::as_object_mut) {
                put(quota, "lendingLimit", row.limit.as_ref().map(Quantity::to_string));
            }
        }
        if let Ok(annotations) = json::object(&mut queue, &["metadata", "annotations"]) {
            put(annotations, ANNOTATION, self.annotation.clone());
        }
        queue
    }

    pub(crate) fn changes(&self) -> impl Iterator<Item = Event> {
        self.rows.iter().filter(|row| row.is_changed).map(|row| {
            let note =
                format!("Lending {}, with {} unusable", row.describe(row.lendable()), row.quantity(row.unusable));
            Event::normal("LendingLimitChanged", note)
        })
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = Event> {
        self.rows.iter().filter(|row| row.shortfall() > 0).map(|row| {
            let (lost, beyond) = (row.describe(row.unusable), row.quantity(row.shortfall()));
            let note = format!("Sick nodes hold {lost}, which is {beyond} more than the slack; admitted work may wait");
            Event::warning("SlackExhausted", note)
        })
    }
}

impl Row {
    pub(crate) fn shortfall(&self) -> Amount {
        (self.unusable - self.nominal).max(0)
    }

    pub(crate) fn lendable(&self) -> Amount {
        self.limit.as_ref().map_or(self.nominal, |limit| limit.amount(&self.resource))
    }

    fn quantity(&self, amount: Amount) -> Quantity {
        Quantity::of(&self.resource, amount)
    }

    fn describe(&self, amount: Amount) -> String {
        format!("{} {} of flavor {}", self.quantity(amount), self.resource, self.flavor)
    }
}

#[cfg(test)]
mod tests {
    use berth_nodes::Loss;
    use serde_json::json;

    use super::*;

    const QUOTA: &str = "/spec/resourceGroups/0/flavors/0/resources/0";

    fn queue(flavors: &[&str]) -> Value {
        let flavor = |name| json!({"name": name, "resources": [{"name": "gpu", "nominalQuota": 6}]});
        let group = json!({"coveredResources": ["gpu"], "flavors": flavors.iter().map(flavor).collect::<Vec<_>>()});
        json!({"metadata": {"annotations": {}}, "spec": {"cohortName": "all", "resourceGroups": [group]}})
    }

    /// Each sick node is the label `pool`, and the GPUs that it has lost and reports. Flavors select their own name.
    fn plan_for(queue: &Value, sick: &[(&str, Amount, Amount)]) -> Result<Plan, PlanError> {
        let pool = |name: &str| Labels::from([("pool".into(), name.into())]);
        let node = |(i, &(name, amount, reported))| {
            let unusable = [("gpu".to_owned(), Loss { amount, reported })].into();
            (format!("node-{i}"), Arc::new(SickNode { labels: pool(name), unusable, ..SickNode::default() }))
        };
        plan(&serde_json::from_value(queue.clone()).unwrap(), pool, &sick.iter().enumerate().map(node).collect())
    }

    /// Applies the plan, checks that a second one would write nothing, and returns the first limit.
    fn settle(queue: &mut Value, sick: &[(&str, Amount, Amount)]) -> Value {
        *queue = plan_for(queue, sick).unwrap().applied_to(queue.clone());
        assert!(plan_for(queue, sick).unwrap().is_met_by(&serde_json::from_value(queue.clone()).unwrap()));
        queue.pointer(QUOTA).unwrap()["lendingLimit"].clone()
    }

    #[test]
    fn the_limit_is_the_quota_less_what_is_unusable_and_then_goes_away() {
        let (mut slack, node) = (queue(&["a"]), ("a", 4, 4));
        for (sick, want) in [(1, json!("2")), (2, json!("0")), (1, json!("2")), (0, Value::Null)] {
            assert_eq!(settle(&mut slack, &vec![node; sick]), want, "{sick} sick");
        }
        assert_eq!(slack, queue(&["a"]));
    }

    #[test]
    fn each_flavor_pays_for_its_own_nodes_and_a_loss_beyond_the_slack_is_reported() {
        let plan = plan_for(&queue(&["a", "b", "c"]), &[("b", 4, 4), ("c", 8, 8), ("elsewhere", 1, 1)]).unwrap();
        let rows: Vec<_> = plan.rows.iter().map(|row| (row.lendable(), row.shortfall())).collect();
        assert_eq!(rows, [(6, 0), (2, 0), (0, 2)]);
        let note = "Sick nodes hold 8 gpu of flavor c, which is 2 more than the slack; admitted work may wait";
        assert_eq!(plan.warnings().collect::<Vec<_>>(), [Event::warning("SlackExhausted", note)]);
    }

    #[test]
    fn an_administrators_limit_is_a_ceiling_and_comes_back() {
        let mut slack = queue(&["a"]);
        let steps = [
            // (the administrator's edit, GPUs lost, the limit)
            (Some(("lendingLimit", "3")), 1, "3"),
            (None, 4, "2"),
            (None, 0, "3"),
            (None, 4, "2"),
            (Some(("lendingLimit", "5")), 4, "2"),
            (Some(("nominalQuota", "4")), 0, "4"),
            (Some(("nominalQuota", "8")), 0, "5"),
            (None, 4, "4"),
            (Some(("lendingLimit", "1")), 4, "1"),
            (None, 0, "1"),
        ];
        for (step, (edit, lost, want)) in steps.into_iter().enumerate() {
            if let Some((field, value)) = edit {
                slack.pointer_mut(QUOTA).unwrap()[field] = value.into();
            }
            assert_eq!(settle(&mut slack, &[("a", lost, lost)]), want, "step {step}");
        }
    }

    #[test]
    fn vanished_devices_are_remembered_for_a_manager_that_never_saw_them() {
        let mut slack = queue(&["a"]);
        assert_eq!(settle(&mut slack, &[("a", 4, 0)]), "2");
        assert_eq!(settle(&mut slack, &[("a", 0, 0)]), "2");
        settle(&mut slack, &[]);
        assert_eq!(slack, queue(&["a"]));
    }

    #[test]
    fn a_queue_that_cannot_be_adjusted_is_left_alone() {
        let mut garbled = queue(&["a"]);
        garbled["metadata"]["annotations"][ANNOTATION] = "{".into();
        for (slack, reason) in [(json!({}), "NoCohort"), (garbled, "UnreadableAnnotation")] {
            assert_eq!(plan_for(&slack, &[("a", 4, 4)]).err().unwrap().reason(), reason);
        }
        assert!(plan_for(&json!({"spec": {"cohortName": "all"}}), &[("a", 4, 4)]).unwrap().rows.is_empty());
    }
}
