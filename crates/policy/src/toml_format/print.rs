//! Definitions as TOML that reads back to the same.

use quotaline_core::{Algorithm, Limit, Reserve, Span};
use toml::Value;

use super::policy::{ACTIONS, FALLBACKS, MODES, SCOPES};
use crate::rate::{describe_period, describe_span};
use crate::{ConditionDef, Definitions, DomainSettings, Outcome, PatternDef, PolicyDef, Profile};

/// A key and its value in TOML. One without a value is left out.
type Entry = (&'static str, Option<String>);

impl Definitions {
    /// The domains' settings and the native policies.
    pub fn to_toml(&self) -> String {
        let settings = self.settings.iter().map(|(name, it)| it.value.to_toml(name));
        Vec::from_iter(settings.chain(self.policies.iter().map(PolicyDef::to_toml))).join("\n")
    }
}

impl DomainSettings {
    fn to_toml(&self, domain: &str) -> String {
        let Self {
            ignore_case,
            ignore_trailing_slash,
            envoy_headers,
            activation_gate,
            profile,
            tenant_attribute,
            endpoint_attribute,
            // Only foreign formats are printed, and none of them has it.
            forward_auth: _,
        } = self;
        let flag = |flag: &bool| flag.then(|| "true".to_owned());
        let entries = [
            ("ignore_case", flag(ignore_case)),
            ("ignore_trailing_slash", flag(ignore_trailing_slash)),
            ("envoy_headers", flag(envoy_headers)),
            ("activation_gate", activation_gate.map(|calls| calls.to_string())),
            ("profile", word(*profile, &Profile::ALL)),
            ("tenant_attribute", tenant_attribute.as_deref().map(text)),
            ("endpoint_attribute", endpoint_attribute.as_deref().map(text)),
        ];
        table(&format!("[domain.{}]", key(domain)), entries)
    }
}

impl PolicyDef {
    /// One `[[policy]]` table.
    pub fn to_toml(&self) -> String {
        // Without `..`, so that a new field cannot be forgotten here.
        let Self {
            domain,
            name,
            location: _,
            layer: _,
            conditions,
            outcome,
            overrides,
            rank,
            per,
            scope,
            mode,
            cost_key,
            charge_denied,
            on_store_failure,
            resettable,
            ignore_gate,
        } = self;
        let entries = [
            ("domain", Some(text(domain))),
            ("name", Some(text(name))),
            ("overrides", overrides.as_ref().map(|it| text(&it.value))),
            ("rank", (*rank != 0).then(|| rank.to_string())),
            ("match", (!conditions.is_empty()).then(|| braces(conditions.iter().map(condition)))),
            ("per", per.as_ref().map(|names| list(names.iter().map(|name| text(name))))),
            match outcome {
                Outcome::Limits(limits) => ("limits", Some(list(limits.iter().map(|it| limit(&it.value))))),
                Outcome::Action(action) => ("action", word(Some(*action), &ACTIONS)),
            },
            ("scope", word(*scope, &SCOPES)),
            ("mode", word(*mode, &MODES)),
            ("cost_key", cost_key.as_deref().map(text)),
            ("charge_denied", charge_denied.map(|flag| flag.to_string())),
            ("resettable", resettable.map(|flag| flag.to_string())),
            ("ignore_gate", ignore_gate.map(|flag| flag.to_string())),
            ("on_store_failure", word(*on_store_failure, &FALLBACKS)),
        ];
        table("[[policy]]", entries)
    }
}

fn condition(ConditionDef { attribute, patterns }: &ConditionDef) -> String {
    let patterns = match &patterns[..] {
        [only] => pattern(&only.value),
        several => list(several.iter().map(|it| pattern(&it.value))),
    };
    format!("{} = {patterns}", key(attribute))
}

fn pattern(pattern: &PatternDef) -> String {
    let (kind, value) = match pattern {
        PatternDef::Text(value) => return text(value),
        PatternDef::Exact(value) if !value.contains(['*', '{', '}']) => return text(value),
        PatternDef::Exact(value) => ("exact", text(value)),
        PatternDef::Prefix(value) => ("prefix", text(value)),
        PatternDef::Regex(value) => ("regex", text(value)),
        PatternDef::Cidr(value) => ("cidr", text(value)),
        PatternDef::Present(present) => ("present", present.to_string()),
    };
    braces(assignments([(kind, Some(value))]))
}

fn limit(limit: &Limit) -> String {
    let rate = text(&format!("{}/{}", limit.rate(), describe_period(limit)));
    let capacity = limit.capacity().get().to_string();
    let (algorithm, zone) = match limit.algorithm() {
        Algorithm::SlidingWindow if !limit.is_in_flight() && !limit.has_reserve() => return rate,
        Algorithm::SlidingWindow => ("sliding-window", None),
        Algorithm::FixedWindow => ("fixed-window", None),
        Algorithm::CalendarWindow(calendar) => ("fixed-window", calendar.zone.iana_name()),
        Algorithm::TokenBucket { .. } => ("token-bucket", None),
    };
    let size = if limit.is_in_flight() {
        vec![("in_flight", Some(capacity)), ("ttl", span(limit.period()))]
    } else {
        vec![
            ("rate", Some(rate)),
            ("algorithm", Some(text(algorithm))),
            ("burst", limit.is_bucket().then_some(capacity)),
            ("time_zone", zone.filter(|zone| *zone != "UTC").map(text)),
        ]
    };
    braces(assignments(size.into_iter().chain(pacing(limit))))
}

fn pacing(limit: &Limit) -> [Entry; 3] {
    // In single precision, which hides the rounding of the product.
    let percent = |percent: f64| (percent > 0.0).then(|| text(&format!("{}%", percent as f32)));
    let adaptive = [
        ("floor", percent(limit.floor() * 100.0)),
        ("target_latency", limit.target_latency().and_then(span)),
    ];
    let Reserve { high_percent, normal_percent } = limit.reserve();
    let reserve = [("high", percent(high_percent.into())), ("normal", percent(normal_percent.into()))];
    [
        ("warm_up", span(limit.warm_up())),
        ("adaptive", limit.is_adaptive().then(|| braces(assignments(adaptive)))),
        ("reserve", limit.has_reserve().then(|| braces(assignments(reserve)))),
    ]
}

fn span(span: Span) -> Option<String> {
    (span > Span::ZERO).then(|| text(&describe_span(span, None)))
}

fn table(header: &str, entries: impl IntoIterator<Item = Entry>) -> String {
    assignments(entries).fold(format!("{header}\n"), |table, line| table + &line + "\n")
}

fn assignments(entries: impl IntoIterator<Item = Entry>) -> impl Iterator<Item = String> {
    entries.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?)))
}

fn braces(assignments: impl Iterator<Item = String>) -> String {
    format!("{{ {} }}", Vec::from_iter(assignments).join(", "))
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

fn word<T: PartialEq>(value: Option<T>, words: &[(&str, T)]) -> Option<String> {
    words.iter().find(|(_, meaning)| Some(meaning) == value.as_ref()).map(|(word, _)| text(word))
}

fn key(name: &str) -> String {
    let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_bare { name.to_owned() } else { text(name) }
}

fn text(value: &str) -> String {
    Value::from(value).to_string()
}
