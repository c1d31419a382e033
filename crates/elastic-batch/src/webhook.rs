use std::sync::Arc;

use berth_api::{
    elastic::{ElasticBatchJob, KIND},
    json,
    kueue::names::{DEFAULT_LOCAL_QUEUE, label},
};
use berth_runtime::webhook::{Answer, Owner, Phase, Review, Webhook};
use berth_workload::StatedLimit;

use crate::{check, state::Elastic};

pub(crate) fn all(this: &Arc<Elastic>) -> Vec<Webhook> {
    let validate = async |this: Arc<Elastic>, review: Review| {
        let (mut job, old) = review.objects::<ElasticBatchJob>()?;
        job.metadata.namespace.clone_from(&review.namespace);
        let mut findings = check::review(&job, old.as_ref(), this.with_queue);
        let limit = |job: &ElasticBatchJob| StatedLimit::of(&job.metadata, job.spec.active_deadline_seconds);
        limit(&job).check(old.as_ref().map(limit).as_ref(), &this.workloads.policies, &mut findings);
        Ok(findings.into())
    };
    vec![
        Webhook::new(KIND, Owner::Berth, Phase::Mutate, this, async |this, review| default_queue(&this, &review)),
        Webhook::new(KIND, Owner::Berth, Phase::Validate, this, validate),
    ]
}

fn default_queue(this: &Elastic, review: &Review) -> Result<Answer, Answer> {
    if review.operation == "UPDATE" || !this.workloads.has_default_queue(&review.namespace) {
        return Ok(Answer::default());
    }
    let mut job = review.object.to_value();
    let labels = json::object(&mut job, &["metadata", "labels"])?;
    labels.entry(label::QUEUE_NAME).or_insert(DEFAULT_LOCAL_QUEUE.into());
    Ok(Answer::edited(job))
}
