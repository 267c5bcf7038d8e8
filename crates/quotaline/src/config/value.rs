//! The kinds of value that settings take. An error says what is expected and never repeats the value,
//! which could be a secret in the wrong place.

use std::num::{NonZeroU32, NonZeroUsize};
use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use url::Url;

use super::{Address, LogFormat, LogLevel, Secret, ValkeyMode};

const LONGEST_DURATION: Duration = Duration::from_secs(365 * 86_400);
const VALKEY_SCHEMES: [&str; 5] = ["redis", "rediss", "valkey", "valkeys", "unix"];

pub type Parsed<T> = Result<T, Mistake>;

#[derive(Debug)]
pub struct Mistake {
    /// Completes a sentence that starts with the setting's name.
    pub predicate: String,
    pub hint: String,
}

impl Mistake {
    pub fn new(predicate: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { predicate: predicate.into(), hint: hint.into() }
    }
}

pub fn is_off(text: &str) -> bool {
    ["off", "false"].iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

pub fn text(text: &str) -> Parsed<String> {
    if text.is_empty() {
        Err(Mistake::new("is empty", "give it a value, or leave it out"))
    } else {
        Ok(text.into())
    }
}

pub fn secret(value: &str) -> Parsed<Secret> {
    text(value).map(Secret::new)
}

pub fn address(text: &str) -> Parsed<Address> {
    text.parse().map_err(|cause| {
        Mistake::new(format!("is not an address: {cause}"), "write HOST:PORT, :PORT or unix:PATH")
    })
}

pub fn node(text: &str) -> Parsed<Address> {
    match text.parse() {
        Ok(Address::Tcp { host, port }) if !host.is_empty() && port != 0 => Ok(Address::Tcp { host, port }),
        _ => Err(Mistake::new("holds something that is not an address", "write each node as HOST:PORT")),
    }
}

pub fn number(text: &str, range: RangeInclusive<usize>) -> Parsed<usize> {
    let number = text.trim().replace('_', "").parse().ok().filter(|number| range.contains(number));
    let hint = || format!("use a whole number from {} to {}", range.start(), range.end());
    number.ok_or_else(|| Mistake::new("is not a number in its range", hint()))
}

pub fn threads(text: &str) -> Parsed<Option<NonZeroUsize>> {
    number(text, 1..=1024).map(NonZeroUsize::new)
}

pub fn threshold(text: &str) -> Parsed<NonZeroU32> {
    number(text, 1..=1_000_000).map(|number| NonZeroU32::new(number as u32).unwrap_or(NonZeroU32::MIN))
}

pub fn duration(text: &str) -> Parsed<Duration> {
    let signed = match text.trim() {
        "0" => Some(SignedDuration::ZERO),
        text => {
            let span = text.to_lowercase().parse::<Span>();
            span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())).ok()
        }
    };
    match signed.and_then(|signed| Duration::try_from(signed).ok()) {
        Some(duration) if duration <= LONGEST_DURATION => Ok(duration),
        Some(_) => Err(Mistake::new("is too long", "use a year at most")),
        None => {
            Err(Mistake::new("is not a length of time", "give it in ms, s, m, h or d, as in 500ms or 1h30m"))
        }
    }
}

/// For a flag that is not a setting.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    positive_duration(text).map_err(|Mistake { predicate, hint }| format!("it {predicate}; {hint}"))
}

pub fn positive_duration(text: &str) -> Parsed<Duration> {
    duration(text)
        .and_then(|it| if it.is_zero() { Err(Mistake::new("is zero", "use a longer time")) } else { Ok(it) })
}

pub fn duration_or_off(text: &str) -> Parsed<Option<Duration>> {
    if is_off(text) { Ok(None) } else { duration(text).map(|it| Some(it).filter(|it| !it.is_zero())) }
}

pub fn log_level(text: &str) -> Parsed<LogLevel> {
    use LogLevel::*;
    one_of(text, &[("error", Error), ("warn", Warn), ("info", Info), ("debug", Debug), ("trace", Trace)])
}

pub fn log_format(text: &str) -> Parsed<LogFormat> {
    one_of(text, &[("text", LogFormat::Text), ("json", LogFormat::Json)])
}

pub fn valkey_mode(text: &str) -> Parsed<ValkeyMode> {
    use ValkeyMode::*;
    one_of(text, &[("single", Single), ("sentinel", Sentinel), ("cluster", Cluster)])
}

pub fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    chosen
        .map(|(_, value)| *value)
        .ok_or_else(|| Mistake::new("has an unknown value", format!("use one of: {}", names())))
}

pub fn valkey_url(text: &str) -> Parsed<Secret> {
    let text = text.trim();
    let scheme = text.split_once(':').map(|(scheme, _)| scheme.to_lowercase());
    if !scheme.is_some_and(|scheme| VALKEY_SCHEMES.contains(&scheme.as_str())) {
        return Err(Mistake::new(
            "is not a Valkey URL",
            "start it with redis://, rediss://, valkey://, valkeys:// or unix://",
        ));
    }
    // Left as they are, `/`, `?` and `#` in a password would make a part of it the host, which is logged.
    let advice = "percent-encode any `/`, `?` or `#` in a password, or use `valkey.password`";
    let example = "write it as in redis://127.0.0.1:6379/0";
    let url = Url::parse(text).map_err(|cause| {
        Mistake::new(format!("is not a URL: {cause}"), if text.contains('@') { advice } else { example })
    })?;
    if url.scheme() == "unix" {
        let has_path = url.path().len() > 1 && url.host_str().is_none_or(str::is_empty);
        return if has_path {
            secret(text)
        } else {
            Err(Mistake::new("names no socket", "write it as in unix:///run/valkey.sock"))
        };
    }
    let database = url.path().trim_matches('/');
    if url[url::Position::BeforePath..].contains('@') {
        Err(Mistake::new("has an `@` after its host", advice))
    } else if url.host_str().is_none_or(str::is_empty) {
        Err(Mistake::new("names no host", example))
    } else if !database.is_empty() && database.parse::<u32>().is_err() {
        Err(Mistake::new("has a path that is not a database's number", example))
    } else {
        secret(text)
    }
}

/// Braces would move every key to one shard of a cluster.
pub fn key_prefix(value: &str) -> Parsed<String> {
    if value.contains(['{', '}']) {
        Err(Mistake::new("holds a brace", "use letters, digits and punctuation other than { and }"))
    } else {
        text(value)
    }
}
