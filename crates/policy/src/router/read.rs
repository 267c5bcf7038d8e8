//! The keys of the router's format.

use quotaline_core::{Amount, Limit, Span};

use super::{Config, DOMAIN, Level, Route, Service, connection, policies};
use crate::yaml::{Field, Reader};
use crate::{Definitions, DomainSettings, Located, PatternDef, Problem, Profile, ServerSetting};

const GATE: &str = "process_back_pressure_when_more_than_per_5min";
const RULE_KEYS: [&str; 2] = ["per_seconds", "max_requests"];
const MOST_SECONDS: u64 = 10 * 365 * 86_400;
const BREAKER_SETTINGS: [(&str, &str, &str); 3] = [
    ("failure_threshold", "valkey.failure_threshold", ""),
    ("timeout_seconds", "valkey.open_time", "s"),
    ("half_open_timeout", "valkey.probe_timeout", "s"),
];
type PatternKind = fn(String) -> PatternDef;
const MATCH_TYPES: [(&str, PatternKind); 3] =
    [("exact", PatternDef::Exact), ("prefix", PatternDef::Prefix), ("regex", PatternDef::Regex)];

type Window = fn(Amount, Span) -> Limit;

/// `section` is the value of `rate_limiting`. The rest of the file is the router's own business.
pub(crate) fn read(reader: &mut Reader, section: Field, definitions: &mut Definitions) {
    let global = level(reader, section, Limit::fixed_window, &[GATE, "for_instance", "for_environment"]);
    let instance = section.get("for_instance").map(|it| level(reader, it, Limit::sliding_window, &[]));
    let mut config = Config { global, instance, environment: None, services: Vec::new() };
    if let Some(field) = section.get("for_environment") {
        let keys = ["valkey_connection", "valkey_bucket", "circuit_breaker", "microservices"];
        config.environment = Some(level(reader, field, Limit::fixed_window, &keys));
        definitions.server.extend(server_settings(reader, field));
        let services = field.get("microservices").map(|it| reader.fields(it)).into_iter().flatten();
        config.services = services.map(|it| service(reader, it)).collect();
    }
    // The router's exact routes ignore case, and `Scans` must not escape a prefix or a regex either.
    let settings = DomainSettings {
        ignore_case: true,
        activation_gate: gate(reader, section),
        profile: Some(Profile::Router),
        ..Default::default()
    };
    let settings = Located { value: settings, location: reader.location(section.key) };
    if let Some(first) = definitions.implied_settings.insert(DOMAIN.into(), settings) {
        let problem = Problem::error(format!("there is a router's configuration at {} too", first.location));
        return reader.add(problem.key(section.name).hint("join the two"), section.key);
    }
    definitions.policies.extend(policies::of(config));
}

fn gate(reader: &mut Reader, section: Field) -> Option<u64> {
    let field = section.get(GATE)?;
    let calls = reader.whole_number(field, 0..=Limit::MAX_CAPACITY.get()).filter(|calls| *calls > 0)?;
    let message = format!(
        "below {calls} calls in five minutes ({:.1} a second) a replica counts the environment's \
         limits by itself, so each such replica can let a whole limit through",
        calls as f64 / 300.0
    );
    reader.add(Problem::warning(message).key(GATE).hint("0 keeps every limit exact"), field.value);
    Some(calls)
}

fn server_settings(reader: &mut Reader, environment: Field) -> Vec<ServerSetting> {
    let mut found = Vec::new();
    if let Some(field) = environment.get("valkey_connection") {
        match connection::url(&reader.text(field)) {
            Ok(url) => found.push(("valkey.url", url, field)),
            Err(problem) => reader.add(problem.key(field.name), field.key),
        }
    }
    found.extend(environment.get("valkey_bucket").map(|it| ("valkey.key_prefix", reader.text(it), it)));
    if let Some(breaker) = environment.get("circuit_breaker") {
        check_keys(reader, breaker, &BREAKER_SETTINGS.map(|(name, ..)| name));
        found.extend(BREAKER_SETTINGS.into_iter().filter_map(|(name, key, unit)| {
            let field = breaker.get(name)?;
            Some((key, format!("{}{unit}", reader.whole_number(field, 1..=1_000_000)?), field))
        }));
    }
    let setting = |(key, value, field): (_, _, Field)| ServerSetting {
        key,
        value,
        location: reader.location(field.key),
    };
    found.into_iter().map(setting).collect()
}

