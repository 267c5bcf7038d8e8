//! Judges a history by the promises, with arithmetic of its own and none of the core's counters.
//!
//! A call takes its quota at some moment between its question and its answer. Each check gives the
//! engine the benefit of that doubt, and of no other than those that it names.

mod books;
mod over;
mod under;

use std::collections::BTreeMap;

use quotaline_core::{Basis, CounterKey, Partition, Scope, Standing};

use crate::history::{Answer, History, ReplicaId, Traffic};
use crate::network::shard_of;
use crate::plan::{Millis, Plan, Rule};

/// The engine's default, which bounds a call that has no deadline.
pub const STORE_TIMEOUT: Millis = 500;
/// How long a replica may deny calls on what the store last showed it.
pub const DENIAL_MEMORY: Millis = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// Promise 1, for exact answers.
    Over,
    /// Promise 1, for one replica's degraded answers.
    FallbackOver,
    /// Promises 2 and 3: a small limit denied a call that it had room for.
    Stranded,
    /// Promise 2, under overload.
    Under,
    /// Promise 3: the store counts more than was admitted.
    Overcharged,
    /// The store counts less than was admitted.
    Undercharged,
    /// Promise 4.
    RetryAfter,
    /// Promise 5.
    Late,
    /// A degraded answer in a span without faults.
    NotRecovered,
}

/// What is wrong, in words.
pub type Finding = Result<(), String>;

/// The first finding of each check on each counter.
pub fn judge(plan: &Plan, history: &History) -> Vec<(Breach, String)> {
    let mut findings = vec![
        (Breach::Late, every_answer(history, is_in_time)),
        (Breach::RetryAfter, every_answer(history, tells_the_longest_wait)),
        (
            Breach::NotRecovered,
            every_answer(history, |it| {
                it.request.at < plan.faults.calm_from() || it.verdict.basis == Basis::Exact
            }),
        ),
    ];
    for counter in counters(plan, history) {
        let checks = [
            (Breach::Over, over::exact_answers(&counter)),
            (Breach::FallbackOver, over::degraded_answers(&counter)),
            (Breach::Stranded, under::denials_have_cause(&counter)),
            (Breach::Under, under::keeps_up_with_an_ideal_counter(&counter)),
            (Breach::RetryAfter, under::waiting_clears(&counter)),
            (Breach::Undercharged, books::store_has_all_that_was_admitted(&counter)),
            (Breach::Overcharged, books::store_has_no_more_than_was_admitted(&counter)),
        ];
        let name = |what| format!("{:?} on shard {}: {what}", counter.rule, counter.shard);
        findings.extend(checks.map(|(breach, finding)| (breach, finding.map_err(name))));
    }
    findings.into_iter().filter_map(|(breach, finding)| Some((breach, finding.err()?))).collect()
}

fn every_answer(history: &History, is_right: impl Fn(&Answer) -> bool) -> Finding {
    history
        .answers
        .iter()
        .find(|answer| !is_right(answer))
        .map_or(Ok(()), |answer| Err(format!("{answer:?}")))
}

fn is_in_time(answer: &Answer) -> bool {
    let took = answer.answered - answer.request.at;
    took <= STORE_TIMEOUT && answer.request.deadline.is_none_or(|deadline| took < deadline)
}

fn tells_the_longest_wait(Answer { verdict, .. }: &Answer) -> bool {
    let exceeded = verdict.standings.iter().filter(|standing| standing.exceeded);
    let waits: Option<Vec<_>> = exceeded.map(|standing| standing.retry_after).collect();
    verdict.allowed == waits.as_ref().is_some_and(Vec::is_empty)
        && verdict.retry_after == waits.and_then(|waits| waits.into_iter().max())
}

/// One call, as one of its counters saw it.
#[derive(Clone, Copy, Debug)]
struct Visit<'a> {
    answer: &'a Answer,
    asked: Millis,
    answered: Millis,
    cost: u64,
    capacity: u64,
    allowed: bool,
    exact: bool,
    standing: Standing,
}

/// One counter, and the calls that named it in the order that they were made.
struct Counter<'a> {
    plan: &'a Plan,
    history: &'a History,
    rule: &'a Rule,
    key: CounterKey,
    shard: usize,
    /// The replica that keeps it, if it is local.
    keeper: Option<ReplicaId>,
    visits: Vec<Visit<'a>>,
}

