//! The statistics in Prometheus's text format.
//!
//! One name has series with and without `key2`, which a registry would refuse, so families are made here.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{Bucket, Counter, Histogram, LabelPair, Metric, MetricFamily, MetricType};

use super::mapper::{Labels, Mapped};
use super::{BUCKETS_MS, Mapper, RESPONSE_TIME, Stats};

pub fn exposition(stats: &Stats, mapper: &Mapper) -> String {
    // Several dotted names can map to one series, as when they differ only below the second level.
    let mut sums = BTreeMap::<String, BTreeMap<Labels, f64>>::new();
    for (dotted, count) in stats.counters() {
        if let Some(Mapped { name, labels, scale }) = mapper.map(&dotted) {
            *sums.entry(legal(&name)).or_default().entry(labels).or_default() += count as f64 * scale;
        }
    }
    let counters = sums.into_iter().map(|(name, series)| {
        family(
            name,
            MetricType::COUNTER,
            series.into_iter().map(|(labels, sum)| counter(labels, sum)).collect(),
        )
    });
    let response_time = mapper.map(RESPONSE_TIME).map(|Mapped { name, labels, scale }| {
        family(legal(&name), MetricType::HISTOGRAM, vec![histogram(stats, labels, scale)])
    });
    let families: Vec<_> = counters.chain(response_time).collect();
    TextEncoder::new().encode_to_string(&families).expect("each family has a name and a series")
}

fn legal(name: &str) -> String {
    let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    if name.starts_with(|first: char| !first.is_ascii_digit()) { name } else { format!("_{name}") }
}

fn family(name: String, kind: MetricType, series: Vec<Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(name);
    family.set_field_type(kind);
    family.set_metric(series);
    family
}

fn labelled(labels: Labels) -> Metric {
    let pairs = labels.into_iter().map(|(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(legal(&name));
        pair.set_value(value);
        pair
    });
    Metric::from_label(pairs.collect())
}

fn counter(labels: Labels, value: f64) -> Metric {
    let (mut metric, mut counter) = (labelled(labels), Counter::default());
    counter.set_value(value);
    metric.set_counter(counter);
    metric
}

fn histogram(stats: &Stats, labels: Labels, scale: f64) -> Metric {
    let timings = stats.timings();
    let buckets = BUCKETS_MS.iter().enumerate().map(|(last, bound_ms)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound_ms * scale);
        bucket.set_cumulative_count(timings[..=last].iter().map(|timing| timing.calls).sum());
        bucket
    });
    let (mut metric, mut histogram) = (labelled(labels), Histogram::default());
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(timings.iter().map(|timing| timing.calls).sum());
    histogram.set_sample_sum(timings.iter().map(|timing| timing.micros as f64 / 1000. * scale).sum());
    metric.set_histogram(histogram);
    metric
}
