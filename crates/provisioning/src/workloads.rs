//! The loop that makes and deletes each Workload's requests, and answers its checks.

use std::sync::Arc;

use berth_api::{
    Key, Meta, Object, kinds,
    kueue::{CheckState, Workload, names::label},
};
use berth_runtime::{ApiError, Change, Controller, Event, Indexer, Outcome, Priority, RateLimit};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    compose::Wanted,
    plan::{Answer, Observed, Plan, plan},
    request::{self, Request},
    state::{Provisioning, config_name},
};

pub(crate) fn start(this: &Arc<Provisioning>) {
    let by_check = this.workloads.index("admission-check", |workload: &Workload| {
        let checks = workload.status.admission_checks.iter().filter(|_| workload.holds_quota());
        checks.map(|check| Key::cluster(&check.name)).collect::<Vec<_>>()
    });
    let (checks, of_check, requests) = (this.checks.clone(), by_check.clone(), this.requests.index_by_controller_uid());
    Controller::new(&this.context, "provisioning", RateLimit::workers(4))
        .related(&this.workloads, |it| (!it.status.admission_checks.is_empty()).then(|| it.metadata.key()))
        .owns(&this.requests, kinds::WORKLOAD)
        .related(&this.checks, move |check| of_check.keys(&check.metadata.name))
        .related(&this.configs, move |config| {
            let checks = checks.each().filter(|check| config_name(check) == Some(&config.metadata.name));
            checks.flat_map(|check| by_check.keys(&check.metadata.name)).collect::<Vec<_>>()
        })
        .run(this.clone(), move |this, key| this.reconcile(key, requests.clone()));
}

impl Provisioning {
    /// The requests of a Workload that has gone are left to the garbage collector.
    async fn reconcile(self: Arc<Self>, key: Key, requests: Indexer<Request>) -> Outcome {
        let Some(workload) = self.workloads.get(&key) else { return Ok(None) };
        // The pods that a growing job runs have their nodes.
        let base = workload.base_key().and_then(|key| self.workloads.get(&key));
        let growth =
            base.filter(|base| base.holds_quota() && workload.replaces(base)).map(|base| workload.growth_over(&base));
        let workload = growth.map_or(workload, Arc::new);
        let mut requests = requests.get(&workload.metadata.uid);
        requests.retain(|request| request.metadata.namespace == workload.metadata.namespace);
        let flavors = |name: &str| self.flavors.named(name);
        let Plan { delete, create, mut answers } = {
            let checks = workload.status.admission_checks.iter().filter_map(|state| {
                let check = self.checks.named(&state.name).filter(|check| check.provisions())?;
                Some((state, self.config_of(&check)))
            });
            plan(&Observed { workload: &workload, requests: &requests, checks: checks.collect(), flavors: &flavors })
        };

        for request in delete {
            self.context.writer.send(&self.requests, Change::delete(request), Priority::Routine).await?;
        }
        let mut outcome = Ok(None);
        for (check, wanted) in create {
            let Err(error) = self.create(&workload, &wanted).await else { continue };
            if matches!(error, ApiError::Refused { .. }) {
                let message = format!("ProvisioningRequest {} cannot be created: {error}", wanted.name);
                self.record(&workload, &Event::warning("FailedCreate", message.clone()));
                // Its pods would be invalid too, so it must not keep its quota.
                let state = if error.code() == Some(422) { CheckState::Rejected } else { CheckState::Pending };
                answers.retain(|(name, _)| *name != check);
                answers.push((check, Answer::new(state, message)));
            }
            outcome = Err(error);
        }
        self.answer(&workload, answers).await?;
        outcome
    }

    /// The autoscaler fails a request whose templates are missing, so they come first. Then they become the request's,
    /// and go with it.
    async fn create(&self, workload: &Workload, wanted: &Wanted<'_>) -> Result<(), ApiError> {
        let key = Key::new(&workload.metadata.namespace, &wanted.name);
        let mut templates = Vec::new();
        for (key, template) in wanted.pod_templates() {
            templates.push(self.put_template(wanted, key, template).await?);
        }
        let change = Change::create(key.clone(), wanted.request());
        self.context.writer.send(&self.requests, change, Priority::Routine).await?;
        self.record(workload, &Event::normal("ProvisioningRequestCreated", format!("Created {}", wanted.name)));
        let Some(request) = self.requests.get(&key) else { return Ok(()) };
        let mut owner = request.metadata.as_controller(&request::KIND);
        // The API server may refuse that for a kind which has just been installed.
        owner.block_owner_deletion = None;
        let owned = json!({"metadata": {"ownerReferences": [owner]}});
        for template in &templates {
            self.write_template(Change::merge(template, owned.clone())).await?;
        }
        Ok(())
    }

    /// One that is left from an earlier request of this name may be for other flavors.
    async fn put_template(&self, wanted: &Wanted<'_>, key: Key, template: Value) -> Result<Meta, ApiError> {
        let left = self.context.api.get::<Object>(&kinds::POD_TEMPLATE, &key).await?;
        if let Some(left) = left.filter(|left| left.metadata.label(label::MANAGED).is_some()) {
            if wanted.has_made(&left.metadata) {
                return Ok(left.metadata);
            }
            self.write_template(Change::delete(&left.metadata)).await?;
        }
        let created = self.write_template(Change::create(key, template)).await?;
        Ok(berth_api::decode::<Object>(&created).unwrap_or_default().metadata)
    }

    async fn write_template(&self, change: Change) -> Result<String, ApiError> {
        self.context.writer.send_uncached(&kinds::POD_TEMPLATE, change, Priority::Routine).await
    }

    async fn answer(&self, workload: &Workload, answers: Vec<(&str, Answer)>) -> Result<(), ApiError> {
        let (before, mut checks) = (&workload.status.admission_checks, workload.status.admission_checks.clone());
        for (name, answer) in answers {
            if let Some(check) = checks.iter_mut().find(|check| check.name == name) {
                answer.give(check, Timestamp::now());
            }
        }
        if checks == *before {
            return Ok(());
        }
        let change = Change::merge(&workload.metadata, json!({"status": {"admissionChecks": checks}})).to_status();
        self.context.writer.send(&self.workloads, change, Priority::Urgent).await?;
        for (_, new) in before.iter().zip(&checks).filter(|(old, new)| old.state != new.state) {
            let note = format!("Check {} is {:?}: {}", new.name, new.state, new.message);
            self.record(workload, &Event::normal("AdmissionCheckUpdated", note));
        }
        Ok(())
    }

    fn record(&self, workload: &Workload, event: &Event) {
        self.context.recorder.record(&kinds::WORKLOAD, &workload.metadata, event);
    }
}
