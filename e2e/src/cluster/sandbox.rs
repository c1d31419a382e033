//! The network, mount and PID namespaces that keep a real node apart from the machine.
//!
//! None of them has a name. They last as long as their first process, and the kernel takes every container, mount
//! and firewall rule away with it.

use std::{
    ffi::OsStr,
    fs::{self, File},
    marker::PhantomData,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Process, wait};

/// Where pods reach a process that listens in the cluster's network.
pub const NODE_ADDRESS: &str = "10.244.0.1";
pub(super) const POD_RANGE: &str = "10.244.0.0/24";
pub(super) const SERVICE_RANGE: &str = "10.96.0.0/16";
pub(super) const BRIDGE: &str = "cni0";

const CURRENT_NETWORK: &str = "/proc/thread-self/ns/net";

fn first_process_script() -> String {
    format!(
        r#"
# containerd, runc, CNI and the kubelet have fixed paths here, which the machine's own may be using.
for dir in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $dir; done

# The kubelet sets these for the whole machine. It gets copies, so there is nothing to put back.
for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
  [ -e /proc/sys/$key ] || continue
  cat /proc/sys/$key >"/run/${{key##*/}}"
  mount --bind "/run/${{key##*/}}" /proc/sys/$key
done

ip link set lo up
ip link add {BRIDGE} type bridge
ip address add {NODE_ADDRESS}/24 dev {BRIDGE}
ip link set {BRIDGE} up
ip route add {SERVICE_RANGE} dev {BRIDGE}

touch "$READY_FILE"
# A waiting shell collects the orphans that PID 1 inherits.
sleep infinity &
wait
"#
    )
}

pub(super) struct Sandbox {
    pub(super) network: Network,
    holder: Process,
}

impl Sandbox {
    /// `command` is `unshare`, and `ready` a path that does not exist yet.
    pub(super) fn create(
        mut command: Command,
        ready: &Path,
        spawn: impl FnOnce(&mut Command) -> Result<Process>,
    ) -> Result<Self> {
        command.args(["--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]);
        command.args(["sh", "-ec", &first_process_script()]).env("READY_FILE", ready);
        let mut holder = spawn(&mut command)?;
        wait::blocking("the node's namespaces", || holder.ensure_running(), || Ok(fs::metadata(ready)?))?;
        let path = format!("/proc/{}/ns/net", holder.pid());
        Ok(Self { network: Network { file: File::open(&path)?, path }, holder })
    }

    /// A command that runs in all three namespaces.
    pub(super) fn command(&self, program: &str) -> Command {
        let pid = self.holder.pid();
        let mut command = Command::new("nsenter");
        command.args([&format!("--target={pid}"), "--net", "--mount"]);
        command.args([&format!("--pid=/proc/{pid}/ns/pid_for_children"), "--", program]);
        command
    }
}

pub(super) struct Network {
    file: File,
    path: String,
}

impl Network {
    /// A command that runs in this network. `nsenter` execs it, so the child's pid is the program's.
    pub(super) fn command(&self, program: &OsStr) -> Command {
        let mut command = Command::new("nsenter");
        command.args([&format!("--net={}", self.path), "--"]).arg(program);
        command
    }

    pub(super) fn is_current(&self) -> Result<bool> {
        Ok(fs::metadata(CURRENT_NETWORK)?.ino() == self.file.metadata()?.ino())
    }

    /// Moves the calling thread here until the result is dropped.
    pub(super) fn enter(&self) -> Result<NetworkGuard> {
        let home = File::open(CURRENT_NETWORK)?;
        move_thread_to(&self.file).context("entering the cluster's network")?;
        Ok(NetworkGuard { home, same_thread: PhantomData })
    }
}

pub(super) struct NetworkGuard {
    home: File,
    same_thread: PhantomData<*const ()>,
}

impl Drop for NetworkGuard {
    fn drop(&mut self) {
        let _ = move_thread_to(&self.home);
    }
}

fn move_thread_to(network: &File) -> rustix::io::Result<()> {
    move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
}
