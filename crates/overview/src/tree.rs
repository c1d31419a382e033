//! The cohort trees, with who uses, borrows and lends what.
//!
//! Borrowers draw on a pool, not on one lender. So what they take is put down first to a cohort's own quota, and then
//! to its members in proportion to the idle quota that each offers.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use berth_api::{
    Amount, Conditions, Key, MAX_AMOUNT, Quantity,
    kueue::{QueueStatus, StopPolicy, names::condition},
};

use crate::{
    model::Model,
    replay::Queue,
    views::{Amounts, LocalQueueRow, QuotaNode, QuotaUse},
    words::{clause, units},
};

#[derive(Clone, Copy, Default)]
struct Usage {
    nominal: Amount,
    used: Amount,
    /// Its idle quota, or if negative, what it takes from above.
    balance: Amount,
    lent: Amount,
    withheld: Amount,
    borrowing_limit: Option<Amount>,
    lending_limit: Option<Amount>,
}

impl Usage {
    fn borrowed(&self) -> Amount {
        (-self.balance).max(0)
    }

    fn offer(&self) -> Amount {
        self.balance.min(self.lending_limit.unwrap_or(Amount::MAX)).max(0)
    }
}

struct Subtree {
    node: QuotaNode,
    /// By flavor and resource.
    usages: BTreeMap<(String, String), Usage>,
    children: Vec<Subtree>,
}

/// What is directly below one cohort.
#[derive(Default)]
struct Members<'a> {
    cohorts: BTreeSet<&'a str>,
    queues: Vec<Subtree>,
}

/// By cohort. The roots are below none.
type Hierarchy<'a> = HashMap<Option<&'a str>, Members<'a>>;

impl Model<'_> {
    pub(crate) fn trees(&self) -> Vec<QuotaNode> {
        let mut hierarchy = Hierarchy::new();
        for (name, queue) in &self.replay.queues {
            let cohort = queue.report.cohorts.first().map(String::as_str);
            hierarchy.entry(cohort).or_default().queues.push(self.leaf(name, queue));
        }
        let cohorts = self.snapshot.cohorts.iter().filter(|_| self.snapshot.has_all(&["ClusterQueue"]));
        let declared = cohorts.flat_map(|(key, cohort)| [Some(key.name()), cohort.spec.parent_name.as_deref()]);
        for name in declared.chain(hierarchy.keys().copied()).flatten().collect::<BTreeSet<_>>() {
            hierarchy.entry(self.parent(name)).or_default().cohorts.insert(name);
        }
        self.children(None, &mut hierarchy).into_iter().map(|root| root.into_view(true)).collect()
    }

    /// Nothing for a cohort whose parents form a cycle, which the scheduler also leaves on its own.
    fn parent(&self, name: &str) -> Option<&str> {
        let cohorts = &self.snapshot.cohorts;
        let above = |name: &&str| cohorts.get(&Key::cluster(name))?.spec.parent_name.as_deref();
        above(&name).filter(|_| std::iter::successors(above(&name), above).nth(cohorts.len()).is_none())
    }

    fn children<'a>(&self, cohort: Option<&'a str>, hierarchy: &mut Hierarchy<'a>) -> Vec<Subtree> {
        let Members { cohorts, queues } = hierarchy.remove(&cohort).unwrap_or_default();
        cohorts.into_iter().map(|name| self.cohort(name, self.children(Some(name), hierarchy))).chain(queues).collect()
    }

    fn leaf(&self, name: &str, Queue { report, quotas }: &Queue) -> Subtree {
        let usage = |crate::replay::Quota { row, withheld, .. }: &_| {
            let usage = Usage {
                nominal: row.nominal,
                used: row.reserved,
                balance: row.nominal - row.reserved,
                lent: 0,
                withheld: *withheld,
                borrowing_limit: row.borrowing_limit,
                lending_limit: row.lending_limit,
            };
            ((row.flavor.clone(), row.resource.clone()), usage)
        };
        let (queue, counts) = (self.snapshot.cluster_queue(name), report.counts);
        let unadmitted = to_count(Some(counts.reserving - counts.admitted));
        let (admitted, waiting) = match queue.filter(|_| !self.snapshot.has_all(&["Workload", "LocalQueue"])) {
            Some(queue) => admitted_and_waiting(&queue.status),
            None => (to_count(Some(counts.admitted)), counts.active + counts.inadmissible + unadmitted),
        };
        let inactive = queue.and_then(|queue| inactive(queue.spec.stop_policy, &queue.status.conditions));
        Subtree {
            node: QuotaNode { inactive, admitted, waiting, ..empty_node(name, "ClusterQueue") },
            usages: quotas.iter().map(usage).collect(),
            children: Vec::new(),
        }
    }

    fn cohort(&self, name: &str, children: Vec<Subtree>) -> Subtree {
        let (mut node, mut usages) = (empty_node(name, "Cohort"), BTreeMap::<_, Usage>::new());
        let groups = self.snapshot.cohorts.get(&Key::cluster(name)).into_iter().flat_map(|it| &it.spec.resource_groups);
        for flavor in groups.flat_map(|group| &group.flavors) {
            for quota in &flavor.resources {
                let amount = |quantity: &Quantity| quantity.amount(&quota.name).clamp(0, MAX_AMOUNT);
                let own = usages.entry((flavor.name.clone(), quota.name.clone())).or_default();
                (own.nominal, own.balance) = (amount(&quota.nominal_quota), amount(&quota.nominal_quota));
                own.borrowing_limit = quota.borrowing_limit.as_ref().map(amount);
                own.lending_limit = quota.lending_limit.as_ref().map(amount);
            }
        }
        for child in &children {
            node.admitted += child.node.admitted;
            node.waiting += child.node.waiting;
            for (flavor_resource, usage) in &child.usages {
                let sum = usages.entry(flavor_resource.clone()).or_default();
                sum.nominal += usage.nominal;
                sum.used += usage.used;
                sum.withheld += usage.withheld;
                sum.balance += usage.offer() - usage.borrowed();
            }
        }
        Subtree { node, usages, children }
    }

    pub(crate) fn local_queues(&self) -> Vec<LocalQueueRow> {
        let row = |queue: &std::sync::Arc<berth_api::kueue::LocalQueue>| {
            let mut used = Amounts::new();
            for resource in queue.status.flavors_reservation.iter().flat_map(|flavor| &flavor.resources) {
                *used.entry(resource.name.clone()).or_default() +=
                    resource.total.as_ref().map_or(0.0, Quantity::to_f64);
            }
            let (admitted, waiting) = admitted_and_waiting(&queue.status);
            LocalQueueRow {
                namespace: queue.metadata.namespace.clone(),
                name: queue.metadata.name.clone(),
                cluster_queue: queue.spec.cluster_queue.clone(),
                inactive: inactive(queue.spec.stop_policy, &queue.status.conditions),
                admitted,
                waiting,
                used,
            }
        };
        self.snapshot.local_queues.values().map(row).collect()
    }
}

