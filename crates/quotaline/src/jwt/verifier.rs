//! One domain's keys, and the tokens that they have vouched for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arc_swap::ArcSwap;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Header, Validation};
use quotaline_policy::forward_auth::{Jwt, KeySource};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::cache::Cache;
use super::jwks;
use super::keys::{self, Key};
use crate::throttle::Throttle;

const MAX_TOKEN_BYTES: usize = 16 * 1024;
/// About 30,000 tokens of 1,000 bytes.
const CACHE_BYTES: usize = 64 << 20;
/// Of a claim that is a list.
const MAX_VALUES: usize = 32;
/// A token that names no key costs a verification for each that it might be signed with.
const MAX_KEYS_TRIED: usize = 8;
const FILE_REFRESH: Duration = Duration::from_secs(1);
/// The least time between fetches that tokens or failures bring about.
const JWKS_PAUSE: Duration = Duration::from_secs(10);
/// How long a request waits for new keys. A gateway that gave up on us might let it through.
const PATIENCE: Duration = Duration::from_millis(500);

/// What a verified token says.
#[derive(Debug, PartialEq)]
pub struct Claims {
    /// In Unix seconds.
    expires: u64,
    /// Each with the position of its claim among the verifier's.
    pub values: Vec<(usize, String)>,
}

pub struct Verifier {
    domain: String,
    settings: Jwt,
    claim_names: Vec<String>,
    keyring: ArcSwap<Keyring>,
    /// Locked while the keys are being read.
    last_reading: Arc<Mutex<Option<Reading>>>,
    refusals: Throttle,
}

/// New keys come with an empty cache, so no token outlives its key.
struct Keyring {
    text: Option<Vec<u8>>,
    keys: Vec<Key>,
    verified: Cache<Arc<Claims>>,
}

struct Reading {
    ended: Instant,
    error: Option<String>,
}

enum Rejection {
    UnknownKey,
    Invalid(&'static str),
}

impl Verifier {
    /// It has no keys until it is first refreshed or asked.
    pub fn new(domain: &str, settings: &Jwt, claim_names: Vec<String>) -> Self {
        let keyring = Keyring { text: None, keys: Vec::new(), verified: Cache::new(0) };
        Self {
            domain: domain.into(),
            settings: settings.clone(),
            claim_names,
            keyring: ArcSwap::from_pointee(keyring),
            last_reading: Arc::default(),
            refusals: Throttle::new(),
        }
    }

    pub fn is_for(&self, settings: &Jwt, claim_names: &[String]) -> bool {
        self.settings == *settings && self.claim_names == claim_names
    }

    /// `None` unless the token is sound at `now`, in Unix seconds, and has one of the claims.
    pub async fn verify(self: &Arc<Self>, token: &[u8], now: u64) -> Option<Arc<Claims>> {
        let known = self.keyring.load().verified.get(token);
        let claims = match known {
            Some(claims) => claims,
            None => Box::pin(self.verify_anew(token)).await?,
        };
        (now < claims.expires).then_some(claims)
    }

    async fn verify_anew(self: &Arc<Self>, token: &[u8]) -> Option<Arc<Claims>> {
        let mut outcome = self.try_keys(token);
        if let Err(Rejection::UnknownKey) = outcome {
            self.refresh_if_older_than(|_| JWKS_PAUSE);
            _ = tokio::time::timeout(PATIENCE, self.last_reading.lock()).await;
            outcome = self.try_keys(token);
        }
        let reason = match outcome {
            Ok(claims) => return Some(claims),
            Err(Rejection::UnknownKey) => "no key has its kid and its algorithm",
            Err(Rejection::Invalid(reason)) => reason,
        };
        if self.refusals.allows(Instant::now()) {
            tracing::info!(domain = self.domain, reason, "taking the bearer of a token for anonymous");
        }
        None
    }

