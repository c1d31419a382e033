//! The `clusterResources` section.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use berth_api::{Findings, GoDuration, syntax};
use berth_flyteadmin as flyteadmin;
use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::Value;

use crate::template::{self, DOMAIN, NAMESPACE, PROJECT};

#[derive(Debug, thiserror::Error)]
#[error("{{{{ {0} }}}} is neither project nor domain")]
pub(crate) struct UnknownMappingKey(String);

/// The sections that this controller reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub resources: Config,
    pub flyteadmin: flyteadmin::Config,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub(crate) template_path: String,
    pub(crate) refresh_interval: GoDuration,
    pub(crate) namespace_mapping: NamespaceMapping,
    pub(crate) template_data: Merged<Source>,
    pub(crate) custom_data: Merged<Merged<Source>>,
    pub(crate) projects_from: ProjectsFrom,
    pub(crate) domains: Vec<String>,
    pub(crate) projects: Vec<Project>,
    clusters: Vec<Cluster>,
    service_account: String,
    standalone_deployment: Option<bool>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            template_path: String::new(),
            refresh_interval: GoDuration::from_secs(60),
            namespace_mapping: NamespaceMapping { template: "{{ project }}-{{ domain }}".into() },
            template_data: Merged::default(),
            custom_data: Merged::default(),
            projects_from: ProjectsFrom::Configuration,
            domains: Vec::new(),
            projects: Vec::new(),
            clusters: Vec::new(),
            service_account: String::new(),
            standalone_deployment: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NamespaceMapping {
    template: String,
}

