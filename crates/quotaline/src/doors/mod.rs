//! The ways in. A door translates a request, asks the limiter, and translates the outcome.

pub mod check;
pub mod envoy;
pub mod forward_auth;
mod grpc;
mod headers;
pub mod json;
pub mod operations;
mod pacing;
mod profile;
mod rate;
#[cfg(test)]
mod tests;

pub use grpc::GrpcDoors;

use std::time::Duration;

use quotaline_core::Span;

fn duration(span: Span) -> prost_types::Duration {
    let duration = Duration::from(span);
    // A span is at most a century.
    prost_types::Duration { seconds: duration.as_secs() as i64, nanos: duration.subsec_nanos() as i32 }
}

/// A caller's text, short enough for a message. Print it with `{:?}`.
fn excerpt(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(100)]).into_owned()
}
