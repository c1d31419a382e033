//! Registered packages, their schedules, and notifications.

use std::{
    fs,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use axum::{Json, Router, routing::post};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use super::{FLY, FOREVER, await_end, await_running, berth, in_queue, of_nodes, site, task};
use crate::{
    flytekit::stage::{SOURCES, package},
    kit::{Api, Team, With, await_eq, condition},
};

pub(crate) const SCHEDULE: &str = "berth.dev/v1alpha1/WorkflowSchedule";
const PACKAGE: &str = "berth.dev/v1alpha1/WorkflowPackage";
const NOTIFICATION: &str = "berth.dev/v1alpha1/WorkflowNotification";

pub(crate) fn schedule(name: &str, spec: Value) -> Value {
    let object = json!({"apiVersion": "berth.dev/v1alpha1", "kind": "WorkflowSchedule", "metadata": {"name": name}});
    object.with(Value::from_iter([("spec", spec)]))
}

fn state(team: &Team, name: &str) -> Value {
    condition(&team.get(SCHEDULE, name), "Active")["reason"].clone()
}

/// The names of a schedule's runs, the oldest first.
fn runs(team: &Team, schedule: &str) -> Vec<String> {
    let all = team.list(FLY).into_iter().filter(|run| run["metadata"]["labels"]["berth.dev/schedule"] == schedule);
    all.map(|run| run["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

/// The administrator's webhook. It refuses everything until it is opened.
struct Receiver {
    /// The bodies that it has taken.
    taken: Arc<Mutex<Option<Vec<Value>>>>,
    _runtime: Runtime,
}

impl Receiver {
    fn start() -> Result<Self> {
        let (cluster, taken) = (site().cluster, Arc::new(Mutex::new(None::<Vec<Value>>)));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = cluster.in_network(|| Ok(runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?))?;
        fs::write(&site().url_file, format!("http://{}/hush-hush\n", listener.local_addr()?))?;
        let shared = taken.clone();
        let take = move |Json(body): Json<Value>| async move {
            let mut taken = shared.lock().unwrap();
            let Some(bodies) = taken.as_mut() else { return StatusCode::SERVICE_UNAVAILABLE };
            bodies.push(body);
            StatusCode::OK
        };
        runtime.spawn(axum::serve(listener, Router::new().route("/hush-hush", post(take))).into_future());
        Ok(Self { taken, _runtime: runtime })
    }
}

#[test]
fn a_registered_plan_runs_by_name_and_on_its_schedule_and_its_ends_are_told() -> Result<()> {
    let (site, receiver) = (site(), Receiver::start()?);
    let team = Team::new(&site.api, "registered", 1, json!({}));
    let archive = package(SOURCES.as_ref(), "scheduled", &[], &site.cluster.scratch_path("scheduled.tgz"))?;
    let cli = |args: &[&str]| berth(site.cluster, &team, args);
    let register = |args: &[&str]| cli(&[&["register", &archive], args].concat());
    let refused = |outcome: Result<String, String>, want: &str| {
        assert!(outcome.as_ref().is_err_and(|error| error.contains(want)), "{outcome:?}");
    };

    refused(register(&["--time-zone=Europe/Pariss"]), "Europe/Paris?");
    refused(register(&["--queue=mian"]), "there is no LocalQueue mian");
    refused(cli(&["run", "scheduled.wf"]), "scheduled.wf is not registered in namespace registered");
    assert_eq!((team.list(PACKAGE).len(), team.list(SCHEDULE).len()), (0, 0));
    let told = register(&["--version=v1", "--queue=main", "--time-zone=Europe/Paris"]).unwrap();
    assert!(told.starts_with("Registered version v1, with 3 launch plans\n") && told.contains("-02-29 02:00:00 UTC"));
    assert!(register(&["--version=v1"]).unwrap().starts_with("Already has version v1"));
    refused(register(&["--version=v1", "--project=other"]), "is already registered with other contents");
    register(&["--version=v2", "--project=other"]).unwrap();

    let [nightly, weekly] =
        ["scheduled-nightly", "scheduled-weekly"].map(|name| team.get(SCHEDULE, name)["spec"].take());
    let queue = &nightly["template"]["metadata"]["labels"]["kueue.x-k8s.io/queue-name"];
    assert_eq!(json!([nightly["version"], nightly["timeZone"], queue]), json!(["v2", "Europe/Paris", "main"]));
    assert_eq!(
        json!([weekly["schedule"], weekly["overlap"], weekly["maxConcurrency"]]),
        json!(["@every 168h", "Skip", 2])
    );
    let plans: Value = cli(&["plans", "scheduled.wf", "-o", "json"]).unwrap().parse()?;
    assert_eq!([&plans["plans"][0]["version"], &plans["plans"][1]["version"]], ["v2", "v1"]);
    refused(cli(&["run", "scheduled.wf", "--version=v3"]), "has no version v3; it has v2");
    for (name, version, project) in [("newest", &[][..], "other"), ("older", &["--version=v1"], "default")] {
        let outputs =
            cli(&[&["run", "scheduled.wf", "-i", "at=2026-01-31", "--wait", "--name", name], version].concat());
        assert_eq!(outputs.unwrap(), "o0 = \"2026-01-31T00:00:00Z\"\no1 = 1\n");
        assert_eq!(team.get(FLY, name)["executionId"]["project"], project);
    }

    team.patch(SCHEDULE, "scheduled-nightly", json!({"spec": {"schedule": "@every 1s", "timeZone": null}}));
    await_eq(true, || runs(&team, "scheduled-nightly").len() >= 2);
    refused(cli(&["pause", "scheduled-nighty"]), "did you mean scheduled-nightly");
    cli(&["pause", "scheduled.nightly"]).unwrap();
    await_eq("Paused", || state(&team, "scheduled-nightly"));
    let names = runs(&team, "scheduled-nightly");
    for name in &names {
        let run = await_end(&team, name, "Success");
        let outputs: Value = run["status"]["berth"]["outputs"].as_str().unwrap().parse()?;
        assert_eq!(outputs, json!({"o0": run["metadata"]["annotations"]["berth.dev/scheduled-time"], "o1": 7}));
    }
    let listed: Value = cli(&["schedules", "-o", "json"]).unwrap().parse()?;
    let row = &listed["schedules"][0];
    assert_eq!(json!([row["state"], row["next"], row["lastRun"]]), json!(["Paused", null, names.last()]));

    // The runs have completed though the receiver has taken nothing.
    await_eq(true, || site.manager.log().contains("the receiver answered 503"));
    assert_eq!(team.list(NOTIFICATION).len(), names.len());
    *receiver.taken.lock().unwrap() = Some(Vec::new());
    await_eq(0, || team.list(NOTIFICATION).len());
    let taken = receiver.taken.lock().unwrap().clone().unwrap();
    let mut told: Vec<_> = taken.iter().map(|body| body["execution"].as_str().unwrap()).collect();
    told.sort_unstable();
    told.dedup();
    assert_eq!(told, names);
    let want = json!({
        "version": 1, "namespace": "registered", "schedule": "scheduled-nightly", "phase": "SUCCEEDED",
        "recipients": [{"channel": "slack", "addresses": ["ops@example.com"]}],
    });
    assert_eq!(taken[0].clone().with(want), taken[0]);

    let rules = json!({"version": 1, "rules": [{"phases": ["ABORTED"], "channel": "email", "addresses": []}]});
    let asking = json!({"metadata": {"annotations": {"berth.dev/notifications": rules.to_string()}}});
    team.create(of_nodes("stopped", json!({"n0": task(FOREVER)})).with(asking));
    await_running(&team, 1);
    team.delete(FLY, "stopped");
    await_eq("ABORTED", || receiver.taken.lock().unwrap().as_ref().unwrap().last().unwrap()["phase"].clone());
    assert!(!site.manager.log().contains("hush-hush"));

    cli(&["resume", "scheduled-nightly"]).unwrap();
    await_eq(true, || runs(&team, "scheduled-nightly").len() > names.len());
    team.delete(SCHEDULE, "scheduled-nightly");
    site.manager.ensure_within_rights()
}

#[test]
fn a_package_of_version_1_still_runs() {
    let site = site();
    let team = Team::without_queues(&site.api, "package-v1");
    team.create(include_str!("../../../../crates/flyte/fixtures/package-v1.json").parse().unwrap());
    let outputs = berth(site.cluster, &team, &["run", "scheduled.wf", "--version=v1", "-i", "at=2026-01-31", "-w"]);
    assert_eq!(outputs.unwrap(), "o0 = \"2026-01-31T00:00:00Z\"\no1 = 1\n");
}

#[test]
fn overlapping_ticks_are_skipped_or_replace_the_run_and_a_bad_spec_says_why() {
    let team = Team::without_queues(&site().api, "overlap");
    let template = of_nodes("ignored", json!({"n0": task(FOREVER)}));
    team.create(schedule("s", json!({"schedule": "@every 1s", "overlap": "Skip", "template": template})));
    await_eq("Overlap", || team.get(SCHEDULE, "s")["status"]["lastSkip"]["reason"].clone());
    team.await_event("WorkflowSchedule", "s", "Skipped");
    let [first] = &runs(&team, "s")[..] else { panic!("{:?}", runs(&team, "s")) };

    team.patch(SCHEDULE, "s", json!({"spec": {"overlap": "Replace"}}));
    await_eq(true, || team.get(SCHEDULE, "s")["status"]["lastRun"] != **first);
    await_eq(false, || runs(&team, "s").contains(first));

    team.patch(SCHEDULE, "s", json!({"spec": {"schedule": "0 0 30 2 *"}}));
    await_eq("Invalid", || state(&team, "s"));
    assert!(berth(site().cluster, &team, &["schedules"]).unwrap().contains("s: \"0 0 30 2 *\" never comes"));
    let unfit =
        json!({"schedule": "@every 1s", "overlap": "Allow", "template": {"metadata": {"labels": {"a": "b c"}}}});
    team.patch(SCHEDULE, "s", json!({"spec": unfit}));
    await_eq("RunRefused", || state(&team, "s"));
    team.delete(SCHEDULE, "s");
    let long = schedule(&"x".repeat(48), json!({"schedule": "@daily", "template": {}}));
    assert!(team.dry_run(long).refusal().contains("47"));
}

#[test]
fn runs_are_made_for_whoever_wrote_the_template_and_with_their_rights() {
    let site = site();
    let team = Team::new(&site.api, "for-whom", 1, json!({}));
    let rbac = |kind, name: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
    let [ada, grace] = ["ada", "grace"].map(|name| {
        team.create(json!({"kind": "ServiceAccount", "metadata": {"name": name}}));
        let role = json!({"kind": "ClusterRole", "name": "berth-workflow-user"});
        team.create(
            rbac("RoleBinding", name)
                .with(json!({"subjects": [{"kind": "ServiceAccount", "name": name}], "roleRef": role})),
        );
        Api::with(site.cluster, &site.cluster.kubeconfig_for(&team.name, name).unwrap())
    });
    let [adas_name, graces_name] = ["ada", "grace"].map(|name| format!("system:serviceaccount:for-whom:{name}"));
    site.api.create(&json!({"kind": "WorkloadPriorityClass", "metadata": {"name": "for-ada"}, "value": 500}));
    let rules = json!({"clusterQueues": [team.name], "priorityClasses": [{"name": "for-ada", "users": [adas_name]}]});
    let policy = json!({"apiVersion": "berth.dev/v1alpha1", "kind": "QueuePolicy", "metadata": {"name": team.name}});
    site.api.create(&policy.with(json!({"spec": rules})));

    let claims =
        json!({"labels": {"kueue.x-k8s.io/priority-class": "for-ada"}, "annotations": {"berth.dev/submitter": "root"}});
    let template = of_nodes("w", json!({"n0": task("true")})).with(in_queue()).with(json!({"metadata": claims}));
    let object = schedule("s", json!({"schedule": "@every 1s", "overlap": "Skip", "template": template}));
    let object = object.with(json!({"metadata": {"namespace": team.name}}));
    await_eq(true, || grace.post(&object, "dryRun=All").body["message"].to_string().contains("does not let"));
    await_eq(201, || ada.post(&object, "").code);
    await_eq(false, || runs(&team, "s").is_empty());
    await_end(&team, &runs(&team, "s")[0], "Success");
    let submitter = |object: &Value| object["metadata"]["annotations"]["berth.dev/submitter"].clone();
    let workload = &team.list("Workload")[0];
    assert_eq!(json!([submitter(workload), workload["spec"]["priority"]]), json!([adas_name, 500]));

    let patch = |spec: Value| grace.patch(SCHEDULE, &team.key("s"), &json!({"spec": spec}));
    assert_eq!(submitter(&patch(json!({"suspend": true}))), adas_name);
    await_eq("Paused", || state(&team, "s"));
    let earlier = runs(&team, "s").len();
    let edited = patch(json!({"suspend": false, "template": {"metadata": {"labels": {"by": "grace"}}}}));
    assert_eq!(submitter(&edited), graces_name);
    await_eq(true, || runs(&team, "s").len() > earlier);
    team.delete(SCHEDULE, "s");
    let name = &runs(&team, "s")[earlier];
    await_eq(true, || team.get(FLY, name)["status"]["message"].to_string().contains("does not let"));
}
