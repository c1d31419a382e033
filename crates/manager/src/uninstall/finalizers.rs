//! Takes Berth's finalizers off, for an uninstall after which no manager will.

use berth_api::{
    Key, Kind, Meta, Object, appwrapper, elastic, kinds, kueue::names::RESOURCE_IN_USE, pod::names as pod,
};
use berth_flyte::names as flyte;
use berth_runtime::{ApiError, Change, Context, Priority};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::error::UninstallError;
use crate::{
    config::Config,
    controllers::{APPWRAPPER, ELASTIC_BATCH, MULTIKUEUE, QUEUE, Selection, WORKFLOW},
    takeover::{ConflictingController, holders},
};

/// Each kind, and the finalizers that each controller puts on it.
const FINALIZERS: [(Kind, &[(&str, &str)]); 9] = [
    (kinds::ADMISSION_CHECK, &[(QUEUE, RESOURCE_IN_USE)]),
    (kinds::CLUSTER_QUEUE, &[(QUEUE, RESOURCE_IN_USE)]),
    (kinds::MULTIKUEUE_CLUSTER, &[(MULTIKUEUE, RESOURCE_IN_USE)]),
    (kinds::RESOURCE_FLAVOR, &[(QUEUE, RESOURCE_IN_USE)]),
    (kinds::TOPOLOGY, &[(QUEUE, RESOURCE_IN_USE)]),
    (kinds::WORKLOAD, &[(QUEUE, RESOURCE_IN_USE)]),
    (kinds::APP_WRAPPER, &[(APPWRAPPER, appwrapper::names::FINALIZER)]),
    (kinds::FLYTE_WORKFLOW, &[(WORKFLOW, flyte::FINALIZER), (WORKFLOW, flyte::OLD_FINALIZER)]),
    (
        kinds::POD,
        &[
            (QUEUE, pod::FINALIZER),
            (ELASTIC_BATCH, elastic::names::TRACKING_FINALIZER),
            (ELASTIC_BATCH, elastic::names::PROTECTOR_FINALIZER),
            (WORKFLOW, flyte::POD_FINALIZER),
        ],
    ),
];

/// Fails if one of these controllers, or another that uses the same finalizers, still runs.
pub async fn ensure_no_controller_runs(context: &Context, controllers: &Selection) -> Result<(), UninstallError> {
    let mut sought = Vec::from(ConflictingController::all(&Config::default()));
    sought.retain(|other| controllers.has(other.controller));
    sought.push(ConflictingController::berth());
    match holders(&context.api, sought).await?.into_iter().next() {
        None => Ok(()),
        Some(ConflictingController { controller: "", lease, .. }) => Err(UninstallError::ManagerRuns(lease)),
        Some(ConflictingController { name, controller, lease, .. }) => {
            Err(UninstallError::ConflictingControllerRuns { name, controller, lease })
        }
    }
}

/// Returns how many objects had one.
pub async fn remove_finalizers(context: &Context, controllers: &Selection) -> Result<usize, UninstallError> {
    let mut count = 0;
    for (kind, finalizers) in &FINALIZERS {
        let objects = match context.api.list_metadata(kind).await {
            Err(error) if error.code() == Some(404) => continue,
            listed => listed.map_err(|source| UninstallError::List { plural: kind.plural.to_string(), source })?,
        };
        let edit = |object: &Meta| without(kind, finalizers, object, controllers);
        let keys: Vec<_> = objects.iter().filter(|object| edit(object).is_some()).map(Meta::key).collect();
        count += keys.len();
        let releases = stream::iter(&keys).map(|key| release(context, kind, key, &edit)).buffer_unordered(8);
        releases.try_collect::<()>().await?;
    }
    Ok(count)
}

async fn release(
    context: &Context,
    kind: &Kind,
    key: &Key,
    edit: &impl Fn(&Meta) -> Option<Change>,
) -> Result<(), ApiError> {
    // A pod's status may change at any moment.
    loop {
        let Some(change) = context.api.get::<Object>(kind, key).await?.and_then(|it| edit(&it.metadata)) else {
            return Ok(());
        };
        match context.writer.send_uncached(kind, change, Priority::Urgent).await {
            Err(error) if error.is_stale() => {}
            sent => return sent.map(drop),
        }
    }
}

/// The change that leaves only the finalizers of others, if there are any of ours.
fn without(kind: &Kind, finalizers: &[(&str, &str)], object: &Meta, controllers: &Selection) -> Option<Change> {
    // These two look after their own Workloads, whoever runs the queues.
    let maker = match object.controller().filter(|_| *kind == kinds::WORKLOAD) {
        Some(owner) if elastic::KIND.is(&owner.api_version, &owner.kind) => Some(ELASTIC_BATCH),
        Some(owner) if kinds::FLYTE_WORKFLOW.is(&owner.api_version, &owner.kind) => Some(WORKFLOW),
        _ => None,
    };
    let is_ours =
        |name: &str| finalizers.iter().any(|(by, ours)| *ours == name && controllers.has(maker.unwrap_or(by)));
    let kept: Vec<_> = object.finalizers.iter().filter(|name| !is_ours(name)).collect();
    (kept.len() < object.finalizers.len()).then(|| Change::merge(object, json!({"metadata": {"finalizers": kept}})))
}
