//! `berth workflow get`.

use std::path::PathBuf;

use berth_api::FlyteWorkflow;
use berth_flyte::{
    WorkflowExt,
    decks::{self, Deck},
    proto::LiteralMap,
    status::{Phase, shorten},
};
use berth_overview::execution::Report;
use berth_store::history::{INPUTS, OUTPUTS};
use clap::Args;
use serde::Serialize;
use serde_json::Value;

use super::executions::{Executions, View, print};
use crate::{
    output::Format,
    terminal::{Page, safe},
};

/// Of an input's text, unless the format is wide.
const LONGEST_VALUE: usize = 200;

#[derive(Args)]
pub(super) struct Options {
    execution: String,
    /// Fetch the outputs, with their files and folders, into this folder [default: the execution's name].
    #[arg(long, value_name = "FOLDER")]
    #[expect(clippy::option_option, reason = "the flag's value may be left out")]
    download: Option<Option<PathBuf>>,
    #[command(flatten)]
    view: View,
}

#[derive(Serialize)]
struct Details {
    #[serde(flatten)]
    report: Report,
    /// Null if they are only in the store, and that is not at hand.
    inputs: Value,
    decks: Vec<Deck>,
}

/// The rest can be shown without the store.
fn or_note<T: Default>(what: &str, found: anyhow::Result<T>) -> T {
    let note = |error: &anyhow::Error| eprintln!("The {what} are not shown: {}", safe(&format!("{error:#}")));
    found.inspect_err(note).unwrap_or_default()
}

impl Executions {
    pub(super) async fn show(&self, Options { execution, download, view }: Options) -> anyhow::Result<()> {
        let download = download.map(|folder| folder.unwrap_or_else(|| execution.clone().into()));
        if download.is_some() {
            self.storage_to_download()?;
        }
        let mut object = self.find(&execution).await?;
        if view.wait {
            object = self.wait(object, view.output).await?;
        } else {
            let details = self.details(&object).await?;
            print(&if view.output.is_text() { details.text(view.output) } else { view.output.encode(&details)? })?;
        }
        match download {
            Some(folder) => self.download(&object, &folder).await,
            None => Ok(()),
        }
    }

    async fn details(&self, object: &FlyteWorkflow) -> anyhow::Result<Details> {
        let (mut report, status) = (self.report(object).await?, object.status()?);
        if status.phase == Phase::Success && report.outputs.is_null() {
            let outputs = or_note("outputs", self.literals(object, OUTPUTS, &status.output_ref).await);
            report.outputs = outputs.as_ref().map(LiteralMap::to_json).unwrap_or_default();
        }
        let settings = object.settings().unwrap_or_default();
        let inputs = match settings.offloaded_inputs.as_str() {
            "" => Some(settings.inputs.unwrap_or_default()),
            uri => or_note("inputs", self.literals(object, INPUTS, uri).await),
        };
        let definition = object.definition().unwrap_or_default();
        let mut decks = decks::expected(&definition, &status);
        if let Some(storage) = self.store.as_ref().filter(|_| decks::may_have(&definition, &status))
            && let Ok(folder) = storage.root(&self.namespace).path(&status.data_dir)
            && let Ok(blobs) = storage.list(&self.namespace, &folder).await
        {
            decks = decks::among(&status.data_dir, blobs.iter().map(|blob| blob.name.as_str()));
        }
        Ok(Details { report, inputs: inputs.as_ref().map(LiteralMap::to_json).unwrap_or_default(), decks })
    }
}

impl Details {
    fn text(&self, format: Format) -> String {
        let mut page = Page::default();
        page.line(self.report.heading());
        page.gap();
        let longest = if format == Format::Wide { usize::MAX } else { LONGEST_VALUE };
        for (name, value) in self.inputs.as_object().into_iter().flatten() {
            page.line(format!("input {name} = {}", shorten(&value.to_string(), longest)));
        }
        page.gap();
        let rows = self.report.nodes.iter().map(|row| row.cells().map(Into::into).into());
        page.table(&["NODE", "NAME", "PHASE", "DURATION", "DETAIL"], rows);
        page.gap();
        for Deck { node, uri } in &self.decks {
            page.line(format!("deck of {node}: {uri}"));
        }
        page.trim();
        page.render(false) + &self.report.result()
    }
}
