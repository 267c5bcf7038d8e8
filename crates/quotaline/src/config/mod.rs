//! The settings of a server, and how they are read from a file, variables and flags.

mod address;
mod admin;
mod given;
mod reader;
mod schema;
mod secret;
mod settings;
mod setup;
mod telemetry;
#[cfg(test)]
mod tests;
mod value;

pub use address::Address;
pub use admin::{Admin, AdminAddress, Alerts, DatabaseUrl, Role, Token, is_loopback};
pub use given::Given;
pub use reader::Chosen;
pub use secret::Secret;
pub use settings::{
    Counters, Listen, Log, LogFormat, LogLevel, Pacing, Settings, StateDir, Tls, TlsFiles, Valkey, ValkeyMode,
};
pub use setup::{Configuration, Setup, decode};
pub use telemetry::{Otlp, Telemetry};
pub use value::parse_duration;
