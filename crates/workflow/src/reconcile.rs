//! One reconcile of a workflow: a streak of rounds, the cleanup, and perhaps a write of the status.

use std::{sync::Arc, time::Duration};

use berth_api::{FlyteWorkflow, Key, Object, kinds};
use berth_flyte::{
    WorkflowExt,
    names::{FINALIZER, STANDALONE, label},
    proto::WorkflowExecutionIdentifier,
    status::{Dependency, Failure, Phase, shorten},
};
use berth_runtime::{ApiError, Backoff, Event, Outcome};
use berth_store::StorageError;
use jiff::Timestamp;
use tokio::task::block_in_place;

use crate::{
    controller::Workflows,
    error::ReconcileError,
    flyteadmin::Admin,
    metadata::has_completed,
    persist::write_delay,
    plan::{
        Children, Cleanup, Fetched, InUse, Lookup, Observed, Plan, Query, Stage, abandon, is_clean, pause,
        plan_cleanup, plan_round, report_workflow,
    },
    state::{PendingEvents, WorkflowState},
};

/// The blobs that a reconcile holds before it makes way for a new one, and the most that they may come to once decoded.
const HELD_BYTES: (usize, usize) = (64 << 20, 512 << 20);
const OUTAGE: Backoff = Backoff { base: Duration::from_millis(100), max: Duration::from_secs(10) };

/// How a streak ended.
#[derive(Default)]
struct Streak {
    /// Of its last round. The Workloads' part has been done.
    cleanup: Cleanup,
    is_clean: bool,
    /// The next step cannot be taken back or worked out again, so it waits until the status is stored.
    must_store: bool,
    wake: Option<Timestamp>,
}

impl Streak {
    fn store_first(now: Timestamp) -> Self {
        Self { must_store: true, wake: Some(now), ..Self::default() }
    }
}

/// To the millisecond, which keeps the status short.
fn clock() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}

/// Has the workflow wait for what is down, which counts against no retries and no deadline.
fn wait_for_dependency(state: &mut WorkflowState, down: Dependency, error: &ReconcileError) -> Streak {
    let now = clock();
    if state.outage_retries == 0 {
        tracing::info!(%error, "the workflow waits out an outage");
    }
    // The cause may differ from one try to the next, and each change would be a write.
    if state.working.error.is_none() && state.working.berth.waiting_on != Some(down) {
        state.working.berth.waiting_on = Some(down);
        state.working.message = shorten(&format!("Waiting for {down}: {error}"), 1024);
    }
    pause(&mut state.working.node_status, now);
    if let Some(round) = &mut state.pending_events {
        pause(&mut round.status.node_status, now);
    }
    state.outage_retries = state.outage_retries.saturating_add(1);
    state.backoff_until = now.checked_add(OUTAGE.delay(state.outage_retries)).ok();
    Streak { wake: state.backoff_until, ..Streak::default() }
}

impl Workflows {
    pub(crate) async fn reconcile(&self, key: Key) -> Outcome {
        self.operators.restore().await;
        self.restored.call_once(|| self.restore_reservations());
        let earlier = self.states.lock().remove(&key);
        let ended = self.admin.as_ref().map(|admin| admin.take_ended_children(&key)).unwrap_or_default();
        let is_live =
            |it: &Arc<FlyteWorkflow>| !has_completed(&it.metadata) && it.metadata.label(label::HISTORY).is_none();
        let Some(object) = self.objects.get(&key).filter(is_live) else {
            self.reservations.release(&key, &InUse::default().reservations);
            return self.clean_up_orphans(&self.children(&key, "", clock()).1).await;
        };
        if self.schedules.holds(&object.metadata) {
            return Ok(None);
        }
        let is_new = earlier.as_ref().is_none_or(|state| !state.is_of(&object));
        let mut state = match earlier {
            Some(state) if state.is_up_to_date(&object) => state,
            earlier => block_in_place(|| WorkflowState::of(&object, earlier, &self.definitions, clock())),
        };
        if is_new {
            state.reported_as = self.reported_as(&object);
        }
        let now = clock();
        state
            .fetched
            .polls
            .retain(|asked, next| *next > now && !matches!(asked, Query::Child(name) if ended.contains(name)));
        let outcome = self.advance(&object, &mut state).await;
        state.fetched.end_reconcile();
        self.states.lock().insert(key.clone(), state);
        let orphans = self.clean_up_orphans(&self.children(&key, &object.metadata.uid, clock()).1).await?;
        Ok(outcome?.into_iter().chain(orphans).min())
    }

