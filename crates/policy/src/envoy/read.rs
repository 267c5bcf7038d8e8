//! From YAML to a [`Config`]: keys and their types. What the values mean is checked when it is compiled.

use serde_json::Value;

use super::{Config, DescriptorConfig, LimitConfig, Metadata, Placed, RateLimitConfig};
use crate::problem::suggest;
use crate::toml_format::{FALLBACKS, SCOPES};
use crate::yaml::{Field, Kind, Meaning, Node, Reader};
use crate::{AlgorithmName, LimitError, Location, Problem, Rate};

/// The keys of one kind of map.
struct Keys {
    /// Completes "it belongs ...".
    place: &'static str,
    /// envoyproxy/ratelimit lets these stand anywhere, and ignores them where they mean nothing.
    theirs: &'static [&'static str],
    ours: &'static [&'static str],
}

const TOP: Keys =
    Keys { place: "at the top", theirs: &["domain", "descriptors"], ours: &["on_store_failure"] };
const DESCRIPTOR: Keys = Keys {
    place: "beside a descriptor's `key`",
    theirs: &[
        "key",
        "value",
        "rate_limit",
        "descriptors",
        "shadow_mode",
        "quota_mode",
        "detailed_metric",
        "value_to_metric",
        "share_threshold",
        "metadata",
    ],
    ours: &[],
};
const RATE_LIMIT: Keys = Keys {
    place: "inside `rate_limit`",
    theirs: &["unit", "requests_per_unit", "unlimited", "name", "replaces"],
    ours: &[
        "unit_multiplier",
        "rate",
        "algorithm",
        "burst",
        "time_zone",
        "limits",
        "on_store_failure",
        "scope",
        "charge_denied",
    ],
};
/// A file that has neither is taken for this format.
const FOREIGN_KEYS: [&str; 2] = [crate::router::TOP_KEY, crate::poller::TOP_KEY];
const LIMIT_KEYS: [&str; 7] =
    ["unit", "requests_per_unit", "unit_multiplier", "rate", "algorithm", "burst", "time_zone"];

/// `None` if the file has errors, which are then reported.
pub(crate) fn read(reader: &mut Reader, root: Option<&Node>) -> Option<Config> {
    let mut config = root.map(|root| reader.config(root)).unwrap_or_default();
    config.domain.at.get_or_insert_with(|| Location::new(reader.source, 0..0));
    (reader.report.errors == 0).then_some(config)
}

/// The parts of the format.
impl Reader<'_, '_> {
    fn config(&mut self, root: &Node) -> Config {
        let mut config = Config::default();
        for field in self.fields(Field { name: "domain", key: root, value: root }) {
            match field.name {
                "domain" => config.domain = self.placed(field, Self::text),
                "descriptors" => config.descriptors = self.each(field, Self::descriptor),
                "on_store_failure" => config.on_store_failure = self.choice(field, &FALLBACKS),
                name if config.domain.at.is_none()
                    && FOREIGN_KEYS.iter().any(|it| strsim::levenshtein(&name.to_lowercase(), it) < 3) =>
                {
                    let problem = Problem::error(format!("`{name}` is empty or misspelt")).key(name);
                    self.add(problem.hint(suggest(name, &FOREIGN_KEYS)), field.key);
                }
                _ => self.stray(field, &TOP),
            }
        }
        config
    }

    fn descriptor(&mut self, item: Field) -> DescriptorConfig {
        let mut it = DescriptorConfig { key: self.placed(item, |_, _| String::new()), ..Default::default() };
        for field in self.fields(item) {
            match field.name {
                "key" => it.key = self.placed(field, Self::text),
                "value" => it.value = self.text(field),
                "rate_limit" => {
                    it.rate_limit = (!field.value.is_null()).then(|| self.rate_limit(field).into())
                }
                "descriptors" => it.descriptors = self.each(field, Self::descriptor),
                "shadow_mode" => it.shadow_mode = self.flag(field),
                "quota_mode" => it.quota_mode = self.flag(field),
                "detailed_metric" => it.detailed_metric = self.flag(field),
                "value_to_metric" => it.value_to_metric = self.flag(field),
                "share_threshold" => it.share_threshold = self.placed(field, Self::flag),
                "metadata" => it.metadata = metadata(self.fields(field)),
                _ => self.stray(field, &DESCRIPTOR),
            }
        }
        it
    }

    fn rate_limit(&mut self, whole: Field) -> RateLimitConfig {
        let mut it = RateLimitConfig::default();
        it.limit.unit.at = Some(self.location(whole.key));
        for field in self.fields(whole) {
            match field.name {
                "name" => it.name = self.text(field),
                "replaces" => it.replaces = self.each(field, Self::replaced),
                "unlimited" => it.unlimited = self.flag(field),
                "limits" => it.limits = self.each(field, Self::listed_limit),
                "on_store_failure" => it.on_store_failure = self.choice(field, &FALLBACKS),
                "scope" => it.scope = self.choice(field, &SCOPES),
                "charge_denied" => it.charge_denied = Some(self.flag(field)),
                name if LIMIT_KEYS.contains(&name) => self.limit_field(field, &mut it.limit),
                _ => self.stray(field, &RATE_LIMIT),
            }
        }
        it
    }

