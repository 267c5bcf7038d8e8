//! The attributes of a forwarded request.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};
use quotaline_policy::Attribute;
use quotaline_policy::forward_auth::Part;
use smallvec::SmallVec;

use super::client::{self, AddressText, FORWARDED_FOR};
use super::domains::Mapping;
use crate::jwt::Claims;
use crate::transport::Peer;

/// The headers in which a gateway describes a request.
pub static FORWARDED: [HeaderName; 4] = [
    HeaderName::from_static("x-forwarded-method"),
    HeaderName::from_static("x-forwarded-uri"),
    HeaderName::from_static("x-forwarded-host"),
    FORWARDED_FOR,
];

pub struct Forwarded<'r> {
    mapping: &'r Mapping,
    headers: &'r HeaderMap,
    claims: Option<&'r Claims>,
    method: Option<Cow<'r, [u8]>>,
    path: Option<&'r [u8]>,
    host: Option<Cow<'r, [u8]>>,
    address: AddressText,
}

impl<'r> Forwarded<'r> {
    pub fn read(
        mapping: &'r Mapping,
        peer: Peer,
        headers: &'r HeaderMap,
        claims: Option<&'r Claims>,
    ) -> Self {
        let [method, uri, host, _] = &FORWARDED;
        // If a gateway adds its header to the client's, its own is the last.
        let last = |name| headers.get_all(name).into_iter().next_back().map(|value| value.as_bytes());
        let address = client::address(&mapping.settings, peer, headers);
        Self {
            mapping,
            headers,
            claims,
            method: last(method).map(|method| recased(method, u8::to_ascii_uppercase)),
            path: last(uri).map(path_of),
            host: last(host).map(|host| recased(host_of(host), u8::to_ascii_lowercase)),
            address: AddressText::new(address, mapping.settings.ipv6_prefix),
        }
    }

    pub fn attributes(&self) -> SmallVec<[Attribute<'_>; 8]> {
        let Mapping { settings, headers, claims, .. } = self.mapping;
        let mut attributes = SmallVec::new();
        for (name, part) in &settings.attributes {
            let value = match part {
                Part::Method => self.method.as_deref(),
                Part::Path => self.path,
                Part::Host => self.host.as_deref(),
                Part::Address => self.address.text(),
                Part::Header(_) | Part::Claim(_) => None,
            };
            attributes.extend(value.map(|value| Attribute::new(name, value)));
        }
        // Servers differ on which of a repeated header's values counts, so each is charged.
        for (name, header) in headers {
            attributes.extend(self.headers.get_all(header).iter().map(|value| Attribute::new(name, value)));
        }
        match self.claims {
            Some(Claims { values, .. }) => {
                attributes.extend(
                    values.iter().map(|(position, value)| Attribute::new(&claims[*position].0, value)),
                );
            }
            None => {
                attributes.extend(claims.iter().map(|(_, key)| Attribute::new(key, self.address.stand_in())))
            }
        }
        attributes
    }
}

fn recased(text: &[u8], recase: impl Fn(&u8) -> u8) -> Cow<'_, [u8]> {
    if text.iter().all(|byte| recase(byte) == *byte) {
        text.into()
    } else {
        text.iter().map(recase).collect()
    }
}

/// A request's target may be a whole URL, and some gateways pass it on as that.
fn path_of(uri: &[u8]) -> &[u8] {
    let end_of = |text: &[u8]| text.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(text.len());
    let (scheme, rest) = uri.split_at(end_of(uri));
    let Some(rest) = rest.strip_prefix(b"//").filter(|_| scheme.ends_with(b":")) else { return uri };
    Some(&rest[end_of(rest)..]).filter(|path| path.starts_with(b"/")).unwrap_or(b"/")
}

/// Without a port or a final dot.
fn host_of(authority: &[u8]) -> &[u8] {
    let end = match authority {
        [b'[', ..] => authority.iter().position(|byte| *byte == b']').map(|at| at + 1),
        _ => authority.iter().position(|byte| *byte == b':'),
    };
    let host = &authority[..end.unwrap_or(authority.len())];
    host.strip_suffix(b".").unwrap_or(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_url_gives_its_path() {
        for (uri, path) in [
            ("/a?next=http://b/c", "/a?next=http://b/c"),
            ("//a/b", "//a/b"),
            ("/http://a/b", "/http://a/b"),
            ("HTTP://a:80/b?c", "/b?c"),
            ("http://a?/b", "/"),
            ("http://a", "/"),
            ("*", "*"),
        ] {
            assert_eq!(path_of(uri.as_bytes()), path.as_bytes(), "{uri}");
        }
    }

    #[test]
    fn a_host_has_one_spelling() {
        for (authority, host) in
            [("a.example.:443", "a.example"), ("[::1]:80", "[::1]"), ("a", "a"), ("", "")]
        {
            assert_eq!(host_of(authority.as_bytes()), host.as_bytes());
        }
    }
}
