//! Lists, pauses and resumes schedules.

use anyhow::anyhow;
use berth_api::{
    Condition, kinds,
    text::suggestion,
    workflow::{ScheduleStatus, Skip, WorkflowSchedule},
};
use berth_overview::moment;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde::Serialize;
use serde_json::json;

use super::executions::{Executions, dynamic, explain, print};
use crate::{output::Format, terminal::Text};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    name: &'a str,
    launch_plan: Option<&'a str>,
    version: Option<&'a str>,
    schedule: &'a str,
    time_zone: Option<&'a str>,
    state: &'a str,
    /// Why it starts no runs, unless it is just paused.
    problem: Option<&'a str>,
    next: Option<Timestamp>,
    last_run: Option<&'a str>,
    last_skip: Option<Skip>,
}

#[derive(Serialize)]
struct Rows<'a> {
    schedules: Vec<Row<'a>>,
}

impl<'a> Row<'a> {
    fn of(WorkflowSchedule { metadata, spec, status }: &'a WorkflowSchedule) -> Self {
        let is_current = |condition: &&Condition| condition.observed_generation == metadata.generation;
        let active = status.conditions.get(ScheduleStatus::ACTIVE).filter(is_current);
        let problem = status.conditions.if_false(ScheduleStatus::ACTIVE).filter(|it| is_current(it) && !spec.suspend);
        Self {
            name: &metadata.name,
            launch_plan: spec.launch_plan.as_deref(),
            version: spec.version.as_deref(),
            schedule: &spec.schedule,
            time_zone: spec.time_zone.as_deref(),
            state: if spec.suspend { "Paused" } else { active.map_or("Pending", |condition| &condition.reason) },
            problem: problem.map(|condition| condition.message.as_str()),
            next: status.next_schedule_time.filter(|_| active.is_some()),
            last_run: status.last_run.as_deref(),
            last_skip: status.last_skip,
        }
    }

    fn cells(&self) -> Vec<Text> {
        let schedule = self.time_zone.map_or(self.schedule.to_owned(), |zone| format!("{} in {zone}", self.schedule));
        let next = self.next.map(moment);
        let skip = self.last_skip.map(|skip| format!("{} ({:?})", moment(skip.from), skip.reason));
        let cells = [
            Some(self.name),
            self.version,
            Some(&schedule),
            Some(self.state),
            next.as_deref(),
            self.last_run,
            skip.as_deref(),
        ];
        cells.map(|cell| cell.unwrap_or("-").into()).into()
    }
}

impl Executions {
    pub(super) async fn all_schedules(&self) -> anyhow::Result<Vec<WorkflowSchedule>> {
        self.list_all(&kinds::WORKFLOW_SCHEDULE, "").await
    }

    pub(super) async fn schedules(&self, format: Format) -> anyhow::Result<()> {
        let all = self.all_schedules().await?;
        let rows = Rows { schedules: all.iter().map(Row::of).collect() };
        format.print(&rows, |page| {
            if all.is_empty() {
                return page.line(format!("There are no schedules in namespace {}.", self.namespace));
            }
            let head = ["NAME", "VERSION", "SCHEDULE", "STATE", "NEXT", "LAST RUN", "LAST SKIPPED"];
            page.table(&head, rows.schedules.iter().map(Row::cells));
            for (name, problem) in rows.schedules.iter().filter_map(|row| Some((row.name, row.problem?))) {
                page.gap();
                page.line(format!("{name}: {problem}"));
            }
        })
    }

    /// Each name is a schedule's or its launch plan's. Nothing changes unless all are known.
    pub(super) async fn suspend(&self, names: &[String], suspend: bool) -> anyhow::Result<()> {
        let all = self.all_schedules().await?;
        let find = |name: &String| {
            let of_plan = || all.iter().find(|it| it.spec.launch_plan.as_ref() == Some(name));
            all.iter().find(|it| it.metadata.name == *name).or_else(of_plan).ok_or_else(|| {
                let near = suggestion(name, all.iter().map(|it| it.metadata.name.as_str()));
                anyhow!("there is no schedule {name} in namespace {}{near}", self.namespace)
            })
        };
        let api = dynamic(&self.client, &self.namespace, &kinds::WORKFLOW_SCHEDULE);
        for schedule in names.iter().map(find).collect::<Result<Vec<_>, _>>()? {
            let (name, patch) = (&schedule.metadata.name, Patch::Merge(json!({"spec": {"suspend": suspend}})));
            api.patch(name, &PatchParams::default(), &patch).await.map_err(explain)?;
            print(&format!("{name} is {}\n", if suspend { "paused" } else { "resumed" }))?;
        }
        Ok(())
    }
}
