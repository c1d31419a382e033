//! What a round asks of flyteadmin, and its answers.

use berth_flyte::{
    proto::{Literal, LiteralMap},
    status::Failure,
};
use berth_flyteadmin::proto::admin::ExecutionCreateRequest;
use prost::Message;

/// Messages are encoded, since they have no order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Query {
    Signal {
        id: String,
        r#type: Vec<u8>,
    },
    /// How the execution of this name has ended.
    Child(String),
    /// What a node of an earlier execution gave.
    Earlier {
        execution: String,
        node: String,
    },
    /// What the outputs of a launch plan are called.
    Interface(Vec<u8>),
}

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Absent,
    Value(Box<Literal>),
    Outputs(Outputs),
    Finished { inputs: LiteralMap, outputs: Outputs },
    Failed(Failure),
    Names(Vec<String>),
}

#[derive(Clone, Debug)]
pub(crate) struct Outputs {
    /// flyteadmin leaves them out if they are large, or if it cannot read them.
    pub(crate) values: LiteralMap,
    pub(crate) uri: String,
}

impl Answer {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Value(value) => value.encoded_len(),
            Self::Outputs(outputs) => outputs.values.encoded_len(),
            Self::Finished { inputs, outputs } => inputs.encoded_len() + outputs.values.encoded_len(),
            _ => 0,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Launch {
    pub(crate) request: ExecutionCreateRequest,
    /// The execution that is being recovered, and the node whose child there this one takes over from.
    pub(crate) earlier: Option<(String, String)>,
}
