//! Follows an execution to its end. Progress goes to standard error, and the result to standard output.

use std::{collections::HashMap, time::Duration};

use anyhow::{bail, ensure};
use berth_api::{
    kinds,
    kueue::{Workload, names::condition},
    pod::names::WORKFLOW,
};
use berth_flyte::status::Phase;
use berth_overview::execution::Report;
use berth_workflow::{FlyteWorkflow, NODE_ANNOTATION};
use futures::{StreamExt, pin_mut};
use jiff::Timestamp;
use kube::api::{ListParams, WatchEvent, WatchParams};

use super::{Executions, Format, dynamic, explain, print, read};
use crate::terminal::safe;

/// How many times in a row the API server may fail to answer, a few seconds apart.
const PATIENCE: u32 = 60;

impl Executions {
    /// With the queue's own reasons for the nodes that wait for quota, if the user may read them.
    pub(super) async fn report(&self, object: &FlyteWorkflow) -> anyhow::Result<Report> {
        let mut report = Report::of(object, Timestamp::now()).map_err(anyhow::Error::msg)?;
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
        let (name, uid, mut failures) = (object.metadata.name.clone(), object.metadata.uid.clone(), 0);
        let one = WatchParams::default().fields(&format!("metadata.name={name}"));
        let mut version = object.metadata.resource_version.clone();
        while !is_done(&object).await? {
            if let Ok(events) = self.api.watch(&one, &version).await {
                pin_mut!(events);
                while let Some(Ok(event)) = events.next().await {
                    match event {
                        WatchEvent::Deleted(last) => return Ok((read(&last)?, true)),
                        WatchEvent::Added(next) | WatchEvent::Modified(next) => object = read(&next)?,
                        WatchEvent::Bookmark(_) => continue,
                        WatchEvent::Error(_) => break,
                    }
                    if is_done(&object).await? {
                        return Ok((object, false));
                    }
                }
            }
            tokio::time::sleep(Duration::from_secs(if failures == 0 { 1 } else { 5 })).await;
            // A list's version is current, unlike that of an object which has long been unchanged.
            match self.api.list(&ListParams::default().fields(&format!("metadata.name={name}"))).await {
                Ok(list) => {
                    let found = list.items.iter().find(|it| it.metadata.uid.as_ref() == Some(&uid));
                    let Some(current) = found else { return Ok((object, true)) };
                    (object, version, failures) =
                        (read(current)?, list.metadata.resource_version.unwrap_or_default(), 0);
                }
                Err(error) if failures >= PATIENCE => {
                    return Err(explain(error).context(format!("lost sight of {name}")));
                }
                Err(_) => failures += 1,
            }
        }
        Ok((object, false))
    }

    pub(super) async fn wait(&self, object: FlyteWorkflow, format: Format) -> anyhow::Result<()> {
        let (name, began, mut told) = (object.metadata.name.clone(), Timestamp::now(), HashMap::new());
        eprintln!("Execution {name} in namespace {}", self.namespace);
        let show = async |object: &FlyteWorkflow| {
            let report = self.report(object).await?;
            for (node, line) in report.progress() {
                if told.insert(node, line.clone()).as_ref() != Some(&line) {
                    eprintln!("{:>5}s  {}", Timestamp::now().duration_since(began).as_secs(), safe(&line));
                }
            }
            Ok(report.phase.is_terminal())
        };
        let (last, is_gone) = self.watch(object, show).await?;
        let report = Report::of(&last, Timestamp::now()).map_err(anyhow::Error::msg)?;
        ensure!(report.phase.is_terminal() || !is_gone, "{name} was deleted");
        if !format.is_text() {
            print(&format.encode(&report)?)?;
        } else if report.phase == Phase::Success {
            print(report.result().trim_start())?;
        }
        match report.phase {
            Phase::Success => Ok(()),
            Phase::Aborted => bail!("{name} was aborted"),
            _ => bail!("{name} failed\n{}", report.result().trim()),
        }
    }
}