    fn replaced(&mut self, item: Field) -> Placed<String> {
        let mut name = self.placed(item, |_, _| String::new());
        for field in self.fields(item) {
            match field.name {
                "name" => name = self.placed(field, Self::text),
                _ => self.stray(field, &Keys { place: "", theirs: &["name"], ours: &[] }),
            }
        }
        name
    }

    fn listed_limit(&mut self, item: Field) -> LimitConfig {
        let mut limit = LimitConfig { unit: self.placed(item, |_, _| String::new()), ..Default::default() };
        if item.value.text().is_some() {
            return LimitConfig { rate: self.rate(item), ..limit };
        }
        self.fields(item).for_each(|field| self.limit_field(field, &mut limit));
        limit
    }

    fn limit_field(&mut self, field: Field, limit: &mut LimitConfig) {
        match field.name {
            "unit" => limit.unit = self.placed(field, Self::text),
            "requests_per_unit" => limit.requests_per_unit = self.count(field, u32::MAX),
            "unit_multiplier" => limit.unit_multiplier = self.count(field, u32::MAX),
            "rate" => limit.rate = self.rate(field),
            "algorithm" => limit.algorithm = self.choice(field, &AlgorithmName::ALL),
            "burst" => limit.burst = self.count(field, u64::MAX),
            "time_zone" => limit.time_zone = Some(self.text(field)),
            name => self.add(Problem::unknown_key(name, &LIMIT_KEYS), field.key),
        }
    }

    /// A key that means nothing among `here`.
    fn stray(&mut self, field: Field, here: &Keys) {
        let name = field.name;
        let home = [RATE_LIMIT, DESCRIPTOR, TOP]
            .into_iter()
            .find(|it| it.theirs.contains(&name) || it.ours.contains(&name));
        let Some(home) = home else {
            return self.add(Problem::unknown_key(name, &[here.theirs, here.ours].concat()), field.key);
        };
        let message = format!("`{name}` has no effect here");
        let problem =
            if home.theirs.contains(&name) { Problem::warning(message) } else { Problem::error(message) };
        self.add(problem.key(name).hint(format!("it belongs {}", home.place)), field.key);
        match &field.value.kind {
            _ if name == "metadata" => {}
            Kind::Scalar(..) => drop(self.text(field)),
            Kind::Map(_) => self.ignored(field),
            Kind::List(_) => drop(self.each(field, Self::ignored)),
        }
    }

    /// Even what is ignored must have known keys.
    fn ignored(&mut self, map: Field) {
        self.fields(map).for_each(|field| self.stray(field, &DESCRIPTOR));
    }
}

/// The values that only this format has.
impl Reader<'_, '_> {
    fn placed<T>(&mut self, field: Field, read: impl FnOnce(&mut Self, Field) -> T) -> Placed<T> {
        Placed { at: Some(self.location(field.value)), value: read(self, field) }
    }

    fn count<T: TryFrom<i64> + ToString>(&mut self, field: Field, most: T) -> Option<T> {
        let count = match field.value.meaning() {
            Some(Meaning::Integer(count)) => count.try_into().ok(),
            Some(Meaning::Null) => return None,
            _ => None,
        };
        count.or_else(|| {
            self.expected(field, &format!("a whole number from 0 to {}, without quotes", most.to_string()))
        })
    }

    fn rate(&mut self, field: Field) -> Option<Rate> {
        let problem = |error: LimitError| Problem::error(error.message).key(field.name).hint(error.hint);
        self.text(field).parse().map_err(|error| self.add(problem(error), field.value)).ok()
    }
}

fn metadata<'n>(fields: impl Iterator<Item = Field<'n>>) -> Metadata {
    fields.map(|field| (field.name.to_owned(), json(field.value))).collect()
}

fn json(node: &Node) -> Value {
    match &node.kind {
        Kind::Map(pairs) => metadata(Field::all(pairs)).into(),
        Kind::List(items) => items.iter().map(|item| json(item)).collect(),
        Kind::Scalar(_, Meaning::Null) => Value::Null,
        Kind::Scalar(_, Meaning::Bool(flag)) => (*flag).into(),
        Kind::Scalar(_, Meaning::Integer(number)) => (*number).into(),
        Kind::Scalar(_, Meaning::Float(number)) => (*number).into(),
        Kind::Scalar(text, Meaning::Text) => text.as_ref().into(),
    }
}
