//! Registered packages: how one is kept in a `WorkflowPackage`, and found by the name of something in it.

use berth_api::{
    Meta,
    workflow::{PackageSpec, WorkflowPackage},
};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::{
    compile::Registration,
    library::{Library, LibraryError},
    names::sanitize,
    package::Package,
    proto::{TaskTemplate, admin::LaunchPlan},
};

const FORMAT_VERSION: u32 = 1;
/// In base64, and with its labels, it must fit in etcd's 1.5 MiB.
const MAX_PACKED_BYTES: usize = 768 << 10;
const VERSION_LABEL: &str = "registered.berth.dev/version";
const MAX_NAMES: usize = 2000;

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error(
        "a registered package has at most {MAX_NAMES} tasks and launch plans, of {} KiB once compressed; package \
         fewer modules at a time",
        MAX_PACKED_BYTES >> 10
    )]
    TooLarge,
    #[error(transparent)]
    Library(#[from] LibraryError),
}

pub(crate) fn hash(bytes: impl AsRef<[u8]>) -> String {
    let first = Sha256::digest(bytes).iter().take(8).fold(0_u64, |all, byte| all << 8 | u64::from(*byte));
    format!("{first:016x}")
}

/// Names and versions need not be valid in a label, so a package has one of their hashes for each name in it.
fn label_key(name: &str) -> String {
    format!("registered.berth.dev/{}", hash(name))
}

/// Selects the packages that hold a task or launch plan of this name.
pub fn selector(name: &str, version: Option<&str>) -> String {
    match version {
        Some(version) => format!("{}={}", label_key(name), hash(version)),
        None => label_key(name),
    }
}

/// Selects the packages of one version.
pub fn version_selector(version: &str) -> String {
    format!("{VERSION_LABEL}={}", hash(version))
}

/// Of several packages that hold a name, the one that counts.
pub fn newest(packages: impl IntoIterator<Item = Meta>) -> Option<Meta> {
    packages.into_iter().max_by_key(|meta| (meta.created(), meta.version()))
}

/// The object that keeps a package. Its name follows from all that it holds. `code` is where that has been located.
pub fn pack(
    package: &Package,
    registration: &Registration,
    code: Option<String>,
) -> Result<WorkflowPackage, RegistryError> {
    let Registration { project, domain, version } = registration.clone();
    let mut contents = Library {
        tasks: package.tasks.clone(),
        workflows: package.workflows.clone(),
        launch_plans: package.launch_plans.values().cloned().collect(),
    };
    // The order of an archive's files varies with the order of Python's imports.
    contents.tasks.sort_by(|a, b| a.name().cmp(b.name()));
    contents.workflows.sort_by_key(|workflow| workflow.id.clone().map(|id| id.name));
    let (encoded, data) = (contents.encode_to_vec(), contents.pack()?);

    let launch_plans: Vec<_> = package.launch_plans.keys().cloned().collect();
    let names = contents.tasks.iter().map(TaskTemplate::name).chain(launch_plans.iter().map(String::as_str));
    let mut labels: berth_api::Labels = names.map(|name| (label_key(name), hash(&version))).collect();
    if data.len() > MAX_PACKED_BYTES || labels.len() > MAX_NAMES {
        return Err(RegistryError::TooLarge);
    }
    labels.insert(VERSION_LABEL.into(), hash(&version));
    let whole = hash(format!("{project} {domain} {version} {}", hash(&encoded)));
    let name = format!("{}-{whole}", sanitize(&version)).trim_start_matches('-').to_owned();
    let mut spec =
        PackageSpec { format_version: FORMAT_VERSION, project, domain, version, launch_plans, code, ..<_>::default() };
    spec.data.0 = data;
    Ok(WorkflowPackage { metadata: Meta { name, labels, ..Meta::default() }, spec, ..WorkflowPackage::default() })
}

/// The package, and what fills the blanks in its identifiers.
pub fn open(object: &WorkflowPackage) -> Result<(Package, Registration), LibraryError> {
    let PackageSpec { format_version, project, domain, version, data, .. } = &object.spec;
    if *format_version != FORMAT_VERSION {
        return Err(LibraryError::Version(*format_version));
    }
    let Library { tasks, workflows, launch_plans } = Library::unpack(&data.0)?;
    let named = |plan: LaunchPlan| (plan.id.clone().unwrap_or_default().name, plan);
    let launch_plans = launch_plans.into_iter().map(named).collect();
    let registration = Registration { project: project.clone(), domain: domain.clone(), version: version.clone() };
    Ok((Package { tasks, workflows, launch_plans, ..Package::default() }, registration))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn package(tasks: &[&str]) -> Package {
        let plan = serde_json::from_value(json!({"id": {"name": "m.wf"}})).unwrap();
        let tasks = tasks.iter().map(|name| serde_json::from_value(json!({"id": {"name": name}})).unwrap()).collect();
        Package { tasks, launch_plans: [("m.wf".to_owned(), plan)].into(), ..Package::default() }
    }

    fn packed(tasks: &[&str], version: &str) -> WorkflowPackage {
        let registration = Registration { project: "p".into(), domain: "d".into(), version: version.into() };
        pack(&package(tasks), &registration, None).unwrap()
    }

    #[test]
    fn a_package_is_named_by_what_it_holds_and_found_by_each_name_in_it() {
        let object = packed(&["m.a", "m.b"], "_V1.0+x");
        assert_eq!(berth_api::syntax::dns_subdomain(&object.metadata.name), Ok(()));
        assert_eq!(berth_api::syntax::dns_subdomain(&packed(&[], "__").metadata.name), Ok(()));
        assert_eq!(object, packed(&["m.b", "m.a"], "_V1.0+x"));
        assert_ne!(object.metadata.name, packed(&["m.a"], "_V1.0+x").metadata.name);
        assert_ne!(object.metadata.name, packed(&["m.a", "m.b"], "_v1.0+x").metadata.name);

        let labels: Vec<_> = object.metadata.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        for name in ["m.a", "m.b", "m.wf"] {
            assert!(labels.contains(&selector(name, Some("_V1.0+x"))), "{name}");
            assert!(!labels.contains(&selector(name, Some("other"))), "{name}");
        }
        let (opened, registration) = open(&object).unwrap();
        assert_eq!((opened.tasks, &*registration.version), (package(&["m.a", "m.b"]).tasks, "_V1.0+x"));
    }

    #[test]
    fn what_cannot_be_kept_or_read_is_refused() {
        let names: Vec<_> = (0..MAX_NAMES).map(|number| number.to_string()).collect();
        let large = package(&names.iter().map(String::as_str).collect::<Vec<_>>());
        assert!(matches!(pack(&large, &Registration::default(), None), Err(RegistryError::TooLarge)));

        let mut object = packed(&["m.a"], "v1");
        object.spec.data.0.pop();
        assert!(matches!(open(&object), Err(LibraryError::Compression(_))));
        object.spec.format_version = 2;
        assert!(matches!(open(&object), Err(LibraryError::Version(2))));
    }
}
