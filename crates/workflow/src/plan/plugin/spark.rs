//! `spark` tasks, as SparkApplications. Spark sizes its pods by its own settings, so the charge is worked out from those.

use berth_api::{
    Labels, json as edit,
    spark::{Conf, KIND, SettingError},
};
use berth_flyte::status::Failure;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    gang::{Gang, JobState, Plugin, PluginError, Request, Set},
    role::{Role, RolePod, primary, take_command},
};

pub(super) static PLUGIN: Plugin =
    Plugin { task_type: "spark", kind: KIND, operator: "Kubeflow's Spark Operator", build, state };

/// The starts of settings by which the operator would make other pods than those charged for, or make them elsewhere.
const REFUSED: [&str; 6] = [
    "spark.master",
    "spark.kubernetes.context",
    "spark.kubernetes.namespace",
    "spark.kubernetes.authenticate.submission.",
    "spark.kubernetes.driver.podTemplate",
    "spark.kubernetes.executor.podTemplate",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    application_type: Language,
    main_application_file: String,
    main_class: Option<String>,
    spark_conf: Labels,
    hadoop_conf: Labels,
    executor_path: Option<String>,
    driver_pod: RolePod,
    executor_pod: RolePod,
    /// flytekit always writes it.
    databricks_conf: Map<String, Value>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all(deserialize = "UPPERCASE"))]
enum Language {
    #[default]
    Python,
    Java,
    Scala,
    R,
}

impl Settings {
    fn conf(&self) -> Conf<'_> {
        let is_jvm = matches!(self.application_type, Language::Java | Language::Scala);
        Conf { settings: &self.spark_conf, is_jvm, is_python: self.application_type == Language::Python }
    }
}

impl From<SettingError> for PluginError {
    fn from(error: SettingError) -> Self {
        Self::Setting(error.key, error.problem)
    }
}

fn build(request: &Request) -> Result<Gang, PluginError> {
    let settings: Settings = request.settings()?;
    if let Some(key) = settings.spark_conf.keys().find(|key| REFUSED.iter().any(|start| key.trim().starts_with(start)))
    {
        return Err(PluginError::Setting(key.clone(), "cannot be set in a task"));
    }
    if !settings.databricks_conf.is_empty() {
        return Err(PluginError::Setting("databricks_conf".into(), "needs a connector, and Berth runs none"));
    }
    let mut spec = json!({
        "type": settings.application_type,
        "mode": "cluster",
        // The operator only checks that it is one with pod templates.
        "sparkVersion": "3.0.0",
        "mainApplicationFile": settings.main_application_file,
        "mainClass": settings.main_class,
        "batchScheduler": settings.spark_conf.get("spark.batchScheduler"),
        "sparkConf": settings.spark_conf,
        "hadoopConf": settings.hadoop_conf,
        // A ResourceQuota that is full for a moment fails a submission. A run that fails is Berth's to retry.
        "restartPolicy": {"type": "OnFailure", "onSubmissionFailureRetries": 14},
    });
    if let Some(python) = &settings.executor_path {
        for key in ["spark.pyspark.python", "spark.pyspark.driver.python"] {
            edit::object(&mut spec, &["sparkConf"])?.entry(key).or_insert(json!(python));
        }
    }
    let driver = Role { avoids_interruption: true, ..Role::new("spark-kubernetes-driver", &settings.driver_pod) };
    let executor = Role { is_replaceable: true, ..Role::new("spark-kubernetes-executor", &settings.executor_pod) };
    let (conf, mut sets) = (settings.conf(), Vec::new());
    for (name, role, count) in [("driver", driver, 1), ("executor", executor, conf.executors()?)] {
        let mut template = (request.pod)(&role)?;
        // The image's entry point starts Spark, which hands the arguments to the application file.
        if name == "driver" {
            spec["arguments"] = primary(&mut template)["args"].clone();
        }
        take_command(&mut template);
        let (cpu, memory) = (conf.cpu(name)?, format!("{}Mi", conf.memory(name)?));
        let limit = edit::object(&mut spec, &["sparkConf"])?.entry(format!("spark.kubernetes.{name}.limit.cores"));
        let limit = limit.or_insert(cpu.to_string().into()).clone();
        for (field, cpu) in [("requests", json!(cpu)), ("limits", limit)] {
            let amounts = edit::object(primary(&mut template), &["resources", field])?;
            amounts.extend([("cpu".into(), cpu), ("memory".into(), json!(memory))]);
        }
        let account = template["spec"]["serviceAccountName"].as_str().unwrap_or("spark").to_owned();
        let image = primary(&mut template)["image"].clone();
        spec[name] = json!({"image": image, "serviceAccount": account, "template": template});
        sets.push(Set::new(name, count, format!("/{name}/template")));
    }
    Gang::new(spec, sets)
}

fn state(status: &Value) -> JobState {
    let text = |field: &str| status["applicationState"][field].as_str().unwrap_or_default();
    match text("state") {
        "COMPLETED" => JobState::Succeeded { at: None },
        "FAILED" => JobState::Failed(Failure::user("SparkApplicationFailed", text("errorMessage"))),
        "SUBMISSION_FAILED" => JobState::Live { is_ready: false, note: "Its submission failed, and is retried".into() },
        state => JobState::live(["RUNNING", "SUCCEEDING", "FAILING"].contains(&state)),
    }
}
