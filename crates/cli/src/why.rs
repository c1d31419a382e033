//! `berth why`.

use anyhow::{Context, bail, ensure};
use berth_overview::{Model, State, Why, count, short_kind, span};
use berth_reader::{Question, Scope};
use clap::Args;
use jiff::Timestamp;

use crate::{
    gone,
    output::{Format, Output, style},
    scope::ScopeFlags,
    target::{Finder, is_queue},
    terminal::{BOLD, PLAIN, Page, Text},
};

/// Of a workflow's tasks, unless the output is wide.
const MOST_TASKS: usize = 20;

#[derive(Args)]
pub struct Options {
    /// Such as job/train, pod/x, appwrapper/x, elastic/x or workflow/x. A name alone will do if only one job has it.
    #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
    target: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: ScopeFlags,
}

pub async fn run(Options { target, output, flags }: Options) -> anyhow::Result<()> {
    let (reader, scope) = flags.connect().await?;
    // What holds a job up is often in another namespace.
    let widest = Scope { namespace: scope.namespace.clone(), all_namespaces: true, events: true };
    let mut shown = None::<Why>;
    let mut show = |snapshot: &_| {
        let now = Timestamp::now();
        scope.check(snapshot)?;
        let model = Model::new(snapshot, now);
        let targets = match Finder::new(snapshot, &model, &scope).all(&target, false) {
            Err(_) if shown.is_some() => bail!("{} is gone", target.join(" ")),
            found => found?,
        };
        let [(kind, key)] = &targets[..] else { bail!("why takes one job at a time") };
        ensure!(!is_queue(kind), "why is for jobs; berth status shows the queues");
        let why = model.why(kind, key).context("it is gone")?;
        // The details tell of times, and so change by themselves.
        if shown.as_ref().is_none_or(|shown| (&shown.row, &shown.parts) != (&why.row, &why.parts)) {
            output.clear_screen(shown.is_none())?;
            output.format.print(&why, |page| {
                if (*kind, key.name()) != (&why.row.kind, &why.row.name) {
                    let whole = format!("{}/{}", short_kind(&why.row.kind), why.row.name);
                    page.line(format!("{}/{} is part of {whole}.", short_kind(kind), key.name()));
                }
                draw(page, &why, output.format == Format::Wide, now);
            })?;
        }
        Ok(!shown.insert(why).row.state.has_ended())
    };
    let name = target.last().and_then(|word| word.rsplit('/').next()).unwrap_or_default();
    if !output.watch
        && output.format != Format::Wide
        && let Some(snapshot) = reader.load_one(&scope, name).await
        && show(&snapshot).is_ok()
    {
        return Ok(());
    }
    match output.each(&reader, &widest, Question::Estimates, show).await {
        Err(error) if gone::may_explain(&error) && gone::tell(&reader, &scope, &target, output.format).await? => Ok(()),
        result => result,
    }
}

fn sentence(text: &str) -> String {
    format!("{text}{}", if text.ends_with(['.', '?']) { "" } else { "." })
}

pub(crate) fn draw(page: &mut Page, Why { row, details, remedies, parts }: &Why, wide: bool, now: Timestamp) {
    let (verb, state) = match row.state {
        State::Succeeded | State::Failed => ("has", row.state.to_string().to_lowercase()),
        State::Held => ("is", "on hold".to_owned()),
        other => ("is", other.to_string().to_lowercase()),
    };
    let queue =
        if row.queue.is_empty() || row.state.has_ended() { String::new() } else { format!(" in queue {}", row.queue) };
    let wait = row
        .waiting_since
        .map_or(String::new(), |since| format!(" ({} so far)", span(now.as_second() - since.as_second())));
    let name = Text::styled(BOLD, format!("{}/{}", short_kind(&row.kind), row.name));
    page.line(
        name.then(PLAIN, format!(" {verb} ")).then(style(row.state), state).then(PLAIN, format!("{queue}{wait}.")),
    );
    page.gap();
    for line in std::iter::once(&row.reason).filter(|reason| !reason.is_empty()).chain(details) {
        page.line(sentence(line));
    }
    if !parts.is_empty() {
        let shown = if wide { parts.len() } else { parts.len().min(MOST_TASKS) };
        let cells = |part: &berth_overview::Part| {
            vec![(&part.name).into(), Text::styled(style(part.state), part.state.to_string()), (&part.reason).into()]
        };
        page.gap();
        page.table(&["TASK", "STATE", "REASON"], parts[..shown].iter().map(cells));
        if shown < parts.len() {
            page.line(format!("-o wide shows {}.", count(parts.len() - shown, "more task")));
        }
    }
    if !remedies.is_empty() {
        page.gap();
        page.line(Text::styled(BOLD, "What would change it:"));
        // With no full stops, since one after a command would be copied with it.
        for remedy in remedies {
            page.line(format!("  - {remedy}"));
        }
    }
    page.trim();
}
