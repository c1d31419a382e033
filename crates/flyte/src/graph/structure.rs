//! Checks that graphs can be walked, whoever wrote them, and puts their nodes in order.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    definition::{Branch, Definition, Graph, Node, NodeKind, RUN_TO_COMPLETION},
    error::{GraphError, MAX_DEPTH, MAX_NODES},
};
use crate::{
    condition,
    names::{DYNAMIC_NODE, END_NODE, START_NODE},
    proto::Binding,
};

impl Definition {
    /// Refuses unknown references, cycles and what is over the limits, and fills in what walking needs.
    pub fn prepare(mut self) -> Result<Self, GraphError> {
        if self.spec.nodes.is_empty() {
            return Err(GraphError::Empty);
        }
        for graph in std::iter::once(&mut self.spec).chain(self.sub_workflows.values_mut()) {
            graph.prepare().map_err(|cause| GraphError::InWorkflow(graph.id.clone(), cause.into()))?;
        }
        let count = self.all_nodes().filter(|node| !is_start_or_end(&node.id)).count();
        if count > MAX_NODES {
            return Err(GraphError::TooManyNodes(count));
        }
        self.descend(&self.spec, 0, &mut BTreeSet::new())?;
        Ok(self)
    }

    /// `seen` keeps a graph that many nodes call from being visited more than once for each depth.
    fn descend(
        &self,
        graph: &Graph,
        depth: usize,
        seen: &mut BTreeSet<(*const Graph, usize)>,
    ) -> Result<(), GraphError> {
        if !seen.insert((graph, depth)) {
            return Ok(());
        }
        let nodes = graph.order.iter().filter_map(|id| graph.nodes.get(id));
        nodes.chain(&graph.on_failure).try_for_each(|node| self.visit(graph, node, depth, seen))
    }

    fn visit(
        &self,
        graph: &Graph,
        node: &Node,
        depth: usize,
        seen: &mut BTreeSet<(*const Graph, usize)>,
    ) -> Result<(), GraphError> {
        let at =
            |cause| GraphError::InNode { workflow: graph.id.clone(), node: node.id.clone(), cause: Box::new(cause) };
        if depth > MAX_DEPTH {
            return Err(at(GraphError::TooDeep));
        }
        match self.kind_of(node).map_err(at)? {
            NodeKind::SubWorkflow(inner) => self.descend(inner, depth + 1, seen),
            NodeKind::Array(array) if array.node.branch.is_some() => Err(at(GraphError::MappedBranch)),
            NodeKind::Array(array) => self.visit(graph, &array.node, depth + 1, seen),
            NodeKind::Branch(branch) => {
                let is_bound = |name: &&str| node.input_bindings.iter().any(|binding| binding.var == *name);
                let mut named = branch.cases().flat_map(|case| condition::variables(&case.condition));
                if let Some(name) = named.find(|name| !is_bound(name)) {
                    return Err(at(GraphError::UnboundCondition(name.to_owned())));
                }
                let mut children = branch.children().filter_map(|id| graph.nodes.get(id));
                children.try_for_each(|child| self.visit(graph, child, depth + 1, seen))
            }
            _ => Ok(()),
        }
    }
}

fn is_start_or_end(id: &str) -> bool {
    id == START_NODE || id == END_NODE
}

/// An id names a folder of the store.
fn check_id(id: &str) -> Result<(), GraphError> {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && (1..=200).contains(&id.len()) && !id.starts_with('.') && id != DYNAMIC_NODE {
        return Ok(());
    }
    Err(GraphError::BadId(id.to_owned()))
}

fn producers(bindings: &[Binding]) -> impl Iterator<Item = &String> {
    bindings.iter().flat_map(Binding::promises).map(|promise| &promise.node_id)
}

impl Graph {
    fn prepare(&mut self) -> Result<(), GraphError> {
        if !["", "FAIL_IMMEDIATELY", RUN_TO_COMPLETION].contains(&self.on_failure_policy.as_str()) {
            return Err(GraphError::UnknownPolicy(self.on_failure_policy.clone()));
        }
        if let Some(end) = self.nodes.get(END_NODE).filter(|_| self.output_bindings.is_empty()) {
            self.output_bindings.clone_from(&end.input_bindings);
        }
        if let Some(handler) = &self.on_failure {
            check_id(&handler.id)?;
            self.nodes.remove(&handler.id);
        }
        for (id, node) in &mut self.nodes {
            check_id(id)?;
            node.id.clone_from(id);
        }
        let parents = self.parents()?;
        let mut needs = self.needs(&parents)?;
        self.order = self.sorted(&parents, &needs)?;
        for (id, node) in &mut self.nodes {
            node.needs = needs.remove(id).into_iter().flatten().collect();
        }
        Ok(())
    }

