//! `berth status`.

use std::collections::BTreeSet;

use berth_api::{kueue::Capacity, policy::WhenSpent};
use berth_overview::{
    BudgetRow, FlavorRow, HardwareRow, Model, QuotaNode, QuotaUse, ReservationRow, Snapshot, Status, WorkerRow, all_of,
    count, figure, measure, moment, some_of,
};
use berth_reader::{Question, Scope};
use clap::Args;
use jiff::Timestamp;

use crate::{
    output::{Format, Output, amounts, cell},
    scope::ScopeFlags,
    status_filter::{Filter, keep_accelerators, put_accelerators_first},
    terminal::{BOLD, CYAN, FAINT, GREEN, PLAIN, Page, RED, Text, YELLOW, safe},
};

const BAR_WIDTH: f64 = 20.0;
/// Of nodes and of pods, unless the output is wide.
const MOST_ROWS: usize = 10;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: ScopeFlags,
}

pub async fn run(Options { filter, output, flags }: Options) -> anyhow::Result<()> {
    let (reader, chosen) = flags.connect().await?;
    let (scope, mut shown) = (Scope { namespace: chosen.namespace.clone(), all_namespaces: true, events: false }, None);
    let is_chosen = flags.namespace.is_some() || chosen.all_namespaces;
    let show = |snapshot: &Snapshot| {
        if is_chosen {
            chosen.check(snapshot)?;
        }
        let mut status = Model::new(snapshot, Timestamp::now()).status();
        status.local_queues.retain(|queue| !is_chosen || chosen.all_namespaces || queue.namespace == chosen.namespace);
        if shown.is_none() {
            filter.check(&status)?;
        }
        filter.apply(&mut status);
        let is_accelerator = |resource: &str| snapshot.policy.placement.is_accelerator(resource);
        if output.format.is_text() {
            put_accelerators_first(&mut status, is_accelerator);
        }
        let is_short = output.format == Format::Text && !filter.names_resources();
        let left_out = if is_short { keep_accelerators(&mut status, is_accelerator) } else { BTreeSet::new() };
        if shown.as_ref() != Some(&status) {
            output.clear_screen(shown.is_none())?;
            let layout = Layout { wide: output.format == Format::Wide, with_local_queues: is_chosen, left_out };
            output.format.print(&status, |page| draw(page, &status, layout))?;
        }
        if let (None, Some(Err(why))) = (&shown, &snapshot.forecast) {
            eprintln!("berth: warning: budgets are not shown: {}", safe(why));
        }
        shown = Some(status);
        Ok(true)
    };
    output.each(&reader, &scope, Question::Budgets, show).await
}

#[derive(Default)]
pub(crate) struct Layout {
    wide: bool,
    with_local_queues: bool,
    /// The resources that `-o wide` would add.
    left_out: BTreeSet<String>,
}

pub(crate) fn draw(page: &mut Page, status: &Status, Layout { wide, with_local_queues, left_out }: Layout) {
    let is_hidden = |kind| status.hidden.iter().any(|hidden| hidden == kind);
    if !status.quota.is_empty() {
        let mut head =
            vec!["QUEUE", "ADMITTED", "WAITING", "FLAVOR", "RESOURCE", "", "USED", "QUOTA", "BORROWED", "LENT"];
        head.extend(["MAY BORROW", "MAY LEND"].into_iter().filter(|_| wide));
        let mut rows = Vec::new();
        for root in &status.quota {
            branch(root, "", "", wide, &mut rows);
        }
        page.table(&head, rows);
        let legend = Text::styled(GREEN, "█").then(FAINT, " used  ").then(YELLOW, "▓").then(FAINT, " borrowed  ");
        let more = if left_out.is_empty() { String::new() } else { format!("  (-o wide adds {})", all_of(left_out)) };
        page.line(legend.then(CYAN, "▒").then(FAINT, format!(" lent  · idle{more}")));
        page.gap();
        for remark in status.quota.iter().flat_map(|root| remarks(root, true)) {
            page.line(remark);
        }
    } else if !is_hidden("ClusterQueue") && !is_hidden("Cohort") {
        page.line("There are no ClusterQueues.");
    }
    page.gap();
    if (with_local_queues || status.quota.is_empty()) && !status.local_queues.is_empty() {
        let rows = status.local_queues.iter().map(|queue| {
            let counts = [queue.admitted, queue.waiting].map(|count| count.to_string());
            let names =
                [&queue.namespace, &queue.name, &queue.cluster_queue, &counts[0], &counts[1], &amounts(&queue.used)];
            names
                .into_iter()
                .map(cell)
                .chain([Text::styled(RED, queue.inactive.as_deref().unwrap_or_default())])
                .collect()
        });
        page.table(&["NAMESPACE", "LOCALQUEUE", "CLUSTERQUEUE", "ADMITTED", "WAITING", "USED"], rows);
        page.gap();
    }
    workers(page, &status.workers);
    budgets(page, &status.budgets);
    reservations(page, &status.reservations);
    hardware(page, status, if wide { usize::MAX } else { MOST_ROWS });
    if !status.hidden.is_empty() {
        let kinds: Vec<_> = status.hidden.iter().map(|kind| format!("{kind}s")).collect();
        page.gap();
        page.line(Text::styled(FAINT, format!("You may not list these across the cluster: {}.", kinds.join(", "))));
    }
    page.trim();
}

