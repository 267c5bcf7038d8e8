//! Keys, out of a secret, a PEM file or a JWKS.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use quotaline_policy::forward_auth::KeySource;

/// Of a file or a JWKS.
pub const MAX_BYTES: usize = 1 << 20;
/// RFC 7518 asks for as many bits as the hash has. A shorter secret can be guessed from any one token.
const MIN_SECRET_BYTES: usize = 32;

pub struct Key {
    pub id: Option<String>,
    algorithm: Option<Algorithm>,
    pub decoding: DecodingKey,
}

impl Key {
    fn plain(decoding: DecodingKey) -> Self {
        Self { id: None, algorithm: None, decoding }
    }

    /// A token picks its algorithm only within the key's family, so a public key never serves as a secret.
    pub fn suits(&self, header: &Header) -> bool {
        self.decoding.family().algorithms().contains(&header.alg)
            && self.algorithm.is_none_or(|algorithm| algorithm == header.alg)
            && (self.id.is_none() || header.kid.is_none() || self.id == header.kid)
    }
}

/// The text of a source that is on this machine.
pub fn read(source: &KeySource) -> Result<Vec<u8>> {
    match source {
        KeySource::SecretEnv(name) => {
            Ok(std::env::var_os(name).with_context(|| unset(name))?.into_encoded_bytes())
        }
        KeySource::SecretFile(path) | KeySource::PublicKeyFile(path) => {
            read_file(path).with_context(|| format!("cannot read {}", path.display()))
        }
        KeySource::Jwks { .. } => bail!("a JWKS has to be fetched"),
    }
}

/// What was written may be the secret itself, so it is repeated only if it is short words in capitals.
fn unset(name: &str) -> String {
    const LONGEST_WORD: usize = 16;
    let is_word = |word: &str| {
        word.len() <= LONGEST_WORD && word.bytes().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit())
    };
    if name.split('_').all(is_word) && !name.starts_with(|first: char| first.is_ascii_digit()) {
        format!("the variable {name}, which secret_env names, is not set")
    } else {
        "the variable of secret_env is not set; secret_env takes a name such as JWT_SECRET, not the secret"
            .into()
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
    ensure!(text.len() <= MAX_BYTES, "it has more than {MAX_BYTES} bytes");
    Ok(text)
}

pub fn parse(source: &KeySource, text: &[u8]) -> Result<Vec<Key>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    match source {
        KeySource::SecretEnv(_) | KeySource::SecretFile(_) => secret(text).map(|key| vec![key]),
        KeySource::PublicKeyFile(path) => public_keys(text)
            .with_context(|| format!("{} is not a list of public keys in PEM format", path.display())),
        KeySource::Jwks { .. } => key_set(text),
    }
}

fn secret(text: &[u8]) -> Result<Key> {
    let line = text.strip_suffix(b"\n").map_or(text, |line| line.strip_suffix(b"\r").unwrap_or(line));
    ensure!(line.len() >= MIN_SECRET_BYTES, "the secret must have at least {MIN_SECRET_BYTES} bytes");
    ensure!(!line.starts_with(b"-----BEGIN"), "the secret is a key in PEM format; use public_key_file");
    Ok(Key::plain(DecodingKey::from_secret(line)?))
}

/// Several, so that an old and a new one can overlap.
fn public_keys(text: &[u8]) -> Option<Vec<Key>> {
    let text = str::from_utf8(text).ok().filter(|text| !text.contains("PRIVATE KEY"))?;
    let key = |(start, _)| {
        let pem = &text.as_bytes()[start..];
        let key = DecodingKey::from_rsa_pem(pem).or_else(|_| DecodingKey::from_ec_pem(pem));
        key.or_else(|_| DecodingKey::from_ed_pem(pem)).ok().map(Key::plain)
    };
    text.match_indices("-----BEGIN").map(key).collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty())
}

/// Keys of other kinds and uses are passed over, as RFC 7517 asks. So are secrets, which are none once published.
fn key_set(text: &[u8]) -> Result<Vec<Key>> {
    #[derive(serde::Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }
    let set: Set =
        serde_json::from_slice(text).ok().context("the reply is not a JWKS: it has no `keys` list")?;
    let key = |json| {
        let jwk: Jwk = serde_json::from_value(json).ok()?;
        let decoding =
            DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        let algorithm = jwk.common.key_algorithm.map(Algorithm::try_from).transpose().ok()?;
        let signs = jwk.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
        signs.then_some(Key { id: jwk.common.key_id, algorithm, decoding })
    };
    Ok(set.keys.into_iter().filter_map(key).collect())
}
