//! The address of the client behind the proxies.

use std::io::Write;
use std::net::{IpAddr, Ipv6Addr};

use http::{HeaderMap, HeaderName};
use quotaline_policy::forward_auth::ForwardAuth;
use quotaline_policy::{STAND_IN, parse_address};
use tokio::time::Instant;

use crate::throttle::Throttle;
use crate::transport::Peer;

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

static WARNINGS: Throttle = Throttle::new();

/// Each proxy appends the address that it was called from, and the client may have written the rest. So the
/// list is read from its end, for as long as it names proxies that we trust.
pub fn address(settings: &ForwardAuth, peer: Peer, headers: &HeaderMap) -> Option<IpAddr> {
    let is_trusted =
        |address: &IpAddr| settings.trusted_proxies.iter().any(|proxies| proxies.contains(address));
    let mut client = match peer {
        Peer::Ip(address) if is_trusted(&address) => Some(address),
        Peer::Ip(address) => {
            if WARNINGS.allows(Instant::now()) {
                tracing::warn!(%address, "a gateway is not in trusted_proxies, so all its clients share its address");
            }
            return Some(address);
        }
        Peer::Unix => None,
        Peer::Unknown => return None,
    };
    let lines = headers.get_all(FORWARDED_FOR).into_iter().rev();
    for hop in lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map_while(parse_address) {
        client = Some(hop);
        if !is_trusted(&hop) {
            break;
        }
    }
    client
}

/// An address as the value of an attribute.
pub struct AddressText {
    /// [`STAND_IN`], and then the text.
    bytes: [u8; 48],
    length: usize,
}

impl AddressText {
    pub fn new(address: Option<IpAddr>, ipv6_prefix: u8) -> Self {
        let mut bytes = [STAND_IN; 48];
        let mut rest = &mut bytes[1..];
        // The longest address has 45 characters, so no write fails.
        match address {
            Some(IpAddr::V4(address)) => {
                for (dot, octet) in ["", ".", ".", "."].into_iter().zip(address.octets()) {
                    _ = rest.write(dot.as_bytes());
                    _ = rest.write(itoa::Buffer::new().format(octet).as_bytes());
                }
            }
            Some(IpAddr::V6(address)) => {
                _ = write!(rest, "{}", address & Ipv6Addr::from_bits(u128::MAX << (128 - ipv6_prefix)));
            }
            None => {}
        }
        let unused = rest.len();
        Self { length: bytes.len() - unused, bytes }
    }

    pub fn text(&self) -> Option<&[u8]> {
        Some(&self.bytes[1..self.length]).filter(|text| !text.is_empty())
    }

    /// What an anonymous caller is counted by in place of a claim.
    pub fn stand_in(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trusted_proxies_are_believed() {
        let settings =
            ForwardAuth { trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()], ..Default::default() };
        let [proxy, stranger] = ["10.0.0.1", "192.0.2.9"].map(|it| Peer::Ip(it.parse().unwrap()));
        let cases: [(Peer, &[&str], &str); 12] = [
            (stranger, &["198.51.100.1"], "192.0.2.9"),
            (proxy, &[], "10.0.0.1"),
            (proxy, &["198.51.100.1"], "198.51.100.1"),
            (proxy, &["203.0.113.7, 198.51.100.1, 10.0.0.2"], "198.51.100.1"),
            (proxy, &["203.0.113.7", "198.51.100.1:443", "10.0.0.2"], "198.51.100.1"),
            (proxy, &["10.0.0.3,10.0.0.2"], "10.0.0.3"),
            (proxy, &["203.0.113.7, unknown, 10.0.0.2"], "10.0.0.2"),
            (proxy, &["::ffff:198.51.100.1"], "198.51.100.1"),
            (proxy, &["[2001:DB8:0:1:a:b:c:d]:443"], "2001:db8:0:1::"),
            (Peer::Unix, &["198.51.100.1"], "198.51.100.1"),
            (Peer::Unix, &[], ""),
            (Peer::Unknown, &["198.51.100.1"], ""),
        ];
        for (peer, lines, expected) in cases {
            let headers = lines.iter().map(|line| (FORWARDED_FOR, line.parse().unwrap())).collect();
            let address = AddressText::new(address(&settings, peer, &headers), settings.ipv6_prefix);
            assert_eq!(address.text().unwrap_or_default(), expected.as_bytes(), "{lines:?}");
        }
    }
}
