//! One job's user, who submits it, ends its pods as their work would, expects it to succeed, and clears it away.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{
    checker::Checker,
    facts::{Pod, Workload},
    history::{View, is_deleting, text, version},
    kinds::{Kind, URGENT, add_gpus},
};
use crate::kit::{Api, With, elastic, sized};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Plot {
    Finish,
    /// Its first pods run until something stops them.
    Yield,
    /// It comes once as many pods run in its namespace as it has itself, and then finishes.
    Preempt,
    /// It is deleted while it runs.
    Cancel,
    /// The same, and at once submitted again under its name.
    Resubmit,
    /// It runs for ever.
    Stay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Unsent,
    Sent,
    Deleted,
    Gone,
}

#[derive(Debug)]
pub(super) struct User {
    pub(super) kind: Kind,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) size: u32,
    /// For each pod.
    pub(super) gpus: u32,
    pub(super) plot: Plot,
    pub(super) is_urgent: bool,
    pub(super) due: Instant,
    /// How long each pod runs.
    pub(super) work: Duration,
    stage: Stage,
    run: String,
    /// Since when each pod was seen to run, by UID, and whether it was among the first.
    running: HashMap<String, (Instant, bool)>,
    done: BTreeSet<String>,
    /// The sizes that a Job with slices takes in turn before its plot begins.
    sizes: VecDeque<u32>,
    /// For its manifest.
    patch: Value,
    /// Our last write. Nothing is decided until the view shows it.
    wrote: Option<(&'static str, u64)>,
}

fn serial() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && !is_deleting(pod)
}

impl User {
    pub(super) fn new(kind: Kind, namespace: &str, size: u32, plot: Plot) -> Self {
        let name = format!("{}{}", kind.word(), serial());
        Self {
            kind,
            namespace: namespace.to_owned(),
            run: name.clone(),
            name,
            size,
            gpus: 0,
            plot,
            is_urgent: plot == Plot::Preempt,
            due: Instant::now(),
            work: Duration::ZERO,
            stage: Stage::Unsent,
            running: HashMap::new(),
            done: BTreeSet::new(),
            sizes: VecDeque::new(),
            patch: json!({}),
            wrote: None,
        }
    }

    pub(super) fn named(self, name: String) -> Self {
        Self { run: name.clone(), name, ..self }
    }

    pub(super) fn patched(self, patch: Value) -> Self {
        Self { patch, ..self }
    }

    pub(super) fn resized_to(self, sizes: &[u32]) -> Self {
        // It must have reached the last before it may finish, so it takes that twice.
        let again = sizes.last().filter(|_| self.plot == Plot::Finish);
        Self { sizes: sizes.iter().chain(again).copied().collect(), ..self }.patched(elastic())
    }

    /// Whether there is nothing more to wait for.
    pub(super) fn is_content(&self) -> bool {
        self.stage == Stage::Gone || (self.plot == Plot::Stay && self.running.len() == self.size as usize)
    }

    /// Changes as the job moves on.
    pub(super) fn progress(&self) -> String {
        let Self { kind, namespace, name, size, plot, stage, done, .. } = self;
        format!("{kind:?} {namespace}/{name} of {size}, to {plot:?}: {stage:?} with {} parts done", done.len())
    }

    pub(super) fn act(&mut self, api: &Api, view: &View, checker: &mut Checker) {
        if self.stage == Stage::Gone || self.wrote.is_some_and(|(kind, version)| !view.has_reached(kind, version)) {
            return;
        }
        let pods: Vec<_> = view.within("Pod", &self.namespace).filter(|pod| Pod::of(pod).run == self.run).collect();
        let object = view.get(self.kind.api().1, &self.namespace, &self.name).filter(|_| self.kind != Kind::Group);
        match self.stage {
            Stage::Unsent => {
                let busy = view.within("Pod", &self.namespace).filter(|pod| is_running(pod)).count();
                let has_cue = self.plot != Plot::Preempt || busy >= self.size as usize;
                if self.due <= Instant::now() && has_cue && (self.kind == Kind::Group || self.create(api, 0)) {
                    self.stage = Stage::Sent;
                }
            }
            Stage::Sent => self.tend(api, view, object, &pods, checker),
            Stage::Deleted => {
                let has_workload = view.within("Workload", &self.namespace).any(|it| Workload::of(it).run == self.run);
                // Pods that were evicted first are expected back, so their user has to withdraw the Workload.
                let group = view.get("Workload", &self.namespace, &self.name).filter(|it| !is_deleting(it));
                if group.is_some_and(|it| Workload::of(it).is_evicted) {
                    api.try_delete("Workload", &format!("{}/{}", self.namespace, self.name), "");
                }
                // The garbage collector ends a group whose name is taken up before its Workload has gone.
                let is_gone = object.is_none() && pods.is_empty() && !has_workload;
                if self.plot == Plot::Resubmit && (is_gone || self.kind != Kind::Group) {
                    (self.run, self.plot, self.stage) = (format!("{}-again", self.name), Plot::Finish, Stage::Unsent);
                    self.done.clear();
                } else if is_gone {
                    self.stage = Stage::Gone;
                }
            }
            Stage::Gone => {}
        }
    }

