//! `/metrics`, `/healthz` and `/readyz`.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::{ConnectInfo, State, connect_info::Connected},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
    serve::IncomingStream,
};
use berth_runtime::{Context, Store};
use tokio::sync::watch;

use crate::{
    crds::Crd,
    metrics_auth::{Denial, MetricsAuth},
};

/// Several times the longest that a healthy watch is quiet.
const STALLED: Duration = Duration::from_mins(5);

pub(crate) struct Probes {
    pub(crate) context: Context,
    /// What start-up still waits for, apart from the caches.
    pub(crate) pending: watch::Receiver<Option<String>>,
    /// The CRDs whose conversion reaches this replica only once it is ready.
    pub(crate) converted: Vec<Store<Crd>>,
    /// Nothing if anyone may read the metrics.
    pub(crate) auth: Option<MetricsAuth>,
}

/// Whether a connection was made to a loopback address. Its source says less: a mesh's sidecar forwards from one.
#[derive(Clone, Copy)]
struct IsLoopback(bool);

impl Connected<IncomingStream<'_, tokio::net::TcpListener>> for IsLoopback {
    fn connect_info(stream: IncomingStream<'_, tokio::net::TcpListener>) -> Self {
        Self(stream.io().local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback()))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot serve {purpose} on {address}")]
pub(crate) struct ListenError {
    purpose: &'static str,
    address: SocketAddr,
    source: io::Error,
}

/// Binds early, so that a port in use stops start-up. "Every address" falls back to IPv4 where there is no IPv6.
pub(crate) fn listen(address: SocketAddr, purpose: &'static str) -> Result<TcpListener, ListenError> {
    let listener = TcpListener::bind(address).or_else(|error| match error.kind() {
        io::ErrorKind::AddrInUse => Err(error),
        _ if address.ip() == Ipv6Addr::UNSPECIFIED => TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())),
        _ => Err(error),
    });
    let listener = listener.and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map_err(|source| ListenError { purpose, address, source })
}

pub(crate) fn serve(listener: TcpListener, probes: Probes) -> io::Result<()> {
    let (listener, tasks) = (tokio::net::TcpListener::from_std(listener)?, probes.context.tasks.clone());
    let routes =
        Router::new().route("/metrics", get(metrics)).route("/healthz", get(health)).route("/readyz", get(readiness));
    tasks.spawn("metrics server", async move {
        let service = routes.with_state(Arc::new(probes)).into_make_service_with_connect_info::<IsLoopback>();
        if let Err(error) = axum::serve(listener, service).await {
            tracing::error!(%error, "the metrics server stopped");
        }
    });
    Ok(())
}

async fn metrics(
    State(probes): State<Arc<Probes>>,
    ConnectInfo(IsLoopback(is_loopback)): ConnectInfo<IsLoopback>,
    headers: HeaderMap,
) -> Response {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if let Some(auth) = probes.auth.as_ref().filter(|_| !is_loopback)
        && let Err(denial) = auth.authorize(authorization).await
    {
        if let Denial::Unreviewed(error) = &denial {
            tracing::warn!(%error, "cannot review a scrape's token");
        }
        return (denial.status(), [(header::WWW_AUTHENTICATE, "Bearer")], format!("{denial}\n")).into_response();
    }
    let rendered = tokio::task::spawn_blocking(move || probes.context.metrics.render()).await;
    let text = rendered.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR);
    text.map(|text| ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)).into_response()
}

async fn health(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    respond(liveness_problem(&probes.context))
}

fn liveness_problem(context: &Context) -> Option<String> {
    context
        .tasks
        .failed()
        .map(|cause| cause.to_string())
        .or_else(|| listed("these watches have stalled", &context.informers.silent_for(STALLED)))
}

async fn readiness(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    let Probes { context, pending, converted, .. } = &*probes;
    // The caches cannot load objects of an old version until the Service sends their conversion somewhere.
    let must_convert = || converted.iter().flat_map(Store::all).any(|crd| crd.may_store_old_version());
    let stopping = context.tasks.is_stopping().then(|| "stopping".to_owned());
    respond(
        stopping
            .or_else(|| pending.borrow().clone())
            .or_else(|| listed("these caches are loading", &context.informers.loading()).filter(|_| !must_convert())),
    )
}

fn listed(what: &str, kinds: &[String]) -> Option<String> {
    (!kinds.is_empty()).then(|| format!("{what}: {}", kinds.join(", ")))
}

fn respond(problem: Option<String>) -> (StatusCode, String) {
    problem.map_or((StatusCode::OK, "ok\n".into()), |problem| (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"))
}

#[cfg(test)]
mod tests {
    use berth_api::{Object, kinds};
    use berth_runtime::{Api, Role, WriteLimits};
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stalled_watch_or_a_dead_task_is_named() {
        // It takes connections and never answers.
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let config = kube::Config::new(format!("http://{}", server.local_addr().unwrap()).parse().unwrap());
        let limits = WriteLimits { per_second: 1, burst: 1 };
        let context = Context::new(Api::new(config).unwrap(), "", "", Role::Standalone, limits);
        context.watch::<Object>(kinds::NAMESPACE);

        sleep(STALLED / 2).await;
        assert_eq!(liveness_problem(&context), None);
        sleep(STALLED).await;
        let stalled = "these watches have stalled: Namespace\n".to_owned();
        assert_eq!(respond(liveness_problem(&context)), (StatusCode::SERVICE_UNAVAILABLE, stalled));

        context.tasks.spawn("scheduler", async {});
        context.tasks.failure().await;
        assert_eq!(liveness_problem(&context).unwrap(), "the task \"scheduler\" ended");
    }
}
