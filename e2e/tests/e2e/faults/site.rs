//! The cluster under test, its managers, and the loop that moves every user on.

use std::{
    fmt::Write as _,
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, SimulatedNode, SimulatedNodes, chart, free_port, until};
use serde_json::{Value, json};

use super::{
    checker::Checker,
    facts::DEVICES,
    history::{Event, History, version},
    kinds::{Kind, URGENT},
    proxy::{Fate, Write},
    replica::{CONTROLLERS, Replica},
    settings::Settings,
    user::{Plot, User},
};
use crate::kit::{Api, Team, With, cluster_queue};

/// Longer than the second for which the statuses of queues are gathered.
const QUIET: Duration = Duration::from_millis(1500);

/// That of the claimed devices, and the name of their class.
pub(super) const DRIVER: &str = "gpu.example.com";

pub(super) struct Site<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) api: Api,
    pub(super) settings: Settings,
    pub(super) history: History,
    pub(super) checker: Checker,
    /// Serves the webhooks and never gets the Lease. It stands for the replicas that a Service would turn to.
    pub(super) front: Replica<'a>,
    /// The first leads, with no election, between scenarios.
    pub(super) replicas: [Replica<'a>; 2],
    pub(super) store: PathBuf,
    /// What was last checked, to explain a failure.
    checked: Vec<Event>,
    _nodes: SimulatedNodes,
}

impl<'a> Site<'a> {
    /// The managers have the rights that the chart gives them.
    pub(super) fn start(cluster: &'a Cluster, settings: Settings) -> Result<Self> {
        let store = cluster.scratch_path("store");
        fs::create_dir(&store)?;
        let storage = json!({"url": format!("file://{}", store.display()), "volume": {"hostPath": {"path": store}}});
        let config = json!({"workflow": {"storage": storage, "pods": {"defaultResources": {"cpu": "1"}}}, "leaderElection": settings.election()});
        let config = config.with(json!({"accounting": {"interval": "500ms"}}));
        let config = config.with(
            json!({"queue": {"resources": {"deviceClassMappings": [{"name": DEVICES, "deviceClassNames": [DRIVER]}]}}}),
        );
        let mut objects = chart::render(&chart::with_only(&CONTROLLERS, &json!({"config": config}))?)?;
        let config = cluster.write_file("berth.yaml", chart::config(&objects)?)?;
        objects.retain(|object| object["kind"] != "Deployment");
        chart::apply(cluster, &objects)?;

        let (rights, called) = (cluster.kubeconfig_for(chart::NAMESPACE, "berth")?, free_port()?);
        let replica = |port| Replica::new(cluster, &rights, &config, [port, called]);
        let (mut front, mut replicas) = (replica(called)?, [replica(free_port()?)?, replica(free_port()?)?]);
        front.proxy.on_write(|write, _| if write.resource == "leases" { Fate::Refuse(409) } else { Fate::Pass });
        front.start(true)?;
        let node = SimulatedNode::new("node").allocatable("cpu", "1000").allocatable("pods", "1000");
        let nodes = SimulatedNodes::start(cluster, [node])?;
        chart::await_webhooks(cluster, &objects)?;
        replicas[0].start(false)?;

        let (api, history, checker) = (Api::new(cluster), History::start(cluster)?, Checker::default());
        api.create(&json!({"kind": "WorkloadPriorityClass", "metadata": {"name": URGENT}, "value": 10}));
        let mut site =
            Self { cluster, api, settings, history, checker, front, replicas, store, checked: vec![], _nodes: nodes };
        site.move_residents_in()?;
        Ok(site)
    }

    /// A running job of each kind, and one that waits. No fault may disturb them.
    fn move_residents_in(&mut self) -> Result<()> {
        self.add_team("residents", json!(10), None);
        let waiter = Kind::Job.manifest("waiter", "waiter", 11, 0);
        self.api.create(&waiter.with(json!({"metadata": {"namespace": "residents"}})));
        let resident = |kind| User::new(kind, "residents", 2, Plot::Stay).named(Self::resident(kind));
        self.drive(&mut Kind::ALL.map(resident), |_, _| Ok(()))
    }

    pub(super) fn resident(kind: Kind) -> String {
        format!("resident-{}", kind.word())
    }

    /// A namespace and a ClusterQueue of one name. `cpu` is a nominal quota, or the fields of a quota.
    pub(super) fn add_team(&self, name: &str, cpu: Value, cohort: Option<&str>) {
        let reclaim = cohort.map(|_| "Any");
        let preemption = json!({"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": reclaim});
        let team = Team::without_queues(&self.api, name);
        self.api
            .create(&cluster_queue(name, cpu).with(json!({"spec": {"cohortName": cohort, "preemption": preemption}})));
        team.add_local_queue("main");
    }

