//! The counters in memory: bounded in number, and in shards so small that growing, sweeping or saving
//! one holds up its callers for microseconds.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use parking_lot::{Mutex, MutexGuard};
use quotaline_core::{Counter, CounterKey, Limit, Span, Time};
use smallvec::SmallVec;

use crate::Stats;
use crate::slot::Slot;

const COUNTERS_PER_SHARD: usize = 2048;
/// A full shard drops one in this many of its counters at once, so that one scan pays for many inserts.
const EVICT_ONE_IN: usize = 16;
/// How long a shard that found nothing to drop waits before it scans again.
const RESCAN_AFTER: Span = Span::from_millis(100);

pub(crate) struct Table {
    shards: Box<[Mutex<Shard>]>,
    /// Keyed, so that a caller cannot aim values at one shard.
    hasher: RandomState,
    max_counters: usize,
}

impl Table {
    pub fn new(max_counters: usize) -> Self {
        let count = (max_counters / COUNTERS_PER_SHARD).next_power_of_two().min(1 << 16);
        let shard = |_| Mutex::new(Shard { capacity: (max_counters / count).max(1), ..Shard::default() });
        Self { shards: (0..count).map(shard).collect(), hasher: RandomState::default(), max_counters }
    }

    pub fn shards(&self) -> &[Mutex<Shard>] {
        &self.shards
    }

    fn shard_index(&self, key: &CounterKey) -> usize {
        self.hasher.hash_one(key) as usize & (self.shards.len() - 1)
    }

    pub fn lock(&self, key: &CounterKey) -> MutexGuard<'_, Shard> {
        self.shards[self.shard_index(key)].lock()
    }

    /// Locks the shards of all the keys, in a fixed order so that two calls cannot deadlock.
    pub fn lock_all<'k>(&self, keys: impl Iterator<Item = &'k CounterKey>) -> Locked<'_> {
        let mut indices: SmallVec<[usize; 4]> = keys.map(|key| self.shard_index(key)).collect();
        indices.sort_unstable();
        indices.dedup();
        Locked {
            table: self,
            guards: indices.into_iter().map(|index| (index, self.shards[index].lock())).collect(),
        }
    }

    pub fn stats(&self) -> Stats {
        let mut stats = Stats { max_counters: self.max_counters, ..Stats::default() };
        for shard in self.shards.iter().map(Mutex::lock) {
            stats.counters += shard.slots.len();
            stats.evicted += shard.evicted;
            stats.refused += shard.refused;
        }
        stats
    }
}

pub(crate) struct Locked<'a> {
    table: &'a Table,
    guards: SmallVec<[(usize, MutexGuard<'a, Shard>); 4]>,
}

impl Locked<'_> {
    /// The shard of one of the keys that were locked.
    pub fn shard(&mut self, key: &CounterKey) -> &mut Shard {
        let index = self.table.shard_index(key);
        let position = self.guards.partition_point(|(locked, _)| *locked < index);
        &mut self.guards[position].1
    }
}

#[derive(Default)]
pub(crate) struct Shard {
    pub slots: IndexMap<CounterKey, Slot, RandomState>,
    pub durable_changes: u64,
    capacity: usize,
    full_until: Time,
    evicted: u64,
    refused: u64,
}

impl Shard {
    /// The key's slot, made if need be. The caller has made room.
    pub fn slot(&mut self, key: CounterKey, limit: &Limit) -> &mut Slot {
        self.slots.entry(key).or_insert_with(|| Slot::new(Counter::empty(limit)))
    }

    /// Sees to it that `key` has a slot or can get one, by dropping the least spent counters.
    ///
    /// A spent counter is never dropped, as that would let its caller through, unless it is only a copy
    /// and `store_is_up`. If all are spent, there is no room.
    pub fn make_room(&mut self, key: &CounterKey, now: Time, store_is_up: impl FnOnce() -> bool) -> bool {
        if self.slots.len() < self.capacity || self.slots.contains_key(key) {
            return true;
        }
        if now >= self.full_until {
            self.evict(now, store_is_up());
        }
        let has_room = self.slots.len() < self.capacity;
        self.refused += u64::from(!has_room);
        has_room
    }

    fn evict(&mut self, now: Time, store_is_up: bool) {
        let worth = |slot: &Slot| match slot {
            _ if slot.idle_at <= now => Some(-1.0),
            _ if !slot.unspent().is_zero() => None,
            _ if store_is_up && slot.is_plain_copy() => Some(slot.spent - 1.0),
            _ => (slot.spent < 1.0).then_some(slot.spent),
        };
        let candidate = |(index, slot)| Some((worth(slot)?, index));
        let mut victims: Vec<(f32, usize)> = self.slots.values().enumerate().filter_map(candidate).collect();
        let count = self.slots.len() - self.capacity + self.capacity.div_ceil(EVICT_ONE_IN);
        if victims.len() > count {
            victims.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0));
            victims.truncate(count);
        } else if victims.is_empty() {
            self.full_until = now + RESCAN_AFTER;
        }
        // From the back, so that each removal moves only a slot that stays.
        victims.sort_unstable_by_key(|&(_, index)| std::cmp::Reverse(index));
        for (_, index) in victims {
            let dropped = self.slots.swap_remove_index(index);
            self.evicted += u64::from(dropped.is_some_and(|(_, slot)| slot.idle_at > now));
        }
    }

    /// Forgets idle counters, and gives back the memory of a shard that has mostly emptied.
    pub fn sweep(&mut self, now: Time) {
        self.slots.retain(|_, slot| slot.idle_at > now);
        if self.slots.len() < self.slots.capacity() / 4 {
            self.slots.shrink_to(self.slots.len() * 2);
        }
    }
}
