use crate::{condition::ConditionError, graph::GraphError};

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