fn counters<'a>(plan: &'a Plan, history: &'a History) -> impl Iterator<Item = Counter<'a>> {
    let mut visits = BTreeMap::<_, Vec<Visit>>::new();
    for answer in &history.answers {
        let Answer { request, verdict, .. } = answer;
        let rules = plan.rules.iter().enumerate().filter(|(index, _)| request.rules >> index & 1 == 1);
        for ((index, rule), &standing) in rules.zip(&verdict.standings) {
            let user = if rule.per_user { request.user } else { 0 };
            let keeper = (rule.scope == Scope::Local).then_some(answer.replica);
            visits.entry((index, user, keeper)).or_default().push(Visit {
                answer,
                asked: request.at,
                answered: answer.answered,
                cost: request.cost,
                capacity: rule.capacities[plan.version(request.seat, request.at)],
                allowed: verdict.allowed,
                exact: verdict.basis == Basis::Exact || keeper.is_some(),
                standing,
            });
        }
    }
    visits.into_iter().map(move |((index, user, keeper), mut visits)| {
        visits.sort_by_key(|visit| visit.asked);
        let key = plan.charge(index, user, 0).key;
        let shard = shard_of(plan, key.partition());
        Counter { plan, history, rule: &plan.rules[index], key, shard, keeper, visits }
    })
}

impl Counter<'_> {
    /// Numbers the fixed windows. One ends when the counter's clock reaches a multiple of the period,
    /// and never because that clock steps back.
    fn window(&self, at: Millis) -> u64 {
        let period = self.rule.period;
        if let Some(keeper) = self.keeper {
            return (self.plan.seat_clocks[self.history.replicas[keeper].seat] + at) / period;
        }
        let (mut behind, mut repeated) = (0, 0);
        let reading = |at, behind| self.plan.shard_clocks[self.shard] + at - behind;
        for (when, by) in self.plan.faults.steps(self.shard).filter(|&(when, _)| when <= at) {
            repeated +=
                reading(when.max(1) - 1, behind) / period - reading(when.max(1) - 1, behind + by) / period;
            behind += by;
        }
        reading(at, behind) / period + repeated
    }

    /// How often the counter has been lost so far.
    fn restarts(&self, by: Millis) -> usize {
        if self.keeper.is_some() { 0 } else { self.plan.faults.restarts(self.shard, by) }
    }

    fn has_stepped(&self, by: Millis) -> bool {
        self.keeper.is_none() && self.plan.faults.steps(self.shard).any(|(when, _)| when <= by)
    }

    /// Whether the replica had the store's time right, but for its lag, throughout the call.
    fn knew_the_time(&self, visit: &Visit) -> bool {
        let partition = if self.plan.is_partitioned() { self.key.partition() } else { Partition::FIRST };
        let contact = self.history.replicas[visit.answer.replica].first_contact.get(&partition);
        contact.is_some_and(|&at| at < visit.asked) && !self.has_stepped(visit.answered)
    }

    fn traffic(&self, replica: ReplicaId) -> Option<&Traffic> {
        self.history.traffic.get(&(self.key, replica))
    }

    fn all_traffic(&self) -> impl Iterator<Item = &Traffic> {
        self.history.traffic.range((self.key, 0)..=(self.key, ReplicaId::MAX)).map(|(_, traffic)| traffic)
    }

    /// When the store ran the oldest lease that the call can have spent from.
    fn oldest_lease(&self, visit: &Visit) -> Option<Millis> {
        let leases = &self.traffic(visit.answer.replica)?.leases;
        let life = self.rule.lease_life();
        let lasting = leases.get(leases.partition_point(|&at| at + life <= visit.asked));
        lasting.copied().filter(|&at| life > 0 && at <= visit.answered)
    }

    /// The earliest that the store can have been charged for the call.
    fn paid_from(&self, visit: &Visit) -> Millis {
        self.oldest_lease(visit).map_or(visit.asked, |at| at.min(visit.asked))
    }

    /// The slowest and the fastest that a bucket can have refilled so far, in units a millisecond.
    fn rates(&self, by: Millis) -> (f64, f64) {
        let [old, new] = self.rule.capacities.map(|capacity| capacity as f64 / self.rule.period as f64);
        if by < self.plan.reload_at { (old, old) } else { (old.min(new), old.max(new)) }
    }
}
