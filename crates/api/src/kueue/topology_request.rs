//! How a pod set asks to be placed in a Topology, and the annotations from which that is read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::names::topology::{
    GROUP_NAME, PREFERRED, REQUIRED, SLICE_CONSTRAINTS, SLICE_LEVEL, SLICE_SIZE, UNCONSTRAINED,
};
use crate::{
    Labels,
    schema::atomic,
    syntax::{self, SyntaxError},
};

const MAX_LAYERS: usize = 3;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = atomic)]
pub struct TopologyRequest {
    /// A level. All the pods go into one of its domains.
    pub required: Option<String>,
    /// A level. The pods go into one of its domains if they can, and else into one of a wider level.
    pub preferred: Option<String>,
    /// The pods go wherever there is room.
    pub unconstrained: Option<bool>,
    /// The label that numbers the pods, within their sub-group if there are any.
    pub pod_index_label: Option<String>,
    /// The label that numbers the sub-groups.
    pub sub_group_index_label: Option<String>,
    pub sub_group_count: Option<i32>,
    /// Two pod sets that have the same are placed as one.
    pub pod_set_group_name: Option<String>,
    /// A level. Each run of `podSetSliceSize` pods goes into one of its domains.
    pub pod_set_slice_required_topology: Option<String>,
    pub pod_set_slice_size: Option<i32>,
    /// Slices within slices, widest first.
    pub podset_slice_required_topology_constraints: Option<Vec<TopologySliceConstraint>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TopologySliceConstraint {
    pub topology: String,
    pub size: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopologyError {
    #[error("{key}: {value:?} is not {expected}")]
    Annotation { key: &'static str, value: String, expected: &'static str },
    #[error("only one of a required, a preferred and an unconstrained topology can be set")]
    SeveralModes,
    #[error("a topology level is the key of a node label, so {0}")]
    Level(#[from] SyntaxError),
    #[error("a slice needs both a required topology and a size")]
    UnpairedSlice,
    #[error("slice constraints cannot go with a slice's required topology and size")]
    TwoFormsOfSlice,
    #[error("there are {0} slice constraints, and there must be 1 to {MAX_LAYERS}")]
    LayerCount(usize),
    #[error("a slice's size is {0}, and must be at least 1")]
    SliceSize(i32),
    #[error("two slice constraints name the level {0}")]
    RepeatedLevel(String),
    #[error("the slice size {inner} does not divide the one before it, {outer}")]
    Indivisible { outer: i32, inner: i32 },
    #[error("a pod set group needs a required or a preferred topology")]
    GroupWithoutLevel,
    #[error("a pod set group cannot have slices")]
    GroupWithSlices,
    #[error("the name of a pod set group must not be a number, as {0:?} is")]
    NumericGroup(String),
}

impl TopologyRequest {
    /// One that asks for nothing, and says which label numbers the pods.
    pub fn ranked_by(label: &str) -> Self {
        Self { pod_index_label: Some(label.to_owned()), ..Self::default() }
    }

    /// From the annotations of a pod or its template.
    pub fn from_annotations(annotations: &Labels) -> Result<Self, TopologyError> {
        let text = |key| annotations.get(key).cloned();
        let flag = |text: &str| match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        };
        let layers = r#"a JSON list such as [{"topology": "example.com/rack", "size": 4}]"#;
        let request = Self {
            required: text(REQUIRED),
            preferred: text(PREFERRED),
            unconstrained: parse(annotations, UNCONSTRAINED, "true or false", flag)?.filter(|&is_set| is_set),
            pod_set_group_name: text(GROUP_NAME),
            pod_set_slice_required_topology: text(SLICE_LEVEL),
            pod_set_slice_size: parse(annotations, SLICE_SIZE, "a whole number", |text| text.parse().ok())?,
            podset_slice_required_topology_constraints: parse(annotations, SLICE_CONSTRAINTS, layers, |text| {
                serde_json::from_str(text).ok()
            })?,
            ..Self::default()
        };
        request.check().map(|()| request)
    }

    /// Whether it asks for a placement. Kueue fills in the index labels for every job, and they ask for nothing.
    pub fn asks_for_placement(&self) -> bool {
        self.names_a_level() || self.unconstrained == Some(true)
    }

    /// Whether it matters to the job where its pods are.
    pub fn names_a_level(&self) -> bool {
        self.required.is_some()
            || self.preferred.is_some()
            || self.pod_set_slice_required_topology.is_some()
            || self.podset_slice_required_topology_constraints.is_some()
    }

    /// What it asks for, with the index labels of `other`.
    pub fn with_ranks_of(self, other: Self) -> Self {
        let Self { pod_index_label, sub_group_index_label, sub_group_count, .. } = other;
        Self { pod_index_label, sub_group_index_label, sub_group_count, ..self }
    }

    /// The level and size of each layer of slices, widest first, in whichever form they are given.
    pub fn slices(&self) -> Vec<(&str, i32)> {
        let layers = self.podset_slice_required_topology_constraints.iter().flatten();
        let single = self.pod_set_slice_required_topology.as_deref().zip(self.pod_set_slice_size);
        layers.map(|layer| (layer.topology.as_str(), layer.size)).chain(single).collect()
    }

    /// Whether a level exists is known only once a flavor is tried.
    pub fn check(&self) -> Result<(), TopologyError> {
        let levels: Vec<_> = self.required.iter().chain(&self.preferred).collect();
        if levels.len() + usize::from(self.unconstrained == Some(true)) > 1 {
            return Err(TopologyError::SeveralModes);
        }
        levels.iter().try_for_each(|level| syntax::qualified_name(level))?;
        self.check_slices()?;
        match &self.pod_set_group_name {
            Some(_) if !self.slices().is_empty() => Err(TopologyError::GroupWithSlices),
            Some(_) if levels.is_empty() => Err(TopologyError::GroupWithoutLevel),
            Some(name) if name.parse::<u64>().is_ok() => Err(TopologyError::NumericGroup(name.clone())),
            _ => Ok(()),
        }
    }

    fn check_slices(&self) -> Result<(), TopologyError> {
        let layers = self.podset_slice_required_topology_constraints.as_ref().map(Vec::len);
        match (&self.pod_set_slice_required_topology, self.pod_set_slice_size, layers) {
            (None, None, None | Some(1..=MAX_LAYERS)) | (Some(_), Some(_), None) => {}
            (None, None, Some(count)) => return Err(TopologyError::LayerCount(count)),
            (_, _, Some(_)) => return Err(TopologyError::TwoFormsOfSlice),
            (_, _, None) => return Err(TopologyError::UnpairedSlice),
        }
        let slices = self.slices();
        for (i, &(level, inner)) in slices.iter().enumerate() {
            syntax::qualified_name(level)?;
            if inner < 1 {
                return Err(TopologyError::SliceSize(inner));
            }
            for &(wider, outer) in &slices[..i] {
                if wider == level {
                    return Err(TopologyError::RepeatedLevel(level.to_owned()));
                }
                if outer % inner != 0 {
                    return Err(TopologyError::Indivisible { outer, inner });
                }
            }
        }
        Ok(())
    }
}

fn parse<T>(
    annotations: &Labels,
    key: &'static str,
    expected: &'static str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, TopologyError> {
    let Some(value) = annotations.get(key) else { return Ok(None) };
    read(value.trim()).map(Some).ok_or_else(|| TopologyError::Annotation { key, value: value.clone(), expected })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(annotations: &Value) -> Result<Value, String> {
        let request = TopologyRequest::from_annotations(&serde_json::from_value(annotations.clone()).unwrap());
        request.map(|request| json!(request)).map_err(|error| error.to_string())
    }

    fn layers(layers: &[(&str, i32)]) -> Value {
        layers.iter().map(|(topology, size)| json!({"topology": topology, "size": size})).collect()
    }

    #[test]
    fn each_annotation_has_its_field() {
        let nested = layers(&[("rack", 8), ("host", 2)]);
        let cases = [
            (json!({"other": "x"}), json!({})),
            (json!({REQUIRED: "rack", GROUP_NAME: "g"}), json!({"required": "rack", "podSetGroupName": "g"})),
            (json!({UNCONSTRAINED: "T"}), json!({"unconstrained": true})),
            (json!({UNCONSTRAINED: "false"}), json!({})),
            (
                json!({PREFERRED: "a.b/block", SLICE_LEVEL: "rack", SLICE_SIZE: "4"}),
                json!({"preferred": "a.b/block", "podSetSliceRequiredTopology": "rack", "podSetSliceSize": 4}),
            ),
            (
                json!({SLICE_CONSTRAINTS: format!("{nested:#}\n")}),
                json!({"podsetSliceRequiredTopologyConstraints": nested}),
            ),
        ];
        for (annotations, want) in cases {
            assert_eq!(read(&annotations), Ok(want));
        }
    }

    #[test]
    fn what_is_malformed_is_named() {
        let nested = |each: &[(&str, i32)]| json!({SLICE_CONSTRAINTS: layers(each).to_string()});
        let cases = [
            (json!({REQUIRED: "rack", UNCONSTRAINED: "true"}), "only one of"),
            (json!({PREFERRED: ""}), "the key of a node label, so \"\" must be"),
            (json!({UNCONSTRAINED: "yes"}), "unconstrained-topology: \"yes\" is not true or false"),
            (json!({SLICE_LEVEL: "rack"}), "needs both"),
            (json!({SLICE_SIZE: "2"}), "needs both"),
            (json!({SLICE_LEVEL: "rack", SLICE_SIZE: "2.5"}), "slice-size: \"2.5\" is not a whole number"),
            (json!({SLICE_LEVEL: "rack", SLICE_SIZE: "0"}), "size is 0"),
            (json!({SLICE_CONSTRAINTS: "rack=2"}), "is not a JSON list"),
            (json!({SLICE_CONSTRAINTS: "[]", SLICE_SIZE: "2"}), "cannot go with"),
            (nested(&[]), "there are 0"),
            (nested(&[("a", 1), ("b", 1), ("c", 1), ("d", 1)]), "there are 4"),
            (nested(&[("a", 4), ("a", 2)]), "name the level a"),
            (nested(&[("a", 4), ("b", 3)]), "size 3 does not divide the one before it, 4"),
            (nested(&[("a", 4), ("b", 0)]), "size is 0"),
            (json!({GROUP_NAME: "g", UNCONSTRAINED: "true"}), "needs a required or a preferred"),
            (json!({GROUP_NAME: "g", REQUIRED: "a", SLICE_LEVEL: "b", SLICE_SIZE: "1"}), "cannot have slices"),
            (json!({GROUP_NAME: "7", REQUIRED: "a"}), "must not be a number"),
        ];
        for (annotations, want) in cases {
            let error = read(&annotations).unwrap_err();
            assert!(error.contains(want), "{annotations}: {error}");
        }
    }
}
