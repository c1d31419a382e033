//! What a run came to: by queue, by user, by the size of job, and by flavor.

use std::collections::{BTreeMap, HashMap};

use berth_api::{
    Amount,
    kueue::{Capacity, ClusterQueue},
    pod::PodTemplate,
};
use berth_overview::{Amounts, Snapshot, units};
use berth_quota::{
    FlavorReport, PodDefaults, ResourcePolicy,
    forecast::{Job, JobResult},
};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) result: Outcome,
    /// With the manifests of `--compare`.
    pub(super) compared: Option<Outcome>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outcome {
    /// From the first submission to the last end.
    pub(super) seconds: i64,
    pub(super) queues: BTreeMap<String, Queue>,
    /// Of the jobs that name one.
    pub(super) users: BTreeMap<String, User>,
    /// Smallest first.
    pub(super) sizes: Vec<Size>,
    pub(super) accelerators: Vec<Accelerator>,
    pub(super) never_started: Vec<Stuck>,
}

/// Of some of the jobs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Waits {
    pub(super) jobs: usize,
    pub(super) finished: usize,
    /// Of the jobs that finished.
    pub(super) mean_wait_seconds: i64,
    pub(super) p95_wait_seconds: i64,
    pub(super) max_wait_seconds: i64,
    pub(super) preemptions: usize,
    pub(super) moves: usize,
    /// Those of the finished that were stopped at their limit.
    pub(super) timed_out: usize,
    /// At the start of a Reservation.
    pub(super) reservation_evictions: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct User {
    #[serde(flatten)]
    pub(super) waits: Waits,
    pub(super) resource_hours: Amounts,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Queue {
    #[serde(flatten)]
    pub(super) waits: Waits,
    /// Use over nominal quota, through the whole run. Borrowing can take it above 1.
    utilization: Amounts,
    pub(super) utilization_by_flavor: BTreeMap<String, Amounts>,
}

/// The jobs whose numbers of accelerators lie between the same two powers of two.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Size {
    pub(super) fewest_accelerators: u64,
    pub(super) most_accelerators: u64,
    #[serde(flatten)]
    pub(super) waits: Waits,
}

/// One kind of accelerator in one flavor.
#[derive(Serialize)]
pub(super) struct Accelerator {
    pub(super) flavor: String,
    pub(super) resource: String,
    pub(super) capacity: Capacity,
    pub(super) nodes: usize,
    /// What the usable nodes have. For an autoscaled flavor, all its nominal quota.
    pub(super) total: f64,
    /// The share of that which jobs used, through the whole run.
    pub(super) busy: f64,
}

#[derive(Serialize)]
pub(super) struct Stuck {
    pub(super) name: String,
    pub(super) reason: String,
}

impl Waits {
    fn of(results: &[&JobResult]) -> Self {
        let mut waits: Vec<_> = results.iter().filter(|it| it.ended.is_some()).map(|it| it.waited.as_secs()).collect();
        waits.sort_unstable();
        Self {
            jobs: results.len(),
            finished: waits.len(),
            mean_wait_seconds: waits.iter().sum::<i64>() / i64::try_from(waits.len().max(1)).unwrap_or(i64::MAX),
            p95_wait_seconds: waits.get((waits.len() * 95).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0),
            max_wait_seconds: waits.last().copied().unwrap_or(0),
            preemptions: results.iter().map(|result| result.preemptions).sum(),
            moves: results.iter().map(|result| result.moves).sum(),
            timed_out: results.iter().filter(|result| result.timed_out).count(),
            reservation_evictions: results.iter().map(|result| result.reservation_evictions).sum(),
        }
    }
}

/// Unit-seconds, by flavor and resource.
type Usage<'a> = BTreeMap<(&'a String, &'a String), f64>;

fn usage<'a>(results: impl IntoIterator<Item = &'a JobResult>) -> Usage<'a> {
    let mut usage = Usage::new();
    for ((flavor, resource), used) in results.into_iter().flat_map(|result| &result.used) {
        *usage.entry((flavor, resource)).or_default() += used;
    }
    usage
}

/// To three decimals.
fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole * 1000.0).round() / 1000.0 } else { 0.0 }
}

impl Queue {
    fn of(queue: &ClusterQueue, results: &[&JobResult], seconds: f64) -> Self {
        let usage = usage(results.iter().copied());
        let (mut by_resource, mut by_flavor) = (BTreeMap::<_, (f64, f64)>::new(), BTreeMap::<_, Amounts>::new());
        for flavor in queue.spec.resource_groups.iter().flat_map(|group| &group.flavors) {
            for quota in &flavor.resources {
                let used = usage.get(&(&flavor.name, &quota.name)).copied().unwrap_or(0.0);
                let whole = quota.nominal_quota.to_f64() * seconds;
                let sums = by_resource.entry(quota.name.clone()).or_default();
                *sums = (sums.0 + used, sums.1 + whole);
                if whole > 0.0 {
                    by_flavor.entry(flavor.name.clone()).or_default().insert(quota.name.clone(), share(used, whole));
                }
            }
        }
        by_resource.retain(|_, (_, whole)| *whole > 0.0);
        Self {
            waits: Waits::of(results),
            utilization: by_resource.into_iter().map(|(name, (used, whole))| (name, share(used, whole))).collect(),
            utilization_by_flavor: by_flavor,
        }
    }
}

