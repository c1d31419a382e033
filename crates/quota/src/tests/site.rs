//! A scheduler with the objects around it, where every write lands at once and time moves only when told to.
//!
//! A Workload is written `NAME=CPU`, then optionally `xCOUNT`, `/MINCOUNT`, `^PRIORITY`, `:LIMIT` and `?EXPECTED` in seconds,
//! `%USER` and, if it is opportunistic, `~JOB`. One with a limit has no grace period.
//! The first letter of its name is its LocalQueue, which leads to the ClusterQueue of that name.

use std::{
    cell::Cell,
    collections::{BTreeMap, VecDeque},
};

use berth_api::{
    GoDuration, Key, Object, Quantity,
    kueue::{
        ClusterQueue, Cohort, Eviction, LocalQueue, PolicyLimit, PreemptedBy, ResourceFlavor, Topology, Workload,
        names::{annotation, condition, label, reason},
    },
    policy::{QueuePolicy, Reservation, in_force},
};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Cycle, Decision, NodeInfo, PodDefaults, PodInfo, Policy, Scheduler, Strategy, ledger::replace};

pub(super) struct Site {
    pub(super) scheduler: Scheduler,
    pub(super) now: Timestamp,
    pub(super) workloads: BTreeMap<Key, Workload>,
    /// The victims, in order.
    pub(super) evictions: Vec<String>,
    pub(super) admissions: Vec<(Key, Timestamp)>,
    pub(super) writes: usize,
    pub(super) attempts: usize,
    /// When the scheduler wants its next cycle.
    pub(super) alarm: Option<Timestamp>,
    pub(super) nodes: BTreeMap<String, NodeInfo>,
    pub(super) pods: BTreeMap<String, PodInfo>,
    topologies: BTreeMap<String, Topology>,
    pub(super) policies: BTreeMap<String, QueuePolicy>,
    pub(super) reservations: BTreeMap<String, Reservation>,
    policy: Policy,
    queues: BTreeMap<String, ClusterQueue>,
    cohorts: BTreeMap<String, Cohort>,
    flavors: BTreeMap<String, ResourceFlavor>,
    locals: BTreeMap<Key, LocalQueue>,
    version: u64,
    /// Touched by a cycle, and not yet written.
    pub(super) due: VecDeque<Key>,
}

pub(super) fn key(name: &str) -> Key {
    Key::new("team", name)
}

pub(super) fn fair() -> Policy {
    let both = vec![Strategy::LessThanOrEqualToFinalShare, Strategy::LessThanInitialShare];
    Policy { fair_sharing: Some(both), ..Policy::default() }
}

/// `resourceGroups` for CPU, from `[FLAVOR:]NOMINAL[+BORROWING][-LENDING]` for each flavor.
pub(super) fn cpu(flavors: &str) -> Value {
    let flavor = |text: &str| {
        let (name, text) = text.split_once(':').unwrap_or(("default", text));
        let (text, lending) = suffix(text, '-');
        let (nominal, borrowing) = suffix(text, '+');
        let quota =
            json!({"name": "cpu", "nominalQuota": nominal, "borrowingLimit": borrowing, "lendingLimit": lending});
        json!({"name": name, "resources": [quota]})
    };
    json!([{"coveredResources": ["cpu"], "flavors": flavors.split(' ').map(flavor).collect::<Vec<_>>()}])
}

fn suffix(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(rest, suffix)| (rest, Some(suffix)))
}

pub(super) fn pod_set(name: &str, count: i32, requests: &Value) -> Value {
    let container = json!({"name": "main", "resources": {"requests": requests}});
    json!({"name": name, "count": count, "template": {"spec": {"containers": [container]}}})
}

/// The keys of `spec` replace those of `base`. One that has a slash is an annotation.
pub(super) fn object<S: Default + DeserializeOwned, T: Default + DeserializeOwned>(
    name: &str,
    mut base: Value,
    spec: &Value,
) -> Object<S, T> {
    let mut annotations = json!({});
    for (field, value) in spec.as_object().unwrap() {
        (if field.contains('/') { &mut annotations } else { &mut base })[field] = value.clone();
    }
    let json = json!({"metadata": {"name": name, "annotations": annotations}, "spec": base});
    berth_api::decode(&json.to_string()).unwrap()
}

