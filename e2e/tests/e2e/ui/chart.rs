//! The shared page as the chart runs it.

use anyhow::{Result, ensure};
use berth_e2e::{
    Cluster, Level, berth_binary,
    chart::{self, NAMESPACE, find, render},
    eventually, require_root,
};
use serde_json::{Value, json};

use super::{access::let_look, visitors::token};
use crate::kit::Api;

fn of_page(values: &Value) -> Result<Vec<Value>> {
    let mut objects = render(values)?;
    objects.retain(|object| object.to_string().contains("berth-ui"));
    Ok(objects)
}

#[test]
fn it_is_off_by_default_and_then_has_no_rights_and_serves_tls() -> Result<()> {
    assert_eq!(of_page(&json!({}))?, [] as [Value; 0]);
    let cases = [
        (json!({}), None, 443),
        (json!({"secretName": "own"}), Some("--tls-dir=/etc/berth/tls"), 443),
        (json!({"enabled": false}), Some("--plain-http"), 80),
    ];
    for (tls, flag, port) in cases {
        let objects = of_page(&json!({"ui": {"enabled": true, "tls": tls}}))?;
        let kinds: Vec<_> = objects.iter().map(|object| &object["kind"]).collect();
        assert_eq!(kinds, ["ServiceAccount", "Service", "Deployment"], "no binding names it");
        assert_eq!(objects[0]["automountServiceAccountToken"], false);
        assert_eq!(objects[1]["spec"]["ports"][0]["port"], port);
        let pod = &objects[2]["spec"]["template"]["spec"];
        let args = ["ui", "--share", "--port=8443", "--max-visitors=20"].into_iter().chain(flag);
        assert_eq!(pod["containers"][0]["args"], args.chain(["--log-format=text"]).collect::<Value>());
        assert_eq!(pod["volumes"][1]["secret"]["secretName"], tls["secretName"]);
        assert!(!pod.to_string().contains("serviceAccountToken"));
    }
    let refusal = render(&json!({"ui": {"enabled": true, "tls": {"enabled": false, "secretName": "own"}}}));
    assert!(refusal.unwrap_err().to_string().contains("has no effect without ui.tls.enabled"));
    Ok(())
}

#[test]
fn its_pod_has_no_token_and_reads_with_a_visitors() -> Result<()> {
    require_root!();
    let cluster = Cluster::start(Level::Node)?;
    cluster.load_image("local/berth:test", &berth_binary()?)?;
    let image = json!({"repository": "local/berth", "tag": "test", "pullPolicy": "Never"});
    let values = json!({"image": image, "ui": {"enabled": true}});
    let mut objects = of_page(&values)?;
    // With no manager, nothing may need converting.
    let all = render(&values)?;
    for plural in ["workloads", "localqueues"] {
        let mut crd = find(&all, "CustomResourceDefinition", &format!("{plural}.kueue.x-k8s.io")).clone();
        crd["spec"]["conversion"] = Value::Null;
        objects.push(crd);
    }
    chart::apply(&cluster, &objects)?;
    let_look(&cluster, "default", "default")?;

    let service = Api::new(&cluster).get("Service", &format!("{NAMESPACE}/berth-ui"));
    let mut config = kube::Config::new(format!("https://{}", service["spec"]["clusterIP"].as_str().unwrap()).parse()?);
    (config.accept_invalid_certs, config.proxy_url) = (true, None);
    config.auth_info.token = Some(token(&cluster, "default", "default").into());
    cluster.block_on(async {
        let client = kube::Client::try_from(config)?;
        eventually("the page to answer", async || {
            let summary: Value = client.request(http::Request::get("/api/summary").body(Vec::new())?).await?;
            ensure!(summary["hidden"].to_string().contains("Workload"), "{summary}");
            Ok(())
        })
        .await
    })
}