fn workers(page: &mut Page, workers: &[WorkerRow]) {
    if workers.is_empty() {
        return;
    }
    let cells = |worker: &WorkerRow| {
        let state = if worker.connected { Text::styled(GREEN, "Connected") } else { Text::styled(RED, "Disconnected") };
        let rest = [
            worker.since.map(moment).unwrap_or_default(),
            worker.running.to_string(),
            worker.offered.to_string(),
            worker.problem.clone().unwrap_or_default(),
        ];
        [cell(&worker.name), state].into_iter().chain(rest.map(cell)).collect()
    };
    page.table(&["WORKER", "STATE", "SINCE", "RUNNING", "OFFERED", "PROBLEM"], workers.iter().map(cells));
    page.gap();
}

/// `first` is drawn before its name, and `rest` on the lines below that.
fn branch(node: &QuotaNode, first: &str, rest: &str, wide: bool, rows: &mut Vec<Vec<Text>>) {
    let style = if node.kind == "Cohort" { BOLD } else { PLAIN };
    let name = Text::styled(FAINT, first)
        .then(style, &node.name)
        .then(FAINT, if node.kind == "Cohort" { " (cohort)" } else { "" });
    let mut start = vec![name, node.admitted.to_string().into(), node.waiting.to_string().into()];
    let below = format!("{rest}{}", if node.children.is_empty() { "" } else { "│" });
    for quota in &node.quotas {
        let number = |amount: f64| figure(&quota.resource, amount);
        let some = |amount: f64| cell(if amount > 0.0 { number(amount) } else { String::new() });
        let limits =
            [quota.borrowing_limit, quota.lending_limit].map(|limit| limit.map_or("any".into(), number).into());
        let mut row =
            std::mem::replace(&mut start, vec![Text::styled(FAINT, &below), Text::default(), Text::default()]);
        row.extend([(&quota.flavor).into(), (&quota.resource).into(), bar(quota)]);
        row.extend([number(quota.used).into(), number(quota.nominal).into(), some(quota.borrowed), some(quota.lent)]);
        rows.push(row.into_iter().chain(limits.into_iter().filter(|_| wide)).collect());
    }
    rows.extend(node.quotas.is_empty().then_some(start));
    for (i, child) in node.children.iter().enumerate() {
        let (twig, stem) = if i + 1 == node.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        branch(child, &format!("{rest}{twig}"), &format!("{rest}{stem}"), wide, rows);
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "from 0 to the width of the bar")]
fn bar(&QuotaUse { nominal, used, borrowed, lent, .. }: &QuotaUse) -> Text {
    let own = used - borrowed;
    let parts = [(own, GREEN, "█"), (borrowed, YELLOW, "▓"), (lent, CYAN, "▒")];
    let whole = nominal.max(own + lent) + borrowed;
    let (mut bar, mut sum, mut drawn) = (Text::default(), 0.0, 0);
    for (amount, style, mark) in parts.into_iter().filter(|(amount, ..)| *amount > 0.0) {
        sum += amount;
        // However little it is, it shows.
        let end = ((sum / whole * BAR_WIDTH).round() as usize).max(drawn + 1);
        (bar, drawn) = (bar.then(style, mark.repeat(end - drawn)), end);
    }
    bar.then(FAINT, "·".repeat((BAR_WIDTH as usize).saturating_sub(drawn)))
}

/// What the table shows only to those who look for it.
fn remarks(node: &QuotaNode, is_root: bool) -> Vec<String> {
    let of = |amount: fn(&QuotaUse) -> f64| {
        let some = node.quotas.iter().filter(|quota| amount(quota) > 0.0005);
        let describe = |quota: &QuotaUse| {
            let has_namesake = node.quotas.iter().filter(|other| other.resource == quota.resource).count() > 1;
            let flavor = if has_namesake { format!(" in flavor {}", quota.flavor) } else { String::new() };
            measure(&quota.resource, amount(quota)) + &flavor
        };
        Some(all_of(some.map(describe))).filter(|amounts| !amounts.is_empty())
    };
    let (name, is_queue) = (format!("{} {}", node.kind, node.name), node.kind != "Cohort");
    let own = [
        node.inactive.as_ref().map(|why| format!("{name} admits nothing: {why}.")),
        of(|quota| quota.borrowed).filter(|_| is_queue).map(|what| format!("{name} is borrowing {what}.")),
        of(|quota| quota.withheld)
            .filter(|_| is_queue)
            .map(|what| format!("While nodes are sick, {name} does not lend {what}.")),
        of(|quota| quota.used - quota.nominal - quota.borrowed)
            .filter(|_| is_root)
            .map(|what| format!("{name} is over its quota by {what}.")),
    ];
    own.into_iter().flatten().chain(node.children.iter().flat_map(|child| remarks(child, false))).collect()
}

