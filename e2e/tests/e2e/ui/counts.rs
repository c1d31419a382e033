//! Figures that must be right, and agree with each other.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use super::{Page, site::GPU};
use crate::kit::{Api, Team, With, autoscaled_flavor, await_eq, job, workload};

pub(super) fn a_job_that_waits_for_a_check_is_not_admitted(page: &mut Page, api: &Api) -> Result<()> {
    let check = json!({"kind": "AdmissionCheck", "metadata": {"name": "audit"}, "spec": {"controllerName": "example.com/audit"}});
    api.create(&check);
    let active = json!({"type": "Active", "status": "True", "reason": "Active", "message": "", "lastTransitionTime": Timestamp::now()});
    api.patch("AdmissionCheck", "audit", &json!({"status": {"conditions": [active]}}));
    api.create(&autoscaled_flavor("cloud"));
    let flavors = json!([{"name": "cloud", "resources": [{"name": GPU, "nominalQuota": 4}]}]);
    let spec = json!({
        "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}],
        "admissionChecksStrategy": {"admissionChecks": [{"name": "audit"}]},
    });
    let team = Team::new(api, "audited", 0, spec);
    let mut job = job("report", "10m", 0);
    job["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {GPU: 2}});
    team.create(job);
    page.shows("#jobs tr", &["report", "Waiting", "admission check audit"])?;
    page.go("Quota")?;
    page.shows("#quota tr", &["audited", "2 of 4"])?;
    assert_eq!(page.texts("[data-key='ClusterQueue/audited'] .number")?, ["0", "1"]);
    Ok(())
}

/// `finetune` waits for quota and `report` for a check, `scale-up` and `nested` are blocked, and `release` runs in part.
/// `nested` has two Workloads, and `astray` no queue.
pub(super) fn every_view_counts_the_same_jobs_as_waiting(page: &mut Page, team: &Team) -> Result<()> {
    team.create(workload("astray", "1").with(json!({"spec": {"queueName": "missing"}})));
    page.go("Overview")?;
    page.shows(".tile", &["6 waiting"])?;
    page.shows(".tile", &["3 of those blocked"])?;
    page.shows("#line .aside", &["All 6"])?;
    await_eq(["4", "1"], || {
        let waiting = |root| format!("[data-key='{root}'] td:last-child");
        page.texts(&["Cohort/research", "ClusterQueue/audited"].map(waiting).join(",")).unwrap()
    });
    page.shows("#quota .pager", &["Waiting in none of these queues: 1"])?;
    page.go("Timeline")?;
    page.shows("#timeline .pager", &["of 6 waiting"])?;
    assert!(!page.texts("#timeline a")?.contains(&"report".to_owned()), "it has quota, but does not run");
    page.go("Overview")?;
    page.click(".tile", "waiting")?;
    page.shows("#jobs .chip[aria-current]", &["Waiting"])?;
    let mut names = page.texts("#jobs tbody .name a")?;
    names.sort();
    assert_eq!(names, ["astray", "finetune", "nested", "release", "report", "scale-up"]);
    Ok(())
}

pub(super) fn like_flavors_and_near_amounts_can_be_told_apart(page: &mut Page, api: &Api) -> Result<()> {
    let (names, storage) = (["nvidia-a100-80gb-spot", "nvidia-a100-80gb-ondemand"], "ephemeral-storage");
    let flavors = names.map(|name| {
        api.create(&autoscaled_flavor(name));
        json!({"name": name, "resources": [{"name": storage, "nominalQuota": "2100Gi"}]})
    });
    let team =
        Team::new(api, "archive", 0, json!({"resourceGroups": [{"coveredResources": [storage], "flavors": flavors}]}));
    let mut large = workload("large", "1");
    large["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {storage: "2050Gi"}});
    team.create(large);
    page.go("Quota")?;
    page.shows(".meter", &[names[0], "2050Gi of 2100Gi", "50Gi free"])?;
    page.shows(".meter", &[names[1], "0 of 2100Gi"])?;
    page.screenshot("quota")
}
