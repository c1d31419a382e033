//! The Topology kind, and what the webhooks say of the annotations.

use serde_json::{Value, json};

use super::{HOST, RACK, gang, on_gpu, site, topology};
use crate::kit::{Team, With, await_eq, condition, job, quota, workload};

#[test]
fn a_topology_is_served_in_both_versions_and_stays_while_a_flavor_names_it() {
    let api = &site().api;
    api.create(&topology("old", &[RACK]).with(json!({"apiVersion": "kueue.x-k8s.io/v1beta1"})));
    assert_eq!(api.get("Topology", "old")["spec"], json!({"levels": [{"nodeLabel": RACK}]}));
    let refusal = api.try_patch("Topology", "old", &json!({"spec": topology("", &[RACK, HOST])["spec"]})).refusal();
    assert!(refusal.contains("spec.levels: cannot change"), "{refusal}");
    for (levels, want) in [(&[HOST, RACK][..], "can only be the last level"), (&[], "at least 1")] {
        let refusal = api.post(&topology("bad", levels), "").refusal();
        assert!(refusal.contains(want), "{refusal}");
    }

    let spec = json!({"nodeLabels": {"pool": "old"}, "topologyName": "old"});
    let created = api.post(&json!({"kind": "ResourceFlavor", "metadata": {"name": "old"}, "spec": spec}), "");
    assert_eq!((created.code, created.warnings), (201, vec![]));
    // Once a queue of that flavor is active, the manager has seen the flavor.
    let team = Team::new(api, "old", 0, json!({"resourceGroups": quota(&[("old", json!(1))])}));
    await_eq("True", || condition(&team.cluster_queue(), "Active")["status"].clone());
    api.create(&topology("unused", &[RACK]));
    for name in ["old", "unused"] {
        api.delete("Topology", name);
    }
    await_eq(Value::Null, || api.get("Topology", "unused"));
    assert!(api.get("Topology", "old")["metadata"]["deletionTimestamp"].is_string());
    api.delete("ClusterQueue", "old");
    api.delete("ResourceFlavor", "old");
    await_eq(Value::Null, || api.get("Topology", "old"));
}

#[test]
fn a_mistake_in_asking_is_refused_or_warned_of() {
    let team = Team::new(&site().api, "mistakes", 0, json!({}));
    let pod = |asks| on_gpu(asks).with(json!({"kind": "Pod", "metadata": job("p", "1", 0)["metadata"]}));
    let labelled = |value: &str| json!({"metadata": {"labels": {"berth.dev/movable": value}}});
    let refused = [
        (gang("j", 2, &[("required-topology", RACK), ("preferred-topology", RACK)]), "only one of"),
        (gang("j", 2, &[("slice-required-topology", RACK), ("slice-size", "3")]), "3, is above its 2 pods"),
        (gang("j", 2, &[("required-topology", RACK), ("group-name", "g")]), "needs two pod sets, and has 1"),
        (gang("j", 2, &[]).with(labelled("yes")), "berth.dev/movable]: must be"),
        (pod(&[("slice-size", "2")]), "a slice needs both"),
    ];
    for (object, want) in refused {
        let refusal = team.dry_run(object).refusal();
        assert!(refusal.contains(want), "{refusal}");
    }
    let on_the_job = json!({"metadata": {"annotations": {"kueue.x-k8s.io/podset-required-topology": RACK}}});
    let warned = [
        (gang("j", 2, &[]).with(on_the_job), "put it on the pod template"),
        (gang("j", 2, &[("requierd-topology", RACK)]), "podset-required-topology"),
        (gang("j", 2, &[]).with(json!({"spec": {"template": labelled("true")}})), "put it on the job"),
        (pod(&[]).with(labelled("true")), "nothing would make this pod again"),
    ];
    for (object, want) in warned {
        let reply = team.dry_run(object);
        assert!(reply.code == 201 && reply.warnings.iter().any(|it| it.contains(want)), "{want}: {reply:?}");
    }
}

#[test]
fn an_assignment_that_is_written_in_one_version_is_read_in_the_other() {
    let (team, old) = (Team::in_namespace(&site().api, "encodings"), "kueue.x-k8s.io/v1beta1/Workload");
    team.create(workload("w", "1"));
    let status = |placed: &Value| {
        let assignments = json!([{"name": "main", "topologyAssignment": placed}]);
        json!({"status": {"admission": {"clusterQueue": "none", "podSetAssignments": assignments}}})
    };
    let read = |kind| team.get(kind, "w")["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"].take();
    let domain = |host: &str, count: u32| json!({"values": [host], "count": count});
    let spelt = json!({"levels": [HOST], "domains": [domain("n-1x", 2), domain("n-2x", 2), domain("m", 1)]});
    let affixed = json!({"individual": {"prefix": "n-", "roots": ["1", "2"], "suffix": "x"}});
    let slices = json!([
        {"domainCount": 2, "valuesPerLevel": [affixed], "podCounts": {"universal": 2}},
        {"domainCount": 1, "valuesPerLevel": [{"universal": "m"}], "podCounts": {"individual": [1]}},
    ]);
    team.patch("Workload", "w", status(&json!({"levels": [HOST], "slices": slices})));
    assert_eq!(read(old), spelt);

    let spelt = json!({"levels": [HOST], "domains": [domain("b", 1), domain("a", 3)]});
    team.patch(old, "w", status(&spelt));
    assert_eq!((read("Workload")["slices"][0]["podCounts"].take(), read(old)), (json!({"individual": [1, 3]}), spelt));

    let short = status(&json!({"levels": [HOST], "slices": [{"domainCount": 3}]}));
    let refusal = team.api.try_patch("Workload", &team.key("w"), &short).refusal();
    assert!(refusal.contains("topologyAssignment: must give"), "{refusal}");
}
