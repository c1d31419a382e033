//! A dynamic task that calls itself.

use berth_e2e::BUSYBOX;
use serde_json::{Value, json};

use super::{FLY, FOREVER, berth, field, of_nodes, plant, site, task};
use crate::kit::{Team, await_eq};

/// The `futures.pb` of a sub-workflow `a`, whose node `b` is a task with this script.
fn futures(script: &str) -> Vec<u8> {
    let id = |name| field(4, name);
    let container = [field(1, BUSYBOX), field(2, "sh"), field(2, "-c"), field(2, script)].concat();
    let task = [field(1, id("t")), field(2, "container"), field(6, container)].concat();
    let workflow = [field(1, id("s")), field(4, [field(1, "b"), field(6, field(1, id("t")))].concat())].concat();
    [field(1, [field(1, "a"), field(7, field(2, id("s")))].concat()), field(4, task), field(5, workflow)].concat()
}

#[test]
fn the_status_of_thirty_turns_is_stored_and_shown() {
    let site = site();
    let team = Team::without_queues(&site.api, "recursion");
    for turn in 0..30 {
        let path = format!("n0/data/0{}/futures.pb", "/a/0/b/0".repeat(turn));
        plant(&site.store, &team, "w", &path, &futures(if turn < 29 { "true" } else { FOREVER }));
    }
    team.create(of_nodes("w", json!({"n0": task("true")})));
    for turns in [10, 20, 30] {
        let path = format!("n0{}", "/a/b".repeat(turns));
        await_eq(true, || {
            let report: Value = berth(site.cluster, &team, &["get", "w", "-o", "json"]).unwrap().parse().unwrap();
            report["nodes"].as_array().unwrap().iter().any(|row| row["path"] == path)
        });
    }
    // The webhook reviews this edit, with all of the status.
    team.patch(FLY, "w", json!({"metadata": {"labels": {"seen": "true"}}}));
    team.delete(FLY, "w");
    await_eq(Value::Null, || team.get(FLY, "w"));
}
