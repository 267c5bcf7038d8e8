//! A local counter on its way from one process to the next. The encoding is a stored format.

use quotaline_core::{Counter, CounterKey, Time};

use crate::codec::{put_counter, put_real, put_whole, read_counter, take_number};
use crate::slot::Slot;

#[derive(Clone, Debug, PartialEq)]
pub struct SavedCounter {
    key: CounterKey,
    idle_at: Time,
    spent: f32,
    counter: Counter,
}

impl SavedCounter {
    pub(crate) fn of(key: CounterKey, slot: &Slot) -> Self {
        Self { key, idle_at: slot.idle_at, spent: slot.spent, counter: slot.counter.clone() }
    }

    pub(crate) fn into_slot(self) -> (CounterKey, Slot) {
        let mut slot = Slot::new(self.counter);
        (slot.idle_at, slot.spent, slot.durable) = (self.idle_at, self.spent, true);
        (self.key, slot)
    }

    /// Appends the key, the length of the rest in two bytes, and the rest as MessagePack numbers.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.key.0);
        out.extend([0, 0]);
        let start = out.len();
        put_whole(out, self.idle_at.micros());
        put_real(out, self.spent.into());
        put_counter(out, &self.counter);
        let length = (out.len() - start) as u16;
        out[start - 2..start].copy_from_slice(&length.to_le_bytes());
    }

    /// Takes one counter from the front of `input`. `None` if what is there is not one.
    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        let (key, rest) = input.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (mut numbers, rest) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
        *input = rest;
        Some(Self {
            key: CounterKey(*key),
            idle_at: Time::from_micros(take_number(&mut numbers)? as u64),
            spent: take_number(&mut numbers)? as f32,
            counter: read_counter(numbers)?,
        })
    }
}
