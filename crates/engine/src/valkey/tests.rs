//! The script against the Rust counters, and the stored format, on a real Valkey.

use std::cell::RefCell;

use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use quotaline_core::{Adjustment, Amount, Calendar, CalendarUnit, Charge, Counter, CounterId, CounterKey};
use quotaline_core::{Effect, Feedback, Group, Limit, Namespace, Receipt, Role, Signal, Span, Usage};
use quotaline_testing::{Port, Valkey};

use super::*;
use crate::codec::read_counter;
use crate::{Op, Outcome};

/// An hour before a month ends in Berlin, in the week that its clocks change.
const START: Time = Time::from_micros(1_806_526_800_000_000);

/// The script with a clock that the test sets, and keys that outlive any pause of the test.
struct Rig {
    connection: redis::Connection,
    hash: String,
    names: KeyNames,
    _valkey: Valkey,
}

impl Rig {
    fn start() -> Self {
        let valkey = Valkey::start();
        let source = concat!("local now, LINGER_MS = tonumber(ARGV[2]), 1e7\n", include_str!("counters.lua"));
        let hash = valkey.run(&["SCRIPT", "LOAD", source]);
        let connection = redis::Client::open(valkey.url()).unwrap().get_connection().unwrap();
        Self { connection, hash, names: KeyNames::new("ql"), _valkey: valkey }
    }

    fn try_run(&mut self, batch: &Batch, calendar_time: Time, now: Time) -> Answer {
        let mut command = script::command(&self.hash, &self.names, Partition::FIRST, batch, calendar_time);
        script::read_reply(&command.arg(now.micros()).query(&mut self.connection).unwrap(), batch).unwrap()
    }

    fn run(&mut self, batch: &Batch, now: Time) -> Snapshot {
        let Answer::Ran(snapshot) = self.try_run(batch, now, now) else { panic!("the calendar was right") };
        snapshot
    }

    fn ask<T: redis::FromRedisValue>(&mut self, command: &str, key: &CounterKey) -> T {
        let mut name = String::new();
        self.names.counter(key, &mut name);
        redis::cmd(command).arg(name).query(&mut self.connection).unwrap()
    }
}

fn user(number: u8) -> CounterId {
    Namespace::new([&b"test"[..]]).counter([&[number][..]])
}

fn berlin(unit: CalendarUnit) -> Calendar {
    Calendar { unit, count: 1, zone: TimeZone::get("Europe/Berlin").unwrap() }
}

/// Few shapes, so that histories meet on the same counters, with capacities and rates that change.
fn subject() -> impl Strategy<Value = (CounterId, Limit)> {
    let capacity = prop_oneof![6 => 0..40u64, 2 => Just(5000), 1 => Just(u64::MAX)].prop_map(Amount::new);
    let refill = prop_oneof![Just(0.0), Just(0.1), Just(7.0), 0.0..500.0f64, Just(1e15)];
    let tuning = (prop_oneof![Just(0), 0..9000u64], prop_oneof![Just(1.0), 0.0..1.0f64]);
    (0..2u8, 0..9, capacity, refill, tuning).prop_map(
        |(number, shape, capacity, refill, (warm_up, floor))| {
            let limit = match shape {
                0 => Limit::sliding_window(capacity, Span::from_millis(10)),
                1 | 2 => Limit::sliding_window(capacity, Span::from_millis(7001)),
                3 => Limit::fixed_window(capacity, Span::from_millis(3003)),
                4 => Limit::calendar_window(
                    capacity,
                    berlin([CalendarUnit::Day, CalendarUnit::Month][usize::from(number)]),
                ),
                5 | 6 => Limit::token_bucket(refill, Span::from_millis(3003), capacity),
                _ => Limit::token_bucket(refill, Span::SECOND, capacity)
                    .with_warm_up(Span::from_millis(warm_up))
                    .with_floor(floor),
            };
            (user(number), limit)
        },
    )
}

fn amount() -> impl Strategy<Value = Amount> + Clone {
    prop_oneof![20 => Just(1), 20 => 0..15u64, 4 => 0..900u64, 1 => Just(u64::MAX)].prop_map(Amount::new)
}

