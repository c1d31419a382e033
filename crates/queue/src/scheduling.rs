//! The scheduler's thread. It takes in changes, runs a cycle if it leads, and answers queries.

use std::{
    collections::BTreeSet,
    sync::{Arc, mpsc::Receiver},
    time::{Duration, Instant},
};

use berth_quota::{DecisionKind, Scheduler};
use berth_runtime::{Role, WorkQueue, until};
use jiff::Timestamp;

use crate::{feed::usage::past_use, queueing::Queueing, scheduler::Message, status::StatusQueues};

/// The time for taking in changes, and again for a cycle. What is left over goes to the next.
const BUDGET: Duration = Duration::from_millis(10);

/// The rest after a cycle that has finished its work. Changes that come meanwhile share one wake-up and one cycle.
const PAUSE: Duration = Duration::from_millis(2);

/// The loops that write what a cycle decided.
pub(crate) struct Loops {
    pub(crate) admissions: WorkQueue,
    pub(crate) nominations: WorkQueue,
    pub(crate) fence: WorkQueue,
    pub(crate) workloads: WorkQueue,
    pub(crate) status: StatusQueues,
}

struct Thread {
    this: Arc<Queueing>,
    loops: Loops,
    scheduler: Scheduler,
    is_leading: bool,
    next_cycle: Option<Timestamp>,
    /// Those that are declared or named.
    cohorts: BTreeSet<String>,
}

pub(crate) fn start(this: &Arc<Queueing>, messages: Receiver<Message>, loops: Loops) {
    let thread = Thread {
        this: this.clone(),
        loops,
        scheduler: Scheduler::new(this.config.policy()),
        is_leading: false,
        next_cycle: None,
        cohorts: BTreeSet::new(),
    };
    let (tasks, this) = (this.context.tasks.clone(), this.clone());
    tasks.clone().spawn("scheduler", async move {
        if let Err(error) = tokio::task::spawn_blocking(move || thread.run(&messages)).await {
            tasks.fail(error);
        }
    });
    this.context.tasks.clone().spawn("scheduler's leadership", async move {
        this.context.leading().await;
        // Reading it puts off the first admission, so it is read only where it counts.
        if !this.policies.store.all().is_empty() || this.config.policy().fair_sharing_half_life.is_some() {
            let past_use = past_use(&this.context.api).await;
            this.scheduler.update(move |scheduler| scheduler.set_past_use(past_use));
        }
        this.scheduler.send(Message::Lead);
        this.context.tasks.stopping().await;
    });
}

impl Thread {
    fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let first = messages.recv_timeout(self.next_cycle.map_or(Duration::MAX, until)).ok();
            let (began, mut queries, mut has_changed) = (Instant::now(), Vec::new(), self.is_cycle_due());
            for message in first.into_iter().chain(messages.try_iter()) {
                has_changed |= !matches!(message, Message::Query(_));
                match message {
                    Message::Update(change) => change(&mut self.scheduler),
                    Message::Query(query) => queries.push(query),
                    Message::Lead => self.lead(),
                }
                if began.elapsed() > BUDGET {
                    break;
                }
            }
            if has_changed && self.is_leading {
                self.cycle();
            }
            for query in queries {
                self.scheduler.refresh();
                query(&self.scheduler);
            }
            if has_changed && began.elapsed() < BUDGET && !self.is_cycle_due() {
                std::thread::sleep(PAUSE);
            }
        }
    }

    fn is_cycle_due(&self) -> bool {
        self.next_cycle.is_some_and(|due| due <= Timestamp::now())
    }

    fn lead(&mut self) {
        self.is_leading = true;
        if self.this.context.role() != Role::Standalone {
            self.scheduler.expect_late_admissions();
        }
    }

    fn cycle(&mut self) {
        let began = Instant::now();
        let cycle = self.scheduler.schedule(Timestamp::now(), &|| began.elapsed() < BUDGET);
        self.next_cycle = cycle.next;
        if cycle.attempts > 0 {
            self.this.totals.attempt(self.this.context.role(), cycle.admitted > 0, began.elapsed());
        }
        if cycle.all_queues_changed {
            self.forget_ended_cohorts();
            self.loops.status.refresh_all(&self.this);
        }
        for key in cycle.to_fence {
            self.loops.fence.add(key);
        }
        for key in cycle.touched {
            if let Some((local_queue, cluster_queue)) = self.scheduler.queues_of(&key) {
                self.loops.status.refresh(local_queue, cluster_queue);
            }
            match self.scheduler.decision_kind(&key) {
                Some(DecisionKind::Nominate) => self.loops.nominations.add(key),
                Some(DecisionKind::Wait) => self.loops.workloads.add(key),
                Some(_) => self.loops.admissions.add(key),
                None => {}
            }
        }
    }

    /// A cohort with no object of its own ends with its last member.
    fn forget_ended_cohorts(&mut self) {
        let before = std::mem::replace(&mut self.cohorts, self.scheduler.cohorts().into_keys().collect());
        for cohort in before.difference(&self.cohorts) {
            self.this.totals.forget_cohort(cohort);
        }
    }
}
