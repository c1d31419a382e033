use berth_api::{Key, RawJson, kinds};
use berth_runtime::ApiError;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    installation::NAME,
    rights::{Right, Rights},
    state::ManagerState,
    *,
};
use crate::{
    cluster::DEFAULT_NAMESPACE, config::Config, controllers::QUEUE, takeover::ConflictingController,
    webhooks::ProbeError,
};

fn objects<T: DeserializeOwned>(list: &Value) -> Vec<T> {
    berth_api::decode(&list.to_string()).unwrap()
}

fn unanswered(request: &str, cause: &str) -> ApiError {
    ApiError::Unanswered { request: request.into(), cause: cause.into() }
}

fn pods(cpu: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}})
}

fn workload(name: &str, owner: &str, template: &Value) -> Value {
    let (version, kind) = owner.rsplit_once('/').unwrap();
    let owner = json!({"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": true});
    json!({
        "metadata": {"namespace": "team", "name": name, "ownerReferences": [owner]},
        "spec": {"podSets": [{"name": "main", "count": 1, "template": template}]},
    })
}

/// A cluster with one of each finding.
fn broken_cluster() -> ClusterState {
    let check = |name| json!({"metadata": {"name": name}, "spec": {"controllerName": "kueue.x-k8s.io/multikueue"}});
    let queue = json!({"metadata": {"name": "all"}, "spec": {
        "admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}]},
    }});
    let crd = |plural: &str, mut annotations: Value, stored: &str| {
        annotations["meta.helm.sh/release-name"] = "kueue".into();
        annotations["meta.helm.sh/release-namespace"] = "kueue-system".into();
        let metadata = json!({"name": format!("{plural}.kueue.x-k8s.io"), "annotations": annotations});
        json!({"metadata": metadata, "status": {"storedVersions": [stored]}})
    };
    let hooks = |name: &str, hook: &str| json!({"kind": "MutatingWebhookConfiguration", "metadata": {"name": name}, "webhooks": [{"name": hook}]});
    let job = |uid: &str, cpu| (uid.to_owned(), kinds::JOB, RawJson::from(&json!({"spec": {"template": pods(cpu)}})));
    let secret = json!({"template": {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}});
    let wrapper = |name, phase| json!({"metadata": {"namespace": "team", "name": name}, "spec": {"components": [secret]}, "status": {"phase": phase}});
    let [kueue, wrappers, _] = ConflictingController::all(&Config::default());
    let elsewhere = Key::new("elsewhere", wrappers.lease.name());
    let right = |verb| Right { group: "batch".into(), resource: "jobs".into(), object: Key::cluster(""), verb };
    ClusterState {
        conflicts: Ok(vec![kueue, wrappers.holding(elsewhere.clone())]),
        ignored_leases: [elsewhere].into(),
        manager: ManagerState {
            leases: Ok(Vec::new()),
            webhooks: Some(Err(unanswered("POST", "connection refused").into())),
        },
        webhooks: Ok(vec![
            hooks("a", "mclusterqueue.kb.io"),
            hooks("b", "mappwrapper.kb.io"),
            hooks("c", "mjob.kb.io"),
        ]),
        api_services: Err(unanswered("GET /apis/apiregistration.k8s.io/v1/apiservices", "forbidden").into()),
        crds: Ok(vec![
            crd("cohorts", json!({"helm.sh/resource-policy": "keep"}), "v1alpha1"),
            crd("topologies", json!({}), "v1beta2"),
            crd("workloads", json!({"cert-manager.io/inject-ca-from": "kueue-system/cert"}), "v1beta1"),
        ]),
        releases: [Key::new("kueue-system", "kueue")].into(),
        checks: Ok(objects(&json!([check("nodes"), check("spare")]))),
        cluster_queues: Ok(objects(&json!([queue]))),
        device_classes: Ok(objects(
            &json!([{"metadata": {"name": "gpu"}, "spec": {"extendedResourceName": "x.io/gpu"}}]),
        )),
        workloads: Ok(objects(&json!([
            workload("claims", "example.com/v1/Own", &json!({"spec": {"resourceClaims": [{}]}})),
            workload("tensor", "kubeflow.org/v1/TFJob", &pods("1")),
            workload("same", "batch/v1/Job", &pods("1")),
            workload("larger", "batch/v1/Job", &pods("1")),
        ]))),
        jobs: Ok(vec![job("larger", "2"), job("same", "1000m")]),
        wrappers: Ok(objects(&json!([wrapper("running", "Running"), wrapper("ended", "Failed")]))),
        rights: Rights { manager: None, missing: Ok(vec![right("list"), right("patch")]) },
    }
}

fn berth(controllers: &str) -> Installation {
    Installation {
        namespace: DEFAULT_NAMESPACE.into(),
        release: NAME.into(),
        deployment: None,
        config: Config::default(),
        controllers: controllers.parse().unwrap(),
    }
}

