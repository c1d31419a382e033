//! Which of a Workload's pods start, which wait, and which are deleted.

use std::{borrow::Cow, sync::Arc};

use berth_api::{
    DecodeError,
    kueue::{
        PodSet, PodSetUpdate, Workload,
        names::{annotation, label},
    },
    pod::{Pod, PodSpec, PodTemplate, names},
};
use berth_workload::{
    Hosts, LivePods, NODE_RETRY, Pins, PodSetInfo, StartError, StopReason, misplaced, pod_set_of, pods_in_use,
    without_gates,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use berth_quota::ChargeError;

use super::place::{Charge, Places};

/// The others come from the template of a job that is placed in a Topology, or that has slices.
pub(super) const GATES: [&str; 3] = [names::QUOTA_GATE, names::TOPOLOGY_GATE, names::ELASTIC_GATE];

/// How long a job's own controller has to stop its pods.
pub(crate) const STOP_GRACE: SignedDuration = SignedDuration::from_secs(30);

/// How long a pod set with no pod running waits for one of its template's size, when it has only larger ones.
const SIZE_GRACE: SignedDuration = SignedDuration::from_secs(30);

/// What the job behind a Workload means for its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JobState {
    /// They start while the Workload is admitted.
    Active,
    /// It is deleted. No more start, and those that it has orphaned run on.
    Gone,
    /// They must stop. It may keep them for this long, unless the Workload is evicted.
    Ended { keep: SignedDuration },
    /// The manager creates and deletes them itself, with no gate. Only their size is checked.
    RunByBerth,
    /// They start as those of an active job do. If one is misplaced, the workflow starts them all again.
    DistributedTask,
}

pub(super) struct Observed<'a> {
    pub(super) places: Places<'a>,
    pub(super) job: JobState,
    pub(super) pods: &'a [Arc<Pod>],
    /// Empty if they cannot be worked out. A pod then starts with what its template was given.
    pub(super) infos: &'a [PodSetInfo],
    /// When the pods were first seen to have to stop.
    pub(super) stopping_since: Option<Timestamp>,
    pub(super) hosts: Hosts<'a>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step<'a> {
    Start(Starts<'a>),
    Recharge(Recharge),
    /// The job's controller has until `wake` to stop its pods. Only those that clean up start.
    AwaitStop(Starts<'a>),
    /// Its time is up.
    Stop {
        pods: Vec<&'a Pod>,
        why: &'static str,
    },
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Starts<'a> {
    /// Each pod, and its JSON as it should be.
    pub(super) pods: Vec<(&'a Pod, Value)>,
    /// The pods that stay gated, and why.
    pub(super) refused: Vec<(&'a Pod, String)>,
    /// The pods that must be made again, since their places have moved.
    pub(super) misplaced: Vec<&'a Pod>,
    /// Whether a pod contradicts its flavors or checks.
    pub(super) has_conflict: bool,
    pub(super) wake: Option<Timestamp>,
}

/// A pod set's pods are larger than its template showed, so the Workload must be admitted again at their size.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Recharge {
    pub(crate) pod_set: String,
    pub(crate) excess: Charge,
    pub(crate) message: String,
}

impl Recharge {
    pub(crate) fn new(places: &Places, pod: &Pod, pod_set: &str, excess: Charge) -> Self {
        let message = format!("Pod {} {}", pod.metadata.name, places.describe(pod_set, &excess));
        Self { pod_set: pod_set.to_owned(), excess, message }
    }
}

/// Why a gated pod cannot have a place in a pod set.
enum Obstacle {
    Full,
    TooLarge(Charge),
    Unreadable(DecodeError),
    Unchargeable(ChargeError),
    Start(StartError),
}

pub(super) fn plan<'a>(seen: &Observed<'a>, now: Timestamp) -> Step<'a> {
    let (workload, nothing) = (seen.places.workload, Step::Start(Starts::default()));
    match (seen.job, stop_reason(workload, seen.job)) {
        (JobState::RunByBerth, None) => outgrown(seen).map_or(nothing, Step::Recharge),
        (JobState::RunByBerth, Some(_)) => nothing,
        // Its copy runs. Some operators make pods for it here too, since they ignore `managedBy`.
        (_, None) if workload.worker().is_some() => nothing,
        (JobState::Gone, None) => Step::Start(clean_up(seen, now)),
        (_, Some(why)) => stop(seen, why, now).unwrap_or(nothing),
        (_, None) => {
            let (starts, recharge) = start(seen, gated(seen.pods), now);
            let misplaced = if seen.job == JobState::Active { misplaced(workload, seen.pods) } else { Vec::new() };
            recharge.map_or(Step::Start(Starts { misplaced, ..starts }), Step::Recharge)
        }
    }
}

fn stop_reason(workload: &Workload, job: JobState) -> Option<&'static str> {
    match job {
        JobState::Ended { .. } => Some("Its job has ended"),
        _ => StopReason::of(workload).map(StopReason::message),
    }
}

