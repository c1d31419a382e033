//! `spark` tasks, as SparkApplications. Spark sizes its pods by its own settings, so the charge is worked out from those.

use berth_api::{Kind, Labels, Quantity, json as edit};
use berth_flyte::status::Failure;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    gang::{Gang, JobState, Plugin, PluginError, Request, Set},
    role::{Role, RolePod, primary, take_command},
};

pub(super) static PLUGIN: Plugin = Plugin {
    task_type: "spark",
    kind: Kind::new("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications"),
    operator: "Kubeflow's Spark Operator",
    build,
    state,
};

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
    fn get<T>(&self, key: &str, expected: &'static str, read: fn(&str) -> Option<T>) -> Result<Option<T>, PluginError> {
        let read = |text: &String| read(text.trim()).ok_or_else(|| PluginError::Setting(key.to_owned(), expected));
        self.spark_conf.get(key).map(read).transpose()
    }

    fn is_on(&self, key: &str) -> bool {
        self.spark_conf.get(key).is_some_and(|text| text.trim().eq_ignore_ascii_case("true"))
    }

    fn executors(&self) -> Result<u32, PluginError> {
        const MOST: &str = "spark.dynamicAllocation.maxExecutors";
        let count = |key| self.get(key, "must be a whole number", |text| text.parse().ok());
        if self.is_on("spark.dynamicAllocation.enabled") {
            return count(MOST)?.ok_or_else(|| PluginError::Setting(MOST.into(), "is needed with dynamic allocation"));
        }
        Ok(count("spark.executor.instances")?.unwrap_or(1))
    }

    fn cpu(&self, role: &str) -> Result<Quantity, PluginError> {
        let cores = |key: String| self.get(&key, "must be a number of cores", |text| text.parse().ok());
        let stated = cores(format!("spark.kubernetes.{role}.request.cores"))?.or(cores(format!("spark.{role}.cores"))?);
        Ok(stated.unwrap_or_else(|| "1".parse().unwrap_or_default()))
    }

    /// The heap and all that Spark adds to it, in MiB.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "Spark rounds the overhead down too")]
    fn memory(&self, role: &str) -> Result<u64, PluginError> {
        let size = |key: &str| self.get(key, "must be a size such as 512m or 4g", |text| mebibytes(text, "m"));
        let factor = |key: &str| self.get(key, "must be a number", |text| text.parse::<f64>().ok());
        let is_jvm = matches!(self.application_type, Language::Java | Language::Scala);
        let factor = factor(&format!("spark.{role}.memoryOverheadFactor"))?
            .or(factor("spark.kubernetes.memoryOverheadFactor")?)
            .unwrap_or(if is_jvm { 0.1 } else { 0.4 });
        let heap = size(&format!("spark.{role}.memory"))?.unwrap_or(1024);
        let least = size(&format!("spark.{role}.minMemoryOverhead"))?.unwrap_or(384);
        let overhead = ((f64::from(heap) * factor) as u32).max(least);
        let mut parts = vec![heap, size(&format!("spark.{role}.memoryOverhead"))?.unwrap_or(overhead)];
        if role == "executor" && self.application_type == Language::Python {
            parts.extend(size("spark.executor.pyspark.memory")?);
        }
        if role == "executor" && self.is_on("spark.memory.offHeap.enabled") {
            parts.extend(self.get("spark.memory.offHeap.size", "must be a size", |text| mebibytes(text, "b"))?);
        }
        Ok(parts.into_iter().map(u64::from).sum())
    }
}

/// Spark's sizes are binary. `default_unit` is that of a bare number.
fn mebibytes(text: &str, default_unit: &str) -> Option<u32> {
    let text = text.to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = if unit.is_empty() { default_unit } else { unit };
    let power = ["", "k", "m", "g", "t"].iter().position(|it| *it == unit.strip_suffix('b').unwrap_or(unit))?;
    (digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))? >> 20).try_into().ok()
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
    let mut sets = Vec::new();
    for (name, role, count) in [("driver", driver, 1), ("executor", executor, settings.executors()?)] {
        let mut template = (request.pod)(&role)?;
        // The image's entry point starts Spark, which hands the arguments to the application file.
        if name == "driver" {
            spec["arguments"] = primary(&mut template)["args"].clone();
        }
        take_command(&mut template);
        let (cpu, memory) = (settings.cpu(name)?, format!("{}Mi", settings.memory(name)?));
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
