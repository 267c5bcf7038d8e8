//! The oracle must catch bugs. These are planted in the store, or in the records of a sound run.

use quotaline_core::{Adjustment, Charge, Effect, Limit, Span};
use quotaline_engine::{Batch, MemoryStore, Op, Snapshot};

use super::oracle::{Breach, judge};
use super::play::{End, Record, play};
use super::scene::{Scene, Theme};
use crate::SEEDS;
use crate::network::Script;
use crate::planted::{is_give_back, run_instead};

#[track_caller]
fn assert_caught(theme: Theme, script: Script, tamper: fn(&mut [Record]), breach: Breach) {
    let shows_it = |(scene, calls): (Scene, Vec<_>)| {
        let mut log = play(&scene, &calls, script);
        tamper(&mut log.records);
        judge(&scene, &log).iter().any(|(found, _)| *found == breach)
    };
    let mut scenes = SEEDS.map(Scene::new).filter(|(scene, _)| scene.theme == theme);
    assert!(scenes.any(shows_it), "no seed showed {breach:?} in {theme:?}");
}

fn skipping(store: &MemoryStore, batch: &Batch, skip: fn(&Op) -> bool) -> Snapshot {
    run_instead(store, batch, batch.ops().iter().filter(|op| !skip(op)).cloned())
}

fn with_charges(store: &MemoryStore, batch: &Batch, change: fn(&mut Charge)) -> Snapshot {
    let changed = batch.ops().iter().cloned().map(|mut op| {
        if let Op::Claim { charges, .. } = &mut op {
            charges.iter_mut().for_each(change);
        }
        op
    });
    run_instead(store, batch, changed)
}

fn claims(op: &Op, is_it: fn(&Charge) -> bool) -> bool {
    matches!(op, Op::Claim { charges, .. } if charges.iter().any(is_it))
}

fn allowed(records: &mut [Record]) -> impl Iterator<Item = &mut Record> {
    records.iter_mut().filter(|record| record.end == End::Allowed)
}

#[test]
fn a_store_that_forgets_reserved_turns() {
    let script: Script = |store, batch| with_charges(store, batch, |charge| charge.reach = Span::ZERO);
    assert_caught(Theme::Turns, script, |_| {}, Breach::Over);
}

#[test]
fn a_store_that_keeps_cancelled_turns() {
    let script: Script = |store, batch| {
        skipping(store, batch, |op| matches!(op, Op::Adjust { adjustment: Adjustment::Withdraw, .. }))
    };
    assert_caught(Theme::Turns, script, |_| {}, Breach::TurnLost);
}

#[test]
fn two_calls_that_swap_their_turns() {
    let tamper = |records: &mut [Record]| {
        for pair in allowed(records).collect::<Vec<_>>().chunks_exact_mut(2) {
            if pair[0].ended > pair[1].call.at {
                (pair[0].ended, pair[1].ended) = (pair[1].ended, pair[0].ended);
            }
        }
    };
    for theme in [Theme::Turns, Theme::Line] {
        assert_caught(theme, MemoryStore::run_now, tamper, Breach::OutOfOrder);
    }
}

#[test]
fn a_wait_that_is_a_tenth_too_long() {
    let tamper =
        |records: &mut [Record]| allowed(records).for_each(|it| it.ended += (it.ended - it.call.at) / 10);
    assert_caught(Theme::Turns, MemoryStore::run_now, tamper, Breach::Late);
}

#[test]
fn a_release_that_takes_only_the_limit_that_it_waited_for() {
    let script: Script = |store, batch| {
        skipping(store, batch, |op| claims(op, |it| it.effect == Effect::Take && !it.limit.is_bucket()))
    };
    assert_caught(Theme::Stack, script, |_| {}, Breach::Over);
}

#[test]
fn a_store_that_forgets_that_a_ticket_was_settled() {
    // Of the charges to places in flight and to markers, only a Settle's stamp is above 1.
    let script: Script = |store, batch| {
        skipping(store, batch, |op| claims(op, |it| it.limit.is_in_flight() && it.amount.get() > 1))
    };
    assert_caught(Theme::Budget, script, |_| {}, Breach::NotSettledOnce);
}

#[test]
fn a_store_that_never_refunds() {
    let script: Script = |store, batch| skipping(store, batch, is_give_back);
    assert_caught(Theme::Budget, script, |_| {}, Breach::Overcharged);
    assert_caught(Theme::Places, script, |_| {}, Breach::PlaceLost);
}

#[test]
fn a_store_that_refunds_twice() {
    let script: Script = |store, batch| {
        let ops = batch.ops().iter();
        run_instead(store, batch, ops.clone().chain(ops.filter(|op| is_give_back(op))).cloned())
    };
    assert_caught(Theme::Budget, script, |_| {}, Breach::Undercharged);
    assert_caught(Theme::Places, script, |_| {}, Breach::Over);
}

#[test]
fn a_store_that_drops_costs_above_the_estimate() {
    let script: Script =
        |store, batch| skipping(store, batch, |op| claims(op, |it| it.effect == Effect::Incurred));
    assert_caught(Theme::Budget, script, |_| {}, Breach::Undercharged);
}

#[test]
fn a_store_in_which_places_never_expire() {
    let script: Script = |store, batch| {
        with_charges(store, batch, |charge| {
            if charge.limit.is_in_flight() {
                charge.limit = Limit::in_flight(charge.limit.capacity(), Span::HOUR);
            }
        })
    };
    assert_caught(Theme::Places, script, |_| {}, Breach::PlaceLost);
}
