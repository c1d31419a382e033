//! Graphs.

use anyhow::Result;
use serde_json::json;

use super::{
    Page,
    page::{NARROW, WIDE},
    site::{flyte_workflow, task},
};
use crate::kit::Team;

const MARKUP: &str = "<img src=x>";

/// It leaves the workflow `nested` waiting.
pub(super) fn each_inner_task_has_its_own_name_and_reason(page: &mut Page, team: &Team) -> Result<()> {
    let [small, large] = ["small", "large"].map(|size| format!("fine_tune_the_language_model_{size}"));
    let node = |name, task| json!({"kind": "task", "task": task, "name": format!("pipelines.{name}")});
    let parts = json!({
        "tasks": {"small": task("infinity", "4"), "large": task("infinity", "100")},
        "spec": {"nodes": {"tune": {"kind": "workflow", "workflow": {"subWorkflowRef": "inner"}}}},
        "subWorkflows": {"inner": {"nodes": {"n0": node(&small, "small"), "n1": node(&large, "large")}}},
    });
    team.create(flyte_workflow("nested", parts));
    page.go("Workflows")?;
    page.click(".entry", "nested")?;
    page.click(".graph a", "tune")?;
    for list in ["#graph li", "#why li"] {
        page.shows(list, &[&small, "It needs 4 GPUs"])?;
        page.shows(list, &[&large, "It can never fit", "100 GPUs"])?;
    }
    assert_eq!(page.texts(".node.slow .name")?, [small]);
    assert_eq!(page.texts(".node.bad .name")?, [large]);

    assert_eq!(page.texts(".entry[aria-current] .badge, #graph h2 .badge")?, ["Blocked"; 2]);
    page.screenshot("tasks")?;
    page.go("Jobs")?;
    page.shows("#jobs tr", &["nested", "Blocked"])
}

pub(super) fn names_and_messages_are_only_text(page: &mut Page, team: &Team) -> Result<()> {
    let gate = json!({"name": MARKUP, "kind": "gate", "gate": {"approve": {"signalId": MARKUP}}});
    let call = json!({"kind": "workflow", "workflow": {"subWorkflowRef": "inner"}});
    let graphs = json!({"spec": {"nodes": {"review": call}}, "subWorkflows": {"inner": {"nodes": {"n0": gate}}}});
    team.create(flyte_workflow("marked", graphs));
    page.click("nav a", "Workflows")?;
    page.click(".entry", "marked")?;
    page.click(".graph a", "review")?;
    page.shows(".node .name", &[MARKUP])?;
    page.shows("#graph li", &[&format!("Waiting for signal {MARKUP}")])?;
    assert_eq!(page.texts("main img")?, [""; 0]);
    page.click(".entry", "release")?;
    page.shows(".node", &["train-a"])?;
    page.screenshot("workflows")
}

pub(super) fn in_a_narrow_window_the_chosen_one_comes_first(page: &mut Page) -> Result<()> {
    page.resize(NARROW)?;
    page.click(".entry", "nested")?;
    page.shows("#graph h2", &["nested"])?;
    let top = |id| format!("document.getElementById('{id}').getBoundingClientRect().top");
    let (graph, list) = (top("graph"), top("workflows"));
    assert_eq!(page.browser.eval(&format!("0 < {graph} && {graph} < Math.min({list}, innerHeight / 3)"))?, true);
    page.resize(WIDE)
}
