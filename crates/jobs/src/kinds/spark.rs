//! SparkApplications. Their pods are put together by `spark-submit`, the driver and the operator's webhook, and this
//! does the same for all that decides quota and placement.
//!
//! A start adds only labels and annotations, and leaves the flavors to the gate: the operator refuses a role's node
//! selector beside the application's.

use berth_api::{
    Finding, Findings, Kind, Labels, json,
    kueue::{PodSet, names::annotation},
    spark::{self, Conf},
};
use berth_runtime::Source;
use berth_workload::{PodSetInfo, template};
use serde_json::{Value, json};

use super::adapter::Adapter;
use crate::job::{Ending, Job, JobError, Role, State};

static KIND: Kind = spark::KIND;
const ROLES: [&str; 2] = ["driver", "executor"];

/// The maps that a role and a pod both have: the pod's section, the field, and the name in Spark's settings.
const MAPS: [[&str; 3]; 3] = [
    ["metadata", "labels", "label"],
    ["metadata", "annotations", "annotation"],
    ["spec", "nodeSelector", "node.selector"],
];

/// By default the operator reports on no more executors than this.
const TRACKED_EXECUTORS: u32 = 1000;

pub(super) struct Spark;

impl Adapter for Spark {
    fn kind(&self) -> &Kind {
        &KIND
    }

    fn source(&self) -> Source {
        Source::optional(spark::KIND)
    }

    fn read(&self, job: &Value) -> Result<Job, JobError> {
        let (spec, status) = (&job["spec"], &job["status"]);
        if !matches!(spec["mode"].as_str(), None | Some("cluster")) {
            return Err(JobError::Refused(
                "spec.mode: must be cluster, or the driver would have no pod to charge".into(),
            ));
        }
        let is_python = spec["type"] == "Python";
        let conf = Conf { settings: &settings(spec), is_jvm: !is_python && spec["type"] != "R", is_python };
        let executors = conf.executors()?;
        let role = |(name, pods): (&str, u32)| {
            let field = format!("spec.{name}");
            let count =
                pods.try_into().map_err(|_| JobError::TooManyPods { path: field.clone(), pods: pods.into() })?;
            let pod_set = PodSet::new(name.to_owned(), (&pod_template(spec, name, &conf)?).into(), count);
            Ok(Role { field, pod_set, needed: count })
        };
        let text = |field: &str| status["applicationState"][field].as_str().unwrap_or_default();
        let reported = status["executorState"].as_object().into_iter().flat_map(|states| states.values());
        let started = reported.filter(|state| *state == "RUNNING" || *state == "COMPLETED").count();
        let awaited = if conf.allocates_dynamically() { 0 } else { executors.min(TRACKED_EXECUTORS) };
        Ok(Job {
            roles: ROLES.into_iter().zip([1, executors]).map(role).collect::<Result<_, JobError>>()?,
            state: match spec["suspend"] == true {
                false => State::Running,
                true if ROLES.iter().all(|role| spec[role]["annotations"][annotation::WORKLOAD].is_null()) => {
                    State::Suspended
                }
                true => State::Stopping,
            },
            active: !["", "SUSPENDED"].contains(&text("state")),
            ready: text("state") == "RUNNING" && started >= awaited as usize,
            // A failed submission is tried again, or else turns into FAILED.
            ending: ["COMPLETED", "FAILED"]
                .contains(&text("state"))
                .then(|| Ending::new(text("state") == "COMPLETED", text("errorMessage"))),
            priority_class: String::new(),
            deadline: None,
        })
    }

    fn set_suspend(&self, job: &mut Value, suspend: bool) -> Result<(), JobError> {
        Ok(json::set(job, &["spec"], "suspend", suspend)?)
    }

    fn start(&self, job: &mut Value, infos: &[PodSetInfo]) -> Result<(), JobError> {
        for PodSetInfo { update, .. } in infos {
            for (field, entries) in [("labels", &update.labels), ("annotations", &update.annotations)] {
                let entries = entries.iter().map(|(key, value)| (key.clone(), json!(value)));
                json::object(job, &["spec", &update.name, field])?.extend(entries);
            }
        }
        self.set_suspend(job, false)
    }

    /// It only takes away, since a pod set's template holds more than its role's own fields. Kueue's start adds the
    /// flavors too.
    fn stop(&self, job: &mut Value, original: &[PodSet]) -> Result<(), JobError> {
        for pod_set in original {
            let (role, pods) = (json::object(job, &["spec", &pod_set.name])?, pod_set.template.to_value());
            for [section, field, _] in MAPS {
                if let Some(Value::Object(entries)) = role.get_mut(field) {
                    entries.retain(|key, _| !pods[section][field][key].is_null());
                    if entries.is_empty() {
                        role.remove(field);
                    }
                }
            }
            if let Some(Value::Array(tolerations)) = role.get_mut("tolerations") {
                tolerations.retain(|each| items(&pods["spec"]["tolerations"]).any(|kept| kept == each));
            }
            role.get_mut("template").into_iter().for_each(template::unmark);
        }
        self.suspend(job)
    }

