//! The group's CRDs, made from the types.

use schemars::JsonSchema;
use serde_json::{Value, json};

use super::{
    AdmissionCheckSpec, AdmissionCheckStatus, ClusterQueueSpec, ClusterQueueStatus, CohortSpec, CohortStatus, GROUP,
    LocalQueueSpec, LocalQueueStatus, MultiKueueClusterSpec, MultiKueueClusterStatus, MultiKueueConfigSpec,
    ProvisioningSpec, ResourceFlavorSpec, TopologySpec, WorkloadPriorityClass, WorkloadSpec, WorkloadStatus,
    conversion::{ADDED, PRIORITY_SOURCES, RENAMED},
};
use crate::{Kind, kinds, schema};

struct Definition {
    kind: Kind,
    description: &'static str,
    scope: &'static str,
    short_names: &'static [&'static str],
    schema: Value,
    columns: Vec<Value>,
}

/// The CRDs, less `spec.conversion`, which depends on where the webhook server runs.
pub fn crds() -> Vec<Value> {
    let pending = || column("Pending Workloads", "integer", ".status.pendingWorkloads");
    let admitted = || column("Admitted Workloads", "integer", ".status.admittedWorkloads");
    let condition = |name| column(name, "string", &format!(".status.conditions[?(@.type=='{name}')].status"));
    let definitions = [
        Definition {
            kind: kinds::ADMISSION_CHECK,
            description: "A check, run by another controller, that Workloads must pass before they start.",
            scope: "Cluster",
            short_names: &["ac"],
            schema: with_status::<AdmissionCheckSpec, AdmissionCheckStatus>(),
            columns: vec![],
        },
        Definition {
            kind: kinds::CLUSTER_QUEUE,
            description: "A pool of quota, with the rules for admitting Workloads to it.",
            scope: "Cluster",
            short_names: &["cq"],
            schema: with_status::<ClusterQueueSpec, ClusterQueueStatus>(),
            columns: vec![
                column("Cohort", "string", ".spec.cohortName"),
                wide(column("Strategy", "string", ".spec.queueingStrategy")),
                pending(),
                wide(admitted()),
            ],
        },
        Definition {
            kind: kinds::COHORT,
            description: "A group of ClusterQueues and other Cohorts that share quota.",
            scope: "Cluster",
            short_names: &["co"],
            schema: with_status::<CohortSpec, CohortStatus>(),
            columns: vec![],
        },
        Definition {
            kind: kinds::LOCAL_QUEUE,
            description: "The queue that a namespace's jobs name. It leads to a ClusterQueue.",
            scope: "Namespaced",
            short_names: &["queue", "queues", "lq"],
            schema: with_status::<LocalQueueSpec, LocalQueueStatus>(),
            columns: vec![column("ClusterQueue", "string", ".spec.clusterQueue"), pending(), admitted()],
        },
        Definition {
            kind: kinds::RESOURCE_FLAVOR,
            description: "A kind of node that quota is given for.",
            scope: "Cluster",
            short_names: &["flavor", "flavors", "rf"],
            schema: json!({"properties": {"spec": schema::of::<ResourceFlavorSpec>()}}),
            columns: vec![],
        },
        Definition {
            kind: kinds::TOPOLOGY,
            description: "The levels, such as block, rack and host, into which a flavor's nodes are grouped.",
            scope: "Cluster",
            short_names: &["topo"],
            schema: json!({"properties": {"spec": schema::of::<TopologySpec>()}, "required": ["spec"]}),
            columns: vec![],
        },
        Definition {
            kind: kinds::WORKLOAD,
            description: "A request for the quota that one job needs.",
            scope: "Namespaced",
            short_names: &["kwl", "kueueworkload", "kueueworkloads"],
            schema: with_status::<WorkloadSpec, WorkloadStatus>(),
            columns: vec![
                column("Queue", "string", ".spec.queueName"),
                column("Reserved in", "string", ".status.admission.clusterQueue"),
                condition("Admitted"),
                condition("Finished"),
                column("Age", "date", ".metadata.creationTimestamp"),
            ],
        },
        Definition {
            kind: kinds::WORKLOAD_PRIORITY_CLASS,
            description: "A priority for queueing and preemption that leaves the pods' own priority alone.",
            scope: "Cluster",
            short_names: &["wpc"],
            schema: schema::of::<WorkloadPriorityClass>(),
            columns: vec![column("Value", "integer", ".value")],
        },
    ];
    definitions.into_iter().map(crd).collect()
}

pub fn provisioning_crds() -> Vec<Value> {
    vec![crd(Definition {
        kind: kinds::PROVISIONING_REQUEST_CONFIG,
        description: "What an AdmissionCheck asks of the autoscaler.",
        scope: "Cluster",
        short_names: &["prc"],
        schema: json!({"properties": {"spec": schema::of::<ProvisioningSpec>()}, "required": ["spec"]}),
        columns: vec![],
    })]
}

