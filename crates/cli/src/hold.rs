//! `berth hold`, `resume` and `drain`.
//!
//! A job is held by deactivating its Workload. Tenants may not edit Workloads, since the priority is there too, so
//! for them the job gets an annotation that the manager acts on. They cannot undo an administrator's hold that way.

use std::collections::HashSet;

use anyhow::{anyhow, bail, ensure};
use berth_api::{
    Key, Kind, Meta, elastic, kinds,
    kueue::{StopPolicy, Workload, names::annotation::HOLD},
};
use berth_overview::{Cause, Model, POD_GROUP, Row, Snapshot, Work, count, short_kind};
use berth_reader::{Reader, Scope};
use berth_runtime::{Api, ApiError};
use clap::Args;
use futures::StreamExt;
use http::{Method, header::CONTENT_TYPE};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    losses::{self, Consent},
    scope::ScopeFlags,
    selection::Selection,
    target::{CLUSTER_QUEUE, Finder, Target, is_queue},
    terminal::{Page, safe},
};

const IN_FLIGHT: usize = 16;

#[derive(Args)]
pub struct Options {
    /// Such as clusterqueue/vision, localqueue/main or job/train.
    #[arg(value_name = "KIND/NAME", required_unless_present_any = ["user", "selector", "queue", "states"])]
    #[arg(conflicts_with_all = ["user", "selector", "queue", "states"])]
    targets: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    flags: ScopeFlags,
}

#[derive(Args)]
pub struct DrainOptions {
    /// Such as clusterqueue/vision or localqueue/main.
    #[arg(value_name = "KIND/NAME", required = true)]
    targets: Vec<String>,
    /// Return only when their work has stopped.
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    flags: ScopeFlags,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Hold,
    Resume,
    Drain,
}

struct Patch {
    kind: Kind,
    key: Key,
    body: Value,
}

/// What to do to one job or queue.
#[derive(Default)]
struct Step {
    patches: Vec<Patch>,
    /// In their place, if the caller may not make them.
    otherwise: Option<Vec<Patch>>,
    /// What to say after its name.
    outcome: String,
}

/// The UID keeps it from landing on a namesake.
fn patch(kind: &Kind, meta: &Meta, mut body: Value) -> Patch {
    body["metadata"]["uid"] = meta.uid.clone().into();
    Patch { kind: kind.clone(), key: meta.key(), body }
}

pub async fn run(action: Action, Options { targets, selection, consent, flags }: Options) -> anyhow::Result<()> {
    let (reader, scope) = flags.connect().await?;
    let snapshot = reader.load(&scope).await?;
    scope.check(&snapshot)?;
    let model = Model::new(&snapshot, Timestamp::now());
    let mut targets = Finder::new(&snapshot, &model, &scope).all(&targets, true)?;
    if selection.is_set() {
        let chosen = model.works().filter(|work| scope.covers(&work.key) && selection.takes(&snapshot, work));
        let open = chosen.filter(|work| work.is_queued() && selection.takes_state(model.row(work).state, false));
        targets.extend(open.map(|work| (work.kind, work.key.clone())));
        ensure!(
            !targets.is_empty(),
            "there is no such work in {}{}",
            scope.describe(),
            selection.near(&snapshot, model.works())
        );
    }
    if action == Action::Hold {
        // A pod that has started is refused below.
        let works = targets.iter().filter_map(|(kind, key)| model.work(kind, key));
        let works = works.filter(|work| !matches!(work.kind, "Pod" | POD_GROUP));
        losses::confirm(&lost(works, |_| true, &snapshot, &scope), consent)?;
    }
    let steps = targets.iter().map(|(kind, key)| match model.work(kind, key) {
        Some(work) => {
            let name = if scope.all_namespaces { work.title_from("") } else { work.title() };
            (name, for_job(action, work, &model.row(work), &snapshot))
        }
        None => for_queue(action, kind, key, &snapshot),
    });
    apply(&reader, steps.collect(), consent.dry_run).await
}