    fn check(&self, job: &Value, old: Option<&Value>, findings: &mut Findings) {
        if old.is_none_or(|old| self.read(old).is_ok()) {
            findings.errors.extend(self.read(job).err().map(Finding::general));
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `sparkConf`, and over it the fields that the operator turns into settings.
fn settings(spec: &Value) -> Labels {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut settings = Labels::new();
    let mut set = |key: &str, value: &Value| settings.extend((!value.is_null()).then(|| (key.to_owned(), text(value))));
    spec["sparkConf"].as_object().into_iter().flatten().for_each(|(key, value)| set(key, value));
    set("spark.kubernetes.memoryOverheadFactor", &spec["memoryOverheadFactor"]);
    set("spark.executor.instances", &spec["executor"]["instances"]);
    for role in ROLES {
        for field in ["cores", "memory", "memoryOverhead"] {
            set(&format!("spark.{role}.{field}"), &spec[role][field]);
        }
        set(&format!("spark.kubernetes.{role}.request.cores"), &spec[role]["coreRequest"]);
        set(&format!("spark.kubernetes.{role}.limit.cores"), &spec[role]["coreLimit"]);
    }
    for (key, value) in spec["nodeSelector"].as_object().into_iter().flatten() {
        set(&format!("spark.kubernetes.node.selector.{key}"), value);
    }
    if spec["dynamicAllocation"]["enabled"] == true {
        set("spark.dynamicAllocation.enabled", &true.into());
        set("spark.dynamicAllocation.maxExecutors", &spec["dynamicAllocation"]["maxExecutors"]);
    }
    settings
}

fn pod_template(spec: &Value, role: &str, conf: &Conf) -> Result<Value, JobError> {
    let own = &spec[role];
    let mut pods = json!({"metadata": {}, "spec": own["template"]["spec"]});
    for [section, field, setting] in MAPS {
        let mut entries = own["template"][section][field].as_object().cloned().unwrap_or_default();
        for prefix in [format!("spark.kubernetes.{setting}."), format!("spark.kubernetes.{role}.{setting}.")] {
            entries.extend(conf.under(&prefix).map(|(key, value)| (key.to_owned(), value.into())));
        }
        entries.extend(own[field].as_object().cloned().unwrap_or_default());
        if !entries.is_empty() {
            json::set(&mut pods, &[section], field, entries)?;
        }
    }
    size_container(json::list(&mut pods, &["spec", "containers"])?, own, role, conf)?;

    let is_mounted = |volume: &&Value| items(&own["volumeMounts"]).any(|mount| mount["name"] == volume["name"]);
    let lists = [("containers", "sidecars"), ("initContainers", "initContainers"), ("tolerations", "tolerations")];
    let added = lists.into_iter().flat_map(|(list, field)| items(&own[field]).map(move |item| (list, item)));
    for (list, item) in added.chain(items(&spec["volumes"]).filter(is_mounted).map(|volume| ("volumes", volume))) {
        json::list(&mut pods, &["spec", list])?.push(item.clone());
    }
    for field in ["affinity", "priorityClassName", "schedulerName"].into_iter().filter(|field| !own[field].is_null()) {
        json::set(&mut pods, &["spec"], field, own[field].clone())?;
    }
    Ok(pods)
}

/// Spark runs in the container of its own name, or else in the first.
fn size_container(containers: &mut Vec<Value>, own: &Value, role: &str, conf: &Conf) -> Result<(), JobError> {
    let name = format!("spark-kubernetes-{role}");
    if containers.is_empty() {
        containers.push(json!({"name": name}));
    }
    let position = containers.iter().position(|container| container["name"] == name).unwrap_or(0);
    let (container, memory) = (&mut containers[position], json!(format!("{}Mi", conf.memory(role)?)));
    let requests = [("cpu".to_owned(), json!(conf.cpu(role)?)), ("memory".to_owned(), memory.clone())];
    json::object(container, &["resources", "requests"])?.extend(requests);

    let mut limits = conf.devices(role);
    let gpu = own["gpu"]["name"].as_str().zip(own["gpu"]["quantity"].as_u64().filter(|quantity| *quantity > 0));
    limits.extend(gpu.map(|(name, quantity)| (name.to_owned(), quantity.to_string())));
    let cores = conf.settings.get(&format!("spark.kubernetes.{role}.limit.cores"));
    limits.extend(cores.map(|cores| ("cpu".to_owned(), cores.clone())));
    let limits = limits.into_iter().map(|(name, amount)| (name, amount.into())).chain([("memory".to_owned(), memory)]);
    json::object(container, &["resources", "limits"])?.extend(limits);
    Ok(())
}
