//! Serves one user on loopback, with that user's credentials.

mod guard;
mod key;

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::Context;
use axum::{
    Router,
    extract::{Request, State},
    http::request::Parts,
    response::{IntoResponse, Response},
};
use berth_manager::ClusterOptions;
use berth_reader::Reader;
use tokio::net::TcpListener;

use self::guard::Guard;
use crate::{files, query::Query, session::Session};

struct Server {
    guard: Guard,
    session: Session,
}

pub(crate) async fn run(cluster: &ClusterOptions, port: u16, only: Option<String>) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot serve on port {port}"))?;
    let (address, session) = (listener.local_addr()?, Session::open(Reader::connect(cluster).await?, only).await?);
    let server = Server { guard: Guard::new(&key::get()?, address.port()), session };
    println!("Open http://{address}{} and press Ctrl-C to stop.", server.guard.root());
    Ok(axum::serve(listener, Router::new().fallback(serve).with_state(Arc::new(server))).await?)
}

async fn serve(State(server): State<Arc<Server>>, request: Request) -> impl IntoResponse {
    (files::HEADERS, server.answer(&request.into_parts().0).await)
}

impl Server {
    async fn answer(&self, request: &Parts) -> Response {
        let query = Query::of(&request.uri);
        if request.uri.path() == "/proof" {
            return self.guard.proof(query.text("nonce")).into_response();
        }
        match self.guard.admit(request) {
            Ok(path) if let Some(file) = files::find(path) => file,
            Ok(path) => self.session.answer(path, query).await,
            Err(refusal) => refusal.into_response(),
        }
    }
}
