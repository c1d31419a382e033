//! What the chart does, for a manager that runs outside the cluster.

use std::time::Duration;

use berth_api::{Key, Kind, kinds};
use berth_runtime::{
    ApiError, Change, Context, Priority,
    webhook::{Phase, Webhook},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    crds::Crd,
    webhooks::{Endpoint, Registrar, Scope},
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum InstallError {
    #[error("cannot apply the {} {name}", kind.name)]
    Apply { kind: Box<Kind>, name: Value, source: ApiError },
    #[error("the API server does not serve the CRD {0}")]
    NotServed(Key),
    #[error(transparent)]
    Read(#[from] ApiError),
}

async fn apply(context: &Context, kind: Kind, object: Value) -> Result<(), InstallError> {
    let name = object["metadata"]["name"].clone();
    let sent = context.writer.unfenced().send_uncached(&kind, Change::install(object), Priority::Urgent).await;
    sent.map(drop).map_err(|source| InstallError::Apply { kind: kind.into(), name, source })
}

/// Applies the namespace and the CRDs, and waits until the CRDs are served.
pub(crate) async fn prepare(context: &Context, crds: Vec<Value>) -> Result<(), InstallError> {
    let namespace = json!({"metadata": {"name": context.namespace}});
    apply(context, kinds::NAMESPACE, namespace).await?;
    let names: Vec<_> = crds.iter().filter_map(|crd| crd["metadata"]["name"].as_str()).map(Key::cluster).collect();
    for mut crd in crds {
        // A webhook has a URL or a Service. An apply cannot remove another manager's Service, so the rotator does.
        let installed: Option<Crd> =
            context.api.get(&kinds::CRD, &Key::cluster(crd["metadata"]["name"].as_str().unwrap_or_default())).await?;
        if let Some(installed) = installed.filter(|installed| installed.spec.conversion["strategy"] == "Webhook") {
            crd["spec"]["conversion"] = installed.spec.conversion;
        }
        apply(context, kinds::CRD, crd).await?;
    }
    let deadline = Instant::now() + Duration::from_secs(60);
    for name in names {
        while !context.api.get(&kinds::CRD, &name).await?.is_some_and(|crd: Crd| crd.is_established()) {
            if Instant::now() >= deadline {
                return Err(InstallError::NotServed(name));
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
    Ok(())
}

pub(crate) async fn register(
    context: &Context,
    hooks: &[Webhook],
    endpoint: &Endpoint,
    scope: Option<&Scope>,
) -> Result<(), InstallError> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let me = context.api.ask("/apis/authentication.k8s.io/v1/selfsubjectreviews?", &review).await?;
    let user = me["status"]["userInfo"]["username"].as_str().unwrap_or_default();
    let registrar = Registrar { endpoint, namespace: &context.namespace, user, scope };
    for (kind, phase) in [(kinds::MUTATING_WEBHOOKS, Phase::Mutate), (kinds::VALIDATING_WEBHOOKS, Phase::Validate)] {
        let body = registrar.configuration(hooks, phase);
        apply(context, kind, body).await?;
    }
    Ok(())
}
