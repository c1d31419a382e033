//! AppWrappers. Their templates never change: an admission goes into `podSetInfos`, and whichever controller runs the
//! wrapper adds that to the objects that it creates.

use berth_api::{
    Kind,
    appwrapper::{
        self, AppWrapper, Layout, Phase,
        names::condition::{PODS_READY, QUOTA_RESERVED, RESOURCES_DEPLOYED, UNHEALTHY},
    },
    json, kinds,
    kueue::{ManagedBy, PodSet, PodSetUpdate},
    pod::names::TOPOLOGY_GATE,
};
use berth_runtime::Source;
use berth_workload::PodSetInfo;
use serde_json::{Value, json};

use super::Adapter;
use crate::job::{Ending, Job, JobError, Role, State};

static KIND: Kind = kinds::APP_WRAPPER;
const INFOS: &str = "podSetInfos";

pub(crate) struct Wrapper;

impl Adapter for Wrapper {
    fn kind(&self) -> &Kind {
        &KIND
    }

    fn source(&self) -> Source {
        Source::optional(kinds::APP_WRAPPER)
    }

    fn managed_by(&self) -> Option<ManagedBy> {
        Some(ManagedBy::in_spec(appwrapper::names::CONTROLLER))
    }

    fn read(&self, object: &Value) -> Result<Job, JobError> {
        let (AppWrapper { metadata, spec, status }, layout) = decode(object)?;
        let mut roles = Vec::new();
        for part in &layout.parts {
            for role in &part.roles {
                let pods = part.charged_template(role);
                let (name, pods) = (pod_set_name(&metadata.name, roles.len()), (&template(&pods)).into());
                let pod_set = PodSet { topology_request: role.ranks(), ..PodSet::new(name, pods, role.count) };
                // A reset runs finished pods again, so none is ever given back early.
                roles.push(Role { field: format!("{}.{}", part.field, role.path), pod_set, needed: role.count });
            }
        }
        let is = |r#type| status.conditions.is_true(r#type);
        let cause = || status.conditions.get(UNHEALTHY).map(|cause| cause.message.clone()).unwrap_or_default();
        Ok(Job {
            roles,
            state: match spec.suspend {
                false => State::Running,
                true if spec.components.iter().all(|component| component.pod_set_infos.is_empty()) => State::Suspended,
                true => State::Stopping,
            },
            active: is(QUOTA_RESERVED),
            ready: is(PODS_READY),
            ending: match status.phase {
                Phase::Succeeded => Some(Ending::new(true, "The AppWrapper has succeeded")),
                Phase::Failed if !is(RESOURCES_DEPLOYED) => Some(Ending::new(false, &cause())),
                _ => None,
            },
            priority_class: String::new(),
            deadline: None,
        })
    }

    fn is_immutable(&self) -> bool {
        true
    }

    fn set_suspend(&self, object: &mut Value, suspend: bool) -> Result<(), JobError> {
        Ok(json::set(object, &["spec"], "suspend", suspend)?)
    }

    fn start(&self, object: &mut Value, infos: &[PodSetInfo]) -> Result<(), JobError> {
        let info = |info: &PodSetInfo| {
            let PodSetUpdate { labels, annotations, node_selector, tolerations, .. } = info.update.clone();
            let gate = info.has_topology.then(|| appwrapper::SchedulingGate { name: TOPOLOGY_GATE.to_owned() });
            let scheduling_gates = gate.into_iter().collect();
            appwrapper::PodSetInfo { annotations, labels, node_selector, tolerations, scheduling_gates }
        };
        let (parts, mut infos) = (decode(object)?.1.parts, infos.iter());
        for (component, part) in json::list(object, &["spec", "components"])?.iter_mut().zip(parts) {
            let own: Vec<_> = infos.by_ref().take(part.roles.len()).map(info).collect();
            if !own.is_empty() {
                json::set(component, &[], INFOS, json!(own))?;
            }
        }
        json::object(object, &["spec"])?.remove("suspend");
        Ok(())
    }

    fn has_infos(&self, object: &Value, infos: &[PodSetInfo]) -> bool {
        let mut started = object.clone();
        self.start(&mut started, infos).is_err() || started["spec"]["components"] == object["spec"]["components"]
    }

    fn stop(&self, object: &mut Value, _: &[PodSet]) -> Result<(), JobError> {
        for component in json::list(object, &["spec", "components"])? {
            json::object(component, &[])?.remove(INFOS);
        }
        self.suspend(object)
    }
}

fn decode(object: &Value) -> Result<(AppWrapper, Layout), JobError> {
    let wrapper = berth_api::decode(&object.to_string())?;
    let layout = Layout::of(&wrapper);
    if layout.errors.is_empty() { Ok((wrapper, layout)) } else { Err(JobError::InvalidWrapper(layout.errors)) }
}