impl NamespaceMapping {
    pub(crate) fn namespace(&self, project: &str, domain: &str) -> Result<String, UnknownMappingKey> {
        template::expand(&self.template, |key| match key {
            PROJECT => Ok(project.to_owned()),
            DOMAIN => Ok(domain.to_owned()),
            _ => Err(UnknownMappingKey(key.to_owned())),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProjectsFrom {
    Configuration,
    Flyteadmin,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Project {
    pub(crate) name: Text,
    /// By domain, and then by key.
    #[serde(default)]
    pub(crate) attributes: BTreeMap<String, BTreeMap<String, Text>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Cluster {
    pub(crate) name: String,
    /// Without one, it is the cluster that Berth runs in.
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) context: Option<String>,
    /// Whom to act as in Berth's own cluster.
    #[serde(skip)]
    pub(crate) user: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Source {
    pub(crate) value: Text,
    pub(crate) value_from: ValueFrom,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ValueFrom {
    pub(crate) env: String,
    pub(crate) file_path: String,
}

/// A string, which need not be quoted if YAML has kept its spelling.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Text(pub(crate) String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            other if other.is_boolean() || other.is_i64() => Ok(Self(other.to_string())),
            _ => Err(D::Error::custom("must be a string; put it in quotes")),
        }
    }
}

/// A map, or as Flyte's chart writes it, a list of maps. A later entry replaces an earlier one.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Merged<T>(pub(crate) BTreeMap<String, T>);

impl<'de, T: Default + Deserialize<'de>> Visitor<'de> for Merged<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a map, or a list of maps")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        BTreeMap::deserialize(MapAccessDeserializer::new(map)).map(Self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut maps: A) -> Result<Self, A::Error> {
        while let Some(Self(map)) = maps.next_element()? {
            self.0.extend(map);
        }
        Ok(self)
    }
}

impl<'de, T: Default + Deserialize<'de>> Deserialize<'de> for Merged<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl Config {
    pub(crate) fn is_idle(&self) -> bool {
        self.template_path.is_empty()
    }

    pub fn uses_flyteadmin(&self) -> bool {
        self.projects_from == ProjectsFrom::Flyteadmin
    }

    /// Nothing if the template is wrong, which [`Self::check`] reports.
    pub fn namespace_of(&self, project: &str, domain: &str) -> Option<String> {
        self.namespace_mapping.namespace(project, domain).ok()
    }

    pub(crate) fn targets(&self) -> Vec<Cluster> {
        let own = [Cluster { name: "local".into(), ..Cluster::default() }];
        let user = self.service_account.split_once('/').map(|(at, name)| format!("system:serviceaccount:{at}:{name}"));
        let clusters = if self.clusters.is_empty() { &own } else { &self.clusters[..] };
        clusters.iter().map(|cluster| Cluster { user: user.clone(), ..cluster.clone() }).collect()
    }

    /// What is wrong with one project alone is not refused here: each sync reports it, and serves the others.
    pub fn check(&self, section: &str, admin: &flyteadmin::Config, findings: &mut Findings) {
        let field = |key: &str| format!("{section}.{key}");
        if self.is_idle() && *self != Self::default() {
            findings.warn(section, "has no effect without templatePath");
        }
        if self.standalone_deployment.is_some() {
            findings.warn(field("standaloneDeployment"), "has no effect: see projectsFrom");
        }
        if self.refresh_interval.to_std() < Duration::from_secs(1) {
            findings.refuse(field("refreshInterval"), "must be at least 1s");
        }
        findings.check(field("namespaceMapping.template"), self.namespace_mapping.namespace("", ""));
        if let Some((at, name)) = self.service_account.split_once('/') {
            findings.check(field("serviceAccount"), syntax::dns_label(at).and(syntax::dns_subdomain(name)));
        } else if !self.service_account.is_empty() {
            findings.refuse(field("serviceAccount"), "must be NAMESPACE/NAME");
        }
        self.check_projects(section, admin, findings);
        self.check_data(section, findings);
        let mut names = BTreeSet::new();
        for (index, cluster) in self.clusters.iter().enumerate() {
            if cluster.name.is_empty() || !names.insert(&cluster.name) {
                findings.refuse(field(&format!("clusters[{index}].name")), "must be set, and differ from the others");
            }
            if cluster.context.is_some() && cluster.kubeconfig.is_none() {
                findings.refuse(field(&format!("clusters[{index}].context")), "needs a kubeconfig");
            }
        }
    }

    fn check_projects(&self, section: &str, admin: &flyteadmin::Config, findings: &mut Findings) {
        let from_admin = self.uses_flyteadmin();
        if from_admin && !admin.is_set() {
            findings.refuse(format!("{section}.projectsFrom"), "needs flyteadmin.endpoint");
        }
        if from_admin && !self.projects.is_empty() {
            findings.refuse(format!("{section}.projects"), "must be empty when projectsFrom is flyteadmin");
        }
        if !self.projects.is_empty() && self.domains.is_empty() {
            findings.refuse(format!("{section}.domains"), "must name at least one domain for the projects");
        }
        let attributes = self.projects.iter().flat_map(|project| {
            project.attributes.keys().map(|domain| (format!("projects[{}].attributes", project.name.0), domain))
        });
        for (field, domain) in attributes.chain(self.custom_data.0.keys().map(|domain| ("customData".into(), domain))) {
            if !self.domains.is_empty() && !self.domains.contains(domain) {
                findings.warn(format!("{section}.{field}.{domain}"), "has no effect: it is not one of the domains");
            }
        }
    }

    fn check_data(&self, section: &str, findings: &mut Findings) {
        let by_domain = self.custom_data.0.iter().map(|(domain, data)| (format!("customData.{domain}"), data));
        for (field, data) in by_domain.chain([("templateData".into(), &self.template_data)]) {
            for (key, source) in &data.0 {
                if [NAMESPACE, PROJECT, DOMAIN].contains(&key.as_str()) {
                    findings.refuse(format!("{section}.{field}.{key}"), "is built in, and cannot be defined");
                } else if *source == Source::default() {
                    let reason = "needs a value, valueFrom.env or valueFrom.filePath";
                    findings.refuse(format!("{section}.{field}.{key}"), reason);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> serde_json::Result<Config> {
        serde_json::from_value(serde_saphyr::from_str(yaml).unwrap())
    }

    #[test]
    fn lists_of_maps_read_as_maps() {
        let lists = read("customData: [{dev: [{cpu: {value: 4}}, {memory: {value: 1Gi}}]}, {prod: []}]").unwrap();
        assert_eq!(lists, read("customData: {dev: {cpu: {value: '4'}, memory: {value: 1Gi}}, prod: {}}").unwrap());
    }

    #[test]
    fn a_mistake_is_named() {
        let cases = [
            ("templateData: {version: {value: 1.10}}", "put it in quotes"),
            ("templateData: {project: {value: a}}", "r.templateData.project: is built in"),
            ("customData: {dev: {cpu: {value: ''}}}", "r.customData.dev.cpu: needs a value"),
            ("{domains: [dev], customData: {prod: {}}}", "r.customData.prod: has no effect"),
            ("{domains: [dev], projects: [{name: a, attributes: {prod: {}}}]}", "[a].attributes.prod: has no effect"),
            ("projects: [{name: a}]", "r.domains: must name"),
            ("projectsFrom: flyteadmin", "needs flyteadmin.endpoint"),
            ("namespaceMapping: {template: '{{ team }}'}", "{{ team }} is neither"),
            ("refreshInterval: 0s", "at least 1s"),
            ("serviceAccount: writer", "NAMESPACE/NAME"),
            ("clusters: [{name: a}, {name: a}]", "r.clusters[1].name"),
            ("domains: [dev]", "r: has no effect without templatePath"),
        ];
        for (yaml, want) in cases {
            let mut findings = Findings::default();
            let checked = read(yaml).map(|config| config.check("r", &flyteadmin::Config::default(), &mut findings));
            let said = format!("{checked:?} {findings:?}");
            assert!(said.contains(want), "{yaml}: {said}");
        }
    }
}
