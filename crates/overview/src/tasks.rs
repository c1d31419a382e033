//! What each task of a workflow is waiting for.

use std::collections::{BTreeMap, HashMap};

use berth_api::{FlyteWorkflow, Meta};
use berth_flyte::{
    WorkflowExt,
    names::NODE_ANNOTATION,
    status::{NodePhase, NodeStatus, Nodes, Phase, WaitingOn},
};

use crate::{
    execution::Report,
    finding::Finding,
    model::Model,
    views::{Cause, Part, State},
    words::{clause, some_of},
    work::Work,
};

impl<'a> Model<'a> {
    /// A workflow that has no Workload at the moment.
    pub(crate) fn between_tasks(&self, work: &Work<'a>, workflow: &FlyteWorkflow) -> Finding<'a> {
        let status = match workflow.status() {
            Ok(status) => status,
            Err(cause) => return Finding::new(State::Blocked, Cause::Invalid, format!("It cannot be read: {cause}")),
        };
        let of_nodes = || {
            let (id, found) = first_message(work, &status.node_status)?;
            Some(Finding { reason: format!("Task {id}: {}", clause(&found.reason)), ..found })
        };
        if work.pods.iter().any(|pod| !pod.has_ended()) {
            self.of_pods(work, &work.pods, None)
        } else if status.phase == Phase::Ready && status.message.is_empty() {
            Finding::new(State::Waiting, Cause::NotYetTried, "The workflow controller has yet to start it")
                .remedy("If this lasts, check that Berth's manager runs, with workflow.storage.url set".to_owned())
        } else if status.error.is_none() && !status.message.is_empty() {
            // An outage holds up the whole workflow, whatever its nodes last waited for.
            Finding::new(State::Waiting, Cause::Other, &status.message)
        } else {
            of_nodes().unwrap_or_else(|| Finding::new(State::Running, None, &status.message))
        }
    }

    /// Its top-level nodes that have not ended, each after those that it needs, and then the inner ones.
    pub(crate) fn tasks(&self, work: &Work<'a>, workflow: &FlyteWorkflow) -> Vec<Part> {
        let (status, graph) = (workflow.status().unwrap_or_default(), workflow.definition().unwrap_or_default().spec);
        // An offloaded workflow's graph is not in its object.
        let ids: Vec<_> =
            if graph.order.is_empty() { status.node_status.keys().collect() } else { graph.order.iter().collect() };
        let (unstarted, mut parts) = (Box::default(), Vec::<Part>::new());
        let mut open = BTreeMap::<&str, usize>::new();
        for id in ids.into_iter().filter(|_| !status.phase.is_terminal()) {
            let (node, own) = (graph.node(id), status.node_status.get(id).unwrap_or(&unstarted));
            if own.phase.is_terminal() {
                continue;
            }
            let is_its =
                |meta: &Meta| meta.annotation(NODE_ANNOTATION).and_then(|path| path.split('/').next()) == Some(id);
            let workloads: Vec<_> = work.unfinished().filter(|workload| is_its(&workload.metadata)).collect();
            let pods: Vec<_> =
                work.pods.iter().copied().filter(|pod| is_its(&pod.metadata) && !pod.has_ended()).collect();
            let needs = node.iter().flat_map(|node| &node.needs).filter_map(|id| parts.get(*open.get(id.as_str())?));
            let needs: Vec<_> = needs
                .map(|part| format!("{}, which is {}", part.name, part.state.to_string().to_lowercase()))
                .collect();
            let found = self.most_urgent(work, &workloads, Some(id)).unwrap_or_else(|| match own.phase {
                NodePhase::NotYetStarted if !needs.is_empty() => {
                    Finding::new(State::Waiting, Cause::UpstreamTask, format!("It waits for {}", some_of(needs)))
                }
                NodePhase::NotYetStarted => Finding::new(State::Waiting, None, "It has not started yet"),
                _ if !pods.is_empty() => self.of_pods(work, &pods, None),
                _ => from_message(work, own)
                    .or_else(|| Some(first_message(work, &own.sub_node_status)?.1))
                    .unwrap_or(Finding::new(State::Running, None, "")),
            });
            let title = node.map(|node| &node.name).filter(|name| !name.is_empty() && *name != id);
            open.insert(id, parts.len());
            parts.push(part(id, title, found));
        }
        parts.extend(self.inner_tasks(work, workflow));
        parts
    }

    /// The nodes within others, where their own Workloads give a reason. A map speaks for all its items.
    fn inner_tasks(&self, work: &Work<'a>, workflow: &FlyteWorkflow) -> Vec<Part> {
        let mut within = HashMap::<&str, Vec<_>>::new();
        for workload in work.unfinished() {
            let own = workload.metadata.annotation(NODE_ANNOTATION);
            for path in std::iter::successors(own, |path| Some(path.rsplit_once('/')?.0)) {
                within.entry(path).or_default().push(workload);
            }
        }
        let nodes = Report::of(workflow, self.now).map(|report| report.nodes).unwrap_or_default();
        let explained = nodes.iter().filter(|node| !node.parent().is_empty()).filter_map(|node| {
            let found = self.most_urgent(work, within.get(node.path.as_str())?, Some(&node.path))?;
            let title = Some(&node.name).filter(|name| !name.is_empty() && *name != node.id());
            (!found.reason.is_empty()).then(|| part(&node.path, title, found))
        });
        explained.collect()
    }
}

fn part(path: &str, title: Option<&String>, Finding { state, cause, reason, .. }: Finding) -> Part {
    let name = title.map_or(path.to_owned(), |title| format!("{path} ({title})"));
    Part { path: path.to_owned(), name, state, cause, reason }
}

/// What the controller has said of a node that has not ended.
fn from_message<'a>(work: &Work, node: &NodeStatus) -> Option<Finding<'a>> {
    let message = Some(&node.message).filter(|message| !message.is_empty() && !node.phase.is_terminal())?;
    let Some(WaitingOn::Signal { id }) = &node.berth.waiting_on else {
        return Some(Finding::new(State::Waiting, Cause::Other, message));
    };
    let command = format!("berth workflow signal {} -n {} {id} VALUE", work.key.name(), work.key.namespace());
    Some(Finding::new(State::Blocked, Cause::Signal, message).remedy(format!("Answer it: {command}")))
}

/// The first node, at any depth, that has a message, with the id of the top-level node that it is in.
fn first_message<'a, 'n>(work: &Work, nodes: &'n Nodes) -> Option<(&'n str, Finding<'a>)> {
    let mut open = nodes.iter().filter(|(_, node)| !node.phase.is_terminal());
    open.find_map(|(id, node)| {
        Some((id.as_str(), from_message(work, node).or_else(|| Some(first_message(work, &node.sub_node_status)?.1))?))
    })
}
