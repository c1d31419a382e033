//! Valid requests without pause, for tests that change what serves the webhooks.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use serde_json::json;

use crate::kit::{Api, With, cluster_queue, job};

/// Fails if any request is refused while `work` runs. They are dry runs, through each kind of webhook that fails closed.
pub(crate) fn under_load<T>(api: &Api, work: impl FnOnce() -> T) -> T {
    let requests = [
        job("load", "1", 0).with(json!({"metadata": {"namespace": "default"}})),
        cluster_queue("load", 1.into()),
        cluster_queue("load", 1.into()).with(json!({"apiVersion": "kueue.x-k8s.io/v1beta1"})),
    ];
    let is_over = &AtomicBool::new(false);
    let send = |request| {
        let mut replies = Vec::new();
        while replies.is_empty() || !is_over.load(Ordering::Relaxed) {
            replies.push(api.post(request, "dryRun=All"));
            thread::sleep(Duration::from_millis(50));
        }
        replies
    };
    thread::scope(|scope| {
        let senders = requests.each_ref().map(|request| scope.spawn(move || send(request)));
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        let replies: Vec<_> = senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect();
        let outcome = outcome.unwrap_or_else(|panic| panic::resume_unwind(panic));
        let refusals: Vec<_> = replies.iter().filter(|it| it.code != 201).map(|it| &it.body["message"]).collect();
        assert!(refusals.is_empty(), "{} of {} requests were refused: {refusals:#?}", refusals.len(), replies.len());
        outcome
    })
}
