//! What the chart makes of its values.

use std::process::Command;

use anyhow::Result;
use berth_e2e::{
    Cluster, Level, Manager, ManagerOptions, Run, berth_binary,
    chart::{self, find, render},
    programs,
};
use serde_json::{Value, json};

use super::{CONFIGURATIONS, client_configs, helm, items};
use crate::kit::{Api, With, manager};

pub(super) fn declaration() -> Value {
    serde_saphyr::from_str(include_str!("../../../../crates/jobs/fixtures/declaration-v1.yaml")).unwrap()
}

fn integrations(integrations: Value) -> Value {
    json!({"config": {"queue": Value::from_iter([("integrations", integrations)])}})
}

/// Whether the rights of the queue controller, and the webhooks, name a resource.
fn covers(objects: &[Value], resource: &str) -> [bool; 2] {
    let names = |rules: &Value| items(rules).any(|rule| items(&rule["resources"]).any(|name| name == resource));
    let mut webhooks = items(&find(objects, CONFIGURATIONS[1], "berth")["webhooks"]);
    [names(&find(objects, "ClusterRole", "berth-queue")["rules"]), webhooks.any(|webhook| names(&webhook["rules"]))]
}

#[test]
fn it_passes_helms_lint() -> Result<()> {
    let optional = "--set=certManager.enabled=true,serviceMonitor.enabled=true,webhooks.closedNamespaces={a}";
    for flags in [&[][..], &[optional]] {
        let report =
            Command::new(programs::find("helm")?).args(["lint", "--strict", chart::FOLDER]).args(flags).run()?;
        assert!(report.stdout.contains("0 chart(s) failed"), "{report:?}");
    }
    Ok(())
}

#[test]
fn a_controller_that_is_off_has_no_rights_webhooks_or_crds() -> Result<()> {
    let objects = render(&chart::with_only(&[], &json!({"metrics": {"authentication": false}}))?)?;
    let mut kinds: Vec<_> = objects.iter().map(|object| object["kind"].as_str().unwrap()).collect();
    kinds.sort_unstable();
    // The ClusterRoles are for people, and are not bound.
    let want =
        "ClusterRole ClusterRole ClusterRole Deployment PodDisruptionBudget Role RoleBinding Service ServiceAccount";
    assert_eq!(kinds.join(" "), want);
    assert!(items(&find(&objects, "Role", "berth")["rules"]).all(|rule| rule["resources"] == json!(["leases"])));
    let container = &find(&objects, "Deployment", "berth")["spec"]["template"]["spec"]["containers"][0];
    assert!(items(&container["args"]).any(|arg| arg == "--controllers="), "{container}");
    Ok(())
}

#[test]
fn devices_and_visibility_have_rights_only_where_they_are_asked_for() -> Result<()> {
    let asked =
        json!({"visibility": {"enabled": true}, "config": {"queue": {"resources": {"deviceClassMappings": []}}}});
    for (values, want) in [(json!({}), false), (asked, true)] {
        let mut objects = render(&values)?;
        objects.retain(|object| object["kind"] != "CustomResourceDefinition");
        let text = json!(objects).to_string();
        for words in [
            "resourceslices",
            "deviceClassMappings: []",
            "APIService",
            "pendingworkloads",
            "--visibility-bind-address=:8082",
        ] {
            assert_eq!(text.contains(words), want, "{words} with {values}");
        }
    }
    Ok(())
}

#[test]
fn the_slack_queue_has_rights_only_while_node_health_feeds_it() -> Result<()> {
    for is_on in [true, false] {
        let switch = json!({"node-health": {"enabled": is_on}});
        let objects = render(&json!({"controllers": switch, "config": {"slackQueue": {"name": "slack"}}}))?;
        assert_eq!(items(&find(&objects, "ClusterRole", "berth-slack-queue")["rules"]).count() > 0, is_on);
    }
    Ok(())
}

#[test]
fn the_kinds_of_job_follow_the_configuration() -> Result<()> {
    let declared = json!({"formatVersion": 1, "apiVersion": "example.com/v1", "kind": "Render", "plural": "renders"});
    let cases = [
        (json!({}), true, false),
        (json!({"frameworks": null}), true, false),
        (json!({"frameworks": []}), false, false),
        (json!({"frameworks": ["batch/job"]}), true, false),
        (json!({"frameworks": ["batch/job", "kubeflow.org/tfjob"]}), true, false),
        (json!({"frameworks": ["example.com/render"], "declarations": [declared]}), false, true),
        (json!({"declarations": [declared]}), true, true),
    ];
    for (settings, jobs, renders) in cases {
        let objects = render(&integrations(settings.clone()))?;
        let got = ["workloads", "jobs", "renders", "tfjobs"].map(|resource| covers(&objects, resource));
        let tf_jobs = settings.to_string().contains("tfjob");
        assert_eq!(got, [[true; 2], [jobs; 2], [renders; 2], [tf_jobs; 2]], "{settings}");
    }
    Ok(())
}

