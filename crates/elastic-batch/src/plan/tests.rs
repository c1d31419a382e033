use berth_api::{
    elastic::{KIND, State},
    kueue::{Admission, ClusterQueueSpec, Eviction, PodSet, PodSetAssignment, names::reason},
    pod::Pod,
};
use serde_json::json;

use super::{pods::WINDOW, *};
use crate::{Config, check::check, render};

pub(crate) const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// The job `j`, of four workers, with a merge patch applied.
pub(crate) fn job(patch: &Value) -> ElasticBatchJob {
    let mut job = json!({
        "metadata": {"name": "j", "namespace": "team", "uid": "1234567-uid", "creationTimestamp": START},
        "spec": {"elasticBatchReplicaSpecs": {"Worker": {"replicas": 4, "template": template(1)}}},
    });
    json_patch::merge(&mut job, patch);
    berth_api::decode(&job.to_string()).unwrap()
}

fn template(cpu: u32) -> Value {
    json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}})
}

pub(crate) fn with_master(mut patch: Value) -> Value {
    patch["spec"]["elasticBatchReplicaSpecs"]["AIMaster"] = json!({"template": template(1)});
    patch
}

fn queued(replicas: u32, minimum: Option<u32>) -> Value {
    let spec = json!({"schedulingPolicy": {"minAvailable": minimum}, "elasticBatchReplicaSpecs": {"Worker": {"replicas": replicas}}});
    json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "main"}}, "spec": spec})
}

/// A job with its objects, on which plans are carried out. Pods are named without the job's prefix, the gang's
/// Workload is `g`, and that of worker 3 is `g-3`.
struct World {
    job: ElasticBatchJob,
    pods: BTreeMap<String, Pod>,
    workloads: BTreeMap<String, Workload>,
    now: Timestamp,
    wake: Option<Timestamp>,
    sick: &'static str,
    is_elastic: bool,
    has_service: bool,
    is_deleted: bool,
}

impl World {
    fn new(patch: &Value) -> Self {
        let (pods, workloads, wake, sick, has_service, is_deleted) = Default::default();
        let mut world = Self {
            job: job(patch),
            pods,
            workloads,
            now: START,
            wake,
            sick,
            is_elastic: true,
            has_service,
            is_deleted,
        };
        world.settle();
        world
    }

    fn request(&self) -> Option<Request> {
        let queue = self.job.metadata.label("kueue.x-k8s.io/queue-name")?;
        let mut gang = Workload::default();
        (gang.metadata.name, gang.spec.queue_name) = ("g".to_owned(), queue.to_owned());
        gang.metadata.finalizers = vec![berth_api::kueue::names::RESOURCE_IN_USE.to_owned()];
        gang.metadata.owner_references = vec![self.job.metadata.as_controller(&KIND)];
        for role in Role::ALL.into_iter().filter(|&role| self.job.spec.replica(role).is_some()) {
            let template = render::template(&self.job, role, &Config::default()).unwrap();
            gang.spec.pod_sets.push(PodSet::new(role.label().to_owned(), (&template).into(), 0));
        }
        Some(Request { gang, obstacle: None })
    }

    /// Plans until nothing is left to do. Each plan is first carried out as far as its status, as after a crash.
    fn settle(&mut self) -> &mut Self {
        for crashes in [true, false].into_iter().cycle().take(40) {
            let (job, pods, workloads) = (self.job.clone(), self.pods.clone(), self.workloads.clone());
            let pods =
                pods.iter().map(|(name, pod)| Member::of(pod, Some(&job), name == self.sick, self.now)).collect();
            let (fault, workloads) = (check(&job).errors.pop(), workloads.values().collect());
            let (has_service, is_elastic) = (self.has_service, self.is_elastic);
            let seen = Observed { job: &job, fault, request: self.request(), pods, workloads, has_service, is_elastic };
            let Plan { status, steps, annotations, wake, .. } = plan(&seen, self.now);
            (self.job.status, self.wake) = (status, wake);
            if self.is_deleted || (steps.is_empty() && annotations.is_empty() && self.job == job) {
                return self;
            }
            if !crashes {
                steps.into_iter().for_each(|step| self.take(step));
                self.job
                    .metadata
                    .annotations
                    .extend(annotations.into_iter().map(|(key, value)| (key.to_owned(), value)));
                self.pods.retain(|_, pod| {
                    !(pod.metadata.is_deleting() && pod.has_ended() && pod.metadata.finalizers.is_empty())
                });
            }
        }
        panic!("it does not settle");
    }

