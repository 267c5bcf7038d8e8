//! The rules of envoyproxy/ratelimit: a tree of descriptors for each domain.
//!
//! YAML and xDS both become [`Config`]s, and one step checks those and compiles them to [`EnvoyDomain`]s.

mod compile;
mod config;
mod domain;
mod explain;
mod limits;
mod naming;
mod read;
#[cfg(test)]
mod tests;
mod tree;
mod wildcard;

pub(crate) use compile::compile;
pub use config::{Config, DescriptorConfig, LimitConfig, Metadata, Options, Placed, RateLimitConfig};
pub use domain::EnvoyDomain;
pub(crate) use read::read;
pub use tree::Rule;
