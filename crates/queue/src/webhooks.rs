//! The webhooks of the `kueue.x-k8s.io` kinds: the API's own rules, and warnings that need a view of the cluster.

use std::sync::Arc;

use berth_api::{
    Finding, Findings, Key, Kind, Object, Quantity, kinds,
    kueue::{BorrowPolicy, ClusterQueue, ClusterQueueSpec, FairSharing, Workload, names::RESOURCE_IN_USE, validation},
};
use berth_quota::QueueReport;
use berth_runtime::webhook::{Answer, Owner, Phase, Review, Webhook};
use berth_workload::User;
use serde::de::DeserializeOwned;

use crate::{policies, queueing::Queueing, scheduler::PATIENCE};

pub(crate) fn all(this: &Arc<Queueing>) -> Vec<Webhook> {
    let protect =
        |kind| Webhook::new(kind, Owner::Berth, Phase::Mutate, this, async |_, review| add_finalizer(&review));
    let mut hooks = vec![
        protect(kinds::CLUSTER_QUEUE),
        protect(kinds::RESOURCE_FLAVOR),
        protect(kinds::TOPOLOGY),
        validate(this, kinds::ADMISSION_CHECK, |_, check, old| validation::admission_check(check, old)),
        Webhook::new(kinds::CLUSTER_QUEUE, Owner::Berth, Phase::Validate, this, cluster_queue)
            .on(&["CREATE", "UPDATE", "DELETE"]),
        validate(this, kinds::COHORT, |this, cohort, _| {
            let mut findings = validation::cohort(cohort);
            unused_weight(
                cohort.spec.fair_sharing.as_ref(),
                this.config.policy().fair_sharing.is_some(),
                "fairSharing",
                &mut findings,
            );
            findings
        }),
        validate(this, kinds::LOCAL_QUEUE, |this, queue, old| {
            let mut findings = validation::local_queue(queue, old);
            let is_on = this.config.policy().usage_sharing.is_some();
            unused_weight(queue.spec.fair_sharing.as_ref(), is_on, "admissionFairSharing", &mut findings);
            findings
        }),
        validate(this, kinds::RESOURCE_FLAVOR, |_, flavor, _| validation::resource_flavor(flavor)),
        validate(this, kinds::TOPOLOGY, |_, topology, old| validation::topology(topology, old)),
        Webhook::new(kinds::WORKLOAD, Owner::Berth, Phase::Validate, this, async |this, it| workload(&this, &it))
            .with_status(),
    ];
    hooks.extend(policies::webhooks(this));
    hooks
}

fn workload(this: &Queueing, review: &Review) -> Result<Answer, Answer> {
    let (mut workload, old): (Workload, _) = review.objects()?;
    workload.metadata.namespace.clone_from(&review.namespace);
    let mut findings = validation::workload(&workload, old.as_ref());
    policies::check_workload(this, &workload, old.as_ref(), &User::of(review), &mut findings);
    Ok(findings.into())
}

fn validate<K: DeserializeOwned + 'static>(
    this: &Arc<Queueing>,
    kind: Kind,
    rules: fn(&Queueing, &K, Option<&K>) -> Findings,
) -> Webhook {
    Webhook::new(kind, Owner::Berth, Phase::Validate, this, move |this: Arc<Queueing>, review: Review| {
        std::future::ready(review.objects().map(|(object, old)| rules(&this, &object, old.as_ref()).into()))
    })
}

fn add_finalizer(review: &Review) -> Result<Answer, Answer> {
    let (Object { mut metadata, .. }, _): (Object, _) = review.objects()?;
    let mut object = review.object.to_value();
    if !metadata.has_finalizer(RESOURCE_IN_USE) {
        metadata.finalizers.push(RESOURCE_IN_USE.to_owned());
        if let Ok(finalizers) = berth_api::json::list(&mut object, &["metadata", "finalizers"]) {
            *finalizers = metadata.finalizers.into_iter().map(Into::into).collect();
        }
    }
    Ok(Answer { edited: Some(object), ..Answer::default() })
}

fn unused_weight(sharing: Option<&FairSharing>, is_on: bool, section: &str, findings: &mut Findings) {
    if !is_on && sharing.is_some_and(|sharing| *sharing != FairSharing::default()) {
        findings.warn(
            "spec.fairSharing.weight",
            format_args!("has no effect until Berth's configuration has queue.{section}"),
        );
    }
}

