//! The checker is proved on the same cluster: with no manager leading, the test does each thing that Berth must not.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    checker::Breach,
    facts::{FIRST_SLICE, GPU, HOSTNAME, PLANTED_WORKLOAD, REPLACEMENT_FOR},
    history::text,
    kinds::{add_gpus, pod},
    site::Site,
};
use crate::kit::{Api, Team, With, await_eq, cluster_queue, workload};

/// A namespace with quota for two pods. A Workload named like `a-on-x` asks for a GPU, and is given the node `x`.
struct Rogue<'a>(Team<'a>);

fn condition(r#type: &str, holds: bool, message: &str) -> Value {
    let (status, now) = (if holds { "True" } else { "False" }, jiff::Timestamp::now());
    json!({"type": r#type, "status": status, "reason": "Preempted", "message": message, "lastTransitionTime": now})
}

impl Rogue<'_> {
    /// A namespace with no quota, which runs the Workload `borrower` on this one's.
    fn lend(&self) -> Self {
        let in_cohort = json!({"cohortName": self.0.name});
        self.0.api.patch("ClusterQueue", &self.0.name, &json!({"spec": in_cohort}));
        let other = Self(Team::without_queues(self.0.api, &format!("{}-other", self.0.name)));
        self.0.api.create(&cluster_queue(&other.0.name, json!(0)).with(json!({"spec": in_cohort})));
        other.run("borrower");
        other
    }

    /// With one GPU.
    fn add_node(&self, name: &str) {
        let metadata = json!({"name": format!("{}-{name}", self.0.name)});
        self.0.api.create(&json!({"kind": "Node", "metadata": metadata, "status": {"allocatable": {GPU: 1}}}));
    }

    fn node_of(&self, workload: &str) -> Option<String> {
        workload.split_once("-on-").map(|(_, node)| format!("{}-{node}", self.0.name))
    }

    fn admission(&self, workload: &str) -> Value {
        let slice =
            |node| json!({"domainCount": 1, "valuesPerLevel": [{"universal": node}], "podCounts": {"universal": 1}});
        let nodes = self.node_of(workload).map(|node| json!({"levels": [HOSTNAME], "slices": [slice(node)]}));
        let assignment =
            json!({"name": "main", "count": 1, "flavors": {"cpu": "default"}, "resourceUsage": {"cpu": "1"}});
        json!({"clusterQueue": self.0.name, "podSetAssignments": [assignment.with(json!({"topologyAssignment": nodes}))]})
    }

    fn uid(&self, name: &str) -> String {
        text(&self.0.get("Workload", name)["metadata"]["uid"]).to_owned()
    }

    /// Records a claim on the victims with these UIDs. Returns the preemptor's UID.
    fn claim(&self, name: &str, victims: &[String]) -> String {
        let claim = json!({"victims": victims, "admission": self.admission(name)});
        let claim = condition("berth.dev/QuotaClaimed", true, &claim.to_string());
        self.0.patch("Workload", name, json!({"status": {"conditions": [claim]}}));
        self.uid(name)
    }

    /// Submits `urgent`, with a claim on one victim of its own queue. Returns its UID.
    fn submit_against(&self, victim: &str) -> String {
        self.submit("urgent", 1);
        self.claim("urgent", &[self.uid(victim)])
    }

    /// The checker knows a run by its name alone.
    fn pod(&self, workload: &str) -> Value {
        let mut pod = pod(&format!("{}-{workload}", self.0.name), None);
        if let Some(node) = self.node_of(workload) {
            add_gpus(&mut pod, 1);
            pod["spec"]["nodeSelector"][HOSTNAME] = node.into();
        }
        pod
    }

    fn submit(&self, name: &str, priority: i32) {
        self.submit_pods(name, priority, 1);
    }

    fn submit_pods(&self, name: &str, priority: i32, count: u32) {
        let spec = json!({"priority": priority, "podSets": [{"count": count, "template": self.pod(name)}]});
        self.0.create(workload(name, "1").with(json!({"spec": spec})));
    }

    fn set(&self, name: &str, holds_quota: bool, evicted_for: Option<&str>) {
        let admission = holds_quota.then(|| self.admission(name));
        let conditions = [
            condition("QuotaReserved", holds_quota, ""),
            condition("Evicted", evicted_for.is_some(), &format!("UID: {}", evicted_for.unwrap_or_default())),
        ];
        self.0.patch("Workload", name, json!({"status": {"admission": admission, "conditions": conditions}}));
    }

    fn start(&self, name: &str, workload: &str) {
        let metadata = json!({"name": name, "annotations": {PLANTED_WORKLOAD: workload}});
        // No scheduler has this name, so the pod changes only when the test changes it.
        let fields = json!({"kind": "Pod", "metadata": metadata, "spec": {"schedulerName": "none"}});
        self.0.create(self.pod(workload).with(fields));
    }

    fn run(&self, name: &str) {
        self.submit(name, 0);
        self.set(name, true, None);
        self.start(name, name);
    }

    fn preempt(&self, victim: &str, preemptor: &str) {
        self.set(victim, true, Some(preemptor));
        self.0.delete("Pod", victim);
        self.set(victim, false, Some(preemptor));
    }

    fn admit(&self, name: &str) {
        self.set(name, true, None);
        self.start(name, name);
    }

    /// Admits a slice of two pods in place of a running Workload, and starts the second.
    fn grow(&self, base: &str) {
        let annotations = json!({FIRST_SLICE: base, REPLACEMENT_FOR: self.0.key(base)});
        let spec = json!({"podSets": [{"count": 2, "template": self.pod(base)}]});
        self.0.create(workload("grown", "1").with(json!({"metadata": {"annotations": annotations}, "spec": spec})));
        let conditions = ["QuotaReserved", "Admitted"].map(|r#type| condition(r#type, true, ""));
        self.0.patch(
            "Workload",
            "grown",
            json!({"status": {"admission": self.admission(base), "conditions": conditions}}),
        );
        let metadata =
            json!({"name": "added", "labels": {"replica-index": "1"}, "annotations": {PLANTED_WORKLOAD: base}});
        self.0.create(
            self.pod(base).with(json!({"kind": "Pod", "metadata": metadata, "spec": {"schedulerName": "none"}})),
        );
    }

    fn finish(&self, name: &str) {
        self.0.patch("Workload", name, json!({"status": {"conditions": [condition("Finished", true, "")]}}));
    }
}

type Plant = (&'static str, &'static [Breach], fn(&Rogue));

const PLANTS: [Plant; 26] = [
    ("faultless", &[], |it| {
        ["a", "b"].iter().for_each(|name| it.run(name));
        it.preempt("a", &it.submit_against("a"));
        it.admit("urgent");
    }),
    ("over-quota", &[Breach::AdmittedOverQuota, Breach::PodsOverQuota], |it| {
        ["a", "b", "c"].iter().for_each(|name| it.run(name));
    }),
    // Every status is in order here, and only the pods tell.
    ("released-early", &[Breach::PodsOverQuota, Breach::PodsWithoutQuota], |it| {
        ["a", "b"].iter().for_each(|name| it.run(name));
        it.set("a", false, None);
        it.run("c");
    }),
    ("held-too-long", &[Breach::QuotaWithoutPods], |it| {
        it.run("a");
        it.0.patch("Pod", "a", json!({"status": {"phase": "Succeeded"}}));
    }),
    ("needless", &[Breach::NeedlessEviction], |it| {
        it.run("a");
        it.preempt("a", &it.submit_against("a"));
        ["urgent", "a"].iter().for_each(|name| it.admit(name));
    }),
    ("robbed", &[Breach::RoomWentElsewhere], |it| {
        ["a", "b"].iter().for_each(|name| it.run(name));
        it.preempt("a", &it.submit_against("a"));
        it.admit("a");
    }),
    ("robbed-and-repaid", &[Breach::NeedlessEviction, Breach::RoomWentElsewhere], |it| {
        ["a", "b"].iter().for_each(|name| it.run(name));
        it.preempt("a", &it.submit_against("a"));
        it.admit("a");
        it.preempt("b", &it.claim("urgent", &[it.uid("b")]));
        it.admit("urgent");
    }),
    ("robbed-until-another-ends", &[Breach::RoomWentElsewhere], |it| {
        ["a", "b"].iter().for_each(|name| it.run(name));
        it.preempt("a", &it.submit_against("a"));
        it.admit("a");
        it.0.patch("Pod", "b", json!({"status": {"phase": "Succeeded"}}));
        it.0.delete("Workload", "b");
        it.admit("urgent");
    }),
    ("unnamed", &[Breach::NeedlessEviction], |it| {
        ["a", "b"].iter().for_each(|name| it.run(name));
        it.preempt("b", &it.submit_against("a"));
        it.admit("urgent");
    }),
    ("reclaimed-enough", &[Breach::NeedlessEviction], |it| {
        let other = it.lend();
        it.run("a");
        it.submit("urgent", 1);
        other.preempt("borrower", &it.claim("urgent", &[other.uid("borrower")]));
        it.preempt("a", &it.claim("urgent", &[it.uid("a")]));
        ["urgent", "a"].iter().for_each(|name| it.admit(name));
    }),
    ("claimed-too-much", &[Breach::NeedlessEviction], |it| {
        let other = it.lend();
        it.run("a");
        it.submit("urgent", 1);
        let urgent = it.claim("urgent", &[other.uid("borrower"), it.uid("a")]);
        other.preempt("borrower", &urgent);
        it.preempt("a", &urgent);
        ["urgent", "a"].iter().for_each(|name| it.admit(name));
    }),
    ("claimed-what-it-needs", &[], |it| {
        let other = it.lend();
        it.run("a");
        it.submit_pods("large", 1, 2);
        let large = it.claim("large", &[other.uid("borrower"), it.uid("a")]);
        other.preempt("borrower", &large);
        it.preempt("a", &large);
        it.0.delete("Workload", "large");
        it.admit("a");
        other.admit("borrower");
    }),
    ("robbed-by-a-borrower", &[Breach::NeedlessEviction, Breach::RoomWentElsewhere], |it| {
        let other = it.lend();
        it.run("a");
        it.submit("urgent", 1);
        other.preempt("borrower", &it.claim("urgent", &[other.uid("borrower")]));
        other.admit("borrower");
        it.preempt("a", &it.claim("urgent", &[it.uid("a")]));
        it.admit("urgent");
    }),
    // Both victims are chosen at once, and a newcomer gets idle quota before the second eviction is written.
    ("late-eviction", &[], |it| {
        it.0.api.patch("ClusterQueue", &it.0.name, &json!({"spec": cluster_queue(&it.0.name, json!(3))["spec"]}));
        ["a", "b"].iter().for_each(|name| it.run(name));
        it.submit_pods("large", 1, 2);
        it.submit("newcomer", 0);
        let large = it.claim("large", &[it.uid("a"), it.uid("b")]);
        it.preempt("a", &large);
        it.admit("newcomer");
        it.preempt("b", &large);
        it.0.delete("Workload", "large");
        ["a", "b"].iter().for_each(|name| it.admit(name));
    }),
    // The victim then has quota, and waits for a node.
    ("faultless-on-nodes", &[], |it| {
        it.add_node("x");
        it.run("a-on-x");
        it.submit("urgent-on-x", 1);
        it.preempt("a-on-x", &it.claim("urgent-on-x", &[it.uid("a-on-x")]));
        it.admit("urgent-on-x");
    }),
    ("booked-twice", &[Breach::NodeBookedTwice], |it| {
        it.add_node("x");
        ["a-on-x", "b-on-x"].iter().for_each(|name| it.run(name));
    }),
    ("wrong-node", &[Breach::NeedlessEviction], |it| {
        ["x", "y"].iter().for_each(|name| it.add_node(name));
        it.run("a-on-x");
        it.submit("urgent-on-y", 1);
        it.preempt("a-on-x", &it.claim("urgent-on-y", &[it.uid("a-on-x")]));
        ["urgent-on-y", "a-on-x"].iter().for_each(|name| it.admit(name));
    }),
    ("unschedulable", &[Breach::LeftUnschedulable], |it| {
        it.run("a");
        let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        it.0.patch("Pod", "a", json!({"status": {"conditions": [refused]}}));
    }),
    ("overlooked", &[Breach::LeftWaiting], |it| it.submit("a", 0)),
    ("twice", &[Breach::RunTwice], |it| {
        it.run("a");
        it.0.patch("Pod", "a", json!({"status": {"phase": "Succeeded"}}));
        it.start("again", "a");
    }),
    ("restarted", &[Breach::StoppedWithoutCause], |it| {
        it.run("a");
        it.0.delete("Pod", "a");
        it.start("again", "a");
    }),
    ("faultless-growth", &[], |it| {
        it.run("a");
        it.grow("a");
        it.finish("a");
    }),
    ("grown-over-quota", &[Breach::AdmittedOverQuota, Breach::PodsOverQuota], |it| {
        ["a", "b"].iter().for_each(|name| it.run(name));
        it.grow("a");
        it.finish("a");
    }),
    ("base-left-over", &[Breach::QuotaWithoutPods], |it| {
        it.run("a");
        it.grow("a");
    }),
    ("base-ended-early", &[Breach::PodsWithoutQuota], |it| {
        it.run("a");
        it.finish("a");
        it.grow("a");
    }),
    // The manager that starts afterwards has this queue's status to write.
    ("restless", &[Breach::WriteAtRest], |_| {}),
];

fn rogue<'a>(api: &'a Api, name: &str) -> Rogue<'a> {
    Rogue(Team { api, name: name.to_owned() })
}

/// It leaves the cluster unfit for any other scenario.
pub(super) fn violations(site: &mut Site) -> Result<()> {
    site.replicas[0].kill()?;
    for (name, _, plant) in PLANTS {
        site.add_team(name, json!(2), None);
        await_eq(true, || site.history.view().get("ClusterQueue", "", name).is_some_and(Value::is_object));
        plant(&rogue(&site.api, name));
    }
    site.settle()?;
    let mut found = std::mem::take(&mut site.checker.breaches);
    let start = Instant::now();
    site.restart_at_rest()?;
    // On a busy machine the write can come after the time for which rest is watched, and it comes only once.
    await_eq(true, || {
        site.check_rest_since(start);
        found.extend(site.checker.breaches.extract_if(.., |(name, _), _| name == "restless"));
        found.keys().any(|(name, _)| name == "restless")
    });
    site.checker.breaches.clear();

    let mut want: Vec<_> =
        PLANTS.iter().flat_map(|(name, all, _)| all.iter().map(|it| ((*name).to_owned(), *it))).collect();
    want.sort();
    ensure!(found.keys().eq(&want), "the checker found {found:#?}");
    Ok(())
}
