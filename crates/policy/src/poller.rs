//! A poller's JSON, as native policies of the domain `poller`. Its other settings are not our business.

use quotaline_core::{Amount, Limit, OnStoreFailure, Span};

use crate::yaml::{Field, Reader};
use crate::{ConditionDef, Definitions, Located, Outcome, PatternDef, PolicyDef, Problem};

pub(crate) const TOP_KEY: &str = "http_polling";
const DOMAIN: &str = "poller";
const KEYS: [&str; 3] = ["enabled", "requests_per_second", "per_endpoint"];
const OVERRIDE_KEY: &str = "rate_limit_override";
const DEFAULT_RATE: f64 = 10.0;

/// `section` is the value of `http_polling` in `file`.
pub(crate) fn read(reader: &mut Reader, file: Field, section: Field, definitions: &mut Definitions) {
    warn_of_misspelling(reader, section, "rate_limiting");
    let limiting = section.get("rate_limiting");
    for field in limiting.map(|it| reader.fields(it)).into_iter().flatten() {
        if !KEYS.contains(&field.name) {
            reader.add(Problem::unknown_key(field.name, &KEYS), field.key);
        } else if field.value.is_null() {
            let problem = Problem::error("the value is null").key(field.name);
            reader.add(problem.hint("give it a value, or remove the key to get the default"), field.key);
        }
    }
    let get = |key| limiting?.get(key);
    let [enabled, per_endpoint] =
        ["enabled", "per_endpoint"].map(|key| get(key).is_none_or(|it| reader.flag(it)));
    let rate = get("requests_per_second").and_then(|it| rate(reader, it)).unwrap_or(DEFAULT_RATE);
    let default = paced(reader, "default".into(), enabled.then_some(rate), limiting.unwrap_or(section));
    definitions.policies.push(PolicyDef {
        per: per_endpoint.then(|| vec!["url".into()]),
        // Each replica polling at the whole rate would flood the devices.
        on_store_failure: Some(OnStoreFailure::Split),
        ..default
    });

    let mut position = 0;
    let endpoints = file.get("endpoints").or(section.get("endpoints")).map(|list| {
        reader.each(list, |reader, item| {
            position += 1;
            endpoint(reader, item, position, per_endpoint)
        })
    });
    definitions.policies.extend(endpoints.into_iter().flatten().flatten().filter(|_| enabled));
}

/// Named by its position, as a URL may hold a password and names reach the metrics.
fn endpoint(reader: &mut Reader, item: Field, position: usize, per_endpoint: bool) -> Option<PolicyDef> {
    // A bare URL has no rate of its own.
    item.value.text().is_none().then(|| warn_of_misspelling(reader, item, OVERRIDE_KEY))?;
    let field = item.get(OVERRIDE_KEY)?;
    let (rate, url) = (rate(reader, field)?, reader.required(item, "url")?);
    if !per_endpoint {
        let problem = Problem::warning("all endpoints share one limit, so this is ignored").key(field.name);
        reader.add(problem.hint("set `per_endpoint` to true"), field.key);
        return None;
    }
    let pattern =
        Located { value: PatternDef::Exact(reader.text(url)), location: reader.location(url.value) };
    Some(PolicyDef {
        overrides: Some(Located { value: "default".into(), location: pattern.location.clone() }),
        conditions: vec![ConditionDef { attribute: "url".into(), patterns: vec![pattern] }],
        ..paced(reader, format!("endpoint-{position}"), Some(rate), field)
    })
}

/// With a burst of 1, calls are evenly spaced from the first.
fn paced(reader: &Reader, name: String, rate: Option<f64>, field: Field) -> PolicyDef {
    let location = reader.location(field.key);
    let bucket = |rate| Limit::token_bucket(rate, Span::SECOND, Amount::ONE);
    let limits = rate.map(|rate| Located { value: bucket(rate), location: location.clone() });
    PolicyDef::new(DOMAIN.into(), name, Outcome::Limits(Vec::from_iter(limits)), location)
}

fn rate(reader: &mut Reader, field: Field) -> Option<f64> {
    let rate = field.value.text().and_then(|text| text.trim().parse().ok());
    let rate = rate.filter(|rate| *rate > 0.0 && *rate <= Limit::MAX_CAPACITY.get() as f64);
    rate.or_else(|| reader.expected(field, "a number above 0, such as 10 or 0.5"))
}

/// Unknown keys are ignored here, so a misspelt one would quietly leave a device at the default rate.
fn warn_of_misspelling(reader: &mut Reader, map: Field, key: &str) {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let is_near = |name: &str| name != key && strsim::damerau_levenshtein(&plain(name), &plain(key)) <= 3;
    for field in reader.fields(map).filter(|field| is_near(field.name)) {
        let problem = Problem::warning(format!("`{}` is ignored", field.name)).key(field.name);
        reader.add(problem.hint(format!("did you mean `{key}`?")), field.key);
    }
}
