//! Workload slices. A running job that grows gets a *replacement* at its full new size, which takes over from its *base*
//! in the write that admits it. Until then the replacement counts only for its *growth*.

use std::{borrow::Borrow, collections::HashMap};

use jiff::Timestamp;

use super::{Admission, PodSetAssignment, Workload};
use crate::{
    Amount, Condition, Key, Meta, Quantity,
    kueue::{
        TopologyAssignment,
        names::{annotation, condition, reason},
    },
};

/// What a Workload is to its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SliceRole {
    /// The job's pods are charged to it. Every Workload that is no slice is this.
    Current,
    /// It waits to take over.
    Replacement,
    /// Its replacement has taken over, so it holds nothing, though it is yet to be finished.
    Superseded,
    Past,
}

/// Whether a job asks to be resized as it runs.
pub fn is_elastic(job: &Meta) -> bool {
    job.annotation(annotation::ELASTIC_JOB) == Some("true")
}

/// Of one job's Workloads, the one that its pods are charged to.
pub fn current_slice<W: Borrow<Workload>>(slices: &[W]) -> Option<&W> {
    let rank = |it: &Workload| (!it.holds_quota(), it.metadata.created(), it.metadata.key());
    let current = slices.iter().filter(|it| (*it).borrow().role_among(slices) == SliceRole::Current);
    current.min_by_key(|it| rank((*it).borrow()))
}

impl Workload {
    pub fn is_slice(&self) -> bool {
        self.metadata.annotations.contains_key(annotation::SLICE_NAME)
    }

    /// The key by which its pods name it. All the slices of a job have that of the first.
    pub fn pods_key(&self) -> Key {
        let meta = &self.metadata;
        Key::new(&meta.namespace, meta.annotation(annotation::SLICE_NAME).unwrap_or(&meta.name))
    }

    pub fn base_key(&self) -> Option<Key> {
        self.metadata.annotation(annotation::SLICE_REPLACEMENT_FOR).map(Key::cluster)
    }

    pub fn replaces(&self, base: &Self) -> bool {
        self.base_key().is_some_and(|key| key == base.metadata.key() && key != self.metadata.key())
            && base.is_slice()
            && (self.pods_key(), &self.spec.queue_name) == (base.pods_key(), &base.spec.queue_name)
            && self.spec.pod_sets.iter().map(|it| &it.name).eq(base.spec.pod_sets.iter().map(|it| &it.name))
    }

    /// Whether it was replaced or withdrawn. Such an end is not that of its job.
    pub fn is_past_slice(&self) -> bool {
        let is_left = |end: &Condition| [reason::SLICE_REPLACED, reason::OUT_OF_SYNC].contains(&end.reason.as_str());
        self.is_slice() && self.status.conditions.if_true(condition::FINISHED).is_some_and(is_left)
    }

    pub fn role_among<W: Borrow<Self>>(&self, slices: &[W]) -> SliceRole {
        if !self.is_slice() {
            return SliceRole::Current;
        }
        let any = |holds: &dyn Fn(&Self) -> bool| slices.iter().any(|other| holds(other.borrow()));
        let is_superseded = any(&|other| other.is_admitted() && !other.is_past_slice() && other.replaces(self));
        let waits = !self.is_admitted() && any(&|other| !other.is_finished() && self.replaces(other));
        match () {
            () if self.is_past_slice() || (self.is_finished() && (is_superseded || waits)) => SliceRole::Past,
            () if is_superseded => SliceRole::Superseded,
            () if waits => SliceRole::Replacement,
            () => SliceRole::Current,
        }
    }

    /// When it was admitted, or the first of the slices that it took over from.
    pub fn running_since(&self) -> Option<Timestamp> {
        let (admitted, first) = (self.status.conditions.if_true(condition::ADMITTED)?, condition::RUNNING_SINCE);
        Some(self.status.conditions.if_true(first).unwrap_or(admitted).since())
    }

    /// When its job got quota, which for a job that has grown was before this slice did.
    pub fn reserved_since(&self) -> Option<Timestamp> {
        let conditions = &self.status.conditions;
        conditions.if_true(condition::RUNNING_SINCE).or(conditions.get(condition::QUOTA_RESERVED)).map(Condition::since)
    }

