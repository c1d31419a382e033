use std::sync::Arc;

use berth_api::{Findings, GoDuration, LabelSelector, syntax};
use berth_quota::ResourcePolicy;
use serde::Deserialize;

use crate::kinds;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub integrations: Integrations,
    pub manage_jobs_without_queue_name: bool,
    pub namespace_selector: LabelSelector,
    /// How long a job is kept after its Workload ran out of retries or time, or failed a check.
    pub keep_deactivated: Option<GoDuration>,
    pub resources: Arc<ResourcePolicy>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Integrations {
    /// The kinds of job to queue; all that Berth knows if left out.
    pub frameworks: Option<Vec<String>>,
    /// Kinds, as `Kind.version.group`, whose own controllers make their Workloads.
    pub external_frameworks: Vec<String>,
    /// Labels that a Workload takes from its job.
    pub label_keys_to_copy: Vec<String>,
}

impl Integrations {
    pub(crate) fn enables(&self, framework: &str) -> bool {
        self.frameworks.as_ref().is_none_or(|listed| listed.iter().any(|name| name == framework))
    }

    /// Each external framework's kind and group.
    pub(crate) fn external_kinds(&self) -> impl Iterator<Item = (&str, &str)> {
        self.external_frameworks.iter().filter_map(|name| split_external(name))
    }

    pub fn check(&self, field: &str, findings: &mut Findings) {
        let known = kinds::frameworks(self);
        for name in self.frameworks.iter().flatten().filter(|name| !known.contains(name)) {
            let field = format!("{field}.frameworks");
            if kinds::KUEUE_ONLY.contains(&name.as_str()) {
                findings.warn(field, format_args!("Berth has no adapter for {name}, so those jobs are not queued"));
            } else {
                findings.refuse(field, format_args!("{name:?} is not one of {}", known.join(", ")));
            }
        }
        for name in self.external_frameworks.iter().filter(|name| split_external(name).is_none()) {
            findings
                .refuse(format_args!("{field}.externalFrameworks"), format_args!("{name:?} is not Kind.version.group"));
        }
        for key in &self.label_keys_to_copy {
            findings.check(format_args!("{field}.labelKeysToCopy"), syntax::qualified_name(key));
        }
    }
}

fn split_external(name: &str) -> Option<(&str, &str)> {
    let (kind, rest) = name.split_once('.')?;
    Some((kind, rest.split_once('.')?.1))
}
