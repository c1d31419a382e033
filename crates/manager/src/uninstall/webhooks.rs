//! Removes what only a running manager can answer: its webhooks, its scheduling gate and its conversion.

use std::time::Duration;

use berth_api::{Key, Kind, Meta, Object, kinds, kueue::conversion::CONVERTED};
use berth_runtime::{Change, Context, Priority};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::error::UninstallError;
use crate::{
    crds::{Crd, OLD_VERSION},
    takeover::gates,
    webhooks::{Endpoint, REGISTRATION},
};

async fn write(context: &Context, kind: &Kind, change: Change) -> Result<Value, UninstallError> {
    Ok(serde_json::from_str(&context.writer.send_uncached(kind, change, Priority::Urgent).await?)?)
}

/// The API server goes on calling webhooks for a moment after they are removed.
pub async fn lift_gates(context: &Context) -> Result<usize, UninstallError> {
    let deadline = Instant::now() + Duration::from_secs(15);
    loop {
        match gates::lift_all(context).await {
            Err(error) if !error.is_permanent() && Instant::now() < deadline => sleep(Duration::from_millis(500)).await,
            lifted => return lifted.map_err(UninstallError::LiftGates),
        }
    }
}

pub async fn remove_webhooks(context: &Context) -> Result<(), UninstallError> {
    for kind in [kinds::MUTATING_WEBHOOKS, kinds::VALIDATING_WEBHOOKS] {
        if let Some(Object { metadata, .. }) = context.api.get::<Object>(&kind, &Key::cluster(REGISTRATION)).await? {
            write(context, &kind, Change::delete(&metadata)).await?;
        }
    }
    Ok(())
}

/// Without conversion the old version would be served wrongly, so it is no longer served.
pub async fn remove_conversion(context: &Context) -> Result<(), UninstallError> {
    let mut unmigrated = Vec::new();
    for name in CONVERTED.map(|kind| Key::cluster(&kind.crd_name())) {
        let Some(json) = context.api.get::<Value>(&kinds::CRD, &name).await? else { continue };
        let crd: Crd = serde_json::from_value(json.clone())?;
        if !Endpoint::is_ours(&crd.spec.conversion) {
            continue;
        }
        if crd.may_store_old_version() {
            unmigrated.push(name.to_string());
            continue;
        }
        let mut versions = json["spec"]["versions"].clone();
        for version in versions.as_array_mut().into_iter().flatten().filter(|version| version["name"] == OLD_VERSION) {
            version["served"] = false.into();
        }
        let retired = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}, "versions": versions}});
        let stored = write(context, &kinds::CRD, Change::merge(&crd.metadata, retired)).await?;
        release_fields(context, &stored).await?;
    }
    if unmigrated.is_empty() { Ok(()) } else { Err(UninstallError::Unmigrated(unmigrated)) }
}

/// Gives up the fields that we patched, or a later `helm install` would conflict with us over them.
async fn release_fields(context: &Context, crd: &Value) -> Result<(), UninstallError> {
    let entries = crd["metadata"]["managedFields"].as_array().into_iter().flatten();
    let others: Vec<_> =
        entries.filter(|entry| entry["manager"] != "berth" || entry["operation"] != "Update").collect();
    let seen: Meta = serde_json::from_value(crd["metadata"].clone())?;
    write(context, &kinds::CRD, Change::merge(&seen, json!({"metadata": {"managedFields": others}}))).await.map(drop)
}
