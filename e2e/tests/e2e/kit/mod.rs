//! What the tests share. They see Berth only through the API server, as JSON, and use none of its types.

mod api;
mod objects;
mod team;

use std::sync::LazyLock;

use berth_e2e::{Cluster, Level, Manager, ManagerOptions, SimulatedNode, SimulatedNodes};

pub(crate) use self::{
    api::{Api, Reply},
    objects::{With, autoscaled_flavor, cluster_queue, condition, elastic, job, pods, quota, sized, workload},
    team::Team,
};

/// A cluster with simulated nodes and a manager that has nearly its default settings. Tests keep apart by [`Team`].
pub(crate) struct Shared {
    pub(crate) cluster: &'static Cluster,
    pub(crate) api: Api,
    pub(crate) manager: Manager<'static>,
    _nodes: SimulatedNodes,
}

pub(crate) fn shared() -> &'static Shared {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Level::Control).unwrap());
    static SHARED: LazyLock<Shared> = LazyLock::new(|| {
        let node =
            |pool| SimulatedNode::new(pool).label("pool", pool).allocatable("cpu", "1000").allocatable("pods", "1000");
        let config = "queue: {metrics: {enableClusterQueueResources: true}, integrations: {labelKeysToCopy: [copied]}}";
        Shared {
            cluster: &CLUSTER,
            api: Api::new(&CLUSTER),
            manager: manager(&CLUSTER, config),
            _nodes: SimulatedNodes::start(&CLUSTER, [node("plain"), node("spot").taint("spot", "yes", "NoSchedule")])
                .unwrap(),
        }
    });
    &SHARED
}

pub(crate) fn manager<'a>(cluster: &'a Cluster, config: &str) -> Manager<'a> {
    Manager::start(cluster, ManagerOptions { config: Some(config.to_owned()), ..ManagerOptions::default() }).unwrap()
}

/// Waits until `observe` gives `want`, and fails with the last thing that it gave.
#[track_caller]
pub(crate) fn await_eq<T: PartialEq<W> + std::fmt::Debug, W: std::fmt::Debug>(want: W, mut observe: impl FnMut() -> T) {
    let attempt = || {
        let seen = observe();
        anyhow::ensure!(seen == want, "saw {seen:?}");
        Ok(())
    };
    if let Err(error) = berth_e2e::until(&format!("{want:?}"), attempt) {
        panic!("{error:#}");
    }
}

/// The sum of a metric's series whose labels contain each of `labels`, which are written `name="value"`.
pub(crate) fn metric(manager: &Manager, name: &str, labels: &[&str]) -> f64 {
    let text = manager.metrics().unwrap();
    let is_series = |line: &&str| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' ']));
    let series = text.lines().filter(is_series).filter(|line| labels.iter().all(|label| line.contains(label)));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).fold(0.0, |sum, value| sum + value)
}
