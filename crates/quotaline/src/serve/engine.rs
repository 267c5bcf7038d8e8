//! The engine that the settings describe.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use quotaline_engine::{Credentials, Engine, SystemClock, Topology, ValkeySettings, ValkeyStore, ValkeyTls};
use tracing::info;
use url::{Position, Url};

use crate::config::{Secret, Settings, Valkey, ValkeyMode};

/// With Valkey, this ends once the first attempt to reach it has succeeded or failed.
pub async fn start(settings: &Settings) -> anyhow::Result<Engine> {
    let clock = Arc::new(SystemClock::new());
    let tuning = quotaline_engine::Settings {
        max_counters: settings.counters.max,
        max_waiting: settings.pacing.max_waiting,
        ticket_ttl: settings.pacing.ticket_ttl,
        ..Default::default()
    };
    let Some(valkey) = &settings.valkey else {
        return Ok(Engine::local(tuning, clock));
    };
    let tuning = quotaline_engine::Settings {
        timeout: valkey.timeout,
        failure_threshold: valkey.failure_threshold.get(),
        open_time: valkey.open_time,
        probe_timeout: valkey.probe_timeout,
        ..tuning
    };
    let engine = Engine::shared(tuning, clock, Arc::new(ValkeyStore::new(store_settings(valkey)?)?));
    info!(mode = ?valkey.mode, "Sharing limits through Valkey at {}", place(&valkey.url));
    engine.first_contact().await;
    Ok(engine)
}

fn store_settings(valkey: &Valkey) -> anyhow::Result<ValkeySettings> {
    let topology = match valkey.mode {
        ValkeyMode::Single => Topology::Single,
        ValkeyMode::Cluster => Topology::Cluster,
        ValkeyMode::Sentinel => Topology::Sentinel {
            master: valkey.sentinel_master.clone().context("Sentinel needs the name of its master")?,
            credentials: credentials(&valkey.sentinel_username, &valkey.sentinel_password),
        },
    };
    let [ca, cert, key] = [&valkey.tls_ca, &valkey.tls_cert, &valkey.tls_key]
        .map(|path| path.as_deref().map(read_pem).transpose());
    Ok(ValkeySettings {
        url: valkey.url.expose().into(),
        topology,
        nodes: valkey.nodes.iter().map(ToString::to_string).collect(),
        credentials: credentials(&valkey.username, &valkey.password),
        tls: ValkeyTls { ca: ca?, identity: cert?.zip(key?), any_host_name: valkey.tls_any_host_name },
        key_prefix: valkey.key_prefix.clone(),
        patience: valkey.timeout.max(valkey.probe_timeout),
    })
}

/// The URL without its credentials, which for a socket are in the query.
fn place(url: &Secret) -> String {
    Url::parse(url.expose())
        .map_or_else(|_| "its URL".into(), |url| url[Position::BeforeHost..Position::AfterPath].into())
}

fn credentials(username: &Option<String>, password: &Option<Secret>) -> Credentials {
    Credentials { username: username.clone(), password: password.as_ref().map(|it| it.expose().into()) }
}

fn read_pem(path: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}, a TLS file for Valkey", path.display()))
}
