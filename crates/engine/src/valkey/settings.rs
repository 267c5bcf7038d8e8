//! How to reach Valkey. These hold secrets, so none of them can be printed.

use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates};

#[derive(Clone, PartialEq, Eq)]
pub struct ValkeySettings {
    /// The node, or the first sentinel or cluster seed. Its scheme, credentials and database apply to
    /// every node that holds data. `#insecure` at its end turns off the check of certificates.
    pub url: String,
    pub topology: Topology,
    /// Further sentinels or cluster seeds, each `host:port`.
    pub nodes: Vec<String>,
    /// These beat those in the URL.
    pub credentials: Credentials,
    pub tls: ValkeyTls,
    pub key_prefix: String,
    /// For connecting, and for any question but a batch, whose courier keeps its own time.
    pub patience: Duration,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Topology {
    #[default]
    Single,
    /// `credentials` are for the sentinels themselves.
    Sentinel {
        master: String,
        credentials: Credentials,
    },
    Cluster,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    pub username: Option<String>,
    pub password: Option<String>,
}

/// PEM text.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ValkeyTls {
    /// In place of the system's roots.
    pub ca: Option<Vec<u8>>,
    /// A client certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// A node's certificate must be signed as usual, but may be for any name.
    pub any_host_name: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    #[error("the Valkey URL is not valid ({0}); write it like redis://host:6379, or rediss:// for TLS")]
    Url(String),
    #[error("a Valkey node is not written as host:port")]
    Node,
    #[error("the Valkey TLS settings cannot be used: {0}")]
    Tls(String),
    #[error("the Valkey key prefix may not hold a brace, which a cluster would read as a hash tag")]
    KeyPrefix,
    #[error("a Valkey cluster has only database 0")]
    ClusterDatabase,
}

impl ValkeySettings {
    /// The URL's node with all that the other settings add. Other nodes differ only in their address.
    pub(super) fn first_node(&self) -> Result<ConnectionInfo, SettingsError> {
        if self.key_prefix.contains(['{', '}']) {
            return Err(SettingsError::KeyPrefix);
        }
        let info =
            self.url.trim().into_connection_info().map_err(|error| SettingsError::Url(error.to_string()))?;
        if self.topology == Topology::Cluster && info.redis_settings().db() != 0 {
            return Err(SettingsError::ClusterDatabase);
        }
        let login = self.credentials.add_to(info.redis_settings().clone());
        let info = info.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true));
        if self.tls == ValkeyTls::default() {
            return Ok(info);
        }
        let client_tls = self
            .tls
            .identity
            .clone()
            .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let client =
            Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: self.tls.ca.clone() });
        let info =
            client.map_err(|error| SettingsError::Tls(error.to_string()))?.get_connection_info().clone();
        let mut address = info.addr().clone();
        address.set_danger_accept_invalid_hostnames(self.tls.any_host_name);
        Ok(info.set_addr(address))
    }
}

impl Credentials {
    pub(super) fn add_to(&self, mut login: redis::RedisConnectionInfo) -> redis::RedisConnectionInfo {
        if let Some(username) = &self.username {
            login = login.set_username(username);
        }
        if let Some(password) = &self.password {
            login = login.set_password(password);
        }
        login
    }
}

/// Splits `host:port` or `[v6]:port`.
pub(super) fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.trim().rsplit_once(':')?;
    (!host.contains(['@', '/'])).then_some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

/// Another node, reached in the same way as `like`.
pub(super) fn sibling(like: &ConnectionInfo, host: &str, port: u16) -> ConnectionInfo {
    let address = match like.addr().clone() {
        ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
            ConnectionAddr::TcpTls { host: host.into(), port, insecure, tls_params }
        }
        _ => ConnectionAddr::Tcp(host.into(), port),
    };
    like.clone().set_addr(address)
}
