//! etcd, the API server, the controller manager and the scheduler.

use anyhow::Result;

use super::{
    Cluster, Level,
    credentials::PROXY_NAME,
    flag,
    sandbox::{NODE_ADDRESS, SERVICE_RANGE},
};
use crate::free_port;

pub(super) fn start_api(cluster: &mut Cluster) -> Result<()> {
    let etcd = start_etcd(cluster)?;
    let credentials = &cluster.credentials;
    let tokens = format!("{},admin,admin,system:masters\n", credentials.admin_token);
    let mut command = cluster.command("kube-apiserver");
    command.args([
        flag("tls-cert-file", cluster.write_file("api.crt", &credentials.serving_certificate)?),
        flag("tls-private-key-file", cluster.write_file("api.key", &credentials.serving_key)?),
        flag("token-auth-file", cluster.write_file("tokens.csv", &tokens)?),
        flag("service-account-key-file", cluster.write_file("sa.pub", &credentials.token_key.public_key_pem())?),
        flag("service-account-signing-key-file", cluster.write_file("sa.key", &credentials.token_key.serialize_pem())?),
    ]);
    command.args([
        &format!("--etcd-servers={etcd}"),
        &format!("--secure-port={}", cluster.api_port),
        &format!("--service-cluster-ip-range={SERVICE_RANGE}"),
        "--service-account-issuer=https://kubernetes.default.svc",
        "--authorization-mode=RBAC",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--kubelet-preferred-address-types=InternalIP",
        "--allow-privileged",
        &format!("--feature-gates={}", cluster.extras.feature_gates),
    ]);
    if cluster.extras.external_names {
        command.arg(format!("--requestheader-allowed-names={PROXY_NAME}")).args([
            flag("requestheader-client-ca-file", cluster.write_file("proxy-ca.crt", &credentials.authority)?),
            flag("proxy-client-cert-file", cluster.write_file("proxy.crt", &credentials.proxy_certificate)?),
            flag("proxy-client-key-file", cluster.write_file("proxy.key", &credentials.proxy_key)?),
        ]);
    }
    if cluster.level == Level::Node {
        command.args(["--bind-address=0.0.0.0", "--advertise-address", NODE_ADDRESS]);
    } else {
        // A loopback address is not a valid endpoint of the `kubernetes` Service.
        command.args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]);
        // A Service's address leads nowhere here, and calls to it must not go out on the machine's network.
        command.arg(format!("--enable-aggregator-routing={}", !cluster.extras.external_names));
    }
    if cluster.level == Level::Api {
        // No controller makes the `default` ServiceAccounts, without which every pod would be refused.
        command.arg("--disable-admission-plugins=ServiceAccount");
    }
    cluster.start_component("kube-apiserver", &mut command)?;
    cluster.wait_for_path("/readyz")?;
    cluster.wait_for_path("/api/v1/namespaces/default")
}

/// Returns the URL for clients.
fn start_etcd(cluster: &mut Cluster) -> Result<String> {
    let clients = format!("http://127.0.0.1:{}", free_port()?);
    let peers = format!("http://127.0.0.1:{}", free_port()?);
    let mut command = cluster.command("etcd");
    command
        .arg(flag("data-dir", cluster.state("etcd")))
        .args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients])
        .args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers])
        .arg(format!("--initial-cluster=default={peers}"))
        // A lone member still waits out an election timeout before it leads.
        .args(["--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=200"]);
    cluster.start_component("etcd", &mut command)?;
    Ok(clients)
}

pub(super) fn start_controllers(cluster: &mut Cluster) -> Result<()> {
    let [mut manager, mut scheduler] = ["kube-controller-manager", "kube-scheduler"].map(|program| {
        let mut command = cluster.command(program);
        command.arg(flag("kubeconfig", cluster.kubeconfig()));
        command.args(["--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000"]);
        command.arg(format!("--feature-gates={}", cluster.extras.feature_gates));
        command
    });
    let credentials = &cluster.credentials;
    manager.args([
        flag("root-ca-file", cluster.write_file("ca.crt", &credentials.authority)?),
        flag("service-account-private-key-file", cluster.write_file("sa.key", &credentials.token_key.serialize_pem())?),
        // The default is a folder under /usr, which it would create.
        flag("flex-volume-plugin-dir", cluster.state("volume-plugins")),
    ]);
    // Simulated nodes send no heartbeats, and a busy machine should not cost a real node its pods.
    manager.arg("--node-monitor-grace-period=8760h");
    cluster.start_component("kube-controller-manager", &mut manager)?;
    cluster.start_component("kube-scheduler", &mut scheduler)?;
    cluster.wait_for_path("/api/v1/namespaces/default/serviceaccounts/default")
}
