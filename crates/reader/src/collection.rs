//! The objects of one kind: read once, or kept by an informer.

use std::time::Duration;

use berth_api::{Kind, Meta, Object, RawJson};
use berth_nodes::autoscaler;
use berth_overview::Snapshot;
use berth_runtime::{Api, ApiError, Informer, Source, watched};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

pub(crate) const EVENT: Kind = Kind::new("v1", "Event", "events");
/// Each Workload that waits has a warning, which says no more than its status.
pub(crate) const WARNINGS: &str = "type=Warning,involvedObject.kind!=Workload";

const PAGE_SIZE: &str = "1000";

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

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageMeta {
    r#continue: String,
}

/// An informer that has listed the kind. An empty `namespace` stands for all, here and below.
pub(crate) async fn informer(api: &Api, kind: &Kind, namespace: &str) -> Result<Informer<Raw>, ApiError> {
    let all = Source::from(kind.clone()).in_namespace(namespace);
    let source = match kind {
        _ if *kind == EVENT => all.with_fields(WARNINGS),
        _ if *kind == autoscaler::CONFIG_MAP => Source::one(kind.clone(), autoscaler::status_key()),
        _ => all,
    };
    let informer = Informer::new(api.clone(), source);
    patiently(|| informer.list()).await?;
    Ok(informer)
}

/// Puts into a snapshot what [`informer`] would have.
pub(crate) async fn read(api: &Api, kind: &Kind, namespace: &str, into: &Mutex<Snapshot>) -> Result<(), ApiError> {
    let fields = match kind {
        _ if *kind == EVENT => WARNINGS.to_owned(),
        _ if *kind == autoscaler::CONFIG_MAP => format!("metadata.name={}", autoscaler::status_key().name()),
        _ => String::new(),
    };
    select(api, kind, namespace, &[("fieldSelector", &fields), ("limit", PAGE_SIZE)], into).await
}

/// Puts into a snapshot the objects that a query chooses. Each page is decoded while the server sends the next.
pub(crate) async fn select(
    api: &Api,
    kind: &Kind,
    namespace: &str,
    query: &[(&str, &str)],
    into: &Mutex<Snapshot>,
) -> Result<(), ApiError> {
    let path = kind.collection_path(namespace);
    let unanswered = |cause: String| ApiError::Unanswered { request: format!("GET {path}"), cause };
    let request = |token: &str| {
        let pairs = query.iter().copied().chain([("continue", token)]).filter(|(_, value)| !value.is_empty());
        let url = format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish());
        let api = api.clone();
        tokio::spawn(async move { patiently(|| api.read(&url, "application/json")).await })
    };
    let mut next = Some(request(""));
    while let Some(requested) = next {
        let body = requested.await.map_err(|cause| unanswered(cause.to_string()))??;
        let Page { metadata, items } = serde_json::from_str(&body).map_err(|cause| unanswered(cause.to_string()))?;
        next = (!metadata.r#continue.is_empty()).then(|| request(&metadata.r#continue));
        let mut snapshot = into.lock();
        for item in items.into_iter().flatten() {
            snapshot.put(&kind.name, item.get());
        }
    }
    Ok(())
}

/// The server asks for patience while it is busy, and for a moment after any change to a CRD.
async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(request: impl Fn() -> F) -> Result<T, ApiError> {
    for pause in [100, 400, 1500].map(Duration::from_millis) {
        match request().await {
            Err(error) if error.code() == Some(429) => {}
            answer => return answer,
        }
        tokio::time::sleep(pause).await;
    }
    request().await
}
