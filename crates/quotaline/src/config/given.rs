//! Settings as they were written, before anything is known of their meaning.

use std::sync::Arc;

use figment::providers::Env;
use quotaline_policy::{Location, Problem, ServerSetting, Source};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Secret;

/// The main file's tables that hold rules.
pub const RULE_TABLES: [&str; 2] = ["policy", "domain"];
const VARIABLE_PREFIX: &str = "QUOTALINE_";

/// One setting in a file, a variable or a flag.
#[derive(Clone, Debug)]
pub struct Given {
    /// With its tables, as in `tls.grpc.cert`.
    pub(super) key: String,
    pub(super) value: Value,
    pub(super) origin: Origin,
}

/// Numbers stay as they were spelt, so that a password of digits is text like any other.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    One(Secret),
    List(Vec<Secret>),
    Table,
    /// A list that holds lists or tables.
    Nested,
}

#[derive(Clone, Debug)]
pub(super) enum Origin {
    RulesFile(Location),
    File(Location),
    Variable,
    Flag(&'static str),
}

/// A later one beats an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Layer {
    RulesFile,
    File,
    Variable,
    Flag,
}

impl Given {
    pub fn flag(flag: &'static str, key: &str, value: &str) -> Self {
        Self { key: key.into(), value: Value::One(Secret::new(value)), origin: Origin::Flag(flag) }
    }

    pub fn repeated_flag(flag: &'static str, key: &str, values: &[String]) -> Self {
        let value = Value::List(values.iter().map(Secret::new).collect());
        Self { key: key.into(), value, origin: Origin::Flag(flag) }
    }

    /// Those of this process. An empty one counts as unset, as Compose files and Helm charts expect.
    pub fn variables() -> Vec<Self> {
        let variables = Env::prefixed(VARIABLE_PREFIX).split("__");
        let given = variables.iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| Self {
            key: key.as_str().into(),
            value: Value::One(Secret::new(value)),
            origin: Origin::Variable,
        });
        given.collect()
    }

    /// Every key and table of a main file but its rules. `None` if it is not TOML, which loading its rules
    /// reports.
    pub(super) fn in_file(source: &Arc<Source>) -> Option<Vec<Self>> {
        let mut given = Vec::new();
        flatten(source, "", DeTable::parse(&source.text).ok()?.get_ref(), &mut given);
        Some(given)
    }

    pub(super) fn in_rules(ServerSetting { key, value, location }: &ServerSetting) -> Self {
        let (value, origin) = (Value::One(Secret::new(value)), Origin::RulesFile(location.clone()));
        Self { key: (*key).into(), value, origin }
    }

    pub(super) fn layer(&self) -> Layer {
        match self.origin {
            Origin::RulesFile(_) => Layer::RulesFile,
            Origin::File(_) => Layer::File,
            Origin::Variable => Layer::Variable,
            Origin::Flag(_) => Layer::Flag,
        }
    }

    /// `predicate` completes a sentence about this setting, which is named as the user named it.
    pub(super) fn problem(&self, predicate: &str) -> Problem {
        let key = &self.key;
        match &self.origin {
            Origin::RulesFile(location) | Origin::File(location) => {
                Problem::error(format!("`{key}` {predicate}")).at(location).key(key)
            }
            Origin::Variable => Problem::error(format!("the variable {} {predicate}", variable_name(key))),
            Origin::Flag(flag) => Problem::error(format!("{flag} {predicate}")),
        }
    }
}

pub(super) fn variable_name(key: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", key.to_uppercase().replace('.', "__"))
}

fn flatten(source: &Arc<Source>, prefix: &str, table: &DeTable, given: &mut Vec<Given>) {
    for (name, value) in table {
        let key = format!("{prefix}{}", name.get_ref());
        if RULE_TABLES.contains(&key.as_str()) {
            continue;
        }
        let value = match value.get_ref() {
            DeValue::Table(inner) => {
                flatten(source, &format!("{key}."), inner, given);
                Value::Table
            }
            DeValue::Array(items) => {
                let items: Option<_> = items.iter().map(|item| scalar(source, item)).collect();
                items.map_or(Value::Nested, Value::List)
            }
            _ => scalar(source, value).map_or(Value::Nested, Value::One),
        };
        given.push(Given { key, value, origin: Origin::File(Location::new(source, name.span())) });
    }
}

fn scalar(source: &Source, value: &Spanned<DeValue>) -> Option<Secret> {
    match value.get_ref() {
        DeValue::String(text) => Some(Secret::new(text.as_ref())),
        DeValue::Array(_) | DeValue::Table(_) => None,
        _ => source.text.get(value.span()).map(Secret::new),
    }
}
