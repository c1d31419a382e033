//! Serves the page's files and its data.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::Context;
use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use berth_manager::{ClusterOptions, namespace};
use berth_reader::{Reader, Scope};
use clap::Args;
use tokio::net::TcpListener;

use crate::{
    api,
    cache::ViewCache,
    guard::{self, Guard},
    usage::UsageCache,
};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, the type and the text.
const FILES: [(&str, &str, &str); 13] = [
    ("", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("main.js", SCRIPT, include_str!("page/main.js")),
    ("dom.js", SCRIPT, include_str!("page/dom.js")),
    ("parts.js", SCRIPT, include_str!("page/parts.js")),
    ("quota.js", SCRIPT, include_str!("page/quota.js")),
    ("jobs.js", SCRIPT, include_str!("page/jobs.js")),
    ("nodes.js", SCRIPT, include_str!("page/nodes.js")),
    ("timeline.js", SCRIPT, include_str!("page/timeline.js")),
    ("usage.js", SCRIPT, include_str!("page/usage.js")),
    ("workers.js", SCRIPT, include_str!("page/workers.js")),
    ("workflow.js", SCRIPT, include_str!("page/workflow.js")),
];

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Show only this namespace's jobs [default: all that you may see].
    #[arg(long, short, value_name = "NS", value_parser = namespace)]
    namespace: Option<String>,
    /// The port on 127.0.0.1 [default: any free one].
    #[arg(long)]
    port: Option<u16>,
}

struct Server {
    guard: Guard,
    cache: ViewCache,
    usage: UsageCache,
}

pub async fn run(Options { cluster, namespace, port }: Options) -> anyhow::Result<()> {
    let address = (Ipv4Addr::LOCALHOST, port.unwrap_or(0));
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot serve on port {}", address.1))?;
    let reader = Reader::connect(&cluster).await?;
    let home = namespace.clone().unwrap_or_else(|| reader.namespace.clone());
    let scope = Scope { namespace: home, all_namespaces: true, events: true };
    let live = reader.follow(&scope).await?;
    if namespace.is_some() {
        Scope { all_namespaces: false, ..scope }.check(&live.snapshot())?;
    }
    let usage = UsageCache::new(reader.clone(), namespace.clone());
    let server = Server { guard: Guard::new()?, cache: ViewCache::new(reader, live, namespace), usage };
    println!("Open http://{}{} and press Ctrl-C to stop.", listener.local_addr()?, server.guard.root());
    Ok(axum::serve(listener, Router::new().fallback(serve).with_state(Arc::new(server))).await?)
}

async fn serve(State(server): State<Arc<Server>>, request: Request) -> impl IntoResponse {
    let (head, _) = request.into_parts();
    let response = match server.guard.admit(&head) {
        Ok(path) => server.answer(path, head.uri.query().unwrap_or_default()).await,
        Err(refusal) => refusal.into_response(),
    };
    (guard::HEADERS, response)
}

impl Server {
    async fn answer(&self, path: &str, query: &str) -> Response {
        if let Some(&(_, r#type, text)) = FILES.iter().find(|(name, ..)| *name == path) {
            return ([(header::CONTENT_TYPE, r#type)], text).into_response();
        }
        if path == "api/usage" {
            return axum::Json(self.usage.answer().await).into_response();
        }
        let (path, query) = (path.to_owned(), form_urlencoded::parse(query.as_bytes()).into_owned().collect());
        match self.cache.read(move |views| api::answer(views, &path, &query)).await {
            Ok(Some(answer)) => axum::Json(answer).into_response(),
            Ok(None) => (StatusCode::NOT_FOUND, "There is no such page.\n").into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
        }
    }
}
