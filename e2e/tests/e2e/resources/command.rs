//! `berth resources sync`.

use std::fs;

use anyhow::Result;
use berth_e2e::{Cluster, Level};
use serde_json::{Value, json};

use super::{QUOTA, Site, hard, writes};
use crate::kit::Api;

#[test]
fn a_second_sync_of_200_namespaces_makes_no_write() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let site = Site::new(&cluster);
    let projects: Vec<_> = (0..100).map(|index| format!("p{index}")).collect();
    site.configure(&projects.iter().map(String::as_str).collect::<Vec<_>>(), json!({"domains": ["dev", "prod"]}));
    site.sync(&[], [400, 0, 0, 0, 0, 0]);
    let made = writes(&cluster);
    assert!(made >= 400, "{made}");
    site.sync(&["--prune"], [0, 0, 400, 0, 0, 0]);
    assert_eq!(writes(&cluster), made);
    Ok(())
}

#[test]
fn it_adopts_flytes_objects_survives_bad_input_and_prunes_only_what_is_surely_gone() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    adopts(&Site::new(&cluster), &api);
    let site = Site::new(&cluster);
    keeps_values_as_values(&site, &api);
    prunes(&site, &api)
}

fn adopts(site: &Site, api: &Api) {
    let spec = json!({"hard": {"limits.cpu": "4", "limits.memory": "1Gi", "secrets": "5"}});
    let quota = json!({"kind": "ResourceQuota", "metadata": {"namespace": "old-dev", "name": "quota"}, "spec": spec});
    for object in [json!({"kind": "Namespace", "metadata": {"name": "old-dev"}}), quota] {
        api.post(&object, "fieldManager=flyteadmin").ok();
    }
    let before = api.patch("ResourceQuota", "old-dev/quota", &json!({"spec": {"hard": {"pods": "7"}}}));
    site.configure(&["old", "new"], json!({}));

    let diff = site.sync(&["--dry-run"], [2, 2, 0, 0, 0, 0]);
    let updated = "updated ResourceQuota old-dev/quota\n  - spec.hard.limits.cpu: \"4\"\n  + spec.hard.limits.cpu: \"1\"\n  \
                   - spec.hard.secrets: (left by Flyte)\n";
    assert!(diff.contains(updated) && diff.contains("created ResourceQuota new-dev/quota\n  + spec.hard."), "{diff}");
    assert_eq!((api.get("ResourceQuota", "old-dev/quota"), api.get("Namespace", "new-dev")), (before, Value::Null));

    site.sync(&[], [2, 2, 0, 0, 0, 0]);
    assert_eq!(hard(api, "old-dev"), json!({"limits.cpu": "1", "limits.memory": "1Gi", "pods": "7"}));
    site.sync(&[], [0, 0, 4, 0, 0, 0]);
    site.template("ab_quota.yml", &QUOTA.replace("    limits.memory: 1024Mi\n", ""));
    site.sync(&[], [0, 2, 2, 0, 0, 0]);
    assert_eq!(hard(api, "old-dev"), json!({"limits.cpu": "1", "pods": "7"}));
}

fn keeps_values_as_values(site: &Site, api: &Api) {
    let note = "x\"\n  more: 'y'\n---\nkind: Namespace";
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: 'a note?'}, stringData: {note: {{ note }}}}";
    let half = "{apiVersion: v1, kind: ConfigMap, metadata: {name: half}}\r\n---\r\nkind: {{ typo }}\r\n";
    site.template("ac_broken.yaml", half);
    site.template("ad_refused.yaml", secret);
    site.template("ae_secret.yaml", &format!("\u{feff}{}", secret.replace("a note?", "note")));
    let projects = json!([{"name": "Bad_Name"}, {"name": "old", "attributes": {"dev": {"note": note}}}]);
    site.configure(&[], json!({"projects": projects}));

    let printed = site.sync(&[], [1, 1, 1, 3, 2, 0]);
    for error in ["ac_broken.yaml:3: unknown key {{ typo }}", "\"Bad_Name-dev\" must be", "\"a note?\" is invalid"] {
        assert!(printed.contains(error), "{printed}");
    }
    assert!(api.get("ConfigMap", "old-dev/half").is_null());
    assert_eq!(api.get("Secret", "old-dev/note")["data"], json!({"note": k8s_openapi::ByteString(note.into())}));
}

fn prunes(site: &Site, api: &Api) -> Result<()> {
    for file in ["ac_broken.yaml", "ad_refused.yaml", "ae_secret.yaml"] {
        fs::remove_file(site.templates.join(file))?;
    }
    let labels = json!({"berth.dev/templated": "true"});
    api.create(&json!({"kind": "Secret", "metadata": {"namespace": "old-dev", "name": "copy", "labels": labels}}));
    site.configure(&[], json!({}));
    assert!(site.sync(&["--prune"], [0; 6]).contains("no project has any object"));
    site.configure(&["old"], json!({}));
    site.template("ac_broken.yaml", "a: [");
    site.sync(&["--prune"], [0, 0, 2, 1, 0, 0]);
    fs::remove_file(site.templates.join("ac_broken.yaml"))?;

    site.sync(&["--prune", "--dry-run"], [0, 0, 2, 0, 1, 2]);
    let reported = site.sync(&[], [0, 0, 2, 0, 3, 0]);
    assert!(reported.starts_with(
        "orphaned Namespace new-dev\norphaned ResourceQuota new-dev/quota\norphaned Secret old-dev/note\n"
    ));
    site.sync(&["--prune"], [0, 0, 2, 0, 1, 2]);
    assert_eq!(api.get("Namespace", "new-dev")["status"]["phase"], "Active");
    assert!(hard(api, "new-dev").is_null() && api.get("Secret", "old-dev/note").is_null());
    assert!(api.get("Secret", "old-dev/copy").is_object());
    Ok(())
}
