//! Kubernetes Events. They go last and are dropped under load, so recording one never slows or fails a reconcile.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::{Key, Kind, Meta, kinds};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc;

use crate::{ApiError, Change, Counters, Metrics, Priority, Tasks, Writer};

const BACKLOG: usize = 1024;
/// The part of the backlog that routine Events may fill.
const ROUTINE_BACKLOG: usize = 256;
const IN_FLIGHT: usize = 2;
const MAX_NOTE: usize = 1024;
/// The same warning about the same object is recorded once in this time.
const REPEAT_INTERVAL: Duration = Duration::from_mins(10);
const REMEMBERED: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub note: String,
    /// The step that failed, for programs. The reason stands in for it if there is none.
    pub action: Option<&'static str>,
}

impl Event {
    pub fn normal(reason: impl Into<String>, note: impl Into<String>) -> Self {
        Self { warning: false, reason: reason.into(), note: note.into(), action: None }
    }

    /// A warning is not repeated while it stays the same, so a reconcile may record it every time.
    pub fn warning(reason: impl Into<String>, note: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, note) }
    }
}

/// An Event that waits to be sent. As JSON it would be ten times the size.
struct Occurrence {
    controller: &'static str,
    kind: Kind,
    about: Key,
    uid: String,
    event: Event,
    at: Timestamp,
}

fn cut(text: &str, max: usize) -> String {
    text[..text.floor_char_boundary(max)].to_owned()
}

impl Occurrence {
    fn creation(&self, identity: &str) -> Change {
        let Self { controller, kind, about, uid, event, at } = self;
        let name = format!("{}.{:016x}", cut(about.name(), 230).trim_end_matches(['.', '-']), fastrand::u64(..));
        let namespace = if about.namespace().is_empty() { "default" } else { about.namespace() };
        let body = json!({
            "eventTime": MicroTime(*at),
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "action": event.action.unwrap_or(&event.reason),
            "note": event.note,
            "reportingController": format!("berth.dev/{controller}"),
            "reportingInstance": identity,
            "regarding": {
                "apiVersion": kind.api_version,
                "kind": kind.name,
                "namespace": about.namespace(),
                "name": about.name(),
                "uid": uid,
            },
        });
        Change::create(Key::new(namespace, &name), body)
    }
}

#[derive(Clone)]
pub struct Recorder {
    controller: &'static str,
    backlog: mpsc::Sender<Box<Occurrence>>,
    warned: Arc<Mutex<HashMap<u64, Instant>>>,
    hasher: RandomState,
    dropped: Counters,
}

impl Recorder {
    pub(crate) fn start(writer: &Writer, identity: &str, tasks: &Tasks, metrics: &Metrics) -> Self {
        let (backlog, mut receiver) = mpsc::channel(BACKLOG);
        let (controller, writer) = (writer.controller, writer.clone());
        let events = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        let identity = cut(identity, 128);
        let send = move |occurrence: Box<Occurrence>| {
            let (writer, event) = (writer.for_controller(occurrence.controller), occurrence.creation(&identity));
            async move {
                if let Err(error) = writer.send_uncached(&kinds::EVENT, event, Priority::Event).await {
                    tracing::debug!(%error, "cannot record an Event");
                }
            }
        };
        tasks.spawn("events", events.for_each_concurrent(IN_FLIGHT, send));
        Self {
            controller,
            backlog,
            warned: Arc::default(),
            hasher: RandomState::new(),
            dropped: metrics.counters("berth_events_dropped", "Events that were dropped because too many waited."),
        }
    }

    pub(crate) fn for_controller(&self, controller: &'static str) -> Self {
        Self { controller, ..self.clone() }
    }

    pub fn record(&self, kind: &Kind, about: &Meta, event: &Event) {
        if event.warning && self.is_repeat(&about.uid, event) {
            return;
        }
        let Ok(slot) = self.backlog.try_reserve() else {
            return self.dropped.inc(&[("controller", self.controller)]);
        };
        let event = Event { reason: cut(&event.reason, 128), note: cut(&event.note, MAX_NOTE), ..*event };
        let (kind, about, uid) = (kind.clone(), about.key(), about.uid.clone());
        slot.send(Box::new(Occurrence { controller: self.controller, kind, about, uid, event, at: Timestamp::now() }));
    }

    /// For an Event that every job gets, and that a condition repeats. These are dropped first, so that a burst of them
    /// leaves room for evictions and failures.
    pub fn record_routine(&self, kind: &Kind, about: &Meta, event: &Event) {
        match BACKLOG - self.backlog.capacity() < ROUTINE_BACKLOG {
            true => self.record(kind, about, event),
            false => self.dropped.inc(&[("controller", self.controller)]),
        }
    }

    /// Warns of a write that was refused for good. Any other failure is retried, and not worth an Event.
    pub fn record_refusal(&self, kind: &Kind, about: &Meta, reason: &str, error: &ApiError) {
        if error.is_permanent() {
            self.record(kind, about, &Event::warning(reason, error.to_string()));
        }
    }

    fn is_repeat(&self, uid: &str, event: &Event) -> bool {
        let (mut warned, digest) = (self.warned.lock(), self.hasher.hash_one((uid, event)));
        if warned.get(&digest).is_some_and(|last| last.elapsed() < REPEAT_INTERVAL) {
            return true;
        }
        if warned.len() >= REMEMBERED {
            warned.clear();
        }
        warned.insert(digest, Instant::now());
        false
    }
}
