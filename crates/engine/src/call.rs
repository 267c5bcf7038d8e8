//! One call's way from its charges to a verdict.
//!
//! Whatever memory can settle is settled under one set of locks, so a call that needs no store is
//! atomic. Otherwise the call takes from each place in turn, narrowest limit first, and gives back if
//! a later one refuses. The order matters: a user's flood is stopped by the user's own limit before it
//! can hold, even for a moment, any of a limit that the whole site shares.

use quotaline_core::{Adjustment, Amount, Basis, Charge, Receipt, Role, Ruling, Standing, Verdict};
use smallvec::{SmallVec, smallvec};
use tokio::sync::oneshot;

use crate::batch::Rulings;
use crate::engine::Shared;
use crate::lane::{Lane, Place, Reply, Unanswered};
use crate::slot::Slot;
use crate::{CallOptions, Op};

pub(crate) type Indices = SmallVec<[usize; 4]>;

/// What a charge has taken, and where it would go back to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Taken {
    #[default]
    Nothing,
    Local(Receipt),
    Lease(Receipt),
    Store(Receipt),
    /// With a receipt if it was counted in this replica's copy.
    Fallback(Option<Receipt>),
}

impl Taken {
    pub fn receipt(self) -> Option<Receipt> {
        match self {
            Self::Nothing => None,
            Self::Local(receipt) | Self::Lease(receipt) | Self::Store(receipt) => Some(receipt),
            Self::Fallback(receipt) => receipt,
        }
    }
}

/// The progress of one charge.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Part {
    /// `None` while the charge is open.
    pub standing: Option<Standing>,
    pub taken: Taken,
    /// Its slot's count of syncs when memory settled it.
    pub syncs: u16,
    /// Set once the store has failed to answer for it.
    pub unanswered: Option<Unanswered>,
}

impl Part {
    /// Whether the fallback counted it in a copy that the store's counter has since replaced. Giving it
    /// back would then take away another call's usage.
    fn is_overwritten(&self, shared: &Shared, charge: &Charge) -> bool {
        let is_newer = |slot: &Slot| slot.syncs != self.syncs;
        matches!(self.taken, Taken::Fallback(Some(_)))
            && shared.table.lock(&charge.key).slots.get(&charge.key).is_some_and(is_newer)
    }

    /// Notes that the fallback admitted it and the store has not counted it. The copy must show it too.
    pub fn owe(&self, shared: &Shared, charge: &Charge, write_back: bool) {
        if self.is_overwritten(shared, charge) {
            adjust(shared, charge, self.taken, Adjustment::More(charge.amount));
        }
        shared.owe_charge(charge, write_back);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Decide,
    /// Report every limit as the store has it, whatever the others say.
    Read,
}

pub(crate) struct Call {
    pub purpose: Purpose,
    pub options: CallOptions,
    pub parts: SmallVec<[Part; 4]>,
    pub ruling: Ruling,
    pub basis: Basis,
}

/// A claim that is queued or in flight.
pub(crate) struct Claim {
    /// Which of the call's charges it carries.
    pub indices: Indices,
    pub place: Place,
    pub reply: oneshot::Receiver<Reply>,
}

impl Call {
    pub fn new(charges: &[Charge], purpose: Purpose, options: CallOptions) -> Self {
        Self {
            purpose,
            options,
            parts: smallvec![Part::default(); charges.len()],
            ruling: Ruling::default(),
            basis: Basis::Exact,
        }
    }

    /// Settles what memory can. If that is not all, queues the next claim.
    pub fn advance(&mut self, shared: &Shared, charges: &[Charge]) -> Option<Claim> {
        loop {
            let (lane, indices) = self.consult_memory(shared, charges)?;
            match self.queue_claim(lane, &indices, charges) {
                Some((place, reply)) => return Some(Claim { indices, place, reply }),
                None => self.fall_back(&indices, Unanswered::NotRun),
            }
        }
    }

