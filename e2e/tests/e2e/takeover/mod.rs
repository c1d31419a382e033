//! From Kueue and AppWrapper to Berth, back again, and away altogether.

mod elsewhere;
mod kinds;
mod left;
mod slices;
mod topology;

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, Run, berth_binary};
use serde_json::{Value, json};

use self::left::{IN_USE, Site, WRAPPER_LEASE};
pub(crate) use self::left::{KUEUE_LEASE, hold};
use crate::{
    appwrapper::{WRAPPER, await_summary},
    kit::{Api, Team, await_eq, condition, metric},
};

const CRD: &str = "CustomResourceDefinition";

/// The checks that do not pass, such as `crds=fail`, and the whole report.
fn doctor(cluster: &Cluster, flags: &[&str]) -> (String, String) {
    let mut command = cluster.command(berth_binary().unwrap());
    let controllers = (!flags.concat().contains("--controllers")).then_some("--controllers=queue,appwrapper");
    let output = command.args(["doctor", "-o", "json"]).args(controllers).args(flags).capture().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["result"] != "ok");
    let summary: Vec<_> =
        checks.map(|check| format!("{}={}", check["name"], check["result"]).replace('"', "")).collect();
    assert_eq!(output.status.success(), summary.iter().all(|check| !check.ends_with("fail")));
    (summary.join(" "), report.to_string())
}

/// Changes if anything is restarted, or admitted anew.
fn running(team: &Team) -> Vec<Value> {
    let pods = team.list("Pod").into_iter().filter(|pod| pod["status"]["phase"] == "Running");
    let jobs = team.list("Job").into_iter().filter(|job| job["status"]["active"] == 1);
    let workloads = team.list("Workload").into_iter().filter(|it| it["status"]["admission"].is_object());
    let workloads = workloads.filter(|it| !it["metadata"]["name"].as_str().unwrap().contains("-w"));
    let admissions =
        workloads.map(|it| json!([it["metadata"]["uid"], it["status"]["admission"], condition(&it, "Admitted")]));
    pods.chain(jobs)
        .map(|it| json!([it["metadata"]["name"], it["metadata"]["resourceVersion"]]))
        .chain(admissions)
        .collect()
}

/// Whether the webhooks let a ServiceAccount of this namespace start the waiting pod.
fn may_ungate(cluster: &Cluster, namespace: &str) -> bool {
    let line = format!(
        "patch pod w3 --namespace=team --dry-run=server --type=merge --as=system:serviceaccount:{namespace}:manager \
         --as-group=system:masters --patch={}",
        json!({"spec": {"schedulingGates": null}})
    );
    let outcome = cluster.kubectl(&line.split(' ').collect::<Vec<_>>());
    outcome.inspect_err(|error| assert!(error.to_string().contains("only admission lifts"), "{error}")).is_ok()
}

#[track_caller]
fn await_usage(team: &Team, cpu: &str, waiting: u32) {
    await_eq(json!([cpu, waiting]), || {
        let status = &team.cluster_queue()["status"];
        json!([status["flavorsUsage"][0]["resources"][0]["total"], status["pendingWorkloads"]])
    });
}

