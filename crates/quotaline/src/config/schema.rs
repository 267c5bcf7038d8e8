//! The name and the kind of every setting, and the rules that tie settings together.

use std::fs;
use std::path::PathBuf;

use super::reader::Reader;
use super::{Address, Listen, Secret, Settings, StateDir, TlsFiles, Valkey, ValkeyMode, value};

/// Changes those of `settings` that are given.
pub fn read(reader: &mut Reader, settings: &mut Settings) {
    read_listen(reader, &mut settings.listen);
    settings.tls.grpc = read_tls(reader, "tls.grpc").or(settings.tls.grpc.take());
    settings.tls.http = read_tls(reader, "tls.http").or(settings.tls.http.take());
    settings.tls.admin = read_tls(reader, "tls.admin");
    super::admin::read(reader, &mut settings.admin);
    reader.set(&mut settings.log.level, "log.level", value::log_level);
    reader.set(&mut settings.log.format, "log.format", value::log_format);
    reader.set(&mut settings.counters.max, "counters.max", |text| value::number(text, 1..=4_000_000_000));
    reader.set(&mut settings.pacing.max_waiting, "pacing.max_waiting", |text| {
        value::number(text, 0..=10_000_000)
    });
    reader.set(&mut settings.pacing.ticket_ttl, "pacing.ticket_ttl", value::positive_duration);
    settings.valkey = read_valkey(reader).or(settings.valkey.take());
    super::telemetry::read(reader, &mut settings.telemetry);
    reader.set(&mut settings.threads, "threads", value::threads);
    if let Some(rules) = reader.list("rules", value::text) {
        settings.rules = rules.iter().map(|path| reader.resolve("rules", path)).collect();
    }
    match reader.get("state_dir", value::text) {
        Some(text) if value::is_off(&text) => settings.state_dir = StateDir::Off,
        Some(path) => settings.state_dir = StateDir::Given(reader.resolve("state_dir", path)),
        None => {}
    }
}

fn read_listen(reader: &mut Reader, listen: &mut Listen) {
    for (address, key) in [(&mut listen.grpc, "listen.grpc"), (&mut listen.http, "listen.http")] {
        match reader.get(key, value::address) {
            Some(Address::Unix(path)) => *address = Address::Unix(reader.resolve(key, path)),
            Some(given) => *address = given,
            None => {}
        }
    }
    if listen.grpc == listen.http && !matches!(listen.grpc, Address::Tcp { port: 0, .. }) {
        let key = if reader.is_given("listen.http") { "listen.http" } else { "listen.grpc" };
        reader.reject(key, "gives gRPC and HTTP the same address", "give each its own port");
    }
    reader.set(&mut listen.max_connections, "listen.max_connections", |text| {
        value::number(text, 1..=10_000_000)
    });
    reader.set(&mut listen.max_connection_age, "listen.max_connection_age", value::duration_or_off);
    reader.set(&mut listen.drain_delay, "listen.drain_delay", value::duration);
    reader.set(&mut listen.shutdown_grace, "listen.shutdown_grace", value::duration);
}

fn read_tls(reader: &mut Reader, table: &str) -> Option<TlsFiles> {
    let keys = ["cert", "key", "client_ca"].map(|name| format!("{table}.{name}"));
    let [cert, key, client_ca] = keys.each_ref().map(|key| read_path(reader, key));
    reader.require(table, &keys[0]);
    reader.require(table, &keys[1]);
    Some(TlsFiles { cert: cert?, key: key?, client_ca, client_name: None })
}

fn read_path(reader: &mut Reader, key: &str) -> Option<PathBuf> {
    reader.get(key, value::text).map(|path| reader.resolve(key, path))
}

fn read_valkey(reader: &mut Reader) -> Option<Valkey> {
    let url = reader.get("valkey.url", value::valkey_url);
    let mut valkey = Valkey::new(url.clone().unwrap_or(Secret::new("")));
    reader.set(&mut valkey.mode, "valkey.mode", value::valkey_mode);
    valkey.nodes = reader.list("valkey.nodes", value::node).unwrap_or_default();
    valkey.sentinel_master = reader.get("valkey.sentinel_master", value::text);
    valkey.username = reader.get("valkey.username", value::text);
    valkey.password = read_password(reader, "valkey.password");
    valkey.sentinel_username = reader.get("valkey.sentinel_username", value::text);
    valkey.sentinel_password = read_password(reader, "valkey.sentinel_password");
    valkey.tls_ca = read_path(reader, "valkey.tls_ca");
    valkey.tls_cert = read_path(reader, "valkey.tls_cert");
    valkey.tls_key = read_path(reader, "valkey.tls_key");
    reader.set(&mut valkey.key_prefix, "valkey.key_prefix", value::key_prefix);
    reader.set(&mut valkey.timeout, "valkey.timeout", value::positive_duration);
    reader.set(&mut valkey.failure_threshold, "valkey.failure_threshold", value::threshold);
    reader.set(&mut valkey.open_time, "valkey.open_time", value::positive_duration);
    reader.set(&mut valkey.probe_timeout, "valkey.probe_timeout", value::positive_duration);

    // Without a URL each replica would quietly count by itself.
    reader.require("valkey", "valkey.url");
    reader.require("valkey.tls_cert", "valkey.tls_key");
    reader.require("valkey.tls_key", "valkey.tls_cert");
    url?;
    check_valkey_mode(reader, &valkey);
    check_valkey_tls(reader, &valkey);
    Some(valkey)
}

fn check_valkey_mode(reader: &mut Reader, valkey: &Valkey) {
    if valkey.mode == ValkeyMode::Sentinel {
        return reader.require("valkey.mode", "valkey.sentinel_master");
    }
    if reader.is_rejected("valkey.mode") {
        return;
    }
    for name in ["master", "username", "password", "password_file"] {
        let hint = "set `valkey.mode` to `sentinel`, or remove this";
        reader.reject(&format!("valkey.sentinel_{name}"), "applies only to Sentinel", hint);
    }
    if valkey.mode == ValkeyMode::Single && !valkey.nodes.is_empty() {
        reader.reject(
            "valkey.nodes",
            "does not apply to one node",
            "set `valkey.mode` to `cluster` or `sentinel`",
        );
    }
}

/// Whoever names certificates believes that the connection is encrypted.
fn check_valkey_tls(reader: &mut Reader, valkey: &Valkey) {
    let url = valkey.url.expose().to_lowercase();
    if !url.starts_with("rediss:") && !url.starts_with("valkeys:") {
        for key in ["valkey.tls_ca", "valkey.tls_cert"] {
            reader.reject(key, "applies only to TLS", "start `valkey.url` with rediss:// or valkeys://");
        }
    }
}

/// From `key`, or from the file that `key` and `_file` names.
pub(super) fn read_password(reader: &mut Reader, key: &str) -> Option<Secret> {
    let file_key = format!("{key}_file");
    let (password, file) = (reader.get(key, value::secret), read_path(reader, &file_key));
    let Some(file) = file.filter(|_| reader.layer(&file_key) >= reader.layer(key)) else { return password };
    if reader.layer(&file_key) == reader.layer(key) {
        reader.reject(&file_key, &format!("is given together with `{key}`"), "keep one of them");
        return None;
    }
    let content =
        fs::read_to_string(file).map_err(|error| format!("names a file that cannot be read: {error}"));
    let password = content.and_then(|text| {
        let line = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        value::secret(line).map_err(|_| "names an empty file".into())
    });
    password
        .inspect_err(|cause| reader.reject(&file_key, cause, "the file holds the secret and nothing else"))
        .ok()
}
