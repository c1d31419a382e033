//! Tells a conflicting controller that runs in an unusual namespace from a tenant who has made a Lease of the same name.

use berth_api::{Kind, Unread, kinds};
use berth_runtime::{Api, ApiError};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use serde_json::json;

use super::conflict::ConflictingController;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const ROLE_BINDING: Kind = Kind::new(RBAC, "RoleBinding", "rolebindings");
const CLUSTER_ROLE_BINDING: Kind = Kind::new(RBAC, "ClusterRoleBinding", "clusterrolebindings");

/// Whether a Lease in this namespace can be the other controller's: no tenant is there who could have written it, or a
/// ServiceAccount there may write the other controller's objects across the cluster, which no tenant can arrange.
pub(crate) async fn may_run_in(api: &Api, other: &ConflictingController, namespace: &str) -> Result<bool, ApiError> {
    if !has_any(api, &ROLE_BINDING, namespace).await? && !has_any(api, &kinds::LOCAL_QUEUE, namespace).await? {
        return Ok(true);
    }
    let bindings: Vec<ClusterRoleBinding> = api.list(&format!("{}?", CLUSTER_ROLE_BINDING.collection_path(""))).await?;
    let subjects = bindings.into_iter().flat_map(|binding| binding.subjects.unwrap_or_default());
    let accounts = subjects.filter(|it| it.kind == "ServiceAccount" && it.namespace.as_deref() == Some(namespace));
    for account in accounts {
        for verb in ["update", "patch"] {
            let spec = json!({
                "user": format!("system:serviceaccount:{namespace}:{}", account.name),
                "resourceAttributes": {"verb": verb, "group": other.kind.group(), "resource": other.kind.plural},
            });
            if api.allows(&spec).await? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

async fn has_any(api: &Api, kind: &Kind, namespace: &str) -> Result<bool, ApiError> {
    match api.list::<Unread>(&format!("{}?limit=1", kind.collection_path(namespace))).await {
        Err(error) if error.code() == Some(404) => Ok(false),
        listed => Ok(!listed?.is_empty()),
    }
}
