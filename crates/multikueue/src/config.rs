//! `queue.multiKueue` of the configuration file. Its keys are those of Kueue's Configuration, and two more.

use std::{num::NonZeroUsize, path::PathBuf};

use berth_api::{Findings, GoDuration, Unread, kueue::DispatchedKind, syntax};
use serde::Deserialize;

const ALL_AT_ONCE: &str = "kueue.x-k8s.io/multikueue-dispatcher-all-at-once";
const INCREMENTAL: &str = "kueue.x-k8s.io/multikueue-dispatcher-incremental";

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub(crate) origin: String,
    pub(crate) worker_lost_timeout: GoDuration,
    /// How long a Workload keeps its quota while no worker says that it will admit it.
    pub(crate) dispatch_timeout: GoDuration,
    pub(crate) kubeconfig_directory: PathBuf,
    dispatcher_name: String,
    #[serde(rename = "incrementalDispatcherConfig")]
    incremental: Option<Incremental>,
    external_frameworks: Vec<Framework>,
    gc_interval: Option<Unread>,
    cluster_profile: Option<Unread>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Incremental {
    step_size: Option<NonZeroUsize>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Framework {
    /// `Kind.version.group`.
    name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dispatcher {
    AllAtOnce,
    Incremental { step: usize },
    Outside,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            origin: "multikueue".into(),
            worker_lost_timeout: GoDuration::from_secs(900),
            dispatch_timeout: GoDuration::from_secs(900),
            kubeconfig_directory: "/etc/multikueue/kubeconfigs".into(),
            dispatcher_name: ALL_AT_ONCE.into(),
            incremental: None,
            external_frameworks: Vec::new(),
            gc_interval: None,
            cluster_profile: None,
        }
    }
}

impl Framework {
    /// Its API version and its kind.
    fn split(&self) -> Option<(String, &str)> {
        let (kind, rest) = self.name.split_once('.')?;
        let (version, group) = rest.split_once('.')?;
        syntax::dns_label(version).and(syntax::dns_subdomain(group)).ok().map(|()| (format!("{group}/{version}"), kind))
    }
}

impl Config {
    pub(crate) fn dispatcher(&self) -> Dispatcher {
        let step = self.incremental.and_then(|it| it.step_size).map_or(3, NonZeroUsize::get);
        match self.dispatcher_name.as_str() {
            ALL_AT_ONCE => Dispatcher::AllAtOnce,
            INCREMENTAL => Dispatcher::Incremental { step },
            _ => Dispatcher::Outside,
        }
    }

    pub(crate) fn external_kinds(&self) -> impl Iterator<Item = (String, &str)> {
        self.external_frameworks.iter().filter_map(Framework::split)
    }

    pub fn check(&self, field: &str, own_kinds: &[DispatchedKind], findings: &mut Findings) {
        let at = |key: &str| format!("{field}.{key}");
        if self.origin.is_empty() || syntax::label_value(&self.origin).is_err() {
            findings.refuse(at("origin"), "must be a label's value, and not empty");
        }
        if self.worker_lost_timeout.0.is_negative() {
            findings.refuse(at("workerLostTimeout"), "must not be negative");
        }
        if !self.dispatch_timeout.0.is_positive() {
            findings.refuse(at("dispatchTimeout"), "must be positive");
        }
        if !self.kubeconfig_directory.is_absolute() {
            findings.refuse(at("kubeconfigDirectory"), "must be an absolute path");
        }
        // With a typo in one of these, every job would wait for a controller that does not exist.
        if self.dispatcher() == Dispatcher::Outside {
            findings.check(at("dispatcherName"), syntax::qualified_name(&self.dispatcher_name));
            if self.dispatcher_name.starts_with("kueue.x-k8s.io/") || !self.dispatcher_name.contains('/') {
                let reason = format!("must be {ALL_AT_ONCE}, {INCREMENTAL}, or another controller's DOMAIN/NAME");
                findings.refuse(at("dispatcherName"), reason);
            }
        }
        if self.incremental.is_some() && self.dispatcher_name != INCREMENTAL {
            findings.refuse(at("incrementalDispatcherConfig"), format_args!("needs dispatcherName: {INCREMENTAL}"));
        }
        for (i, framework) in self.external_frameworks.iter().enumerate() {
            let field = at(&format!("externalFrameworks[{i}].name"));
            match framework.split() {
                None => findings.refuse(field, format_args!("{:?} is not Kind.version.group", framework.name)),
                Some((version, kind)) if own_kinds.iter().any(|own| own.kind.is(&version, kind)) => {
                    findings.refuse(field, format_args!("Berth sends {kind} to workers by itself"));
                }
                Some(_) => {}
            }
        }
        if self.gc_interval.is_some() {
            findings.warn(at("gcInterval"), "has no effect: a copy is deleted as soon as it is not needed");
        }
        if self.cluster_profile.is_some() {
            findings.warn(at("clusterProfile"), "has no effect: a worker is reached only by a kubeconfig");
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_api::kinds;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mistake_is_named() {
        let cases = [
            (json!({"origin": ""}), "m.origin: must be"),
            (json!({"dispatchTimeout": "0s"}), "m.dispatchTimeout: must be positive"),
            (json!({"kubeconfigDirectory": "here"}), "m.kubeconfigDirectory: must be an absolute path"),
            (json!({"dispatcherName": "incremental"}), "m.dispatcherName: must be kueue.x-k8s.io/"),
            (json!({"dispatcherName": "kueue.x-k8s.io/incremental"}), "m.dispatcherName: must be kueue.x-k8s.io/"),
            (json!({"incrementalDispatcherConfig": {}}), "m.incrementalDispatcherConfig: needs dispatcherName"),
            (json!({"externalFrameworks": [{"name": "Run"}]}), "m.externalFrameworks[0].name: \"Run\" is not"),
            (json!({"externalFrameworks": [{"name": "Job.v1.batch"}]}), "m.externalFrameworks[0].name: Berth sends"),
            (json!({"gcInterval": "1m"}), "m.gcInterval: has no effect"),
            (json!({"dispatcherName": "example.com/ours", "workerLostTimeout": "0s"}), ""),
        ];
        for (settings, want) in cases {
            let mut findings = Findings::default();
            let own = [DispatchedKind::held_by_berth(kinds::JOB)];
            Config::deserialize(&settings).unwrap().check("m", &own, &mut findings);
            let said = [findings.errors, findings.warnings].concat().join("; ");
            assert!(said.starts_with(want) && said.is_empty() == want.is_empty(), "{settings}: {said}");
        }
    }
}
