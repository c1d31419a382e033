//! The process's metrics. Counters and histograms are kept here; gauges are read from their source at each scrape,
//! so they cannot go stale or outlive the object that they describe.

use std::{collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, prometheus_text},
    metrics::{
        MetricType,
        counter::{ConstCounter, Counter},
        gauge::ConstGauge,
        histogram::Histogram,
    },
    registry::Registry,
};

type LabelSet = Vec<(&'static str, String)>;

fn label_set(labels: &[(&'static str, &str)]) -> LabelSet {
    labels.iter().map(|&(name, value)| (name, value.to_owned())).collect()
}

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Registry>>);

impl Metrics {
    /// `name` leaves out the `_total`.
    pub fn counters(&self, name: impl Into<String>, help: &'static str) -> Counters {
        self.family(name.into(), help, MetricType::Counter, Counter::default)
    }

    pub fn histograms(&self, name: impl Into<String>, help: &'static str, buckets: Vec<f64>) -> Histograms {
        self.family(name.into(), help, MetricType::Histogram, move || Histogram::new(buckets.iter().copied()))
    }

    /// Calls `read` at every scrape.
    pub fn gauges(&self, read: impl Fn(&mut Gauges) + Send + Sync + 'static) {
        self.0.lock().register_collector(Box::new(Scraped(MetricType::Gauge, Box::new(read))));
    }

    /// Like [`Self::gauges`], for counters that their source keeps. Names leave out the `_total`.
    pub fn totals(&self, read: impl Fn(&mut Gauges) + Send + Sync + 'static) {
        self.0.lock().register_collector(Box::new(Scraped(MetricType::Counter, Box::new(read))));
    }

    fn family<M: EncodeMetric + Send + 'static>(
        &self,
        name: String,
        help: &'static str,
        r#type: MetricType,
        new: impl Fn() -> M + Send + Sync + 'static,
    ) -> Family<M> {
        let family = Family(Arc::new(Series { name, help, r#type, new: Box::new(new), by_labels: Mutex::default() }));
        self.0.lock().register_collector(Box::new(family.clone()));
        family
    }

    /// Everything, in Prometheus' text format. It blocks while a gauge's source does.
    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.0.lock())?;
        Ok(text)
    }
}

/// One metric's series. Unlike the library's family, it can drop the series of a deleted object.
pub struct Family<M>(Arc<Series<M>>);
pub type Counters = Family<Counter>;
pub type Histograms = Family<Histogram>;

struct Series<M> {
    name: String,
    help: &'static str,
    r#type: MetricType,
    new: Box<dyn Fn() -> M + Send + Sync>,
    by_labels: Mutex<BTreeMap<LabelSet, M>>,
}

impl<M> Family<M> {
    fn with(&self, labels: &[(&'static str, &str)], update: impl FnOnce(&M)) {
        update(self.0.by_labels.lock().entry(label_set(labels)).or_insert_with(&self.0.new));
    }

    /// Drops every series that has all of these labels.
    pub fn forget(&self, labels: &[(&'static str, &str)]) {
        let labels = label_set(labels);
        self.0.by_labels.lock().retain(|series, _| !labels.iter().all(|label| series.contains(label)));
    }
}

impl Counters {
    pub fn inc(&self, labels: &[(&'static str, &str)]) {
        self.add(labels, 1);
    }

    pub fn add(&self, labels: &[(&'static str, &str)], count: u64) {
        self.with(labels, |counter| {
            counter.inc_by(count);
        });
    }
}

impl Histograms {
    pub fn observe(&self, labels: &[(&'static str, &str)], value: f64) {
        self.with(labels, |histogram| histogram.observe(value));
    }
}

impl<M> Clone for Family<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M> fmt::Debug for Family<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name)
    }
}

impl<M: EncodeMetric + Send + 'static> Collector for Family<M> {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let series = self.0.by_labels.lock();
        if series.is_empty() {
            return Ok(());
        }
        let mut family = encoder.encode_descriptor(&self.0.name, self.0.help, None, self.0.r#type)?;
        series.iter().try_for_each(|(labels, metric)| metric.encode(family.encode_family(labels)?))
    }
}

/// The gauges of one scrape.
#[derive(Default)]
pub struct Gauges(BTreeMap<(&'static str, &'static str), Vec<(LabelSet, f64)>>);

impl Gauges {
    /// `metric` is a name and its help text.
    pub fn set(&mut self, metric: (&'static str, &'static str), labels: &[(&'static str, &str)], value: f64) {
        self.0.entry(metric).or_default().push((label_set(labels), value));
    }

    #[expect(clippy::cast_precision_loss, reason = "counts stay far below 2^53")]
    pub fn count(&mut self, metric: (&'static str, &'static str), labels: &[(&'static str, &str)], count: usize) {
        self.set(metric, labels, count as f64);
    }
}

struct Scraped(MetricType, Box<dyn Fn(&mut Gauges) + Send + Sync>);

impl fmt::Debug for Scraped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("gauges")
    }
}

impl Collector for Scraped {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut gauges = Gauges::default();
        (self.1)(&mut gauges);
        for ((name, help), series) in gauges.0 {
            let mut family = encoder.encode_descriptor(name, help, None, self.0)?;
            for (labels, value) in series {
                let encoder = family.encode_family(&labels)?;
                match self.0 {
                    MetricType::Counter => ConstCounter::new(value).encode(encoder)?,
                    _ => ConstGauge::new(value).encode(encoder)?,
                }
            }
        }
        Ok(())
    }
}

/// Buckets from 1 ms to 16 s, for work that should be quick.
pub(crate) fn latency_buckets() -> Vec<f64> {
    prometheus_client::metrics::histogram::exponential_buckets(0.001, 4.0, 8).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_objects_series_go_and_the_rest_stay() {
        let metrics = Metrics::default();
        let admitted = metrics.counters("admitted", "Admissions.");
        admitted.inc(&[("queue", "a"), ("class", "x")]);
        admitted.inc(&[("queue", "b"), ("class", "x\"\n")]);
        admitted.forget(&[("queue", "a")]);
        let text = metrics.render().unwrap();
        assert_eq!(
            text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>(),
            [r#"admitted_total{queue="b",class="x\"\n"} 1"#]
        );
    }
}