fn service(reader: &mut Reader, field: Field) -> Service {
    let level = level(reader, field, Limit::fixed_window, &["routes"]);
    let routes = field.get("routes").map(|it| reader.fields(it)).into_iter().flatten();
    Service { level, routes: routes.filter_map(|it| route(reader, it)).collect() }
}

fn route(reader: &mut Reader, field: Field) -> Option<Route> {
    let level = level(reader, field, Limit::fixed_window, &["pattern", "match_type"]);
    let pattern = reader.required(field, "pattern")?;
    let kind = match field.get("match_type") {
        Some(kind) => reader.choice(kind, &MATCH_TYPES)?,
        None => PatternDef::Exact,
    };
    let value = kind(reader.text(pattern));
    let caution = match &value {
        PatternDef::Exact(text) if text.contains('*') => Some("a `*` in an exact route is plain text"),
        PatternDef::Prefix(text) if text.trim_end_matches('*').contains('*') => {
            Some("a `*` inside a prefix is plain text")
        }
        _ => None,
    };
    if let Some(message) = caution {
        let hint = "write a path such as /api/scans, or /api/scans/* with `match_type: prefix`";
        reader.add(Problem::warning(message).key(pattern.name).hint(hint), pattern.value);
    }
    Some(Route { level, pattern: Located { value, location: reader.location(pattern.value) } })
}

/// A map with one rule inline, a list of `rules`, both or neither.
fn level(reader: &mut Reader, field: Field, window: Window, other_keys: &[&str]) -> Level {
    check_keys(reader, field, &[&RULE_KEYS[..], &["rules"], other_keys].concat());
    let mut rules = Vec::new();
    if RULE_KEYS.iter().any(|key| field.get(key).is_some()) {
        rules.push(rule(reader, field, window));
    }
    if let Some(list) = field.get("rules") {
        rules.extend(reader.each(list, |reader, item| {
            check_keys(reader, item, &RULE_KEYS);
            rule(reader, item, window)
        }));
    }
    // All must pass, so of those with one period only the lowest matters.
    let mut limits: Vec<_> = rules.into_iter().flatten().collect();
    limits.sort_by_key(|limit| (limit.value.period(), limit.value.capacity()));
    limits.dedup_by_key(|limit| limit.value.period());
    Level { name: field.name.to_owned(), location: reader.location(field.key), limits }
}

fn rule(reader: &mut Reader, rule: Field, window: Window) -> Option<Located<Limit>> {
    let mut number = |key, range| reader.required(rule, key).and_then(|it| reader.whole_number(it, range));
    let seconds = number("per_seconds", 1..=MOST_SECONDS);
    let requests = number("max_requests", 0..=Limit::MAX_CAPACITY.get());
    let value = window(Amount::new(requests?), Span::from_secs(seconds?));
    Some(Located { value, location: reader.location(rule.value) })
}

fn check_keys(reader: &mut Reader, map: Field, known: &[&str]) {
    for Field { name, key, .. } in reader.fields(map).filter(|field| !known.contains(&field.name)) {
        let problem = if name.contains("burst") {
            let hint = "to bound bursts, add a rule with a short period to `rules`";
            Problem::warning(format!("`{name}` is ignored")).key(name).hint(hint)
        } else {
            Problem::unknown_key(name, known)
        };
        reader.add(problem, key);
    }
}
