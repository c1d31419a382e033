//! What every target should hold: each template, rendered for each tenant. No I/O.

use std::collections::BTreeMap;

use berth_api::{
    json::{self, TypeError},
    syntax::{self, SyntaxError},
};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::{
    config::{NamespaceMapping, UnknownMappingKey},
    inputs::{Inputs, SourceError},
    projects::{Listing, Tenant},
    template::{DOMAIN, NAMESPACE, PROJECT, RenderError, Template, expand},
};

const RESERVED: [&str; 3] = ["kube-system", "kube-public", "kube-node-lease"];

/// Why nothing is rendered for a tenant.
#[derive(Debug, thiserror::Error)]
enum TenantError<'a> {
    #[error(transparent)]
    Mapping(UnknownMappingKey),
    #[error("its namespace {0}")]
    InvalidNamespace(SyntaxError),
    #[error("its namespace {0} is Kubernetes' own")]
    ReservedNamespace(String),
    #[error("its namespace {namespace} is also that of {}", describe(.other))]
    SharedNamespace { namespace: String, other: &'a Tenant },
    #[error("cannot get its attributes from flyteadmin: {0}")]
    NoAttributes(&'a berth_flyteadmin::Error),
    #[error("an attribute cannot replace the namespace")]
    NamespaceAttribute,
}

#[derive(Debug, thiserror::Error)]
enum KeyError {
    #[error("unknown key {{{{ {0} }}}}")]
    Unknown(String),
    #[error("{{{{ {0} }}}}: {1}")]
    Source(String, SourceError),
    /// Its value names another key.
    #[error("{{{{ {0} }}}}: {1}")]
    Nested(String, Box<Self>),
}

#[derive(Debug, thiserror::Error)]
enum ManifestError {
    #[error(transparent)]
    Render(#[from] RenderError<KeyError>),
    #[error("{0} must be a string")]
    NotAString(String),
    #[error("apiVersion: {0}")]
    ApiVersion(SyntaxError),
    #[error("metadata.name: {0:?} cannot be a name")]
    Name(String),
    #[error(transparent)]
    Type(#[from] TypeError),
    #[error("{file}: document {}: {cause}", .index + 1)]
    InDocument { file: String, index: usize, cause: Box<Self> },
}

#[derive(Debug, Default)]
pub(crate) struct Desired {
    pub(crate) manifests: Vec<Manifest>,
    pub(crate) problems: Vec<Problem>,
}

/// One document of a template, rendered for one tenant.
#[derive(Debug)]
pub(crate) struct Manifest {
    pub(crate) project: String,
    pub(crate) namespace: String,
    pub(crate) file: String,
    /// Its index in the file.
    pub(crate) document: usize,
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) body: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    /// Whose objects may be missing, and so safe from pruning. Without one, everybody's are.
    pub(crate) project: Option<String>,
    pub(crate) message: String,
}

impl Problem {
    pub(crate) fn general(cause: impl std::fmt::Display) -> Self {
        Self { project: None, message: cause.to_string() }
    }
}

impl Manifest {
    pub(crate) fn problem(&self, cause: impl std::fmt::Display) -> Problem {
        Problem { project: Some(self.project.clone()), message: format!("{}: {}: {cause}", self.namespace, self.file) }
    }
}

impl Desired {
    pub(crate) fn render(inputs: &Inputs, listing: &Listing) -> Self {
        let mut desired = Self::default();
        desired.problems.extend(listing.failure.iter().map(Problem::general));
        let mut templates = Vec::new();
        for (file, contents) in &inputs.files {
            match Template::load(file, contents) {
                Ok(template) => templates.push(template),
                Err(cause) => desired.problems.push(Problem::general(cause)),
            }
        }
        let mapping = &inputs.settings.resources.namespace_mapping;
        for (tenant, namespace) in namespaces(mapping, &listing.tenants) {
            let mut report =
                |message| desired.problems.push(Problem { project: Some(tenant.project.clone()), message });
            let values = match namespace.and_then(|namespace| Values::new(inputs, tenant, namespace)) {
                Ok(values) => values,
                Err(cause) => {
                    report(format!("{}: {cause}", describe(tenant)));
                    continue;
                }
            };
            for template in &templates {
                match values.render(template) {
                    Ok(manifests) => desired.manifests.extend(manifests),
                    Err(cause) => report(format!("{}: {cause}", values.namespace)),
                }
            }
        }
        desired
    }
}

fn describe(tenant: &Tenant) -> String {
    format!("project {:?}, domain {:?}", tenant.project, tenant.domain.id)
}

/// Of two tenants that make one namespace neither gets it, so that a new project cannot take over an old one's.
fn namespaces<'a>(
    mapping: &NamespaceMapping,
    tenants: &'a [Tenant],
) -> Vec<(&'a Tenant, Result<String, TenantError<'a>>)> {
    let name = |tenant: &Tenant| mapping.namespace(&tenant.project, &tenant.domain.name);
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for tenant in tenants {
        owners.entry(name(tenant).ok()).or_default().push(tenant);
    }
    let checked = |tenant: &Tenant| {
        let namespace = name(tenant).map_err(TenantError::Mapping)?;
        syntax::dns_label(&namespace).map_err(TenantError::InvalidNamespace)?;
        match owners[&Some(namespace.clone())].iter().find(|other| !std::ptr::eq(**other, tenant)) {
            _ if RESERVED.contains(&namespace.as_str()) => Err(TenantError::ReservedNamespace(namespace)),
            Some(other) => Err(TenantError::SharedNamespace { namespace, other }),
            None => Ok(namespace),
        }
    };
    tenants.iter().map(|tenant| (tenant, checked(tenant))).collect()
}

/// The values of one tenant's keys.
struct Values<'a> {
    inputs: &'a Inputs,
    tenant: &'a Tenant,
    attributes: &'a BTreeMap<String, String>,
    namespace: String,
}

