//! Each way of asking, from the annotation to the node that kube-scheduler binds the pod to.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{HOST, JOB_INDEX, Pool, RACK, elastic, gang, node_of, on_gpu, site, topology};
use crate::{
    declared::{JOB_SET, child_of, install, object},
    kit::{With, await_eq},
};

fn racks(nodes: &[String]) -> String {
    nodes.iter().map(|node| &node[..1]).collect()
}

#[test]
fn a_required_rack_is_waited_for_and_a_preferred_one_is_not() {
    let pool = Pool::new("required", Some("racks"), "a1=2 a2=1 b1=2 b2=2 c1=1");
    let team = &pool.team;
    team.create(gang("first", 4, &[("required-topology", RACK)]));
    assert_eq!(pool.await_nodes("first", 4), ["b1", "b1", "b2", "b2"]);
    let request = json!({"required": RACK, "podIndexLabel": JOB_INDEX});
    assert_eq!(team.workload("first")["spec"]["podSets"][0]["topologyRequest"], request);

    team.create(gang("second", 4, &[("required-topology", RACK)]));
    team.await_states("first=admitted second=waiting");
    team.create(gang("third", 4, &[("preferred-topology", RACK)]));
    assert_eq!(pool.await_nodes("third", 4), ["a1", "a1", "a2", "c1"]);
    team.delete("Job", "first");
    assert_eq!(racks(&pool.await_nodes("second", 4)), "bbbb");

    // Kueue could pin this Job's later pods, and an eviction takes that off again.
    let gates = || team.get("Job", "second")["spec"]["template"]["spec"]["schedulingGates"].take();
    assert_eq!(gates(), json!([{"name": "kueue.x-k8s.io/topology"}]));
    team.patch_workload("second", json!({"spec": {"active": false}}));
    await_eq(Value::Null, gates);
}

#[test]
fn the_ranks_of_a_slice_share_its_domain() {
    let pool = Pool::new("slices", Some("racks"), "a1=3 a2=3 b1=3 b2=2 c1=2");
    let layers = json!([{"topology": RACK, "size": 4}, {"topology": HOST, "size": 2}]).to_string();
    pool.team.create(gang("nested", 8, &[("slice-required-topology-constraints", &layers)]));
    assert_eq!(pool.await_nodes("nested", 8), ["a1", "a1", "a2", "a2", "b1", "b1", "b2", "b2"]);
    // The size does not divide the count, and the last slice is short.
    pool.team.create(gang("uneven", 3, &[("slice-required-topology", RACK), ("slice-size", "2")]));
    assert_eq!(racks(&pool.await_nodes("uneven", 3)), "aac");
}

#[test]
fn a_leader_shares_its_workers_rack_and_sub_groups_are_ranked_in_turn() {
    let pool = Pool::new("groups", Some("racks"), "a1=4 b1=1 b2=2 b3=2 c1=1");
    let (team, asks) = (&pool.team, [("required-topology", RACK), ("group-name", "g")]);
    install(team.api, JOB_SET, None);
    let jobs = |name: &str, replicas: u32, size: u32| {
        let spec = json!({"parallelism": size, "completions": size, "template": on_gpu(&asks)});
        json!({"name": name, "replicas": replicas, "template": {"spec": spec}})
    };
    team.create(object(JOB_SET, "set", &json!({"replicatedJobs": [jobs("leader", 1, 1), jobs("workers", 2, 2)]})));
    await_eq(false, || team.get(JOB_SET, "set")["spec"]["suspend"].clone());

    // Its controller makes the pods in any order.
    let set = team.get(JOB_SET, "set");
    for (role, job, index) in [(1, 1, 1), (1, 0, 1), (0, 0, 0), (1, 1, 0), (1, 0, 0)] {
        let labels = json!({"jobset.sigs.k8s.io/job-index": job.to_string(), JOB_INDEX: index.to_string()});
        let pod = json!({"kind": "Pod", "metadata": {"name": format!("p{role}-{job}-{index}"), "labels": labels}});
        team.create(child_of(
            &set,
            set["spec"]["replicatedJobs"][role]["template"]["spec"]["template"].clone().with(pod),
        ));
    }
    assert_eq!(racks(&pool.await_nodes("p", 5)), "bbbbb");
    let workers = pool.running("p1");
    assert_eq!(workers.iter().map(node_of).collect::<Vec<_>>(), pool.places("set", 1));
}

#[test]
fn without_a_host_level_pods_are_pinned_to_their_rack() {
    site().api.create(&topology("racks-alone", &[RACK]));
    let pool = Pool::new("hostless", Some("racks-alone"), "a1=1 b1=1 b2=1");
    pool.team.create(gang("j", 2, &[("required-topology", RACK)]));
    await_eq(2, || pool.running("j").len());
    let pods = pool.running("j");
    assert!(pods.iter().all(|pod| pod["spec"]["nodeSelector"] == json!({"pool": "hostless", RACK: "b"})));
    assert_eq!(pods.iter().map(node_of).collect::<BTreeSet<_>>(), ["b1", "b2"].into());
}

#[test]
fn the_topology_of_an_elastic_job_holds_for_its_gang_alone() {
    let pool = Pool::new("elastic", Some("racks"), "a1=1 b1=1 b2=1");
    let workers = json!({"Worker": {"template": {"metadata": on_gpu(&[("required-topology", RACK)])["metadata"]}}});
    let job = elastic("j", 3, 2).with(json!({"spec": {"elasticBatchReplicaSpecs": workers}}));
    let warnings = pool.team.dry_run(job.clone()).warnings;
    assert!(warnings.iter().any(|it| it.contains("holds for the minAvailable workers")), "{warnings:?}");
    pool.team.create(job);
    assert_eq!(racks(&pool.await_nodes("j", 3)), "bba");
}
