//! Turns dotted names into a name with labels: for Prometheus as statsd_exporter does, and for DogStatsD.

use std::collections::BTreeMap;
use std::path::Path;

use regex::Regex;
use serde::Deserialize;

use crate::dropin::variables::Variables;

pub type Labels = BTreeMap<String, String>;

/// `name` and the labels' values may refer to the groups of `pattern`, as `$1` or `${1}`.
#[derive(Debug)]
struct Mapping {
    pattern: Regex,
    /// `None` drops what matches.
    name: Option<String>,
    labels: Labels,
    scale: f64,
}

impl Mapping {
    fn new(pattern: &str, name: Option<&str>, labels: Labels, scale: f64) -> Result<Self, regex::Error> {
        // Without braces, `$1_total` would name a group `1_total`.
        let reference = Regex::new(r"\$([0-9]+)")?;
        let braced = |template: &str| reference.replace_all(template, "$${$1}").into_owned();
        let labels = labels.into_iter().map(|(label, value)| (label, braced(&value))).collect();
        Ok(Self { pattern: Regex::new(pattern)?, name: name.map(braced), labels, scale })
    }
}

#[derive(Debug, PartialEq)]
pub struct Mapped {
    pub name: String,
    pub labels: Labels,
    /// What values are multiplied by.
    pub scale: f64,
}

/// The first mapping that matches applies.
#[derive(Debug, Default)]
pub struct Mapper(Vec<Mapping>);

impl Mapper {
    /// The Prometheus names that envoyproxy/ratelimit has without a mapping file.
    pub fn usual(times_in_ms: bool) -> Self {
        let rule = r"^ratelimit\.service\.rate_limit\.([^.]*)\.([^.]*)";
        let kind = r"\.(?<kind>total_hits|within_limit|near_limit|over_limit|shadow_mode)$";
        let mapping = |pattern: &str, name: &str, labels: &[&str], scale| {
            let labels =
                labels.iter().zip(1..).map(|(label, group)| (label.to_string(), format!("${group}")));
            let name = format!("ratelimit_service_{name}");
            Mapping::new(pattern, Some(&name), labels.collect(), scale).expect("a valid regex")
        };
        let time_scale = if times_in_ms { 1. } else { 0.001 };
        Self(vec![
            mapping(&format!("{rule}{kind}"), "rate_limit_$kind", &["domain", "key1"], 1.),
            mapping(
                &format!(r"{rule}\.([^.]*).*{kind}"),
                "rate_limit_$kind",
                &["domain", "key1", "key2"],
                1.,
            ),
            mapping(
                r"^ratelimit\.service\.call\.should_rate_limit\.(.*)",
                "should_rate_limit_error",
                &["err_type"],
                1.,
            ),
            mapping(r"^ratelimit_server\.(.*)\.total_requests", "total_requests", &["grpc_method"], 1.),
            mapping(
                r"^ratelimit_server\.(.*)\.response_time",
                "response_time_seconds",
                &["grpc_method"],
                time_scale,
            ),
        ])
    }

    /// Reads a mapping file of statsd_exporter, which tries all globs before any regex.
    pub fn from_file(path: &Path) -> anyhow::Result<Self> {
        let MappingFile { defaults, mappings } = serde_saphyr::from_str(&std::fs::read_to_string(path)?)?;
        let is_regex = |entry: &Entry| {
            entry.match_type.as_ref().or(defaults.match_type.as_ref()).is_some_and(|kind| kind == "regex")
        };
        let (regexes, globs): (Vec<_>, Vec<_>) = mappings.into_iter().partition(is_regex);
        let globs = globs.into_iter().map(|entry| Entry {
            pattern: format!("^{}$", regex::escape(&entry.pattern).replace(r"\*", "([^.]*)")),
            ..entry
        });
        let mappings = globs.chain(regexes).map(|entry| {
            let name = (entry.action != "drop").then_some(entry.name.as_str());
            Mapping::new(&entry.pattern, name, entry.labels, entry.scale.unwrap_or(1.))
        });
        Ok(Self(mappings.collect::<Result<_, _>>()?))
    }

    pub fn from_mogrifiers(variables: &mut Variables) -> Self {
        let names = variables.text_or("USE_DOG_STATSD_MOGRIFIERS", "").to_uppercase();
        let read = |name: &str| {
            let prefix = format!("DOG_STATSD_MOGRIFIER_{}", name.trim());
            let tags = variables.pairs(&format!("{prefix}_TAGS"), ':');
            let parts =
                variables.text(&format!("{prefix}_PATTERN")).zip(variables.text(&format!("{prefix}_NAME")));
            let mapping =
                parts.and_then(|(pattern, name)| Mapping::new(&pattern, Some(&name), tags, 1.).ok());
            if mapping.is_none() {
                variables
                    .errors
                    .push(format!("{prefix}_PATTERN must be a regex, and {prefix}_NAME must be set"));
            }
            mapping
        };
        Self(names.split_terminator(',').filter_map(read).collect())
    }

    /// A name that nothing matches stays as it is. `None` if it is to be dropped.
    pub fn map(&self, dotted: &str) -> Option<Mapped> {
        let Some((mapping, groups)) = self.0.iter().find_map(|it| Some((it, it.pattern.captures(dotted)?)))
        else {
            return Some(Mapped { name: dotted.into(), labels: Labels::new(), scale: 1. });
        };
        let fill = |template: &str| {
            let mut text = String::new();
            groups.expand(template, &mut text);
            text
        };
        let labels = mapping.labels.iter().map(|(label, value)| (label.clone(), fill(value))).collect();
        Some(Mapped { name: fill(mapping.name.as_ref()?), labels, scale: mapping.scale })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MappingFile {
    defaults: Entry,
    mappings: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    #[serde(rename = "match")]
    pattern: String,
    match_type: Option<String>,
    name: String,
    labels: Labels,
    action: String,
    scale: Option<f64>,
}
