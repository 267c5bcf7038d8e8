//! Promises 2 to 4, in the span without faults.

use std::collections::VecDeque;

use quotaline_core::Scope;

use super::{Counter, DENIAL_MEMORY, Finding, Visit};
use crate::plan::{Kind, Millis, Shape};

impl Counter<'_> {
    /// After a step back, a window can stay shut until the end of the next, or for a second more.
    fn judged_from(&self) -> Millis {
        let calm = self.plan.faults.calm_from();
        if self.has_stepped(calm) { calm + 2 * self.rule.period + 1000 } else { calm }
    }

    /// The longest that a give-back takes to reach the store: it may wait for one batch to return.
    fn way_back(&self) -> Millis {
        if self.keeper.is_some() { 0 } else { 3 * self.plan.latency }
    }

    /// Whether a denied call can have held this counter's quota while it asked for a wider one's elsewhere.
    fn was_rolled_back(&self, visit: &Visit) -> bool {
        let Visit { answer, .. } = visit;
        let version = self.plan.version(answer.request.seat, visit.asked);
        let rules =
            self.plan.rules.iter().enumerate().filter(|(index, _)| answer.request.rules >> index & 1 == 1);
        let mut denying = rules.zip(&answer.verdict.standings).filter(|(_, standing)| standing.exceeded);
        let together = |other: &crate::plan::Rule| {
            !self.plan.is_partitioned()
                && [other, self.rule].iter().all(|rule| rule.scope == Scope::Shared && rule.lease_life() == 0)
        };
        answer.waited
            && !visit.standing.exceeded
            && denying.any(|((_, other), _)| other.capacities[version] >= visit.capacity && !together(other))
    }
}

/// An amount that may have been taken from `from` on, and was by `to`.
struct Hold {
    from: Millis,
    to: Millis,
    amount: f64,
}

/// A limit that is never leased denies a call only if admitted calls leave too little room for it.
///
/// A sliding window may count a call for a 64th of its period longer. A call that is rolled back counts
/// until the give-back arrives and the denials that it caused are forgotten; in a bucket it leaves
/// behind what was refilled meanwhile.
pub fn denials_have_cause(counter: &Counter) -> Finding {
    if counter.rule.lease_life() > 0 {
        return Ok(());
    }
    let calm = if counter.keeper.is_some() { 0 } else { counter.plan.faults.calm_from() };
    let inherited = counter.history.used_at_calm.get(&counter.key).map_or(0.0, |&used| used as f64);
    let (mut holds, mut passing) = (vec![Hold { from: 0, to: calm, amount: inherited }], Vec::new());
    // The store's count at the calm has the earlier calls, but a replica may remember one that was rolled back.
    for visit in counter.visits.iter().filter(|visit| {
        visit.answered >= calm || !visit.allowed && visit.answered + 2 * DENIAL_MEMORY >= calm
    }) {
        let hold = Hold { from: visit.asked, to: visit.answered, amount: visit.cost as f64 };
        if visit.allowed {
            holds.push(hold);
        } else if counter.was_rolled_back(visit) {
            let to = hold.to + counter.way_back();
            if counter.rule.shape == Shape::Bucket {
                let refilled = counter.rates(to).1 * (to - hold.from) as f64;
                holds.push(Hold { to, amount: refilled.min(hold.amount), ..hold });
            }
            passing.push(Hold { to, ..hold });
        }
    }
    holds.sort_by_key(|hold| hold.to);

    let memory = if counter.keeper.is_some() { 0 } else { DENIAL_MEMORY + counter.plan.latency };
    let judged = |visit: &&Visit| visit.standing.exceeded && visit.asked >= counter.judged_from();
    for visit in counter.visits.iter().filter(judged) {
        let near =
            passing.iter().filter(|hold| hold.from <= visit.answered && visit.asked <= hold.to + memory);
        let used = most_in_use(counter, &holds, visit) + near.map(|hold| hold.amount).sum::<f64>();
        if used + visit.cost as f64
            <= visit.capacity as f64 - 1e-6 * f64::from(counter.rule.shape == Shape::Bucket)
        {
            return Err(format!("at most {used} was in use for {visit:?}"));
        }
    }
    Ok(())
}

