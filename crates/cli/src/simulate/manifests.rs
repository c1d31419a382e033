//! Reads queue manifests as the API server would take them.

use anyhow::{Context, anyhow, bail, ensure};
use berth_api::{
    Findings, Object, kinds,
    kueue::{self, conversion, validation},
    text::suggestion,
    yaml,
};
use berth_overview::Snapshot;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

/// With whether they have a namespace.
const READ: [(&str, bool); 7] = [
    ("ClusterQueue", false),
    ("Cohort", false),
    ("LimitRange", true),
    ("LocalQueue", true),
    ("PriorityClass", false),
    ("ResourceFlavor", false),
    ("WorkloadPriorityClass", false),
];

/// Adds the objects to the site, in place of any of the same names. Returns how many bear on quota.
pub(super) fn apply(text: &str, site: &mut Snapshot) -> anyhow::Result<usize> {
    let mut objects = Vec::new();
    for mut document in yaml::documents(text)? {
        match document.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => objects.extend(items),
            _ => objects.push(document),
        }
    }
    let mut taken = 0;
    for (i, object) in objects.into_iter().enumerate() {
        let kind = object["kind"].as_str().with_context(|| format!("object {} has no kind", i + 1))?.to_owned();
        let title = format!("{kind} {}", object["metadata"]["name"].as_str().unwrap_or("with no name"));
        taken += usize::from(take(&kind, object, site).context(title)?);
    }
    Ok(taken)
}

fn take(kind: &str, mut object: Value, site: &mut Snapshot) -> anyhow::Result<bool> {
    let is_kueues = object["apiVersion"].as_str().is_some_and(|version| version.starts_with(kueue::GROUP));
    let Some((_, is_namespaced)) = READ.into_iter().find(|(known, _)| *known == kind) else {
        let is_typo =
            is_kueues && !matches!(kind, "AdmissionCheck" | "Workload" | "Topology" | "ProvisioningRequestConfig");
        ensure!(!is_typo, "there is no such kind{}", suggestion(kind, READ.map(|(known, _)| known)));
        return Ok(false);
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
        "ResourceFlavor" => validation::resource_flavor(&strictly(&object)?),
        "LimitRange" => decode::<berth_api::pod::LimitRange>(&object).map(|_| Findings::default())?,
        _ => decode::<kueue::WorkloadPriorityClass>(&object).map(|_| Findings::default())?,
    };
    ensure!(errors.is_empty(), errors.join("; "));
    site.put(kind, &object.to_string());
    Ok(true)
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
    let is_empty = |value: &Value| *value == "" || *value == serde_json::json!([]) || *value == serde_json::json!({});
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
