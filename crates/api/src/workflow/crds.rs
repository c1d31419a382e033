use schemars::JsonSchema;
use serde_json::{Value, json};

use super::{NotificationSpec, PackageSpec, ScheduleSpec, ScheduleStatus};
use crate::{
    Kind, kinds,
    schema::{self, column},
};

pub fn crds() -> Vec<Value> {
    let text = |name, path| column(name, "string", path);
    let age = || column("Age", "date", ".metadata.creationTimestamp");
    let package = without_status::<PackageSpec>(
        &kinds::WORKFLOW_PACKAGE,
        "One version of some launch plans and tasks, as `berth workflow register` stores it.",
        &[text("Version", ".spec.version"), text("Plans", ".spec.launchPlans"), age()],
    );
    let notification = without_status::<NotificationSpec>(
        &kinds::WORKFLOW_NOTIFICATION,
        "The end of an execution, kept until the administrator's webhook has been told of it.",
        &[text("Execution", ".spec.execution"), text("Phase", ".spec.phase"), age()],
    );
    let mut schedule = schema::crd::<ScheduleSpec, ScheduleStatus>(
        &kinds::WORKFLOW_SCHEDULE,
        "Starts a FlyteWorkflow at each tick of a schedule.",
        &[
            text("Schedule", ".spec.schedule"),
            text("Zone", ".spec.timeZone"),
            text("State", ".status.conditions[?(@.type=='Active')].reason"),
            text("Next", ".status.nextScheduleTime"),
            text("Last run", ".status.lastRun"),
            age(),
        ],
    );
    root(&mut schedule)["properties"]["metadata"]["properties"] =
        json!({"name": {"type": "string", "maxLength": ScheduleSpec::LONGEST_NAME, "pattern": "^[^.]*$"}});
    let mut crds = vec![package, schedule, notification];
    crds.iter_mut().for_each(|crd| root(crd)["required"] = json!(["spec"]));
    crds
}

fn root(crd: &mut Value) -> &mut Value {
    &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

fn without_status<Spec: JsonSchema>(kind: &Kind, description: &str, columns: &[Value]) -> Value {
    let mut crd = schema::crd::<Spec, ()>(kind, description, columns);
    crd["spec"]["versions"][0]["subresources"] = json!({});
    if let Some(properties) = root(&mut crd)["properties"].as_object_mut() {
        properties.remove("status");
    }
    crd
}