impl<'a> Values<'a> {
    fn new(inputs: &'a Inputs, tenant: &'a Tenant, namespace: String) -> Result<Self, TenantError<'a>> {
        let attributes = tenant.attributes.as_ref().map_err(TenantError::NoAttributes)?;
        if attributes.contains_key(NAMESPACE) {
            return Err(TenantError::NamespaceAttribute);
        }
        Ok(Self { inputs, tenant, attributes, namespace })
    }

    /// The project's attribute, or else the domain's value, either of which may name the defaults.
    fn get(&self, key: &str) -> Result<String, KeyError> {
        let of_domain = || self.inputs.by_domain.get(&self.tenant.domain.id)?.get(key).cloned();
        let Some(value) = self.attributes.get(key).cloned().map(Ok).or_else(of_domain) else {
            return self.default(key);
        };
        let value = value.map_err(|cause| KeyError::Source(key.to_owned(), cause))?;
        expand(&value, |key| self.default(key)).map_err(|cause| KeyError::Nested(key.to_owned(), cause.into()))
    }

    fn default(&self, key: &str) -> Result<String, KeyError> {
        match (key, self.inputs.defaults.get(key)) {
            (NAMESPACE, _) => Ok(self.namespace.clone()),
            (PROJECT, _) => Ok(self.tenant.project.clone()),
            (DOMAIN, _) => Ok(self.tenant.domain.id.clone()),
            (_, Some(value)) => value.clone().map_err(|cause| KeyError::Source(key.to_owned(), cause)),
            (_, None) => Err(KeyError::Unknown(key.to_owned())),
        }
    }

    fn render(&self, template: &Template) -> Result<Vec<Manifest>, ManifestError> {
        let (file, documents) = (template.file(), template.render(&|key| self.get(key))?);
        let manifest = |(index, body)| {
            self.manifest(file, index, body).map_err(|cause| ManifestError::InDocument {
                file: file.to_owned(),
                index,
                cause: cause.into(),
            })
        };
        documents.into_iter().enumerate().map(manifest).collect()
    }

    fn manifest(&self, file: &str, document: usize, mut body: Value) -> Result<Manifest, ManifestError> {
        let text = |pointer: &str| {
            let text = body.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
            text.map(str::to_owned).ok_or_else(|| ManifestError::NotAString(pointer[1..].replace('/', ".")))
        };
        let (api_version, kind, name) = (text("/apiVersion")?, text("/kind")?, text("/metadata/name")?);
        // Both become part of a URL.
        api_version.splitn(2, '/').try_for_each(syntax::dns_subdomain).map_err(ManifestError::ApiVersion)?;
        if name.contains(['/', '%']) || [".", ".."].contains(&name.as_str()) {
            return Err(ManifestError::Name(name));
        }
        for field in ["labels", "annotations"] {
            json::object(&mut body, &["metadata", field])?;
        }
        // What `kubectl get` adds would tie the template to one version of one object.
        let recorded = ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"];
        json::object(&mut body, &["metadata"])?.retain(|field, _| !recorded.contains(&field.as_str()));
        if (api_version.as_str(), kind.as_str()) == ("v1", "Secret") {
            encode_string_data(&mut body)?;
        }
        let (project, namespace) = (self.tenant.project.clone(), self.namespace.clone());
        Ok(Manifest { project, namespace, file: file.to_owned(), document, api_version, kind, name, body })
    }
}

