//! The pod sets of well-known kinds, and the paths that lead to them.

use serde_json::{Value, json};

use super::{
    names::ANNOTATION_PREFIX,
    train_job::{self, LAUNCHER, NODE},
};
use crate::{
    Labels, kinds,
    kueue::TopologyRequest,
    pod::{
        names::{JOB_INDEX, REPLICA_INDEX},
        replica::{GROUP_INDEX, WORKER_INDEX},
    },
};

const POD_INDEX: &str = "tas-pod-index-label";
const SUB_GROUP_INDEX: &str = "tas-sub-group-index-label";
const SUB_GROUP_COUNT: &str = "tas-sub-group-count";
const SUBMITTER: &str = "template.spec.submitterPodTemplate";

/// A pod set, with all that is known of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Role {
    pub path: String,
    /// The most pods that it can have at once, which is what quota is charged for.
    pub count: i32,
    /// The fewest with which it is healthy.
    pub least: i32,
    pub annotations: Labels,
    /// What the object's own count says, which a declaration may repeat. Nothing for a pod that a declaration may
    /// leave out.
    pub(super) nominal: Option<i32>,
    /// The containers that the object's controller adds to each pod.
    pub(super) added: Vec<Value>,
}

impl Role {
    pub(super) fn new(path: impl Into<String>, count: i32) -> Self {
        Self {
            path: path.into(),
            count,
            least: count,
            annotations: Labels::new(),
            nominal: Some(count),
            added: Vec::new(),
        }
    }

    fn annotated(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(format!("{ANNOTATION_PREFIX}{key}"), value.to_owned());
        self
    }

    /// How its pods are numbered, if its annotations say.
    pub fn ranks(&self) -> Option<TopologyRequest> {
        let read = |key: &str| self.annotations.get(&format!("{ANNOTATION_PREFIX}{key}"));
        Some(TopologyRequest {
            sub_group_index_label: read(SUB_GROUP_INDEX).cloned(),
            sub_group_count: read(SUB_GROUP_COUNT).and_then(|count| count.parse().ok()),
            ..TopologyRequest::ranked_by(read(POD_INDEX)?)
        })
    }

    /// The JSON pointer to the pod template, unless the path is malformed.
    pub fn pointer(&self) -> Option<String> {
        pointer(&self.path)
    }
}

/// A path is `template`, which stands for the object, and then `.field` or `[index]` steps.
fn pointer(path: &str) -> Option<String> {
    let (mut rest, mut pointer) = (path.strip_prefix("template")?, String::new());
    while !rest.is_empty() {
        let step;
        (step, rest) = match rest.strip_prefix('.') {
            Some(rest) => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
            None => rest.strip_prefix('[')?.split_once(']').filter(|(index, _)| index.parse::<usize>().is_ok())?,
        };
        if step.is_empty() {
            return None;
        }
        pointer = format!("{pointer}/{}", step.replace('~', "~0").replace('/', "~1"));
    }
    Some(pointer)
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value} must be a whole number that is not negative")]
pub struct CountError {
    pub path: String,
    value: Value,
}

/// Nothing if the kind is not well known.
pub fn infer(api_version: &str, kind: &str, object: &Value) -> Option<Result<Vec<Role>, CountError>> {
    let object = Reader(object);
    Some(match (api_version, kind) {
        ("v1", "Pod") => Ok(vec![Role::new("template", 1)]),
        ("apps/v1", "Deployment" | "StatefulSet") => object.replicated("template.spec").map(|role| vec![role]),
        ("batch/v1", "Job") => object.job("template.spec").map(|role| vec![role]),
        ("jobset.x-k8s.io/v1alpha2", "JobSet") => object.job_set(),
        ("kubeflow.org/v1", "PyTorchJob") => object.pytorch_job(),
        ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet") => object.leader_worker_set(),
        ("ray.io/v1", "RayCluster") => object.ray_cluster("template.spec"),
        ("ray.io/v1", "RayJob") => object.ray_job(),
        ("trainer.kubeflow.org/v1alpha1", "TrainJob") => object.train_job(),
        _ => return None,
    })
}

