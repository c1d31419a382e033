//! How many pods Spark makes, and what they request. It goes by its own settings, and not by the pods' templates.

use crate::{Kind, Labels, Quantity};

pub const KIND: Kind = Kind::new("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications");

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct SettingError {
    pub key: String,
    pub problem: &'static str,
}

/// The settings that `spark-submit` is given. A `role` is `driver` or `executor`.
pub struct Conf<'a> {
    pub settings: &'a Labels,
    pub is_jvm: bool,
    pub is_python: bool,
}

impl Conf<'_> {
    fn get<T>(&self, key: &str, problem: &'static str, read: fn(&str) -> Option<T>) -> Result<Option<T>, SettingError> {
        let read = |text: &String| read(text.trim()).ok_or_else(|| SettingError { key: key.to_owned(), problem });
        self.settings.get(key).map(read).transpose()
    }

    fn is_on(&self, key: &str) -> bool {
        self.settings.get(key).is_some_and(|text| text.trim().eq_ignore_ascii_case("true"))
    }

    pub fn allocates_dynamically(&self) -> bool {
        self.is_on("spark.dynamicAllocation.enabled")
    }

    /// The most that run at once.
    pub fn executors(&self) -> Result<u32, SettingError> {
        const MOST: &str = "spark.dynamicAllocation.maxExecutors";
        let count = |key| self.get(key, "must be a whole number", |text| text.parse().ok());
        if self.allocates_dynamically() {
            let unbounded = || SettingError { key: MOST.into(), problem: "is needed with dynamic allocation" };
            return count(MOST)?.ok_or_else(unbounded);
        }
        Ok(count("spark.executor.instances")?.unwrap_or(1))
    }

    pub fn cpu(&self, role: &str) -> Result<Quantity, SettingError> {
        let cores = |key: String| self.get(&key, "must be a number of cores", |text| text.parse().ok());
        let stated = cores(format!("spark.kubernetes.{role}.request.cores"))?.or(cores(format!("spark.{role}.cores"))?);
        Ok(stated.unwrap_or_else(|| "1".parse().unwrap_or_default()))
    }

    /// The heap and all that Spark adds to it, in MiB.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "Spark rounds the overhead down too")]
    pub fn memory(&self, role: &str) -> Result<u64, SettingError> {
        let size = |key: &str| self.get(key, "must be a size such as 512m or 4g", |text| mebibytes(text, "m"));
        let factor = |key: &str| self.get(key, "must be a number", |text| text.parse::<f64>().ok());
        let factor = factor(&format!("spark.{role}.memoryOverheadFactor"))?
            .or(factor("spark.kubernetes.memoryOverheadFactor")?)
            .unwrap_or(if self.is_jvm { 0.1 } else { 0.4 });
        let heap = size(&format!("spark.{role}.memory"))?.unwrap_or(1024);
        let least = size(&format!("spark.{role}.minMemoryOverhead"))?.unwrap_or(384);
        let overhead = ((f64::from(heap) * factor) as u32).max(least);
        let mut parts = vec![heap, size(&format!("spark.{role}.memoryOverhead"))?.unwrap_or(overhead)];
        if role == "executor" && self.is_python {
            parts.extend(size("spark.executor.pyspark.memory")?);
        }
        if role == "executor" && self.is_on("spark.memory.offHeap.enabled") {
            parts.extend(self.get("spark.memory.offHeap.size", "must be a size", |text| mebibytes(text, "b"))?);
        }
        Ok(parts.into_iter().map(u64::from).sum())
    }

    /// The settings whose keys start so, by the rest of their keys.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.settings.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.as_str())))
    }

    /// The extended resources of a pod, such as `nvidia.com/gpu`, and their amounts.
    pub fn devices(&self, role: &str) -> Labels {
        let prefix = format!("spark.{role}.resource.");
        let device = |(key, amount): (&str, &str)| {
            let name = key.strip_suffix(".amount")?;
            let vendor = self.settings.get(&format!("{prefix}{name}.vendor"))?;
            Some((format!("{vendor}/{name}"), amount.trim().to_owned()))
        };
        self.under(&prefix).filter_map(device).collect()
    }
}

/// Spark's sizes are binary. `default_unit` is that of a bare number.
fn mebibytes(text: &str, default_unit: &str) -> Option<u32> {
    let text = text.to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = if unit.is_empty() { default_unit } else { unit };
    let power = ["", "k", "m", "g", "t"].iter().position(|it| *it == unit.strip_suffix('b').unwrap_or(unit))?;
    (digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))? >> 20).try_into().ok()
}
