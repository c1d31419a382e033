//! The life of a distributed task. The tests play the operator.

use berth_api::kueue::{
    Workload,
    names::{annotation, label},
};
use berth_flyte::{
    proto::{ErrorDocument, LiteralMap},
    status::Status,
};
use berth_store::Path;
use prost::Message;
use serde_json::{Value, json};

use super::{Harness, int, merged, plugins::distributed};

const BOTH: &str = "w-n0-0-master w-n0-0-worker";

/// A task of a master and a worker, which run.
fn running() -> Harness {
    let mut harness = distributed("pytorch", &json!({"workers": 1}));
    harness.settle();
    harness.admit();
    assert_eq!(harness.operate("w-n0-0"), BOTH);
    harness
}

fn ended(code: i32, reason: &str) -> Value {
    let main = json!({"name": "pytorch", "state": {"terminated": {"exitCode": code, "reason": reason}}});
    json!({"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [main]})
}

impl Harness {
    /// Makes a pod for each role.
    fn operate(&mut self, name: &str) -> String {
        let job = &self.jobs[name].0;
        for set in &job.gang.sets {
            let name = format!("{name}-{}", set.name);
            let annotations = json!({annotation::WORKLOAD: job.metadata["annotations"][annotation::WORKLOAD]});
            let labels = json!({label::POD_SET: set.name});
            let metadata = json!({"name": name, "namespace": "ns", "labels": labels, "annotations": annotations});
            let pod =
                merged(job.gang.template(set).clone(), &json!({"metadata": metadata, "status": {"phase": "Running"}}));
            self.pods.insert(name, berth_api::decode(&pod.to_string()).unwrap());
        }
        self.report(name, "Running")
    }

    fn report(&mut self, job: &str, condition: &str) -> String {
        let conditions = json!([{"type": condition, "status": "True", "reason": "Why"}]);
        self.jobs.get_mut(job).unwrap().1 = json!({"conditions": conditions, "completionTime": self.now});
        self.settle()
    }

    fn set_pod(&mut self, role: &str, status: Value) {
        self.pods.get_mut(&format!("w-n0-0-{role}")).unwrap().status = serde_json::from_value(status).unwrap();
    }

    fn leave(&mut self, run: u32, file: &str, contents: &impl Message) {
        let path = Path::parse(&format!("metadata/propeller/p-d-w/n0/data/{run}/{file}")).unwrap();
        self.store.insert(path, contents.encode_to_vec());
    }

    fn leave_outputs(&mut self, run: u32) {
        let outputs: LiteralMap = serde_json::from_value(json!({"literals": {"o0": int(7)}})).unwrap();
        self.leave(run, "outputs.pb", &outputs);
    }

    fn leave_error(&mut self, pod: &str, second: u32) {
        let error =
            json!({"code": pod, "message": "no", "worker": pod, "timestamp": format!("1970-01-01T00:00:0{second}Z")});
        let document: ErrorDocument = serde_json::from_value(json!({"error": error})).unwrap();
        self.leave(0, &format!("error-{pod}.pb"), &document);
    }

    fn job_names(&self) -> String {
        self.jobs.keys().cloned().collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn an_evicted_gang_is_relaunched_under_the_same_workload_and_spends_nothing() {
    let mut harness = running();
    assert_eq!((harness.preempt(), harness.job_names()), (String::new(), String::new()));
    let workload = harness.workloads.values().next().unwrap();
    assert!(!workload.holds_quota() && workload.status.conditions.if_true("Evicted").is_some());
    harness.admit();
    assert_eq!(harness.operate("w-n0-1"), "w-n0-1-master w-n0-1-worker");
    harness.leave_outputs(1);
    harness.report("w-n0-1", "Succeeded");
    assert_eq!((harness.after(30), harness.ending()), (String::new(), r#"Success {"o0":7}"#.into()));
    let node = &harness.status.node_status["n0"];
    assert_eq!((node.attempts, node.berth.relaunches, harness.workloads.len()), (0, 1, 1));
    assert_eq!(harness.job_names(), "w-n0-1", "it is kept for the logs of its pods");
}

#[test]
fn a_manager_whose_status_is_behind_adopts_the_job() {
    let mut harness = running();
    harness.status = Status::default();
    assert_eq!((harness.settle(), harness.job_names()), (BOTH.into(), "w-n0-0".into()));
}

#[test]
fn a_success_waits_for_the_pod_that_has_yet_to_write_the_outputs() {
    let mut harness = running();
    harness.set_pod("worker", ended(0, "Completed"));
    assert_eq!([harness.report("w-n0-0", "Succeeded"), harness.after(600)], ["w-n0-0-master"; 2]);
    harness.leave_outputs(0);
    harness.set_pod("master", ended(0, "Completed"));
    harness.settle();
    assert_eq!(harness.ending(), r#"Success {"o0":7}"#);
}

#[test]
fn a_failure_is_put_down_to_its_first_cause() {
    let cases = [
        (ended(1, "Error"), true, "Failed worker", "pod worker: no"),
        (ended(137, "OOMKilled"), true, "Failed RetriesExhausted|OOMKilled", "pod w-n0-0-worker"),
        (ended(1, "Error"), false, "Running", ""),
        (json!({"phase": "Running"}), false, "Failed RetriesExhausted|Why", "PyTorchJob w-n0-0"),
    ];
    for (worker, has_errors, want, message) in cases {
        let mut harness = running();
        harness.set_pod("worker", worker);
        if has_errors {
            harness.leave_error("master", 2);
            harness.leave_error("worker", 1);
        }
        assert_eq!((harness.report("w-n0-0", "Failed").as_str(), harness.ending().as_str()), ("", want));
        assert!(harness.status.message.contains(message), "{}", harness.status.message);
    }
}

#[test]
fn a_gang_that_loses_a_pod_or_its_object_spends_a_system_retry() {
    let drain: fn(&mut Harness) = |harness| {
        harness.leave_error("master", 1);
        let conditions = json!([{"type": "DisruptionTarget", "status": "True"}]);
        harness.set_pod("worker", json!({"phase": "Running", "conditions": conditions}));
    };
    for upset in [drain, |harness| harness.jobs.clear()] {
        let mut harness = running();
        upset(&mut harness);
        assert_eq!(harness.settle(), "");
        harness.admit();
        assert_eq!((harness.job_names().as_str(), harness.status.node_status["n0"].system_failures), ("w-n0-1", 1));
    }
}

#[test]
fn a_gang_that_cannot_start_gives_its_quota_back() {
    let mut absent = distributed("ray", &json!({}));
    absent.has_operators = false;
    absent.settle();
    assert_eq!((absent.ending().as_str(), absent.workloads.len()), ("Failed OperatorMissing", 0));
    assert!(absent.status.message.contains("needs KubeRay (ray.io/v1 RayJob)"), "{}", absent.status.message);

    let mut stopped = distributed("ray", &json!({}));
    stopped.settle();
    stopped.admit();
    stopped.after(299);
    assert_eq!(stopped.ending(), "Running");
    stopped.after(1);
    assert_eq!(stopped.ending(), "Failed OperatorMissing");

    let mut misnamed = running();
    let waiting = json!({"name": "pytorch", "state": {"waiting": {"reason": "InvalidImageName"}}});
    misnamed.set_pod("worker", json!({"phase": "Pending", "containerStatuses": [waiting]}));
    misnamed.settle();
    assert_eq!(misnamed.ending(), "Failed |InvalidImageName");
    for harness in [stopped, misnamed] {
        assert!(harness.jobs.is_empty() && harness.workloads.values().all(Workload::is_finished));
    }
}

#[test]
fn an_object_has_a_name_that_every_operator_takes() {
    for workflow in ["7th".to_owned(), "w".repeat(44)] {
        let mut harness = distributed("ray", &json!({}));
        harness.object.metadata.name = workflow;
        harness.settle();
        harness.admit();
        let name = harness.job_names();
        assert!(name.starts_with('f') && name.len() <= 47, "{name}");
    }
}
