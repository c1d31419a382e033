//! Takes Berth's finalizers off, for an uninstall after which no manager will.

use anyhow::{Context as _, bail};
use berth_api::{
    Key, Kind, Meta, Object, appwrapper, elastic, kinds, kueue::names::RESOURCE_IN_USE, pod::names as pod,
};
use berth_flyte::names as flyte;
use berth_runtime::{ApiError, Change, Context, Priority};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::{
    config::Config,
    controllers::{APPWRAPPER, ELASTIC_BATCH, QUEUE, Selection, WORKFLOW},
    rivals::{Rival, holders},
};

/// Each kind, and the finalizers that each controller puts on it.
const HELD: [(Kind, &[(&str, &str)]); 7] = [
    (kinds::ADMISSION_CHECK, &[(QUEUE, RESOURCE_IN_USE)]),
    (kinds::CLUSTER_QUEUE, &[(QUEUE, RESOURCE_IN_USE)]),
    (kinds::RESOURCE_FLAVOR, &[(QUEUE, RESOURCE_IN_USE)]),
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
pub(crate) async fn ensure_unattended(context: &Context, controllers: &Selection) -> anyhow::Result<()> {
    let mut sought = Vec::from(Rival::all(&Config::default()));
    sought.retain(|rival| controllers.has(rival.controller));
    sought.push(Rival::berth());
    match holders(&context.api, sought).await?.first() {
        None => Ok(()),
        Some(Rival { controller: "", lease, .. }) => {
            bail!("a manager holds the Lease {lease}; stop it first, or delete the Lease if none runs there")
        }
        Some(Rival { name, controller, lease, .. }) => {
            bail!(
                "{name} holds the Lease {lease}, and needs its finalizers; add --controllers='*,-{controller}', or delete the Lease if it does not run there"
            )
        }
    }
}

/// Returns how many objects had one.
pub(crate) async fn remove(context: &Context, controllers: &Selection) -> anyhow::Result<usize> {
    let mut count = 0;
    for (kind, held) in &HELD {
        let objects = match context.api.list_metadata(kind).await {
            Err(error) if error.code() == Some(404) => continue,
            listed => listed.with_context(|| format!("cannot list the {}", kind.plural))?,
        };
        let edit = |object: &Meta| without(kind, held, object, controllers);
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
fn without(kind: &Kind, held: &[(&str, &str)], object: &Meta, controllers: &Selection) -> Option<Change> {
    // These two look after their own Workloads, whoever runs the queues.
    let maker = match object.controller().filter(|_| *kind == kinds::WORKLOAD) {
        Some(owner) if elastic::KIND.is(&owner.api_version, &owner.kind) => Some(ELASTIC_BATCH),
        Some(owner) if kinds::FLYTE_WORKFLOW.is(&owner.api_version, &owner.kind) => Some(WORKFLOW),
        _ => None,
    };
    let is_ours = |name: &str| held.iter().any(|(by, ours)| *ours == name && controllers.has(maker.unwrap_or(by)));
    let kept: Vec<_> = object.finalizers.iter().filter(|name| !is_ours(name)).collect();
    (kept.len() < object.finalizers.len()).then(|| Change::merge(object, json!({"metadata": {"finalizers": kept}})))
}
