//! What the webhooks refuse, and what they warn of.

use serde_json::{Value, json};

use super::{WRAPPER, await_summary, config_map, deployment, job, object, tuned, wrapper};
use crate::kit::{Team, With, await_eq, shared};

/// Wrappers that must not run, each with part of the reason.
pub(super) fn invalid() -> Vec<(Value, &'static str)> {
    let good = || job("job", "true");
    let declaring = |name, pod_set: Value| {
        let mut wrapper = wrapper(name, &[good()]);
        wrapper["spec"]["components"][0]["podSets"] = Value::Array(vec![pod_set]);
        wrapper
    };
    let nine: Vec<_> = (0..9).map(|i| job(&format!("job-{i}"), "true")).collect();
    vec![
        (wrapper("nested", &[good(), wrapper("inner", &[good()])]), "an AppWrapper cannot be nested"),
        (wrapper("abroad", &[good().with(json!({"metadata": {"namespace": "default"}}))]), "wrapper's own namespace"),
        (wrapper("global", &[good(), object("v1/Namespace", "mine", Value::Null)]), "Namespace is cluster-scoped"),
        (wrapper("unlisted", &[good(), object("v1/Secret", "key", Value::Null)]), "v1 Secret cannot be wrapped"),
        (declaring("astray", json!({"path": "template.spec.nowhere"})), "podSets[0].path: there is nothing at"),
        (declaring("minus", json!({"path": "template.spec.template", "replicas": -1})), "must not be negative"),
        (wrapper("below", &[good().with(json!({"spec": {"parallelism": -1}}))]), "spec.parallelism: -1 must be"),
        (wrapper("podless", &[config_map("alone")]), "from 1 to 8 pod sets, and has 0"),
        (wrapper("crowded", &nine), "from 1 to 8 pod sets, and has 9"),
        (wrapper(&"long".repeat(16), &[good()]), "must be at most 63"),
    ]
}

#[test]
fn a_wrong_wrapper_is_refused_with_the_reason() {
    let team = Team::without_queues(&shared().api, "aw-refused");
    for (wrapper, want) in invalid() {
        let refusal = team.dry_run(wrapper).refusal();
        assert!(refusal.contains(want), "{want}: {refusal}");
    }
}

#[test]
fn a_user_can_wrap_only_what_they_could_create() {
    let (team, cluster) = (Team::without_queues(&shared().api, "aw-rights"), shared().cluster);
    let kubectl = |words: &str, stdin: &str| {
        cluster
            .kubectl_with_stdin(&[&["--namespace=aw-rights"], &*words.split(' ').collect::<Vec<_>>()].concat(), stdin)
    };
    kubectl("create role wraps --verb=create --resource=jobs.batch,appwrappers.workload.codeflare.dev", "").unwrap();
    kubectl("create rolebinding wraps --role=wraps --group=team", "").unwrap();
    let submit = |wrapper: Value| {
        let words = "create --as=ada@example.com --as-group=team --as-uid=42 --validate=false --filename=-";
        kubectl(words, &wrapper.to_string()).map(drop).map_err(|error| error.to_string())
    };
    let forged = json!({"metadata": {"labels": {"workload.codeflare.dev/user": "admin"}}});
    await_eq(Ok::<(), String>(()), || submit(wrapper("allowed", &[job("job", "true")]).with(forged.clone())));
    let labels = json!({"workload.codeflare.dev/user": "ada_example.com", "workload.codeflare.dev/userid": "42"});
    assert_eq!(team.get(WRAPPER, "allowed")["metadata"]["labels"], labels);

    let refusal = submit(wrapper("denied", &[job("other", "true"), deployment("server", 1)])).unwrap_err();
    let want = "spec.components[1].template: ada@example.com may not create deployments.apps in aw-rights";
    assert!(refusal.contains(want), "{refusal}");
}

#[test]
fn what_was_reviewed_and_charged_cannot_change() {
    let team = Team::without_queues(&shared().api, "aw-frozen");
    let created = team.create(wrapper("a", &[job("job", "true")]).with(json!({"spec": {"suspend": true}})));
    let component = &created["spec"]["components"][0];
    let with = |patch: Value| json!({"spec": {"components": [component.clone().with(patch)]}});
    let cases = [
        (json!({"spec": {"components": [component, component]}}), "the number of spec.components"),
        (with(json!({"template": {"spec": {"parallelism": 9}}})), "spec.components[0].template"),
        (with(json!({"podSets": [{"path": "template.spec.template"}]})), "spec.components[0].podSets"),
        (json!({"metadata": {"labels": {"workload.codeflare.dev/user": "other"}}}), "workload.codeflare.dev/user]"),
        (json!({"spec": {"managedBy": "other"}}), "spec.managedBy"),
    ];
    for (patch, field) in cases {
        let refusal = team.api.try_patch(WRAPPER, &team.key("a"), &patch).refusal();
        assert!(refusal.ends_with(&format!("{field}: cannot change")), "{refusal}");
    }
    team.patch(WRAPPER, "a", with(json!({"annotations": {"note": "1"}, "podSetInfos": [{"labels": {"a": "b"}}]})));
}

#[test]
fn a_malformed_annotation_draws_a_warning_and_the_default_applies() {
    let team = Team::without_queues(&shared().api, "aw-warned");
    let wrapper = wrapper("a", &[job("fails", "false")]).with(tuned(&[("retryLimit", "none")]));
    let warnings = team.dry_run(wrapper.clone()).warnings;
    assert!(warnings.len() == 1 && warnings[0].contains("retryLimit]: \"none\" is not a whole number"), "{warnings:?}");
    team.create(wrapper);
    await_summary(&team, "a", "Failed FailedComponent 3");
    team.await_event("AppWrapper", "a", "InvalidAnnotation");
}
