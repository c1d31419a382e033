//! The commands for queues and jobs, as an administrator and as a user of one namespace.

mod forecasts;
mod nodes;
mod why;

use std::{path::PathBuf, process::Command};

use berth_e2e::{Cluster, Run, berth_binary};
use serde_json::{Value, json};

use crate::{
    appwrapper::{self, in_queue, wrapper},
    kit::{Team, With, await_eq, job, pods, shared, workload},
};

const SUBMITTER: &str = "berth.dev/submitter";

/// Someone at a command line, in one namespace.
struct User<'a> {
    cluster: &'a Cluster,
    namespace: String,
    kubeconfig: PathBuf,
}

impl<'a> User<'a> {
    fn admin(cluster: &'a Cluster, team: &Team) -> Self {
        Self { cluster, namespace: team.name.clone(), kubeconfig: cluster.kubeconfig().to_owned() }
    }

    /// The ServiceAccount `ada`, who may run jobs in the team's namespace and read its queues, and nothing else.
    fn tenant(cluster: &'a Cluster, team: &Team) -> Self {
        let rule =
            |resources: &[&str], verbs: &[&str]| json!({"apiGroups": ["*"], "resources": resources, "verbs": verbs});
        let rules = [
            rule(&["jobs", "pods", "flyteworkflows"], &["*"]),
            rule(&["localqueues", "workloads", "events"], &["get", "list", "watch"]),
            rule(&["forecasts"], &["create"]),
        ];
        let named =
            |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "ada"}});
        team.create(json!({"kind": "ServiceAccount", "metadata": {"name": "ada"}}));
        team.create(named("Role").with(json!({"rules": rules})));
        let subjects = json!([{"kind": "ServiceAccount", "name": "ada"}]);
        team.create(
            named("RoleBinding").with(json!({"subjects": subjects, "roleRef": {"kind": "Role", "name": "ada"}})),
        );
        Self { kubeconfig: cluster.kubeconfig_for(&team.name, "ada").unwrap(), ..Self::admin(cluster, team) }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.cluster.command(berth_binary().unwrap());
        command.env("KUBECONFIG", &self.kubeconfig).args(line.split(' '));
        if !line.contains(" -n ") && !line.starts_with("simulate") {
            command.args(["-n", &self.namespace]);
        }
        command
    }

    /// What it prints, or if it fails, its errors.
    fn berth(&self, line: &str) -> Result<String, String> {
        let (output, text) = (self.command(line).capture().unwrap(), |bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.berth(&format!("{line} -o json")).unwrap()).unwrap()
    }

    fn kubectl(&self, args: &[&str], object: &Value) -> anyhow::Result<berth_e2e::Output> {
        let place = ["--kubeconfig", self.kubeconfig.to_str().unwrap(), "-n", &self.namespace];
        self.cluster.kubectl_with_stdin(&[args, &place].concat(), &object.to_string())
    }
}

