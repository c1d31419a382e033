//! An S3 store that misbehaves, for one namespace at a time.

use std::{
    collections::HashMap,
    net::TcpListener,
    sync::{LazyLock, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    response::{IntoResponse, Response},
};
use berth_e2e::{Cluster, Level, Manager, SimulatedNode, SimulatedNodes};
use http::{Method, StatusCode, Uri};
use serde_json::json;

use super::{FLY, FOREVER, await_end, await_running, field, of_nodes, task};
use crate::kit::{Api, Team, await_eq};

#[derive(Clone, Copy)]
enum Fault {
    /// For this many requests.
    NotFound(usize),
    /// Likewise, and then again for good after one answer.
    Relapse(usize),
    NoRightToList,
    /// One 503 with `Retry-After`.
    SlowDown,
}

#[derive(Default)]
struct Part {
    blobs: HashMap<String, Vec<u8>>,
    fault: Option<Fault>,
    requests: Vec<Instant>,
}

fn in_part<T>(namespace: &str, work: impl FnOnce(&mut Part) -> T) -> T {
    static PARTS: LazyLock<Mutex<HashMap<String, Part>>> = LazyLock::new(Mutex::default);
    work(PARTS.lock().unwrap().entry(namespace.to_owned()).or_default())
}

async fn answer(method: Method, uri: Uri, body: Bytes) -> Response {
    if uri.query().is_some_and(|query| query.contains("list-type")) {
        return "<ListBucketResult></ListBucketResult>".into_response();
    }
    let (namespace, key) = uri.path().trim_start_matches("/bucket/").split_once('/').unwrap();
    let headers = [("etag", "\"1\""), ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")];
    in_part(namespace, |part| {
        part.requests.push(Instant::now());
        match (part.fault, part.blobs.get(key)) {
            (Some(Fault::NotFound(left @ 1..)), _) => {
                part.fault = Some(Fault::NotFound(left - 1));
                StatusCode::NOT_FOUND.into_response()
            }
            (Some(Fault::Relapse(left @ 1..)), _) => {
                part.fault = Some(Fault::Relapse(left - 1));
                StatusCode::NOT_FOUND.into_response()
            }
            (Some(Fault::Relapse(0)), Some(blob)) => {
                part.fault = Some(Fault::NotFound(usize::MAX));
                (headers, blob.clone()).into_response()
            }
            (Some(Fault::SlowDown), _) => {
                part.fault = None;
                (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "4")]).into_response()
            }
            _ if method == Method::PUT => {
                part.blobs.insert(key.to_owned(), body.to_vec());
                headers.into_response()
            }
            (_, Some(blob)) => (headers, blob.clone()).into_response(),
            (Some(Fault::NoRightToList), None) => (StatusCode::FORBIDDEN, "AccessDenied").into_response(),
            (_, None) => (StatusCode::NOT_FOUND, "NoSuchKey").into_response(),
        }
    })
}

struct Site {
    api: Api,
    _server: tokio::runtime::Runtime,
    _manager: Manager<'static>,
    _nodes: SimulatedNodes,
}

fn team(name: &str) -> Team<'static> {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Level::Control).unwrap());
    static SITE: LazyLock<Site> = LazyLock::new(|| {
        let listener = CLUSTER.in_network(|| Ok(TcpListener::bind("127.0.0.1:0")?)).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        listener.set_nonblocking(true).unwrap();
        let server = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let router = Router::new().fallback(answer);
        server.spawn(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await });
        let config = json!({
            "storage": {"url": "s3://bucket", "options": {"endpoint": endpoint, "allow_http": true, "skip_signature": true}},
            "pods": {"defaultResources": {"cpu": "10m"}},
            "maxWorkflowRetries": 2,
        });
        Site {
            api: Api::new(&CLUSTER),
            _server: server,
            _manager: Manager::under_chart(&CLUSTER, &["workflow"], &json!({"config": {"workflow": config}})).unwrap(),
            _nodes: SimulatedNodes::start(&CLUSTER, [SimulatedNode::new("a")]).unwrap(),
        }
    });
    Team::in_namespace(&SITE.api, name)
}

