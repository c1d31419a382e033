use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Amount, Key, Labels, Quantity, ResourceList,
    devices::{DeviceClassMapping, PodDevices},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use crate::{Inventory, Matches, Objects};

fn object<T: DeserializeOwned>(name: &str, spec: &Value) -> Arc<T> {
    from_value(json!({"metadata": {"name": name, "resourceVersion": "1"}, "spec": spec})).unwrap()
}

fn selectors(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

fn memory(amount: &str) -> Value {
    json!({"memory": {"value": amount}})
}

fn slice(node: &str, driver: &str, models: &[&str]) -> Value {
    let device = |(i, model)| json!({"name": format!("d{i}"), "attributes": {"model": {"string": model}}});
    let devices: Value = models.iter().enumerate().map(device).collect();
    json!({"driver": driver, "nodeName": node, "pool": {"name": node, "generation": 2, "resourceSliceCount": 1}, "devices": devices})
}

/// The nodes `a` and `h` have GPUs of one model, `mixed` of two, and `mig` one GPU that can be halved.
fn cluster() -> Objects {
    let (mut mig, mut stale) = (slice("mig", "mig.io", &["half", "half", "whole"]), slice("a", "gpu.io", &["A"; 9]));
    mig["sharedCounters"] = json!([{"name": "gpu", "counters": memory("80Gi")}]);
    for (i, size) in ["40Gi", "40Gi", "80Gi"].into_iter().enumerate() {
        mig["devices"][i]["consumesCounters"] = json!([{"counterSet": "gpu", "counters": memory(size)}]);
    }
    let (mut partial, mut remote, mut h) =
        (slice("new", "gpu.io", &["H"]), slice("", "net.io", &["N"]), slice("h", "gpu.io", &["H"; 5]));
    (stale["pool"]["generation"], partial["pool"]["resourceSliceCount"]) = (1.into(), 2.into());
    (remote["nodeName"], h["devices"][4]["taints"]) = (Value::Null, json!([{"effect": "NoSchedule"}]));
    let slices =
        [slice("a", "gpu.io", &["A"; 2]), h, slice("mixed", "gpu.io", &["A", "B"]), mig, stale, partial, remote];
    let class = |name, driver, extended: Option<&str>| {
        object(
            name,
            &json!({"selectors": selectors(&format!("device.driver == '{driver}'")), "extendedResourceName": extended}),
        )
    };
    Objects {
        classes: vec![
            class("gpu", "gpu.io", Some("x.io/gpu")),
            class("rival", "none.io", Some("x.io/gpu")),
            class("mig", "mig.io", Some("x.io/mig")),
            class("net", "net.io", None),
            class("fpga", "fpga.io", Some("x.io/fpga")),
        ],
        slices: slices.iter().enumerate().map(|(i, spec)| object(&i.to_string(), spec)).collect(),
        templates: Vec::new(),
    }
}

fn inventory(objects: &Objects, matches: &mut Matches) -> Inventory {
    let counter =
        json!({"name": "memory", "driver": "mig.io", "deviceSelector": selectors("device.driver == 'mig.io'")[0]});
    let mappings: Vec<DeviceClassMapping> = from_value(json!([
        {"name": "gpus", "deviceClassNames": ["gpu", "absent"]},
        {"name": "nics", "deviceClassNames": ["net"]},
        {"name": "gpu.memory", "deviceClassNames": ["mig"], "sources": [{"counter": counter}]},
    ]))
    .unwrap();
    Inventory::new(&mappings, objects, matches)
}

/// An empty `model` stands for any.
fn request(class: &str, count: u64, model: &str) -> Value {
    let selected = selectors(&format!("device.attributes['{class}.io'].model == '{model}'"));
    json!({"exactly": {"deviceClassName": class, "count": count, "selectors": if model.is_empty() { json!([]) } else { selected }}})
}

fn add_template(objects: &mut Objects, name: &str, requests: &Value) {
    objects.templates.push(object(name, &json!({"spec": {"devices": {"requests": requests}}})));
}

fn claiming(inventory: &Inventory, templates: &[&str]) -> PodDevices {
    let claims: Value = templates.iter().map(|name| json!({"resourceClaimTemplateName": name})).collect();
    inventory.of_pod("", &from_value(json!({"resourceClaims": claims})).unwrap())
}

fn text(amounts: &BTreeMap<String, Amount>) -> String {
    amounts.iter().map(|(name, &it)| format!("{name}={}", Quantity::of(name, it))).collect::<Vec<_>>().join(" ")
}

fn describe(devices: &PodDevices) -> String {
    let unsuitable: Vec<_> =
        devices.unsuitable_nodes.iter().flat_map(|nodes| nodes.iter().map(String::as_str)).collect();
    let (charge, on_node, exact) =
        (text(&devices.charge), text(&devices.on_node), if devices.is_inexact { "inexact" } else { "exact" });
    devices
        .obstacle
        .as_ref()
        .map_or(format!("{charge}; {on_node}; not {}; {exact}", unsuitable.join(" ")), ToString::to_string)
}

#[test]
fn a_claim_is_charged_and_placed_or_told_why_not() {
    let exactly = |fields: Value| json!([{"exactly": fields}]);
    let cases = [
        (json!([request("gpu", 3, "")]), "gpus=3; gpus=3 x.io/gpu=3; not mig; exact"),
        (json!([request("gpu", 2, "H")]), "gpus=2; gpus=2 x.io/gpu=2; not a mig mixed; exact"),
        (json!([request("gpu", 2, "A")]), "gpus=2; gpus=2 x.io/gpu=2; not h mig mixed; exact"),
        (json!([request("gpu", 1, "A")]), "gpus=1; gpus=1 x.io/gpu=1; not h mig; inexact"),
        (
            json!([request("gpu", 99, ""), request("net", 1, "")]),
            "gpus=99 nics=1; gpus=99 x.io/gpu=99; not mig; inexact",
        ),
        (json!([request("mig", 2, "half")]), "gpu.memory=80Gi; gpu.memory=80Gi x.io/mig=2; not a h mixed; inexact"),
        (json!([request("mig", 1, "")]), "gpu.memory=80Gi; gpu.memory=80Gi x.io/mig=1; not a h mixed; inexact"),
        (json!([request("mig", 4, "")]), "It asks for 4 of DeviceClass mig, and 3 in the cluster match its selectors"),
        (
            json!([request("gpu", 2, "A"), request("gpu", 2, "A")]),
            "It asks for 2 of DeviceClass gpu, and 1 in the cluster match its selectors",
        ),
        (json!([request("fpga", 1, "")]), "DeviceClass fpga is not in queue.resources.deviceClassMappings"),
        (json!([request("absent", 1, "")]), "DeviceClass absent does not exist"),
        (
            json!([{"firstAvailable": []}]),
            "ResourceClaimTemplate t has firstAvailable, so what it will take is not known",
        ),
        (
            exactly(json!({"deviceClassName": "gpu", "allocationMode": "All"})),
            "ResourceClaimTemplate t has allocationMode: All, so what it will take is not known",
        ),
        (
            exactly(json!({"deviceClassName": "gpu", "count": 1, "adminAccess": true})),
            "ResourceClaimTemplate t has adminAccess, so what it will take is not known",
        ),
        (
            exactly(
                json!({"deviceClassName": "gpu", "count": 1, "selectors": selectors("device.attributes['gpu.io'].mode == 1")}),
            ),
            "A selector for DeviceClass gpu cannot be evaluated: No such key: mode",
        ),
    ];
    for (requests, want) in cases {
        let mut objects = cluster();
        add_template(&mut objects, "t", &requests);
        assert_eq!(describe(&claiming(&inventory(&objects, &mut Matches::default()), &["t"])), want, "{requests}");
    }
}

#[test]
fn a_pods_claims_add_up_and_its_extended_resources_take_the_names_of_their_quota() {
    let mut objects = cluster();
    add_template(&mut objects, "two", &json!([request("gpu", 2, "")]));
    let inventory = inventory(&objects, &mut Matches::default());
    assert_eq!(text(&claiming(&inventory, &["two", "two"]).charge), "gpus=4");
    assert_eq!(describe(&claiming(&inventory, &["two", "six"])), "ResourceClaimTemplate six does not exist");
    assert!(describe(&claiming(&Inventory::default(), &["two"])).ends_with("deviceClassMappings is not set"));

    let of = |pod| inventory.of_pod("", &from_value(pod).unwrap());
    let shared =
        json!({"resourceClaims": [{"name": "c", "resourceClaimName": "ours"}, {"resourceClaimTemplateName": "six"}]});
    assert!(describe(&of(shared)).starts_with("Its claim c names no ResourceClaimTemplate"));
    let limited = |limits| of(json!({"containers": [{"resources": {"limits": limits}}]}));
    let extended = limited(json!({"x.io/gpu": 1, "x.io/fpga": 1, "x.io/mig": 0, "x.io/plugin": 1})).extended;
    assert_eq!(json!(extended), json!({"x.io/gpu": "gpus", "x.io/fpga": "x.io/fpga"}));
    assert!(describe(&limited(json!({"x.io/mig": 1}))).ends_with("is charged by counters and so needs a claim"));
}

#[test]
fn nodes_offer_their_usable_devices_and_pods_take_those_that_they_were_allocated() {
    let inventory = inventory(&cluster(), &mut Matches::default());
    let cases = [
        ("a", json!({"x.io/gpu": "0"}), json!({"gpus": "2", "x.io/gpu": "2"}), true),
        ("h", json!({}), json!({"gpus": "4", "x.io/gpu": "4"}), true),
        ("mig", json!({}), json!({"gpu.memory": "80Gi", "x.io/mig": "3"}), true),
        ("new", json!({}), json!({}), false),
        ("plugin", json!({"x.io/gpu": "8"}), json!({"gpus": "8", "x.io/gpu": "8"}), false),
    ];
    for (node, allocatable, want, has_devices) in cases {
        let (mut labels, mut allocatable) = (Labels::new(), from_value::<ResourceList>(allocatable).unwrap());
        inventory.add_to_node(node, &mut labels, &mut allocatable);
        assert_eq!((json!(allocatable), !labels.is_empty()), (want, has_devices), "{node}");
    }

    let device = |driver, pool, device, is_admin| json!({"driver": driver, "pool": pool, "device": device, "adminAccess": is_admin});
    let results =
        [device("gpu.io", "h", "d0", false), device("gpu.io", "h", "d1", true), device("mig.io", "mig", "d1", false)];
    let claim = from_value(json!({"status": {"allocation": {"devices": {"results": results}}}})).unwrap();
    let mut requests = BTreeMap::from([("x.io/gpu".to_owned(), 1)]);
    inventory.add_to_pod([&claim], &mut requests);
    assert_eq!(text(&requests), "gpu.memory=40Gi gpus=1 x.io/gpu=1 x.io/mig=1");
}

#[test]
fn only_a_new_version_of_a_slice_is_evaluated_again() {
    let (mut objects, mut matches) = (cluster(), Matches::default());
    add_template(&mut objects, "any", &json!([request("gpu", 1, "")]));
    add_template(&mut objects, "z", &json!([request("gpu", 1, "Z")]));
    let before = inventory(&objects, &mut matches);
    objects.slices[0] = object("0", &slice("a", "gpu.io", &["Z"; 2]));
    assert_eq!(inventory(&objects, &mut matches).changed_templates(&before), Some(Vec::new()));
    Arc::get_mut(&mut objects.slices[0]).unwrap().metadata.resource_version = "2".into();
    let after = inventory(&objects, &mut matches);
    assert_eq!(
        (after.changed_templates(&before), after.has_same_nodes(&before)),
        (Some(vec![Key::cluster("z")]), true)
    );
}

#[test]
fn a_namespace_with_too_many_selectors_loses_only_its_newest() {
    let mut objects = cluster();
    for i in 100..300 {
        add_template(&mut objects, &format!("t{i}"), &json!([request("gpu", 1, &i.to_string())]));
    }
    for name in ["a", "u-like-a", "v"] {
        add_template(&mut objects, name, &json!([request("gpu", 1, if name == "v" { "H" } else { "A" })]));
    }
    let inventory = inventory(&objects, &mut Matches::default());
    let is_refused = |name| describe(&claiming(&inventory, &[name])).ends_with("too many different selectors");
    assert_eq!(["a", "t199", "t299", "u-like-a", "v"].map(is_refused), [false, false, true, false, true]);
}
