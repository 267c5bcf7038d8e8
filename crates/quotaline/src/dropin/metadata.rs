//! A response's dynamic metadata: the request, and the `metadata` of the rules that it passed.

use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use quotaline_policy::envoy::Metadata;
use quotaline_proto::wire::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use quotaline_proto::wire::rls::rate_limit_response::Code;
use quotaline_proto::wire::rls::{RateLimitRequest, RateLimitResponse};
use serde_json::Value;

use crate::limiter::Outcome;

pub fn of_passing_rules(outcome: &Outcome, response: &RateLimitResponse) -> Metadata {
    let mut merged = Metadata::new();
    for (rule, status) in outcome.plan.rules.iter().zip(&response.statuses) {
        if let Some(rule) = rule.filter(|rule| !rule.unlimited && status.code() == Code::Ok) {
            merge(&mut merged, &rule.metadata);
        }
    }
    merged
}

/// Maps are merged, and of other values the first stays.
fn merge(into: &mut Metadata, more: &Metadata) {
    for (key, value) in more {
        match (into.get_mut(key), value) {
            (Some(Value::Object(into)), Value::Object(more)) => merge(into, more),
            (Some(_), _) => {}
            (None, _) => drop(into.insert(key.clone(), value.clone())),
        }
    }
}

pub fn describe(request: &RateLimitRequest, passed: Metadata) -> Struct {
    to_struct(present([
        ("domain", Some(String::from_utf8_lossy(&request.domain).into())),
        ("descriptors", Some(request.descriptors.iter().map(describe_descriptor).collect())),
        ("hitsAddend", (request.hits_addend != 0).then(|| request.hits_addend.into())),
        ("metadata", (!passed.is_empty()).then(|| passed.into())),
    ]))
}

fn describe_descriptor(descriptor: &RateLimitDescriptor) -> Metadata {
    let entries = descriptor.entries.iter().map(|entry| [&*entry.key, b"=", &*entry.value].concat());
    let limit = descriptor
        .limit
        .map(|it| format!("requests_per_unit:{} unit:{}", it.requests_per_unit, it.unit().as_str_name()));
    present([
        ("entries", Some(entries.map(|entry| String::from_utf8_lossy(&entry).into_owned()).collect())),
        ("limit", limit.map(Value::from)),
        ("hitsAddend", descriptor.hits_addend.map(Value::from)),
    ])
}

/// A map of the fields that have a value.
pub fn present<const N: usize>(fields: [(&str, Option<Value>); N]) -> Metadata {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

pub fn to_struct(map: Metadata) -> Struct {
    fn convert(value: Value) -> prost_types::Value {
        let kind = match value {
            Value::Null => Kind::NullValue(0),
            Value::Bool(flag) => Kind::BoolValue(flag),
            Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
            Value::String(text) => Kind::StringValue(text),
            Value::Array(items) => {
                Kind::ListValue(ListValue { values: items.into_iter().map(convert).collect() })
            }
            Value::Object(map) => Kind::StructValue(to_struct(map)),
        };
        kind.into()
    }
    Struct { fields: map.into_iter().map(|(key, value)| (key, convert(value))).collect() }
}

pub fn from_struct(map: Struct) -> Metadata {
    fn convert(value: prost_types::Value) -> Value {
        match value.kind {
            None | Some(Kind::NullValue(_)) => Value::Null,
            Some(Kind::BoolValue(flag)) => flag.into(),
            Some(Kind::NumberValue(number)) if number == (number as i64) as f64 => (number as i64).into(),
            Some(Kind::NumberValue(number)) => number.into(),
            Some(Kind::StringValue(text)) => text.into(),
            Some(Kind::ListValue(list)) => list.values.into_iter().map(convert).collect(),
            Some(Kind::StructValue(map)) => from_struct(map).into(),
        }
    }
    map.fields.into_iter().map(|(key, value)| (key, convert(value))).collect()
}
