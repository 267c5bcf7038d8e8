//! Where shared counters live.

use futures_util::future::BoxFuture;
use quotaline_core::{Counter, Partition, Time};

use crate::Batch;

/// A batch's counters as the store found them, before it ran the batch.
///
/// Both sides do the same arithmetic, so this is all that a store need send back: [`Batch::play`]
/// gives every outcome from it, and leaves the replica with a copy of each counter.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// By the store's clock.
    pub now: Time,
    /// In the order of [`Batch::counters`].
    pub counters: Vec<Counter>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The batch changed nothing, so what it carried may be sent again.
    #[error("{0}")]
    NotRun(String),
    /// Like `NotRun`, but only this partition is affected: it is on its way from one healthy shard to another.
    #[error("{0}")]
    Moving(String),
    /// The batch may have run, so nothing that it carried is ever sent again.
    #[error("{0}")]
    InDoubt(String),
}

pub trait Store: Send + Sync + 'static {
    /// Runs the batch atomically, at most once. An empty batch is a probe, and succeeds only if one
    /// that writes would.
    fn run<'a>(
        &'a self,
        partition: Partition,
        batch: &'a Batch,
    ) -> BoxFuture<'a, Result<Snapshot, StoreError>>;

    /// Whether a batch must keep to one partition. If not, all are run as [`Partition::FIRST`].
    fn is_partitioned(&self) -> bool {
        false
    }

    /// Names the shard that holds `partition`, by the first partition that it holds.
    fn shard_of(&self, _partition: Partition) -> Partition {
        Partition::FIRST
    }

    /// A batch has timed out: its connection may be dead, or the partition may have moved.
    fn distrust(&self, _partition: Partition) {}

    /// Whether the store is known to drop keys when its memory is full.
    fn evicts_keys(&self) -> bool {
        false
    }
}