    fn try_keys(&self, token: &[u8]) -> Result<Arc<Claims>, Rejection> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Rejection::Invalid("it is too long"));
        }
        let header: Header =
            jsonwebtoken::decode_header(token).map_err(|_| Rejection::Invalid("it is malformed"))?;
        let (keyring, validation) = (self.keyring.load(), self.validation(header.alg));
        let mut rejection = Rejection::UnknownKey;
        for key in keyring.keys.iter().filter(|key| key.suits(&header)).take(MAX_KEYS_TRIED) {
            match jsonwebtoken::decode::<Value>(token, &key.decoding, &validation) {
                Ok(data) => {
                    let claims = Arc::new(self.pick_claims(&data.claims)?);
                    keyring.verified.insert(token, Arc::clone(&claims));
                    return Ok(claims);
                }
                Err(error) => {
                    rejection = Rejection::Invalid(reason(error.kind()));
                    if !matches!(error.kind(), ErrorKind::InvalidSignature) {
                        break;
                    }
                }
            }
        }
        Err(rejection)
    }

    /// The library's minute of leeway serves `nbf`, for an issuer whose clock is ahead. `verify` allows `exp` none.
    fn validation(&self, algorithm: Algorithm) -> Validation {
        let Jwt { issuers, audiences, .. } = &self.settings;
        let mut validation = Validation::new(algorithm);
        validation.validate_nbf = true;
        validation.validate_aud = !audiences.is_empty();
        // Unless a claim is required, the library passes a token that lacks it.
        if !issuers.is_empty() {
            validation.set_issuer(issuers);
            validation.required_spec_claims.insert("iss".into());
        }
        if !audiences.is_empty() {
            validation.set_audience(audiences);
            validation.required_spec_claims.insert("aud".into());
        }
        validation
    }

    fn pick_claims(&self, all: &Value) -> Result<Claims, Rejection> {
        let mut values = Vec::new();
        for (position, name) in self.claim_names.iter().enumerate() {
            // A name may be a URL, whose dots lead nowhere.
            let claim =
                all.get(name).or_else(|| name.split('.').try_fold(all, |inner, step| inner.get(step)));
            let items =
                claim.map_or(&[][..], |it| it.as_array().map_or(std::slice::from_ref(it), |list| list));
            values.extend(items.iter().filter_map(text).take(MAX_VALUES).map(|text| (position, text)));
        }
        if values.is_empty() {
            return Err(Rejection::Invalid("it has none of the claims that attributes come from"));
        }
        Ok(Claims { expires: all["exp"].as_f64().unwrap_or_default() as u64, values })
    }

    /// Starts to read the keys again if that is due. Meant to be called about every second.
    pub fn refresh(self: &Arc<Self>) {
        self.refresh_if_older_than(|last| match self.settings.keys {
            KeySource::Jwks { refresh, .. } if last.error.is_some() => refresh.min(JWKS_PAUSE),
            KeySource::Jwks { refresh, .. } => refresh,
            _ => FILE_REFRESH / 2,
        });
    }

    /// One reading runs at a time, on a task of its own, so that no caller's leaving cuts it short.
    fn refresh_if_older_than(self: &Arc<Self>, age: impl FnOnce(&Reading) -> Duration) {
        let Ok(mut last) = Arc::clone(&self.last_reading).try_lock_owned() else { return };
        if last.as_ref().is_some_and(|last| last.ended.elapsed() < age(last)) {
            return;
        }
        let this = Arc::clone(self);
        tokio::spawn(async move {
            let error = this.read_keys().await.err().map(|error| format!("{error:#}"));
            if error.is_some() && error != last.take().and_then(|last| last.error) {
                tracing::warn!(domain = this.domain, error, "cannot renew the keys for tokens");
            }
            *last = Some(Reading { ended: Instant::now(), error });
        });
    }

    async fn read_keys(&self) -> Result<()> {
        let text = match self.settings.keys.clone() {
            KeySource::Jwks { url, .. } => jwks::fetch(&url).await?,
            source => tokio::task::spawn_blocking(move || keys::read(&source)).await??,
        };
        if self.keyring.load().text.as_ref() != Some(&text) {
            let keys = keys::parse(&self.settings.keys, &text)?;
            let count = keys.len();
            self.keyring.store(Arc::new(Keyring {
                text: Some(text),
                keys,
                verified: Cache::new(CACHE_BYTES),
            }));
            tracing::info!(domain = self.domain, count, "loaded the keys for tokens");
        }
        Ok(())
    }
}

fn text(claim: &Value) -> Option<String> {
    match claim {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(claim.to_string()),
        _ => None,
    }
}

/// In words of our own, since the library's can quote the token.
fn reason(error: &ErrorKind) -> &'static str {
    match error {
        ErrorKind::InvalidSignature => "its signature is wrong",
        ErrorKind::ExpiredSignature => "it has expired",
        ErrorKind::ImmatureSignature => "it is not valid yet",
        ErrorKind::InvalidIssuer => "its issuer is another",
        ErrorKind::InvalidAudience => "its audience is another",
        ErrorKind::MissingRequiredClaim(_) => "it lacks exp, iss or aud",
        _ => "it is malformed",
    }
}