fn stop<'a>(seen: &Observed<'a>, why: &'static str, now: Timestamp) -> Option<Step<'a>> {
    let workload = seen.places.workload;
    // A gated pod uses nothing, and can wait for the next admission if there is to be one.
    let must_go = |pod: &&Pod| LivePods::one(pod, now) == LivePods::Some || (workload.is_finished() && is_waiting(pod));
    let pods: Vec<_> = seen.pods.iter().map(Arc::as_ref).filter(must_go).collect();
    if pods.is_empty() && !workload.holds_quota() {
        return None;
    }
    let keep = match seen.job {
        JobState::Ended { keep } if workload.eviction().is_none() && !workload.metadata.is_deleting() => keep,
        _ => SignedDuration::ZERO,
    };
    let since = seen.stopping_since.unwrap_or(now);
    let deadline = since.checked_add(STOP_GRACE.saturating_add(keep)).unwrap_or(Timestamp::MAX);
    let waiting = || Step::AwaitStop(Starts { wake: Some(deadline), ..clean_up(seen, now) });
    Some(if now < deadline { waiting() } else { Step::Stop { pods, why } })
}

fn clean_up<'a>(seen: &Observed<'a>, now: Timestamp) -> Starts<'a> {
    let mut waiting = gated(seen.pods);
    waiting.retain(|pod| seen.places.workload.holds_quota() && pod.metadata.annotations.contains_key(names::CLEANS_UP));
    Starts { wake: None, ..start(seen, waiting, now).0 }
}

fn start<'a>(seen: &Observed<'a>, waiting: Vec<&'a Pod>, now: Timestamp) -> (Starts<'a>, Option<Recharge>) {
    let (places, mut starts) = (&seen.places, Starts::default());
    if waiting.is_empty() {
        return (starts, None);
    }
    let pod_sets = &places.workload.spec.pod_sets;
    let mut used = pods_in_use(places.workload, seen.pods, now);
    let mut pins = Pins::new(places.workload, seen.pods, now);
    starts.wake = seen.pods.iter().filter_map(|pod| LivePods::one(pod, now).deadline()).min();

    let mut too_large = Vec::new();
    // A pod that names no pod set takes a place that those which do have left.
    let (named, unnamed): (Vec<_>, Vec<_>) = waiting.into_iter().partition(|pod| pod_set_of(pod_sets, pod).is_some());
    for pod in named.into_iter().chain(unnamed) {
        let candidates = pod_set_of(pod_sets, pod).map_or_else(|| likeliest_sets(pod_sets, pod), |own| vec![own]);
        let mut obstacles = Vec::new();
        let placed = candidates.into_iter().find_map(|pod_set| {
            let used = used.entry(&pod_set.name).or_default();
            let started = take_place(seen, pod, pod_set, *used, &mut pins);
            let started = started.map_err(|why| obstacles.push((pod_set, why))).ok()?;
            *used += 1;
            Some(started)
        });
        if let Some(started) = placed {
            starts.pods.push((pod, started));
            continue;
        }
        let Some((pod_set, obstacle)) = obstacles.into_iter().next() else { continue };
        let why = match obstacle {
            Obstacle::TooLarge(excess) => {
                let why = format!("It {}", places.describe(&pod_set.name, &excess));
                too_large.push((pod, pod_set, excess));
                why
            }
            Obstacle::Full => {
                let (name, count) = (&pod_set.name, places.count(&pod_set.name));
                format!("Pod set {name} is charged for {count} pods, and that many have started and not stopped")
            }
            Obstacle::Unreadable(cause) => cause.to_string(),
            Obstacle::Unchargeable(cause) => cause.to_string(),
            Obstacle::Start(StartError::Inject(cause)) => {
                starts.has_conflict = true;
                format!("It contradicts its admission: {cause}")
            }
            Obstacle::Start(cause @ StartError::NoPlace) => cause.to_string(),
            Obstacle::Start(cause @ StartError::NodeUnavailable(_)) => {
                starts.wake = starts.wake.into_iter().chain(now.checked_add(NODE_RETRY).ok()).min();
                cause.to_string()
            }
        };
        starts.refused.push((pod, why));
    }

    for (pod, pod_set, excess) in too_large {
        let used = used.get(pod_set.name.as_str()).copied().unwrap_or(0);
        // A webhook may raise the requests of every pod, and the job would then never run.
        let due = pod.metadata.created().checked_add(SIZE_GRACE).ok().filter(|_| used == 0);
        if (used < places.count(&pod_set.name) && only_adds(pod, pod_set)) || due.is_some_and(|due| due <= now) {
            return (starts, Some(Recharge::new(places, pod, &pod_set.name, excess)));
        }
        starts.wake = starts.wake.into_iter().chain(due).min();
    }
    (starts, None)
}

