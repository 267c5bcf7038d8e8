//! Promise 1: never over.

use std::collections::BTreeMap;

use quotaline_core::{OnStoreFailure, Scope};

use super::{Counter, Finding, Visit};
use crate::plan::{Millis, Shape};

/// An amount that was counted at some moment from `from` to `to`.
#[derive(Clone, Copy)]
struct Use {
    from: Millis,
    to: Millis,
    amount: u64,
    capacity: u64,
}

impl Use {
    fn of(visit: &Visit, from: Millis) -> Self {
        Self { from, to: visit.answered, amount: visit.cost, capacity: visit.capacity }
    }
}

/// All replicas together, between one loss of the store's data and the next. Only a bucket is allowed
/// anything for leases: a unit may have been taken up to one lease life before it was spent.
pub fn exact_answers(counter: &Counter) -> Finding {
    let mut eras = BTreeMap::<_, Vec<Use>>::new();
    for visit in counter.visits.iter().filter(|visit| visit.allowed && visit.exact) {
        let paid_from = counter.paid_from(visit);
        let era = counter.restarts(paid_from);
        if era == counter.restarts(visit.answered) {
            let from = if counter.rule.shape == Shape::Bucket { paid_from } else { visit.asked };
            eras.entry(era).or_default().push(Use::of(visit, from));
        }
    }
    eras.into_values().try_for_each(|uses| keeps_to_limit(counter, counter.rule.shape, uses))
}

/// Each replica by itself: `deny` admits nothing, `local` the limit, and `split` its share and one call.
pub fn degraded_answers(counter: &Counter) -> Finding {
    let policy = counter.rule.on_store_failure;
    let visits: Vec<&Visit> = counter.visits.iter().filter(|it| fallback_admitted(counter, it)).collect();
    match (policy, visits.first()) {
        (OnStoreFailure::Allow, _) | (_, None) => Ok(()),
        (OnStoreFailure::Deny, Some(visit)) => Err(format!("admitted without the store: {visit:?}")),
        (OnStoreFailure::Local, _) => each_replica_keeps_to_limit(counter, &visits, false),
        (OnStoreFailure::Split, _) => {
            each_replica_keeps_to_limit(counter, &visits, false)?;
            each_replica_keeps_to_limit(counter, &visits, true)
        }
    }
}

/// A verdict does not say which of several limits made it degraded, but the traffic can.
fn fallback_admitted(counter: &Counter, visit: &Visit) -> bool {
    let rules = counter.plan.rules.iter().enumerate();
    let shared = rules
        .filter(|(index, rule)| visit.answer.request.rules >> index & 1 == 1 && rule.scope == Scope::Shared);
    let heard = |at: &Millis| (visit.asked..=visit.answered).contains(at);
    visit.allowed
        && !visit.exact
        && (shared.count() == 1
            || counter.oldest_lease(visit).is_none()
                && !counter.traffic(visit.answer.replica).is_some_and(|it| it.replies.iter().any(heard)))
}

/// A replica believes the store. So its allowance starts afresh with each reply once the store may lack
/// some of what it admitted, and a share is of what was left at the last reply.
fn each_replica_keeps_to_limit(counter: &Counter, visits: &[&Visit], in_shares: bool) -> Finding {
    let largest_share = visits.iter().map(|it| it.cost * (it.answer.replicas_seen - 1)).max().unwrap_or(0);
    let mut outages = BTreeMap::<_, Vec<Use>>::new();
    for visit in visits {
        let replica = visit.answer.replica;
        let log = &counter.history.replicas[replica];
        let traffic = counter.traffic(replica);
        let knew_the_time = counter.knew_the_time(visit);
        let replies = match traffic {
            Some(traffic) if knew_the_time => &traffic.replies[..],
            None if knew_the_time => &[],
            _ => &log.replies,
        };
        let in_doubt = traffic.and_then(|it| it.in_doubt_from).is_some_and(|at| at <= visit.answered);
        let starts_afresh = in_shares || in_doubt || !knew_the_time || counter.restarts(visit.answered) > 0;
        let outage = starts_afresh.then(|| replies.partition_point(|&at| at < visit.asked));
        if outage.is_some_and(|before| replies.get(before).is_some_and(|&at| at <= visit.answered)) {
            continue;
        }
        let mut counted = Use::of(visit, visit.asked.saturating_sub(log.clock_lag));
        if in_shares {
            counted.amount *= visit.answer.replicas_seen;
            counted.capacity += largest_share;
        }
        outages.entry((replica, knew_the_time, outage)).or_default().push(counted);
    }
    outages.into_iter().try_for_each(|((replica, knew_the_time, _), mut uses)| {
        let mut shape = counter.rule.shape;
        if shape == Shape::Fixed && !knew_the_time {
            // Its windows end at other moments than the store's, but no period touches more than two.
            uses.iter_mut().for_each(|it| it.capacity *= 2);
            shape = Shape::Sliding;
        }
        keeps_to_limit(counter, shape, uses).map_err(|what| format!("replica {replica} {what}"))
    })
}

/// Tries every run of uses. Across a reload, a run is held to the largest capacity among its calls.
fn keeps_to_limit(counter: &Counter, shape: Shape, mut uses: Vec<Use>) -> Finding {
    uses.sort_by_key(|it| it.from);
    let windows: Vec<u64> = uses.iter().map(|it| counter.window(it.to)).collect();
    let rates: Vec<f64> = uses.iter().map(|it| counter.rates(it.to).1).collect();
    for (start, &Use { from, .. }) in uses.iter().enumerate() {
        let window = counter.window(from);
        let (mut total, mut capacity, mut last) = (0, 0, start);
        for index in start..uses.len() {
            let it = &uses[index];
            if shape != Shape::Bucket && it.from >= from + counter.rule.period {
                break;
            }
            let counts = match shape {
                Shape::Sliding => it.to < from + counter.rule.period,
                Shape::Fixed => windows[index] == window,
                Shape::Bucket => true,
            };
            if !counts {
                continue;
            }
            total += it.amount;
            capacity = capacity.max(it.capacity);
            last = if it.to > uses[last].to { index } else { last };
            let refilled =
                if shape == Shape::Bucket { rates[last] * (uses[last].to - from) as f64 } else { 0.0 };
            // A millionth of a unit is for the rounding of doubles.
            if total as f64 > capacity as f64 + refilled + 1e-6 {
                let to = uses[last].to;
                return Err(format!(
                    "admitted {total} from {from} to {to} ms, against {capacity} + {refilled}"
                ));
            }
        }
    }
    Ok(())
}
