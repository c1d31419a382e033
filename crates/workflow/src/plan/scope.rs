//! The graph that is being walked, and a node or a task within it.

use berth_flyte::{
    graph::{Definition, Graph, Node, NodeKind},
    names::START_NODE,
    proto::TaskTemplate,
    status::Nodes,
};
use berth_store::Path;

use super::context::{NodeContext, Parent};

pub(super) struct Scope<'a> {
    pub(super) definition: &'a Definition,
    pub(super) graph: &'a Graph,
    pub(super) parent: Parent,
    pub(super) inputs: Path,
    pub(super) outputs: Path,
}

impl Scope<'_> {
    pub(super) fn subject<'a>(&'a self, node: &'a Node, ctx: &'a NodeContext) -> Subject<'a> {
        Subject { node, work: self.definition.kind_of(node).ok(), ctx }
    }

    /// Nothing if the node has not succeeded.
    pub(super) fn outputs_of(&self, id: &str, nodes: &Nodes) -> Option<Path> {
        if id == START_NODE {
            return Some(self.inputs.clone());
        }
        nodes.get(id).filter(|status| status.phase.has_outputs()).map(|status| self.parent.child(id).outputs(status))
    }
}

/// The node that an event is about.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) node: &'a Node,
    pub(super) work: Option<NodeKind<'a>>,
    pub(super) ctx: &'a NodeContext,
}

impl Subject<'_> {
    pub(super) fn template(&self) -> Option<&TaskTemplate> {
        if let Some(NodeKind::Task(_, template)) = self.work { Some(template) } else { None }
    }
}

pub(super) struct Task<'a> {
    pub(super) key: &'a str,
    pub(super) template: &'a TaskTemplate,
    pub(super) node: &'a Node,
    /// The id of the graph that it is in.
    pub(super) workflow: &'a str,
    pub(super) ctx: &'a NodeContext,
}