    fn reported_as(&self, object: &FlyteWorkflow) -> Option<WorkflowExecutionIdentifier> {
        let meta = &object.metadata;
        self.admin.as_ref().filter(|_| meta.annotation(STANDALONE).is_none())?;
        let warn = |cause: &_| {
            let event = Event::warning("NotReported", format!("flyteadmin is not told of this workflow: {cause}"));
            self.context.recorder.record(&kinds::FLYTE_WORKFLOW, meta, &event);
        };
        self.config.flyteadmin.execution(meta, object.execution_id()).inspect_err(warn).ok()
    }

    /// Gives back the quota of a workflow that is gone, once its pods have stopped.
    async fn clean_up_orphans(&self, orphans: &Children) -> Outcome {
        let Cleanup { workloads, jobs, pods, wake, .. } =
            plan_cleanup(orphans, &InUse::default(), Stage::Orphaned, clock());
        self.apply_workload_steps(workloads).await?;
        self.delete_jobs(jobs).await?;
        self.change_pods(pods).await.map(|()| wake)
    }

    async fn advance(&self, object: &FlyteWorkflow, state: &mut WorkflowState) -> Outcome {
        let meta = &object.metadata;
        if state.failed_write_version == Some(meta.version()) {
            let current: Option<Object> = self.context.api.get(&kinds::FLYTE_WORKFLOW, &meta.key()).await?;
            if current.is_none_or(|current| current.metadata.version() != meta.version()) {
                self.metrics.stale.inc(&[]);
                return Ok(None);
            }
        }
        state.failed_write_version = None;

        let backoff = state.backoff_until.filter(|until| *until > clock() && !meta.is_deleting());
        let mut streak = match backoff {
            Some(_) => Streak { wake: backoff, ..Streak::default() },
            None => match self.streak(object, state).await {
                Ok(streak) => streak,
                Err(ReconcileError::Api(error)) if error.is_stale() || matches!(error, ApiError::NotLeader) => {
                    return Err(error);
                }
                Err(error) if let Some(down) = error.outage() => {
                    // flyteadmin's outages have a metric of their own.
                    if down != Dependency::Flyteadmin {
                        self.count_system_error(object, &error, state.outage_retries == 0);
                    }
                    self.abort_with_namespace(meta).await?;
                    wait_for_dependency(state, down, &error)
                }
                Err(error) => self.record_system_error(object, state, &error),
            },
        };

        // Work stops at once, though the object stays until flyteadmin has heard of it.
        let is_aborting = meta.is_deleting() && state.pending_events.is_some();
        if is_aborting || (!meta.is_deleting() && state.backoff_until.is_some_and(|until| until > clock())) {
            let children = self.children(&meta.key(), &meta.uid, clock()).0;
            streak.cleanup = plan_cleanup(
                &children,
                &InUse::default(),
                if is_aborting { Stage::Aborting } else { Stage::InBackoff },
                clock(),
            );
            state.working.berth.evicted_pods.extend(streak.cleanup.evicted_pods.drain(..));
            self.apply_workload_steps(std::mem::take(&mut streak.cleanup.workloads)).await?;
        }

        let (now, is_dirty) = (clock(), state.working != state.stored);
        // An object that is being deleted goes with its finalizer, so its status is written first and by itself.
        let completes = state.working.phase.is_terminal() && streak.is_clean && !(meta.is_deleting() && is_dirty);
        // The pods' finalizers are then all that the workflow's end waits for.
        let is_ending = state.working.phase == Phase::Succeeding && !streak.cleanup.pods.is_empty();
        let is_urgent = completes
            || ((streak.cleanup.is_urgent || streak.must_store || is_ending) && is_dirty)
            || (!meta.has_finalizer(FINALIZER) && !meta.is_deleting());
        state.dirty_since = is_dirty.then(|| state.dirty_since.unwrap_or(now));
        let mut due =
            state.dirty_since.and_then(|since| since.checked_add(write_delay(&state.stored, &state.working)).ok());
        if is_urgent || due.is_some_and(|due| due <= now) {
            due = (!self.persist(object, state, completes).await?).then_some(now);
        }
        if due.is_none() {
            self.delete_jobs(streak.cleanup.jobs).await?;
            self.change_pods(streak.cleanup.pods).await?;
            self.stop_sidecars(streak.cleanup.with_sidecars).await?;
        }
        Ok([due, streak.wake, streak.cleanup.wake].into_iter().flatten().min())
    }