    fn take(&mut self, step: Step) {
        let (now, charge) = (self.now, |pod: &mut Pod, to: &Workload| {
            pod.metadata.annotations.insert("kueue.x-k8s.io/workload".to_owned(), to.metadata.name.clone());
        });
        match step {
            Step::CreatePod { role, index, under } => {
                let (mut pod, name) = (
                    render::pod(&self.job, role, index, &Config::default()).unwrap(),
                    render::pod_name("j", role, index),
                );
                (pod["metadata"]["name"], pod["metadata"]["creationTimestamp"]) = (json!(name), json!(now));
                (pod["spec"]["nodeName"], pod["status"]) = (json!("node"), json!({"phase": "Running"}));
                let mut pod: Pod = berth_api::decode(&pod.to_string()).unwrap();
                under.into_iter().for_each(|workload| charge(&mut pod, workload));
                assert!(self.pods.insert(name[2..].to_owned(), pod).is_none(), "{name} exists");
            }
            Step::DeletePod(pod) => {
                self.pod(&pod.name[2..]).metadata.deletion_timestamp = serde_json::from_value(json!(now)).ok()
            }
            Step::ForceDeletePod(pod) => drop(self.pods.remove(&pod.name[2..])),
            Step::LetGo(pod) => self.pod(&pod.name[2..]).metadata.finalizers.clear(),
            Step::Adopt(pod) => {
                self.pod(&pod.name[2..]).metadata.owner_references = vec![self.job.metadata.as_controller(&KIND)]
            }
            Step::Transfer(pod, to) => charge(self.pod(&pod.name[2..]), to),
            Step::CreateService => self.has_service = true,
            Step::CreateWorkload(new) | Step::WorkloadStatus(new) => {
                drop(self.workloads.insert(new.metadata.name.clone(), *new))
            }
            Step::EditWorkload(old, patch) => {
                self.workload(&old.name).spec = berth_api::decode(&patch["spec"].to_string()).unwrap();
            }
            Step::Reclaim(workload, pods) => self.workload(&workload.name).status.reclaimable_pods = pods,
            Step::ReleaseWorkload(workload) => self.workload(&workload.name).metadata.finalizers.clear(),
            Step::DiscardWorkload(workload) => drop(self.workloads.remove(&workload.name)),
            Step::DeleteJob => self.is_deleted = true,
        }
    }

    fn pod(&mut self, name: &str) -> &mut Pod {
        self.pods.get_mut(name).unwrap()
    }

    fn workload(&mut self, name: &str) -> &mut Workload {
        self.workloads.get_mut(name).unwrap()
    }

    fn report(&mut self, pod: &str, status: &Value) -> &mut Self {
        self.pod(pod).status = berth_api::decode(&status.to_string()).unwrap();
        self.settle()
    }

