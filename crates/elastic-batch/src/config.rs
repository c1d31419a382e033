use std::num::NonZeroU16;

use berth_api::Findings;
use serde::Deserialize;

/// The `elasticBatch` section of the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// For jobs that name none of their own.
    pub(crate) git_sync_image: String,
    host_network_ports: Ports,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Ports {
    first: u16,
    last: u16,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            git_sync_image: "kubedl/git-sync:v1".to_owned(),
            host_network_ports: Ports { first: 20_000, last: 29_999 },
        }
    }
}

impl Config {
    pub fn check(&self, field: &str, findings: &mut Findings) {
        let Ports { first, last } = self.host_network_ports;
        if first == 0 || first > last {
            findings.refuse(format_args!("{field}.hostNetworkPorts"), "needs 0 < first <= last");
        }
    }

    /// The same for every pod of one index, so that the workers can be told the AIMaster's.
    pub(crate) fn host_port(&self, job_uid: &str, offset: u32) -> u32 {
        let Ports { first, last } = self.host_network_ports;
        let size = NonZeroU16::MIN.saturating_add(last.saturating_sub(first));
        let drawn = job_uid.get(..7).and_then(|random| u32::from_str_radix(random, 16).ok()).unwrap_or(0);
        u32::from(first) + (drawn + offset) % u32::from(size.get())
    }
}