    /// One that also has ample quota of another resource.
    pub(super) fn add_team_with(&self, name: &str, cpu: u32, resource: &str) {
        self.add_team(name, cpu.into(), None);
        let resources = json!([{"name": "cpu", "nominalQuota": cpu}, {"name": resource, "nominalQuota": "1Ti"}]);
        let group =
            json!({"coveredResources": ["cpu", resource], "flavors": [{"name": "default", "resources": resources}]});
        self.api.patch("ClusterQueue", name, &json!({"spec": {"resourceGroups": [group]}}));
    }

    /// Lets the users act until all are content. `meddle` gets a turn after each of theirs.
    pub(super) fn drive(
        &mut self,
        users: &mut [User],
        mut meddle: impl FnMut(&mut Self, &[User]) -> Result<()>,
    ) -> Result<()> {
        let open = |users: &[User]| users.iter().filter(|it| !it.is_content()).map(User::progress).collect::<Vec<_>>();
        while !open(users).is_empty() {
            let before = (open(users), self.replicas[0].lives);
            until("any job to move on", || {
                if let Err(error) = self.turn(users).and_then(|()| meddle(self, users)) {
                    return Ok(Err(error));
                }
                // One job's step can take many managers' lives.
                ensure!((open(users), self.replicas[0].lives) != before, "these are stuck: {:#?}", before.0);
                Ok(Ok(()))
            })??;
        }
        Ok(())
    }

    pub(super) fn turn(&mut self, users: &mut [User]) -> Result<()> {
        let view = self.history.view();
        users.iter_mut().for_each(|user| user.act(&self.api, &view, &mut self.checker));
        self.replicas.iter_mut().chain([&mut self.front]).try_for_each(Replica::tend)
    }

    /// Events are not counted: a manager that starts says again what it had said.
    fn writes_since(&self, start: Instant) -> Vec<Write> {
        let writes = self.replicas.iter().flat_map(|replica| replica.proxy.writes());
        writes.filter(|write| write.arrived > start && !["events", "leases"].contains(&&*write.resource)).collect()
    }

    pub(super) fn ensure_quiet(&self) -> Result<()> {
        let recent = self.writes_since(Instant::now().checked_sub(QUIET).unwrap());
        ensure!(recent.is_empty(), "it still writes: {recent:?}");
        Ok(())
    }

    /// Waits until Berth has stopped writing, and checks all that has happened.
    pub(super) fn settle(&mut self) -> Result<()> {
        let began = Instant::now();
        self.checked = until("Berth to stop writing", || {
            // A manager that has just started, or is short of CPU, is silent too.
            ensure!(began.elapsed() >= QUIET && !self.replicas.iter().any(Replica::is_busy), "it has work to do");
            self.ensure_quiet().and_then(|()| self.history.take(&self.api))
        })?;
        self.checker.replay(&self.checked);
        self.checker.check_rest(&[]);
        self.replicas.iter().try_for_each(|replica| until("writes to land", || replica.proxy.forget_writes()))
    }

    /// A manager that starts on a cluster at rest looks at every object, and must find nothing to write.
    pub(super) fn restart_at_rest(&mut self) -> Result<()> {
        let start = Instant::now();
        self.replicas[0].start(false)?;
        self.await_leader(0)?;
        // There is no condition to wait for when the point is that nothing happens.
        std::thread::sleep(QUIET);
        self.check_rest_since(start);
        Ok(())
    }

    pub(super) fn check_rest_since(&mut self, start: Instant) {
        self.checker.check_rest(&self.writes_since(start));
    }

    pub(super) fn await_leader(&self, index: usize) -> Result<()> {
        until("a leader", || {
            ensure!(self.replicas[index].leads(), "replica {index} does not lead");
            Ok(())
        })
    }

    pub(super) fn verdict(&self) -> Result<()> {
        let mut lines = String::new();
        for ((namespace, breach), what) in &self.checker.breaches {
            writeln!(lines, "invariant {} in {namespace}: {breach:?} {what}", breach.invariant())?;
        }
        ensure!(lines.is_empty(), lines);
        Ok(())
    }

    /// Puts the recent history beside the cluster's logs, one change to a line.
    pub(super) fn save_history(&self) {
        let events = [self.checked.clone(), self.history.take_as_it_is()].concat();
        let line = |Event { kind, object, is_deletion }: &Event| {
            json!({"at": version(object), "kind": kind, "deleted": is_deletion, "object": object}).to_string()
        };
        let _ = fs::write(
            self.cluster.logs().join("history.jsonl"),
            events.iter().map(line).collect::<Vec<_>>().join("\n"),
        );
        berth_e2e::keep_logs();
    }
}
