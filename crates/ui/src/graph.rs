//! One level of a workflow, laid out in columns from left to right. The page only turns cells into pixels.

use std::collections::HashMap;

use berth_overview::{Part, execution::Report};
use serde::Serialize;
use serde_json::{Value, json};

use crate::paging::bounds;

/// The most nodes in one drawing.
const PAGE: usize = 200;

/// A node, or a lane that carries a node's edges past a column, so that none runs behind another node.
#[derive(Debug, PartialEq, Eq, Serialize)]
struct Cell {
    node: usize,
    lane: bool,
    /// The cells in the column before that lead here.
    from: Vec<usize>,
}

/// The nodes directly within the one at `path`, or those of the workflow itself if that is empty. `parts`
/// have the queue's own reasons, where the workflow's status says only that a node waits for quota.
pub(crate) fn level(report: &Report, parts: &[Part], path: &str, from: usize) -> Value {
    let rows = &report.nodes;
    let within: Vec<_> = (0..rows.len()).filter(|&i| rows[i].parent() == path).collect();
    let range = bounds(within.len(), from, PAGE);
    let shown = &within[range.clone()];
    let index: HashMap<_, _> = shown.iter().enumerate().map(|(n, &i)| (rows[i].id(), n)).collect();
    let needs = |&i: &usize| rows[i].needs.iter().filter_map(|id| index.get(id.as_str()).copied()).collect();
    let parts: HashMap<_, _> = parts.iter().map(|part| (part.path.as_str(), part)).collect();
    let labels = labels(&shown.iter().map(|&i| (rows[i].id(), rows[i].name.as_str())).collect::<Vec<_>>());
    let node = |(&i, label): (&usize, String)| {
        let (row, opens) = (&rows[i], rows.get(i + 1).is_some_and(|next| next.parent() == rows[i].path));
        let part = parts.get(row.path.as_str()).filter(|part| row.has_begun() && !part.reason.is_empty());
        let detail = part.map_or_else(|| row.detail(), |part| row.detail_with(&part.reason));
        let state = part.map(|part| part.state).filter(|state| state.waits());
        json!({"row": row, "id": row.id(), "label": label, "state": state, "detail": detail, "opens": opens})
    };
    json!({
        "seconds": report.seconds,
        "result": report.result().trim(),
        "total": within.len(),
        "from": range.start,
        "size": PAGE,
        "nodes": shown.iter().zip(labels).map(node).collect::<Value>(),
        "columns": columns(&shown.iter().map(needs).collect::<Vec<_>>()),
    })
}

/// From each node's id and name: the name without its module, and the id too where that is not enough to tell them apart.
fn labels(nodes: &[(&str, &str)]) -> Vec<String> {
    let short =
        |&(id, name): &(&str, &str)| name.rsplit('.').next().filter(|it| !it.is_empty()).unwrap_or(id).to_owned();
    let all: Vec<_> = nodes.iter().map(short).collect();
    let label = |(own, (id, _)): (&String, &(&str, &str))| match all.iter().filter(|other| *other == own).count() {
        1 => own.clone(),
        _ => format!("{own} ({id})"),
    };
    all.iter().zip(nodes).map(label).collect()
}

