use std::sync::Arc;

use berth_api::kueue::{CheckState, ClusterQueueSpec, Eviction, Workload};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    compose::request_name,
    plan::{Observed, Plan, plan},
    request::Request,
};

fn decode<T: DeserializeOwned>(object: &Value) -> T {
    berth_api::decode(&object.to_string()).unwrap()
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A launcher, and three sets of GPU pods of which one is empty and one has another image.
fn reserved(second: i64) -> Workload {
    let sets =
        [("launcher", 1, "cpu", "a"), ("left", 2, "gpu", "a"), ("right", 3, "gpu", "b"), ("spare", 0, "gpu", "a")];
    let pod_sets = sets.map(|(name, count, resource, image)| {
        let container = json!({"image": image, "resources": {"limits": {resource: 1}}});
        json!({"name": name, "count": count, "template": {"spec": {"containers": [container]}}})
    });
    let metadata = json!({"namespace": "team", "name": "train", "annotations": {"provreq.kueue.x-k8s.io/hours": "2"}});
    let mut workload: Workload = decode(&json!({"metadata": metadata, "spec": {"podSets": pod_sets}}));
    let given =
        sets.map(|(name, count, resource, _)| json!({"name": name, "count": count, "flavors": {resource: "h100"}}));
    let queue: ClusterQueueSpec = decode(&json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}]}}));
    workload.reserve(decode(&json!({"clusterQueue": "q", "podSetAssignments": given})), &queue, at(second));
    workload
}

fn planned<T>(workload: &Workload, config: &Value, requests: &[Value], read: impl FnOnce(Plan) -> T) -> T {
    let mut spec = json!({"provisioningClassName": "queued", "parameters": {"hours": "1", "zone": "a"}});
    spec.as_object_mut().unwrap().extend(config.as_object().cloned().unwrap_or_default());
    let config = (!config.is_null()).then(|| Arc::new(decode(&json!({"spec": spec}))));
    let requests: Vec<Arc<Request>> = requests.iter().map(|request| Arc::new(decode(request))).collect();
    let flavors = |_: &str| Some(Arc::new(decode(&json!({"spec": {"nodeLabels": {"pool": "h100"}}}))));
    let checks = vec![(&workload.status.admission_checks[0], config)];
    read(plan(&Observed { workload, requests: &requests, checks, flavors: &flavors }))
}

/// The request that it would make, with these conditions true.
fn request(workload: &Workload, conditions: &[&str]) -> Value {
    let mut request = planned(workload, &json!({}), &[], |plan| plan.create[0].1.request());
    request["metadata"]["name"] = request_name(workload, &workload.status.admission_checks[0]).into();
    let condition =
        |r#type| json!({"type": r#type, "status": "True", "reason": "R", "message": "", "lastTransitionTime": at(0)});
    let conditions: Value = conditions.iter().map(condition).collect();
    request["status"] = json!({"conditions": conditions, "provisioningClassDetails": {"id": "7"}});
    request
}

