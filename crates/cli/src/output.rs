//! `-o` and `-w`.

use std::{
    io::{self, Write},
    time::Duration,
};

use anstyle::Style;
use berth_overview::{Amounts, Snapshot, State, figure};
use berth_reader::{Question, Reader, Scope};
use clap::{Args, ValueEnum};
use serde::Serialize;

use crate::terminal::{self, CYAN, FAINT, GREEN, Page, RED, Text, YELLOW};

/// The least time between two looks at a cluster that keeps changing.
const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// The most between two questions to the manager, whose answer also depends on what the caller cannot watch.
const ASK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Text,
    /// Text, with nothing left out.
    Wide,
    Json,
    Yaml,
}

/// What `-o json` and `-o yaml` print.
#[derive(Serialize)]
pub(crate) struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    body: T,
}

pub(crate) fn versioned<T>(body: T) -> Versioned<T> {
    Versioned { version: 1, body }
}

impl Format {
    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Wide)
    }

    /// As YAML if that is the format, and otherwise as JSON.
    pub(crate) fn encode(self, data: &impl Serialize) -> anyhow::Result<String> {
        Ok(terminal::safe_lines(&match self {
            Self::Yaml => format!("---\n{}", serde_saphyr::to_string(&serde_json::to_value(data)?)?),
            _ => serde_json::to_string_pretty(data)? + "\n",
        }))
    }

    /// Prints the data, or the page that `draw` makes of it.
    pub(crate) fn print(self, data: &impl Serialize, draw: impl FnOnce(&mut Page)) -> anyhow::Result<()> {
        if !self.is_text() {
            return Ok(io::stdout().write_all(self.encode(&versioned(data))?.as_bytes())?);
        }
        let mut page = Page::default();
        draw(&mut page);
        Ok(page.print()?)
    }
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Output {
    #[arg(long = "output", short = 'o', value_name = "FORMAT", default_value = "text")]
    pub(crate) format: Format,
    /// Go on, and show each change.
    #[arg(long, short)]
    pub(crate) watch: bool,
}

impl Output {
    /// Shows the cluster once, or each time that it changes. `show` says whether to go on.
    pub(crate) async fn each(
        self,
        reader: &Reader,
        scope: &Scope,
        question: Question,
        mut show: impl FnMut(&Snapshot) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        if !self.watch {
            return show(&reader.load_and_ask(scope, question).await?).map(drop);
        }
        let (mut live, mut was_stale) = (reader.follow(scope).await?, false);
        loop {
            let mut snapshot = live.snapshot();
            match (&snapshot.stale, std::mem::replace(&mut was_stale, snapshot.stale.is_some())) {
                (Some(why), false) => {
                    eprintln!("berth: out of touch with the cluster, and trying again: {}", terminal::safe(why))
                }
                (None, true) => eprintln!("berth: in touch with the cluster again"),
                _ => {}
            }
            if !was_stale {
                reader.ask(&mut snapshot, &scope.namespace, question).await;
            }
            if !show(&snapshot)? {
                return Ok(());
            }
            let longest = if question == Question::Nothing { Duration::MAX } else { ASK_INTERVAL };
            let _ = tokio::join!(tokio::time::timeout(longest, live.changed()), tokio::time::sleep(MIN_INTERVAL));
        }
    }

    /// Makes room for a page that replaces an earlier one.
    pub(crate) fn clear_screen(self, is_first: bool) -> io::Result<()> {
        match self.watch && self.format.is_text() {
            true if terminal::is_capable() => io::stdout().write_all(b"\x1b[H\x1b[2J"),
            true if !is_first => io::stdout().write_all(b"\n"),
            _ => Ok(()),
        }
    }
}

pub(crate) fn style(state: State) -> Style {
    match state {
        State::Running | State::Starting => GREEN,
        State::Waiting | State::Stopping => YELLOW,
        State::Blocked | State::Failed => RED,
        State::Held => CYAN,
        State::Succeeded => FAINT,
    }
}

/// Such as `cpu=2,memory=1Gi`.
pub(crate) fn amounts(amounts: &Amounts) -> String {
    let each = amounts.iter().map(|(resource, amount)| format!("{resource}={}", figure(resource, *amount)));
    each.collect::<Vec<_>>().join(",")
}

/// A cell that is never empty, so that `awk` can count the columns.
pub(crate) fn cell(text: impl AsRef<str>) -> Text {
    if text.as_ref().is_empty() { "-".into() } else { text.into() }
}
