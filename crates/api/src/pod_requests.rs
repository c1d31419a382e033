//! What a Workload's real pods request, where that is more than their templates show. This is a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Amount, Meta, Quantity, ResourceList, kueue::names::annotation};

const FORMAT_VERSION: u32 = 1;

/// For each pod set, the least that one pod is charged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRequests {
    pod_sets: BTreeMap<String, ResourceList>,
}

impl PodRequests {
    /// One that cannot be read is empty, and is written again when the next pod is too large.
    pub fn of(workload: &Meta) -> Self {
        workload.annotation(annotation::POD_REQUESTS).and_then(|text| crate::decode(text).ok()).unwrap_or_default()
    }

    /// Raises what a template is charged to what its pods are known to request.
    pub fn raise(&self, pod_set: &str, charge: &mut BTreeMap<String, Amount>) {
        for (resource, quantity) in self.pod_sets.get(pod_set).into_iter().flatten() {
            let amount = charge.entry(resource.clone()).or_default();
            *amount = quantity.amount(resource).max(*amount);
        }
    }

    /// Amounts only rise, so a Workload cannot be evicted twice for pods of one size.
    pub fn record(&mut self, pod_set: &str, resource: &str, amount: Amount) {
        let requests = self.pod_sets.entry(pod_set.to_owned()).or_default();
        if requests.get(resource).is_none_or(|known| known.amount(resource) < amount) {
            requests.insert(resource.to_owned(), Quantity::of(resource, amount));
        }
    }

    pub fn to_annotation(&self) -> String {
        json!({"formatVersion": FORMAT_VERSION, "podSets": self.pod_sets}).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_raises_a_charge_and_never_lowers_one() {
        let stored = r#"{"formatVersion":1,"podSets":{"main":{"cpu":"1100m","gpu":"1"}}}"#;
        let meta = Meta { annotations: [(annotation::POD_REQUESTS.into(), stored.into())].into(), ..Meta::default() };
        let mut requests = PodRequests::of(&meta);
        requests.record("main", "cpu", 1000);
        assert_eq!(requests.to_annotation(), stored);

        let mut charge = BTreeMap::from([("cpu".to_owned(), 1000), ("gpu".to_owned(), 2)]);
        requests.raise("other", &mut charge);
        assert_eq!(charge["cpu"], 1000);
        requests.raise("main", &mut charge);
        assert_eq!((charge["cpu"], charge["gpu"]), (1100, 2));
    }
}