#[test]
fn jobs_are_listed_held_and_resumed_by_their_submitter() {
    let (cluster, team) = (shared().cluster, Team::new(&shared().api, "cli-jobs", 1, json!({})));
    let (admin, ada) = (User::admin(cluster, &team), User::tenant(cluster, &team));
    let name = "system:serviceaccount:cli-jobs:ada";
    let forged = json!({"metadata": {"annotations": {SUBMITTER: "grace"}}});
    let manifest = job("hers", "1", 0).with(json!({"apiVersion": "batch/v1"})).with(forged.clone());
    let warning = ada.kubectl(&["create", "--validate=false", "-f", "-"], &manifest).unwrap().stderr;
    assert!(warning.contains("Berth records the submitter itself"), "{warning}");
    team.await_states("hers=admitted");
    for edit in [forged.clone(), json!({"metadata": {"annotations": null}})] {
        assert_eq!(team.patch("Job", "hers", edit)["metadata"]["annotations"][SUBMITTER], name);
    }
    let labels = json!({"kueue.x-k8s.io/queue-name": "main", "tier": "test"});
    let pod = team.create(
        pods("1", 0).with(json!({"kind": "Pod", "metadata": {"name": "lone", "labels": labels}})).with(forged.clone()),
    );
    assert!(pod["metadata"]["annotations"][SUBMITTER].as_str().is_some_and(|user| user != "grace"), "{pod}");
    assert!(team.api.try_patch("Pod", &team.key("lone"), &forged).refusal().contains("submitter]: cannot change"));
    team.await_states("hers=admitted lone=waiting");

    let watch = cluster.spawn("list", &mut ada.command("list -w --user cli-jobs:ada")).unwrap();
    let last_state = || watch.log().lines().last().and_then(|line| line.split_whitespace().nth(3)).map(str::to_owned);
    await_eq(Some("Running".to_owned()), last_state);
    assert!(!watch.log().contains("lone") && !watch.log().contains('\x1b'), "{}", watch.log());
    let listed = |user: &User| {
        let items = user.json("list -l tier=test")["items"].clone();
        json!([items[0]["name"], items[0]["state"], items[0]["position"], items[1]])
    };
    for user in [&admin, &ada] {
        await_eq(json!(["lone", "Waiting", 1, null]), || listed(user));
    }

    assert_eq!(admin.berth("hold -l tier=test").unwrap(), "pod/lone is on hold\n");
    assert_eq!(ada.berth("hold job hers").unwrap(), "job/hers is on hold, and its pods are being stopped\n");
    await_eq(Some("Held".to_owned()), last_state);
    assert_eq!(ada.berth("list --state running,waiting").unwrap(), "");
    assert_eq!(ada.json("list --state Held")["items"].as_array().map(Vec::len), Some(2));
    assert!(ada.berth("hold --state waiting").unwrap_err().contains("there is no such work"));
    assert!(ada.berth("list --state pending").unwrap_err().contains("the states are Waiting, Blocked, Held"));
    assert_eq!(ada.berth(&format!("resume --user {name} --state held")).unwrap(), "job/hers is resumed\n");
    await_eq(Some("Running".to_owned()), last_state);

    // An administrator's hold is not hers to lift, even by way of one of her own.
    admin.berth("hold hers").unwrap();
    team.await_states("hers=waiting lone=waiting");
    ada.berth("hold hers").unwrap();
    assert_eq!(
        ada.berth("resume hers").unwrap_err(),
        "berth: job/hers: that takes the right to edit its Workload, which you do not have\n"
    );
    assert_eq!(admin.berth("resume lone --dry-run").unwrap(), "pod/lone is resumed (dry run)\n");
    assert_eq!(["hers", "lone"].map(|name| team.workload(name)["spec"]["active"].clone()), [false, false]);
    admin.berth("resume pod/lone").unwrap();
    team.await_states("hers=waiting lone=admitted");
    assert!(admin.berth("hold pod/lone").unwrap_err().contains("a pod that is stopped cannot start again"));
}

#[test]
fn wrappers_and_elastic_jobs_are_explained_held_and_resumed() {
    let (cluster, team) = (shared().cluster, Team::new(&shared().api, "cli-kinds", 1, json!({})));
    let admin = User::admin(cluster, &team);
    let workers = json!({"elasticBatchReplicaSpecs": {"Worker": {"template": pods("1", 0)}}});
    let elastic = json!({"apiVersion": "inference.kubedl.io/v1alpha1", "kind": "ElasticBatchJob", "spec": workers});
    let await_states = |want: [&str; 2]| {
        await_eq(want, || ["aw/app", "elastic/shards"].map(|it| admin.json(&format!("why {it}"))["state"].take()));
    };
    team.create(wrapper("app", &[appwrapper::job("app", "sleep infinity")]).with(in_queue()));
    team.await_states("app=admitted");
    team.create(elastic.with(in_queue()).with(json!({"metadata": {"name": "shards"}})));
    await_states(["Running", "Waiting"]);

    let follow = |line| cluster.spawn("watch", &mut admin.command(line)).unwrap();
    let (why, status) = (follow("why elastic/shards -w"), follow("status -w"));
    await_eq(true, || why.log().contains("It needs 1 CPU") && status.log().contains("cli-kinds"));
    admin.berth("hold aw/app").unwrap();
    await_states(["Held", "Running"]);
    await_eq(true, || why.log().contains("shards is running") && status.log().matches("cli-kinds").count() > 1);

    admin.berth("hold elastic/shards").unwrap();
    admin.berth("resume aw/app").unwrap();
    await_states(["Running", "Held"]);
    admin.berth("resume elastic/shards").unwrap();
    await_states(["Running", "Waiting"]);
}

