//! Addresses as people type them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, io};

/// Where to listen or to connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `host` is a name or an IP address without brackets, or empty for every interface.
    /// Port 0 lets the system pick one.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self::Tcp { host: Ipv4Addr::LOCALHOST.to_string(), port }
    }

    /// The sockets that a TCP address can stand for, best first: listen on the first that the machine
    /// supports. Empty for a Unix socket. Looking up a name blocks.
    pub fn sockets(&self) -> io::Result<Vec<SocketAddr>> {
        match self {
            Self::Tcp { host, port } if host.is_empty() => {
                Ok(vec![(Ipv6Addr::UNSPECIFIED, *port).into(), (Ipv4Addr::UNSPECIFIED, *port).into()])
            }
            Self::Tcp { host, port } => {
                let mut sockets: Vec<_> = (host.as_str(), *port).to_socket_addrs()?.collect();
                // Whoever types `localhost` expects 127.0.0.1 to work.
                sockets.sort_by_key(SocketAddr::is_ipv6);
                Ok(sockets)
            }
            Self::Unix(_) => Ok(Vec::new()),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self::Tcp { host: socket.ip().to_string(), port: socket.port() }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(path) = text.strip_prefix("unix:") {
            return match path.strip_prefix("//").unwrap_or(path) {
                "" => Err("the socket's path is missing after `unix:`".into()),
                path => Ok(Self::Unix(path.into())),
            };
        }
        if text.contains("://") {
            return Err("an address has no scheme such as `http://`".into());
        }
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
            return parse_port(text).map(Self::loopback);
        }
        let (host, port) =
            text.rsplit_once(':').filter(|_| !text.ends_with(']')).ok_or("the port is missing")?;
        Ok(Self::Tcp { host: parse_host(host)?.into(), port: parse_port(port)? })
    }
}

fn parse_host(host: &str) -> Result<&str, &'static str> {
    if let Some(inner) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return inner.parse::<Ipv6Addr>().map(|_| inner).map_err(|_| "the brackets hold no IPv6 address");
    }
    if host.contains(':') {
        return Err("an IPv6 address goes in brackets, as in `[::1]:8081`");
    }
    if host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
        Ok(host)
    } else {
        Err("the host is neither a name nor an IP address")
    }
}

fn parse_port(port: &str) -> Result<u16, String> {
    port.parse().map_err(|_| "the port must be a number from 0 to 65535".into())
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(formatter, "{host}:{port}"),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_addresses_as_people_type_them() {
        for (typed, meant) in [
            (":8081", ":8081"),
            ("8081", "127.0.0.1:8081"),
            (" localhost:0 ", "localhost:0"),
            ("[::1]:80", "[::1]:80"),
            ("unix:run/ql.sock", "unix:run/ql.sock"),
            ("unix:///run/ql.sock", "unix:/run/ql.sock"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn names_what_is_wrong_with_an_address() {
        for (typed, cause) in [
            ("", "port is missing"),
            ("localhost", "port is missing"),
            ("[::1]", "port is missing"),
            ("::1:80", "in brackets"),
            ("[nope]:80", "no IPv6 address"),
            ("a b:80", "neither a name"),
            ("host:65536", "0 to 65535"),
            ("http://host:80", "no scheme"),
            ("unix:", "path is missing"),
        ] {
            let error = typed.parse::<Address>().unwrap_err();
            assert!(error.contains(cause), "{typed}: {error}");
        }
    }
}
