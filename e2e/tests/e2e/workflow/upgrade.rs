//! What an earlier release stored.

use serde_json::{Value, json};

use super::{FLY, await_end, berth, plant, site};
use crate::kit::{Team, await_eq};

/// The object and its files as version 0.1.0 left them, with two gates waiting and the store down.
const MID_RUN: &str = include_str!("../../../../crates/workflow/fixtures/mid-run-v1.json");

#[test]
fn a_workflow_that_was_stored_mid_run_without_waiting_on_finishes() {
    let (site, mut stored) = (site(), MID_RUN.parse::<Value>().unwrap());
    let team = Team::in_namespace(&site.api, "upgraded");
    for (path, bytes) in stored["store"].as_object().unwrap() {
        plant(&site.store, &team, "old", path, &serde_json::from_value::<Vec<u8>>(bytes.clone()).unwrap());
    }
    team.create(stored["object"].take());
    await_eq(json!([null, null, {"signal": {"id": "third"}}]), || {
        let status = team.get(FLY, "old")["status"].take();
        json!([status["message"], status["failedAttempts"], status["nodeStatus"]["c"]["berth"]["waitingOn"]])
    });
    berth(site.cluster, &team, &["signal", "old", "third", "3"]).unwrap();
    assert_eq!(await_end(&team, "old", "Success")["status"]["berth"]["outputs"], r#"{"a":1,"b":2,"c":3}"#);
}
