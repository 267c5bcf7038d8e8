//! How a request that a gateway forwards becomes a call: a `[domain.NAME.forward_auth]` table.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use crate::Location;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForwardAuth {
    /// Each attribute's name, and where its value comes from.
    pub attributes: Vec<(String, Part)>,
    /// Those whose word is taken for a client's address.
    pub trusted_proxies: Vec<IpNet>,
    /// How many leading bits of an IPv6 address tell one client from another.
    pub ipv6_prefix: u8,
    pub jwt: Option<Jwt>,
}

impl Default for ForwardAuth {
    fn default() -> Self {
        Self {
            attributes: Part::PLAIN.map(|(name, part)| (name.into(), part)).into(),
            trusted_proxies: [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]
                .map(IpNet::from)
                .into(),
            ipv6_prefix: 64,
            jwt: None,
        }
    }
}

/// A part of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Method,
    Path,
    Host,
    Address,
    /// By a valid name in lower case.
    Header(String),
    Claim(String),
}

impl Part {
    /// Each is an attribute of the same name, unless the settings give that name to another.
    pub const PLAIN: [(&str, Self); 4] =
        [("method", Self::Method), ("path", Self::Path), ("host", Self::Host), ("address", Self::Address)];
}

/// Which tokens to believe.
#[derive(Clone, Debug)]
pub struct Jwt {
    pub keys: KeySource,
    /// If empty, the claim is not checked. So too for `audiences`.
    pub issuers: Vec<String>,
    pub audiences: Vec<String>,
    /// A valid name in lower case.
    pub header: String,
    pub location: Location,
}

/// Moving the table within its file changes nothing.
impl PartialEq for Jwt {
    fn eq(&self, other: &Self) -> bool {
        let Self { keys, issuers, audiences, header, location: _ } = self;
        (keys, issuers, audiences, header) == (&other.keys, &other.issuers, &other.audiences, &other.header)
    }
}

impl Eq for Jwt {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    /// The name of an environment variable.
    SecretEnv(String),
    SecretFile(PathBuf),
    PublicKeyFile(PathBuf),
    Jwks {
        url: String,
        refresh: Duration,
    },
}
