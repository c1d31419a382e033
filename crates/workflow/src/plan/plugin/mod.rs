//! The types of task that an operator runs as a gang of pods. Each is a file here, and an entry of [`PLUGINS`], of
//! `distributedTypes` and of the chart's rights.

mod gang;
mod kubeflow;
mod mpi;
mod pytorch;
mod ray;
mod role;
mod spark;
mod tensorflow;

pub(crate) use self::gang::{Gang, JobState, Plugin};
pub(super) use self::{
    gang::{PluginError, Request},
    role::Role,
};

/// Of those for one type, the first whose kind is installed is used.
pub(crate) static PLUGINS: [&Plugin; 6] =
    [&pytorch::PLUGIN, &tensorflow::PLUGIN, &mpi::V2, &mpi::V1, &ray::PLUGIN, &spark::PLUGIN];

pub(crate) fn plugins_for(task_type: &str) -> impl Iterator<Item = &'static Plugin> {
    PLUGINS.into_iter().filter(move |plugin| plugin.task_type == task_type)
}
