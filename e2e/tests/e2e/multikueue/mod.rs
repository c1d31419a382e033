//! A manager and two workers, each on a control plane of its own, set up from the files that the manual applies.

mod changes;
mod choice;
mod faults;
mod kinds;
mod kubeconfigs;
mod site;

use std::{thread, time::Instant};

use anyhow::Result;
use berth_e2e::{Cluster, Level};

pub(crate) use self::site::FILES;
use self::site::Site;

#[test]
fn jobs_run_once_on_a_worker_whatever_befalls_the_manager_or_the_network() -> Result<()> {
    let [home, east, west] = thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| Cluster::start(Level::Control))).map(|start| start.join().unwrap())
    });
    let (home, workers) = (home?, [east?, west?]);
    let mut site = Site::start(&home, &workers)?;
    let timed = |name: &str, play: &mut dyn FnMut()| {
        let began = Instant::now();
        play();
        println!("{name} passed in {:.0?}", began.elapsed());
    };
    // These keep to namespaces of their own, and disturb nothing else.
    let harmless: [(_, fn(&Site)); 15] = [
        ("manual", kinds::as_in_the_manual),
        ("kinds", kinds::each_runs_to_its_end),
        ("services", kinds::services_follow_their_size),
        ("declared", kinds::declared),
        ("external", kinds::external),
        ("slices", kinds::slices),
        ("nowhere", choice::no_worker_takes_it),
        ("name", choice::name_is_taken),
        ("preemption", choice::one_worker_preempts),
        ("evictions", choice::evicted_on_either_side),
        ("group", changes::group_is_sent_again),
        ("check", changes::check_comes_and_goes),
        ("rights", changes::rights_are_taken_away),
        ("slow", faults::slow_worker),
        ("kubeconfigs", kubeconfigs::refused),
    ];
    thread::scope(|scope| {
        for (name, play) in harmless {
            let site = &site;
            scope.spawn(move || timed(name, &mut || play(site)));
        }
    });
    // A worker is read only to fill the caches, or to learn what became of a write that it did not answer.
    let is_allowed = |read: &String| read.starts_with('/') || read == "slow/workloads";
    for reads in site.workers.each_ref().map(|worker| worker.proxy.reads()) {
        assert!(reads.contains(&"/workloads".into()) && reads.iter().all(is_allowed), "{reads:?}");
    }
    timed("crashes", &mut || faults::killed_after_every_write(&mut site));
    timed("partition", &mut || faults::partition(&mut site));
    site.ensure_within_rights()
}