/// Declarations.
impl Site {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            scheduler: Scheduler::new(policy.clone()),
            now: "2030-01-01T00:00:00Z".parse().unwrap(),
            workloads: BTreeMap::new(),
            evictions: Vec::new(),
            admissions: Vec::new(),
            writes: 0,
            attempts: 0,
            alarm: None,
            nodes: BTreeMap::new(),
            pods: BTreeMap::new(),
            topologies: BTreeMap::new(),
            policies: BTreeMap::new(),
            reservations: BTreeMap::new(),
            policy,
            queues: BTreeMap::new(),
            cohorts: BTreeMap::new(),
            flavors: BTreeMap::new(),
            locals: BTreeMap::new(),
            version: 0,
            due: VecDeque::new(),
        }
    }

    /// A ClusterQueue in the cohort `all`, with its flavors and its LocalQueue.
    pub(super) fn queue(&mut self, name: &str, quota: &str, spec: &Value) -> &mut Self {
        let base = json!({"namespaceSelector": {}, "cohortName": "all", "resourceGroups": cpu(quota)});
        let queue: ClusterQueue = object(name, base, spec);
        for flavor in queue.spec.flavors() {
            if !self.flavors.contains_key(flavor) {
                self.flavor(flavor, &json!({}));
            }
        }
        self.scheduler.set_cluster_queue(name, Some(&queue));
        self.queues.insert(name.to_owned(), queue);
        self.local_queue(name, &json!({"clusterQueue": name}))
    }

    pub(super) fn cohort(&mut self, name: &str, quota: &str, spec: &Value) -> &mut Self {
        let cohort = object(name, json!({"resourceGroups": cpu(quota)}), spec);
        self.scheduler.set_cohort(name, Some(&cohort));
        self.cohorts.insert(name.to_owned(), cohort);
        self
    }

    pub(super) fn flavor(&mut self, name: &str, spec: &Value) -> &mut Self {
        let flavor = object(name, json!({}), spec);
        self.scheduler.set_flavor(name, Some(&flavor));
        self.flavors.insert(name.to_owned(), flavor);
        self
    }

    pub(super) fn local_queue(&mut self, name: &str, spec: &Value) -> &mut Self {
        let queue = object(name, json!({}), spec);
        self.scheduler.set_local_queue(&key(name), Some(&queue));
        self.locals.insert(key(name), queue);
        self
    }

    pub(super) fn topology(&mut self, name: &str, levels: &[&str]) -> &mut Self {
        let levels: Value = levels.iter().map(|level| json!({"nodeLabel": level})).collect();
        let topology = object(name, json!({"levels": levels}), &json!({}));
        self.scheduler.set_topology(name, Some(&topology));
        self.topologies.insert(name.to_owned(), topology);
        self
    }

    pub(super) fn set_node(&mut self, name: &str, node: Option<NodeInfo>) {
        replace(&mut self.nodes, name, node.as_ref());
        self.scheduler.set_node(name, node);
    }

    pub(super) fn set_pod(&mut self, name: &str, pod: Option<PodInfo>) {
        replace(&mut self.pods, name, pod.as_ref());
        self.scheduler.set_pod(&key(name), pod);
    }

    /// A new scheduler that knows only what is stored. It hears of the Workloads first, which is the harder order.
    pub(super) fn restart(&mut self) -> &mut Self {
        self.scheduler = Scheduler::new(self.policy.clone());
        self.workloads.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.tell(key));
        self.pods.iter().for_each(|(name, pod)| self.scheduler.set_pod(&key(name), Some(pod.clone())));
        self.nodes.iter().for_each(|(name, node)| self.scheduler.set_node(name, Some(node.clone())));
        self.topologies.iter().for_each(|(name, topology)| self.scheduler.set_topology(name, Some(topology)));
        self.locals.iter().for_each(|(key, queue)| self.scheduler.set_local_queue(key, Some(queue)));
        self.queues.iter().for_each(|(name, queue)| self.scheduler.set_cluster_queue(name, Some(queue)));
        self.cohorts.iter().for_each(|(name, cohort)| self.scheduler.set_cohort(name, Some(cohort)));
        self.flavors.iter().for_each(|(name, flavor)| self.scheduler.set_flavor(name, Some(flavor)));
        self.policies.iter().for_each(|(name, policy)| self.scheduler.set_queue_policy(name, Some(policy)));
        self.reservations.iter().for_each(|(name, it)| self.scheduler.set_reservation(name, Some(it)));
        self
    }
}

/// Single steps, which the scheduler hears of only through [`Site::tell`].
impl Site {
    /// Stores a new Workload, a second after the last.
    pub(super) fn create(&mut self, name: &str, spec: &Value) -> Key {
        self.now += SignedDuration::from_secs(1);
        let mut workload: Workload = object(name, json!({"queueName": &name[..1]}), spec);
        let meta = &mut workload.metadata;
        (meta.namespace, meta.uid) = ("team".to_owned(), format!("{name}-{}", self.version));
        meta.creation_timestamp = serde_json::from_value(json!(self.now)).unwrap();
        self.workloads.insert(key(name), workload);
        self.edit(&key(name), |_, _| {});
        key(name)
    }

