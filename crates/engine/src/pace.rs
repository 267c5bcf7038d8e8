//! How fast a counter lets calls through at present, and the feedback that changes it.

use std::time::Duration;

use quotaline_core::{Amount, Charge, Counter, Feedback, Span, Time, Verdict};

use crate::engine::Shared;
use crate::{CallOptions, Engine, Op};

/// A counter as a call that is willing to wait would find it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// What is allowed in each period, after feedback.
    pub rate: f64,
    /// The calls that wait for it on this replica or, for a bucket, the units reserved on all.
    pub queued: u64,
    /// How long a call of cost 1 would wait. `None` is for ever.
    pub wait: Option<Span>,
}

/// The calls that wait on this replica, summed up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queues {
    pub calls: usize,
    /// The counters that they will charge.
    pub counters: usize,
    /// The most calls that wait for one counter.
    pub deepest: usize,
    /// How long until the last turn that is expected.
    pub longest_wait: Duration,
}

impl Engine {
    /// It looks at every counter that a call waits for.
    pub fn queues(&self) -> Queues {
        self.shared.waiting.queues()
    }

    /// Goes by what this replica last saw, so [`Self::read`] the charge first.
    pub fn pace(&self, charge: &Charge) -> Pace {
        let limit = &charge.limit;
        let (calls, amount) = self.shared.waiting.queued(charge);
        self.shared.inspect(charge, |counter, now| {
            // A bucket's level holds the turns already. Beyond its burst it may also hold a pause.
            let (ahead, reserved) = match limit.has_turns() {
                true if counter.is_paused(now) => (Amount::ZERO, Amount::ZERO),
                true => (Amount::ZERO, counter.used(limit, now) - limit.capacity()),
                false => (amount, Amount::ZERO),
            };
            let wait = counter.wait_for_queue(limit, ahead + Amount::ONE, now);
            Pace { rate: counter.rate_in_force(limit), queued: reserved.get().max(calls as u64), wait }
        })
    }

    /// Gives each adaptive limit among the charges its feedback, for all replicas, and reads them all.
    /// If the store is down, this replica alone acts on it.
    pub async fn report(
        &self,
        charges: &[Charge],
        feedback: impl Fn(usize) -> Feedback,
        options: CallOptions,
    ) -> Verdict {
        let shared = &*self.shared;
        for (index, charge) in charges.iter().enumerate().filter(|(_, charge)| charge.limit.is_adaptive()) {
            let (key, limit, feedback) = (charge.key, &charge.limit, feedback(index));
            let (mut shard, now) = (shared.table.lock(&key), shared.moment(charge, shared.clock.now()));
            if shared.make_room(&mut shard, &key, now.local) {
                let slot = shard.slot(key, limit);
                slot.counter.adapt(limit, feedback, now.counter);
                slot.changed(limit, now);
            }
            if let Some(lane) =
                shared.lane_for(charge).filter(|lane| !options.gates(charge) && shared.can_reach(lane))
            {
                lane.tell(Op::Adapt { key, limit: limit.clone(), feedback });
            }
        }
        self.read(charges, options).await
    }

    /// Asks the store, as the report may have come through another replica.
    pub(crate) async fn is_paused(&self, charge: &Charge, options: CallOptions) -> bool {
        Box::pin(self.read(std::slice::from_ref(charge), options).into_future()).await;
        self.shared.inspect(charge, Counter::is_paused)
    }
}

impl Shared {
    fn inspect<T>(&self, charge: &Charge, look: impl FnOnce(&Counter, Time) -> T) -> T {
        let (shard, now) = (self.table.lock(&charge.key), self.moment(charge, self.clock.now()).counter);
        match shard.slots.get(&charge.key) {
            Some(slot) => look(&slot.counter, now),
            None => look(&Counter::empty(&charge.limit), now),
        }
    }

    pub(crate) fn wait_for_queue(&self, charge: &Charge, queued: Amount) -> Option<Span> {
        self.inspect(charge, |counter, now| counter.wait_for_queue(&charge.limit, queued, now))
    }
}