#[track_caller]
fn await_message(team: &Team, part: &str) {
    await_eq(part, || {
        let status = team.get(FLY, "w")["status"].to_string();
        if status.contains(part) { part.to_owned() } else { status }
    });
}

/// Runs a task that leaves an error and exits with 0 just as the store begins to answer 404.
fn fail_during_404s(team: &Team, fault: Fault) {
    team.create(of_nodes("w", json!({"n0": task(FOREVER)})));
    await_running(team, 1);
    in_part(&team.name, |part| {
        let error = field(1, [field(1, "Boom"), field(2, "no")].concat());
        part.blobs.insert("metadata/propeller/p-d-w/n0/data/0/error.pb".into(), error);
        part.fault = Some(fault);
    });
    team.patch("Pod", "w-n0-0", json!({"status": {"phase": "Succeeded"}}));
}

#[test]
fn a_failed_task_is_no_success_however_long_the_store_answers_404() {
    // The outage ends just as the task's three files have been asked for.
    let brief = team("brief");
    fail_during_404s(&brief, Fault::NotFound(3));
    await_end(&brief, "w", "Failed Boom");

    for (name, fault) in [("endless", Fault::NotFound(usize::MAX)), ("relapse", Fault::Relapse(3))] {
        let team = team(name);
        fail_during_404s(&team, fault);
        await_message(&team, "Waiting for the store");
        in_part(name, |part| part.fault = None);
        await_end(&team, "w", "Failed Boom");
    }
}

#[test]
fn an_outage_of_the_store_spends_none_of_a_workflows_retries() {
    let team = team("outage");
    in_part("outage", |part| part.fault = Some(Fault::NotFound(5)));
    team.create(of_nodes("w", json!({"n0": task("true")})));
    await_end(&team, "w", "Success");
}

#[test]
fn a_deletion_waits_for_the_store_unless_the_namespace_goes_too() {
    let [waits, goes] = ["waits", "goes"].map(team);
    for team in [&waits, &goes] {
        team.create(of_nodes("w", json!({"n0": task(FOREVER)})));
        await_running(team, 1);
        in_part(&team.name, |part| part.fault = Some(Fault::NotFound(usize::MAX)));
    }
    goes.api.delete("Namespace", "goes");
    waits.delete(FLY, "w");
    waits.await_event("FlyteWorkflow", "w", "HistoryNotSaved");
    assert_eq!(waits.get(FLY, "w")["status"]["berth"]["state"], "Aborted");
    await_eq(0, || waits.list("Pod").len());

    in_part("waits", |part| part.fault = None);
    await_eq(0, || waits.list(FLY).len() + goes.list(FLY).len());
    let is_record = |key: &String| key.starts_with("history/v1/records/") && key.contains("_Aborted_");
    assert!(in_part("waits", |part| part.blobs.keys().any(is_record)));
}

#[test]
fn a_missing_right_to_list_is_named_and_waited_for() {
    let team = team("unlisted");
    in_part("unlisted", |part| part.fault = Some(Fault::NoRightToList));
    team.create(of_nodes("w", json!({"n0": task("true")})));
    await_message(&team, "s3:ListBucket");
    in_part("unlisted", |part| part.fault = None);
    await_end(&team, "w", "Success");
}

#[test]
fn the_store_gets_no_request_for_as_long_as_it_asks() {
    let team = team("slowed");
    in_part("slowed", |part| part.fault = Some(Fault::SlowDown));
    // It starts with one request, for its inputs.
    let pause = json!({"kind": "gate", "gate": {"kind": "sleep", "sleep": {"duration": "0.1s"}}});
    team.create(of_nodes("w", json!({"n0": pause})));
    await_end(&team, "w", "Success");
    let requests = in_part("slowed", |part| part.requests.clone());
    let pause = requests[1] - requests[0];
    assert!(pause >= Duration::from_secs(4), "{pause:?}");
}
