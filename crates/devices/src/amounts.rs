use std::collections::BTreeMap;

use berth_api::{Amount, MAX_AMOUNT};

/// By resource.
pub(crate) type Amounts = BTreeMap<String, Amount>;

pub(crate) fn add(sum: &mut Amounts, resource: &str, amount: Amount) {
    let total = sum.entry(resource.to_owned()).or_default();
    *total = total.saturating_add(amount.max(0)).min(MAX_AMOUNT);
}

pub(crate) fn add_all(sum: &mut Amounts, more: &Amounts) {
    more.iter().for_each(|(resource, amount)| add(sum, resource, *amount));
}
