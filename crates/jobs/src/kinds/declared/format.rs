//! The declaration as an administrator writes it. This is a stored format: `fixtures/` pins each version.

use berth_api::{Findings, Kind, RawJson, kueue::ManagedBy, pod::PodTemplate, syntax};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    expression::{Number, Test, check_path},
    path::{DeclarationError, Path},
};

const FORMAT_VERSION: u32 = 1;

/// Where a kind of job keeps what the queue needs to know.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Declaration {
    format_version: u32,
    api_version: String,
    kind: String,
    plural: String,
    pub(super) suspend: Path,
    /// With it, MultiKueue can send its jobs to a worker.
    pub(super) managed_by: Option<ManagedBy>,
    pub(super) pod_sets: Vec<PodSets>,
    /// The name of a PriorityClass, which goes before those of the templates.
    pub(super) priority_class: Option<Path>,
    /// The seconds from its start after which its own controller ends it.
    pub(super) active_deadline_seconds: Option<Path>,
    pub(super) active: Option<Test>,
    pub(super) ready: Test,
    pub(super) succeeded: Option<Test>,
    pub(super) failed: Option<Test>,
    /// Why it ended, where no condition says so.
    pub(super) message: Option<Path>,
    /// For how long the job keeps its pods after its end, on purpose.
    pub(super) keep_pods_seconds: Option<Number>,
    /// Finished pods may run again, so their quota is kept.
    pub(super) reruns: Option<Test>,
    /// Its jobs may be resized as they run.
    pub(super) elastic: Option<Elastic>,
    /// Jobs that are left alone.
    #[serde(default)]
    pub(super) exempt: Vec<Rule>,
    /// Jobs whose use of quota could not be known or bounded.
    #[serde(default)]
    pub(super) refuse: Vec<Rule>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Elastic {
    /// The kind of the children that are resized in the job's place.
    pub(super) child: Option<String>,
}

/// One pod set, or one for each entry of a list or map.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct PodSets {
    pub(super) when: Option<Test>,
    pub(super) each: Option<Path>,
    pub(super) name: Option<String>,
    pub(super) name_from: Option<Path>,
    pub(super) template: Path,
    pub(super) count: Number,
    /// How many of the pods have finished for good.
    pub(super) finished: Option<Number>,
    /// Must hold too for the job to be ready.
    pub(super) ready: Option<Test>,
    pub(super) ranks: Option<Ranks>,
    pub(super) default_template: Option<DefaultTemplate>,
    #[serde(default)]
    pub(super) added_containers: Vec<AddedContainer>,
}

/// How the kind's controller numbers the pods, so that neighbours by number get neighbouring places.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Ranks {
    pub(super) index_label: String,
    /// The numbers start at 1 if this holds, and else at 0.
    pub(super) start_at_one: Option<Test>,
    pub(super) sub_groups: Option<SubGroups>,
}

/// Equal parts of a pod set, each of which numbers its own pods.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct SubGroups {
    pub(super) index_label: String,
    pub(super) count: Number,
}

/// What the kind's controller runs if the job has no template. It is written into the job at the start.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct DefaultTemplate {
    pub(super) spec: Value,
    /// The image of its first container.
    pub(super) image_from: Option<Path>,
}

/// A container that the kind's controller adds to each pod. It is charged for, and never written.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct AddedContainer {
    pub(super) when: Option<Test>,
    pub(super) container: Value,
    /// Where the job may give it other `resources`.
    pub(super) resources_from: Option<Path>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    pub(super) when: Test,
    /// Shown to the user.
    pub(super) message: String,
}

impl Declaration {
    pub(crate) fn kind(&self) -> Kind {
        let [api_version, name, plural] = [&self.api_version, &self.kind, &self.plural].map(|text| text.clone().into());
        Kind { api_version, name, plural }
    }

