//! Lists the objects of one kind.

use berth_api::Kind;
use berth_overview::Snapshot;
use berth_runtime::{Api, ApiError};
use serde::Deserialize;
use serde_json::value::RawValue;

pub(crate) const JSON: &str = "application/json";
pub(crate) const EVENT: Kind = Kind::new("v1", "Event", "events");

/// The objects of one kind, in one namespace or in all.
#[derive(Clone)]
pub(crate) struct Collection {
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
}

#[derive(Default)]
pub(crate) struct Listing {
    items: Vec<Box<RawValue>>,
    pub(crate) version: String,
}

impl Collection {
    pub(crate) fn url(&self, query: &[(&str, &str)]) -> String {
        let only_warnings = (self.kind == EVENT).then_some(("fieldSelector", "type=Warning"));
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(query).extend_pairs(only_warnings).finish();
        format!("{}?{query}", self.kind.collection_path(&self.namespace))
    }

    pub(crate) async fn list(&self, api: &Api) -> Result<Listing, ApiError> {
        #[derive(Deserialize)]
        struct Page {
            metadata: kube::core::ListMeta,
            items: Option<Vec<Box<RawValue>>>,
        }
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let url = self.url(&[("limit", "1000"), ("continue", &next)]);
            let page: Page = serde_json::from_str(&read(api, &url).await?).map_err(|cause| ApiError::Unanswered {
                request: url,
                cause: format!("its answer is no list: {cause}"),
            })?;
            items.extend(page.items.into_iter().flatten());
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(Listing { items, version: page.metadata.resource_version.unwrap_or_default() });
            }
        }
    }
}

/// The server asks for patience while it is busy, and for a moment after any change to a CRD.
async fn read(api: &Api, url: &str) -> Result<String, ApiError> {
    for pause in [100, 400, 1500] {
        match api.read(url, JSON).await {
            Err(error) if error.code() == Some(429) => {
                tokio::time::sleep(std::time::Duration::from_millis(pause)).await
            }
            answer => return answer,
        }
    }
    api.read(url, JSON).await
}

impl Listing {
    pub(crate) fn fill(&self, snapshot: &mut Snapshot, kind: &Kind) {
        snapshot.clear(&kind.name);
        self.items.iter().for_each(|item| snapshot.put(&kind.name, item.get()));
    }
}
