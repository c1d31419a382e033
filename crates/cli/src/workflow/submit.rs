//! Starts executions. Whatever can be wrong with one is found before anything is sent.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use berth_api::{kueue::names::label as queue_label, syntax};
use berth_flyte::{
    Package, WorkflowExt,
    compile::{Reference, Registration},
    execution::{self, CompiledLaunchPlan, ExecutionId, Signals},
    names::{label, sanitize},
    proto::LiteralMap,
    status::Phase,
};
use berth_manager::namespace as dns_label;
use berth_overview::execution::Report;
use berth_store::Storage;
use clap::Args;
use jiff::Timestamp;
use kube::api::PostParams;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{
    executions::{Executions, View, explain, print, read},
    overrides::Overrides,
    references,
    upload::{self, Uploads},
};
use crate::output::Format;

/// What Flyte's control plane gives a launch plan that sets none.
const DEFAULT_PARALLELISM: u32 = 25;
/// etcd takes 1.5 MiB, and the status needs room too.
const MAX_OBJECT_BYTES: usize = 1280 << 10;

#[derive(Args)]
pub(super) struct RunOptions {
    /// The archive, or by itself, the name of a registered launch plan.
    #[arg(value_name = "PACKAGE|NAME")]
    package: PathBuf,
    /// In the archive: a workflow, as MODULE.FUNCTION, a launch plan, or a task.
    #[arg(value_name = "NAME")]
    workflow: Option<String>,
    /// Of a registered launch plan [default: the one that was registered last].
    #[arg(long, conflicts_with = "workflow")]
    version: Option<String>,
    /// An input. Lists, maps and dataclasses are written as JSON.
    #[arg(long = "input", short, value_name = "KEY=VALUE", value_parser = pair)]
    inputs: Vec<(String, String)>,
    /// A JSON or YAML file of inputs. --input wins over it.
    #[arg(long = "inputs", value_name = "FILE")]
    inputs_file: Option<PathBuf>,
    /// Take each path among the inputs for one in the task's pod, even if it exists here too.
    #[arg(long)]
    no_upload: bool,
    #[arg(from_global)]
    store: Option<String>,
    /// Shown in metrics, and part of every cache key [default: that of the registration, or "default"].
    #[arg(long, value_parser = dns_label)]
    project: Option<String>,
    /// As --project.
    #[arg(long, value_parser = dns_label)]
    domain: Option<String>,
    /// How many tasks may be under way at once, or 0 for any number [default: the launch plan's, or 25].
    #[arg(long, value_name = "N")]
    max_parallelism: Option<u32>,
    /// The ServiceAccount of the tasks' pods.
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    /// Run cached tasks again, and replace their entries.
    #[arg(long)]
    overwrite_cache: bool,
    #[command(flatten)]
    overrides: Overrides,
    /// Print the FlyteWorkflow and send nothing.
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    start: StartOptions,
}

#[derive(Args)]
pub(super) struct StartOptions {
    /// Of the execution [default: the workflow's, with a random ending].
    #[arg(long, value_parser = dns_label)]
    name: Option<String>,
    /// The LocalQueue whose quota the tasks use.
    #[arg(long, value_name = "QUEUE", value_parser = label_value)]
    queue: Option<String>,
    /// The WorkloadPriorityClass of the tasks.
    #[arg(long, value_name = "CLASS", value_parser = label_value)]
    priority_class: Option<String>,
    #[command(flatten)]
    view: View,
}

fn pair(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').context("it must be KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub(super) fn label_value(text: &str) -> Result<String, syntax::SyntaxError> {
    syntax::dns_subdomain(text).and(syntax::label_value(text)).map(|()| text.to_owned())
}

fn read_inputs(path: &Path) -> anyhow::Result<Map<String, Value>> {
    parse_inputs(&fs::read(path)?)
}

fn parse_inputs(bytes: &[u8]) -> anyhow::Result<Map<String, Value>> {
    let text = berth_api::text::decode(bytes)?;
    // Only the YAML parser notices a key that is given twice, and only the JSON parser takes every escape.
    let inputs = match berth_api::yaml::document_with_infinities(&text) {
        Err(error @ berth_api::yaml::YamlError::DuplicateKey { .. }) => return Err(error.into()),
        yaml => serde_json::from_str::<Value>(&text).or(yaml)?,
    };
    inputs.as_object().cloned().context("it must hold the inputs by name")
}

pub(super) fn read_package(path: &Path) -> anyhow::Result<(Package, String)> {
    let mut archive = Vec::new();
    fs::File::open(path)?.take(Package::MAX_BYTES + 1).read_to_end(&mut archive)?;
    ensure!(
        archive.len() as u64 <= Package::MAX_BYTES,
        "it is larger than the limit of {} MiB",
        Package::MAX_BYTES >> 20
    );
    Ok((Package::read(&archive)?, digest(&archive)))
}

