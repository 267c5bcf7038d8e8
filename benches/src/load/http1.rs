//! Requests and responses of HTTP/1.1, for `/v1/check` and forward-auth.

use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use serde_json::json;

use super::{Tally, value_text};
use crate::rules::{DOMAIN, TOKEN_ISSUER, TOKEN_SECRET};
use crate::work::Door;

/// A whole request, whose user is `user`: a value, or for [`Door::AuthJwt`] a token.
pub fn request(door: Door, user: &str) -> Vec<u8> {
    if door == Door::Json {
        let body = json!({ "domain": DOMAIN, "attributes": { "user": user } }).to_string();
        let head = "POST /v1/check HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json";
        return format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into();
    }
    let name = if door == Door::AuthJwt { "authorization: Bearer" } else { "x-user:" };
    format!(
        "GET /v1/auth/{DOMAIN} HTTP/1.1\r\nhost: bench\r\nx-forwarded-method: GET\r\n\
         x-forwarded-uri: /v1/items?page=2\r\nx-forwarded-host: api.example.com\r\n\
         x-forwarded-for: 198.51.100.7\r\n{name} {user}\r\n\r\n"
    )
    .into()
}

/// A token for a key, padded to about the length of an identity provider's.
pub fn token(key: u64) -> String {
    let exp = get_current_timestamp() + 86_400;
    let claims = json!({ "iss": TOKEN_ISSUER, "exp": exp, "sub": value_text(key), "scope": "x".repeat(450) });
    let secret = EncodingKey::from_secret(TOKEN_SECRET.as_bytes()).expect("a secret");
    jsonwebtoken::encode(&Header::default(), &claims, &secret).expect("a token")
}

/// The response at the start of `bytes`, once all of it is there.
pub fn first_response(bytes: &[u8]) -> Option<&[u8]> {
    let (mut head_length, mut body_length) = (0, 0);
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        head_length += line.len();
        if line == b"\r\n" {
            return bytes.get(..head_length + body_length);
        }
        if let Some(digits) = line.strip_prefix(b"content-length:") {
            body_length = str::from_utf8(digits).ok()?.trim().parse().ok()?;
        }
    }
    None
}

pub fn count(door: Door, response: &[u8], tally: &mut Tally) {
    let body = || response.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let outcome = match (door, response.get(9..12).unwrap_or_default()) {
        (Door::Json, b"200") if body().starts_with(br#"{"allowed":true"#) => &mut tally.allowed,
        (Door::Json, b"200") if body().starts_with(br#"{"allowed":false"#) => &mut tally.denied,
        (Door::Auth | Door::AuthJwt, b"200") => &mut tally.allowed,
        (Door::Auth | Door::AuthJwt, b"429") => &mut tally.denied,
        _ => &mut tally.errors,
    };
    *outcome += 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_is_taken_only_when_it_is_whole() {
        let one = b"HTTP/1.1 200 OK\r\ncontent-length: 12\r\n\r\n0123456789\r\n";
        let two = one.repeat(2);
        for length in 0..two.len() {
            assert_eq!(first_response(&two[..length]), (length >= one.len()).then_some(&one[..]), "{length}");
        }
    }
}
