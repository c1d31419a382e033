//! Which Workloads are runs of the same job, so that the run times of some say something about the next.

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use super::{PodSet, Workload};
use crate::{Amount, pod::Resources};

/// The characters from which Kubernetes generates the end of a name.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";

#[derive(Default, Deserialize)]
struct Template {
    spec: Spec,
}

#[derive(Default, Deserialize)]
struct Spec {
    containers: Vec<Container>,
}

/// Arguments are left out, since they are what differs between the runs of a sweep.
#[derive(Deserialize)]
struct Container {
    image: Option<String>,
    command: Option<Vec<String>>,
    resources: Option<Resources>,
}

#[derive(Serialize)]
struct Program(Option<String>, Option<Vec<String>>, Vec<(String, Option<Amount>)>);

impl Workload {
    /// Equal for runs of the same job. It is stored, so it must stay the same from one release to the next.
    pub fn similarity(&self) -> u64 {
        let meta = &self.metadata;
        let job = meta.owner_references.first().map_or(&meta.name, |owner| &owner.name);
        let pod_sets: Vec<_> = self.spec.pod_sets.iter().map(|pod_set| (pod_set.count, programs(pod_set))).collect();
        let text = serde_json::to_vec(&(&meta.namespace, self.submitter(), stem(job), pod_sets)).unwrap_or_default();
        Sha1::digest(text).iter().take(8).fold(0, |hash, &byte| (hash << 8) | u64::from(byte))
    }
}

fn programs(pod_set: &PodSet) -> Vec<Program> {
    let template: Template = serde_json::from_str(pod_set.template.get()).unwrap_or_default();
    let program = |Container { image, command, resources }| {
        let resources: Resources = Option::unwrap_or_default(resources);
        let requests = resources.names().map(|name| (name.clone(), resources.request(name)));
        Program(image, command, requests.collect())
    };
    template.spec.containers.into_iter().map(program).collect()
}

/// A name's letters, less the parts that look generated.
fn stem(name: &str) -> String {
    let is_generated = |part: &str| {
        (part.len() >= 5 && part.chars().all(|c| GENERATED.contains(c)))
            || (part.len() >= 5 && part.chars().all(|c| c.is_ascii_hexdigit()))
            || (part.len() >= 16 && part.contains(|c: char| c.is_ascii_digit()))
    };
    name.split('-').filter(|part| !is_generated(part)).flat_map(str::chars).filter(char::is_ascii_alphabetic).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn similarity(name: &str, command: &str, cpu: &str) -> u64 {
        let container = json!({"command": [command], "args": [name], "resources": {"requests": {"cpu": cpu}}});
        let pod_set = json!({"template": {"spec": {"containers": [container]}}});
        let workload = json!({"metadata": {"name": name}, "spec": {"podSets": [pod_set]}});
        serde_json::from_str::<Workload>(&workload.to_string()).unwrap().similarity()
    }

    #[test]
    fn runs_are_similar_whatever_their_numbers_and_arguments() {
        let first = similarity("train-1", "train", "1");
        for name in ["train", "train-29451230", "train-x7k2q", "train-7d9f8c6b5d-x7k2q", "train-3fa9c01"] {
            assert_eq!(similarity(name, "train", "1000m"), first, "{name}");
        }
        for (name, command, cpu) in [("test-1", "train", "1"), ("train-1", "test", "1"), ("train-1", "train", "2")] {
            assert_ne!(similarity(name, command, cpu), first, "{name} {command} {cpu}");
        }
    }
}
