//! The hash that sorts a group's pods into roles.

use berth_api::{DecodeError, RawJson};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The fields that decide quota and placement, in alphabetical order. Each is kept as the API server's own text, so
/// the hash is the one that Kueue computes, and a group that it began can take in pods that Berth has gated.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Shape {
    affinity: RawJson,
    containers: Option<Vec<ContainerShape>>,
    init_containers: Option<Vec<ContainerShape>>,
    node_selector: RawJson,
    overhead: RawJson,
    priority: RawJson,
    resource_claims: RawJson,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "requests_alone")]
    resources: Option<Requests>,
    runtime_class_name: RawJson,
    tolerations: RawJson,
    topology_spread_constraints: RawJson,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ContainerShape {
    ports: RawJson,
    resources: Requests,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Requests {
    requests: RawJson,
}

#[expect(clippy::ref_option, reason = "the signature that serde calls")]
fn requests_alone<S: serde::Serializer>(resources: &Option<Requests>, serializer: S) -> Result<S::Ok, S::Error> {
    resources.as_ref().map(|resources| &resources.requests).serialize(serializer)
}

pub(super) fn hash(spec: &RawJson) -> Result<String, DecodeError> {
    let shape = serde_json::to_string(&spec.read::<Shape>()?).unwrap_or_default();
    let digest = Sha256::digest(format!(r#"{{"spec":{shape}}}"#));
    Ok(format!("{:08x}", u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_bears_on_scheduling_changes_the_hash() {
        let of = |container, rest: &str| {
            let spec = format!(r#"{{"containers":[{container}]{rest}}}"#);
            hash(&serde_json::from_str(&spec).unwrap()).unwrap()
        };
        let plain = json!({"name": "c", "resources": {"requests": {}}});
        assert_eq!(of(&plain, ""), "a9f06f3a", "Kueue's hash of this pod");
        let renamed = json!({"name": "d", "image": "i", "resources": {"requests": {}, "limits": {"cpu": "1"}}});
        assert_eq!(of(&renamed, r#","hostname":"h""#), of(&plain, ""));
        let larger = json!({"name": "c", "resources": {"requests": {"cpu": "1"}}});
        for other in [of(&larger, ""), of(&plain, r#","nodeSelector":{"a":"b"}"#), of(&plain, r#","resources":{}"#)] {
            assert_ne!(other, of(&plain, ""));
        }
    }
}
