//! Metrics that are read from some state of ours when Prometheus asks.

use prometheus::core::{Collector, Desc};
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

/// Takes one series: the values of its labels, and its figure.
pub type Emit<'a> = &'a mut dyn FnMut(&[&str], u64);

/// It is a counter if its name ends in `_total`, and else a gauge.
pub struct Family<State> {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: &'static [&'static str],
    pub read: fn(&State, Emit),
}

pub struct Scraped<State: 'static> {
    families: &'static [Family<State>],
    descriptions: Vec<Desc>,
    state: Box<dyn Fn() -> State + Send + Sync>,
}

impl<State> Scraped<State> {
    /// `state` is called once for each scrape.
    pub fn new(
        families: &'static [Family<State>],
        state: impl Fn() -> State + Send + Sync + 'static,
    ) -> prometheus::Result<Self> {
        let describe = |it: &Family<State>| {
            let labels = it.labels.iter().map(ToString::to_string).collect();
            Desc::new(it.name.into(), it.help.into(), labels, Default::default())
        };
        let descriptions = families.iter().map(describe).collect::<Result<_, _>>()?;
        Ok(Self { families, descriptions, state: Box::new(state) })
    }
}

impl<State> Collector for Scraped<State> {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let state = (self.state)();
        self.families.iter().map(|family| family.collect(&state)).collect()
    }
}

impl<State> Family<State> {
    fn collect(&self, state: &State) -> MetricFamily {
        let kind = if self.name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        let mut family = MetricFamily::default();
        family.set_name(self.name.into());
        family.set_help(self.help.into());
        family.set_field_type(kind);
        (self.read)(state, &mut |values, figure| {
            let labels = self.labels.iter().zip(values).map(|(name, value)| label(name, value));
            family.mut_metric().push(series(kind, labels.collect(), figure as f64));
        });
        family
    }
}

fn label(name: &str, value: &str) -> LabelPair {
    let mut label = LabelPair::default();
    label.set_name(name.into());
    label.set_value(value.into());
    label
}

fn series(kind: MetricType, labels: Vec<LabelPair>, figure: f64) -> Metric {
    let mut series = Metric::from_label(labels);
    if kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(figure);
        series.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(figure);
        series.set_gauge(gauge);
    }
    series
}
