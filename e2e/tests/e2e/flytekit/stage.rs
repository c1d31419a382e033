//! A package made by flytekit, and a cluster whose pods can run it.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use berth_e2e::{BUSYBOX, Cluster, Manager, Run, programs};
use serde_json::{Value, json};

use crate::{
    kit::{Api, Team, With, await_eq, manager},
    workflow::{FLY, berth, config},
};

pub(crate) const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workflows");
pub(super) const COPIER: &str = "local/berth:1";

/// The folder of flytekit and all that it needs.
pub(super) fn packages() -> Result<PathBuf> {
    programs::folder("pyflyte")
}

pub(super) fn with_flytekit(mut command: Command) -> Result<Command> {
    command.env("PYTHONPATH", packages()?).env("PYTHONDONTWRITEBYTECODE", "1");
    Ok(command)
}

pub(crate) fn package(sources: &Path, modules: &str, flags: &[&str], archive: &Path) -> Result<String> {
    let mut pyflyte = with_flytekit(Command::new(packages()?.join("bin/pyflyte")))?;
    pyflyte.current_dir(sources).args(modules.split(' ').flat_map(|module| ["--pkgs", module]));
    pyflyte.args(["package", "--image", BUSYBOX, "--output"]).arg(archive).args(flags).run()?;
    Ok(archive.display().to_string())
}

pub(super) struct Stage {
    pub(super) cluster: Cluster,
    pub(super) api: Api,
    pub(super) store: PathBuf,
    pub(super) archive: String,
}

impl Stage {
    pub(super) fn config(&self, changes: Value) -> String {
        let pods = json!({"defaultResources": {"cpu": "250m", "memory": "512Mi"}, "defaultPodTemplateName": "python"});
        let pods = pods.with(json!({"copier": {"image": COPIER}}));
        let workflow = config(&self.store).with(json!({"pods": pods})).with(changes);
        json!({"workflow": workflow}).to_string()
    }

    pub(super) fn manager(&self) -> Manager<'_> {
        manager(&self.cluster, &self.config(json!({})))
    }

    /// Its quota is four tasks, whose pods get Python from this machine, and `sources` if there are any.
    pub(super) fn team(&self, name: &str, sources: Option<&str>) -> Result<Team<'_>> {
        let quota = [("cpu", "1"), ("memory", "9Gi")].map(|(name, most)| json!({"name": name, "nominalQuota": most}));
        let group =
            json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": "default", "resources": quota}]});
        let team = Team::new(&self.api, name, 1, json!({"resourceGroups": [group]}));

        let python =
            Command::new("python3").args(["-c", "import sys; print(sys.base_prefix, sys.prefix, sep='\\n')"]).run()?;
        let packages = packages()?.display().to_string();
        let mut folders: Vec<_> =
            ["/usr", "/lib", "/lib64", &packages].into_iter().chain(python.stdout.lines()).chain(sources).collect();
        folders.sort_unstable();
        folders.dedup();
        folders.retain(|folder| Path::new(folder).exists());
        let each = |make: fn(String, &str) -> Value| {
            folders.iter().enumerate().map(|(i, folder)| make(format!("host-{i}"), folder)).collect::<Value>()
        };
        let env = [
            ("PATH", format!("{packages}/bin:/usr/bin:/bin")),
            ("PYTHONPATH", format!("{packages}:{}", sources.unwrap_or_default())),
            ("HOME", "/tmp".into()),
        ];
        let container = json!({
            "name": "default",
            "image": BUSYBOX,
            "env": env.map(|(name, value)| json!({"name": name, "value": value})),
            "envFrom": [{"secretRef": {"name": "store", "optional": true}}],
            "volumeMounts": each(|name, folder| json!({"name": name, "mountPath": folder, "readOnly": true})),
        });
        let volumes = each(|name, folder| json!({"name": name, "hostPath": {"path": folder}}));
        let template = json!({"spec": {"containers": [container], "volumes": volumes}});
        team.create(json!({"kind": "PodTemplate", "metadata": {"name": "python"}, "template": template}));
        Ok(team)
    }

    pub(super) fn run(&self, team: &Team, workflow: &str, args: &[&str]) -> Result<String, String> {
        berth(&self.cluster, team, &[&["run", &self.archive, workflow, "--queue=main"], args].concat())
    }

    /// The outputs as JSON, or the error's message.
    pub(super) fn result(&self, team: &Team, name: &str) -> Value {
        await_eq(true, || team.get(FLY, name)["status"]["stoppedAt"].is_string());
        let mut report: Value = berth(&self.cluster, team, &["get", name, "-o", "json"]).unwrap().parse().unwrap();
        if report["phase"] == "Success" { report["outputs"].take() } else { report["error"]["message"].take() }
    }
}
