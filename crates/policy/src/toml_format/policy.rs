//! One `[[policy]]` table.

use quotaline_core::{Limit, OnStoreFailure, Scope};
use toml::de::{DeTable, DeValue};

use super::reader::{Field, Reader};
use crate::{
    Action, AlgorithmName, ConditionDef, LimitDef, LimitError, Located, Mode, Outcome, PatternDef, PolicyDef,
    Rate,
};

const KEYS: [&str; 15] = [
    "domain",
    "name",
    "match",
    "per",
    "limits",
    "action",
    "overrides",
    "rank",
    "scope",
    "mode",
    "cost_key",
    "charge_denied",
    "on_store_failure",
    "resettable",
    "ignore_gate",
];
const KEYS_OF_LIMITS_ONLY: [&str; 8] =
    ["limits", "per", "scope", "cost_key", "charge_denied", "on_store_failure", "resettable", "ignore_gate"];
const LIMIT_KEYS: [&str; 9] =
    ["rate", "algorithm", "burst", "time_zone", "warm_up", "adaptive", "reserve", "in_flight", "ttl"];
const PATTERN_KEYS: [&str; 5] = ["exact", "prefix", "regex", "cidr", "present"];

pub(super) const ACTIONS: [(&str, Action); 2] = [("exempt", Action::Exempt), ("deny", Action::Deny)];
pub(crate) const SCOPES: [(&str, Scope); 2] = [("shared", Scope::Shared), ("local", Scope::Local)];
pub(super) const MODES: [(&str, Mode); 2] = [("enforce", Mode::Enforce), ("shadow", Mode::Shadow)];
pub(crate) const FALLBACKS: [(&str, OnStoreFailure); 4] = [
    ("local", OnStoreFailure::Local),
    ("split", OnStoreFailure::Split),
    ("allow", OnStoreFailure::Allow),
    ("deny", OnStoreFailure::Deny),
];

