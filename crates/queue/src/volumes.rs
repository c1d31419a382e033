//! Which nodes the volumes of a pod's claims can be used from.

use std::collections::BTreeMap;

use berth_api::{
    Key, Kind, Meta, RawJson,
    pod::{NodeSelector, NodeSelectorTerm, PodSpec},
};
use berth_runtime::{Context, Indexer, Store, watched};
use serde::{Deserialize, Serialize};

const CLAIM: Kind = Kind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
const VOLUME: Kind = Kind::new("v1", "PersistentVolume", "persistentvolumes");

pub(crate) struct Storage {
    pub(crate) claims: Store<Claim>,
    pub(crate) volumes: Store<Volume>,
    pub(crate) claims_by_volume: Indexer<Claim>,
}

/// Only those that are bound are cached.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Claim {
    pub(crate) metadata: Meta,
    pub(crate) spec: ClaimSpec,
    #[serde(skip_serializing)]
    status: ClaimStatus,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimSpec {
    volume_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimStatus {
    phase: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Volume {
    pub(crate) metadata: Meta,
    pub(crate) spec: VolumeSpec,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VolumeSpec {
    node_affinity: RawJson,
}

#[derive(Deserialize)]
struct NodeAffinity {
    required: NodeSelector,
}

watched!(
    Claim,
    fn trim(&mut self, (): ()) -> bool {
        keep_identity(&mut self.metadata);
        self.status.phase == "Bound"
    }
);

watched!(
    Volume,
    fn trim(&mut self, (): ()) -> bool {
        keep_identity(&mut self.metadata);
        true
    }
);

fn keep_identity(metadata: &mut Meta) {
    let Meta { name, namespace, resource_version, .. } = std::mem::take(metadata);
    *metadata = Meta { name, namespace, resource_version, ..Meta::default() };
}

impl Storage {
    pub(crate) fn watch(context: &Context) -> Self {
        let (claims, volumes): (Store<Claim>, Store<Volume>) = (context.watch(CLAIM), context.watch(VOLUME));
        claims.pack_unless(|_| false);
        volumes.pack_unless(|_| false);
        let claims_by_volume = claims.index("volume", |claim| [Key::cluster(&claim.spec.volume_name)]);
        Self { claims, volumes, claims_by_volume }
    }

    /// The node affinity of the volume of each bound claim of a pod.
    pub(crate) fn volumes_of(&self, namespace: &str, pod: &PodSpec) -> BTreeMap<String, Vec<NodeSelectorTerm>> {
        let terms = |name: &str| {
            let volume = self.volumes.named(&self.claims.get(&Key::new(namespace, name))?.spec.volume_name)?;
            let affinity = volume.spec.node_affinity.read::<NodeAffinity>();
            Some((name.to_owned(), affinity.map(|it| it.required.node_selector_terms).unwrap_or_default()))
        };
        pod.claim_names().filter_map(terms).collect()
    }
}