#[test]
fn wrong_values_are_refused_with_their_path() {
    let wildcard = json!({"formatVersion": 1, "apiVersion": "example.com/v1", "kind": "Any", "plural": "*"});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "plural": "roles"});
    let cases = [
        (json!({"replica": 3}), "'replica' not allowed"),
        (json!({"replicas": "two"}), "/replicas"),
        (json!({"controllers": {"qeue": {"enabled": true}}}), "'qeue' not allowed"),
        (json!({"controllers": {"queue": {"enabled": "no"}}}), "/controllers/queue/enabled"),
        (json!({"config": {"fairSharing": {}}}), "'fairSharing' not allowed"),
        (json!({"config": {"appwrapper": {"wrappableKinds": [role]}}}), "can never be wrapped"),
        (
            json!({"visibility": {"enabled": true}, "controllers": {"queue": {"enabled": false}}}),
            "needs controllers.queue",
        ),
        (json!({"log": {"level": "loud"}}), "/log/level"),
        (integrations(json!({"declarations": [wildcard]})), "/declarations/0/plural"),
        (integrations(json!({"frameworks": ["batch/jobs"]})), "frameworks: \"batch/jobs\" is not one of batch/job,"),
        (integrations(json!({"externalFrameworks": ["TFJob"]})), "/externalFrameworks/0"),
        (json!({"webhooks": {"closedNamespaces": ["kube-system"]}}), "kube-system cannot be closed"),
        (json!({"certManager": {"issuerRef": {"name": "own"}}}), "has no effect without certManager.enabled"),
        (
            json!({"certManager": {"enabled": true}, "config": {"webhook": {"certificate": "SelfSigned"}}}),
            "cannot be SelfSigned",
        ),
    ];
    for (values, want) in cases {
        let refusal = render(&values).unwrap_err().to_string();
        assert!(refusal.contains(want), "{values}: {refusal}");
    }
}

#[test]
fn with_cert_manager_the_manager_only_reads_the_secret() -> Result<()> {
    let objects = render(&json!({"certManager": {"enabled": true}}))?;
    let certificate = &find(&objects, "Certificate", "berth-webhook")["spec"];
    assert_eq!(certificate["secretName"], "berth-webhook-cert");
    assert_eq!(certificate["dnsNames"], json!(["berth-webhook.berth-system.svc"]));
    assert!(find(&objects, "Issuer", certificate["issuerRef"]["name"].as_str().unwrap()).is_object());
    assert!(find(&objects, "Secret", "berth-webhook-cert").is_null());
    assert_eq!(chart::config(&objects)?, "webhook:\n  certificate: External\n");
    let on_secrets = items(&find(&objects, "Role", "berth")["rules"]).filter(|rule| rule["resources"][0] == "secrets");
    assert_eq!(on_secrets.map(|rule| &rule["verbs"]).collect::<Vec<_>>(), [&json!(["list", "watch"])]);
    Ok(())
}

#[test]
fn the_webhooks_are_those_that_the_manager_registers() -> Result<()> {
    // Only the address and the manager's user name may differ.
    let comparable = |configuration: Value| {
        let neutral = |webhook: &Value| {
            let config = &webhook["clientConfig"];
            let address = config["url"].as_str().or(config["service"]["path"].as_str()).unwrap();
            let webhook = webhook.clone().with(json!({"clientConfig": address.rsplit('/').next()}));
            webhook.to_string().replace("system:serviceaccount:berth-system:berth", "admin")
        };
        items(&configuration["webhooks"]).map(neutral).collect::<std::collections::BTreeSet<_>>()
    };
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    let few = json!({"frameworks": ["deployment"], "declarations": [declaration()], "externalFrameworks": ["Own.v1.example.com"]});
    let workflow = json!({"storage": {"url": "s3://bucket"}});
    let more = json!({"controllers": {"workflow": {"enabled": true}}, "config": {"workflow": workflow}});
    for values in [integrations(json!({})), integrations(few).with(more)] {
        let _manager = manager(&cluster, &values["config"].to_string());
        let objects = render(&values)?;
        for kind in CONFIGURATIONS {
            // A dry run fills in the same defaults.
            let renamed = find(&objects, kind, "berth").clone().with(json!({"metadata": {"name": "chart"}}));
            let [charted, registered] = [api.post(&renamed, "dryRun=All").ok(), api.get(kind, "berth")].map(comparable);
            assert!(!charted.is_empty());
            let differences: Vec<_> = charted.symmetric_difference(&registered).map(String::as_str).collect();
            assert!(differences.is_empty(), "{kind} with {values}:\n{}", differences.join("\n"));
        }
    }
    Ok(())
}

#[test]
fn an_upgrade_removes_webhooks_but_resets_no_ca_bundle() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    helm(&cluster, "install", &json!({}), &[])?;
    // It fills in the bundles and then stops, so that it cannot fix what an upgrade breaks.
    let mut manager = Manager::start(&cluster, ManagerOptions { skip_install: true, ..ManagerOptions::default() })?;
    manager.terminate()?;
    let secret = || api.get("Secret", "berth-system/berth-webhook-cert")["data"].clone();
    let (files, installed) = (secret(), client_configs(&api).len());
    assert!(files["ca.crt"].is_string());

    // The second is how Helm 3 upgrades.
    for flag in ["--server-side=true", "--server-side=false"] {
        helm(&cluster, "upgrade", &integrations(json!({"frameworks": []})), &[flag])?;
        let configs = client_configs(&api);
        assert!(configs.len() < installed && !json!(configs).to_string().contains("batch-v1-job"), "{flag}");
        assert!(configs.iter().all(|config| config["caBundle"] == files["ca.crt"]), "{flag}: {configs:?}");
        assert_eq!(secret(), files, "{flag}");
    }

    // Such an upgrade does not undo what an uninstall did to the CRDs, so the manager must.
    cluster.command(berth_binary()?).arg("uninstall").run()?;
    helm(&cluster, "upgrade", &json!({}), &["--server-side=false", "--reset-values"])?;
    manager.restart()?;
    assert_eq!(client_configs(&api).len(), installed);
    let crd = api.get("CustomResourceDefinition", "workloads.kueue.x-k8s.io");
    assert!(items(&crd["spec"]["versions"]).all(|version| version["served"] == true));
    Ok(())
}