fn digest(bytes: &[u8]) -> String {
    let first = Sha256::digest(bytes).iter().take(16).fold(0_u128, |all, byte| all << 8 | u128::from(*byte));
    format!("{first:032x}")
}

impl StartOptions {
    fn apply(&self, object: &mut Value) {
        let name = self.name.clone().unwrap_or_else(|| {
            let workflow = object["metadata"]["labels"]["workflow-name"].as_str().unwrap_or("workflow");
            let ending: String = std::iter::repeat_with(|| fastrand::digit(36)).take(6).collect();
            sanitize(&format!("{}-{ending}", &workflow[..workflow.floor_char_boundary(16)].trim_end_matches('-')))
        });
        execution::rename(object, &name, Timestamp::now());
        for (key, value) in
            [(queue_label::QUEUE_NAME, &self.queue), (queue_label::PRIORITY_CLASS, &self.priority_class)]
        {
            if let Some(value) = value {
                object["metadata"]["labels"][key] = json!(value);
            }
        }
        object["apiVersion"] = json!(berth_api::kinds::FLYTE_WORKFLOW.api_version);
        object["kind"] = json!(berth_api::kinds::FLYTE_WORKFLOW.name);
    }
}

/// The code of a package that was made with `--fast`, and its place in the store.
pub(super) struct Code {
    storage: Storage,
    path: berth_store::Path,
    archive: Vec<u8>,
    pub(super) uri: String,
}

impl Code {
    /// Takes it out of the package, and tells the tasks where it will be.
    pub(super) fn locate(package: &mut Package, store: Option<&str>, namespace: &str) -> anyhow::Result<Option<Self>> {
        let Some((name, archive)) = package.code.take() else { return Ok(None) };
        let url = store.context(
            "this package was made with --fast, so its code must be uploaded: give --store with the manager's \
             workflow.storage.url, or package without --fast and put the code in the image",
        )?;
        let storage = super::store::open(url)?;
        let path = berth_store::Path::parse(&format!("code/{}/{name}", digest(&archive)))?;
        let uri = storage.uri(namespace, &path).trim_start_matches("file://").to_owned();
        package.locate_code(&uri);
        Ok(Some(Self { storage, path, archive, uri }))
    }

    pub(super) async fn upload(self, namespace: &str) -> anyhow::Result<()> {
        self.storage.write(namespace, &self.path, self.archive).await.context("cannot upload the package's code")
    }
}

/// The FlyteWorkflow before it has a name.
pub(super) fn template(launch: &CompiledLaunchPlan, inputs: &LiteralMap) -> anyhow::Result<Value> {
    let mut object = launch.object(inputs)?;
    if object["executionConfig"]["MaxParallelism"].is_null() {
        object["executionConfig"]["MaxParallelism"] = DEFAULT_PARALLELISM.into();
    }
    Ok(object)
}

pub(super) fn check_size(object: &Value) -> anyhow::Result<()> {
    let size = object.to_string().len();
    ensure!(
        size <= MAX_OBJECT_BYTES,
        "the workflow and its inputs come to {} KiB, and the limit is {} KiB; pass large inputs as files",
        size >> 10,
        MAX_OBJECT_BYTES >> 10
    );
    Ok(())
}

impl RunOptions {
    /// The package, from its file or from the namespace, and the name of what to run.
    async fn load(
        &self,
        connect: impl AsyncFn() -> anyhow::Result<Executions>,
    ) -> anyhow::Result<(Package, Registration, String)> {
        let first = self.package.display().to_string();
        let (package, mut registration) = if self.workflow.is_some() {
            let (package, version) = read_package(&self.package).context(first.clone())?;
            (package, Registration { project: "default".into(), domain: "default".into(), version })
        } else {
            let is_archive =
                self.package.is_file() && self.package.extension().is_some_and(|it| it == "tgz" || it == "gz");
            ensure!(!is_archive, "say which workflow or launch plan of {first} to run");
            connect().await?.registered(&first, self.version.as_deref()).await?
        };
        registration.project = self.project.clone().unwrap_or(registration.project);
        registration.domain = self.domain.clone().unwrap_or(registration.domain);
        Ok((package, registration, self.workflow.clone().unwrap_or(first)))
    }
}

