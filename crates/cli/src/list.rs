//! `berth list`.

use std::collections::BTreeMap;

use berth_api::{Key, forecast::Basis};
use berth_overview::{Expectation, Model, Row, Snapshot, short_kind, span};
use berth_reader::{Question, Scope};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    output::{Format, Output, amounts, cell, style},
    scope::ScopeFlags,
    selection::{Selection, short_user},
    terminal::{Page, Text, safe},
};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Also work that has ended.
    #[arg(long, conflicts_with = "states")]
    finished: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: ScopeFlags,
}

#[derive(Serialize)]
pub(crate) struct List<'a> {
    pub(crate) items: &'a [Row],
}

pub async fn run(Options { selection, finished, output, flags }: Options) -> anyhow::Result<()> {
    let (reader, scope) = flags.connect().await?;
    let scope = Scope { events: true, ..scope };
    let mut columns = Columns { namespace: scope.all_namespaces, cluster: false, wide: output.format == Format::Wide };
    let (mut shown, mut page) = (None::<Vec<Row>>, Page::default());
    let show = |snapshot: &Snapshot| {
        let now = Timestamp::now();
        let model = Model::for_rows(snapshot, now);
        let all = model.rows(|work| scope.covers(&work.key) && selection.takes(snapshot, work));
        let rows: Vec<_> = all.iter().filter(|row| selection.takes_state(row.state, finished)).cloned().collect();
        match &shown {
            None => {
                scope.check(snapshot)?;
                columns.cluster = snapshot.dispatches();
            }
            Some(shown) if *shown == rows => return Ok(true),
            Some(_) => {}
        }
        match &shown {
            _ if !output.format.is_text() => output.format.print(&List { items: &rows }, |_| ())?,
            Some(shown) => page.rows(columns.changes(shown, &rows, &all, now)),
            None if rows.is_empty() && !output.watch => {
                let ended = if all.is_empty() || selection.names_states() {
                    selection.near(snapshot, model.works())
                } else {
                    "; --finished shows what has ended".into()
                };
                let such = if selection.is_set() { "such " } else { "" };
                eprintln!("{}", safe(&format!("There is no {such}work in {}{ended}", scope.describe())));
            }
            None => columns.draw(&mut page, &rows, now),
        }
        page.print()?;
        if let (None, Some(Err(why))) = (&shown, &snapshot.forecast)
            && rows.iter().any(|row| row.state.waits())
        {
            eprintln!("berth: warning: there is no forecast: {}", safe(why));
        }
        shown = Some(rows);
        Ok(true)
    };
    output.each(&reader, &scope, Question::Estimates, show).await
}

#[derive(Clone, Copy)]
pub(crate) struct Columns {
    pub(crate) namespace: bool,
    pub(crate) cluster: bool,
    pub(crate) wide: bool,
}

impl Columns {
    pub(crate) fn draw(self, page: &mut Page, rows: &[Row], now: Timestamp) {
        let head = self.choose(
            "NAMESPACE",
            ["NAME", "QUEUE", "SUBMITTER", "STATE", "POSITION", "WAIT", "STARTS-IN", "BASIS"],
            "CLUSTER",
            ["CLUSTERQUEUE", "PRIORITY", "REQUESTS", "AGE"],
            "REASON",
        );
        page.table(
            &head,
            rows.iter().map(|row| self.cells(row, Text::styled(style(row.state), row.state.to_string()), now)),
        );
    }

    fn choose<T>(self, namespace: T, always: [T; 8], cluster: T, wide: [T; 4], reason: T) -> Vec<T> {
        let before =
            self.namespace.then_some(namespace).into_iter().chain(always).chain(self.cluster.then_some(cluster));
        before.chain(wide.into_iter().filter(|_| self.wide)).chain([reason]).collect()
    }

    fn cells(self, row: &Row, state: Text, now: Timestamp) -> Vec<Text> {
        let since = |time: Timestamp| now.as_second() - time.as_second();
        let always = [
            cell(format!("{}/{}", short_kind(&row.kind), row.name)),
            cell(&row.queue),
            cell(short_user(row.submitter.as_deref().unwrap_or_default())),
            state,
            cell(row.position.map(|position| position.to_string()).unwrap_or_default()),
            cell(row.waiting_since.map(since).or(row.waited_seconds).map(span).unwrap_or_default()),
            cell(row.expectation.expected_start.map(|start| span(-since(start))).unwrap_or_default()),
            cell(basis(&row.expectation)),
        ];
        let wide =
            [row.cluster_queue.clone(), row.priority.to_string(), amounts(&row.requests), span(since(row.created))];
        let reason =
            if self.wide { row.reason.clone() } else { row.cause.map(|it| format!("{it:?}")).unwrap_or_default() };
        self.choose(
            cell(&row.namespace),
            always,
            cell(row.cluster.as_deref().unwrap_or_default()),
            wide.map(cell),
            reason.into(),
        )
    }

    /// A line for each job that is new, has changed or is gone. `all` also has those that have just left the
    /// states that are shown.
    fn changes(self, before: &[Row], after: &[Row], all: &[Row], now: Timestamp) -> Vec<Vec<Text>> {
        let id = |row: &Row| (row.kind.clone(), Key::new(&row.namespace, &row.name));
        // One admission moves everything behind it, and that alone is not worth a line each.
        let gist = |row: &Row| (row.state, row.cause, row.queue.clone(), self.wide.then(|| row.reason.clone()));
        let mut left: BTreeMap<_, _> = before.iter().map(|row| (id(row), row)).collect();
        let mut changed: Vec<_> =
            after.iter().filter(|row| left.remove(&id(row)).map(gist) != Some(gist(row))).collect();
        changed.extend(all.iter().filter(|row| left.remove(&id(row)).is_some()));
        let changed =
            changed.into_iter().map(|row| self.cells(row, Text::styled(style(row.state), row.state.to_string()), now));
        let gone = |row: &Row| Row {
            position: None,
            cause: None,
            reason: String::new(),
            expectation: Expectation::default(),
            ..row.clone()
        };
        changed.chain(left.into_values().map(|row| self.cells(&gone(row), "Gone".into(), now))).collect()
    }
}

/// What its expected start rests on, or why it has none.
fn basis(Expectation { expected_start, basis, no_estimate, .. }: &Expectation) -> String {
    let words = basis.iter().map(|basis| match basis {
        Basis::Limits => "limits",
        Basis::StatedRunTimes => "stated",
        Basis::History => "history",
    });
    match expected_start {
        Some(_) => words.collect::<Vec<_>>().join("+"),
        None => no_estimate.map(|_| "none".to_owned()).unwrap_or_default(),
    }
}
