//! What a listing shows of an execution. It is the name of the record's blob, so a listing reads no blob.

use berth_api::Meta;
use berth_flyte::{
    names::{label, sanitize},
    status::Phase,
};
use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    /// The start of its UID, which tells apart executions of one name.
    pub id: String,
    /// Its label `workflow-name`.
    pub workflow: String,
    pub phase: Phase,
    pub created: Timestamp,
    pub stopped: Option<Timestamp>,
}

/// A longer name would not fit in that of a file. No such execution can have a pod.
pub(super) fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(100)]
}

impl Entry {
    pub fn new(meta: &Meta, phase: Phase, stopped: Option<Timestamp>) -> Self {
        Self {
            name: shortened(&meta.name).to_owned(),
            id: Self::id_of(meta).to_owned(),
            workflow: sanitize(meta.label(label::WORKFLOW_NAME).unwrap_or_default()),
            phase,
            created: meta.created(),
            stopped,
        }
    }

    pub fn id_of(meta: &Meta) -> &str {
        meta.uid.get(..8).unwrap_or_default()
    }

    pub fn ended(&self) -> Timestamp {
        self.stopped.unwrap_or(self.created)
    }

    /// No part can hold a `_`.
    pub(super) fn blob_name(&self) -> String {
        let Self { name, id, workflow, phase, .. } = self;
        format!("{name}_{id}_{}_{}_{phase}_{workflow}", self.created.as_second(), self.ended().as_millisecond())
    }

    pub(super) fn parse(blob_name: &str) -> Option<Self> {
        let [name, id, created, stopped, phase, workflow] = *blob_name.split('_').collect::<Vec<_>>() else {
            return None;
        };
        Some(Self {
            name: name.to_owned(),
            id: id.to_owned(),
            workflow: workflow.to_owned(),
            phase: (0..).map_while(|number| Phase::try_from(number).ok()).find(|it| it.to_string() == phase)?,
            created: Timestamp::from_second(created.parse().ok()?).ok()?,
            stopped: Some(Timestamp::from_millisecond(stopped.parse().ok()?).ok()?),
        })
    }
}
