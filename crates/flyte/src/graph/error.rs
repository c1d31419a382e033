//! The limits on graphs, and why one cannot be run.

/// In all the graphs of one definition together.
pub const MAX_NODES: usize = 10_000;
/// Of sub-workflows, branches and maps within each other, in one definition.
pub const MAX_DEPTH: usize = 16;
/// The same in an execution, where dynamic tasks can recurse. The threads' stacks are sized for it.
pub const MAX_RUN_DEPTH: usize = 200;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum GraphError {
    #[error("the workflow has no nodes")]
    Empty,
    #[error("the workflow has {0} nodes, and the limit is {MAX_NODES}")]
    TooManyNodes(usize),
    #[error("it is nested more than {MAX_DEPTH} deep, or within itself")]
    TooDeep,
    #[error("{0:?} is not a failure policy")]
    UnknownPolicy(String),
    #[error("{0:?} is not a node id of up to 200 letters, digits, '.', '_' and '-'")]
    BadId(String),
    #[error("{0:?} is not a kind of node")]
    UnknownKind(String),
    /// A node lacks the field of its kind.
    #[error("its {0} is missing")]
    Incomplete(String),
    #[error("there is no task {0}")]
    NoTask(String),
    #[error("there is no sub-workflow {0}")]
    NoSubWorkflow(String),
    #[error("node {branch}: there is no node {child:?}")]
    NoChild { branch: String, child: String },
    #[error("node {0} is in more than one case of a branch")]
    SharedChild(String),
    #[error("a branch cannot be mapped")]
    MappedBranch,
    #[error("a condition names {0:?}, which is not one of its inputs")]
    UnboundCondition(String),
    #[error("node {node} refers to node {upstream:?}, which does not exist")]
    NoUpstream { node: String, upstream: String },
    #[error("node {node} leads to node {downstream:?}, which does not exist")]
    NoDownstream { node: String, downstream: String },
    #[error("node {0} is part of a cycle")]
    Cycle(String),
    #[error("workflow {0}: {1}")]
    InWorkflow(String, Box<Self>),
    #[error("workflow {workflow}: node {node}: {cause}")]
    InNode { workflow: String, node: String, cause: Box<Self> },
}
