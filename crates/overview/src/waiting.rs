//! Why one Workload has not been admitted, or has lost its admission.

use berth_api::{
    Key,
    kueue::{
        CheckState, InactiveReason, PendingReason, StopPolicy, Workload,
        names::{annotation, label},
    },
    text::suggestion,
};

use crate::{
    devices::not_charged,
    finding::{BACKFILL, Finding, resume_command},
    model::Model,
    policies::{run_time_too_long, user_limit},
    replay::recorded,
    views::{Cause, State},
    words::{clause, moment, some_of, span},
    work::Work,
    workers::{offered, turned_down},
};

impl<'a> Model<'a> {
    pub(crate) fn of_workload(&self, work: &Work<'a>, workload: &'a Workload) -> Finding<'a> {
        let finding = match workload.eviction() {
            _ if let Some(worker) = workload.worker() => self.on_worker(workload, worker),
            Some(eviction) if self.has_lost_its_pod(workload) => self.stopping(workload, eviction),
            _ if !workload.holds_quota() => self.without_quota(work, workload),
            Some(eviction) => self.stopping(workload, eviction),
            None if workload.is_admitted() => self.of_admitted(work, workload),
            None => offered(workload).unwrap_or_else(|| self.checks(workload)),
        };
        Finding { workload: Some(workload), ..finding }
    }

    fn checks(&self, workload: &Workload) -> Finding<'a> {
        let open: Vec<_> = workload.status.admission_checks.iter().filter(|it| it.state != CheckState::Ready).collect();
        if open.is_empty() && workload.is_placement_delayed() {
            let reason =
                "It has its quota and has passed its checks, and no domain of its topology has room for it yet";
            let remedy = "It starts when the nodes that were provisioned for it are ready".to_owned();
            return Finding::new(State::Waiting, Cause::NoRoomOnNodes, reason).remedy(remedy);
        }
        if open.is_empty() {
            return Finding::new(State::Starting, None, "It has its quota, and is being admitted");
        }
        let names = some_of(open.iter().map(|check| check.name.clone()));
        let reason = format!("It has its quota, and waits for the admission check {names}");
        open.iter().fold(Finding::new(State::Waiting, Cause::PendingCheck, reason), |finding, check| {
            let known = self.snapshot.checks.get(&Key::cluster(&check.name));
            let controller = known.map_or(String::new(), |known| format!(", {},", known.spec.controller_name));
            finding
                .detail((!check.message.is_empty()).then(|| format!("Check {} says: {}", check.name, check.message)))
                .remedy(format!("It starts when the controller of {}{controller} reports Ready", check.name))
        })
    }

    fn without_quota(&self, work: &Work<'a>, workload: &'a Workload) -> Finding<'a> {
        let (status, eviction) = (&workload.status, workload.eviction());
        let backoff = status.requeue_state.as_ref().and_then(|state| Some((state.requeue_at.as_ref()?.0, state.count)));
        if !workload.spec.active {
            let finding = match workload.deactivation_by_queue() {
                Some(eviction) => {
                    let reason = format!("The queue gave up on it: {}", clause(&eviction.message));
                    Finding::new(State::Blocked, Cause::Deactivated, reason)
                }
                None => Finding::new(State::Held, Cause::OnHold, "It is on hold"),
            };
            let is_own = workload.metadata.annotation(annotation::HOLD).is_some();
            let who = if is_own { "Resume it" } else { "An administrator can resume it" };
            return finding.remedy(format!("{who}: {}", resume_command(work)));
        }
        if let Some(gates) = workload.gated_by() {
            return Finding::new(State::Waiting, Cause::Gated, format!("It is kept out of its queue by {gates}"))
                .remedy(format!(
                    "It joins its queue when the annotation {} is removed",
                    annotation::ADMISSION_GATED_BY
                ));
        }
        if let Some((until, count)) = backoff {
            let why = eviction.map_or(String::new(), |eviction| format!(": {}", clause(&eviction.message)));
            let reason = format!("It lost its quota, and is backing off until {}{why}", moment(until));
            let left = span(until.as_second() - self.now.as_second());
            return turned_down(workload)
                .unwrap_or_else(|| Finding::new(State::Waiting, Cause::Backoff, reason))
                .detail(count.filter(|count| *count > 1).map(|count| format!("That has happened {count} times")))
                .remedy(format!("It joins its queue again by itself in {left}"));
        }
        let finding = match workload.nomination() {
            Some(_) => {
                let reason = "It has claimed the room of other work, and starts when that has stopped";
                Finding::new(State::Waiting, Cause::Preempting, reason)
            }
            None => self.stopped(workload).unwrap_or_else(|| self.queued(work, workload)),
        };
        self.after_eviction(workload, finding.detail(self.kept_for(workload)))
    }

    /// The queues' specs say so before the Workload does.
    fn stopped(&self, workload: &Workload) -> Option<Finding<'a>> {
        let (snapshot, key) = (self.snapshot, workload.local_queue());
        let (name, pending) = (snapshot.cluster_queue_of(workload), self.replay.reasons.get(&workload.metadata.key()));
        let local = match snapshot.local_queues.get(&key) {
            Some(queue) => queue.spec.stop_policy != StopPolicy::None,
            None => matches!(pending, Some(PendingReason::LocalQueueStopped { .. })),
        };
        let (queue, target) = match (snapshot.cluster_queue(name), pending) {
            _ if local => {
                (format!("LocalQueue {}", key.name()), format!("localqueue/{} -n {}", key.name(), key.namespace()))
            }
            (Some(queue), _) if queue.spec.stop_policy != StopPolicy::None => {
                (format!("ClusterQueue {name}"), format!("clusterqueue/{name}"))
            }
            (None, Some(PendingReason::ClusterQueueInactive { name, why: InactiveReason::Stopped })) => {
                (format!("ClusterQueue {name}"), format!("clusterqueue/{name}"))
            }
            _ => return None,
        };
        let finding =
            Finding::new(State::Held, Cause::QueueStopped, format!("Its {queue} is on hold, and admits nothing"));
        Some(finding.remedy(format!("An administrator can resume the queue: berth resume {target}")))
    }

    fn queued(&self, work: &Work<'a>, workload: &'a Workload) -> Finding<'a> {
        let (key, queue) = (workload.metadata.key(), self.snapshot.cluster_queue_of(workload));
        let waiting = |cause, reason: String| Finding::new(State::Waiting, cause, reason);
        let untried = |reason: &str| {
            waiting(Cause::NotYetTried, reason.into())
                .remedy("If this lasts, check that Berth's manager runs".to_owned())
        };
        let fits = self.replay.fitting.contains(&key);
        match self.replay.reasons.get(&key) {
            None if fits && recorded(workload).is_none() => untried("It fits, and has yet to be admitted"),
            None => match recorded(workload) {
                Some(message) => waiting(Cause::Other, message.to_owned()),
                None => untried("The scheduler has yet to look at it"),
            },
            Some(
                PendingReason::NotRequeued
                | PendingReason::LocalQueueStopped { .. }
                | PendingReason::ClusterQueueInactive { why: InactiveReason::Stopped, .. },
            ) => untried("It is about to join its queue again"),
            Some(PendingReason::NoFlavor { pod_set, flavors }) => {
                let hint = "It may fit by now. If it stays here, check that Berth's manager runs";
                let shortage = self.shortage(workload, pod_set, flavors).detail(fits.then(|| hint.to_owned()));
                self.behind_guarantee(workload, shortage)
            }
            Some(PendingReason::BehindHead) => {
                let head = self.replay.order.get(queue).and_then(|order| order.first()).filter(|head| **head != key);
                let head = head.and_then(|head| self.works.find(&("Workload", head.clone())));
                let head = head.map_or("earlier work".to_owned(), |head| head.title_from(key.namespace()));
                waiting(
                    Cause::BehindHead,
                    format!("It is behind {head}, and ClusterQueue {queue} admits strictly in order"),
                )
                .remedy("It moves up as the work ahead of it starts, is deleted or is put on hold".to_owned())
                .remedy("A higher priority than that work's would put it ahead".to_owned())
            }
            Some(PendingReason::QuotaReservedForOther) => {
                waiting(Cause::QuotaKept, "It would fit, but the free quota is kept for work that goes first".into())
                    .remedy("It is tried again once that work has started".to_owned())
                    .remedy(BACKFILL.to_owned())
            }
            Some(PendingReason::WaitingForPodsReady) => waiting(
                Cause::PodsNotReadyElsewhere,
                "It fits, but work is admitted one job at a time, and the last one's pods are not ready yet".into(),
            ),
            Some(PendingReason::UserLimit { policy, resource, most, is_too_large }) => {
                user_limit(policy, resource.as_deref(), most, *is_too_large)
            }
            Some(PendingReason::RunTimeTooLong { policy, maximum }) => run_time_too_long(policy, *maximum),
            Some(PendingReason::BudgetSpent { cluster_queue, resource, until }) => {
                self.budget_spent(cluster_queue, resource, *until)
            }
            Some(PendingReason::DevicesNotCharged { pod_set, why }) => not_charged(pod_set, why),
            Some(gated @ PendingReason::PreemptionGated) => waiting(Cause::Gated, gated.to_string())
                .remedy("A MultiKueue manager opens its gate on one worker at a time".to_owned()),
            Some(refused @ PendingReason::Refused { .. }) => waiting(Cause::Other, refused.to_string()),
            Some(other) => self.mistake(work, workload, other),
        }
    }

    /// The reasons that last until someone corrects a job or a queue.
    fn mistake(&self, work: &Work<'a>, workload: &Workload, pending: &PendingReason) -> Finding<'a> {
        let (namespace, queue) = (&workload.metadata.namespace, self.snapshot.cluster_queue_of(workload));
        let (blocked, spec) = (
            |cause, reason: String| Finding::new(State::Blocked, cause, reason),
            self.snapshot.cluster_queue(queue).map(|queue| &queue.spec),
        );
        match pending {
            PendingReason::NoLocalQueue { name } => {
                let from = self.snapshot.local_queues.range(Key::new(namespace, "")..).map(|(key, _)| key);
                let known: Vec<_> = from.take_while(|key| key.namespace() == namespace).map(Key::name).collect();
                let reason = match name.as_str() {
                    "" => "It names no LocalQueue".to_owned(),
                    name => {
                        let near = suggestion(name, known.iter().copied());
                        format!("Namespace {namespace} has no LocalQueue {name}{near}")
                    }
                };
                let field = if work.kind == "Workload" { "spec.queueName" } else { label::QUEUE_NAME };
                let others = some_of(known.iter().map(|name| (*name).to_owned()));
                blocked(Cause::QueueMissing, reason)
                    .remedy((!known.is_empty()).then(|| format!("Set its {field} to a queue that exists: {others}")))
                    .remedy("An administrator can create the LocalQueue".to_owned())
            }
            PendingReason::NoClusterQueue { name } => {
                let local = &workload.spec.queue_name;
                blocked(
                    Cause::QueueMissing,
                    format!("Its LocalQueue {local} leads to ClusterQueue {name}, which does not exist"),
                )
                .remedy(format!("Use another queue, or have an administrator create ClusterQueue {name}"))
            }
            PendingReason::ClusterQueueInactive { name, why } => blocked(
                Cause::QueueInactive,
                format!("Its ClusterQueue {name} admits nothing: {}", clause(&why.to_string())),
            )
            .remedy(format!("Use another queue, or have an administrator fix ClusterQueue {name}")),
            PendingReason::NamespaceNotSelected { cluster_queue: name } => {
                let selector = spec.map(|spec| match &spec.namespace_selector {
                    Some(selector) => format!("The queue's namespaceSelector is {}", serde_json::json!(selector)),
                    None => "The queue has no namespaceSelector, and so takes no namespace; {} takes all".to_owned(),
                });
                blocked(
                    Cause::NamespaceNotSelected,
                    format!("ClusterQueue {name} does not take work from namespace {namespace}"),
                )
                .detail(selector)
                .remedy(
                    "An administrator can change the queue's namespaceSelector, or label the namespace to match it"
                        .to_owned(),
                )
            }
            PendingReason::Uncovered { resource, .. } => {
                let groups = spec.into_iter().flat_map(|spec| &spec.resource_groups);
                let covered: Vec<_> = groups.flat_map(|group| group.covered_resources.clone()).collect();
                blocked(
                    Cause::UncoveredResource,
                    format!("It requests {resource}, for which ClusterQueue {queue} has no quota"),
                )
                .detail((!covered.is_empty()).then(|| format!("The queue has quota for {}", some_of(covered))))
                .remedy(format!("Remove the request for {resource}, or use a queue that has it"))
                .remedy(format!("An administrator can give the queue a quota of {resource}"))
            }
            other => {
                blocked(Cause::Invalid, other.to_string()).remedy("Correct the job and submit it again".to_owned())
            }
        }
    }
}
