//! Both plans, on one Job and the workers a, b and c.

mod dispatch;
mod worker;

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Key, after, decode, kinds,
    kueue::{
        Admission, ClusterQueueSpec, DispatchedKind, FlavorReason, ManagedBy, PendingReason, Workload,
        names::{MULTIKUEUE, condition},
    },
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    Config,
    copy::Route,
    dispatch::observed::{Observed, Reach, WorkerView},
    job::{Copies, Job, JobObject},
};

const WORKERS: [&str; 3] = ["a", "b", "c"];

struct Site {
    kind: DispatchedKind,
    object: JobObject,
    /// It has had its quota since the clock started.
    workload: Workload,
    workers: BTreeMap<String, WorkerView>,
    config: Config,
    now: Timestamp,
}

fn parse<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    decode(&value.to_string()).unwrap()
}

fn admission() -> Admission {
    parse(&json!({"clusterQueue": "all", "podSetAssignments": [{"name": "main"}]}))
}

impl Site {
    fn new(config: &Value) -> Self {
        let (now, metadata) = (Timestamp::UNIX_EPOCH, json!({"namespace": "team", "name": "train", "uid": "job"}));
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "job", "controller": true});
        let mut workload: Workload = parse(&json!({
            "metadata": {"namespace": "team", "name": "job-train", "uid": "workload", "ownerReferences": [owner]},
            "spec": {"queueName": "main", "podSets": [{"name": "main", "count": 1, "template": {}}]},
        }));
        let queue = parse(&json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "workers"}]}}));
        workload.reserve(admission(), &queue, now);
        let connected =
            WorkerView { reach: Reach::Connected { since: now, copies: Copies::default() }, is_deleting: false };
        Self {
            kind: DispatchedKind { kind: kinds::JOB, managed_by: Some(ManagedBy::in_spec("")), suspension: None },
            object: parse(&json!({"metadata": metadata, "spec": {"managedBy": MULTIKUEUE}})),
            workers: WORKERS.map(|name| (name.to_owned(), connected.clone())).into(),
            config: parse(config),
            workload,
            now,
        }
    }

    /// With a copy of the Workload on each worker.
    fn offered() -> Self {
        let mut site = Self::new(&json!({}));
        site.decide();
        for worker in WORKERS {
            let copy = parse(&route(worker).workload(&site.workload));
            site.copies(worker).workloads.push(Arc::new(copy));
        }
        site
    }

    /// With its job on a, and nothing on the others.
    fn running() -> Self {
        let mut site = Self::offered();
        site.copy("a", admit).decide();
        let (object, owners) = (
            route("a").object(&site.kind, &site.object, &site.workload),
            site.workload.metadata.owner_references.clone(),
        );
        site.copy("a", |copy, _| copy.metadata.owner_references = owners)
            .copies("a")
            .objects
            .push(Arc::new(parse(&object)));
        for worker in ["b", "c"] {
            *site.copies(worker) = Copies::default();
        }
        site
    }

    fn job(&self) -> Job<'_> {
        let (workloads, objects) = (vec![Arc::new(self.workload.clone())], vec![Arc::new(self.object.clone())]);
        Job { key: Key::new("team", "Job.batch:train"), kind: Some(&self.kind), workloads, objects }
    }

    fn copies(&mut self, worker: &str) -> &mut Copies {
        match &mut self.workers.get_mut(worker).unwrap().reach {
            Reach::Connected { copies, .. } => copies,
            Reach::Disconnected { .. } => panic!("{worker} is not connected"),
        }
    }

    fn copy(&mut self, worker: &str, change: impl FnOnce(&mut Workload, Timestamp)) -> &mut Self {
        let now = self.now;
        change(Arc::make_mut(&mut self.copies(worker).workloads[0]), now);
        self
    }

    /// Without a time, the manager has just started.
    fn cut_off(&mut self, worker: &str, since: Option<Timestamp>) -> &mut Self {
        self.workers.get_mut(worker).unwrap().reach = Reach::Disconnected { since };
        self
    }

    fn at(&mut self, second: i64) -> &mut Self {
        self.now = at(second);
        self
    }

    /// Stores what the manager decides, and returns the second at which it would look again.
    fn decide(&mut self) -> Option<i64> {
        let (job, checks) = (self.job(), [("workers".to_owned(), WORKERS.map(str::to_owned).into())].into());
        let seen = Observed { job: &job, workers: self.workers.clone(), checks, config: &self.config, now: self.now };
        let mut plan = crate::dispatch::plan::plan(&seen);
        let (next, wake) = (plan.workloads.pop().map(|(_, next)| next), plan.wake);
        self.workload = next.unwrap_or_else(|| self.workload.clone());
        wake.map(Timestamp::as_second)
    }

    /// The state of its check once the manager has decided, and its worker or those that are nominated.
    fn outcome(&mut self) -> String {
        self.decide();
        let status = &self.workload.status;
        let workers =
            status.cluster_name.as_ref().map_or(status.nominated_cluster_names.join(","), |name| format!("on {name}"));
        format!("{:?} {workers}", status.admission_checks[0].state).trim().to_owned()
    }
}

fn at(second: i64) -> Timestamp {
    after(Timestamp::UNIX_EPOCH, SignedDuration::from_secs(second))
}

fn route(worker: &str) -> Route<'_> {
    Route { origin: "home", worker }
}

fn admit(copy: &mut Workload, now: Timestamp) {
    copy.reserve(admission(), &ClusterQueueSpec::default(), now);
}

fn wait_for_quota(copy: &mut Workload, now: Timestamp) {
    let in_use = FlavorReason::InUse { flavor: "gpu".into(), resource: "cpu".into(), request: parse(&json!("1")) };
    copy.wait_for(&PendingReason::NoFlavor { pod_set: "main".into(), flavors: vec![in_use] }, now);
}

fn lack_queue(copy: &mut Workload, now: Timestamp) {
    copy.wait_for(&PendingReason::NoLocalQueue { name: "main".into() }, now);
}

/// In the way of Kueue, whose reason is only words.
fn wait_in_words(copy: &mut Workload, now: Timestamp) {
    copy.set_condition(condition::QUOTA_RESERVED, false, "Pending", "insufficient quota", now);
}

fn ask_to_preempt(copy: &mut Workload, now: Timestamp) {
    copy.wait_for(&PendingReason::PreemptionGated, now);
}

fn set_gate(copy: &mut Workload, position: &str, now: Timestamp) {
    copy.status.preemption_gates =
        parse(&json!([{"name": MULTIKUEUE, "position": position, "lastTransitionTime": now}]));
}
