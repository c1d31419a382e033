//! Jobs that grow as they run. The first slice of each is `a1`.

use berth_api::kueue::{
    AdmissionCheck, CheckState, Eviction, Workload,
    names::{annotation, reason},
};
use serde_json::json;

use super::{
    cluster::cluster,
    site::{Site, key, object},
};
use crate::Policy;

impl Site {
    /// `text` is a Workload as [`Site::queue_up`] takes it.
    fn queue_slice(&mut self, text: &str, base: Option<&str>) -> &mut Self {
        let own = key(text.split_once('=').unwrap().0);
        self.queue_up(text).edit(&own, |workload, _| {
            let annotations = &mut workload.metadata.annotations;
            annotations.insert(annotation::SLICE_NAME.into(), "a1".into());
            annotations.extend(base.map(|base| (annotation::SLICE_REPLACEMENT_FOR.into(), key(base).to_string())));
        });
        self.tell(&own);
        self
    }

    fn slice(&mut self, text: &str, base: Option<&str>) -> &mut Self {
        self.queue_slice(text, base).settle()
    }

    fn retire(&mut self, name: &str) -> &mut Self {
        self.change(name, |workload, now| workload.finish(reason::SLICE_REPLACED, "", now))
    }
}

fn site(quota: &str) -> Site {
    let mut site = Site::new(Policy::default());
    site.queue("a", quota, &json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    site
}

#[test]
fn a_replacement_needs_only_the_difference_and_no_quota_counts_twice() {
    let mut site = site("10");
    site.slice("a1=2x3", None).submit("a9=2").slice("a2=2x5", Some("a1"));
    assert_eq!((&*site.holders(), &*site.reserved("a")), ("a1 a9", "8"));
    assert_eq!(site.finish("a9").holders(), "a1 a2");
    assert_eq!(site.workloads[&key("a2")].charges().collect::<Vec<_>>(), [("default", "cpu", 10_000)]);
    assert_eq!(site.reserved("a"), "10");
    // The manager dies before the base is finished.
    assert_eq!(site.restart().submit("a8=1").reserved("a"), "10");
    assert_eq!((&*site.retire("a1").holders(), &*site.reserved("a")), ("a2", "10"));
    assert_eq!(site.finish("a2").holders(), "a8");
}

#[test]
fn a_job_grows_on_its_own_flavor_and_to_a_size_that_could_fit() {
    let mut site = site("one:4 two:99");
    site.slice("a1=1x2", None).submit("a9=2").slice("a2=1x3", Some("a1"));
    assert_eq!(site.holders(), "a1@one a9@one");
    assert!(site.why("a2").contains("flavor two is not the one that its job runs on"), "{}", site.why("a2"));
    site.delete("a2").slice("a3=1x5", Some("a1"));
    assert!(site.workloads[&key("a3")].pending_reason().unwrap().never_fits(), "{}", site.why("a3"));
}

#[test]
fn a_replacement_preempts_others_for_its_growth_and_never_its_base() {
    let mut site = site("4");
    site.slice("a1=1x2", None).submit("a8=1^1 a9=1^9").slice("a2=1x4^5", Some("a1"));
    assert_eq!(site.holders(), "a1 a8 a9");
    site.delete("a2").slice("a3=1x3^5", Some("a1")).restart().release();
    assert_eq!((&*site.holders(), &site.evictions[..]), ("a1 a3 a9", &["a8".to_owned()][..]));
}

#[test]
fn only_one_replacement_has_the_quota_of_a_base_and_none_while_that_is_evicted() {
    let mut site = site("4");
    site.slice("a1=1x2", None).queue_slice("a2=1x3", Some("a1")).slice("a3=1x3", Some("a1"));
    assert_eq!((site.admissions.len(), &*site.reserved("a")), (2, "3"));

    let mut site = self::site("4");
    site.slice("a1=1x2", None).change("a1", |it, now| it.evict(&Eviction::new(reason::PREEMPTED, ""), now));
    assert_eq!(site.slice("a2=1x3", Some("a1")).holders(), "a1");
}

#[test]
fn a_base_holds_its_quota_until_its_replacement_has_passed_its_checks() {
    let mut site = site("3");
    site.slice("a1=1x2", None);
    let mut check: AdmissionCheck = object("c", json!({"controllerName": "example.com/c"}), &json!({}));
    check.status.conditions.set(&check.metadata, "Active", true, "Active", "", site.now);
    site.scheduler.set_check("c", Some(&check));
    site.queue("a", "3", &json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "c"}]}}));
    assert_eq!(site.slice("a2=1x3", Some("a1")).reserved("a"), "3");
    site.change("a2", |it, now| it.evict(&Eviction::new(reason::ADMISSION_CHECK, ""), now)).release();
    assert_eq!((&*site.holders(), &*site.reserved("a")), ("a1", "2"));

    site.delete("a2").slice("a3=1x3", Some("a1")).change("a3", |workload: &mut Workload, now| {
        workload.status.admission_checks[0].state = CheckState::Ready;
        workload.sync_admitted(now);
    });
    assert_eq!((&*site.retire("a1").holders(), &*site.reserved("a")), ("a3", "3"));
}

#[test]
fn growing_is_no_further_job_of_its_user() {
    let mut site = site("9");
    site.policy("a", &json!({"perUser": {"runningJobs": 1, "resources": {"cpu": 3}}}));
    site.slice("a1=1x2%ann", None).slice("a2=1x3%ann", Some("a1")).retire("a1");
    assert_eq!(site.slice("a3=1x4%ann", Some("a2")).holders(), "a2");
}

#[test]
fn pods_that_run_keep_their_nodes_and_count_there_once() {
    let mut site = cluster("n1=8 n2=8 n3=8");
    site.slice("a1=4x3", None);
    assert_eq!(site.nodes_of("a1"), "n1*2 n2");
    [("p0", "n1"), ("p1", "n1"), ("p2", "n2")].into_iter().for_each(|(pod, node)| {
        site.run_pod(pod, node, 4, Some("a1"));
    });
    site.cordon("n1").slice("a2=4x4", Some("a1"));
    assert_eq!(site.nodes_of("a2"), "n1*2 n2*2");
    // A later pod names the first slice too.
    site.retire("a1").delete("a1").run_pod("p3", "n2", 4, Some("a1")).submit("a9=8");
    assert_eq!((&*site.nodes_of("a2"), &*site.nodes_of("a9")), ("n1*2 n2*2", "n3"));
    site.restart().slice("a3=4x5", Some("a2")).sleep(60);
    assert_eq!((&*site.holders(), &*site.nodes_of("a2")), ("a2 a9", "n1*2 n2*2"));
    assert_eq!((&*site.finish("a9").nodes_of("a3"), site.evictions.len()), ("n1*2 n2*2 n3", 0));
}
