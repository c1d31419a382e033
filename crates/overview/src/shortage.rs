//! Why no flavor has quota for a Workload: not yet, not while nodes are sick, or never.

use berth_api::{
    Amount, Quantity,
    kueue::{BorrowPolicy, FlavorReason, ReclaimWithinCohort, WithinClusterQueue, Workload},
};

use crate::{
    finding::Finding,
    model::Model,
    replay::Quota,
    views::{Cause, State},
    words::{amount, clause, count, number, some_of},
};

/// One resource that one flavor has too little of.
struct Lack<'a> {
    flavor: &'a str,
    resource: &'a str,
    request: Amount,
    /// Set if it would not fit even if nothing ran.
    most: Option<Amount>,
    /// Nothing if the caller may not read the queues.
    quota: Option<&'a Quota>,
}

impl Lack<'_> {
    /// Whether healthy nodes alone would end it, or for one that is too large, make it a matter of waiting.
    fn is_for_sick_nodes(&self) -> bool {
        self.quota.is_some_and(|Quota { room, healed, .. }| match self.most {
            Some(_) => (room.most + 1..=healed.most).contains(&self.request),
            None => (room.now + 1..=healed.now).contains(&self.request),
        })
    }
}

impl<'a> Model<'a> {
    pub(crate) fn shortage(&self, workload: &Workload, pod_set: &str, reasons: &[FlavorReason]) -> Finding<'a> {
        let queue = self.snapshot.cluster_queue_of(workload);
        let (mut lacks, mut mismatches) = (Vec::new(), Vec::new());
        for reason in reasons {
            let (flavor, resource, request, most) = match reason {
                FlavorReason::InUse { flavor, resource, request } => (flavor, resource, request, None),
                FlavorReason::TooLarge { flavor, resource, request, most } => (flavor, resource, request, Some(most)),
                other => {
                    mismatches.push(other);
                    continue;
                }
            };
            let (request, most) = (request.amount(resource), most.map(|most| most.amount(resource)));
            lacks.push(Lack { flavor, resource, request, most, quota: self.replay.quota(queue, flavor, resource) });
        }
        // The most hopeful flavor speaks.
        lacks.sort_by_key(|lack| (lack.most.is_some(), !lack.is_for_sick_nodes()));
        let on_nodes = reasons.iter().filter_map(|reason| Some((reason, self.on_nodes(workload, pod_set, reason)?)));
        let awaits_quota = lacks.first().is_some_and(|lack| lack.most.is_none() || lack.is_for_sick_nodes());
        if let Some((told, mut finding)) = on_nodes.min_by_key(|(_, finding)| finding.state)
            && (finding.state == State::Waiting || !awaits_quota)
        {
            let others = reasons.iter().filter(|reason| *reason != told);
            finding.details.extend(others.map(|reason| format!("It cannot use {}", unusable(reason))));
            return finding;
        }
        let Some(first) = lacks.first() else { return Self::mismatch(queue, &mismatches) };
        let same_flavor = || lacks.iter().filter(|lack| lack.flavor == first.flavor);
        let lead = same_flavor().find(|lack| !lack.is_for_sick_nodes()).unwrap_or(first);

