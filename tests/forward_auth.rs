//! Forward-auth's settings, and the keys that tokens are checked with.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;

use crate::common::{
    HttpRequest, Replica, TOKEN_SECRET, WebServer, agency_claims, bearer, eventually, quotaline,
};

/// An agency's limit is 1,000,000, and an anonymous caller's 999,999.
fn rules(keys: &str) -> String {
    format!(
        r#"policy = [
          {{ domain = "api", name = "all", per = "agency", limits = ["999999/h"] }},
          {{ domain = "api", name = "known", overrides = "all", match = {{ agency = {{ present = true }} }}, limits = ["1000000/h"] }},
        ]
        [domain.api.forward_auth]
        attributes = {{ agency = "claim:agencyId" }}
        jwt = {{ issuer = "https://tickets.example.com", audience = "ticketing-api", {keys} }}"#
    )
}

async fn is_believed(replica: &Replica, token: &str) -> bool {
    let reply = HttpRequest::get(replica.http(), "/v1/auth/api").header("authorization", token).send().await;
    reply.header("x-ratelimit-limit").unwrap() == "1000000"
}

/// A new key's JWKS, and a token that it signed.
fn issue(id: &str) -> (String, String) {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let key = EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).unwrap();
    let [x, y] = [1..33, 33..65].map(|half| URL_SAFE_NO_PAD.encode(&pair.public_key_raw()[half]));
    let jwk = json!({ "kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": id, "x": x, "y": y });
    let mut header = Header::new(Algorithm::ES256);
    header.kid = Some(id.into());
    let token = jsonwebtoken::encode(&header, &agency_claims("abc"), &key).unwrap();
    (json!({ "keys": [{ "kty": "unheard-of" }, jwk] }).to_string(), format!("bearer  {token}"))
}

#[tokio::test]
async fn a_jwks_rotates_and_outlasts_a_broken_server() {
    let [(old_keys, old), (new_keys, new)] = ["old", "new"].map(issue);
    let server = WebServer::start(old_keys).await;
    let replica =
        Replica::start(&rules(&format!("jwks_url = 'http://{}/', jwks_refresh = '1s'", server.address())));
    eventually("the first key", async || is_believed(&replica, &old).await).await;
    assert!(!is_believed(&replica, &new).await);

    server.set_page("<html>down for maintenance");
    eventually("a warning", async || replica.logs().contains("not a JWKS")).await;
    assert!(is_believed(&replica, &old).await);

    server.set_page(new_keys);
    eventually("the second key", async || is_believed(&replica, &new).await).await;
    assert!(!is_believed(&replica, &old).await, "a remembered token goes with its key");
}

#[tokio::test]
async fn unknown_keys_bring_a_fetch_but_no_flood() {
    let [(old_keys, old), (new_keys, new)] = ["old", "new"].map(issue);
    let (server, began) = (WebServer::start(old_keys).await, std::time::Instant::now());
    let replica =
        Replica::start(&rules(&format!("jwks_url = 'http://{}/', jwks_refresh = '1d'", server.address())));
    eventually("the first key", async || is_believed(&replica, &old).await).await;
    for number in 0..100 {
        assert!(!is_believed(&replica, &issue(&format!("stranger-{number}")).1).await);
    }
    server.set_page(new_keys);
    eventually("a fetch for the new key", async || is_believed(&replica, &new).await).await;
    assert!(server.requests() as u64 <= 1 + began.elapsed().as_secs() / 10, "{}", server.requests());
}

#[tokio::test]
async fn a_secret_file_rotates() {
    let secrets = [TOKEN_SECRET.to_owned(), TOKEN_SECRET.to_uppercase()];
    let [old, new] = secrets.each_ref().map(|secret| bearer(&agency_claims("abc"), secret));
    let replica = Replica::with(&rules("secret_file = 'secret'")).file("secret", &secrets[0]).start();
    eventually("the first secret", async || is_believed(&replica, &old).await).await;
    replica.write("secret", &secrets[1]);
    eventually("the second secret", async || is_believed(&replica, &new).await).await;
    assert!(!is_believed(&replica, &old).await);
}

#[test]
fn validate_names_keys_that_cannot_work() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("short"), "hunter2").unwrap();
    for (keys, expected) in [
        ("secret_env = 'NO_SUCH_SECRET'", "is not set"),
        ("secret_file = 'absent'", "cannot read"),
        ("secret_file = 'short'", "at least 32 bytes"),
        ("public_key_file = 'short'", "not a list of public keys"),
        ("jwks_url = 'localhost/keys'", "starts with https://"),
    ] {
        std::fs::write(folder.path().join("rules.toml"), rules(keys)).unwrap();
        let output =
            quotaline().args(["validate", "--rules"]).arg(folder.path().join("rules.toml")).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.code() == Some(2) && text.contains(expected) && !text.contains("hunter2"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn settings_reload_with_the_rules() {
    let policy =
        "policy = [{ domain = 'my api', name = 'ban', match = { who = '203.0.113.7' }, action = 'deny' }]";
    let with = |settings: &str| format!("{policy}\n[domain.'my api'.forward_auth]\n{settings}");
    let replica = Replica::start(&with("attributes = { who = 'address' }"));
    let ask = async |path, header| {
        HttpRequest::get(replica.http(), path).header(header, "203.0.113.7").send().await
    };
    let status = async |header| ask("/v1/auth/my%20api", header).await.status;
    assert_eq!((status("x-forwarded-for").await, status("x-who").await), (429, 200));

    let forbidden = ask("/v1/auth/my%20api/403", "x-forwarded-for").await;
    let body = r#"{"error":"rate_limit_exceeded","retry_after_seconds":null}"#;
    assert_eq!((forbidden.status, forbidden.header("x-quotaline-body")), (403, Some(body)));
    let unknown = ask("/v1/auth/other", "x-who").await;
    assert!(unknown.status == 404 && !unknown.body.contains("my api"));

    replica.write("config.toml", with("attributes = { who = 'address' }\ntrusted_proxies = ['10.0.0.0/8']"));
    eventually("loopback to lose its trust", async || status("x-forwarded-for").await == 200).await;
    replica.write("config.toml", with("attributes = { who = 'header:X-Who' }"));
    eventually("the header to count", async || status("x-who").await == 429).await;
}