#[test]
fn berth_takes_over_running_work_gives_it_back_and_leaves_no_finalizer() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    left::installation(&cluster, &api)?;
    // Six CPUs are in use, and Kueue has yet to hand out the seventh.
    let site = Site::new(&api, 7);
    site.job("job", true);
    site.pod("lone", true);
    site.group("group");
    site.wrapper("app", true);
    let set = site.stateful_set("set");
    // Neither their names nor their kinds are in the order of their age, which is counted in seconds.
    for (add, name) in [(Site::pod as fn(_, _, _), "w3"), (Site::wrapper, "w1"), (Site::job, "w2")] {
        let second = jiff::Timestamp::now().as_second();
        await_eq(true, || jiff::Timestamp::now().as_second() > second);
        add(&site, name, false);
    }
    let (team, before) = (&site.0, running(&site.0));
    let states = |rest: &str| format!("app=admitted group=admitted job=admitted lone=admitted {set}=admitted {rest}");

    the_doctor_fails_until_the_crds_are_kept(&cluster, &api);
    let mut manager = Manager::under_chart(&cluster, &["queue", "appwrapper"], &json!({}))?;
    await_eq(true, || manager.log().contains(&format!("standing by: Kueue holds the Lease {KUEUE_LEASE}")));
    assert_eq!(["kueue-system", "team"].map(|namespace| may_ungate(&cluster, namespace)), [true, false]);
    hold(&api, KUEUE_LEASE, "", 1);
    await_eq([0.0, 1.0], || ["Kueue", "AppWrapper"].map(|other| metric(&manager, "berth_rival_live", &[other])));
    assert!(
        metric(&manager, "berth_leader", &[]) == 0.0 && team.states() == states("w1=waiting w2=waiting w3=waiting")
    );

    assert!(!may_ungate(&cluster, "kueue-system"));

    // This one dies with its Lease in hand. A tenant's Lease of the same name counts for nothing.
    hold(&api, &KUEUE_LEASE.replace("kueue-system", "team"), "tenant", 3600);
    hold(&api, WRAPPER_LEASE, "manager", 1);
    team.await_states(&states("w1=waiting w2=waiting w3=admitted"));
    await_usage(team, "7", 2);
    for (cpu, want) in [(8, "w1=admitted w2=waiting w3=admitted"), (9, "w1=admitted w2=admitted w3=admitted")] {
        let groups = crate::kit::quota(&[("default", cpu.into())]);
        api.patch("ClusterQueue", "team", &json!({"spec": {"resourceGroups": groups}}));
        team.await_states(&states(want));
    }
    await_summary(team, "w1", "Running");
    await_usage(team, "9", 0);
    assert_eq!(running(team), before);
    await_summary(team, "app", "Running");
    await_eq(true, || {
        let crd = api.get(CRD, "workloads.kueue.x-k8s.io");
        crd["spec"]["conversion"]["webhook"]["clientConfig"]["url"].is_string()
    });
    assert_eq!(api.list("kueue.x-k8s.io/v1beta1/Workload", "team").len(), 8);

    // What Kueue admitted, Berth can evict and release, and what AppWrapper made, it can delete.
    team.patch_workload("app", json!({"spec": {"active": false}}));
    await_eq(Value::Null, || team.get("Job", "app-job"));
    team.delete("Pod", "app-job-x7k2p");
    await_usage(team, "8", 0);
    assert_eq!(team.workload("app")["status"]["admission"], Value::Null);
    manager.ensure_within_rights()?;
    the_doctor_passes_once_the_leftovers_are_gone(&cluster, &api)?;

    let before = running(team);
    hold(&api, KUEUE_LEASE, "manager", 3600);
    assert_eq!(manager.wait()?.code(), Some(1));
    assert!(manager.log().contains("Kueue has taken the Lease"));
    // They are the first manager's, at its own port.
    ["Mutating", "Validating"].iter().for_each(|phase| api.delete(&format!("{phase}WebhookConfiguration"), "berth"));
    let mut beside = Manager::under_chart(&cluster, &["appwrapper"], &json!({}))?;
    await_eq(1.0, || metric(&beside, "berth_leader", &[]));
    beside.terminate()?;
    assert_eq!(running(team), before);
    an_uninstall_can_leave_no_finalizer(&cluster, team)
}

