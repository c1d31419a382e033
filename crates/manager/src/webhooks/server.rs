//! Serves admission and conversion reviews over TLS.

#[cfg(test)]
mod tests;

use std::{future::ready, io, net::TcpListener, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{HeaderValue, StatusCode, header},
    middleware::map_response,
    response::Response,
    routing::post,
};
use axum_server::{
    Handle,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use berth_api::{
    Fields, Object, kinds,
    kueue::{
        conversion::{ConversionError, convert_fields},
        names::label,
    },
};
use berth_runtime::{
    Context, Counters,
    webhook::{Answer, Review, Webhook},
};
use k8s_openapi::ByteString;
use rustls::server::NoClientAuth;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    certificate::Identity,
    endpoint::CONVERSION_PATH,
    limits, probe,
    tls::{self, TlsError},
};
use crate::takeover::LeaseWatcher;

/// A review holds the old and the new object, each up to the API server's own limit of 3 MiB.
const MAX_ADMISSION: usize = 8 << 20;
/// A whole list is converted in one review.
const MAX_CONVERSION: usize = 256 << 20;
const LAST_ANSWERS: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Envelope<T> {
    request: T,
}

#[derive(Deserialize)]
struct Conversion {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: String,
    objects: Vec<Fields>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct ConversionReview {
    api_version: &'static str,
    kind: &'static str,
    response: Converted,
}

#[derive(Debug, Serialize)]
struct Converted {
    uid: String,
    result: Value,
    #[serde(rename = "convertedObjects")]
    objects: Vec<Fields>,
}

#[derive(Debug, thiserror::Error)]
enum ServeError {
    #[error("the certificate rotator has stopped")]
    NoCertificate,
    #[error("cannot use the certificate: {0}")]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

type Reply<T = Value> = Result<Json<T>, (StatusCode, String)>;

pub(super) async fn serve(
    context: Context,
    listener: TcpListener,
    hooks: Vec<Webhook>,
    kueue: Option<LeaseWatcher>,
    identity: watch::Receiver<Option<Identity>>,
) {
    let (handle, tasks) = (Handle::new(), context.tasks.clone());
    let routes = routes(&context, hooks, kueue.as_ref()).layer(map_response(move |mut response: Response| {
        let closing = tasks.is_stopping().then_some((header::CONNECTION, HeaderValue::from_static("close")));
        response.headers_mut().extend(closing);
        ready(response)
    }));
    let stop = async {
        context.tasks.stopping().await;
        // The API server does not repeat a request that crosses with the closing of its connection. So each
        // connection that is in use gets the time to be ended by an answer.
        let deadline = Instant::now() + LAST_ANSWERS;
        while handle.connection_count() > 0 && Instant::now() < deadline {
            sleep(LAST_ANSWERS / 20).await;
        }
        handle.graceful_shutdown(Some(Duration::from_secs(1)));
        // The server may still be waiting for its first certificate.
        sleep(Duration::from_millis(if handle.connection_count() == 0 { 0 } else { 1100 })).await;
    };
    tokio::select! {
        result = serve_tls(listener, routes, identity, handle.clone()) => {
            if let Err(error) = result {
                context.tasks.fail(format!("the webhook server stopped: {error}"));
            }
        }
        () = stop => {}
    }
}

async fn serve_tls(
    listener: TcpListener,
    routes: Router,
    mut identity: watch::Receiver<Option<Identity>>,
    handle: Handle<std::net::SocketAddr>,
) -> Result<(), ServeError> {
    let mut next_identity = async || {
        identity.changed().await.ok()?;
        identity.borrow_and_update().clone()
    };
    let first = next_identity().await.ok_or(ServeError::NoCertificate)?;
    let served = RustlsConfig::from_config(tls::config(&first, Arc::new(NoClientAuth))?);
    let reload = async {
        while let Some(identity) = next_identity().await {
            match tls::config(&identity, Arc::new(NoClientAuth)) {
                Ok(config) => served.reload_from_config(config),
                Err(error) => tracing::error!(%error, "cannot use the new webhook certificate; keeping the old one"),
            }
        }
    };
    let acceptor = RustlsAcceptor::new(served.clone()).acceptor(NoDelayAcceptor::new());
    tokio::select! {
        result = axum_server::from_tcp(listener)?.acceptor(acceptor).handle(handle).serve(routes.into_make_service()) => Ok(result?),
        () = reload => Err(ServeError::NoCertificate),
    }
}

fn routes(context: &Context, hooks: Vec<Webhook>, kueue: Option<&LeaseWatcher>) -> Router {
    let reviews = context.metrics.counters("berth_webhook_reviews", "Admission reviews that were answered.");
    let conversion = post(async |body: Bytes| conversion(&body)).layer(DefaultBodyLimit::max(MAX_CONVERSION));
    hooks.into_iter().fold(Router::new().route(CONVERSION_PATH, conversion), |routes, hook| {
        let (path, shared) = (hook.path(), Arc::new((context.clone(), hook, reviews.clone(), kueue.cloned())));
        let handler = move |body: Bytes| async move {
            let (context, hook, reviews, kueue) = &*shared;
            admission(context, hook, reviews, kueue.as_ref(), &body).await
        };
        routes.route(&path, post(handler).layer(DefaultBodyLimit::max(MAX_ADMISSION)))
    })
}

fn open<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, (StatusCode, String)> {
    let envelope: Result<Envelope<T>, _> = serde_json::from_slice(body);
    envelope
        .map(|envelope| envelope.request)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("not a review: {error}")))
}

