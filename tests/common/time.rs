use std::time::{Duration, Instant, SystemTime};

use quotaline_testing::{PATIENCE, POLL_INTERVAL};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3_600);
pub const DAY: Duration = Duration::from_secs(86_400);

/// Polls until `is_true` holds. `what` completes the sentence "gave up waiting for ...".
pub async fn eventually(what: &str, mut is_true: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_true().await {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Returns once the fixed window of length `period` has at least `needed` left to run.
pub async fn clear_of_window_edge(period: Duration, needed: Duration) {
    assert!(needed < period, "no window of {period:?} has {needed:?} left");
    loop {
        let now = SystemTime::UNIX_EPOCH.elapsed().expect("a clock set after 1970");
        let left = period - Duration::from_millis((now.as_millis() % period.as_millis()) as u64);
        if left >= needed {
            return;
        }
        tokio::time::sleep(left).await;
    }
}

/// A duration field of a reply, which must be set.
#[track_caller]
pub fn duration(field: Option<prost_types::Duration>) -> Duration {
    field.expect("the duration is set").try_into().expect("the duration is not negative")
}