    pub(super) fn edit(&mut self, key: &Key, change: impl FnOnce(&mut Workload, Timestamp)) {
        let workload = self.workloads.get_mut(key).unwrap();
        change(workload, self.now);
        self.version += 1;
        workload.metadata.resource_version = self.version.to_string();
    }

    pub(super) fn make_opportunistic(&mut self, key: &Key, job: &str) {
        self.edit(key, |workload, _| workload.metadata.labels = [(label::OPPORTUNISTIC.into(), job.into())].into());
    }

    pub(super) fn tell(&mut self, key: &Key) {
        self.scheduler.set_workload(key, self.workloads.get(key), &|_| PodDefaults::default());
    }

    /// What the queue controller does with a decision. Says whether that changed anything.
    pub(super) fn write(&mut self, key: &Key, decision: &Decision) -> bool {
        let (mut next, now) = (self.workloads[key].clone(), self.now);
        match decision {
            Decision::Admit(admission) => {
                next.reserve(admission.clone(), &self.queues[&admission.cluster_queue].spec, now);
                self.admissions.push((key.clone(), now));
                let policy = in_force(self.policies.values()).remove(admission.cluster_queue.as_str());
                if let Some(limit) =
                    policy.and_then(|it| it.spec.run_time.fallback()).filter(|_| next.own_limit().is_none())
                {
                    next.set_policy_limit(PolicyLimit { policy: String::new(), limit: GoDuration(limit) }, now);
                }
            }
            Decision::Nominate(nomination) => next.nominate(nomination.clone(), now).unwrap(),
            Decision::Evict(preemption) => {
                let by = PreemptedBy { reason: preemption.reason, ..PreemptedBy::default() };
                next.preempt(by, preemption.preemptor.name(), now);
                self.evictions.push(key.name().to_owned());
            }
            Decision::Wait(reason) => next.wait_for(reason, now),
            Decision::Reassign(admission) => {
                (next.status.admission, next.status.unhealthy_nodes) = (Some(admission.clone()), Vec::new());
            }
            Decision::EvictForReservation(name) => {
                next.evict(&Eviction::new(reason::RESERVATION, name), now);
                self.evictions.push(key.name().to_owned());
            }
            Decision::EvictForLostNodes(nodes) => {
                next.evict(&Eviction::new(reason::NODE_FAILURES, nodes.join(" ")), now);
                next.status.unhealthy_nodes.clear();
                self.evictions.push(key.name().to_owned());
            }
        }
        let changed = next != self.workloads[key];
        if changed {
            self.writes += 1;
            self.edit(key, |workload, _| *workload = next);
        }
        changed
    }

    pub(super) fn cycle(&mut self) -> Cycle {
        self.cycle_for(usize::MAX)
    }

    /// A cycle that runs out of time once it has asked this often.
    pub(super) fn cycle_for(&mut self, steps: usize) -> Cycle {
        let left = Cell::new(steps);
        let cycle = self.scheduler.schedule(self.now, &|| left.replace(left.get().saturating_sub(1)) > 0);
        self.attempts += cycle.attempts;
        cycle
    }

    /// A cycle whose writes wait for the next [`Site::settle`].
    pub(super) fn decide(&mut self) {
        let cycle = self.cycle();
        self.alarm = cycle.next;
        self.due.extend(cycle.touched);
    }

    pub(super) fn evicted(&self) -> Vec<Key> {
        let leaving = self.workloads.iter().filter(|(_, each)| each.holds_quota() && each.eviction().is_some());
        leaving.map(|(key, _)| key.clone()).collect()
    }
}

/// Whole moves. Each ends when the scheduler has nothing more to write.
impl Site {
    pub(super) fn settle(&mut self) -> &mut Self {
        let limit = self.writes + 100_000;
        loop {
            self.decide();
            let Some(key) = self.due.pop_front() else {
                if self.alarm.is_some_and(|alarm| alarm <= self.now) {
                    continue;
                }
                return self;
            };
            let decision = self.workloads.get(&key).and_then(|workload| self.scheduler.decision(&workload.metadata));
            if decision.is_some_and(|decision| self.write(&key, &decision)) {
                self.tell(&key);
            }
            assert!(self.writes < limit, "it does not settle");
        }
    }