pub async fn drain(DrainOptions { targets, wait, consent, flags }: DrainOptions) -> anyhow::Result<()> {
    let (reader, scope) = flags.connect().await?;
    // A ClusterQueue's work is in any namespace.
    let mut live =
        reader.follow(&Scope { namespace: scope.namespace.clone(), all_namespaces: true, events: false }).await?;
    let snapshot = live.snapshot();
    let model = Model::new(&snapshot, Timestamp::now());
    let targets = Finder::new(&snapshot, &model, &scope).all(&targets, true)?;
    ensure!(targets.iter().all(|(kind, _)| is_queue(kind)), "only a queue can be drained; berth hold stops a job");
    let sees_work = targets.iter().all(|target| sees_work(target, &snapshot));
    ensure!(!wait || sees_work, "--wait takes the right to list all of the queue's Workloads");
    // More may be admitted while the user thinks.
    let mut accepted = HashSet::new();
    loop {
        let mut losses = lost_by_drain(&targets, &live.snapshot(), &scope);
        losses.retain(|loss| !accepted.contains(loss));
        losses::confirm(&losses, consent)?;
        if losses.is_empty() || consent.yes || consent.dry_run {
            break;
        }
        accepted.extend(losses);
    }
    let steps = targets.iter().map(|(kind, key)| for_queue(Action::Drain, kind, key, &snapshot));
    apply(&reader, steps.collect(), consent.dry_run).await?;
    if wait {
        while targets.iter().any(|target| reserving_workloads(target, &live.snapshot()) > 0) {
            tokio::join!(live.changed(), tokio::time::sleep(std::time::Duration::from_millis(200)));
        }
        let mut page = Page::default();
        page.line("The work has stopped, and has given its quota back.");
        page.print()?;
    }
    Ok(())
}

fn sees_work((kind, key): &Target, snapshot: &Snapshot) -> bool {
    match *kind {
        CLUSTER_QUEUE => snapshot.has_all(&["Workload"]),
        _ => snapshot.sees("Workload", key.namespace()),
    }
}

fn is_in(workload: &Workload, (kind, key): &Target, snapshot: &Snapshot) -> bool {
    match *kind {
        CLUSTER_QUEUE => snapshot.cluster_queue_of(workload) == key.name(),
        _ => workload.local_queue() == *key,
    }
}

fn reserving_workloads(queue: &Target, snapshot: &Snapshot) -> usize {
    snapshot.workloads.values().filter(|workload| workload.holds_quota() && is_in(workload, queue, snapshot)).count()
}

/// A line for each of these jobs that would lose something if the chosen Workloads were evicted.
fn lost<'a>(
    works: impl Iterator<Item = &'a Work<'a>>,
    is_chosen: impl Fn(&Workload) -> bool,
    snapshot: &Snapshot,
    scope: &Scope,
) -> Vec<String> {
    let line = |work: &Work| {
        let loss = work.unfinished().filter(|it| is_chosen(it)).find_map(|it| losses::of(work, it, snapshot))?;
        Some(format!("{}: {loss}", work.title_from(&scope.namespace)))
    };
    works.filter_map(line).collect()
}

fn lost_by_drain(queues: &[Target], snapshot: &Snapshot, scope: &Scope) -> Vec<String> {
    let model = Model::new(snapshot, Timestamp::now());
    let is_drained = |workload: &Workload| queues.iter().any(|queue| is_in(workload, queue, snapshot));
    let mut lines = lost(model.works(), is_drained, snapshot, scope);
    for (kind, key) in queues.iter().filter(|queue| !sees_work(queue, snapshot)) {
        lines.push(format!(
            "{}/{}: any bare pods in the namespaces that you may not read",
            short_kind(kind),
            key.name()
        ));
    }
    lines
}