fn the_doctor_fails_until_the_crds_are_kept(cluster: &Cluster, api: &Api) {
    let (summary, report) = doctor(cluster, &[]);
    assert_eq!(summary, "crds=fail rivals=fail webhooks=fail", "{report}");
    for crd in api.list(CRD, "") {
        let keep = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
        api.patch(CRD, crd["metadata"]["name"].as_str().unwrap(), &keep);
    }
    assert_eq!(doctor(cluster, &[]).0, "rivals=fail webhooks=fail");

    // The annotation does not stop `helm uninstall`, so a release that is still there is pointed out.
    let metadata =
        json!({"namespace": "kueue-system", "name": "release", "labels": {"owner": "helm", "name": "kueue"}});
    api.create(&json!({"kind": "Secret", "metadata": metadata}));
    let provisioned = json!({"controllerName": "kueue.x-k8s.io/provisioning-request"});
    api.create(&json!({"kind": "AdmissionCheck", "metadata": {"name": "nodes"}, "spec": provisioned}));
    let (summary, report) = doctor(cluster, &[]);
    assert_eq!(summary, "features=warn crds=warn rivals=fail webhooks=fail");
    assert!(report.contains("The provisioning controller is off"), "{report}");
    api.delete("Secret", "kueue-system/release");
    api.delete("AdmissionCheck", "nodes");
}

fn the_doctor_passes_once_the_leftovers_are_gone(cluster: &Cluster, api: &Api) -> Result<()> {
    ["kueue", "appwrapper"].iter().for_each(|name| api.delete("MutatingWebhookConfiguration", name));
    let (summary, report) = doctor(cluster, &[]);
    assert!(summary == "rivals=fail" && report.contains("a Lease that Berth does not watch"), "{report}");
    api.delete("Lease", &KUEUE_LEASE.replace("kueue-system", "team"));
    assert_eq!(doctor(cluster, &[]).0, "");

    let config = cluster.write_file("berth.yaml", "queue: {integrations: {frameworks: [pod, statefulset]}}")?;
    let (summary, report) = doctor(cluster, &["--config", config.to_str().unwrap(), "--namespace=other"]);
    assert!(summary == "features=fail" && report.contains("Nothing would start or stop a Job"), "{report}");

    let nobody = cluster.kubeconfig_for("team", "default")?;
    let (summary, report) = doctor(cluster, &["--kubeconfig", nobody.to_str().unwrap()]);
    assert_eq!(summary, "features=fail crds=fail rivals=fail webhooks=fail rights=fail manager=fail");
    assert!(report.contains("create, patch customresourcedefinitions of apiextensions.k8s.io"), "{report}");

    api.delete("rbac.authorization.k8s.io/v1/RoleBinding", "berth-system/berth");
    await_eq(true, || {
        doctor(cluster, &[]).1.contains("list, patch, watch leases of coordination.k8s.io berth-system/berth")
    });
    Ok(())
}

fn an_uninstall_can_leave_no_finalizer(cluster: &Cluster, team: &Team) -> Result<()> {
    let uninstall =
        |flags: &[&str]| cluster.command(berth_binary()?).args(["uninstall", "--remove-finalizers"]).args(flags).run();
    let refusal = uninstall(&[]).unwrap_err().to_string();
    assert!(refusal.contains("Kueue holds the Lease") && refusal.contains("'*,-queue'"), "{refusal}");
    uninstall(&["--controllers=*,-queue"])?;
    let finalizers = |object: Value| object["metadata"]["finalizers"].clone();
    assert_eq!([team.get(WRAPPER, "w1"), team.cluster_queue()].map(finalizers), [Value::Null, json!([IN_USE])]);

    let held =
        ["berth.dev/result-tracking", "kubedl.io/preempt-protector", "flyte.org/finalizer-k8s", "example.com/other"];
    team.patch("Pod", "job-x7k2p", json!({"metadata": {"finalizers": held}}));
    hold(team.api, KUEUE_LEASE, "", 1);
    uninstall(&[])?;
    let kinds = ["ClusterQueue", "ResourceFlavor", "LocalQueue", "Workload", WRAPPER, "Job", "Pod"];
    let left = kinds.iter().flat_map(|kind| team.api.list(kind, "")).map(finalizers).filter(|held| !held.is_null());
    assert_eq!(left.collect::<Vec<_>>(), [json!(["example.com/other"])]);
    Ok(())
}
