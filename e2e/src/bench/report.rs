//! The figures of each run, their medians, and how they are shown.

use std::{
    fmt::Write as _,
    fs::{self, File},
    io::Write as _,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{contender::BERTH, meter::Reading};

#[expect(clippy::cast_precision_loss, reason = "counts stay far below 2^53")]
pub(super) fn real(count: usize) -> f64 {
    count as f64
}

/// Named numbers, in the order in which they are shown. A name ends in its unit.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Figures(Vec<(String, f64)>);

impl Figures {
    pub(super) fn used(before: &Reading, after: &Reading) -> Self {
        let mut figures = Self::default();
        figures.set("manager CPU (s)", after.manager_cpu - before.manager_cpu);
        figures.set("API server CPU (s)", after.api_cpu - before.api_cpu);
        let since = |(resource, count): (&String, &f64)| {
            (format!("writes of {resource}"), count - before.writes.get(resource).unwrap_or(&0.0))
        };
        let writes = Self(after.writes.iter().map(since).filter(|(_, count)| *count > 0.0).collect());
        figures.set("writes", writes.0.iter().fold(0.0, |sum, (_, count)| sum + count));
        figures.and(writes)
    }

    pub(super) fn set(&mut self, name: &str, value: f64) {
        self.0.push((name.to_owned(), value));
    }

    pub(super) fn set_percentiles(&mut self, name: &str, times: impl IntoIterator<Item = Duration>) {
        let millis: Vec<_> = times.into_iter().map(|time| time.as_secs_f64() * 1e3).collect();
        for rank in [50, 99] {
            self.set(&format!("{name}, p{rank} (ms)"), percentile(millis.clone(), rank));
        }
    }

    /// Zero if it is missing, as a kind that was never written is.
    pub(super) fn get(&self, name: &str) -> f64 {
        self.0.iter().find(|(known, _)| known == name).map_or(0.0, |(_, value)| *value)
    }

    pub(super) fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    /// Some of the figures, named as those of one phase.
    pub(super) fn only(&self, names: &[&str], phase: &str) -> Self {
        let name_in_phase = |name: &str| if phase.is_empty() { name.to_owned() } else { format!("{phase}: {name}") };
        Self(names.iter().map(|name| (name_in_phase(name), self.get(name))).collect())
    }
}

/// By nearest rank.
fn percentile(mut values: Vec<f64>, rank: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((values.len() * rank).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
}

/// Three significant digits, or the whole number.
pub(super) fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|limit| value.abs() < *limit && value.fract() != 0.0).count();
    format!("{value:.decimals$}")
}

#[derive(Serialize, Deserialize)]
struct Run {
    scenario: String,
    manager: String,
    figures: Figures,
}

/// Every run so far. Its file has one on each line, so a benchmark that is interrupted loses only the last.
pub(super) struct Record {
    runs: Vec<Run>,
    file: Option<File>,
}

fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    names.fold(Vec::new(), |mut seen, name| {
        seen.extend((!seen.contains(&name.as_str())).then_some(name.as_str()));
        seen
    })
}

impl Record {
    pub(super) fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self { runs: Vec::new(), file: None }) };
        let open = || {
            let file = File::options().append(true).create(true).open(path)?;
            let runs = fs::read_to_string(path)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
            anyhow::Ok(Self { runs, file: Some(file) })
        };
        open().with_context(|| format!("opening {}", path.display()))
    }

    pub(super) fn add(&mut self, scenario: &str, manager: &str, figures: Figures) -> Result<()> {
        let shown: Vec<_> = figures.0.iter().map(|(name, value)| format!("{name} {}", rounded(*value))).collect();
        eprintln!("{scenario} with {manager}: {}", shown.join("; "));
        let run = Run { scenario: scenario.into(), manager: manager.into(), figures };
        if let Some(file) = &mut self.file {
            writeln!(file, "{}", serde_json::to_string(&run)?)?;
        }
        self.runs.push(run);
        Ok(())
    }

    fn of<'a>(&'a self, scenario: &'a str) -> impl Iterator<Item = &'a Run> {
        self.runs.iter().filter(move |run| run.scenario == scenario)
    }

    /// Each manager's median of a figure, Berth's first.
    pub(super) fn medians<'a>(&'a self, scenario: &'a str, figure: &str) -> Vec<(&'a str, f64)> {
        let median = |manager| {
            let values = self.of(scenario).filter(|run| run.manager == manager).map(|run| run.figures.get(figure));
            (manager, percentile(values.collect(), 50))
        };
        let mut medians: Vec<_> = distinct(self.of(scenario).map(|run| &run.manager)).into_iter().map(median).collect();
        medians.sort_by_key(|(manager, _)| *manager != BERTH);
        medians
    }

    /// A Markdown table for each scenario. A peer's figure is followed by its ratio to the first manager's.
    pub(super) fn tables(&self) -> String {
        let mut text = String::new();
        for scenario in distinct(self.runs.iter().map(|run| &run.scenario)) {
            let managers: Vec<_> = self.medians(scenario, "").into_iter().map(|(manager, _)| manager).collect();
            let _ =
                writeln!(text, "\n| {scenario} | {} |\n|---|{}", managers.join(" | "), "---:|".repeat(managers.len()));
            for figure in distinct(self.of(scenario).flat_map(|run| &run.figures.0).map(|(name, _)| name)) {
                let medians = self.medians(scenario, figure);
                let cell = |(column, (_, value)): (usize, &(&str, f64))| match value / medians[0].1 {
                    ratio if column > 0 && ratio.is_normal() => format!("{} (×{})", rounded(*value), rounded(ratio)),
                    _ => rounded(*value),
                };
                let cells: Vec<_> = medians.iter().enumerate().map(cell).collect();
                let _ = writeln!(text, "| {figure} | {} |", cells.join(" | "));
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_gives_medians_and_each_peers_ratio() {
        let mut record = Record::open(None).unwrap();
        for (manager, time) in [("Other", 30.0), (BERTH, 9.0), (BERTH, 2.0), (BERTH, 4.0)] {
            record.add("drain", manager, Figures(vec![("time (s)".into(), time)])).unwrap();
        }
        assert_eq!(record.tables(), "\n| drain | Berth | Other |\n|---|---:|---:|\n| time (s) | 4 | 30 (×7.50) |\n");
    }
}
