//! A wrapper's components as objects and pod sets, and the rules that hold for them on any cluster.

use serde_json::Value;

use super::{
    AppWrapper, Component, PodSet,
    roles::{Role, add_implied_template, infer},
};
use crate::{DecodeError, Finding, Findings, json, kinds, kueue::MAX_POD_SETS, pod::PodTemplate, syntax};

/// Each component is compared with every other.
const MAX_COMPONENTS: usize = 1000;

pub struct Layout {
    /// One for each component, however wrong it is, up to the most that a wrapper may have.
    pub parts: Vec<Part>,
    /// Why the wrapper must not run.
    pub errors: Vec<Finding>,
}

#[derive(Clone, Debug, Default)]
pub struct Part {
    /// Where it stands in the wrapper, for messages.
    pub field: String,
    pub api_version: String,
    pub kind: String,
    pub object: Value,
    /// The declared ones first, in their order, which is that of `podSetInfos`.
    pub roles: Vec<Role>,
    /// The start of the paths of the pod templates that are in `object` but not in the stored component.
    implied: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum PodSetError {
    #[error("{0:?} must be `template` followed by .field or [index] steps")]
    MalformedPath(String),
    #[error("there is nothing at {0}")]
    NothingAt(String),
    #[error("{0} is not a pod template: it has no spec.containers")]
    NoContainers(String),
    #[error("{0} is not a pod template: {1}")]
    NotATemplate(String, DecodeError),
    #[error("is that of an earlier pod set")]
    RepeatedPath,
    #[error("is not a pod set of this kind")]
    UnknownPath,
    #[error("must not be negative")]
    NegativeReplicas,
    #[error("is {declared}, but the object makes {made}")]
    WrongReplicas { declared: i32, made: i32 },
}

impl PodSetError {
    fn field(&self) -> &'static str {
        if matches!(self, Self::NegativeReplicas | Self::WrongReplicas { .. }) { "replicas" } else { "path" }
    }
}

impl Layout {
    pub fn of(wrapper: &AppWrapper) -> Self {
        let mut findings = Findings::default();
        // The name becomes the value of the tracking label.
        findings.check("metadata.name", syntax::label_value(&wrapper.metadata.name));
        let mut parts = Vec::<Part>::new();
        let count = wrapper.spec.components.len();
        if count > MAX_COMPONENTS {
            findings.refuse("spec.components", format_args!("has {count} entries; the most is {MAX_COMPONENTS}"));
        }
        for (i, component) in wrapper.spec.components.iter().take(MAX_COMPONENTS).enumerate() {
            let mut part = Part::new(format!("spec.components[{i}]"), component);
            part.check(&wrapper.metadata.namespace, &mut findings);
            if let Some(twin) = parts.iter().find(|earlier| earlier.is_same_object(&part)) {
                findings.refuse(&part.field, format_args!("is the same object as {}", twin.field));
            }
            part.roles = part.find_roles(&component.pod_sets, &mut findings);
            parts.push(part);
        }
        Self { parts, errors: findings.errors }
    }
}

