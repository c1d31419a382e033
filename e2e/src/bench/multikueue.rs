//! Jobs that a manager cluster sends to two workers. All three run the same contender.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, Extras, Level, chart};
use serde_json::{Value, json};
use tokio::time::timeout_at;

use super::{
    client::{Collection, Watch},
    contender::Contender,
    objects::{self, QUEUE_NAME},
    report::{Figures, real},
    stage::Stage,
};

const WORKERS: [&str; 2] = ["east", "west"];
/// A contender that is stopped gives only a bound, since it may offer every job before it starts any.
const AT_MOST: Duration = Duration::from_secs(150);

pub(super) fn measure(contender: &Contender, name: &str, percent: u16) -> Result<Figures> {
    // With this gate and an older etcd, the server refuses a watch that names no version, as Kueue's of a worker do.
    let start =
        || Cluster::start_with_extras(Level::Api, Extras { feature_gates: "WatchList=false", ..Extras::default() });
    let clusters = [start()?, start()?, start()?];
    let managers = clusters.iter().map(|cluster| contender.start(cluster, name)).collect::<Result<Vec<_>>>()?;
    clusters[0].block_on(async {
        let mut stages = Vec::new();
        for (cluster, manager) in clusters.iter().zip(managers) {
            stages.push(
                Stage::new(cluster.client().await, cluster.kubeconfig().into(), manager, name.into(), percent).await?,
            );
        }
        play(&stages[0], &stages[1..]).await
    })
}

async fn play(home: &Stage<'_>, workers: &[Stage<'_>]) -> Result<Figures> {
    // Each worker has room for a little over half.
    let (count, mut watches) = (home.size(100), Vec::new());
    for worker in workers {
        worker.make_queues(1, |_| objects::quota(&worker.name, count * 3 / 5 + 1)).await?;
        watches.push(worker.client.watch(&Collection::new("batch/v1", "Job", &worker.name)).await?);
    }
    connect(home, workers).await?;
    let mut closed = objects::quota(&home.name, 0);
    closed["admissionChecksStrategy"] = json!({"admissionChecks": [{"name": home.name}]});
    home.make_queues(1, |_| closed.clone()).await?;
    let priorities = ["low", "medium", "high"];
    for (value, name) in priorities.iter().enumerate() {
        let class = json!({"apiVersion": objects::KUEUE, "kind": "WorkloadPriorityClass", "metadata": {"name": name}, "value": value});
        home.client.create(&class).await?;
    }
    let job = |i: usize| {
        let (name, requests) = (format!("job-{i}"), json!({"cpu": "1", "memory": format!("{}Mi", 1024 + i)}));
        let spec = json!({"template": {"spec": objects::pod_spec(&name, &requests)}});
        let job =
            objects::labelled(objects::object("batch/v1", "Job", &home.name, &name, &spec), QUEUE_NAME, &home.queue(0));
        objects::labelled(job, "kueue.x-k8s.io/priority-class", priorities[i % priorities.len()])
    };
    home.client.create_all((0..count).map(job)).await?;
    home.settle().await?;

    let (before, began) = (home.reading().await?, tokio::time::Instant::now());
    home.set_quota(0, count).await?;
    let mut started = [Vec::new(), Vec::new()];
    timeout_at(began + AT_MOST, await_starts(&mut watches, count, &mut started)).await.unwrap_or(Ok(()))?;
    let (time, [east, west]) = (began.elapsed().as_secs_f64(), started);
    ensure!(east.iter().all(|job| !west.contains(job)), "a job was started on both workers");
    let mut figures = Figures::default();
    figures.set("starts a second", real(east.len() + west.len()) / time);
    figures.set("jobs started", real(east.len() + west.len()));
    figures.set("time (s)", time);
    figures.set("peak memory (MiB)", super::meter::peak_mib(home.manager.pid())?);
    Ok(figures.and(Figures::used(&before, &home.reading().await?)))
}

/// Notes the names of the Jobs that each worker unsuspends, until there are `count`.
async fn await_starts(watches: &mut [Watch], count: usize, started: &mut [Vec<String>; 2]) -> Result<()> {
    while started.iter().map(Vec::len).sum::<usize>() < count {
        let (next, worker, _) = futures::future::select_all(watches.iter_mut().map(|it| Box::pin(it.next()))).await;
        let (_, job) = next?;
        if !job.spec.suspend && !started[worker].contains(&job.metadata.name) {
            started[worker].push(job.metadata.name);
        }
    }
    Ok(())
}

/// A peer, too, must look for the Secrets in Berth's namespace.
async fn connect(home: &Stage<'_>, workers: &[Stage<'_>]) -> Result<()> {
    let kueue = |kind, name: &str, spec: Value| objects::kueue(kind, "", name, &spec);
    let mut all = Vec::new();
    for (name, worker) in WORKERS.into_iter().zip(workers) {
        let (metadata, kubeconfig) =
            (json!({"namespace": chart::NAMESPACE, "name": name}), fs::read_to_string(&worker.kubeconfig)?);
        all.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": kubeconfig}}));
        all.push(kueue(
            "MultiKueueCluster",
            name,
            json!({"clusterSource": {"kubeConfig": {"location": name, "locationType": "Secret"}}}),
        ));
    }
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": home.name});
    all.push(kueue("MultiKueueConfig", &home.name, json!({"clusters": WORKERS})));
    all.push(kueue(
        "AdmissionCheck",
        &home.name,
        json!({"controllerName": "kueue.x-k8s.io/multikueue", "parameters": parameters}),
    ));
    for object in &all {
        home.client.create_when_served(object).await?;
    }
    Ok(())
}
