use std::path::PathBuf;
use std::sync::Arc;

use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use quotaline_policy::forward_auth::{Jwt, KeySource};
use quotaline_policy::{Location, Source};
use rcgen::KeyPair;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::Verifier;

const SECRET: &str = "a secret of thirty-two bytes, or more";

/// The clock is paused, so reading the keys takes no time however busy the machine is.
fn verifier(source: fn(PathBuf) -> KeySource, keys: &str) -> (Arc<Verifier>, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, keys).unwrap();
    let settings = Jwt {
        keys: source(file.path().into()),
        issuers: vec!["issuer".into()],
        audiences: vec!["api".into()],
        header: "authorization".into(),
        location: Location::new(&Arc::new(Source::new("", "")), 0..0),
    };
    let claims = ["sub", "org.id", "https://example.com/roles"].map(String::from);
    (Arc::new(Verifier::new("api", &settings, claims.into())), file)
}

/// A sound token's claims with `changes`, where null removes one.
fn token(algorithm: Algorithm, key: &EncodingKey, changes: Value) -> String {
    let mut claims =
        json!({ "iss": "issuer", "aud": "api", "exp": get_current_timestamp() + 3600, "sub": "ann" });
    let object = claims.as_object_mut().unwrap();
    object.extend(changes.as_object().unwrap().clone());
    object.retain(|_, value| !value.is_null());
    jsonwebtoken::encode(&Header::new(algorithm), &claims, key).unwrap()
}

fn signed(secret: &str, changes: Value) -> String {
    token(Algorithm::HS256, &EncodingKey::from_secret(secret.as_bytes()).unwrap(), changes)
}

async fn passes(verifier: &Arc<Verifier>, token: &str) -> bool {
    verifier.verify(token.as_bytes(), get_current_timestamp()).await.is_some()
}

#[tokio::test(start_paused = true)]
async fn believes_only_a_sound_token() {
    let (verifier, _file) = verifier(KeySource::SecretFile, &format!("\u{feff}{SECRET}\r\n"));
    let now = get_current_timestamp();
    for (changes, expected) in [
        (json!({}), true),
        (json!({ "aud": ["other", "api"], "nbf": now + 30 }), true),
        (json!({ "exp": now - 1 }), false),
        (json!({ "exp": null }), false),
        (json!({ "nbf": now + 3000 }), false),
        (json!({ "iss": "other" }), false),
        (json!({ "iss": null }), false),
        (json!({ "aud": "other" }), false),
        (json!({ "aud": null }), false),
        (json!({ "aud": 7 }), false),
        (json!({ "sub": "" }), false),
        (json!({ "padding": "x".repeat(20_000) }), false),
    ] {
        assert_eq!(passes(&verifier, &signed(SECRET, changes.clone())).await, expected, "{changes:.80}");
    }
    let sound = signed(SECRET, json!({}));
    // The header says {"alg":"none"}.
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", sound.split('.').nth(1).unwrap());
    for token in [&signed(&SECRET.to_uppercase(), json!({})), &unsigned, &sound[..sound.len() - 2], "", ".."]
    {
        assert!(!passes(&verifier, token).await, "{token}");
    }
}

#[tokio::test(start_paused = true)]
async fn reads_nested_claims_and_lists_until_the_token_expires() {
    let (verifier, _file) = verifier(KeySource::SecretFile, SECRET);
    let end = get_current_timestamp() + 3600;
    let token = signed(
        SECRET,
        json!({ "exp": end, "org": { "id": 7 }, "https://example.com/roles": ["a", {}, "b"] }),
    );
    let first = verifier.verify(token.as_bytes(), end - 9).await.unwrap();
    assert_eq!(
        first.values,
        [(0, "ann"), (1, "7"), (2, "a"), (2, "b")].map(|(at, text)| (at, text.to_owned()))
    );
    assert!(
        Arc::ptr_eq(&first, &verifier.verify(token.as_bytes(), end - 1).await.unwrap()),
        "it is remembered"
    );
    assert_eq!(verifier.verify(token.as_bytes(), end).await, None);
}

#[tokio::test(start_paused = true)]
async fn public_keys_of_each_kind_verify_and_never_serve_as_secrets() {
    let [rsa, curve, edwards] =
        [&rcgen::PKCS_RSA_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ED25519]
            .map(|kind| KeyPair::generate_for(kind).unwrap());
    let pem = [&rsa, &curve, &edwards].map(KeyPair::public_key_pem).concat();
    let (verifier, _file) = verifier(KeySource::PublicKeyFile, &pem);
    for (algorithm, key) in [
        (Algorithm::RS256, EncodingKey::from_rsa_pem(rsa.serialize_pem().as_bytes())),
        (Algorithm::PS384, EncodingKey::from_rsa_pem(rsa.serialize_pem().as_bytes())),
        (Algorithm::ES256, EncodingKey::from_ec_pem(curve.serialize_pem().as_bytes())),
        (Algorithm::EdDSA, EncodingKey::from_ed_pem(edwards.serialize_pem().as_bytes())),
    ] {
        assert!(passes(&verifier, &token(algorithm, &key.unwrap(), json!({}))).await, "{algorithm:?}");
    }
    for secret in [pem.as_bytes(), curve.public_key_raw()] {
        let forged = token(Algorithm::HS256, &EncodingKey::from_secret(secret).unwrap(), json!({}));
        assert!(!passes(&verifier, &forged).await);
    }
}

#[test]
fn an_unset_variable_is_named_unless_it_may_be_the_secret() {
    let error = |name: &str| super::keys::read(&KeySource::SecretEnv(name.into())).unwrap_err().to_string();
    assert!(error("NO_SUCH_JWT_SECRET_2").contains("NO_SUCH_JWT_SECRET_2"));
    for secret in [SECRET, "hunter2", "ABCDEF0123456789ABCDEF0123456789"] {
        assert!(!error(secret).contains(secret), "{secret}");
    }
}