    /// For a replacement that gets its quota, so that growing starts no limit and no guarantee anew.
    pub fn continue_from(&mut self, base: &Self) {
        let Some(since) = base.running_since() else { return };
        self.status.accumulated_past_execution_time_seconds = base.status.accumulated_past_execution_time_seconds;
        self.set_condition(condition::RUNNING_SINCE, true, "JobGrew", "Its job has run since this time", since);
    }

    /// How many pods of a pod set its reservation is still charged for.
    pub fn pods_held(&self, pod_set: &str) -> i32 {
        self.assignment(pod_set).map_or(0, |assignment| self.charged(assignment).1)
    }

    pub fn assignment(&self, pod_set: &str) -> Option<&PodSetAssignment> {
        self.reservation()?.pod_set_assignments.iter().find(|assignment| assignment.name == pod_set)
    }

    /// A copy of a replacement with only the pods, the quota and the places that it adds to its base.
    pub fn growth_over(&self, base: &Self) -> Self {
        let mut growth = self.clone();
        growth.status.reclaimable_pods.clear();
        for pod_set in &mut growth.spec.pod_sets {
            pod_set.count = self.needed(pod_set).saturating_sub(base.pods_held(&pod_set.name)).max(0);
            pod_set.min_count = None;
        }
        for given in growth.status.admission.iter_mut().flat_map(|admission| &mut admission.pod_set_assignments) {
            let whole = self.charged(given).0.max(0);
            let added = whole.saturating_sub(base.pods_held(&given.name)).clamp(0, whole);
            given.count = Some(added);
            for (resource, total) in &mut given.resource_usage {
                let per_pod = total.amount(resource) / Amount::from(whole.max(1));
                *total = Quantity::of(resource, per_pod * Amount::from(added));
            }
            let held = base.assignment(&given.name).and_then(PodSetAssignment::placement);
            if let Some((all, held)) = given.placement().zip(held) {
                given.topology_assignment = all.with(&held, -1).map(|left| left.encode());
            }
        }
        growth
    }

    /// The reverse: what a base holds, together with the admission of its replacement's growth.
    pub fn grown_by(&self, mut growth: Admission) -> Admission {
        for given in &mut growth.pod_set_assignments {
            let Some(own) = self.assignment(&given.name) else { continue };
            let (held, added) = (self.charged(own).1, given.count.unwrap_or(0));
            given.count = Some(held.saturating_add(added));
            for (resource, flavor) in &own.flavors {
                let more = given.resource_usage.get(resource).map_or(0, |more| more.amount(resource));
                let total = Quantity::of(resource, self.still_held(own, resource) + more);
                given.resource_usage.insert(resource.clone(), total);
                given.flavors.insert(resource.clone(), flavor.clone());
            }
            if held > 0 {
                let both = || own.placement()?.with(&given.placement()?, 1).map(|both| both.encode());
                given.topology_assignment = if added == 0 { own.topology_assignment.clone() } else { both() };
            }
        }
        growth
    }
}

