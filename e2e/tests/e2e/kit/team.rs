//! One test's corner of a cluster.

use serde_json::{Value, json};

use super::{Api, With, api::Reply, autoscaled_flavor, await_eq, cluster_queue, condition, quota};

/// A namespace and a ClusterQueue of one name, joined by the LocalQueue `main`.
pub(crate) struct Team<'a> {
    pub(crate) api: &'a Api,
    pub(crate) name: String,
}

impl<'a> Team<'a> {
    /// `cpu` is as for [`super::quota`], and `spec` is merged into the ClusterQueue's.
    #[track_caller]
    pub(crate) fn new(api: &'a Api, name: &str, cpu: impl Into<Value>, spec: Value) -> Self {
        let team = Self::without_queues(api, name);
        api.create(&cluster_queue(name, cpu.into()).with(Value::from_iter([("spec", spec)])));
        team.add_local_queue("main");
        await_eq(true, || !condition(&team.get("LocalQueue", "main"), "Active").is_null());
        team
    }

    /// With a flavor of its own name, on which a pod is admitted although no node would take it.
    #[track_caller]
    pub(crate) fn autoscaled(api: &'a Api, name: &str, cpu: impl Into<Value>) -> Self {
        api.create(&autoscaled_flavor(name));
        Self::new(api, name, 0, json!({"resourceGroups": quota(&[(name, cpu.into())])}))
    }

    #[track_caller]
    pub(crate) fn without_queues(api: &'a Api, name: &str) -> Self {
        let flavor = api.post(&json!({"kind": "ResourceFlavor", "metadata": {"name": "default"}}), "");
        assert!([201, 409].contains(&flavor.code), "{flavor:?}");
        Self::in_namespace(api, name)
    }

    /// For a cluster that lacks the queue's kinds.
    #[track_caller]
    pub(crate) fn in_namespace(api: &'a Api, name: &str) -> Self {
        api.create(&json!({"kind": "Namespace", "metadata": {"name": name}}));
        let team = Self { api, name: name.to_owned() };
        // Pods are refused until there is one, and a cluster may have no controller to make it.
        api.post(&team.own(json!({"kind": "ServiceAccount", "metadata": {"name": "default"}})), "");
        team
    }

    pub(crate) fn add_local_queue(&self, name: &str) {
        self.create(json!({"kind": "LocalQueue", "metadata": {"name": name}, "spec": {"clusterQueue": self.name}}));
    }

    /// Returns once the manager knows of it, since until then its webhooks put no job into it.
    pub(crate) fn add_default_queue(&self) {
        self.add_local_queue("default");
        await_eq("True", || condition(&self.get("LocalQueue", "default"), "Active")["status"].clone());
    }

    pub(crate) fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    fn own(&self, object: Value) -> Value {
        object.with(json!({"metadata": {"namespace": self.name}}))
    }

    #[track_caller]
    pub(crate) fn create(&self, object: Value) -> Value {
        self.api.create(&self.own(object))
    }

    pub(crate) fn dry_run(&self, object: Value) -> Reply {
        self.api.post(&self.own(object), "dryRun=All")
    }

    #[track_caller]
    pub(crate) fn get(&self, kind: &str, name: &str) -> Value {
        self.api.get(kind, &self.key(name))
    }

