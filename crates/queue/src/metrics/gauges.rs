//! The gauges, read from the scheduler at each scrape.

use std::collections::BTreeMap;

use berth_api::{
    Amount, Key, Quantity,
    kueue::{InactiveReason, LocalQueue, names::condition},
};
use berth_quota::{CohortReport, FlavorReport, LocalQueueReport, QueueReport, QuotaRow, Scheduler};
use berth_runtime::Gauges;
use jiff::Timestamp;

use super::{
    capacity,
    census::Tallies,
    outlook::{self, Flavors},
};
use crate::queueing::Queueing;

type Label<'a> = (&'static str, &'a str);

/// All the scheduler's reports, as of one moment.
#[derive(Default)]
pub(super) struct Snapshot {
    cluster_queues: BTreeMap<String, QueueReport>,
    local_queues: BTreeMap<Key, LocalQueueReport>,
    cohorts: BTreeMap<String, CohortReport>,
    flavors: BTreeMap<String, FlavorReport>,
}

impl Snapshot {
    pub(super) fn of(scheduler: &Scheduler) -> Self {
        let cluster_queue = |name: &str| Some((name.to_owned(), scheduler.cluster_queue(name)?));
        let local_queue = |key: &Key| Some((key.clone(), scheduler.local_queue(key)?));
        Self {
            cluster_queues: scheduler.cluster_queues().filter_map(cluster_queue).collect(),
            local_queues: scheduler.local_queues().filter_map(local_queue).collect(),
            cohorts: scheduler.cohorts(),
            flavors: scheduler.flavors(),
        }
    }
}

/// Writes the gauges of one object, which all start with its labels and end with the replica's role.
struct Sheet<'a> {
    gauges: &'a mut Gauges,
    object: &'a [Label<'a>],
    role: &'static str,
}

impl Sheet<'_> {
    fn set(&mut self, name: &'static str, help: &'static str, labels: &[Label], value: impl Into<f64>) {
        self.gauges.set((name, help), &[self.object, labels, &[("replica_role", self.role)]].concat(), value.into());
    }

    fn count(&mut self, name: &'static str, help: &'static str, labels: &[Label], count: usize) {
        self.set(name, help, labels, u32::try_from(count).unwrap_or(u32::MAX));
    }

    fn amount(&mut self, name: &'static str, help: &'static str, labels: &[Label], row: &QuotaRow, amount: Amount) {
        let labels = [labels, &[("flavor", &row.flavor), ("resource", &row.resource)]].concat();
        self.set(name, help, &labels, Quantity::of(&row.resource, amount).to_f64());
    }

    fn share(&mut self, name: &'static str, labels: &[Label], share: Option<f64>) {
        if let Some(share) = share {
            let help = "Borrowed thousandths of the lendable quota, over the weight; NaN for a borrower of weight 0.";
            self.set(name, help, labels, if share.is_finite() { share } else { f64::NAN });
        }
    }
}

const PENDING: &str = "Workloads that wait for quota; inadmissible ones are known not to fit.";
const RESERVING: &str = "Unfinished Workloads that hold quota.";
const ADMITTED: &str = "Unfinished Workloads that are admitted.";
const FINISHED: &str = "Finished Workloads that still exist.";
const RESERVATION: &str = "Quota that Workloads hold.";
const USAGE: &str = "Quota that admitted Workloads hold.";
const TREE: &str = "Always 1; the labels give the place in the cohort tree.";

pub(super) fn report(this: &Queueing, snapshot: &Snapshot, census: &Tallies, gauges: &mut Gauges) {
    let (mut flavors, now) = (Flavors::default(), Timestamp::now());
    let (role, config) = (this.context.role().as_str(), &this.config.metrics);
    for (name, report) in &snapshot.cluster_queues {
        let tally = census.cluster_queues.get(name).copied().unwrap_or_default();
        outlook::queue(gauges, name, &report.rows, tally, now);
        flavors.add_queue(&report.rows);
        let mut sheet = Sheet { gauges, object: &[("cluster_queue", name)], role };
        sheet.count("kueue_finished_workloads", FINISHED, &[], tally.finished);
        cluster_queue(&mut sheet, report);
        if config.enable_cluster_queue_resources {
            cluster_queue_resources(&mut sheet, report);
        }
    }
    for queue in
        this.stores.local_queues.all().iter().filter(|queue| config.local_queue_metrics.cover(&queue.metadata.labels))
    {
        let key = queue.metadata.key();
        let Some(report) = snapshot.local_queues.get(&key) else { continue };
        let mut sheet = Sheet { gauges, object: &[("name", key.name()), ("namespace", key.namespace())], role };
        sheet.count(
            "kueue_local_queue_finished_workloads",
            FINISHED,
            &[],
            census.local_queues.get(&key).map_or(0, |tally| tally.finished),
        );
        local_queue(&mut sheet, queue, report);
    }
    for (name, report) in &snapshot.cohorts {
        cohort(&mut Sheet { gauges, object: &[("cohort", name)], role }, name, report);
    }
    this.cohorts.all().iter().for_each(|cohort| flavors.add_cohort(&cohort.spec.resource_groups));
    flavors.report(gauges);
    capacity::report(gauges, &snapshot.flavors);
    let platform = format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH);
    let build = [
        ("git_version", concat!("berth-v", env!("CARGO_PKG_VERSION"))),
        ("compiler", "rustc"),
        ("platform", &platform),
    ];
    gauges.set(("kueue_build_info", "Always 1; the labels name the program that serves these APIs."), &build, 1.0);
}

