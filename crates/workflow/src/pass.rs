//! One pass over a workflow: a streak of rounds, the sweep, and perhaps a write of the status.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{Key, Object, RawJson, kinds};
use berth_flyte::{
    names::{FINALIZER, label},
    status::{Failure, Status, shorten},
};
use berth_runtime::{ApiError, Event, Outcome};
use jiff::Timestamp;
use tokio::task::block_in_place;

use crate::{
    FlyteWorkflow, StorageError, Workflows,
    apply::Fault,
    observe::{Children, Execution, Known, Observed},
    persist::patience,
    plan::{
        self, InUse, abandon,
        sweep::{Stage, Sweep, is_clean, sweep},
    },
};

/// The blobs that a pass holds before it makes way for a new one, and the most that they may come to once decoded.
const HELD_BYTES: (usize, usize) = (64 << 20, 512 << 20);

/// What is remembered of a workflow between passes. Losing it costs time and nothing else.
pub(crate) struct Memo {
    uid: String,
    body: BTreeMap<String, RawJson>,
    execution: Arc<Result<Execution, String>>,
    /// The status of the object, as text and as read.
    text: RawJson,
    pub(crate) stored: Status,
    /// The status as far as the rounds have got, and since when it has been ahead.
    pub(crate) working: Status,
    ahead_since: Option<Timestamp>,
    known: Known,
    /// The version that a failed write was meant to replace. The cache may be behind it.
    pub(crate) doubted_version: Option<u64>,
    resting_until: Option<Timestamp>,
    pub(crate) is_shedding: bool,
}

impl Memo {
    fn of(object: &FlyteWorkflow, earlier: Option<Self>, now: Timestamp) -> Self {
        let earlier = earlier.filter(|memo| memo.uid == object.metadata.uid);
        let is_new = earlier.is_none();
        let mut memo = earlier.unwrap_or_else(|| Self {
            uid: object.metadata.uid.clone(),
            body: object.rest.clone(),
            execution: Execution::of(object).into(),
            text: RawJson::default(),
            stored: Status::default(),
            working: Status::default(),
            ahead_since: None,
            known: Known::default(),
            doubted_version: None,
            resting_until: None,
            is_shedding: false,
        });
        if memo.body != object.rest {
            (memo.body, memo.execution) = (object.rest.clone(), Execution::of(object).into());
        }
        if is_new || memo.text.get() != object.status.get() {
            let status = object.status();
            (memo.text, memo.stored) = (object.status.clone(), status.clone().unwrap_or_default());
            memo.working = memo.stored.clone();
            status
                .err()
                .into_iter()
                .for_each(|cause| abandon(&mut memo.working, Failure::user("BadStatus", cause), now));
        }
        memo
    }

    pub(crate) fn note_written(&mut self, object: Option<&FlyteWorkflow>) {
        self.text = object.map(|object| object.status.clone()).unwrap_or_default();
        (self.stored, self.ahead_since, self.doubted_version) = (self.working.clone(), None, None);
    }
}

/// How a streak ended.
#[derive(Default)]
struct Streak {
    /// Of its last round. The Workloads' part has been done.
    sweep: Sweep,

    is_clean: bool,
    wake: Option<Timestamp>,
}

/// To the millisecond, which keeps the status short.
fn clock() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}

