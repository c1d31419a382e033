//! What each view shows of the busy cluster.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use super::{Page, site::GPU};
use crate::kit::{Api, Team, With, await_eq, job};

pub(super) fn it_shows_quota_the_line_and_workflows(page: &mut Page) -> Result<()> {
    page.shows("#quota tr", &["vision", "24 of 16", "8 borrowed"])?;
    page.shows("#quota tr", &["language", "8 of 16", "8 lent"])?;
    page.shows("#quota tr", &["slack", "0 of 8", "8 withheld"])?;
    page.shows("#health li", &["gpu-6", "8 gpu"])?;
    page.shows("#line tr", &["finetune", "Waiting", "8 gpu"])?;
    page.shows("#line tr", &["release", "Running", "4 GPUs"])?;
    page.shows("#line tr", &["scale-up", "Blocked", "64 gpu"])?;
    let fills = "[...document.querySelectorAll('.node rect')].map(box => getComputedStyle(box).fill)";
    await_eq([2, 2, 1, 2], || {
        ["good", "busy", "slow", "idle"].map(|it| page.texts(&format!(".node.{it}")).unwrap().len())
    });
    assert_eq!(page.browser.eval(&format!("new Set({fills}).size"))?, 4);
    page.screenshot("overview")?;

    page.click("#line a", "finetune")?;
    page.shows("#why", &["finetune", "What would change it"])?;
    page.screenshot("why")
}

pub(super) fn it_follows_changes(page: &mut Page, vision: &Team) -> Result<()> {
    page.click("nav a", "Jobs")?;
    page.shows("#jobs tr", &["finetune", "Waiting"])?;
    page.screenshot("jobs")?;
    vision.delete("Job", "pretrain");
    page.shows("#jobs tr", &["finetune", "Running"])
}

pub(super) fn it_draws_a_timeline_and_charts_of_use(page: &mut Page, api: &Api, vision: &Team) -> Result<()> {
    let own = |kind, spec| json!({"apiVersion": "berth.dev/v1alpha1", "kind": kind, "metadata": {"name": "spring"}, "spec": spec});
    let [start, end] =
        [48, 52].map(|hours| Timestamp::from_second(Timestamp::now().as_second() + hours * 3600).unwrap());
    api.create(&own(
        "Reservation",
        json!({"start": start, "end": end, "nodeSelector": {"kubernetes.io/hostname": "gpu-6"}}),
    ));
    // Each takes all that is free, so the second starts when the first ends.
    let limited = |name| {
        let mut job = job(name, "10m", 0).with(json!({"spec": {"parallelism": 3, "activeDeadlineSeconds": 7200}}));
        job["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {GPU: 4}});
        job
    };
    page.click("nav a", "Timeline")?;
    vision.create(limited("ablate"));
    page.shows("#timeline tr", &["ablate", "ends ", "limits"])?;
    vision.create(limited("distil"));
    page.shows("#timeline tr", &["distil", "starts ", "limits"])?;
    page.shows("#timeline tr", &["spring", "1 node · maintenance", "reserved from"])?;
    page.shows("#timeline tr", &["transcribe", "no known end"])?;
    page.screenshot("timeline")?;

    let budget = json!({"period": "Year", "resourceHours": {GPU: 5000}});
    api.create(&own("QueuePolicy", json!({"clusterQueues": ["vision"], "budget": budget})));
    page.click("nav a", "Usage")?;
    page.shows("#budgets tr", &["vision", "of 5,000"])?;
    page.shows("#by-queue tr", &["speech"])?;
    assert!(!page.texts("#by-user .chart rect")?.is_empty());
    page.screenshot("usage")
}

pub(super) fn each_has_its_own_title(page: &mut Page) -> Result<()> {
    for view in ["Overview", "Quota", "Timeline", "Usage", "Workflows", "Nodes", "Jobs"] {
        page.click("nav a", view)?;
        await_eq(format!("{view} · Berth"), || page.browser.eval("document.title").unwrap());
    }
    page.click("#jobs a", "transcribe")?;
    await_eq("speech/transcribe · Jobs · Berth", || page.browser.eval("document.title").unwrap());
    Ok(())
}
