//! The alerts and the dashboard, against promtool and a real scrape.

use std::process::Command;

use anyhow::{Context, Result};
use berth_e2e::{Cluster, Level, Manager, Prometheus, Run, chart, check_metrics, programs, until};
use serde_json::{Value, json};

use crate::kit::{Api, Team, With, autoscaled_flavor, await_eq, metric, quota, workload};

const DASHBOARD: &str = include_str!("../../../config/dashboards/berth.json");

fn alerts() -> Vec<Value> {
    let file: Value = serde_saphyr::from_str(include_str!("../../../config/alerts/berth.yaml")).unwrap();
    file["groups"][0]["rules"].as_array().unwrap().clone()
}

/// The queries of the panels and of the variables, as Grafana would send them.
fn dashboard_queries() -> Vec<String> {
    let choices = [("$queue", ".*"), ("$resource", "cpu"), ("$__range", "7d"), ("$__rate_interval", "1m")];
    let filled = choices.iter().fold(DASHBOARD.to_owned(), |text, (variable, value)| text.replace(variable, value));
    let dashboard: Value = serde_json::from_str(&filled).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let variables = dashboard["templating"]["list"].as_array().unwrap().iter().filter_map(|variable| {
        let (metric, label) = variable["query"].as_str()?.strip_prefix("label_values(")?.split_once(", ")?;
        Some(format!("{metric}{{{}!=''}}", label.trim_end_matches(')')))
    });
    targets.flatten().map(|target| target["expr"].as_str().unwrap().to_owned()).chain(variables).collect()
}

#[test]
fn the_alerts_pass_their_tests_and_the_chart_ships_them_with_the_dashboard() -> Result<()> {
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/alerts/berth.test.yaml");
    Command::new(programs::find("promtool")?).args(["test", "rules", tests]).run()?;

    let values = |without: &str| json!({"prometheusRule": {"enabled": true, "without": [without]}, "grafanaDashboard": {"enabled": true}});
    let objects = chart::render(&values("BerthNoLeader"))?;
    assert_eq!(chart::find(&objects, "PrometheusRule", "berth")["spec"]["groups"][0]["rules"], json!(alerts()[1..]));
    assert_eq!(chart::find(&objects, "ConfigMap", "berth-dashboard")["data"]["berth.json"], DASHBOARD);
    let refusal = chart::render(&values("NoLeader")).unwrap_err().to_string();
    assert!(refusal.contains("NoLeader is not one of BerthNoLeader, "), "{refusal}");
    Ok(())
}

#[test]
fn a_real_scrape_has_all_that_the_dashboard_and_the_alerts_use() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let values = json!({"config": {"slackQueue": {"name": "slack"}}});
    let controllers = ["queue", "node-health", "slack-queue", "accounting", "multikueue"];
    let manager = Manager::under_chart(&cluster, &controllers, &values)?;
    let target = json!([{"job_name": "berth", "static_configs": [{"targets": [manager.metrics_address()]}]}]);
    let prometheus = Prometheus::start(&cluster, &target.to_string())?;

    // Seven CPUs of quota on four of hardware, all of it down. A victim keeps the quota that another waits for.
    let api = Api::new(&cluster);
    let status = json!({"allocatable": {"cpu": "4", "nvidia.com/gpu": "8"}, "conditions": [{"type": "Ready", "status": "False"}]});
    api.create(&json!({"kind": "Node", "metadata": {"name": "down"}, "status": status}));
    api.create(&autoscaled_flavor("default"));
    let spec = json!({"cohortName": "all", "preemption": {"withinClusterQueue": "LowerPriority"}});
    let team = Team::new(&api, "vision", 4, spec);
    Team::new(&api, "slack", 1, json!({"cohortName": "all"}));
    let pool = json!({"resourceGroups": quota(&[("default", json!(2))])});
    api.create(&json!({"kind": "Cohort", "metadata": {"name": "elsewhere"}, "spec": pool}));
    let spec = json!({"clusterQueues": ["vision"], "budget": {"period": "Month", "resourceHours": {"cpu": "1000"}}});
    let metadata = json!({"name": "vision"});
    api.create(&json!({"apiVersion": "berth.dev/v1alpha1", "kind": "QueuePolicy", "metadata": metadata, "spec": spec}));
    let spec = json!({"clusterSource": {"kubeConfig": {"location": "missing"}}});
    api.create(&json!({"kind": "MultiKueueCluster", "metadata": {"name": "east"}, "spec": spec}));
    team.create(workload("low", "3"));
    team.await_states("low=admitted");
    team.create(workload("high", "3").with(json!({"spec": {"priority": 1}})));
    team.await_states("high=waiting low=evicted");

    let rules = alerts();
    let expression = |rule: &Value| rule["expr"].as_str().unwrap().to_owned();
    let alert = |name: &str| expression(rules.iter().find(|rule| rule["alert"] == name).unwrap());
    let all: String = rules.iter().map(|rule| expression(rule) + " ").collect();
    let words = all.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let metrics = words.filter(|word| word.starts_with("berth_") || word.starts_with("kueue_")).map(str::to_owned);
    let facts = [
        format!("({}) == 3", alert("BerthQuotaAboveHardware")),
        "berth_flavor_accelerators - berth_flavor_accelerators_usable == 8".to_owned(),
        format!("({}) == 3", alert("BerthSlackExhausted")),
        alert("BerthWorkerLost"),
        "berth_flavor_held == 3".to_owned(),
        "berth_queue_fullness_ratio{cluster_queue='vision'} == 0.75".to_owned(),
        "berth_queue_longest_wait_seconds{cluster_queue='vision'} > 0".to_owned(),
        "berth_queue_longest_teardown_seconds{cluster_queue='vision'} > 0".to_owned(),
        "round(irate(berth_resource_seconds_total{namespace='vision', flavor='default'}[1m])) == 3".to_owned(),
    ];
    for query in dashboard_queries().into_iter().chain(metrics).chain(facts) {
        until(&query, || prometheus.query(&query)?.pop().context("it gives nothing"))?;
    }
    check_metrics(&manager.metrics()?)?;

    api.create(
        &json!({"kind": "ResourceFlavor", "metadata": {"name": "spot"}, "spec": {"nodeLabels": {"spot": "yes"}}}),
    );
    let spot = |name, label| metric(&manager, name, &[r#"flavor="spot""#, label]);
    await_eq(true, || manager.metrics().unwrap().contains(r#"berth_flavor_nodes{flavor="spot"} 0"#));
    api.patch("Node", "down", &json!({"metadata": {"labels": {"spot": "yes"}}}));
    await_eq([1.0, 4.0], || [spot("berth_flavor_nodes", ""), spot("berth_flavor_allocatable", "cpu")]);

    ["high", "low"].into_iter().for_each(|name| team.finish(name));
    api.delete("ClusterQueue", "vision");
    await_eq(0.0, || metric(&manager, "berth_resource_seconds_total", &[]));
    manager.ensure_within_rights()
}
