//! Kueue's visibility API, as an extension of the API server. Every replica serves it, whether or not it leads.

mod front_proxy;
mod routes;

use std::{io, net::TcpListener, sync::Arc};

use axum::Router;
use axum_server::tls_rustls::RustlsConfig;
use berth_queue::Visibility;
use berth_runtime::Context;
use tokio::sync::watch;

use self::front_proxy::Trust;
pub(crate) use self::front_proxy::config_map_key;
use crate::webhooks::Identity;

/// It has the certificate of the webhooks.
pub(crate) fn start(
    context: &Context,
    listener: TcpListener,
    identity: watch::Receiver<Option<Identity>>,
    visibility: &Arc<Visibility>,
) {
    let (trust, routes) = (Trust::watch(context, identity), routes::router(&context.api, visibility));
    let tasks = context.tasks.clone();
    context.tasks.spawn("visibility server", async move {
        if let Err(error) = serve(listener, routes, trust).await {
            tasks.fail(format!("the visibility server stopped: {error}"));
        }
    });
}

async fn serve(listener: TcpListener, routes: Router, mut trust: Trust) -> io::Result<()> {
    let served = RustlsConfig::from_config(trust.next().await);
    let server = axum_server::from_tcp_rustls(listener, served.clone())?.serve(routes.into_make_service());
    let reload = async {
        loop {
            served.reload_from_config(trust.next().await);
        }
    };
    tokio::select! {
        result = server => result,
        never = reload => never,
    }
}