/// The pod's JSON once it has a place in the set, of which `used` are taken.
fn take_place(seen: &Observed, pod: &Pod, pod_set: &PodSet, used: usize, pins: &mut Pins) -> Result<Value, Obstacle> {
    if used >= seen.places.count(&pod_set.name) {
        return Err(Obstacle::Full);
    }
    let spec = pod.spec.read().map_err(Obstacle::Unreadable)?;
    let excess = seen.places.excess(&pod_set.name, &spec).map_err(Obstacle::Unchargeable)?;
    if !excess.is_empty() {
        return Err(Obstacle::TooLarge(excess));
    }
    let marks_alone = || {
        let (name, labels) = (pod_set.name.clone(), [(label::POD_SET.to_owned(), pod_set.name.clone())].into());
        let annotations = [(annotation::WORKLOAD.to_owned(), seen.places.workload.pods_key().name().to_owned())].into();
        PodSetInfo { update: PodSetUpdate { name, labels, annotations, ..Default::default() }, ..Default::default() }
    };
    let info = seen.infos.iter().find(|info| info.update.name == pod_set.name);
    let mut started = without_gates(pod, &GATES);
    // Its template has what the checks gave an earlier slice.
    if let Some(info) = info.filter(|_| seen.places.workload.base_key().is_some())
        && let Some(annotations) = started["metadata"]["annotations"].as_object_mut()
    {
        annotations.retain(|key, _| !info.update.annotations.contains_key(key));
    }
    pins.start(&mut started, &info.map_or_else(|| Cow::Owned(marks_alone()), Cow::Borrowed), seen.hosts)
        .map_err(Obstacle::Start)?;
    Ok(started)
}

/// Whether a pod is its template plus what was added as it was created, such as a sidecar or a LimitRange's default.
/// The job's next pods will then be as large. One with requests of its own may be the only such pod.
fn only_adds(pod: &Pod, pod_set: &PodSet) -> bool {
    let both = pod.spec.read::<PodSpec>().ok().zip(pod_set.template.read::<PodTemplate>().ok());
    both.is_some_and(|(pod, template)| pod.has_containers_of(&template.spec) && !pod.raises_requests_of(&template.spec))
}

/// Pods that have started are left alone: they were charged by the rules of their time.
fn outgrown(seen: &Observed) -> Option<Recharge> {
    let mut new = seen.pods.iter().filter(|pod| pod.status.phase == "Pending" && !pod.metadata.is_deleting());
    new.find_map(|pod| {
        let pod_set = &pod_set_of(&seen.places.workload.spec.pod_sets, pod)?.name;
        let excess = seen.places.excess(pod_set, &pod.spec.read().ok()?).ok()?;
        (!excess.is_empty()).then(|| Recharge::new(&seen.places, pod, pod_set, excess))
    })
}

/// Those whose containers are most like the pod's, for a child that was made before its parent's templates were marked.
fn likeliest_sets<'a>(pod_sets: &'a [PodSet], pod: &Pod) -> Vec<&'a PodSet> {
    let spec = pod.spec.to_value();
    let likeness = |pod_set: &PodSet| {
        let template = pod_set.template.to_value();
        let stated = &template["spec"]["containers"][0];
        let mut containers = spec["containers"].as_array().into_iter().flatten();
        let container = containers.find(|container| container["name"] == stated["name"])?;
        let fields = ["/image", "/command", "/args", "/resources/requests"];
        Some(fields.into_iter().filter(|field| container.pointer(field) == stated.pointer(field)).count())
    };
    let scored: Vec<_> = pod_sets.iter().map(|pod_set| (likeness(pod_set), pod_set)).collect();
    let best = scored.iter().map(|(likeness, _)| *likeness).max().flatten();
    scored.into_iter().filter(|(likeness, _)| *likeness == best).map(|(_, pod_set)| pod_set).collect()
}

fn is_waiting(pod: &Pod) -> bool {
    GATES.iter().any(|gate| pod.has_gate(gate)) && !pod.metadata.is_deleting() && !pod.has_ended()
}

/// Oldest first.
pub(super) fn gated(pods: &[Arc<Pod>]) -> Vec<&Pod> {
    let mut gated: Vec<_> = pods.iter().map(Arc::as_ref).filter(|pod| is_waiting(pod)).collect();
    gated.sort_by_key(|pod| (pod.metadata.created(), pod.metadata.version()));
    gated
}