impl Part {
    fn new(field: String, component: &Component) -> Self {
        let mut object = component.template.to_value();
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap_or_default().to_owned());
        let implied = add_implied_template(&api_version, &kind, &mut object);
        Self { field, api_version, kind, object, roles: Vec::new(), implied }
    }

    /// A string of the object's metadata; empty if there is none.
    pub fn metadata(&self, field: &str) -> &str {
        self.object["metadata"][field].as_str().unwrap_or_default()
    }

    /// The pod sets for the wrapper's status. Kueue follows their paths, so they lead only to what is stored.
    pub fn pod_sets(&self) -> Vec<PodSet> {
        let pod_set = |Role { path, count, annotations, .. }: Role| PodSet { path, replicas: Some(count), annotations };
        let is_stored = |role: &&Role| self.implied.as_ref().is_none_or(|implied| !role.path.starts_with(implied));
        self.roles.iter().filter(is_stored).cloned().map(pod_set).collect()
    }

    pub fn template(&self, role: &Role) -> Option<&Value> {
        self.object.pointer(&role.pointer()?)
    }

    /// The template, with what the object's controller adds to each pod.
    pub fn charged_template(&self, role: &Role) -> Value {
        let mut pods = self.template(role).cloned().unwrap_or_default();
        if let Ok(containers) = json::list(&mut pods, &["spec", "containers"]) {
            containers.extend(role.added.clone());
        }
        pods
    }

    fn is_same_object(&self, other: &Self) -> bool {
        let name = self.metadata("name");
        !name.is_empty()
            && (&self.api_version, &self.kind, name) == (&other.api_version, &other.kind, other.metadata("name"))
    }

    fn check(&self, namespace: &str, findings: &mut Findings) {
        let field = |name: &str| format!("{}.template.{name}", self.field);
        findings.check(field("apiVersion"), syntax::qualified_name(&self.api_version));
        if kinds::APP_WRAPPER.is(&self.api_version, &self.kind) {
            findings.refuse(field("kind"), "an AppWrapper cannot be nested in another");
        }
        if !["", namespace].contains(&self.metadata("namespace")) {
            let reason = format!("must be the wrapper's own namespace, {namespace}, or be left out");
            findings.refuse(field("metadata.namespace"), reason);
        }
        match (self.metadata("name"), self.metadata("generateName")) {
            ("", "") => findings.refuse(field("metadata"), "needs a name or a generateName"),
            ("", prefix) => {
                findings.check(field("metadata.generateName"), syntax::dns_subdomain(&format!("{prefix}x")))
            }
            (name, _) => findings.check(field("metadata.name"), syntax::dns_subdomain(name)),
        }
        let mut owners = self.object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        if owners.any(|owner| owner["controller"] == true) {
            findings.refuse(field("metadata.ownerReferences"), "cannot name a controller, since that is the wrapper");
        }
    }

    fn find_roles(&self, declared: &[PodSet], findings: &mut Findings) -> Vec<Role> {
        if declared.len() > MAX_POD_SETS {
            let reason = format!("has {} entries; the most is {MAX_POD_SETS}", declared.len());
            findings.refuse(format_args!("{}.podSets", self.field), reason);
            return Vec::new();
        }
        let mut inferred = infer(&self.api_version, &self.kind, &self.object).transpose().unwrap_or_else(|cause| {
            findings.refuse(format_args!("{}.{}", self.field, cause.path), &cause);
            None
        });
        let mut roles = Vec::<Role>::new();
        for (i, PodSet { path, replicas, annotations }) in declared.iter().enumerate() {
            let (field, mut role) = (format!("{}.podSets[{i}]", self.field), Role::new(path, replicas.unwrap_or(1)));
            let checked = match self.check_template(&role) {
                Err(cause) => Err(cause),
                Ok(()) if roles.iter().any(|earlier| earlier.pointer() == role.pointer()) => {
                    Err(PodSetError::RepeatedPath)
                }
                Ok(()) if role.count < 0 => Err(PodSetError::NegativeReplicas),
                Ok(()) => inferred.as_mut().map_or(Ok(()), |inferred| take_inferred(&mut role, inferred)),
            };
            match checked {
                Ok(()) => {
                    role.annotations.extend(annotations.clone());
                    roles.push(role);
                }
                Err(cause) => findings.refuse(format_args!("{field}.{}", cause.field()), cause),
            }
        }
        // A declaration that was refused has been reported already.
        let must_be_declared = !declared.is_empty() && roles.len() == declared.len();
        for role in inferred.into_iter().flatten() {
            if must_be_declared && role.nominal.is_some() {
                findings.refuse(format_args!("{}.podSets", self.field), format_args!("leaves out {}", role.path));
            }
            findings.check(&self.field, self.check_template(&role));
            roles.push(role);
        }
        roles
    }

    /// Fields that are newer than our types are let through.
    fn check_template(&self, role: &Role) -> Result<(), PodSetError> {
        let path = || role.path.clone();
        role.pointer().ok_or_else(|| PodSetError::MalformedPath(path()))?;
        let template = self.template(role).ok_or_else(|| PodSetError::NothingAt(path()))?;
        match crate::decode::<PodTemplate>(&self.charged_template(role).to_string()) {
            Ok(pods) if template.is_object() && !pods.spec.containers.is_empty() => Ok(()),
            Ok(_) => Err(PodSetError::NoContainers(path())),
            Err(cause) => Err(PodSetError::NotATemplate(path(), cause)),
        }
    }
}

