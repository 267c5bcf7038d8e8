//! The router's levels as a chain of overrides: route over service over environment over global.

use quotaline_core::{OnStoreFailure, Scope};

use super::{Config, DOMAIN, Level, Route, Service};
use crate::{ConditionDef, Located, Location, Outcome, PatternDef, PolicyDef};

pub(super) fn of(Config { global, instance, environment, services }: Config) -> Vec<PolicyDef> {
    let mut policies =
        Vec::from_iter(instance.iter().filter(|it| !it.limits.is_empty()).flat_map(per_instance));
    // The router lets calls through while its store is down.
    let root = |name: &str, level: &Level| PolicyDef {
        on_store_failure: Some(OnStoreFailure::Allow),
        ..policy(name.into(), level)
    };
    let top = match environment.filter(|it| !it.limits.is_empty()) {
        Some(environment) if global.limits.is_empty() => root("environment", &environment),
        Some(environment) => {
            let global = root("global", &global);
            let environment = replacing(&global, "environment".into(), &environment);
            policies.push(global);
            environment
        }
        None if global.limits.is_empty() && services.is_empty() => return policies,
        None => root("global", &global),
    };
    let below: Vec<_> = services.iter().flat_map(|service| for_service(&top, service)).collect();
    policies.into_iter().chain([top]).chain(below).collect()
}

/// A router that names itself has one counter on all replicas. One that does not has its own replica.
fn per_instance(level: &Level) -> [PolicyDef; 2] {
    let named = |is_named| vec![condition("instance", [PatternDef::Present(is_named)], &level.location)];
    [
        PolicyDef {
            conditions: named(true),
            per: Some(vec!["instance".into()]),
            // In the router the gate stands between the instance's limit and the environment's.
            ignore_gate: Some(true),
            ..policy("instance".into(), level)
        },
        PolicyDef { conditions: named(false), scope: Some(Scope::Local), ..policy("sidecar".into(), level) },
    ]
}

fn for_service(top: &PolicyDef, Service { level, routes }: &Service) -> Vec<PolicyDef> {
    let service = PolicyDef {
        conditions: vec![condition("service", [PatternDef::Exact(level.name.clone())], &level.location)],
        ..replacing(top, format!("service/{}", level.name), level)
    };
    let regex_length = |route: &Route| match &route.pattern.value {
        PatternDef::Regex(text) => Some(text.chars().count() as i64),
        _ => None,
    };
    let longest = routes.iter().filter_map(regex_length).max().unwrap_or(0);
    let routes = routes.iter().map(|route| PolicyDef {
        conditions: vec![condition("path", patterns(&route.pattern.value), &route.pattern.location)],
        // Exact beats the longest prefix as it is. Regexes come after both, the longest first.
        rank: regex_length(route).map_or(0, |length| length - longest - 1),
        ..replacing(&service, format!("{}/{}", service.name, route.level.name), &route.level)
    });
    [service.clone()].into_iter().chain(routes).collect()
}

fn patterns(pattern: &PatternDef) -> Vec<PatternDef> {
    match pattern {
        PatternDef::Exact(path) => match path.trim_end_matches('/') {
            "" => vec![pattern.clone()],
            bare => vec![PatternDef::Exact(bare.into()), PatternDef::Exact(format!("{bare}/"))],
        },
        PatternDef::Prefix(path) => vec![PatternDef::Prefix(path.trim_end_matches('*').into())],
        other => vec![other.clone()],
    }
}

/// A level with limits has its own counter. One without has the limits and the counter of `above`.
fn replacing(above: &PolicyDef, name: String, level: &Level) -> PolicyDef {
    let overrides = Some(Located { value: above.name.clone(), location: level.location.clone() });
    let own = PolicyDef { overrides, ..policy(name, level) };
    if level.limits.is_empty() {
        PolicyDef { outcome: above.outcome.clone(), ..own }
    } else {
        PolicyDef { per: Some(Vec::new()), ..own }
    }
}

fn policy(name: String, level: &Level) -> PolicyDef {
    PolicyDef::new(DOMAIN.into(), name, Outcome::Limits(level.limits.clone()), level.location.clone())
}

fn condition(attribute: &str, patterns: impl IntoIterator<Item = PatternDef>, at: &Location) -> ConditionDef {
    let patterns = patterns.into_iter().map(|value| Located { value, location: at.clone() });
    ConditionDef { attribute: attribute.into(), patterns: patterns.collect() }
}
