use std::collections::BTreeMap;

use berth_api::{
    Meta,
    elastic::{Role, names::annotation},
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum RestartError {
    #[error(r#"{0:?} is not of the form {{"worker":[1,3]}}"#)]
    Malformed(String),
    #[error("{0:?} is not a replica type")]
    UnknownRole(String),
}

/// The pods that the AIMaster wants restarted, written as `{"worker":[1,3]}`.
pub(crate) fn restart_request(job: &Meta) -> Result<Vec<(Role, u32)>, RestartError> {
    let Some(text) = job.annotation(annotation::RESTART_PODS).filter(|text| !text.is_empty()) else {
        return Ok(Vec::new());
    };
    let by_type: BTreeMap<String, Vec<u32>> =
        berth_api::decode(text).map_err(|_| RestartError::Malformed(text.to_owned()))?;
    let mut replicas = Vec::new();
    for (name, indexes) in by_type {
        let role = Role::ALL.into_iter().find(|role| name.eq_ignore_ascii_case(role.label()));
        let role = role.ok_or(RestartError::UnknownRole(name))?;
        replicas.extend(indexes.into_iter().map(|index| (role, index)));
    }
    Ok(replicas)
}
