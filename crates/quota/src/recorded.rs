//! Reads a [`Cause`] back from the words in a Workload's status, for those who may not see what led to it.

use crate::{Cause, Inactive, Misfit};

/// What stands in each `{}` of the pattern.
fn holes<const N: usize>(text: &str, pattern: &str) -> Option<[String; N]> {
    let mut parts = pattern.split("{}");
    let mut rest = text.strip_prefix(parts.next()?)?;
    let mut found = Vec::new();
    for part in parts {
        let (hole, after) = if part.is_empty() { (rest, "") } else { rest.split_once(part)? };
        found.push(hole.to_owned());
        rest = after;
    }
    found.try_into().ok().filter(|_| rest.is_empty())
}

impl Cause {
    /// Nothing if the scheduler did not write these words, or only passed them on.
    pub fn read(text: &str) -> Option<Self> {
        let plain = [Self::NoLocalQueue(String::new()), Self::BehindHead, Self::Yielding, Self::AwaitingPodsReady];
        let named = |pattern, cause: fn(String) -> Self| holes(text, pattern).map(|[name]| cause(name));
        (plain.into_iter().find(|cause| cause.to_string() == text))
            .or_else(|| named("LocalQueue {} does not exist", Self::NoLocalQueue))
            .or_else(|| named("LocalQueue {} is stopped", Self::LocalQueueStopped))
            .or_else(|| named("ClusterQueue {} does not exist", Self::NoClusterQueue))
            .or_else(|| {
                named("The namespaceSelector of ClusterQueue {} leaves out this namespace", Self::NamespaceNotSelected)
            })
            .or_else(|| named("Its admission was refused and will be tried again: {}", Self::Refused))
            .or_else(|| holes::<2>(text, "Pod set {} cannot run. {}").map(|_| Self::Invalid(text.to_owned())))
            .or_else(|| {
                let [name, why] = holes(text, "ClusterQueue {} is inactive. {}")?;
                Some(Self::ClusterQueueInactive(name, Inactive::read(&why)?))
            })
            .or_else(|| {
                let [pod_set, resource] =
                    holes(text, "Pod set {} requests {}, for which the ClusterQueue has no quota")?;
                Some(Self::Uncovered { pod_set, resource })
            })
            .or_else(|| {
                let [pod_set, misfits] = holes(text, "Pod set {} does not fit: {}")?;
                Some(Self::NoFlavor { pod_set, misfits: misfits.split("; ").map(Misfit::read).collect::<Option<_>>()? })
            })
    }
}

impl Misfit {
    fn read(text: &str) -> Option<Self> {
        let taint = holes(text, "flavor {} has the untolerated taint {}");
        (taint.map(|[flavor, taint]| Self::Taint { flavor, taint }))
            .or_else(|| {
                let [flavor] = holes(text, "flavor {} does not match its node selector or affinity")?;
                Some(Self::Affinity { flavor })
            })
            .or_else(|| {
                let [flavor] = holes(text, "flavor {} needs topology-aware placement, which Berth does not do")?;
                Some(Self::Topology { flavor })
            })
            .or_else(|| {
                let [request, resource, flavor, most] =
                    holes(text, "it needs {} {}, and flavor {} can give at most {}")?;
                Some(Self::TooLarge { flavor, resource, request: request.parse().ok()?, most: most.parse().ok()? })
            })
            .or_else(|| {
                let [request, resource, flavor] =
                    holes(text, "it needs {} {}, and flavor {} has insufficient unused quota")?;
                Some(Self::InUse { flavor, resource, request: request.parse().ok()? })
            })
            .or_else(|| {
                let [resource, flavor] = holes(text, "an ordinary Workload waits for the unused {} of flavor {}")?;
                Some(Self::Awaited { flavor, resource })
            })
    }
}

impl Inactive {
    fn read(text: &str) -> Option<Self> {
        let listed = |pattern, why: fn(Vec<String>) -> Self| {
            holes(text, pattern).map(|[names]| why(names.split(", ").map(str::to_owned).collect()))
        };
        ([Self::Terminating, Self::Stopped].into_iter().find(|why| why.to_string() == text))
            .or_else(|| listed("It names ResourceFlavors that do not exist: {}", Self::FlavorNotFound))
            .or_else(|| listed("It names AdmissionChecks that do not exist: {}", Self::AdmissionCheckNotFound))
            .or_else(|| listed("It names AdmissionChecks that are not active: {}", Self::AdmissionCheckInactive))
            .or_else(|| holes(text, "The parents of its cohort {} form a cycle").map(|[name]| Self::CohortCycle(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_read_back_from_its_words() {
        let (name, names) = (|| "a".to_owned(), || vec!["b".to_owned(), "c".to_owned()]);
        let (resource, amount) = (|| "x.com/gpu".to_owned(), |text: &str| text.parse().unwrap());
        let misfits = vec![
            Misfit::Taint { flavor: name(), taint: "spot=yes:NoSchedule".into() },
            Misfit::Affinity { flavor: name() },
            Misfit::Topology { flavor: name() },
            Misfit::TooLarge { flavor: name(), resource: resource(), request: amount("8"), most: amount("4") },
            Misfit::InUse { flavor: name(), resource: resource(), request: amount("1Gi") },
            Misfit::Awaited { flavor: name(), resource: resource() },
        ];
        let inactive = [
            Inactive::Terminating,
            Inactive::Stopped,
            Inactive::FlavorNotFound(names()),
            Inactive::AdmissionCheckNotFound(names()),
            Inactive::AdmissionCheckInactive(names()),
            Inactive::CohortCycle(name()),
        ];
        let causes = [
            Cause::NoLocalQueue(String::new()),
            Cause::NoLocalQueue(name()),
            Cause::LocalQueueStopped(name()),
            Cause::NoClusterQueue(name()),
            Cause::NamespaceNotSelected(name()),
            Cause::Invalid("Pod set main cannot run. It is odd".into()),
            Cause::Uncovered { pod_set: name(), resource: resource() },
            Cause::NoFlavor { pod_set: name(), misfits },
            Cause::BehindHead,
            Cause::Yielding,
            Cause::AwaitingPodsReady,
            Cause::Refused("no".into()),
        ];
        for cause in causes.into_iter().chain(inactive.map(|why| Cause::ClusterQueueInactive(name(), why))) {
            assert_eq!(Cause::read(&cause.to_string()), Some(cause));
        }
        assert_eq!(Cause::read("Pod set main does not fit: for reasons of its own"), None);
    }
}
