//! What is left of the controllers that Berth replaces: their Leases, their webhooks and their hold on the CRDs.

use serde_json::Value;

use super::{
    installation::{Installation, NAME},
    report::Check,
    state::ClusterState,
};
use crate::{
    controllers::{APPWRAPPER, QUEUE},
    crds::OLD_VERSION,
    takeover::ConflictingController,
};

const KEEP: &str = "helm.sh/resource-policy";
const INJECT_CA: &str = "cert-manager.io/inject-ca-from";

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn crds(state: &ClusterState, berth: &Installation) -> Check {
    let mut check = Check::new("crds", "Berth's CRDs can be applied, and no other Helm release would delete them");
    let ours = berth.controllers.crds();
    let is_kueue_live = state.conflicts.iter().flatten().any(|other| other.controller == QUEUE);
    for crd in check.read(&state.crds) {
        let (name, annotations) = (text(&crd["metadata"]["name"]), &crd["metadata"]["annotations"]);
        let Some(wanted) = ours.iter().find(|wanted| wanted["metadata"]["name"] == name) else { continue };
        if let Some(release) = berth.foreign_release(crd).filter(|_| annotations[KEEP] != "keep") {
            let problem = format!("Removing the Helm release {release} would delete these CRDs, and all their objects");
            check.fail(problem, format!("For each: kubectl annotate --overwrite crd NAME {KEEP}=keep"), name);
        }
        if !crd["metadata"]["deletionTimestamp"].is_null() {
            check.fail("These CRDs are being deleted", "Save their objects, and wait until they are gone", name);
        }
        for version in items(&crd["status"]["storedVersions"]).map(text) {
            if items(&wanted["spec"]["versions"]).all(|served| served["name"] != version) {
                let remedy = "Rewrite their objects, and take that version out of status.storedVersions";
                check.fail(format!("Objects may be stored as {version}, which Berth does not serve"), remedy, name);
            } else if version == OLD_VERSION && is_kueue_live {
                let problem =
                    format!("Objects may be stored as {version}, which Berth cannot convert while Kueue runs");
                check.warn(problem, "Remove Kueue before you install Berth, and not after", name);
            }
        }
        if !annotations[INJECT_CA].is_null() {
            let remedy = format!("Once Kueue is gone, for each: kubectl annotate crd NAME {INJECT_CA}-");
            let problem = "cert-manager would overwrite Berth's caBundle in these CRDs";
            if is_kueue_live { check.warn(problem, remedy, name) } else { check.fail(problem, remedy, name) }
        }
    }
    for release in &state.releases {
        let problem = "`helm uninstall` of this release deletes the CRDs in it, whatever they are annotated with";
        check.warn(problem, "Upgrade it to an empty chart first, as in docs/takeover.md", release);
    }
    check
}

pub(super) fn conflicts(state: &ClusterState, berth: &Installation) -> Check {
    let mut check = Check::new("rivals", "No controller that Berth replaces holds its Lease");
    let holders = check.read(&state.conflicts).iter().filter(|it| berth.runs(it.controller));
    for ConflictingController { name, controller, lease, .. } in holders {
        if state.ignored_leases.contains(lease) {
            let problem = format!("{name} holds a Lease that Berth does not watch, so both would act");
            let setting = format!("leaderElection.rivals.{}", name.to_lowercase());
            check.fail(
                problem,
                format!("If {name} runs in that namespace, set {setting}; if not, delete the Lease"),
                lease,
            );
        } else {
            let remedy = format!("Stop {name}, or switch Berth's {controller} controller off");
            check.fail(format!("{name} holds its Lease, and Berth stands by while it does"), remedy, lease);
        }
    }
    check
}

pub(super) fn webhooks(state: &ClusterState, berth: &Installation) -> Check {
    let mut check = Check::new("webhooks", "No webhook or APIService of Kueue or AppWrapper is registered");
    let configurations = check.read(&state.webhooks).iter().filter(|each| each["metadata"]["name"] != NAME);
    let configurations =
        configurations.filter_map(|each| Some((owner_of(each)?, text(&each["kind"]), text(&each["metadata"]["name"]))));
    let services = check.read(&state.api_services).iter().filter(|it| !berth.serves(it));
    let left = configurations
        .chain(services.map(|service| (("Kueue", QUEUE), "APIService", text(&service["metadata"]["name"]))));
    for ((owner, _), kind, name) in left.filter(|((_, controller), ..)| berth.runs(controller)) {
        let problem = format!("These are {owner}'s, and requests fail if they outlive it");
        check.fail(problem, format!("Delete them when you stop {owner}"), format!("{kind} {name}"));
    }
    check
}

/// By its webhooks, since a configuration's name depends on how it was installed.
fn owner_of(configuration: &Value) -> Option<(&'static str, &'static str)> {
    let mut hooks = items(&configuration["webhooks"]);
    let reviews = |hook: &Value, kinds: &[&str]| {
        let kind = text(&hook["name"]).strip_prefix(['m', 'v']).and_then(|name| name.strip_suffix(".kb.io"));
        kind.is_some_and(|kind| kinds.contains(&kind))
    };
    let is_kueues = |hook: &Value| {
        reviews(hook, &["clusterqueue", "resourceflavor"])
            || text(&hook["clientConfig"]["service"]["name"]).ends_with("kueue-webhook-service")
    };
    if hooks.clone().any(is_kueues) {
        return Some(("Kueue", QUEUE));
    }
    hooks.any(|hook| reviews(hook, &["appwrapper"])).then_some(("AppWrapper", APPWRAPPER))
}
