//! Short, fixed histories, each of which pins down one corner that the seeds reach only by chance.

use quotaline_core::{Adjustment, Amount, Counter, Limit, OnStoreFailure, Scope, Span};
use quotaline_engine::MemoryStore;

use crate::faults::{Faults, Mishap, Outage};
use crate::history::History;
use crate::load::Request;
use crate::network::shard_of;
use crate::plan::{HOUR, Kind, Millis, Plan, Rule, Shape, time};
use crate::run::run;

const NOON: Millis = 500_004 * HOUR;

fn rule(shape: Shape, capacity: u64, period: Millis) -> Rule {
    Rule {
        shape,
        period,
        capacities: [capacity; 2],
        per_user: false,
        scope: Scope::Shared,
        on_store_failure: OnStoreFailure::Local,
    }
}

/// Two replicas and one shard, with right clocks and no delay.
fn plan(rules: Vec<Rule>) -> Plan {
    Plan {
        seed: 0,
        kind: Kind::Calm,
        rules,
        users: 1,
        reload_at: 0,
        seat_clocks: vec![NOON; 2],
        shard_clocks: vec![NOON],
        latency: 0,
        load: 0..0,
        faults: Faults::default(),
    }
}

fn call(at: Millis, seat: usize, rules: u8, cost: u64) -> Request {
    Request { at, seat, user: 0, rules, cost, deadline: None, retry_on: None }
}

fn used_at_end(plan: &Plan, history: &History, rule: usize) -> u64 {
    history.used_at_end[&plan.charge(rule, 0, 0).key]
}

#[test]
fn a_caller_who_waits_as_told_passes_on_a_replica_that_remembers_the_denial() {
    for seed in 0..20 {
        let plan = Plan { seed, latency: 5, ..plan(vec![rule(Shape::Sliding, 1, 1000)]) };
        let calls =
            [call(100, 0, 1, 1), Request { retry_on: Some(1), ..call(500, 0, 1, 1) }, call(1050, 1, 1, 1)];
        let history = run(&plan, &calls, MemoryStore::run_now);
        let allowed: Vec<bool> = history.answers.iter().map(|answer| answer.verdict.allowed).collect();
        assert_eq!(allowed, [true, false, false, true], "seed {seed}");
    }
}

#[test]
fn what_was_admitted_before_first_contact_is_written_back_by_the_stores_clock() {
    for shards in [1, 2] {
        for shape in [Shape::Sliding, Shape::Fixed, Shape::Bucket] {
            for own_clock in [NOON - HOUR, NOON + HOUR] {
                let outage =
                    Outage { during: 0..500, seats: 1, shard: None, mishap: Mishap::Refused, chance: 1.0 };
                let plan = Plan {
                    seat_clocks: vec![own_clock],
                    shard_clocks: vec![NOON; shards],
                    faults: Faults { storm: 0..500, outages: vec![outage], events: vec![] },
                    ..plan(vec![rule(shape, 5, 600_000)])
                };
                let history = run(&plan, &[call(100, 0, 1, 3)], MemoryStore::run_now);
                assert_eq!(used_at_end(&plan, &history, 0), 3, "{plan:?}");
            }
        }
    }
}

#[test]
fn a_denied_call_gives_back_the_last_of_a_lease() {
    let plan = plan(vec![rule(Shape::Sliding, 2000, HOUR), rule(Shape::Sliding, 3000, HOUR)]);
    // Five calls earn a lease of 4 on the first limit. The other replica fills the second limit.
    let mut calls: Vec<Request> = (1..=5).map(|at| call(at, 0, 0b01, 1)).collect();
    calls.extend([call(10, 1, 0b10, 3000), call(20, 0, 0b11, 4)]);
    let history = run(&plan, &calls, MemoryStore::run_now);
    assert!(!history.answers[6].verdict.allowed);
    assert_eq!(used_at_end(&plan, &history, 0), 5);
}

#[test]
fn what_the_fallback_counted_is_not_taken_out_of_a_newer_copy() {
    let rules = vec![rule(Shape::Sliding, 5, HOUR), rule(Shape::Sliding, 10, HOUR)];
    let shards = |plan: &Plan| [0, 1].map(|rule| shard_of(plan, plan.charge(rule, 0, 0).key.partition()));
    let plans = (0..).map(|seed| Plan { seed, shard_clocks: vec![NOON; 2], ..plan(rules.clone()) });
    for mut plan in plans.filter(|plan| shards(plan) == [0, 1]).take(5) {
        let outage =
            |during, shard, mishap| Outage { during, seats: 1, shard: Some(shard), mishap, chance: 1.0 };
        plan.faults.outages = vec![
            outage(200..201, 0, Mishap::Refused),
            outage(200..201, 1, Mishap::Slow(200)),
            outage(800..1000, 0, Mishap::Refused),
        ];
        let calls = [
            call(10, 1, 0b10, 10),
            call(20, 0, 0b01, 2),
            // The fallback admits this one's first charge. Before the second is denied, the next call
            // fills the first limit in the store.
            call(200, 0, 0b11, 2),
            call(202, 0, 0b01, 3),
            call(900, 0, 0b01, 2),
        ];
        let history = run(&plan, &calls, MemoryStore::run_now);
        assert!(!history.answers[4].verdict.allowed, "{plan:?}");
    }
}

#[test]
fn what_the_fallback_admitted_stays_in_the_copy_when_the_store_then_denies_it() {
    for seed in 0..10 {
        let plan = Plan { seed, latency: 5, ..plan(vec![rule(Shape::Sliding, 10, HOUR)]) };
        let hurried = |at, cost| Request { deadline: Some(3), ..call(at, 0, 1, cost) };
        let history =
            run(&plan, &[call(50, 1, 1, 4), hurried(100, 7), hurried(112, 6)], MemoryStore::run_now);
        assert!(!history.answers[2].verdict.allowed || !history.answers[1].verdict.allowed, "seed {seed}");
    }
}

#[test]
fn a_bucket_that_stayed_full_takes_back_all_of_an_unused_lease() {
    let limit = Limit::token_bucket(1000.0, Span::SECOND, Amount::new(2000));
    let mut counter = Counter::empty(&limit);
    counter.take(&limit, Amount::new(1000), time(NOON), Span::ZERO);
    let lease = counter.lease(&limit, Amount::new(10), time(NOON), Span::from_millis(15)).unwrap();
    counter.take(&limit, Amount::new(100), time(NOON + 10), Span::ZERO);
    counter.adjust(&limit, lease, Adjustment::Less(lease.amount), time(NOON + 15));
    assert_eq!(counter.used(&limit, time(NOON + 15)), Amount::new(1000 + 100 - 15));
}

#[test]
fn a_step_back_does_not_undrain_a_grant() {
    let limit = Limit::token_bucket(1000.0, Span::SECOND, Amount::new(2000));
    let mut counter = Counter::empty(&limit);
    let grant = counter.take(&limit, Amount::new(100), time(NOON), Span::ZERO).unwrap();
    counter.take(&limit, Amount::new(500), time(NOON + 60), Span::ZERO);
    counter.adjust(&limit, grant, Adjustment::Less(grant.amount), time(NOON + 10));
    assert_eq!(counter.used(&limit, time(NOON + 10)), Amount::new(500));
}
