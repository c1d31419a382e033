//! Objects that are too deep or too wide are refused with the limit, and disturb nothing.

use serde_json::{Value, json};

use super::{ELASTIC, Tenant, elastic, inner_job, job_set, site, workers, workflow, wrapped};
use crate::kit::{With, await_eq, job, metric};

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!([inner]))
}

#[test]
fn an_object_past_a_limit_is_refused_in_a_few_words_and_one_within_it_runs() {
    let tenant = Tenant::new("limits", 9);
    let user = tenant.user();
    let deep = |depth| json!({"spec": {"template": {"spec": {"future": nested(depth)}}}});
    let declaring = |count| {
        let sets = vec![json!({"path": "template.spec.template"}); count];
        wrapped("a", &[]).with(json!({"spec": {"components": [{"template": inner_job("a"), "podSets": sets}]}}))
    };
    let components: Vec<_> = (0..1001)
        .map(|i| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("s{i}")}}))
        .collect();
    let labels: Value = (0..5000).map(|i| (format!("-{i}"), "")).collect();
    let too_deep = "nested more than 100 levels deep";
    let cases = [
        (wrapped("a", &[inner_job("a").with(deep(101))]), too_deep),
        (wrapped("a", &[inner_job("a").with(deep(500))]), too_deep),
        (job_set("a", 1).with(deep(500)), too_deep),
        (elastic("a").with(workers(deep(500)["spec"].take())), too_deep),
        (workflow("a", "1").with(deep(110)), too_deep),
        (wrapped("a", &components), "has 1001 entries; the most is 1000"),
        (declaring(5000), "has 5000 entries; the most is 18"),
        (
            job_set("a", 1)
                .with(json!({"spec": {"replicatedJobs": vec![&job_set("a", 1)["spec"]["replicatedJobs"][0]; 500]}})),
            "the most is 18",
        ),
        (elastic("a").with(workers(json!({"template": {"metadata": {"labels": labels}}}))), "and 4980 more"),
    ];
    for (object, want) in cases {
        let refusal = user.dry_run(object).refusal();
        assert!(refusal.contains(want) && refusal.len() < 10_000, "{want}: {refusal:.1000}");
    }

    user.create(elastic("within").with(workers(deep(85)["spec"].take())));
    user.create(job("plain", "1", 0));
    await_eq(2, || tenant.running().len());
    assert_eq!(tenant.admin.list("kueue.x-k8s.io/v1beta1/Workload").len(), 2);
    user.delete(ELASTIC, "within");
    assert!(metric(&site().manager, "berth_pass_errors_total", &["panic"]) == 0.0);
}
