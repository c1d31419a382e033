//! The match conditions, which are files of the chart.

/// A match condition's name and expression.
pub(super) type Condition = (&'static str, &'static str);

macro_rules! condition {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../../charts/berth/conditions/", $name, ".cel")))
    };
}
pub(super) use condition;