impl Subtree {
    /// Hands what this node lends, and what its children borrow of each other, down to the children that lend it.
    fn into_view(mut self, is_root: bool) -> QuotaNode {
        let mut by_resource = BTreeMap::<_, Vec<_>>::new();
        for (flavor_resource, usage) in self.children.iter_mut().flat_map(|child| &mut child.usages) {
            by_resource.entry(flavor_resource).or_default().push(usage);
        }
        for (flavor_resource, mut members) in by_resource {
            let usage = &self.usages[flavor_resource];
            let mut offered: Amount = members.iter().map(|member| member.offer()).sum();
            let idle = usage.balance.max(0) - usage.lent;
            let mut owed = (offered - idle).max(0);
            for member in members.iter_mut().filter(|member| member.offer() > 0) {
                member.lent = (owed.saturating_mul(member.offer()) / offered).min(member.offer());
                (owed, offered) = (owed - member.lent, offered - member.offer());
            }
        }
        let view = |((flavor, resource), usage): ((String, String), Usage)| {
            let units = |amount| units(&resource, amount);
            QuotaUse {
                nominal: units(usage.nominal),
                used: units(usage.used),
                // A root that is over its quota has had it lowered. There is no one to borrow from.
                borrowed: units(if is_root { 0 } else { usage.borrowed() }),
                lent: units(usage.lent),
                withheld: units(usage.withheld),
                borrowing_limit: usage.borrowing_limit.map(units),
                lending_limit: usage.lending_limit.map(units),
                flavor,
                resource,
            }
        };
        let children = self.children.into_iter().map(|child| child.into_view(false)).collect();
        QuotaNode { quotas: self.usages.into_iter().map(view).collect(), children, ..self.node }
    }
}

fn empty_node(name: &str, kind: &'static str) -> QuotaNode {
    let (quotas, children) = (Vec::new(), Vec::new());
    QuotaNode { name: name.to_owned(), kind, inactive: None, admitted: 0, waiting: 0, quotas, children }
}

/// A Workload that has quota still waits until its admission checks have passed.
fn admitted_and_waiting<Sharing: Default>(status: &QueueStatus<Sharing>) -> (usize, usize) {
    let (admitted, reserving) = (to_count(status.admitted_workloads), to_count(status.reserving_workloads));
    (admitted, to_count(status.pending_workloads) + reserving.saturating_sub(admitted))
}

fn to_count(count: Option<i32>) -> usize {
    count.unwrap_or(0).try_into().unwrap_or(0)
}

fn inactive(policy: StopPolicy, conditions: &Conditions) -> Option<String> {
    match policy {
        StopPolicy::Hold => Some("on hold".to_owned()),
        StopPolicy::HoldAndDrain => Some("drained".to_owned()),
        StopPolicy::None => conditions.if_false(condition::ACTIVE).map(|why| clause(&why.message)),
    }
}