/// Replaces a declared role by the inferred one that it must agree with.
fn take_inferred(declared: &mut Role, inferred: &mut Vec<Role>) -> Result<(), PodSetError> {
    let position = inferred.iter().position(|role| role.pointer() == declared.pointer());
    let role = inferred.remove(position.ok_or(PodSetError::UnknownPath)?);
    if declared.count != role.count && Some(declared.count) != role.nominal {
        return Err(PodSetError::WrongReplicas { declared: declared.count, made: role.count });
    }
    *declared = role;
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pods() -> Value {
        json!({"spec": {"containers": [{"image": "ray"}], "tolerations": null, "fieldOfTheFuture": 1}})
    }

    fn layout(components: &Value) -> Layout {
        let wrapper = json!({"metadata": {"name": "a", "namespace": "team"}, "spec": {"components": components}});
        Layout::of(&serde_json::from_str(&wrapper.to_string()).unwrap())
    }

    #[test]
    fn what_is_wrong_is_named_with_its_field() {
        let set = |path: &str, replicas: i32| json!({"path": path, "replicas": replicas});
        let (main, other) = (set("template.spec.template", 1), set("template.spec.other", 1));
        let cases = [
            ("/podSets", json!([main]), ""),
            ("/template/metadata", json!({"generateName": "job-", "namespace": "team"}), ""),
            ("/template/metadata", json!({"name": "job", "namespace": "x"}), "must be the wrapper's own namespace"),
            ("/template/metadata", json!({}), "template.metadata: needs a name"),
            ("/template/metadata", json!({"name": "../job"}), "template.metadata.name: \"../job\" must be"),
            ("/template/metadata", json!({"name": "a", "ownerReferences": [{"controller": true}]}), "a controller"),
            ("/template/apiVersion", json!("batch/v1/x"), "template.apiVersion"),
            ("/template/spec/parallelism", json!(-1), "[0].template.spec.parallelism: -1 must be"),
            ("/template/spec/template", json!({"spec": {}}), "has no spec.containers"),
            ("/podSets", json!([set("spec", 1)]), "podSets[0].path: \"spec\" must be"),
            ("/podSets", json!([set("template.x", 1)]), "podSets[0].path: there is nothing at template.x"),
            ("/podSets", json!([set("template.metadata", 1)]), "is not a pod template"),
            ("/podSets", json!([main, main]), "podSets[1].path: is that of an earlier"),
            ("/podSets", json!([main, other]), "podSets[1].path: is not a pod set of this kind"),
            ("/podSets", json!([set("template.spec.template", -1)]), "podSets[0].replicas: must not be negative"),
            ("/podSets", json!([set("template.spec.template", 2)]), "replicas: is 2, but the object makes 1"),
        ];
        for (place, value, want) in cases {
            let spec = json!({"parallelism": 1, "template": pods(), "other": pods()});
            let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec});
            let mut component = json!({"template": job, "podSets": []});
            *component.pointer_mut(place).unwrap() = value;
            let errors = layout(&json!([component])).errors;
            assert!(
                errors.len() == usize::from(!want.is_empty()) && errors.concat().contains(want),
                "{want}: {errors:?}"
            );
        }
    }

    #[test]
    fn a_wrapper_holds_no_wrapper_and_no_object_twice() {
        let nested =
            json!({"apiVersion": "workload.codeflare.dev/v1", "kind": "AppWrapper", "metadata": {"name": "b"}});
        let errors = layout(&json!([{"template": nested}, {"template": nested}])).errors;
        assert_eq!(errors[0], "spec.components[0].template.kind: an AppWrapper cannot be nested in another");
        assert_eq!(errors[2], "spec.components[1]: is the same object as spec.components[0]");
    }

    #[test]
    fn a_leader_worker_set_may_declare_its_size_for_its_workers_and_is_charged_for_all() {
        let spec = json!({"replicas": 2, "leaderWorkerTemplate": {"size": 3, "leaderTemplate": pods(), "workerTemplate": pods()}});
        let set = json!({"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "metadata": {"name": "a"}, "spec": spec});
        let declare = |role, replicas| json!({"path": format!("template.spec.leaderWorkerTemplate.{role}Template"), "replicas": replicas});
        for (workers, is_valid) in [(3, true), (4, true), (2, false)] {
            let Layout { parts, errors } =
                layout(&json!([{"template": set, "podSets": [declare("leader", 2), declare("worker", workers)]}]));
            assert_eq!(errors.is_empty(), is_valid, "{errors:?}");
            assert!(!is_valid || parts[0].roles.iter().map(|role| role.count).eq([2, 4]));
        }
    }

    #[test]
    fn a_train_job_is_charged_for_the_replicated_jobs_that_it_shows() {
        let trainer = json!({"numNodes": 4, "resourcesPerNode": {"limits": {"cpu": "2"}}});
        let patches = |name| {
            let job = json!({"name": name, "template": {"spec": {"template": {"spec": {"nodeSelector": {"a": "b"}}}}}});
            json!([{"manager": "example.com/me", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [job]}}}}])
        };
        let cases = [
            (json!({"trainer": trainer}), r#"4..4 "2" null"#),
            (json!({"trainer": trainer, "runtimePatches": patches("node")}), r#"4..4 "2" "b""#),
            (json!({"trainer": trainer, "runtimePatches": patches("launcher")}), r#"1..1 "2" "b", 3..3 "2" null"#),
            (json!({"trainer": trainer, "initializer": {"model": {}}}), r#"0..1 null null, 0..4 "2" null"#),
            (
                json!({}),
                "spec.components[0].template.spec.trainer.numNodes: null must be a whole number that is not negative",
            ),
        ];
        for (spec, want) in cases {
            let job = json!({"apiVersion": kinds::TRAIN_JOB.api_version, "kind": "TrainJob", "metadata": {"name": "a"}, "spec": spec});
            let Layout { parts, errors } = layout(&json!([{"template": job}]));
            let show = |role: &Role| {
                let pods = &parts[0].charged_template(role)["spec"];
                let (cpu, selected) =
                    (&pods["containers"][0]["resources"]["limits"]["cpu"], &pods["nodeSelector"]["a"]);
                format!("{}..{} {cpu} {selected}", role.least, role.count)
            };
            assert_eq!(parts[0].roles.iter().map(show).collect::<Vec<_>>().join(", ") + &errors.concat(), want);
            assert!(parts[0].pod_sets().is_empty());
        }
    }

    #[test]
    fn a_ray_head_is_charged_for_its_autoscaler() {
        let larger = json!({"resources": {"limits": {"cpu": "2"}}});
        let default = json!({"cpu": "500m", "memory": "512Mi"});
        let cases = [
            (false, Value::Null, Value::Null),
            (true, Value::Null, json!({"requests": default, "limits": default})),
            (true, larger.clone(), larger["resources"].clone()),
        ];
        for (scales, options, want) in cases {
            let head = json!({"template": pods()});
            let cluster =
                json!({"enableInTreeAutoscaling": scales, "autoscalerOptions": options, "headGroupSpec": head});
            for (kind, spec) in [("RayCluster", cluster.clone()), ("RayJob", json!({"rayClusterSpec": cluster}))] {
                let ray = json!({"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": "ray"}, "spec": spec});
                let part = layout(&json!([{"template": ray}])).parts.remove(0);
                assert_eq!(part.charged_template(&part.roles[0])["spec"]["containers"][1]["resources"], want, "{kind}");
            }
        }
    }

    #[test]
    fn a_ray_job_is_charged_for_every_host_and_its_submitter_whatever_it_declares() {
        let workers = json!([{"replicas": 2, "numOfHosts": 3, "template": pods()}]);
        let spec = json!({"rayClusterSpec": {"headGroupSpec": {"template": pods()}, "workerGroupSpecs": workers}});
        let job = json!({"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "ray"}, "spec": spec});
        let workers = json!({"path": "template.spec.rayClusterSpec.workerGroupSpecs[0].template", "replicas": 2});
        let head = json!({"path": "template.spec.rayClusterSpec.headGroupSpec.template"});

        let Layout { parts, errors } = layout(&json!([{"template": job, "podSets": [workers, head]}]));
        assert_eq!((parts[0].roles.iter().map(|role| role.count).collect(), errors), (vec![6, 1, 1], vec![]));
        assert_eq!(parts[0].template(&parts[0].roles[2]).unwrap()["spec"]["containers"][0]["image"], "ray");
        assert_eq!(parts[0].pod_sets().len(), 2);
        assert!(layout(&json!([{"template": job, "podSets": [head]}])).errors[0].contains("leaves out"));

        for (mode, want) in [("SidecarMode", json!("500m")), ("HTTPMode", Value::Null)] {
            let mut job = job.clone();
            job["spec"]["submissionMode"] = mode.into();
            let part = layout(&json!([{"template": job}])).parts.remove(0);
            let added =
                |role| part.charged_template(role)["spec"]["containers"][1]["resources"]["requests"]["cpu"].clone();
            assert_eq!(part.roles.iter().map(added).collect::<Vec<_>>(), [want, Value::Null], "{mode}");
        }
    }
}
