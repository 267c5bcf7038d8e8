//! A batch as a call of the script, and the script's reply as a snapshot.

use quotaline_core::{Adjustment, Algorithm, Counter, Effect, Limit, Partition, Signal, Time, Usage};
use redis::{Cmd, Value};

use super::keys::KeyNames;
use crate::codec::{put_list_length, put_real, put_whole, read_counter};
use crate::{Batch, Op, Snapshot};

pub(super) const SOURCE: &str = concat!(include_str!("clock.lua"), include_str!("counters.lua"));

/// `calendar_time` picks the calendar windows to send. If the store's time is outside them, it says so.
pub(super) fn command(
    hash: &str,
    names: &KeyNames,
    partition: Partition,
    batch: &Batch,
    calendar_time: Time,
) -> Cmd {
    let (keys, argument) = (batch.counters().len() + 1, argument(batch, calendar_time));
    let mut command = Cmd::with_capacity(keys + 4, 64 + keys * 32 + argument.len());
    command.arg("EVALSHA").arg(hash).arg(keys).arg(names.scratch(partition));
    let mut name = String::new();
    for (key, _) in batch.counters() {
        names.counter(key, &mut name);
        command.arg(&name);
    }
    command.arg(&argument[..]);
    command
}

/// The distinct limits of a batch, which the script refers to by position. Lua counts from 1.
#[derive(Default)]
struct Limits<'a>(Vec<&'a Limit>);

impl<'a> Limits<'a> {
    fn position(&mut self, limit: &'a Limit) -> u64 {
        let known = self.0.iter().position(|other| *other == limit);
        let index = known.unwrap_or_else(|| {
            self.0.push(limit);
            self.0.len() - 1
        });
        index as u64 + 1
    }
}

/// Three lists: the limits, each counter's limit, and the numbers of all operations in a row.
fn argument(batch: &Batch, calendar_time: Time) -> Vec<u8> {
    let mut limits = Limits::default();
    let limit_of_key: Vec<u64> = batch.counters().map(|(_, limit)| limits.position(limit)).collect();
    let mut numbers = Vec::with_capacity(batch.ops().len() * 10);
    for op in batch.ops() {
        push_op(&mut numbers, op, batch, &mut limits);
    }

    let mut out = Vec::with_capacity(64 + numbers.len() * 2);
    put_list_length(&mut out, limits.0.len());
    for limit in limits.0 {
        put_limit(&mut out, limit, calendar_time);
    }
    for list in [limit_of_key, numbers] {
        put_list_length(&mut out, list.len());
        list.into_iter().for_each(|number| put_whole(&mut out, number));
    }
    out
}

fn push_op<'a>(numbers: &mut Vec<u64>, op: &'a Op, batch: &Batch, limits: &mut Limits<'a>) {
    let mut subject = |key, limit| [batch.position(key) as u64 + 1, limits.position(limit)];
    match op {
        Op::Claim { charges, denied } => {
            numbers.extend([0, charges.len() as u64, u64::from(*denied)]);
            for (index, charge) in charges.iter().enumerate() {
                let group = charge.role.group().map_or(0, |group| u64::from(group.0) + 1);
                let effect = match charge.effect {
                    Effect::Take => 0,
                    Effect::Incurred => 1,
                    Effect::Refund => 2,
                };
                let need = charge.need(&charges[..index]);
                numbers.extend(subject(&charge.key, &charge.limit));
                numbers.extend([charge.amount.get(), need.get(), group, effect, charge.reach.micros()]);
            }
        }
        Op::Lease { key, limit, want, life } => {
            let [key, limit] = subject(key, limit);
            numbers.extend([1, key, limit, want.get(), life.micros()]);
        }
        Op::Adjust { key, limit, receipt, adjustment } => {
            let (code, amount, dated) = match *adjustment {
                Adjustment::Less(amount) => (2, amount, receipt.dated + receipt.turn),
                Adjustment::More(amount) => (3, amount, receipt.dated),
                Adjustment::Withdraw => (4, receipt.amount, receipt.dated + receipt.turn),
            };
            let [key, limit] = subject(key, limit);
            numbers.extend([code, key, limit, amount.get()]);
            numbers.extend([
                receipt.generation.0.into(),
                receipt.amount.get(),
                dated.micros(),
                receipt.poured.get(),
            ]);
        }
        Op::Adapt { key, limit, feedback } => {
            let signal = match feedback.signal {
                Signal::Steady => 0,
                Signal::Slower => 1,
                Signal::Faster => 2,
            };
            let [key, limit] = subject(key, limit);
            numbers.extend([5, key, limit, signal, feedback.pause.micros()]);
        }
    }
}

fn put_limit(out: &mut Vec<u8>, limit: &Limit, calendar_time: Time) {
    let (kind, boundaries) = match limit.algorithm() {
        Algorithm::SlidingWindow => (0, None),
        Algorithm::FixedWindow => (1, None),
        Algorithm::CalendarWindow(calendar) => {
            (2, Some([0, 1, 2].map(|ahead| calendar.boundary(calendar_time, ahead))))
        }
        Algorithm::TokenBucket { .. } => (3, None),
    };
    put_list_length(out, 6 + boundaries.map_or(0, |times| times.len()));
    for whole in [kind, limit.period().micros(), limit.capacity().get(), limit.warm_up().micros()] {
        put_whole(out, whole);
    }
    put_real(out, limit.rate());
    put_real(out, limit.floor());
    boundaries.into_iter().flatten().for_each(|time| put_whole(out, time.micros()));
}

#[derive(Debug)]
pub(super) enum Answer {
    Ran(Snapshot),
    /// Nothing ran, because this time lies outside the calendar windows that were sent.
    WrongCalendar(Time),
}

/// `None` if this is no reply of our script to this batch.
pub(super) fn read_reply(reply: &Value, batch: &Batch) -> Option<Answer> {
    let (Value::Int(now), rest) = reply.as_sequence()?.split_first()? else { return None };
    let now = Time::from_micros((*now).try_into().ok()?);
    let Some(found) = rest.first() else { return Some(Answer::WrongCalendar(now)) };
    let found = found.as_sequence().filter(|found| found.len() == batch.counters().len())?;
    let read = |(value, (_, limit)): (&Value, (_, &Limit))| match value {
        Value::BulkString(bytes) => read_counter(bytes)
            .filter(|counter| matches!(counter.usage, Usage::Bucket(_)) == limit.is_bucket()),
        _ => Some(Counter::empty(limit)),
    };
    Some(Answer::Ran(Snapshot {
        now,
        counters: found.iter().zip(batch.counters()).map(read).collect::<Option<_>>()?,
    }))
}