    fn queue_claim(
        &self,
        lane: &Lane,
        indices: &[usize],
        all: &[Charge],
    ) -> Option<(Place, oneshot::Receiver<Reply>)> {
        let charges = indices.iter().map(|&index| all[index].clone()).collect();
        lane.ask(Op::Claim { charges, denied: !self.ruling.allows() })
    }

    /// Takes the store's answer to a claim.
    pub fn accept(&mut self, indices: &[usize], rulings: Rulings, charges: &[Charge]) {
        for (&index, ruled) in indices.iter().zip(rulings) {
            if ruled.standing.exceeded {
                self.ruling.refuse(charges[index].role);
            }
            self.parts[index].standing = Some(ruled.standing);
            self.parts[index].taken = ruled.receipt.map_or(Taken::Nothing, Taken::Store);
        }
        self.ruling.weigh_alternatives(charges);
    }

    /// Leaves these charges to the fallback.
    pub fn fall_back(&mut self, indices: &[usize], why: Unanswered) {
        for &index in indices {
            self.parts[index].unanswered = Some(why);
        }
    }

    /// Leaves to the fallback every charge that would still need the store.
    pub fn run_out_of_time(&mut self) {
        for part in &mut self.parts {
            part.unanswered.get_or_insert(Unanswered::NotRun);
        }
    }

    /// Notes that a charge was settled without its counter. A shadow has no say in the answer.
    pub fn mark_inexact(&mut self, charge: &Charge, basis: Basis) {
        if !matches!(charge.role, Role::Shadow(_)) && self.basis != Basis::Degraded {
            self.basis = basis;
        }
    }

    /// With every charge settled: gives back what the ruling does not keep, and notes what is owed.
    pub fn finish(&self, shared: &Shared, charges: &[Charge]) -> Verdict {
        let close = |(part, charge): (&Part, &Charge)| {
            let standing = part.standing.unwrap_or_default();
            if !self.ruling.applies(charge) {
                let taken = if part.is_overwritten(shared, charge) { Taken::Nothing } else { part.taken };
                return standing.without(give_back(shared, charge, taken), &charge.limit);
            }
            if matches!(part.taken, Taken::Fallback(_)) && part.unanswered != Some(Unanswered::InDoubt) {
                part.owe(shared, charge, !self.options.gates(charge));
            }
            standing
        };
        Verdict::new(
            self.ruling.allows(),
            charges,
            self.parts.iter().zip(charges).map(close).collect(),
            self.basis,
        )
    }
}

/// Undoes a take, and says how much that was.
pub(crate) fn give_back(shared: &Shared, charge: &Charge, taken: Taken) -> Amount {
    if let Taken::Lease(receipt) = taken {
        let mut shard = shared.table.lock(&charge.key);
        let leases = shard.slots.get_mut(&charge.key).and_then(|slot| slot.leases_mut());
        let is_back = leases.is_some_and(|leases| leases.unspend(receipt, charge.amount));
        drop(shard);
        if !is_back && !charge.amount.is_zero() {
            give_back(shared, charge, Taken::Store(Receipt { amount: charge.amount, ..receipt }));
        }
        return charge.amount;
    }
    let amount = taken.receipt().map_or(Amount::ZERO, |receipt| receipt.amount);
    adjust(shared, charge, taken, Adjustment::Less(amount));
    amount
}

/// Adjusts a take in this replica's counter or copy and, if that is where it came from, in the store.
/// The copy follows at once, or it would deny the next call for what is on its way back.
pub(crate) fn adjust(shared: &Shared, charge: &Charge, taken: Taken, adjustment: Adjustment) {
    let (key, limit, Some(receipt)) = (charge.key, &charge.limit, taken.receipt()) else { return };
    let (mut shard, now) = (shared.table.lock(&key), shared.moment(charge, shared.clock.now()));
    if let Some(slot) = shard.slots.get_mut(&key) {
        slot.counter.adjust(limit, receipt, adjustment, now.counter);
        slot.changed(limit, now);
        shard.durable_changes += u64::from(slot.durable);
    }
    if let (Taken::Store(_), Some(lane)) = (taken, shared.lane_for(charge)) {
        lane.tell(Op::Adjust { key, limit: limit.clone(), receipt, adjustment });
    }
}
