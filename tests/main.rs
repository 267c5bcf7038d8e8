//! End-to-end tests of the `quotaline` binary, one module a topic. `scripts/test` runs them.

pub mod common;