impl TopologyAssignment {
    /// With another's places added, or for a `sign` of -1, taken away. Nothing if none is left, or the levels differ.
    fn with(mut self, other: &Self, sign: i32) -> Option<Self> {
        let mut changes: HashMap<_, _> = other.domains.iter().map(|it| (&it.values, it.count * sign)).collect();
        for domain in &mut self.domains {
            domain.count = domain.count.saturating_add(changes.remove(&domain.values).unwrap_or(0));
        }
        self.domains.extend(other.domains.iter().filter(|it| sign > 0 && changes.contains_key(&it.values)).cloned());
        self.domains.retain(|domain| domain.count > 0);
        (self.levels == other.levels && !self.domains.is_empty()).then_some(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::{SliceRole::*, *};
    use crate::kueue::{ClusterQueueSpec, Domain, Eviction};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn slice(name: &str, base: Option<&str>, count: i32) -> Workload {
        let mut annotations = json!({annotation::SLICE_NAME: "a"});
        base.into_iter().for_each(|base| annotations[annotation::SLICE_REPLACEMENT_FOR] = format!("n/{base}").into());
        let metadata = json!({"namespace": "n", "name": name, "annotations": annotations});
        let workload = json!({"metadata": metadata, "spec": {"podSets": [{"template": {}, "count": count}]}});
        crate::decode(&workload.to_string()).unwrap()
    }

    /// Pods of 2 CPUs. Each letter is a place on the node of that name.
    fn admission(count: i32, nodes: &str) -> Admission {
        let mut given: PodSetAssignment =
            from_value(json!({"count": count, "flavors": {"cpu": "f"}, "resourceUsage": {"cpu": 2 * count}})).unwrap();
        let domain =
            |run: &[u8]| Domain { values: vec![char::from(run[0]).into()], count: run.len().try_into().unwrap() };
        let domains: Vec<_> = nodes.as_bytes().chunk_by(PartialEq::eq).map(domain).collect();
        if !domains.is_empty() {
            given.set_placement(&TopologyAssignment { levels: vec!["host".into()], domains });
        }
        Admission { cluster_queue: "q".into(), pod_set_assignments: vec![given] }
    }

    fn admitted(mut workload: Workload, admission: Admission, second: i64) -> Workload {
        workload.reserve(admission, &ClusterQueueSpec::default(), at(second));
        workload
    }

    #[test]
    fn a_replacement_takes_over_in_the_write_that_admits_it() {
        let (base, waiting) = (admitted(slice("a", None, 2), admission(2, ""), 0), slice("b", Some("a"), 3));
        let grown = admitted(waiting.clone(), admission(3, ""), 0);
        let ended = |workload: &Workload, reason| {
            let mut workload = workload.clone();
            workload.finish(reason, "", at(0));
            workload
        };
        let mut elsewhere = grown.clone();
        elsewhere.spec.queue_name = "other".into();
        let cases = [
            ([base.clone(), waiting.clone()], [Current, Replacement]),
            ([base.clone(), grown.clone()], [Superseded, Current]),
            ([ended(&base, reason::SLICE_REPLACED), ended(&grown, "Succeeded")], [Past, Current]),
            ([base.clone(), ended(&waiting, reason::OUT_OF_SYNC)], [Current, Past]),
            ([ended(&base, reason::OUT_OF_SYNC), waiting], [Past, Current]),
            ([base, elsewhere], [Current, Current]),
        ];
        for (i, (slices, want)) in cases.into_iter().enumerate() {
            assert_eq!(slices.each_ref().map(|slice| slice.role_among(&slices)), want, "case {i}");
        }
    }

    #[test]
    fn a_base_and_a_growth_add_up_to_the_whole() {
        // Each is a count and its places.
        let cases = [
            ((2, ""), (1, ""), (3, "")),
            ((3, "xxy"), (2, "yz"), (5, "xxyyz")),
            ((2, "xy"), (0, ""), (2, "xy")),
            ((0, ""), (2, "zz"), (2, "zz")),
            ((2, "xy"), (1, ""), (3, "")),
        ];
        for (held, added, whole) in cases {
            let base = admitted(slice("a", None, held.0), admission(held.0, held.1), 0);
            let [added, all] = [added, whole].map(|(count, nodes)| admission(count, nodes));
            assert_eq!(json!(base.grown_by(added.clone())), json!(all), "{whole:?}");
            let growth = admitted(slice("b", Some("a"), whole.0), all, 0).growth_over(&base);
            assert_eq!(json!(growth.reservation()), json!(added), "{whole:?}");
            assert_eq!(growth.spec.pod_sets[0].count, whole.0 - held.0);
        }
    }

    #[test]
    fn the_time_that_a_job_has_run_counts_across_its_slices() {
        let mut base = admitted(slice("a", None, 1), admission(1, ""), 100);
        base.status.accumulated_past_execution_time_seconds = Some(7);
        let mut grown = admitted(slice("b", Some("a"), 2), admission(2, ""), 150);
        grown.continue_from(&base);
        assert_eq!(grown.running_since(), Some(at(100)));
        grown.evict(&Eviction::new(reason::PREEMPTED, ""), at(200));
        grown.release(at(200));
        assert_eq!(grown.status.accumulated_past_execution_time_seconds, Some(107));
        assert_eq!(admitted(grown, admission(2, ""), 300).running_since(), Some(at(300)));
    }
}