#[test]
fn a_queue_is_shown_simulated_held_drained_and_resumed() {
    let (cluster, api) = (shared().cluster, &shared().api);
    let [team, _] = ["cli-borrower", "cli-lender"].map(|name| Team::new(api, name, 2, json!({"cohortName": "cli"})));
    let (admin, ada) = (User::admin(cluster, &team), User::tenant(cluster, &team));
    team.create(job("big", "3", 0));
    team.await_states("big=admitted");
    team.create(workload("next", "2"));
    team.await_states("big=admitted next=waiting");

    let status = admin.json("status");
    let cohort = status["quota"].as_array().unwrap().iter().find(|root| root["name"] == "cli").unwrap();
    let figures = |queue: &Value| json!([queue["waiting"], queue["quotas"][0]["borrowed"], queue["quotas"][0]["lent"]]);
    assert_eq!([0, 1].map(|i| figures(&cohort["children"][i])), [json!([1, 1.0, 0.0]), json!([0, 0.0, 1.0])]);
    let hers = ada.berth("status").unwrap();
    assert!(
        hers.contains("cli-borrower  main") && hers.contains("You may not list") && !hers.contains("lender"),
        "{hers}"
    );
    let simulated = &admin.json("simulate --from-cluster --assume-duration 10h")["result"]["queues"]["cli-borrower"];
    assert!(simulated["finished"] == 2 && simulated["maxWaitSeconds"].as_i64() > Some(35_000), "{simulated}");

    let said = admin.berth("hold cq/cli-borrower").unwrap();
    assert_eq!(said, "clusterqueue/cli-borrower is on hold; that does not stop its 1 admitted Workload\n");
    assert_eq!(team.cluster_queue()["spec"]["stopPolicy"], "Hold");
    assert_eq!(admin.berth("resume --state held").unwrap(), "workload/next was not on hold itself, but its queue is\n");
    let one = admin.berth("status cli-borrower").unwrap();
    assert!(one.contains("is borrowing 1 CPU") && !one.contains("lender") && !one.contains("over its"), "{one}");
    assert_eq!(ada.berth("drain queue/main").unwrap_err(), "berth: localqueue/main: you may not edit it\n");
    admin.berth("drain localqueue/main --wait").unwrap();
    assert_eq!(team.states(), "big=waiting next=waiting");
    team.delete("Workload", "next");
    admin.berth("resume main cli-borrower").unwrap();
    team.await_states("big=admitted");

    let mistakes = [
        (&admin, "why job/bgi", "there is no job bgi in namespace cli-borrower; did you mean job/big?"),
        (&admin, "why jbo/big", "jbo is not a kind of job or queue; did you mean job?"),
        (&admin, "list -n cli-borower", "there is no namespace cli-borower; did you mean cli-borrower?"),
        (&admin, "status cli-borower", "there is no ClusterQueue or cohort cli-borower; did you mean cli-borrower?"),
        (&ada, "status cli", "choosing queues, flavors or resources takes the right to list ClusterQueues"),
        (&ada, "list -A", "you may not list Workloads in all namespaces; choose one with -n"),
        (&ada, "status -n cli-lender", "you may not list Workloads in namespace cli-lender; choose another with -n"),
    ];
    for (user, line, want) in mistakes {
        let error = user.berth(line).unwrap_err();
        assert!(error.starts_with(&format!("berth: {want}")) && error.lines().count() == 1, "{line}: {error}");
    }
}

#[test]
fn a_job_that_waits_for_a_check_does_not_count_as_admitted() {
    let (cluster, api) = (shared().cluster, &shared().api);
    api.create(
        &json!({"kind": "AdmissionCheck", "metadata": {"name": "cli-check"}, "spec": {"controllerName": "other"}}),
    );
    let active = json!({"type": "Active", "status": "True", "reason": "Active", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    api.patch("AdmissionCheck", "cli-check", &json!({"status": {"conditions": [active]}}));
    let team = Team::new(
        api,
        "cli-check",
        1,
        json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "cli-check"}]}}),
    );
    let admin = User::admin(cluster, &team);
    team.create(workload("checked", "1"));
    await_eq("PendingCheck", || admin.json("why checked")["cause"].take());

    let queue = &admin.json("status cli-check")["quota"][0];
    assert_eq!([&queue["admitted"], &queue["waiting"]], [0, 1]);
    assert_eq!(admin.berth("hold cq/cli-check").unwrap(), "clusterqueue/cli-check is on hold\n");
}