        let names_flavor = !mismatches.is_empty() || same_flavor().count() < lacks.len();
        let shrinks = workload.spec.pod_sets.iter().any(|set| set.name == pod_set && set.min_count.is_some());
        let sentence = |lack: &Lack| {
            let of = if names_flavor { format!(" in flavor {}", lack.flavor) } else { String::new() };
            let least = if shrinks || workload.spec.pod_sets.len() > 1 { "at least " } else { "" };
            format!("It needs {least}{}{of}; {}", amount(lack.resource, lack.request), self.supply(queue, lack))
        };
        let mut finding = if lead.is_for_sick_nodes() {
            Finding::new(State::Waiting, Cause::SickNodes, sentence(lead))
                .remedy("The quota is lent again as the sick nodes heal".to_owned())
        } else if let Some(most) = lead.most {
            let reason = format!("It can never fit as the quotas stand: {}", clause(&sentence(lead)));
            let unseen = "If the queue borrows, it may be lent less while nodes are sick; you may not read its cohort";
            Finding::new(State::Blocked, Cause::NeverFits, reason)
                .detail(lead.quota.is_none().then(|| unseen.to_owned()))
                .remedy(
                    (most > 0)
                        .then(|| format!("Ask for at most {}, or use a larger queue", amount(lead.resource, most))),
                )
                .remedy(format!("An administrator can raise the {} quota of ClusterQueue {queue}", lead.resource))
        } else {
            Finding::new(State::Waiting, Cause::QuotaFull, sentence(lead))
        };
        if lead.most.is_none() {
            finding.remedies.extend(self.ways_in(queue, lead, same_flavor().count() == 1));
        }
        finding.details.extend(lacks.iter().filter(|lack| !std::ptr::eq(*lack, lead)).map(sentence));
        finding.details.extend(mismatches.iter().map(|reason| format!("It cannot use {}", unusable(reason))));
        Finding { short_of: Some((lead.flavor.to_owned(), lead.resource.to_owned())), ..finding }
    }

    fn mismatch(queue: &str, reasons: &[&FlavorReason]) -> Finding<'a> {
        if reasons.iter().any(|reason| matches!(reason, FlavorReason::Awaited { .. })) {
            let reason = "It runs only on idle quota, and other work is waiting for that";
            return Finding::new(State::Waiting, Cause::QuotaKept, reason);
        }
        let all: Vec<_> = reasons.iter().map(|reason| unusable(reason)).collect();
        let reason = format!("No flavor of ClusterQueue {queue} suits it: it cannot use {}", all.join(", or "));
        let remedy = |reason: &&FlavorReason| match reason {
            FlavorReason::Taint { flavor, taint } => {
                Some(format!("To use {flavor}, give its pods a toleration for {taint}"))
            }
            FlavorReason::Affinity { flavor } => {
                Some(format!("To use {flavor}, change its pods' nodeSelector or node affinity"))
            }
            FlavorReason::Topology { flavor } => {
                Some(format!("To use {flavor}, ask for a level of its Topology, or for none if it has no Topology"))
            }
            _ => None,
        };
        let remedies = reasons.iter().filter_map(remedy).chain(["Use a queue with other flavors".to_owned()]).collect();
        Finding { remedies, ..Finding::new(State::Blocked, Cause::NoMatchingFlavor, reason) }
    }

    /// What the queue has to give.
    fn supply(&self, queue: &str, lack @ Lack { resource, quota, .. }: &Lack) -> String {
        let number = |amount| if amount == 0 { "none".to_owned() } else { number(resource, amount) };
        let sickness = |link: &str| self.sickness(queue, lack).map(|why| format!("{link} {why}"));
        if let Some(most) = lack.most {
            let most = if most == 0 { "none".to_owned() } else { format!("at most {}", number(most)) };
            return format!(
                "ClusterQueue {queue} can give {most}{}",
                sickness(", because").unwrap_or(", even when idle".into())
            );
        }
        let Some(Quota { row, room, .. }) = quota else {
            return format!("ClusterQueue {queue} has less than that free");
        };
        if room.now >= lack.request {
            return format!("what ClusterQueue {queue} has free goes to other work first");
        }
        let (idle, nominal) = ((row.nominal - row.reserved).max(0), number(row.nominal));
        if room.now < idle {
            let (free, lent, sick) = (number(room.now), number(idle - room.now), sickness(" and").unwrap_or_default());
            return format!(
                "ClusterQueue {queue} has {free} of its {nominal} free, since other queues have borrowed {lent}{sick}"
            );
        }
        let own = match row.nominal {
            0 => format!("ClusterQueue {queue} has none of its own"),
            _ => format!("ClusterQueue {queue} has {} of its {nominal} free", number(idle)),
        };
        let Some(cohort) = self.replay.queues.get(queue).and_then(|queue| queue.report.cohorts.last()) else {
            return own;
        };
        let (borrowed, more) = ((row.reserved - row.nominal).max(0), room.now - idle);
        let why = sickness(", because").unwrap_or_else(|| {
            match row.borrowing_limit.filter(|limit| borrowed + more >= *limit) {
                Some(limit) => format!(", because its borrowingLimit is {}", crate::words::number(resource, limit)),
                None => format!(", because cohort {cohort} has no more to lend{}", self.lending_limits(queue, lack)),
            }
        });
        let borrowing = match (borrowed, more) {
            (0, 0) => " and may borrow none".to_owned(),
            (0, more) => format!(" and may borrow only {}", number(more)),
            (_, 0) => format!(", has borrowed {} and may borrow no more", number(borrowed)),
            (_, more) => format!(", has borrowed {} and may borrow only {} more", number(borrowed), number(more)),
        };
        format!("{own}{borrowing}{why}")
    }

    /// The other queues that have idle quota beyond what they lend.
    fn lending_limits(&self, queue: &str, Lack { flavor, resource, .. }: &Lack) -> String {
        let limit_of = |other: &str| {
            let row = &self.replay.quota(other, flavor, resource)?.row;
            let limit = row.lending_limit.filter(|limit| row.nominal - row.reserved > *limit)?;
            Some(format!("ClusterQueue {other} has a lendingLimit of {}", number(resource, limit)))
        };
        let limits: Vec<_> = self.replay.neighbours(queue).filter_map(limit_of).collect();
        if limits.is_empty() { String::new() } else { format!(" ({})", some_of(limits)) }
    }

    /// How the slack queue bears on it, if it does.
    fn sickness(&self, queue: &str, Lack { flavor, resource, quota, most, .. }: &Lack) -> Option<String> {
        quota.filter(|it| if most.is_some() { it.healed.most > it.room.most } else { it.healed.now > it.room.now })?;
        let withheld = |other| Some(self.replay.quota(other, flavor, resource)?.withheld).filter(|amount| *amount > 0);
        let withheld = self.replay.slack_neighbours(queue).find_map(withheld)?;
        let nodes = match self.sick_nodes_of(flavor).filter(|node| self.loss(node, resource).is_some()).count() {
            0 => "nodes are".to_owned(),
            sick => format!("{} {}", count(sick, "node"), if sick == 1 { "is" } else { "are" }),
        };
        Some(format!("the slack queue does not lend {} while {nodes} sick", amount(resource, withheld)))
    }

    fn ways_in(&self, queue: &str, Lack { resource, request, quota, .. }: &Lack, is_all: bool) -> Vec<String> {
        let known = quota.filter(|quota| quota.room.now < *request).zip(self.snapshot.cluster_queue(queue));
        let Some((Quota { row, room, .. }, found)) = known else {
            return vec!["It starts by itself when its turn comes and enough running work has ended".to_owned()];
        };
        let (rules, missing) = (found.spec.preemption, amount(resource, request - room.now));
        let is_lent =
            row.reserved + request <= row.nominal && rules.reclaim_within_cohort == ReclaimWithinCohort::Never;
        let may_preempt = rules.within_cluster_queue != WithinClusterQueue::Never
            && (*request <= row.nominal || rules.borrow_within_cohort.policy != BorrowPolicy::Never);
        let ways = [
            Some(format!("It starts by itself when its turn comes and running work has given back {missing}")),
            (is_all && room.now > 0).then(|| format!("A request of at most {} would fit now", amount(resource, room.now))),
            (may_preempt && row.reserved + room.now >= *request)
                .then(|| "A higher priority than the running work's would let it preempt".to_owned()),
            is_lent.then(|| {
                "An administrator can set the queue's preemption.reclaimWithinCohort, so that it takes back what it lent"
                    .to_owned()
            }),
        ];
        ways.into_iter().flatten().collect()
    }

    /// The sick nodes of a flavor that have lost this resource, each with what is wrong.
    pub(crate) fn sick_in(&self, flavor: &str, resource: &str) -> Option<String> {
        let lost = self.nodes_of(flavor).filter(|node| self.loss(node, resource).is_some());
        let described = |name: &str| Some(format!("{name} ({})", crate::hardware::problem(self.sick.get(name)?)));
        let nodes: Vec<_> = lost.filter_map(|node| described(&node.metadata.name)).collect();
        (!nodes.is_empty()).then(|| format!("Sick: {}", some_of(nodes)))
    }
}

