//! A dynamic task's graph in the form that Flyte's console draws.

use std::collections::BTreeMap;

use super::entities::Entities;
use crate::{
    graph::{Definition, Graph},
    names::{END_NODE, START_NODE},
    proto::{
        CompiledTask, CompiledWorkflow, CompiledWorkflowClosure, ConnectionSet, DynamicJobSpec, Identifier, Node,
        WorkflowTemplate, connection_set::IdList, if_else_block, node::Target,
    },
};

/// `definition` is what `job` compiled to.
pub fn console_graph(job: DynamicJobSpec, id: Identifier, definition: &Definition) -> CompiledWorkflowClosure {
    let DynamicJobSpec { nodes, outputs, tasks, subworkflows } = job;
    let primary = WorkflowTemplate { id: Some(id), nodes, outputs, ..WorkflowTemplate::default() };
    let called = |template: WorkflowTemplate| {
        let graph = definition.sub_workflows.get(&Entities::default().key("WORKFLOW", template.id.as_ref()))?;
        Some(connect(template, graph))
    };
    CompiledWorkflowClosure {
        primary: Some(connect(primary, &definition.spec)),
        sub_workflows: subworkflows.into_iter().filter_map(called).collect(),
        tasks: tasks.into_iter().map(|task| CompiledTask { template: Some(task) }).collect(),
    }
}

fn connect(mut template: WorkflowTemplate, graph: &Graph) -> CompiledWorkflow {
    template.nodes.iter_mut().for_each(name_children);
    let ends = [(START_NODE, Vec::new()), (END_NODE, graph.output_bindings.clone())];
    template.nodes.splice(..0, ends.map(|(id, inputs)| Node { id: id.into(), inputs, ..Node::default() }));
    let lists = |links: &BTreeMap<String, Vec<String>>| {
        links.iter().map(|(id, ids)| (id.clone(), IdList { ids: ids.clone() })).collect()
    };
    let connections =
        ConnectionSet { downstream: lists(&graph.edges.downstream), upstream: lists(&graph.edges.upstream) };
    CompiledWorkflow { template: Some(template), connections: Some(connections) }
}

/// Gives a branch's children the ids that they run under.
fn name_children(node: &mut Node) {
    let Some(Target::BranchNode(branch)) = &mut node.target else { return };
    let Some(block) = &mut branch.if_else else { return };
    let cases = block.case.as_deref_mut().into_iter().chain(&mut block.other);
    let otherwise = match &mut block.default {
        Some(if_else_block::Default::ElseNode(child)) => Some(child),
        _ => None,
    };
    for child in cases.filter_map(|case| case.then_node.as_mut()).chain(otherwise) {
        child.id = format!("{}-{}", node.id, child.id);
        name_children(child);
    }
}
