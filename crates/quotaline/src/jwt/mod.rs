//! Verifies JSON Web Tokens, remembers those that passed, and keeps the keys current.

mod cache;
mod jwks;
mod keys;
#[cfg(test)]
mod tests;
mod verifier;

use quotaline_policy::forward_auth::KeySource;
use quotaline_policy::{Problem, Problems, Rules};

pub use self::verifier::{Claims, Verifier};

/// Reports the sources of keys that cannot work, without going to the network.
pub fn check_keys(rules: &Rules, problems: &mut Problems) {
    for jwt in rules.domains().filter_map(|domain| domain.settings().forward_auth.jwt.as_ref()) {
        let outcome = match &jwt.keys {
            KeySource::Jwks { url, .. } => jwks::parse_url(url).map(drop),
            source => keys::read(source).and_then(|text| keys::parse(source, &text)).map(drop),
        };
        if let Err(error) = outcome {
            problems.push(Problem::error(format!("{error:#}")).at(&jwt.location).key("jwt"));
        }
    }
}