fn for_queue(action: Action, kind: &str, key: &Key, snapshot: &Snapshot) -> (String, anyhow::Result<Step>) {
    let found = match kind {
        CLUSTER_QUEUE => {
            snapshot.cluster_queues.get(key).map(|it| (kinds::CLUSTER_QUEUE, &it.metadata, it.spec.stop_policy))
        }
        _ => snapshot.local_queues.get(key).map(|it| (kinds::LOCAL_QUEUE, &it.metadata, it.spec.stop_policy)),
    };
    let queue = (kind, key.clone());
    let running = snapshot.count_admitted(|workload| is_in(workload, &queue, snapshot));
    let running = |what: &str| {
        if running == 0 { String::new() } else { format!("; {what} {}", count(running, "admitted Workload")) }
    };
    let step = found.ok_or_else(|| anyhow!("it is gone")).map(|(kind, meta, before)| {
        let (policy, outcome) = match (action, before) {
            (Action::Hold, StopPolicy::Hold) => (before, "is on hold already".to_owned()),
            (Action::Hold, _) => (StopPolicy::Hold, format!("is on hold{}", running("that does not stop its"))),
            (Action::Drain, _) => (StopPolicy::HoldAndDrain, format!("is draining{}", running("that stops its"))),
            (Action::Resume, StopPolicy::None) => (before, "was not on hold".to_owned()),
            (Action::Resume, _) => (StopPolicy::None, "is resumed".to_owned()),
        };
        let change = (policy != before).then(|| patch(&kind, meta, json!({"spec": {"stopPolicy": policy}})));
        Step { patches: change.into_iter().collect(), outcome, ..Step::default() }
    });
    (format!("{}/{}", short_kind(kind), key.name()), step)
}

fn for_job(action: Action, work: &Work, row: &Row, snapshot: &Snapshot) -> anyhow::Result<Step> {
    let (holds, is_pods) = (action == Action::Hold, matches!(work.kind, "Pod" | POD_GROUP));
    let runs = work.unfinished().any(Workload::is_admitted);
    ensure!(!row.state.has_ended(), "it has ended");
    ensure!(work.kind != "Deployment", "a Deployment would only replace its pods; scale it instead");
    ensure!(!(holds && is_pods && runs), "it has started, and a pod that is stopped cannot start again");

    // An administrator's hold takes over from the job's own, whose mark would let the tenant undo it.
    let switch = |workload: &Workload| {
        patch(
            &kinds::WORKLOAD,
            &workload.metadata,
            json!({"metadata": {"annotations": {HOLD: null}}, "spec": {"active": !holds}}),
        )
    };
    let is_own = |meta: &Meta| meta.annotation(HOLD) == Some("true");
    let due = |workload: &&Workload| match (workload.spec.active, is_own(&workload.metadata)) {
        (active, own) if holds => active || own,
        (active, own) => !active && !own,
    };
    let mut patches: Vec<_> = work.unfinished().filter(due).map(switch).collect();
    let jobs = if is_pods { work.pods.iter().map(|pod| &pod.metadata).collect() } else { vec![work.meta] };
    let kind = snapshot.kinds.get(if is_pods { "Pod" } else { work.kind }).filter(|_| work.is_read());
    let mark =
        |meta: &Meta| Some(patch(kind?, meta, json!({"metadata": {"annotations": {HOLD: holds.then_some("true")}}})));
    let mut marks: Vec<_> = jobs.into_iter().filter(|meta| is_own(meta) != holds).filter_map(mark).collect();

    let spec = work.spec();
    match work.kind {
        // It has a switch of its own, which also keeps it from asking for more workers.
        "ElasticBatchJob" if kind.is_some() => {
            let (on, body) = match spec["cronPolicy"].is_object() {
                true => (&spec["cronPolicy"]["suspend"], json!({"spec": {"cronPolicy": {"suspend": holds}}})),
                false => (&spec["suspend"], json!({"spec": {"suspend": holds}})),
            };
            patches.retain(|_| !holds);
            patches.extend(((*on == true) != holds).then(|| patch(&elastic::KIND, work.meta, body)));
        }
        "FlyteWorkflow" => ensure!(!holds || work.unfinished().next().is_some(), "none of its tasks is in a queue"),
        _ if !work.is_queued() => bail!("it names no queue, so Berth has no hold on it"),
        _ if !holds || work.unfinished().next().is_none() => patches = marks.drain(..).chain(patches).collect(),
        _ => {}
    }
    let outcome = match (holds, patches.is_empty()) {
        (true, true) => "is on hold already",
        (true, false) if work.kind == "FlyteWorkflow" => {
            "has its present tasks on hold; any that become ready later are not"
        }
        (true, false) if runs => "is on hold, and its pods are being stopped",
        (true, false) => "is on hold",
        (false, true) if row.cause == Some(Cause::QueueStopped) => "was not on hold itself, but its queue is",
        (false, true) => "was not on hold",
        (false, false) => "is resumed",
    };
    // A tenant who holds a job a second time has nothing left to mark.
    let can_mark = holds && kind.is_some() && !matches!(work.kind, "ElasticBatchJob" | "FlyteWorkflow");
    let otherwise = (can_mark && work.unfinished().next().is_some()).then_some(marks);
    Ok(Step { patches, otherwise, outcome: outcome.to_owned() })
}

