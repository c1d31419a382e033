//! `berth ui` in a browser. With `BERTH_SCREENSHOTS` set to a folder, each view is saved there: light, dark and narrow.

mod access;
mod chart;
mod counts;
mod lists;
mod nodes;
mod outages;
mod page;
mod site;
mod views;
mod visitors;
mod workflows;

use std::fs;

use anyhow::Result;
use berth_e2e::{Browser, Cluster, Level, SimulatedNodes};
use serde_json::json;

pub(crate) use self::page::Page;
use crate::kit::{Api, manager};

/// The cases share a cluster, since starting one takes longer than most of them.
#[test]
fn the_page_shows_a_busy_cluster_as_it_changes_and_only_to_its_user() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let _nodes = SimulatedNodes::start(&cluster, (1..=6).map(site::node))?;
    let store = cluster.scratch_path("store");
    fs::create_dir(&store)?;
    let config = json!({
        "queue": {"resources": {"excludeResourcePrefixes": ["cpu", "memory"]}},
        "slackQueue": {"name": "slack"},
        "workflow": {"storage": {"url": format!("file://{}", store.display()), "volume": {"hostPath": {"path": store}}}},
    });
    let mut manager = manager(&cluster, &config.to_string());
    let api = Api::new(&cluster);
    let [vision, speech, language] = site::fill(&api);

    let mut page = Page::open(Browser::start()?, &cluster, cluster.kubeconfig())?;
    views::it_shows_quota_the_line_and_workflows(&mut page)?;
    nodes::it_shows_racks_and_warns_of_quota_above_the_hardware(&mut page, &cluster)?;
    nodes::a_sick_node_and_its_jobs_lead_to_each_other(&mut page, &api)?;
    workflows::each_inner_task_has_its_own_name_and_reason(&mut page, &language)?;
    counts::a_job_that_waits_for_a_check_is_not_admitted(&mut page, &api)?;
    counts::every_view_counts_the_same_jobs_as_waiting(&mut page, &speech)?;
    counts::like_flavors_and_near_amounts_can_be_told_apart(&mut page, &api)?;
    workflows::names_and_messages_are_only_text(&mut page, &language)?;
    workflows::in_a_narrow_window_the_chosen_one_comes_first(&mut page)?;
    language.delete(site::WORKFLOW, "nested");
    views::it_follows_changes(&mut page, &vision)?;
    views::it_draws_a_timeline_and_charts_of_use(&mut page, &api, &vision)?;
    views::each_has_its_own_title(&mut page)?;
    lists::a_long_list_is_paged_and_searched(&mut page, &speech)?;
    lists::the_focus_stays_with_its_job(&mut page, &speech)?;
    assert_eq!(page.browser.errors(), [""; 0]);

    access::it_guards_what_it_shows(&mut page, &cluster)?;
    outages::the_page_and_its_links_outlast_a_restart(&mut page, &cluster)?;
    let page = access::a_tenant_is_told_what_is_hidden(page.browser, &cluster)?;
    outages::a_silent_api_server_or_manager_is_told_of(page.browser, &cluster, &mut manager)
}
