//! Follows an execution to its end. Progress goes to standard error, and the result to standard output.

use std::{collections::HashMap, time::Duration};

use anyhow::{bail, ensure};
use berth_api::{
    FlyteWorkflow, kinds,
    kueue::{Workload, names::condition},
    pod::names::WORKFLOW,
};
use berth_flyte::{names::NODE_ANNOTATION, status::Phase};
use berth_overview::execution::Report;
use berth_runtime::{ApiError, Informer, Source};
use jiff::Timestamp;
use kube::api::{DeleteParams, ListParams};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use super::executions::{Executions, dynamic, explain, print};
use crate::{output::Format, terminal::safe};

/// How long the API server may fail to answer.
const LONGEST_OUTAGE: Duration = Duration::from_mins(5);

impl Executions {
    /// With the queue's own reasons for the nodes that wait for quota, if the user may read them.
    pub(super) async fn report(&self, object: &FlyteWorkflow) -> anyhow::Result<Report> {
        let mut report = Report::of(object, Timestamp::now())?;
        if !report.waits_for_quota() {
            return Ok(report);
        }
        let own = ListParams::default().labels(&format!("{WORKFLOW}={}", object.metadata.name));
        let workloads = dynamic(&self.client, &self.namespace, &kinds::WORKLOAD).list(&own).await;
        for workload in workloads.into_iter().flatten() {
            let Ok(workload) = berth_api::decode::<Workload>(&serde_json::to_string(&workload)?) else { continue };
            let refusal =
                workload.status.conditions.if_false(condition::QUOTA_RESERVED).filter(|_| !workload.is_finished());
            if let Some((node, refusal)) = workload.metadata.annotation(NODE_ANNOTATION).zip(refusal) {
                report.explain_wait(node, &refusal.message);
            }
        }
        Ok(report)
    }

    /// Shows each version to `is_done` until it says so. Returns the last one, and whether the object is gone.
    pub(super) async fn watch(
        &self,
        mut object: FlyteWorkflow,
        mut is_done: impl AsyncFnMut(&FlyteWorkflow) -> anyhow::Result<bool>,
    ) -> anyhow::Result<(FlyteWorkflow, bool)> {
        let (key, uid) = (object.metadata.key(), object.metadata.uid.clone());
        let informer =
            Informer::<FlyteWorkflow>::new(self.watcher.clone(), Source::one(kinds::FLYTE_WORKFLOW, key.clone()));
        let ((sender, mut changes), store, failure) = (mpsc::unbounded_channel(), informer.store(), informer.failure());
        store.on_change(move |_, new| drop(sender.send(new.cloned())));
        informer.list().await?;
        if store.get(&key).is_none() {
            return Ok((object, true));
        }
        let follow = async {
            while let Some(next) = changes.recv().await.flatten().filter(|next| next.metadata.uid == uid) {
                object = next;
                if is_done(&object).await? {
                    return Ok((object, false));
                }
            }
            Ok((object, true))
        };
        tokio::select! {
            end = follow => end,
            Some(cause) = long_outage(failure) => bail!("lost sight of {}: {cause}", key.name()),
            () = informer.run() => bail!("lost sight of {}", key.name()),
        }
    }

    pub(super) async fn abort(&self, name: &str, wait: bool) -> anyhow::Result<()> {
        let object = self.running(name).await?;
        self.api.delete(name, &DeleteParams::background()).await.map_err(explain)?;
        if wait {
            self.watch(object, async |_| Ok(false)).await?;
        }
        print(&format!("{name} is {}\n", if wait { "aborted" } else { "being aborted" }))
    }

    /// Returns the execution if it has succeeded.
    pub(super) async fn wait(&self, object: FlyteWorkflow, format: Format) -> anyhow::Result<FlyteWorkflow> {
        let (name, began, mut printed) = (object.metadata.name.clone(), Timestamp::now(), HashMap::new());
        eprintln!("Execution {name} in namespace {}", self.namespace);
        let show = async |object: &FlyteWorkflow| {
            let report = self.report(object).await?;
            for (node, line) in report.progress() {
                if printed.insert(node, line.clone()).as_ref() != Some(&line) {
                    eprintln!("{:>5}s  {}", Timestamp::now().duration_since(began).as_secs(), safe(&line));
                }
            }
            Ok(report.phase.is_terminal())
        };
        let (last, is_gone) = self.watch(object, show).await?;
        let report = Report::of(&last, Timestamp::now())?;
        ensure!(report.phase.is_terminal() || !is_gone, "{name} was deleted");
        if !format.is_text() {
            print(&format.encode(&report)?)?;
        } else if report.phase == Phase::Success {
            print(report.result().trim_start())?;
        }
        match report.phase {
            Phase::Success => Ok(last),
            Phase::Aborted => bail!("{name} was aborted"),
            _ => bail!("{name} failed\n{}", report.result().trim()),
        }
    }
}

async fn long_outage(mut failure: watch::Receiver<Option<ApiError>>) -> Option<ApiError> {
    loop {
        let first = failure.wait_for(Option::is_some).await.ok()?.clone();
        if timeout(LONGEST_OUTAGE, failure.wait_for(Option::is_none)).await.is_err() {
            return first;
        }
    }
}
