//! What stopping a job would destroy for good, and asking the user before that.

use std::io::{self, IsTerminal};

use anyhow::{bail, ensure};
use berth_api::{Object, appwrapper::AppWrapperSpec, kueue::Workload, pod::Pod};
use berth_overview::{POD_GROUP, Snapshot, Work, some_of};
use clap::Args;
use serde::Deserialize;
use serde_json::Value;

use crate::terminal::{Page, safe};

/// The owners that make a pod again whenever it is deleted.
const REPLACERS: [&str; 4] = ["DaemonSet", "ReplicaSet", "ReplicationController", "StatefulSet"];

/// What goes for good if this Workload of the job is evicted, as a clause.
pub(crate) fn of(work: &Work, workload: &Workload, snapshot: &Snapshot) -> Option<String> {
    if !workload.is_admitted() || workload.is_finished() {
        return None;
    }
    let running = work.pods.iter().filter(|pod| !pod.has_ended() && !pod.metadata.is_deleting() && !pod.is_gated());
    let for_good = |count: usize| {
        (count > 0).then(|| format!("{count} of its pods would be deleted, and nothing is known to make them again"))
    };
    match work.kind {
        "Pod" | POD_GROUP if !work.is_read() => Some("its pods would be deleted, and may never be made again".into()),
        "Pod" => {
            let is_lost = running.into_iter().any(|pod| !is_replaced(pod, snapshot));
            is_lost.then(|| "it would be deleted, and nothing is known to make it again".into())
        }
        POD_GROUP => for_good(running.filter(|pod| !is_replaced(pod, snapshot)).count()),
        "AppWrapper" if !work.is_read() => Some("any PersistentVolumeClaim in it would be deleted".into()),
        "AppWrapper" => {
            let components = AppWrapperSpec::deserialize(work.spec()).unwrap_or_default().components;
            let claims = components.iter().filter(|it| it.template.to_value()["kind"] == "PersistentVolumeClaim");
            let names: Vec<_> =
                claims.map(|it| it.template.read::<Object>().unwrap_or_default().metadata.name).collect();
            (!names.is_empty())
                .then(|| format!("the data in its PersistentVolumeClaim {} would be deleted", some_of(names)))
        }
        // Those that a deleted job has orphaned.
        _ => for_good(running.filter(|pod| pod.metadata.controller().is_none()).count()),
    }
}

fn is_replaced(pod: &Pod, snapshot: &Snapshot) -> bool {
    let Some(owner) = pod.metadata.controller() else { return false };
    if owner.kind != "Job" {
        return REPLACERS.contains(&owner.kind.as_str());
    }
    // A Job that is not queued itself counts a deleted pod as failed.
    let key = berth_api::Key::new(&pod.metadata.namespace, &owner.name);
    let job = snapshot.jobs.get("Job").and_then(|jobs| jobs.get(&key));
    job.is_some_and(|job| outlives_its_pods(&job.spec.to_value(), &job.status.to_value()))
}

/// Whether a Job is sure to go on if all its pods fail now. Its own rules for failures may end it, or an index, at once.
fn outlives_its_pods(spec: &Value, status: &Value) -> bool {
    let number = |value: &Value| value.as_i64().unwrap_or(0);
    let has_rules = !spec["podFailurePolicy"].is_null() || !spec["backoffLimitPerIndex"].is_null();
    !has_rules && number(&status["failed"]) + number(&status["active"]).max(1) <= number(&spec["backoffLimit"])
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Consent {
    /// Do not ask before deleting what cannot be brought back, such as a bare pod or an AppWrapper's volume.
    #[arg(long, short)]
    pub(crate) yes: bool,
    /// Ask the API server, and change nothing.
    #[arg(long)]
    pub(crate) dry_run: bool,
}

/// Names the losses, and fails unless the user accepts them.
pub(crate) fn confirm(losses: &[String], consent: Consent) -> anyhow::Result<()> {
    if losses.is_empty() {
        return Ok(());
    }
    let heading = "This work would be lost, and resuming would not bring it back:";
    if consent.yes || consent.dry_run {
        let mut page = Page::default();
        page.line(heading);
        for loss in losses {
            page.line(format!("  {loss}"));
        }
        return Ok(page.print()?);
    }
    eprintln!("{heading}");
    for loss in losses {
        eprintln!("  {}", safe(loss));
    }
    if !io::stdin().is_terminal() {
        bail!("nothing was changed; add --yes to lose that work, or hold its queue and let it end");
    }
    eprint!("Go on? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_that_is_not_queued_survives_a_drain_only_with_retries_for_every_pod() {
        let cases = [
            (json!({"backoffLimit": 6}), json!({"active": 2, "failed": 4}), true),
            (json!({"backoffLimit": 6}), json!({"active": 2, "failed": 5}), false),
            (json!({"backoffLimit": i32::MAX, "backoffLimitPerIndex": 0}), json!({"active": 1}), false),
            (json!({"backoffLimit": 6, "podFailurePolicy": {"rules": []}}), json!({"active": 1}), false),
        ];
        for (spec, status, want) in cases {
            assert_eq!(outlives_its_pods(&spec, &status), want, "{spec} {status}");
        }
    }
}
