//! The archive that `pyflyte package` writes.

use std::{collections::BTreeMap, io::Read};

use prost::Message;

use crate::{
    compile::{CompileError, Entities, Registration, Registry, workflow_of},
    execution::CompiledLaunchPlan,
    library::{Embedded, Library},
    proto::{
        K8sPod, NodeMetadata, TaskTemplate, WorkflowTemplate,
        admin::{LaunchPlan, LaunchPlanSpec, TaskSpec, WorkflowSpec},
        node,
        task_template::Target,
    },
    runnable::{self, Unrunnable},
};

/// Where `pyflyte-fast-execute` is told to unpack the code.
const CODE_FOLDER: &str = "/root";

#[derive(Debug, thiserror::Error)]
pub enum PackageError {
    #[error("it is not a whole archive from `pyflyte package`: {0}")]
    Archive(#[from] std::io::Error),
    #[error("it unpacks to more than the limit of {} MiB", Package::MAX_BYTES >> 20)]
    TooLarge,
    #[error("{0} is a sparse file")]
    SparseFile(String),
    #[error("{file} is damaged: {cause}")]
    Damaged { file: String, cause: prost::DecodeError },
    #[error("it holds no workflow or task")]
    Empty,
    #[error("the package has no workflow or launch plan {name}, and no such task; it has {}", .known.join(", "))]
    NoLaunchPlan { name: String, known: Vec<String> },
    #[error("the workflow of launch plan {0} is not in the package")]
    NoWorkflow(String),
    #[error(transparent)]
    Compile(#[from] CompileError),
    #[error(transparent)]
    Unrunnable(#[from] Unrunnable),
}

#[derive(Clone, Debug, Default)]
pub struct Package {
    pub(crate) tasks: Vec<TaskTemplate>,
    pub(crate) workflows: Vec<WorkflowTemplate>,
    pub(crate) launch_plans: BTreeMap<String, LaunchPlan>,
    /// The name and contents of the archive of source code, in a package made with `--fast`.
    pub code: Option<(String, Vec<u8>)>,
}

impl Package {
    /// Once unpacked.
    pub const MAX_BYTES: u64 = 256 << 20;

    pub fn read(archive: &[u8]) -> Result<Self, PackageError> {
        // Reading to the end makes gzip check its sum.
        let mut unpacked = Vec::new();
        flate2::read::GzDecoder::new(archive).take(Self::MAX_BYTES + 1).read_to_end(&mut unpacked)?;
        if unpacked.len() as u64 > Self::MAX_BYTES {
            return Err(PackageError::TooLarge);
        }
        let mut package = Self::default();
        for entry in tar::Archive::new(&*unpacked).entries()? {
            let (mut entry, mut contents) = (entry?, Vec::new());
            let name = entry.path()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
            // A sparse file, which pyflyte never writes, can stand for any number of zeros.
            if entry.header().entry_type().is_gnu_sparse() {
                return Err(PackageError::SparseFile(name));
            }
            entry.read_to_end(&mut contents)?;
            package.add(&name, contents).map_err(|cause| PackageError::Damaged { file: name, cause })?;
        }
        if package.launch_plans.is_empty() && package.tasks.is_empty() {
            return Err(PackageError::Empty);
        }
        Ok(package)
    }

    fn add(&mut self, name: &str, contents: Vec<u8>) -> Result<(), prost::DecodeError> {
        match name.rsplit('_').next() {
            Some("1.pb") => self.tasks.extend(TaskSpec::decode(&*contents)?.template),
            Some("2.pb") => {
                let spec = WorkflowSpec::decode(&*contents)?;
                self.workflows.extend(spec.sub_workflows.into_iter().chain(spec.template));
            }
            Some("3.pb") => {
                let plan = LaunchPlan::decode(&*contents)?;
                self.launch_plans.insert(plan.id.clone().unwrap_or_default().name, plan);
            }
            _ if name.starts_with("fast") && name.ends_with(".tar.gz") => self.code = Some((name.to_owned(), contents)),
            _ => {}
        }
        Ok(())
    }

    /// Tells the tasks where [`Self::code`] is kept.
    pub fn locate_code(&mut self, uri: &str) {
        for target in self.tasks.iter_mut().filter_map(|task| task.target.as_mut()) {
            match target {
                Target::Container(container) => {
                    container.command.iter_mut().chain(&mut container.args).for_each(|word| fill_text(word, uri));
                }
                Target::K8sPod(pod) => fill_pod(pod, uri),
            }
        }
        // A node that overrides its task's pod has a command line of its own.
        for (node, _) in self.workflows.iter_mut().flat_map(WorkflowTemplate::calls) {
            if let Some(node::Target::TaskNode(task)) = &mut node.target
                && let Some(pod) = task.overrides.as_mut().and_then(|overrides| overrides.pod_template.as_mut())
            {
                fill_pod(pod, uri);
            }
        }
    }

    /// All that it holds, for the references of other packages.
    pub fn to_library(&self, registration: &Registration) -> Library {
        let launch_plans = self.launch_plans.values().cloned().collect();
        let mut library = Library { tasks: self.tasks.clone(), workflows: self.workflows.clone(), launch_plans };
        registration.fill_all(&mut library);
        library
    }

    /// Compiles a launch plan, or else a task by itself. Every workflow has a launch plan of its own name.
    pub fn compile(
        &self,
        name: &str,
        registration: Registration,
        registry: Registry,
    ) -> Result<CompiledLaunchPlan, PackageError> {
        let (plan, workflow) = self.entry_point(name)?;
        let mut entities = Entities::new(registration.clone(), [], []);
        entities.add(self.to_library(&registration));
        let definition = entities.link(&workflow, registry)?;
        definition.check_tasks(runnable::check_task)?;
        let has_dynamic_task = definition.tasks.values().any(|task| is_dynamic(task));
        let embedded = has_dynamic_task.then(|| Embedded::of(&entities.into_library())).flatten();
        Ok(CompiledLaunchPlan { definition, registration, plan, workflow, embedded })
    }

    fn entry_point(&self, name: &str) -> Result<(LaunchPlanSpec, WorkflowTemplate), PackageError> {
        if let Some(plan) = self.launch_plans.get(name) {
            let plan = plan.spec.clone().unwrap_or_default();
            let workflow = self.workflows.iter().rfind(|workflow| workflow.id == plan.workflow_id).cloned();
            return Ok((plan, workflow.ok_or_else(|| PackageError::NoWorkflow(name.to_owned()))?));
        }
        let Some(task) = self.tasks.iter().find(|task| task.name() == name) else {
            let mut known: Vec<_> = self.launch_plans.keys().cloned().collect();
            known.extend(self.tasks.iter().map(|task| task.name().to_owned()));
            return Err(PackageError::NoLaunchPlan { name: name.to_owned(), known });
        };
        let metadata = NodeMetadata { name: name.to_owned(), ..NodeMetadata::default() };
        Ok((LaunchPlanSpec::default(), workflow_of(task, task.id.clone().unwrap_or_default(), Some(metadata))))
    }
}

/// Its type does not say so, but flytekit gives only such a task the variable that it builds graphs with.
fn is_dynamic(task: &TaskTemplate) -> bool {
    task.encode_to_vec().windows(7).any(|bytes| bytes == b"_F_SS_C")
}

fn fill_text(text: &mut String, uri: &str) {
    *text = text.replace("{{ .remote_package_path }}", uri).replace("{{ .dest_dir }}", CODE_FOLDER);
}

fn fill_pod(pod: &mut K8sPod, uri: &str) {
    use prost_types::value::Kind;
    let mut open: Vec<_> = pod.pod_spec.iter_mut().flat_map(|spec| spec.fields.values_mut()).collect();
    while let Some(value) = open.pop() {
        match &mut value.kind {
            Some(Kind::StringValue(text)) => fill_text(text, uri),
            Some(Kind::ListValue(list)) => open.extend(&mut list.values),
            Some(Kind::StructValue(inner)) => open.extend(inner.fields.values_mut()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, write::GzEncoder};
    use proptest::{prelude::*, sample::Index};
    use serde_json::json;

    use super::*;

    fn pack(files: &[(&str, Vec<u8>)], r#type: tar::EntryType) -> Vec<u8> {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (name, contents) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(contents.len() as u64);
            header.set_entry_type(r#type);
            header.as_gnu_mut().unwrap().set_real_size(0);
            builder.append_data(&mut header, name, &**contents).unwrap();
        }
        builder.into_inner().unwrap().finish().unwrap()
    }

    fn archive(name: &str, contents: &[u8]) -> Vec<u8> {
        pack(&[(name, contents.to_vec())], tar::EntryType::Regular)
    }

    /// A workflow `w` of a task and a branch.
    static FILES: std::sync::LazyLock<[(&str, Vec<u8>); 3]> = std::sync::LazyLock::new(|| {
        let integer = json!({"variables": {"x": {"type": {"simple": "INTEGER"}}}});
        let interface = json!({"inputs": integer, "outputs": integer});
        let from = |node: &str| json!([{"var": "x", "binding": {"promise": {"nodeId": node, "var": "x"}}}]);
        let call =
            |id: &str, after| json!({"id": id, "taskNode": {"referenceId": {"name": "t"}}, "inputs": from(after)});
        let condition = json!({"comparison": {"leftValue": {"var": "x"}, "rightValue": {"primitive": {"integer": 1}}}});
        let case = json!({"ifElse": {"case": {"condition": condition, "thenNode": call("c", "a")}}});
        let nodes = json!([call("a", ""), {"id": "b", "inputs": from("a"), "branchNode": case}]);
        let task = json!({"id": {"name": "t"}, "interface": interface, "container": {"args": ["run"]}, "metadata": {"timeout": "9s"}});
        let workflow = json!({"id": {"name": "w"}, "interface": interface, "nodes": nodes, "outputs": from("b")});
        let plan: LaunchPlan =
            serde_json::from_value(json!({"id": {"name": "w"}, "spec": {"workflowId": {"name": "w"}}})).unwrap();
        let task = TaskSpec { template: serde_json::from_value(task).unwrap() };
        let workflow = WorkflowSpec { template: serde_json::from_value(workflow).unwrap(), ..WorkflowSpec::default() };
        [("t_1.pb", task.encode_to_vec()), ("w_2.pb", workflow.encode_to_vec()), ("w_3.pb", plan.encode_to_vec())]
    });

    fn compile(archive: &[u8]) -> Result<serde_json::Value, PackageError> {
        let registration = Registration { project: "p".into(), domain: "d".into(), version: "v".into() };
        let launch = Package::read(archive)?.compile("w", registration, &|_| Ok(None))?;
        Ok(launch.object(&crate::proto::LiteralMap::default()).unwrap())
    }

    proptest! {
        #[test]
        fn damage_to_the_archive_is_noticed_or_harmless(place: Index, byte: u8) {
            let mut bytes = pack(&*FILES, tar::EntryType::Regular);
            let whole = compile(&bytes).unwrap();
            *place.get_mut(&mut bytes) = byte;
            prop_assert!(compile(&bytes).ok().is_none_or(|object| object == whole));
        }

        #[test]
        fn a_damaged_file_is_refused_or_gives_a_graph_that_the_manager_accepts(
            damage in prop::collection::vec(any::<(Index, Index, u8)>(), 1..3),
        ) {
            let mut files = FILES.clone();
            for (file, place, byte) in damage {
                *place.get_mut(&mut file.get_mut(&mut files).1) = byte % 128;
            }
            if let Ok(object) = compile(&pack(&files, tar::EntryType::Regular)) {
                let definition: crate::graph::Definition = serde_json::from_value(object).unwrap();
                prop_assert_eq!(definition.prepare().err(), None);
            }
        }
    }

    #[test]
    fn the_code_is_located_in_every_pod_that_a_node_overrides() {
        let pod = json!({"podSpec": {"containers": [{"args": ["{{ .remote_package_path }}", "{{ .dest_dir }}"]}]}});
        let task = json!({"taskNode": {"overrides": {"podTemplate": pod}}});
        let case = json!({"thenNode": task});
        let branch = json!({"branchNode": {"ifElse": {"case": case, "other": [case], "elseNode": task}}});
        let workflow = json!({"nodes": [task, branch, {"arrayNode": {"node": task}}], "failureNode": task});
        let mut package = Package { workflows: vec![serde_json::from_value(workflow).unwrap()], ..Package::default() };
        package.locate_code("s3://b/code");
        assert_eq!(json!(package.workflows).to_string().matches(r#"["s3://b/code","/root"]"#).count(), 6);
    }

    #[test]
    fn a_task_runs_by_itself() {
        let package = Package::read(&pack(&FILES[..1], tar::EntryType::Regular)).unwrap();
        let compile = |name| package.compile(name, Registration::default(), &|_| Ok(None));
        let launch = compile("t").unwrap();
        assert_eq!(
            (&launch.definition.spec.order, launch.definition.spec.output_bindings.len()),
            (&vec!["n0".into()], 1)
        );
        assert!(compile("u").unwrap_err().to_string().ends_with("and no such task; it has t"));
    }

    #[test]
    fn a_damaged_archive_is_refused() {
        let whole = archive("0_w_3.pb", b"");
        let cases = [
            (b"text".to_vec(), "it is not a whole archive"),
            (whole[..whole.len() - 4].to_vec(), "it is not a whole archive"),
            (archive("0_t_1.pb", b"\xff\xff"), "0_t_1.pb is damaged"),
            (pack(&[("0_t_1.pb", Vec::new())], tar::EntryType::GNUSparse), "0_t_1.pb is a sparse file"),
            (archive("notes.txt", b""), "it holds no workflow"),
        ];
        for (bytes, want) in cases {
            let error = Package::read(&bytes).unwrap_err().to_string();
            assert!(error.starts_with(want), "{error}");
        }
        assert_eq!(Package::read(&whole).unwrap().launch_plans.len(), 1);
    }
}
