//! The controllers that Berth replaces, wherever they run; and `berth doctor` when Berth itself does not.

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager};
use serde_json::{Value, json};

use super::{doctor, hold};
use crate::kit::{Api, Team, With, await_eq, metric, workload};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Binds the ServiceAccount `manager` of a namespace to a role, there or across the cluster.
fn bind(api: &Api, kind: &str, namespace: &str, role: &str) {
    let subjects = json!([{"kind": "ServiceAccount", "namespace": namespace, "name": "manager"}]);
    let place = if kind == "RoleBinding" { namespace.into() } else { Value::Null };
    let binding = json!({"apiVersion": RBAC, "kind": kind, "subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": role}});
    api.create(&binding.with(json!({"metadata": {"name": namespace, "namespace": place}})));
}

#[test]
fn berth_stands_by_for_flytepropeller_and_for_kueue_in_any_namespace_but_a_tenants() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    let rules = json!([{"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"], "verbs": ["update"]}]);
    api.create(&json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": "kueue"}, "rules": rules}));
    for namespace in ["batch", "flyte", "tenant", "unbound"] {
        Team::in_namespace(&api, namespace);
    }
    bind(&api, "RoleBinding", "batch", "edit");
    bind(&api, "ClusterRoleBinding", "batch", "kueue");
    bind(&api, "RoleBinding", "tenant", "kueue");
    bind(&api, "ClusterRoleBinding", "tenant", "view");
    let kueue = |namespace: &str| format!("{namespace}/c1f6bfd2.kueue.x-k8s.io");
    for lease in [kueue("tenant"), "tenant/propeller-leader".into()] {
        hold(&api, &lease, "tenant", 3600);
    }
    let storage = json!({"url": format!("file://{}", cluster.logs().display()), "volume": {"emptyDir": {}}});
    let values = json!({"config": {"workflow": {"storage": storage}}});
    let mut manager = Manager::under_chart(&cluster, &["queue", "workflow"], &values)?;
    let team = Team::new(&api, "team", 9, json!({}));

    let others =
        [("Kueue", kueue("batch")), ("Kueue", kueue("unbound")), ("FlytePropeller", "flyte/propeller-leader".into())];
    for (i, (name, lease)) in others.iter().enumerate() {
        hold(&api, lease, "manager", 3600);
        await_eq(true, || manager.log().contains(&format!("{name} has taken the Lease {lease}")));
        assert_eq!(manager.wait()?.code(), Some(1));
        manager.restart()?;
        await_eq(true, || manager.log().contains(&format!("standing by: {name} holds the Lease {lease}")));
        await_eq(201, || {
            api.post(&workload(&format!("w{i}"), "1").with(json!({"metadata": {"namespace": "team"}})), "").code
        });
        await_eq([0.0, 1.0], || [metric(&manager, "berth_leader", &[]), metric(&manager, "berth_rival_live", &[name])]);
        hold(&api, lease, "", 1);
        await_eq(i + 1, || team.states().matches("=admitted").count());
        manager.ensure_within_rights()?;
    }

    api.delete("Lease", &kueue("tenant"));
    assert!(!doctor(&cluster, &[]).0.contains("manager"));
    manager.kill()?;
    let (summary, report) = doctor(&cluster, &[]);
    assert!(summary.contains("manager=fail") && report.contains("No manager answers"), "{report}");
    Ok(())
}
