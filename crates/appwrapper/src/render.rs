//! The object that is created for a component.

use berth_api::{
    Meta,
    appwrapper::{
        AppWrapper, Part, PodSetInfo,
        names::{FIRST_UID, label},
    },
    json::{self, TypeError},
    kinds,
    kueue::PodSetUpdate,
    pod::names::MISPLACED,
    syntax,
};
use berth_nodes::{AffinityError, HealthPolicy};
use berth_workload::{InjectError, template};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::signal::{TTL, ttl, ttl_holder};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RenderError {
    #[error("{path}.{cause}")]
    Inject { path: String, cause: InjectError },
    #[error("{path}.{cause}")]
    AddAffinity { path: String, cause: AffinityError },
    #[error(transparent)]
    Edit(#[from] TypeError),
}

/// A `generateName` gets a suffix that depends only on the wrapper, so neither a repeated create nor a restore from a
/// backup can make a twin.
pub(crate) fn name(wrapper: &AppWrapper, index: usize, part: &Part) -> String {
    if !part.metadata("name").is_empty() {
        return part.metadata("name").to_owned();
    }
    let prefix = part.metadata("generateName");
    let prefix = &prefix[..prefix.floor_char_boundary(58)];
    // AppWrapper's own controller lets the server choose, and records the choice.
    let recorded = wrapper.status.component_status.get(index).map(|status| &status.name);
    recorded.filter(|name| name.starts_with(prefix) && syntax::dns_subdomain(name).is_ok()).cloned().unwrap_or_else(
        || {
            let first = wrapper.metadata.annotation(FIRST_UID).unwrap_or(&wrapper.metadata.uid);
            let digest = Sha256::digest(format!("{first}.{index}"));
            let suffix = digest.iter().take(5).filter_map(|byte| char::from_digit(u32::from(byte % 36), 36));
            prefix.chars().chain(suffix).collect()
        },
    )
}

/// The value of [`label::COMPONENT`].
pub(crate) fn mark(wrapper: &Meta, index: usize) -> String {
    format!("{}.{index}", wrapper.uid)
}

pub(crate) fn render(
    wrapper: &AppWrapper,
    index: usize,
    part: &Part,
    scheduler_name: &str,
    health: &HealthPolicy,
) -> Result<Value, RenderError> {
    let (meta, mut object) = (&wrapper.metadata, part.object.clone());
    let mark = mark(meta, index);
    let infos = wrapper.spec.components.get(index).map_or(&[][..], |component| &component.pod_set_infos);
    for (i, role) in part.roles.iter().enumerate() {
        let mut info = infos.get(i).cloned().unwrap_or_default();
        info.labels.insert(label::APP_WRAPPER.into(), meta.name.clone());
        let Some(template) = role.pointer().and_then(|pointer| object.pointer_mut(&pointer)) else { continue };
        let path = || role.path.clone();
        inject(template, info, &mark, scheduler_name).map_err(|cause| RenderError::Inject { path: path(), cause })?;
        health.avoid_sick_nodes(template).map_err(|cause| RenderError::AddAffinity { path: path(), cause })?;
    }
    if !infos.is_empty() && needs_surge(part) {
        json::set(&mut object, &["spec", "strategy", "rollingUpdate"], "maxUnavailable", 1)?;
    }
    if let Some(holder) = ttl(part).and(ttl_holder(part)).and_then(|pointer| object.pointer_mut(pointer)) {
        json::object(holder, &[])?.remove(TTL);
    }

    json::set(&mut object, &["metadata"], "namespace", meta.namespace.clone())?;
    let labels = json::object(&mut object, &["metadata", "labels"])?;
    labels.entry(label::APP_WRAPPER).or_insert_with(|| meta.name.clone().into());
    labels.insert(label::COMPONENT.into(), mark.into());
    json::list(&mut object, &["metadata", "ownerReferences"])?.push(json!(meta.as_controller(&kinds::APP_WRAPPER)));
    Ok(object)
}

/// Whether it is a Deployment that cannot roll without one more pod than it is charged for.
pub(crate) fn needs_surge(part: &Part) -> bool {
    let (strategy, replicas) = (&part.object["spec"]["strategy"], part.roles.first().map_or(0, |role| role.count));
    let may_stop_one = match &strategy["rollingUpdate"]["maxUnavailable"] {
        Value::Null => replicas >= 4,
        // A percentage is rounded down.
        Value::String(share) => {
            share.trim_end_matches('%').parse::<i32>().is_ok_and(|percent| percent.saturating_mul(replicas) >= 100)
        }
        count => *count != 0,
    };
    kinds::DEPLOYMENT.is(&part.api_version, &part.kind) && strategy["type"] != "Recreate" && !may_stop_one
}

fn inject(template: &mut Value, info: PodSetInfo, mark: &str, scheduler_name: &str) -> Result<(), InjectError> {
    let PodSetInfo { annotations, labels, node_selector, tolerations, scheduling_gates } = info;
    template::add(template, &PodSetUpdate { name: String::new(), labels, annotations, node_selector, tolerations })?;
    json::set(template, &["metadata", "labels"], label::COMPONENT, mark)?;
    // A pod that was born with it would reset its wrapper without end.
    if let Some(annotations) = template.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.remove(MISPLACED);
    }
    for gate in scheduling_gates {
        template::add_gates(template, &[&gate.name])?;
    }
    if !scheduler_name.is_empty() && template["spec"]["schedulerName"].as_str().is_none_or(str::is_empty) {
        json::set(template, &["spec"], "schedulerName", scheduler_name)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use berth_api::appwrapper::Layout;

    use super::*;

    fn wrapper(pods: &Value, info: &Value) -> AppWrapper {
        let spec = json!({"ttlSecondsAfterFinished": 0, "template": {"spec": pods}});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"generateName": "job-"}, "spec": spec});
        let components = json!([{"template": job, "podSetInfos": [info]}]);
        let wrapper =
            json!({"metadata": {"name": "a", "namespace": "team", "uid": "1"}, "spec": {"components": components}});
        serde_json::from_str(&wrapper.to_string()).unwrap()
    }

    fn rendered(wrapper: &AppWrapper) -> Result<Value, RenderError> {
        render(wrapper, 0, &Layout::of(wrapper).parts[0], "gang", &HealthPolicy::default())
    }

    #[test]
    fn the_admission_is_added_and_the_rest_stays_as_written() {
        let (gate, toleration) = (|name| json!({"name": name}), json!({"key": "spot", "operator": "Exists"}));
        let pods = json!({"containers": [{"new": 1}], "tolerations": null, "schedulingGates": [gate("a")]});
        let info = json!({
            "annotations": {"note": "1"}, "labels": {"set": "main"}, "nodeSelector": {"pool": "spot"},
            "tolerations": [toleration], "schedulingGates": [gate("a"), gate("b")],
        });
        let job = rendered(&wrapper(&pods, &info)).unwrap();
        let want = json!({"template": {
            "metadata": {"annotations": {"note": "1"}, "labels": {"set": "main", label::APP_WRAPPER: "a", label::COMPONENT: "1.0"}},
            "spec": {
                "containers": [{"new": 1}], "nodeSelector": {"pool": "spot"}, "tolerations": [toleration],
                "schedulingGates": [gate("a"), gate("b")], "schedulerName": "gang",
            },
        }});
        assert_eq!(job["spec"], want);
        assert_eq!(job["metadata"]["labels"], json!({label::APP_WRAPPER: "a", label::COMPONENT: "1.0"}));
        assert_eq!(
            (&job["metadata"]["namespace"], &job["metadata"]["ownerReferences"][0]["uid"]),
            (&json!("team"), &json!("1"))
        );
    }

    #[test]
    fn a_queued_deployment_can_roll_within_its_charge() {
        let rolling = |most: Value| json!({"rollingUpdate": {"maxUnavailable": most}});
        let cases = [
            (2, Value::Null, rolling(1.into())),
            (4, Value::Null, Value::Null),
            (9, rolling("10%".into()), rolling(1.into())),
            (2, rolling("50%".into()), rolling("50%".into())),
            (9, rolling(0.into()), rolling(1.into())),
            (2, json!({"type": "Recreate"}), json!({"type": "Recreate"})),
        ];
        for (replicas, strategy, want) in cases {
            let spec = json!({"replicas": replicas, "strategy": strategy, "template": {"spec": {"containers": [{}]}}});
            let object =
                json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec});
            let mut wrapper = wrapper(&json!({}), &json!({}));
            wrapper.spec.components[0].template = (&object).into();
            assert_eq!(rendered(&wrapper).unwrap()["spec"]["strategy"], want, "{replicas} {strategy}");
        }
    }

    #[test]
    fn a_key_with_two_values_is_an_error() {
        let pods = json!({"containers": [{}], "nodeSelector": {"pool": "plain"}});
        let error = rendered(&wrapper(&pods, &json!({"nodeSelector": {"pool": "spot"}}))).unwrap_err();
        assert_eq!(
            error.to_string(),
            "template.spec.template.spec.nodeSelector[pool] is \"plain\", and must be \"spot\""
        );
    }

    #[test]
    fn a_generated_name_never_changes_and_a_recorded_one_is_kept_if_it_could_be_real() {
        let mut wrapper = wrapper(&json!({}), &json!({}));
        let part = Layout::of(&wrapper).parts.remove(0);
        wrapper.status.component_status.resize_with(1, Default::default);
        for (recorded, want) in [("", "job-s3h82"), ("job-x7k2p", "job-x7k2p"), ("job-/../x", "job-s3h82")] {
            wrapper.status.component_status[0].name = recorded.into();
            assert_eq!(name(&wrapper, 0, &part), want);
        }
    }
}
