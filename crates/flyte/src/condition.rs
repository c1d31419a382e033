//! The conditions of a branch.

use std::{cmp::Ordering, collections::BTreeMap};

use crate::proto::{
    BooleanExpression, ComparisonExpression, Literal, LiteralMap, LiteralType, Operand, SimpleType,
    boolean_expression::Expr, comparison_expression::Operator, conjunction_expression::LogicalOperator, literal,
    operand::Val, primitive::Value as Primitive, scalar,
};

#[derive(Debug, thiserror::Error)]
pub enum ConditionError {
    #[error("a condition is empty")]
    Empty,
    #[error("an operand is empty")]
    EmptyOperand,
    #[error("there is no input {0:?}")]
    NoInput(String),
    #[error("only primitive values can be compared")]
    NotPrimitive,
    #[error("{} {} {} is not a valid comparison", LiteralType::from(*.0), .1.as_str_name(), LiteralType::from(*.2))]
    Incomparable(SimpleType, Operator, SimpleType),
    #[error("it compares a float with an integer; make them of one type, as by writing 1.0 for 1")]
    FloatWithInteger,
}

/// Whether the condition holds for the branch's inputs.
pub fn holds(condition: &BooleanExpression, inputs: &LiteralMap) -> Result<bool, ConditionError> {
    let side = |side: &Option<Box<BooleanExpression>>| holds(side.as_deref().ok_or(ConditionError::Empty)?, inputs);
    match condition.expr.as_ref().ok_or(ConditionError::Empty)? {
        Expr::Comparison(comparison) => compare(comparison, inputs),
        Expr::Conjunction(both) => Ok(match both.operator() {
            LogicalOperator::And => side(&both.left_expression)? && side(&both.right_expression)?,
            LogicalOperator::Or => side(&both.left_expression)? || side(&both.right_expression)?,
        }),
    }
}

