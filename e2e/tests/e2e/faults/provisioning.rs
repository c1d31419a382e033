//! Jobs whose nodes are provisioned first, and the autoscaler that answers for them.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    history::text,
    kinds::Kind,
    site::Site,
    user::{Plot, User},
};
use crate::{
    declared::install,
    kit::{Api, With, await_eq, condition, quota},
    topology::provisioning::{REQUEST, reported},
};

/// That of the flavor, the check and its config.
const NAME: &str = "provisioned";
const PREEMPTED: &str = "crash-provisioned";
/// Here the first request for one more pod fails.
const RETRIED: &str = "crash-retried";

/// One job is preempted and asks again. Another grows, and has to ask twice for that.
pub(super) fn life_cycles(site: &Site) -> [User; 3] {
    let (api, named) = (&site.api, json!({"metadata": {"name": NAME}}));
    install(api, REQUEST, None);
    api.create(&named.clone().with(json!({"kind": "ResourceFlavor"})));
    let spec = json!({"provisioningClassName": "example.com", "retryStrategy": {"backoffBaseSeconds": 1}});
    let config = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ProvisioningRequestConfig", "spec": spec});
    api.create(&named.clone().with(config));
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": NAME});
    let spec = json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters});
    api.create(&named.with(json!({"kind": "AdmissionCheck", "spec": spec})));
    await_eq("True", || condition(&api.get("AdmissionCheck", NAME), "Active")["status"].clone());
    for (team, cpu) in [(PREEMPTED, 2), (RETRIED, 3)] {
        site.add_team(team, json!(cpu), None);
        let checks = json!({"admissionChecks": [{"name": NAME}]});
        let spec = json!({"resourceGroups": quota(&[(NAME, cpu.into())]), "admissionChecksStrategy": checks});
        api.patch("ClusterQueue", team, &json!({"spec": spec}));
        await_eq(NAME, || api.get("ClusterQueue", team)["status"]["flavorsReservation"][0]["name"].clone());
    }
    [
        User::new(Kind::Job, PREEMPTED, 2, Plot::Yield),
        User::new(Kind::Job, PREEMPTED, 2, Plot::Preempt),
        User::new(Kind::Job, RETRIED, 2, Plot::Finish).resized_to(&[3]),
    ]
}

#[derive(Default)]
pub(super) struct Autoscaler {
    /// By UID.
    answered: HashSet<String>,
    /// The namespace, the number of pods and the answer of each.
    answers: Vec<String>,
}

impl Autoscaler {
    pub(super) fn answer(&mut self, api: &Api) -> Result<()> {
        for request in api.list(REQUEST, "") {
            let [uid, namespace, name] = ["uid", "namespace", "name"].map(|field| text(&request["metadata"][field]));
            if self.answered.insert(uid.to_owned()) {
                let pods = &request["spec"]["podSets"][0];
                let template = format!("{namespace}/{}", text(&pods["podTemplateRef"]["name"]));
                ensure!(api.get("PodTemplate", &template).is_object(), "{name} came before its template");
                let answer = if pods["count"] == 1 && name.ends_with("-1") { "Failed" } else { "Provisioned" };
                api.apply_status(REQUEST, &format!("{namespace}/{name}"), "autoscaler", &reported(answer)).ok();
                self.answers.push(format!("{namespace} {} {answer}", pods["count"]));
            }
        }
        Ok(())
    }

    /// No kill may have had nodes asked for twice, or have left a request behind.
    pub(super) fn check(mut self, api: &Api) -> Result<()> {
        self.answers.sort();
        let retried = ["1 Failed", "1 Provisioned", "2 Provisioned"].map(|it| format!("{RETRIED} {it}"));
        let want = [vec![format!("{PREEMPTED} 2 Provisioned"); 3], retried.into()].concat();
        ensure!(self.answers == want, "the requests were {:#?}", self.answers);
        await_eq(0, || api.list(REQUEST, "").len() + api.list("PodTemplate", "").len());
        Ok(())
    }
}