    /// The branch that holds each of the branches' children.
    fn parents(&self) -> Result<BTreeMap<String, String>, GraphError> {
        let mut parents = BTreeMap::new();
        for node in self.nodes.values().chain(&self.on_failure) {
            for child in node.branch.iter().flat_map(Branch::children) {
                if !self.nodes.contains_key(child) || is_start_or_end(child) {
                    return Err(GraphError::NoChild { branch: node.id.clone(), child: child.clone() });
                }
                if parents.insert(child.clone(), node.id.clone()).is_some() {
                    return Err(GraphError::SharedChild(child.clone()));
                }
            }
        }
        Ok(parents)
    }

    /// Edges, and the producers of inputs even where an edge is missing.
    fn needs(&self, parents: &BTreeMap<String, String>) -> Result<BTreeMap<String, BTreeSet<String>>, GraphError> {
        let downstream = if self.edges.downstream.is_empty() { &self.connections } else { &self.edges.downstream };
        let forward = downstream.iter().flat_map(|(from, all)| all.iter().map(move |to| (to.as_str(), from)));
        let backward = self.edges.upstream.iter().flat_map(|(to, all)| all.iter().map(move |from| (to.as_str(), from)));
        let consumers = self.nodes.values().chain(&self.on_failure).map(|node| (&*node.id, &node.input_bindings));
        let consumers = consumers.chain([(END_NODE, &self.output_bindings)]);
        let promised = consumers.flat_map(|(to, bindings)| producers(bindings).map(move |from| (to, from)));

        let mut needs = BTreeMap::<_, BTreeSet<_>>::new();
        for (to, from) in forward.chain(backward).chain(promised) {
            if from == START_NODE || parents.get(to) == Some(from) {
                continue;
            }
            if !self.nodes.contains_key(from) || from == END_NODE {
                return Err(GraphError::NoUpstream { node: to.to_owned(), upstream: from.clone() });
            }
            if to != END_NODE && self.node(to).is_none() {
                return Err(GraphError::NoDownstream { node: from.clone(), downstream: to.to_owned() });
            }
            needs.entry(to.to_owned()).or_default().insert(from.clone());
        }
        Ok(needs)
    }

    fn sorted(
        &self,
        parents: &BTreeMap<String, String>,
        needs: &BTreeMap<String, BTreeSet<String>>,
    ) -> Result<Vec<String>, GraphError> {
        // A branch ends only after its child, so it takes on the child's needs.
        let outermost = |id: &str| {
            let chain = std::iter::successors(self.node(id), |node| self.node(parents.get(&node.id)?));
            chain.take(MAX_DEPTH + 2).last().map_or("", |node| node.id.as_str())
        };
        let is_top = |id: &&str| !is_start_or_end(id) && !parents.contains_key(*id);
        let mut awaited: BTreeMap<_, _> =
            self.nodes.keys().map(String::as_str).filter(is_top).map(|id| (id, BTreeSet::new())).collect();
        let mut followers = BTreeMap::<_, Vec<_>>::new();
        for (to, from) in needs.iter().flat_map(|(to, all)| all.iter().map(move |from| (to, from))) {
            let (to, from) = (outermost(to), outermost(from));
            if awaited.get_mut(to).is_some_and(|awaited| awaited.insert(from)) {
                followers.entry(from).or_default().push(to);
            }
        }

        // Shorter ids first, which puts n2 before n10.
        let ready = awaited.iter().filter(|(_, awaited)| awaited.is_empty());
        let mut ready: BTreeSet<_> = ready.map(|(id, _)| (id.len(), *id)).collect();
        let mut order = Vec::new();
        while let Some((_, id)) = ready.pop_first() {
            awaited.remove(id);
            order.push(id.to_owned());
            for follower in followers.remove(id).unwrap_or_default() {
                if awaited.get_mut(follower).is_some_and(|awaited| awaited.remove(id) && awaited.is_empty()) {
                    ready.insert((follower.len(), follower));
                }
            }
        }
        // Going backwards from any node that is left leads into the cycle.
        let back = |id: &&str| awaited.get(id)?.first().copied();
        match std::iter::successors(awaited.keys().next().copied(), back).take(awaited.len() + 1).last() {
            Some(id) => Err(GraphError::Cycle(id.to_owned())),
            None => Ok(order),
        }
    }
}