    /// Creates Workloads that the scheduler first sees together.
    pub(super) fn queue_up(&mut self, workloads: &str) -> &mut Self {
        for text in workloads.split_whitespace() {
            let (name, text) = text.split_once('=').unwrap();
            let number = |text: Option<&str>| text.map(|text| text.parse::<i32>().unwrap());
            let (text, job) = suffix(text, '~');
            let (text, user) = suffix(text, '%');
            let (text, expected) = suffix(text, '?');
            let (text, limit) = suffix(text, ':');
            let (text, priority) = suffix(text, '^');
            let (text, min_count) = suffix(text, '/');
            let (cpu, count) = suffix(text, 'x');
            let mut pods = pod_set("main", number(count).unwrap_or(1), &json!({"cpu": cpu}));
            pods["minCount"] = json!(number(min_count));
            pods["template"]["spec"]["terminationGracePeriodSeconds"] = json!(limit.map(|_| 0));
            let mut spec =
                json!({"priority": number(priority), "podSets": [pods], "maximumExecutionTimeSeconds": number(limit)});
            user.into_iter().for_each(|user| spec[annotation::SUBMITTER] = user.into());
            expected.into_iter().for_each(|seconds| spec[annotation::EXPECTED_RUN_TIME] = format!("{seconds}s").into());
            let key = self.create(name, &spec);
            job.into_iter().for_each(|job| self.make_opportunistic(&key, job));
            self.tell(&key);
        }
        self
    }

    /// Creates Workloads one by one, and settles after each.
    pub(super) fn submit(&mut self, workloads: &str) -> &mut Self {
        workloads.split_whitespace().fold(self, |site, workload| site.queue_up(workload).settle())
    }

    pub(super) fn submit_spec(&mut self, name: &str, spec: &Value) -> &mut Self {
        let key = self.create(name, spec);
        self.tell(&key);
        self.settle()
    }

    pub(super) fn change(&mut self, name: &str, change: impl FnOnce(&mut Workload, Timestamp)) -> &mut Self {
        self.edit(&key(name), change);
        self.tell(&key(name));
        self.settle()
    }

    pub(super) fn finish(&mut self, name: &str) -> &mut Self {
        self.change(name, |workload, now| workload.finish("Succeeded", "", now))
    }

    pub(super) fn delete(&mut self, name: &str) -> &mut Self {
        self.workloads.remove(&key(name));
        self.tell(&key(name));
        self.settle()
    }

    /// Plays the job controllers: releases each evicted Workload, until there is none.
    pub(super) fn release(&mut self) -> &mut Self {
        while let Some(key) = self.evicted().first() {
            assert!(self.evictions.len() < 1000, "evictions do not end: {:?}", &self.evictions[980..]);
            self.change(key.name(), Workload::release);
        }
        self
    }

    /// Lets time pass. As in the manager, there is a cycle only when the scheduler has asked for one.
    pub(super) fn sleep(&mut self, seconds: i64) -> &mut Self {
        let end = self.now + SignedDuration::from_secs(seconds);
        while let Some(alarm) = self.alarm.filter(|alarm| *alarm <= end) {
            self.now = self.now.max(alarm);
            self.settle();
        }
        self.now = end;
        self
    }
}

/// What can be seen.
impl Site {
    /// Who holds quota: each name, then `@FLAVOR` unless that is the default, `xCOUNT` if it was cut down, and
    /// `!REASON` if it has been preempted.
    pub(super) fn holders(&self) -> String {
        let describe = |workload: &Workload| {
            let admission = workload.reservation().unwrap();
            let flavors = admission.pod_set_assignments.iter().flat_map(|pods| pods.flavors.values());
            let flavors = flavors.filter(|flavor| *flavor != "default").map(|flavor| format!("@{flavor}"));
            let count = admission.pod_set_assignments[0].count.filter(|&n| n != workload.spec.pod_sets[0].count);
            let preempted = workload.status.conditions.if_true(condition::PREEMPTED);
            let marks =
                flavors.chain(count.map(|n| format!("x{n}"))).chain(preempted.map(|p| format!("!{}", p.reason)));
            workload.metadata.name.clone() + &marks.collect::<String>()
        };
        self.workloads.values().filter(|workload| workload.holds_quota()).map(describe).collect::<Vec<_>>().join(" ")
    }

    pub(super) fn why(&self, name: &str) -> &str {
        let waiting = self.workloads[&key(name)].status.conditions.if_false(condition::QUOTA_RESERVED);
        waiting.map_or("", |waiting| &waiting.message)
    }

    pub(super) fn has_claim(&self, name: &str) -> bool {
        self.workloads[&key(name)].status.conditions.is_true(condition::QUOTA_CLAIMED)
    }

    /// What a ClusterQueue has reserved, by flavor and resource.
    pub(super) fn reserved(&self, queue: &str) -> String {
        let rows = self.scheduler.cluster_queue(queue).unwrap().rows;
        rows.iter().map(|row| Quantity::of(&row.resource, row.reserved).to_string()).collect::<Vec<_>>().join(" ")
    }
}
