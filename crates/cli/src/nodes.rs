//! `berth nodes`.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use berth_overview::{
    AcceleratorRow, Model, NodeRow, NodeWork, Nodes, ReservationRow, Snapshot, count, figure, measure, moment,
    short_kind, some_of,
};
use berth_reader::{Question, Scope};
use clap::Args;
use jiff::Timestamp;

use crate::{
    output::{Format, Output, cell},
    scope::ScopeFlags,
    terminal::{BOLD, CYAN, FAINT, PLAIN, Page, RED, Text},
};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: ScopeFlags,
}

pub async fn run(Options { output, flags }: Options) -> anyhow::Result<()> {
    let (reader, chosen) = flags.connect().await?;
    let (scope, mut shown) = (Scope { namespace: chosen.namespace.clone(), all_namespaces: true, events: false }, None);
    let show = |snapshot: &Snapshot| {
        ensure!(snapshot.has_all(&["Node"]), "you may not list Nodes; berth why says what your own job waits for");
        let mut nodes = Model::new(snapshot, Timestamp::now()).nodes().context(
            "you may not list pods, Workloads and ResourceFlavors across the cluster, so what is free is not known",
        )?;
        if flags.namespace.is_some() && !chosen.all_namespaces {
            chosen.check(snapshot)?;
            nodes.keep_namespace(&chosen.namespace);
        }
        if shown.as_ref() != Some(&nodes) {
            output.clear_screen(shown.is_none())?;
            output.format.print(&nodes, |page| draw(page, &nodes, output.format == Format::Wide))?;
        }
        shown = Some(nodes);
        Ok(true)
    };
    output.each(&reader, &scope, Question::Nothing, show).await
}

pub(crate) fn draw(page: &mut Page, Nodes { accelerators, nodes }: &Nodes, wide: bool) {
    let shows_all = wide || nodes.iter().all(|node| node.accelerators.is_empty());
    let shown: Vec<_> = nodes.iter().filter(|node| shows_all || !node.accelerators.is_empty()).collect();
    if shown.is_empty() {
        return page.line("There are no nodes.");
    }
    let mut rows = Vec::new();
    for rack in shown.chunk_by(|a, b| a.rack == b.rack) {
        rack_rows(rack, wide, &mut rows);
    }
    page.table(&["NODE", "FLAVOR", "RESOURCE", "FREE", "TOTAL", "RUNS"], rows);
    if shown.len() < nodes.len() {
        page.line(format!("-o wide shows {} with no accelerator.", count(nodes.len() - shown.len(), "node")));
    }
    if !accelerators.is_empty() {
        let row = |row: &AcceleratorRow| {
            let figures = [row.free, row.stranded, row.usable, row.total].map(|it| figure(&row.resource, it));
            [&row.flavor, &row.resource].into_iter().chain(&figures).chain([&largest_job(row)]).map(cell).collect()
        };
        page.gap();
        let head = ["FLAVOR", "RESOURCE", "FREE", "STRANDED", "USABLE", "TOTAL", "LARGEST JOB THAT FITS"];
        page.table(&head, accelerators.iter().map(row));
    }
}

fn largest_job(row: &AcceleratorRow) -> String {
    let pods = format!("{} of {}", count(row.largest_pods, "pod"), measure(&row.resource, row.largest_pod));
    match row.largest_pods_in_a_rack {
        _ if row.largest_pods == 0 => "none".to_owned(),
        Some(together) if together < row.largest_pods => format!("{pods}, or {together} in one rack"),
        _ => pods,
    }
}

/// Its accelerators, or its CPUs if it has none.
fn resources(node: &NodeRow) -> Vec<&str> {
    if node.accelerators.is_empty() { vec!["cpu"] } else { node.accelerators.iter().map(String::as_str).collect() }
}

/// The resource, and how much of it these nodes have free and in all.
fn figures(nodes: &[&NodeRow], resource: &str) -> [Text; 3] {
    let free = nodes.iter().filter_map(|node| node.free.get(resource)).fold(0.0, |sum, free| sum + free);
    let total = nodes.iter().filter_map(|node| node.allocatable.get(resource)).fold(0.0, |sum, all| sum + all);
    [resource.into(), figure(resource, free).into(), figure(resource, total).into()]
}

/// The sums of a rack, if the nodes are in one, and then each node.
fn rack_rows(nodes: &[&NodeRow], wide: bool, rows: &mut Vec<Vec<Text>>) {
    let rack = nodes[0].rack.as_ref();
    if let Some(rack) = rack {
        for resource in nodes.iter().flat_map(|node| resources(node)).collect::<BTreeSet<_>>() {
            let name = Text::styled(BOLD, rack).then(FAINT, " (rack)");
            rows.push([name, Text::default()].into_iter().chain(figures(nodes, resource)).collect());
        }
    }
    for (i, node) in nodes.iter().enumerate() {
        let twig = rack.map_or("", |_| if i + 1 == nodes.len() { "└─ " } else { "├─ " });
        for resource in resources(node) {
            let names = [Text::styled(FAINT, twig).then(PLAIN, &node.name), cell(node.flavors.join(","))];
            rows.push(
                names.into_iter().chain(figures(&[node], resource)).chain([runs(node, resource, wide)]).collect(),
            );
        }
    }
}

/// Who holds a resource of a node, what is wrong with the node, and whom it is kept for.
fn runs(node: &NodeRow, resource: &str, wide: bool) -> Text {
    let title = |work: &NodeWork| format!("{}/{} in {}", short_kind(&work.kind), work.name, work.namespace);
    let list = |names: Vec<String>| if wide { names.join(", ") } else { some_of(names) };
    let holder = |work: &NodeWork| {
        let outside = if work.queued { "" } else { ", no queue" };
        Some(format!("{} ({}{outside})", title(work), figure(resource, *work.requests.get(resource)?)))
    };
    let mut text = cell(list(node.work.iter().filter_map(holder).collect()));
    if let Some(problem) = &node.problem {
        text = text.then(RED, format!("  [{problem}]"));
    }
    if !node.kept_for.is_empty() {
        text = text.then(CYAN, format!("  [kept for {}]", list(node.kept_for.iter().map(title).collect())));
    }
    for ReservationRow { name, start, end, .. } in node.reservations.iter().take(if wide { usize::MAX } else { 1 }) {
        text = text.then(CYAN, format!("  [Reservation {name}, {} to {}]", moment(*start), moment(*end)));
    }
    text
}
