use std::sync::Arc;

use berth_api::{
    Findings, kinds,
    policy::{QueuePolicy, Reservation, validation},
};
use berth_runtime::webhook::{Answer, Owner, Phase, Review, Webhook};
use jiff::Timestamp;

use super::faults::{CONFLICT, Cluster, Fault};
use crate::queueing::Queueing;

pub(crate) fn webhooks(this: &Arc<Queueing>) -> Vec<Webhook> {
    vec![
        Webhook::new(kinds::QUEUE_POLICY, Owner::Berth, Phase::Validate, this, async |this, it| policy(&this, &it)),
        Webhook::new(kinds::RESERVATION, Owner::Berth, Phase::Validate, this, async |this, it| reservation(&this, &it)),
    ]
}

fn policy(this: &Queueing, review: &Review) -> Result<Answer, Answer> {
    let (policy, old): (QueuePolicy, _) = review.objects()?;
    if old.is_some_and(|old| old.spec == policy.spec) {
        return Ok(Answer::default());
    }
    Ok(with_faults(validation::queue_policy(&policy), Cluster::for_policies(this).policy_faults(&policy)))
}

fn reservation(this: &Queueing, review: &Review) -> Result<Answer, Answer> {
    let (reservation, old): (Reservation, _) = review.objects()?;
    if old.is_some_and(|old| old.spec == reservation.spec) {
        return Ok(Answer::default());
    }
    let mut findings = validation::reservation(&reservation);
    if reservation.spec.end.0 <= Timestamp::now() {
        findings.warn("spec.end", "has passed, so nothing is reserved");
        return Ok(findings.into());
    }
    Ok(with_faults(findings, Cluster::for_reservations(this).reservation_faults(&reservation)))
}

fn with_faults(mut findings: Findings, faults: Vec<Fault>) -> Answer {
    for Fault { reason, field, message } in faults {
        if reason == CONFLICT { findings.refuse(field, message) } else { findings.warn(field, message) }
    }
    findings.into()
}
