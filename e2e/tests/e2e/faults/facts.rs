//! What the checker reads from an object. It counts CPU alone, in thousandths, and shares no code with Berth.

use std::collections::BTreeSet;

use serde_json::Value;

use super::history::{is_deleting, items, key, text};
use crate::kit::condition;

/// Names a planted pod's Workload. The webhook takes Kueue's annotation off a pod that no job made.
pub(super) const PLANTED_WORKLOAD: &str = "example.com/workload";

pub(super) struct Queue {
    pub(super) cohort: Option<String>,
    pub(super) nominal: i64,
    pub(super) borrowing_limit: Option<i64>,
    pub(super) lending_limit: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Waiting,
    /// Waiting, with others evicted for it or about to be.
    Claiming,
    Admitted,
    /// Evicted or being deleted, and still holding quota.
    Leaving,
    Finished,
}

#[derive(Clone)]
pub(super) struct Workload {
    pub(super) uid: String,
    /// A namespace and its ClusterQueue have one name.
    pub(super) queue: String,
    pub(super) name: String,
    pub(super) run: String,
    pub(super) standing: Standing,
    /// What its pods that have yet to finish ask for.
    pub(super) demand: i64,
    pub(super) priority: i64,
    pub(super) is_opportunistic: bool,
    pub(super) is_evicted: bool,
    /// The UID of the Workload that it was evicted for.
    pub(super) preemptor: Option<String>,
    /// The UIDs that its claim names.
    pub(super) victims: BTreeSet<String>,
}

#[derive(Clone)]
pub(super) struct Pod {
    pub(super) queue: String,
    pub(super) name: String,
    pub(super) workload: String,
    pub(super) run: String,
    /// The piece of its job's work that it does.
    pub(super) part: String,
    pub(super) cpu: i64,
    /// Whether it runs, or could at any moment.
    pub(super) is_live: bool,
    pub(super) is_deleting: bool,
    pub(super) has_succeeded: bool,
}

fn millis(quantity: &Value) -> Option<i64> {
    let quantity = quantity.as_str().map_or(quantity.to_string(), str::to_owned);
    quantity.strip_suffix('m').map_or_else(|| Some(quantity.parse::<i64>().ok()? * 1000), |it| it.parse().ok())
}

fn cpu(pod_spec: &Value) -> i64 {
    items(&pod_spec["containers"]).filter_map(|container| millis(&container["resources"]["requests"]["cpu"])).sum()
}

/// Pods run the command `work RUN [PART]`. A run is one submission of a job.
fn run_of(pod_spec: &Value) -> String {
    text(&pod_spec["containers"][0]["command"][1]).to_owned()
}

/// A claim's message ends with JSON.
fn victims(claim: &Value) -> BTreeSet<String> {
    let message = text(&claim["message"]);
    let stored: Value = message.find('{').map_or(Value::Null, |start| serde_json::from_str(&message[start..]).unwrap());
    items(&stored["victims"]).map(|uid| text(uid).to_owned()).collect()
}

impl Queue {
    pub(super) fn of(object: &Value) -> Self {
        let quota = &object["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0];
        Self {
            cohort: object["spec"]["cohortName"].as_str().map(str::to_owned),
            nominal: millis(&quota["nominalQuota"]).unwrap(),
            borrowing_limit: millis(&quota["borrowingLimit"]),
            lending_limit: millis(&quota["lendingLimit"]),
        }
    }

    /// What it does not lend.
    pub(super) fn kept(&self) -> i64 {
        self.lending_limit.map_or(0, |limit| self.nominal - limit)
    }
}

impl Workload {
    pub(super) fn of(object: &Value) -> Self {
        let ((queue, name), is) = (key(object), |r#type| condition(object, r#type)["status"] == "True");
        let demand = |pod_set: &Value| {
            let freed = items(&object["status"]["reclaimablePods"]).find(|freed| freed["name"] == pod_set["name"]);
            let count = pod_set["count"].as_i64().unwrap_or(1) - freed.map_or(0, |it| it["count"].as_i64().unwrap());
            count * cpu(&pod_set["template"]["spec"])
        };
        let eviction = Some(condition(object, "Evicted")).filter(|_| is("Evicted"));
        let preemptor =
            |eviction: &Value| Some(text(&eviction["message"]).split("UID: ").nth(1)?.get(..36)?.to_owned());
        Self {
            uid: text(&object["metadata"]["uid"]).to_owned(),
            run: run_of(&object["spec"]["podSets"][0]["template"]["spec"]),
            standing: match is("QuotaReserved") {
                _ if is("Finished") => Standing::Finished,
                true if is("Evicted") || is_deleting(object) => Standing::Leaving,
                true => Standing::Admitted,
                false if is("berth.dev/QuotaClaimed") => Standing::Claiming,
                false => Standing::Waiting,
            },
            demand: items(&object["spec"]["podSets"]).map(demand).sum(),
            priority: object["spec"]["priority"].as_i64().unwrap_or(0),
            is_opportunistic: object["metadata"]["labels"].get("berth.dev/opportunistic").is_some(),
            is_evicted: eviction.is_some(),
            preemptor: eviction.as_ref().and_then(preemptor),
            victims: victims(&condition(object, "berth.dev/QuotaClaimed")),
            queue,
            name,
        }
    }

    pub(super) fn holds_quota(&self) -> bool {
        matches!(self.standing, Standing::Admitted | Standing::Leaving)
    }

    pub(super) fn waits(&self) -> bool {
        matches!(self.standing, Standing::Waiting | Standing::Claiming)
    }

    pub(super) fn charge(&self) -> i64 {
        if self.holds_quota() { self.demand } else { 0 }
    }
}

impl Pod {
    pub(super) fn of(object: &Value) -> Self {
        let ((queue, name), meta, spec) = (key(object), &object["metadata"], &object["spec"]);
        let parts = [
            &spec["containers"][0]["command"][2],
            &meta["annotations"]["batch.kubernetes.io/job-completion-index"],
            &meta["labels"]["replica-index"],
        ];
        let phase = text(&object["status"]["phase"]);
        let can_start = items(&spec["schedulingGates"]).next().is_none() && !is_deleting(object);
        Self {
            workload: ["kueue.x-k8s.io/workload", PLANTED_WORKLOAD].map(|key| text(&meta["annotations"][key])).concat(),
            run: run_of(spec),
            part: parts.map(text).concat(),
            cpu: cpu(spec),
            is_live: !["Succeeded", "Failed"].contains(&phase) && (can_start || spec["nodeName"].is_string()),
            is_deleting: is_deleting(object),
            has_succeeded: phase == "Succeeded",
            queue,
            name,
        }
    }
}
