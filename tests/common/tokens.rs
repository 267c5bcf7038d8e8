use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};

pub const TOKEN_SECRET: &str = "a secret of thirty-two bytes, or more";

/// The claims that `examples/ticketing.toml` asks for, good for an hour.
pub fn agency_claims(agency: &str) -> Value {
    let exp = get_current_timestamp() + 3600;
    json!({ "iss": "https://tickets.example.com", "aud": "ticketing-api", "exp": exp, "agencyId": agency })
}

/// The value of an Authorization header.
pub fn bearer(claims: &Value, secret: &str) -> String {
    let key = EncodingKey::from_secret(secret.as_bytes()).expect("a secret");
    format!("Bearer {}", jsonwebtoken::encode(&Header::default(), claims, &key).expect("a token"))
}
