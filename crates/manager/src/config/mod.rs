//! The configuration file: one YAML document, with a section for each controller and a few for the manager.

mod check;
mod lines;

use std::{
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use berth_api::{Findings, GoDuration, Key, syntax, text};
use berth_cluster_resources::Settings;
use berth_flyteadmin as flyteadmin;
use berth_runtime::{HealthPolicy, LeaseTimes, WriteLimits};
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::check::{Command, run};
use self::lines::Lines;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    client_connection: ClientConnection,
    pub(crate) leader_election: LeaderElection,
    pub(crate) webhook: WebhookConfig,
    pub queue: berth_queue::Config,
    pub(crate) appwrapper: berth_appwrapper::Config,
    pub node_health: HealthPolicy,
    pub(crate) slack_queue: berth_slack_queue::Config,
    pub(crate) elastic_batch: berth_elastic_batch::Config,
    pub(crate) workflow: berth_workflow::Config,
    cluster_resources: berth_cluster_resources::Config,
    pub(crate) flyteadmin: flyteadmin::Config,
    /// The file that `cluster-resources` reads its sections from, again and again.
    #[serde(skip)]
    pub(crate) resources_file: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ClientConnection {
    qps: Option<NonZeroU32>,
    burst: Option<NonZeroU32>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct LeaderElection {
    lease_duration: GoDuration,
    renew_deadline: GoDuration,
    retry_period: GoDuration,
    pub(crate) rivals: RivalLeases,
}

impl Default for LeaderElection {
    fn default() -> Self {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(GoDuration::from_secs);
        Self { lease_duration, renew_deadline, retry_period, rivals: RivalLeases::default() }
    }
}

/// Each as `NAMESPACE/NAME`.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RivalLeases {
    pub(crate) kueue: String,
    pub(crate) appwrapper: String,
    pub(crate) flytepropeller: String,
}

impl Default for RivalLeases {
    fn default() -> Self {
        Self {
            kueue: "kueue-system/c1f6bfd2.kueue.x-k8s.io".into(),
            appwrapper: "appwrapper-system/f134c674.codeflare.dev".into(),
            flytepropeller: "flyte/propeller-leader".into(),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WebhookConfig {
    pub(crate) certificate: CertificateSource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum CertificateSource {
    #[default]
    SelfSigned,
    /// Something else, such as cert-manager, fills the Secret.
    External,
}

/// A file that has no error.
struct Reading {
    config: Config,
    /// What the file itself sets.
    document: Value,
    warnings: Vec<String>,
}

impl Reading {
    fn of(bytes: &[u8]) -> anyhow::Result<Self> {
        let yaml = text::decode(bytes).map_err(anyhow::Error::msg)?;
        let mut document = read_yaml(&yaml)?;
        drop_empty_keys(&mut document);
        ensure!(document.is_object(), "the file must hold keys and values, such as `queue: {{}}`");
        let lines = Lines::of(&yaml);
        let config: Config =
            serde_path_to_error::deserialize(&document).map_err(|error| anyhow!(lines.place(&explain(&error))))?;
        let Findings { errors, warnings } = config.check();
        let [errors, warnings] = [errors, warnings].map(|all| all.iter().map(|it| lines.place(it)).collect::<Vec<_>>());
        ensure!(errors.is_empty(), errors.join("; "));
        Ok(Self { config, document, warnings })
    }
}

/// The one document of a file that a person wrote. An empty file reads as an empty object.
pub fn read_yaml(yaml: &str) -> anyhow::Result<Value> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(yaml, options)?;
    documents.retain(|document| !document.is_null());
    if documents.len() > 1 {
        let is_content = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with(['#', '%']);
        let later = yaml.lines().zip(1..).filter(|(line, _)| is_content(line)).skip(1);
        let line =
            later.filter(|(line, _)| line.starts_with("---") || line.starts_with("...")).map(|(_, line)| line).next();
        bail!("line {}: a second document starts here; the file must hold one", line.unwrap_or(1));
    }
    Ok(documents.pop().unwrap_or_else(|| Map::new().into()))
}

fn in_file(path: &Path) -> String {
    format!("configuration {}", path.display())
}

impl Config {
    /// Reads the file, and logs what in it has no effect.
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        Self::decode(path, &std::fs::read(path).with_context(|| in_file(path))?)
    }

    pub fn decode(path: &Path, bytes: &[u8]) -> anyhow::Result<Self> {
        let Reading { config, warnings, .. } = Reading::of(bytes).with_context(|| in_file(path))?;
        for warning in warnings {
            tracing::warn!("configuration: {warning}");
        }
        Ok(config)
    }

    fn check(&self) -> Findings {
        let mut findings = Findings::default();
        self.queue.check("queue", &mut findings);
        self.appwrapper.check("appwrapper", &mut findings);
        self.node_health.check("nodeHealth", &mut findings);
        self.elastic_batch.check("elasticBatch", &mut findings);
        self.workflow.check("workflow", &self.flyteadmin, &mut findings);
        self.slack_queue.check("slackQueue", &mut findings);
        self.cluster_resources.check("clusterResources", &self.flyteadmin, &mut findings);
        self.flyteadmin.check("flyteadmin", &mut findings);
        if self.flyteadmin.is_set() && self.workflow.is_idle() && !self.cluster_resources.uses_flyteadmin() {
            let reason = "has no effect unless workflow.storage is set or clusterResources.projectsFrom is flyteadmin";
            findings.warn("flyteadmin", reason);
        }
        if self.flyteadmin.is_set()
            && !self.workflow.is_idle()
            && self.cluster_resources.uses_flyteadmin()
            && self.workflow.namespace_of("project", "domain")
                != self.cluster_resources.namespace_of("project", "domain")
        {
            let reason = "differs from clusterResources.namespaceMapping.template, so workflows there go unreported";
            findings.warn("workflow.flyteadmin.namespaceTemplate", reason);
        }
        let LeaseTimes { lease, renew_deadline, retry } = self.lease_times();
        if retry.is_zero() || retry >= renew_deadline || renew_deadline >= lease || lease.as_secs() > 86_400 {
            findings.refuse("leaderElection", "needs 0 < retryPeriod < renewDeadline < leaseDuration <= 24h");
        }
        let RivalLeases { kueue, appwrapper, flytepropeller } = &self.leader_election.rivals;
        for (rival, lease) in [("kueue", kueue), ("appwrapper", appwrapper), ("flytepropeller", flytepropeller)] {
            let lease = Key::cluster(lease);
            if syntax::dns_label(lease.namespace()).and(syntax::dns_subdomain(lease.name())).is_err() {
                findings.refuse(format_args!("leaderElection.rivals.{rival}"), "must be a Lease's NAMESPACE/NAME");
            }
        }
        findings
    }

    pub fn into_resources(self) -> Settings {
        Settings { resources: self.cluster_resources, flyteadmin: self.flyteadmin }
    }

    /// High enough by default that the API server sets the pace.
    pub(crate) fn write_limits(&self) -> WriteLimits {
        let ClientConnection { qps, burst } = self.client_connection;
        WriteLimits { per_second: qps.map_or(2000, NonZeroU32::get), burst: burst.map_or(2000, NonZeroU32::get) }
    }

    pub(crate) fn lease_times(&self) -> LeaseTimes {
        let LeaderElection { lease_duration, renew_deadline, retry_period, .. } = self.leader_election;
        LeaseTimes {
            lease: lease_duration.to_std(),
            renew_deadline: renew_deadline.to_std(),
            retry: retry_period.to_std(),
        }
    }
}

/// A key with nothing after it, as when its contents are commented out, reads as if it were not there.
fn drop_empty_keys(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, value| {
            drop_empty_keys(value);
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_empty_keys),
        _ => {}
    }
}

/// Serde lists the valid names between backticks, after the wrong one. Only the closest is of use.
fn explain(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    let (path, cause) = (error.path(), error.inner().to_string());
    let mut names = cause.split('`').skip(1).step_by(2);
    match names.next().and_then(|wrong| Some((wrong, closest(wrong, names)?))) {
        Some((_, valid)) if cause.starts_with("unknown field") => {
            format!("{path}: unknown key; the closest valid key is {valid:?}")
        }
        Some((wrong, valid)) if cause.starts_with("unknown variant") => {
            format!("{path}: unknown value {wrong:?}; the closest valid value is {valid:?}")
        }
        _ => format!("{path}: {cause}"),
    }
}

pub(crate) fn closest<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase());
    valid.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(yaml: &str) -> Result<(String, Vec<String>), String> {
        let read = Reading::of(yaml.as_bytes()).map_err(|error| error.to_string())?;
        Ok((format!("{:?}", read.config), read.warnings))
    }

    #[test]
    fn the_documented_defaults_are_the_real_ones() {
        let Reading { config: documented, warnings, .. } =
            Reading::of(include_bytes!("../../../../config/berth.yaml")).unwrap();
        let settings = |config: Config| {
            let limits = config.write_limits();
            format!("{limits:?} {:?}", Config { client_connection: ClientConnection::default(), ..config })
        };
        assert_eq!((settings(documented), warnings), (settings(Config::default()), vec![]));
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = parse("queue:\n  waitForPodsReady:\n    timeout: 5m\n").unwrap();
        for yaml in [
            "\u{feff}---\r\n# café\r\nqueue:\r\n  waitForPodsReady:\r\n    timeout: \"300s\" # five\r\n",
            "workflow:\nwebhook:\nqueue:\n  resources:\n  waitForPodsReady: {timeout: 5m}\n...\n",
            "---\r# nothing\r---\rqueue:\r  waitForPodsReady: {timeout: 5m}\r---\r",
        ] {
            assert_eq!(parse(yaml).unwrap(), clean, "{yaml}");
        }
        assert_eq!(parse("# nothing\n"), parse("{}"));
    }

    #[test]
    fn a_mistake_is_named_with_its_path() {
        let cases = [
            ("qeue: {}", "qeue: unknown key; the closest valid key is \"queue\""),
            (
                "queue: {waitForPodsReady: {timout: 1m}}",
                "queue.waitForPodsReady.timout: unknown key; the closest valid key is \"timeout\"",
            ),
            ("queue: {waitForPodsReady: {timeout: 90}}", "queue.waitForPodsReady.timeout: \"90\" is not a duration"),
            (
                "queue: {manageJobsWithoutQueueName: no}",
                "queue.manageJobsWithoutQueueName: invalid type: string \"no\"",
            ),
            (
                "webhook: {certificate: external}",
                "webhook.certificate: unknown value \"external\"; the closest valid value is \"External\"",
            ),
            (
                "queue: {integrations: {frameworks: [job]}}",
                "queue.integrations.frameworks: \"job\" is not one of batch/job",
            ),
            ("nodeHealth: {preferNoScheduleWeight: 0}", "nodeHealth.preferNoScheduleWeight: must be from 1 to 100"),
            (
                "nodeHealth: {resourceTaints: {gpu: [{key: k, value: v, effect: Evict}]}}",
                "gpu[0].effect: unknown value",
            ),
            ("slackQueue: {name: Slack}", "slackQueue.name: \"Slack\" must be"),
            ("clientConnection: {qps: 0}", "clientConnection.qps: invalid value"),
            ("leaderElection: {leaseDuration: 5s}", "leaderElection: needs"),
            ("leaderElection:\n  rivals:\n    kueue: name", "line 3: leaderElection.rivals.kueue: must be"),
            ("webhook: {}\r\nqueue:\r\n  fairSharng: {}", "line 3: queue.fairSharng: unknown key"),
            ("- queue", "must hold keys and values"),
            ("queue: {}\nqueue: {}", "line 2"),
            ("queue: {}\n---\nwebhook: {}", "line 2: a second document"),
        ];
        for (yaml, want) in cases {
            let error = parse(yaml).unwrap_err();
            assert!(error.contains(want), "{yaml}: {error}");
        }
    }

    #[test]
    fn namespace_templates_that_differ_draw_a_warning() {
        for (template, want) in [("{{ project }}-{{ domain }}", 0), ("{{ project }}", 1)] {
            let resources =
                format!("{{templatePath: /t, projectsFrom: flyteadmin, namespaceMapping: {{template: '{template}'}}}}");
            let rest =
                "flyteadmin: {endpoint: 'flyte:81'}\nworkflow: {storage: {url: 'file:///b', volume: {emptyDir: {}}}}";
            let (_, warnings) = parse(&format!("{rest}\nclusterResources: {resources}")).unwrap();
            assert_eq!(warnings.iter().filter(|warning| warning.contains("namespaceTemplate")).count(), want);
        }
    }

    #[test]
    fn a_setting_without_effect_draws_a_warning() {
        let (_, warnings) = parse(
            "workflow: {queue: {batchSize: 1}}\nqueue: {multiKueue: {}, featureGates: {TopologyAwareScheduling: true}}",
        )
        .unwrap();
        let fields: Vec<_> = warnings.iter().filter_map(|warning| warning.split(": ").nth(1)).collect();
        assert_eq!(
            fields,
            ["queue.featureGates.TopologyAwareScheduling", "queue.multiKueue", "workflow.queue.batchSize"]
        );
    }
}
