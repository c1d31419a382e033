//! The objects of one kind, in the widest scope that the caller may list.

use std::time::Duration;

use berth_api::{Kind, Meta, Object, RawJson};
use berth_nodes::autoscaler;
use berth_runtime::{Api, ApiError, Informer, Source, watched};
use serde::{Deserialize, Deserializer, de::Error};

pub(crate) const EVENT: Kind = Kind::new("v1", "Event", "events");

/// An object of any kind. The snapshot decodes it.
pub(crate) struct Raw {
    metadata: Meta,
    pub(crate) json: RawJson,
}

watched!(Raw);

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = RawJson::deserialize(deserializer)?;
        let Object { metadata, .. } = serde_json::from_str::<Object>(json.get()).map_err(D::Error::custom)?;
        Ok(Self { metadata, json })
    }
}

pub(crate) struct Collection {
    /// Nothing for all.
    pub(crate) namespace: Option<String>,
    pub(crate) informer: Informer<Raw>,
}

impl Collection {
    /// Lists it in `namespace`, or for none, across the cluster. If that is forbidden, lists it in `fallback`.
    pub(crate) async fn read(
        api: &Api,
        kind: &Kind,
        namespace: Option<&str>,
        fallback: Option<&str>,
    ) -> Result<Self, ApiError> {
        match Self::list(api, kind, namespace).await {
            Err(error) if error.code() == Some(403) && fallback != namespace => Self::list(api, kind, fallback).await,
            listed => listed,
        }
    }

    async fn list(api: &Api, kind: &Kind, namespace: Option<&str>) -> Result<Self, ApiError> {
        let all = Source::from(kind.clone()).in_namespace(namespace.unwrap_or_default());
        let source = match kind {
            _ if *kind == EVENT => all.with_fields("type=Warning"),
            _ if *kind == autoscaler::CONFIG_MAP => Source::one(kind.clone(), autoscaler::status_key()),
            _ => all,
        };
        let informer = Informer::new(api.clone(), source);
        // The server asks for patience while it is busy, and for a moment after any change to a CRD.
        let mut pauses = [100, 400, 1500].map(Duration::from_millis).into_iter();
        while let Err(error) = informer.list().await {
            let pause = pauses.next().filter(|_| error.code() == Some(429));
            tokio::time::sleep(pause.ok_or(error)?).await;
        }
        Ok(Self { namespace: namespace.map(str::to_owned), informer })
    }
}