    fn tend(&mut self, api: &Api, view: &View, object: Option<&Value>, pods: &[&Value], checker: &mut Checker) {
        let is_all_done = self.done.len() == self.kind.parts(self.size) as usize;
        let has_finished = || {
            let workload = view.get("Workload", &self.namespace, &self.name);
            workload.is_some_and(|it| crate::kit::condition(it, "Finished")["reason"] == "Succeeded").then_some(true)
        };
        if let Some(has_succeeded) = object.map_or_else(has_finished, |object| self.kind.outcome(object)) {
            assert!(has_succeeded && is_all_done, "{} has ended wrongly: {}", self.progress(), json!(object));
            return self.delete(api, pods);
        }
        assert!(object.is_some() || self.kind == Kind::Group, "{} is lost", self.progress());

        if !self.sizes.is_empty() {
            return self.resize(api, view, pods, checker);
        }

        for pod in pods.iter().filter(|pod| is_running(pod)) {
            let is_first = self.running.len() < self.size as usize;
            let uid = text(&pod["metadata"]["uid"]).to_owned();
            let (since, is_first) = *self.running.entry(uid).or_insert((Instant::now(), is_first));
            match self.plot {
                _ if since.elapsed() < self.work => {}
                Plot::Stay => {}
                Plot::Yield if is_first => {}
                Plot::Cancel | Plot::Resubmit => {
                    checker.note_cancelled(&self.run);
                    return self.delete(api, pods);
                }
                Plot::Finish | Plot::Yield | Plot::Preempt => self.end(api, pod),
            }
        }
        // Nothing but its user replaces the pods of a group.
        let seats = if self.kind == Kind::Group { self.size } else { 0 };
        for part in 0..seats {
            let is_there = pods.iter().any(|pod| Pod::of(pod).part == part.to_string() && !is_deleting(pod));
            let is_stopping = pods.iter().map(|pod| Pod::of(pod)).any(|pod| pod.is_deleting && pod.is_live);
            if !is_there && !is_stopping && !self.done.contains(&part.to_string()) {
                self.create(api, part);
            }
        }
    }

    /// Goes on to its next size once it has the present one, or has been told that it must wait for it.
    fn resize(&mut self, api: &Api, view: &View, pods: &[&Value], checker: &mut Checker) {
        let is_full = pods.len() == self.size as usize && pods.iter().all(|pod| is_running(pod));
        // A refusal may be one between two tries of an admission check, and its pods could finish without the growth.
        let must_reach = self.plot == Plot::Finish && self.sizes.len() == 1;
        let is_answered = |object: &Value| {
            let (slice, reserved) = (Workload::of(object), crate::kit::condition(object, "QuotaReserved"));
            let is_refused = slice.waits() && slice.base.is_some() && reserved.is_object();
            slice.run == self.run
                && slice.demand == i64::from(self.size) * 1000
                && ((is_refused && !must_reach) || (slice.holds_quota() && is_full))
        };
        if view.within("Workload", &self.namespace).any(is_answered)
            && let Some(size) = self.sizes.pop_front()
        {
            (size..self.size).for_each(|part| checker.note_dropped(&self.run, part));
            let job = api.patch("Job", &format!("{}/{}", self.namespace, self.name), &sized(size));
            (self.size, self.wrote) = (size, Some(("Job", version(&job))));
        }
    }

    /// False while an earlier job has the name.
    fn create(&mut self, api: &Api, part: u32) -> bool {
        let mut metadata = json!({"namespace": self.namespace});
        if self.is_urgent {
            metadata["labels"]["kueue.x-k8s.io/priority-class"] = URGENT.into();
        }
        if self.kind == Kind::Group {
            metadata["name"] = format!("{}-{}", self.name, serial()).into();
        }
        let manifest = self.kind.manifest(&self.name, &self.run, self.size, part).with(self.patch.clone());
        let mut manifest = manifest.with(json!({"metadata": metadata}));
        add_gpus(&mut manifest, self.gpus);
        let reply = api.post(&manifest, "");
        let is_new = reply.code != 409;
        if is_new {
            self.wrote = Some((self.kind.api().1, version(&reply.ok())));
        }
        is_new
    }

    fn end(&mut self, api: &Api, pod: &Value) {
        let (facts, seen) = (Pod::of(pod), json!({"resourceVersion": pod["metadata"]["resourceVersion"]}));
        let patch = json!({"metadata": seen, "status": {"phase": "Succeeded"}});
        let reply = api.try_patch("Pod", &format!("{}/{}", self.namespace, facts.name), &patch);
        if ![404, 409].contains(&reply.code) {
            self.wrote = Some(("Pod", version(&reply.ok())));
            self.done.insert(facts.part);
        }
    }

    fn delete(&mut self, api: &Api, pods: &[&Value]) {
        let ((version, kind, _), group) = (self.kind.api(), pods.iter().map(|pod| text(&pod["metadata"]["name"])));
        for name in if self.kind == Kind::Group { group.collect() } else { vec![self.name.as_str()] } {
            let reply = api.try_delete(&format!("{version}/{kind}"), &format!("{}/{name}", self.namespace), "");
            assert!([200, 202, 404].contains(&reply.code), "{reply:?}");
        }
        self.stage = Stage::Deleted;
    }
}
