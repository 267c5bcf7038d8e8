//! The `rate_limiting` section of an API router's YAML, as native policies of the domain `router`.

mod connection;
mod policies;
mod read;

use quotaline_core::Limit;

pub(crate) use self::read::read;
use crate::{Located, Location, PatternDef};

pub(crate) const TOP_KEY: &str = "rate_limiting";
const DOMAIN: &str = "router";

/// One level of the configuration. Without limits it inherits those of the level above.
struct Level {
    name: String,
    location: Location,
    limits: Vec<Located<Limit>>,
}

struct Service {
    level: Level,
    routes: Vec<Route>,
}

struct Route {
    level: Level,
    pattern: Located<PatternDef>,
}

struct Config {
    global: Level,
    instance: Option<Level>,
    environment: Option<Level>,
    services: Vec<Service>,
}
