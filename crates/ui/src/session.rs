//! All that has been read with one set of credentials. Two sessions have nothing in common.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use berth_api::Kind;
use berth_reader::{ReadError, Reader, Scope};

use crate::{api, cache::ViewCache, health::HealthCache, query::Query, usage::UsageCache};

pub(crate) struct Session {
    /// Each kind with its namespace, which is empty for all.
    pub(crate) watched: Vec<(Kind, String)>,
    views: ViewCache,
    usage: UsageCache,
    health: HealthCache,
}

impl Session {
    /// With `only`, the jobs of other namespaces are left out.
    pub(crate) async fn open(mut reader: Reader, only: Option<String>) -> Result<Self, ReadError> {
        reader.namespace = only.clone().unwrap_or(reader.namespace);
        let scope = Scope { namespace: reader.namespace.clone(), all_namespaces: true, events: true };
        let live = reader.follow(&scope).await?;
        if only.is_some() {
            Scope { all_namespaces: false, ..scope }.check(&live.snapshot())?;
        }
        let health = HealthCache::new(reader.clone());
        Ok(Self {
            watched: live.watched(),
            usage: UsageCache::new(reader.clone(), only.clone()),
            views: ViewCache::new(reader, live, only, health.latest()),
            health,
        })
    }

    pub(crate) async fn answer(&self, path: &str, query: Query) -> Response {
        let path = match path {
            "api/health" => return Json(self.health.get().await).into_response(),
            "api/usage" => return Json(self.usage.answer().await).into_response(),
            path => path.to_owned(),
        };
        match self.views.read(move |views| api::answer(views, &path, &query)).await {
            Ok(Some(answer)) => Json(answer).into_response(),
            Ok(None) => (StatusCode::NOT_FOUND, "There is no such page.\n").into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
        }
    }
}
