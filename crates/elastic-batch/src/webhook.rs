use std::sync::Arc;

use berth_api::{
    elastic::{ElasticBatchJob, KIND},
    json,
    kueue::names::{DEFAULT_LOCAL_QUEUE, label},
};
use berth_runtime::webhook::{Answer, Owner, Phase, Review, Webhook};

use crate::{check, state::Elastic};

pub(crate) fn all(this: &Arc<Elastic>) -> Vec<Webhook> {
    let validate = async |this: Arc<Elastic>, review: Review| {
        let (job, old) = review.objects::<ElasticBatchJob>()?;
        Ok(check::review(&job, old.as_ref(), this.with_queue).into())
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
