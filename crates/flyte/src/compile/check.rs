//! Checks that every input is bound, and to something of its type.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    entities::Entities,
    error::{CompileError, TypeError},
};
use crate::{
    binding::split_index,
    condition,
    graph::{Definition, Graph, Node, NodeKind},
    names::START_NODE,
    proto::{
        Binding, BindingData, Literal, LiteralType, OutputReference, TypedInterface, Variables, WorkflowTemplate,
        binding_data::Value as Data, literal, literal_type::Type, promise_attribute::Value as Step,
    },
};

/// The default type stands for one that is not known.
type Types = BTreeMap<String, LiteralType>;

/// Among the outputs of a node that may have any, since only flyteadmin knows them.
const ANY: &str = "*";

fn types_of(variables: &Variables) -> Types {
    variables.iter().map(|(name, variable)| (name.clone(), variable.r#type.clone().unwrap_or_default())).collect()
}

fn output<'a>(outputs: &'a Types, name: &str) -> Option<&'a LiteralType> {
    outputs.get(name).or_else(|| outputs.get(ANY))
}

/// The definition has been prepared, so it has no cycle and is not too deep.
pub(super) fn types(
    definition: &Definition,
    primary: &WorkflowTemplate,
    entities: &Entities,
) -> Result<(), CompileError> {
    let inner = definition.sub_workflows.iter().filter_map(|(key, graph)| Some((graph, entities.workflows.get(key)?)));
    for (graph, template) in std::iter::once((&definition.spec, primary)).chain(inner) {
        let checker = Checker { definition, entities, graph, outputs: BTreeMap::new() };
        let name = template.id.as_ref().map_or("", |id| &id.name);
        checker
            .graph(template.interface.as_ref())
            .map_err(|cause| CompileError::InWorkflow(name.to_owned(), cause.into()))?;
    }
    Ok(())
}

struct Checker<'a> {
    definition: &'a Definition,
    entities: &'a Entities,
    graph: &'a Graph,
    /// Of the nodes that have been checked.
    outputs: BTreeMap<&'a str, Types>,
}

impl<'a> Checker<'a> {
    fn graph(mut self, interface: Option<&TypedInterface>) -> Result<(), CompileError> {
        self.outputs.insert(START_NODE, interface.map(|both| types_of(both.inputs())).unwrap_or_default());
        let graph = self.graph;
        for node in graph.order.iter().filter_map(|id| graph.nodes.get(id)).chain(&graph.on_failure) {
            let outputs = self.node(node)?;
            self.outputs.insert(&node.id, outputs);
        }
        let wanted = interface.map(|both| types_of(both.outputs()));
        self.bindings("output", &graph.output_bindings, wanted.as_ref())?;
        Ok(())
    }

