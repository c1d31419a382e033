//! Nothing is created, read or deleted for a tenant beyond their own rights.

use berth_e2e::{Run, berth_binary};
use http::Method;
use serde_json::{Value, json};

use super::{ELASTIC, Tenant, WORKFLOW, elastic, every_kind, inner_job, site, workers, workflow, wrapped};
use crate::{
    appwrapper::WRAPPER,
    kit::{Team, With, await_eq, cluster_queue, job, pods, workload},
};

#[test]
fn the_role_reads_events_and_logs_in_its_own_namespace_alone() {
    let tenant = Tenant::new("logs", 1);
    let codes = |namespace: &str| {
        let paths = [("api/v1", "events"), ("apis/events.k8s.io/v1", "events"), ("api/v1", "pods/absent/log")];
        let urls = paths.map(|(api, resource)| format!("/{api}/namespaces/{namespace}/{resource}"));
        urls.map(|url| tenant.api.request(Method::GET, &url, "", &Value::Null).code)
    };
    await_eq([200, 200, 404], || codes("logs"));
    assert_eq!(codes("default"), [403; 3]);
}

#[test]
fn the_role_gives_no_hold_on_quota_status_or_another_namespace() {
    let tenant = Tenant::new("role", 1);
    let (user, next_door) = (tenant.user(), Team { api: &tenant.api, name: "default".into() });
    let queue = json!({"kind": "LocalQueue", "metadata": {"name": "more"}, "spec": {"clusterQueue": "role"}});
    let mut replies = vec![
        user.dry_run(queue),
        user.dry_run(workload("own", "1")),
        user.api.post(&cluster_queue("own", 9.into()), ""),
    ];
    replies.extend(every_kind().map(|object| next_door.dry_run(object)));
    for kind in ["Job", "Pod", "Workload", "LocalQueue", WRAPPER, ELASTIC] {
        replies.push(user.api.try_patch(kind, "role/main", &json!({"status": {}})));
    }
    replies.push(user.api.try_patch("Workload", "role/main", &json!({"spec": {"priority": 9}})));
    replies.push(user.api.request(Method::GET, "/apis/kueue.x-k8s.io/v1beta2/workloads", "", &Value::Null));
    for reply in replies {
        assert!(reply.refusal().contains("is forbidden: User"));
    }
}

#[test]
fn no_kind_puts_anything_in_another_namespace_or_takes_from_one() {
    let (tenant, other) = (Tenant::new("near", 9), Team::without_queues(&site().admin, "far"));
    let (user, abroad) = (tenant.user(), json!({"metadata": {"namespace": "far"}}));
    other.create(json!({"kind": "PodTemplate", "metadata": {"name": "private"}, "template": pods("1", 0)}));

    let thing = |kind| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "thing"}});
    let binding = thing("RoleBinding").with(json!({"apiVersion": "rbac.authorization.k8s.io/v1"}));
    for (component, want) in [
        (inner_job("other").with(abroad.clone()), "must be the wrapper's own namespace"),
        (inner_job("../../far/jobs/other"), "metadata.name"),
        (thing("ConfigMap"), "may not create configmaps"),
        (thing("Service"), "may not create services"),
        (thing("Secret"), "cannot be wrapped"),
        (thing("Namespace"), "cluster-scoped"),
        (binding, "cannot be wrapped"),
    ] {
        let refusal = user.dry_run(wrapped("wrapper", &[inner_job("job"), component])).refusal();
        assert!(refusal.contains(want), "{want}: {refusal}");
    }
    for key in ["prebuilt-workload-name", "pod-group-name"].map(|key| format!("kueue.x-k8s.io/{key}")) {
        let pod = every_kind()[1].clone().with(json!({"metadata": {"annotations": {&key: "far/theirs"}}}));
        assert!(user.dry_run(pod).refusal().contains(&key));
    }

    user.create(elastic("elastic").with(workers(json!({"template": abroad}))));
    let uses = |name: &str| json!({"tasks": {"t": {"metadata": {"podTemplateName": name}}}});
    for (name, template) in [("named", "private"), ("path", "../../far/podtemplates/private"), ("key", "far/private")] {
        user.create(workflow(name, "1").with(uses(template)));
        await_eq(true, || user.get(WORKFLOW, name)["status"].to_string().contains("PodTemplate"));
    }
    await_eq(["elastic-worker-0"], || tenant.running());
    assert_eq!(["Pod", "Job", "Workload"].map(|kind| other.list(kind).len()), [0; 3]);
    site().manager.ensure_within_rights().unwrap();
}