async fn cluster_queue(this: Arc<Queueing>, review: Review) -> Result<Answer, Answer> {
    if review.operation == "DELETE" {
        let name = review.old_object.read::<Object>().unwrap_or_default().metadata.name;
        let warning = this.report_of(name.clone()).await.and_then(|report| deleted_while_busy(&name, &report));
        let warnings = warning.map(Finding::general).into_iter().collect();
        return Ok(Findings { warnings, ..Findings::default() }.into());
    }
    let (queue, old): (ClusterQueue, _) = review.objects()?;
    let mut findings = validation::cluster_queue(&queue, old.as_ref());
    if old.as_ref().is_none_or(|old| old.spec != queue.spec) {
        this.advise_on_reach(&queue, &mut findings).await;
        this.advise_on_sharing(&queue.spec, &mut findings);
        if old.is_some()
            && let Some(report) = this.report_of(queue.metadata.name).await
        {
            drops_below_usage(&queue.spec, &report, &mut findings);
        }
    }
    Ok(findings.into())
}

impl Queueing {
    /// A warning is not worth a request that times out, so this gives up on a scheduler that is slow.
    async fn report_of(&self, cluster_queue: String) -> Option<QueueReport> {
        let report = self.scheduler.query(move |scheduler| scheduler.cluster_queue(&cluster_queue));
        tokio::time::timeout(PATIENCE, report).await.ok()?
    }

    async fn advise_on_reach(&self, ClusterQueue { metadata, spec, .. }: &ClusterQueue, findings: &mut Findings) {
        match &spec.namespace_selector {
            None => findings.warn("spec.namespaceSelector", "is left out, which matches no namespace; {} matches all"),
            Some(selector)
                if !self.stores.namespaces.all().iter().any(|each| selector.matches(&each.metadata.labels)) =>
            {
                findings.warn("spec.namespaceSelector", "matches no namespace");
            }
            Some(_) => {}
        }

        let Some(cohort) = &spec.cohort_name else { return };
        let is_fellow = |other: &Arc<ClusterQueue>| {
            other.metadata.name != metadata.name && other.spec.cohort_name == spec.cohort_name
        };
        let is_known = self.stores.cluster_queues.all().iter().any(is_fellow)
            || self
                .cohorts
                .all()
                .iter()
                .any(|other| other.metadata.name == *cohort || other.spec.parent_name == spec.cohort_name)
            || !matches!(self.context.api.get::<Object>(&kinds::COHORT, &Key::cluster(cohort)).await, Ok(None));
        if !is_known {
            findings.warn(
                "spec.cohortName",
                format_args!("no Cohort or other queue is in {cohort:?} yet, so there is nothing to share"),
            );
        }
    }

    fn advise_on_sharing(&self, spec: &ClusterQueueSpec, findings: &mut Findings) {
        let policy = self.config.policy();
        unused_weight(spec.fair_sharing.as_ref(), policy.fair_sharing.is_some(), "fairSharing", findings);
        if spec.orders_by_usage() && policy.usage_sharing.is_none() {
            findings.warn(
                "spec.admissionScope",
                "has no effect until Berth's configuration has queue.admissionFairSharing",
            );
        }
        if spec.preemption.borrow_within_cohort.policy != BorrowPolicy::Never && policy.fair_sharing.is_some() {
            findings.warn("spec.preemption.borrowWithinCohort", "has no effect under fair sharing");
        }
    }
}

fn drops_below_usage(spec: &ClusterQueueSpec, report: &QueueReport, findings: &mut Findings) {
    for row in report.rows.iter().filter(|row| row.reserved > 0) {
        let flavors =
            spec.resource_groups.iter().flat_map(|group| &group.flavors).filter(|flavor| flavor.name == row.flavor);
        let quota = flavors.flat_map(|flavor| &flavor.resources).find(|quota| quota.name == row.resource);
        let nominal = quota.map_or(0, |quota| quota.nominal_quota.amount(&row.resource));
        if nominal < row.nominal && nominal < row.reserved {
            let [nominal, used] = [nominal, row.reserved].map(|amount| Quantity::of(&row.resource, amount));
            let reason = format!(
                "{} of flavor {} drops to {nominal}, below the {used} in use; nothing is evicted",
                row.resource, row.flavor
            );
            findings.warn("spec.resourceGroups", reason);
        }
    }
}

fn deleted_while_busy(name: &str, report: &QueueReport) -> Option<String> {
    let (holding, waiting) = (report.counts.reserving, report.counts.active + report.counts.inadmissible);
    (holding > 0 || waiting > 0).then(|| {
        format!("ClusterQueue {name} is busy: it stays until the {holding} Workloads that hold its quota end, and will not admit the {waiting} that wait")
    })
}