impl Outcome {
    pub(super) fn of(
        site: &Snapshot,
        flavors: &BTreeMap<String, FlavorReport>,
        jobs: &[Job],
        results: &[JobResult],
    ) -> Self {
        let start = jobs.iter().map(|job| job.workload.metadata.created()).min();
        let end = results.iter().filter_map(|result| result.ended).max();
        let length = start.zip(end).map(|(start, end)| end.duration_since(start)).unwrap_or_default();
        let mut by_queue = HashMap::<&str, Vec<_>>::new();
        for (job, result) in jobs.iter().zip(results) {
            by_queue.entry(site.cluster_queue_of(&job.workload)).or_default().push(result);
        }
        let queues = site.cluster_queues.iter().map(|(key, queue)| {
            let own = by_queue.remove(key.name()).unwrap_or_default();
            (key.name().to_owned(), Queue::of(queue, &own, length.as_secs_f64()))
        });
        let stuck = jobs.iter().zip(results).filter(|(_, result)| result.ended.is_none()).map(|(job, result)| Stuck {
            name: job.workload.metadata.key().to_string(),
            reason: result.stuck.as_ref().map_or("It never got its turn".to_owned(), ToString::to_string),
        });
        Self {
            seconds: length.as_secs(),
            queues: queues.collect(),
            users: users(jobs, results),
            sizes: sizes(site, jobs, results),
            accelerators: busy(site, flavors, &usage(results), length.as_secs_f64()),
            never_started: stuck.collect(),
        }
    }
}

fn users(jobs: &[Job], results: &[JobResult]) -> BTreeMap<String, User> {
    let mut by_user = BTreeMap::<_, Vec<_>>::new();
    for (job, result) in jobs.iter().zip(results) {
        if let Some(user) = job.workload.submitter() {
            by_user.entry(user).or_default().push(result);
        }
    }
    let user = |results: &[&JobResult]| {
        let mut seconds = Amounts::new();
        for ((_, resource), used) in usage(results.iter().copied()) {
            *seconds.entry(resource.clone()).or_default() += used;
        }
        let resource_hours = seconds.into_iter().map(|(resource, used)| (resource, share(used, 3600.0))).collect();
        User { waits: Waits::of(results), resource_hours }
    };
    by_user.into_iter().map(|(name, results)| (name.to_owned(), user(&results))).collect()
}

/// Of every kind, in all its pods.
fn accelerators(site: &Snapshot, job: &Job) -> u64 {
    let of_pod_sets = job.workload.spec.pod_sets.iter().map(|pod_set| {
        let spec = pod_set.template.read::<PodTemplate>().unwrap_or_default().spec;
        let mut requests = ResourcePolicy::default().charge(&spec, &PodDefaults::default()).unwrap_or_default();
        requests.retain(|resource, _| site.policy.placement.is_accelerator(resource));
        requests.values().sum::<Amount>().saturating_mul(pod_set.count.into())
    });
    u64::try_from(of_pod_sets.fold(0, Amount::saturating_add)).unwrap_or(u64::MAX)
}

fn sizes(site: &Snapshot, jobs: &[Job], results: &[JobResult]) -> Vec<Size> {
    let mut sized: Vec<_> = jobs.iter().map(|job| accelerators(site, job)).zip(results).collect();
    sized.sort_by_key(|(size, _)| *size);
    let size = |alike: &[(u64, &JobResult)]| Size {
        fewest_accelerators: alike[0].0,
        most_accelerators: alike[alike.len() - 1].0,
        waits: Waits::of(&alike.iter().map(|(_, result)| *result).collect::<Vec<_>>()),
    };
    sized.chunk_by(|(a, _), (b, _)| a.checked_ilog2() == b.checked_ilog2()).map(size).collect()
}

fn busy(site: &Snapshot, flavors: &BTreeMap<String, FlavorReport>, usage: &Usage, seconds: f64) -> Vec<Accelerator> {
    let of_queues = site.cluster_queues.values().flat_map(|queue| &queue.spec.resource_groups);
    let of_cohorts = site.cohorts.values().flat_map(|cohort| &cohort.spec.resource_groups);
    let mut nominal = Usage::new();
    for flavor in of_queues.chain(of_cohorts).flat_map(|group| &group.flavors) {
        for quota in flavor.resources.iter().filter(|quota| site.policy.placement.is_accelerator(&quota.name)) {
            *nominal.entry((&flavor.name, &quota.name)).or_default() += quota.nominal_quota.to_f64();
        }
    }
    let row = |((flavor, resource), nominal): ((&String, &String), f64)| {
        let report = flavors.get(flavor)?;
        let total = match report.capacity {
            Capacity::Fixed => units(resource, report.accelerators.get(resource).map_or(0, |it| it.usable)),
            Capacity::Autoscaled => nominal,
        };
        Some(Accelerator {
            flavor: flavor.clone(),
            resource: resource.clone(),
            capacity: report.capacity,
            nodes: report.nodes,
            total,
            busy: share(usage.get(&(flavor, resource)).copied().unwrap_or(0.0), total * seconds),
        })
    };
    nominal.into_iter().filter_map(row).collect()
}
