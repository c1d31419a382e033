//! Where a node's files are and what it is called. Both follow from the graph and from counters alone.

use std::{fmt::Write, sync::Arc};

use berth_flyte::{
    execution::ExecutionId, graph::MAX_DEPTH, launch_plan::PlanSettings, names::fixed_length_id, status::NodeStatus,
};
use berth_store::Path;
use sha2::{Digest, Sha256};

pub(super) const OUTPUTS: &str = "outputs.pb";

pub(crate) fn data_dir(id: &ExecutionId, name: &str) -> Path {
    Path::top("metadata/propeller").join(format_args!("{}-{}-{name}", id.project, id.domain))
}

/// The SHA-256 of the parts, in hex.
pub(super) fn digest(parts: &[&[u8]]) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hasher.finalize().iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

#[derive(Clone, Debug)]
pub(super) struct NodeContext {
    pub(super) folder: Path,
    /// The execution's folder.
    pub(super) data_dir: Arc<Path>,
    pub(super) inputs: Path,
    pub(super) item: Option<Item>,
    /// The ids from the top down, joined by `/`.
    pub(super) path: String,
    /// Flyte's unique node id.
    pub(super) id: String,
    /// That of the node that it is in, and the number of that node's run. Empty at the top.
    pub(super) parent_id: String,
    pub(super) parent_run: String,
    /// Whether it is somewhere within a map, whose own parallelism then rules.
    pub(super) is_mapped: bool,
    pub(super) depth: usize,
    /// The execution's, with those of the launch plans that it is within.
    pub(super) settings: Arc<PlanSettings>,
}

/// The items of a mapped task share one file of inputs, and each picks its own from the lists in it.
#[derive(Clone, Debug)]
pub(super) struct Item {
    pub(super) index: usize,
    /// The inputs that every item gets whole.
    pub(super) bound: Arc<[String]>,
}

impl NodeContext {
    /// The folder of the current run. Each is used once, so that no file of an earlier one can mislead.
    pub(super) fn run_folder(&self, status: &NodeStatus) -> Path {
        self.folder.join(status.run())
    }

    pub(super) fn outputs(&self, status: &NodeStatus) -> Path {
        self.run_folder(status).join(OUTPUTS)
    }

    pub(super) fn pod_name(&self, workflow: &str, run: u32) -> String {
        berth_flyte::names::sanitize(&fixed_length_id(50, &[workflow, &self.id, &run.to_string()]))
    }

    /// A key in a bucket has at most 1,024 bytes, so deep recursion starts again near the top.
    fn inner_folder(&self, status: &NodeStatus) -> Path {
        let folder = self.run_folder(status);
        if self.depth < MAX_DEPTH || folder.as_str().len() <= 512 {
            return folder;
        }
        self.data_dir.join(".deep").join(digest(&[folder.as_str().as_bytes()]))
    }

    /// The parent of the nodes within this one.
    pub(super) fn within(&self, status: &NodeStatus) -> Parent {
        Parent {
            folder: self.inner_folder(status),
            data_dir: self.data_dir.clone(),
            path: self.path.clone(),
            id: self.id.clone(),
            run: status.run().to_string(),
            is_mapped: self.is_mapped,
            depth: self.depth + 1,
            settings: self.settings.clone(),
        }
    }
}

pub(super) struct Parent {
    folder: Path,
    data_dir: Arc<Path>,
    pub(super) path: String,
    id: String,
    run: String,
    is_mapped: bool,
    depth: usize,
    settings: Arc<PlanSettings>,
}

impl Parent {
    pub(super) fn top(folder: Path) -> Self {
        let (path, id, run, settings) = Default::default();
        Self { data_dir: folder.clone().into(), folder, path, id, run, is_mapped: false, depth: 0, settings }
    }

    pub(super) fn under(self, plan: &PlanSettings) -> Self {
        Self { settings: self.settings.calling(plan).into(), ..self }
    }

    pub(super) fn path_of(&self, id: &str) -> String {
        if self.depth == 0 { id.to_owned() } else { format!("{}/{id}", self.path) }
    }

    pub(super) fn child(&self, id: &str) -> NodeContext {
        let folder = self.folder.join(id);
        self.ctx(id, if self.depth == 0 { folder.join("data") } else { folder })
    }

    pub(super) fn item(&self, index: usize) -> NodeContext {
        NodeContext { is_mapped: true, ..self.ctx(&item_id(index), self.folder.join(index)) }
    }

    fn ctx(&self, id: &str, folder: Path) -> NodeContext {
        NodeContext {
            inputs: folder.join("inputs.pb"),
            data_dir: self.data_dir.clone(),
            item: None,
            path: self.path_of(id),
            id: if self.depth == 0 { id.to_owned() } else { fixed_length_id(20, &[&self.id, &self.run, id]) },
            parent_id: self.id.clone(),
            parent_run: self.run.clone(),
            is_mapped: self.is_mapped,
            depth: self.depth,
            settings: self.settings.clone(),
            folder,
        }
    }
}

pub(super) fn item_id(index: usize) -> String {
    format!("n{index}")
}
