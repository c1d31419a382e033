//! The pods and the Service that a job is made of.

use berth_api::{
    DecodeError, Kind, Meta,
    elastic::{
        ElasticBatchJob, KIND, Role,
        names::{MAIN_CONTAINER, PROTECTOR_FINALIZER, TRACKING_FINALIZER, annotation, label},
    },
    json::{self, TypeError},
    kueue,
};
use serde_json::{Value, json};

use crate::{
    Config,
    git_sync::{GitSync, StoredPasswordError},
};

pub(crate) const SERVICE: Kind = Kind::new("v1", "Service", "services");
const PORT_NAME: &str = "elstcbatch-port";
const DEFAULT_PORT: u32 = 23456;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RenderError {
    #[error(transparent)]
    ReadGitSync(#[from] DecodeError),
    #[error(transparent)]
    Password(#[from] StoredPasswordError),
    #[error(transparent)]
    EditTemplate(#[from] TypeError),
    #[error("spec.containers: is empty")]
    NoContainers,
}

pub(crate) fn pod_name(job: &str, role: Role, index: u32) -> String {
    format!("{job}-{}-{index}", role.label())
}

/// The reverse of [`pod_name`].
pub(crate) fn replica_in(pod: &str, job: &str) -> Option<(Role, u32)> {
    let (role, index) = pod.strip_prefix(job)?.strip_prefix('-')?.split_once('-')?;
    Role::ALL.into_iter().find(|each| each.label() == role).zip(index.parse().ok())
}

/// That of the AIMaster's pod, as far as a Service's name allows: it has no dots, and starts with a letter.
pub(crate) fn service_name(job: &Meta) -> String {
    let name = pod_name(&job.name, Role::Master, 0).replace('.', "-");
    if name.starts_with(|first: char| first.is_ascii_digit()) {
        format!("j{}", &name[name.len().saturating_sub(62)..])
    } else {
        name
    }
}

pub(crate) fn labels(job: &Meta, role: Role) -> [(&'static str, &str); 3] {
    [(label::GROUP_NAME, "inference.kubedl.io"), (label::JOB_NAME, &job.name), (label::REPLICA_TYPE, role.label())]
}

/// What all the pods of a role have in common, which is all that their quota depends on.
pub(crate) fn template(job: &ElasticBatchJob, role: Role, config: &Config) -> Result<Value, RenderError> {
    let written = job.spec.replica(role).and_then(|spec| spec.template.clone()).unwrap_or_default().to_value();
    let metadata = ["labels", "annotations"]
        .into_iter()
        .filter_map(|field| Some((field, written["metadata"].get(field)?.clone())));
    let mut template = json!({"metadata": metadata.collect::<Value>(), "spec": written["spec"]});
    if let Some(git) = GitSync::of(&job.metadata)? {
        git.add_to(&mut template, &config.git_sync_image)?;
    }
    let (spec, policy) = (json::object(&mut template, &["spec"])?, job.spec.restart_policy(role));
    spec.insert("restartPolicy".into(), if policy == "ExitCode" { "Never" } else { policy }.into());
    if uses_host_network(&job.metadata) {
        spec.extend([("hostNetwork".into(), true.into()), ("dnsPolicy".into(), "ClusterFirstWithHostNet".into())]);
    }
    Ok(template)
}

pub(crate) fn pod(job: &ElasticBatchJob, role: Role, index: u32, config: &Config) -> Result<Value, RenderError> {
    if let Some(password) = GitSync::stored_password(&job.metadata) {
        return Err(password.into());
    }
    let (mut pod, meta) = (template(job, role, config)?, &job.metadata);
    let spot = job.spec.replica(role).and_then(|spec| spec.spot_replica_spec.as_ref());
    let from_end = i64::from(job.spec.replicas(role)) - i64::from(index);
    let spot = spot.filter(|spot| from_end <= spot.spot_replica_number.unwrap_or(0).into());
    if let Some(spot) = spot {
        json::object(&mut pod, &["spec"])?.insert("priorityClassName".into(), json!(spot.priority_class_name));
    }

    let (all, number) = (json::object(&mut pod, &["metadata", "labels"])?, index.to_string());
    all.extend(spot.iter().flat_map(|spot| &spot.labels).flatten().map(|(key, value)| (key.clone(), json!(value))));
    let own = labels(meta, role).into_iter().chain([(label::REPLICA_INDEX, number.as_str())]);
    let own = own.chain((role == Role::Master).then_some((label::JOB_ROLE, "master")));
    all.extend(own.map(|(key, value)| (key.to_owned(), value.into())));
    // It would have the pod queued a second time.
    all.remove(kueue::names::label::MANAGED);

    let attempt = if role == Role::Worker { job.status.failures(index) } else { 0 };
    let annotations = json::object(&mut pod, &["metadata", "annotations"])?;
    annotations.remove(kueue::names::annotation::WORKLOAD);
    annotations.remove(kueue::names::annotation::SUBMITTER);
    annotations.insert(annotation::ATTEMPT.into(), attempt.to_string().into());
    let is_protected = role == Role::Worker && meta.annotation(annotation::ERROR_MONITORING) == Some("true");
    pod["metadata"]["finalizers"] =
        [TRACKING_FINALIZER].into_iter().chain(is_protected.then_some(PROTECTOR_FINALIZER)).collect();
    pod["metadata"]["ownerReferences"] = json!([meta.as_controller(&KIND)]);

    let containers = json::list(&mut pod, &["spec", "containers"])?;
    for container in containers.iter_mut() {
        json::object(container, &[])?.entry("terminationMessagePolicy").or_insert("FallbackToLogsOnError".into());
    }
    let main = main_position(containers);
    let main = containers.get_mut(main).ok_or(RenderError::NoContainers)?;
    json::list(main, &["env"])?.extend(variables(job, role, index, config));
    open_port(main, role, uses_host_network(meta).then(|| host_port(meta, role, index, config)))?;
    pod["metadata"]["annotations"][annotation::MAIN_CONTAINER] = main["name"].clone();
    Ok(pod)
}

pub(crate) fn service(job: &ElasticBatchJob, config: &Config) -> Value {
    let labels: Value = labels(&job.metadata, Role::Master).into_iter().collect();
    json!({
        "metadata": {"labels": labels, "ownerReferences": [job.metadata.as_controller(&KIND)]},
        "spec": {
            "clusterIP": "None",
            "selector": labels,
            // The handshake says when the AIMaster is ready. By then its name must resolve.
            "publishNotReadyAddresses": true,
            "ports": [{"name": PORT_NAME, "port": master_port(job, config)}],
        },
    })
}

fn uses_host_network(job: &Meta) -> bool {
    job.annotation(annotation::NETWORK_MODE) == Some("host")
}

fn main_position(containers: &[Value]) -> usize {
    containers.iter().position(|container| container["name"] == MAIN_CONTAINER).unwrap_or(0)
}

fn host_port(job: &Meta, role: Role, index: u32, config: &Config) -> u32 {
    config.host_port(&job.uid, if role == Role::Master { 0 } else { index + 1 })
}

fn master_port(job: &ElasticBatchJob, config: &Config) -> u64 {
    if uses_host_network(&job.metadata) {
        return host_port(&job.metadata, Role::Master, 0, config).into();
    }
    let template = job.spec.replica(Role::Master).and_then(|spec| spec.template.clone()).unwrap_or_default().to_value();
    let main = template["spec"]["containers"].as_array().and_then(|all| all.get(main_position(all)));
    let declared = main.and_then(|main| main["ports"].as_array()?.iter().find(|port| port["name"] == PORT_NAME));
    declared.and_then(|port| port["containerPort"].as_u64()).unwrap_or(DEFAULT_PORT.into())
}

/// The AIMaster always has the port; a worker only if it declares one of that name.
fn open_port(container: &mut Value, role: Role, on_host: Option<u32>) -> Result<(), TypeError> {
    let declared = container["ports"].as_array().and_then(|all| all.iter().position(|port| port["name"] == PORT_NAME));
    if declared.is_none() && role == Role::Worker {
        return Ok(());
    }
    let ports = json::list(container, &["ports"])?;
    let i = declared.unwrap_or_else(|| {
        ports.push(json!({"name": PORT_NAME, "containerPort": DEFAULT_PORT}));
        ports.len() - 1
    });
    if let Some(port) = on_host {
        (ports[i]["containerPort"], ports[i]["hostPort"]) = (port.into(), port.into());
    }
    Ok(())
}

fn variables(job: &ElasticBatchJob, role: Role, index: u32, config: &Config) -> impl Iterator<Item = Value> {
    let meta = &job.metadata;
    let task = format!(r#"{{"task":{{"type":"worker","index":{index}}},"environment":"cloud"}}"#);
    let mut all = match role {
        Role::Master => {
            vec![
                ("JOB_NAME", meta.name.clone()),
                ("NAMESPACE", meta.namespace.clone()),
                ("JOB_TYPE", "ELASTICBATCH".into()),
            ]
        }
        Role::Worker => vec![
            // The second letter is a lower-case L. Existing images read it so.
            ("ElASTICBATCH_CONFIG", task.clone()),
            ("ELASTICBATCH_CONFIG", task),
            ("WORKER_INDEX", index.to_string()),
            ("WORKER_COUNT", job.spec.replicas(role).to_string()),
        ],
    };
    if role == Role::Worker && job.spec.replica(Role::Master).is_some() {
        all.push(("AIMASTER_HOST", format!("{}.{}.svc", service_name(meta), meta.namespace)));
        all.push(("AIMASTER_PORT", master_port(job, config).to_string()));
    }
    all.into_iter().map(|(name, value)| json!({"name": name, "value": value}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::{job, with_master};

    fn rendered(job: &ElasticBatchJob, role: Role, index: u32) -> Value {
        pod(job, role, index, &Config::default()).unwrap()
    }

    fn env(container: &Value) -> Vec<String> {
        let each = |variable: &Value| {
            format!("{}={}", variable["name"].as_str().unwrap(), variable["value"].as_str().unwrap())
        };
        container["env"].as_array().unwrap().iter().map(each).collect()
    }

    #[test]
    fn a_worker_is_told_its_index_and_where_the_aimaster_is() {
        let job = job(&with_master(json!({})));
        let (worker, master) = (rendered(&job, Role::Worker, 3), rendered(&job, Role::Master, 0));
        let want = [
            r#"ElASTICBATCH_CONFIG={"task":{"type":"worker","index":3},"environment":"cloud"}"#,
            r#"ELASTICBATCH_CONFIG={"task":{"type":"worker","index":3},"environment":"cloud"}"#,
            "WORKER_INDEX=3",
            "WORKER_COUNT=4",
            "AIMASTER_HOST=j-aimaster-0.team.svc",
            "AIMASTER_PORT=23456",
        ];
        assert_eq!(env(&worker["spec"]["containers"][0]), want);
        let labels = json!({"group-name": "inference.kubedl.io", "job-name": "j", "replica-type": "worker", "replica-index": "3"});
        assert_eq!(json!([worker["metadata"]["labels"], worker["spec"]["restartPolicy"]]), json!([labels, "Never"]));
        assert_eq!(worker["spec"]["containers"][0]["ports"], Value::Null);

        assert_eq!(env(&master["spec"]["containers"][0]), ["JOB_NAME=j", "NAMESPACE=team", "JOB_TYPE=ELASTICBATCH"]);
        assert_eq!(
            master["spec"]["containers"][0]["ports"],
            json!([{"name": "elstcbatch-port", "containerPort": 23456}])
        );
        assert_eq!(master["metadata"]["labels"]["job-role"], "master");
    }

    #[test]
    fn the_highest_indexes_are_the_spot_replicas() {
        let spot = json!({"spotReplicaNumber": 1, "priorityClassName": "cheap", "labels": {"spot": "yes"}});
        let job = job(&json!({"spec": {"elasticBatchReplicaSpecs": {"Worker": {"spotReplicaSpec": spot}}}}));
        let marks = |pod: Value| json!([pod["spec"]["priorityClassName"], pod["metadata"]["labels"]["spot"]]);
        assert_eq!(
            [2, 3].map(|i| marks(rendered(&job, Role::Worker, i))),
            [json!([null, null]), json!(["cheap", "yes"])]
        );
    }

    #[test]
    fn on_the_host_network_the_workers_are_told_the_port_that_was_drawn() {
        let job = job(&with_master(json!({"metadata": {"annotations": {annotation::NETWORK_MODE: "host"}}})));
        let (worker, master) = (rendered(&job, Role::Worker, 0), rendered(&job, Role::Master, 0));
        let port = &master["spec"]["containers"][0]["ports"][0];
        assert!(
            (20_000..30_000).contains(&port["hostPort"].as_u64().unwrap()) && port["containerPort"] == port["hostPort"]
        );
        assert_eq!(env(&worker["spec"]["containers"][0])[5], format!("AIMASTER_PORT={}", port["hostPort"]));
        assert_eq!(
            json!([worker["spec"]["hostNetwork"], worker["spec"]["dnsPolicy"]]),
            json!([true, "ClusterFirstWithHostNet"])
        );
    }

    #[test]
    fn git_sync_fetches_into_a_folder_that_every_container_mounts() {
        let git = r#"{"source": "https://example.com/team/model.git", "branch": "main", "sshFile": "unused"}"#;
        let spec = rendered(&job(&json!({"metadata": {"annotations": {annotation::GIT_SYNC: git}}})), Role::Worker, 0)
            ["spec"]
            .take();
        let want = "REPO=https://example.com/team/model.git ONE_TIME=true MAX_SYNC_FAILURES=3 BRANCH=main ROOT=/code DEST=model";
        assert_eq!(env(&spec["initContainers"][0]).join(" ").replace("GIT_SYNC_", ""), want);
        assert_eq!(spec["initContainers"][0]["resources"], spec["containers"][0]["resources"]);
        assert_eq!(
            spec["containers"][0]["volumeMounts"],
            json!([{"name": "git-sync", "mountPath": "model", "subPath": "model"}])
        );
    }

    #[test]
    fn a_job_that_was_stored_with_a_password_does_not_fail_and_gets_no_pod() {
        let git = r#"{"source": "https://example.com/model.git", "password": "hunter2"}"#;
        let job = job(&json!({"metadata": {"annotations": {annotation::GIT_SYNC: git}}}));
        assert!(crate::check::check(&job).errors.is_empty());
        assert!(pod(&job, Role::Worker, 0, &Config::default()).unwrap_err().to_string().contains("passwordSecret"));
    }

    #[test]
    fn any_job_name_gives_a_valid_service_name() {
        let name = |job: &str| service_name(&Meta { name: job.to_owned(), ..Meta::default() });
        assert_eq!(["a", "v1.2", "7b"].map(name), ["a-aimaster-0", "v1-2-aimaster-0", "j7b-aimaster-0"]);
        assert!(berth_api::syntax::dns_label(&name(&"7".repeat(52))).is_ok());
    }
}