/// Spells out the pods of a TrainJob, or the submitter that a RayJob would get by default, so that they can be charged
/// and tracked. Returns the start of their paths.
pub(super) fn add_implied_template(api_version: &str, kind: &str, object: &mut Value) -> Option<String> {
    if kinds::TRAIN_JOB.is(api_version, kind) {
        return train_job::add_patch(object);
    }
    let job = Reader(object);
    if (api_version, kind) != ("ray.io/v1", "RayJob") || !job.has_submitter() || job.has(SUBMITTER) {
        return None;
    }
    let image = job.at("template.spec.rayClusterSpec.headGroupSpec.template.spec.containers[0].image").as_str()?;
    let mut container = submitter();
    container["image"] = image.into();
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
    object.get_mut("spec")?.as_object_mut()?.insert("submitterPodTemplate".into(), template);
    Some(SUBMITTER.to_owned())
}

/// The container that submits a RayJob's work, at its default size.
fn submitter() -> Value {
    let resources = json!({"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
    json!({"name": "ray-job-submitter", "resources": resources})
}

/// The container that scales a Ray cluster, with the resources that the cluster gives it, if any.
fn autoscaler(resources: &Value) -> Value {
    let size = json!({"cpu": "500m", "memory": "512Mi"});
    let resources = if resources.is_object() { resources.clone() } else { json!({"requests": size, "limits": size}) };
    json!({"name": "autoscaler", "resources": resources})
}

struct Reader<'a>(&'a Value);

impl Reader<'_> {
    fn at(&self, path: &str) -> &Value {
        pointer(path).and_then(|pointer| self.0.pointer(&pointer)).unwrap_or(&Value::Null)
    }

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    fn items(&self, path: String) -> impl Iterator<Item = String> {
        (0..self.at(&path).as_array().map_or(0, Vec::len)).map(move |i| format!("{path}[{i}]"))
    }

    fn count(&self, parent: &str, field: &str) -> Result<Option<i32>, CountError> {
        match &self.at(parent)[field] {
            Value::Null => Ok(None),
            value => match value.as_u64().map(i32::try_from) {
                Some(Ok(count)) => Ok(Some(count)),
                _ => Err(CountError { path: format!("{parent}.{field}"), value: value.clone() }),
            },
        }
    }

    fn replicated(&self, spec: &str) -> Result<Role, CountError> {
        Ok(Role::new(format!("{spec}.template"), self.count(spec, "replicas")?.unwrap_or(1)))
    }

    fn job(&self, spec: &str) -> Result<Role, CountError> {
        let parallelism = self.count(spec, "parallelism")?.unwrap_or(1);
        let count = parallelism.min(self.count(spec, "completions")?.unwrap_or(parallelism));
        Ok(Role::new(format!("{spec}.template"), count).annotated(POD_INDEX, JOB_INDEX))
    }

    fn job_set(&self) -> Result<Vec<Role>, CountError> {
        let role = |jobs: String| {
            let (job, replicas) = (self.job(&format!("{jobs}.template.spec"))?, self.count(&jobs, "replicas")?);
            let count = job.count.saturating_mul(replicas.unwrap_or(1));
            let least = if self.has(&format!("{jobs}.dependsOn[0]")) { 0 } else { count };
            Ok(Role { count, least, nominal: Some(count), ..job }
                .annotated(SUB_GROUP_INDEX, "jobset.sigs.k8s.io/job-index")
                .annotated(SUB_GROUP_COUNT, &replicas.unwrap_or(1).to_string()))
        };
        self.items("template.spec.replicatedJobs".into()).map(role).collect()
    }

    fn pytorch_job(&self) -> Result<Vec<Role>, CountError> {
        let specs = ["Master", "Worker"].map(|role| format!("template.spec.pytorchReplicaSpecs.{role}"));
        let role = |spec: &String| Ok(self.replicated(spec)?.annotated(POD_INDEX, REPLICA_INDEX));
        specs.iter().filter(|spec| self.has(spec)).map(role).collect()
    }

    fn leader_worker_set(&self) -> Result<Vec<Role>, CountError> {
        const GROUP: &str = "template.spec.leaderWorkerTemplate";
        let replicas = self.count("template.spec", "replicas")?.unwrap_or(1);
        let size = self.count(GROUP, "size")?.unwrap_or(1).max(1);
        let leaders = Role::new(format!("{GROUP}.leaderTemplate"), replicas).annotated(POD_INDEX, GROUP_INDEX);
        let has_leaders = self.has(&leaders.path);
        let count = replicas.saturating_mul(size - i32::from(has_leaders));
        let least = if self.at("template.spec.startupPolicy") == "LeaderReady" { 0 } else { count };
        // AppWrapper's and Kueue's own samples declare `size` for the workers, however many there are.
        let workers = Role { least, nominal: Some(size), ..Role::new(format!("{GROUP}.workerTemplate"), count) };
        if has_leaders {
            return Ok(vec![leaders, workers]);
        }
        let workers = workers.annotated(POD_INDEX, WORKER_INDEX).annotated(SUB_GROUP_INDEX, GROUP_INDEX);
        Ok(vec![workers.annotated(SUB_GROUP_COUNT, &replicas.to_string())])
    }

    fn train_job(&self) -> Result<Vec<Role>, CountError> {
        const TRAINER: &str = "template.spec.trainer";
        // The runtime's default is out of sight.
        let unstated = || CountError { path: format!("{TRAINER}.numNodes"), value: Value::Null };
        let nodes = self.count(TRAINER, "numNodes")?.ok_or_else(unstated)?;
        let jobs: Vec<_> = train_job::replicated_jobs(self.0).into_iter().flat_map(|jobs| self.items(jobs)).collect();
        let name = |job: &str| self.at(job)["name"].as_str().unwrap_or_default();
        let trains = |job: &str| [NODE, LAUNCHER].contains(&name(job));
        let nodes = if jobs.iter().any(|job| name(job) == LAUNCHER) { (nodes - 1).max(1) } else { nodes };
        let has_stages = !jobs.iter().all(|job| trains(job));
        let role = |job: &String| {
            let count = if name(job) == NODE { nodes } else { 1 };
            let container = match &self.at(TRAINER)["resourcesPerNode"] {
                _ if !trains(job) => json!({"name": name(job)}),
                Value::Null => json!({"name": NODE}),
                resources => json!({"name": NODE, "resources": resources}),
            };
            let role = Role::new(format!("{job}.template.spec.template"), count).annotated(POD_INDEX, JOB_INDEX);
            Role { least: if has_stages { 0 } else { count }, nominal: None, added: vec![container], ..role }
        };
        Ok(jobs.iter().map(role).collect())
    }

    fn ray_cluster(&self, spec: &str) -> Result<Vec<Role>, CountError> {
        let scales = self.at(spec)["enableInTreeAutoscaling"] == true;
        let workers = |group: String| {
            let (role, hosts) = (self.replicated(&group)?, self.count(&group, "numOfHosts")?.unwrap_or(1).max(1));
            // KubeRay runs minReplicas if replicas is lower.
            let floor = self.count(&group, "minReplicas")?.unwrap_or(0);
            let (mut least, mut most) = (role.count.max(floor), role.count.max(floor));
            if scales {
                least = floor;
                // The largest number is the CRD's default, and means no bound.
                most = self.count(&group, "maxReplicas")?.filter(|most| *most < i32::MAX).unwrap_or(most);
            }
            Ok(Role { count: most.saturating_mul(hosts), least: least.min(most).saturating_mul(hosts), ..role })
        };
        let head = Some(format!("{spec}.headGroupSpec.template")).filter(|head| self.has(head));
        let added = Vec::from_iter(scales.then(|| autoscaler(&self.at(spec)["autoscalerOptions"]["resources"])));
        let head = head.map(|path| Ok(Role { added, ..Role::new(path, 1) }));
        head.into_iter().chain(self.items(format!("{spec}.workerGroupSpecs")).map(workers)).collect()
    }

    fn ray_job(&self) -> Result<Vec<Role>, CountError> {
        let mut roles = self.ray_cluster("template.spec.rayClusterSpec")?;
        if let Some(head) = roles.iter_mut().find(|role| role.path.ends_with(".headGroupSpec.template")) {
            head.added.extend((self.at("template.spec.submissionMode") == "SidecarMode").then(submitter));
        }
        if self.has_submitter() && self.has(SUBMITTER) {
            // It starts only once the cluster is up.
            roles.push(Role { least: 0, nominal: None, ..Role::new(SUBMITTER, 1) });
        }
        Ok(roles)
    }

    fn has_submitter(&self) -> bool {
        matches!(self.at("template.spec.submissionMode").as_str(), None | Some("K8sJobMode"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_path_is_fields_and_indexes_after_the_word_template() {
        for (path, want) in [("template", ""), ("template.a[0][12].b/c", "/a/0/12/b~1c")] {
            assert_eq!(pointer(path).unwrap(), want);
        }
        for path in ["", "spec", "templates", "template.", "template..a", "template[a]", "template[-1]", "template[0"] {
            assert_eq!(pointer(path), None, "{path}");
        }
    }

    #[test]
    fn each_well_known_kind_has_its_pod_sets() {
        let pods = json!({"template": {}});
        let group = json!({"replicas": 2, "numOfHosts": 2, "minReplicas": 1, "maxReplicas": 5});
        let jobs = json!({"replicas": 2, "template": {"spec": {"parallelism": 3}}});
        let cases = [
            ("v1/Pod", json!({}), " 1..1"),
            ("apps/v1/Deployment", json!({}), ".spec.template 1..1"),
            ("apps/v1/StatefulSet", json!({"replicas": 0}), ".spec.template 0..0"),
            ("batch/v1/Job", json!({"parallelism": 2, "completions": 9}), ".spec.template 2..2"),
            ("batch/v1/Job", json!({"parallelism": 9, "completions": 3}), ".spec.template 3..3"),
            (
                "jobset.x-k8s.io/v1alpha2/JobSet",
                json!({"replicatedJobs": [jobs, {"dependsOn": [{}]}]}),
                ".spec.replicatedJobs[0].template.spec.template 6..6, .spec.replicatedJobs[1].template.spec.template 0..1",
            ),
            (
                "kubeflow.org/v1/PyTorchJob",
                json!({"pytorchReplicaSpecs": {"Worker": {"replicas": 4}, "Master": {}}}),
                ".spec.pytorchReplicaSpecs.Master.template 1..1, .spec.pytorchReplicaSpecs.Worker.template 4..4",
            ),
            (
                "ray.io/v1/RayCluster",
                json!({"headGroupSpec": pods, "workerGroupSpecs": [group]}),
                ".spec.headGroupSpec.template 1..1, .spec.workerGroupSpecs[0].template 4..4",
            ),
            (
                "ray.io/v1/RayJob",
                json!({"rayClusterSpec": {"enableInTreeAutoscaling": true, "workerGroupSpecs": [group]}, "submitterPodTemplate": {}}),
                ".spec.rayClusterSpec.workerGroupSpecs[0].template 2..10, .spec.submitterPodTemplate 0..1",
            ),
            (
                "ray.io/v1/RayCluster",
                json!({"workerGroupSpecs": [{"replicas": 0, "minReplicas": 5}, {"replicas": 3, "numOfHosts": 0}]}),
                ".spec.workerGroupSpecs[0].template 5..5, .spec.workerGroupSpecs[1].template 3..3",
            ),
            (
                "ray.io/v1/RayCluster",
                json!({"enableInTreeAutoscaling": true, "workerGroupSpecs": [{"replicas": 0, "minReplicas": 5}]}),
                ".spec.workerGroupSpecs[0].template 5..5",
            ),
            ("ray.io/v1/RayJob", json!({"submissionMode": "HTTPMode", "submitterPodTemplate": {}}), ""),
            (
                "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet",
                json!({"replicas": 2, "leaderWorkerTemplate": {"size": 3, "leaderTemplate": {}}}),
                ".spec.leaderWorkerTemplate.leaderTemplate 2..2, .spec.leaderWorkerTemplate.workerTemplate 4..4",
            ),
            (
                "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet",
                json!({"replicas": 2, "startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"size": 3}}),
                ".spec.leaderWorkerTemplate.workerTemplate 0..6",
            ),
        ];
        for (kind, spec, want) in cases {
            let (api_version, kind) = kind.rsplit_once('/').unwrap();
            let roles = infer(api_version, kind, &json!({"spec": spec})).unwrap().unwrap();
            let show = |role: &Role| format!("{} {}..{}", &role.path["template".len()..], role.least, role.count);
            assert_eq!(roles.iter().map(show).collect::<Vec<_>>().join(", "), want, "{kind}");
        }
        assert_eq!(infer("v1", "Service", &json!({})), None);
    }

    proptest! {
        #[test]
        fn a_path_leads_to_the_place_that_it_spells(steps in prop::collection::vec(("[a-b~/é0\\]]{1,3}", 0..6_usize), 0..6)) {
            let (mut object, mut path) = (json!("here"), String::new());
            for (field, index) in steps {
                (object, path) = match index {
                    0..3 => ((0..index).map(Value::from).chain([object]).collect(), format!("[{index}]{path}")),
                    _ => (json!({&field: object}), format!(".{field}{path}")),
                };
            }
            let reader = Reader(&object);
            prop_assert_eq!(reader.at(&format!("template{path}")), "here");
        }

        #[test]
        fn any_text_is_refused_or_gives_a_pointer_with_no_empty_step(text in r"(template)?(\PC|[.\[\]0-9]){0,10}") {
            prop_assert!(pointer(&text).is_none_or(|pointer| pointer.split('/').skip(1).all(|step| !step.is_empty())));
        }
    }
}
