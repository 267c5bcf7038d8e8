//! The settings of a server, and how they are read from a file, variables and flags.

mod address;
mod secret;
mod settings;

pub use address::Address;
pub use secret::Secret;
pub use settings::{
    Counters, Listen, Log, LogFormat, LogLevel, Settings, StateDir, Tls, TlsFiles, Valkey, ValkeyMode,
};
