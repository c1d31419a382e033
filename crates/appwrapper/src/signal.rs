//! What a component of a well-known kind says of its own progress.

use berth_api::appwrapper::Part;
use jiff::SignedDuration;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    Completed,
    Failed(String),
}

/// Nothing while it runs, or if its kind does not say.
pub(crate) fn signal(part: &Part, status: &Value) -> Option<Signal> {
    let holds = |r#type: &str| {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == r#type && condition["status"] == "True")
    };
    let failed = |source: &Value| Signal::Failed(source["message"].as_str().unwrap_or("it gives no reason").to_owned());
    let by_conditions = |completed| holds("Failed").map(failed).or(holds(completed).map(|_| Signal::Completed));
    match (part.api_version.as_str(), part.kind.as_str()) {
        ("batch/v1", "Job") | ("trainer.kubeflow.org/v1alpha1", "TrainJob") => by_conditions("Complete"),
        ("jobset.x-k8s.io/v1alpha2", "JobSet") => by_conditions("Completed"),
        ("kubeflow.org/v1", "PyTorchJob") => by_conditions("Succeeded"),
        // A RayCluster's own `failed` state can pass, so only a RayJob is believed.
        ("ray.io/v1", "RayJob") => match status["jobDeploymentStatus"].as_str()? {
            "Complete" if status["jobStatus"] == "SUCCEEDED" => Some(Signal::Completed),
            "Complete" | "Failed" | "ValidationFailed" => Some(failed(status)),
            _ => None,
        },
        _ => None,
    }
}

/// Whether it runs pods in waves and replaces those that fail, up to its own `backoffLimit`. Its pods alone then
/// show neither success nor failure.
pub(crate) fn is_batch(part: &Part) -> bool {
    matches!(
        (part.api_version.as_str(), part.kind.as_str()),
        ("batch/v1", "Job") | ("jobset.x-k8s.io/v1alpha2", "JobSet") | ("trainer.kubeflow.org/v1alpha1", "TrainJob")
    )
}

pub(crate) const TTL: &str = "ttlSecondsAfterFinished";

/// The JSON pointer to the object that holds [`TTL`], if the kind deletes itself when that has passed.
pub(crate) fn ttl_holder(part: &Part) -> Option<&'static str> {
    match (part.api_version.as_str(), part.kind.as_str()) {
        ("kubeflow.org/v1", "PyTorchJob") => Some("/spec/runPolicy"),
        _ => is_batch(part).then_some("/spec"),
    }
}

/// A component that deleted itself could be gone before its outcome was seen, so the wrapper does that for it.
pub(crate) fn ttl(part: &Part) -> Option<SignedDuration> {
    let seconds = part.object.pointer(ttl_holder(part)?)?[TTL].as_u64()?;
    u32::try_from(seconds).ok().map(|seconds| SignedDuration::from_secs(seconds.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_has_its_own_words_for_the_end() {
        let is = |r#type, status| json!({"conditions": [{"type": r#type, "status": status, "message": "why"}]});
        let ray = |deployment, job| json!({"jobDeploymentStatus": deployment, "jobStatus": job, "message": "why"});
        let (completed, failed) = (Some(Signal::Completed), Some(Signal::Failed("why".into())));
        let cases = [
            ("batch/v1/Job", is("Complete", "True"), &completed),
            ("batch/v1/Job", is("Failed", "True"), &failed),
            ("batch/v1/Job", is("Failed", "False"), &None),
            ("jobset.x-k8s.io/v1alpha2/JobSet", is("Completed", "True"), &completed),
            ("jobset.x-k8s.io/v1alpha2/JobSet", is("Failed", "True"), &failed),
            ("kubeflow.org/v1/PyTorchJob", is("Succeeded", "True"), &completed),
            ("ray.io/v1/RayJob", ray("Complete", "SUCCEEDED"), &completed),
            ("ray.io/v1/RayJob", ray("Complete", "FAILED"), &failed),
            ("ray.io/v1/RayJob", ray("Retrying", "FAILED"), &None),
            ("ray.io/v1/RayCluster", json!({"state": "failed"}), &None),
            ("example.com/v1/Job", is("Failed", "True"), &None),
        ];
        for (name, status, want) in cases {
            let mut part = Part::default();
            (part.api_version, part.kind) = name.rsplit_once('/').map(|(v, kind)| (v.into(), kind.into())).unwrap();
            assert_eq!(signal(&part, &status), *want, "{name} {status}");
        }
    }
}
