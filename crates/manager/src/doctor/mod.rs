//! `berth doctor`: whether a cluster is fit for Berth. It only reads.
//!
//! [`survey`] gathers what the checks need, and each check is a pure function of that.

mod features;
mod leftovers;
mod manager;
mod report;
mod rights;
mod survey;
#[cfg(test)]
mod tests;

use std::{io::Write, path::PathBuf};

use anyhow::{Context, anyhow, ensure};
use berth_api::{Key, kinds};
use berth_runtime::Api;
use clap::{Args, ValueEnum};
use serde_json::Value;

use self::{
    report::{Check, Report},
    survey::Survey,
};
use crate::{
    cluster::{ClusterOptions, DEFAULT_NAMESPACE, namespace},
    config::Config,
    controllers::{Selection, WORKFLOW},
};

/// The chart's Deployment, ServiceAccount and webhook configurations all have this name.
const OURS: &str = "berth";
const OLDEST_MINOR: u32 = 30;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Where the manager runs, or will.
    #[arg(long, short, value_name = "NS", default_value = DEFAULT_NAMESPACE, value_parser = namespace)]
    namespace: String,
    /// The manager's configuration file [default: the installed manager's, or none].
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The controllers that are on [default: the installed manager's, or all].
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    controllers: Option<Selection>,
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// The manager that the cluster is checked for.
struct Intent {
    namespace: String,
    /// The name of its Helm release.
    release: String,
    /// The chart's, once it is installed.
    deployment: Option<Value>,
    config: Config,
    controllers: Selection,
}

impl Intent {
    async fn of(options: Options, api: &Api) -> anyhow::Result<Self> {
        let Options { namespace, config, controllers, .. } = options;
        // Someone who may not read it is told so by the checks.
        let installed =
            api.get::<Value>(&kinds::DEPLOYMENT, &Key::new(&namespace, OURS)).await.ok().flatten().unwrap_or_default();
        let release = installed["metadata"]["annotations"]["meta.helm.sh/release-name"].as_str().unwrap_or(OURS).into();
        let pod = &installed["spec"]["template"];
        let config = match (config, pod["metadata"]["annotations"]["berth.dev/config"].as_str()) {
            (None, Some(yaml)) => Config::decode("of the installed manager".as_ref(), yaml.as_bytes())?,
            (file, _) => Config::load(file.as_deref())?,
        };
        let mut arguments = pod["spec"]["containers"][0]["args"].as_array().into_iter().flatten();
        let list = arguments.find_map(|argument| argument.as_str()?.strip_prefix("--controllers=")).unwrap_or("*");
        let controllers = controllers.map_or_else(|| list.parse().map_err(|cause: String| anyhow!(cause)), Ok)?;
        Ok(Self { namespace, release, deployment: Some(installed).filter(Value::is_object), config, controllers })
    }

    /// Without a store, `workflow` stays idle.
    fn runs(&self, controller: &str) -> bool {
        self.controllers.has(controller) && (controller != WORKFLOW || self.config.workflow.has_store())
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (api, format) = (options.cluster.connect().await?, options.output);
    let version = survey::version(&api).await.context("cannot reach the cluster")?;
    let intent = Intent::of(options, &api).await?;
    let report = examine(&version, &Survey::take(&api, &intent).await, &intent);
    let text = match format {
        Format::Text => report.to_string(),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
    };
    // The exit code tells a reader that has left all the same.
    let _ = std::io::stdout().write_all(text.as_bytes());
    ensure!(report.failed() == 0, "{} of {} checks failed", report.failed(), report.checks.len());
    Ok(())
}

fn examine(version: &str, survey: &Survey, intent: &Intent) -> Report {
    Report::of(vec![
        kubernetes(version),
        features::check(survey, intent),
        leftovers::crds(survey, intent),
        leftovers::rivals(survey, intent),
        leftovers::webhooks(survey, intent),
        rights::check(&survey.rights),
        manager::check(survey, intent),
    ])
}

/// `version` is such as `v1.34.3-gke.1`.
fn kubernetes(version: &str) -> Check {
    let mut check = Check::new("kubernetes", format!("The cluster runs {version}"));
    let minor = version.strip_prefix("v1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    if minor.is_some_and(|minor| minor < OLDEST_MINOR) {
        check.fail(format!("Berth needs Kubernetes 1.{OLDEST_MINOR} or later"), "Upgrade the cluster", version);
    }
    check
}