    async fn streak(&self, object: &FlyteWorkflow, state: &mut WorkflowState) -> Result<Streak, ReconcileError> {
        let (meta, key) = (&object.metadata, object.metadata.key());
        let (root, execution) = (self.storage.root(&meta.namespace), state.execution.clone());
        let (reported_as, mut rounds) = (state.reported_as.clone(), 0_u16);
        let admin = self.admin.as_ref().zip(reported_as.as_ref());
        if let Some((admin, id)) = admin {
            admin.flush_events(id, meta, &self.config, state).await?;
        }
        loop {
            let (now, fetched) = (clock(), &mut state.fetched);
            let (children, mut status) = (self.children(&key, &meta.uid, now).0, state.working.clone());
            let (config, health) = (&self.config, self.health.policy());
            let reported_as = reported_as.as_ref();
            let observed = Observed {
                meta,
                execution: &execution,
                reported_as,
                children: &children,
                fetched,
                config,
                health,
                root: &root,
                now,
            };
            // A large workflow takes a while, and the lease and the webhooks share these threads.
            let mut plan = block_in_place(|| plan_round(&observed, &mut status));
            report_workflow(&observed, &state.working, &mut status, &mut plan);
            // Once flyteadmin has the end, it would refuse the steps that a new manager takes to get there.
            if admin.is_some()
                && status.phase.is_terminal()
                && !state.working.phase.is_terminal()
                && state.working != state.stored
            {
                return Ok(Streak::store_first(now));
            }

            self.store(&meta.namespace, &mut plan, fetched).await?;
            let (has_moved, refusals) = (status != state.working || plan.starts_work(), fetched.refusals.len());
            if let Some((admin, id)) = admin.filter(|_| !plan.events.is_empty()) {
                state.pending_events = Some(PendingEvents { status, events: std::mem::take(&mut plan.events) });
                if !admin.flush_events(id, meta, config, state).await? {
                    continue;
                }
            } else {
                state.working = status;
            }
            // A child that is not on record could not be stopped by the next manager, nor a pod by any if the object
            // can go at once.
            let recorded = &state.stored.berth.flyteadmin.children;
            if plan.launches.iter().any(|launch| !recorded.contains(&launch.request.name))
                || (plan.starts_work() && !meta.has_finalizer(FINALIZER))
            {
                return Ok(Streak::store_first(now));
            }
            let fetched = &mut state.fetched;
            let is_settled = !has_moved && plan.lookups.is_empty();
            if is_settled {
                fetched.definitions.clear();
                state.working.berth.evicted_pods.clear();
                self.reservations.release(&key, &plan.in_use.reservations);
            }
            fetched.definitions.extend(plan.in_use.definitions.drain());
            if !plan.creations.is_empty() {
                self.create(meta, std::mem::take(&mut plan.creations), fetched).await?;
            }
            if let Some((admin, id)) = admin {
                admin.launch_all(id, std::mem::take(&mut plan.launches), fetched).await?;
            }

            rounds = rounds.saturating_add(has_moved.into());
            // A refusal is known only within this reconcile, so a round must follow it.
            let is_long = has_moved
                && fetched.refusals.len() == refusals
                && (usize::from(rounds) >= config.max_streak_length
                    || fetched.bytes() > HELD_BYTES.0
                    || fetched.decoded_bytes() > HELD_BYTES.1 / 2);
            if !is_settled && !is_long {
                self.look_up(&key, &plan, fetched).await?;
                self.ask(admin, &plan, fetched).await?;
                if fetched.decoded_bytes() > HELD_BYTES.1 {
                    return Err(ReconcileError::InputsTooLarge);
                }
                continue;
            }

            let stage = match (meta.is_deleting(), is_settled) {
                (true, _) => Stage::Aborting,
                (false, true) => Stage::Settled { delete_finished: config.pods.delete_finished },
                (false, false) => Stage::Unsettled,
            };
            let mut cleanup = plan_cleanup(&children, &plan.in_use, stage, now);
            let has_cleaned_up = self.apply_workload_steps(std::mem::take(&mut cleanup.workloads)).await?;
            rounds = rounds.saturating_add(has_cleaned_up.into());
            // The last of a workflow's Workloads is all that its end waits for.
            if has_cleaned_up && is_settled && usize::from(rounds) < config.max_streak_length {
                continue;
            }
            self.metrics.streaks.observe(&[], rounds.into());
            state.note_progress();
            let is_clean = is_clean(&children, meta.is_deleting(), now);
            let wake = if is_settled { plan.wake } else { Some(now) };
            return Ok(Streak { cleanup, is_clean, must_store: false, wake });
        }
    }

