use std::sync::Arc;

use berth_api::{
    kueue::{ClusterQueueSpec, Eviction, Workload, names::RESOURCE_IN_USE},
    pod::{Pod, names::QUOTA_GATE},
    usage::{DAY, Entry, Outcome, Page, Records, Scan, Shard, Total, UsageRecord},
};
use jiff::Timestamp;
use serde_json::json;

use self::Step::{Admit, Delete, Evict, Finish, Reclaim, Release};
use crate::{
    Config,
    observe::Site,
    pages::{self, PAGE_SIZE},
    recovery::Stored,
    tracker::{SHARD_SIZE, Tracker},
};

struct Cluster;

impl Site for Cluster {
    fn cluster_queue_of(&self, _: &Workload) -> Option<String> {
        Some("vision".into())
    }

    fn removes_finalizers(&self) -> bool {
        true
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

#[derive(Clone, Copy)]
enum Step {
    Admit,
    Reclaim(i32),
    Evict,
    Release,
    Finish(&'static str),
    Delete,
}

/// Each version of a Workload for two pods of 4 GPUs, with its time.
fn life(steps: &[(i64, Step)]) -> Vec<(i64, Workload)> {
    let metadata = json!({"namespace": "team", "name": "train", "uid": "u", "finalizers": [RESOURCE_IN_USE]});
    let workload = json!({"metadata": metadata, "spec": {"podSets": [{"count": 2, "template": {}}]}});
    let mut workload: Workload = berth_api::decode(&workload.to_string()).unwrap();
    let assignment = json!({"flavors": {"gpu": "a100"}, "resourceUsage": {"gpu": "8"}, "count": 2});
    let admission = json!({"clusterQueue": "vision", "podSetAssignments": [assignment]});
    let take = |&(second, step): &(i64, Step)| {
        let now = at(second);
        match step {
            Admit => {
                workload.reserve(serde_json::from_value(admission.clone()).unwrap(), &ClusterQueueSpec::default(), now)
            }
            Reclaim(count) => {
                workload.status.reclaimable_pods =
                    serde_json::from_value(json!([{"name": "main", "count": count}])).unwrap();
            }
            Evict => workload.evict(&Eviction::new("Preempted", ""), now),
            Release => workload.release(now),
            Finish(reason) => workload.finish(reason, "", now),
            Delete => workload.metadata.deletion_timestamp = serde_json::from_value(json!(now)).ok(),
        }
        workload.metadata.resource_version = (workload.metadata.version() + 1).to_string();
        (second, workload.clone())
    };
    steps.iter().map(take).collect()
}

fn gpu_seconds(tracker: &Tracker, now: i64) -> f64 {
    tracker.readings("vision", &(0..DAY), now).get("gpu").map_or(0.0, |reading| reading.unit_seconds)
}

fn describe(tracker: &mut Tracker, now: i64) -> String {
    let (used, (_, entries)) = (gpu_seconds(tracker, now), tracker.batch(at(now)));
    let [entry] = &entries[..] else { panic!("{entries:?}") };
    let Entry { waited_seconds, evictions, outcome, .. } = &**entry;
    format!("{used} after {waited_seconds}s, {evictions} evicted, {:?}", outcome.unwrap())
}

fn stored(page: &Page) -> UsageRecord {
    serde_json::from_value(page.encode()).unwrap()
}

fn blank(namespace: &str) -> Page {
    Page { shard: Shard { namespace: namespace.into(), index: 0 }, ..Page::default() }
}

fn page(namespace: &str, (as_of, entries): (Timestamp, Vec<Arc<Entry>>)) -> UsageRecord {
    let mut page = Page { as_of, ..blank(namespace) };
    pages::add(&mut page, &entries);
    stored(&page)
}

const PREEMPTED: &[(i64, Step)] =
    &[(10, Admit), (20, Evict), (25, Release), (40, Admit), (50, Reclaim(1)), (70, Finish("Succeeded"))];

#[test]
fn a_life_is_charged_the_same_however_often_and_late_its_versions_are_seen() {
    let cases: [(&[_], _); 5] = [
        (&[(10, Admit), (30, Finish("Failed")), (90, Delete)], "160 after 10s, 0 evicted, Failed"),
        (PREEMPTED, "280 after 25s, 1 evicted, Succeeded"),
        (&[(10, Admit), (95, Delete)], "720 after 10s, 0 evicted, Deleted"),
        (&[(10, Admit), (20, Finish("OwnerNotFound"))], "80 after 10s, 0 evicted, Deleted"),
        (&[(10, Delete)], "0 after 0s, 0 evicted, Deleted"),
    ];
    for (steps, want) in cases {
        let (mut tracker, versions) = (Tracker::default(), life(steps));
        for (index, (now, workload)) in versions.iter().enumerate() {
            tracker.observe(workload, &Cluster, *now);
            assert!(versions[..=index].iter().all(|(_, seen)| !tracker.observe(seen, &Cluster, *now)), "{want}");
        }
        tracker.remove(&versions.last().unwrap().1, &Cluster, 100);
        assert!(!tracker.observe(&versions[0].1, &Cluster, 100), "{want}");
        assert_eq!(describe(&mut tracker, 200), want);
    }
}

#[test]
fn a_restart_after_any_version_neither_loses_nor_doubles_whichever_record_is_newer() {
    let versions = life(PREEMPTED);
    for (killed, paged, journaled) in (0..6).flat_map(|k| (0..=k).flat_map(move |p| (0..=k).map(move |j| (k, p, j)))) {
        let (mut first, mut records) = (Tracker::default(), [UsageRecord::default(), UsageRecord::default()]);
        for (index, (now, workload)) in versions[..=killed].iter().enumerate() {
            first.observe(workload, &Cluster, *now);
            if index == journaled {
                records[0] = page("", first.batch(at(*now)));
            }
            if index == paged {
                let batch = first.batch(at(*now));
                first.mark_written(&batch.1);
                records[1] = page("team", batch);
            }
        }
        let mut stored = Stored::default();
        records.iter().for_each(|record| stored.add(record));
        let mut second = stored.take_tracker();
        let pods = [pod((killed >= 4).then_some(50)), pod((killed == 5).then_some(70))];
        second.recover(&versions[killed].1, &pods, &Cluster, 0, versions[killed].0);
        for (now, workload) in &versions[killed..] {
            second.observe(workload, &Cluster, *now);
        }
        let used = gpu_seconds(&second, 200).to_string();
        assert_eq!(used, "280", "killed after {killed}, page at {paged}, journal at {journaled}");
    }
}

/// It runs unless it has an end.
fn pod(ended: Option<i64>) -> Arc<Pod> {
    let status = ended.map_or(json!({"phase": "Running"}), |ended| {
        json!({"phase": "Succeeded", "containerStatuses": [{"state": {"terminated": {"finishedAt": at(ended)}}}]})
    });
    Arc::new(berth_api::decode(&json!({"status": status}).to_string()).unwrap())
}

fn gated(created: i64) -> Arc<Pod> {
    let pod =
        json!({"metadata": {"creationTimestamp": at(created)}, "spec": {"schedulingGates": [{"name": QUOTA_GATE}]}});
    Arc::new(berth_api::decode(&pod.to_string()).unwrap())
}

#[test]
fn an_outage_is_charged_by_what_the_pods_did() {
    // Admitted at 10. The last manager ran until 20, and the next starts at 1000. Each pod has 4 GPUs.
    let cases = [
        // (what happened, its last step, its pods, pod-seconds at 1000 and at 1010)
        ("both run on", None, vec![pod(None), pod(None)], [1980, 2000]),
        ("both ended", None, vec![pod(Some(110)), pod(Some(210))], [300, 320]),
        ("one ended", None, vec![pod(Some(110)), pod(None)], [1090, 1110]),
        ("one failed earlier", None, vec![pod(Some(15)), pod(None), pod(Some(110))], [1090, 1110]),
        ("one was deleted and made again", None, vec![pod(Some(15)), pod(None), gated(510)], [1490, 1510]),
        ("neither was started", None, vec![gated(10), gated(10)], [20, 40]),
        ("it has no pods to tell by", None, vec![], [1980, 2000]),
        ("it was deleted", Some((310, Delete)), vec![], [600, 600]),
        ("it ended and was deleted", Some((310, Delete)), vec![pod(Some(110)), pod(Some(110))], [200, 200]),
        ("it was evicted and stopped", Some((20, Evict)), vec![pod(Some(15))], [20, 20]),
        ("it was evicted and not stopped", Some((20, Evict)), vec![pod(None), pod(None)], [1980, 2000]),
        (
            "a short leader finished it",
            Some((900, Finish("Succeeded"))),
            vec![pod(Some(110)), pod(Some(110))],
            [200, 200],
        ),
    ];
    for (case, step, pods, want) in cases {
        let steps: Vec<_> = [(10, Admit)].into_iter().chain(step).collect();
        let mut tracker = Tracker::default();
        tracker.recover(&life(&steps).pop().unwrap().1, &pods, &Cluster, 20, 1000);
        let used = [1000, 1010].map(|now| (gpu_seconds(&tracker, now) / 4.0).to_string());
        assert_eq!(used, want.map(|seconds| seconds.to_string()), "{case}");
    }
}

#[test]
fn a_job_that_is_deleted_in_an_outage_ends_then() {
    let (mut tracker, versions) =
        (Tracker::default(), life(&[(10, Admit), (310, Delete), (1000, Finish("OwnerNotFound"))]));
    tracker.recover(&versions[1].1, &[], &Cluster, 20, 1000);
    tracker.observe(&versions[2].1, &Cluster, 1000);
    assert_eq!(tracker.batch(at(1000)).1[0].ended, Some(310));
}

#[test]
fn a_job_that_finishes_in_an_outage_ends_with_its_last_pod() {
    let cases = [
        // (its pods as the next leader finds them at 1000, when that finishes it, its end)
        (vec![pod(Some(110)), pod(Some(210))], 1001, 210),
        (vec![pod(Some(110)), pod(Some(210))], 2000, 2000),
        (vec![pod(Some(110)), pod(None)], 1001, 1001),
        (vec![pod(Some(110)), gated(120)], 1001, 1001),
    ];
    for (pods, finished, want) in cases {
        let (mut tracker, versions) = (Tracker::default(), life(&[(10, Admit), (finished, Finish("Succeeded"))]));
        tracker.recover(&versions[0].1, &pods, &Cluster, 20, 1000);
        tracker.observe(&versions[1].1, &Cluster, finished);
        assert_eq!(tracker.batch(at(finished)).1[0].ended, Some(want), "finished at {finished}");
    }
}

#[test]
fn a_group_of_pods_is_recorded_under_its_stateful_set() {
    for (owner, want) in [("Pod", ("PodGroup", "train")), ("StatefulSet", ("StatefulSet", "owner"))] {
        let (_, mut workload) = life(&[(10, Admit)]).remove(0);
        let owners = json!([{"apiVersion": "v1", "kind": owner, "name": "owner", "uid": "o"}]);
        workload.metadata.owner_references = serde_json::from_value(owners).unwrap();
        workload.metadata.annotations.insert(berth_api::pod::names::IS_GROUP_WORKLOAD.into(), "true".into());
        let Entry { kind, name, .. } = crate::observe::new_entry(&workload, &Cluster);
        assert_eq!((&*kind, &*name), want);
    }
}

/// An ended job of one of 20 users, much as a real one is: its names and UIDs do not compress.
fn job(random: &mut fastrand::Rng, start: i64) -> Arc<Entry> {
    let mut tracker = Tracker::default();
    let end = start + random.i64(60..20_000);
    tracker.observe(&life(&[(start, Admit), (end, Finish("Succeeded"))]).pop().unwrap().1, &Cluster, end);
    let mut entry = Arc::unwrap_or_clone(tracker.batch(at(end)).1.remove(0));
    let mut hex = |digits: usize| (0..digits).map(|_| random.digit(16)).collect::<String>();
    let [uid, job_uid] = [(); 2].map(|()| [8, 4, 4, 4, 12].map(&mut hex).join("-"));
    let name = format!("finetune-language-model-{}", hex(8));
    entry.workload = format!("job-{name}-{}", hex(5));
    for (resource, amount) in
        [("cpu", f64::from(random.u8(1..64))), ("memory", f64::from(random.u8(1..)) * 1_073_741_824.0)]
    {
        entry.runs[0].per_pod.push(berth_api::usage::Charge {
            flavor: "a100".into(),
            resource: resource.into(),
            amount,
        });
    }
    let (user, waited_seconds) = (format!("user-{}@example.com", random.u8(..20)), random.i64(0..5000));
    let (message, created) = ("Reached expected number of succeeded pods".into(), start - waited_seconds);
    Entry { uid, job_uid, name, user, message, created, waited_seconds, similarity: random.u64(..), ..entry }.into()
}

#[test]
fn a_hundred_thousand_jobs_a_month_fit_the_size_that_the_manual_states() {
    // One page of one namespace in ten, which takes three days to fill.
    let mut random = fastrand::Rng::with_seed(1);
    let jobs: Vec<_> = (0..1000).map(|n| job(&mut random, 10 * DAY + n * 260)).collect();
    let mut page = blank("team");
    pages::add(&mut page, &jobs);
    assert!(page.is_full && jobs.len() == PAGE_SIZE);
    // An object also has about 1 kB of metadata from the API server, and there is a copy of each.
    let stored_size = |page: &Page| 2 * (page.encode().to_string().len() + 1000);
    let single = stored_size(&page) * 110;
    pages::expire(&mut page, Config::default().cutoffs(60 * DAY), false);
    let summed = stored_size(&page) * 1240;
    println!("{single} bytes of single jobs and {summed} of totals");
    assert!(page.records.entries.is_empty() && single < 40_000_000 && summed < 15_000_000, "{single} and {summed}");
}

#[test]
fn a_namespace_with_many_running_workloads_gets_shards_that_each_keep_their_own() {
    let versions = life(&[(10, Admit), (20, Finish("Succeeded"))]);
    let version = |step: usize, n: usize| {
        let mut workload = versions[step].1.clone();
        workload.metadata.uid = n.to_string();
        workload
    };
    let mut first = Tracker::default();
    (0..=2 * SHARD_SIZE).for_each(|n| assert!(first.observe(&version(0, n), &Cluster, 10)));
    let (mut records, (as_of, mut entries)) = (Stored::default(), first.batch(at(10)));
    entries.sort_by_key(|entry| entry.shard);
    for entries in entries.chunk_by(|a, b| a.shard == b.shard) {
        let mut page = Page { shard: entries[0].shard(), as_of, ..Page::default() };
        pages::add(&mut page, entries);
        assert_eq!(entries.len(), if page.name() == "team.shard-2.000000" { 1 } else { SHARD_SIZE });
        records.add(&stored(&page));
    }

    let mut second = records.take_tracker();
    assert_eq!(second.unended().count(), 2 * SHARD_SIZE + 1);
    let mut shard_after = |step, n| {
        second.observe(&version(step, n), &Cluster, 20);
        let (_, entries) = second.batch(at(20));
        second.mark_written(&entries);
        second.forget_written();
        entries[0].shard().index
    };
    let new = 3 * SHARD_SIZE;
    assert_eq!(
        [(0, new), (1, SHARD_SIZE), (0, new + 1), (0, new + 2)].map(|(step, n)| shard_after(step, n)),
        [2, 1, 1, 2]
    );
}

#[test]
fn sums_outlast_lost_answers_full_pages_and_expiry() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut jobs: Vec<_> = (0..1000).map(|n| job(&mut random, DAY + n * 200)).collect();
    let mut running = Entry { uid: "running".into(), ended: None, ..Entry::clone(&jobs[0]) };
    jobs.push(running.clone().into());
    let mut first = blank("team");
    pages::add(&mut first, &jobs);

    running.end(Outcome::Succeeded, 4 * DAY);
    jobs.pop();
    let running = Arc::new(running);
    let mut again = [jobs.clone(), vec![running.clone()]].concat();
    let want: f64 = again
        .iter()
        .flat_map(|job| job.uses(&(0..i64::MAX), 0))
        .filter(|it| it.resource == "gpu")
        .map(|it| it.unit_seconds())
        .sum();
    let mut second = pages::next(first.clone(), &mut again);
    assert_eq!((&again[..], second.number), (&[running][..], 1));
    pages::add(&mut second, &again);

    let recent = 1 + jobs.iter().filter(|job| job.ended >= Some(3 * DAY)).count();
    for (day, entries, has_totals) in
        [(5, 1001, true), (34, recent, true), (36, 0, true), (401, 0, true), (406, 0, false)]
    {
        let (cutoffs, mut scan, mut tracker, mut kept) =
            (Config::default().cutoffs(day * DAY), Scan::default(), Tracker::default(), 0);
        for (page, is_last) in [(&mut first, false), (&mut second, true)] {
            if pages::has_expired_parts(&stored(page).spec, cutoffs) {
                pages::expire(page, cutoffs, is_last);
            }
            let records = scan.add(&stored(page));
            kept += records.entries.len();
            tracker.load(records);
        }
        assert_eq!(scan.unended(), Records::default());
        let used = tracker.readings("vision", &(0..9 * DAY), 0).get("gpu").map(|it| it.unit_seconds.to_string());
        assert_eq!((kept, used), (entries, has_totals.then(|| want.to_string())), "day {day}");
    }
}

#[test]
fn a_namespace_is_not_shown_what_an_earlier_one_of_its_name_used() {
    let cases: [(&[i64], &[i64], _); 3] =
        [(&[DAY + 9], &[1, 2], (1, 2)), (&[DAY + 1, DAY + 9], &[1, 2], (1, 1)), (&[], &[0, 1, 2], (0, 1))];
    for (created, days, want) in cases {
        let entries = created.iter().map(|&created| Entry { created, ..Entry::default() }).collect();
        let totals = days.iter().map(|day| Total { day: day * DAY, ..Total::default() }).collect();
        let mut page = Page { records: Records { entries, totals, summed_until: 0 }, ..Page::default() };
        pages::drop_before(&mut page, DAY + 5);
        assert_eq!((page.records.entries.len(), page.records.totals.len()), want, "{created:?} {days:?}");
    }
}