impl Workflows {
    pub(crate) async fn pass(&self, key: Key) -> Outcome {
        let earlier = self.memos.lock().remove(&key);
        let is_live = |it: &Arc<FlyteWorkflow>| it.metadata.label(label::TERMINATION_STATUS) != Some(label::TERMINATED);
        let Some(object) = self.objects.get(&key).filter(is_live) else {
            self.reservations.release(&key, &InUse::default().reservations);
            return self.retire(&self.children(&key, "", clock()).1).await;
        };
        let mut memo = block_in_place(|| Memo::of(&object, earlier, clock()));
        let outcome = self.advance(&object, &mut memo).await;
        memo.known.end_pass();
        self.memos.lock().insert(key.clone(), memo);
        let orphans = self.retire(&self.children(&key, &object.metadata.uid, clock()).1).await?;
        Ok(outcome?.into_iter().chain(orphans).min())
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
                Err(fault) => self.note_fault(object, memo, &fault),
            },
        };

        if !meta.is_deleting() && memo.resting_until.is_some_and(|until| until > clock()) {
            let children = self.children(&meta.key(), &meta.uid, clock()).0;
            streak.sweep = sweep(&children, &InUse::default(), Stage::Stalled, clock());
            self.wind_up(std::mem::take(&mut streak.sweep.workloads)).await?;
        }

        let (now, is_ahead) = (clock(), memo.working != memo.stored);
        // An object that is being deleted goes with its finalizer, so its status is written first and by itself.
        let completes = memo.working.phase.is_terminal() && streak.is_clean && !(meta.is_deleting() && is_ahead);
        let is_urgent = completes
            || (streak.sweep.is_urgent && is_ahead)
            || (!meta.has_finalizer(FINALIZER) && !meta.is_deleting());
        memo.ahead_since = is_ahead.then(|| memo.ahead_since.unwrap_or(now));
        let mut due = memo.ahead_since.and_then(|since| since.checked_add(patience(&memo.stored, &memo.working)).ok());
        if is_urgent || due.is_some_and(|due| due <= now) {
            due = (!self.persist(object, memo, completes).await?).then_some(now);
        }
        if due.is_none() {
            self.change_pods(streak.sweep.pods).await?;
        }
        Ok([due, streak.wake, streak.sweep.wake].into_iter().flatten().min())
    }

    async fn streak(&self, object: &FlyteWorkflow, memo: &mut Memo) -> Result<Streak, Fault> {
        let (meta, key) = (&object.metadata, object.metadata.key());
        let (root, execution) = (self.storage.root(&meta.namespace), memo.execution.clone());
        let mut rounds = 0_u16;
        loop {
            let (now, known) = (clock(), &mut memo.known);
            let (children, mut status) = (self.children(&key, &meta.uid, now).0, memo.working.clone());
            let (config, health) = (&self.config, self.health.policy());
            let seen =
                Observed { meta, execution: &execution, children: &children, known, config, health, root: &root, now };
            // A large workflow takes a while, and the lease and the webhooks share these threads.
            let mut plan = block_in_place(|| plan::plan(&seen, &mut status));

            self.store(&meta.namespace, &mut plan, known).await?;
            let (has_moved, refusals) = (status != memo.working || !plan.creations.is_empty(), known.refusals.len());
            memo.working = status;
            let is_settled = !has_moved && plan.needs.is_empty();
            if is_settled {
                known.definitions.clear();
                self.reservations.release(&key, &plan.in_use.reservations);
            }
            known.definitions.extend(plan.in_use.definitions.drain());
            if !plan.creations.is_empty() {
                self.create(meta, std::mem::take(&mut plan.creations), known).await?;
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
                if known.decoded_bytes() > HELD_BYTES.1 {
                    return Err(StorageError::Refused("one step needs more than 512 MiB for its inputs".into()).into());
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
            if memo.working.failed_attempts > 0 && memo.working.error.is_none() {
                (memo.working.failed_attempts, memo.working.message) = (0, String::new());
            }
            let is_clean = is_clean(&children, meta.is_deleting(), now);
            return Ok(Streak { sweep, is_clean, wake: if is_settled { plan.wake } else { Some(now) } });
        }
    }

    /// Records a system error on the workflow, which fails once there have been too many in a row.
    fn note_fault(&self, object: &FlyteWorkflow, memo: &mut Memo, fault: &Fault) -> Streak {
        let (now, status) = (clock(), &mut memo.working);
        tracing::warn!(%fault, "a system error");
        self.metrics.system_errors.inc(&[]);
        self.context.recorder.record(
            &kinds::FLYTE_WORKFLOW,
            &object.metadata,
            &Event::warning("SystemError", fault.to_string()),
        );
        // Counted from what is stored, so that an outage of the API server uses up no retries.
        status.failed_attempts = memo.stored.failed_attempts.saturating_add(1);
        let failure = match fault {
            _ if status.berth.abandoned || status.phase.is_terminal() => None,
            Fault::Storage(StorageError::Refused(cause)) => Some(Failure::user("StorageRefused", cause)),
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
        failure.into_iter().for_each(|failure| abandon(status, failure, now));
        Streak { wake: memo.resting_until, ..Streak::default() }
    }
}
