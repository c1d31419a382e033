//! A worker that is slow or cut off, and a manager that dies.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_e2e::{Browser, until};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    kinds::{ELASTIC, WRAPPER, ending_jobs, has_succeeded},
    site::{LOST_AFTER_SECONDS, Site, running, succeed, worker_of},
};
use crate::{
    faults::proxy::Fate,
    kit::{Team, await_eq, condition, job, quota},
    ui::Page,
};

/// How long a manager lives on after a write, for the other namespaces to have theirs.
const LULL: Duration = Duration::from_millis(200);

pub(super) fn slow_worker(site: &Site) {
    let ([home, ..], local) = (site.teams("slow", [99, 99, 99]), Team::new(&site.api, "slow-local", 1, json!({})));
    let release = Arc::new(Notify::new());
    let parked = release.clone();
    site.workers[0]
        .proxy
        .on_write(move |write, _| if write.namespace == "slow" { Fate::Park(parked.clone()) } else { Fate::Pass });
    let names = ["a", "b", "c"];
    for name in names {
        home.create(job(name, "1", 1));
    }
    local.create(job("here", "100m", 1));
    local.await_states("here=finished");
    home.await_states("a=finished b=finished c=finished");
    site.workers[0].proxy.on_write(|_, _| Fate::Pass);
    release.notify_waiters();
    site.await_no_copies("slow", &["Job"]);
    assert_eq!(site.runs("slow"), "a@west b@west c@west");
}

/// No manager gets to make two writes to one namespace, on whichever cluster, so every write is the last of one.
pub(super) fn killed_after_every_write(site: &mut Site) {
    let jobs = ending_jobs().map(|(name, manifests)| (format!("crash-{name}"), manifests));
    for (namespace, _) in &jobs {
        site.teams(namespace, [2, 2, 2]);
    }
    let spent: Arc<Mutex<(HashSet<String>, Option<Instant>)>> = Arc::default();
    let ration = spent.clone();
    site.on_write(move |write| {
        let (namespaces, last) = &mut *ration.lock().unwrap();
        match () {
            () if !write.namespace.starts_with("crash-") || ["events", "localqueues"].contains(&&*write.resource) => {}
            () if namespaces.insert(write.namespace.clone()) => *last = Some(Instant::now()),
            () => return Fate::Refuse(503),
        }
        Fate::Pass
    });
    for (namespace, manifests) in &jobs {
        manifests.iter().for_each(|manifest| drop(site.teams_named(namespace)[0].create(manifest.clone())));
    }

    let is_over = |site: &Site, (namespace, manifests): &(String, Vec<Value>)| {
        let [home, workers @ ..] = site.teams_named(namespace);
        let is_clear =
            |team: &Team| ["Workload", "Pod", "Job", WRAPPER, ELASTIC].iter().all(|kind| team.list(kind).is_empty());
        let has_finished = home.list("Workload").iter().all(|it| condition(it, "Finished")["status"] == "True");
        has_finished && manifests.iter().all(|it| has_succeeded(site, namespace, it)) && workers.iter().all(is_clear)
    };
    let mut kills = 0;
    loop {
        let has_written = || spent.lock().unwrap().1.is_some_and(|last| last.elapsed() > LULL);
        let next = || {
            ensure!(has_written() || jobs.iter().all(|job| is_over(site, job)), "nothing happens after {kills} kills");
            Ok(has_written())
        };
        if !until("a write, or the end of every job", next).unwrap() {
            break;
        }
        site.manager.kill().unwrap();
        site.ensure_within_rights().unwrap();
        await_eq(true, || site.proxies().iter().flat_map(|proxy| proxy.writes()).all(|write| write.answer.is_some()));
        *spent.lock().unwrap() = Default::default();
        site.manager.restart().unwrap();
        kills += 1;
        assert!(kills < 100, "the jobs do not end");
    }
    site.on_write(|_| Fate::Pass);
    println!("{kills} kills");
    for (namespace, manifests) in &jobs {
        let runs = site.runs(namespace);
        let is_once = |worker| runs.split(' ').map(|run| run.ends_with(worker)).eq(manifests.iter().map(|_| true));
        assert!(is_once("@east") || is_once("@west"), "{namespace}: {runs}");
    }
}

/// `runs` goes on while east is cut off, and has to run again. `ends` ends there meanwhile, and need not.
pub(super) fn partition(site: &mut Site) {
    let names = ["runs", "ends"];
    for name in names {
        let [home, east, _] = site.teams(name, [1, 1, 0]);
        home.create(job(name, "1", 0));
        await_eq(1, || running(&east, name).len());
        await_eq(1, || home.get("Job", name)["status"]["active"].clone());
    }
    site.workers[1].api.patch(
        "ClusterQueue",
        "runs",
        &json!({"spec": {"resourceGroups": quota(&[("default", 1.into())])}}),
    );

    site.workers[0].proxy.set_down(true);
    await_eq("False", || site.connection("east")["status"].clone());
    let time =
        |condition: &Value| condition["lastTransitionTime"].as_str().unwrap().parse::<Timestamp>().unwrap().as_second();
    let lost = time(&site.connection("east"));
    succeed(&site.teams_named("ends")[1], "ends", 1);
    await_eq(true, || Timestamp::now().as_second() > lost + 1);
    site.manager.restart().unwrap();

    let ([home, east, west], [ends, ..]) = (site.teams_named("runs"), site.teams_named("ends"));
    await_eq(1, || running(&west, "runs").len());
    assert_eq!(time(&site.connection("east")), lost);
    assert!(time(&condition(&home.workload("runs"), "QuotaReserved")) >= lost + LOST_AFTER_SECONDS);
    assert_eq!((worker_of(&home, "runs"), running(&east, "runs").len()), (json!("west"), 1));
    await_eq(Value::Null, || worker_of(&ends, "ends"));
    assert!(site.berth("status").contains("Disconnected"));
    it_shows_on_the_page(site).unwrap();

    site.workers[0].proxy.set_down(false);
    await_eq(0, || east.list("Pod").len());
    await_eq("True", || condition(&ends.get("Job", "ends"), "Complete")["status"].clone());
    succeed(&west, "runs", 1);
    for (name, team) in names.into_iter().zip([home, ends]) {
        team.await_states(&format!("{name}=finished"));
        site.await_no_copies(name, &["Job"]);
    }
    assert_eq!(names.map(|name| site.runs(name)), ["runs@east runs@west", "ends@east"]);
}

fn it_shows_on_the_page(site: &Site) -> Result<()> {
    let mut page = Page::open(Browser::start()?, site.cluster, site.cluster.kubeconfig())?;
    page.shows("#workers tr", &["east", "Disconnected"])?;
    page.screenshot("workers")?;
    page.click("#workers a", "west")?;
    page.shows("#jobs tr", &["runs", "on west", "Running"])
}
