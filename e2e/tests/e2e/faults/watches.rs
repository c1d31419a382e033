//! Watches that fall behind at the worst moment, which a storm only seldom hits.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_e2e::until;
use serde_json::json;

use super::{
    facts::Pod,
    kinds::Kind,
    proxy::{Ending, Fate},
    site::Site,
    user::{Plot, User},
};

/// Time for a manager that is going to act wrongly to do so.
const TEMPTATION: Duration = Duration::from_millis(1500);

fn has_live_pods(site: &Site, namespace: &str) -> bool {
    site.history.view().within("Pod", namespace).any(|pod| Pod::of(pod).is_live)
}

/// Lets the users act until `is_so`, and then for `more`.
fn act_until(site: &mut Site, users: &mut [User], more: Duration, is_so: impl Fn(&Site) -> bool) -> Result<()> {
    let mut since = None;
    until("the scene to be set", || {
        // Before the users' turn, in which they may undo it.
        since = since.or_else(|| is_so(site).then(Instant::now));
        site.turn(users).unwrap();
        ensure!(since.is_some_and(|since| since.elapsed() >= more), "it is not: {users:#?}");
        Ok(())
    })
}

/// Pods start that the manager's watch does not show, and their jobs are then preempted or deleted.
pub(super) fn unseen_pods(site: &mut Site) -> Result<()> {
    let mut users = Vec::new();
    for (kind, plot) in Kind::ALL.into_iter().flat_map(|kind| [(kind, Plot::Yield), (kind, Plot::Cancel)]) {
        let namespace = format!("unseen-{}-{plot:?}", kind.word()).to_lowercase();
        site.add_team(&namespace, json!(1), None);
        users.push(User::new(kind, &namespace, 1, plot));
        users.extend((plot == Plot::Yield).then(|| User::new(Kind::Job, &namespace, 1, Plot::Preempt)));
    }
    // A pod that others make has to be seen while it is gated, so nothing starts until it has been. A group's pods
    // are gated before their admission, and a job's after it.
    let is_gated_later =
        |namespace: &str| ["unseen-job-", "unseen-wrapper-"].iter().any(|it| namespace.starts_with(it));
    let tried_to_lift = Arc::new(Mutex::new(BTreeSet::new()));
    let tried = tried_to_lift.clone();
    site.replicas[0].proxy.on_write(move |write, _| {
        let lifts_gate = write.resource == "pods" && write.body["spec"]["schedulingGates"] == json!([]);
        tried.lock().unwrap().extend(lifts_gate.then(|| write.namespace.clone()));
        let admits = write.body["status"]["admission"].is_object() && !is_gated_later(&write.namespace);
        if admits || lifts_gate { Fate::Refuse(429) } else { Fate::Pass }
    });
    let namespaces: Vec<_> = users.iter().map(|user| user.namespace.clone()).collect();
    let is_about_to_start = |site: &Site, namespace: &str| match is_gated_later(namespace) {
        true => tried_to_lift.lock().unwrap().contains(namespace),
        false => site.history.view().within("Workload", namespace).count() > 0,
    };
    act_until(site, &mut users, Duration::ZERO, |site| namespaces.iter().all(|it| is_about_to_start(site, it)))?;

    site.replicas[0].proxy.hold_watches("pods", true);
    site.replicas[0].proxy.on_write(|write, _| if write.resource == "pods" { Fate::LoseReply } else { Fate::Pass });
    let started = std::cell::RefCell::new(namespaces);
    act_until(site, &mut users, TEMPTATION, |site| {
        started.borrow_mut().retain(|namespace| !has_live_pods(site, namespace));
        started.borrow().is_empty()
    })?;
    site.replicas[0].proxy.on_write(|_, _| Fate::Pass);
    site.replicas[0].proxy.hold_watches("pods", false);
    site.drive(&mut users, |_, _| Ok(()))?;
    site.settle()
}

/// Running jobs are deleted, and some made again under their names, in a stretch that every watch then loses.
pub(super) fn missed_deletions(site: &mut Site) -> Result<()> {
    site.add_team("missed", json!(10), None);
    let each_kind = |plot| Kind::ALL.map(|kind| User::new(kind, "missed", 1, plot));
    let mut users: Vec<_> = [Plot::Cancel, Plot::Resubmit].into_iter().flat_map(each_kind).collect();
    users.iter_mut().for_each(|user| user.work = Duration::MAX);
    let running = |site: &Site| site.history.view().within("Pod", "missed").filter(|it| Pod::of(it).is_live).count();
    act_until(site, &mut users, Duration::ZERO, |site| running(site) == 10)?;

    let resources: Vec<_> = Kind::ALL.map(|kind| kind.api().2).into_iter().chain(["workloads"]).collect();
    resources.iter().for_each(|resource| site.replicas[0].proxy.hold_watches(resource, true));
    users.iter_mut().for_each(|user| user.work = Duration::ZERO);
    act_until(site, &mut users, TEMPTATION, |_| true)?;
    resources.iter().for_each(|resource| site.replicas[0].proxy.end_watches(resource, Ending::Expire));
    site.drive(&mut users, |_, _| Ok(()))?;
    site.settle()
}

/// Connections that stay open and carry nothing, as behind a load balancer that has forgotten them.
pub(super) fn silence(site: &mut Site) -> Result<()> {
    site.add_team("silent", json!(5), None);
    // The scenario before may have only just started the manager, which then has no watch to silence.
    site.await_leader(0)?;
    site.settle()?;
    let mut users = Kind::ALL.map(|kind| User::new(kind, "silent", 1, Plot::Finish));
    let began = Instant::now();
    ["pods", "workloads"].iter().for_each(|resource| site.replicas[0].proxy.end_watches(resource, Ending::Silence));
    site.drive(&mut users, |_, _| Ok(()))?;
    // A watch is given up 90 s after its last line, which is a bookmark about a minute old at most.
    ensure!(began.elapsed() >= Duration::from_secs(25), "the jobs were not held up, so no watch was silenced");
    site.settle()
}
