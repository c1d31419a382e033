//! Every webhook, given the samples with parts of them corrupted.

use std::{future::pending, sync::LazyLock};

use axum::http::Uri;
use berth_runtime::{Api, Role, WriteLimits};
use proptest::{prelude::*, sample::Index};
use tokio::runtime::Runtime;

use super::*;
use crate::{config::Config, controllers::Selection};

struct Fixture {
    runtime: Runtime,
    context: Context,
    reviews: Counters,
    /// Each webhook with each object of its kind.
    cases: Vec<(Webhook, Value)>,
}

/// An API server that has no objects, and allows everything.
async fn empty_cluster() -> Api {
    let answer = async |uri: Uri| match uri.query().unwrap_or_default() {
        query if query.contains("watch=true") => pending().await,
        query if query.contains("limit=") => (StatusCode::OK, Json(json!({"metadata": {"resourceVersion": "1"}}))),
        _ if uri.path().ends_with("reviews") => (StatusCode::OK, Json(json!({"status": {"allowed": true}}))),
        _ => (StatusCode::NOT_FOUND, Json(json!({"kind": "Status", "status": "Failure", "code": 404}))),
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    Api::new(kube::Config::new(url.parse().unwrap())).unwrap()
}

fn objects() -> Vec<Value> {
    let resources = json!({"requests": {"cpu": "1"}, "limits": {"memory": "1Gi"}});
    let slices =
        json!({"kueue.x-k8s.io/podset-slice-required-topology": "rack", "kueue.x-k8s.io/podset-slice-size": "1"});
    let pods = json!({"metadata": {"labels": {"a": "b"}, "annotations": slices}, "spec": {"containers": [{"name": "c", "image": "i", "resources": resources}]}});
    let role = json!({"replicas": 2, "template": pods});
    let ray =
        json!({"headGroupSpec": role, "workerGroupSpecs": [{"groupName": "g", "numOfHosts": 2, "template": pods}]});
    let specs = [
        ("Pod", pods["spec"].clone()),
        ("Deployment", role.clone()),
        ("StatefulSet", role.clone()),
        ("ReplicaSet", role.clone()),
        ("CronJob", json!({"jobTemplate": {"spec": role}})),
        ("QueuePolicy", json!({"clusterQueues": ["a"], "perUser": {"runningJobs": 1}, "runTime": {"default": "1h"}})),
        ("Reservation", json!({"start": "2100-01-01T00:00:00Z", "end": "2101-01-01T00:00:00Z", "nodeSelector": {}})),
        ("JobSet", json!({"replicatedJobs": [{"name": "j", "replicas": 2, "template": {"spec": role}}]})),
        ("RayCluster", ray.clone()),
        ("RayJob", json!({"rayClusterSpec": ray, "shutdownAfterJobFinishes": true})),
        ("RayService", json!({"rayClusterConfig": ray})),
        (
            "LeaderWorkerSet",
            json!({"leaderWorkerTemplate": {"size": 2, "leaderTemplate": pods, "workerTemplate": pods}}),
        ),
        ("TrainJob", json!({"runtimeRef": {"name": "a"}, "runtimePatches": [{"manager": "kueue.x-k8s.io/manager"}]})),
        ("PyTorchJob", json!({"pytorchReplicaSpecs": {"Master": role, "Worker": role}})),
        ("MPIJob", json!({"mpiReplicaSpecs": {"Launcher": role, "Worker": role}})),
        ("Workload", json!({"podSets": [{"name": "main", "count": 2, "minCount": 1, "template": pods}]})),
        ("Forecast", json!({"workloads": ["a"], "localQueues": ["b"]})),
        ("Cohort", json!({"parentName": "all", "fairSharing": {"weight": "2"}})),
        ("Topology", json!({"levels": [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]})),
        ("AdmissionCheck", json!({"controllerName": "c"})),
    ];
    let metadata = json!({"name": "a", "labels": {"kueue.x-k8s.io/queue-name": "main"}, "annotations": {"a": "b"}});
    let mut all: Vec<_> =
        specs.iter().map(|(kind, spec)| json!({"kind": kind, "metadata": metadata, "spec": spec})).collect();
    let samples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../config/samples")).unwrap();
    let mut files: Vec<_> =
        samples.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("yaml".as_ref())).collect();
    files.sort();
    for file in files {
        all.extend(serde_saphyr::from_multiple::<Value>(&std::fs::read_to_string(file).unwrap()).unwrap());
    }
    all
}

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (api, _inside) = (runtime.block_on(empty_cluster()), runtime.enter());
    let context = Context::new(api, "berth-system", "test", Role::Follower, WriteLimits { per_second: 1, burst: 1 });
    let (objects, mut cases) = (objects(), Vec::new());
    for hook in Selection::all().start(&context, &Config::default(), Arc::default()) {
        let own: Vec<_> = objects.iter().filter(|object| object["kind"] == *hook.kind.name).take(3).collect();
        assert!(!own.is_empty(), "no object for {}", hook.path());
        cases.extend(own.into_iter().map(|object| (hook.clone(), object.clone())));
    }
    Fixture { reviews: context.metrics.counters("reviews", ""), runtime, context, cases }
});

