//! RayServices. KubeRay answers an edit of their templates with a new cluster, so a start and a stop change only the
//! suspend flag. The templates always carry the `podset` label, and the gate gives the pods the rest.

use berth_api::{
    Findings, Kind,
    kueue::{ManagedBy, PodSet},
};
use berth_runtime::Source;
use berth_workload::PodSetInfo;
use serde_json::Value;

use super::{
    adapter::{Adapter, JobObject, children},
    declared::Declared,
};
use crate::job::{Job, JobError, State};

pub(super) struct RayService {
    pub(super) service: Declared,
    pub(super) cluster: Declared,
}

impl Adapter for RayService {
    fn kind(&self) -> &Kind {
        self.service.kind()
    }

    fn source(&self) -> Source {
        self.service.source()
    }

    fn managed_by(&self) -> Option<ManagedBy> {
        self.service.managed_by()
    }

    fn child(&self) -> Option<&dyn Adapter> {
        Some(&self.cluster)
    }

    /// While it runs, its pods are those of its oldest cluster. Its own templates may describe the next one.
    fn read(&self, service: &Value) -> Result<Job, JobError> {
        let mut job = self.service.read(service)?;
        let clusters: Vec<_> = children(service).filter_map(|cluster| self.cluster.read(cluster).ok()).collect();
        job.active = clusters.iter().any(|cluster| cluster.active);
        let oldest = clusters.into_iter().find(|cluster| cluster.state == State::Running);
        if let Some(cluster) = oldest.filter(|_| job.state == State::Running) {
            job.roles = cluster.roles;
        }
        Ok(job)
    }

    fn exemption(&self, service: &JobObject) -> Option<&str> {
        self.service.exemption(service)
    }

    fn set_suspend(&self, service: &mut Value, suspend: bool) -> Result<(), JobError> {
        self.service.set_suspend(service, suspend)
    }

    fn prepare(&self, service: &mut Value) -> Result<(), JobError> {
        self.service.name_pods(service)
    }

    fn start(&self, service: &mut Value, _: &[PodSetInfo]) -> Result<(), JobError> {
        self.prepare(service)?;
        self.set_suspend(service, false)
    }

    fn stop(&self, service: &mut Value, original: &[PodSet]) -> Result<(), JobError> {
        self.suspend(service)?;
        // Kueue has started it, or it is a copy of such a service.
        if self.service.read(service).is_ok_and(|job| job.state == State::Stopping) {
            self.service.stop(service, original)?;
            self.prepare(service)?;
        }
        Ok(())
    }

    fn check(&self, service: &Value, old: Option<&Value>, findings: &mut Findings) {
        self.service.check(service, old, findings);
    }
}
