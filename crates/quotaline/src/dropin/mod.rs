//! Quotaline in the place of envoyproxy/ratelimit: its variables, ports, pages and statistics.
//!
//! This is the usual server with other defaults and some additions. Nothing else depends on this module.

mod door;
mod environment;
mod health;
mod json;
mod metadata;
mod pages;
mod redis;
mod stats;
mod variables;
mod xds;

use std::env;
use std::future::ready;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use quotaline_policy::{Problem, Problems};

use self::door::Door;
use self::environment::{Environment, Prometheus};
use self::health::Health;
use self::stats::Stats;
use self::variables::Variables;
use crate::config::{Given, Setup};
use crate::serve::{self, RuleUpdates};
use crate::server::Server;
use crate::transport::text;

/// How long a name in the statistics may lie idle while there is no room for new ones.
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

/// Whether the program was started under the name `ratelimit`, with no arguments.
pub fn is_asked_for() -> bool {
    let mut arguments = env::args_os();
    arguments.len() == 1 && arguments.next().is_some_and(|program| Path::new(&program).ends_with("ratelimit"))
}

pub fn run() -> Result<()> {
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let mut variables = Variables::new(env::vars_os().map(|(name, value)| (lossy(name), lossy(value))));
    let environment = Environment::read(&mut variables);
    if !variables.errors.is_empty() {
        return Err(Problems(variables.errors.into_iter().map(Problem::error).collect()).into());
    }
    let setup = Setup {
        main_file: None,
        overrides: Given::variables(),
        defaults: environment.settings.clone(),
        envoy_options: environment.options,
        outlives_bad_rules: environment.starts_without_rules || environment.health_needs_a_domain,
    };
    serve::run_with(setup, async |server, updates, _| {
        variables.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        extend(server, updates, environment)
    })
}

fn extend(server: &mut Server, updates: &RuleUpdates, environment: Environment) -> Result<()> {
    let Environment { options, xds, starts_without_rules, health_needs_a_domain, replies, .. } = environment;
    let (stats, limiter) = (Arc::<Stats>::default(), Arc::clone(server.limiter()));
    let health =
        Arc::new(Health::new(server.readiness(), starts_without_rules, health_needs_a_domain, stats.clone()));
    let observer = Arc::clone(&health);
    updates.observe(move |rules| observer.note_load(rules));
    match xds {
        Some(subscription) => {
            // So that a missing certificate stops the start, and does not leave a healthy server without rules.
            subscription.endpoint()?;
            tokio::spawn(xds::Follower { subscription, options, updates: updates.clone() }.run());
        }
        None => health.note_load((!updates.is_stale()).then_some(limiter.snapshot().rules())),
    }

    server.add_port("debug", &environment.debug, None, pages::debug(limiter.clone(), stats.clone()))?;
    if let Some(Prometheus { address, path, mapper }) = environment.prometheus {
        let page = pages::prometheus(&path, mapper, stats.clone(), server.registry().clone());
        server.add_port("prometheus", &address, None, page)?;
    }
    if let Some(statsd) = environment.statsd {
        server.add_task(|stop| statsd.run(stats.clone(), stop));
    }
    tokio::spawn(sweep(stats.clone()));
    add_doors(server, Arc::new(Door { limiter, engine: server.engine().clone(), health, stats, replies }));
    Ok(())
}

fn add_doors(server: &mut Server, door: Arc<Door>) {
    let (health, draining) = (Arc::clone(&door.health), server.draining());
    server.add_route("/healthcheck", move |_| {
        ready(match (draining.is_cancelled(), health.is_ready()) {
            (true, _) => text(StatusCode::INTERNAL_SERVER_ERROR, "shutting down\n"),
            (false, false) => text(StatusCode::INTERNAL_SERVER_ERROR, "no rules are loaded\n"),
            (false, true) => text(StatusCode::OK, "OK"),
        })
    });
    let json_door = Arc::clone(&door);
    server.add_route("/json", move |request| json::serve(Arc::clone(&json_door), request));
    server.wrap_grpc(|others| door::Grpc { door, others });
}

async fn sweep(stats: Arc<Stats>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        stats.sweep();
    }
}
