//! The executions of a namespace, in the cluster and in the history.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
};

use anyhow::{Context, ensure};
use berth_api::{GoDuration, Object, RawJson, Unread, kinds};
use berth_flyte::{
    names::{label, sanitize},
    schedule::name_for,
    status::Phase,
};
use berth_overview::some_of;
use berth_store::history::Entry;
use clap::{Args, ValueEnum};
use jiff::{Timestamp, civil::DateTime};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{executions::Executions, store::GIVE_STORE};
use crate::{
    output::{Format, cell},
    terminal::safe,
    when::When,
};

#[derive(Args)]
pub(super) struct Options {
    /// Only those of this workflow, as MODULE.FUNCTION.
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Only those in one of these phases.
    #[arg(long = "phase", value_name = "PHASES", value_delimiter = ',', ignore_case = true)]
    phases: Vec<Outcome>,
    /// Only those created from then on: a day, a time, or how long ago, such as 2027-01-31 or 7d.
    #[arg(long, value_name = "WHEN", value_parser = When::parse)]
    since: Option<When>,
    /// Only those created before then.
    #[arg(long, value_name = "WHEN", value_parser = When::parse)]
    until: Option<When>,
    /// Only the newest of them.
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Outcome {
    /// Any that has not ended.
    Running,
    #[value(alias = "succeeded")]
    Success,
    Failed,
    Aborted,
}

impl From<Phase> for Outcome {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Success => Self::Success,
            Phase::Failed => Self::Failed,
            Phase::Aborted => Self::Aborted,
            _ => Self::Running,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct End {
    phase: Phase,
    stopped_at: Option<Timestamp>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    workflow: String,
    phase: String,
    created_at: Timestamp,
    stopped_at: Option<Timestamp>,
    seconds: i64,
}

fn is_run_of(schedule: &str, run: &str) -> bool {
    run.strip_prefix(schedule).is_some_and(|tick| DateTime::strptime("-%Y%m%d-%H%M%S", tick).is_ok())
}

impl Options {
    /// Newest first.
    fn choose(&self, mut entries: Vec<Entry>, now: Timestamp) -> Vec<Row> {
        let workflow = self.workflow.as_deref().map(sanitize);
        let schedule = self.workflow.as_deref().map(name_for);
        entries.retain(|entry| {
            let is_scheduled = || schedule.as_deref().is_some_and(|schedule| is_run_of(schedule, &entry.name));
            (workflow.as_ref().is_none_or(|workflow| *workflow == entry.workflow) || is_scheduled())
                && (self.phases.is_empty() || self.phases.contains(&entry.phase.into()))
                && self.since.is_none_or(|since| entry.created >= since.time(now))
                && self.until.is_none_or(|until| entry.created < until.time(now))
        });
        entries.sort_by_key(|entry| Reverse(entry.created));
        entries.truncate(self.limit.map_or(usize::MAX, usize::from));
        let row = |Entry { name, workflow, phase, created, stopped, .. }| Row {
            name,
            workflow,
            phase: phase.to_string(),
            created_at: created,
            stopped_at: stopped,
            seconds: stopped.unwrap_or(now).duration_since(created).as_secs().max(0),
        };
        entries.into_iter().map(row).collect()
    }
}

impl Executions {
    pub(super) async fn list(&self, options: Options) -> anyhow::Result<()> {
        let now = Timestamp::now();
        if let Some((since, until)) = options.since.zip(options.until) {
            ensure!(since.time(now) < until.time(now), "--since must be before --until");
        }
        // The cluster goes first, so that one which moves to the history meanwhile is in either.
        let saved = format!("labelSelector={}+notin+({},{})", label::HISTORY, label::SAVED, label::PARTIAL);
        let mut entries = self.in_cluster(if self.store.is_some() { &saved } else { "" }).await?;
        match self.history() {
            None => eprintln!("Deleted executions are not shown. To see them, {GIVE_STORE}."),
            Some(history) => match history.entries().await {
                // It may be another store than the manager's.
                Ok(old) if old.is_empty() => entries = self.in_cluster("").await?,
                Ok(old) => entries.extend(old),
                Err(error) => {
                    eprintln!("Deleted executions are not shown: {}", safe(&error.to_string()));
                    entries = self.in_cluster("").await?;
                }
            },
        }
        let unique: BTreeMap<_, _> = entries.into_iter().map(|it| ((it.name.clone(), it.id.clone()), it)).collect();
        let known: BTreeSet<_> = unique.values().map(|entry| entry.workflow.clone()).collect();
        let rows = options.choose(unique.into_values().collect(), now);
        if rows.is_empty() && options.output.is_text() {
            eprintln!("No executions found in namespace {}.", self.namespace);
            if options.workflow.is_some_and(|name| !known.is_empty() && !known.contains(&sanitize(&name))) {
                eprintln!("The workflows that have run are {}.", safe(&some_of(known)));
            }
            return Ok(());
        }
        options.output.print(&json!({"executions": rows}), |page| {
            let cells = |row: &Row| {
                let (created, length) = (row.created_at.to_string(), GoDuration::from_secs(row.seconds).to_string());
                [&row.name, &row.workflow, &row.phase, &created, &length].map(cell).into()
            };
            page.table(&["NAME", "WORKFLOW", "PHASE", "CREATED", "DURATION"], rows.iter().map(cells));
        })
    }

    async fn in_cluster(&self, query: &str) -> anyhow::Result<Vec<Entry>> {
        let (url, mut entries) =
            (format!("{}?{query}", kinds::FLYTE_WORKFLOW.collection_path(&self.namespace)), vec![]);
        let add = |object: Object<Unread, RawJson>| {
            let End { phase, stopped_at } = object.status.read().unwrap_or_default();
            entries.push(Entry::new(&object.metadata, phase, stopped_at));
        };
        self.watcher.list_in_pages(&url, add).await.context("cannot list the workflows")?;
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        options: Options,
    }

    #[test]
    fn executions_are_chosen_by_workflow_phase_and_time() {
        let entry = |(name, workflow, phase, day): (&str, &str, Phase, u8)| Entry {
            name: name.into(),
            id: String::new(),
            workflow: workflow.into(),
            phase,
            created: format!("2027-01-{day:02}T00:00:00Z").parse().unwrap(),
            stopped: None,
        };
        let all = [
            ("a", "my-ml-train", Phase::Success, 1),
            ("b", "my-ml-train", Phase::Failed, 2),
            ("c", "my-ml-train-all", Phase::Aborted, 3),
            ("d", "", Phase::Failing, 4),
        ];
        let cases = [
            ("", "dcba"),
            ("--workflow my_ml.Train", "ba"),
            ("--phase Succeeded,aborted", "ca"),
            ("--phase running", "d"),
            ("--since 2027-01-02 --until 2027-01-04", "cb"),
            ("--since 36h", "d"),
            ("--workflow my_ml.train --limit 1", "b"),
        ];
        for (line, want) in cases {
            let options = Line::parse_from(std::iter::once("list").chain(line.split_whitespace())).options;
            let rows = options.choose(all.map(entry).into(), "2027-01-05T00:00:00Z".parse().unwrap());
            assert_eq!(rows.into_iter().map(|row| row.name).collect::<String>(), want, "{line}");
        }
    }

    #[test]
    fn a_schedules_runs_are_known_by_their_names() {
        let runs = ["nightly-20270131-020000", "nightly-2-20270131-020000", "nightly-x7k2pq"];
        assert_eq!(runs.map(|run| is_run_of("nightly", run)), [true, false, false]);
    }
}