fn charge() -> impl Strategy<Value = Charge> {
    let role = prop_oneof![
        4 => Just(Role::Required),
        1 => (0..2u16).prop_map(|number| Role::Alternative(Group(number))),
        1 => Just(Role::Shadow(Group(2))),
    ];
    let effect = prop_oneof![8 => Just(Effect::Take), 1 => Just(Effect::Incurred), 1 => Just(Effect::Refund)];
    let reach = prop_oneof![4 => Just(0), 1 => 0..5000u64].prop_map(Span::from_millis);
    (subject(), amount(), role, effect, reach).prop_map(|((id, limit), amount, role, effect, reach)| Charge {
        role,
        effect,
        reach,
        ..Charge::new(id, limit, amount)
    })
}

#[derive(Clone, Debug)]
enum Step {
    Op(Op),
    /// Adjusts the receipt that was given this many receipts ago.
    Adjust(usize, Adjustment),
}

/// Batches, each with the microseconds by which the clock moves before it, now and then backwards.
fn history() -> impl Strategy<Value = Vec<(i64, Vec<Step>)>> {
    let claim = (prop::collection::vec(charge(), 1..4), prop::bool::weighted(0.1))
        .prop_map(|(charges, denied)| Step::Op(Op::Claim { charges: charges.into(), denied }));
    let lease = (subject(), amount(), 0..500u64).prop_map(|((id, limit), want, life)| {
        Step::Op(Op::Lease { key: id.key(&limit), limit, want, life: Span::from_millis(life) })
    });
    let adjustment = prop_oneof![3 => amount().prop_map(Adjustment::Less), 1 => amount().prop_map(Adjustment::More), 1 => Just(Adjustment::Withdraw)];
    let adjust = (0..12usize, adjustment).prop_map(|(age, adjustment)| Step::Adjust(age, adjustment));
    let signal = prop::sample::select(vec![Signal::Steady, Signal::Slower, Signal::Faster, Signal::Faster]);
    let adapt = (subject(), signal, prop_oneof![3 => Just(0), 1 => 0..3000u64]).prop_map(
        |((id, limit), signal, pause)| {
            let feedback = Feedback { signal, pause: Span::from_millis(pause) };
            Step::Op(Op::Adapt { key: id.key(&limit), limit, feedback })
        },
    );
    let gap = prop_oneof![
        10 => 0..3000i64,
        20 => 0..400_000i64,
        4 => 0..8_000_000i64,
        1 => -2_000_000..0i64,
        1 => -200_000_000_000..200_000_000_000i64,
        1 => -6_000_000_000_000..6_000_000_000_000i64,
    ];
    let steps = prop::collection::vec(prop_oneof![5 => claim, 1 => lease, 2 => adjust, 2 => adapt], 1..8);
    prop::collection::vec((gap, steps), 1..40)
}

/// Without the expired entries, which the two sides drop at different moments.
fn live(counter: &Counter, now: Time) -> Counter {
    let usage = match &counter.usage {
        Usage::Ledger(ledger) => Usage::Ledger(ledger.live(now).iter().copied().collect()),
        bucket => bucket.clone(),
    };
    Counter { usage, ..*counter }
}

fn receipts_of(op: &Op, outcome: Outcome) -> Vec<(CounterKey, Limit, Receipt)> {
    match (op, outcome) {
        (Op::Claim { charges, .. }, Outcome::Claim(rulings)) => charges
            .iter()
            .zip(rulings)
            .filter_map(|(it, ruled)| Some((it.key, it.limit.clone(), ruled.receipt?)))
            .collect(),
        (Op::Lease { key, limit, .. }, Outcome::Lease(Some(receipt))) => vec![(*key, limit.clone(), receipt)],
        _ => Vec::new(),
    }
}