fn unusable(reason: &FlavorReason) -> String {
    let most_of = |resource: &str, most: &Quantity| amount(resource, most.amount(resource));
    match reason {
        FlavorReason::Taint { flavor, taint } => format!("flavor {flavor}, whose taint {taint} it does not tolerate"),
        FlavorReason::Affinity { flavor } => {
            format!("flavor {flavor}, whose labels its node selector or affinity rules out")
        }
        FlavorReason::RunsElsewhere { flavor } => {
            format!("flavor {flavor}, since a job grows on the one that it runs on")
        }
        FlavorReason::Topology { flavor } => format!("flavor {flavor}, which lacks the topology that it asks for"),
        FlavorReason::Awaited { flavor, .. } => format!("flavor {flavor}, which other work is waiting for"),
        FlavorReason::InUse { flavor, resource, .. } => format!("flavor {flavor}, whose quota of {resource} is in use"),
        FlavorReason::TooLarge { flavor, resource, most, .. } => {
            format!("flavor {flavor}, whose quota gives at most {}", most_of(resource, most))
        }
        FlavorReason::NoRoomOnNodes { flavor } => format!("flavor {flavor}, whose nodes have no room for it now"),
        FlavorReason::NodesKept { flavor } => format!("flavor {flavor}, whose free nodes are kept for other work"),
        FlavorReason::Reserved { flavor, reservation, .. } => {
            format!("flavor {flavor}, whose nodes Reservation {reservation} has")
        }
        FlavorReason::NoNodeMatches { flavor } => format!("flavor {flavor}, none of whose nodes suits its pods"),
        FlavorReason::NodesTooSmall { flavor, resource, most, .. } => {
            format!("flavor {flavor}, whose largest node gives {}", most_of(resource, most))
        }
        FlavorReason::TooFewNodes { flavor } => format!("flavor {flavor}, which has too few usable nodes for it"),
    }
}
