//! Where an execution's decks are: the HTML reports that tasks leave beside their outputs.

use serde::Serialize;

use crate::{
    graph::{Definition, NodeKind},
    names::DYNAMIC_NODE,
    proto::TaskTemplate,
    status::{NodePhase, Nodes, Status},
};

const FILE: &str = "deck.html";

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Deck {
    pub node: String,
    pub uri: String,
}

fn makes_deck(task: &TaskTemplate) -> bool {
    task.metadata.as_ref().is_some_and(|metadata| metadata.generates_deck == Some(true))
}

/// Those of the top-level tasks that have run, which are known without the store.
pub fn expected(definition: &Definition, status: &Status) -> Vec<Deck> {
    let deck = |id: &String| {
        let Ok(NodeKind::Task(_, task)) = definition.kind_of(definition.spec.node(id)?) else { return None };
        let node = status.node_status.get(id).filter(|it| it.phase == NodePhase::Succeeded && !it.cached)?;
        let uri = format!("{}/{id}/data/{}/{FILE}", status.data_dir, node.run());
        makes_deck(task).then(|| Deck { node: id.clone(), uri })
    };
    definition.spec.order.iter().filter_map(deck).collect()
}

/// Whether the store is worth a look. The object does not hold the tasks of a dynamic task or an offloaded workflow.
pub fn may_have(definition: &Definition, status: &Status) -> bool {
    fn is_dynamic(nodes: &Nodes) -> bool {
        nodes.contains_key(DYNAMIC_NODE) || nodes.values().any(|node| is_dynamic(&node.sub_node_status))
    }
    definition.spec.nodes.is_empty()
        || definition.tasks.values().any(|task| makes_deck(task))
        || is_dynamic(&status.node_status)
}

/// The decks among the blobs in an execution's folder, whose names go `NODE/data/RUN/NODE/RUN` and so on.
pub fn among<'a>(data_dir: &str, blobs: impl Iterator<Item = &'a str>) -> Vec<Deck> {
    let deck = |name: &str| {
        let mut steps: Vec<_> = name.strip_suffix(FILE)?.strip_suffix('/')?.split('/').collect();
        if steps.get(1) == Some(&"data") {
            steps.remove(1);
        }
        // The folder of a map's item has only its number.
        let id = |step: &&str| step.parse::<u32>().map_or_else(|_| (*step).to_owned(), |item| format!("n{item}"));
        let node = steps.iter().step_by(2).map(id).collect::<Vec<_>>().join("/");
        Some(Deck { node, uri: format!("{data_dir}/{name}") })
    };
    let mut decks: Vec<_> = blobs.filter_map(deck).collect();
    decks.sort_by(|a, b| (&a.node, &a.uri).cmp(&(&b.node, &b.uri)));
    decks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deck_is_named_by_the_path_of_its_node() {
        let blobs =
            ["n1/data/0/dn0/2/deck.html", "n0/data/1/deck.html", "n0/data/1/outputs.pb", "n2/data/0/7/0/deck.html"];
        let decks = among("s3://b", blobs.into_iter());
        assert_eq!(decks.iter().map(|deck| &*deck.node).collect::<Vec<_>>(), ["n0", "n1/dn0", "n2/n7"]);
        assert_eq!(decks[0].uri, "s3://b/n0/data/1/deck.html");
    }
}
