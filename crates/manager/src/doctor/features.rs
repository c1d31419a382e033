//! Work that would stop, restart or never start under Berth.

use berth_api::{
    Findings, Kind, Object, RawJson,
    appwrapper::{Layout, Phase, names::CONTROLLER},
    devices::DeviceClass,
    kueue::{SliceRole, Workload, validation::unsupported_annotations},
    pod::PodTemplate,
};

use super::{installation::Installation, report::Check, state::ClusterState};
use crate::controllers::{MULTIKUEUE, PROVISIONING, QUEUE};

const MAP_CLASSES: &str = "Set queue.resources.deviceClassMappings, as in docs/devices.md";
const SEE: &str = "See docs/compatibility.md";

pub(super) fn check(state: &ClusterState, berth: &Installation) -> Check {
    let mut check = Check::new("features", "Berth has every feature that is in use");
    queues(state, berth, &mut check);
    if berth.runs(QUEUE) {
        device_classes(check.read(&state.device_classes), berth, &mut check);
    }
    for service in state.api_services.iter().flatten().filter(|it| berth.runs(QUEUE) && !berth.serves(it)) {
        let (name, remedy) =
            (service["metadata"]["name"].as_str(), "Set visibility.enabled in the chart once Kueue is gone");
        check.warn("The visibility API would go with Kueue", remedy, name.unwrap_or_default());
    }
    let jobs = check.read(&state.jobs);
    for workload in check.read(&state.workloads) {
        let place =
            workload.metadata.controller().and_then(|it| jobs.binary_search_by_key(&&it.uid, |job| &job.0).ok());
        queued(workload, place.map(|i| (&jobs[i].1, &jobs[i].2)), berth, &mut check);
    }
    slices(check.read(&state.workloads), &mut check);
    for wrapper in check.read(&state.wrappers) {
        let is_ours = wrapper.spec.managed_by.as_ref().is_none_or(|name| name == CONTROLLER);
        if is_ours && !matches!(wrapper.status.phase, Phase::Succeeded | Phase::Failed) {
            let Layout { parts, errors } = Layout::of(wrapper);
            if let Some(cause) = errors.into_iter().chain(berth.config.appwrapper.check_parts(&parts)).next() {
                let remedy = "Let them end, or set appwrapper.wrappableKinds and maxPodSets to suit them";
                check.fail(
                    "Berth cannot run these AppWrappers",
                    remedy,
                    format!("{}: {cause}", wrapper.metadata.key()),
                );
            }
        }
    }
    check
}

fn queues(state: &ClusterState, berth: &Installation, check: &mut Check) {
    let (queues, checks) = (check.read(&state.cluster_queues), check.read(&state.checks));
    for admission_check in checks {
        let controller = match admission_check {
            _ if admission_check.provisions() => PROVISIONING,
            _ if admission_check.dispatches() => MULTIKUEUE,
            _ => continue,
        };
        if !berth.controllers.has(QUEUE) || berth.controllers.has(controller) {
            continue;
        }
        let (name, lack) = (&admission_check.metadata.name, format!("The {controller} controller is off"));
        let remedy = format!("Set controllers.{controller}.enabled in the chart");
        let object = format!("AdmissionCheck {name}");
        // One that no queue names harms nothing yet.
        if queues.iter().any(|queue| queue.spec.check_rules().iter().any(|rule| rule.name == *name)) {
            check.fail(format!("{lack}, and a queue that uses these admits nothing"), remedy, object);
        } else {
            check.warn(format!("{lack}, but no ClusterQueue uses these"), SEE, object);
        }
    }
    for queue in queues.iter().filter(|queue| queue.spec.concurrent_admission_policy.is_some()) {
        check.warn(
            "spec.concurrentAdmissionPolicy has no effect",
            SEE,
            format!("ClusterQueue {}", queue.metadata.name),
        );
    }
}

fn device_classes(classes: &[DeviceClass], berth: &Installation, check: &mut Check) {
    let Some(mappings) = berth.config.queue.device_class_mappings() else {
        for class in classes.iter().filter(|class| class.spec.extended_resource_name.is_some()) {
            let problem = "Berth does not count the devices of these, so their extended resources fit on no node";
            check.warn(problem, MAP_CLASSES, format!("DeviceClass {}", class.metadata.name));
        }
        return;
    };
    let mapped = mappings.iter().flat_map(|mapping| &mapping.device_class_names);
    for name in mapped.filter(|name| classes.iter().all(|class| class.metadata.name != **name)) {
        let remedy = "Install their driver, on Kubernetes 1.34 or later";
        check.warn("These are in deviceClassMappings, and do not exist", remedy, format!("DeviceClass {name}"));
    }
}

/// Kueue finishes a slice as soon as the next has quota, and lets the job run on while that has checks to pass.
fn slices(workloads: &[Workload], check: &mut Check) {
    let unchecked = workloads.iter().filter(|it| it.holds_quota() && !it.is_admitted() && it.eviction().is_none());
    for slice in unchecked.filter(|it| it.base_key().is_some() && it.role_among(workloads) == SliceRole::Current) {
        let problem = "The jobs of these slices may run with no admitted Workload, and Berth would stop them";
        check.fail(
            problem,
            "Wait until their admission checks have passed",
            format!("Workload {}", slice.metadata.key()),
        );
    }
}

fn queued(workload: &Workload, job: Option<(&Kind, &RawJson)>, berth: &Installation, check: &mut Check) {
    let (meta, integrations) = (&workload.metadata, &berth.config.integrations);
    let object = format!("Workload {}", meta.key());
    let mut templates = workload.spec.pod_sets.iter().filter_map(|it| it.template.read::<PodTemplate>().ok());
    if berth.config.queue.device_class_mappings().is_none() && templates.any(|it| !it.spec.resource_claims.is_empty()) {
        check.fail("These have resourceClaims, and no DeviceClass has quota", MAP_CLASSES, &object);
    }
    if let Some(owner) = meta.controller().or(meta.owner_references.first()).filter(|it| integrations.leaves_out(it)) {
        let remedy = "Switch the kind on or declare it under queue.integrations, or let these end";
        check.fail(format!("Nothing would start or stop a {}", owner.kind), remedy, &object);
    }
    let mut annotations = Findings::default();
    unsupported_annotations(meta, &mut annotations);
    if let Some((kind, job)) = job {
        unsupported_annotations(&job.read::<Object>().unwrap_or_default().metadata, &mut annotations);
        if let Some(cause) = integrations.would_stop(kind, &job.to_value(), workload) {
            let problem = "Berth charges these jobs differently, and would stop them and queue them again";
            check.fail(problem, "Let them end first", format!("{object}: {cause}"));
        }
    }
    for warning in &annotations.warnings {
        check.warn(warning, SEE, &object);
    }
}
