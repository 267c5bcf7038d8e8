//! When all is over, the store's count agrees with the answers: what the fallback admitted has been
//! written back, nothing was charged or given back twice, and denied calls have left nothing behind.
//!
//! The amounts in a lost batch may be missing or surplus, since nothing in doubt is sent again.

use std::collections::BTreeSet;

use super::{Counter, Finding, Visit};
use crate::plan::Shape;

fn lost(counter: &Counter) -> u64 {
    counter.all_traffic().map(|traffic| traffic.lost).sum()
}

pub fn store_has_all_that_was_admitted(counter: &Counter) -> Finding {
    let Some(&used) = counter.history.used_at_end.get(&counter.key) else { return Ok(()) };
    let (end, period) = (counter.history.ended, counter.rule.period);
    let still_counts = |visit: &&Visit| {
        let log = &counter.history.replicas[visit.answer.replica];
        let knew_the_time = visit.exact || counter.knew_the_time(visit);
        let dated = visit.asked.saturating_sub(log.clock_lag + if knew_the_time { 0 } else { 1000 });
        let lasts = match counter.rule.shape {
            Shape::Sliding => end < dated + period,
            // A replica without the store's time cannot tell which window a call belongs to.
            Shape::Fixed => counter.window(dated) == counter.window(end) && knew_the_time,
            Shape::Bucket => true,
        };
        let kept = counter.restarts(counter.paid_from(visit)) == counter.restarts(end);
        visit.allowed && lasts && kept && (visit.exact || !log.vanished)
    };
    let counted: Vec<&Visit> = counter.visits.iter().filter(still_counts).collect();
    let mut least = counted.iter().map(|visit| visit.cost).sum::<u64>() as f64 - lost(counter) as f64;
    if counter.rule.shape == Shape::Bucket {
        // Each replica's debt drains by itself while it waits, and so does the store's bucket.
        let debtors: BTreeSet<_> =
            counted.iter().filter(|it| !it.exact).map(|it| it.answer.replica).collect();
        least -= counter.rates(end).1 * end as f64 * (1 + debtors.len()) as f64;
    }
    if (used as f64) < least { Err(format!("the store counts {used} of at least {least}")) } else { Ok(()) }
}

/// For windows, unless a replica vanished with what it held, or a step of the clock voided the receipts.
pub fn store_has_no_more_than_was_admitted(counter: &Counter) -> Finding {
    let Some(&used) = counter.history.used_at_end.get(&counter.key) else { return Ok(()) };
    let excused = counter.rule.shape == Shape::Bucket
        || counter.has_stepped(counter.history.ended)
        || counter.history.replicas.iter().any(|replica| replica.vanished);
    let admitted: u64 = counter.visits.iter().filter(|visit| visit.allowed).map(|visit| visit.cost).sum();
    if excused || used <= admitted + lost(counter) {
        return Ok(());
    }
    Err(format!("the store counts {used}, but {admitted} was admitted and {} lost", lost(counter)))
}
