//! Compiles with what is registered in the namespace. The cluster is asked only for what a reference needs.

use std::collections::HashMap;

use anyhow::Context;
use berth_flyte::{
    Package, PackageError,
    compile::{CompileError, Reference, Registration},
    execution::CompiledLaunchPlan,
    library::Library,
};

use super::executions::Executions;

/// Also refuses what Berth cannot run.
pub(super) async fn compile(
    package: &Package,
    name: &str,
    registration: &Registration,
    look_up: impl AsyncFn(&Reference) -> anyhow::Result<Option<Library>>,
) -> anyhow::Result<CompiledLaunchPlan> {
    let mut found = HashMap::new();
    loop {
        let registry = |wanted: &Reference| found.get(wanted).cloned().ok_or(CompileError::NotLookedUp(wanted.clone()));
        let wanted = match package.compile(name, registration.clone(), &registry) {
            Err(PackageError::Compile(CompileError::NotLookedUp(wanted))) => wanted,
            compiled => return Ok(compiled?),
        };
        let library = look_up(&wanted).await.with_context(|| format!("cannot look up {wanted}"))?;
        found.insert(wanted, library);
    }
}

impl Executions {
    pub(super) async fn holder_of(&self, wanted: &Reference) -> anyhow::Result<Option<Library>> {
        let registered = self.find_registered(&wanted.name, wanted.version.as_deref()).await?;
        Ok(registered.map(|(package, registration)| package.to_library(&registration)))
    }
}
