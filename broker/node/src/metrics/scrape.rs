//! The samples of one scrape, capped and encoded.

use std::collections::BTreeMap;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tidegate_cluster::Histogram;

/// The most series that one metric may have, since users choose its labels. Those with the largest
/// values are kept.
const MAX_SERIES: usize = 1000;

type Buckets = Vec<(f64, u64)>;
pub(super) type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    samples: Samples,
}

#[derive(Debug)]
enum Samples {
    Counter(Vec<(Labels, f64)>),
    Gauge(Vec<(Labels, f64)>),
    Histogram(Vec<(Labels, f64, Buckets)>),
}

#[derive(Debug, Default)]
pub(super) struct Scrape(Vec<Family>);

impl Scrape {
    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("tidegate"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("a string takes any text");
        text
    }

    pub fn counter(
        &mut self,
        name: &'static str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.0.push(Family { name, help, samples: Samples::Counter(capped(samples)) });
    }

    pub fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.0.push(Family { name, help, samples: Samples::Gauge(capped(samples)) });
    }

    pub fn histogram<'a>(
        &mut self,
        name: &'static str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, &'a Histogram)>,
    ) {
        let samples = samples
            .into_iter()
            .map(|(labels, histogram)| (labels, histogram.sum_seconds(), histogram.buckets()));
        self.0.push(Family { name, help, samples: Samples::Histogram(samples.collect()) });
    }
}

/// Adds up the samples with the same labels, and keeps the largest.
fn capped(samples: impl IntoIterator<Item = (Labels, f64)>) -> Vec<(Labels, f64)> {
    let mut sums = BTreeMap::<Labels, f64>::new();
    samples.into_iter().for_each(|(labels, value)| *sums.entry(labels).or_default() += value);
    let mut sums: Vec<_> = sums.into_iter().collect();
    if sums.len() > MAX_SERIES {
        sums.sort_by(|one, other| other.1.total_cmp(&one.1));
        sums.truncate(MAX_SERIES);
    }
    sums
}

pub(super) fn one(value: impl Into<f64>) -> [(Labels, f64); 1] {
    [(Vec::new(), value.into())]
}

/// Keeps a label's value to one short line that needs no escaping.
pub(super) fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (
        name,
        value
            .chars()
            .take(256)
            .map(|c| if c.is_control() || "\"\\".contains(c) { '_' } else { c })
            .collect(),
    )
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        for Family { name, help, samples } in &self.0 {
            let kind = match samples {
                Samples::Counter(_) => MetricType::Counter,
                Samples::Gauge(_) => MetricType::Gauge,
                Samples::Histogram(_) => MetricType::Histogram,
            };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            match samples {
                Samples::Counter(all) | Samples::Gauge(all) => {
                    for (labels, value) in all {
                        let mut series = if labels.is_empty() {
                            None
                        } else {
                            Some(family.encode_family(labels)?)
                        };
                        let counts = matches!(samples, Samples::Counter(_));
                        match (series.as_mut(), counts) {
                            (Some(series), true) => {
                                series.encode_counter::<NoLabelSet, _, f64>(value, None)?
                            }
                            (Some(series), false) => series.encode_gauge(value)?,
                            (None, true) => {
                                family.encode_counter::<NoLabelSet, _, f64>(value, None)?
                            }
                            (None, false) => family.encode_gauge(value)?,
                        }
                    }
                }
                Samples::Histogram(all) => {
                    for (labels, sum, buckets) in all {
                        let count = buckets.iter().map(|(_, count)| count).sum();
                        if labels.is_empty() {
                            family.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)?;
                        } else {
                            family
                                .encode_family(labels)?
                                .encode_histogram::<NoLabelSet>(*sum, count, buckets, None)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
