use std::fmt;

use crate::{condition::ConditionError, graph::GraphError, library::LibraryError};

/// A task or a launch plan, as the registered ones are looked up. With no version it is the newest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reference {
    pub name: String,
    pub version: Option<String>,
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.version.iter().try_for_each(|version| write!(f, " of version {version}"))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error(transparent)]
    Type(#[from] TypeError),
    #[error(transparent)]
    Condition(#[from] ConditionError),
    #[error("the closure has no workflow")]
    NoPrimary,
    #[error("two nodes have the id {0}")]
    DuplicateId(String),
    #[error("it is of no kind that Berth knows")]
    UnknownKind,
    #[error("there is no workflow {0}")]
    NoWorkflow(String),
    #[error("launch plan {0} is not among the definitions at hand")]
    NoLaunchPlan(String),
    #[error("there is no {0} {1}, in the package or registered in the namespace; see `berth workflow register`")]
    Unresolved(&'static str, Reference),
    #[error("{0} has not been looked up")]
    NotLookedUp(Reference),
    #[error("it refers to more than {0} registered packages")]
    TooManyPackages(usize),
    #[error("a package that it refers to cannot be read: {0}")]
    Library(#[from] LibraryError),
    #[error("the tasks of the nodes up to this one come to more than 128 MiB")]
    TasksTooLarge,
    #[error("it refers to no workflow")]
    EmptyCall,
    #[error("it maps nothing")]
    EmptyMap,
    #[error("its gate is empty")]
    EmptyGate,
    #[error("its branch has no case")]
    EmptyBranch,
    #[error("a case leads to no node")]
    EmptyCase,
    #[error("workflow {0}: {1}")]
    InWorkflow(String, Box<Self>),
    #[error("node {0}: {1}")]
    InNode(String, Box<Self>),
}

/// `side` is `input` or `output`.
#[derive(Debug, thiserror::Error)]
pub enum TypeError {
    #[error("there is no {side} {var:?}")]
    Unknown { side: &'static str, var: String },
    #[error("{side} {var} is missing")]
    Missing { side: &'static str, var: String },
    #[error("{side} {var} is bound twice")]
    BoundTwice { side: &'static str, var: String },
    #[error("{side} {var}: {cause}")]
    InBinding { side: &'static str, var: String, cause: Box<Self> },
    #[error("it is bound to nothing")]
    Unbound,
    #[error("{value} is not of type {wanted}")]
    WrongConstant { value: serde_json::Value, wanted: String },
    #[error("{wanted} is wanted, and {var} of node {node} is {found}")]
    WrongPromise { wanted: String, node: String, var: String, found: String },
    #[error("{wanted} is wanted, and a {found} is given")]
    WrongCollection { wanted: String, found: &'static str },
    #[error("node {0} is inside a branch")]
    InsideBranch(String),
    #[error("the workflow has no input {0:?}")]
    NoInput(String),
    #[error("node {node} has no output {var:?}")]
    NoOutput { node: String, var: String },
    #[error("it has no output {0:?}")]
    UnknownAlias(String),
}