    pub(crate) fn check(&self, field: &str, findings: &mut Findings) {
        let at = |key: &str| format!("{field}.{key}");
        if self.format_version != FORMAT_VERSION {
            findings.refuse(at("formatVersion"), format_args!("this release reads only {FORMAT_VERSION}"));
        }
        match self.api_version.split_once('/').filter(|(group, _)| group.contains('.')) {
            Some((group, version)) => {
                findings.check(at("apiVersion"), syntax::dns_subdomain(group).and(syntax::dns_label(version)));
            }
            None => findings.refuse(at("apiVersion"), "must be a custom resource's, such as example.com/v1"),
        }
        if syntax::dns_label(&self.kind.to_lowercase()).is_err() || !self.kind.starts_with(char::is_uppercase) {
            findings.refuse(at("kind"), "must be the name of a kind, such as TrainingRun");
        }
        findings.check(at("plural"), syntax::dns_label(&self.plural));
        findings.check(at("suspend"), check_writable(&self.suspend, false));
        let is_field = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric());
        if self.managed_by.as_ref().is_some_and(|it| !it.path.starts_with("spec.") || !it.path.split('.').all(is_field))
        {
            findings.refuse(at("managedBy.path"), "must be a plain field below spec, such as spec.managedBy");
        }
        let paths = [
            ("priorityClass", &self.priority_class),
            ("activeDeadlineSeconds", &self.active_deadline_seconds),
            ("message", &self.message),
        ];
        for (key, path) in paths {
            findings.check(at(key), path.iter().try_for_each(|path| check_path(path, false)));
        }
        findings.check(at("ready"), self.ready.check(false));
        findings.check(at("keepPodsSeconds"), self.keep_pods_seconds.iter().try_for_each(|number| number.check(false)));
        let signals = [
            ("active", &self.active),
            ("succeeded", &self.succeeded),
            ("failed", &self.failed),
            ("reruns", &self.reruns),
        ];
        for (key, test) in signals {
            findings.check(at(key), test.iter().try_for_each(|test| test.check(false)));
        }
        for (key, rules) in [("exempt", &self.exempt), ("refuse", &self.refuse)] {
            for (i, rule) in rules.iter().enumerate() {
                findings.check(format_args!("{field}.{key}[{i}].when"), rule.when.check(false));
            }
        }
        if self.pod_sets.is_empty() {
            findings.refuse(at("podSets"), "needs at least one entry");
        }
        for (i, pod_sets) in self.pod_sets.iter().enumerate() {
            pod_sets.check(&format!("{field}.podSets[{i}]"), findings);
        }
    }
}

impl PodSets {
    fn check(&self, field: &str, findings: &mut Findings) {
        let (at, has_item) = (|key: &str| format!("{field}.{key}"), self.each.is_some());
        match (&self.name, &self.name_from) {
            (Some(name), None) if !has_item => findings.check(at("name"), syntax::dns_label(name)),
            (Some(_), _) => findings.refuse(at("name"), "cannot go with `each` or `nameFrom`"),
            (None, Some(path)) => findings.check(at("nameFrom"), check_path(path, has_item)),
            (None, None) if has_item => {}
            (None, None) => findings.refuse(field, "needs `name`, `nameFrom` or `each`"),
        }
        findings.check(at("when"), self.when.iter().try_for_each(|test| test.check(false)));
        findings.check(at("each"), self.each.iter().try_for_each(|path| check_writable(path, false)));
        findings.check(at("template"), check_writable(&self.template, has_item));
        if has_item && !self.template.uses_item() {
            findings.refuse(at("template"), "must start with `item`, since each pod set needs a template of its own");
        }
        findings.check(at("count"), self.count.check(has_item));
        findings.check(at("finished"), self.finished.iter().try_for_each(|number| number.check(has_item)));
        findings.check(at("ready"), self.ready.iter().try_for_each(|test| test.check(has_item)));
        if let Some(Ranks { index_label, start_at_one, sub_groups }) = &self.ranks {
            findings.check(at("ranks.indexLabel"), syntax::qualified_name(index_label));
            findings.check(at("ranks.startAtOne"), start_at_one.iter().try_for_each(|test| test.check(has_item)));
            if let Some(SubGroups { index_label, count }) = sub_groups {
                findings.check(at("ranks.subGroups.indexLabel"), syntax::qualified_name(index_label));
                findings.check(at("ranks.subGroups.count"), count.check(has_item));
            }
        }
        if let Some(DefaultTemplate { spec, image_from }) = &self.default_template {
            let image = image_from.iter().try_for_each(|path| check_path(path, has_item));
            findings.check(at("defaultTemplate"), check_pod_spec(spec).and(image));
        }
        for (i, added) in self.added_containers.iter().enumerate() {
            let when = added.when.iter().try_for_each(|test| test.check(has_item));
            let from = added.resources_from.iter().try_for_each(|path| check_path(path, has_item));
            let container = check_pod_spec(&json!({"containers": [added.container]}));
            findings.check(format_args!("{field}.addedContainers[{i}]"), when.and(container).and(from));
        }
    }
}

fn check_writable(path: &Path, has_item: bool) -> Result<(), DeclarationError> {
    check_path(path, has_item)?;
    let is_in_spec = path.starts_with("spec") || path.uses_item();
    if is_in_spec && path.is_single() { Ok(()) } else { Err(DeclarationError::NotWritable(path.clone())) }
}

fn check_pod_spec(spec: &Value) -> Result<(), DeclarationError> {
    RawJson::from(&json!({"spec": spec})).read::<PodTemplate>()?;
    if spec["containers"][0].is_object() { Ok(()) } else { Err(DeclarationError::NoContainer) }
}
