//! The connection to flyteadmin, against the server in flyteadmin.py: over TLS, and with a login.

use std::{fs, path::PathBuf};

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, Process, SimulatedNode, SimulatedNodes, free_port, programs};
use serde_json::{Value, json};

use super::{FLY, FOREVER, await_end, await_running, call, config, field, live_pods, map, of_nodes, task, workflow};
use crate::kit::{Api, Team, With, await_eq};

const SUCCESS: &str = "RUNNING, start-node SUCCEEDED, n0 QUEUED, n0#0 QUEUED, n0 RUNNING, n0#0 RUNNING, n0#0 SUCCEEDED, \
    n0 SUCCEEDED, end-node SUCCEEDED, SUCCEEDING, SUCCEEDED";

struct Admin<'a> {
    cluster: &'a Cluster,
    folder: PathBuf,
    ports: [u16; 2],
    rules: Vec<Value>,
    process: Option<Process>,
}

impl<'a> Admin<'a> {
    fn new(cluster: &'a Cluster) -> Result<Self> {
        let (folder, identity) =
            (cluster.scratch_path("admin"), rcgen::generate_simple_self_signed(["127.0.0.1".into()])?);
        fs::create_dir_all(folder.join("metadata"))?;
        let (certificate, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
        let files = [
            ("tls.crt", &*certificate),
            ("tls.key", &key),
            ("secret", "secret"),
            ("journal", ""),
            ("rules.json", "[]"),
        ];
        files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
        Ok(Self { cluster, folder, ports: [free_port()?, free_port()?], rules: Vec::new(), process: None })
    }

    /// It does not wait, since workflows do.
    fn start(&mut self) -> Result<()> {
        let mut python = self.cluster.command("python3");
        python.env("PYTHONPATH", programs::folder("pyflyte")?).args(["-c", include_str!("flyteadmin.py")]);
        python.arg(&self.folder).args(self.ports.map(|port| port.to_string()));
        self.process = Some(self.cluster.spawn("flyteadmin", &mut python)?);
        Ok(())
    }

    fn connection(&self) -> Value {
        json!({
            "endpoint": format!("127.0.0.1:{}", self.ports[0]),
            "caCertFilePath": self.folder.join("tls.crt"),
            "clientId": "berth",
            "clientSecretLocation": self.folder.join("secret"),
            "tokenUrl": format!("https://127.0.0.1:{}/token", self.ports[1]),
            "scopes": ["all"],
            "authorizationHeader": "flyte-authorization",
        })
    }

    /// Sets the answer to the calls that match, in place of any earlier one. `Null` leaves them to the server.
    fn answer(&mut self, when: &str, rule: Value) {
        self.rules.retain(|rule| rule["when"] != when);
        self.rules.extend(Some(rule).filter(Value::is_object).map(|rule| rule.with(json!({"when": when}))));
        fs::write(self.folder.join("draft"), json!(self.rules).to_string()).unwrap();
        fs::rename(self.folder.join("draft"), self.folder.join("rules.json")).unwrap();
    }

    fn journal(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.folder.join("journal")).unwrap();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The events of an execution that were accepted.
    fn events(&self, execution: &str) -> String {
        let (journal, prefix) = (self.journal(), format!("{execution} "));
        let events = journal.iter().filter(|entry| entry["request"]["event"].is_object());
        events.filter_map(|entry| entry["line"].as_str()?.strip_prefix(&prefix)).collect::<Vec<_>>().join(", ")
    }

    /// Waits for a call to succeed, and returns its request.
    #[track_caller]
    fn request(&self, line: &str) -> Value {
        let find = || self.journal().into_iter().rfind(|entry| entry["line"] == line).unwrap_or_default();
        await_eq(line, || find()["line"].clone());
        find()["request"].take()
    }
}

fn number(value: u8) -> Value {
    json!({"scalar": {"primitive": {"integer": value.to_string()}}})
}

fn launch_plan() -> Value {
    let inputs = json!([{"var": "x", "binding": number(1)}]);
    json!({"kind": "workflow", "workflow": {"launchPlanRefId": {"project": "p", "name": "plan"}}, "inputBindings": inputs})
}

/// Its output is that of `n0`.
fn with_output(name: &str, nodes: Value) -> Value {
    let outputs = json!([{"var": "o0", "binding": {"promise": {"nodeId": "n0", "var": "o0"}}}]);
    of_nodes(name, nodes).with(json!({"spec": {"outputBindings": outputs}}))
}

#[track_caller]
fn await_outputs(team: &Team, name: &str, want: &str) {
    assert_eq!(await_end(team, name, "Success")["status"]["berth"]["outputs"], want);
}

#[test]
fn workflows_are_run_for_flyteadmin() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let (api, mut admin) = (Api::new(&cluster), Admin::new(&cluster)?);
    admin.start()?;
    let prefix = json!({"url": format!("file://{}/metadata", admin.folder.display()), "namespaces": ["p-*"]});
    let own = json!({
        "clusterId": "east",
        "pollInterval": "300ms",
        "launchPlanProjects": ["library"],
        "storePrefixes": [prefix],
        "logLinks": {"Log": "https://logs.example.com/{{ .namespace }}/{{ .podName }}"},
    });
    let pace = json!({"rateLimiter": {"baseDelay": "50ms"}});
    let settings =
        config(&cluster.scratch_path("store")).with(json!({"flyteadmin": own, "maxWorkflowRetries": 2, "queue": pace}));
    let values = json!({"config": {"workflow": settings, "flyteadmin": admin.connection()}});
    let mut manager = Manager::under_chart(&cluster, &["workflow"], &values)?;
    let _nodes = SimulatedNodes::start(&cluster, [SimulatedNode::new("a").allocatable("pods", "500")])?;
    let team = Team::in_namespace(&api, "p-d");

