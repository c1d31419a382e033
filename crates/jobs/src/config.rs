use std::sync::Arc;

use berth_api::{Findings, GoDuration, Kind, LabelSelector, syntax};
use berth_quota::ResourcePolicy;
use serde::Deserialize;

use crate::kinds::{self, Declaration};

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
    /// More kinds to queue, whatever `frameworks` lists.
    pub(crate) declarations: Vec<Declaration>,
}

impl Integrations {
    pub(crate) fn enables(&self, framework: &str) -> bool {
        self.frameworks.as_ref().is_none_or(|listed| listed.iter().any(|name| name == framework))
    }

    pub(crate) fn declares(&self, kind: &Kind) -> bool {
        self.declarations.iter().any(|declaration| declaration.kind().is(&kind.api_version, &kind.name))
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
        for adapter in kinds::enabled(self) {
            let kind = adapter.kind();
            if self.external_kinds().any(|external| external == (&kind.name, kind.group())) {
                let reason =
                    format!("Berth queues {} itself; set frameworks to a list without it", kinds::framework(kind));
                findings.refuse(format_args!("{field}.externalFrameworks"), reason);
            }
        }
        let mut taken: Vec<_> = kinds::built_in().iter().map(|adapter| kinds::framework(adapter.kind())).collect();
        for (i, declaration) in self.declarations.iter().enumerate() {
            let (field, name) = (format!("{field}.declarations[{i}]"), kinds::framework(&declaration.kind()));
            declaration.check(&field, findings);
            if taken.contains(&name) {
                findings.refuse(field, format_args!("{name} has an adapter or an earlier declaration"));
            }
            taken.push(name);
        }
    }
}

fn split_external(name: &str) -> Option<(&str, &str)> {
    let (kind, rest) = name.split_once('.')?;
    Some((kind, rest.split_once('.')?.1))
}
