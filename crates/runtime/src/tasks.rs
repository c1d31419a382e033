//! Supervision: a task that dies takes the process with it, so a broken manager never looks alive.

use std::{error::Error, sync::Arc};

use futures::future::BoxFuture;
use tokio::{sync::SetOnce, task::JoinError};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

/// Why the process must end.
pub type Failure = Arc<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
enum TaskError {
    #[error("the task {0:?} ended")]
    Ended(String),
    #[error("the task {0:?} died: {1}")]
    Died(String, JoinError),
}

#[derive(Clone, Default)]
pub struct Tasks {
    stop: CancellationToken,
    draining: TaskTracker,
    lingering: TaskTracker,
    failure: Arc<SetOnce<Failure>>,
}

impl Tasks {
    /// Runs a task for as long as the process lives.
    pub fn spawn(&self, name: impl Into<String>, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_scoped(name, task).disarm();
    }

    /// Runs a task until the guard is dropped.
    pub fn spawn_scoped(&self, name: impl Into<String>, task: impl Future<Output = ()> + Send + 'static) -> DropGuard {
        self.supervise(name.into(), Box::pin(task))
    }

    /// Boxed, since tokio makes kilobytes of code for each type of task.
    fn supervise(&self, name: String, task: BoxFuture<'static, ()>) -> DropGuard {
        let (tasks, scope) = (self.clone(), CancellationToken::new());
        let handle = tokio::spawn(scope.clone().run_until_cancelled_owned(task));
        tokio::spawn(async move {
            match handle.await {
                Ok(None) => {}
                Ok(Some(())) if tasks.stop.is_cancelled() => {}
                Ok(Some(())) => tasks.fail(TaskError::Ended(name)),
                Err(error) => tasks.fail(TaskError::Died(name, error)),
            }
        });
        scope.drop_guard()
    }

    /// Runs a task that ends by itself after [`Self::stopping`]. [`Self::drain`] waits for it.
    pub fn spawn_draining(&self, name: impl Into<String>, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(name, self.draining.track_future(task));
    }

    /// The same for a task that makes no writes, and so need not end before the Lease is handed over.
    pub fn spawn_lingering(&self, name: impl Into<String>, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(name, self.lingering.track_future(task));
    }

    /// Reports a fault that the process cannot outlive. The first one is kept.
    pub fn fail(&self, cause: impl Into<Box<dyn Error + Send + Sync>>) {
        let _ = self.failure.set(cause.into().into());
    }

    pub fn failed(&self) -> Option<Failure> {
        self.failure.get().cloned()
    }

    pub async fn failure(&self) -> Failure {
        self.failure.wait().await.clone()
    }

    pub async fn stopping(&self) {
        self.stop.cancelled().await;
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Asks the draining tasks to stop, and waits until they have.
    pub async fn drain(&self) {
        self.stop.cancel();
        self.draining.close();
        self.draining.wait().await;
    }

    /// Waits for the lingering tasks, after [`Self::drain`].
    pub async fn linger(&self) {
        self.lingering.close();
        self.lingering.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_ends_or_panics_is_a_failure() {
        let (ends, panics) = (Tasks::default(), Tasks::default());
        ends.spawn("watch", async {});
        panics.spawn("lease", async { panic!("boom") });
        assert_eq!(ends.failure().await.to_string(), "the task \"watch\" ended");
        assert!(panics.failure().await.to_string().contains("boom"));
    }
}