    each_reply_has_its_effect(&team, &mut admin);
    launch_plans_run_as_children(&team, &mut admin);
    signals_and_earlier_outputs_come_from_it(&team, &mut admin);
    its_store_and_executions_are_closed_to_others(&team, &admin)?;
    manager.ensure_within_rights()?;
    an_outage_loses_nothing(&team, &mut admin, &mut manager)
}

fn each_reply_has_its_effect(team: &Team, admin: &mut Admin) {
    let code = |code: &str| json!({"code": code});
    let once = |code: &str| json!({"code": code, "once": true});
    let ended =
        json!({"code": "FAILED_PRECONDITION", "detail": {"alreadyInTerminalState": {"currentPhase": "ABORTED"}}});
    let elsewhere = json!({"code": "FAILED_PRECONDITION", "detail": {"incompatibleCluster": {"cluster": "west"}}});
    let too_large =
        json!({"code": "RESOURCE_EXHAUSTED", "message": "grpc: received message larger than max (9 vs. 4)"});
    let cases = [
        ("plain", "", Value::Null, "Success"),
        ("exists", "n0.* RUNNING", code("ALREADY_EXISTS"), "Success"),
        ("ended", "SUCCEEDING", ended.clone(), "Failed AlreadyInTerminalState"),
        ("ended-node", "n0.* (RUNNING|SUCCEEDED)", ended, "Success"),
        ("elsewhere", "(n0.* RUNNING|FAIL.*)", elsewhere, "Failed IncompatibleCluster"),
        ("early", "RUNNING", once("NOT_FOUND"), "Success"),
        ("lost", "(n0.* RUNNING|FAIL.*)", code("NOT_FOUND"), "Failed ExecutionNotFound"),
        ("invalid", "n0 RUNNING", code("INVALID_ARGUMENT"), "Failed NodeFailed"),
        ("large", "n0 SUCCEEDED", too_large, "Failed NodeFailed"),
        ("last", "end-node .*", code("INTERNAL"), "Success"),
        ("limited", "n0 RUNNING", once("RESOURCE_EXHAUSTED"), "Success"),
        ("away", "n0 RUNNING", once("UNAVAILABLE"), "Success"),
        ("slow", "n0#0 RUNNING", once("DEADLINE_EXCEEDED"), "Success"),
        ("revoked", "n0 RUNNING", once("UNAUTHENTICATED"), "Success"),
        ("denied", "n0#0 (SUCCEEDED|ABORTED)", code("PERMISSION_DENIED"), "Failed Workflow abort failed"),
        ("odd-task", "n0#0 (SUCCEEDED|ABORTED)", code("INVALID_ARGUMENT"), "Failed Workflow abort failed"),
        ("odd-end", "SUCCEEDING", once("INVALID_ARGUMENT"), "Success"),
        ("aborting", "(SUCCEEDING|FAIL.*)", code("FAILED_PRECONDITION"), "Failed Workflow abort failed"),
        ("hiccup", "n0#0 SUCCEEDED", once("INTERNAL"), "Success"),
        ("broken", "n0#0 (SUCCEEDED|ABORTED)", code("INTERNAL"), "Failed Workflow abort failed"),
    ];
    for (name, when, rule, _) in &cases {
        admin.answer(&format!("{name} {when}"), rule.clone());
        // A workflow is FAILING only while it has a pod to stop.
        let script = if *name == "invalid" { "sleep 600" } else { "true" };
        team.create(of_nodes(name, json!({"n0": task(script)})));
    }
    for (name, _, _, ending) in cases {
        await_end(team, name, ending);
    }
    for name in ["plain", "early", "limited", "away", "slow", "revoked", "odd-end", "hiccup"] {
        assert_eq!(admin.events(name), SUCCESS, "{name}");
    }
    let [invalid, broken] = ["invalid", "broken"].map(|name| admin.events(name));
    assert!(invalid.contains("n0 FAILED, FAILING"), "{invalid}");
    assert!(broken.ends_with("FAILED"), "{broken}");
    let running = &admin.request("plain n0#0 RUNNING")["event"];
    assert_eq!(
        [&running["producerId"], &running["logs"][0]["uri"]],
        ["east", "https://logs.example.com/p-d/plain-n0-0"]
    );
    assert_eq!(admin.request("plain SUCCEEDED")["event"]["outputUri"], team.get(FLY, "plain")["status"]["outputRef"]);
}

