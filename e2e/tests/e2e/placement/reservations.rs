use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{await_reason, await_running, evictions, gpu_job, node_of, run, site, team};
use crate::kit::{With, await_eq, condition, job};

const RESERVATION: &str = "berth.dev/v1alpha1/Reservation";

fn reservation(name: &str, start: Timestamp, hours: i64, nodes: &Value) -> Value {
    let spec = json!({"start": start, "end": start + SignedDuration::from_hours(hours), "nodeSelector": nodes});
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": name}, "spec": spec})
}

#[test]
fn a_window_empties_its_node_and_no_other() {
    let (site, api) = (site(), &site().api);
    let _nodes = site.pool("window", 2);
    let team = team(api, &["window"], 16);
    let (open, closed) = (run(&team, gpu_job("stays", 8)), run(&team, gpu_job("goes", 8)));
    let start = Timestamp::from_second(Timestamp::now().as_second() + 12).unwrap();
    let nodes = json!({"pool": "window", "kubernetes.io/hostname": closed});
    assert!(api.post(&reservation("firmware", start, -1, &nodes), "").refusal().contains("is not after the start"));
    api.create(&reservation("firmware", start, 1, &nodes));
    await_eq("True", || condition(&api.get(RESERVATION, "firmware"), "Active")["status"].clone());
    let booking = reservation("booking", start, 2, &json!({"pool": "window"}));
    let refusal = api.post(&booking.with(json!({"spec": {"clusterQueues": ["window"]}})), "").refusal();
    assert!(refusal.contains(&format!("Reservation firmware has node {closed} from")), "{refusal}");

    // Berth does not pin a pod that has no GPU.
    team.create(job("cpu", "1", 0).with(json!({"spec": {"template": {"metadata": {"labels": {"app": "cpu"}}}}})));
    assert_eq!(node_of(&team, "cpu"), open);
    let pod = team.list("Pod").into_iter().find(|pod| pod["metadata"]["labels"]["app"] == "cpu").unwrap();
    let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let elsewhere = json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [closed]});
    assert_eq!(required["nodeSelectorTerms"], json!([{"matchExpressions": [elsewhere]}]));

    await_reason(&team, "goes", "firmware");
    await_running(&team, "cpu stays");
    let evicted = condition(&team.workload("goes"), "Evicted");
    let at: Timestamp = evicted["lastTransitionTime"].as_str().unwrap().parse().unwrap();
    // Its grace period is 1 s, and its controller gets 5 s more.
    assert!(at >= start - SignedDuration::from_secs(6), "it had until {start}: {evicted}");
    await_eq("Started", || condition(&api.get(RESERVATION, "firmware"), "Active")["reason"].clone());

    api.delete(RESERVATION, "firmware");
    assert_eq!(node_of(&team, "goes"), closed);
    assert_eq!(evictions(&team), ["goes:Reservation"]);
}