#[test]
fn a_drain_names_what_would_be_lost_and_asks() {
    let (cluster, team) = (shared().cluster, Team::new(&shared().api, "cli-losses", 4, json!({})));
    let admin = User { namespace: "default".into(), ..User::admin(cluster, &team) };
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim =
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim});
    team.create(job("job", "1", 0));
    team.create(pods("1", 0).with(json!({"kind": "Pod", "metadata": {"name": "bare"}})).with(in_queue()));
    team.create(wrapper("app", &[appwrapper::job("app", "sleep infinity"), claim]).with(in_queue()));
    team.await_states("app=admitted bare=admitted job=admitted");
    team.create(pods("4", 0).with(json!({"kind": "Pod", "metadata": {"name": "gated"}})).with(in_queue()));
    let before = "app=admitted bare=admitted gated=waiting job=admitted";
    team.await_states(before);

    let named =
        |text: &str| ["pod/bare", "PersistentVolumeClaim data", "job/job", "pod/gated"].map(|it| text.contains(it));
    assert_eq!(named(&admin.berth("drain cq/cli-losses --dry-run").unwrap()), [true, true, false, false]);
    let refusal = admin.berth("drain cq/cli-losses").unwrap_err();
    assert!(named(&refusal) == [true, true, false, false] && refusal.contains("--yes"), "{refusal}");
    let refusal = admin.berth("hold aw/app -n cli-losses").unwrap_err();
    assert_eq!(named(&refusal), [false, true, false, false]);
    assert_eq!((&team.cluster_queue()["spec"]["stopPolicy"], team.states().as_str()), (&json!("None"), before));

    let is_running =
        |pod: &Value| pod["metadata"]["labels"]["job-name"] == "job" && pod["status"]["phase"] == "Running";
    await_eq(true, || team.list("Pod").iter().any(is_running));
    team.api.try_delete("Job", &team.key("job"), "propagationPolicy=Orphan").ok();
    await_eq(true, || admin.berth("drain cq/cli-losses --dry-run").unwrap().contains("1 of its pods would be deleted"));

    admin.berth("drain cq/cli-losses --yes").unwrap();
    await_eq(Value::Null, || team.get("Pod", "bare"));
    assert!(team.get("Pod", "gated").is_object());
}

#[test]
fn every_reader_says_so_when_the_managers_configuration_cannot_be_decoded() {
    let cluster = Cluster::start(berth_e2e::Level::Api).unwrap();
    let (api, _manager) = (crate::kit::Api::new(&cluster), crate::kit::manager(&cluster, ""));
    let team = Team::new(&api, "team", 1, json!({}));
    let admin = User::admin(&cluster, &team);
    team.create(workload("a", "1"));
    team.await_states("a=admitted");
    team.create(workload("b", "1"));
    team.await_states("a=admitted b=waiting");
    assert_eq!(admin.json("why b")["position"], 1);

    let mut deployment = berth_e2e::chart::render(&json!({"config": {"queue": {"newerKey": true}}})).unwrap();
    deployment.retain(|object| object["kind"] == "Deployment");
    api.create(&deployment[0]);
    let why = admin.json("why b");
    assert_eq!(json!([why["cause"], why["position"]]), json!(["QuotaFull", 1]));
    assert!(why["details"].to_string().contains("queue.newerKey: unknown key"), "{why}");
    for line in ["why b", "list", "status", "hold b --dry-run", "drain cq/team --dry-run", "simulate --from-cluster"] {
        let errors = String::from_utf8(admin.command(line).capture().unwrap().stderr).unwrap();
        assert!(errors.contains("configuration cannot be decoded"), "{line}: {errors}");
    }
    assert!(!admin.command("simulate --from-cluster").capture().unwrap().status.success());
}
