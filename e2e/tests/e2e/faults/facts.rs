//! What the checker reads from an object. It shares no code with Berth. Quota is CPU alone, in thousandths, and on
//! nodes it counts GPUs alone.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::history::{is_deleting, items, key, text};
use crate::kit::condition;

/// Names a planted pod's Workload. The webhook takes Kueue's annotation off a pod that no job made.
pub(super) const PLANTED_WORKLOAD: &str = "example.com/workload";

pub(super) const FIRST_SLICE: &str = "kueue.x-k8s.io/workload-slice-name";
pub(super) const REPLACEMENT_FOR: &str = "kueue.x-k8s.io/workload-slice-replacement-for";

pub(super) const GPU: &str = "nvidia.com/gpu";
/// The name under which claimed devices are charged, and the label that tells the checker how many a node has. It takes
/// each for a GPU.
pub(super) const DEVICES: &str = "example.com/devices";
pub(super) const GPU_HEALTH: &str = "autopilot.ibm.com/gpuhealth";
pub(super) const HOSTNAME: &str = "kubernetes.io/hostname";

/// The part of a pod that does no piece of work that another could repeat, as in a service.
pub(super) const OWN_PART: &str = "own";

pub(super) struct Node {
    pub(super) gpus: i64,
    /// Deleted, cordoned or sick.
    pub(super) is_lost: bool,
}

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
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Workload {
    pub(super) uid: String,
    /// A namespace and its ClusterQueue have one name.
    pub(super) queue: String,
    /// By which its pods know it. All the slices of a job have that of the first.
    pub(super) name: String,
    pub(super) own_name: String,
    /// The slice that it replaces.
    pub(super) base: Option<String>,
    pub(super) run: String,
    pub(super) standing: Standing,
    /// What its pods that have yet to finish ask for.
    pub(super) demand: i64,
    pub(super) priority: i64,
    pub(super) is_opportunistic: bool,
    pub(super) is_evicted: bool,
    /// It has passed its admission checks too.
    pub(super) may_run: bool,
    /// One of those has asked for its eviction.
    pub(super) must_retry: bool,
    /// The UID of the Workload that it was evicted for.
    pub(super) preemptor: Option<String>,
    /// The UIDs that its claim names.
    pub(super) victims: BTreeSet<String>,
    pub(super) claimed_nodes: Vec<String>,
    /// For all its pods that have yet to finish, which are of one size.
    pub(super) gpus: i64,
    pub(super) gpus_per_pod: i64,
    /// How many pods its admission puts on each node.
    pub(super) places: BTreeMap<String, i64>,
}

#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Pod {
    pub(super) queue: String,
    pub(super) name: String,
    pub(super) workload: String,
    pub(super) run: String,
    /// The piece of its job's work that it does.
    pub(super) part: String,
    pub(super) cpu: i64,
    pub(super) gpus: i64,
    /// Where it is bound or pinned. Empty if neither.
    pub(super) node: String,
    pub(super) is_unschedulable: bool,
    pub(super) is_wrapped: bool,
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

fn gpus(pod_spec: &Value) -> i64 {
    let claims = i64::try_from(items(&pod_spec["resourceClaims"]).count()).unwrap();
    millis(&pod_spec["containers"][0]["resources"]["limits"][GPU]).unwrap_or(0) / 1000 + claims
}

/// A claim's message ends with JSON.
fn claim(object: &Value) -> Value {
    let claim = condition(object, "berth.dev/QuotaClaimed");
    let message = text(&claim["message"]);
    message.find('{').map_or(Value::Null, |start| serde_json::from_str(&message[start..]).unwrap())
}

fn places(admission: &Value) -> BTreeMap<String, i64> {
    let mut places = BTreeMap::new();
    for slice in items(&admission["podSetAssignments"]).flat_map(|set| items(&set["topologyAssignment"]["slices"])) {
        let (hosts, counts) = (&slice["valuesPerLevel"][0], &slice["podCounts"]);
        for i in 0..usize::try_from(slice["domainCount"].as_u64().unwrap()).unwrap() {
            let each = &hosts["individual"];
            let host = [&hosts["universal"], &each["prefix"], &each["roots"][i], &each["suffix"]].map(text).concat();
            *places.entry(host).or_default() +=
                counts["universal"].as_i64().or(counts["individual"][i].as_i64()).unwrap();
        }
    }
    places
}

