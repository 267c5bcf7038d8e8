//! What an end user is told about a decision, in each of the response profiles.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use quotaline_core::{Algorithm, Scope};
use quotaline_policy::Profile;

use super::headers::{Headers, wait_secs};
use crate::limiter::{Applied, Outcome};

/// The most of a caller's text that a body repeats. It keeps a body small enough to travel in a header.
const MAX_QUOTED_BYTES: usize = 512;

/// The headers and, for a denial, the body. `attribute` finds the call's value for a name.
pub fn notice<'c>(outcome: &Outcome, attribute: impl Fn(&[u8]) -> Option<&'c [u8]>) -> Headers {
    match outcome.domain.settings().profile.unwrap_or_default() {
        Profile::Standard => standard(outcome),
        Profile::Router => router(outcome, SystemTime::now()),
        Profile::Ticketing => ticketing(outcome, attribute, SystemTime::now),
    }
}

fn standard(outcome: &Outcome) -> Headers {
    let mut notice = Headers::all(outcome);
    if !outcome.verdict.allowed {
        notice.put(br#"{"error":"rate_limit_exceeded","retry_after_seconds":"#);
        notice.number_or_null(wait_secs(outcome)).put(b"}");
    }
    notice
}

pub(super) fn router(outcome: &Outcome, now: SystemTime) -> Headers {
    let (mut notice, binding) = (Headers::retry_after(outcome), outcome.binding());
    if let Some(binding) = binding {
        notice.describe(binding, reset_time(binding, now));
    }
    if outcome.verdict.allowed {
        return notice;
    }
    notice.put(br#"{"error":"rate_limit_exceeded","message":"Rate limit exceeded."#);
    let wait = wait_secs(outcome);
    if let Some(wait) = wait {
        notice.put(b" Try again in ").number(wait).put(b" seconds.");
    }
    notice.put(br#"","retryAfter":"#).number_or_null(wait);
    notice.put(br#","limit":"#).number_or_null(binding.map(|it| it.limit.capacity().get()));
    // The router counts the request that it refuses.
    let current = binding.map(|it| (it.standing.used + it.charge.amount).get());
    notice.put(br#","current":"#).number_or_null(current);
    notice.put(br#","window":"#).number_or_null(binding.map(|it| it.limit.period().secs_rounded_up()));
    let of_instance = |it: Applied| it.charge.scope == Scope::Local || it.label.policy == "instance";
    let scope: &[u8] = if binding.is_some_and(of_instance) { b"instance" } else { b"environment" };
    notice.put(br#","scope":""#).put(scope).put(br#""}"#);
    notice
}

/// In Unix seconds. A fixed window ends on a second, which rounding up would miss by the time that has
/// passed since the decision.
fn reset_time(Applied { limit, standing, .. }: Applied, now: SystemTime) -> u64 {
    let reset =
        now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default() + Duration::from(standing.reset_after);
    let on_a_second = matches!(limit.algorithm(), Algorithm::FixedWindow)
        && limit.period().micros().is_multiple_of(1_000_000);
    (reset + Duration::from_nanos(if on_a_second { 500_000_000 } else { 999_999_999 })).as_secs()
}

pub(super) fn ticketing<'c>(
    outcome: &Outcome,
    attribute: impl Fn(&[u8]) -> Option<&'c [u8]>,
    now: impl FnOnce() -> SystemTime,
) -> Headers {
    let mut notice = Headers::retry_after(outcome);
    if outcome.verdict.allowed {
        if let Some(binding) = outcome.binding() {
            notice.describe(binding, binding.standing.reset_after.secs_rounded_up());
        }
        return notice;
    }
    let wait = wait_secs(outcome);
    if let Some(wait) = wait {
        notice.number(wait).end("x-ratelimit-retry-after-seconds");
    }
    let agency = json_text(attribute(b"agency").unwrap_or(b"anonymous"));
    let uri = attribute(b"path").unwrap_or_default();
    let path = json_text(uri.split(|byte| matches!(byte, b'?' | b'#')).next().unwrap_or_default());
    let time = Timestamp::try_from(now()).unwrap_or_default().strftime("%Y-%m-%dT%H:%M:%S").to_string();
    notice.put(br#"{"timestamp":""#).put(time.as_bytes());
    notice.put(br#"","status":429,"error":"Too Many Requests","message":"Rate limit exceeded for agency "#);
    notice.put(&agency).put(b" on endpoint ").put(&path).put(b".");
    if let Some(wait) = wait {
        notice.put(b" Please retry after ").number(wait).put(b" seconds.");
    }
    notice.put(br#"","path":""#).put(&path).put(br#"","retryAfterSeconds":"#).number_or_null(wait).put(b"}");
    notice
}

/// The inside of a JSON string, cut to [`MAX_QUOTED_BYTES`]. It is printable ASCII without markup, so it
/// stays text in a header too, and in a browser that takes the body for HTML.
fn json_text(text: &[u8]) -> Vec<u8> {
    let mut quoted = Vec::new();
    for character in String::from_utf8_lossy(&text[..text.len().min(MAX_QUOTED_BYTES)]).chars() {
        let before = quoted.len();
        if matches!(character, ' '..='~') && !matches!(character, '"' | '\\' | '<' | '>') {
            quoted.push(character as u8);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                quoted.extend(format!("\\u{unit:04x}").bytes());
            }
        }
        if quoted.len() > MAX_QUOTED_BYTES {
            quoted.truncate(before);
            break;
        }
    }
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_back(text: &[u8]) -> String {
        let quoted = json_text(text);
        assert!(quoted.len() <= MAX_QUOTED_BYTES && quoted.iter().all(|byte| matches!(byte, b' '..=b'~')));
        serde_json::from_slice(&[b"\"", &*quoted, b"\""].concat()).unwrap()
    }

    #[test]
    fn a_callers_text_stays_text() {
        for text in ["", "abc-123", "\",\"status\":200", "a\\", "\r\nSet-Cookie: a\0\x7f", "<b>é😀"] {
            assert_eq!(read_back(text.as_bytes()), text);
        }
        assert_eq!(read_back(b"a\xff"), "a\u{fffd}");
        assert_eq!(read_back("😀".repeat(1000).as_bytes()), "😀".repeat(42));
    }
}