fn check_history(rig: &mut Rig, history: Vec<(i64, Vec<Step>)>) {
    redis::cmd("FLUSHALL").exec(&mut rig.connection).unwrap();
    let (mut now, mut receipts) = (START, Vec::<(CounterKey, Limit, Receipt)>::new());
    for (gap, steps) in history {
        now = Time::from_micros(now.micros().saturating_add_signed(gap));
        let mut batch = Batch::default();
        for step in steps {
            match step {
                Step::Op(op) => batch.push(op),
                Step::Adjust(age, adjustment) => {
                    if let Some((key, limit, receipt)) = receipts.iter().rev().nth(age).cloned() {
                        batch.push(Op::Adjust { key, limit, receipt, adjustment });
                    }
                }
            }
        }
        let mut in_rust = rig.run(&batch, now);
        let outcomes = batch.play(&mut in_rust);
        receipts.extend(batch.ops().iter().zip(outcomes).flat_map(|(op, outcome)| receipts_of(op, outcome)));
        for ((key, limit), expected) in batch.counters().zip(&in_rust.counters) {
            let stored = rig.ask::<Option<Vec<u8>>>("GET", key);
            let in_lua = stored.map_or(Counter::empty(limit), |bytes| read_counter(&bytes).unwrap());
            assert_eq!(live(&in_lua, now), live(expected, now), "{limit:?} at {now:?}");
        }
    }
}

#[test]
fn the_script_and_the_rust_counters_agree_on_every_history() {
    let rig = RefCell::new(Rig::start());
    let config = ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    };
    let check = |history| {
        check_history(&mut rig.borrow_mut(), history);
        Ok(())
    };
    TestRunner::new(config).run(&history(), check).unwrap();
}

fn claim_of(charge: &Charge) -> Batch {
    let mut batch = Batch::default();
    batch.push(Op::Claim { charges: [charge.clone()].into(), denied: false });
    batch
}

#[test]
fn a_batch_with_another_days_calendar_is_sent_back_untouched() {
    let charge =
        Charge::new(user(0), Limit::calendar_window(Amount::ONE, berlin(CalendarUnit::Day)), Amount::ONE);
    let (mut rig, now) = (Rig::start(), START + Span::HOUR);
    assert!(
        matches!(rig.try_run(&claim_of(&charge), START, now), Answer::WrongCalendar(time) if time == now)
    );
    assert!(!rig.ask::<bool>("EXISTS", &charge.key));
}

/// A failure here means that counters stored by a release would be lost: raise the version and migrate.
#[test]
fn keys_values_and_expiries_keep_their_stored_format() {
    let (mut rig, five) = (Rig::start(), Amount::new(5));
    let mut seen = Vec::new();
    for (limit, seconds) in [
        (Limit::sliding_window(five, Span::HOUR * 5), 18_000),
        (Limit::fixed_window(five, Span::DAY), 10_800),
        (Limit::calendar_window(five, berlin(CalendarUnit::Month)), 3600),
        (Limit::token_bucket(0.5, Span::HOUR, five), 14_400),
    ] {
        let charge = Charge::new(user(0), limit, Amount::new(2));
        rig.run(&claim_of(&charge), START);
        let mut name = String::new();
        rig.names.counter(&charge.key, &mut name);
        let value: String =
            rig.ask::<Vec<u8>>("GET", &charge.key).iter().map(|byte| format!("{byte:02x}")).collect();
        seen.push(format!("{name} {value}"));
        let kept_for = rig.ask::<u64>("TTL", &charge.key) - 10_000;
        assert!((seconds - 600..=seconds).contains(&kept_for), "{:?} is kept for {kept_for} s", charge.limit);
    }
    assert_eq!(
        seen,
        [
            "ql:1:{uv}:OmFaDYVLfnlwS7zy cecc30f400cf00066b0afd13280002",
            "ql:1:{uv}:OmFaDVnSlzZZhHZp cecc30f400cf00066b094febe00002",
            "ql:1:{uv}:OmFaDVyaovWyOiHK cecc30f400cf00066b07a2c4980002",
            "ql:1:{uv}:OmFaDV5D7CR8BS-i cecc30f400cf00066b06cc30f40002010200"
        ]
    );
}

#[test]
fn each_partitions_tag_hashes_to_its_slot() {
    let bus = Port::reserve();
    let valkey =
        Valkey::start_with(&["--cluster-enabled", "yes", "--cluster-port", &bus.number().to_string()]);
    for partition in Partition::all() {
        let slot: u16 = valkey.run(&["CLUSTER", "KEYSLOT", &KeyNames::new("ql").scratch(partition)]);
        assert_eq!((slot, usize::from(slot) / 1024), (keys::cluster_slot(partition), partition.index()));
    }
}
