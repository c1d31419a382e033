//! A real node: containerd, the kubelet and kube-proxy. Their state is at its usual paths, inside the sandbox.

use std::fs;

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    BUSYBOX, Cluster, cgroup, flag, image,
    sandbox::{BRIDGE, NODE_ADDRESS, POD_RANGE},
};
use crate::programs;

const NAME: &str = "node-1";

pub(super) const PROGRAMS: &[&str] = &[
    "containerd",
    "containerd-shim-runc-v2",
    "ctr",
    "ip",
    "iptables",
    "iptables-restore",
    "iptables-save",
    "kube-proxy",
    "kubelet",
    "runc",
];

pub(super) fn start_runtime(cluster: &mut Cluster) -> Result<()> {
    // iproute2 has a `bridge` too, so the plugins are found by a name that is theirs alone.
    let host_local = programs::find("host-local")?;
    let plugins = host_local.parent().context("the CNI plugins have no folder")?;
    let networks = cluster.state("cni");
    let bridge = json!({
        "type": "bridge",
        "bridge": BRIDGE,
        "isDefaultGateway": true,
        "hairpinMode": true,
        "ipam": {"type": "host-local", "subnet": POD_RANGE},
    });
    fs::create_dir(&networks)?;
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]});
    fs::write(networks.join("pods.conflist"), network.to_string())?;

    let config = format!(
        r#"version = 2
# These two would write to the machine's /opt and load a profile into its kernel.
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
disable_apparmor = true
sandbox_image = "docker.io/{BUSYBOX}"
restrict_oom_score_adj = true
cni = {{ bin_dir = '{}', conf_dir = '{}' }}
"#,
        plugins.display(),
        networks.display(),
    );
    let config = flag("config", cluster.write_file("containerd.toml", &config)?);
    cluster.start_component("containerd", cluster.node_command("containerd")?.arg(config))
}

pub(super) fn join(cluster: &mut Cluster) -> Result<()> {
    cluster.wait_for("containerd", cluster.node_command("ctr")?.arg("version"))?;
    image::load_busybox(cluster)?;

    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": cgroup::create(cluster.reaper.dir())?,
        "failCgroupV1": false,
        "failSwapOn": false,
        "podLogsDir": cluster.logs().join("pods"),
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        // There is no DNS server, and this makes look-ups fail at once.
        "resolvConf": cluster.write_file("resolv.conf", "nameserver 127.0.0.1\n")?,
        // An image that is collected cannot be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        "nodeStatusUpdateFrequency": "2s",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
    });
    let [mut kubelet, mut proxy] = [cluster.node_command("kubelet")?, cluster.node_command("kube-proxy")?];
    for command in [&mut kubelet, &mut proxy] {
        command.arg(flag("kubeconfig", cluster.kubeconfig())).args(["--hostname-override", NAME]);
    }
    kubelet.arg(flag("config", cluster.write_file("kubelet.json", &config.to_string())?));
    kubelet.args(["--node-ip", NODE_ADDRESS]);
    // The size of the connection table belongs to the whole machine.
    proxy.args(["--cluster-cidr", POD_RANGE, "--conntrack-max-per-core=0"]);

    cluster.start_component("kubelet", &mut kubelet)?;
    // kube-proxy backs off for seconds if its Node is missing.
    cluster.wait_for_path(&format!("/api/v1/nodes/{NAME}"))?;
    cluster.start_component("kube-proxy", &mut proxy)?;
    let ready = ["wait", "--for=condition=Ready", "--timeout=5s", "node", NAME];
    cluster.wait_for("the node to be ready", cluster.command("kubectl").args(ready))
}