    #[track_caller]
    pub(crate) fn list(&self, kind: &str) -> Vec<Value> {
        self.api.list(kind, &self.name)
    }

    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers write the patch in place")]
    pub(crate) fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.api.patch(kind, &self.key(name), &patch)
    }

    #[track_caller]
    pub(crate) fn delete(&self, kind: &str, name: &str) {
        self.api.delete(kind, &self.key(name));
    }

    pub(crate) fn cluster_queue(&self) -> Value {
        self.api.get("ClusterQueue", &self.name)
    }

    /// Waits until this much CPU is reserved in the ClusterQueue's first flavor.
    #[track_caller]
    pub(crate) fn await_usage(&self, cpu: &str) {
        await_eq(cpu, || self.cluster_queue()["status"]["flavorsReservation"][0]["resources"][0]["total"].clone());
    }

    /// The Workload of a job, or the one of that name. `Null` if there is none.
    pub(crate) fn workload(&self, name: &str) -> Value {
        self.list("Workload").into_iter().find(|workload| short_name(workload) == name).unwrap_or_default()
    }

    /// Merge-patches the Workload of a job, or the one of that name.
    #[track_caller]
    pub(crate) fn patch_workload(&self, name: &str, patch: Value) -> Value {
        self.patch("Workload", self.workload(name)["metadata"]["name"].as_str().unwrap(), patch)
    }

    /// Ends a Workload that has no job, as its controller would.
    #[track_caller]
    pub(crate) fn finish(&self, name: &str) {
        let status = json!({"conditions": [new_condition("Finished", "True", "Succeeded")]});
        self.api.apply_status("Workload", &self.key(name), "test", &status).ok();
    }

    /// Gives back the quota of an evicted Workload that has no job, in the way of controllers written for Kueue.
    pub(crate) fn try_release(&self, name: &str) -> Reply {
        let status = self.workload(name)["status"].clone();
        let ended = [("QuotaReserved", "Pending"), ("Admitted", "NoReservation")];
        let kept = status["conditions"].as_array().unwrap().iter();
        let kept = kept.filter(|each| ended.iter().all(|(r#type, _)| each["type"] != *r#type)).cloned();
        let conditions: Value =
            kept.chain(ended.map(|(r#type, reason)| new_condition(r#type, "False", reason))).collect();
        let status = status.with(json!({"admission": null, "conditions": conditions}));
        self.api.apply_status("Workload", &self.key(name), "kueue-admission", &status)
    }

    #[track_caller]
    pub(crate) fn release(&self, name: &str) {
        self.try_release(name).ok();
    }

    /// Such as `a=admitted b=waiting`, by job or Workload name. The states are `new` (not yet tried), `waiting`,
    /// `reserved`, `admitted`, `evicted` (and still holding quota) and `finished`.
    pub(crate) fn states(&self) -> String {
        let mut states: Vec<_> =
            self.list("Workload").iter().map(|each| format!("{}={}", short_name(each), state(each))).collect();
        states.sort();
        states.join(" ")
    }

    /// Waits for the namespace's Workloads, each as its counts and its state or the reason of its end, such as
    /// `1+2=WorkloadSliceReplaced 1+3=admitted`.
    #[track_caller]
    pub(crate) fn await_slices(&self, want: &str) {
        let describe = |slice: &Value| {
            let counts = slice["spec"]["podSets"].as_array().unwrap().iter().map(|set| set["count"].to_string());
            let end = condition(slice, "Finished");
            format!("{}={}", counts.collect::<Vec<_>>().join("+"), end["reason"].as_str().unwrap_or(state(slice)))
        };
        await_eq(want, || {
            let mut slices: Vec<_> = self.list("Workload").iter().map(describe).collect();
            slices.sort();
            slices.join(" ")
        });
    }

    #[track_caller]
    pub(crate) fn await_states(&self, want: &str) {
        await_eq(want, || self.states());
    }

    /// The reasons of the Events about an object of this namespace, sorted and without repeats.
    pub(crate) fn events(&self, kind: &str, name: &str) -> Vec<String> {
        let events = self.list("Event");
        let about = events
            .iter()
            .filter(|event| event["involvedObject"]["kind"] == kind && event["involvedObject"]["name"] == name);
        let reasons: std::collections::BTreeSet<_> =
            about.map(|event| event["reason"].as_str().unwrap().to_owned()).collect();
        reasons.into_iter().collect()
    }

    #[track_caller]
    pub(crate) fn await_event(&self, kind: &str, name: &str, reason: &str) {
        await_eq(true, || self.events(kind, name).iter().any(|seen| seen == reason));
    }
}

fn new_condition(r#type: &str, status: &str, reason: &str) -> Value {
    json!({"type": r#type, "status": status, "reason": reason, "message": "", "lastTransitionTime": jiff::Timestamp::now()})
}

fn short_name(workload: &Value) -> &str {
    let owner = &workload["metadata"]["ownerReferences"][0];
    (if owner["controller"] == true { &owner["name"] } else { &workload["metadata"]["name"] }).as_str().unwrap()
}

fn state(workload: &Value) -> &'static str {
    let is = |r#type| condition(workload, r#type)["status"] == "True";
    match () {
        () if is("Finished") => "finished",
        () if is("QuotaReserved") && is("Evicted") => "evicted",
        () if is("QuotaReserved") && is("Admitted") => "admitted",
        () if is("QuotaReserved") => "reserved",
        () if condition(workload, "QuotaReserved").is_null() => "new",
        () => "waiting",
    }
}
