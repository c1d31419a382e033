//! The calls to flyteadmin: the events that a round has planned, and the questions that it has asked.
//!
//! A round's status counts only once its events are delivered, and until then the workflow waits. So the stored status
//! is never ahead of flyteadmin, and a new manager that works it out again sends again whatever may be missing.

mod config;
mod deliver;
mod enquire;
mod reply;

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use berth_api::Key;
use berth_flyte::proto::{
    WorkflowExecutionIdentifier,
    admin::{Execution, WorkflowExecutionGetRequest},
};
use berth_runtime::{
    Counters, Metrics, WorkQueue,
    flyteadmin::{Connection, Error},
};
use parking_lot::Mutex;
use prost::Message;

pub(crate) use self::{
    config::{Config, StorePrefix},
    deliver::Unreported,
    enquire::{Answer, Launch, Outputs, Question},
};
use crate::apply::Fault;

/// Calls for one workflow.
const AT_ONCE: usize = 8;

pub(crate) struct Admin {
    connection: Connection,
    is_down: AtomicBool,
    probe: tokio::sync::Mutex<()>,
    /// By parent, the child executions that have ended here since its last pass.
    ended: Mutex<HashMap<Key, Vec<String>>>,
    queue: WorkQueue,
    calls: Counters,
}

impl Admin {
    pub(crate) fn new(connection: Connection, queue: WorkQueue, metrics: &Metrics) -> Self {
        Self {
            connection,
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
    async fn ensure_up(&self, id: &WorkflowExecutionIdentifier) -> Result<(), Fault> {
        if !self.is_down.load(Relaxed) {
            return Ok(());
        }
        let _turn = self.probe.try_lock().map_err(|_| Fault::AdminAway("it did not answer the last call".into()))?;
        self.execution(id).await.map(drop).map_err(|error| Fault::AdminAway(error.to_string()))
    }

    async fn call<T: Message + Default>(&self, method: &'static str, request: &impl Message) -> Result<T, Error> {
        let answer = self.connection.call(method, request).await;
        self.is_down.store(matches!(answer, Err(Error::Unanswered(_))), Relaxed);
        let result = match &answer {
            Ok(_) => "ok",
            Err(Error::Refused { .. }) => "refused",
            Err(Error::Unanswered(_)) => "unanswered",
        };
        self.calls.inc(&[("method", method.rsplit('/').next().unwrap_or_default()), ("result", result)]);
        answer
    }

    /// Nothing if there is no such thing.
    async fn get<T: Message + Default>(
        &self,
        method: &'static str,
        request: &impl Message,
    ) -> Result<Option<T>, Error> {
        self.call(method, request)
            .await
            .map(Some)
            .or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })
    }

    async fn execution(&self, id: &WorkflowExecutionIdentifier) -> Result<Option<Execution>, Error> {
        self.get("AdminService/GetExecution", &WorkflowExecutionGetRequest { id: Some(id.clone()) }).await
    }

    /// A flyteadmin that has lost its database, or that turns down the login, refuses everything. That is an outage
    /// too, and a plain read tells it from an objection to one request.
    async fn fault(&self, id: &WorkflowExecutionIdentifier, error: &Error) -> Fault {
        match reply::is_outage(error) || self.execution(id).await.is_err() {
            true => Fault::AdminAway(error.to_string()),
            false => Fault::Admin(error.to_string()),
        }
    }
}
