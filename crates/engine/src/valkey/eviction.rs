//! Whether a server drops keys when it is full, which would free spent counters with no error to show.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::InfoDict;
use tokio::time::Instant;

use super::node::Node;

/// The policy can be changed while the server runs.
const CHECK_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Eviction {
    is_on: AtomicBool,
    checked: Mutex<Option<Instant>>,
}

impl Eviction {
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }
}

/// Keeps nobody waiting.
pub(super) fn check_if_due(node: &Arc<Node>) {
    let mut checked = node.eviction.checked.lock();
    if checked.is_none_or(|time| time.elapsed() >= CHECK_EVERY) {
        *checked = Some(Instant::now());
        tokio::spawn(check(node.clone()));
    }
}

/// CONFIG is blocked on managed stores, but INFO has the same facts.
async fn check(node: Arc<Node>) {
    let Ok(info) = node.ask::<InfoDict>(redis::cmd("INFO").arg("memory")).await else { return };
    let policy: String = info.get("maxmemory_policy").unwrap_or_default();
    let is_on = !matches!(&*policy, "" | "noeviction");
    if !node.eviction.is_on.swap(is_on, Relaxed) && is_on {
        tracing::warn!(
            node = %node.address,
            policy,
            "Valkey is set to evict keys, which can free spent counters; set its maxmemory-policy to noeviction"
        );
    }
}
