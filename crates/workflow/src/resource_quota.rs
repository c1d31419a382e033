//! A ResourceQuota's refusal of a pod. The API server gives no detail for it, so its message is read here.

use berth_api::Quantity;

#[derive(Debug, PartialEq)]
pub(crate) struct QuotaExceeded {
    pub(crate) quota: String,
    /// Whether the pod would fit once the namespace is empty.
    pub(crate) can_fit: bool,
}

impl QuotaExceeded {
    pub(crate) fn read(message: &str) -> Option<Self> {
        let (quota, rest) = message.split_once("exceeded quota: ")?.1.split_once(',')?;
        let amounts = |label: &str| {
            let list = rest.split_once(label).and_then(|(_, list)| list.split(' ').next()).unwrap_or_default();
            let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
            pairs
                .filter_map(|(name, amount)| Some((name, amount.parse::<Quantity>().ok()?.nanos())))
                .collect::<Vec<_>>()
        };
        let limits = amounts("limited: ");
        let is_over = |(name, wanted): &(&str, _)| limits.iter().any(|(other, limit)| other == name && wanted > limit);
        Some(Self { quota: quota.to_owned(), can_fit: !amounts("requested: ").iter().any(is_over) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_resource_quota_is_told_from_one_that_is_too_small() {
        for (cpu, can_fit) in [("2000m", true), ("3", false)] {
            let amounts = format!("requested: cpu={cpu},pods=1, used: cpu=2,pods=1, limited: cpu=2,pods=1");
            let read = QuotaExceeded::read(&format!("forbidden: exceeded quota: q, {amounts}"));
            assert_eq!(read, Some(QuotaExceeded { quota: "q".into(), can_fit }));
        }
        assert_eq!(QuotaExceeded::read("forbidden"), None);
    }
}