/// Stops at the first that fails.
async fn send<'a>(api: &Api, patches: &'a [Patch], dry_run: bool) -> Result<(), (&'a Patch, ApiError)> {
    for patch @ Patch { kind, key, body } in patches {
        let url =
            format!("{}?fieldManager=berth-cli{}", kind.object_path(key), if dry_run { "&dryRun=All" } else { "" });
        let sent =
            api.call(Method::PATCH, &url, (CONTENT_TYPE, "application/merge-patch+json"), body.to_string().into());
        sent.await.map_err(|error| (patch, error))?;
    }
    Ok(())
}

async fn may_send(api: &Api, Patch { kind, key, .. }: &Patch) -> bool {
    let attributes = json!({
        "verb": "patch", "group": kind.group(), "resource": kind.plural, "namespace": key.namespace(), "name": key.name(),
    });
    let review = json!({"spec": {"resourceAttributes": attributes}});
    let answer = api.ask("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews?", &review).await;
    answer.map_or(true, |answer| answer["status"]["allowed"] == true)
}

/// One that fails does not keep the rest from being done.
async fn apply(reader: &Reader, steps: Vec<(String, anyhow::Result<Step>)>, dry_run: bool) -> anyhow::Result<()> {
    let apply = async |Step { patches, otherwise, outcome }| {
        let sent = match (send(&reader.api, &patches, dry_run).await, &otherwise) {
            (Err((_, error)), Some(otherwise)) if error.code() == Some(403) => {
                send(&reader.api, otherwise, dry_run).await
            }
            (sent, _) => sent,
        };
        let Err((patch, error)) = sent else { return Ok(outcome) };
        // A webhook refuses with the same code, and its own words say more.
        if error.code() != Some(403) || may_send(&reader.api, patch).await {
            bail!(reader.explain(error));
        }
        ensure!(patch.kind != kinds::WORKLOAD, "that takes the right to edit its Workload, which you do not have");
        bail!("you may not edit it")
    };
    let (all, mut failures) = (steps.len(), Vec::new());
    let each = async |(name, step): (String, anyhow::Result<Step>)| (name, async { apply(step?).await }.await);
    let mut outcomes = futures::stream::iter(steps).map(each).buffered(IN_FLIGHT);
    while let Some((name, outcome)) = outcomes.next().await {
        match outcome {
            Ok(outcome) => {
                let mut page = Page::default();
                page.line(format!("{name} {outcome}{}", if dry_run { " (dry run)" } else { "" }));
                // A reader that has left must not stop the rest halfway.
                let _ = page.print();
            }
            Err(error) => failures.push(format!("{name}: {error:#}")),
        }
    }
    match &failures[..] {
        [] => Ok(()),
        [only] if all == 1 => bail!("{only}"),
        _ => {
            for failure in &failures {
                eprintln!("berth: {}", safe(failure));
            }
            bail!("{} of {all} could not be changed", failures.len())
        }
    }
}
