//! Rule formats, validation and matching for the Quotaline rate limiter.
//!
//! [`load`] reads [`Source`]s into [`Definitions`] and compiles those to [`Rules`]. A [`Domain`] of the
//! rules turns each [`Call`] into a [`Plan`], whose charges the engine decides. Nothing here does I/O.

mod call;
mod definition;
pub mod envoy;
mod explanation;
pub mod forward_auth;
mod load;
mod naming;
mod native;
mod odd_spaces;
mod plan;
mod poller;
mod problem;
mod quote;
mod rate;
mod report;
mod router;
mod rules;
mod run_time;
mod source;
mod toml_format;
mod yaml;

pub use call::{
    Attribute, Call, CallError, Descriptor, LimitOverride, MAX_ATTRIBUTES, MAX_COSTS, MAX_DESCRIPTORS,
    MAX_ENTRIES, MAX_KEY_BYTES, MAX_VALUE_BYTES, NamedCost, Protocol, STAND_IN, stand_in_key,
};
pub use definition::{
    Action, ConditionDef, Definitions, DomainSettings, Layer, Mode, Outcome, PatternDef, PolicyDef, Profile,
    ServerSetting,
};
pub use explanation::{Applied, CounterName, Explanation, Skipped};
pub use load::{Loaded, compile, load, load_with, parse};
pub use naming::{CounterValues, value_bytes, value_text};
pub use native::{NativeDomain, parse_address};
pub use plan::{DescriptorSet, Label, Origin, Plan, PolicyAction};
pub use problem::{Problem, Problems, Severity, did_you_mean};
pub use rate::{AlgorithmName, LimitDef, LimitError, Period, Rate, describe_limit};
pub use rules::{Domain, DomainKind, Rules};
pub use run_time::{Change, LayeredRules, parse_run_time};
pub use source::{Located, Location, Source};
