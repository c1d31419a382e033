//! Where each program comes from.

use anyhow::{Context, Result};

use super::release::Release;

pub(super) struct Package {
    /// Its folder in the cache. Change it along with the versions, or old caches go on being used.
    pub(super) name: &'static str,
    pub(super) programs: &'static [&'static str],
    pub(super) conda: Option<&'static str>,
    /// Those of these Debian packages that the machine's release has.
    pub(super) debian: &'static [&'static str],
    pub(super) release: Option<Release>,
    /// Requirements for pip.
    pub(super) python: &'static [&'static str],
}

const fn kubernetes(name: &'static str, conda: &'static str, programs: &'static [&'static str]) -> Package {
    let release = Release::Binaries { folder: "dl.k8s.io/release/v1.34.3/bin/linux/{arch}" };
    Package { name, programs, conda: Some(conda), debian: &[], release: Some(release), python: &[] }
}

const fn debian(name: &'static str, debian: &'static [&'static str], programs: &'static [&'static str]) -> Package {
    Package { name, programs, conda: None, debian, release: None, python: &[] }
}

const fn python(name: &'static str, python: &'static [&'static str], programs: &'static [&'static str]) -> Package {
    Package { python, ..debian(name, &[], programs) }
}

const CONTROL_PLANE: &[&str] = &["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

pub(super) const OLDEST_CONTROL_PLANE: Package = Package {
    release: Some(Release::Binaries { folder: "dl.k8s.io/release/v1.30.3/bin/linux/{arch}" }),
    ..kubernetes("kubernetes-server-1.30.3", "kubernetes-server=1.30.3", CONTROL_PLANE)
};

const PACKAGES: &[Package] = &[
    kubernetes("kubernetes-client-1.34.3", "kubernetes-client=1.34.3", &["kubectl"]),
    kubernetes("kubernetes-node-1.34.3", "kubernetes-node=1.34.3", &["kubelet", "kube-proxy"]),
    kubernetes("kubernetes-server-1.34.3", "kubernetes-server=1.34.3", CONTROL_PLANE),
    Package {
        name: "etcd-3",
        programs: &["etcd"],
        conda: Some("etcd=3.4.16"),
        debian: &[],
        release: Some(Release::Archive {
            folder: "github.com/etcd-io/etcd/releases/download/v3.5.21",
            archive: "etcd-v3.5.21-linux-{arch}.tar.gz",
            checksums: "SHA256SUMS",
        }),
        python: &[],
    },
    Package {
        name: "helm-4.2.0",
        programs: &["helm"],
        conda: Some("kubernetes-helm=4.2.0"),
        debian: &[],
        release: Some(Release::Archive {
            folder: "get.helm.sh",
            archive: "helm-v4.2.0-linux-{arch}.tar.gz",
            checksums: "helm-v4.2.0-linux-{arch}.tar.gz.sha256sum",
        }),
        python: &[],
    },
    Package {
        name: "prometheus",
        programs: &["prometheus", "promtool"],
        // conda-forge's build has no promtool.
        conda: None,
        debian: &["prometheus", "promtool"],
        release: Some(Release::Archive {
            folder: "github.com/prometheus/prometheus/releases/download/v3.5.0",
            archive: "prometheus-3.5.0.linux-{arch}.tar.gz",
            checksums: "sha256sums.txt",
        }),
        python: &[],
    },
    Package { conda: Some("shellcheck=0.11.0"), ..debian("shellcheck", &["shellcheck"], &["shellcheck"]) },
    Package { conda: Some("seaweedfs"), ..debian("seaweedfs", &[], &["weed"]) },
    Package { conda: Some("actionlint=1.7.12"), ..debian("actionlint", &[], &["actionlint"]) },
    python("flytekit-1.16.31", &["flytekit==1.16.31", "flyteidl==1.16.8", "kubernetes==31.*"], &["pyflyte"]),
    python("ruff-0.14", &["ruff==0.14.*"], &["ruff"]),
    debian("busybox", &["busybox-static"], &["busybox"]),
    debian("chromium", &["chromium-headless-shell", "chromium-common"], &["chromium-headless-shell"]),
    debian("cni-plugins", &["containernetworking-plugins"], &["host-local", "bridge", "loopback"]),
    debian("containerd", &["containerd"], &["containerd", "containerd-shim-runc-v2", "ctr"]),
    debian("dnsmasq", &["dnsmasq-base"], &["dnsmasq"]),
    debian("docker-registry", &["docker-registry"], &["docker-registry"]),
    debian("iproute2", &["iproute2"], &["ip"]),
    debian("iptables", &["iptables"], &["iptables", "iptables-restore", "iptables-save"]),
    debian("runc", &["runc"], &["runc"]),
    debian("skopeo", &["skopeo"], &["skopeo"]),
];

pub(super) fn programs() -> impl Iterator<Item = &'static str> {
    PACKAGES.iter().flat_map(|package| package.programs).copied()
}

pub(super) fn package_of(program: &str) -> Result<&'static Package> {
    PACKAGES.iter().find(|package| package.programs.contains(&program)).with_context(|| {
        format!("{program} is not one of the harness's programs: {}", programs().collect::<Vec<_>>().join(", "))
    })
}
