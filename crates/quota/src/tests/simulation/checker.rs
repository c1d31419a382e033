//! The invariants, worked out from the model and the stored Workloads alone. It shares no code with the scheduler,
//! and recomputes everything each time.

use berth_api::kueue::{
    Admission, FlavorReason, PendingReason, PreemptionReason, Workload,
    names::{condition, label},
};
use jiff::Timestamp;

use super::{
    model::{Grid, Model, Rules},
    outcome::{Outcome, require},
    resources::{FLAVORS, RESOURCES, per_pod},
};

/// A queue, and what is charged to it.
type Charge = (usize, Grid<i64>);

pub(super) struct Checker<'a> {
    pub(super) model: &'a Model,
    pub(super) workloads: Vec<&'a Workload>,
    pub(super) now: Timestamp,
}

fn cells() -> impl Iterator<Item = (usize, usize)> {
    (0..FLAVORS.len()).flat_map(|flavor| (0..RESOURCES.len()).map(move |resource| (flavor, resource)))
}

impl Checker<'_> {
    fn queue_of(&self, workload: &Workload) -> usize {
        self.model.nodes.iter().position(|node| node.name == workload.spec.queue_name).unwrap()
    }

    fn rules(&self, queue: usize) -> Rules {
        self.model.nodes[queue].rules.unwrap()
    }

    fn root(&self, node: usize) -> usize {
        self.model.nodes[node].parent.map_or(node, |parent| self.root(parent))
    }

    /// What the pods would really use: from the templates, and not from the admission's own sums.
    fn charge(&self, workload: &Workload, admission: &Admission) -> Charge {
        let mut grid = Grid::default();
        for (i, pods) in admission.pod_set_assignments.iter().enumerate() {
            for (resource, amount) in per_pod(workload, i).into_iter().enumerate() {
                let flavor = FLAVORS.iter().position(|name| *name == pods.flavors[RESOURCES[resource]]).unwrap();
                grid[flavor][resource] += amount * i64::from(pods.count.unwrap());
            }
        }
        (self.queue_of(workload), grid)
    }

    fn charges(&self, counted: impl Fn(&Workload) -> bool) -> Vec<Charge> {
        let holders = self.workloads.iter().filter(|workload| workload.holds_quota() && counted(workload));
        holders.map(|workload| self.charge(workload, workload.reservation().unwrap())).collect()
    }

    /// What a node's subtree has to give, what it needs, and how much of the first it keeps to itself.
    fn balance(&self, node: usize, (flavor, resource): (usize, usize), charges: &[Charge]) -> (i64, i64, i64) {
        let limits = self.model.nodes[node].limits[flavor][resource];
        let mut has = limits.nominal;
        let mut needs =
            charges.iter().filter(|(queue, _)| *queue == node).map(|(_, grid)| grid[flavor][resource]).sum();
        for child in (0..self.model.nodes.len()).filter(|&child| self.model.nodes[child].parent == Some(node)) {
            let (child_has, child_needs, kept) = self.balance(child, (flavor, resource), charges);
            has += child_has - kept;
            needs += (child_needs - kept).max(0);
        }
        (has, needs, limits.lend.map_or(0, |lend| (has - lend).max(0)))
    }

    /// How far each node is past its limit, in each cell.
    fn overdrafts(&self, charges: &[Charge]) -> Vec<i64> {
        let overdraft = |(i, cell): (usize, (usize, usize))| {
            let (node, (has, needs, _)) = (&self.model.nodes[i], self.balance(i, cell, charges));
            let borrowable = if node.parent.is_none() { Some(0) } else { node.limits[cell.0][cell.1].borrow };
            borrowable.map_or(0, |borrowable| (needs - has - borrowable).max(0))
        };
        (0..self.model.nodes.len()).flat_map(|i| cells().map(move |cell| (i, cell))).map(overdraft).collect()
    }

    /// After quota is lowered, a queue may rightly do without even the part that it never lends.
    fn is_overdrawn(&self, charges: &[Charge]) -> bool {
        self.overdrafts(charges).iter().any(|&overdraft| overdraft > 0)
    }

    /// Whether adding a charge takes no node past its limit, or further past it.
    fn allows(&self, held: &[Charge], more: Charge) -> bool {
        self.overdrafts(held) == self.overdrafts(&[held, &[more]].concat())
    }

    fn ordinary(&self) -> Vec<Charge> {
        self.charges(|workload| workload.opportunist_of().is_none())
    }

    fn borrows(&self, queue: usize, charges: &[Charge]) -> bool {
        cells().map(|cell| self.balance(queue, cell, charges)).any(|(has, needs, _)| needs > has)
    }

    /// Evicted Workloads count until they are released, since their pods may still run.
    pub(super) fn admission(&self, workload: &Workload, admission: &Admission) -> Outcome {
        for (pods, given) in workload.spec.pod_sets.iter().zip(&admission.pod_set_assignments) {
            let allowed = pods.min_count.unwrap_or(pods.count)..=pods.count;
            require(allowed.contains(&given.count.unwrap()), || format!("it is given {:?} pods", given.count))?;
        }
        let fits = self.allows(&self.charges(|_| true), self.charge(workload, admission));
        require(fits, || "its admission breaks a limit".to_owned())?;
        self.model.time.admission(&self.workloads, workload, admission)?;
        self.model.machines.admission(&self.workloads, workload, admission)
    }

    pub(super) fn eviction(&self, victim: &Workload, preemptor: &Workload, reason: PreemptionReason) -> Outcome {
        let (theirs, mine) = (self.queue_of(victim), self.queue_of(preemptor));
        require(preemptor.opportunist_of().is_none(), || "an opportunist preempts it".to_owned())?;
        if victim.opportunist_of().is_some() {
            let shares_nodes = !self.model.machines.0.is_empty();
            return require(self.root(theirs) == self.root(mine) || shares_nodes, || {
                "it is in another tree".to_owned()
            });
        }
        let lower = victim.priority() < preemptor.priority();
        let newer =
            victim.priority() == preemptor.priority() && victim.metadata.created() > preemptor.metadata.created();
        let allowed = match if theirs == mine { self.rules(mine).within } else { self.rules(mine).reclaim } {
            "LowerPriority" => lower,
            "LowerOrNewerEqualPriority" => lower || newer,
            other => other == "Any",
        };
        let allowed = match reason {
            PreemptionReason::Backfill => victim.metadata.labels.contains_key(label::MOVABLE) && (lower || newer),
            PreemptionReason::Defragmentation => victim.metadata.labels.contains_key(label::MOVABLE),
            _ => allowed && self.root(theirs) == self.root(mine),
        };
        require(allowed, || "no rule allows its eviction".to_owned())?;
        let ran = self.now.duration_since(victim.status.conditions.get(condition::QUOTA_RESERVED).unwrap().since());
        let guaranteed = self.rules(theirs).guaranteed_seconds.unwrap_or(0);
        require(ran.as_secs() >= guaranteed, || format!("it is evicted after {ran:#} of a guaranteed {guaranteed}s"))
    }

    /// For a state in which one preemptor has evicted its victims and none has left: each was in the way of the
    /// admission that it later got, or would have made it borrow. None from another queue was within that queue's quota.
    pub(super) fn victims_were_needed(&self, preemptor: &Workload, admission: &Admission) -> Outcome {
        let wanted = self.charge(preemptor, admission);
        for victim in self.workloads.iter().filter(|each| each.holds_quota() && each.eviction().is_some()) {
            let is_opportunist = victim.opportunist_of().is_some();
            // No ordinary Workload may be evicted where evicting opportunists would have done.
            let stays =
                |other: &Workload| other.eviction().is_none() && (is_opportunist || other.opportunist_of().is_none());
            let spared = self.charges(|other| stays(other) || other.metadata.uid == victim.metadata.uid);
            let would_borrow = !is_opportunist && self.borrows(wanted.0, &[&spared[..], &[wanted]].concat());
            let others =
                self.workloads.iter().filter(|other| stays(other) || other.metadata.uid == victim.metadata.uid);
            let is_on_its_nodes = !self.model.machines.hold(&others.copied().collect::<Vec<_>>(), preemptor, admission);
            if victim.preempted_by().is_some_and(|by| by.reason == PreemptionReason::Defragmentation) {
                require(is_on_its_nodes, || format!("{} was moved for nothing", victim.metadata.name))?;
                continue;
            }
            let needed = is_on_its_nodes || would_borrow || !self.allows(&spared, wanted) || self.is_overdrawn(&spared);
            require(needed, || format!("{} was evicted for nothing", victim.metadata.name))?;
            let queue = self.queue_of(victim);
            let is_backfill = victim.preempted_by().is_some_and(|by| by.reason == PreemptionReason::Backfill);
            let fair_game = is_opportunist || is_backfill || queue == wanted.0 || self.borrows(queue, &self.ordinary());
            require(fair_game, || format!("{} was within its queue's quota", victim.metadata.name))?;
        }
        Ok(())
    }

    /// At rest every waiter says why it waits, and none would fit, unless its tree is meant to keep quota idle.
    pub(super) fn rest(&self) -> Outcome {
        let (held, ordinary) = (self.charges(|_| true), self.ordinary());
        let machines = &self.model.machines;
        machines.rest(&self.workloads)?;
        self.model.time.rest(machines, &self.workloads, self.now)?;
        let is_waiting = |each: &&&Workload| !each.holds_quota() && !each.is_finished();
        let keeps_idle = |root| {
            let queues = self.model.nodes.iter().enumerate().filter(|(node, _)| self.root(*node) == root);
            queues.filter_map(|(_, node)| node.rules).any(|rules| rules.strict || rules.maximum_wait_seconds.is_some())
        };
        for waiter in self.workloads.iter().filter(is_waiting) {
            let (name, conditions, queue) = (&waiter.metadata.name, &waiter.status.conditions, self.queue_of(waiter));
            require(conditions.get(condition::QUOTA_RESERVED).is_some(), || {
                format!("{name} is not told why it waits")
            })?;
            self.reason_is_true(waiter, &held)?;
            require(!conditions.is_true(condition::QUOTA_CLAIMED), || format!("{name} has a claim on nothing"))?;
            let rivals = self.workloads.iter().filter(is_waiting).filter(|other| other.opportunist_of().is_none());
            let held = match waiter.opportunist_of() {
                Some(_) if rivals.clone().any(|rival| self.root(self.queue_of(rival)) == self.root(queue)) => continue,
                Some(_) => &held,
                None => &ordinary,
            };
            let is_known =
                machines.0.is_empty() || (waiter.spec.pod_sets.len() == 1 && self.model.keep_nodes_after.is_none());
            let is_known = is_known && !self.model.time.may_hold_back(waiter, self.now);
            if keeps_idle(self.root(queue)) || self.is_overdrawn(held) || !is_known {
                continue;
            }
            // Each digit of a combination is the flavor of one pod set.
            let combinations = waiter.spec.pod_sets.iter().map(|_| FLAVORS.len()).product();
            let counts = |other: &&Workload| waiter.opportunist_of().is_some() || other.opportunist_of().is_none();
            let others: Vec<_> = self.workloads.iter().copied().filter(counts).collect();
            let has_nodes = |&flavor: &usize| machines.0.is_empty() || machines.have_room(&others, waiter, 0, flavor);
            for mut combination in (0..combinations).filter(has_nodes) {
                let mut grid = Grid::<i64>::default();
                for (i, pods) in waiter.spec.pod_sets.iter().enumerate() {
                    for (resource, amount) in per_pod(waiter, i).into_iter().enumerate() {
                        grid[combination % FLAVORS.len()][resource] +=
                            amount * i64::from(pods.min_count.unwrap_or(pods.count));
                    }
                    combination /= FLAVORS.len();
                }
                require(!self.allows(held, (queue, grid)), || format!("{name} waits though it fits"))?;
            }
        }
        Ok(())
    }

    /// Each resource that it is said to lack is lacking.
    fn reason_is_true(&self, waiter: &Workload, held: &[Charge]) -> Outcome {
        let reason = waiter.pending_reason();
        require(reason.is_some(), || format!("the reason of {} is not stored", waiter.metadata.name))?;
        let Some(PendingReason::NoFlavor { flavors, .. }) = reason.filter(|_| !self.is_overdrawn(held)) else {
            return Ok(());
        };
        let position = |of: [&str; 2], name: &str| usize::from(of[1] == name);
        for reason in flavors {
            if let FlavorReason::NoRoomOnNodes { flavor } = &reason
                && waiter.spec.pod_sets.len() == 1
                && self.model.keep_nodes_after.is_none()
            {
                let has_room = self.model.machines.have_room(&self.workloads, waiter, 0, position(FLAVORS, flavor));
                require(!has_room, || format!("{} is told that {reason}", waiter.metadata.name))?;
            }
            let FlavorReason::InUse { flavor, resource, request } = &reason else { continue };
            let mut grid = Grid::<i64>::default();
            grid[position(FLAVORS, flavor)][position(RESOURCES, resource)] =
                request.amount(resource).try_into().unwrap();
            let is_lacking = !self.allows(held, (self.queue_of(waiter), grid));
            require(is_lacking, || format!("{} is told that {reason}", waiter.metadata.name))?;
        }
        Ok(())
    }

    /// What a queue should report as reserved, flavor by flavor and with resources by name.
    pub(super) fn reserved(&self, queue: usize) -> String {
        let held = self.charges(|_| true);
        let by_name = (0..FLAVORS.len()).flat_map(|flavor| [(flavor, 1), (flavor, 0)]);
        by_name.map(|cell| self.balance(queue, cell, &held).1.to_string()).collect::<Vec<_>>().join(" ")
    }
}
