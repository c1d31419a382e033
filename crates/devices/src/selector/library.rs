//! What a selector can use: the variable `device`, and Kubernetes' functions for quantities and versions.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use berth_api::{
    Amount, Quantity,
    devices::{Counter, Device},
};
use cel::{
    Context, DeclarationError, Env, ExecutionError, ResolveResult, RuntimeOptions, Value, extensions, extractors::This,
    objects::Opaque,
};
use regex_lite::RegexBuilder;
use semver::{BuildMetadata, Version};
use serde::Deserialize;

/// None of these can make a value that is much larger than its arguments.
pub(super) const FUNCTIONS: &str = "asInteger bool charAt compareTo contains double dyn endsWith hasValue indexOf int \
    isGreaterThan isLessThan lastIndexOf lowerAscii major matches minor or orValue patch quantity semver size split \
    startsWith string substring trim type uint upperAscii value";

/// In all the loops of one evaluation. A device has this many attributes and capacities at most.
pub(super) const MAX_ITERATIONS: u64 = 32;
const MAX_PATTERN_BYTES: usize = 8 << 10;

#[derive(Debug, PartialEq, Eq)]
enum Ordered {
    Nanos(Amount),
    Version(Version),
}

impl Opaque for Ordered {
    fn runtime_type_name(&self) -> &str {
        match self {
            Self::Nanos(_) => "kubernetes.Quantity",
            Self::Version(_) => "kubernetes.Semver",
        }
    }
}

impl From<Ordered> for Value {
    fn from(ordered: Ordered) -> Self {
        Self::Opaque(Arc::new(ordered))
    }
}

type Text = Arc<String>;
type Operand = Arc<dyn Opaque>;

pub(super) fn context() -> Result<Context<'static, 'static>, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(extensions::strings)?;
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    let mut context = Context::with_env(Arc::new(env));
    context.add_function("quantity", |text: Text| quantity(&text))?;
    context.add_function("semver", |text: Text| version(&text))?;
    context.add_function("matches", |This(text): This<Text>, pattern: Text| matches(&text, &pattern))?;
    let mut compare = |name: &'static str, result: fn(Ordering) -> Value| {
        context.add_function(name, move |This(left): This<Operand>, right: Operand| -> ResolveResult {
            match (left.downcast_ref(), right.downcast_ref()) {
                (Some(Ordered::Nanos(left)), Some(Ordered::Nanos(right))) => Ok(result(left.cmp(right))),
                (Some(Ordered::Version(left)), Some(Ordered::Version(right))) => Ok(result(left.cmp(right))),
                _ => Err(ExecutionError::function_error(name, "it takes two quantities or two versions")),
            }
        })
    };
    compare("compareTo", |order| Value::Int(order as i64))?;
    compare("isGreaterThan", |order| order.is_gt().into())?;
    compare("isLessThan", |order| order.is_lt().into())?;
    for name in ["asInteger", "major", "minor", "patch"] {
        context.add_function(name, move |This(operand): This<Operand>| -> ResolveResult {
            let number = operand.downcast_ref().and_then(|operand| integer(name, operand));
            number.map(Value::Int).ok_or_else(|| ExecutionError::function_error(name, "there is no such integer"))
        })?;
    }
    Ok(context)
}

fn integer(function: &str, operand: &Ordered) -> Option<i64> {
    const UNIT: Amount = 1_000_000_000;
    match (function, operand) {
        ("asInteger", Ordered::Nanos(nanos)) if nanos % UNIT == 0 => (nanos / UNIT).try_into().ok(),
        ("major", Ordered::Version(version)) => version.major.try_into().ok(),
        ("minor", Ordered::Version(version)) => version.minor.try_into().ok(),
        ("patch", Ordered::Version(version)) => version.patch.try_into().ok(),
        _ => None,
    }
}

fn quantity(text: &str) -> ResolveResult {
    let parsed = text.parse::<Quantity>().map_err(|cause| ExecutionError::function_error("quantity", cause))?;
    Ok(Ordered::Nanos(parsed.nanos()).into())
}

fn version(text: &str) -> ResolveResult {
    let parsed = Version::parse(text).map_err(|cause| ExecutionError::function_error("semver", cause))?;
    Ok(Ordered::Version(Version { build: BuildMetadata::EMPTY, ..parsed }).into())
}

fn matches(text: &str, pattern: &str) -> ResolveResult {
    let compiled = RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build();
    Ok(compiled.map_err(|cause| ExecutionError::function_error("matches", cause))?.is_match(text).into())
}

#[derive(Deserialize)]
struct Attribute {
    bool: Option<bool>,
    int: Option<i64>,
    string: Option<String>,
    version: Option<String>,
}

pub(super) fn device(driver: &str, device: &Device) -> HashMap<&'static str, Value> {
    let attributes = by_domain(driver, device.attributes.read().unwrap_or_default(), |it: Attribute| {
        let plain = it.bool.map(Value::Bool).or(it.int.map(Value::Int)).or(it.string.map(Value::from));
        plain.or_else(|| version(&it.version?).ok()).unwrap_or(Value::Null)
    });
    let capacity = by_domain(driver, device.capacity.read().unwrap_or_default(), |it: Counter| {
        Ordered::Nanos(it.value.nanos()).into()
    });
    let is_shared = device.allow_multiple_allocations.into();
    [
        ("driver", driver.into()),
        ("attributes", attributes),
        ("capacity", capacity),
        ("allowMultipleAllocations", is_shared),
    ]
    .into()
}

/// A name with no domain is in the driver's.
fn by_domain<T>(driver: &str, named: BTreeMap<String, T>, value: fn(T) -> Value) -> Value {
    let mut domains = HashMap::<String, HashMap<String, Value>>::new();
    for (name, stated) in named {
        let (domain, name) = name.split_once('/').unwrap_or((driver, &name));
        domains.entry(domain.to_owned()).or_default().insert(name.to_owned(), value(stated));
    }
    domains.into()
}
