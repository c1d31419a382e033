//! What would become of the jobs that Kueue has queued, if Berth took its place.

use std::error::Error;

use berth_api::{Kind, kinds::POD, kueue::Workload};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use crate::{
    Integrations,
    config::{POD_FRAMEWORKS, enabled, frameworks},
    plan::reshaped,
};

impl Integrations {
    /// Whether Kueue looks after the Workloads of this owner, and with these settings nothing would.
    pub fn leaves_out(&self, owner: &OwnerReference) -> bool {
        let OwnerReference { api_version, kind, .. } = owner;
        let (group, lower) = (api_version.split('/').next().unwrap_or_default(), kind.to_lowercase());
        if POD.is(api_version, kind) {
            return !self.queues_pods();
        }
        let name = if group == "apps" { lower } else { format!("{group}/{lower}") };
        let is_on = self.suspendable_kinds().iter().any(|ours| ours.is(api_version, kind))
            || (POD_FRAMEWORKS.contains(&&*name) && self.enables(&name))
            || self.external_kinds().any(|external| external == (kind, group));
        !is_on && frameworks(self).contains(&name)
    }

    /// Why Berth would stop a running job, if it would.
    pub fn would_stop(&self, kind: &Kind, job: &Value, workload: &Workload) -> Option<Box<dyn Error>> {
        let adapter = enabled(self).into_iter().find(|adapter| adapter.kind() == kind)?;
        match adapter.read(job) {
            Ok(job) if job.ending.is_some() || adapter.is_immutable() => None,
            Ok(read) => reshaped(&read, workload).map(Box::from),
            Err(cause) => Some(cause.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kind_is_left_out_if_kueue_knows_it_and_it_is_neither_on_nor_external() {
        let settings =
            json!({"frameworks": ["batch/job", "deployment"], "externalFrameworks": ["JAXJob.v1.kubeflow.org"]});
        let integrations: Integrations = serde_json::from_value(settings).unwrap();
        let cases = [
            ("batch/v1/Job", false),
            ("v1/Pod", false),
            ("apps/v1/StatefulSet", true),
            ("ray.io/v1/RayJob", true),
            ("kubeflow.org/v1/TFJob", true),
            ("leaderworkerset.x-k8s.io/v1/LeaderWorkerSet", true),
            ("trainer.kubeflow.org/v1alpha1/TrainJob", true),
            ("kubeflow.org/v1/JAXJob", false),
            ("example.com/v1/Own", false),
        ];
        for (name, want) in cases {
            let (api_version, kind) = name.rsplit_once('/').unwrap();
            let owner = OwnerReference { api_version: api_version.into(), kind: kind.into(), ..Default::default() };
            assert_eq!(integrations.leaves_out(&owner), want, "{name}");
        }
    }
}
