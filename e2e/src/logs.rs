//! Which clusters' logs outlive them.

use std::{
    fs, panic,
    path::PathBuf,
    sync::{Mutex, MutexGuard, Once, PoisonError},
};

/// A file in a cluster's folder whose presence makes the reaper spare the logs.
pub(crate) const FAILED: &str = "failed";

pub(crate) fn live_folders() -> MutexGuard<'static, Vec<PathBuf>> {
    static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the logs of every cluster that this process has running, since a failure does not say which one it concerns.
/// Panics and waits that run out call this. `BERTH_KEEP_LOGS` keeps logs whatever happens.
pub fn keep_logs() {
    for dir in live_folders().iter() {
        let _ = fs::write(dir.join(FAILED), "");
    }
}

pub(crate) fn keep_logs_on_panic() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            keep_logs();
            report(panic);
        }));
    });
}
