//! Tasks, workflows and launch plans together, as they are stored.

use std::io::Read;

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use prost::Message;

use crate::{
    proto::{TaskTemplate, WorkflowTemplate, admin::LaunchPlan},
    wire::count_messages,
};

const MAX_BYTES: usize = 32 << 20;
/// Two bytes can stand for a whole task, so the size alone does not bound the memory.
const MAX_FIELDS: usize = 250_000;

#[derive(Debug, thiserror::Error)]
pub enum LibraryError {
    #[error("its definitions come to more than {} MiB or {MAX_FIELDS} fields", MAX_BYTES >> 20)]
    TooLarge,
    #[error("its formatVersion {0} is not known")]
    Version(u32),
    #[error("its data is damaged: {0}")]
    Compression(#[from] std::io::Error),
    #[error("its data is damaged: {0}")]
    Damaged(#[from] prost::DecodeError),
}

#[derive(Clone, PartialEq, Message)]
pub struct Library {
    #[prost(message, repeated, tag = "1")]
    pub(crate) tasks: Vec<TaskTemplate>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) workflows: Vec<WorkflowTemplate>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) launch_plans: Vec<LaunchPlan>,
}

fn check_size(encoded: &[u8]) -> Result<(), LibraryError> {
    let is_small = encoded.len() <= MAX_BYTES && count_messages(encoded) <= MAX_FIELDS;
    if is_small { Ok(()) } else { Err(LibraryError::TooLarge) }
}

impl Library {
    pub(crate) fn pack(&self) -> Result<Vec<u8>, LibraryError> {
        let (encoded, mut packed) = (self.encode_to_vec(), Vec::new());
        check_size(&encoded)?;
        GzEncoder::new(&*encoded, Compression::best()).read_to_end(&mut packed)?;
        Ok(packed)
    }

    pub(crate) fn unpack(packed: &[u8]) -> Result<Self, LibraryError> {
        let mut encoded = Vec::new();
        GzDecoder::new(packed).take(MAX_BYTES as u64 + 1).read_to_end(&mut encoded)?;
        check_size(&encoded)?;
        Ok(Self::decode(&*encoded)?)
    }
}

/// What the dynamic tasks of an execution may call, under the key `berth` of its object.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Embedded {
    format_version: u32,
    definitions: k8s_openapi::ByteString,
}

impl Embedded {
    /// The status needs the rest of the object.
    const MAX_BYTES: usize = 256 << 10;

    /// Nothing if it is too large.
    pub(crate) fn of(library: &Library) -> Option<Self> {
        let packed = library.pack().ok().filter(|packed| packed.len() <= Self::MAX_BYTES)?;
        Some(Self { format_version: 1, definitions: k8s_openapi::ByteString(packed) })
    }

    pub(crate) fn open(&self) -> Result<Library, LibraryError> {
        match self.format_version {
            1 => Library::unpack(&self.definitions.0),
            other => Err(LibraryError::Version(other)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_file_cannot_stand_for_a_great_many_tasks() {
        let mut packed = Vec::new();
        GzEncoder::new(&*b"\x0a\x00".repeat(MAX_FIELDS + 1), Compression::fast()).read_to_end(&mut packed).unwrap();
        assert!(matches!(Library::unpack(&packed), Err(LibraryError::TooLarge)));
    }
}
