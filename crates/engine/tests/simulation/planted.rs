//! The oracle must catch bugs. These are planted in the store, or in the answers of a sound run.

use quotaline_core::{Adjustment, Amount, Basis, Receipt, Span};
use quotaline_engine::{Batch, MemoryStore, Op, Snapshot};

use crate::SEEDS;
use crate::history::Answer;
use crate::network::Script;
use crate::oracle::{Breach, judge};
use crate::plan::{Kind, Plan};
use crate::run::run;

/// Each breach must be found within the seeds of an ordinary run. To save time it plays only the small
/// plans in which the bug can `matter`.
#[track_caller]
fn assert_caught(matters: fn(&Plan) -> bool, script: Script, tamper: fn(&mut Answer), breaches: &[Breach]) {
    let mut missing = breaches.to_vec();
    for seed in SEEDS {
        let (plan, requests) = Plan::new(seed);
        if plan.seat_clocks.len() > 6 || !matters(&plan) {
            continue;
        }
        let mut history = run(&plan, &requests, script);
        history.answers.iter_mut().for_each(tamper);
        let found = judge(&plan, &history);
        missing.retain(|breach| found.iter().all(|(other, _)| other != breach));
        if missing.is_empty() {
            return;
        }
    }
    panic!("no seed showed {missing:?}");
}

fn is_stormy(plan: &Plan) -> bool {
    !plan.faults.outages.is_empty()
}

fn leases(plan: &Plan) -> bool {
    plan.rules.iter().any(|rule| rule.lease_life() > 0)
}

fn batch_of(ops: impl IntoIterator<Item = Op>) -> Batch {
    let mut batch = Batch::default();
    ops.into_iter().for_each(|op| batch.push(op));
    batch
}

/// The batch's counters, with nothing done to them.
fn peek(store: &MemoryStore, batch: &Batch) -> Snapshot {
    let touch = |(key, limit): (&_, &quotaline_core::Limit)| Op::Lease {
        key: *key,
        limit: limit.clone(),
        want: Amount::ZERO,
        life: Span::ZERO,
    };
    store.run_now(&batch_of(batch.counters().map(touch)))
}

/// Answers as if it had run the batch, and runs `ops`.
pub fn run_instead(store: &MemoryStore, batch: &Batch, ops: impl IntoIterator<Item = Op>) -> Snapshot {
    let found = peek(store, batch);
    store.run_now(&batch_of(ops));
    found
}

pub fn is_give_back(op: &Op) -> bool {
    matches!(op, Op::Adjust { adjustment: Adjustment::Less(_), .. })
}

fn is_write_back(op: &Op) -> bool {
    matches!(op, Op::Adjust { adjustment: Adjustment::More(_), .. })
}

#[test]
fn a_store_that_gives_back_twice() {
    let script: Script = |store, batch| {
        let ops = batch.ops().iter();
        run_instead(store, batch, ops.clone().chain(ops.filter(|op| is_give_back(op))).cloned())
    };
    assert_caught(leases, script, |_| {}, &[Breach::Over, Breach::Undercharged]);
}

#[test]
fn a_store_that_never_gives_back() {
    let script: Script =
        |store, batch| run_instead(store, batch, batch.ops().iter().filter(|op| !is_give_back(op)).cloned());
    assert_caught(|plan| plan.rules.len() > 1, script, |_| {}, &[Breach::Stranded, Breach::Overcharged]);
    assert_caught(|plan| plan.kind == Kind::Overload && leases(plan), script, |_| {}, &[Breach::Under]);
}

#[test]
fn a_store_that_forgets_one_batch_in_a_hundred() {
    let script: Script = |store, batch| {
        let found = peek(store, batch);
        if found.now.micros().is_multiple_of(100_000) { found } else { store.run_now(batch) }
    };
    assert_caught(|_| true, script, |_| {}, &[Breach::Over]);
}

#[test]
fn a_store_that_drops_write_backs() {
    let script: Script =
        |store, batch| run_instead(store, batch, batch.ops().iter().filter(|op| !is_write_back(op)).cloned());
    assert_caught(is_stormy, script, |_| {}, &[Breach::Undercharged]);
}

#[test]
fn a_store_that_ignores_generations() {
    let script: Script = |store, batch| {
        let found = peek(store, batch);
        for mut op in batch.ops().iter().cloned() {
            let current = peek(store, &batch_of([op.clone()])).counters[0].generation;
            if let Op::Adjust { receipt, .. } = &mut op {
                *receipt = Receipt { generation: current, ..*receipt };
            }
            store.run_now(&batch_of([op]));
        }
        found
    };
    let restarts =
        |plan: &Plan| (0..plan.shard_clocks.len()).any(|it| plan.faults.restarts(it, u64::MAX) > 0);
    assert_caught(restarts, script, |_| {}, &[Breach::Undercharged]);
}

#[test]
fn a_fallback_that_admits_everything() {
    let tamper = |answer: &mut Answer| answer.verdict.allowed |= answer.verdict.basis == Basis::Degraded;
    assert_caught(is_stormy, MemoryStore::run_now, tamper, &[Breach::FallbackOver]);
}

#[test]
fn a_retry_after_that_is_a_tenth_too_short() {
    let tamper = |Answer { verdict, .. }: &mut Answer| {
        let waits = verdict.standings.iter_mut().map(|standing| &mut standing.retry_after);
        waits.chain([&mut verdict.retry_after]).flatten().for_each(|wait| *wait = *wait * 9 / 10);
    };
    assert_caught(|_| true, MemoryStore::run_now, tamper, &[Breach::RetryAfter]);
}

#[test]
fn a_fallback_that_comes_late_or_needlessly() {
    let tamper = |answer: &mut Answer| {
        if answer.waited {
            (answer.answered, answer.verdict.basis) = (answer.answered + 2, Basis::Degraded);
        }
    };
    assert_caught(is_stormy, MemoryStore::run_now, tamper, &[Breach::Late, Breach::NotRecovered]);
}
