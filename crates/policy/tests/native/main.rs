//! The native policy language, through the crate's public API.

mod envoy;
mod explain;
mod foreign;
mod limits;
mod matching;
mod overrides;
mod pacing;
mod problems;
mod properties;
mod support;
