//! One pass over a workflow: a streak of rounds, the sweep, and perhaps a write of the status.

use std::{sync::Arc, time::Duration};

use berth_api::{Key, Object, kinds};
use berth_flyte::{
    names::{FINALIZER, STANDALONE, label},
    proto::WorkflowExecutionIdentifier,
    status::{Failure, Phase, shorten},
};
use berth_runtime::{ApiError, Backoff, Event, Outcome};
use jiff::Timestamp;
use tokio::task::block_in_place;

use crate::{
    FlyteWorkflow, StorageError, Workflows,
    apply::Fault,
    flyteadmin::{Admin, Question, Unreported},
    memo::{Memo, WAITING},
    observe::{Children, Known, Observed},
    persist::patience,
    plan::{
        self, InUse, Need, Plan, abandon, pause,
        sweep::{Stage, Sweep, is_clean, sweep},
    },
};

/// The blobs that a pass holds before it makes way for a new one, and the most that they may come to once decoded.
const HELD_BYTES: (usize, usize) = (64 << 20, 512 << 20);
const OUTAGE: Backoff = Backoff { base: Duration::from_millis(100), max: Duration::from_secs(10) };

/// How a streak ended.
#[derive(Default)]
struct Streak {
    /// Of its last round. The Workloads' part has been done.
    sweep: Sweep,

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
fn hold(memo: &mut Memo, down: &str, fault: &Fault) -> Streak {
    let (now, heading) = (clock(), format!("{WAITING}{down}: "));
    if memo.holds == 0 {
        tracing::info!(%fault, "the workflow is held up");
    }
    // The cause may differ from one try to the next, and each change would be a write.
    if memo.working.error.is_none() && !memo.working.message.starts_with(&heading) {
        memo.working.message = shorten(&format!("{heading}{fault}"), 1024);
    }
    pause(&mut memo.working.node_status, now);
    memo.unreported.iter_mut().for_each(|round| pause(&mut round.status.node_status, now));
    memo.holds = memo.holds.saturating_add(1);
    memo.resting_until = now.checked_add(OUTAGE.delay(memo.holds)).ok();
    Streak { wake: memo.resting_until, ..Streak::default() }
}

impl Workflows {
    pub(crate) async fn pass(&self, key: Key) -> Outcome {
        self.restored.call_once(|| self.restore_reservations());
        let earlier = self.memos.lock().remove(&key);
        let ended = self.admin.as_ref().map(|admin| admin.take_ended_children(&key)).unwrap_or_default();
        let is_live = |it: &Arc<FlyteWorkflow>| it.metadata.label(label::TERMINATION_STATUS) != Some(label::TERMINATED);
        let Some(object) = self.objects.get(&key).filter(is_live) else {
            self.reservations.release(&key, &InUse::default().reservations);
            return self.retire(&self.children(&key, "", clock()).1).await;
        };
        let is_new = earlier.as_ref().is_none_or(|memo| memo.uid != object.metadata.uid);
        let mut memo = block_in_place(|| Memo::of(&object, earlier, clock()));
        if is_new {
            memo.reported_as = self.reported_as(&object);
        }
        let now = clock();
        memo.known
            .polls
            .retain(|asked, next| *next > now && !matches!(asked, Question::Child(name) if ended.contains(name)));
        let outcome = self.advance(&object, &mut memo).await;
        memo.known.end_pass();
        self.memos.lock().insert(key.clone(), memo);
        let orphans = self.retire(&self.children(&key, &object.metadata.uid, clock()).1).await?;
        Ok(outcome?.into_iter().chain(orphans).min())
    }

    fn reported_as(&self, object: &FlyteWorkflow) -> Option<WorkflowExecutionIdentifier> {
        let meta = &object.metadata;
        self.admin.as_ref().filter(|_| meta.annotation(STANDALONE).is_none())?;
        let warn = |cause: &String| {
            let event = Event::warning("NotReported", format!("flyteadmin is not told of this workflow: {cause}"));
            self.context.recorder.record(&kinds::FLYTE_WORKFLOW, meta, &event);
        };
        self.config.flyteadmin.execution(meta, object.execution_id()).inspect_err(warn).ok()
    }

    /// Gives back the quota of a workflow that is gone, once its pods have stopped.
    async fn retire(&self, orphans: &Children) -> Outcome {
        let Sweep { workloads, pods, wake, .. } = sweep(orphans, &InUse::default(), Stage::Orphaned, clock());
        self.wind_up(workloads).await?;
        self.change_pods(pods).await.map(|()| wake)
    }

