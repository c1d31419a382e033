//! The CEL expressions that select devices.

mod error;
mod library;
mod prepare;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};

use berth_api::{
    Findings,
    devices::{Device, DeviceClassMapping},
};
use cel::{Context, IdedExpr, Value, parser::PrattParser};

pub(crate) use self::error::SelectorError;

/// Tenants write selectors, and each is evaluated for every device. A usual one costs under 100.
const MAX_COST: u64 = 2000;
const MAX_NODES: usize = 1000;

pub(crate) struct Selector {
    expression: IdedExpr,
    /// A bound on the steps of one evaluation, and on the size of its values.
    pub(crate) cost: u64,
}

impl Selector {
    pub(crate) fn compile(text: &str) -> Result<Self, SelectorError> {
        // The crate's other parser is far larger, and has a cache that grows with what it is given.
        let parser = PrattParser::new().enable_optional_syntax(true).max_expression_node_count(MAX_NODES);
        let parsed = catch_unwind(AssertUnwindSafe(|| parser.parse(text))).map_err(|_| SelectorError::Panicked)?;
        let mut expression =
            parsed.map_err(|all| SelectorError::failed(all.errors.first().map_or("", |it| &it.msg)))?;
        let cost = prepare::prepare(&mut expression)?;
        if cost > MAX_COST { Err(SelectorError::TooComplex) } else { Ok(Self { expression, cost }) }
    }
}

pub(crate) struct Evaluator(Context<'static, 'static>);

impl Evaluator {
    pub(crate) fn new() -> Result<Self, SelectorError> {
        library::context().map(Self).map_err(SelectorError::failed)
    }

    /// Later selectors do not see a device that an earlier one has ruled out, so they may rely on its attributes.
    pub(crate) fn matches(
        &self,
        selectors: &[&Selector],
        driver: &str,
        device: &Device,
    ) -> Result<bool, SelectorError> {
        let mut scope = self.0.new_inner_scope();
        scope.add_variable_from_value("device", library::device(driver, device));
        for Selector { expression, .. } in selectors {
            let result = catch_unwind(AssertUnwindSafe(|| scope.resolve(expression)));
            match result.map_err(|_| SelectorError::Panicked)?.map_err(SelectorError::failed)? {
                Value::Bool(true) => {}
                Value::Bool(false) => return Ok(false),
                _ => return Err(SelectorError::NotBoolean),
            }
        }
        Ok(true)
    }
}

pub fn check_mapping(mapping: &DeviceClassMapping, field: &str, findings: &mut Findings) {
    for (i, counter) in mapping.counters().enumerate() {
        let compiled = Selector::compile(&counter.device_selector.cel.expression);
        findings.check(format_args!("{field}.sources[{i}].counter.deviceSelector"), compiled);
    }
}