    /// Returns its outputs.
    fn node(&self, node: &'a Node) -> Result<Types, CompileError> {
        let at = |cause| CompileError::InNode(node.id.clone(), Box::new(cause));
        let (wanted, outputs) = self.interface(node).map_err(at)?;
        let given = self.bindings("input", &node.input_bindings, wanted.as_ref()).map_err(|cause| at(cause.into()))?;
        let mut outputs = match self.definition.kind_of(node)? {
            NodeKind::Approve(_) => given,
            NodeKind::Branch(branch) => {
                let mut conditions = branch.cases().map(|case| &case.condition);
                conditions.try_for_each(|it| condition::check(it, &given)).map_err(|cause| at(cause.into()))?;
                let children = branch.children().filter_map(|id| self.graph.nodes.get(id));
                let mut all = children.map(|child| self.node(child)).collect::<Result<Vec<_>, _>>()?;
                all.sort_by_key(|outputs| !outputs.contains_key(ANY));
                let mut common = all.pop().unwrap_or_default();
                for (name, r#type) in &mut common {
                    if all.iter().filter_map(|other| other.get(name)).any(|other| !r#type.accepts(other)) {
                        *r#type = LiteralType::default();
                    }
                }
                common.retain(|name, _| all.iter().all(|other| output(other, name).is_some()));
                common
            }
            _ => outputs,
        };
        for alias in &node.output_alias {
            let r#type =
                output(&outputs, &alias.var).ok_or_else(|| at(TypeError::UnknownAlias(alias.var.clone()).into()))?;
            outputs.insert(alias.alias.clone(), r#type.clone());
        }
        Ok(outputs)
    }

    /// The inputs, unless any will do, and the outputs.
    fn interface(&self, node: &Node) -> Result<(Option<Types>, Types), CompileError> {
        Ok(match self.definition.kind_of(node)? {
            NodeKind::Task(_, task) => (Some(types_of(task.inputs())), types_of(task.outputs())),
            NodeKind::SubWorkflow(graph) => {
                let key = node.workflow.as_ref().and_then(|call| call.sub_workflow_ref.as_ref());
                let interface = key.and_then(|key| self.entities.workflows.get(key)?.interface.as_ref());
                (interface.map(|both| types_of(both.inputs())), types_of(&graph.outputs.variables))
            }
            NodeKind::Signal(signal) => {
                (None, [(signal.output_variable_name.clone(), signal.r#type.clone().unwrap_or_default())].into())
            }
            NodeKind::Array(array) => {
                let (mut inputs, mut outputs) = self.interface(&array.node)?;
                let is_own = |name: &String| array.node.input_bindings.iter().any(|binding| binding.var == *name);
                if let Some(inputs) = &mut inputs {
                    inputs.retain(|name, _| !is_own(name));
                }
                // A mapped task already declares lists.
                if array.node.task.is_empty() {
                    let mapped = inputs.iter_mut().flatten().filter(|(name, _)| !array.bound_inputs.contains(name));
                    mapped.chain(&mut outputs).for_each(|(_, item)| *item = LiteralType::list_of(item.clone()));
                }
                (inputs, outputs)
            }
            NodeKind::LaunchPlan(_) => (None, [(ANY.to_owned(), LiteralType::default())].into()),
            NodeKind::Branch(_) | NodeKind::Sleep(_) | NodeKind::Approve(_) => (None, Types::new()),
        })
    }

    /// Returns the types that are given.
    fn bindings(&self, side: &'static str, bindings: &[Binding], wanted: Option<&Types>) -> Result<Types, TypeError> {
        let (mut given, anything) = (Types::new(), LiteralType::default());
        for Binding { var, binding } in bindings {
            let r#type = wanted.map_or(Some(&anything), |wanted| wanted.get(var));
            let r#type = r#type.ok_or_else(|| TypeError::Unknown { side, var: var.clone() })?;
            let found = binding.as_ref().ok_or(TypeError::Unbound).and_then(|data| self.data(data, r#type));
            let found = found.map_err(|cause| TypeError::InBinding { side, var: var.clone(), cause: cause.into() })?;
            // A condition that names one value twice binds it twice.
            if given.insert(var.clone(), found).is_some() && wanted.is_some() {
                return Err(TypeError::BoundTwice { side, var: var.clone() });
            }
        }
        let names: BTreeSet<_> = wanted.into_iter().flat_map(Types::keys).collect();
        match names.into_iter().find(|name| !given.contains_key(*name)) {
            Some(name) => Err(TypeError::Missing { side, var: name.clone() }),
            None => Ok(given),
        }
    }

    fn data(&self, data: &BindingData, wanted: &LiteralType) -> Result<LiteralType, TypeError> {
        let (items, is_list): (Vec<_>, _) = match data.value.as_ref().ok_or(TypeError::Unbound)? {
            Data::Collection(list) => (list.bindings.iter().collect(), true),
            Data::Map(map) => (map.bindings.values().collect(), false),
            Data::OffloadedMetadata(_) => return Ok(LiteralType::default()),
            Data::Scalar(scalar) => {
                let literal = Literal::from(literal::Value::Scalar(scalar.clone().into()));
                let mismatch = || TypeError::WrongConstant { value: literal.to_json(), wanted: wanted.to_string() };
                return wanted.holds(&literal).then(LiteralType::default).ok_or_else(mismatch);
            }
            Data::Promise(promise) => {
                let found = self.promised(promise)?;
                if wanted.accepts(&found) {
                    return Ok(found);
                }
                let (node, var) = (promise.node_id.clone(), promise.var.clone());
                return Err(TypeError::WrongPromise {
                    wanted: wanted.to_string(),
                    node,
                    var,
                    found: found.to_string(),
                });
            }
        };
        let found = if is_list { "list" } else { "map" };
        let mut outcome = Err(TypeError::WrongCollection { wanted: wanted.to_string(), found });
        for variant in wanted.variants() {
            let item = match (&variant.r#type, is_list) {
                (Some(Type::CollectionType(item)), true) | (Some(Type::MapValueType(item)), false) => item,
                (None, _) => variant,
                _ => continue,
            };
            outcome = outcome.or_else(|_| items.iter().try_for_each(|each| self.data(each, item).map(drop)));
        }
        outcome.map(|()| LiteralType::default())
    }

    fn promised(&self, promise: &OutputReference) -> Result<LiteralType, TypeError> {
        let (node, (var, index)) = (promise.node_id.as_str(), split_index(&promise.var));
        let outputs = self.outputs.get(node).ok_or_else(|| TypeError::InsideBranch(node.to_owned()))?;
        let mut found = output(outputs, var).ok_or_else(|| match node {
            START_NODE => TypeError::NoInput(var.to_owned()),
            _ => TypeError::NoOutput { node: node.to_owned(), var: var.to_owned() },
        })?;
        let index = index.map(Step::IntValue);
        for step in index.iter().chain(promise.attr_path.iter().filter_map(|step| step.value.as_ref())) {
            let field = |name| found.structure.as_ref().and_then(|structure| structure.dataclass_type.get(name));
            found = match (&found.r#type, step) {
                (Some(Type::CollectionType(item)), Step::IntValue(_))
                | (Some(Type::MapValueType(item)), Step::StringValue(_)) => item,
                (_, Step::StringValue(name)) if field(name).is_some() => field(name).unwrap_or(found),
                _ => return Ok(LiteralType::default()),
            };
        }
        Ok(found.clone())
    }
}