fn most_in_use(counter: &Counter, holds: &[Hold], visit: &Visit) -> f64 {
    let (now, period) = (visit.asked, counter.rule.period);
    let earlier = holds.iter().filter(|hold| hold.from <= visit.answered);
    match counter.rule.shape {
        Shape::Sliding => {
            let counts_for = period + period.div_ceil(64);
            earlier.filter(|hold| now < hold.to + counts_for).map(|hold| hold.amount).sum()
        }
        Shape::Fixed => {
            let (recent, window) = (earlier.rev(), counter.window(now));
            recent.take_while(|hold| counter.window(hold.to) >= window).map(|hold| hold.amount).sum()
        }
        Shape::Bucket => {
            let (rate, _) = counter.rates(visit.answered);
            let drain = |level: f64, from: Millis, to: Millis| (level - rate * (to - from) as f64).max(0.0);
            let (level, at) = earlier.fold((0.0, 0), |(level, at), hold| {
                (drain(level, at, hold.to.min(now)) + hold.amount, hold.to.min(now))
            });
            drain(level, at, now)
        }
    }
}

/// Over whole periods of overload, at least 97% of what one counter with no delay would admit.
pub fn keeps_up_with_an_ideal_counter(counter: &Counter) -> Finding {
    if counter.plan.kind != Kind::Overload {
        return Ok(());
    }
    let admitted: u64 = counter.visits.iter().filter(|visit| visit.allowed).map(|visit| visit.cost).sum();
    let ideal = ideal_admissions(counter);
    if admitted * 100 < ideal * 97 {
        Err(format!("admitted {admitted}, and an ideal counter {ideal}"))
    } else {
        Ok(())
    }
}

fn ideal_admissions(counter: &Counter) -> u64 {
    let (mut total, mut used, mut last) = (0, 0.0, 0);
    let mut counting = VecDeque::<&Visit>::new();
    for visit in &counter.visits {
        let now = visit.asked;
        match counter.rule.shape {
            Shape::Sliding => {
                while let Some(old) = counting.front().filter(|old| old.asked + counter.rule.period <= now) {
                    used -= old.cost as f64;
                    counting.pop_front();
                }
            }
            Shape::Fixed if counter.window(now) != counter.window(last) => used = 0.0,
            Shape::Fixed => {}
            Shape::Bucket => used = f64::max(used - counter.rates(now).0 * (now - last) as f64, 0.0),
        }
        last = now;
        if used + visit.cost as f64 <= visit.capacity as f64 {
            used += visit.cost as f64;
            total += visit.cost;
            counting.push_back(visit);
        }
    }
    total
}

/// A denial names a wait unless the cost can never fit. After that wait the limit has room for the
/// call on every replica, unless something else has been taken from it since the store last showed it.
pub fn waiting_clears(counter: &Counter) -> Finding {
    let takers = counter.visits.iter().filter(|visit| visit.allowed || counter.was_rolled_back(visit));
    let leases = counter.all_traffic().flat_map(|traffic| &traffic.leases);
    let takes: Vec<(Millis, Millis)> =
        takers.map(|visit| (visit.asked, visit.answered)).chain(leases.map(|&at| (at, at))).collect();
    let memory = if counter.keeper.is_some() { 0 } else { DENIAL_MEMORY + counter.plan.latency };

    let denials: Vec<&Visit> = counter
        .visits
        .iter()
        .filter(|it| it.standing.exceeded && it.asked >= counter.judged_from())
        .collect();
    for denial in &denials {
        let wait = denial.standing.retry_after.map(|wait| wait.micros().div_ceil(1000));
        if wait.is_some() != (denial.cost <= denial.capacity) {
            return Err(format!("a wait must be given just if the cost can fit: {denial:?}"));
        }
        let Some(clear_at) = wait.map(|wait| denial.answered + wait) else { continue };
        let later = denials[denials.partition_point(|it| it.asked < clear_at)..].iter();
        let Some(again) = later.take(4).find(|it| it.cost <= denial.cost && it.capacity == denial.capacity)
        else {
            continue;
        };
        if !takes.iter().any(|&(from, to)| denial.asked <= to + memory && from <= again.answered) {
            return Err(format!("{denial:?} was followed by {again:?}"));
        }
    }
    Ok(())
}