/// `needs` has each node after those that it needs.
fn columns(needs: &[Vec<usize>]) -> Vec<Vec<Cell>> {
    let earlier = |node: usize| needs[node].iter().copied().filter(move |&need| need < node);
    // Without edges, as in a dynamic task, a grid reads better than one long column.
    let width = if needs.iter().all(Vec::is_empty) { needs.len().isqrt().clamp(1, 5) } else { 1 };
    let (mut column_of, mut last_use) = (Vec::<usize>::new(), vec![0; needs.len()]);
    for node in 0..needs.len() {
        column_of.push(earlier(node).map(|need| column_of[need] + 1).max().unwrap_or(node % width));
        for need in earlier(node) {
            last_use[need] = column_of[node].max(last_use[need]);
        }
    }

    let mut columns = Vec::<Vec<Cell>>::new();
    for column in 0..column_of.iter().max().map_or(0, |last| last + 1) {
        let before = || columns.last().into_iter().flatten().enumerate();
        let nodes = (0..needs.len()).filter(|&node| column_of[node] == column).map(|node| {
            let from = before().filter(|(_, cell)| needs[node].contains(&cell.node)).map(|(row, _)| row);
            Cell { node, lane: false, from: from.collect() }
        });
        let passing = before().filter(|(_, cell)| last_use[cell.node] > column);
        let lanes = passing.map(|(row, cell)| Cell { node: cell.node, lane: true, from: vec![row] });
        let mut cells: Vec<_> = nodes.chain(lanes).collect();
        // Each goes level with the middle of what leads to it, which avoids most crossings.
        cells.sort_by_key(|cell| (cell.from.iter().sum::<usize>() * 100).checked_div(cell.from.len()));
        columns.push(cells);
    }
    columns
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn nodes_follow_their_needs_and_long_edges_get_a_lane() {
        let cases: [(_, &[&[usize]], _); 5] = [
            ("nothing", &[], ""),
            ("a diamond", &[&[], &[0], &[0], &[1, 2]], "0[] | 1[0] 2[0] | 3[0, 1]"),
            ("a shortcut", &[&[], &[0], &[1], &[0, 2]], "0[] | 1[0] ~0[0] | 2[0] ~0[1] | 3[0, 1]"),
            ("a crossing", &[&[], &[], &[1], &[0]], "0[] 1[] | 3[0] 2[1]"),
            ("no edges", &[&[], &[], &[], &[]], "0[] 2[] | 1[] 3[]"),
        ];
        for (case, needs, want) in cases {
            let cell = |it: &Cell| format!("{}{}{:?}", if it.lane { "~" } else { "" }, it.node, it.from);
            let column = |cells: &Vec<Cell>| cells.iter().map(cell).collect::<Vec<_>>().join(" ");
            let columns = columns(&needs.iter().map(|each| each.to_vec()).collect::<Vec<_>>());
            assert_eq!(columns.iter().map(column).collect::<Vec<_>>().join(" | "), want, "{case}");
        }
    }

    #[test]
    fn no_two_labels_are_alike() {
        let nodes = [("n0", "a.train"), ("n1", "b.train"), ("n2", "a.score"), ("n3", "")];
        assert_eq!(labels(&nodes), ["train (n0)", "train (n1)", "score", "n3"]);
    }

    #[test]
    fn a_sub_workflow_opens_and_a_branch_needs_what_its_cases_do() {
        let sleep = json!({"kind": "gate", "gate": {"sleep": {}}});
        let nodes = json!({
            "call": {"kind": "workflow", "workflow": {"subWorkflowRef": "s"}},
            "choice": {"kind": "branch", "branch": {"if": {"condition": {}, "then": "case"}}},
            "case": sleep,
        });
        let object = json!({
            "spec": {"nodes": nodes, "edges": {"downstream": {"call": ["case"]}}},
            "subWorkflows": {"s": {"nodes": {"a": sleep, "b": sleep}, "edges": {"downstream": {"b": ["a"]}}}},
            "status": {"nodeStatus": {"call": {"phase": 2, "subNodeStatus": {"b": {"phase": 5}}}}},
        });
        let report = Report::of(&berth_api::decode(&object.to_string()).unwrap(), Timestamp::UNIX_EPOCH).unwrap();
        for (path, first, opens) in [("", "call", true), ("call", "b", false)] {
            let level = level(&report, &[], path, 0);
            assert_eq!([&level["nodes"][0]["id"], &level["nodes"][0]["opens"]], [&json!(first), &json!(opens)]);
            assert_eq!(level["columns"][1], json!([{"node": 1, "lane": false, "from": [0]}]), "{path:?}");
        }
    }
}
