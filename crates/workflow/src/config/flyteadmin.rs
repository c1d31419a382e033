//! The `workflow.flyteadmin` section. The top-level `flyteadmin` section says how to connect.

use std::collections::BTreeMap;

use berth_api::{Findings, GoDuration, Meta};
use berth_flyte::{execution::ExecutionId, proto::WorkflowExecutionIdentifier};
use berth_store::StorePrefix;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Config {
    pub(crate) cluster_id: String,
    namespace_template: String,
    pub(crate) store_prefixes: Vec<StorePrefix>,
    pub(crate) launch_plan_projects: Vec<String>,
    pub(crate) poll_interval: GoDuration,
    log_links: BTreeMap<String, String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cluster_id: "propeller".into(),
            namespace_template: "{{ project }}-{{ domain }}".into(),
            store_prefixes: Vec::new(),
            launch_plan_projects: Vec::new(),
            poll_interval: GoDuration::from_secs(5),
            log_links: BTreeMap::new(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TemplateError {
    #[error("a {{{{ is not closed")]
    Unclosed,
    #[error("{{{{{name}}}}} is not one of {}", .known.join(", "))]
    UnknownKey { name: String, known: Vec<&'static str> },
}

/// Why an object stands for no execution of flyteadmin's.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ExecutionIdError {
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error("its executionId has no project and domain")]
    Incomplete,
    #[error("its executionId is that of the object {namespace}/{name}")]
    OtherObject { namespace: String, name: String },
}

/// Fills in each `{{ name }}`, which may be written `{{ .name }}`.
fn fill(template: &str, values: &[(&'static str, &str)]) -> Result<String, TemplateError> {
    let mut parts = template.split("{{");
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_once("}}").ok_or(TemplateError::Unclosed)?;
        let Some((_, value)) = values.iter().find(|(known, _)| *known == name.trim().trim_start_matches('.')) else {
            return Err(TemplateError::UnknownKey {
                name: name.to_owned(),
                known: values.iter().map(|(known, _)| *known).collect(),
            });
        };
        filled.extend([value, rest]);
    }
    Ok(filled)
}

fn log_link(template: &str, namespace: &str, pod: &str) -> Result<String, TemplateError> {
    fill(template, &[("namespace", namespace), ("podName", pod)])
}

impl Config {
    /// `store` is the URL of Berth's own store.
    pub(crate) fn check(&self, field: &str, store: &str, findings: &mut Findings) {
        findings.check(format!("{field}.namespaceTemplate"), self.namespace("", ""));
        if self.poll_interval.0.as_millis() < 100 {
            findings.refuse(format!("{field}.pollInterval"), "must be at least 100ms");
        }
        for (name, template) in &self.log_links {
            findings.check(format!("{field}.logLinks.{name}"), log_link(template, "", ""));
        }
        let store = format!("{}/", store.trim_end_matches('/'));
        for (index, prefix) in self.store_prefixes.iter().enumerate() {
            let (at, url) = (format!("{field}.storePrefixes[{index}]"), format!("{}/", prefix.url()));
            if url.starts_with(&store) || store.starts_with(&url) {
                findings
                    .refuse(format!("{at}.url"), "must not overlap storage.url, where each namespace has its own part");
            }
            let is_valid = |name: &String| {
                berth_api::syntax::dns_label(&name.strip_suffix('*').map_or(name.clone(), |start| format!("{start}x")))
                    .is_ok()
            };
            if prefix.namespaces.is_empty() || !prefix.namespaces.iter().all(is_valid) {
                findings.refuse(format!("{at}.namespaces"), "must list namespaces, each of which may end in *");
            }
        }
    }

    pub(crate) fn has_settings_for_a_connection(&self) -> bool {
        *self != Self { store_prefixes: self.store_prefixes.clone(), ..Self::default() }
    }

    pub(crate) fn namespace(&self, project: &str, domain: &str) -> Result<String, TemplateError> {
        fill(&self.namespace_template, &[("project", project), ("domain", domain)])
    }

    /// The execution that the object stands for. A tenant can write any id, so it counts only on the object that
    /// flyteadmin would have made for it.
    pub(crate) fn execution(
        &self,
        meta: &Meta,
        id: ExecutionId,
    ) -> Result<WorkflowExecutionIdentifier, ExecutionIdError> {
        let ExecutionId { project, domain, name } = id;
        let namespace = self.namespace(&project, &domain)?;
        if project.is_empty() || domain.is_empty() {
            return Err(ExecutionIdError::Incomplete);
        }
        if (&namespace, &name) != (&meta.namespace, &meta.name) {
            return Err(ExecutionIdError::OtherObject { namespace, name });
        }
        Ok(WorkflowExecutionIdentifier { project, domain, name })
    }

    /// Each link's name and URL.
    pub(crate) fn links(&self, namespace: &str, pod: &str) -> impl Iterator<Item = (String, String)> {
        self.log_links.iter().filter_map(move |(name, link)| Some((name.clone(), log_link(link, namespace, pod).ok()?)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_stands_only_for_the_execution_of_its_own_namespace_and_name() {
        let meta = Meta { namespace: "p-d".into(), name: "w".into(), ..Meta::default() };
        for (id, want) in
            [(["p", "d", "w"], true), (["q", "d", "w"], false), (["p", "d", "v"], false), ([""; 3], false)]
        {
            let [project, domain, name] = id.map(str::to_owned);
            assert_eq!(
                Config::default().execution(&meta, ExecutionId { project, domain, name }).is_ok(),
                want,
                "{id:?}"
            );
        }
    }

    #[test]
    fn settings_that_cannot_work_are_refused() {
        let prefix =
            |url: &str, namespaces: &[&str]| json!({"storePrefixes": [{"url": url, "namespaces": namespaces}]});
        let cases = [
            (prefix("s3://b/berth-old/", &["a", "b-*", "*"]), ""),
            (prefix("s3://b", &["a"]), "f.storePrefixes[0].url: must not overlap"),
            (prefix("s3://b/berth/metadata", &["a"]), "f.storePrefixes[0].url: must not overlap"),
            (prefix("s3://b/metadata", &[]), "f.storePrefixes[0].namespaces: must list"),
            (prefix("s3://b/metadata", &["*-production"]), "f.storePrefixes[0].namespaces: must list"),
            (
                json!({"namespaceTemplate": "{{ team }}"}),
                "f.namespaceTemplate: {{ team }} is not one of project, domain",
            ),
            (json!({"logLinks": {"a": "{{ .podName"}}), "f.logLinks.a: a {{ is not closed"),
            (json!({"pollInterval": "0s"}), "f.pollInterval: must be"),
        ];
        for (config, want) in cases {
            let mut findings = Findings::default();
            serde_json::from_value::<Config>(config).unwrap().check("f", "s3://b/berth", &mut findings);
            let said = findings.errors.concat();
            assert!(said.starts_with(want) && said.is_empty() == want.is_empty(), "{said}");
        }
    }
}
