//! The scheduler's thread. It takes in changes, runs a cycle if it leads, answers queries, and publishes its reports.

use std::{
    sync::{Arc, mpsc::Receiver},
    time::{Duration, Instant},
};

use berth_quota::{Decision, Scheduler};
use berth_runtime::{Role, WorkQueue, until};
use jiff::Timestamp;

use crate::{
    queueing::Queueing,
    scheduler::{Message, Snapshot},
    status::StatusQueues,
};

/// The time for taking in changes, and again for a cycle. What is left over goes to the next.
const BUDGET: Duration = Duration::from_millis(10);

/// The least time between two snapshots, and how many times its own cost must pass after one.
const SNAPSHOT_INTERVAL: (Duration, u32) = (Duration::from_millis(20), 20);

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
    is_snapshot_stale: bool,
    next_snapshot: Instant,
}

pub(crate) fn start(this: &Arc<Queueing>, messages: Receiver<Message>, loops: Loops) {
    let thread = Thread {
        this: this.clone(),
        loops,
        scheduler: Scheduler::new(this.config.policy()),
        is_leading: false,
        next_cycle: None,
        is_snapshot_stale: false,
        next_snapshot: Instant::now(),
    };
    let (tasks, this) = (this.context.tasks.clone(), this.clone());
    tasks.clone().spawn("scheduler", async move {
        if let Err(error) = tokio::task::spawn_blocking(move || thread.run(&messages)).await {
            tasks.fail(error);
        }
    });
    this.context.tasks.clone().spawn("scheduler's leadership", async move {
        this.context.leading().await;
        this.scheduler.send(Message::Lead);
        this.context.tasks.stopping().await;
    });
}

impl Thread {
    fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let to_snapshot = self.is_snapshot_stale.then(|| self.next_snapshot.duration_since(Instant::now()));
            let wait = to_snapshot.into_iter().chain(self.next_cycle.map(until)).min();
            let first = messages.recv_timeout(wait.unwrap_or(Duration::MAX)).ok();

            let (began, mut queries) = (Instant::now(), Vec::new());
            let mut has_changed = self.next_cycle.is_some_and(|due| due <= Timestamp::now());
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
            self.is_snapshot_stale |= has_changed;
            if has_changed && self.is_leading {
                self.cycle();
            }
            for query in queries {
                self.scheduler.refresh();
                query(&self.scheduler);
            }
            if self.is_snapshot_stale && self.next_snapshot <= Instant::now() {
                self.publish();
            }
        }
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
            // What is written next may name a queue's cohorts.
            self.publish();
            self.loops.status.refresh_all(&self.this);
        }
        for key in cycle.to_fence {
            self.loops.fence.add(key);
        }
        for key in cycle.touched {
            if let Some((local_queue, cluster_queue)) = self.scheduler.queues_of(&key) {
                self.loops.status.refresh(local_queue, cluster_queue);
            }
            match self.scheduler.latest_decision(&key) {
                Some(Decision::Admit(_) | Decision::Evict(_)) => self.loops.admissions.add(key),
                Some(Decision::Nominate(_)) => self.loops.nominations.add(key),
                Some(Decision::Wait(_)) => self.loops.workloads.add(key),
                None => {}
            }
        }
    }

    fn publish(&mut self) {
        let began = Instant::now();
        self.scheduler.refresh();
        let (old, new) = (self.this.scheduler.publish(Snapshot::of(&self.scheduler)), self.this.scheduler.snapshot());
        // A cohort with no object of its own ends with its last member.
        for cohort in old.cohorts.keys().filter(|name| !new.cohorts.contains_key(*name)) {
            self.this.totals.forget_cohort(cohort);
        }
        self.is_snapshot_stale = false;
        self.next_snapshot = Instant::now() + SNAPSHOT_INTERVAL.0.max(began.elapsed() * SNAPSHOT_INTERVAL.1);
    }
}
