//! These run on tokio's paused clock, so every time is exact.

use tokio::time::sleep;

use super::*;

const MS: Duration = Duration::from_millis(1);

fn key(name: &str) -> Key {
    Key::cluster(name)
}

/// Works the queue for a second beside `script`. Each reconcile takes `busy`. Returns `key@ms` for the start of each.
async fn reconciles(
    queue: &WorkQueue,
    busy: u32,
    next: fn(usize) -> Requeue,
    script: impl Future<Output = ()>,
) -> Vec<String> {
    let (start, log) = (Instant::now(), Mutex::new(Vec::new()));
    let work = queue.work(sleep(1000 * MS), |key| {
        let mut log = log.lock();
        log.push(format!("{key}@{}", start.elapsed().as_millis()));
        let next = next(log.len());
        async move {
            sleep(busy * MS).await;
            next
        }
    });
    tokio::join!(script, work);
    log.into_inner()
}

#[tokio::test(start_paused = true)]
async fn a_key_waits_once_and_has_one_reconcile_at_a_time() {
    let queue = WorkQueue::new(RateLimit::workers(4));
    ["a", "b", "a"].into_iter().for_each(|name| queue.add(key(name)));
    let script = async {
        sleep(10 * MS).await;
        queue.add(key("a"));
        queue.add(key("a"));
    };
    assert_eq!(reconciles(&queue, 100, |_| Requeue::No, script).await, ["a@0", "b@0", "a@100"]);
}

#[tokio::test(start_paused = true)]
async fn the_pool_is_bounded_and_a_stop_lets_reconciles_finish_but_starts_none() {
    let (queue, start) = (WorkQueue::new(RateLimit::workers(2)), Instant::now());
    ["a", "b", "c", "d", "e"].into_iter().for_each(|name| queue.add(key(name)));
    assert_eq!(reconciles(&queue, 600, |_| Requeue::No, async {}).await, ["a@0", "b@0", "c@600", "d@600"]);
    assert_eq!((start.elapsed(), queue.depth()), (1200 * MS, 1));
}

#[tokio::test(start_paused = true)]
async fn the_earliest_delay_counts_and_a_reconcile_cancels_it() {
    let queue = WorkQueue::new(RateLimit::workers(1));
    for delay in [300, 200, 400] {
        queue.add_after(key("a"), delay * MS);
    }
    queue.add_after(key("b"), 500 * MS);
    queue.add_after(key("never"), Duration::MAX);
    queue.add(key("b"));
    assert_eq!(reconciles(&queue, 0, |_| Requeue::No, async {}).await, ["b@0", "a@200"]);
}

#[tokio::test(start_paused = true)]
async fn failures_back_off_until_a_reconcile_succeeds() {
    let queue = WorkQueue::new(RateLimit::workers(1));
    queue.add(key("a"));
    let next = |reconcile| match reconcile {
        1..=3 | 5 => Requeue::WithBackoff,
        4 => Requeue::After(100 * MS),
        _ => Requeue::No,
    };
    assert_eq!(reconciles(&queue, 0, next, async {}).await, ["a@0", "a@10", "a@30", "a@70", "a@170", "a@180"]);
}

#[tokio::test(start_paused = true)]
async fn the_bucket_spaces_out_retries_across_keys() {
    let queue = WorkQueue::new(RateLimit { bucket: TokenBucket::new(10, 1), ..RateLimit::workers(1) });
    ["a", "b", "c"].into_iter().for_each(|name| queue.add(key(name)));
    let next = |reconcile| if reconcile <= 3 { Requeue::WithBackoff } else { Requeue::No };
    assert_eq!(reconciles(&queue, 0, next, async {}).await[3..], ["a@10", "b@100", "c@200"]);
}

#[tokio::test(start_paused = true)]
async fn child_events_go_in_batches_only_if_asked() {
    let batch = SubQueue::Batch { interval: 300 * MS, size: 2 };
    for (sub_queue, want) in
        [(batch, &["a@0", "a@300", "b@300", "c@600"][..]), (SubQueue::Simple, &["a@0", "a@10", "b@20", "a@30", "c@40"])]
    {
        let queue = WorkQueue::new(RateLimit { sub_queue, ..RateLimit::workers(4) });
        let script = async {
            for name in ["a", "a", "b", "a", "c"] {
                queue.add_for_child(key(name));
                sleep(10 * MS).await;
            }
        };
        assert_eq!(reconciles(&queue, 0, |_| Requeue::No, script).await, want);
    }
}