    async fn ask(
        &self,
        admin: Option<(&Admin, &WorkflowExecutionIdentifier)>,
        plan: &Plan,
        fetched: &mut Fetched,
    ) -> Result<(), ReconcileError> {
        let Some((admin, id)) = admin else { return Ok(()) };
        let queries = plan
            .lookups
            .iter()
            .filter_map(|lookup| if let Lookup::Answer(it) = lookup { Some(it.clone()) } else { None });
        admin.look_up(id, queries.collect(), self.config.flyteadmin.poll_interval.0, fetched).await
    }

    fn count_system_error(&self, object: &FlyteWorkflow, error: &ReconcileError, with_event: bool) {
        self.metrics.system_errors.inc(&[]);
        if with_event {
            let event = Event::warning("SystemError", error.to_string());
            self.context.recorder.record(&kinds::FLYTE_WORKFLOW, &object.metadata, &event);
        }
    }

    /// Records a system error on the workflow, which fails once there have been too many in a row.
    fn record_system_error(&self, object: &FlyteWorkflow, state: &mut WorkflowState, error: &ReconcileError) -> Streak {
        let (now, status) = (clock(), &mut state.working);
        tracing::warn!(%error, "a system error");
        self.count_system_error(object, error, true);
        // Counted from what is stored, so that an outage of the API server uses up no retries.
        status.failed_attempts = state.stored.failed_attempts.saturating_add(1);
        let failure = match error {
            _ if status.berth.abandoned || status.phase.is_terminal() => None,
            ReconcileError::Storage(StorageError::Refused(_)) | ReconcileError::InputsTooLarge => {
                Some(Failure::user("StorageRefused", error))
            }
            _ if status.failed_attempts > self.config.max_workflow_retries => {
                let message = format!("{} system errors in a row; the last: {error}", status.failed_attempts);
                Some(Failure::system("Workflow abort failed", message))
            }
            _ => {
                (status.message, status.berth.waiting_on) = (shorten(&error.to_string(), 1024), None);
                None
            }
        };
        let retry_at = now.checked_add(self.config.backoff().delay(status.failed_attempts)).ok();
        state.backoff_until = if failure.is_some() { Some(now) } else { retry_at };
        if let Some(failure) = failure {
            state.discard_pending_events();
            abandon(&mut state.working, failure, now);
        }
        Streak { wake: state.backoff_until, ..Streak::default() }
    }
}