fn junk() -> impl Strategy<Value = Value> {
    let numbers = [0, -1, i64::from(i32::MAX), i64::MAX, i64::MIN].map(Value::from);
    let others =
        [json!(null), json!(true), json!(0.5), json!([]), json!({}), json!([null]), json!([{}]), json!({"a": []})];
    let text = r"|-1|9e99|1Ei|template(\.spec|\[0\]){0,3}|é{0,70}|\PC{0,8}".prop_map(Value::from);
    prop_oneof![prop::sample::select([&numbers[..], &others].concat()), text]
}

/// Replaces each chosen value below the top.
fn corrupt(mut object: Value, damage: &[(Index, Value)]) -> Value {
    fn places(value: &Value, path: &str) -> Vec<String> {
        let fields = value.as_object().into_iter().flatten().map(|(key, inner)| (key.replace('/', "~1"), inner));
        let items = value.as_array().into_iter().flatten().enumerate().map(|(i, inner)| (i.to_string(), inner));
        let below = |(step, inner)| {
            let path = format!("{path}/{step}");
            [places(inner, &path), vec![path]].concat()
        };
        fields.chain(items).flat_map(below).collect()
    }
    for (place, junk) in damage {
        let path = place.get(&places(&object, "")).clone();
        *object.pointer_mut(&path).unwrap() = junk.clone();
    }
    object
}

fn damage() -> impl Strategy<Value = Vec<(Index, Value)>> {
    prop::collection::vec((any::<Index>(), junk()), 0..3)
}

#[test]
fn metadata_that_is_a_list_panics_no_webhook() {
    let Fixture { runtime, context, reviews, cases } = &*FIXTURE;
    for (hook, sample) in cases {
        let mut object = sample.clone();
        object["metadata"] = json!([]);
        let body = json!({"request": {"uid": "u", "operation": "CREATE", "object": object}}).to_string();
        assert!(runtime.block_on(admission(context, hook, reviews, None, body.as_bytes())).is_ok(), "{}", hook.path());
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1500))]

    #[test]
    fn any_object_is_refused_with_a_reason_or_gets_a_patch_that_applies(
        case: Index, new in damage(), old in prop::option::of(damage()),
    ) {
        let Fixture { runtime, context, reviews, cases } = &*FIXTURE;
        let (hook, sample) = case.get(cases);
        let (mut object, old) = (corrupt(sample.clone(), &new), old.map(|old| corrupt(sample.clone(), &old)));
        let operation = if old.is_some() { "UPDATE" } else { "CREATE" };
        let request = json!({"uid": "u", "namespace": "team", "operation": operation, "object": object, "oldObject": old});
        let body = json!({"request": request}).to_string();
        let Json(review) = runtime.block_on(admission(context, hook, reviews, None, body.as_bytes())).unwrap();

        let response = &review["response"];
        prop_assert_eq!(response["allowed"] == false, response["status"]["message"].as_str().is_some_and(|it| !it.is_empty()));
        if let Some(ByteString(patch)) = Option::deserialize(&response["patch"]).unwrap() {
            let kind = object["kind"].clone();
            json_patch::patch(&mut object, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap()).unwrap();
            prop_assert_eq!(&object["kind"], &kind);
        }
    }
}

proptest! {
    #[test]
    fn any_object_is_converted_or_refused(case: Index, damage in damage(), versions in [1..3, 1..3]) {
        let own: Vec<_> = FIXTURE.cases.iter().filter(|(hook, _)| hook.kind.group() == "kueue.x-k8s.io").collect();
        let (mut object, [from, to]) = (case.get(&own).1.clone(), versions.map(|n| format!("kueue.x-k8s.io/v1beta{n}")));
        object["apiVersion"] = from.into();
        let request = json!({"uid": "u", "desiredAPIVersion": to, "objects": [corrupt(object, &damage)]});
        let Json(review) = conversion(json!({"request": request}).to_string().as_bytes()).unwrap();
        let response = json!(review.response);
        prop_assert!(response["convertedObjects"][0]["apiVersion"] == to || response["result"]["message"].is_string());
    }

    #[test]
    fn a_body_that_is_cut_short_is_a_bad_request(case: Index, end: Index) {
        let Fixture { runtime, context, reviews, cases } = &*FIXTURE;
        let (hook, object) = case.get(cases);
        let whole = json!({"request": {"object": object}}).to_string().into_bytes();
        let body = &whole[..end.index(whole.len())];
        let admitted = runtime.block_on(admission(context, hook, reviews, None, body));
        for (code, _) in [admitted.unwrap_err(), conversion(body).unwrap_err()] {
            prop_assert_eq!(code, StatusCode::BAD_REQUEST);
        }
    }
}
