//! What a round is planned from.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use berth_api::{FlyteWorkflow, Meta, syntax::SyntaxError, workflow::WorkflowPackage};
use berth_flyte::{
    ReadError, WorkflowExt,
    compile::{CompileError, Reference},
    execution::Settings,
    graph::Definition,
    library::Library,
    proto::{Literal, LiteralMap, WorkflowExecutionIdentifier},
    registry,
    status::Failure,
};
use berth_nodes::HealthPolicy;
use berth_runtime::ApiError;
use berth_store::{Path, Root, StorageError};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    children::Children,
    plugin::{Plugin, plugins_for},
    query::{Answer, Query},
    step::Stop,
};
use crate::config::Config;

pub(crate) struct Observed<'a> {
    pub(crate) meta: &'a Meta,
    pub(crate) execution: &'a Result<Execution, SpecError>,
    /// Nothing if flyteadmin is not told of it.
    pub(crate) reported_as: Option<&'a WorkflowExecutionIdentifier>,
    pub(crate) children: &'a Children,
    pub(crate) fetched: &'a Fetched,
    pub(crate) config: &'a Config,
    pub(crate) health: &'a HealthPolicy,
    pub(crate) root: &'a Root,
    pub(crate) now: Timestamp,
}

/// The part of the object that does not change as it runs.
pub(crate) struct Execution {
    pub(crate) settings: Settings,
    /// Nothing if the closure is offloaded.
    pub(crate) definition: Option<Arc<Definition>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SpecError {
    #[error("metadata.name: {0}")]
    Name(#[from] SyntaxError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("it has both inputs and offloadedInputs")]
    TwoInputs,
}

impl Execution {
    pub(crate) fn of(
        object: &FlyteWorkflow,
        definition: impl FnOnce() -> Result<Arc<Definition>, ReadError>,
    ) -> Result<Self, SpecError> {
        berth_api::syntax::label_value(&object.metadata.name)?;
        let settings = object.settings()?;
        if settings.inputs.is_some() && !settings.offloaded_inputs.is_empty() {
            return Err(SpecError::TwoInputs);
        }
        let definition = settings.workflow_closure_reference.is_empty().then(definition).transpose()?;
        Ok(Self { settings, definition })
    }
}

/// What has been looked up for the planner, and what became of its earlier plans.
#[derive(Default)]
pub(crate) struct Fetched {
    pub(crate) blobs: HashMap<Path, Result<Option<Arc<Blob>>, StorageError>>,
    /// The files in each, oldest first.
    pub(crate) folders: HashMap<Path, Vec<Path>>,
    pub(crate) pod_templates: HashMap<String, Option<Value>>,
    /// By the type of task.
    pub(crate) plugins: HashMap<String, Result<&'static Plugin, OperatorError>>,
    /// The registered package that holds each, if any does.
    pub(crate) packages: HashMap<Reference, Option<WorkflowPackage>>,
    /// By cache key and node, whether the node may fill that entry.
    pub(crate) reservations: HashMap<(String, String), bool>,
    /// Of pods, Workloads and child executions, by name.
    pub(crate) refusals: HashMap<String, Refusal>,
    pub(crate) answers: HashMap<Query, Answer>,

    // The rest outlives a reconcile.
    /// Compiled from the blobs at these paths.
    pub(crate) definitions: HashMap<Path, Arc<Definition>>,
    /// The pods whose launch this process has marked in the store, and that have not been created.
    pub(crate) marked: HashSet<String>,
    pub(crate) quota_backoff: Option<QuotaBackoff>,
    /// What flyteadmin had no answer to yet, and when to ask again.
    pub(crate) polls: HashMap<Query, Timestamp>,
    /// Why flyteadmin refuses the events of a node, by its unique id.
    pub(crate) rejected: HashMap<String, String>,
}

impl Fetched {
    pub(crate) fn end_reconcile(&mut self) {
        let Self { definitions, marked, quota_backoff, polls, rejected, .. } = std::mem::take(self);
        *self = Self { definitions, marked, quota_backoff, polls, rejected, ..Self::default() };
    }

    pub(crate) fn bytes(&self) -> usize {
        let blobs = self.blobs.values().flatten().flatten().map(|blob| blob.bytes.len());
        let packages = self.packages.values().flatten().map(|package| package.spec.data.0.len());
        blobs.chain(packages).chain(self.answers.values().map(Answer::bytes)).sum()
    }

    pub(super) fn holder_of(&self, wanted: &Reference) -> Result<Option<Library>, CompileError> {
        let found = self.packages.get(wanted).ok_or_else(|| CompileError::NotLookedUp(wanted.clone()))?;
        let opened = found.as_ref().map(registry::open).transpose()?;
        Ok(opened.map(|(package, registration)| package.to_library(&registration)))
    }

    /// Roughly what the blobs come to once they are decoded. Two bytes can stand for a whole literal.
    pub(crate) fn decoded_bytes(&self) -> usize {
        let messages = |blob: &Arc<Blob>| *blob.messages.get_or_init(|| berth_flyte::count_messages(&blob.bytes));
        self.bytes() + self.blobs.values().flatten().flatten().map(messages).sum::<usize>() * size_of::<Literal>()
    }
}

/// Why no operator can run a type of task.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum OperatorError {
    #[error("a task of type {0} needs {needed}, which this cluster does not have", needed = operators_for(.0))]
    NotInstalled(String),
    #[error("the type {0} is not in the manager's workflow.distributedTypes")]
    SwitchedOff(String),
    #[error(transparent)]
    Refused(ApiError),
}

fn operators_for(task_type: &str) -> String {
    let name = |Plugin { operator, kind, .. }: &Plugin| format!("{operator} ({} {})", kind.api_version, kind.name);
    plugins_for(task_type).map(name).collect::<Vec<_>>().join(" or ")
}

#[derive(Debug, Default)]
pub(crate) struct Blob {
    pub(crate) bytes: Vec<u8>,
    /// Decoded once, however many nodes read it.
    pub(crate) literals: OnceLock<Result<Arc<LiteralMap>, prost::DecodeError>>,
    pub(crate) digest: OnceLock<String>,
    messages: OnceLock<usize>,
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    /// It exists and is ours, and the watch has yet to say so.
    NotYetCached,
    /// Another's pod has the name.
    NameTaken,
    /// The node that its Workload has takes no pod, and the scheduler has yet to find another.
    NoPlace,
    Rejected(Rejection, String),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rejection {
    Invalid,
    TooLarge,
    Forbidden,
    /// It asks for more than all of a ResourceQuota.
    ExceedsQuota,
}

impl Rejection {
    pub(super) fn stop(self, message: &str) -> Stop {
        match self {
            Self::Invalid => Stop::user("BadTaskFormat", message),
            Self::TooLarge => Stop::user("EntityTooLarge", message),
            Self::Forbidden => Stop::Retry(Failure::user("RuntimeFailure", message)),
            Self::ExceedsQuota => Stop::user("ResourceRequestsExceedLimits", message),
        }
    }
}

/// No pod is created for a while, because a ResourceQuota is full.
#[derive(Clone, Debug)]
pub(crate) struct QuotaBackoff {
    pub(crate) until: Timestamp,
    pub(crate) refusals: u32,
    pub(crate) quota: String,
}
