//! The long answer for one job: its finding, and the work around it that bears on that.

use berth_api::{Amount, Key, kueue::Workload};
use berth_flyte::names::NODE_ANNOTATION;

use crate::{
    finding::Finding,
    model::Model,
    replay::is_strict,
    snapshot::Settings,
    views::{Cause, State, Why},
    words::{amount, clause, count, ordinal, some_of},
    work::{Job, Work},
};

impl<'a> Model<'a> {
    /// For a part of a job, such as a pod, it is the whole job's answer.
    pub fn why(&self, kind: &'a str, key: &Key) -> Option<Why> {
        let work = self.works.find(&(kind, key.clone()))?;
        let finding = self.finding(work);
        let mut details = finding.details.clone();
        if let Some(workload) = finding.workload {
            details.extend(self.position_details(workload, &finding));
            details.extend(self.estimate_details(workload, &finding));
            details.extend(
                finding
                    .short_of
                    .iter()
                    .flat_map(|(flavor, resource)| self.quota_users(workload, &finding, flavor, resource)),
            );
            details.extend(self.budget_details(workload));
            details.extend(self.past(workload, &finding));
        }
        details.extend(self.past_pods(work, &finding));
        if finding.cause == Some(Cause::Unschedulable) {
            details.extend(self.obstacles(work));
        }
        if self.snapshot.has_one_job && finding.state.waits() {
            details
                .push("The cluster has many Workloads, so only this job's were read; -o wide names the others".into());
        }
        details.extend(self.snapshot.settings.problem());
        let parts = if let Some(Job::Workflow(workflow)) = work.job { self.tasks(work, workflow) } else { Vec::new() };
        let remedies = finding.remedies.clone();
        Some(Why { row: self.row_of(work, finding), details, remedies, parts })
    }

    pub(crate) fn work_of(&self, workload: &Key) -> Option<&Work<'a>> {
        self.works.find(&("Workload", workload.clone()))
    }

    pub(crate) fn name_of(&self, workload: &Key, namespace: &str) -> String {
        let task = self.snapshot.workloads.get(workload).and_then(|it| it.metadata.annotation(NODE_ANNOTATION));
        let title = self.work_of(workload).map_or(workload.to_string(), |work| work.title_from(namespace));
        task.map_or(title.clone(), |task| format!("task {task} of {title}"))
    }

    /// Where it stands in line, and what holds up a strict one.
    fn position_details(&self, workload: &Workload, finding: &Finding) -> Vec<String> {
        let (key, queue) = (workload.metadata.key(), self.snapshot.cluster_queue_of(workload));
        let Some(&position) = self.replay.positions.get(&key) else {
            let is_in_line = matches!(
                finding.cause,
                Some(Cause::QuotaFull | Cause::NoRoomOnNodes | Cause::BehindHead | Cause::Preempted)
            );
            let is_unseen = !self.snapshot.has_all(&["Workload"]) && self.snapshot.answer().is_none();
            let is_hidden = is_in_line && !workload.holds_quota() && is_unseen && !self.snapshot.has_one_job;
            let unknown = "Its place in line depends on other namespaces, which you may not read";
            return is_hidden.then(|| unknown.to_owned()).into_iter().collect();
        };
        let Some(line) = self.replay.order.get(queue) else {
            return vec![format!("It is {} in line", ordinal(position))];
        };
        let (ahead, behind) = (&line[..position - 1], line.len() - position);
        let names = some_of(ahead.iter().map(|other| self.name_of(other, key.namespace())));
        let names = if ahead.is_empty() { names } else { format!(", behind {names}") };
        let mut said = vec![format!("It is {} in line{names}", ordinal(position))];
        let head = ahead.first().filter(|_| finding.cause == Some(Cause::BehindHead));
        if let Some((work, head)) = head.and_then(|head| self.work_of(head).zip(self.snapshot.workloads.get(head))) {
            let (name, why) =
                (self.name_of(&head.metadata.key(), key.namespace()), self.of_workload(work, head).reason);
            said.push(format!("The line is blocked by {name}: {}", clause(&why)));
        } else if ahead.is_empty() && behind > 0 && is_strict(self.snapshot.cluster_queue(queue)) {
            said.push(format!("The queue admits strictly in order, so it blocks {}", count(behind, "other")));
        }
        if matches!(self.snapshot.settings, Settings::Assumed) && self.snapshot.answer().is_none() && line.len() > 1 {
            said.push(
                "That order assumes the default settings, since the manager's configuration cannot be read".into(),
            );
        }
        said
    }

    /// Who has the quota that it is short of.
    fn quota_users(&self, workload: &Workload, finding: &Finding, flavor: &str, resource: &str) -> Vec<String> {
        let (namespace, queue) = (&workload.metadata.namespace, self.snapshot.cluster_queue_of(workload));
        let quota = self.replay.quota(queue, flavor, resource);
        let sick = self.sick_in(flavor, resource).filter(|_| quota.is_some_and(|quota| quota.healed != quota.room));
        if finding.state == State::Blocked {
            return sick.into_iter().collect();
        }
        let held = |reserved: &Workload| -> Amount {
            let assignments = reserved.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments);
            let here = assignments.filter(|it| it.flavors.get(resource).is_some_and(|given| given == flavor));
            here.map(|assignment| reserved.still_held(assignment, resource)).sum()
        };
        let users = self
            .snapshot
            .workloads
            .iter()
            .filter(|(_, it)| it.holds_quota() && self.snapshot.cluster_queue_of(it) == queue);
        let mut by_work = std::collections::BTreeMap::<_, Amount>::new();
        for (key, reserved) in users.filter(|(_, reserved)| held(reserved) > 0) {
            *by_work.entry(self.work_of(key).map(|work| work.title_from(namespace))).or_default() += held(reserved);
        }
        let mut users: Vec<_> = by_work.into_iter().filter_map(|(name, held)| Some((name?, held))).collect();
        users.sort_by_key(|(_, held)| -held);
        let borrowers = self.replay.neighbours(queue).filter_map(|other| {
            let row = &self.replay.quota(other, flavor, resource)?.row;
            (row.reserved > row.nominal).then(|| (other.to_owned(), row.reserved - row.nominal))
        });
        let sentence = |start: &str, all: Vec<(String, Amount)>| {
            let each = all.iter().map(|(name, held)| format!("{name} ({})", amount(resource, *held)));
            (!all.is_empty()).then(|| format!("{start} {}", some_of(each)))
        };
        let start = match self.snapshot.has_all(&["Workload"]) {
            true => "The queue's quota is used by",
            false => "In this namespace, the quota is used by",
        };
        let borrowers = sentence("Other queues that are borrowing:", borrowers.collect());
        [sentence(start, users), borrowers, sick].into_iter().flatten().collect()
    }
}