    fn exit(&mut self, pods: &str, code: i32) -> &mut Self {
        let main = json!({"name": "main", "state": {"terminated": {"exitCode": code}}});
        let status = json!({"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [main]});
        pods.split(' ').fold(self, |world, pod| world.report(pod, &status))
    }

    fn admit(&mut self, names: &str) -> &mut Self {
        for name in names.split(' ') {
            let (now, workload) = (self.now, self.workload(name));
            let given = |pods: &PodSet| PodSetAssignment {
                name: pods.name.clone(),
                count: Some(workload.needed(pods)),
                ..Default::default()
            };
            let admission = Admission {
                pod_set_assignments: workload.spec.pod_sets.iter().map(given).collect(),
                ..Admission::default()
            };
            workload.reserve(admission, &ClusterQueueSpec::default(), now);
        }
        self.settle()
    }

    fn evict(&mut self, name: &str) -> &mut Self {
        let now = self.now;
        self.workload(name).evict(&Eviction::new(reason::PREEMPTED, "Preempted"), now);
        self.settle()
    }

    fn edit(&mut self, patch: &Value) -> &mut Self {
        let mut job = json!({"metadata": self.job.metadata, "spec": self.job.spec, "status": self.job.status});
        json_patch::merge(&mut job, patch);
        self.job = berth_api::decode(&job.to_string()).unwrap();
        self.settle()
    }

    /// There is a pass only if the last one asked for it.
    fn sleep(&mut self, seconds: i64) -> &mut Self {
        self.now += SignedDuration::from_secs(seconds);
        if self.wake.is_some_and(|wake| wake <= self.now) { self.settle() } else { self }
    }

    /// The live pods by index, `m` for the AIMaster, with `+` if opportunistic and `!` if being deleted.
    fn live(&self) -> String {
        let describe = |(name, pod): (&String, &Pod)| {
            let is_extra = pod.metadata.annotation("kueue.x-k8s.io/workload").is_some_and(|name| name != "g");
            let marks =
                [(is_extra, "+"), (pod.metadata.is_deleting(), "!")].map(|(is, mark)| if is { mark } else { "" });
            name.strip_prefix("worker-").unwrap_or("m").to_owned() + &marks.concat()
        };
        self.pods.iter().filter(|(_, pod)| !pod.has_ended()).map(describe).collect::<Vec<_>>().join(" ")
    }

    /// How many pods' quota is held, and for how many it is awaited.
    fn quota(&self) -> (i32, i32) {
        let pods = |holds: bool| {
            let workloads = self.workloads.values().filter(|each| !each.is_finished() && each.holds_quota() == holds);
            workloads.flat_map(|each| each.spec.pod_sets.iter().map(|pods| each.needed(pods))).sum()
        };
        (pods(true), pods(false))
    }

    fn state(&self) -> State {
        self.job.status.state().unwrap()
    }
}

mod running {
    use super::*;

    #[test]
    fn each_index_succeeds_once_though_its_pod_is_deleted() {
        let mut world = World::new(&json!({"spec": {"parallelism": 2}}));
        assert_eq!((world.exit("worker-1", 0).live().as_str(), world.state()), ("0 2", State::Running));
        assert!(world.pods.remove("worker-1").unwrap().metadata.finalizers.is_empty());
        assert_eq!(world.exit("worker-0 worker-2", 0).live(), "3");
        assert_eq!(world.exit("worker-3", 0).state(), State::Succeeded);
        assert_eq!(
            (world.job.status.succeeded_indexes.to_string().as_str(), world.job.status.of(Role::Worker).succeeded),
            ("0-3", 4)
        );
    }

    #[test]
    fn only_some_failures_under_exit_code_are_retried() {
        let exited = |phase, code| json!({"phase": phase, "containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": code}}}]});
        let cases = [
            ("ExitCode", exited("Failed", 130), State::Restarting),
            ("ExitCode", exited("Failed", 138), State::Restarting),
            ("ExitCode", exited("Running", 143), State::Restarting),
            ("ExitCode", json!({"phase": "Failed", "reason": "Evicted"}), State::Restarting),
            ("ExitCode", exited("Failed", 139), State::Failed),
            ("ExitCode", exited("Failed", 1), State::Failed),
            ("Never", exited("Failed", 137), State::Failed),
            ("OnFailure", exited("Running", 1), State::Running),
            ("OnFailure", exited("Failed", 137), State::Failed),
            (
                "Always",
                json!({"phase": "Running", "containerStatuses": [{"name": "main", "restartCount": 2}]}),
                State::Running,
            ),
            (
                "Always",
                json!({"phase": "Running", "containerStatuses": [{"name": "main", "restartCount": 3}]}),
                State::Failed,
            ),
        ];
        for (policy, status, want) in cases {
            let spec = json!({"backoffLimit": 3, "elasticBatchReplicaSpecs": {"Worker": {"restartPolicy": policy}}});
            assert_eq!(
                World::new(&json!({"spec": spec})).report("worker-0", &status).state(),
                want,
                "{policy}: {status}"
            );
        }
    }

    #[test]
    fn retries_back_off_and_end_at_the_limit() {
        let mut world = World::new(&json!({"spec": {"backoffLimit": 2}}));
        for delay in [2, 4] {
            assert_eq!(world.exit("worker-0", 137).sleep(delay - 1).live(), "1 2 3");
            assert_eq!((world.sleep(1).live().as_str(), world.state()), ("0 1 2 3", State::Running));
        }
        assert_eq!(world.exit("worker-0", 137).state(), State::Failed);
        assert_eq!(
            (world.job.status.retries, world.job.status.of(Role::Worker).failed, world.pods.len()),
            (Some(2), 3, 4)
        );
    }

    #[test]
    fn a_failure_that_cannot_be_retried_is_not_hidden_by_one_that_can() {
        let mut world = World::new(&json!({}));
        world.pod("worker-0").status = berth_api::decode(r#"{"phase": "Failed", "reason": "Evicted"}"#).unwrap();
        assert_eq!(world.exit("worker-1", 1).state(), State::Failed);
    }

    #[test]
    fn a_move_or_a_lost_node_spends_no_retry() {
        let mut world = World::new(&json!({"spec": {"backoffLimit": 0}}));
        world.sick = "worker-1";
        assert_eq!(world.settle().live(), "0 1! 2 3");
        world.sick = "worker-2";
        assert_eq!(world.exit("worker-1", 143).live(), "0 1 2! 3");
        world.sick = "";
        assert_eq!((world.sleep(30).live().as_str(), world.state()), ("0 1 2 3", State::Running));
        assert_eq!((world.job.status.retries, world.job.status.of(Role::Worker).failed), (None, 0));
    }

    #[test]
    fn a_pod_that_the_cluster_ends_is_replaced_with_no_retry() {
        let mut world = World::new(&json!({"spec": {"backoffLimit": 0}}));
        world.report(
            "worker-0",
            &json!({"phase": "Failed", "conditions": [{"type": "DisruptionTarget", "status": "True"}]}),
        );
        assert_eq!((world.live().as_str(), world.state()), ("0 1 2 3", State::Running));
    }

    #[test]
    fn a_pod_is_known_without_its_labels_and_its_main_container_beside_an_injected_one() {
        let mut world = World::new(&json!({}));
        world.pod("worker-0").metadata.labels.clear();
        let containers = json!([{"name": "injected"}, {"name": "main", "state": {"terminated": {"exitCode": 137}}}]);
        assert_eq!(
            world.report("worker-0", &json!({"phase": "Running", "containerStatuses": containers})).live(),
            "0! 1 2 3"
        );
    }

    #[test]
    fn a_later_failure_does_not_prolong_an_earlier_ones_backoff() {
        assert_eq!(
            World::new(&json!({})).exit("worker-0", 137).sleep(1).exit("worker-1", 137).sleep(1).live(),
            "0 1 2 3"
        );
    }

    #[test]
    fn scaling_and_suspension_change_the_pace_and_not_the_work() {
        let mut world = World::new(&json!({}));
        assert_eq!(world.exit("worker-0", 0).edit(&json!({"spec": {"parallelism": 1}})).live(), "1 2! 3!");
        assert_eq!(world.exit("worker-2 worker-3", 143).edit(&json!({"spec": {"suspend": true}})).live(), "1!");
        assert_eq!((world.exit("worker-1", 143).state(), &world.job.status.start_time), (State::Suspended, &None));
        assert_eq!(world.edit(&json!({"spec": {"suspend": false, "parallelism": 9}})).live(), "1 2 3");
        assert_eq!(
            world.edit(&json!({"spec": {"elasticBatchReplicaSpecs": {"Worker": {"replicas": 3}}}})).live(),
            "1 2 3!"
        );
    }

    #[test]
    fn the_deadline_and_then_the_ttl_pass_with_no_event() {
        for (policy, want) in [("None", ("1 2 3", 4)), ("Running", ("1! 2! 3!", 4)), ("All", ("1! 2! 3!", 3))] {
            let mut world = World::new(
                &json!({"spec": {"activeDeadlineSeconds": 5, "ttlSecondsAfterFinished": 5, "cleanPodPolicy": policy}}),
            );
            world.exit("worker-0", 0).report("worker-1", &json!({"phase": "Pending"}));
            assert_eq!([world.sleep(4).state(), world.sleep(1).state()], [State::Running, State::Failed]);
            assert_eq!((world.live().as_str(), world.pods.len()), want, "{policy}");
            assert_eq!([world.sleep(4).settle().is_deleted, world.sleep(1).is_deleted], [false, true]);
        }
    }

    #[test]
    fn an_orphan_is_adopted_and_a_pod_of_an_earlier_job_is_waited_for() {
        let mut world = World::new(&json!({}));
        world.pod("worker-0").metadata.owner_references.clear();
        world.pod("worker-1").metadata.owner_references[0].uid = "earlier".to_owned();
        world.exit("worker-1", 0);
        assert_eq!((world.pod("worker-0").metadata.owner_references.len(), world.live().as_str()), (1, "0 2 3"));
        world.pods.remove("worker-1");
        assert_eq!(world.settle().live(), "0 1 2 3");
    }
}

