//! Which objects one target should hold, and which of those that it holds are left over. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Key, Kind};
use berth_runtime::ApiError;
use serde_json::Value;

use crate::{
    desired::{Desired, Manifest, Problem},
    ownership::{self, LiveMeta},
};

/// A kind, as a target serves it.
#[derive(Clone, Debug)]
pub(crate) struct Resource {
    pub(crate) kind: Kind,
    pub(crate) is_namespaced: bool,
}

/// A group and a kind's name: the same in every version.
pub(crate) type GroupKind = (String, String);

impl Resource {
    pub(crate) fn id(&self) -> GroupKind {
        (self.kind.group().to_owned(), self.kind.name.to_string())
    }
}

/// By `apiVersion`: its kinds, or why they are not known.
pub(crate) type Served = BTreeMap<String, Result<Vec<Resource>, ApiError>>;

#[derive(Debug, thiserror::Error)]
enum ResolveError<'a> {
    #[error("{0}")]
    Discovery(&'a ApiError),
    #[error("the cluster does not serve {} in {}", .0.kind, .0.api_version)]
    NotServed(&'a Manifest),
    #[error("{} {} names another namespace, {:?}", .0.kind, .0.name, .1)]
    OtherNamespace(&'a Manifest, &'a str),
}

pub(crate) struct DesiredObject<'a> {
    pub(crate) manifest: &'a Manifest,
    pub(crate) resource: &'a Resource,
    pub(crate) key: Key,
    is_shared: bool,
}

impl DesiredObject<'_> {
    /// With every mark but the checksum.
    pub(crate) fn body(&self) -> Value {
        let mut body = self.manifest.body.clone();
        let metadata = &mut body["metadata"];
        metadata["labels"][ownership::LABEL] = "true".into();
        metadata["annotations"][ownership::TEMPLATE] = self.manifest.file.as_str().into();
        if !self.is_shared {
            metadata["annotations"][ownership::PROJECT] = self.manifest.project.as_str().into();
        }
        metadata["namespace"] = self.key.namespace().into();
        body
    }
}

#[derive(Default)]
pub(crate) struct Plan<'a> {
    /// One for each document of each file, in order. A stage ends before the next begins, so a namespace, or whatever
    /// tenants share, is there before what needs it.
    pub(crate) stages: Vec<Vec<DesiredObject<'a>>>,
    pub(crate) problems: Vec<Problem>,
    named: BTreeSet<(GroupKind, Key)>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(desired: &'a Desired, served: &'a Served) -> Self {
        let mut plan = Self { problems: desired.problems.clone(), ..Self::default() };
        let mut sources = BTreeMap::<_, Vec<_>>::new();
        for manifest in &desired.manifests {
            match resolve(manifest, served) {
                Ok(wanted) => sources.entry((wanted.resource.id(), wanted.key.clone())).or_default().push(wanted),
                Err(cause) => plan.problems.push(manifest.problem(cause)),
            }
        }
        let mut stages = BTreeMap::<_, Vec<_>>::new();
        for (id, mut sources) in sources {
            plan.named.insert(id);
            let Some(mut wanted) = sources.pop() else { continue };
            let manifest = wanted.manifest;
            if let Some(conflicting) = sources.iter().find(|other| other.manifest.body != manifest.body) {
                let Manifest { namespace, file, kind, .. } = conflicting.manifest;
                let cause = format!("{kind} {} is also made, differently, by {file} for {namespace}", wanted.key);
                plan.problems.push(manifest.problem(cause));
                continue;
            }
            wanted.is_shared = sources.iter().any(|other| other.manifest.project != manifest.project);
            stages.entry((&manifest.file, manifest.document)).or_default().push(wanted);
        }
        plan.stages = stages.into_values().collect();
        plan
    }

    /// Why nothing can be called an orphan, if that is so.
    pub(crate) fn prune_blocker(&self) -> Option<&'static str> {
        if self.problems.iter().any(|problem| problem.project.is_none()) {
            Some("the templates or the projects could not all be read")
        } else {
            self.named.is_empty().then_some("no project has any object")
        }
    }

    /// Whether its template or its project is surely gone. An object may be missing from a project that has a problem.
    pub(crate) fn is_orphan(&self, resource: &Resource, live: &LiveMeta) -> bool {
        let affects_it = |problem: &Problem| live.project().is_none_or(|own| problem.project.as_deref() == Some(own));
        live.is_ours()
            && live.deletion_timestamp.is_none()
            && !self.named.contains(&(resource.id(), live.key()))
            && self.prune_blocker().is_none()
            && !self.problems.iter().any(affects_it)
    }
}

