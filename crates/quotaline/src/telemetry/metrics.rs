//! Sends whatever `/metrics` shows, so that no metric is defined twice.

use std::time::Duration;

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint, Sum,
};
use prometheus::Registry;
use prometheus::proto::{Metric as Series, MetricFamily, MetricType};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Collector, text, unix_nanos};

/// Exports after each interval, and a last time at `stop`.
pub async fn export(collector: Collector, registry: Registry, interval: Duration, stop: CancellationToken) {
    let start_nanos = unix_nanos();
    loop {
        let is_last = stop.run_until_cancelled(sleep(interval)).await.is_none();
        let registry = registry.clone();
        // Thousands of series take milliseconds, for which no call should wait.
        let gathering = spawn_blocking(move || {
            let reading = Reading { start_nanos, now_nanos: unix_nanos() };
            registry.gather().iter().filter_map(|family| reading.metric(family)).collect()
        });
        if let Ok(metrics) = gathering.await {
            collector.send_metrics(metrics).await;
        }
        if is_last {
            return;
        }
    }
}

/// Counts run from `start_nanos`.
struct Reading {
    start_nanos: u64,
    now_nanos: u64,
}

impl Reading {
    fn metric(&self, family: &MetricFamily) -> Option<Metric> {
        let (series, aggregation_temporality) =
            (family.get_metric().iter(), AggregationTemporality::Cumulative.into());
        let data = match family.get_field_type() {
            MetricType::COUNTER => Data::Sum(Sum {
                data_points: series.map(|it| self.number(it, it.get_counter().get_value())).collect(),
                aggregation_temporality,
                is_monotonic: true,
            }),
            MetricType::GAUGE => Data::Gauge(Gauge {
                data_points: series.map(|it| self.number(it, it.get_gauge().get_value())).collect(),
            }),
            MetricType::HISTOGRAM => Data::Histogram(Histogram {
                data_points: series.map(|it| self.histogram(it)).collect(),
                aggregation_temporality,
            }),
            // The prometheus crate has no instrument of either kind.
            MetricType::SUMMARY | MetricType::UNTYPED => return None,
        };
        Some(Metric {
            name: family.name().into(),
            description: family.help().into(),
            unit: if family.name().ends_with("_seconds") { "s" } else { "" }.into(),
            data: Some(data),
            ..Default::default()
        })
    }

    fn number(&self, series: &Series, figure: f64) -> NumberDataPoint {
        NumberDataPoint {
            attributes: labels(series),
            start_time_unix_nano: self.start_nanos,
            time_unix_nano: self.now_nanos,
            value: Some(Value::AsDouble(figure)),
            ..Default::default()
        }
    }

    /// Prometheus counts all that is below each bound. OTLP counts between bounds, and beyond the last.
    fn histogram(&self, series: &Series) -> HistogramDataPoint {
        let histogram = series.get_histogram();
        let (buckets, count) = (histogram.get_bucket(), histogram.get_sample_count());
        let totals = buckets.iter().map(|bucket| bucket.cumulative_count()).chain([count]);
        let mut below = 0;
        HistogramDataPoint {
            attributes: labels(series),
            start_time_unix_nano: self.start_nanos,
            time_unix_nano: self.now_nanos,
            count,
            sum: Some(histogram.get_sample_sum()),
            bucket_counts: totals.map(|total| total - std::mem::replace(&mut below, total)).collect(),
            explicit_bounds: buckets.iter().map(|bucket| bucket.upper_bound()).collect(),
            ..Default::default()
        }
    }
}

fn labels(series: &Series) -> Vec<KeyValue> {
    series.get_label().iter().map(|label| text(label.name(), label.value())).collect()
}
