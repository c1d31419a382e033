//! Jobs that are resized as they run.

use std::{sync::Arc, thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use berth_e2e::until;
use serde_json::json;
use tokio::sync::Notify;

use super::{
    kinds::Kind,
    proxy::Fate,
    site::Site,
    usage::{since, usage},
    user::{Plot, User},
};
use crate::kit::{Api, Team, With, await_eq, condition, elastic, sized};

/// One job grows, waits in vain to grow again, and shrinks. Another is preempted once it has grown.
pub(super) fn life_cycles(site: &Site) -> [User; 3] {
    ["crash-resized", "crash-grown"].into_iter().for_each(|team| site.add_team(team, json!(3), None));
    [
        User::new(Kind::Job, "crash-resized", 2, Plot::Finish).resized_to(&[3, 5, 1, 2]),
        User::new(Kind::Job, "crash-grown", 2, Plot::Yield).resized_to(&[3]),
        User::new(Kind::Job, "crash-grown", 3, Plot::Preempt),
    ]
}

/// The write that finishes a replaced slice lands late. Until then two Workloads show quota for the same pods.
pub(super) fn count_once(site: &mut Site) -> Result<()> {
    const TEAM: &str = "slices";
    site.add_team(TEAM, json!(3), None);
    let release = Arc::new(Notify::new());
    let parked = release.clone();
    site.replicas[0].proxy.on_write(move |write, _| {
        let is_late = write.resource == "workloads" && write.body.to_string().contains("WorkloadSliceReplaced");
        if is_late { Fate::Park(parked.clone()) } else { Fate::Pass }
    });
    let api = Api::new(site.cluster);
    let team = Team { api: &api, name: TEAM.into() };
    let await_pods =
        |count| await_eq(count, || team.list("Pod").iter().filter(|it| it["status"]["phase"] == "Running").count());
    team.create(Kind::Job.manifest("job", "grown", 2, 0).with(elastic()));
    await_pods(2);
    team.patch("Job", "job", sized(3));
    team.await_slices("2=admitted 3=admitted");
    team.await_usage("3");
    // This is the time that must not be charged twice.
    sleep(Duration::from_secs(2));
    site.replicas[0].proxy.on_write(|_, _| Fate::Pass);
    release.notify_one();
    await_pods(3);

    for pod in team.list("Pod") {
        team.patch("Pod", pod["metadata"]["name"].as_str().unwrap(), json!({"status": {"phase": "Succeeded"}}));
    }
    team.await_slices("2=WorkloadSliceReplaced 3=Succeeded");
    let mut slices = team.list("Workload");
    slices.sort_by_key(|slice| condition(slice, "berth.dev/RunningSince").is_object());
    let [began, grew, ended] =
        [(0, "Admitted"), (1, "Admitted"), (1, "Finished")].map(|(i, r#type)| since(&slices[i], r#type));
    ensure!(since(&slices[1], "berth.dev/RunningSince") == began, "growing has started its time anew");
    let charged = until("the job to be on record", || {
        let rows = usage(site, TEAM, "job")?;
        ensure!(rows.get("job/job").is_some_and(|(_, outcome, _)| outcome == "Succeeded"), "{rows:?}");
        Ok(rows["job/job"].0)
    })?;
    // Two pods may give their quota back before the job has finished.
    let most = 2 * (grew - began) + 3 * (ended - grew);
    let least = 2 * (grew - began) + 3 * 2;
    ensure!((least..=most).contains(&charged), "it held {least} to {most} CPU-seconds, not {charged}");
    team.delete("Job", "job");
    team.await_slices("");
    site.settle()
}
