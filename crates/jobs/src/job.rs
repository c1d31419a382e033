//! A job as an adapter reads it, whatever its kind.

use berth_api::{
    DecodeError, Finding,
    json::TypeError,
    kueue::{PodSet, Workload},
    spark::SettingError,
};
use berth_workload::{InjectError, template};
use jiff::SignedDuration;

/// Why a job cannot be read, started or stopped.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum JobError {
    #[error("metadata.annotations[{key}]: {value:?} is not {expected}")]
    Annotation { key: &'static str, value: String, expected: &'static str },
    #[error("managedBy: MultiKueue cannot send this kind to a worker, so nothing would run the job")]
    KindNotDispatched,
    #[error("{path}: its ClusterQueue has no MultiKueue check, so nothing would run the job")]
    QueueNotDispatched { path: String },
    /// By a rule of its declaration, in that rule's words.
    #[error("{0}")]
    Refused(String),
    #[error("{}", .0.join("; "))]
    InvalidWrapper(Vec<Finding>),
    #[error("{path}: is missing, and the declaration expects {expected} there")]
    Missing { path: String, expected: &'static str },
    #[error("{path}: is something else, and the declaration expects {expected} there")]
    WrongType { path: String, expected: &'static str },
    #[error("{path}: leads to something other than counts")]
    NotCounts { path: String },
    #[error("{path}: is not inside an object")]
    NotWritable { path: String },
    #[error("{path}: {pods} pods are too many")]
    TooManyPods { path: String, pods: u64 },
    #[error("spec: has none of the pod sets that the declaration expects")]
    NoPodSets,
    #[error("its controller has not made its {0}, whose pods it is charged for")]
    NoChild(String),
    #[error("its pods cannot be read from {0}, which the manager cluster must have too")]
    NoTemplate(String),
    #[error("its Workload has no pod set {0}")]
    PodSetNotFound(String),
    #[error("a Job has one pod set, and its Workload has {0}")]
    NotOnePodSet(usize),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(transparent)]
    Edit(#[from] TypeError),
    #[error(transparent)]
    Spark(#[from] SettingError),
    #[error(transparent)]
    Inject(#[from] InjectError),
}

impl JobError {
    /// Whether a change to some other object can end it, with no word to the job.
    pub(crate) fn is_of_another_object(&self) -> bool {
        matches!(self, Self::QueueNotDispatched { .. } | Self::NoTemplate(_))
    }

    /// Such an error is certainly the user's. Any other may be the declaration's.
    pub(crate) fn is_in_metadata(&self) -> bool {
        let path = match self {
            Self::Annotation { .. } => return true,
            Self::InvalidWrapper(errors) => errors.first().map(Finding::field),
            Self::Missing { path, .. } | Self::WrongType { path, .. } | Self::NotCounts { path } => Some(&**path),
            Self::Decode(error) => error.path(),
            _ => None,
        };
        path.and_then(|path| path.split('.').next()) == Some("metadata")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Job {
    pub(crate) roles: Vec<Role>,
    pub(crate) state: State,
    /// Whether its own status says that pods still run, or that its controller still means them to.
    pub(crate) active: bool,
    pub(crate) ready: bool,
    pub(crate) ending: Option<Ending>,
    /// A PriorityClass that goes before those of its templates; usually empty.
    pub(crate) priority_class: String,
    /// The seconds from its start after which its own controller ends it.
    pub(crate) deadline: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Role {
    /// Where the template stands in the job, for messages.
    pub(crate) field: String,
    pub(crate) pod_set: PodSet,
    /// The most pods that will run at once from now on. A kind that may rerun finished pods reports its full count.
    pub(crate) needed: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Held back, and as the user wrote it.
    Suspended,
    /// Held back, but it still shows that it ran.
    Stopping,
    Running,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ending {
    pub(crate) succeeded: bool,
    pub(crate) message: String,
    /// For how long its owner has asked for its pods to stay.
    pub(crate) keep: SignedDuration,
}

impl Ending {
    pub(crate) fn new(succeeded: bool, message: &str) -> Self {
        Self { succeeded, message: message.to_owned(), keep: SignedDuration::ZERO }
    }
}

impl Job {
    pub(crate) fn with_roles_of(self, workload: &Workload) -> Self {
        let role = |it: &PodSet| Role { field: "spec".into(), needed: it.count, pod_set: it.clone() };
        Self { roles: workload.spec.pod_sets.iter().map(role).collect(), ..self }
    }

    /// The pod sets, less the labels and annotations that a start adds.
    pub(crate) fn pod_sets(&self) -> Vec<PodSet> {
        let clean = |role: &Role| {
            let mut pods = role.pod_set.template.to_value();
            template::unmark(&mut pods);
            PodSet { template: (&pods).into(), ..role.pod_set.clone() }
        };
        self.roles.iter().map(clean).collect()
    }
}
