//! The cohort trees, with who uses, borrows and lends what.
//!
//! Borrowers draw on a pool, not on one lender. So what they take is put down first to a cohort's own quota, and then
//! to its members in proportion to the idle quota that each offers.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{
    Amount, Conditions, Key, MAX_AMOUNT, Quantity,
    kueue::{StopPolicy, names::condition},
};

use crate::{
    model::Model,
    replay::Queue,
    views::{Amounts, LocalQueueRow, QuotaNode, QuotaUse},
    words::{clause, units},
};

#[derive(Clone, Copy, Default)]
struct Account {
    nominal: Amount,
    used: Amount,
    /// Its idle quota, or if negative, what it takes from above.
    balance: Amount,
    lent: Amount,
    withheld: Amount,
    borrowing_limit: Option<Amount>,
    lending_limit: Option<Amount>,
}

impl Account {
    fn borrowed(&self) -> Amount {
        (-self.balance).max(0)
    }

    fn offer(&self) -> Amount {
        self.balance.min(self.lending_limit.unwrap_or(Amount::MAX)).max(0)
    }
}

struct Branch {
    node: QuotaNode,
    /// By flavor and resource.
    accounts: BTreeMap<(String, String), Account>,
    children: Vec<Branch>,
}

impl Model<'_> {
    pub(crate) fn trees(&self) -> Vec<QuotaNode> {
        let cohorts = self.snapshot.cohorts.iter().filter(|_| self.snapshot.has_all(&["ClusterQueue"]));
        let declared = cohorts.flat_map(|(key, cohort)| [Some(key.name()), cohort.spec.parent_name.as_deref()]);
        let named = self.replay.queues.values().map(|queue| queue.report.cohorts.first().map(String::as_str));
        let names: BTreeSet<_> = declared.chain(named).flatten().collect();
        let roots = names.iter().filter(|name| self.parent(name).is_none()).map(|name| self.cohort(name, &names));
        roots.chain(self.members(None)).map(|root| root.settle(true)).collect()
    }

    /// Nothing for a cohort whose parents form a cycle, which the scheduler also leaves on its own.
    fn parent(&self, name: &str) -> Option<&str> {
        let cohorts = &self.snapshot.cohorts;
        let above = |name: &&str| cohorts.get(&Key::cluster(name))?.spec.parent_name.as_deref();
        above(&name).filter(|_| std::iter::successors(above(&name), above).nth(cohorts.len()).is_none())
    }

    fn members(&self, cohort: Option<&str>) -> impl Iterator<Item = Branch> {
        let queues = self.replay.queues.iter();
        let members = queues.filter(move |(_, queue)| queue.report.cohorts.first().map(String::as_str) == cohort);
        members.map(|(name, queue)| self.leaf(name, queue))
    }

    fn leaf(&self, name: &str, Queue { report, quotas }: &Queue) -> Branch {
        let account = |crate::replay::Quota { row, withheld, .. }: &_| {
            let account = Account {
                nominal: row.nominal,
                used: row.reserved,
                balance: row.nominal - row.reserved,
                lent: 0,
                withheld: *withheld,
                borrowing_limit: row.borrowing_limit,
                lending_limit: row.lending_limit,
            };
            ((row.flavor.clone(), row.resource.clone()), account)
        };
        let (queue, counts) = (self.snapshot.cluster_queue(name), report.counts);
        let (admitted, waiting) = match queue.filter(|_| !self.snapshot.has_all(&["Workload", "LocalQueue"])) {
            Some(queue) => (tally(queue.status.reserving_workloads), tally(queue.status.pending_workloads)),
            None => (tally(Some(counts.reserving)), counts.active + counts.inadmissible),
        };
        let inactive = queue.and_then(|queue| inactive(queue.spec.stop_policy, &queue.status.conditions));
        Branch {
            node: QuotaNode { inactive, admitted, waiting, ..bare(name, "ClusterQueue") },
            accounts: quotas.iter().map(account).collect(),
            children: Vec::new(),
        }
    }

    fn cohort(&self, name: &str, all: &BTreeSet<&str>) -> Branch {
        let below = all.iter().filter(|other| self.parent(other) == Some(name)).map(|other| self.cohort(other, all));
        let children: Vec<_> = below.chain(self.members(Some(name))).collect();
        let (mut node, mut accounts) = (bare(name, "Cohort"), BTreeMap::<_, Account>::new());
        let groups = self.snapshot.cohorts.get(&Key::cluster(name)).into_iter().flat_map(|it| &it.spec.resource_groups);
        for flavor in groups.flat_map(|group| &group.flavors) {
            for quota in &flavor.resources {
                let amount = |quantity: &Quantity| quantity.amount(&quota.name).clamp(0, MAX_AMOUNT);
                let own = accounts.entry((flavor.name.clone(), quota.name.clone())).or_default();
                (own.nominal, own.balance) = (amount(&quota.nominal_quota), amount(&quota.nominal_quota));
                own.borrowing_limit = quota.borrowing_limit.as_ref().map(amount);
                own.lending_limit = quota.lending_limit.as_ref().map(amount);
            }
        }
        for child in &children {
            node.admitted += child.node.admitted;
            node.waiting += child.node.waiting;
            for (slot, account) in &child.accounts {
                let sum = accounts.entry(slot.clone()).or_default();
                sum.nominal += account.nominal;
                sum.used += account.used;
                sum.withheld += account.withheld;
                sum.balance += account.offer() - account.borrowed();
            }
        }
        Branch { node, accounts, children }
    }

    pub(crate) fn local_queues(&self) -> Vec<LocalQueueRow> {
        let row = |queue: &std::sync::Arc<berth_api::kueue::LocalQueue>| {
            let mut used = Amounts::new();
            for resource in queue.status.flavors_reservation.iter().flat_map(|flavor| &flavor.resources) {
                *used.entry(resource.name.clone()).or_default() +=
                    resource.total.as_ref().map_or(0.0, Quantity::to_f64);
            }
            LocalQueueRow {
                namespace: queue.metadata.namespace.clone(),
                name: queue.metadata.name.clone(),
                cluster_queue: queue.spec.cluster_queue.clone(),
                inactive: inactive(queue.spec.stop_policy, &queue.status.conditions),
                admitted: tally(queue.status.reserving_workloads),
                waiting: tally(queue.status.pending_workloads),
                used,
            }
        };
        self.snapshot.local_queues.values().map(row).collect()
    }
}

