//! Kubernetes quantities, read into integers.

use std::{borrow::Cow, collections::BTreeMap, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// How much of a resource: thousandths for `cpu`, whole units for the rest.
pub type Amount = i128;

/// Quantities and requests are cut off here. It is far above `1E` of CPU, and leaves room to add up 10^11 of them,
/// so sums are exact and can be undone.
pub const MAX_AMOUNT: Amount = 10_i128.pow(27);

pub type ResourceList = BTreeMap<String, Quantity>;

const DECIMAL_SUFFIXES: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// With this many digits, a mantissa times the largest binary suffix still fits in 128 bits.
const MAX_DIGITS: usize = 20;

/// A well-formed quantity such as `500m`, `1.5Gi` or `1e3`. Equal values are equal however they are written.
#[derive(Clone)]
pub struct Quantity(Box<str>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 2, 500m or 1.5Gi")]
pub struct QuantityError(String);

impl Quantity {
    /// Writes an amount as Kubernetes would: with a binary suffix for bytes where that is exact.
    pub fn of(resource: &str, amount: Amount) -> Self {
        let bytes =
            resource.ends_with("memory") || resource == "ephemeral-storage" || resource.starts_with("hugepages-");
        if resource == "cpu" {
            Self::from_millis(amount)
        } else if bytes && amount % 1024 == 0 {
            Self::shortest(amount, 1024, BINARY_SUFFIXES.into_iter())
        } else {
            Self::shortest(amount, 1000, DECIMAL_SUFFIXES[3..].iter().map(|(suffix, _)| *suffix))
        }
    }

    pub fn from_millis(millis: Amount) -> Self {
        Self::shortest(millis, 1000, DECIMAL_SUFFIXES[2..].iter().map(|(suffix, _)| *suffix))
    }

    fn shortest<'a>(mut number: Amount, step: Amount, mut suffixes: impl Iterator<Item = &'a str>) -> Self {
        if number == 0 {
            return Self("0".into());
        }
        let mut suffix = suffixes.next().unwrap_or_default();
        while let Some(larger) = suffixes.next().filter(|_| number % step == 0) {
            (number, suffix) = (number / step, larger);
        }
        Self(format!("{number}{suffix}").into())
    }

    /// The value in the units that `resource` is counted in, rounded up.
    pub fn amount(&self, resource: &str) -> Amount {
        self.scaled(if resource == "cpu" { 3 } else { 0 })
    }

    pub fn millis(&self) -> Amount {
        self.scaled(3)
    }

    pub fn nanos(&self) -> Amount {
        self.scaled(9)
    }

    #[expect(clippy::cast_precision_loss, reason = "for weights and metrics, never for quota")]
    pub fn to_f64(&self) -> f64 {
        match self.nanos() {
            nanos if nanos.abs() < MAX_AMOUNT => nanos as f64 / 1e9,
            _ => self.scaled(0) as f64,
        }
    }

    pub fn is_negative(&self) -> bool {
        self.nanos() < 0
    }

    /// The value times 10^`shift`, rounded away from zero.
    fn scaled(&self, shift: i32) -> Amount {
        let Some((mantissa, exponent)) = parse(&self.0) else { return 0 };
        let exponent = exponent.saturating_add(shift);
        let power = 10_u128.checked_pow(exponent.unsigned_abs()).unwrap_or(u128::MAX);
        let size = mantissa.unsigned_abs();
        let size = if exponent < 0 { size.div_ceil(power) } else { size.saturating_mul(power) };
        Amount::try_from(size).unwrap_or(MAX_AMOUNT).min(MAX_AMOUNT) * mantissa.signum()
    }
}

/// Splits a quantity into a mantissa and a power of ten.
fn parse(text: &str) -> Option<(i128, i32)> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }

    let (factor, exponent) = if let Some(&(_, exponent)) = DECIMAL_SUFFIXES.iter().find(|(s, _)| *s == suffix) {
        (1, exponent)
    } else if let Some(power) = BINARY_SUFFIXES.iter().position(|s| *s == suffix) {
        (1_i128 << (10 * power), 0)
    } else {
        (1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)
    };

    let mut digits = whole.bytes().chain(fraction.bytes()).skip_while(|&digit| digit == b'0');
    let mantissa = digits.by_ref().take(MAX_DIGITS).fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
    // Digits beyond the precision round the mantissa up, so that nothing is ever undercounted.
    let (dropped, inexact) = digits.fold((0, false), |(count, inexact), digit| (count + 1, inexact || digit != b'0'));
    let exponent = exponent.saturating_add(dropped).saturating_sub(i32::try_from(fraction.len()).ok()?);
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Some((sign * (mantissa + i128::from(inexact)) * factor, exponent))
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let text = text.trim();
        parse(text).map(|_| Self(text.into())).ok_or_else(|| QuantityError(text.to_owned()))
    }
}