fn launch_plans_run_as_children(team: &Team, admin: &mut Admin) {
    admin.answer("unknown-n0-0 n0 CreateExecution", json!({"code": "NOT_FOUND"}));
    let inherited =
        json!({"metadata": {"labels": {"team": "a", "shard-key": "3"}}, "executionConfig": {"MaxParallelism": 7}});
    admin.answer("malformed-n0-0 n0 CreateExecution", json!({"code": "INVALID_ARGUMENT"}));
    admin.answer("again-later-n0-0 n0 CreateExecution", json!({"code": "UNAVAILABLE", "once": true}));
    for name in ["good", "bad", "unknown", "malformed", "again-later", "unread"] {
        team.create(with_output(name, json!({"n0": launch_plan()})).with(inherited.clone()));
    }
    for project in ["library", "private"] {
        let node = launch_plan().with(json!({"workflow": {"launchPlanRefId": {"project": project}}}));
        team.create(of_nodes(project, json!({"n0": node})));
    }
    for name in ["again-later", "library", "unread"] {
        admin.request(&format!("{name}-n0-0 n0 CreateExecution"));
    }
    let elsewhere =
        json!({"reply": {"closure": {"phase": "SUCCEEDED", "outputs": {"uri": "s3://elsewhere/outputs.pb"}}}});
    admin.answer("plan GetLaunchPlan", json!({"reply": {"closure": {"expectedOutputs": {"variables": {"o0": {}}}}}}));
    admin.answer("unread-n0-0 GetExecution", elsewhere);
    admin.answer("(again-later|library)-n0-0 GetExecution", json!({"reply": {"closure": {"phase": "ABORTED"}}}));
    let request = admin.request("good-n0-0 n0 CreateExecution");
    assert_eq!(
        [&request["inputs"]["literals"]["x"], &request["spec"]["labels"]["values"]],
        [&number(1), &json!({"team": "a"})]
    );
    assert_eq!(request["spec"]["maxParallelism"], 7);
    assert_eq!(admin.request("good n0 RUNNING")["event"]["workflowNodeMetadata"]["executionId"]["name"], "good-n0-0");
    admin.answer("good-n0-0 GetExecutionData", json!({"reply": {"fullOutputs": {"literals": {"o0": number(5)}}}}));
    admin.answer("good-n0-0 GetExecution", json!({"reply": {"closure": {"phase": "SUCCEEDED"}}}));
    admin
        .answer("bad-n0-0 GetExecution", json!({"reply": {"closure": {"phase": "FAILED", "error": {"code": "Boom"}}}}));
    await_outputs(team, "good", r#"{"o0":5}"#);
    await_end(team, "bad", "Failed Boom");
    await_end(team, "unread", "Failed OutputsNotFound");
    for name in ["again-later", "library"] {
        await_end(team, name, "Failed RemoteChildWorkflowExecutionFailed");
    }
    for name in ["unknown", "malformed", "private"] {
        await_end(team, name, "Failed LaunchPlanExecutionFailed");
    }
}

fn signals_and_earlier_outputs_come_from_it(team: &Team, admin: &mut Admin) {
    let signal = json!({"signalId": "amount", "type": {"simple": "INTEGER"}, "outputVariableName": "o0"});
    admin.answer("gate GetOrCreateS.*", json!({"code": "INTERNAL", "once": true}));
    team.create(with_output("gate", json!({"n0": {"kind": "gate", "gate": {"kind": "signal", "signal": signal}}})));
    assert_eq!(admin.request("gate GetOrCreateSignal")["id"]["signalId"], "amount");
    admin.answer("gate GetOrCreateSignal", json!({"reply": {"value": number(41)}}));
    await_outputs(team, "gate", r#"{"o0":41}"#);

    let child = json!({"executionId": {"project": "p", "domain": "d", "name": "old-child"}});
    admin.answer("old n0 GetNodeExecution", json!({"reply": {"closure": {"phase": "SUCCEEDED"}}}));
    admin.answer("old n0 GetNodeExecutionData", json!({"reply": {"fullOutputs": {"literals": {"o0": number(9)}}}}));
    admin.answer(
        "old n1 GetNodeExecution",
        json!({"reply": {"closure": {"phase": "FAILED", "workflowNodeMetadata": child}}}),
    );
    // It had other inputs there.
    admin.answer("old n2 GetNodeExecution", json!({"reply": {"closure": {"phase": "SUCCEEDED"}}}));
    admin.answer("old n2 GetNodeExecutionData", json!({"reply": {"fullInputs": {"literals": {"x": number(1)}}}}));
    let recovery = json!({"executionConfig": {"RecoveryExecution": {"project": "p", "domain": "d", "name": "old"}}});
    team.create(
        with_output("again", json!({"n0": task(FOREVER), "n1": launch_plan(), "n2": task("true")})).with(recovery),
    );
    assert_eq!(admin.request("again-n1-0 n1 RecoverExecution")["id"]["name"], "old-child");
    admin.answer("again-n1-0 GetExecution", json!({"reply": {"closure": {"phase": "SUCCEEDED"}}}));
    await_outputs(team, "again", r#"{"o0":9}"#);
    assert!(["n0 RECOVERED", "n2#0 SUCCEEDED"].iter().all(|event| admin.events("again").contains(event)));
}

fn its_store_and_executions_are_closed_to_others(team: &Team, admin: &Admin) -> Result<()> {
    // {"o0": "x"}
    let inputs = field(1, [field(1, "o0"), field(2, field(1, field(1, field(3, "x"))))].concat());
    fs::write(admin.folder.join("metadata/inputs"), inputs)?;
    let outputs = json!([{"var": "o0", "binding": {"promise": {"nodeId": "start-node", "var": "o0"}}}]);
    let parts = json!({"spec": {"outputBindings": outputs}, "offloadedInputs": format!("file://{}/metadata/inputs", admin.folder.display())});
    let [offloaded, forged, alone] =
        ["offloaded", "forged", "alone"].map(|name| of_nodes(name, json!({"n0": task("true")})).with(parts.clone()));
    let stranger = Team::in_namespace(team.api, "stranger");
    team.create(offloaded);
    stranger.create(forged);
    team.create(alone.with(json!({"metadata": {"annotations": {"berth.dev/standalone": "true"}}})));
    await_outputs(team, "offloaded", r#"{"o0":"x"}"#);
    let begun = json!({"status": {"phase": 1, "nodeStatus": {"start-node": {"phase": 5}}}});
    team.create(of_nodes("begun", json!({"n0": task("true")})).with(begun));
    await_end(team, "begun", "Failed StartedElsewhere");
    await_end(team, "alone", "Success");
    await_end(&stranger, "forged", "Failed StorageRefused");
    stranger.await_event("FlyteWorkflow", "forged", "NotReported");
    assert_eq!(["offloaded", "forged", "alone"].map(|name| admin.events(name)), [SUCCESS, "", ""]);
    Ok(())
}

fn an_outage_loses_nothing(team: &Team, admin: &mut Admin, manager: &mut Manager) -> Result<()> {
    let await_held = |name| {
        let message = || team.get(FLY, name)["status"]["message"].as_str().unwrap_or_default().to_owned();
        await_eq(true, || message().starts_with("Waiting for flyteadmin"));
    };
    let nodes = json!({"n0": call("inner"), "n1": launch_plan(), "n2": map(FOREVER, 2)});
    team.create(workflow(
        "doomed",
        json!({"spec": {"nodes": nodes}, "subWorkflows": {"inner": {"nodes": {"a": task(FOREVER)}}}}),
    ));
    await_running(team, 3);
    admin.request("doomed n1 RUNNING");
    // As when it has lost its database. Counted as errors, these would soon fail the workflow.
    let failing = "midway (n0 SUCCEEDED|GetExecution)";
    admin.answer(failing, json!({"code": "INTERNAL"}));
    team.create(of_nodes("midway", json!({"n0": task("true")})));
    await_held("midway");

    admin.process = None;
    team.create(of_nodes("fresh", json!({"n0": task("true")})));
    team.delete(FLY, "doomed");
    await_held("fresh");
    await_eq(0, || live_pods(team).len());
    manager.restart()?;
    let unanswered =
        || crate::kit::metric(manager, "berth_workflow_flyteadmin_calls_total", &[r#"result="unanswered""#]);
    await_eq(true, || unanswered() > 6.0);
    for name in ["doomed", "midway", "fresh"] {
        let status = team.get(FLY, name)["status"].take();
        assert!(status["failedAttempts"].is_null() && status["stoppedAt"].is_null(), "{status}");
    }
    assert!(team.list("Pod").iter().all(|pod| pod["metadata"]["name"] != "fresh-n0-0"));

    admin.answer(failing, Value::Null);
    admin.start()?;
    for name in ["midway", "fresh"] {
        assert!(await_end(team, name, "Success")["status"]["message"].is_null());
        assert_eq!(admin.events(name), SUCCESS, "{name}");
    }
    await_eq(Value::Null, || {
        team.list(FLY).into_iter().find(|it| it["metadata"]["name"] == "doomed").unwrap_or_default()
    });
    let events = admin.events("doomed");
    for stopped in ["n0", "n0-0-a", "n0-0-a#0", "n1", "n2", "n2#0"] {
        assert!(events.contains(&format!(", {stopped} ABORTED")) && events.ends_with(", ABORTED"), "{events}");
    }
    admin.request("doomed-n1-0 TerminateExecution");
    Ok(())
}