fn budgets(page: &mut Page, budgets: &[BudgetRow]) {
    let row = |row: &BudgetRow| {
        let hours = [Some(row.hours), row.used, row.left].map(|it| it.map(|it| figure(&row.resource, it)));
        let cells = hours.into_iter().chain([row.as_of, row.period_end].map(|it| it.map(moment)));
        let note = match (row.left.map(|left| left > 0.0), row.when_spent) {
            (None, _) => "not counted yet",
            (Some(true), _) => "",
            (Some(false), WhenSpent::Hold) => "spent: it admits nothing",
            (Some(false), WhenSpent::Opportunistic) => "spent: it runs only on idle quota",
        };
        let cells =
            [row.cluster_queue.clone(), row.resource.clone()].into_iter().chain(cells.map(Option::unwrap_or_default));
        cells.map(cell).chain([Text::styled(RED, note)]).collect()
    };
    if !budgets.is_empty() {
        page.table(&["BUDGET OF", "RESOURCE", "HOURS", "USED", "LEFT", "AS OF", "RENEWED"], budgets.iter().map(row));
        page.gap();
    }
}

fn reservations(page: &mut Page, reservations: &[ReservationRow]) {
    let row = |ReservationRow { name, start, end, nodes, cluster_queues }: &ReservationRow| {
        let nodes = nodes.map(|nodes| nodes.to_string()).unwrap_or_default();
        let whom = if cluster_queues.is_empty() { "maintenance".to_owned() } else { cluster_queues.join(",") };
        [name.clone(), moment(*start), moment(*end), nodes, whom].map(cell).into()
    };
    if !reservations.is_empty() {
        page.table(&["RESERVATION", "START", "END", "NODES", "FOR"], reservations.iter().map(row));
        page.gap();
    }
}

fn capacity(page: &mut Page, FlavorRow { name, capacity, why, left_out }: &FlavorRow, most: usize) {
    let what = match capacity {
        Capacity::Fixed => "fixed, so admission needs room on its nodes",
        Capacity::Autoscaled => "autoscaled, so quota alone decides",
    };
    page.line(format!("Flavor {name} is {what}: {why}."));
    if !left_out.is_empty() {
        let names = if left_out.len() > most { some_of(left_out.clone()) } else { left_out.join(", ") };
        let nodes = count(left_out.len(), "node");
        page.line(Text::styled(RED, format!("Its Topology leaves out {nodes}, for lack of a level's label: {names}.")));
    }
}

fn hardware(page: &mut Page, Status { nodes, sick_nodes, hardware, flavors, outside, .. }: &Status, most: usize) {
    let Some(nodes) = *nodes else { return };
    let row = |row: &HardwareRow| {
        let note = row.warning();
        let figures = [row.quota, row.allocatable, row.unusable, row.outside].map(|it| figure(&row.resource, it));
        let cells = [row.flavor.clone(), row.resource.clone(), row.nodes.to_string()].into_iter().chain(figures);
        cells.map(cell).chain([Text::styled(RED, note.unwrap_or_default())]).collect()
    };
    if !hardware.is_empty() {
        page.table(
            &["FLAVOR", "RESOURCE", "NODES", "QUOTA", "ALLOCATABLE", "SICK", "OUTSIDE"],
            hardware.iter().map(row),
        );
    }
    page.gap();
    for flavor in flavors {
        capacity(page, flavor, most);
    }
    let mut section = |title: String, head: &[&str], rows: Vec<Vec<Text>>| {
        let more = rows.len().saturating_sub(most);
        page.gap();
        page.line(title);
        if !rows.is_empty() {
            page.table(head, rows.into_iter().take(most));
        }
        if more > 0 {
            page.line(format!("-o wide shows {more} more."));
        }
    };
    let title = match (sick_nodes.len(), nodes) {
        (_, 0) => "There are no nodes.".to_owned(),
        (0, _) => format!("No node is sick, of {nodes}."),
        (sick, _) => format!("{} sick, of {nodes}:", count(sick, "node") + if sick == 1 { " is" } else { " are" }),
    };
    let sick =
        sick_nodes.iter().map(|it| vec![cell(&it.name), Text::styled(RED, &it.problem), cell(amounts(&it.unusable))]);
    section(title, &["NODE", "PROBLEM", "UNUSABLE"], sick.collect());
    if !outside.is_empty() {
        let pods =
            outside.iter().map(|pod| [&pod.namespace, &pod.name, &pod.node, &amounts(&pod.requests)].map(cell).into());
        let title = format!("Hardware is used by {} outside any queue:", count(outside.len(), "pod"));
        section(title, &["NAMESPACE", "POD", "NODE", "USES"], pods.collect());
    }
}
