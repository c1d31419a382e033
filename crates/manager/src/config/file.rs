//! Reads the file, and says on which line it is wrong.

use std::{fs, io, path::Path};

use berth_api::{
    Finding,
    text::{self, NotText, closest},
    yaml::{self, YamlError},
};
use berth_jobs::Integrations;
use serde::Deserialize;
use serde_json::Value;
use serde_value::DeserializerError;

use super::{
    Config,
    lines::{Lines, Located},
};

#[derive(Debug, thiserror::Error)]
#[error("configuration {origin}: {cause}")]
pub struct ConfigError {
    pub origin: String,
    pub cause: Invalid,
}

#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    NotText(#[from] NotText),
    #[error(transparent)]
    Yaml(#[from] YamlError),
    #[error("the file must hold keys and values, such as `queue: {{}}`")]
    NotAMapping,
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    Settings(Vec<Located>),
}

/// The parts of the `queue` section that are for other controllers.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ForOthers {
    queue: QueueSection,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QueueSection {
    integrations: Integrations,
    multi_kueue: berth_multikueue::Config,
}

/// A file that has no error.
pub struct ConfigFile {
    pub config: Config,
    /// What the file itself sets.
    pub document: Value,
    pub warnings: Vec<Located>,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let read = || Self::parse(&fs::read(path)?);
        read().map_err(|cause| ConfigError { origin: path.display().to_string(), cause })
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Invalid> {
        let text = text::decode(bytes)?;
        let mut document = yaml::document(&text)?;
        yaml::drop_empty_keys(&mut document);
        // Unlike JSON's, this deserializer's errors are typed.
        let Ok(tree @ serde_value::Value::Map(_)) = serde_value::to_value(&document) else {
            return Err(Invalid::NotAMapping);
        };
        let lines = Lines::of(&text);
        let invalid = |error: serde_path_to_error::Error<DeserializerError>| {
            Invalid::Settings(vec![lines.locate(&error.path().to_string(), &explain(error.inner()))])
        };
        let config: Config = serde_path_to_error::deserialize(tree.clone()).map_err(invalid)?;
        let ForOthers { queue } = serde_path_to_error::deserialize(tree).map_err(invalid)?;
        let config = Config { integrations: queue.integrations, multikueue: queue.multi_kueue, ..config };
        let findings = config.check();
        let locate = |finding: &Finding| lines.locate(finding.field(), finding.message());
        if !findings.errors.is_empty() {
            return Err(Invalid::Settings(findings.errors.iter().map(locate).collect()));
        }
        Ok(Self { config, document, warnings: findings.warnings.iter().map(locate).collect() })
    }

    fn log_warnings(self) -> Config {
        for warning in self.warnings {
            tracing::warn!("configuration: {warning}");
        }
        self.config
    }
}

impl Config {
    /// Reads the file, and logs what in it has no effect.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        path.map_or_else(|| Ok(Self::default()), |path| Ok(ConfigFile::read(path)?.log_warnings()))
    }

    pub(crate) fn decode(origin: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        let file =
            ConfigFile::parse(bytes).map_err(|cause| ConfigError { origin: origin.display().to_string(), cause });
        Ok(file?.log_warnings())
    }
}

/// Of all the valid names, only the closest is of use.
fn explain(error: &DeserializerError) -> String {
    match error {
        DeserializerError::UnknownField(wrong, valid) if let Some(valid) = closest(wrong, valid.iter().copied()) => {
            format!("unknown key; the closest valid key is {valid:?}")
        }
        DeserializerError::UnknownVariant(wrong, valid) if let Some(valid) = closest(wrong, valid.iter().copied()) => {
            format!("unknown value {wrong:?}; the closest valid value is {valid:?}")
        }
        other => other.to_error::<serde_json::Error>().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ClientConnection;

    /// The settings and the paths of the warnings.
    fn parse(yaml: &str) -> Result<(String, Vec<String>), Invalid> {
        let file = ConfigFile::parse(yaml.as_bytes())?;
        Ok((format!("{:?}", file.config), file.warnings.into_iter().map(|warning| warning.path).collect()))
    }

    #[test]
    fn the_documented_defaults_are_the_real_ones() {
        let ConfigFile { config: documented, warnings, .. } =
            ConfigFile::parse(include_bytes!("../../../../config/berth.yaml")).unwrap();
        let settings = |config: Config| {
            let limits = config.write_limits();
            format!("{limits:?} {:?}", Config { client_connection: ClientConnection::default(), ..config })
        };
        assert_eq!((settings(documented), warnings.len()), (settings(Config::default()), 0));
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
        assert_eq!(parse("# nothing\n").unwrap(), parse("{}").unwrap());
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
            let error = parse(yaml).unwrap_err().to_string();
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
            "workflow: {queue: {batchSize: 1}}\nqueue: {multiKueue: {gcInterval: 1m}, featureGates: {TopologyAwareScheduling: true}}",
        )
        .unwrap();
        assert_eq!(
            warnings,
            ["queue.featureGates.TopologyAwareScheduling", "queue.multiKueue.gcInterval", "workflow.queue.batchSize"]
        );
    }
}
