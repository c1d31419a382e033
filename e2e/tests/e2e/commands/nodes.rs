//! `berth nodes`, and what `why`, `status` and `simulate` say of nodes and of evicted pods.

use berth_e2e::{SimulatedNode, SimulatedNodes};
use serde_json::{Value, json};

use super::why::{says, users};
use crate::{
    appwrapper::{self, in_queue, wrapper},
    kit::{Team, With, await_eq, job, pods, shared, workload},
};

const GPU: &str = "nvidia.com/gpu";
const POOL: &str = "cli-nodes";

fn gpu_job(name: &str, pods: u32, gpus: u32) -> Value {
    let mut job = job(name, "1", 0).with(json!({"spec": {"parallelism": pods}}));
    job["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {GPU: gpus}});
    job
}

#[test]
fn a_fragmented_pool_is_shown_explained_and_simulated() -> anyhow::Result<()> {
    let (cluster, api) = (shared().cluster, &shared().api);
    // The taint keeps other tests' pods away.
    let node =
        |name| SimulatedNode::new(name).label("pool", POOL).taint(POOL, "yes", "NoSchedule").allocatable(GPU, "8");
    let _nodes = SimulatedNodes::start(cluster, ["cli-1", "cli-2"].map(node))?;
    let spec = json!({"nodeLabels": {"pool": POOL}, "tolerations": [{"key": POOL, "operator": "Exists"}]});
    api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": POOL}, "spec": spec}));
    let flavors = json!([{"name": POOL, "resources": [{"name": GPU, "nominalQuota": 64}]}]);
    let team = Team::new(api, POOL, 0, json!({"resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}]}));
    let [admin, ada] = users(cluster, &team);
    team.create(gpu_job("gang", 2, 5));
    await_eq("Running", || admin.json("why job/gang")["state"].take());
    team.create(gpu_job("large", 1, 8));
    team.create(gpu_job("huge", 1, 16));
    team.await_states("gang=admitted huge=waiting large=waiting");

    says(&admin, "job/large", "NoRoomOnNodes", &["6 GPUs are free, and no node has 8"]);
    says(&ada, "job/large", "NoRoomOnNodes", &["The nodes of flavor cli-nodes have no room for its pod"]);
    for user in [&admin, &ada] {
        says(user, "job/huge", "NoNodeFits", &["No node could ever hold its pod: it needs 16 GPUs"]);
    }
    let text = admin.berth("nodes").unwrap();
    assert_eq!(text.matches("job/gang in cli-nodes (5)").count(), 2, "{text}");
    let own = |rows: &Value| rows.as_array().unwrap().iter().find(|row| row["flavor"] == POOL).cloned().unwrap();
    let pool = own(&admin.json("nodes")["accelerators"]);
    assert_eq!(json!([pool["stranded"], pool["largestPod"], pool["largestPods"]]), json!([6.0, 3.0, 2]));
    assert!(!admin.berth("nodes -n default").unwrap().contains("job/gang"));
    let refusal = "berth: you may not list Nodes; berth why says what your own job waits for\n";
    assert_eq!(ada.berth("nodes").unwrap_err(), refusal);
    assert!(admin.berth("status").unwrap().contains("Flavor cli-nodes is fixed"));

    let jobs =
        cluster.write_file("cli-nodes.csv", "queue,duration,gpu\ncli-nodes,1h,5\ncli-nodes,1h,5\ncli-nodes,1h,5")?;
    let listed = cluster
        .write_file("cli-nodes.yaml", &cluster.kubectl(&["get", "nodes", "cli-1", "cli-2", "-o=yaml"])?.stdout)?;
    for nodes in [String::new(), format!(" -f {}", listed.display())] {
        let result = admin.json(&format!("simulate --from-cluster --jobs {}{nodes}", jobs.display()))["result"].take();
        assert_eq!(json!([result["seconds"], own(&result["accelerators"])["busy"]]), json!([7200, 0.469]));
    }

    let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    api.patch("Node", "cli-2", &unknown);
    says(&admin, "job/gang", "NodesLost", &["is on node cli-2, which is unreachable"]);
    for name in ["gang", "large", "huge"] {
        team.delete("Job", name);
    }
    Ok(())
}

#[test]
fn preempted_pods_and_a_failed_wrapper_are_explained() {
    let rules = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let team = Team::new(&shared().api, "why-gone", 2, rules);
    let [admin, ada] = users(shared().cluster, &team);
    let guarantee = |time: Value| {
        let annotations = json!({"berth.dev/guaranteed-run-time": time});
        team.api.patch("ClusterQueue", "why-gone", &json!({"metadata": {"annotations": annotations}}));
    };
    guarantee("2h".into());
    let once = json!({"metadata": {"annotations": {"workload.codeflare.dev.appwrapper/retryLimit": "0"}}});
    let mut failing = appwrapper::job("app", "exit 1");
    failing["spec"]["backoffLimit"] = 0.into();
    team.create(wrapper("app", &[failing]).with(in_queue()).with(once));
    await_eq("Failed", || admin.json("why aw/app")["state"].take());
    let reason = admin.json("why aw/app")["reason"].take();
    assert!(reason.as_str().is_some_and(|reason| reason.contains("Failed") && reason.contains("app")), "{reason}");

    let labels = json!({"app": "web"});
    let template = pods("1", 0).with(json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": "Always"}}));
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    team.create(json!({"kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}).with(in_queue()));
    team.create(pods("1", 0).with(json!({"kind": "Pod", "metadata": {"name": "bare"}})).with(in_queue()));
    await_eq(["Running"; 2], || ["deploy/web", "pod/bare"].map(|it| admin.json(&format!("why {it}"))["state"].take()));
    team.create(workload("urgent", "2").with(json!({"spec": {"priority": 9}})));
    says(&admin, "urgent", "GuaranteedRunTime", &["It would preempt deployment/web and pod/bare", "by itself in "]);

    guarantee(Value::Null);
    await_eq(Value::Null, || team.get("Pod", "bare"));
    for user in [&admin, &ada] {
        await_eq(true, || user.berth("why pod/bare").is_ok_and(|text| text.contains("It was preempted")));
        says(user, "pod/bare", "Preempted", &["so Berth deleted it"]);
    }
    await_eq(true, || {
        admin.berth("why deploy/web").unwrap().contains("was preempted and deleted, and the replacement waits")
    });
}