pub(super) async fn run(
    options: RunOptions,
    connect: impl AsyncFn() -> anyhow::Result<Executions>,
) -> anyhow::Result<()> {
    let (mut package, registration, name) = options.load(&connect).await?;
    let file = options.inputs_file.as_deref();
    let given = file.map(|path| read_inputs(path).with_context(|| path.display().to_string())).transpose()?;

    let needs_cluster = package.code.is_some() && options.store.is_some();
    let namespace = if needs_cluster { connect().await?.namespace } else { String::new() };
    let code = Code::locate(&mut package, options.store.as_deref(), &namespace)?;
    let look_up = async |wanted: &Reference| connect().await?.holder_of(wanted).await;
    let launch = references::compile(&package, &name, &registration, look_up).await?;
    let find = if options.no_upload { |_: &str| None } else { upload::find_local };
    let given = given.unwrap_or_default();
    for input in launch.optional_without_default() {
        if !given.contains_key(input) && options.inputs.iter().all(|(name, _)| name != input) {
            eprintln!("warning: {} is None, since the package has no default for it", berth_overview::safe(input));
        }
    }
    let mut inputs = launch.inputs_with_files(given, &options.inputs, Timestamp::now(), find)?;
    let files = Uploads::prepare(&mut inputs, &connect, options.store.is_some()).await?;

    let mut object = template(&launch, &inputs)?;
    let config = &mut object["executionConfig"];
    if let Some(most) = options.max_parallelism {
        config["MaxParallelism"] = most.into();
    }
    if options.overwrite_cache {
        config["OverwriteCache"] = true.into();
    }
    if let Some(account) = options.service_account {
        object["securityContext"]["run_as"]["k8s_service_account"] = account.into();
    }
    options.overrides.apply(&mut object);
    options.start.apply(&mut object);
    check_size(&object)?;
    if options.dry_run {
        return print(&format!("{object:#}\n"));
    }

    let executions = connect().await?;
    if let Some(code) = code {
        code.upload(&executions.namespace).await?;
    }
    files.send(&executions).await?;
    executions.start(object, options.start.view).await
}

impl Executions {
    pub(super) async fn retry(&self, name: &str, options: StartOptions) -> anyhow::Result<()> {
        let ended = self.find(name).await?;
        let phase = ended.status()?.phase;
        ensure!(
            phase.is_terminal(),
            "only an execution that has ended can be retried, and {name} is in the phase {phase}"
        );

        let (mut labels, mut annotations) = (ended.metadata.labels.clone(), ended.metadata.annotations.clone());
        let of_its_end = [label::TERMINATION_STATUS, label::COMPLETED_TIME, label::HOUR_OF_DAY, label::HISTORY];
        labels.retain(|key, _| !of_its_end.contains(&&**key));
        annotations.retain(|key, _| key != Signals::ANNOTATION && !key.starts_with("kubectl.kubernetes.io/"));
        let earlier = ExecutionId { name: name.to_owned(), ..ended.execution_id() };
        let mut object: Value = serde_json::from_str(&ended.body())?;
        let fresh = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "executionId": earlier,
            "executionConfig": {"RecoveryExecution": (phase != Phase::Success).then_some(&earlier)},
        });
        json_patch::merge(&mut object, &fresh);
        options.apply(&mut object);
        self.start(object, options.view).await
    }

    async fn start(&self, object: Value, view: View) -> anyhow::Result<()> {
        let created = match self.api.create(&PostParams::default(), &serde_json::from_value(object)?).await {
            Err(kube::Error::Api(status))
                if status.code == 404 && status.details.as_ref().is_none_or(|missing| missing.kind != "namespaces") =>
            {
                Err(anyhow!("the cluster has no FlyteWorkflow kind; switch on Berth's workflow controller"))
            }
            created => created.map_err(explain),
        };
        let created = read(&created?)?;
        match view.output {
            _ if view.wait => self.wait(created, view.output).await.map(drop),
            Format::Json | Format::Yaml => print(&view.output.encode(&Report::of(&created, Timestamp::now())?)?),
            Format::Text | Format::Wide => print(&format!("{}\n", created.metadata.name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inputs_read_the_same_however_they_were_saved() {
        let utf16 = "\u{feff}n: 1\r\ns: é😀".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        let saved =
            ["\u{feff}{\r\n\t\"n\": 1, \"s\": \"\\u00e9\\ud83d\\ude00\"}", "# note\r---\rn: 1 # one\rs: é😀\r---\r"];
        for bytes in saved.map(str::as_bytes).into_iter().chain([&*utf16]) {
            assert_eq!(json!(parse_inputs(bytes).unwrap()), json!({"n": 1, "s": "é😀"}));
        }
        assert_eq!(parse_inputs(b"# none\n").unwrap(), Map::new());
        for bytes in [&b"{\"n\": 1,\n\"n\": 2}"[..], b"n: 1\ns: caf\xe9", b"n: 1\n---\nn: 2"] {
            assert!(parse_inputs(bytes).unwrap_err().to_string().contains("line 2"));
        }
    }
}