mod aimaster {
    use super::*;

    fn ready(patch: Value) -> World {
        let mut world = World::new(&with_master(patch));
        assert_eq!((world.live().as_str(), world.has_service, world.state()), ("m", true, State::Running));
        assert_eq!(world.edit(&json!({"metadata": {"annotations": {"aimaster": "ready"}}})).live(), "m 0 1 2 3");
        world
    }

    #[test]
    fn the_success_policy_says_whether_its_success_ends_the_job() {
        let all = "worker-0 worker-1 worker-2 worker-3";
        let cases = [
            (None, "aimaster-0", 0, State::Running),
            (Some(""), "aimaster-0", 0, State::Succeeded),
            (None, all, 0, State::Succeeded),
            (None, "aimaster-0", 137, State::Failed),
        ];
        for (policy, pods, code, want) in cases {
            assert_eq!(
                ready(json!({"spec": {"successPolicy": policy}})).exit(pods, code).state(),
                want,
                "{policy:?}: {pods}"
            );
        }
        assert_eq!(World::new(&with_master(json!({}))).exit("aimaster-0", 1).state(), State::Failed);
    }

    #[test]
    fn it_has_not_succeeded_if_it_exits_cleanly_when_it_is_stopped() {
        let (mut world, suspend) =
            (ready(json!({"spec": {"successPolicy": ""}})), |on| json!({"spec": {"suspend": on}}));
        world.edit(&suspend(true)).exit("aimaster-0", 0).exit("worker-0 worker-1 worker-2 worker-3", 143);
        assert_eq!(world.edit(&suspend(false)).live(), "m 0 1 2 3");
    }