pub fn multikueue_crds() -> Vec<Value> {
    let mut cluster = with_status::<MultiKueueClusterSpec, MultiKueueClusterStatus>();
    cluster["required"] = json!(["spec"]);
    let definitions = [
        Definition {
            kind: kinds::MULTIKUEUE_CLUSTER,
            description: "A worker cluster, and how the manager reaches it.",
            scope: "Cluster",
            short_names: &["mkc"],
            schema: cluster,
            columns: vec![
                column("Connected", "string", ".status.conditions[?(@.type=='Active')].status"),
                column("Age", "date", ".metadata.creationTimestamp"),
            ],
        },
        Definition {
            kind: kinds::MULTIKUEUE_CONFIG,
            description: "The worker clusters that an AdmissionCheck sends work to.",
            scope: "Cluster",
            short_names: &["mkconf"],
            schema: json!({"properties": {"spec": schema::of::<MultiKueueConfigSpec>()}, "required": ["spec"]}),
            columns: vec![],
        },
    ];
    definitions.into_iter().map(crd).collect()
}

fn with_status<Spec: JsonSchema, Status: JsonSchema>() -> Value {
    json!({"properties": {"spec": schema::of::<Spec>(), "status": schema::of::<Status>()}})
}

fn column(name: &str, r#type: &str, path: &str) -> Value {
    json!({"name": name, "type": r#type, "jsonPath": path})
}

fn wide(mut column: Value) -> Value {
    column["priority"] = 1.into();
    column
}

fn crd(Definition { kind, description, scope, short_names, mut schema, columns }: Definition) -> Value {
    schema["type"] = "object".into();
    schema["description"] = description.into();
    for (field, r#type) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        schema["properties"][field] = json!({"type": r#type});
    }
    let mut current = json!({"name": "v1beta2", "served": true, "storage": true});
    if !schema["properties"]["status"].is_null() {
        current["subresources"] = json!({"status": {}});
    }
    if !columns.is_empty() {
        current["additionalPrinterColumns"] = columns.into();
    }
    current["schema"] = json!({"openAPIV3Schema": schema});
    let previous = v1beta1(&kind.name, current.clone());
    if kind == kinds::WORKLOAD {
        current["selectableFields"] = json!([{"jsonPath": ".status.admission.clusterQueue"}]);
    }
    json!({
        "apiVersion": kinds::CRD.api_version,
        "kind": kinds::CRD.name,
        "metadata": {"name": kind.crd_name()},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {
                "kind": kind.name,
                "listKind": format!("{}List", kind.name),
                "plural": kind.plural,
                "singular": kind.name.to_lowercase(),
                "shortNames": short_names,
            },
            "versions": [previous, current],
        },
    })
}

/// The old version is the current one with the differences that the conversion knows.
fn v1beta1(kind: &str, mut version: Value) -> Value {
    version["name"] = "v1beta1".into();
    version["storage"] = false.into();
    version["deprecated"] = true.into();
    version["deprecationWarning"] = format!("{GROUP}/v1beta1 is deprecated; use v1beta2").into();
    if kind == "ClusterQueue" {
        version["additionalPrinterColumns"][0]["jsonPath"] = ".spec.cohort".into();
    }

    let sections = &mut version["schema"]["openAPIV3Schema"]["properties"];
    let take = |sections: &mut Value, section: &str, name: &str| {
        sections[section]["properties"].as_object_mut().and_then(|fields| fields.remove(name)).unwrap_or_default()
    };
    for (_, section, old, new) in RENAMED.iter().filter(|row| row.0 == kind) {
        sections[section]["properties"][old] = take(sections, section, new);
    }
    for (_, section, name) in ADDED.iter().filter(|row| row.0 == kind) {
        take(sections, section, name);
    }
    match kind {
        "AdmissionCheck" => {
            sections["spec"]["properties"]["retryDelayMinutes"] =
                json!({"type": "integer", "description": "Has no effect, and is not stored."});
        }
        "ClusterQueue" => {
            let spec = &mut sections["spec"]["properties"];
            spec["admissionChecks"] = json!({"type": "array", "items": {"type": "string", "maxLength": 316}});
            for (field, old) in [("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")] {
                spec["flavorFungibility"]["properties"][field]["enum"] = json!(["MayStopSearch", "TryNextFlavor", old]);
            }
        }
        "MultiKueueCluster" => {
            let source = take(sections, "spec", "clusterSource");
            sections["spec"] = json!({"type": "object", "properties": source["properties"]});
        }
        "Workload" => {
            let class = take(sections, "spec", "priorityClassRef");
            let spec = &mut sections["spec"]["properties"];
            let [(workload, _), (pod, _)] = &PRIORITY_SOURCES;
            spec["priorityClassName"] = class["properties"]["name"].clone();
            spec["priorityClassSource"] = json!({"type": "string", "default": "", "enum": [workload, pod, ""]});
        }
        _ => {}
    }
    version
}
