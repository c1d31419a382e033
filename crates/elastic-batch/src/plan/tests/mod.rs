mod aimaster;
mod running;
mod with_quota;

use std::collections::BTreeMap;

use berth_api::{
    elastic::{ElasticBatchJob, KIND, Role, State},
    kueue::{Admission, ClusterQueueSpec, Eviction, PodSet, PodSetAssignment, names::reason},
    pod::Pod,
};
use berth_workload::{self as workload, Request};
use jiff::SignedDuration;
use serde_json::{Value, json};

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
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
struct World {
    job: ElasticBatchJob,
    pods: BTreeMap<String, Pod>,
    workloads: BTreeMap<String, Workload>,
    now: Timestamp,
    wake: Option<Timestamp>,
    sick: &'static str,
    is_elastic: bool,
    has_service: bool,
    has_lost_flavor: bool,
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
            has_lost_flavor: false,
            has_service,
            is_deleted,
        };
        world.settle();
        world
    }

    fn request(&self) -> Option<Request> {
        let queue = self.job.metadata.label("kueue.x-k8s.io/queue-name")?;
        let mut gang = Request::default();
        (gang.metadata.name, gang.spec.queue_name) = ("g".to_owned(), queue.to_owned());
        gang.metadata.finalizers = vec![berth_api::kueue::names::RESOURCE_IN_USE.to_owned()];
        gang.metadata.owner_references = vec![self.job.metadata.as_controller(&KIND)];
        for role in Role::ALL.into_iter().filter(|&role| self.job.spec.replica(role).is_some()) {
            let template = render::template(&self.job, role, &Config::default()).unwrap();
            gang.spec.pod_sets.push(PodSet::new(role.label().to_owned(), (&template).into(), 0));
        }
        Some(gang)
    }

    /// Plans until nothing is left to do. Each plan is first carried out as far as its status, as after a crash.
    fn settle(&mut self) -> &mut Self {
        for crashes in [true, false].into_iter().cycle().take(40) {
            let (job, pods, workloads) = (self.job.clone(), self.pods.clone(), self.workloads.clone());
            let pods =
                pods.iter().map(|(name, pod)| Member::of(pod, Some(&job), name == self.sick, self.now)).collect();
            let admitted = workloads.iter().filter(|(_, workload)| workload.is_admitted() && self.has_lost_flavor);
            let flavorless = admitted.map(|(name, _)| name.as_str()).collect();
            let (errors, workloads) = (check(&job).errors, workloads.values().collect());
            let (has_service, is_elastic) = (self.has_service, self.is_elastic);
            let seen = Observed {
                job: &job,
                errors,
                password: None,
                request: self.request(),
                pods,
                workloads,
                flavorless,
                has_service,
                is_elastic,
            };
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
                if let Some(workload) = under {
                    charge(&mut pod, workload);
                }
                assert!(self.pods.insert(name[2..].to_owned(), pod).is_none(), "{name} exists");
            }
            Step::DeletePod(pod) => {
                self.pod(&pod.name[2..]).metadata.deletion_timestamp = serde_json::from_value(json!(now)).ok()
            }
            Step::RemoveFinalizers(pod) => self.pod(&pod.name[2..]).metadata.finalizers.clear(),
            Step::Adopt(pod) => {
                self.pod(&pod.name[2..]).metadata.owner_references = vec![self.job.metadata.as_controller(&KIND)]
            }
            Step::Transfer(pod, to) => charge(self.pod(&pod.name[2..]), to),
            Step::CreateService => self.has_service = true,
            Step::Workload(step) => self.write(step),
            Step::DeleteJob => self.is_deleted = true,
        }
    }

    fn write(&mut self, step: workload::Step) {
        use workload::Step::{Create, Discard, Reclaim, RemoveFinalizer, SetStatus, Update};
        match step {
            Create(new) | SetStatus(new, _) => drop(self.workloads.insert(new.metadata.name.clone(), *new)),
            Update(old, patch) => {
                let mut spec = json!(self.workload(&old.name).spec);
                json_patch::merge(&mut spec, &patch["spec"]);
                self.workload(&old.name).spec = berth_api::decode(&spec.to_string()).unwrap();
            }
            Reclaim(workload, pods) => self.workload(&workload.name).status.reclaimable_pods = pods,
            RemoveFinalizer(workload) => self.workload(&workload.name).metadata.finalizers.clear(),
            Discard(workload) => drop(self.workloads.remove(&workload.name)),
            other => panic!("{other:?}"),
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

    /// There is a reconcile only if the last one asked for it.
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
