//! The `REDIS_*` variables, as settings for Valkey. Any of them may hold a password, so none is quoted.

use super::variables::Variables;
use crate::config::{Address, Secret, Valkey, ValkeyMode};

const DEFAULT_SOCKET: &str = "/var/run/nutcracker/ratelimit.sock";

#[derive(Clone, Copy)]
enum Backend {
    Redis,
    Memcache,
    Memory,
}

pub fn read(variables: &mut Variables) -> Option<Valkey> {
    let backends = [("redis", Backend::Redis), ("memcache", Backend::Memcache), ("memory", Backend::Memory)];
    match variables.choice("BACKEND_TYPE", &backends).unwrap_or(Backend::Redis) {
        Backend::Redis => {}
        Backend::Memory => return None,
        Backend::Memcache => {
            variables.errors.push(
                "BACKEND_TYPE is memcache, in which Quotaline cannot share counts: set it to redis and give \
                 REDIS_URL, or to memory if each replica may count by itself"
                    .into(),
            );
            return None;
        }
    }
    let mut valkey = topology(variables).map_err(|error| variables.errors.push(error.into())).ok()?;
    (valkey.username, valkey.password) = credentials(variables.text("REDIS_AUTH"));
    (valkey.sentinel_username, valkey.sentinel_password) = credentials(variables.text("REDIS_SENTINEL_AUTH"));
    if valkey.url.expose().starts_with("rediss:") {
        valkey.tls_ca = variables.path("REDIS_TLS_CACERT");
        (valkey.tls_cert, valkey.tls_key) =
            variables.key_pair("REDIS_TLS_CLIENT_CERT", "REDIS_TLS_CLIENT_KEY").unzip();
        valkey.tls_any_host_name = variables.flag("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION");
    } else {
        variables.ignore("REDIS_TLS_", "REDIS_TLS is not true");
    }
    valkey.timeout = variables.duration("REDIS_TIMEOUT").filter(|it| !it.is_zero()).unwrap_or(valkey.timeout);
    // In front, so that an ACL which allows only keys with this prefix allows ours.
    valkey.key_prefix.insert_str(0, &variables.text_or("CACHE_KEY_PREFIX", ""));
    Some(valkey)
}

fn topology(variables: &mut Variables) -> Result<Valkey, &'static str> {
    let modes = [
        ("single", ValkeyMode::Single),
        ("sentinel", ValkeyMode::Sentinel),
        ("cluster", ValkeyMode::Cluster),
    ];
    let mode = variables.choice("REDIS_TYPE", &modes).unwrap_or_default();
    let kinds = [("unix", true), ("tcp", false), ("tcp4", false), ("tcp6", false)];
    let says_unix = variables.choice("REDIS_SOCKET_TYPE", &kinds);
    let tls = variables.flag("REDIS_TLS");
    let text = variables.text_or("REDIS_URL", DEFAULT_SOCKET);
    let text = text.trim();

    if text.starts_with('/') || (mode == ValkeyMode::Single && says_unix == Some(true)) {
        return match (mode, says_unix, tls) {
            (ValkeyMode::Single, None | Some(true), false) => {
                let path =
                    std::path::absolute(text).ok().and_then(|path| url::Url::from_file_path(path).ok());
                let path = path.ok_or("REDIS_URL must be the path of a socket")?;
                Ok(Valkey::new(Secret::new(format!("unix://{}", path.path()))))
            }
            _ => Err("REDIS_URL must be host:port for TCP, TLS, Sentinel or Cluster"),
        };
    }

    let mut items = text.split(|letter| letter == ',' && mode != ValkeyMode::Single).map(str::trim);
    let sentinel_master = if mode == ValkeyMode::Sentinel { items.next().map(String::from) } else { None };
    let first =
        items.next().ok_or("REDIS_URL must be the primary's name and then its sentinels, with commas")?;
    let (scheme, rest) = first.split_once("://").unwrap_or(("redis", first));
    let url = Secret::new(format!("{}://{rest}", if tls { "rediss" } else { scheme }));
    let nodes = items.map(node).collect::<Option<_>>().ok_or("each node in REDIS_URL must be host:port")?;
    Ok(Valkey { mode, nodes, sentinel_master, ..Valkey::new(url) })
}

/// The host and port of `host:port` or `redis://user:password@host:port`.
fn node(text: &str) -> Option<Address> {
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    rest.rsplit('@').next()?.split('/').next()?.parse().ok()
}

/// `password` or `user:password`.
fn credentials(auth: Option<String>) -> (Option<String>, Option<Secret>) {
    match auth.as_deref().and_then(|auth| auth.split_once(':')) {
        Some((user, password)) => ((!user.is_empty()).then(|| user.into()), Some(Secret::new(password))),
        None => (None, auth.map(Secret::new)),
    }
}
