//! A counter as a run of MessagePack numbers. This is a stored format, shared with `counters.lua`.
//!
//! | Kind | Numbers |
//! |---|---|
//! | Ledger | generation, then expiry and amount for each entry |
//! | Bucket | generation, time of measurement, level, rate factor, amount poured, a zero; if it is tuned, also warmth and the times of the last slow-down, the last change and the pause's end |

use quotaline_core::{Amount, Bucket, Counter, Entry, Generation, Time, Tuning, Usage};
use rmp::{Marker, decode, encode};
use smallvec::SmallVec;

pub(crate) fn put_whole(out: &mut Vec<u8>, number: u64) {
    encode::write_uint(out, number).expect("a Vec takes every write");
}

pub(crate) fn put_real(out: &mut Vec<u8>, number: f64) {
    encode::write_f64(out, number).expect("a Vec takes every write");
}

pub(crate) fn put_list_length(out: &mut Vec<u8>, length: usize) {
    encode::write_array_len(out, length as u32).expect("a Vec takes every write");
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    encode::write_bin(out, bytes).expect("a Vec takes every write");
}

pub(crate) fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = decode::read_bin_len(input).ok()?;
    input.split_off(..length as usize)
}

pub(crate) fn take_whole(input: &mut &[u8]) -> Option<u64> {
    decode::read_int(input).ok()
}

/// Lua has one type of number, and writes each in the shortest form that is exact.
pub(crate) fn take_number(input: &mut &[u8]) -> Option<f64> {
    match Marker::from_u8(*input.first()?) {
        Marker::F64 => decode::read_f64(input).ok(),
        Marker::F32 => decode::read_f32(input).ok().map(f64::from),
        _ => take_whole(input).map(|whole| whole as f64),
    }
}

pub(crate) fn put_counter(out: &mut Vec<u8>, counter: &Counter) {
    put_whole(out, counter.generation.0.into());
    match &counter.usage {
        Usage::Ledger(ledger) => {
            for entry in ledger.live(Time::EPOCH) {
                put_whole(out, entry.expires.micros());
                put_whole(out, entry.amount.get());
            }
        }
        Usage::Bucket(bucket) => {
            let tuning = bucket.tuning();
            put_whole(out, bucket.measured_at().micros());
            put_real(out, bucket.level());
            put_real(out, tuning.rate_factor);
            put_whole(out, bucket.poured().get());
            put_whole(out, 0);
            if tuning != Tuning::default() {
                put_real(out, tuning.warmth);
                for time in [tuning.slowed_at, tuning.changed_at, tuning.paused_until] {
                    put_whole(out, time.micros());
                }
            }
        }
    }
}

/// The two kinds are told apart by their length: a ledger has an odd count of numbers, and a bucket's
/// closing zero keeps its count even.
pub(crate) fn read_counter(mut input: &[u8]) -> Option<Counter> {
    let mut numbers = SmallVec::<[f64; 16]>::new();
    while !input.is_empty() {
        numbers.push(take_number(&mut input)?);
    }
    let time = |micros: f64| Time::from_micros(micros as u64);
    let (generation, rest) = numbers.split_first()?;
    let usage = match (rest, rest.as_chunks()) {
        (&[at, level, rate_factor, poured, 0.0], _) => Usage::Bucket(Bucket::new(
            level,
            time(at),
            Amount::new(poured as u64),
            Tuning { rate_factor, ..Tuning::default() },
        )),
        (&[at, level, rate_factor, poured, 0.0, warmth, slowed_at, changed_at, paused_until], _) => {
            let [slowed_at, changed_at, paused_until] = [slowed_at, changed_at, paused_until].map(time);
            let tuning = Tuning { rate_factor, warmth, slowed_at, changed_at, paused_until };
            Usage::Bucket(Bucket::new(level, time(at), Amount::new(poured as u64), tuning))
        }
        (_, (entries, [])) => Usage::Ledger(
            entries
                .iter()
                .map(|&[expires, amount]| Entry {
                    expires: time(expires),
                    amount: Amount::new(amount as u64),
                })
                .collect(),
        ),
        _ => return None,
    };
    Some(Counter { generation: Generation(*generation as u32), usage })
}