/// The server stores `stringData` as `data`, where we would own nothing, and so notice no edit and remove no key.
fn encode_string_data(secret: &mut Value) -> Result<(), ManifestError> {
    let strings = std::mem::take(json::object(secret, &["stringData"])?);
    json::object(secret, &[])?.remove("stringData");
    for (key, text) in strings {
        let text = text.as_str().ok_or_else(|| ManifestError::NotAString(format!("stringData.{key}")))?;
        json::object(secret, &["data"])?.insert(key, json!(ByteString(text.into())));
    }
    Ok(())
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::{config::Settings, projects::Projects};

    pub(crate) fn desired(config: &str, files: &[&str]) -> Desired {
        let resources = serde_json::from_value(serde_saphyr::from_str(config).unwrap()).unwrap();
        let data = |pairs: &[(&str, &str)]| pairs.iter().map(|&(key, value)| (key.into(), Ok(value.into()))).collect();
        let file = |(index, text): (usize, &&str)| (format!("{index}.yaml"), Ok(text.as_bytes().to_vec()));
        let inputs = Inputs {
            settings: Settings { resources, ..Settings::default() },
            files: files.iter().enumerate().map(file).collect(),
            defaults: data(&[("v", "default"), ("base", "b")]),
            by_domain: [("prod".into(), data(&[("v", "{{ base }}-{{ domain }}")]))].into(),
        };
        Desired::render(&inputs, &Projects::new(&inputs.settings).listing)
    }

    fn seen(desired: &Desired) -> (Vec<String>, Vec<&str>) {
        let manifests = desired.manifests.iter().map(|manifest| format!("{}/{}", manifest.namespace, manifest.name));
        (manifests.collect(), desired.problems.iter().map(|problem| problem.message.as_str()).collect())
    }

    const NAMED: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ v }}'}}";

    #[test]
    fn attributes_go_before_the_domains_data_and_that_before_the_defaults() {
        let config =
            "{domains: [dev, prod], projects: [{name: a}, {name: b, attributes: {prod: {v: 'of-{{project}}'}}}]}";
        let desired = desired(config, &[NAMED]);
        assert_eq!(seen(&desired).0, ["a-dev/default", "a-prod/b-prod", "b-dev/default", "b-prod/of-b"]);
    }

    #[test]
    fn a_bad_file_gives_nothing_and_stops_no_other() {
        let half = format!("{NAMED}\n---\nkind: {{{{ typo }}}}");
        let desired = desired("{domains: [dev], projects: [{name: a}]}", &[&half, "- 1", NAMED]);
        let problems =
            ["a-dev: 0.yaml:3: unknown key {{ typo }}", "a-dev: 1.yaml: document 1: apiVersion must be a string"];
        assert_eq!(seen(&desired), (vec!["a-dev/default".into()], problems.into()));
    }

    #[test]
    fn a_bad_project_is_reported_and_stops_no_other() {
        let cases = [
            ("{name: Big_One}", "project \"Big_One\", domain \"system\": its namespace \"Big_One-system\" must be"),
            ("{name: kube}", "is Kubernetes' own"),
            ("{name: b}, {name: b}", "its namespace b-system is also that of project \"b\""),
            ("{name: b, attributes: {system: {namespace: a-system}}}", "cannot replace the namespace"),
            ("{name: b, attributes: {system: {v: ../secrets/x}}}", "cannot be a name"),
            ("{name: b, attributes: {system: {v: '{{ v }}{{ w }}'}}}", "0.yaml:1: {{ v }}: unknown key {{ w }}"),
        ];
        for (projects, want) in cases {
            let desired = desired(&format!("{{domains: [system], projects: [{projects}, {{name: a}}]}}"), &[NAMED]);
            let (manifests, problems) = seen(&desired);
            assert_eq!(manifests, ["a-system/default"]);
            assert!(problems[0].contains(want), "{problems:?}");
        }
    }

    #[test]
    fn a_secrets_strings_become_its_data() {
        let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: '{{ base }}'}}";
        let body = &desired("{domains: [dev], projects: [{name: a}]}", &[secret]).manifests[0].body;
        assert_eq!((&body["data"], body.get("stringData")), (&json!({"k": "Yg=="}), None));
    }
}
