//! What every target should hold: each template, rendered for each tenant. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{json, syntax};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::{
    config::{DOMAIN, NAMESPACE, PROJECT},
    inputs::Inputs,
    projects::{Listing, Tenant},
    template::{Template, expand},
};

const RESERVED: [&str; 3] = ["kube-system", "kube-public", "kube-node-lease"];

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
    /// Its place in the file.
    pub(crate) document: usize,
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) body: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    /// Whose objects are in doubt, and so safe from pruning. Without one, everybody's are.
    pub(crate) project: Option<String>,
    pub(crate) message: String,
}

impl Problem {
    pub(crate) fn general(message: impl Into<String>) -> Self {
        Self { project: None, message: message.into() }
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
        let parse = |(file, bytes): (&String, &Result<Vec<u8>, String>)| {
            let template = bytes.as_ref().map_err(String::clone).and_then(|bytes| Template::parse(file, bytes));
            template.map_err(|cause| desired.problems.push(Problem::general(cause))).ok()
        };
        let templates: Vec<_> = inputs.files.iter().filter_map(parse).collect();
        let mapping = &inputs.settings.resources.namespace_mapping.template;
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
fn namespaces<'a>(mapping: &str, tenants: &'a [Tenant]) -> Vec<(&'a Tenant, Result<String, String>)> {
    let name = |tenant: &Tenant| {
        let name =
            expand(mapping, |key| Ok(if key == PROJECT { &tenant.project } else { &tenant.domain.name }.clone()))?;
        syntax::dns_label(&name).map_err(|rule| format!("its namespace {rule}"))?;
        if RESERVED.contains(&name.as_str()) {
            Err(format!("its namespace {name} is Kubernetes' own"))
        } else {
            Ok(name)
        }
    };
    let names: Vec<_> = tenants.iter().map(name).collect();
    let mut makers = BTreeMap::<_, BTreeSet<_>>::new();
    for (index, name) in names.iter().enumerate() {
        makers.entry(name).or_default().insert(index);
    }
    let unique = |(index, name): (usize, &Result<String, String>)| match (
        name,
        makers[name].iter().find(|&&other| other != index),
    ) {
        (Ok(name), Some(&other)) => Err(format!("its namespace {name} is also that of {}", describe(&tenants[other]))),
        _ => name.clone(),
    };
    tenants.iter().zip(names.iter().enumerate().map(unique)).collect()
}

/// The values of one tenant's keys.
struct Values<'a> {
    inputs: &'a Inputs,
    tenant: &'a Tenant,
    attributes: &'a BTreeMap<String, String>,
    namespace: String,
}

impl<'a> Values<'a> {
    fn new(inputs: &'a Inputs, tenant: &'a Tenant, namespace: String) -> Result<Self, String> {
        let attributes = tenant.attributes.as_ref().map_err(String::clone)?;
        if attributes.contains_key(NAMESPACE) {
            return Err("an attribute cannot replace the namespace".into());
        }
        Ok(Self { inputs, tenant, attributes, namespace })
    }

    /// The project's attribute, or else the domain's value, either of which may name the defaults.
    fn get(&self, key: &str) -> Result<String, String> {
        let of_domain = || self.inputs.by_domain.get(&self.tenant.domain.id)?.get(key).cloned();
        let Some(value) = self.attributes.get(key).cloned().map(Ok).or_else(of_domain) else {
            return self.default(key);
        };
        value
            .and_then(|value| expand(&value, |key| self.default(key)))
            .map_err(|cause| format!("{{{{ {key} }}}}: {cause}"))
    }

    fn default(&self, key: &str) -> Result<String, String> {
        match (key, self.inputs.defaults.get(key)) {
            (NAMESPACE, _) => Ok(self.namespace.clone()),
            (PROJECT, _) => Ok(self.tenant.project.clone()),
            (DOMAIN, _) => Ok(self.tenant.domain.id.clone()),
            (_, Some(value)) => value.clone().map_err(|cause| format!("{{{{ {key} }}}}: {cause}")),
            (_, None) => Err(format!("unknown key {{{{ {key} }}}}")),
        }
    }

    fn render(&self, template: &Template) -> Result<Vec<Manifest>, String> {
        let (file, documents) = (template.file(), template.render(&|key| self.get(key))?);
        let manifest = |(document, body)| {
            self.manifest(file, document, body).map_err(|cause| format!("{file}: document {}: {cause}", document + 1))
        };
        documents.into_iter().enumerate().map(manifest).collect()
    }

    fn manifest(&self, file: &str, document: usize, mut body: Value) -> Result<Manifest, String> {
        let text = |pointer: &str| {
            let text = body.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
            text.map(str::to_owned).ok_or_else(|| format!("{} must be a string", pointer[1..].replace('/', ".")))
        };
        let (api_version, kind, name) = (text("/apiVersion")?, text("/kind")?, text("/metadata/name")?);
        // Both become part of a URL.
        api_version.splitn(2, '/').try_for_each(syntax::dns_subdomain).map_err(|rule| format!("apiVersion: {rule}"))?;
        if name.contains(['/', '%']) || [".", ".."].contains(&name.as_str()) {
            return Err(format!("metadata.name: {name:?} cannot be a name"));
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
fn encode_string_data(secret: &mut Value) -> Result<(), String> {
    let strings = std::mem::take(json::object(secret, &["stringData"])?);
    json::object(secret, &[])?.remove("stringData");
    for (key, text) in strings {
        let text = text.as_str().ok_or_else(|| format!("stringData.{key} must be a string"))?;
        json::object(secret, &["data"])?.insert(key, json!(ByteString(text.into())));
    }
    Ok(())
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::{Settings, projects::Projects};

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
