use std::sync::Arc;

use berth_api::{Kind, kinds};

use super::{
    adapter::Adapter,
    declared::{Declared, SHIPPED},
    ray_service::RayService,
    spark::Spark,
    train_job::TrainJob,
};

/// The adapters that an administrator's declaration can replace.
pub(crate) fn shipped() -> Vec<Arc<dyn Adapter>> {
    let declared = |kind: Kind| SHIPPED.iter().find(|it| it.kind() == kind).map(Declared::new);
    let service = declared(kinds::RAY_SERVICE).zip(declared(kinds::RAY_CLUSTER));
    let plain = SHIPPED.iter().filter(|it| it.kind() != kinds::RAY_SERVICE).map(|it| Arc::new(Declared::new(it)) as _);
    plain
        .chain(service.map(|(service, cluster)| Arc::new(RayService { service, cluster }) as _))
        .chain(declared(kinds::JOB_SET).map(|job_set| Arc::new(TrainJob { job_set }) as _))
        .chain([Arc::new(Spark) as _])
        .collect()
}

#[cfg(test)]
pub(super) fn named(kind: &str) -> Arc<dyn Adapter> {
    shipped().into_iter().find(|adapter| adapter.kind().name == kind).unwrap()
}