fn parent(cohorts: &[String]) -> &str {
    cohorts.first().map_or("", String::as_str)
}

fn cluster_queue(sheet: &mut Sheet, report: &QueueReport) {
    let counts = report.counts;
    sheet.count("kueue_pending_workloads", PENDING, &[("status", "active")], counts.active);
    sheet.count("kueue_pending_workloads", PENDING, &[("status", "inadmissible")], counts.inadmissible);
    sheet.set("kueue_reserving_active_workloads", RESERVING, &[], counts.reserving);
    sheet.set("kueue_admitted_active_workloads", ADMITTED, &[], counts.admitted);
    let help = "Preemptions that were planned and then passed over, since the queue last changed.";
    sheet.count("kueue_admission_cycle_preemption_skips", help, &[], report.preemption_skips);
    let current = match report.inactive {
        None => "active",
        Some(InactiveReason::Terminating) => "terminating",
        Some(_) => "pending",
    };
    for status in ["pending", "active", "terminating"] {
        sheet.set(
            "kueue_cluster_queue_status",
            "1 for the state that the queue is in.",
            &[("status", status)],
            status == current,
        );
    }
    let root = report.cohorts.last().map_or("", String::as_str);
    sheet.set(
        "kueue_cluster_queue_info",
        TREE,
        &[("parent_cohort", parent(&report.cohorts)), ("root_cohort", root)],
        1,
    );
    sheet.share("kueue_cluster_queue_weighted_share", &[("cohort", parent(&report.cohorts))], report.share);
    for (resource, &amount) in &report.pending {
        let total = Quantity::of(resource, amount).to_f64();
        sheet.set(
            "kueue_cluster_queue_resource_pending",
            "What the waiting Workloads ask for.",
            &[("resource", resource)],
            total,
        );
    }
}

fn cluster_queue_resources(sheet: &mut Sheet, report: &QueueReport) {
    for row in &report.rows {
        let amounts = [
            ("kueue_cluster_queue_nominal_quota", "The queue's own quota.", Some(row.nominal)),
            ("kueue_cluster_queue_borrowing_limit", "The most that the queue may borrow.", row.borrowing_limit),
            ("kueue_cluster_queue_lending_limit", "The most that the queue lends.", row.lending_limit),
            ("kueue_cluster_queue_resource_reservation", RESERVATION, Some(row.reserved)),
            ("kueue_cluster_queue_resource_usage", USAGE, Some(row.used)),
        ];
        for (name, help, amount) in amounts.into_iter().filter_map(|(name, help, amount)| Some((name, help, amount?))) {
            sheet.amount(name, help, &[("cohort", parent(&report.cohorts))], row, amount);
        }
    }
}

fn local_queue(sheet: &mut Sheet, queue: &LocalQueue, report: &LocalQueueReport) {
    let counts = report.counts;
    sheet.count("kueue_local_queue_pending_workloads", PENDING, &[("status", "active")], counts.active);
    sheet.count("kueue_local_queue_pending_workloads", PENDING, &[("status", "inadmissible")], counts.inadmissible);
    sheet.set("kueue_local_queue_reserving_active_workloads", RESERVING, &[], counts.reserving);
    sheet.set("kueue_local_queue_admitted_active_workloads", ADMITTED, &[], counts.admitted);
    let current = queue
        .status
        .conditions
        .get(condition::ACTIVE)
        .map_or("Unknown".to_owned(), |active| format!("{:?}", active.status));
    for active in ["True", "False", "Unknown"] {
        sheet.set(
            "kueue_local_queue_status",
            "1 for the status of the Active condition.",
            &[("active", active)],
            active == current,
        );
    }
    for row in &report.rows {
        sheet.amount("kueue_local_queue_resource_reservation", RESERVATION, &[], row, row.reserved);
        sheet.amount("kueue_local_queue_resource_usage", USAGE, &[], row, row.used);
    }
    if report.consumed.is_some() {
        let (labels, help) =
            ([("cluster_queue", queue.spec.cluster_queue.as_str())], "Weighted recent usage; the lowest goes first.");
        sheet.set("kueue_local_queue_admission_fair_sharing_usage", help, &labels, report.recent_usage);
    }
}

fn cohort(sheet: &mut Sheet, name: &str, report: &CohortReport) {
    let root = report.cohorts.last().map_or(name, String::as_str);
    sheet.set("kueue_cohort_info", TREE, &[("parent_cohort", parent(&report.cohorts)), ("root_cohort", root)], 1);
    sheet.set("kueue_cohort_subtree_admitted_active_workloads", ADMITTED, &[], report.admitted);
    sheet.share("kueue_cohort_weighted_share", &[], report.share);
    for row in &report.rows {
        sheet.amount(
            "kueue_cohort_subtree_quota",
            "The cohort's own quota and all that its members lend.",
            &[],
            row,
            row.nominal,
        );
        sheet.amount("kueue_cohort_subtree_resource_reservations", RESERVATION, &[], row, row.reserved);
    }
}