#[test]
fn an_object_in_the_way_is_neither_adopted_nor_deleted() {
    let tenant = Tenant::new("clash", 9);
    let (user, admin) = (tenant.user(), &tenant.admin);
    let pod = |name| pods("1", 0).with(json!({"kind": "Pod", "metadata": {"name": name}}));
    let service = json!({"kind": "Service", "metadata": {"name": "led-aimaster-0"}, "spec": {"clusterIP": "None"}});
    let theirs = [
        ("Pod", admin.create(pod("elastic-worker-0"))),
        ("Pod", admin.create(pod("workflow-n0-0"))),
        ("Service", admin.create(service)),
        ("Job", admin.create(inner_job("taken").with(json!({"spec": {"suspend": true}})))),
        ("Workload", admin.create(workload("group", "1"))),
    ];

    let group = json!({"kueue.x-k8s.io/pod-group-name": "group", "kueue.x-k8s.io/pod-group-total-count": "1"});
    let master = json!({"spec": {"elasticBatchReplicaSpecs": {"AIMaster": {"template": pods("1", 0)}}}});
    user.create(every_kind()[1].clone().with(json!({"metadata": {"annotations": group}})));
    user.create(wrapped("wrapper", &[inner_job("taken")]));
    [elastic("elastic"), elastic("led").with(master), workflow("workflow", "1")]
        .into_iter()
        .for_each(|object| drop(user.create(object)));
    admin.await_event("Pod", "pod", "WorkloadNameConflict");
    admin.await_event("ElasticBatchJob", "elastic", "FailedCreatePod");
    admin.await_event("ElasticBatchJob", "led", "FailedCreateService");
    crate::appwrapper::await_summary(admin, "wrapper", "Failed CreateFailed");
    await_eq(true, || tenant.running().contains(&"workflow-n0-1".to_owned()));

    for (kind, name) in
        [("Pod", "pod"), (WRAPPER, "wrapper"), (ELASTIC, "elastic"), (ELASTIC, "led"), (WORKFLOW, "workflow")]
    {
        user.delete(kind, name);
        await_eq(Value::Null, || user.get(kind, name));
    }
    // A later job shows that the controllers have caught up with those deletions.
    user.create(job("last", "1", 0));
    admin.await_states("group=admitted last=admitted");
    for (kind, before) in theirs {
        let now = admin.get(kind, before["metadata"]["name"].as_str().unwrap());
        let marks =
            |it: &Value| ["uid", "ownerReferences", "deletionTimestamp"].map(|field| it["metadata"][field].clone());
        assert_eq!(marks(&now), marks(&before), "{kind}");
    }
}

#[test]
fn the_doctor_asks_for_no_right_that_the_chart_does_not_give() -> anyhow::Result<()> {
    let cluster = site().cluster;
    let config = cluster.write_file("berth.yaml", "workflow: {storage: {url: 's3://bucket'}}")?;
    let mut doctor = cluster.command(berth_binary()?);
    let report = doctor
        .args(["doctor", "--controllers=*,-multikueue,-node-health,-provisioning", "--config"])
        .arg(config)
        .run()?
        .stdout;
    assert!(report.contains("system:serviceaccount:berth-system:berth has the rights"), "{report}");
    Ok(())
}
