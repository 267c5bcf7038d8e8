//! Policies as they were written: what every format that compiles to native policies produces.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use quotaline_core::{Limit, OnStoreFailure, Scope};

use crate::forward_auth::ForwardAuth;
use crate::{Located, Location, envoy};

#[derive(Clone, Debug, Default)]
pub struct Definitions {
    pub policies: Vec<PolicyDef>,
    pub settings: BTreeMap<String, Located<DomainSettings>>,
    /// What a foreign format says of its domain, where `settings` says nothing.
    pub implied_settings: BTreeMap<String, Located<DomainSettings>>,
    pub server: Vec<ServerSetting>,
    pub envoy: Vec<envoy::Config>,
    pub envoy_options: envoy::Options,
}

/// A setting of the server that a rules file gives. The main file, a variable or a flag beats it.
#[derive(Clone)]
pub struct ServerSetting {
    /// As in the main file, such as `valkey.url`.
    pub key: &'static str,
    pub value: String,
    pub location: Location,
}

/// Leaves out the value, which may be a secret.
impl fmt::Debug for ServerSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.key, self.location)
    }
}

/// A `[domain.NAME]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DomainSettings {
    /// Of ASCII letters in `path`.
    pub ignore_case: bool,
    pub ignore_trailing_slash: bool,
    /// Whether replies to Envoy carry our rate-limit headers, and not Retry-After alone.
    pub envoy_headers: bool,
    /// A replica that sees fewer calls than this in five minutes counts by itself. Never 0.
    pub activation_gate: Option<u64>,
    /// If it is set, replies to Envoy follow it too.
    pub profile: Option<Profile>,
    /// The attribute that names a call's tenant, in usage and violations.
    pub tenant_attribute: Option<String>,
    /// The attribute that names a call's endpoint there.
    pub endpoint_attribute: Option<String>,
    pub forward_auth: Arc<ForwardAuth>,
}

/// The headers and the 429 body that an end user gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    #[default]
    Standard,
    Router,
    Ticketing,
}

impl Profile {
    pub const ALL: [(&str, Self); 3] =
        [("standard", Self::Standard), ("router", Self::Router), ("ticketing", Self::Ticketing)];
}

/// What is `None` here comes from the policy that this one overrides, or else is the default.
#[derive(Clone, Debug)]
pub struct PolicyDef {
    pub domain: String,
    pub name: String,
    pub location: Location,
    pub layer: Layer,
    /// At most one for each attribute.
    pub conditions: Vec<ConditionDef>,
    pub outcome: Outcome,
    pub overrides: Option<Located<String>>,
    pub rank: i64,
    pub per: Option<Vec<String>>,
    pub scope: Option<Scope>,
    pub mode: Option<Mode>,
    pub cost_key: Option<String>,
    pub charge_denied: Option<bool>,
    pub ignore_gate: Option<bool>,
    pub on_store_failure: Option<OnStoreFailure>,
    pub resettable: Option<bool>,
}

impl PolicyDef {
    /// A policy from a file that matches every call of its domain.
    pub fn new(domain: String, name: String, outcome: Outcome, location: Location) -> Self {
        Self {
            domain,
            name,
            location,
            layer: Layer::File,
            conditions: Vec::new(),
            outcome,
            overrides: None,
            rank: 0,
            per: None,
            scope: None,
            mode: None,
            cost_key: None,
            charge_denied: None,
            ignore_gate: None,
            on_store_failure: None,
            resettable: None,
        }
    }
}

/// A policy of a higher layer replaces one of the same name, and beats a rival of the same rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    File,
    RunTime,
}

/// One entry of `match`. Any of the patterns will do.
#[derive(Clone, Debug)]
pub struct ConditionDef {
    pub attribute: String,
    pub patterns: Vec<Located<PatternDef>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PatternDef {
    /// Text in which `*`, `**` and, in a path, `{name}` are special.
    Text(String),
    /// Text in which nothing is special.
    Exact(String),
    Prefix(String),
    Regex(String),
    Cidr(String),
    Present(bool),
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Limits(Vec<Located<Limit>>),
    Action(Action),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Exempt,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Enforce,
    Shadow,
}