async fn admission(
    context: &Context,
    hook: &Webhook,
    reviews: &Counters,
    kueue: Option<&LeaseWatcher>,
    body: &[u8],
) -> Reply {
    let review: Review = open(body)?;
    let (uid, object) = (review.uid.clone(), review.object.clone());
    // Answers depend on the caches. The API server gives up by itself if they take too long.
    context.informers.loaded().await;
    let is_probe = probe::is_probe(hook, &review);
    let Answer { findings, edited } = if is_probe {
        Answer::refusal(probe::ANSWER)
    } else if kueue.is_some_and(|kueue| is_left_to_kueue(kueue, hook, &review)) {
        Answer::default()
    } else if let Err(cause) = limits::check_nesting(object.get()) {
        // One that was stored with no webhook in place must be able to lose its finalizers.
        let is_leaving =
            object.read::<Object>().is_ok_and(|it| it.metadata.is_deleting() && review.operation == "UPDATE");
        if is_leaving { Answer::default() } else { Answer::refusal(cause) }
    } else {
        hook.review(review).await
    };

    let allowed = findings.errors.is_empty();
    reviews.inc(&[("path", &hook.path()), ("result", if allowed { "allowed" } else { "refused" })]);
    let mut response = json!({"uid": uid, "allowed": allowed, "warnings": limits::truncate(&findings.warnings)});
    if !allowed {
        let code = if is_probe { probe::CODE } else { 403 };
        response["status"] =
            json!({"code": code, "reason": "Forbidden", "message": limits::truncate(&findings.errors).join("; ")});
    } else if let Some(patch) =
        edited.map(|edited| json_patch::diff(&object.to_value(), &edited)).filter(|patch| !patch.is_empty())
    {
        (response["patchType"], response["patch"]) =
            ("JSONPatch".into(), json!(ByteString(json!(patch).to_string().into())));
    }
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}

/// While Berth stands by, Kueue does what only the manager may, such as lifting a pod's gate. And the pods of running
/// jobs must not get a gate that Kueue would never lift.
fn is_left_to_kueue(kueue: &LeaseWatcher, hook: &Webhook, review: &Review) -> bool {
    let is_covered = |pod: Object| {
        let has = |key| pod.metadata.labels.contains_key(key);
        has(label::POD_SET) && !has(label::MANAGED)
    };
    kueue.is_acting_as(review.user_info.username.as_deref().unwrap_or_default())
        || (kueue.is_live() && hook.kind == kinds::POD && review.object.read().is_ok_and(is_covered))
}

fn conversion(body: &[u8]) -> Reply<ConversionReview> {
    let Conversion { uid, desired_api_version, objects } = open(body)?;
    let convert = |object| {
        let mut object = convert_fields(object, &desired_api_version)?;
        // Half of the object, which the API server would parse and then replace with its own copy.
        object.edit("metadata", |metadata: &mut Fields| metadata.remove("managedFields"));
        Ok::<_, ConversionError>(object)
    };
    let (result, objects) = match objects.into_iter().map(convert).collect() {
        Ok(objects) => (json!({"status": "Success"}), objects),
        Err(error) => (json!({"status": "Failed", "message": error.to_string()}), Vec::new()),
    };
    let response = Converted { uid, result, objects };
    Ok(Json(ConversionReview { api_version: "apiextensions.k8s.io/v1", kind: "ConversionReview", response }))
}
