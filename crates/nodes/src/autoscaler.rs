//! What marks a cluster that can grow. Only an administrator can make either mark.

use berth_api::{Key, Kind, Meta};
use jiff::{SignedDuration, Timestamp};

/// Karpenter adds nodes only for these, and they belong to no namespace.
pub const NODE_POOL: Kind = Kind::new("karpenter.sh/v1", "NodePool", "nodepools");
pub const CONFIG_MAP: Kind = Kind::new("v1", "ConfigMap", "configmaps");

const LAST_UPDATED: &str = "cluster-autoscaler.kubernetes.io/last-updated";

/// It writes every 10 seconds by default. This outlasts a restart, or a slow scan of a large cluster.
const SILENCE: SignedDuration = SignedDuration::from_mins(10);

/// The ConfigMap that cluster-autoscaler rewrites after each scan.
pub fn status_key() -> Key {
    Key::new("kube-system", "cluster-autoscaler-status")
}

/// Until when that ConfigMap shows that cluster-autoscaler runs.
pub fn running_until(status: &Meta) -> Option<Timestamp> {
    // Go's form ends with the zone's abbreviation, which adds nothing to the offset before it.
    let time = status.annotation(LAST_UPDATED)?.split(' ').take(3).collect::<Vec<_>>().join(" ");
    Timestamp::strptime("%F %T%.f %z", time).ok()?.checked_add(SILENCE).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cluster_autoscaler_counts_as_running_for_ten_minutes_after_it_wrote() {
        let cases = [
            ("2026-09-15 04:05:52.354884346 +0000 UTC", Some("2026-09-15T04:15:52.354884346Z")),
            ("2026-09-15 06:05:52 +0200 CEST", Some("2026-09-15T04:15:52Z")),
            ("2026-09-15 04:05:52.5 +0000 UTC m=+43.6", Some("2026-09-15T04:15:52.5Z")),
            ("recently", None),
        ];
        for (written, want) in cases {
            let status = Meta { annotations: [(LAST_UPDATED.into(), written.into())].into(), ..Meta::default() };
            assert_eq!(running_until(&status).map(|time| time.to_string()).as_deref(), want, "{written}");
        }
    }
}