fn summary(plan: Plan) -> String {
    let (deleted, created) = (plan.delete.into_iter(), plan.create.into_iter());
    let writes = deleted.map(|it| format!("-{}", it.name)).chain(created.map(|(_, it)| format!("+{}", it.name)));
    let answers = plan.answers.into_iter().map(|(_, answer)| match answer.requeue_after_seconds {
        Some(seconds) => format!("{:?} {seconds}", answer.state),
        None => format!("{:?}", answer.state),
    });
    writes.chain(answers).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_config_says_which_pod_sets_are_asked_for_and_which_together() {
    let cases = [
        (json!({}), "launcher=1 left=2 right=3"),
        (json!({"managedResources": ["gpu"]}), "left=2 right=3"),
        (json!({"podSetMergePolicy": "IdenticalPodTemplates"}), "launcher=1 left=2 right=3"),
        (json!({"podSetMergePolicy": "IdenticalWorkloadSchedulingRequirements"}), "launcher=1 left=5"),
    ];
    for (config, want) in cases {
        let request = planned(&reserved(0), &config, &[], |plan| plan.create[0].1.request());
        let set = |it: &Value| format!("{}={}", it["podTemplateRef"]["name"].as_str().unwrap(), it["count"]);
        let sets: Vec<_> = request["spec"]["podSets"].as_array().unwrap().iter().map(set).collect();
        assert_eq!(sets.join(" ").replace("ppt-train-nodes-1-", ""), want);
        assert_eq!(request["spec"]["parameters"], json!({"hours": "2", "zone": "a"}));
    }
    assert_eq!(planned(&reserved(0), &json!({"managedResources": ["tpu"]}), &[], summary), "Ready");
}

#[test]
fn a_template_has_its_flavors_labels_and_every_image_and_a_request_for_each_limit() {
    let mut workload = reserved(0);
    let mut pods = workload.spec.pod_sets[1].template.to_value();
    pods["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "added"}));
    workload.spec.pod_sets[1].template = (&pods).into();
    let templates = planned(&workload, &json!({}), &[], |plan| plan.create[0].1.pod_templates());
    let spec = &templates[1].1["template"]["spec"];
    assert_eq!(spec["containers"][1]["image"], "a");
    assert_eq!(spec["nodeSelector"], json!({"pool": "h100"}));
    assert_eq!(spec["containers"][0]["resources"]["requests"], json!({"gpu": 1}));
}

#[test]
fn the_check_follows_the_request() {
    let cases: [(&[_], _, _, _); 9] = [
        // (true conditions, earlier retries, before admission, after it)
        (&[], 0, "Pending", ""),
        (&["Accepted"], 0, "Pending", ""),
        (&["Provisioned"], 0, "Ready", ""),
        (&["Failed"], 0, "Retry 60", "Retry 60"),
        (&["Failed"], 2, "Retry 200", "Retry 200"),
        (&["Failed"], 3, "Rejected", "Rejected"),
        (&["Provisioned", "BookingExpired"], 1, "Retry 120", ""),
        (&["Provisioned", "CapacityRevoked"], 0, "Rejected", "Rejected"),
        (&["Failed", "CapacityRevoked"], 0, "Retry 60", "Retry 60"),
    ];
    let config = json!({"retryStrategy": {"backoffMaxSeconds": 200}});
    for (conditions, retries, before, after) in cases {
        let mut workload = reserved(0);
        workload.status.admission_checks[0].retry_count = Some(retries);
        let requests = [request(&workload, conditions)];
        assert_eq!(planned(&workload, &config, &requests, summary), before, "{conditions:?}");
        workload.status.admission_checks[0].state = CheckState::Ready;
        workload.sync_admitted(at(1));
        assert_eq!(planned(&workload, &config, &requests, summary), after, "{conditions:?}, admitted");
    }
}

#[test]
fn every_merged_pod_set_is_told_of_its_nodes() {
    let selectors = ["id", "absent"].map(|detail| json!({"key": detail, "valueFromProvisioningClassDetail": detail}));
    let config = json!({
        "managedResources": ["gpu"], "podSetUpdates": {"nodeSelector": selectors},
        "podSetMergePolicy": "IdenticalWorkloadSchedulingRequirements",
    });
    let requests = [request(&reserved(0), &["Provisioned"])];
    let updates = planned(&reserved(0), &config, &requests, |plan| json!(plan.answers[0].1.pod_set_updates));
    let annotations = json!({
        "autoscaling.x-k8s.io/consume-provisioning-request": "train-nodes-1",
        "autoscaling.x-k8s.io/provisioning-class-name": "queued",
    });
    let update = |name| json!({"name": name, "annotations": annotations, "nodeSelector": {"id": "7"}});
    assert_eq!(updates, json!(["left", "right"].map(update)));
}

#[test]
fn a_request_goes_once_it_is_not_the_one_that_is_needed() {
    let (provisioned, as_it_is) = ([request(&reserved(0), &["Provisioned"])], json!({}));
    let changed = |change: fn(&mut Workload)| {
        let mut workload = reserved(0);
        change(&mut workload);
        workload
    };
    let cases = [
        (changed(|it| it.evict(&Eviction::new("Preempted", ""), at(1))), &as_it_is, "-train-nodes-1"),
        (changed(|it| it.finish("Succeeded", "", at(1))), &as_it_is, "-train-nodes-1"),
        (
            changed(|it| it.status.admission_checks[0].retry_count = Some(1)),
            &as_it_is,
            "-train-nodes-1 +train-nodes-2 Pending",
        ),
        (reserved(5), &as_it_is, "-train-nodes-1 Pending"),
        (reserved(0), &json!({"provisioningClassName": "other"}), "-train-nodes-1 Pending"),
        // Its own annotation goes before that parameter anyway.
        (reserved(0), &json!({"parameters": {"hours": "9", "zone": "a"}}), "Ready"),
        (reserved(0), &Value::Null, "Pending"),
    ];
    for (workload, config, want) in cases {
        assert_eq!(planned(&workload, config, &provisioned, summary), want, "{config}");
    }
}

#[test]
fn a_long_name_is_cut_and_stays_unique() {
    let name = |retries| {
        let mut workload = reserved(0);
        (workload.metadata.name, workload.status.admission_checks[0].retry_count) = ("w".repeat(253), Some(retries));
        request_name(&workload, &workload.status.admission_checks[0])
    };
    assert!(name(0).len() == 253 && name(0) != name(1));
}