impl Default for Quantity {
    fn default() -> Self {
        Self::from_millis(0)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || (self.nanos(), self.scaled(0)) == (other.nanos(), other.scaled(0))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            number => number.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn quantities_are_exact_and_round_up() {
        let exa = 10_i128.pow(18);
        let cases = [
            // (text, as cpu, as any other resource)
            ("0", 0, 0),
            ("2", 2000, 2),
            ("+1.5", 1500, 2),
            (".5", 500, 1),
            ("5.", 5000, 5),
            ("100m", 100, 1),
            ("0.1m", 1, 1),
            ("1n", 1, 1),
            ("1e3", 1_000_000, 1000),
            ("1E3", 1_000_000, 1000),
            ("12e-1", 1200, 2),
            ("1E", exa * 1000, exa),
            ("1.5Gi", 1_610_612_736_000, 1_610_612_736),
            ("0.1Ki", 102_400, 103),
            ("8Ei", 1000 << 63, 1 << 63),
            ("9223372036854775807", i128::from(i64::MAX) * 1000, i128::from(i64::MAX)),
            ("1.000000000000000000000000001", 1001, 2),
            ("1.000000000000000000000000000", 1000, 1),
            ("-1500m", -1500, -2),
            ("1e2000000000", MAX_AMOUNT, MAX_AMOUNT),
            ("1e-2000000000", 1, 1),
            ("0e2000000000", 0, 0),
        ];
        for (text, cpu, other) in cases {
            assert_eq!((quantity(text).amount("cpu"), quantity(text).amount("memory")), (cpu, other), "{text}");
        }
    }

    #[test]
    fn malformed_quantities_are_refused() {
        for text in ["", ".", "Gi", "1K", "1gi", "1GB", "1 Gi", "1.2.3", "1e", "1e1.5", "--1", "1,5", "0x10", "１"] {
            assert_eq!(text.parse::<Quantity>().err(), Some(QuantityError(text.to_owned())), "{text}");
        }
    }

    #[test]
    fn amounts_are_written_as_kubernetes_writes_them() {
        let cases = [
            ("cpu", 0, "0"),
            ("cpu", 1500, "1500m"),
            ("cpu", 2000, "2"),
            ("cpu", 2_000_000, "2k"),
            ("cpu", 10_i128.pow(24), "1000E"),
            ("memory", 3 << 29, "1536Mi"),
            ("memory", 1_000_000, "1M"),
            ("memory", 1025, "1025"),
            ("hugepages-2Mi", 2 << 20, "2Mi"),
            ("example.com/gpu", 1024, "1024"),
        ];
        for (resource, amount, want) in cases {
            assert_eq!(Quantity::of(resource, amount).to_string(), want);
        }
    }

    #[test]
    fn equality_is_by_value() {
        assert_eq!(quantity("1Gi"), quantity("1024Mi"));
        assert_eq!(serde_json::from_str::<Quantity>("0.5").unwrap(), quantity("500m"));
        assert_ne!(quantity("2E"), quantity("3E"));
    }

    proptest! {
        #[test]
        fn a_written_amount_reads_back(amount in 0..10_i128.pow(20), resource in "cpu|memory|gpu") {
            prop_assert_eq!(quantity(&Quantity::of(&resource, amount).to_string()).amount(&resource), amount);
        }

        #[test]
        fn a_quantity_is_its_digits_times_its_suffix_rounded_up(
            thousandths in 0..10_i128.pow(8),
            (suffix, factor) in prop::sample::select(vec![("", 1), ("k", 1000), ("e6", 1_000_000), ("Mi", 1 << 20), ("Pi", 1_i128 << 50)]),
            zeros in "0{0,30}",
        ) {
            let read = quantity(&format!("{zeros}{}.{:03}{zeros}{suffix}", thousandths / 1000, thousandths % 1000));
            prop_assert_eq!((read.amount("cpu"), read.amount("memory")), (thousandths * factor, (thousandths * factor + 999) / 1000));
        }

        #[test]
        fn any_text_is_refused_or_within_bounds(text in r"[+-]?[0-9]{0,45}\.?[0-9]{0,45}(Ei|E|n|e-?[0-9]{1,11}|\PC)?") {
            if let Ok(quantity) = text.parse::<Quantity>() {
                prop_assert!(quantity.nanos().abs() <= MAX_AMOUNT);
            }
        }
    }
}
