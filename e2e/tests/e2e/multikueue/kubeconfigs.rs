//! A kubeconfig that is of no use says why, and gives nothing of itself away.

use std::fs;

use berth_e2e::{chart, free_port};
use serde_json::{Value, json};

use super::site::{Site, TOKEN};
use crate::{
    faults::proxy::kubeconfig,
    kit::{Team, With, await_eq, job, metric},
};

const SECRET: &str = "s3cr3t";

pub(super) fn refused(site: &Site) {
    let add = |name: &str, location: Value| {
        let spec = json!({"clusterSource": {"kubeConfig": location}});
        site.api.create(&json!({"kind": "MultiKueueCluster", "metadata": {"name": name}, "spec": spec}));
    };
    let state = |name: &str| {
        let active = site.connection(name);
        format!("{}: {}", active["reason"].as_str().unwrap_or_default(), active["message"].as_str().unwrap_or_default())
    };
    let closed = json!({"server": format!("https://127.0.0.1:{}/{SECRET}", free_port().unwrap())});
    let mut untrusted: Value = serde_json::from_str(&site.workers[0].kubeconfig).unwrap();
    untrusted["clusters"][0]["cluster"]["tls-server-name"] = format!("{SECRET}.example").into();
    let token = json!({"token": SECRET});
    let cases = [
        (
            "plain",
            site.workers[0].proxy.kubeconfig(),
            "InsecureKubeConfig: The kubeconfig is refused: its server is not an https",
        ),
        (
            "program",
            kubeconfig(&closed, &json!({"exec": {"command": SECRET}})),
            "InsecureKubeConfig: The kubeconfig is refused: it has exec",
        ),
        ("torn", format!("users: [{SECRET}"), "InsecureKubeConfig: The kubeconfig is refused: it is not one document"),
        (
            "wrapped",
            kubeconfig(&closed, &json!({"token": "s3cr3t\ns3cr3t"})),
            "InsecureKubeConfig: The kubeconfig is refused: its token",
        ),
        ("closed", kubeconfig(&closed, &token), "ClientConnectionFailed: "),
        ("untrusted", untrusted.to_string(), "ClientConnectionFailed: "),
    ];
    for (name, file, _) in &cases {
        site.add_secret(name, file);
        add(name, json!({"location": name}));
    }
    add("missing", json!({"location": "missing"}));
    add("outside", json!({"locationType": "Path", "location": site.cluster.kubeconfig()}));
    let unread = ["missing", "outside"].map(|name| (name, String::new(), "BadKubeConfig: The kubeconfig is missing: "));
    for (name, _, want) in cases.iter().chain(&unread) {
        await_eq(*want, || state(name).chars().take(want.len()).collect::<String>());
    }
    let told = json!([
        site.api.list("MultiKueueCluster", ""),
        site.api.list("Event", ""),
        site.manager.log(),
        site.berth("status")
    ]);
    assert!([SECRET, TOKEN].iter().all(|secret| !told.to_string().contains(secret)), "{told:#}");

    // A mended one connects with no restart, from a Secret or from the folder.
    let mended = json!({"stringData": {"kubeconfig": site.workers[0].kubeconfig}});
    site.api.patch("Secret", &format!("{}/torn", chart::NAMESPACE), &mended);
    fs::write(site.kubeconfigs.join("west"), &site.workers[1].kubeconfig).unwrap();
    site.api.patch(
        "MultiKueueCluster",
        "outside",
        &json!({"spec": {"clusterSource": {"kubeConfig": {"location": "west"}}}}),
    );
    await_eq(["Active: Connected"; 2], || ["torn", "outside"].map(state));
    assert_eq!(metric(&site.manager, "berth_multikueue_cluster_connected", &[]).to_string(), "4");
    // A job that only claims to be a copy, where the manager may delete nothing, does not keep its cluster.
    let claims = json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": null, "kueue.x-k8s.io/multikueue-origin": "multikueue"}}});
    Team::in_namespace(&site.workers[0].api, "stranger").create(job("a", "1", 0).with(claims));
    await_eq(true, || site.manager.log().contains("namespaces/stranger/jobs/a"));
    for (name, ..) in cases.iter().chain(&unread) {
        site.api.delete("MultiKueueCluster", name);
    }
    await_eq(2, || site.api.list("MultiKueueCluster", "").len());
    site.workers[0].api.delete("Job", "stranger/a");
}
