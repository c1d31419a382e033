//! The CRDs as they are installed, and their stored versions.

use berth_api::{Key, Kind, Meta, kinds, kueue::conversion::CONVERTED};
use berth_runtime::{ApiError, Change, Context, Priority, watched};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{controllers::Selection, webhooks::Endpoint};

pub(crate) const OLD_VERSION: &str = "v1beta1";

/// The parts of an installed CRD that the manager looks after.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Crd {
    pub(crate) metadata: Meta,
    pub(crate) spec: CrdSpec,
    pub(crate) status: CrdStatus,
}

watched!(Crd);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct CrdSpec {
    pub(crate) conversion: Value,
    pub(crate) versions: Vec<Version>,
}

#[derive(Deserialize)]
pub(crate) struct Version {
    pub(crate) served: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CrdStatus {
    pub(crate) stored_versions: Option<Vec<String>>,
    pub(crate) conditions: Option<Vec<Value>>,
}

impl Crd {
    pub(crate) fn may_store_old_version(&self) -> bool {
        self.status.stored_versions.iter().flatten().any(|version| version == OLD_VERSION)
    }

    pub(crate) fn is_established(&self) -> bool {
        self.status
            .conditions
            .iter()
            .flatten()
            .any(|condition| condition["type"] == "Established" && condition["status"] == "True")
    }
}

/// Those of the chosen controllers, with no `caBundle`: the manager adds that.
pub(crate) fn of(controllers: &Selection, endpoint: &Endpoint) -> Vec<Value> {
    let mut crds = controllers.crds();
    for crd in &mut crds {
        // Deleting a CRD deletes every object of its kind.
        crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        if CONVERTED.iter().any(|kind| crd["metadata"]["name"] == kind.crd_name()) {
            crd["spec"]["conversion"] = endpoint.conversion();
        }
    }
    crds
}

pub fn yaml(namespace: &str) -> Result<String, serde_saphyr::ser::Error> {
    let crds = of(&Selection::all(), &Endpoint::Service { namespace: namespace.to_owned() });
    crds.iter().map(|crd| Ok(format!("---\n{}", serde_saphyr::to_string(crd)?))).collect()
}

/// Rewrites the objects that are stored in the old version, so that they can be read with no manager running.
pub(crate) async fn migrate_storage(context: &Context, converted: &[Kind]) -> Result<(), ApiError> {
    for kind in converted {
        let crd: Option<Crd> = context.api.get(&kinds::CRD, &Key::cluster(&kind.crd_name())).await?;
        let Some(crd) = crd.filter(Crd::may_store_old_version) else { continue };
        for object in context.api.list_metadata(kind).await? {
            // Even an empty patch stores the object anew. If someone else wrote it meanwhile, that did too.
            match context.writer.send_uncached(kind, Change::merge(&object, json!({})), Priority::Event).await {
                Err(error) if !error.is_stale() => return Err(error),
                _ => {}
            }
        }
        let migrated = Change::merge(&crd.metadata, json!({"status": {"storedVersions": [kind.version()]}}));
        context.writer.send_uncached(&kinds::CRD, migrated.to_status(), Priority::Routine).await?;
        tracing::info!(kind = %kind.name, "every object is now stored as {}", kind.version());
    }
    Ok(())
}
