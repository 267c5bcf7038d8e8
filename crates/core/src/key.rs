//! The names of counters.
//!
//! A counter is named by a hash of the values that pick it. So a key has one size whatever a caller
//! sends, holds none of the caller's text, and cannot be steered onto another caller's counter: that
//! would take a second preimage of 96 bits of BLAKE3. All of this is part of the stored format.

use smallvec::SmallVec;

use crate::Limit;

/// A family of counters, such as those of one policy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Namespace([u8; 32]);

impl Namespace {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self(hash_parts(&[0; 32], names))
    }

    pub fn counter<'a>(&self, values: impl IntoIterator<Item = &'a [u8]>) -> CounterId {
        let mut id = [0; 12];
        id.copy_from_slice(&hash_parts(&self.0, values)[..12]);
        CounterId(id)
    }
}

/// Each part follows its length, so that no two lists of parts run together into the same bytes.
fn hash_parts<'a>(key: &[u8; 32], parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 32] {
    let mut framed = SmallVec::<[u8; 256]>::new();
    for part in parts {
        framed.extend_from_slice(&(part.len() as u32).to_le_bytes());
        framed.extend_from_slice(part);
    }
    blake3::keyed_hash(key, &framed).into()
}

/// One caller's counter, before it is split by limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CounterId([u8; 12]);

impl CounterId {
    /// The first bytes stay as they are, so all limits of one counter lie in one partition.
    pub fn key(self, limit: &Limit) -> CounterKey {
        let mut key = self.0;
        for (byte, tag) in key[4..].iter_mut().zip(limit.tag().to_le_bytes()) {
            *byte ^= tag;
        }
        CounterKey(key)
    }
}

/// Where the usage of one limit of one counter is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CounterKey(pub [u8; 12]);

impl CounterKey {
    pub fn partition(self) -> Partition {
        Partition(self.0[0] % Partition::COUNT as u8)
    }
}

/// A share of all counters that always lies on one shard of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition(u8);

impl Partition {
    /// The most shards that can share the load. More partitions would make each one's batches smaller.
    pub const COUNT: usize = 16;
    pub const FIRST: Self = Self(0);

    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}
