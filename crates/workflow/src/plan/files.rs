//! Keeps a task from changing the files that earlier tasks left on a volume.

use berth_flyte::{
    graph::{Definition, Node, NodeKind},
    proto::LiteralMap,
    runnable::ECHO,
};
use berth_store::Path;

use super::{context::NodeContext, planner::Planner};

/// Other programs than flytekit would not know the URIs that ask for a copy. For them the files are only read-only.
fn runs_flytekit(definition: &Definition, node: &Node) -> bool {
    match definition.kind_of(node) {
        Ok(NodeKind::Task(_, task)) => {
            task.r#type != "container" && task.r#type != ECHO && task.data_config().is_none()
        }
        Ok(NodeKind::Array(array)) => array.maps_a_task() && runs_flytekit(definition, &array.node),
        _ => false,
    }
}

impl Planner<'_> {
    /// Has the node's task work on copies of earlier tasks' files, as it would with a bucket.
    pub(super) fn copy_input_files(
        &self,
        definition: &Definition,
        node: &Node,
        ctx: &NodeContext,
        inputs: &mut LiteralMap,
    ) {
        if !runs_flytekit(definition, node) {
            return;
        }
        for prefix in [&self.observed.root.uri(&Path::top("raw")), &ctx.settings.raw_output_prefix] {
            let folder = prefix.trim_start_matches("file://").trim_end_matches('/');
            if folder.starts_with('/') {
                inputs.copy_files_in(folder);
            }
        }
    }
}
