//! Serves many people. It has no rights of its own: every read is made with the token of the visitor who asked.

mod credentials;
mod listen;
mod refusal;
mod room;
mod visit;
mod visitors;

use std::{net::IpAddr, num::NonZeroUsize, path::PathBuf, sync::Arc};

use anyhow::ensure;
use axum::{
    Json, Router,
    extract::{Request, State},
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use berth_manager::{ClusterOptions, namespace};
use clap::Args;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::{refusal::Refusal, visitors::Visitors};
use crate::{files, query::Query};

#[derive(Args)]
#[command(next_help_heading = "With --share")]
pub(crate) struct Sharing {
    /// The address to listen on [default: all].
    #[arg(long, value_name = "IP", requires = "share")]
    address: Option<IpAddr>,
    /// A folder with tls.crt and tls.key, which are read again every minute [default: a self-signed certificate].
    #[arg(long, value_name = "DIR", requires = "share")]
    tls_dir: Option<PathBuf>,
    /// Serve without TLS. Tokens then travel in clear, unless a proxy or a service mesh encrypts them.
    #[arg(long, requires = "share", conflicts_with = "tls_dir")]
    plain_http: bool,
    /// How many may have the page open at once. Each takes a copy of all that they may read.
    #[arg(long, value_name = "N", default_value = "20", requires = "share")]
    max_visitors: NonZeroUsize,
}

pub(crate) async fn run(cluster: &ClusterOptions, port: u16, sharing: Sharing) -> anyhow::Result<()> {
    let listener = listen::bind(sharing.address, port)?;
    let config = cluster.config().await?;
    ensure!(config.cluster_url.scheme_str() == Some("https"), "tokens are sent only to an API server that has TLS");
    let visitors = Arc::new(Visitors::new(config, sharing.max_visitors.get()));
    tokio::spawn(visitors.clone().expire());
    let routes = Router::new().fallback(serve).with_state(visitors);
    // A container's first process ignores the signal unless it asks for it.
    let mut terminate = signal(SignalKind::terminate())?;
    let serving = async {
        match sharing.plain_http {
            true => listen::plain(listener, routes).await,
            false => listen::with_tls(listener, routes, sharing.tls_dir).await,
        }
    };
    tokio::select! {
        result = serving => result,
        _ = terminate.recv() => Ok(()),
    }
}

async fn serve(State(visitors): State<Arc<Visitors>>, request: Request) -> impl IntoResponse {
    (files::HEADERS, answer(&visitors, &request.into_parts().0).await)
}

async fn answer(visitors: &Arc<Visitors>, request: &Parts) -> Result<Response, Refusal> {
    let (path, headers) = (request.uri.path().trim_start_matches('/'), &request.headers);
    let set_cookie = |cookie| Ok((StatusCode::NO_CONTENT, [(header::SET_COOKIE, cookie)]).into_response());
    // No other site can have a browser send either of these, so none can sign a visitor in or out.
    match (&request.method, path) {
        (&Method::POST, "session") => {
            let token = credentials::bearer(headers).ok_or(Refusal::NoToken)?;
            let cookie = credentials::cookie(token).ok_or(Refusal::TokenTooLong)?;
            visitors.authenticate(token).await?;
            return set_cookie(cookie);
        }
        (&Method::DELETE, "session") => {
            credentials::token(headers).inspect(|token| visitors.forget(token));
            return set_cookie(credentials::no_cookie());
        }
        (&Method::GET | &Method::HEAD, _) => {}
        _ => return Err(Refusal::ReadOnly),
    }
    if let Some(file) = files::find(path) {
        return Ok(file);
    }
    let (token, query) = (credentials::token(headers).ok_or(Refusal::NoToken)?, Query::of(&request.uri));
    if path == "api/visitor" {
        let (user, has_cookie) = (visitors.authenticate(token).await?, credentials::bearer(headers).is_none());
        return Ok(Json(json!({"user": user, "maySignOut": has_cookie})).into_response());
    }
    let home = Some(query.text("home")).filter(|home| !home.is_empty()).unwrap_or("default");
    let home = namespace(home).map_err(|_| Refusal::NoRights(home.to_owned()))?;
    Ok(visitors.enter(token, home).await?.answer(path, query).await)
}
