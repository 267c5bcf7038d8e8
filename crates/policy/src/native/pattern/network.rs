//! `{ cidr = }`.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use crate::Problem;
use crate::native::keys::Key;

#[derive(Debug)]
pub(super) struct Network {
    pub range: IpNet,
    /// A rule for every address also holds what is no address, or rubbish would be a way round it.
    takes_strays: bool,
}

impl Network {
    pub fn new(text: &str, restricts: bool) -> Result<Self, Box<Problem>> {
        let Some(range) = parse_network(text) else {
            let problem = Problem::error(format!("`{text}` is not a network"));
            return Err(problem.hint("write one such as \"10.0.0.0/8\" or \"2001:db8::/32\"").into());
        };
        Ok(Self { range, takes_strays: restricts && range.prefix_len() == 0 })
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        parse_address(value).map_or(self.takes_strays, |address| self.range.contains(&address))
    }

    pub fn key(&self) -> Key {
        if self.takes_strays { Key::Anything } else { Key::Within(self.range) }
    }
}

/// A network, or one address.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let text = text.trim();
    text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok().map(unmapped)
}

/// Turns `::ffff:10.0.0.0/104` into `10.0.0.0/8`, as addresses are read the same way.
fn unmapped(range: IpNet) -> IpNet {
    let range = range.trunc();
    match range.addr().to_canonical() {
        address if address == range.addr() => range,
        address => IpNet::new(address, range.prefix_len().saturating_sub(96)).unwrap_or(range),
    }
}

/// Takes an address as proxies write it: bare, in brackets, with a port or a zone, or mapped into IPv6.
pub fn parse_address(value: &[u8]) -> Option<IpAddr> {
    const LONGEST_SPELLING: usize = 80;
    let value = Some(value.trim_ascii()).filter(|value| value.len() <= LONGEST_SPELLING)?;
    let text = str::from_utf8(value).ok()?;
    let bare = text.trim_start_matches('[').split([']', '%']).next()?;
    let address = bare.parse().or_else(|_| text.parse().map(|socket: SocketAddr| socket.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}
