//! `berth workflow register`. Whatever can be wrong with a package or its schedules is found before anything is sent.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use berth_api::{
    Key, Meta, Object, kinds,
    workflow::{WorkflowPackage, WorkflowSchedule},
};
use berth_flyte::{
    Package,
    compile::Registration,
    registry,
    schedule::{PlanSchedule, Timetable, name_for},
};
use berth_manager::namespace as dns_label;
use berth_overview::{count, moment, safe};
use clap::Args;
use jiff::Timestamp;
use kube::api::{DeleteParams, PostParams};
use serde_json::json;

use super::{
    executions::{Executions, dynamic, explain, print},
    references,
    registered::{convert, explain_for},
    schedule_options::ScheduleOptions,
    submit::{Code, check_size, read_package, template},
};

#[derive(Args)]
pub(super) struct Options {
    /// The archive.
    package: PathBuf,
    /// Any text, such as a Git commit. It cannot be used again for other contents [default: a hash of the archive].
    #[arg(long, value_parser = version)]
    version: Option<String>,
    #[arg(from_global)]
    store: Option<String>,
    /// Shown in metrics, and part of every cache key.
    #[arg(long, default_value = "default", value_parser = dns_label)]
    project: String,
    /// As --project.
    #[arg(long, default_value = "default", value_parser = dns_label)]
    domain: String,
    /// Leave the schedules as they are, and make no new ones.
    #[arg(long, conflicts_with = "ScheduleOptions")]
    no_schedules: bool,
    #[command(flatten, next_help_heading = "For the schedules (one that exists keeps what is not given)")]
    schedules: ScheduleOptions,
}

fn version(text: &str) -> anyhow::Result<String> {
    let is_plain = |c: char| !c.is_whitespace() && !c.is_control();
    ensure!((1..=255).contains(&text.len()) && text.chars().all(is_plain), "it must be 1 to 255 bytes with no spaces");
    Ok(text.to_owned())
}

/// What becomes of a launch plan's schedule.
#[expect(clippy::large_enum_variant, reason = "there are few")]
enum Change {
    Create(WorkflowSchedule),
    Update { old: Meta, new: WorkflowSchedule },
    Delete(String),
}

fn warn(text: &str) {
    eprintln!("warning: {}", safe(text));
}

impl Executions {
    pub(super) async fn register(&self, options: Options) -> anyhow::Result<()> {
        let in_package = || options.package.display().to_string();
        let (mut package, digest) = read_package(&options.package).with_context(in_package)?;
        let code = Code::locate(&mut package, options.store.as_deref(), &self.namespace)?;
        let version = options.version.clone().unwrap_or(digest);
        let registration = Registration { project: options.project.clone(), domain: options.domain.clone(), version };
        let object = registry::pack(&package, &registration, code.as_ref().map(|code| code.uri.clone()))?;
        let is_new = self.is_new(&object).await?;
        let changes = self.schedule_changes(&package, &registration, &options).await?;

        self.check_names(&options.schedules).await?;
        // The API server may refuse a schedule, as for a priority class that the user may not use.
        for change in &changes {
            self.change_schedule(change, true).await?;
        }
        if let Some(code) = code {
            code.upload(&self.namespace).await?;
        }
        if is_new {
            let kind = kinds::WORKFLOW_PACKAGE;
            let body = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": object.metadata, "spec": object.spec});
            let api = dynamic(&self.client, &self.namespace, &kind);
            api.create(&PostParams::default(), &convert(&body)?).await.map_err(|error| explain_for(&kind, error))?;
        }
        let (plans, version) = (count(object.spec.launch_plans.len(), "launch plan"), &registration.version);
        print(&format!("{} version {version}, with {plans}\n", if is_new { "Registered" } else { "Already has" }))?;
        for change in &changes {
            self.change_schedule(change, false).await?;
            print(&format!("{}\n", describe(change)?))?;
        }
        Ok(())
    }

    /// Otherwise a typo would show only at the first tick. A user may lack the right to look.
    async fn check_names(&self, ScheduleOptions { queue, priority_class, .. }: &ScheduleOptions) -> anyhow::Result<()> {
        let named =
            [(kinds::LOCAL_QUEUE, &*self.namespace, queue), (kinds::WORKLOAD_PRIORITY_CLASS, "", priority_class)];
        for (kind, namespace, name) in named {
            let Some(name) = name else { continue };
            let found = self.watcher.get::<Object>(&kind, &Key::new(namespace, name)).await;
            ensure!(!matches!(found, Ok(None)), "there is no {} {name}", kind.name);
        }
        Ok(())
    }

    /// Whether the namespace lacks this very package. It may not have another with a launch plan of the same version.
    async fn is_new(&self, WorkflowPackage { metadata, spec, .. }: &WorkflowPackage) -> anyhow::Result<bool> {
        let selector = registry::version_selector(&spec.version);
        let others: Vec<WorkflowPackage> = self.list_all(&kinds::WORKFLOW_PACKAGE, &selector).await?;
        if others.iter().any(|other| other.metadata.name == metadata.name) {
            return Ok(false);
        }
        for other in others {
            if let Some(name) = other.spec.launch_plans.iter().find(|name| spec.launch_plans.contains(name)) {
                bail!(
                    "version {} of {name} is already registered with other contents; give another --version, or \
                     delete workflowpackage/{}",
                    spec.version,
                    other.metadata.name
                );
            }
        }
        Ok(true)
    }