    async fn advance(&self, object: &FlyteWorkflow, memo: &mut Memo) -> Outcome {
        let meta = &object.metadata;
        if memo.doubted_version == Some(meta.version()) {
            let current: Option<Object> = self.context.api.get(&kinds::FLYTE_WORKFLOW, &meta.key()).await?;
            if current.is_none_or(|current| current.metadata.version() != meta.version()) {
                self.metrics.stale.inc(&[]);
                return Ok(None);
            }
        }
        memo.doubted_version = None;

        let resting = memo.resting_until.filter(|until| *until > clock() && !meta.is_deleting());
        let mut streak = match resting {
            Some(_) => Streak { wake: resting, ..Streak::default() },
            None => match self.streak(object, memo).await {
                Ok(streak) => streak,
                Err(Fault::Api(error)) if error.is_stale() || matches!(error, ApiError::NotLeader) => {
                    return Err(error);
                }
                Err(fault) if let Some(down) = fault.outage() => {
                    // flyteadmin's outages have a metric of their own.
                    if !matches!(fault, Fault::AdminAway(_)) {
                        self.report_fault(object, &fault, memo.holds == 0);
                    }
                    hold(memo, down, &fault)
                }
                Err(fault) => self.note_fault(object, memo, &fault),
            },
        };

        // Work stops at once, though the object stays until flyteadmin has heard of it.
        let is_aborting = meta.is_deleting() && memo.unreported.is_some();
        if is_aborting || (!meta.is_deleting() && memo.resting_until.is_some_and(|until| until > clock())) {
            let children = self.children(&meta.key(), &meta.uid, clock()).0;
            streak.sweep = sweep(
                &children,
                &InUse::default(),
                if is_aborting { Stage::Aborting } else { Stage::Stalled },
                clock(),
            );
            memo.working.berth.yielded.extend(streak.sweep.yielded.drain(..));
            self.wind_up(std::mem::take(&mut streak.sweep.workloads)).await?;
        }

        let (now, is_ahead) = (clock(), memo.working != memo.stored);
        // An object that is being deleted goes with its finalizer, so its status is written first and by itself.
        let completes = memo.working.phase.is_terminal() && streak.is_clean && !(meta.is_deleting() && is_ahead);
        // The pods' finalizers are then all that the workflow's end waits for.
        let is_ending = memo.working.phase == Phase::Succeeding && !streak.sweep.pods.is_empty();
        let is_urgent = completes
            || ((streak.sweep.is_urgent || streak.must_store || is_ending) && is_ahead)
            || (!meta.has_finalizer(FINALIZER) && !meta.is_deleting());
        memo.ahead_since = is_ahead.then(|| memo.ahead_since.unwrap_or(now));
        let mut due = memo.ahead_since.and_then(|since| since.checked_add(patience(&memo.stored, &memo.working)).ok());
        if is_urgent || due.is_some_and(|due| due <= now) {
            due = (!self.persist(object, memo, completes).await?).then_some(now);
        }
        if due.is_none() {
            self.change_pods(streak.sweep.pods).await?;
            self.stop_sidecars(streak.sweep.with_sidecars).await?;
        }
        Ok([due, streak.wake, streak.sweep.wake].into_iter().flatten().min())
    }

