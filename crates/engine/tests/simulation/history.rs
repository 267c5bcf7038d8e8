//! What a run leaves for the oracle: the answers that callers got, and what crossed the network.

use std::collections::BTreeMap;

use quotaline_core::{CounterKey, Partition, Verdict};

use crate::load::Request;
use crate::plan::Millis;

/// One process, from its start to its end. It indexes [`History::replicas`].
pub type ReplicaId = usize;

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub request: Request,
    pub replica: ReplicaId,
    pub answered: Millis,
    /// Whether it waited for the store.
    pub waited: bool,
    /// How many replicas this one believed there to be.
    pub replicas_seen: u64,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplicaLog {
    pub seat: usize,
    /// It crashed, or stopped amid faults, so what it held and owed may be gone.
    pub vanished: bool,
    /// By partition: when a reply first told it the store's time.
    pub first_contact: BTreeMap<Partition, Millis>,
    /// The longest that a reply took on its way back, which is how far behind its idea of that time can be.
    pub clock_lag: Millis,
    /// When it got each reply, if it was still waiting for it.
    pub replies: Vec<Millis>,
}

/// What passed between one replica and the store about one counter.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Traffic {
    /// When the store ran each request for a lease.
    pub leases: Vec<Millis>,
    /// When each reply came.
    pub replies: Vec<Millis>,
    /// The first time that a batch was lost or late.
    pub in_doubt_from: Option<Millis>,
    /// All the amounts in batches whose request or reply was lost.
    pub lost: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub answers: Vec<Answer>,
    pub replicas: Vec<ReplicaLog>,
    pub traffic: BTreeMap<(CounterKey, ReplicaId), Traffic>,
    /// What the store counted when the calm began.
    pub used_at_calm: BTreeMap<CounterKey, u64>,
    /// What it counted at `ended`, when the replicas had been idle for a while.
    pub used_at_end: BTreeMap<CounterKey, u64>,
    pub ended: Millis,
}
