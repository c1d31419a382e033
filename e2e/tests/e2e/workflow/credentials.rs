//! The chart keeps the configuration in an annotation, so neither it nor the manager takes a credential there.

use std::process::Command;

use anyhow::Result;
use berth_e2e::{Run, berth_binary, chart};
use serde_json::json;

use crate::kit::With;

#[test]
fn the_chart_and_the_manager_refuse_credentials_and_say_where_they_go() -> Result<()> {
    let option = |url: &str, name: &str, value: &str| json!({"storage": {"url": url, "options": {name: value}}});
    let variable = |name: &str, value: &str| json!({"pods": {"defaultEnv": {name: value}}});
    let mounted = json!({"driver": "cifs", "options": {"password": "hunter2"}});
    let cases = [
        (option("s3://b", "secret_access_key", "hunter2"), Some("envFrom")),
        (option("s3://b", "aws_session_token", "hunter2"), Some("envFrom")),
        (option("s3://b", "sse_customer_key_base64", "hunter2"), Some("envFrom")),
        (option("s3://b", "proxy_url", "http://me:hunter2@127.0.0.1:1"), Some("envFrom")),
        (option("gs://b", "service_account_key", "hunter2"), Some("envFrom")),
        (option("abfs://b", "azure_storage_sas_key", "hunter2"), Some("envFrom")),
        (option("abfs://b", "client_secret", "hunter2"), Some("envFrom")),
        (option("s3://me:hunter2@b", "region", "east"), Some("envFrom")),
        (variable("FLYTE_AWS_SECRET_ACCESS_KEY", "hunter2"), Some("PodTemplate")),
        (variable("DATABASE", "postgres://me:hunter2@db/x"), Some("PodTemplate")),
        (variable("AZURE_STORAGE_KEY", "hunter2"), Some("PodTemplate")),
        (variable("PGPASSWORD", "hunter2"), Some("PodTemplate")),
        (variable("DB_PASS", "hunter2"), Some("PodTemplate")),
        (variable("MYSQL_PWD", "hunter2"), Some("PodTemplate")),
        (json!({"storage": {"url": "file:///s", "volume": {"flexVolume": mounted}}}), Some("secretRef")),
        (json!({"notifications": {"urlLocation": "https://hooks.example.com/hunter2"}}), Some("berth-notifications")),
        (json!({"notifications": {"urlLocation": "/etc/berth/notifications/url"}}), None),
        (variable("PWD", "/app"), None),
        (variable("PAD_TOKEN", "<pad>"), None),
        (variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True"), None),
        (option("s3://b", "sse_kms_key_id", "alias/berth"), None),
        (variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), None),
    ];
    let folder = tempfile::tempdir()?;
    let (file, no_cluster) = (folder.path().join("berth.yaml"), folder.path().join("no-kubeconfig"));
    for (change, place) in cases {
        let config = json!({"workflow": json!({"storage": {"url": "s3://b"}}).with(change.clone())});
        std::fs::write(&file, config.to_string())?;
        let mut run = Command::new(berth_binary()?);
        let by_manager =
            run.arg("run").arg("--config").arg(&file).arg("--kubeconfig").arg(&no_cluster).capture()?.stderr;
        let rendered = chart::render(&json!({"controllers": {"workflow": {"enabled": true}}, "config": config}));
        let by_chart = rendered.err().map(|error| error.root_cause().to_string()).unwrap_or_default();
        for told in [String::from_utf8(by_manager)?, by_chart] {
            let refusal = told.split_once("holds a credential").map(|(_, advice)| advice);
            assert_eq!(refusal.is_some(), place.is_some(), "{change}: {told}");
            assert!(refusal.zip(place).is_none_or(|(advice, place)| advice.contains(place)), "{change}: {told}");
            assert!(!told.contains("hunter2"), "{told}");
        }
    }
    Ok(())
}