    async fn streak(&self, object: &FlyteWorkflow, memo: &mut Memo) -> Result<Streak, Fault> {
        let (meta, key) = (&object.metadata, object.metadata.key());
        let (root, execution) = (self.storage.root(&meta.namespace), memo.execution.clone());
        let (reported_as, mut rounds) = (memo.reported_as.clone(), 0_u16);
        let admin = self.admin.as_ref().zip(reported_as.as_ref());
        if let Some((admin, id)) = admin {
            admin.catch_up(id, meta, &self.config, memo).await?;
        }
        loop {
            let (now, known) = (clock(), &mut memo.known);
            let (children, mut status) = (self.children(&key, &meta.uid, now).0, memo.working.clone());
            let (config, health) = (&self.config, self.health.policy());
            let reported_as = reported_as.as_ref();
            let seen = Observed {
                meta,
                execution: &execution,
                reported_as,
                children: &children,
                known,
                config,
                health,
                root: &root,
                now,
            };
            // A large workflow takes a while, and the lease and the webhooks share these threads.
            let mut plan = block_in_place(|| plan::plan(&seen, &mut status));
            plan::report(&seen, &memo.working, &mut status, &mut plan);
            // Once flyteadmin has the end, it would refuse the steps that a new manager takes to get there.
            if admin.is_some()
                && status.phase.is_terminal()
                && !memo.working.phase.is_terminal()
                && memo.working != memo.stored
            {
                return Ok(Streak::store_first(now));
            }

            self.store(&meta.namespace, &mut plan, known).await?;
            let (has_moved, refusals) = (status != memo.working || plan.starts_work(), known.refusals.len());
            if let Some((admin, id)) = admin.filter(|_| !plan.reports.is_empty()) {
                memo.unreported = Some(Unreported { status, reports: std::mem::take(&mut plan.reports) });
                if !admin.catch_up(id, meta, config, memo).await? {
                    continue;
                }
            } else {
                memo.working = status;
            }
            // A child that is not on record could not be stopped by the next manager, nor a pod by any if the object
            // can go at once.
            let recorded = &memo.stored.berth.flyteadmin.children;
            if plan.launches.iter().any(|launch| !recorded.contains(&launch.request.name))
                || (plan.starts_work() && !meta.has_finalizer(FINALIZER))
            {
                return Ok(Streak::store_first(now));
            }
            let known = &mut memo.known;
            let is_settled = !has_moved && plan.needs.is_empty();
            if is_settled {
                known.definitions.clear();
                memo.working.berth.yielded.clear();
                self.reservations.release(&key, &plan.in_use.reservations);
            }
            known.definitions.extend(plan.in_use.definitions.drain());
            if !plan.creations.is_empty() {
                self.create(meta, std::mem::take(&mut plan.creations), known).await?;
            }
            if let Some((admin, id)) = admin {
                admin.launch_all(id, std::mem::take(&mut plan.launches), known).await?;
            }

            rounds = rounds.saturating_add(has_moved.into());
            // A refusal is known only within this pass, so a round must follow it.
            let is_long = has_moved
                && known.refusals.len() == refusals
                && (usize::from(rounds) >= config.max_streak_length
                    || known.bytes() > HELD_BYTES.0
                    || known.decoded_bytes() > HELD_BYTES.1 / 2);
            if !is_settled && !is_long {
                self.find_out(&key, &plan, known).await?;
                self.ask(admin, &plan, known).await?;
                if known.decoded_bytes() > HELD_BYTES.1 {
                    return Err(Fault::InputsTooLarge);
                }
                continue;
            }

            let stage = match () {
                () if meta.is_deleting() => Stage::Aborting,
                () if is_settled => Stage::Settled { delete_finished: config.pods.delete_finished },
                () => Stage::Unsettled,
            };
            let mut sweep = sweep(&children, &plan.in_use, stage, now);
            let has_swept = self.wind_up(std::mem::take(&mut sweep.workloads)).await?;
            rounds = rounds.saturating_add(has_swept.into());
            // The last of a workflow's Workloads is all that its end waits for.
            if has_swept && is_settled && usize::from(rounds) < config.max_streak_length {
                continue;
            }
            self.metrics.streaks.observe(&[], rounds.into());
            memo.note_progress();
            let is_clean = is_clean(&children, meta.is_deleting(), now);
            let wake = if is_settled { plan.wake } else { Some(now) };
            return Ok(Streak { sweep, is_clean, must_store: false, wake });
        }
    }

    async fn ask(
        &self,
        admin: Option<(&Admin, &WorkflowExecutionIdentifier)>,
        plan: &Plan,
        known: &mut Known,
    ) -> Result<(), Fault> {
        let Some((admin, id)) = admin else { return Ok(()) };
        let questions =
            plan.needs.iter().filter_map(|need| if let Need::Answer(it) = need { Some(it.clone()) } else { None });
        admin.find_out(id, questions.collect(), self.config.flyteadmin.poll_interval.0, known).await
    }

    fn report_fault(&self, object: &FlyteWorkflow, fault: &Fault, with_event: bool) {
        self.metrics.system_errors.inc(&[]);
        if with_event {
            let event = Event::warning("SystemError", fault.to_string());
            self.context.recorder.record(&kinds::FLYTE_WORKFLOW, &object.metadata, &event);
        }
    }

    /// Records a system error on the workflow, which fails once there have been too many in a row.
    fn note_fault(&self, object: &FlyteWorkflow, memo: &mut Memo, fault: &Fault) -> Streak {
        let (now, status) = (clock(), &mut memo.working);
        tracing::warn!(%fault, "a system error");
        self.report_fault(object, fault, true);
        // Counted from what is stored, so that an outage of the API server uses up no retries.
        status.failed_attempts = memo.stored.failed_attempts.saturating_add(1);
        let failure = match fault {
            _ if status.berth.abandoned || status.phase.is_terminal() => None,
            Fault::Storage(StorageError::Refused(_)) | Fault::InputsTooLarge => {
                Some(Failure::user("StorageRefused", fault.to_string()))
            }
            _ if status.failed_attempts > self.config.max_workflow_retries => {
                let message = format!("{} system errors in a row; the last: {fault}", status.failed_attempts);
                Some(Failure::system("Workflow abort failed", message))
            }
            _ => {
                status.message = shorten(&fault.to_string(), 1024);
                None
            }
        };
        let rest = now.checked_add(self.config.backoff().delay(status.failed_attempts)).ok();
        memo.resting_until = if failure.is_some() { Some(now) } else { rest };
        if let Some(failure) = failure {
            memo.discard_unreported();
            abandon(&mut memo.working, failure, now);
        }
        Streak { wake: memo.resting_until, ..Streak::default() }
    }
}