impl Node {
    pub(super) fn of(object: &Value, is_deleted: bool) -> Self {
        let is_sick = object["metadata"]["labels"][GPU_HEALTH] == "EVICT";
        let gpus = [&object["status"]["allocatable"][GPU], &object["metadata"]["labels"][DEVICES]];
        Self {
            gpus: gpus.into_iter().find_map(millis).unwrap_or(0) / 1000,
            is_lost: is_deleted || is_sick || object["spec"]["unschedulable"] == true,
        }
    }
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
        let demand = |pod_set: &Value, per_pod: fn(&Value) -> i64| {
            let freed = items(&object["status"]["reclaimablePods"]).find(|freed| freed["name"] == pod_set["name"]);
            let count = pod_set["count"].as_i64().unwrap_or(1) - freed.map_or(0, |it| it["count"].as_i64().unwrap());
            count * per_pod(&pod_set["template"]["spec"])
        };
        let total = |per_pod| items(&object["spec"]["podSets"]).map(|pod_set| demand(pod_set, per_pod)).sum();
        let (claim, annotations) = (claim(object), &object["metadata"]["annotations"]);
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
            demand: total(cpu),
            priority: object["spec"]["priority"].as_i64().unwrap_or(0),
            is_opportunistic: object["metadata"]["labels"].get("berth.dev/opportunistic").is_some(),
            is_evicted: eviction.is_some(),
            may_run: is("Admitted"),
            must_retry: items(&object["status"]["admissionChecks"]).any(|check| check["state"] == "Retry"),
            preemptor: eviction.as_ref().and_then(preemptor),
            victims: items(&claim["victims"]).map(|uid| text(uid).to_owned()).collect(),
            claimed_nodes: places(&claim["admission"]).into_keys().collect(),
            gpus: total(gpus),
            gpus_per_pod: gpus(&object["spec"]["podSets"][0]["template"]["spec"]),
            places: places(&object["status"]["admission"]),
            base: annotations[REPLACEMENT_FOR].as_str().map(str::to_owned),
            queue,
            name: annotations[FIRST_SLICE].as_str().unwrap_or(&name).to_owned(),
            own_name: name,
        }
    }

    pub(super) fn replaces(&self, base: &Self) -> bool {
        self.base == Some(format!("{}/{}", base.queue, base.own_name))
    }

    pub(super) fn holds_quota(&self) -> bool {
        matches!(self.standing, Standing::Admitted | Standing::Leaving)
    }

    pub(super) fn waits(&self) -> bool {
        matches!(self.standing, Standing::Waiting | Standing::Claiming)
    }

    /// The GPUs that it is sure to need on a node. Until its assignment shrinks, any place may be a finished pod's.
    pub(super) fn needs_of(&self, node: &str) -> i64 {
        let surplus = self.places.values().sum::<i64>() * self.gpus_per_pod - self.gpus;
        self.places.get(node).unwrap_or(&0) * self.gpus_per_pod - surplus.max(0)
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
            workload: [FIRST_SLICE, "kueue.x-k8s.io/workload", PLANTED_WORKLOAD]
                .into_iter()
                .find_map(|key| meta["annotations"][key].as_str())
                .unwrap_or_default()
                .to_owned(),
            run: run_of(spec),
            part: if parts[0] == OWN_PART { name.clone() } else { parts.map(text).concat() },
            cpu: cpu(spec),
            gpus: gpus(spec),
            node: spec["nodeName"].as_str().unwrap_or(text(&spec["nodeSelector"][HOSTNAME])).to_owned(),
            is_unschedulable: condition(object, "PodScheduled")["reason"] == "Unschedulable",
            is_wrapped: meta["labels"].get("workload.codeflare.dev/appwrapper").is_some(),
            is_live: !["Succeeded", "Failed"].contains(&phase) && (can_start || spec["nodeName"].is_string()),
            is_deleting: is_deleting(object),
            has_succeeded: phase == "Succeeded",
            queue,
            name,
        }
    }
}
