//! The FlyteWorkflow object. `berth_flyte` reads its parts.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::Error};

use crate::{object::Meta, raw::RawJson};

/// The API server checks nothing but the metadata, so the rest is kept as text and any object can be cached.
#[derive(Clone, Debug, Default)]
pub struct FlyteWorkflow {
    pub metadata: Meta,
    pub status: RawJson,
    pub rest: BTreeMap<String, RawJson>,
}

impl<'de> Deserialize<'de> for FlyteWorkflow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut rest = BTreeMap::<String, RawJson>::deserialize(deserializer)?;
        let metadata = rest.remove("metadata").unwrap_or_default().read().map_err(D::Error::custom)?;
        Ok(Self { metadata, status: rest.remove("status").unwrap_or_default(), rest })
    }
}

impl FlyteWorkflow {
    /// Everything but the metadata and the status.
    pub fn body(&self) -> String {
        serde_json::to_string(&self.rest).unwrap_or_default()
    }
}
