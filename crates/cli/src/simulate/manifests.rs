//! Reads the manifests of queues and nodes as the API server would take them.

use anyhow::{Context, anyhow, bail, ensure};
use berth_api::{
    Findings, Object, kinds,
    kueue::{self, conversion, names::label, validation},
    policy,
    text::suggestion,
    yaml,
};
use berth_nodes::Node;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

/// The kubelet's `maxPods`.
const DEFAULT_PODS: u32 = 110;

/// With whether they have a namespace.
const READ: [(&str, bool); 11] = [
    ("ClusterQueue", false),
    ("Cohort", false),
    ("LimitRange", true),
    ("LocalQueue", true),
    ("Node", false),
    ("PriorityClass", false),
    ("QueuePolicy", false),
    ("Reservation", false),
    ("ResourceFlavor", false),
    ("Topology", false),
    ("WorkloadPriorityClass", false),
];

/// An object that bears on admission, checked and with its defaults.
pub(super) struct Manifest {
    pub(super) kind: &'static str,
    pub(super) json: String,
}

pub(super) fn read(text: &str) -> anyhow::Result<Vec<Manifest>> {
    let mut objects = Vec::new();
    for mut document in yaml::documents(text)? {
        let Some(Value::Array(items)) = document.get_mut("items").map(Value::take) else {
            objects.push(document);
            continue;
        };
        // The items of a list such as NodeList, as the API server sends it, have no kind of their own.
        let kind = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
        for mut item in items {
            if let Some((fields, kind)) = item.as_object_mut().zip(kind) {
                fields.entry("kind").or_insert(kind.into());
            }
            objects.push(item);
        }
    }
    let mut manifests = Vec::new();
    for (i, object) in objects.into_iter().enumerate() {
        let kind = object["kind"].as_str().with_context(|| format!("object {} has no kind", i + 1))?.to_owned();
        let title = format!("{kind} {}", object["metadata"]["name"].as_str().unwrap_or("with no name"));
        manifests.extend(take(&kind, object).context(title)?);
    }
    Ok(manifests)
}

fn take(kind: &str, mut object: Value) -> anyhow::Result<Option<Manifest>> {
    let is_kueues = object["apiVersion"].as_str().is_some_and(|version| version.starts_with(kueue::GROUP));
    let Some((kind, is_namespaced)) = READ.into_iter().find(|(known, _)| *known == kind) else {
        let unread =
            ["AdmissionCheck", "MultiKueueCluster", "MultiKueueConfig", "ProvisioningRequestConfig", "Workload"];
        let is_typo = (is_kueues && !unread.contains(&kind))
            || object["apiVersion"].as_str().is_some_and(|version| version.starts_with("berth.dev/"))
            || !kind.chars().all(|letter| letter.is_ascii_alphanumeric())
            || kind.trim_end_matches('s').eq_ignore_ascii_case("Node");
        ensure!(!is_typo, "there is no such kind{}", suggestion(kind, READ.map(|(known, _)| known)));
        return Ok(None);
    };
    ensure!(object["metadata"]["name"].is_string(), "metadata.name is missing");
    if is_kueues {
        conversion::convert(&mut object, &kinds::CLUSTER_QUEUE.api_version).map_err(|cause| anyhow!(cause))?;
    }
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default").to_owned();
    object["metadata"]["namespace"] = if is_namespaced { namespace } else { String::new() }.into();
    yaml::drop_empty_keys(&mut object);
    let Findings { errors, .. } = match kind {
        "ClusterQueue" => validation::cluster_queue(&strictly(&object)?, None),
        "Cohort" => validation::cohort(&strictly(&object)?),
        "LocalQueue" => validation::local_queue(&strictly(&object)?, None),
        "QueuePolicy" => policy::validation::queue_policy(&strictly(&object)?),
        "Reservation" => policy::validation::reservation(&strictly(&object)?),
        "ResourceFlavor" => validation::resource_flavor(&strictly(&object)?),
        "Topology" => validation::topology(&strictly(&object)?, None),
        "Node" => complete_node(&mut object).map(|()| Findings::default())?,
        "LimitRange" => decode::<berth_api::pod::LimitRange>(&object).map(|_| Findings::default())?,
        _ => decode::<kueue::WorkloadPriorityClass>(&object).map(|_| Findings::default())?,
    };
    ensure!(errors.is_empty(), errors.join("; "));
    Ok(Some(Manifest { kind, json: object.to_string() }))
}

/// Adds what a kubelet would have reported, and a person who types a Node leaves out.
fn complete_node(node: &mut Value) -> anyhow::Result<()> {
    // YAML makes a number of `rack: 1`.
    for label in
        node.pointer_mut("/metadata/labels").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut)
    {
        if label.is_number() || label.is_boolean() {
            *label = label.to_string().into();
        }
    }
    let is_real = node["metadata"]["uid"].is_string();
    let has_nothing = decode::<Node>(node)?.offer().is_empty();
    ensure!(is_real || !has_nothing, "it has no resources; list them under status.allocatable");
    if node["metadata"]["labels"][label::HOSTNAME].is_null() {
        node["metadata"]["labels"][label::HOSTNAME] = node["metadata"]["name"].clone();
    }
    if has_nothing {
        return Ok(());
    }
    let status = node["status"].as_object_mut().context("status must be a map")?;
    let capacity = status.get("capacity").cloned().unwrap_or_default();
    let allocatable = status.entry("allocatable").or_insert(capacity);
    if let Some(resources) = allocatable.as_object_mut() {
        resources.entry("pods").or_insert(DEFAULT_PODS.into());
    }
    if let Some(conditions) = status.entry("conditions").or_insert(json!([])).as_array_mut()
        && conditions.iter().all(|condition| condition["type"] != "Ready")
    {
        conditions.push(json!({"type": "Ready", "status": "True"}));
    }
    Ok(())
}

fn decode<T: DeserializeOwned>(object: &Value) -> anyhow::Result<T> {
    berth_api::decode(&object.to_string()).map_err(|cause| anyhow!(cause))
}

/// A mistyped key would be dropped, and the run would answer another question than was asked.
fn strictly<Spec, Status>(object: &Value) -> anyhow::Result<Object<Spec, Status>>
where
    Spec: Default + Serialize + for<'a> Deserialize<'a>,
    Status: Default + for<'a> Deserialize<'a>,
{
    let decoded: Object<Spec, Status> = decode(object)?;
    let outer = ["apiVersion", "kind", "metadata", "spec", "status"];
    let stray = object.as_object().into_iter().flatten().map(|(key, _)| key).find(|key| !outer.contains(&key.as_str()));
    match stray
        .cloned()
        .or(dropped_field(&object["spec"], &serde_json::to_value(&decoded.spec)?).map(|path| format!("spec{path}")))
    {
        Some(path) => bail!("{path}: unknown field"),
        None => Ok(decoded),
    }
}

/// The path of something that was given and not kept. What is empty is never kept.
fn dropped_field(given: &Value, kept: &Value) -> Option<String> {
    let is_empty = |value: &Value| *value == "" || *value == json!([]) || *value == json!({});
    match given {
        Value::Object(fields) => fields.iter().find_map(|(key, value)| match kept.get(key) {
            Some(kept) => dropped_field(value, kept).map(|path| format!(".{key}{path}")),
            None => (!is_empty(value)).then(|| format!(".{key}")),
        }),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(i, item)| dropped_field(item, &kept[i]).map(|path| format!("[{i}]{path}"))),
        _ => None,
    }
}