#[test]
fn every_finding_is_reported_in_the_documented_form() {
    let report = serde_json::to_string_pretty(&run_checks("v1.29.4-eks", &broken_cluster(), &berth("*,-multikueue")))
        .unwrap()
        + "\n";
    if std::env::var_os("BERTH_UPDATE").is_some() {
        std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/../berth/fixtures/doctor-v1.json"), &report).unwrap();
    }
    assert_eq!(report, include_str!("../../../berth/fixtures/doctor-v1.json"));
}

#[test]
fn kueue_is_no_conflict_while_queue_is_off() {
    let (state, berth) = (broken_cluster(), berth(&format!("*,-{QUEUE}")));
    let text = Report::of(vec![leftovers::conflicts(&state, &berth), leftovers::webhooks(&state, &berth)]).to_string();
    assert!(text.contains("AppWrapper") && !text.contains("Kueue"), "{text}");
}

#[test]
fn a_manager_is_missed_once_anything_depends_on_it() {
    let (ready, crashing) = (json!({"status": {}}), json!({"status": {"unavailableReplicas": 1}}));
    let cases = [
        ("not installed", None, None, false, false, "ok    manager     No manager is installed yet"),
        ("uninstalled, with queues", None, None, false, true, "FAIL  manager     No manager is installed"),
        ("outside the cluster, with no Lease", None, Some(true), false, true, "ok    manager     A manager runs"),
        ("just killed", Some(&ready), Some(false), true, true, "FAIL  manager     No manager answers"),
        ("with no leader", Some(&ready), Some(true), false, true, "FAIL  manager     No manager holds the Lease"),
        ("with no webhooks, scaled to 0", Some(&ready), None, false, false, "FAIL  manager     No manager holds"),
        ("in a stuck rollout", Some(&crashing), Some(true), true, true, "warn  manager     Some replicas"),
        ("well", Some(&ready), Some(true), true, true, "ok    manager     A manager runs"),
    ];
    for (case, deployment, answers, leads, has_queues, want) in cases {
        let mut state = ClusterState { conflicts: Ok(Vec::new()), ..broken_cluster() };
        state.cluster_queues.as_mut().unwrap().retain(|_| has_queues);
        state.manager = ManagerState {
            leases: Ok(leads.then(|| Key::new(DEFAULT_NAMESPACE, NAME)).into_iter().collect()),
            webhooks: answers.map(|answers| if answers { Ok(()) } else { Err(ProbeError::NotCalled) }),
        };
        let berth = Installation { deployment: deployment.cloned(), ..berth("*") };
        let text = Report::of(vec![manager::check(&state, &berth)]).to_string();
        assert!(text.starts_with(want), "{case}: {text}");
    }
}

#[test]
fn each_extension_that_would_not_survive_a_takeover_is_named() {
    let empty = || ClusterState {
        checks: Ok(Vec::new()),
        device_classes: Ok(Vec::new()),
        workloads: Ok(Vec::new()),
        jobs: Ok(Vec::new()),
        wrappers: Ok(Vec::new()),
        ..broken_cluster()
    };
    let visibility = |service: &str, namespace: &str| {
        let spec = json!({"service": {"name": service, "namespace": namespace}});
        ClusterState { api_services: Ok(vec![json!({"metadata": {"name": "v1beta2"}, "spec": spec})]), ..empty() }
    };
    let provisioned =
        json!([{"metadata": {"name": "nodes"}, "spec": {"controllerName": "kueue.x-k8s.io/provisioning-request"}}]);
    let provisioned = || ClusterState { checks: Ok(objects(&provisioned)), ..empty() };
    // Its base has finished.
    let slice = |conditions: &[&str]| {
        let mut slice = workload("larger", "example.com/v1/Own", &pods("1"));
        slice["metadata"]["annotations"] = json!({
            "kueue.x-k8s.io/workload-slice-name": "first", "kueue.x-k8s.io/workload-slice-replacement-for": "team/first",
        });
        let since = "2026-01-01T00:00:00Z";
        let holds = |r#type| json!({"type": r#type, "status": "True", "reason": r#type, "message": "", "lastTransitionTime": since});
        let conditions: Value = conditions.iter().map(holds).collect();
        slice["status"] =
            json!({"admission": {"clusterQueue": "all", "podSetAssignments": []}, "conditions": conditions});
        ClusterState { workloads: Ok(objects(&json!([slice]))), ..empty() }
    };
    let fine = "ok    features";
    let cases = [
        (visibility("kueue-visibility-server", "kueue-system"), "*", "warn  features    The visibility API would go"),
        (visibility("berth-webhook", DEFAULT_NAMESPACE), "*", fine),
        (provisioned(), QUEUE, "FAIL  features    The provisioning controller is off"),
        (provisioned(), "queue,provisioning", fine),
        (slice(&["QuotaReserved"]), "*", "FAIL  features    The jobs of these slices"),
        (slice(&["QuotaReserved", "Admitted"]), "*", fine),
    ];
    for (state, controllers, want) in cases {
        let text = Report::of(vec![features::check(&state, &berth(controllers))]).to_string();
        assert!(text.starts_with(want), "{want}: {text}");
    }
}