impl Reader<'_> {
    /// A faulty policy is kept if it has a name, so that its overrides are not blamed as well.
    pub(super) fn policy(&mut self, policy: Field) -> Option<PolicyDef> {
        let table = self.table(policy, "start each policy with [[policy]]")?;
        let keys_known = self.check_keys(table, &KEYS);
        let get = |key| Field::of(table, key);
        let domain = self.required_name(policy, table, "domain");
        let name = self.required_name(policy, table, "name");
        if keys_known && get("limits").is_none() && get("action").is_none() {
            let hint = "add limits = [\"100/m\"], limits = [] for no limit, or an `action`";
            self.report(Field { key: "limits", ..policy }, "the policy has no `limits`", hint);
        }
        let outcome = self.outcome(table);
        let location = self.location(get("name").unwrap_or(policy).value.span());
        Some(PolicyDef {
            conditions: get("match").map(|it| self.conditions(it)).unwrap_or_default(),
            overrides: get("overrides").and_then(|it| self.name(it).map(|name| self.located(it, name))),
            rank: get("rank").and_then(|it| self.integer(it)).unwrap_or(0),
            per: get("per").map(|it| it.items().filter_map(|item| self.name(item)).collect()),
            scope: get("scope").and_then(|it| self.choice(it, &SCOPES)),
            mode: get("mode").and_then(|it| self.choice(it, &MODES)),
            cost_key: get("cost_key").and_then(|it| self.name(it)),
            ignore_gate: get("ignore_gate").and_then(|it| self.boolean(it)),
            charge_denied: get("charge_denied").and_then(|it| self.boolean(it)),
            on_store_failure: get("on_store_failure").and_then(|it| self.choice(it, &FALLBACKS)),
            resettable: get("resettable").and_then(|it| self.boolean(it)),
            ..PolicyDef::new(domain?, name?, outcome, location)
        })
    }

    fn required_name(&mut self, policy: Field, table: &DeTable, key: &str) -> Option<String> {
        let field = Field::of(table, key);
        if field.is_none() {
            let hint = format!("add {key} = \"...\"");
            self.report(Field { key, ..policy }, format!("the policy has no `{key}`"), hint);
        }
        self.name(field?)
    }

    fn outcome(&mut self, table: &DeTable) -> Outcome {
        let Some(action) = Field::of(table, "action") else {
            let limits = Field::of(table, "limits").into_iter().flat_map(Field::items);
            return Outcome::Limits(limits.filter_map(|item| self.limit(item)).collect());
        };
        for field in KEYS_OF_LIMITS_ONLY.iter().filter_map(|key| Field::of(table, key)) {
            let message = format!("a policy with an `action` counts nothing, so it has no `{}`", field.key);
            self.report(field, message, "remove one of the two");
        }
        self.choice(action, &ACTIONS).map_or(Outcome::Limits(Vec::new()), Outcome::Action)
    }

    fn limit(&mut self, field: Field) -> Option<Located<Limit>> {
        let limit = match field.value.get_ref() {
            DeValue::String(_) => self.rate(field).and_then(|rate| self.build(field, &rate.into()))?,
            DeValue::Table(table) => {
                let limit = self.limit_table(field, table)?;
                self.paced(limit, table)
            }
            _ => {
                self.wrong_type(field, "a limit", "write \"100/m\" or { rate = \"100/m\" }");
                return None;
            }
        };
        Some(self.located(field, limit))
    }

    fn build(&mut self, field: Field, definition: &LimitDef) -> Option<Limit> {
        definition.build().map_err(|error| self.limit_error(field, error)).ok()
    }

    fn limit_table(&mut self, field: Field, table: &DeTable) -> Option<Limit> {
        let before = self.problems.0.len();
        self.check_keys(table, &LIMIT_KEYS);
        let get = |key| Field::of(table, key);
        if let Some(count) = get("in_flight") {
            return self.in_flight_limit(count, table);
        }
        if get("rate").is_none() {
            self.report(field, "the limit has no `rate`", "add rate = \"100/m\"");
        }
        let rate = get("rate").and_then(|it| self.rate(it));
        let definition = LimitDef {
            algorithm: get("algorithm").and_then(|it| self.choice(it, &AlgorithmName::ALL)),
            burst: get("burst").and_then(|it| self.integer(it)),
            time_zone: get("time_zone").and_then(|it| self.text(it)).map(str::to_owned),
            rate: rate?,
        };
        if self.problems.0.len() == before { self.build(field, &definition) } else { None }
    }

    fn rate(&mut self, field: Field) -> Option<Rate> {
        self.text(field)?.parse().map_err(|error| self.limit_error(field, error)).ok()
    }

    fn limit_error(&mut self, limit: Field, error: LimitError) {
        let at_fault = limit.value.get_ref().as_table().and_then(|table| Field::of(table, error.key));
        self.report(at_fault.unwrap_or(limit), error.message, error.hint);
    }

    fn conditions(&mut self, field: Field) -> Vec<ConditionDef> {
        let table = self.table(field, "write match = { plan = \"pro\" }");
        table.into_iter().flat_map(Field::all).map(|entry| self.condition(entry)).collect()
    }

    fn condition(&mut self, field: Field) -> ConditionDef {
        self.check_name(field, field.key);
        let patterns = field.items().filter_map(|item| self.pattern(item).map(|it| self.located(item, it)));
        ConditionDef { attribute: field.key.to_owned(), patterns: patterns.collect() }
    }

    fn pattern(&mut self, field: Field) -> Option<PatternDef> {
        match field.value.get_ref() {
            DeValue::String(text) => Some(PatternDef::Text(text.to_string())),
            DeValue::Table(table) => self.pattern_table(field, table),
            _ => {
                self.wrong_type(field, "a pattern", "attributes are text, so write the value in quotes");
                None
            }
        }
    }

    fn pattern_table(&mut self, field: Field, table: &DeTable) -> Option<PatternDef> {
        if !self.check_keys(table, &PATTERN_KEYS) {
            return None;
        }
        let Some(only) = Field::all(table).next().filter(|_| table.len() == 1) else {
            let message = format!("a pattern has exactly one of: {}", PATTERN_KEYS.join(", "));
            self.report(field, message, "to accept any of several patterns, put them in a list");
            return None;
        };
        let kind = match only.key {
            "exact" => PatternDef::Exact,
            "prefix" => PatternDef::Prefix,
            "regex" => PatternDef::Regex,
            "cidr" => PatternDef::Cidr,
            _ => return self.boolean(only).map(PatternDef::Present),
        };
        if only.value.get_ref().is_array() {
            let hint = format!("list whole patterns: [{{ {0} = \"...\" }}, {{ {0} = \"...\" }}]", only.key);
            self.wrong_type(only, "text", hint);
            return None;
        }
        self.text(only).map(|text| kind(text.to_owned()))
    }
}