/// Refuses a comparison that no values of the inputs' types could make valid.
pub(crate) fn check(
    condition: &BooleanExpression,
    inputs: &BTreeMap<String, LiteralType>,
) -> Result<(), ConditionError> {
    let comparison = match &condition.expr {
        Some(Expr::Comparison(comparison)) => comparison,
        Some(Expr::Conjunction(both)) => {
            return both.left_expression.iter().chain(&both.right_expression).try_for_each(|side| check(side, inputs));
        }
        None => return Ok(()),
    };
    let type_of = |operand: Option<&Operand>| match operand?.val.as_ref()? {
        Val::Var(name) => {
            let mut variants = inputs.get(name)?.variants().iter().filter(|it| it.simple() != Some(SimpleType::None));
            variants.next().filter(|_| variants.next().is_none())?.simple()
        }
        _ => Some(value(operand, &LiteralMap::default()).ok()??.r#type()),
    };
    match (type_of(comparison.left_value.as_ref()), type_of(comparison.right_value.as_ref())) {
        (Some(SimpleType::Float), Some(SimpleType::Integer)) | (Some(SimpleType::Integer), Some(SimpleType::Float)) => {
            Err(ConditionError::FloatWithInteger)
        }
        (Some(a), Some(b)) if a != b => Err(ConditionError::Incomparable(a, comparison.operator(), b)),
        _ => Ok(()),
    }
}

/// The inputs that the condition names.
pub(crate) fn variables(condition: &BooleanExpression) -> Vec<&str> {
    match &condition.expr {
        Some(Expr::Conjunction(both)) => {
            both.left_expression.iter().chain(&both.right_expression).flat_map(|side| variables(side)).collect()
        }
        Some(Expr::Comparison(comparison)) => (comparison.left_value.iter().chain(&comparison.right_value))
            .filter_map(|operand| if let Some(Val::Var(name)) = &operand.val { Some(name.as_str()) } else { None })
            .collect(),
        None => Vec::new(),
    }
}

/// Nothing stands for Python's `None`.
fn value(operand: Option<&Operand>, inputs: &LiteralMap) -> Result<Option<Primitive>, ConditionError> {
    let literal: Literal = match operand.and_then(|operand| operand.val.as_ref()).ok_or(ConditionError::EmptyOperand)? {
        Val::Primitive(primitive) => scalar::Value::Primitive(primitive.clone()).into(),
        Val::Scalar(scalar) => literal::Value::Scalar(scalar.clone().into()).into(),
        Val::Var(name) => inputs.literals.get(name).ok_or_else(|| ConditionError::NoInput(name.clone()))?.clone(),
    };
    match literal.plain().scalar() {
        Some(scalar::Value::Primitive(primitive)) => Ok(primitive.value.clone()),
        Some(scalar::Value::NoneType(_)) => Ok(None),
        _ => Err(ConditionError::NotPrimitive),
    }
}

fn compare(comparison: &ComparisonExpression, inputs: &LiteralMap) -> Result<bool, ConditionError> {
    let operator = comparison.operator();
    let is_equality = matches!(operator, Operator::Eq | Operator::Neq);
    let sides = (value(comparison.left_value.as_ref(), inputs)?, value(comparison.right_value.as_ref(), inputs)?);
    let order = match sides {
        (Some(Primitive::Integer(a)), Some(Primitive::Integer(b))) => a.partial_cmp(&b),
        (Some(Primitive::FloatValue(a)), Some(Primitive::FloatValue(b))) => a.partial_cmp(&b),
        (Some(Primitive::StringValue(a)), Some(Primitive::StringValue(b))) => a.partial_cmp(&b),
        (Some(Primitive::Datetime(a)), Some(Primitive::Datetime(b))) => {
            (a.seconds, a.nanos).partial_cmp(&(b.seconds, b.nanos))
        }
        (Some(Primitive::Duration(a)), Some(Primitive::Duration(b))) => {
            (a.seconds, a.nanos).partial_cmp(&(b.seconds, b.nanos))
        }
        (Some(Primitive::Boolean(a)), Some(Primitive::Boolean(b))) if is_equality => a.partial_cmp(&b),
        (None, other) | (other, None) if is_equality => other.is_none().then_some(Ordering::Equal),
        (a, b) => {
            let [a, b] = [a, b].map(|side| side.map(|side| side.r#type()).unwrap_or_default());
            return Err(ConditionError::Incomparable(a, operator, b));
        }
    };
    Ok(match operator {
        Operator::Eq => order.is_some_and(Ordering::is_eq),
        Operator::Neq => !order.is_some_and(Ordering::is_eq),
        Operator::Gt => order.is_some_and(Ordering::is_gt),
        Operator::Gte => order.is_some_and(Ordering::is_ge),
        Operator::Lt => order.is_some_and(Ordering::is_lt),
        Operator::Lte => order.is_some_and(Ordering::is_le),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_comparison_that_cannot_be_valid_is_known_by_its_types() {
        let of = |names: &[&str]| json!({"unionType": {"variants": names.iter().map(|it| json!({"simple": it})).collect::<Value>()}});
        let (one, none) = (json!({"primitive": {"integer": 1}}), json!({"scalar": {"noneType": {}}}));
        let cases = [
            (json!({"simple": "FLOAT"}), &one, false),
            (json!({"simple": "STRING"}), &one, false),
            (of(&["FLOAT", "NONE"]), &one, false),
            (of(&["FLOAT", "NONE"]), &none, true),
            (of(&["FLOAT", "INTEGER"]), &one, true),
            (json!({"simple": "INTEGER"}), &one, true),
            (json!({}), &one, true),
        ];
        for (r#type, right, want) in cases {
            let comparison = json!({"comparison": {"leftValue": {"var": "x"}, "rightValue": right}});
            let condition = serde_json::from_value(json!({"conjunction": {"rightExpression": comparison}})).unwrap();
            let inputs = serde_json::from_value(json!({"x": r#type})).unwrap();
            assert_eq!(check(&condition, &inputs).is_ok(), want, "{type} with {right}");
        }
    }

    #[test]
    fn like_is_compared_with_like() {
        let inputs = LiteralMap { literals: [("x".to_owned(), Primitive::Integer(3).into())].into() };
        let x = |operator: &str, right: Value| json!({"comparison": {"operator": operator, "leftValue": {"var": "x"}, "rightValue": right}});
        let (int, none) = (|n: i64| json!({"primitive": {"integer": n}}), json!({"scalar": {"noneType": {}}}));
        let (yes, no) = (x("GTE", int(3)), x("LT", int(3)));
        let both =
            |operator| json!({"conjunction": {"operator": operator, "leftExpression": no, "rightExpression": yes}});
        let cases = [
            (x("EQ", int(3)), Ok(true)),
            (x("GT", int(3)), Ok(false)),
            (x("NEQ", none.clone()), Ok(true)),
            (both("AND"), Ok(false)),
            (both("OR"), Ok(true)),
            (x("LTE", none), Err("integer LTE none is not a valid comparison")),
            (x("EQ", json!({"primitive": {"floatValue": 3}})), Err("integer EQ float is not a valid comparison")),
            (x("EQ", json!({"var": "y"})), Err("there is no input \"y\"")),
        ];
        for (condition, want) in cases {
            let got = holds(&serde_json::from_value(condition.clone()).unwrap(), &inputs);
            assert_eq!(got.map_err(|error| error.to_string()), want.map_err(str::to_owned), "{condition}");
        }
    }
}