fn resolve<'a>(manifest: &'a Manifest, served: &'a Served) -> Result<DesiredObject<'a>, ResolveError<'a>> {
    let Manifest { api_version, kind, name, namespace, .. } = manifest;
    let resources = served.get(api_version).map(Result::as_ref).transpose().map_err(ResolveError::Discovery)?;
    let resource = resources.into_iter().flatten().find(|resource| resource.kind.name == *kind);
    let resource = resource.ok_or(ResolveError::NotServed(manifest))?;
    let stated = manifest.body["metadata"]["namespace"].as_str().filter(|stated| !stated.is_empty());
    let key = match stated {
        _ if !resource.is_namespaced => Key::cluster(name),
        Some(other) if other != namespace => return Err(ResolveError::OtherNamespace(manifest, other)),
        _ => Key::new(namespace, name),
    };
    Ok(DesiredObject { manifest, resource, key, is_shared: false })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::desired::tests::desired;

    const TWO: &str = "{domains: [dev], projects: [{name: a}, {name: b}]}";
    const INNER: &str = "{apiVersion: v1, kind: Inner, metadata: {name: x}}";

    fn resource(name: &'static str) -> Resource {
        Resource { kind: Kind::new("v1", name, "things"), is_namespaced: name == "Inner" }
    }

    fn served() -> Served {
        [("v1".into(), Ok(vec![resource("Inner"), resource("Outer")]))].into()
    }

    #[test]
    fn objects_go_in_file_order_and_what_is_shared_goes_once() {
        let files = [
            "{apiVersion: v1, kind: Outer, metadata: {name: shared}}",
            INNER,
            "{apiVersion: v1, kind: Outer, metadata: {name: fought}, spec: '{{ project }}'}",
            "{apiVersion: v1, kind: Inner, metadata: {name: away, namespace: a-dev}}",
            "{apiVersion: v2, kind: Inner, metadata: {name: x}}",
        ];
        let (desired, served) = (desired(TWO, &files), served());
        let plan = Plan::new(&desired, &served);
        let keys: Vec<Vec<_>> =
            plan.stages.iter().map(|stage| stage.iter().map(|one| one.key.as_str()).collect()).collect();
        assert_eq!(keys, [vec!["shared"], vec!["a-dev/x", "b-dev/x"], vec!["a-dev/away"]]);
        assert!(plan.stages[0][0].body()["metadata"]["annotations"][ownership::PROJECT].is_null());
        let want = [
            "a-dev: 4.yaml: the cluster does not serve Inner in v2",
            "b-dev: 3.yaml: Inner away names another namespace, \"a-dev\"",
            "b-dev: 4.yaml: the cluster does not serve Inner in v2",
            "b-dev: 2.yaml: Outer fought is also made, differently, by 2.yaml for a-dev",
        ];
        assert_eq!(plan.problems.iter().map(|problem| &problem.message).collect::<Vec<_>>(), want);
    }

    #[test]
    fn only_what_is_surely_gone_is_an_orphan() {
        let broken = "{domains: [dev], projects: [{name: a, attributes: {dev: {namespace: x}}}, {name: b}]}";
        let cases = [
            ("still wanted", TWO, INNER, ("a-dev", "x", Some("a")), false),
            ("its template is gone", TWO, INNER, ("a-dev", "old", Some("a")), true),
            ("its project is gone", TWO, INNER, ("c-dev", "x", Some("c")), true),
            ("its project has a problem", broken, INNER, ("a-dev", "x", Some("a")), false),
            ("shared with a project that has one", broken, INNER, ("", "old", None), false),
            ("another project has one", broken, INNER, ("b-dev", "old", Some("b")), true),
            ("a file cannot be read", TWO, "a: [", ("c-dev", "x", Some("c")), false),
            ("no project is listed", "{}", INNER, ("c-dev", "x", Some("c")), false),
        ];
        for (case, config, file, (namespace, name, project), want) in cases {
            let (desired, served) = (desired(config, &[INNER, file]), served());
            let annotations: Value = project.map(|project| (ownership::PROJECT, project)).into_iter().collect();
            let live = |manager| {
                let fields = [json!({"manager": manager, "operation": "Apply"})];
                let metadata =
                    json!({"namespace": namespace, "name": name, "annotations": annotations, "managedFields": fields});
                LiveMeta::of(&json!({"metadata": metadata}))
            };
            let plan = Plan::new(&desired, &served);
            let are_orphans =
                [ownership::MANAGER, "copier"].map(|manager| plan.is_orphan(&resource("Inner"), &live(manager)));
            assert_eq!(are_orphans, [want, false], "{case}");
        }
    }
}
