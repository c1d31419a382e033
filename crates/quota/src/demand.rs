//! A waiting Workload, cut down to what the scheduler needs. Equal demands get equal answers, so one try serves all.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    Amount, DecodeError, Key, MAX_AMOUNT, PodRequests,
    devices::DeviceError,
    kueue::{
        CheckState, PodSet, Workload,
        names::{annotation, condition, reason},
    },
    pod::{PodSpec, PodTemplate},
};

use crate::{
    ChargeError, PodDefaults, Policy,
    placement::{PodShape, TopologyError},
    preempt::OFTEN,
    requests::node_requests,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    pub(crate) local_queue: Key,
    pub(crate) priority: i32,
    pub(crate) pod_sets: Vec<PodSetDemand>,
    pub(crate) obstacle: Option<Obstacle>,
    /// Empty if that is not known.
    pub(crate) user: Arc<str>,
    pub(crate) is_movable: bool,
    pub(crate) has_open_preemption_gates: bool,
    pub(crate) opportunistic_job: Option<Key>,
    /// These two follow from its queue's policy. The key is that of the ClusterQueue.
    pub(crate) is_too_long: bool,
    pub(crate) over_budget_in: Option<Key>,
    /// Counted no further than matters, so that classes stay few.
    pub(crate) times_preempted: i32,
    /// Flavors on which its pods did not start in time.
    pub(crate) timed_out_on: Vec<String>,
    /// Nothing unless these are the pods that a running job adds.
    pub(crate) growth: Option<Arc<Growth>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Growth {
    /// The slice that the job runs under.
    pub(crate) base: Key,
    /// Those of that slice, by pod set.
    pub(crate) flavors: BTreeMap<String, BTreeSet<String>>,
    /// What the job would hold once it has grown, by flavor and resource.
    pub(crate) whole: BTreeMap<(String, String), Amount>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodSetDemand {
    pub(crate) name: String,
    /// Less the pods that are done.
    pub(crate) count: i32,
    pub(crate) min_count: Option<i32>,
    pub(crate) per_pod: Vec<(String, Amount)>,
    pub(crate) shape: Arc<PodShape>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Obstacle {
    NotRequeued,
    Invalid(String),
    /// With the pod set.
    Devices(String, DeviceError),
}

#[derive(Debug, thiserror::Error)]
enum PodSetError {
    #[error("Its template is malformed: {0}")]
    Template(#[from] DecodeError),
    #[error(transparent)]
    Charge(#[from] ChargeError),
    #[error(transparent)]
    Topology(#[from] TopologyError),
}

/// The total for `count` pods. It stays a multiple of `count` even where it is cut off, as an admission must be.
pub(crate) fn times(per_pod: Amount, count: i32) -> Amount {
    let count = Amount::from(count.max(0));
    per_pod.min(MAX_AMOUNT / count.max(1) + 1) * count
}

impl Demand {
    /// Nothing unless the Workload wants quota and has none.
    pub(crate) fn of(workload: &Workload, policy: &Policy, defaults: &dyn Fn(&PodSpec) -> PodDefaults) -> Option<Self> {
        let (status, conditions) = (&workload.status, &workload.status.conditions);
        let left_out = !workload.spec.active
            || workload.metadata.is_deleting()
            || workload.is_finished()
            || workload.reservation().is_some()
            || workload.gated_by().is_some()
            || conditions.is_true(condition::WAITING_FOR_REPLACEMENT_PODS)
            || conditions.if_false(condition::QUOTA_RESERVED).is_some_and(|why| why.reason == reason::ON_HOLD);
        if left_out {
            return None;
        }

        let held_back = conditions.if_false(condition::REQUEUED).is_some()
            || conditions.is_true(condition::DEACTIVATION_TARGET)
            || status.requeue_state.as_ref().is_some_and(|state| state.requeue_at.is_some())
            || workload.checks_in(CheckState::Retry).chain(workload.checks_in(CheckState::Rejected)).next().is_some();
        let demand = Self::stated(workload, policy, defaults);
        Some(if held_back { Self { obstacle: Some(Obstacle::NotRequeued), ..demand } } else { demand })
    }

    /// What it would ask for if it waited in its queue.
    pub(crate) fn stated(workload: &Workload, policy: &Policy, defaults: &dyn Fn(&PodSpec) -> PodDefaults) -> Self {
        let observed = PodRequests::of(&workload.metadata);
        let pod_sets = workload.spec.pod_sets.iter().map(|pod_set| {
            let demand = PodSetDemand::of(pod_set, workload.needed(pod_set), &observed, policy, defaults);
            demand.map_err(|why| match why {
                PodSetError::Charge(ChargeError::Devices(why)) => Obstacle::Devices(pod_set.name.clone(), why),
                why => Obstacle::Invalid(format!("Pod set {} cannot run. {why}", pod_set.name)),
            })
        });
        let (pod_sets, obstacle) = match pod_sets.collect::<Result<Vec<_>, _>>() {
            Ok(pod_sets) if pod_sets.is_empty() => (pod_sets, Some(Obstacle::Invalid("It has no pod sets".to_owned()))),
            Ok(pod_sets) => (pod_sets, None),
            Err(why) => (Vec::new(), Some(why)),
        };
        let timed_out_on = workload.metadata.annotation(annotation::TIMED_OUT_FLAVORS).into_iter();
        Self {
            local_queue: workload.local_queue(),
            priority: workload.priority(),
            pod_sets,
            obstacle,
            user: workload.submitter().unwrap_or_default().into(),
            is_movable: workload.is_movable(),
            has_open_preemption_gates: workload
                .spec
                .preemption_gates
                .iter()
                .all(|gate| workload.is_gate_open(&gate.name)),
            opportunistic_job: workload.opportunist_of(),
            is_too_long: false,
            over_budget_in: None,
            times_preempted: workload.times_preempted().min(OFTEN),
            timed_out_on: timed_out_on.flat_map(|list| list.split(',')).map(str::to_owned).collect(),
            growth: None,
        }
    }

    /// Its own job's slice, whose room is of no use to it.
    pub(crate) fn base(&self) -> Option<&Key> {
        self.growth.as_ref().map(|growth| &growth.base)
    }

    /// The Workloads of a queue that has spent its budget count as one job.
    pub(crate) fn opportunist_of(&self) -> Option<&Key> {
        self.opportunistic_job.as_ref().or(self.over_budget_in.as_ref())
    }

    pub(crate) fn is_opportunistic(&self) -> bool {
        self.opportunist_of().is_some()
    }

    pub(crate) fn may_preempt(&self) -> bool {
        self.has_open_preemption_gates && !self.is_opportunistic()
    }

    /// Of one resource, with so many pods in each pod set.
    pub(crate) fn total(&self, resource: &str, counts: &[i32]) -> Amount {
        let of_pod_set = |(pod_set, &count): (&PodSetDemand, _)| times(pod_set.per_pod(resource).unwrap_or(0), count);
        self.pod_sets.iter().zip(counts).map(of_pod_set).sum()
    }

    pub(crate) fn shapes(&self) -> Vec<Arc<PodShape>> {
        self.pod_sets.iter().map(|pod_set| pod_set.shape.clone()).collect()
    }

    pub(crate) fn counts(&self) -> Vec<i32> {
        self.pod_sets.iter().map(|pod_set| pod_set.count).collect()
    }

    /// The count of each pod set at its smallest.
    pub(crate) fn fewest(&self) -> Vec<i32> {
        self.pod_sets.iter().map(PodSetDemand::fewest).collect()
    }
}

impl PodSetDemand {
    pub(crate) fn per_pod(&self, resource: &str) -> Option<Amount> {
        match resource {
            "pods" => Some(1),
            _ => self.per_pod.iter().find(|(name, _)| name == resource).map(|(_, amount)| *amount),
        }
    }

    pub(crate) fn fewest(&self) -> i32 {
        self.min_count.unwrap_or(self.count)
    }

    fn of(
        pod_set: &PodSet,
        count: i32,
        observed: &PodRequests,
        policy: &Policy,
        defaults: &dyn Fn(&PodSpec) -> PodDefaults,
    ) -> Result<Self, PodSetError> {
        let template: PodTemplate = pod_set.template.read()?;
        let defaults = defaults(&template.spec);
        let mut charge = policy.resources.charge(&template.spec, &defaults)?;
        observed.raise(&pod_set.name, &mut charge);
        Ok(Self {
            name: pod_set.name.clone(),
            count,
            min_count: pod_set.min_count.filter(|&min| min < count),
            per_pod: charge.into_iter().filter(|(name, _)| name != "pods").collect(),
            shape: shape(pod_set, &template, observed, policy, &defaults)?,
        })
    }
}

/// For a Workload that holds quota. A pod set that could not be admitted now is left out, and only its pods count.
pub(crate) fn shapes(
    workload: &Workload,
    policy: &Policy,
    defaults: &dyn Fn(&PodSpec) -> PodDefaults,
) -> Vec<Arc<PodShape>> {
    let observed = PodRequests::of(&workload.metadata);
    let of = |pod_set: &PodSet| {
        let template: PodTemplate = pod_set.template.read().ok()?;
        shape(pod_set, &template, &observed, policy, &defaults(&template.spec)).ok()
    };
    workload.spec.pod_sets.iter().filter_map(of).collect()
}

fn shape(
    pod_set: &PodSet,
    template: &PodTemplate,
    observed: &PodRequests,
    policy: &Policy,
    defaults: &PodDefaults,
) -> Result<Arc<PodShape>, PodSetError> {
    let stated = node_requests(&template.spec, defaults)?;
    let mut requests = stated.clone();
    observed.raise(&pod_set.name, &mut requests);
    requests.retain(|name, _| !policy.resources.is_output(name));
    requests.extend(stated.into_iter().filter(|(name, _)| policy.resources.is_output(name)));
    Ok(Arc::new(PodShape::new(pod_set, template, requests, defaults, &policy.placement)?))
}
