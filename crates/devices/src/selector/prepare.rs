//! Gives a parsed expression the meaning that it has in Kubernetes, and bounds its cost before it is ever run.

use std::mem::take;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, MapExpr, operators},
};

use super::{
    error::SelectorError,
    library::{FUNCTIONS, MAX_ITERATIONS},
};

const MAX_DEPTH: usize = 32;
/// Each call compiles its pattern.
const COST_OF_MATCHES: u64 = 250;

/// Returns the cost.
pub(super) fn prepare(expression: &mut IdedExpr) -> Result<u64, SelectorError> {
    visit(expression, &[], 0)
}

/// A variable costs as much as the expression that it is bound to, so nothing can double its way past the bound.
fn visit(node: &mut IdedExpr, variables: &[(&str, u64)], depth: usize) -> Result<u64, SelectorError> {
    if depth > MAX_DEPTH {
        return Err(SelectorError::TooComplex);
    }
    expand_bind(&mut node.expr);
    let child = |child: &mut IdedExpr| visit(child, variables, depth + 1);
    let sum = |children: &mut dyn Iterator<Item = &mut IdedExpr>| {
        children.map(child).try_fold(0_u64, |sum, cost| Ok(sum.saturating_add(cost?)))
    };
    let cost = match &mut node.expr {
        Expr::Literal(LiteralValue::String(text)) => text.inner().len() as u64 / 16,
        Expr::Literal(LiteralValue::Bytes(bytes)) => bytes.inner().len() as u64 / 16,
        Expr::Literal(_) => 0,
        Expr::Ident(name) => variables.iter().rfind(|(bound, _)| bound == name).map_or(0, |(_, cost)| *cost),
        Expr::Select(select) => child(&mut select.operand)?,
        Expr::List(list) => sum(&mut list.elements.iter_mut())?,
        Expr::Map(map) => {
            let pairs = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => Some([&mut entry.key, &mut entry.value]),
                EntryExpr::StructField(_) => None,
            });
            sum(&mut pairs.flatten())?
        }
        Expr::Call(CallExpr { func_name, target, args }) => {
            let is_operator = func_name.contains(['_', '@']);
            if !is_operator && !FUNCTIONS.split(' ').any(|known| known == func_name) {
                return Err(SelectorError::UnknownFunction(take(func_name)));
            }
            let own = if func_name == "matches" { COST_OF_MATCHES } else { 0 };
            sum(&mut target.as_deref_mut().into_iter().chain(args))?.saturating_add(own)
        }
        Expr::Comprehension(fold) => {
            let ComprehensionExpr { iter_range, iter_var, accu_var, accu_init, loop_cond, loop_step, result, .. } =
                &mut **fold;
            let (range, start) = (child(iter_range)?, child(accu_init)?);
            let turns =
                if let Expr::List(list) = &iter_range.expr { list.elements.len() as u64 } else { MAX_ITERATIONS };
            let inner = [variables, &[(iter_var.as_str(), range), (accu_var.as_str(), start)]].concat();
            let [condition, step, result] = [loop_cond, loop_step, result].map(|it| visit(it, &inner, depth + 1));
            let looping = condition?.saturating_add(step?).saturating_mul(turns);
            [range, start, looping].into_iter().fold(result?, u64::saturating_add)
        }
        Expr::Struct(_) | Expr::Unspecified => return Err(SelectorError::failed("it builds an object")),
    };
    default_domain(&mut node.expr);
    Ok(cost.saturating_add(1))
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

/// `cel.bind(name, value, body)` is a loop over nothing, with the name as its accumulator.
fn expand_bind(expr: &mut Expr) {
    if let Expr::Call(CallExpr { func_name, target: Some(target), args }) = expr
        && func_name == "bind"
        && target.expr == Expr::Ident("cel".into())
        && let [IdedExpr { expr: Expr::Ident(name), .. }, value, body] = args.as_mut_slice()
    {
        let never = || node(Expr::Literal(LiteralValue::Boolean(false.into())));
        *expr = Expr::Comprehension(Box::new(ComprehensionExpr {
            iter_range: node(Expr::List(ListExpr::default())),
            iter_var: "#".into(),
            iter_var2: None,
            accu_var: take(name),
            accu_init: take(value),
            loop_cond: never(),
            loop_step: never(),
            result: take(body),
        }));
    }
}

/// A domain in which a device has no attributes, or no capacity, reads as an empty map.
fn default_domain(expr: &mut Expr) {
    if let Expr::Call(call) = expr
        && call.func_name == operators::INDEX
        && let Some(Expr::Select(map)) = call.args.first().map(|it| &it.expr)
        && map.operand.expr == Expr::Ident("device".into())
    {
        let lookup = Expr::Call(CallExpr { func_name: operators::OPT_INDEX.into(), ..take(call) });
        let (target, args) = (Some(Box::new(node(lookup))), vec![node(Expr::Map(MapExpr::default()))]);
        *call = CallExpr { func_name: "orValue".into(), target, args };
    }
}
