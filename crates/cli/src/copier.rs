//! `berth copy`, which runs in the pod of a raw container: before it for the inputs, and beside it for the outputs.

use std::{
    collections::BTreeMap,
    env, fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use berth_flyte::{
    proto::{Literal, Variable},
    raw::{
        Job,
        inputs::{Content, Inputs},
        outputs::{self, ERROR_FILE, MAX_FILE_BYTES, Output},
    },
};
use berth_store::{Transfer, TransferError};
use clap::{Args, ValueEnum};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};

/// Each holds up to one part of an upload in memory.
const AT_ONCE: usize = 4;
/// For a store that is down. The pod then fails, and spends a system retry.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Args)]
pub struct Options {
    step: Step,
    /// What the manager asks for, as JSON.
    job: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Step {
    Download,
    Upload,
}

pub async fn run(Options { step, job }: Options) -> anyhow::Result<()> {
    let copier = Copier::new(serde_json::from_str(&job).context("the job is malformed")?);
    // The task, later tasks and the manager may each run as another user.
    rustix::process::umask(rustix::fs::Mode::empty());
    let work = async {
        match step {
            Step::Download => copier.download().await,
            Step::Upload => copier.upload().await,
        }
    };
    // A container's first process ignores a signal that it does not handle, which would hold up an eviction.
    let mut stop = signal(SignalKind::terminate())?;
    tokio::select! {
        done = work => done,
        _ = stop.recv() => bail!("the pod was told to stop"),
    }
}

async fn patiently<T>(attempt: impl AsyncFn() -> Result<T, TransferError>) -> Result<T, TransferError> {
    let mut failing_since = None;
    loop {
        match attempt().await {
            Err(error) if error.is_outage() && failing_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {
                eprintln!("Trying again: {error}");
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
            outcome => return outcome,
        }
    }
}

struct Copier {
    job: Job,
    transfer: Transfer,
}

impl Copier {
    fn new(job: Job) -> Self {
        let mut options = job.store_options.clone();
        // What flytekit reads, so that tasks of both kinds need the same settings.
        for name in ["endpoint", "access_key_id", "secret_access_key"] {
            let value = env::var(format!("FLYTE_AWS_{}", name.to_uppercase())).ok();
            let value = value.filter(|value| !value.is_empty() && job.run_folder.starts_with("s3://"));
            if value.as_ref().is_some_and(|value| value.starts_with("http://")) {
                options.insert("allow_http".to_owned(), "true".to_owned());
            }
            options.extend(value.map(|value| (name.to_owned(), value)));
        }
        Self { transfer: Transfer::new(&job.run_folder, options), job }
    }

    async fn write(&self, file: &str, contents: Vec<u8>) -> anyhow::Result<()> {
        let uri = format!("{}/{file}", self.job.run_folder);
        patiently(async || self.transfer.write(&uri, contents.clone()).await).await.context(uri.clone())
    }

    /// Tells the manager of a failure that is the task's own. An outage is not.
    async fn report(&self, code: &str, error: anyhow::Error) -> anyhow::Result<()> {
        eprintln!("{error:#}");
        if error.downcast_ref().is_some_and(TransferError::is_outage) {
            return Err(error);
        }
        self.write("error.pb", outputs::failure(code, format!("{error:#}"))).await
    }

    async fn download(&self) -> anyhow::Result<()> {
        let Err(error) = self.write_inputs().await else { return Ok(()) };
        self.report("InputDownloadFailed", error).await?;
        bail!("the task cannot start without its inputs")
    }

    async fn write_inputs(&self) -> anyhow::Result<()> {
        let read = async |uri: &str| patiently(async || self.transfer.read(uri).await).await;
        let mut inputs = Inputs::read(&read(&self.job.inputs).await?)?;
        for literal in inputs.offloaded() {
            let bytes = read(literal.offloaded().unwrap_or_default()).await?;
            literal.load(&bytes)?;
        }
        let mut downloads = Vec::new();
        for (path, content) in inputs.files(&self.job.input_folder, self.job.format)? {
            let input = || format!("input {path}");
            match content {
                Content::Bytes(bytes) => fs::write(&path, bytes).with_context(input)?,
                Content::Folder => fs::create_dir_all(&path).with_context(input)?,
                Content::File(uri) => downloads.push((uri, path)),
                Content::Files(uri) => {
                    let Some(files) = patiently(async || self.transfer.list(&uri).await).await.with_context(input)?
                    else {
                        downloads.push((uri, path));
                        continue;
                    };
                    fs::create_dir_all(&path).with_context(input)?;
                    let uri = uri.trim_end_matches('/');
                    downloads.extend(files.keys().map(|name| (format!("{uri}/{name}"), format!("{path}/{name}"))));
                }
            }
        }
        let each = async |(uri, path): (String, String)| {
            let attempt = async || self.transfer.download(&uri, path.as_ref(), &|_| {}).await;
            patiently(attempt).await.with_context(|| format!("input {path}"))
        };
        stream::iter(downloads).map(each).buffer_unordered(AT_ONCE).try_collect().await
    }

    async fn upload(&self) -> anyhow::Result<()> {
        let has_succeeded = self.exit_code().await? == "0";
        match self.stated_error() {
            Ok(Some(message)) => return self.report("USER:Error", anyhow::anyhow!("User Error: {message}")).await,
            Err(error) => return self.report("OutputUploadFailed", error).await,
            Ok(None) if !has_succeeded => return Ok(()),
            Ok(None) => {}
        }
        match self.collect_outputs().await {
            Ok(literals) => self.write("outputs.pb", outputs::success(literals)).await,
            Err(error) => self.report("OutputUploadFailed", error).await,
        }
    }

    /// No container can see how another has ended, so the manager says it in an annotation.
    async fn exit_code(&self) -> anyhow::Result<String> {
        loop {
            match fs::read_to_string(&self.job.exit_code_file) {
                Ok(code) if !code.is_empty() => return Ok(code),
                // The kubelet swaps the file's folder for a new one.
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }

    fn stated_error(&self) -> anyhow::Result<Option<String>> {
        let path = Path::new(&self.job.output_folder).join(ERROR_FILE);
        let Ok(file) = fs::metadata(&path) else { return Ok(None) };
        ensure!(file.is_file() && file.len() <= MAX_FILE_BYTES, "{ERROR_FILE} must be a file of at most 1 MiB");
        Ok(Some(String::from_utf8_lossy(&fs::read(path).context(ERROR_FILE)?).trim_end().to_owned()))
    }

    async fn collect_outputs(&self) -> anyhow::Result<BTreeMap<String, Literal>> {
        let folder = &self.job.output_folder;
        let names =
            fs::read_dir(folder).context(folder.clone())?.map(|entry| Ok(entry?.file_name().display().to_string()));
        let mut entries = names.collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        let mut literals = BTreeMap::new();
        for (name, variable) in &self.job.outputs.variables {
            let literal = self.collect_output(name, variable, &entries).await;
            literals.insert(name.clone(), literal.with_context(|| format!("output {folder}/{name}"))?);
        }
        Ok(literals)
    }

    async fn collect_output(&self, name: &str, variable: &Variable, entries: &[String]) -> anyhow::Result<Literal> {
        let output = Output::of(variable).context("no file can stand for a value of its type")?;
        let Some(entry) = output.find(name, entries)? else { return Ok(output.at(None)?) };
        let path = self.resolve(&Path::new(&self.job.output_folder).join(entry))?;
        let found = fs::metadata(&path)?;
        ensure!(found.is_file() || found.is_dir(), "it is neither a file nor a folder");
        if !output.is_uploaded(found.is_dir(), found.len())? {
            return Ok(output.parse(&fs::read(&path)?)?);
        }
        let uri = format!("{}/{name}", self.job.raw_data);
        let uploads = match self.transfer.list(&path.to_string_lossy()).await? {
            None => vec![(path, uri.clone())],
            Some(files) => {
                self.transfer.make_folder(&uri).await?;
                files.keys().map(|file| (path.join(file), format!("{uri}/{file}"))).collect()
            }
        };
        let each = async |(path, uri): (PathBuf, String)| {
            let path = self.resolve(&path)?;
            anyhow::Ok(patiently(async || self.transfer.upload(&path, &uri, &|_| {}).await).await?)
        };
        stream::iter(uploads).map(each).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        Ok(output.at(Some(&uri))?)
    }

    /// Anywhere else, a link would lead into the copier's image rather than the task's.
    fn resolve(&self, path: &Path) -> anyhow::Result<PathBuf> {
        let shared = [&self.job.output_folder, &self.job.input_folder].map(fs::canonicalize);
        let is_shared = |real: &PathBuf| shared.iter().flatten().any(|folder| real.starts_with(folder));
        let real = match fs::canonicalize(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            real => real.ok().filter(is_shared),
        };
        real.with_context(|| {
            format!("{} is a link that leads outside the folders of inputs and outputs", path.display())
        })
    }
}
