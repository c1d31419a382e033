use serde_json::{Value, json};

use super::{AppWrapperSpec, AppWrapperStatus, names::condition};
use crate::{
    kinds,
    schema::{self, column},
};

pub fn crds() -> Vec<Value> {
    let description = "A set of objects that are admitted, retried and cleaned up as one unit.";
    let status = |name, r#type| column(name, "string", &format!(".status.conditions[?(@.type=='{type}')].status"));
    let columns = [
        column("Status", "string", ".status.phase"),
        status("Quota Reserved", condition::QUOTA_RESERVED),
        status("Resources Deployed", condition::RESOURCES_DEPLOYED),
        status("Unhealthy", condition::UNHEALTHY),
        column("Age", "date", ".metadata.creationTimestamp"),
    ];
    let mut crd = schema::crd::<AppWrapperSpec, AppWrapperStatus>(&kinds::APP_WRAPPER, description, &columns);
    crd["spec"]["names"]["shortNames"] = json!(["aw"]);
    vec![crd]
}
