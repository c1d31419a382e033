//! Tenants from templates: the controller and `berth resources sync`.

mod command;
mod controller;
mod flyteadmin;

use std::{
    fs,
    path::{Path, PathBuf},
};

use berth_e2e::{Cluster, Run, berth_binary};
use serde_json::{Value, json};

use crate::kit::{Api, With};

const NAMESPACE: &str =
    "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {{ namespace }}\nspec:\n  finalizers: [kubernetes]\n";
const QUOTA: &str = "apiVersion: v1\nkind: ResourceQuota\nmetadata:\n  name: quota\n  namespace: {{ namespace }}\n\
                     spec:\n  hard:\n    limits.cpu: {{ cpu }}\n    limits.memory: 1024Mi\n";

/// A configuration file and a folder of templates, which starts with a namespace and a quota.
struct Site<'a> {
    cluster: &'a Cluster,
    config: PathBuf,
    templates: PathBuf,
}

impl<'a> Site<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let site =
            Self { cluster, config: cluster.scratch_path("berth.yaml"), templates: cluster.scratch_path("templates") };
        fs::create_dir(&site.templates).unwrap();
        site.template("aa_namespace.yaml", NAMESPACE);
        site.template("ab_quota.yml", QUOTA);
        site
    }

    fn template(&self, name: &str, text: &str) {
        replace(&self.templates.join(name), text);
    }

    /// `section` is merged into `clusterResources`.
    fn settings(&self, projects: &[&str], section: Value) -> Value {
        let projects: Vec<_> = projects.iter().map(|name| json!({"name": name})).collect();
        let base = json!({
            "templatePath": self.templates,
            "refreshInterval": "1s",
            "domains": ["dev"],
            "projects": projects,
            "templateData": {"cpu": {"value": "1"}},
        });
        json!({"clusterResources": base.with(section)})
    }

    fn configure(&self, projects: &[&str], section: Value) {
        replace(&self.config, &self.settings(projects, section).to_string());
    }

    /// Runs the command, checks whether it succeeds and the counts on its last line, and returns what it printed.
    #[track_caller]
    fn sync(&self, flags: &[&str], counts: [usize; 6]) -> String {
        let mut command = self.cluster.command(berth_binary().unwrap());
        let output = command.args(["resources", "sync", "--config"]).arg(&self.config).args(flags).capture().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let names = ["created", "updated", "already there", "errored", "orphaned", "pruned"];
        let want: Vec<_> = counts.iter().zip(names).map(|(count, name)| format!("{count} {name}")).collect();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(printed.ends_with(&format!(": {}\n", want.join(", "))), "{printed}{log}");
        assert_eq!(output.status.success(), counts[3] == 0, "{printed}{log}");
        printed
    }
}

fn replace(file: &Path, text: &str) {
    let draft = file.with_extension("draft");
    fs::write(&draft, text).unwrap();
    fs::rename(draft, file).unwrap();
}

fn hard(api: &Api, namespace: &str) -> Value {
    api.get("ResourceQuota", &format!("{namespace}/quota"))["spec"]["hard"].clone()
}

/// How many requests other than reads the API server has had for the two templates' kinds, dry runs among them.
fn writes(cluster: &Cluster) -> u64 {
    let metrics = cluster.kubectl(&["get", "--raw=/metrics"]).unwrap().stdout;
    let has = |line: &str, label: &str, values: &[&str]| {
        values.iter().any(|value| line.contains(&format!(",{label}=\"{value}\"")))
    };
    let series = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total{")
            && has(line, "resource", &["namespaces", "resourcequotas"])
            && !has(line, "verb", &["GET", "LIST", "WATCH"])
    });
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}
