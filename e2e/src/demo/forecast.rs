use anyhow::{Result, ensure};
use berth_e2e::{Run, SimulatedNode, SimulatedNodes, berth_binary, until};
use jiff::Timestamp;
use serde_json::Value;

use super::session::{Scenario, Session, States, condition, sample};

pub(super) const SCENARIO: Scenario =
    Scenario { title: "A job is told when it will start, and a short one goes first without delaying it", run };

fn run(session: &Session) -> Result<()> {
    println!("\nA simulated node of 8 GPUs joins the cluster.");
    let node = SimulatedNode::new("climate-1").label("pool", "climate").allocatable("nvidia.com/gpu", "8");
    let _node = SimulatedNodes::start(session.cluster, [node])?;
    session.apply(sample!("forecast/queue.yaml"))?;
    session.follow("workloads", |all| admissions(all, "spinup"), "admitted")?;
    session.apply(sample!("forecast/large.yaml"))?;
    session.await_some(1, "workloads", |it| is_of(it, "ensemble") && is_past_maximum_wait(it))?;
    session.apply(sample!("forecast/small.yaml"))?;
    session.follow("workloads", |all| admissions(all, "plot"), "admitted")?;
    session.await_some(1, "workloads", |it| is_of(it, "plot") && condition(it, "Finished", "True").is_some())?;
    await_words(session, "why job/ensemble", "expected to start")?;
    session.berth("list --finished --namespace climate")?;
    session.berth("why job/ensemble --namespace climate")?;

    session.show("delete job spinup --namespace climate --cascade=foreground")?;
    session.follow("workloads", |all| admissions(all, "ensemble"), "admitted")?;
    session.berth("why job/archive --namespace climate")?;
    session.follow("workloads", |all| admissions(all, "archive"), "admitted")?;
    await_words(session, "usage --by job", "ensemble")?;
    session.berth("usage --by job --namespace climate")?;
    session.show("delete jobs --all --namespace climate --cascade=foreground")
}

/// Waits in silence until this command of `berth` prints the words.
fn await_words(session: &Session, line: &str, words: &str) -> Result<()> {
    until(words, || {
        let said = session.cluster.command(berth_binary()?).args(line.split(' ')).args(["-n", "climate"]).run()?.stdout;
        ensure!(said.contains(words), "berth {line} says {said}");
        Ok(())
    })
}

fn is_of(workload: &Value, job: &str) -> bool {
    workload["metadata"]["namespace"] == "climate" && workload["metadata"]["ownerReferences"][0]["name"] == job
}

fn is_past_maximum_wait(workload: &Value) -> bool {
    let created = workload["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let has_waited = created.is_some_and(|created| Timestamp::now().as_second() > created.as_second() + 2);
    has_waited && condition(workload, "QuotaReserved", "False").is_some()
}

fn admissions(workloads: &[Value], job: &str) -> States {
    let admitted = workloads.iter().find(|it| is_of(it, job)).and_then(|it| condition(it, "QuotaReserved", "True"));
    let time = admitted.and_then(|admitted| admitted["lastTransitionTime"].as_str()?.parse::<Timestamp>().ok());
    [(format!("climate/{job}"), time.map(|time| format!("admitted at {}", time.strftime("%T UTC"))))].into()
}
