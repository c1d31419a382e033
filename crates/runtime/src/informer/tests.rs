use std::{collections::HashSet, sync::Arc};

use berth_api::{Key, kinds, kueue::LocalQueue};
use parking_lot::Mutex;
use serde_json::json;

use super::{Origin, Store, sink::Sink};
use crate::Metrics;

struct Fixture {
    store: Store<LocalQueue>,
    metrics: Metrics,
    changes: Arc<Mutex<Vec<String>>>,
}

impl Fixture {
    fn new() -> Self {
        let metrics = Metrics::default();
        let store = Store::new(kinds::LOCAL_QUEUE, Some(metrics.counters("undecodable", "")));
        let changes = Arc::<Mutex<Vec<String>>>::default();
        let log = changes.clone();
        store.on_change(move |old: Option<&LocalQueue>, new| {
            let version = |queue: Option<&LocalQueue>| queue.map_or(0, |queue| queue.metadata.version());
            log.lock().push(format!("{} {}>{}", new.or(old).unwrap().metadata.name, version(old), version(new)));
        });
        Self { store, metrics, changes }
    }

    fn tell(&self, origin: Origin, name: &str, version: u64, cluster_queue: impl serde::Serialize) {
        let meta = json!({"name": name, "resourceVersion": version.to_string()});
        self.store.ingest(&json!({"metadata": meta, "spec": {"clusterQueue": cluster_queue}}).to_string(), origin);
    }

    fn changes(&self) -> Vec<String> {
        std::mem::take(&mut self.changes.lock())
    }
}

#[test]
fn our_own_write_is_seen_at_once_and_a_lagging_watch_does_not_undo_it() {
    let fixture = Fixture::new();
    fixture.tell(Origin::Changed, "a", 1, "x");
    let by_queue = fixture.store.index("queue", |queue| [Key::cluster(&queue.spec.cluster_queue)]);
    assert_eq!(by_queue.keys("x"), [Key::cluster("a")], "a late index covers what is there already");
    fixture.tell(Origin::Written, "a", 3, "y");
    fixture.tell(Origin::Changed, "a", 2, "x");
    fixture.tell(Origin::Changed, "a", 3, "y");
    assert_eq!(fixture.changes(), ["a 0>1", "a 1>3"]);
    assert_eq!(by_queue.keys("x"), []);
    assert_eq!(by_queue.keys("y"), [Key::cluster("a")]);
    let by_name = fixture.store.index("queue", |queue| [queue.metadata.key()]);
    assert_eq!(by_name.keys("a"), [Key::cluster("a")], "another function has its own index, whatever its name");
}

#[test]
fn the_echo_of_a_write_moves_the_watch_on_and_is_not_decoded() {
    let (store, decoded) = (Fixture::new().store, Arc::new(Mutex::new(Vec::new())));
    let log = decoded.clone();
    store.keep(move |queue| log.lock().push(queue.metadata.version()));
    let json = |version: u64| json!({"metadata": {"name": "a", "resourceVersion": version.to_string()}}).to_string();
    for version in [2, 3, 5] {
        store.ingest(&format!("{}\n", json(version)), Origin::Written);
    }
    // Others wrote 1 and 6, and the watch leaves out 3.
    for version in [1, 2, 4, 5, 6] {
        store.ingest_change(&json(version));
        assert_eq!(store.position(), version);
    }
    assert_eq!(*decoded.lock(), [2, 3, 5, 1, 4, 6]);
}

#[test]
fn a_late_answer_does_not_bring_back_a_deleted_object() {
    let fixture = Fixture::new();
    fixture.tell(Origin::Changed, "a", 2, "x");
    fixture.tell(Origin::Deleted, "a", 3, "x");
    fixture.tell(Origin::Written, "a", 2, "x");
    assert_eq!(fixture.changes(), ["a 0>2", "a 2>0"]);
}

#[test]
fn a_relist_reports_missed_deletions_even_after_a_list_that_failed_midway() {
    let fixture = Fixture::new();
    for (name, version) in [("kept", 1), ("gone", 2), ("half-listed", 3)] {
        fixture.tell(Origin::Changed, name, version, "x");
    }
    fixture.store.begin_list(5);
    fixture.tell(Origin::Listed, "half-listed", 3, "x");
    fixture.store.begin_list(9);
    fixture.tell(Origin::Written, "just-made", 10, "x");
    fixture.changes();
    fixture.tell(Origin::Listed, "kept", 1, "x");
    fixture.store.end_list(&HashSet::from([Key::cluster("kept")]), 9);
    let mut changes = fixture.changes();
    changes.sort();
    assert_eq!(changes, ["gone 2>0", "half-listed 3>0"]);
}

#[test]
fn a_restored_etcd_replaces_what_we_knew() {
    let fixture = Fixture::new();
    fixture.tell(Origin::Changed, "a", 50, "x");
    fixture.store.begin_list(20);
    fixture.tell(Origin::Listed, "a", 10, "y");
    assert_eq!(fixture.changes(), ["a 0>50", "a 50>0", "a 0>10"]);
}

#[test]
fn an_undecodable_object_is_counted_and_its_old_version_goes() {
    let fixture = Fixture::new();
    fixture.tell(Origin::Changed, "a", 1, "x");
    fixture.tell(Origin::Changed, "a", 2, ["not", "a", "name"]);
    fixture.tell(Origin::Changed, "b", 3, "x");
    assert_eq!(fixture.changes(), ["a 0>1", "a 1>0", "b 0>3"]);
    assert!(fixture.metrics.render().unwrap().contains("undecodable_total{kind=\"LocalQueue\"} 1"));
}

#[test]
fn a_digest_is_told_only_when_it_changes_and_never_goes_back() {
    let (fixture, told) = (Fixture::new(), Arc::<Mutex<Vec<String>>>::default());
    let log = told.clone();
    fixture.store.on_digest(
        |queue| Some(queue.spec.cluster_queue.clone()).filter(|name| !name.is_empty()),
        move |key, digest| log.lock().push(format!("{key}={}", digest.unwrap_or_default())),
    );
    let steps = [
        (Origin::Changed, "a", 1, ""),
        (Origin::Changed, "a", 2, "x"),
        (Origin::Changed, "a", 3, "x"),
        (Origin::Written, "a", 5, "y"),
        (Origin::Changed, "a", 4, "x"),
        (Origin::Deleted, "a", 7, "y"),
        (Origin::Written, "a", 6, "z"),
        (Origin::Changed, "kept", 8, "x"),
        (Origin::Changed, "missed", 9, "x"),
        (Origin::Written, "just-made", 12, "x"),
        (Origin::Listed, "kept", 8, "x"),
    ];
    for (origin, name, version, cluster_queue) in steps {
        fixture.tell(origin, name, version, cluster_queue);
    }
    fixture.store.end_list(&HashSet::from([Key::cluster("kept")]), 11);
    assert_eq!(*told.lock(), ["a=x", "a=y", "a=", "kept=x", "missed=x", "just-made=x", "missed="]);
}
