use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use berth_api::Key;
use berth_flyte::proto::WorkflowExecutionIdentifier;
use berth_flyteadmin::{
    Client, Error, Rpc,
    proto::admin::{Execution, WorkflowExecutionGetRequest},
};
use berth_runtime::{Counters, Metrics, WorkQueue};
use parking_lot::Mutex;

use crate::error::ReconcileError;

/// Calls for one workflow.
pub(super) const AT_ONCE: usize = 8;

pub(crate) struct Admin {
    client: Client,
    is_down: AtomicBool,
    probe: tokio::sync::Mutex<()>,
    /// By parent, the child executions that have ended here since its last reconcile.
    ended: Mutex<HashMap<Key, Vec<String>>>,
    queue: WorkQueue,
    calls: Counters,
}

impl Admin {
    pub(crate) fn new(client: Client, queue: WorkQueue, metrics: &Metrics) -> Self {
        Self {
            client,
            is_down: AtomicBool::new(false),
            probe: tokio::sync::Mutex::default(),
            ended: Mutex::default(),
            queue,
            calls: metrics.counters("berth_workflow_flyteadmin_calls", "Calls to flyteadmin for workflows."),
        }
    }

    /// Spares a parent the wait for its next poll.
    pub(crate) fn wake_parent(&self, parent: Key, child: &str) {
        self.ended.lock().entry(parent.clone()).or_default().push(child.to_owned());
        self.queue.add(parent);
    }

    pub(crate) fn take_ended_children(&self, parent: &Key) -> Vec<String> {
        self.ended.lock().remove(parent).unwrap_or_default()
    }

    /// While it is down, one workflow at a time finds out whether it still is, so that the workers do not all wait.
    pub(super) async fn ensure_up(&self, id: &WorkflowExecutionIdentifier) -> Result<(), ReconcileError> {
        if !self.is_down.load(Relaxed) {
            return Ok(());
        }
        let _turn = self.probe.try_lock().map_err(|_| ReconcileError::AdminStillDown)?;
        self.execution(id).await.map(drop).map_err(ReconcileError::AdminUnavailable)
    }

    pub(super) async fn call<R: Rpc>(&self, request: R) -> Result<R::Response, Error> {
        let answer = self.client.call(request).await;
        let result = match &answer {
            Ok(_) => "ok",
            Err(error) if error.is_answer() => "refused",
            Err(_) => "unanswered",
        };
        self.is_down.store(answer.as_ref().is_err_and(|error| !error.is_answer()), Relaxed);
        self.calls.inc(&[("method", R::METHOD), ("result", result)]);
        answer
    }

    /// Nothing if there is no such thing.
    pub(super) async fn get<R: Rpc>(&self, request: R) -> Result<Option<R::Response>, Error> {
        match self.call(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub(super) async fn execution(&self, id: &WorkflowExecutionIdentifier) -> Result<Option<Execution>, Error> {
        self.get(WorkflowExecutionGetRequest { id: Some(id.clone()) }).await
    }

    /// A flyteadmin that has lost its database, or that turns down the login, refuses everything. That is an outage
    /// too, and a plain read tells it from an objection to one request.
    pub(super) async fn classify(&self, id: &WorkflowExecutionIdentifier, error: Error) -> ReconcileError {
        match error.is_outage() || self.execution(id).await.is_err() {
            true => ReconcileError::AdminUnavailable(error),
            false => ReconcileError::Admin(error),
        }
    }
}
