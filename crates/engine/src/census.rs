//! Counts the replicas, for the `split` fallback.
//!
//! Each replica keeps one unit charged to a sliding window that they all share, and swaps it for a new
//! one every second. So the window's usage is the number of replicas seen in its period.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use quotaline_core::{Adjustment, Amount, Charge, Limit, Namespace, Span};
use smallvec::smallvec;

use crate::Op;
use crate::remote::Remote;

const INTERVAL: Span = Span::SECOND;
const FORGET_AFTER: Span = Span::from_secs(5);

pub(crate) async fn run(remote: Arc<Remote>) {
    let counter = Namespace::new([&b"replicas"[..]]).counter([]);
    let charge = Charge::new(counter, Limit::sliding_window(Limit::MAX_CAPACITY, FORGET_AFTER), Amount::ONE);
    let lane = remote.lane(&charge.key);
    let mut present = None;
    // A store that has just come back shows only the replicas that were quicker than this one.
    let mut recent = [1; 3];
    loop {
        if remote.counting_replicas.load(Relaxed)
            && !remote.closing.load(Relaxed)
            && remote.breaker(lane).is_closed()
        {
            if let Some(receipt) = present.take() {
                let adjustment = Adjustment::Less(Amount::ONE);
                lane.tell(Op::Adjust { key: charge.key, limit: charge.limit.clone(), receipt, adjustment });
            }
            if let Some((_, reply)) =
                lane.ask(Op::Claim { charges: smallvec![charge.clone()], denied: false })
                && let Ok(Ok(Ok(rulings))) = tokio::time::timeout(FORGET_AFTER.into(), reply).await
            {
                present = rulings[0].receipt;
                recent = [rulings[0].standing.used.get(), recent[0], recent[1]];
                remote.replicas.store(recent.into_iter().fold(1, u64::max), Relaxed);
            }
        }
        _ = tokio::time::timeout(INTERVAL.into(), remote.census_wanted.notified()).await;
    }
}