/// A wrapped Pod is its own template, and has fields that a template may not.
fn template(pods: &Value) -> Value {
    let kept = ["labels", "annotations"].into_iter().map(|field| (field, pods["metadata"][field].clone()));
    let mut spec = pods["spec"].clone();
    for list in ["initContainers", "containers"] {
        spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(abridge);
    }
    json!({"metadata": kept.filter(|(_, value)| !value.is_null()).collect::<Value>(), "spec": spec})
}

/// Writes a container as Kueue does, which on its return restarts a wrapper whose Workload has it any other way.
/// `restartPolicy` stays all the same, since it makes a sidecar, which must be charged.
fn abridge(container: &mut Value) {
    const KEPT: [&str; 7] = ["name", "image", "command", "args", "resources", "securityContext", "restartPolicy"];
    let image = container["image"].as_str().unwrap_or_default();
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    let is_latest = tag.map_or(digest.is_empty(), |tag| tag == "latest");
    let defaults = [
        ("imagePullPolicy", if is_latest { "Always" } else { "IfNotPresent" }),
        ("terminationMessagePath", "/dev/termination-log"),
        ("terminationMessagePolicy", "File"),
    ];
    let Some(fields) = container.as_object_mut() else { return };
    fields.retain(|key, value| {
        !value.is_null() && (KEPT.contains(&&**key) || defaults.iter().any(|(its, _)| its == key))
    });
    for (key, default) in defaults {
        fields.entry(key).or_insert(default.into());
    }
}

/// Kueue's name for it, wherever that is a DNS label.
fn pod_set_name(wrapper: &str, index: usize) -> String {
    let suffix = format!("-{index}");
    wrapper[..wrapper.floor_char_boundary(63 - suffix.len())].replace('.', "-") + &suffix
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapper() -> Value {
        let spec = json!({"containers": [{}], "runtimeClassName": "vm"});
        let object = |kind, name| json!({"template": {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}});
        let components = [object("Pod", "a"), object("Service", "b"), object("Pod", "c")];
        json!({"metadata": {"name": "v1.2"}, "spec": {"suspend": true, "components": components}, "status": {}})
    }

    #[test]
    fn a_start_gives_each_component_its_pod_set_infos_and_a_stop_takes_them_back() {
        let (mut object, pod_sets) = (wrapper(), Wrapper.read(&wrapper()).unwrap().pod_sets());
        assert_eq!(pod_sets.iter().map(|set| &set.name).collect::<Vec<_>>(), ["v1-2-0", "v1-2-1"]);
        assert_eq!(pod_sets[0].template.to_value()["spec"]["runtimeClassName"], "vm");
        let info = |pool: &str| {
            let node_selector = [("pool".to_owned(), pool.to_owned())].into();
            PodSetInfo { update: PodSetUpdate { node_selector, ..PodSetUpdate::default() }, ..PodSetInfo::default() }
        };
        Wrapper.start(&mut object, &[info("x"), info("y")]).unwrap();
        let infos = [0, 1, 2].map(|i| object["spec"]["components"][i][INFOS].clone());
        assert_eq!(json!(infos), json!([[{"nodeSelector": {"pool": "x"}}], null, [{"nodeSelector": {"pool": "y"}}]]));
        assert_eq!(Wrapper.read(&object).unwrap().state, State::Running);
        let has_infos = |last| Wrapper.has_infos(&object, &[info("x"), info(last)]);
        assert_eq!([has_infos("y"), has_infos("z"), Wrapper.has_infos(&wrapper(), &[info("x")])], [true, false, false]);
        Wrapper.stop(&mut object, &pod_sets).unwrap();
        assert_eq!(object, wrapper());
    }

    #[test]
    fn a_failed_wrapper_has_ended_only_once_its_objects_are_gone() {
        for (deployed, has_ended) in [("True", false), ("False", true)] {
            let condition = json!({"type": RESOURCES_DEPLOYED, "status": deployed, "reason": "r", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
            let mut object = wrapper();
            object["status"] = json!({"phase": "Failed", "conditions": [condition]});
            assert_eq!(Wrapper.read(&object).unwrap().ending.is_some(), has_ended);
        }
    }

    #[test]
    fn a_workload_has_each_container_as_kueue_would_write_it() {
        let cases = [
            ("a", "Always"),
            ("host:5000/a", "Always"),
            ("a:latest", "Always"),
            ("a:1", "IfNotPresent"),
            ("a@sha256:1", "IfNotPresent"),
        ];
        for (image, policy) in cases {
            let mut container = json!({"name": "c", "image": image, "env": [], "terminationMessagePath": "/end"});
            abridge(&mut container);
            let want = json!({
                "name": "c", "image": image, "imagePullPolicy": policy,
                "terminationMessagePath": "/end", "terminationMessagePolicy": "File",
            });
            assert_eq!(container, want);
        }
    }
}