    async fn schedule_changes(
        &self,
        package: &Package,
        registration: &Registration,
        options: &Options,
    ) -> anyhow::Result<Vec<Change>> {
        let (existing, mut changes) = (self.all_schedules().await?, Vec::new());
        let mut taken: Vec<_> =
            existing.iter().map(|it| (it.metadata.name.clone(), it.spec.launch_plan.clone())).collect();
        for (plan, wanted) in package.schedules() {
            let (name, in_plan) = (name_for(plan), || format!("launch plan {plan}"));
            let old =
                existing.iter().find(|it| it.metadata.name == name && it.spec.launch_plan.as_deref() == Some(plan));
            let compiled =
                references::compile(package, plan, registration, async |wanted| self.holder_of(wanted).await).await;
            let wanted = if options.no_schedules { PlanSchedule::default() } else { wanted.with_context(in_plan)? };
            if wanted.schedule.is_none() {
                if let Err(cause) = compiled {
                    warn(&format!("{plan} cannot run: {cause:#}"));
                }
                if wanted.max_concurrency.is_some() {
                    warn(&format!("{plan} has no schedule, so its concurrency policy has no effect"));
                }
                changes.extend(old.filter(|_| !options.no_schedules).map(|_| Change::Delete(name)));
                continue;
            }
            if taken.iter().any(|(other, its_plan)| *other == name && its_plan.as_deref() != Some(plan)) {
                bail!("the schedule of {plan} would be named {name}, which another one is; rename the launch plan");
            }
            taken.push((name.clone(), Some(plan.to_owned())));
            if wanted.has_offset {
                warn(&format!("the offset in the schedule of {plan} has no effect, as in Flyte"));
            }
            let compiled = compiled.with_context(in_plan)?;
            let template = template(&compiled, &wanted.inputs(&compiled).with_context(in_plan)?)?;
            check_size(&template).with_context(in_plan)?;
            let mut new = options.schedules.apply(wanted, template, old).with_context(in_plan)?;
            (new.spec.launch_plan, new.spec.version) = (Some(plan.to_owned()), Some(registration.version.clone()));
            new.metadata.name = name;
            changes.push(match old {
                Some(old) => Change::Update { old: old.metadata.clone(), new },
                None => Change::Create(new),
            });
        }
        let written = changes.iter().filter_map(|change| match change {
            Change::Create(new) | Change::Update { new, .. } => Some(new),
            Change::Delete(_) => None,
        });
        options.schedules.unused(&written.collect::<Vec<_>>()).into_iter().for_each(warn);
        Ok(changes)
    }

    async fn change_schedule(&self, change: &Change, dry_run: bool) -> anyhow::Result<()> {
        let kind = kinds::WORKFLOW_SCHEDULE;
        let api = dynamic(&self.client, &self.namespace, &kind);
        let params = PostParams { dry_run, ..PostParams::default() };
        let result = match change {
            Change::Create(new) => {
                let metadata = json!({"name": new.metadata.name});
                let body =
                    json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": new.spec});
                api.create(&params, &convert(&body)?).await.map(drop)
            }
            // A tick may write the status at any moment.
            Change::Update { old, new } => loop {
                let mut object = api.get(&old.name).await.map_err(explain)?;
                ensure!(
                    object.metadata.generation == old.generation,
                    "schedule {} has just changed; try again",
                    old.name
                );
                object.data["spec"] = json!(new.spec);
                match api.replace(&old.name, &params, &object).await {
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    replaced => break replaced.map(drop),
                }
            },
            Change::Delete(name) => {
                api.delete(name, &DeleteParams { dry_run, ..DeleteParams::default() }).await.map(drop)
            }
        };
        result.map_err(explain).with_context(|| format!("schedule {}", change.name()))
    }
}

impl Change {
    fn name(&self) -> &str {
        match self {
            Self::Create(new) | Self::Update { new, .. } => &new.metadata.name,
            Self::Delete(name) => name,
        }
    }
}

fn describe(change: &Change) -> anyhow::Result<String> {
    let (name, now) = (change.name(), Timestamp::now());
    let (created, spec) = match change {
        Change::Delete(_) => return Ok(format!("Schedule {name} is deleted, since its launch plan no longer has one")),
        Change::Create(new) => (now, &new.spec),
        Change::Update { old, new } => (old.created(), &new.spec),
    };
    let timetable = Timetable::new(&spec.schedule, spec.time_zone.as_deref(), created)?;
    Ok(match timetable.after(now).filter(|_| !spec.suspend) {
        Some(next) => format!("Schedule {name} ({}) runs next at {}", spec.schedule, moment(next)),
        None => format!("Schedule {name} ({}) is paused", spec.schedule),
    })
}
