//! Asks the manager what only it knows, by way of the API server.

use std::sync::Arc;

use berth_api::{
    Key, Object,
    forecast::{self, Forecast, ForecastSpec, ForecastStatus},
    kinds,
    kueue::Workload,
};
use berth_overview::{MANY_WORKLOADS, Snapshot};
use berth_runtime::{Api, ApiError};
use http::{Method, header::CONTENT_TYPE};
use serde::Deserialize;
use serde_json::json;

use crate::{error::ReadError, reader::Reader, scope::Scope};

/// The API server takes a request of 3 MB, and a UID has 39 bytes in one.
const MOST_UIDS: usize = 50_000;

/// What a command wants from the manager. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    Nothing,
    Budgets,
    Estimates,
}

#[derive(Debug, thiserror::Error)]
enum ForecastError {
    #[error("the cluster does not serve the kind Forecast, so its manager is older, or does not run the queues")]
    NotServed,
    #[error("no manager answered")]
    NoManager,
    #[error("the manager did not answer ({0})")]
    Unanswered(String),
    #[error("{0}")]
    Refused(String),
}

impl From<ApiError> for ForecastError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Refused { code: 404, .. } => Self::NotServed,
            ApiError::Refused { message, .. } => Self::Refused(message),
            ApiError::Unanswered { cause, .. } => Self::Unanswered(cause),
            ApiError::NotLeader => Self::NoManager,
        }
    }
}

/// The start of a list.
#[derive(Deserialize)]
struct FirstPage {
    metadata: Remainder,
    items: Vec<Object>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Remainder {
    remaining_item_count: usize,
}

impl Reader {
    pub async fn load_and_ask(&self, scope: &Scope, question: Question) -> Result<Snapshot, ReadError> {
        let prepare = async { question == Question::Estimates && self.prepare_if_many(&scope.namespace).await };
        let mut snapshot = tokio::join!(self.load(scope), prepare).0?;
        self.ask(&mut snapshot, &scope.namespace, question).await;
        Ok(snapshot)
    }

    /// Adds the answer to the snapshot, or why there is none. The right to ask is needed in one namespace, which is
    /// `home` if that has a queue.
    pub async fn ask(&self, snapshot: &mut Snapshot, home: &str, question: Question) {
        let is_open = |workload: &&Arc<Workload>| !workload.is_finished() && workload.spec.active;
        let workloads = snapshot.workloads.values().filter(|_| question == Question::Estimates).filter(is_open);
        let lacks_budgets = question >= Question::Budgets && !snapshot.has_all(&["QueuePolicy"]);
        let local_queues = snapshot.local_queues.values().filter(|_| lacks_budgets);
        let spec = ForecastSpec {
            workloads: workloads.map(|workload| workload.metadata.uid.clone()).collect(),
            local_queues: local_queues.map(|queue| queue.metadata.uid.clone()).collect(),
        };
        if spec.workloads.is_empty() && spec.local_queues.is_empty() {
            return;
        }
        let namespaces = || snapshot.local_queues.keys().chain(snapshot.workloads.keys()).map(Key::namespace);
        let namespace = namespaces().find(|it| *it == home).or_else(|| namespaces().next()).unwrap_or(home);
        snapshot.forecast = Some(ask(&self.api, namespace, spec).await.map(Arc::new).map_err(|why| why.to_string()));
    }

    /// Whether the caller may list many Workloads. Their forecast takes a while, so the manager is then set to work.
    pub(crate) async fn prepare_if_many(&self, home: &str) -> bool {
        let first = async |namespace| {
            self.api.fetch::<FirstPage>(&format!("{}?limit=1", kinds::WORKLOAD.collection_path(namespace))).await
        };
        let page = match first("").await {
            Err(_) => first(home).await,
            page => page,
        };
        let many = page.ok().filter(|page| page.metadata.remaining_item_count >= MANY_WORKLOADS);
        let Some(Object { metadata, .. }) = many.and_then(|mut page| page.items.pop()) else { return false };
        let (api, spec) = (self.api.clone(), ForecastSpec { workloads: vec![metadata.uid], local_queues: Vec::new() });
        tokio::spawn(async move { ask(&api, &metadata.namespace, spec).await });
        true
    }
}

/// An empty question costs the manager nothing. False if the caller may not ask, or the cluster has no queues.
pub(crate) async fn lacks_manager(api: &Api, namespace: &str) -> bool {
    let answer = ask_once(api, namespace, &ForecastSpec::default()).await;
    matches!(answer, Err(ForecastError::NoManager | ForecastError::Unanswered(_)))
}

async fn ask(api: &Api, namespace: &str, mut spec: ForecastSpec) -> Result<ForecastStatus, ForecastError> {
    let mut all = ForecastStatus::default();
    while !spec.workloads.is_empty() || !spec.local_queues.is_empty() {
        let rest = spec.workloads.split_off(spec.workloads.len().min(MOST_UIDS));
        let mut status = ask_once(api, namespace, &spec).await?;
        all.at = all.at.or(status.at);
        all.estimates.append(&mut status.estimates);
        all.budgets.append(&mut status.budgets);
        spec = ForecastSpec { workloads: rest, local_queues: Vec::new() };
    }
    Ok(all)
}

async fn ask_once(api: &Api, namespace: &str, spec: &ForecastSpec) -> Result<ForecastStatus, ForecastError> {
    let kind = forecast::KIND;
    let url = format!("{}?dryRun=All", kind.collection_path(namespace));
    let body = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": "berth"}, "spec": spec});
    let answer = api.call(Method::POST, &url, (CONTENT_TYPE, "application/json"), body.to_string().into()).await?;
    let Forecast { status, .. } =
        serde_json::from_str(&answer).map_err(|cause| ForecastError::Unanswered(cause.to_string()))?;
    status.at.is_some().then_some(status).ok_or(ForecastError::NoManager)
}
