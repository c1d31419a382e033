//! Discovery, and the pending Workloads of a queue for a caller who may see them.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, RawQuery, State},
    http::{HeaderMap, HeaderValue, StatusCode},
    response::{IntoResponse, Response},
    routing::get,
};
use berth_api::{
    Key,
    kueue::visibility::{GROUP, PendingWorkload, VERSIONS},
};
use berth_queue::Visibility;
use berth_runtime::{Api, ApiError};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const SUBRESOURCE: &str = "pendingworkloads";
const SUMMARY: &str = "PendingWorkloadsSummary";
const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 100_000;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{0} must be a whole number")]
    BadQuery(String),
    #[error("the request names no user")]
    Anonymous,
    #[error("User {user:?} cannot get {resource}/{SUBRESOURCE} of {queue} in API group {GROUP}")]
    Forbidden { user: String, resource: &'static str, queue: Key },
    #[error("{resource}.{GROUP} {:?} not found", queue.name())]
    NoQueue { resource: &'static str, queue: Key },
    #[error("only the {SUBRESOURCE} of one queue are served")]
    NoRoute,
    #[error("cannot ask what the user may do: {0}")]
    Unreviewed(#[from] ApiError),
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (code, reason) = match self {
            Self::BadQuery(_) => (StatusCode::BAD_REQUEST, "BadRequest"),
            Self::Anonymous => (StatusCode::UNAUTHORIZED, "Unauthorized"),
            Self::Forbidden { .. } => (StatusCode::FORBIDDEN, "Forbidden"),
            Self::NoQueue { .. } | Self::NoRoute => (StatusCode::NOT_FOUND, "NotFound"),
            Self::Unreviewed(_) => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable"),
        };
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": code.as_u16(), "reason": reason, "message": self.to_string(),
        });
        (code, Json(status)).into_response()
    }
}

#[derive(Clone)]
struct Served {
    api: Api,
    visibility: Arc<Visibility>,
    version: &'static str,
}

#[derive(Deserialize)]
struct Queue {
    #[serde(default)]
    namespace: String,
    name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    api_version: String,
    kind: &'static str,
    metadata: Value,
    items: Vec<PendingWorkload>,
}

pub(super) fn router(api: &Api, visibility: &Arc<Visibility>) -> Router {
    let with_version = |routes: Router, version| {
        let of_version = Router::new()
            .route("/", get(discovery))
            .route("/clusterqueues/{name}/pendingworkloads", get(summary))
            .route("/namespaces/{namespace}/localqueues/{name}/pendingworkloads", get(summary))
            .with_state(Served { api: api.clone(), visibility: visibility.clone(), version });
        routes.nest(&format!("/apis/{GROUP}/{version}"), of_version)
    };
    VERSIONS.into_iter().fold(Router::new(), with_version).fallback(async || Refusal::NoRoute)
}

/// No namespace can be deleted while this fails, so it waits for no cache and asks nothing. It offers nothing to list
/// or delete, so that is all that a deletion needs.
async fn discovery(State(Served { version, .. }): State<Served>) -> Json<Value> {
    let resources = [("clusterqueue", false), ("localqueue", true)].into_iter().flat_map(|(name, namespaced)| {
        let resource = |name: String, singular: &str, verbs: &[&str]| {
            json!({"name": name, "singularName": singular, "namespaced": namespaced, "kind": SUMMARY, "verbs": verbs})
        };
        [resource(format!("{name}s"), name, &[]), resource(format!("{name}s/{SUBRESOURCE}"), "", &["get"])]
    });
    Json(json!({
        "apiVersion": "v1", "kind": "APIResourceList",
        "groupVersion": format!("{GROUP}/{version}"), "resources": resources.collect::<Value>(),
    }))
}

async fn summary(
    State(Served { api, visibility, version }): State<Served>,
    Path(Queue { namespace, name }): Path<Queue>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Json<Summary>, Refusal> {
    let resource = if namespace.is_empty() { "clusterqueues" } else { "localqueues" };
    // The key of a ClusterQueue with an escaped slash in its name would be that of a LocalQueue.
    let queue = Some(Key::new(&namespace, &name)).filter(|key| key.name() == name).ok_or(Refusal::NoRoute)?;
    let mut review = caller(&headers).ok_or(Refusal::Anonymous)?;
    review["resourceAttributes"] = json!({
        "verb": "get", "group": GROUP, "version": version, "resource": resource, "subresource": SUBRESOURCE,
        "namespace": namespace, "name": name,
    });
    if !api.allows(&review).await? {
        return Err(Refusal::Forbidden { user: review["user"].as_str().unwrap_or_default().into(), resource, queue });
    }
    let items = visibility.pending(queue.clone(), page(&query.unwrap_or_default())?).await;
    let items = items.ok_or(Refusal::NoQueue { resource, queue })?;
    Ok(Json(Summary { api_version: format!("{GROUP}/{version}"), kind: SUMMARY, metadata: json!({}), items }))
}

/// The user that the API server has authenticated, as the `spec` of a SubjectAccessReview.
fn caller(headers: &HeaderMap) -> Option<Value> {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let mut extra = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in headers {
        if let Some(key) = name.as_str().strip_prefix("x-remote-extra-") {
            extra.entry(percent_decode_str(key).decode_utf8_lossy()).or_default().push(text(value));
        }
    }
    let groups: Vec<_> = headers.get_all("x-remote-group").iter().map(text).collect();
    let (user, uid) = (text(headers.get("x-remote-user")?), headers.get("x-remote-uid").map(text));
    Some(json!({"user": user, "uid": uid, "groups": groups, "extra": extra}))
}

fn page(query: &str) -> Result<Range<usize>, Refusal> {
    let number = |wanted: &str| match form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == wanted) {
        Some((_, text)) => text.parse::<i64>().map_err(|_| Refusal::BadQuery(wanted.to_owned())),
        None => Ok(0),
    };
    let offset = usize::try_from(number("offset")?).unwrap_or(0);
    let limit = match number("limit")? {
        0 => DEFAULT_LIMIT,
        limit => usize::try_from(limit).unwrap_or(0).min(MAX_LIMIT),
    };
    Ok(offset..offset.saturating_add(limit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_bounded_as_kueues_is() {
        let cases = [
            ("", Ok(0..1000)),
            ("limit=0&timeout=5s", Ok(0..1000)),
            ("offset=3&limit=2", Ok(3..5)),
            ("offset=-3&limit=-2", Ok(0..0)),
            ("limit=9223372036854775807", Ok(0..100_000)),
            ("limit=many", Err("limit must be a whole number")),
        ];
        for (query, want) in cases {
            assert_eq!(page(query).map_err(|why| why.to_string()), want.map_err(str::to_owned), "{query}");
        }
    }

    #[test]
    fn the_caller_is_reviewed_with_all_its_groups_and_scopes() {
        let mut headers = HeaderMap::new();
        for (name, value) in [("x-remote-group", "a"), ("x-remote-group", "b"), ("x-remote-extra-x.io%2fscope", "s")] {
            headers.append(name, HeaderValue::from_static(value));
        }
        assert_eq!(caller(&headers), None);
        headers.append("x-remote-user", HeaderValue::from_static("ada"));
        let want = json!({"user": "ada", "uid": null, "groups": ["a", "b"], "extra": {"x.io/scope": ["s"]}});
        assert_eq!(caller(&headers), Some(want));
    }
}