impl Branch {
    /// Hands what this node lends, and what its children borrow of each other, down to the children that lend it.
    fn settle(mut self, is_root: bool) -> QuotaNode {
        for (slot, account) in &self.accounts {
            let mut members: Vec<_> = self.children.iter_mut().filter_map(|it| it.accounts.get_mut(slot)).collect();
            let mut offered: Amount = members.iter().map(|member| member.offer()).sum();
            let idle = account.balance.max(0) - account.lent;
            let mut owed = (offered - idle).max(0);
            for member in members.iter_mut().filter(|member| member.offer() > 0) {
                member.lent = (owed.saturating_mul(member.offer()) / offered).min(member.offer());
                (owed, offered) = (owed - member.lent, offered - member.offer());
            }
        }
        let view = |((flavor, resource), account): ((String, String), Account)| {
            let units = |amount| units(&resource, amount);
            QuotaUse {
                nominal: units(account.nominal),
                used: units(account.used),
                // A root that is over its quota has had it lowered. There is no one to borrow from.
                borrowed: units(if is_root { 0 } else { account.borrowed() }),
                lent: units(account.lent),
                withheld: units(account.withheld),
                borrowing_limit: account.borrowing_limit.map(units),
                lending_limit: account.lending_limit.map(units),
                flavor,
                resource,
            }
        };
        let children = self.children.into_iter().map(|child| child.settle(false)).collect();
        QuotaNode { quotas: self.accounts.into_iter().map(view).collect(), children, ..self.node }
    }
}

fn bare(name: &str, kind: &'static str) -> QuotaNode {
    let (quotas, children) = (Vec::new(), Vec::new());
    QuotaNode { name: name.to_owned(), kind, inactive: None, admitted: 0, waiting: 0, quotas, children }
}

fn tally(count: Option<i32>) -> usize {
    count.unwrap_or(0).try_into().unwrap_or(0)
}

fn inactive(policy: StopPolicy, conditions: &Conditions) -> Option<String> {
    match policy {
        StopPolicy::Hold => Some("on hold".to_owned()),
        StopPolicy::HoldAndDrain => Some("drained".to_owned()),
        StopPolicy::None => conditions.if_false(condition::ACTIVE).map(|why| clause(&why.message)),
    }
}
