//! Something that Berth stands on goes away for a while.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_e2e::until;
use serde_json::json;

use super::{
    kinds::Kind,
    site::Site,
    user::{Plot, User},
};
use crate::kit::{With, await_eq};

/// Two jobs of each kind, with room for half of them.
fn crowd(site: &Site, namespace: &str) -> Vec<User> {
    site.add_team(namespace, json!(5), None);
    Kind::ALL.repeat(2).into_iter().map(|kind| User::new(kind, namespace, 1, Plot::Finish)).collect()
}

/// It is down for the managers alone, so pods end meanwhile. The leader loses its Lease, and starts again.
pub(super) fn api_server(site: &mut Site) -> Result<()> {
    site.replicas[0].start(true)?;
    site.await_leader(0)?;
    let first = site.replicas[0].process().pid();
    let (mut users, length, mut began) = (crowd(site, "outage"), site.settings.outage(), None);
    site.drive(&mut users, |site, _| {
        let has_pods = || site.history.view().within("Pod", "outage").any(|pod| pod["spec"]["nodeName"].is_string());
        began = began.or_else(|| has_pods().then(Instant::now));
        site.replicas[0].proxy.set_down(began.is_some_and(|began| began.elapsed() < length));
        Ok(())
    })?;
    ensure!(began.is_some_and(|began| began.elapsed() > length), "the work was done before the outage was over");
    ensure!(site.replicas[0].process().pid() != first, "the leader went on without its Lease");
    site.settle()?;
    site.replicas[0].process().terminate()?;
    site.replicas[0].start(false)
}

/// Workflows wait for it and say why, and all other work goes on.
pub(super) fn blob_store(site: &mut Site) -> Result<()> {
    site.add_team("storeless", json!(10), None);
    let away = site.store.with_extension("away");
    let mut workflows = [Duration::MAX, Duration::ZERO].map(|work| {
        let mut user = User::new(Kind::Workflow, "storeless", 1, Plot::Finish);
        user.work = work;
        user
    });
    await_eq(1, || {
        site.turn(&mut workflows[..1]).unwrap();
        site.history.view().within("Pod", "storeless").count()
    });
    fs::rename(&site.store, &away)?;
    workflows[0].work = Duration::ZERO;
    let mut others: Vec<_> = Kind::ALL[..4].iter().map(|kind| User::new(*kind, "storeless", 1, Plot::Finish)).collect();
    site.drive(&mut others, |site, _| site.turn(&mut workflows))?;
    await_eq(2, || {
        site.turn(&mut workflows).unwrap();
        let says_why =
            |workflow: &&serde_json::Value| workflow["status"].to_string().contains("the store is unavailable");
        site.history.view().within("FlyteWorkflow", "storeless").filter(says_why).count()
    });
    fs::rename(&away, &site.store)?;
    site.drive(&mut workflows, |_, _| Ok(()))?;
    site.settle()
}

/// Its jobs go with it. The other kinds go on, even under a manager that starts without it.
pub(super) fn removed_crd(site: &mut Site) -> Result<()> {
    const CRD: &str = "CustomResourceDefinition";
    const NAME: &str = "elasticbatchjobs.inference.kubedl.io";
    site.add_team("removal", json!(4), None);
    let stored = site.api.get(CRD, NAME);
    site.checker.note_cancelled(&Site::resident(Kind::Elastic));
    site.api.delete(CRD, NAME);
    await_eq(true, || site.api.get(CRD, NAME).is_null());

    site.replicas[0].start(false)?;
    let others = Kind::ALL.into_iter().filter(|kind| *kind != Kind::Elastic);
    let mut others: Vec<_> = others.map(|kind| User::new(kind, "removal", 1, Plot::Finish)).collect();
    site.drive(&mut others, |_, _| Ok(()))?;
    site.replicas[0].get("/readyz")?;

    site.api.create(&json!({"kind": CRD, "metadata": {"name": NAME}, "spec": stored["spec"]}));
    let probe = Kind::Elastic.manifest("probe", "probe", 1, 0).with(json!({"metadata": {"namespace": "removal"}}));
    until("the kind to be served", || {
        ensure!(site.api.post(&probe, "dryRun=All").code == 201, "it is not");
        Ok(())
    })?;
    site.drive(&mut [User::new(Kind::Elastic, "removal", 1, Plot::Finish)], |_, _| Ok(()))?;
    site.settle()
}