    #[test]
    fn under_error_monitoring_it_decides_what_restarts() {
        let mut world = ready(
            json!({"metadata": {"annotations": {"pai.ai/enable-error-monitoring": "true"}}, "spec": {"backoffLimit": 0}}),
        );
        let ask = |key: &str, value: &str| json!({"metadata": {"annotations": {format!("kubedl.io/immediately-{key}"): value}}});
        assert_eq!(
            (world.exit("worker-0", 0).exit("worker-1", 1).sleep(600).live().as_str(), world.state()),
            ("m 2 3", State::Restarting)
        );
        assert_eq!(world.edit(&ask("restart-pod", "oops")).live(), "m 2 3");
        assert_eq!(world.edit(&ask("restart-pod", r#"{"worker":[0,1,3]}"#)).live(), "m 1 2 3!");
        assert_eq!(world.exit("worker-3", 143).sleep(1).edit(&ask("start-worker", "true")).live(), "m 1! 2! 3!");
        assert_eq!(
            (world.exit("worker-1 worker-2 worker-3", 143).live().as_str(), world.state()),
            ("m 1 2 3", State::Running)
        );
        let answers = ["restart-pod", "start-worker"]
            .map(|key| world.job.metadata.annotation(&format!("kubedl.io/immediately-{key}")));
        assert_eq!(answers, [Some(""), Some("false")]);
    }
}

mod with_quota {
    use super::*;

    #[test]
    fn the_gang_runs_first_and_a_bounded_number_of_opportunists_wait() {
        let mut world = World::new(&queued(1000, Some(2)));
        assert_eq!((world.live().as_str(), world.quota(), world.state()), ("", (0, 2), State::Queuing));
        assert_eq!((world.admit("g").live().as_str(), world.workloads.len()), ("0 1", 1 + WINDOW));
        assert_eq!((world.admit("g-2 g-3").live().as_str(), world.workloads.len()), ("0 1 2+ 3+", 3 + WINDOW));
        assert_eq!(world.edit(&json!({"spec": {"parallelism": 5}})).quota(), (4, 1));
    }

    #[test]
    fn a_displaced_worker_keeps_its_quota_until_it_stops_and_runs_again_later() {
        let mut world = World::new(&queued(4, Some(2)));
        assert_eq!(
            (world.admit("g").admit("g-2 g-3").evict("g-3").live().as_str(), world.quota()),
            ("0 1 2+ 3+!", (4, 0))
        );
        assert_eq!(world.exit("worker-3", 143).quota(), (3, 1));
        assert_eq!((world.admit("g-3").live().as_str(), world.job.status.retries), ("0 1 2+ 3+", None));
    }

    #[test]
    fn quota_goes_back_as_the_last_indexes_finish() {
        let mut world = World::new(&queued(4, Some(2)));
        world.admit("g").admit("g-2");
        let steps = [("worker-0", "1 2+ 3", 3), ("worker-1", "2 3", 2), ("worker-2", "3", 1), ("worker-3", "", 0)];
        for (pod, live, held) in steps {
            assert_eq!((world.exit(pod, 0).live().as_str(), world.quota()), (live, (held, 0)), "after {pod}");
        }
        assert!(world.workloads.len() == 1 && world.workload("g").metadata.finalizers.is_empty());
    }

    #[test]
    fn an_evicted_gang_stops_everything_and_asks_again_for_what_is_left() {
        let mut world = World::new(&queued(3, Some(2)));
        assert_eq!((world.admit("g").admit("g-2").evict("g").live().as_str(), world.quota()), ("0! 1! 2+!", (3, 0)));
        assert_eq!(world.exit("worker-0 worker-2", 0).quota(), (2, 0));
        assert_eq!((world.exit("worker-1", 143).quota(), world.state()), ((0, 1), State::Queuing));
        assert_eq!(world.admit("g").live(), "1");
    }

    #[test]
    fn a_job_that_has_ended_holds_the_quota_of_the_pods_that_it_leaves_running() {
        let mut world = World::new(&with_master(queued(2, None)));
        assert_eq!((world.admit("g").live().as_str(), world.quota()), ("m", (3, 0)));
        world.edit(&json!({"metadata": {"annotations": {"aimaster": "ready"}}})).exit("worker-0 worker-1", 0);
        assert_eq!((world.state(), world.quota()), (State::Succeeded, (1, 0)));
        assert_eq!(world.evict("g").exit("aimaster-0", 143).quota(), (0, 0));
    }

    #[test]
    fn pods_give_way_even_when_their_job_has_left_its_queue_or_is_being_deleted() {
        let mut world = World::new(&queued(4, Some(2)));
        world.admit("g").admit("g-2 g-3").exit("worker-0", 1).edit(&json!({"metadata": {"labels": null}}));
        assert_eq!(world.evict("g-2").live(), "1 2+! 3+");

        world.workload("g").evict(&Eviction::new(reason::PREEMPTED, ""), START);
        let pods: Vec<_> = world.pods.values().map(|pod| Member::of(pod, None, false, START)).collect();
        let steps = retire(&pods, &world.workloads.values().collect::<Vec<_>>()).steps;
        assert_eq!(steps, [Step::DeletePod(&world.pods["worker-1"].metadata)]);
    }

    #[test]
    fn a_deactivated_opportunist_is_not_asked_for_again_and_the_gang_runs_its_index() {
        let mut world = World::new(&queued(2, Some(1)));
        world.admit("g").workload("g-1").spec.active = false;
        assert!(!world.settle().workload("g-1").spec.active);
        assert_eq!((world.exit("worker-0", 0).live().as_str(), world.workloads.len()), ("1", 1));
    }

    #[test]
    fn a_larger_template_needs_a_new_admission_and_another_image_does_not() {
        let with = |template: Value| json!({"spec": {"elasticBatchReplicaSpecs": {"Worker": {"template": template}}}});
        let (mut world, mut other_image) = (World::new(&queued(2, None)), template(1));
        other_image["spec"]["containers"][0]["image"] = "new".into();
        assert_eq!(world.admit("g").edit(&with(other_image)).live(), "0 1");
        assert_eq!(world.edit(&with(template(9))).live(), "0! 1!");
        assert_eq!(world.exit("worker-0 worker-1", 143).quota(), (0, 2));
        assert!(world.workload("g").spec.pod_sets[0].template.get().contains('9'));
    }

    #[test]
    fn beside_another_scheduler_only_the_minimum_runs_and_the_job_says_so() {
        let mut world = World::new(&queued(4, Some(2)));
        world.is_elastic = false;
        assert_eq!((world.admit("g").exit("worker-0", 0).live().as_str(), world.quota()), ("1 2", (2, 0)));
        assert_eq!(
            (world.job.status.conditions[0].reason.as_deref(), world.state()),
            (Some("QueueControllerOff"), State::Running)
        );
    }
}
