//! Backfill never delays the Workload that the room is kept for.
//!
//! A random site runs until a large Workload starts: once with nothing behind that, and once with a stream of smaller ones.

use berth_api::{GoDuration, kueue::names::annotation};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::outcome::{Outcome, require, seeds};
use crate::tests::{
    cluster::placing,
    site::{Site, key},
};

#[derive(Clone, Copy, PartialEq)]
enum Stream {
    None,
    /// Each ends at its limit, if it has one.
    Honest,
    /// Each job of the site ends by its limit, and often long before.
    EndingEarly,
    /// Nothing enforces their limits.
    Overrunning,
}

/// When the large Workload starts, and how many started before it. Half the sites keep quota for it, and half nodes.
fn play(seed: u64, stream: Stream) -> (Timestamp, usize) {
    let (mut rng, mut policy, by_nodes) = (Rng::with_seed(seed), placing(), seed.is_multiple_of(2));
    policy.placement.keep_nodes_after = GoDuration::from_secs(1);
    let mut site = Site::new(policy);
    match by_nodes {
        true => site.queue("a", "999", &json!({})).nodes("n1=8 n2=8 n3=8 n4=8"),
        false => site.queue("a", "32", &json!({annotation::MAXIMUM_WAIT: "1s"})),
    };
    site.queue("b", "0", &json!({}));
    for i in 0..rng.usize(8..16) {
        site.submit(&format!("a{i}={}:{}", rng.u32(1..6), rng.u32(100..3000)));
    }
    for (key, _) in site.workloads.clone().iter().rev().filter(|(_, it)| !it.holds_quota()) {
        site.delete(key.name());
    }
    site.submit(&format!("a-large={}x{}", rng.u32(6..9), rng.u32(2..5))).sleep(2);

    let is_waiting = |site: &Site| !site.workloads[&key("a-large")].holds_quota();
    let started =
        |site: &Site| site.workloads.values().filter(|it| it.is_admitted() && it.submitter().is_some()).count();
    let mut backfilled = 0;
    for i in (0..60).filter(|_| stream != Stream::None) {
        let (name, cpu) = (format!("{}-small{i}", ["a", "b"][rng.usize(..2)]), rng.u32(1..5));
        let limit = if rng.u32(..4) > 0 { format!(":{}", rng.u32(10..2000)) } else { String::new() };
        site.queue_up(&format!("{name}={cpu}{limit}%stream"));
        if rng.u32(..5) == 0 {
            site.make_movable(&name);
        }
        if rng.u32(..10) == 0 {
            site.restart();
        }
        let running = site.workloads.iter().filter(|(_, it)| it.holds_quota()).map(|(key, _)| key.clone());
        if let Some(early) =
            rng.choice(running.collect::<Vec<_>>()).filter(|_| stream == Stream::EndingEarly && i % 6 == 0)
        {
            site.delete(early.name());
        }
        let until = site.now + SignedDuration::from_secs(rng.i64(1..40));
        site.run_until(until, &|it| stream != Stream::Overrunning || it.submitter().is_none(), &|site| {
            !is_waiting(site)
        });
        if !is_waiting(&site) {
            break;
        }
        backfilled = backfilled.max(started(&site));
    }
    let until = site.now + SignedDuration::from_hours(2);
    site.run_until(until, &|it| stream != Stream::Overrunning || it.submitter().is_none(), &|site| !is_waiting(site));
    (site.now, backfilled)
}

/// A submission takes a second, in which no Workload ends.
fn is_not_delayed(alone: Timestamp, start: Timestamp) -> Outcome {
    require(start <= alone + SignedDuration::from_secs(1), || format!("it starts at {start}, and alone at {alone}"))
}

#[test]
fn backfill_never_delays_the_workload_that_the_room_is_kept_for() {
    let (mut faults, mut backfilled) = (Vec::new(), 0);
    for seed in seeds(40) {
        let stream = if seed % 4 < 2 { Stream::Honest } else { Stream::EndingEarly };
        let ((alone, _), (start, count)) = (play(seed, Stream::None), play(seed, stream));
        faults.extend(is_not_delayed(alone, start).err().map(|fault| format!("seed {seed}: {fault}")));
        backfilled += count;
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(backfilled > seeds(40).count(), "only {backfilled} were backfilled");
}

#[test]
fn backfill_that_overruns_is_caught() {
    let is_caught = |seed| is_not_delayed(play(seed, Stream::None).0, play(seed, Stream::Overrunning).0).is_err();
    assert!((0..10).step_by(2).any(is_caught) && (1..10).step_by(2).any(is_caught));
}
